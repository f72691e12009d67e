//! What each fault did to each setting.

use super::fold_after;
use super::words::{self, P50, P99, millis, percentile, range, tally};
use crate::report::chart::{Body, Figure, TimelineAxes, timeline, timeline_legend};
use crate::report::document::{Block, Table, Text};
use crate::report::study::{Entry, Group, Study, group_by};
use crate::results::units::{count, counted, micros};
use crate::results::{Acks, Facet, Repeat};

/// A fault with more timelines than this shows them on request.
const OPEN_TIMELINES: usize = 4;

pub fn blocks(study: &Study) -> Vec<Block> {
    let mut blocks = Vec::new();
    for cells in group_by(study.faulted(), &[Facet::Fault]) {
        let fault = cells[0].setup().fault;
        blocks.push(Block::Heading(fault.to_string()));
        blocks.push(Block::Paragraph(fault.story().into()));
        let table = table(&cells);
        let note = format!(
            "{}. {}",
            words::shared(study, &cells, &[]),
            words::signs(&table)
        );
        blocks.extend([table, Block::Note(note)].into_iter().chain(errors(&cells)));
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
            At acks=1, unreplicated is the most records at any time that were acknowledged but \
            above the high watermark: what the leader's loss at the worst moment could have cost.";
        blocks.insert(0, Block::Paragraph(introduction.into()));
    }
    blocks
}

fn table(cells: &Group) -> Block {
    let mut table = Table::new([
        "Setting",
        ">Ack p50",
        ">Ack p99",
        ">Acked",
        ">Lost",
        ">Duplicated",
        ">Reordered",
        ">Unknown",
        ">Refused",
        ">Unreplicated",
        ">Outage",
    ]);

    let reordering = cells.iter().any(|entry| entry.summary.audit.reordered > 0);
    for entry in cells {
        let (summary, audit) = (&entry.summary, entry.summary.audit);
        let outage = summary.intervals.outage_ms.as_ref();
        let has_acks = entry.setup().acks != Acks::Zero;
        table.push([
            Text::new(words::among(cells, entry)).detail(format!("cell {}", entry.number)),
            percentile(summary.ack_latency_us, P50),
            percentile(summary.ack_latency_us, P99),
            if has_acks {
                tally(audit.acked)
            } else {
                Text::muted("–")
            },
            words::loss(entry),
            tally(audit.duplicated),
            if reordering {
                tally(audit.reordered)
            } else {
                Text::default()
            },
            tally(audit.unknown),
            tally(audit.refused),
            summary
                .peak_unreplicated
                .map(|peak| tally(peak.into()))
                .unwrap_or_default(),
            match outage {
                _ if entry.is_refused() => Text::new("throughout"),
                Some(ms) => Text::new(millis(ms.median)).detail(range(outage, millis)),
                None => Text::muted("–"),
            },
        ]);
    }
    table.finish()
}

/// The records in failed attempts, by error.
fn errors(cells: &Group) -> Option<Block> {
    let failing = cells
        .iter()
        .filter(|entry| !entry.summary.errors.is_empty());
    let each: Vec<_> = failing
        .map(|entry| format!("Cell {}: {}.", entry.number, words::errors(entry)))
        .collect();
    (!each.is_empty())
        .then(|| Block::Note(format!("Records in failed attempts. {}", each.join(" "))))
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
        worst
            .iter()
            .map(|&(entry, _, repeat)| (entry.setup().acks, repeat)),
    ));
    let panels = worst.iter().map(|&(entry, number, repeat)| {
        let clock = repeat
            .clock_error_us
            .map(|us| format!("; clocks ±{}", micros(us)));
        let outcome = format!(
            "Cell {}, repeat {number} of {}: {} lost, {} duplicated{}",
            entry.number,
            entry.summary.repeats,
            counted(repeat.load.audit.lost, "record"),
            count(repeat.load.audit.duplicated),
            clock.unwrap_or_default()
        );
        timeline(
            &words::among(cells, entry),
            &outcome,
            entry.setup().acks,
            repeat,
            &axes,
        )
    });
    Some(Figure {
        name: format!("timeline-{fault}"),
        title: format!("{fault} over time"),
        caption: "Each cell's worst repeat, on shared axes, until soon after the last thing that happened. \
                  Bursts of catching up are cut off at the top. Latency is logarithmic, and has a \
                  gap where nothing completed.".into(),
legend: timeline_legend(),
        body: Body::Panels(panels.collect()),
    })
}
