//! The first section: the headline chart, the findings, and one row for each setting.

use std::cmp::Reverse;

use super::words::{self, P50, P99, P999, THIN_NOTE, percentile, range, whole};
use super::{faults, findings};
use crate::report::chart::{Figure, Mark, RowChart};
use crate::report::document::{Block, Table, Text, Tone};
use crate::report::study::{Entry, Group, Study, differing, group_by, with};
use crate::results::units::{count, counted, micros, number, short};
use crate::results::{Acks, Facet, Loss, Percentiles, Rate, Verdict};

/// The headline takes further workloads only while it stays within this many rows.
const HEADLINE_ROWS: usize = 12;
const OPEN_FINDINGS: usize = 10;

/// One setting under one workload, on a healthy cluster.
struct Line<'a> {
    cells: Group<'a>,
    /// At the workload's reference rate.
    paced: Option<&'a Entry<'a>>,
    /// Flat out, or else at the highest rate that a search found.
    peak: Option<&'a Entry<'a>>,
}

/// All settings under one workload.
struct Workload<'a> {
    /// Some cell at the rate at which latencies are quoted.
    reference: &'a Entry<'a>,
    lines: Vec<Line<'a>>,
}

pub fn blocks(study: &Study) -> Vec<Block> {
    let workloads = workloads(study);
    let mut blocks = Vec::new();
    if !study.about.description.trim().is_empty() {
        blocks.push(Block::Paragraph(study.about.description.clone()));
    }
    // A run that is mostly about faults leads with what they did.
    let about_faults = 2 * faults::struck(study).count() > study.measured().count();
    let headline = match about_faults || workloads.is_empty() {
        true => faults::headline(study),
        false => Some(headline(study, &workloads)),
    };
    blocks.extend(headline.map(Block::Figure));

    let mut found = findings::all(study);
    let more = found.split_off(found.len().min(OPEN_FINDINGS));
    blocks.push(Block::Findings(found));
    if !more.is_empty() {
        let summary = counted(more.len() as u64, "more finding");
        blocks.push(Block::Fold(summary, vec![Block::Findings(more)]));
    }
    if !workloads.is_empty() {
        blocks.push(Block::Heading(
            "What each setting promises, costs and loses".into(),
        ));
        blocks.push(table(study, &workloads));
        blocks.push(Block::Note(format!(
            "Small figures give the interval across repeats. {THIN_NOTE} \
             acks=0 has no ack, so its throughput is what arrived."
        )));
    }
    blocks.extend(faults::loss_matrix(study));
    blocks
}

fn workloads<'a>(study: &'a Study) -> Vec<Workload<'a>> {
    let settings = study.facets(Facet::is_setting);
    let workload = |cells: Group<'a>| {
        let rates = group_by(cells.iter().copied(), &[Facet::Rate]);
        let best = rates.iter().min_by_key(|group| {
            let paced = group.iter().filter(|entry| entry.is_paced()).count();
            let rate = group[0].setup().rate;
            (Reverse(paced), rate == Rate::Max, rate == Rate::Serial)
        });
        let reference = best.map_or(cells[0], |group| group[0]);
        let line = |cells: Group<'a>| Line {
            paced: cells
                .iter()
                .copied()
                .find(|e| e.setup().rate == reference.setup().rate),
            peak: cells
                .iter()
                .copied()
                .filter(|e| e.capacity().is_some())
                .max_by_key(|e| e.setup().rate),
            cells,
        };
        let mut lines: Vec<Line> = group_by(cells, &settings).into_iter().map(line).collect();
        lines.sort_by_key(|line| {
            let setup = line.cells[0].setup();
            (
                Reverse(setup.replication_factor),
                setup.fsync,
                setup.acks,
                setup.min_isr,
            )
        });
        Workload { reference, lines }
    };
    group_by(study.healthy(), &study.facets(Facet::is_condition))
        .into_iter()
        .map(workload)
        .collect()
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
    let settings = with(&differing(&healthy, Facet::is_setting), &[Facet::Acks]);
    for Workload { reference, lines } in workloads {
        let conditions = reference
            .setup()
            .describe(&differing(&healthy, Facet::is_condition));
        let mut rates = format!("Latency {}", at_rate(reference));
        if let Some(peak) = lines.iter().find_map(|line| line.peak) {
            rates += &format!(", throughput {}", at_rate(peak));
        }
        table.group(if conditions.is_empty() {
            rates
        } else {
            format!("{conditions}. {rates}")
        });
        for line in lines {
            let first = line.cells[0];
            let doubts = [("latency", line.paced), ("throughput", line.peak)]
                .into_iter()
                .filter_map(|(figure, entry)| {
                    let verdict = entry?.summary.verdict;
                    (verdict != Verdict::Valid).then(|| format!("{figure} {verdict}"))
                });
            let mut row = vec![
                Text::new(first.setup().describe(&settings))
                    .detail(doubts.collect::<Vec<_>>().join(", ")),
                Text::new(&first.summary.promise),
            ];
            row.extend(latencies(line.paced));
            row.extend([throughput(line), losses(study, line)]);
            table.push(row);
        }
    }
    table.finish()
}

