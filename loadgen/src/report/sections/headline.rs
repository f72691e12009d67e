//! The one chart that stands for a run: what settings cost, or in a run of faults what they lose.

use std::cmp::Reverse;

use super::lines::{Line, Workload, at_rate};
use super::throughput;
use super::words::{self, ends, millis};
use crate::report::chart::{Figure, Mark, RowChart};
use crate::report::document::{Text, Tone};
use crate::report::study::{Entry, Group, Study, differing, group_by, with};
use crate::results::units::{count, counted};
use crate::results::{Acks, Facet, Loss, Percentiles, Verdict};

/// Further workloads are taken only while the chart stays within this many rows.
const COST_ROWS: usize = 14;
const MAX_ROWS: usize = 24;
/// Room for a pair of twins on two targets under eight faults.
const MAX_TWIN_ROWS: usize = 32;

pub fn figure(study: &Study, workloads: &[Workload]) -> Option<Figure> {
    let struck = study
        .measured()
        .filter(|entry| !entry.setup().fault.is_steady())
        .count();
    if workloads.is_empty() || 2 * struck > study.measured().count() {
        losses(study)
    } else {
        Some(costs(study, &rows(study, workloads), struck > 0))
    }
}

/// Replication factor and min ISR would multiply the rows, so their usual values stand for them.
fn rows<'a>(study: &Study, workloads: &'a [Workload<'a>]) -> Vec<(&'a Entry<'a>, &'a Line<'a>)> {
    let others =
        study.facets(|f| f.is_setting() && !matches!(f, Facet::MinIsr | Facet::ReplicationFactor));
    let mut rows = Vec::new();
    for Workload { reference, lines } in workloads {
        let is_usual = |line: &&Line| {
            let mut alike = lines
                .iter()
                .filter(|other| other.first.key(&others) == line.first.key(&others));
            others.is_empty() || alike.all(|other| line.first.oddness() <= other.first.oddness())
        };
        let usual: Vec<_> = lines
            .iter()
            .filter(is_usual)
            .map(|line| (*reference, line))
            .collect();
        if !rows.is_empty() && rows.len() + usual.len() > COST_ROWS {
            break;
        }
        rows.extend(usual.into_iter().take(MAX_ROWS));
    }
    rows
}

fn costs(study: &Study, rows: &[(&Entry, &Line)], with_losses: bool) -> Figure {
    let cells: Group = rows.iter().map(|(_, line)| line.first).collect();
    let peaks: Group = rows.iter().filter_map(|(_, line)| line.peak).collect();
    let references: Group = rows.iter().map(|(reference, _)| *reference).collect();
    let common_rate = |cells: &Group| match differing(cells, |facet| facet == Facet::Rate)[..] {
        [] => format!(", {}", at_rate(cells[0])),
        _ => String::new(),
    };
    let in_label = |facet| matches!(facet, Facet::Target | Facet::Profile | Facet::Acks);
    let labels = with(&differing(&cells, in_label), &[Facet::Acks]);
    let headings = differing(&cells, |f| {
        (f.is_setting() || f.is_condition()) && !in_label(f)
    });

    let mut chart = RowChart::default();
    let rate = common_rate(&references);
    chart.column("Ack latency", &format!("p50 to p99{rate}"));
    chart.column("End-to-end latency", &format!("p50 to p99{rate}"));
    if !peaks.is_empty() {
        chart.column("Throughput", &format!("records/s{}", common_rate(&peaks)));
    }
    if with_losses {
        chart.text_column("Records lost", "under the worst fault");
    }
    for (reference, line) in rows {
        let mut marks = vec![
            spread(line.paced, |entry| entry.summary.ack_latency_us, "no ack"),
            spread(
                line.paced,
                |entry| entry.summary.end_to_end_latency_us,
                "not read",
            ),
        ];
        if !peaks.is_empty() {
            marks.push(
                line.peak
                    .map_or(Mark::Words(Text::muted("not measured")), throughput::bar),
            );
        }
        marks.extend(with_losses.then(|| Mark::Words(worst_loss(line))));
        let own_rate = rate
            .is_empty()
            .then(|| format!("latency {}", at_rate(reference)));
        let heading = [line.first.describe(&headings)].into_iter().chain(own_rate);
        let heading: Vec<_> = heading.filter(|part| !part.is_empty()).collect();
        chart.row(
            heading.join(", "),
            line.first.describe(&labels),
            words::style(study, line.first),
            marks,
        );
    }

    let machine = &study.about.machine;
    let host = machine.disk.as_ref().map(|_| {
        if let hosts @ 1.. = study.about.hosts.len() {
            return format!(" Measured on {}.", counted(hosts as u64, "host"));
        }
        format!(
            " All brokers and the load share one {}-core machine.",
            machine.cores
        )
    });
    let verb = if with_losses {
        "costs and loses"
    } else {
        "costs"
    };
    Figure {
        name: "headline".into(),
        title: format!("What each setting {verb}"),
        caption: format!(
            "{}. Latencies share one logarithmic axis.{}{}{}",
            words::shared(study, &cells, &[Facet::Rate, Facet::Acks]),
            throughput::bar_note(&peaks),
            doubts(rows),
            host.unwrap_or_default()
        ),
        legend: Vec::new(),
        body: chart.draw(),
    }
}

