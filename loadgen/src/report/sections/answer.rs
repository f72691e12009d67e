//! The first table: what each setting costs, what it loses, and whether its writes go on.

use std::collections::BTreeSet;

use super::words::{self, absent};
use crate::report::document::{Block, Column, Table, Text, Tone};
use crate::report::text::{capitalised, join, list};
use crate::report::view::{
    CellView, FAULT_COLUMN, Group, RunView, SettingRow, differing, facets, group_by,
};
use crate::results::{Acks, Facet, Fault, Loss, Rate, Verdict};

/// More columns than this go into a further table, so that each fits a terminal.
const COLUMNS_PER_TABLE: usize = 8;

#[derive(Clone, Copy)]
enum Figure<'a> {
    P50,
    P99,
    Throughput,
    LostWhileHealthy,
    /// Under the fault of this cell.
    Under(&'a CellView<'a>),
}

pub fn blocks(run: &RunView, groups: &[Vec<SettingRow>], with_promises: bool) -> Vec<Block> {
    let (healthy, faulted): (Group, Group) =
        (run.cells.iter()).partition(|cell| cell.setup().fault.is_none());
    let mut figures = Vec::new();
    if !healthy.is_empty() {
        figures.extend([Figure::P50, Figure::P99, Figure::Throughput]);
    }
    if faulted.is_empty() || healthy.iter().any(|cell| cell.summary.audit.lost > 0) {
        figures.push(Figure::LostWhileHealthy);
    }
    let mut faults = group_by(faulted, &FAULT_COLUMN);
    faults.sort_by_key(|cells| cells[0].setup().fault.is_steady());
    figures.extend(faults.iter().map(|cells| Figure::Under(cells[0])));

    let tables = figures.chunks(COLUMNS_PER_TABLE - usize::from(healthy.is_empty()));
    let tables = Vec::from_iter(tables.map(|part| table(run, groups, part, with_promises)));
    let note = join([notes(run, groups), words::signs(&tables)], " ");
    let tables = tables.into_iter().filter(|table| !table.rows.is_empty());
    tables
        .map(Block::Table)
        .chain([Block::Note(note)])
        .collect()
}

fn table(run: &RunView, groups: &[Vec<SettingRow>], figures: &[Figure], promises: bool) -> Table {
    let mut table = Table::new([if promises {
        "Setting, and what an ack means"
    } else {
        "Setting"
    }]);
    table.cards = true;
    table
        .columns
        .extend(figures.iter().map(|figure| figure.column()));
    for rows in groups {
        let mut heading = match groups.len() {
            1 => String::new(),
            _ => capitalised(&load(run, rows)),
        };
        let has_peaks = rows.iter().any(|row| row.peak.is_some());
        for row in rows {
            let texts = Vec::from_iter(figures.iter().map(|figure| figure.of(row, has_peaks)));
            if texts.iter().any(Option::is_some) {
                table.group(std::mem::take(&mut heading));
                let promise = if promises {
                    &row.first.summary.promise
                } else {
                    ""
                };
                let name = Text::new(&row.first.setting).detail(promise);
                let texts = texts.into_iter().map(|text| text.unwrap_or_else(absent));
                table.push([name].into_iter().chain(texts));
            }
        }
    }
    table
}

impl Figure<'_> {
    fn column(self) -> Column {
        let (span, title) = match self {
            Self::P50 => ("Ack latency", "p50".into()),
            Self::P99 => ("Ack latency", "p99".into()),
            Self::Throughput => ("", "Records/s".into()),
            Self::LostWhileHealthy => ("Records lost", "no fault planned".into()),
            Self::Under(cell) if cell.setup().fault.is_steady() => {
                ("Writes go on", cell.describe(&FAULT_COLUMN))
            }
            Self::Under(cell) => ("Records lost", cell.describe(&FAULT_COLUMN)),
        };
        Column {
            title,
            span: span.into(),
            numeric: true,
        }
    }

    fn of(self, row: &SettingRow, has_peaks: bool) -> Option<Text> {
        Some(match self {
            Self::P50 | Self::P99 => {
                let cell = row.healthy()?;
                let (figures, summary) = (cell.summary.uncertainty, &cell.summary);
                let (estimate, quantile) = match self {
                    Self::P50 => (figures.p50_us, 0.5),
                    _ => (figures.p99_us, 0.99),
                };
                let mut text = words::latency(estimate);
                let samples = summary.ack_latency_us.or(summary.end_to_end_latency_us);
                if samples.is_some_and(|all| words::is_thin(all.count, quantile)) {
                    text.main.insert(0, '†');
                }
                if cell.setup().acks == Acks::Zero && estimate.is_some() {
                    text.main.insert(0, '‡');
                }
                with_verdict(text, cell)
            }
            Self::Throughput => {
                let cell = if has_peaks { row.peak } else { row.healthy() }?;
                let rate = cell.summary.uncertainty.records_per_second;
                with_verdict(words::throughput(rate), cell)
            }
            Self::LostWhileHealthy => {
                let cells = [row.healthy()?].into_iter().chain(row.peak);
                words::loss(cells.max_by_key(|cell| {
                    let is_sure = cell.summary.loss == Some(Loss::NoneGuaranteed);
                    (cell.summary.audit.lost, cell.summary.repeats > 0, !is_sure)
                })?)
            }
            Self::Under(example) => match row.under(example)? {
                cell if cell.setup().fault.is_steady() => availability(cell),
                cell => words::loss(cell),
            },
        })
    }
}