fn at_rate(entry: &Entry) -> String {
    let words = entry.word(Facet::Rate);
    match entry.setup().rate {
        Rate::Max => words.into(),
        Rate::Serial => format!("with {words}"),
        Rate::Search { .. } => format!("at the {words}"),
        Rate::Fixed(_) => format!("at {words}"),
    }
}

fn latencies(entry: Option<&Entry>) -> Vec<Text> {
    let Some(entry) = entry else {
        return vec![Text::muted("–"); 5];
    };
    let (summary, intervals) = (&entry.summary, &entry.summary.intervals);
    let mut texts: Vec<Text> = [P50, P99, P999]
        .map(|q| percentile(summary.ack_latency_us, q))
        .into();
    texts.extend([P50, P99].map(|quantile| percentile(summary.end_to_end_latency_us, quantile)));
    let judged = if entry.setup().acks == Acks::Zero {
        &mut texts[3..]
    } else {
        &mut texts[..3]
    };
    for (text, interval) in
        judged
            .iter_mut()
            .zip([&intervals.p50_us, &intervals.p99_us, &intervals.p999_us])
    {
        text.detail = range(interval.as_ref(), micros);
    }
    texts
}

fn throughput(line: &Line) -> Text {
    match (line.peak.and_then(Entry::capacity), line.paced) {
        (Some((rate, interval)), _) => Text::new(whole(rate)).detail(range(Some(interval), short)),
        (None, Some(entry)) => Text::new(whole(entry.summary.records_per_second)).detail(format!(
            "{} MB/s",
            number(entry.summary.megabytes_per_second)
        )),
        (None, None) => Text::muted("–"),
    }
}

/// The cells, healthy or not, that show what this line's setting loses.
fn evidence<'a>(study: &'a Study, line: &Line<'a>) -> Group<'a> {
    let bearing =
        study.facets(|f| f.is_setting() && !matches!(f, Facet::Retries | Facet::Idempotence));
    let alike = study
        .faulted()
        .filter(|entry| entry.key(&bearing) == line.cells[0].key(&bearing));
    line.cells.iter().copied().chain(alike).collect()
}

fn losses(study: &Study, line: &Line) -> Text {
    let cells = evidence(study, line);
    let faults = group_by(cells.iter().copied(), &[Facet::Fault]);
    let mut lossy: Vec<(u64, &str)> = faults
        .iter()
        .map(|group| {
            (
                group.iter().map(|e| e.summary.audit.lost).sum(),
                group[0].word(Facet::Fault),
            )
        })
        .filter(|&(lost, _)| lost > 0)
        .collect();
    lossy.sort_by_key(|&(lost, _)| Reverse(lost));
    let mut lossy = lossy.iter().map(|&(lost, fault)| match fault {
        "healthy" => format!("{} while healthy", count(lost)),
        _ => format!("{} under {fault}", count(lost)),
    });
    if let Some(worst) = lossy.next() {
        return Text::new(worst)
            .detail(lossy.collect::<Vec<_>>().join(", "))
            .tone(Tone::Alarm);
    }
    let sent: u64 = cells.iter().map(|entry| entry.summary.audit.sent).sum();
    let weakest = [Loss::Unverified, Loss::NotObserved]
        .into_iter()
        .find(|&loss| cells.iter().any(|entry| entry.summary.loss == Some(loss)));
    let scope = match faults.len() - 1 {
        0 => "no fault tried".into(),
        tried => format!("{} tried", counted(tried as u64, "fault")),
    };
    Text::new(format!("0 of {}", count(sent))).detail(match weakest {
        Some(loss) => format!("{scope}; {loss}"),
        None => scope,
    })
}