/// The chart travels without the report, so it carries the verdicts that its marks do not show.
fn doubts(rows: &[(&Entry, &Line)]) -> String {
    let mut cells: Group = rows
        .iter()
        .flat_map(|(_, line)| [line.paced, line.peak])
        .flatten()
        .collect();
    cells.dedup_by_key(|entry| entry.number);
    let share = |verdict| {
        let doubtful = cells
            .iter()
            .filter(|entry| entry.summary.verdict == verdict)
            .count();
        (doubtful > 0).then(|| format!("{doubtful} {verdict}"))
    };
    match words::list(
        [Verdict::Noisy, Verdict::GeneratorBound]
            .into_iter()
            .filter_map(share),
    ) {
        none if none.is_empty() => none,
        verdicts => format!(
            " Of the {} shown: {verdicts}.",
            counted(cells.len() as u64, "cell")
        ),
    }
}

fn spread(entry: Option<&Entry>, latency: fn(&Entry) -> Option<Percentiles>, absent: &str) -> Mark {
    match entry.map(|entry| (entry.summary.verdict, latency(entry))) {
        None => Mark::Words(Text::muted("not measured")),
        Some((_, None)) => Mark::Words(Text::muted(absent)),
        Some((Verdict::Overloaded, _)) => Mark::Words(Text::muted("overloaded")),
        Some((_, Some(Percentiles { p50, p99, .. }))) => Mark::Spread { p50, p99 },
    }
}

fn worst_loss(line: &Line) -> Text {
    match line.losses() {
        lost if lost.tone == Tone::Alarm => lost,
        _ if !line.met_a_fault() => Text::muted("no fault tried"),
        zero if zero.detail.is_empty() => zero,
        zero => Text::new(format!("0, {}", zero.detail)),
    }
}