fn with_verdict(mut text: Text, cell: &CellView) -> Text {
    match cell.summary.verdict {
        Verdict::Valid => return text,
        Verdict::Noisy => text.main.insert(0, '~'),
        Verdict::Overloaded | Verdict::GeneratorBound => text.main.insert(0, '!'),
        other => return Text::muted(other.to_string()),
    }
    text.tone(Tone::Caution)
}

fn availability(cell: &CellView) -> Text {
    let summary = &cell.summary;
    let accepted = match cell.setup().acks {
        Acks::Zero => summary.audit.read > 0,
        _ => summary.ack_latency_us.is_some(),
    };
    if summary.repeats == 0 {
        Text::muted(summary.verdict.to_string())
    } else if !accepted {
        Text::new("no").tone(Tone::Caution)
    } else if summary.audit.lost > 0 {
        let lost = words::loss(cell);
        Text::new("yes")
            .detail(format!("{} lost", lost.main))
            .tone(lost.tone)
    } else if is_unread(cell) {
        Text::new("yes").detail("unread")
    } else {
        Text::new("yes")
    }
}

/// Below min ISR the high watermark stands still, so readers get nothing of what is written.
fn is_unread(cell: &CellView) -> bool {
    let setup = cell.setup();
    let mut steps = cell
        .stored
        .loads()
        .flat_map(|load| &load.timeline.delivered);
    setup.fault.is_steady()
        && setup.workload.consumers > 0
        && setup.workload.backlog_bytes == 0
        && cell.summary.audit.read > 0
        && !steps.any(|&delivered| delivered > 0)
}

/// The load of a group of rows.
fn load(run: &RunView, rows: &[SettingRow]) -> String {
    let first = rows[0].first;
    let own = run.load_of(first);
    let peak = rows.iter().find_map(|row| row.peak);
    match peak.filter(|_| first.is_paced()) {
        Some(peak) => format!("latency at {own}; throughput {}", beside(peak, first)),
        None if rows[0].healthy().is_none() => format!("faults at {own}"),
        None => own,
    }
    .replace("at one record", "with one record")
}

/// The rate of `cell`, and the conditions in which it differs from `other`.
fn beside(cell: &CellView, other: &CellView) -> String {
    let mut shown = vec![Facet::Rate];
    shown.extend(differing(&[cell, other], Facet::is_condition));
    let words = join(cell.key(&shown), ", ");
    match cell.setup().rate {
        Rate::Max => words,
        Rate::Search { .. } => format!("at the {words}"),
        _ => format!("at {words}"),
    }
}

fn notes(run: &RunView, groups: &[Vec<SettingRow>]) -> String {
    let Some(first) = run.cells.first() else {
        return String::new();
    };
    use Facet::{ClientProfile, Delay, Partitions, RecordSize, ReplicationFactor, Zones};
    let shared = facets(|facet| {
        [
            ReplicationFactor,
            Delay,
            Zones,
            ClientProfile,
            RecordSize,
            Partitions,
        ]
        .contains(&facet)
            && !run.varying.contains(&facet)
    });
    let mut loads = vec![first.describe(&shared)];
    if let [rows] = groups {
        loads.push(load(run, rows));
    }
    let rows = groups
        .iter()
        .flatten()
        .filter(|row| row.healthy().is_some());
    let under_faults = rows.flat_map(|row| row.faults.iter().map(|cell| beside(cell, row.first)));
    let under_faults = join(BTreeSet::from_iter(under_faults), " or ");
    loads.extend((!under_faults.is_empty()).then(|| format!("faults {under_faults}")));
    let mut notes = vec![capitalised(&join(loads, "; ")) + "."];

    let mut note_if = |test: fn(&CellView) -> bool, note: &str| {
        notes.extend(run.measured().any(test).then(|| note.to_owned()));
    };
    note_if(
        |cell| cell.setup().fault.is_none() && cell.summary.repeats > 1,
        "Beside a figure is its interval.",
    );
    note_if(
        |cell| cell.summary.loss == Some(Loss::Allowed),
        "Beside a loss is how long those records took to write.",
    );
    note_if(
        |cell| cell.summary.loss == Some(Loss::Allowed) && cell.setup().fault == Fault::PowerCutAll,
        "A power cut takes what the kernel has not written back: in a short run everything, and in a \
         long one usually the last 30 s or so.",
    );
    note_if(
        |cell| cell.summary.loss == Some(Loss::Allowed) && cell.summary.repeats > 1,
        "The count is over all repeats, and the time is for each.",
    );
    note_if(
        |cell| !cell.setup().fault.is_none() && is_unread(cell),
        "Unread: readers get nothing until the ISR is back at its minimum.",
    );
    let reasons = |verdict| {
        let cells = run
            .cells
            .iter()
            .filter(|cell| cell.summary.verdict == verdict);
        list(BTreeSet::from_iter(
            cells.filter_map(|cell| cell.summary.verdict_reason.as_ref()),
        ))
    };
    for (verdict, lead) in [
        (Verdict::Refused, "No: writes were refused with"),
        (Verdict::Skipped, "Skipped:"),
    ] {
        let reasons = reasons(verdict);
        let reasons = reasons.trim_end_matches('.');
        notes.extend((!reasons.is_empty()).then(|| format!("{lead} {reasons}.")));
    }
    notes.join(" ")
}