fn headline(study: &Study, workloads: &[Workload]) -> Figure {
    // Replication factor and min ISR would multiply the rows, so their usual values stand for them.
    let mut shown: Vec<(&Workload, &Line)> = Vec::new();
    for workload in workloads {
        let plainest = |line: &Line| {
            let setup = line.cells[0].setup();
            (
                setup.replication_factor.abs_diff(3),
                setup.min_isr.abs_diff(2),
                setup.min_isr,
            )
        };
        let rest = study
            .facets(|f| f.is_setting() && !matches!(f, Facet::MinIsr | Facet::ReplicationFactor));
        let stands_for_its_kind = |line: &&Line| {
            let alike = |other: &&Line| other.cells[0].key(&rest) == line.cells[0].key(&rest);
            rest.is_empty()
                || workload
                    .lines
                    .iter()
                    .filter(alike)
                    .all(|o| plainest(line) <= plainest(o))
        };
        let lines: Vec<&Line> = workload.lines.iter().filter(stands_for_its_kind).collect();
        if !shown.is_empty() && shown.len() + lines.len() > HEADLINE_ROWS {
            break;
        }
        shown.extend(
            lines
                .into_iter()
                .take(2 * HEADLINE_ROWS)
                .map(|line| (workload, line)),
        );
    }

    let firsts: Group = shown.iter().map(|(_, line)| line.cells[0]).collect();
    let references: Group = shown
        .iter()
        .map(|(workload, _)| workload.reference)
        .collect();
    let one_rate = differing(&references, |facet| facet == Facet::Rate).is_empty();
    let in_label = |facet| matches!(facet, Facet::Target | Facet::Acks);
    let labels = with(&differing(&firsts, in_label), &[Facet::Acks]);
    let headings = differing(&firsts, |f| {
        (f.is_setting() || f.is_condition()) && !in_label(f)
    });
    let peaks: Group = shown.iter().filter_map(|(_, line)| line.peak).collect();
    let with_losses = faults::struck(study).next().is_some();

    let mut chart = RowChart::default();
    let rate = if one_rate {
        format!(", {}", at_rate(references[0]))
    } else {
        String::new()
    };
    chart.column("Ack latency", &format!("p50 to p99{rate}"));
    chart.column("End-to-end latency", &format!("p50 to p99{rate}"));
    if let Some(peak) = peaks.first() {
        let alike = differing(&peaks, |facet| facet == Facet::Rate).is_empty();
        let how = if alike {
            at_rate(peak)
        } else {
            "at most".into()
        };
        chart.column("Throughput", &format!("records/s, {how}"));
    }
    if with_losses {
        chart.text_column("Records lost", "under the worst fault");
    }
    for (workload, line) in &shown {
        let first = line.cells[0];
        let spread = |latency: fn(&Entry) -> Option<Percentiles>, absent: &str| match line
            .paced
            .map(|entry| (entry.summary.verdict, latency(entry)))
        {
            None => Mark::Words(Text::muted("not measured")),
            Some((_, None)) => Mark::Words(Text::muted(absent)),
            Some((Verdict::Overloaded, _)) => Mark::Words(Text::muted("overloaded")),
            Some((_, Some(Percentiles { p50, p99, .. }))) => Mark::Spread { p50, p99 },
        };
        let mut marks = vec![
            spread(|entry| entry.summary.ack_latency_us, "no ack"),
            spread(|entry| entry.summary.end_to_end_latency_us, "not read"),
        ];
        if !peaks.is_empty() {
            marks.push(line.peak.map_or(
                Mark::Words(Text::muted("not measured")),
                super::throughput::bar,
            ));
        }
        if with_losses {
            let lost = losses(study, line);
            marks.push(Mark::Words(match lost.tone {
                Tone::Alarm => lost,
                _ => Text::muted(format!("0; {}", lost.detail)),
            }));
        }
        let mut heading = vec![first.setup().describe(&headings)];
        heading.extend((!one_rate).then(|| format!("latency {}", at_rate(workload.reference))));
        heading.retain(|part| !part.is_empty());
        chart.row(
            heading.join(", "),
            first.setup().describe(&labels),
            words::style(study, first),
            marks,
        );
    }

    let machine = match study.about.machine.disk {
        Some(_) => format!(
            " All brokers and the load share one {}-core machine.",
            study.about.machine.cores
        ),
        None => String::new(),
    };
    Figure {
        name: "headline".into(),
        title: if with_losses {
            "What each setting costs and loses"
        } else {
            "What each setting costs"
        }
        .into(),
        caption: format!(
            "{}. Latencies share one logarithmic axis.{}{machine}",
            words::shared(study, &firsts, &[Facet::Rate, Facet::Acks]),
            super::throughput::bar_note(&peaks),
        ),
        legend: Vec::new(),
        body: chart.draw(),
    }
}