/// Every fault cell if they fit, or else for each fault a harmed cell beside its safe twin.
fn losses(study: &Study) -> Option<Figure> {
    let mut faults = group_by(study.faulted(), &[Facet::Fault]);
    let all_fit = study.faulted().count() <= MAX_ROWS;
    if !all_fit {
        // That nothing protects a write without an ack or without a replica needs no chart.
        let protected = study
            .faulted()
            .filter(|e| e.setup().acks != Acks::Zero && e.setup().replication_factor > 1);
        let by_target = group_by(protected, &[Facet::Fault, Facet::Target]);
        let twins: Group = by_target
            .iter()
            .flat_map(|cells| twins(study, cells))
            .collect();
        if !twins.is_empty() {
            faults = group_by(twins, &[Facet::Fault]);
        }
    }
    let shown: Group = faults
        .iter()
        .flatten()
        .copied()
        .take(MAX_TWIN_ROWS)
        .collect();
    let usual = *shown.iter().min_by_key(|entry| entry.oddness())?;
    let with_duplicates = shown.iter().any(|entry| entry.summary.audit.duplicated > 0);

    let mut chart = RowChart::default();
    chart.column("Records lost", "acknowledged, and then gone");
    if with_duplicates {
        chart.column("Records duplicated", "copies beyond the first");
    }
    chart.timed_column("Write outage", "the longest wait for any ack");
    for cells in shown.chunk_by(|a, b| a.setup().fault == b.setup().fault) {
        // Labels give only what differs within a fault, so its heading has what sets all its cells apart.
        let within = differing(cells, |_| true);
        let apart = differing(&[usual, cells[0]], |f| {
            !within.contains(&f) && !f.is_timing() && !matches!(f, Facet::Acks | Facet::Fault)
        });
        // No target is the usual one, so in a run with several, each is named.
        let target = study.facets(|f| f == Facet::Target && !within.contains(&f));
        let apart = with(&apart, &target);
        let heading =
            Text::new(cells[0].word(Facet::Fault)).detail(cells[0].setup().spell_out(&apart));
        for entry in cells {
            let harm = |records: u64, zero: String| match records {
                0 => Mark::Words(Text::muted(zero)),
                _ => Mark::Harm {
                    value: records as f64,
                    label: count(records),
                },
            };
            let audit = entry.summary.audit;
            let mut marks = vec![match words::loss(entry) {
                unread if unread.tone == Tone::Caution => {
                    Mark::Words(Text::new(unread.detail).tone(Tone::Caution))
                }
                loss => harm(audit.lost, format!("0, {}", loss.detail)),
            }];
            marks.extend(with_duplicates.then(|| harm(audit.duplicated, "0".into())));
            marks.push(outage(entry));
            let style = words::style(study, entry).grey();
            chart.row(heading.joined(), words::among(cells, entry), style, marks);
        }
    }
    let choice = if all_fit {
        ""
    } else {
        " This is a selection: the tables have every cell."
    };
    Some(Figure {
        name: "headline".into(),
        title: "What each setting loses".into(),
        caption: format!(
            "{}. Records are summed over the repeats; at acks=0 a sent record counts as \
             acknowledged. An outage is the median of the repeats.{choice}",
            words::shared(study, &shown, &[])
        ),
        legend: Vec::new(),
        body: chart.draw(),
    })
}

fn outage(entry: &Entry) -> Mark {
    match &entry.summary.intervals.outage_ms {
        _ if entry.is_refused() => Mark::Words(Text::muted("every write refused")),
        Some(ms) => Mark::Bar {
            value: ms.median * 1e3,
            interval: ends(Some(ms)).map(|(low, high)| (low * 1e3, high * 1e3)),
            label: millis(ms.median),
        },
        None => Mark::Words(Text::muted("not measured")),
    }
}

/// The strongest setting that was still harmed, and the nearest one that was safe.
fn twins<'a>(study: &Study, cells: &Group<'a>) -> Group<'a> {
    let gone = |entry: &Entry| entry.summary.audit.lost + entry.summary.audit.unavailable;
    let any_gone = cells.iter().any(|entry| gone(entry) > 0);
    let harm = |entry: &Entry| {
        if any_gone {
            gone(entry)
        } else {
            entry.summary.audit.duplicated
        }
    };
    let distance = |a: &Entry, b: &Entry| {
        study
            .varying
            .iter()
            .filter(|&&f| a.word(f) != b.word(f))
            .count()
    };
    let nearest = |harmed: &Entry| {
        let safe = cells
            .iter()
            .filter(|e| harm(e) == 0 && e.summary.loss == Some(Loss::NoneGuaranteed));
        safe.copied()
            .min_by_key(|entry| (distance(harmed, entry), entry.oddness()))
    };
    let harmed = cells
        .iter()
        .copied()
        .filter(|entry| harm(entry) > 0)
        .min_by_key(|entry| {
            let gap = nearest(entry).map(|safe| distance(entry, safe));
            (
                Reverse(entry.setup().acks),
                gap,
                entry.oddness(),
                Reverse(harm(entry)),
            )
        });
    match (harmed, harmed.and_then(nearest)) {
        (Some(harmed), Some(safe)) => vec![harmed, safe],
        (Some(harmed), None) if any_gone => vec![harmed],
        _ => Vec::new(),
    }
}
