//! What each fault did to each setting.

use std::cmp::Reverse;

use super::fold_after;
use super::words::{self, ends, range, tally};
use crate::report::chart::{Body, Figure, Mark, RowChart, TimelineAxes, timeline, timeline_legend};
use crate::report::document::{Block, Table, Text, Tone};
use crate::report::study::{Entry, Group, Study, differing, group_by, with};
use crate::results::units::{count, counted, micros};
use crate::results::{Acks, Facet, Fault, Loss, Repeat};

const HEADLINE_ROWS: usize = 20;
/// As many faults side by side as a printed page holds.
const MATRIX_COLUMNS: usize = 7;
/// A fault with more timelines than this shows them on request.
const OPEN_TIMELINES: usize = 4;

/// The cells in which a fault strikes during the measurement.
pub fn struck<'a>(study: &'a Study) -> impl Iterator<Item = &'a Entry<'a>> {
    study
        .measured()
        .filter(|entry| !entry.setup().fault.is_steady())
}

/// What tells the cells of one fault apart.
fn labels(cells: &[&Entry]) -> Vec<Facet> {
    with(
        &differing(cells, |facet| facet != Facet::Fault && !facet.is_timing()),
        &[Facet::Acks],
    )
}

fn damage(entry: &Entry) -> u64 {
    entry.summary.audit.lost + entry.summary.audit.duplicated
}

fn millis(ms: f64) -> String {
    micros(ms * 1e3)
}

/// For each fault that did damage, the worst cell beside its nearest twin that suffered none.
pub fn headline(study: &Study) -> Option<Figure> {
    let mut faults = group_by(study.faulted(), &[Facet::Fault]);
    let all_fit = faults.iter().map(Vec::len).sum::<usize>() <= HEADLINE_ROWS;
    if !all_fit {
        let twins: Vec<Group> = faults
            .iter()
            .filter_map(|cells| twins(study, cells))
            .collect();
        faults = if twins.is_empty() { faults } else { twins };
    }
    let shown: Group = faults
        .iter()
        .flatten()
        .copied()
        .take(HEADLINE_ROWS)
        .collect();
    shown.first()?;
    let with_duplicates = shown.iter().any(|entry| entry.summary.audit.duplicated > 0);

    let mut chart = RowChart::default();
    chart.column("Records lost", "acknowledged (at acks=0, sent) and gone");
    if with_duplicates {
        chart.column("Records duplicated", "copies beyond the first");
    }
    chart.timed_column("Write outage", "the longest wait for an ack");
    for cells in shown.chunk_by(|a, b| a.setup().fault == b.setup().fault) {
        let labels = labels(cells);
        for entry in cells {
            let bar = |records: u64, zero: String| match records {
                0 => Mark::Words(Text::muted(zero)),
                _ => Mark::Bar {
                    value: records as f64,
                    interval: None,
                    label: count(records),
                },
            };
            let audit = entry.summary.audit;
            let mut marks = vec![bar(audit.lost, format!("0, {}", words::loss(entry).detail))];
            marks.extend(with_duplicates.then(|| bar(audit.duplicated, "0".into())));
            marks.push(match &entry.summary.intervals.outage_ms {
                Some(outage) if !entry.is_refused() => Mark::Bar {
                    value: outage.median * 1e3,
                    interval: ends(Some(outage)).map(|(low, high)| (low * 1e3, high * 1e3)),
                    label: millis(outage.median),
                },
                _ => Mark::Words(Text::muted("every write refused")),
            });
            let (fault, label) = (
                entry.word(Facet::Fault).into(),
                entry.setup().describe(&labels),
            );
            chart.row(fault, label, words::style(study, entry), marks);
        }
    }
    let choice = if all_fit {
        ""
    } else {
        " A selection: the tables have every cell."
    };
    Some(Figure {
        name: "headline".into(),
        title: "What each setting loses".into(),
        caption: format!(
            "{}. Records are summed over the repeats. An outage is their median, with its interval.{choice}",
            words::shared(study, &shown, &[])
        ),
        legend: Vec::new(),
        body: chart.draw(),
    })
}

