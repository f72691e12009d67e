//! The first section: the headline chart, the findings, and one row for each setting.

use super::lines::{self, Line, Workload, at_rate};
use super::words::{P50, P99, P999, percentile, range, signs, whole};
use super::{findings, headline, loss_matrix};
use crate::report::document::{Block, Table, Text};
use crate::report::study::{Entry, Group, Study, differing, with};
use crate::results::units::{counted, micros, number, short};
use crate::results::{Acks, Facet, Verdict};

const OPEN_FINDINGS: usize = 10;

pub fn blocks(study: &Study) -> Vec<Block> {
    let workloads = lines::workloads(study);
    let mut blocks = Vec::new();
    if !study.about.description.trim().is_empty() {
        blocks.push(Block::Paragraph(study.about.description.clone()));
    }
    blocks.extend(headline::figure(study, &workloads).map(Block::Figure));

    let mut found = findings::all(study);
    let more = found.split_off(found.len().min(OPEN_FINDINGS));
    blocks.push(Block::Findings(found));
    if !more.is_empty() {
        let summary = counted(more.len() as u64, "more finding");
        blocks.push(Block::Fold(summary, vec![Block::Findings(more)]));
    }
    if !workloads.is_empty() {
        let table = table(study, &workloads);
        let note = note(study, &table);
        blocks.push(Block::Heading(
            "What each setting promises, costs and loses".into(),
        ));
        blocks.push(table);
        blocks.extend((!note.is_empty()).then_some(Block::Note(note)));
    }
    blocks.extend(loss_matrix::blocks(study));
    blocks
}

fn note(study: &Study, table: &Block) -> String {
    let any = |test: fn(&Entry) -> bool| study.healthy().any(test);
    let sentences = [
        (
            any(|entry| entry.summary.repeats > 1),
            "Small figures give the interval across repeats.",
        ),
        (
            any(|entry| entry.setup().acks == Acks::Zero),
            "At acks=0, throughput is what arrived.",
        ),
        (
            study.varying.contains(&Facet::MinIsr) && any(|entry| entry.setup().acks != Acks::All),
            "Below acks=all, min ISR changes no promise, so the value nearest 2 stands for the others.",
        ),
        (true, &signs(table)),
    ];
    let due = sentences
        .into_iter()
        .filter(|(applies, _)| *applies)
        .map(|(_, sentence)| sentence);
    due.collect::<Vec<_>>().join(" ").trim().into()
}

fn table(study: &Study, workloads: &[Workload]) -> Block {
    let mut table = Table::new([
        "Setting",
        "An ack promises",
        ">Ack p50",
        ">Ack p99",
        ">Ack p99.9",
        ">End-to-end p50",
        ">End-to-end p99",
        ">Records/s",
        "Records lost",
    ]);
    table.cards = true;
    let healthy: Group = study.healthy().collect();
    let in_heading =
        |f: Facet| f.is_condition() || matches!(f, Facet::ReplicationFactor | Facet::Fsync);
    let headings = differing(&healthy, in_heading);
    let labels = with(
        &differing(&healthy, |f| f.is_setting() && !in_heading(f)),
        &[Facet::Acks],
    );

    for Workload { reference, lines } in workloads {
        for lines in lines.chunk_by(|a, b| a.first.key(&headings) == b.first.key(&headings)) {
            let mut rates = format!("latency {}", at_rate(reference));
            if let Some(peak) = lines.iter().find_map(|line| line.peak) {
                rates += &format!(", throughput {}", at_rate(peak));
            }
            table.group(match lines[0].first.describe(&headings) {
                none if none.is_empty() => Text::new(rates),
                heading => Text::new(heading).detail(rates),
            });
            for line in lines {
                let waits = line.first.setup().acks == Acks::All;
                let labels: Vec<Facet> = labels
                    .iter()
                    .copied()
                    .filter(|&f| waits || f != Facet::MinIsr)
                    .collect();
                let name = Text::new(line.first.describe(&labels)).detail(doubts(line));
                let head = [name, Text::new(&line.first.summary.promise)];
                table.push(
                    head.into_iter()
                        .chain(latencies(line.paced))
                        .chain([throughput(line), line.losses()]),
                );
            }
        }
    }
    table.finish()
}

/// The verdicts of the line's cells, where they are not valid.
fn doubts(line: &Line) -> String {
    let doubt = |entry: Option<&Entry>| {
        entry
            .map(|e| e.summary.verdict)
            .filter(|&v| v != Verdict::Valid)
    };
    match (doubt(line.paced), doubt(line.peak)) {
        (None, None) => String::new(),
        (Some(latency), None) => format!("latency {latency}"),
        (None, Some(throughput)) => format!("throughput {throughput}"),
        (Some(both), Some(same)) if both == same => both.to_string(),
        (Some(latency), Some(throughput)) => format!("latency {latency}, throughput {throughput}"),
    }
}

fn latencies(entry: Option<&Entry>) -> [Text; 5] {
    let Some(Entry { summary, .. }) = entry else {
        return [P50; 5].map(|q| percentile(None, q));
    };
    let (ack, end_to_end) = (summary.ack_latency_us, summary.end_to_end_latency_us);
    let points = [
        (ack, P50),
        (ack, P99),
        (ack, P999),
        (end_to_end, P50),
        (end_to_end, P99),
    ];
    let mut texts = points.map(|(latency, quantile)| percentile(latency, quantile));
    let judged = if summary.setup.acks == Acks::Zero {
        &mut texts[3..]
    } else {
        &mut texts[..3]
    };
    let intervals = [
        &summary.intervals.p50_us,
        &summary.intervals.p99_us,
        &summary.intervals.p999_us,
    ];
    for (text, interval) in judged.iter_mut().zip(intervals) {
        text.detail = range(interval.as_ref(), micros);
    }
    texts
}

fn throughput(line: &Line) -> Text {
    match (line.peak.and_then(Entry::capacity), line.paced) {
        (Some((rate, interval)), _) => Text::new(whole(rate)).detail(range(Some(interval), short)),
        (None, Some(Entry { summary, .. })) => Text::new(whole(summary.records_per_second))
            .detail(format!("{} MB/s", number(summary.megabytes_per_second))),
        (None, None) => Text::muted("–"),
    }
}
