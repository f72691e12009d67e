//! The cells as the first table shows them: one row for each setting, which gathers its latency,
//! its highest throughput and its faults.

use std::cmp::Reverse;

use super::cells::{CellView, Group, RunView, differing, facets, group_by};
use crate::results::Facet;

/// Cells that agree in these stand in one column.
pub const FAULT_COLUMN: [Facet; 2] = [Facet::Fault, Facet::Kills];

pub struct SettingRow<'a> {
    /// The cell that opened the row. If it is healthy, the row's latency is its latency.
    pub first: &'a CellView<'a>,
    /// Flat out, or a search for the highest rate.
    pub peak: Option<&'a CellView<'a>>,
    pub faults: Group<'a>,
}

impl<'a> SettingRow<'a> {
    pub fn healthy(&self) -> Option<&'a CellView<'a>> {
        Some(self.first).filter(|cell| cell.setup().fault.is_none())
    }

    /// The row's cell in the same column as `example`.
    pub fn under(&self, example: &CellView) -> Option<&'a CellView<'a>> {
        let mut faults = self.faults.iter().copied();
        faults.find(|cell| cell.key(&FAULT_COLUMN) == example.key(&FAULT_COLUMN))
    }
}

/// Every cell is in one row. The rows of a group share their load.
///
/// A flat-out or faulted cell joins a row with its settings and conditions. The conditions may
/// differ if that leaves no doubt: the healthy rows have just one set of them, and so has the
/// cell's column. A cell that finds no row opens one.
pub fn row_groups<'a>(run: &'a RunView) -> Vec<Vec<SettingRow<'a>>> {
    let (healthy, faulted): (Group, Group) =
        (run.cells.iter()).partition(|cell| cell.setup().fault.is_none());
    let (paced, mut peaks): (Group, Group) = healthy.iter().partition(|cell| cell.is_paced());
    peaks.sort_by_key(|cell| Reverse(cell.setup().rate));
    let is_uniform =
        |cells: &Group| differing(cells, |f| f.is_condition() || f == Facet::Name).is_empty();
    let rows_are_uniform = is_uniform(if paced.is_empty() { &peaks } else { &paced });
    let must_match = |column: &Group| {
        let is_strict = !(rows_are_uniform && is_uniform(column));
        facets(|facet| match facet {
            Facet::Name => is_strict,
            _ => facet.is_setting() || (is_strict && facet.is_condition()),
        })
    };

    let mut groups = Vec::new();
    paced.iter().for_each(|cell| open_row(&mut groups, cell));
    let shared = must_match(&peaks);
    for &cell in &peaks {
        let takes_peaks = |rows: &&mut Vec<SettingRow>| {
            let mut others = rows.iter().filter_map(|row| row.peak);
            others.all(|other| other.setup().rate == cell.setup().rate)
        };
        let mut rows = groups.iter_mut().filter(takes_peaks).flatten();
        match rows.find(|row| row.peak.is_none() && row.first.key(&shared) == cell.key(&shared)) {
            Some(row) => row.peak = Some(cell),
            None => open_row(&mut groups, cell),
        }
    }
    let whole = facets(|f| f.is_setting() || f.is_condition() || f == Facet::Rate);
    for column in group_by(faulted, &FAULT_COLUMN) {
        let shared = must_match(&column);
        for cell in column {
            let fits = |row: &&mut SettingRow| {
                let facets = row.healthy().map_or(&whole, |_| &shared);
                row.under(cell).is_none() && row.first.key(facets) == cell.key(facets)
            };
            let rows = groups.iter_mut().flatten().filter(fits);
            match rows.min_by_key(|row| row.first.setup().rate != cell.setup().rate) {
                Some(row) => row.faults.push(cell),
                None => open_row(&mut groups, cell),
            }
        }
    }
    groups
}

fn open_row<'a>(groups: &mut Vec<Vec<SettingRow<'a>>>, first: &'a CellView<'a>) {
    let is_healthy = first.setup().fault.is_none();
    let row = SettingRow {
        first,
        peak: Some(first).filter(|_| is_healthy && !first.is_paced()),
        faults: Vec::from_iter((!is_healthy).then_some(first)),
    };
    let load = facets(|facet| facet.is_condition() || facet == Facet::Rate);
    let is_alike = |rows: &&mut Vec<SettingRow>| {
        rows[0].healthy().is_some() == is_healthy && rows[0].first.key(&load) == first.key(&load)
    };
    match groups.iter_mut().find(is_alike) {
        Some(rows) => rows.push(row),
        None => groups.push(vec![row]),
    }
}