fn twins<'a>(study: &Study, cells: &Group<'a>) -> Option<Group<'a>> {
    let distance = |a: &Entry, b: &Entry| {
        study
            .varying
            .iter()
            .filter(|&&f| a.word(f) != b.word(f))
            .count()
    };
    let safe = || {
        cells
            .iter()
            .copied()
            .filter(|e| damage(e) == 0 && e.summary.loss == Some(Loss::NoneGuaranteed))
    };
    let nearest = |harmed: &Entry| safe().min_by_key(|e| (distance(harmed, e), e.oddness()));
    // The strongest setting that is still harmed says the most.
    let harmed = cells
        .iter()
        .copied()
        .filter(|entry| damage(entry) > 0)
        .min_by_key(|entry| {
            let gap = nearest(entry).map(|safe| distance(entry, safe));
            (
                Reverse(entry.setup().acks),
                gap,
                entry.oddness(),
                Reverse(damage(entry)),
            )
        })?;
    Some([harmed].into_iter().chain(nearest(harmed)).collect())
}

/// Settings down, faults across.
pub fn loss_matrix(study: &Study) -> Vec<Block> {
    let cells: Group = study
        .entries
        .iter()
        .filter(|e| e.setup().fault != Fault::None)
        .collect();
    if cells.is_empty() {
        return Vec::new();
    }
    let settings = with(&differing(&cells, Facet::is_setting), &[Facet::Acks]);
    let faults = group_by(cells, &[Facet::Fault]);
    let mut blocks = vec![Block::Heading("Records lost under each fault".into())];
    for faults in faults.chunks(faults.len().div_ceil(faults.len().div_ceil(MATRIX_COLUMNS))) {
        let titles = faults
            .iter()
            .map(|cells| format!(">{}", cells[0].word(Facet::Fault)));
        let mut table = Table::new(
            ["Setting".into(), "An ack promises".into()]
                .into_iter()
                .chain(titles),
        );
        let mut rows = group_by(faults.iter().flatten().copied(), &settings);
        rows.sort_by_key(|row| row[0].setup());
        for row in rows {
            let mut texts = vec![
                Text::new(row[0].setup().describe(&settings)),
                Text::new(&row[0].summary.promise),
            ];
            texts.extend(faults.iter().map(|cells| {
                let here = row
                    .iter()
                    .filter(|entry| entry.setup().fault == cells[0].setup().fault);
                matrix_cell(&here.copied().collect())
            }));
            table.push(texts);
        }
        blocks.push(table.finish());
    }
    blocks.push(Block::Note(
        "0 is a zero that the settings guarantee. 0* is not observed, not guaranteed. Counts are \
         sums over repeats, rates and workloads. An empty place was not in the plan."
            .into(),
    ));
    blocks
}

fn matrix_cell(cells: &Group) -> Text {
    let Some(first) = cells.first() else {
        return Text::default();
    };
    let any = |loss| cells.iter().any(|entry| entry.summary.loss == Some(loss));
    let lost: u64 = cells.iter().map(|entry| entry.summary.audit.lost).sum();
    let duplicated: u64 = cells
        .iter()
        .map(|entry| entry.summary.audit.duplicated)
        .sum();
    let text = if any(Loss::GuaranteeBroken) {
        return Text::new(count(lost))
            .detail(Loss::GuaranteeBroken.to_string())
            .tone(Tone::Alarm);
    } else if lost > 0 {
        Text::new(count(lost)).tone(Tone::Alarm)
    } else if cells
        .iter()
        .all(|entry| entry.summary.repeats == 0 || entry.is_refused())
    {
        Text::muted(first.summary.verdict.to_string())
    } else if any(Loss::Unverified) {
        return Text::new("0")
            .detail(Loss::Unverified.to_string())
            .tone(Tone::Caution);
    } else {
        Text::new(if any(Loss::NotObserved) { "0*" } else { "0" })
    };
    if duplicated > 0 {
        text.detail(format!("{} duplicated", count(duplicated)))
    } else {
        text
    }
}

