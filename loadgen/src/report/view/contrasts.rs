//! The pairs of rows that differ in one respect, and how far apart they are.
//!
//! The pairs are chosen from the plan and never from the figures, and there are few of them,
//! since each further comparison widens the intervals of all.

use std::collections::{BTreeMap, BTreeSet};

use super::cells::{CellView, RunView, facets};
use super::rows::{SettingRow, row_groups};
use crate::results::{Acks, Difference, Facet, Fsync, Metric, Rate, Verdict};

const BROKER: [Facet; 2] = [Facet::Target, Facet::Profile];

pub struct Contrast<'a> {
    /// What the rows differ in.
    pub facets: Vec<Facet>,
    /// p99, p50 and throughput, as far as both rows have them. Never empty.
    pub figures: Vec<ComparedFigure<'a>>,
}

pub struct ComparedFigure<'a> {
    pub metric: Metric,
    /// The baseline and the candidate.
    pub cells: [&'a CellView<'a>; 2],
    pub difference: Difference,
}

type Pair<'r, 'a> = [&'r SettingRow<'a>; 2];

/// Brokers are compared under every load. Any other two values are compared once, under the
/// most usual other settings.
pub fn contrasts<'a>(run: &'a RunView) -> Vec<Contrast<'a>> {
    let groups = row_groups(run);
    let mut rows = Vec::from_iter(
        groups
            .iter()
            .flatten()
            .filter(|row| row.healthy().is_some()),
    );
    rows.sort_by_key(|row| (unusualness(row.first), row.peak.is_none()));
    let mut respects = facets(|f| !BROKER.contains(&f) && (f.is_setting() || f.is_condition()));
    respects.sort_by_key(|facet| ![Facet::Acks, Facet::Fsync].contains(facet));

    let mut chosen = Vec::new();
    for respect in [BROKER.to_vec()]
        .into_iter()
        .chain(respects.iter().map(|&f| vec![f]))
    {
        let mut seen = BTreeSet::new();
        for pair in pairs(&rows, &respect) {
            let mut figures = comparable(pair);
            figures.retain(|(metric, _)| {
                let values = pair.map(|row| row.first.key(&respect));
                respect == BROKER || seen.insert((*metric as u8, values))
            });
            chosen.push((respect.clone(), figures));
        }
    }
    let comparisons = chosen.iter().map(|(_, figures)| figures.len()).sum();
    let compare = |(metric, cells): (Metric, [&'a CellView<'a>; 2])| {
        let difference = Difference::paired(metric, cells[0].stored, cells[1].stored, comparisons)?;
        Some(ComparedFigure {
            metric,
            cells,
            difference,
        })
    };
    let contrasts = chosen.into_iter().map(|(facets, figures)| Contrast {
        facets,
        figures: figures.into_iter().filter_map(compare).collect(),
    });
    contrasts.filter(|c| !c.figures.is_empty()).collect()
}

/// Each value against the lowest. Acks levels stand against the one below, the highest first.
fn pairs<'r, 'a>(rows: &[&'r SettingRow<'a>], respect: &[Facet]) -> Vec<Pair<'r, 'a>> {
    let by_acks = respect == [Facet::Acks];
    let others = facets(|facet| match facet {
        _ if respect.contains(&facet) => false,
        Facet::Name => false,
        Facet::MinIsr => !by_acks,
        _ => facet.is_setting() || facet.is_condition() || facet == Facet::Rate,
    });
    let mut positions = BTreeMap::new();
    let mut families: Vec<Vec<&SettingRow>> = Vec::new();
    for &row in rows {
        let position = *positions
            .entry(row.first.key(&others))
            .or_insert(families.len());
        families.resize_with(families.len().max(position + 1), Vec::new);
        let family = &mut families[position];
        if family
            .iter()
            .all(|other| other.first.key(respect) != row.first.key(respect))
        {
            family.push(row);
        }
    }
    let mut pairs = Vec::new();
    for mut family in families {
        family.sort_by_key(|row| row.first.setup());
        match by_acks {
            true => pairs.extend(family.windows(2).rev().map(|two| [two[0], two[1]])),
            false => pairs.extend(family[1..].iter().map(|&row| [family[0], row])),
        }
    }
    pairs
}

fn comparable<'a>(pair: Pair<'_, 'a>) -> Vec<(Metric, [&'a CellView<'a>; 2])> {
    let took_writes = |cell: &CellView| cell.summary.repeats > 0 && !cell.is_refused();
    // The latency of an overloaded cell is the length of its queue.
    let is_timed = |cell: &&CellView| {
        took_writes(cell) && cell.is_paced() && cell.summary.verdict != Verdict::Overloaded
    };
    let mut figures = Vec::new();
    let paced = pair.map(|row| row.first);
    if paced.iter().all(is_timed) {
        figures.extend([(Metric::P99, paced), (Metric::P50, paced)]);
    }
    if let [Some(base), Some(other)] = pair.map(|row| row.peak.filter(|cell| took_writes(cell))) {
        figures.push((Metric::Throughput, [base, other]));
    }
    figures
}

/// How far the cell is from the settings that most people run.
fn unusualness(cell: &CellView) -> usize {
    let setup = cell.setup();
    let unusual = [
        setup.acks != Acks::All,
        setup.min_isr != 2,
        setup.replication_factor != 3,
        setup.fsync != Fsync::Never,
        setup.broker_delay_us != 0,
        setup.unclean_election,
        setup.rate == Rate::Serial,
    ];
    unusual.into_iter().filter(|&is| is).count()
}