pub fn blocks(study: &Study) -> Vec<Block> {
    let mut blocks = Vec::new();
    for cells in group_by(study.faulted(), &[Facet::Fault]) {
        let fault = cells[0].setup().fault;
        blocks.push(Block::Heading(fault.to_string()));
        blocks.push(Block::Paragraph(format!(
            "{} ({}.)",
            fault.story(),
            words::shared(study, &cells, &[])
        )));
        blocks.push(table(&cells));
        let open = usize::from(!fault.is_steady() && cells.len() <= OPEN_TIMELINES);
        let figure = timelines(&cells).map(Block::Figure);
        blocks.extend(fold_after(
            open,
            &format!("Timelines of {fault}"),
            Vec::from_iter(figure),
        ));
    }
    if !blocks.is_empty() {
        let introduction = "The audit runs after the cluster has healed. A record is refused if no \
            attempt reached the log, and unknown if one may have but none was acknowledged. \
            Unreplicated is the most records at any time that were acknowledged but still above \
            the high watermark: what the leader's loss at the worst moment could have cost.";
        blocks.insert(0, Block::Paragraph(introduction.into()));
    }
    blocks
}

fn table(cells: &Group) -> Block {
    let mut table = Table::new([
        "Setting",
        ">Acked",
        ">Lost",
        ">Duplicated",
        ">Reordered",
        ">Unknown",
        ">Refused",
        ">Unreplicated",
        ">Outage",
        "Failed attempts",
    ]);
    let labels = labels(cells);
    for entry in cells {
        let (summary, audit) = (&entry.summary, entry.summary.audit);
        let outage = summary.intervals.outage_ms.as_ref();
        let has_acks = entry.setup().acks != Acks::Zero;
        table.push([
            Text::new(entry.setup().describe(&labels)).detail(format!("cell {}", entry.number)),
            if has_acks {
                tally(audit.acked)
            } else {
                Text::muted("–")
            },
            words::loss(entry),
            tally(audit.duplicated),
            tally(audit.reordered),
            tally(audit.unknown),
            tally(audit.refused),
            summary
                .peak_unreplicated
                .filter(|_| has_acks)
                .map(|peak| tally(peak.into()))
                .unwrap_or_default(),
            match outage {
                Some(ms) if !entry.is_refused() => {
                    Text::new(millis(ms.median)).detail(range(outage, millis))
                }
                _ => Text::new("throughout"),
            },
            Text::muted(words::errors(entry)),
        ]);
    }
    table.finish()
}

fn timelines(cells: &Group) -> Option<Figure> {
    let worst: Vec<(&Entry, usize, &Repeat)> = cells
        .iter()
        .filter(|entry| !entry.is_refused())
        .filter_map(|&entry| {
            let (number, repeat) = (1..).zip(&entry.cell.repeats).max_by_key(|(_, repeat)| {
                (
                    repeat.load.audit.lost,
                    repeat.load.audit.duplicated,
                    repeat.load.outage_ms as u64,
                )
            })?;
            (repeat.load.timeline.seconds() > 0.0).then_some((entry, number, repeat))
        })
        .collect();
    let fault = worst.first()?.0.setup().fault;
    let axes = TimelineAxes::holding(&Vec::from_iter(
        worst.iter().map(|(.., r)| &r.load.timeline),
    ));
    let labels = labels(cells);
    let panels = worst.iter().map(|&(entry, number, repeat)| {
        let outcome = format!(
            "Cell {}, repeat {number} of {}: {} lost, {} duplicated",
            entry.number,
            entry.summary.repeats,
            counted(repeat.load.audit.lost, "record"),
            count(repeat.load.audit.duplicated)
        );
        timeline(
            &entry.setup().describe(&labels),
            &outcome,
            entry.setup().acks,
            repeat,
            &axes,
        )
    });
    Some(Figure {
        name: format!("timeline-{fault}"),
        title: format!("{fault} over time"),
        caption: "Each cell's worst repeat, on shared axes. Latency is logarithmic, and has a gap where nothing completed.".into(),
        legend: timeline_legend(),
        body: Body::Panels(panels.collect()),
    })
}
