//! The most that each setting takes, and where the leader spends a request's time.

use super::fold_after;
use super::words::{self, ends, titled};
use crate::report::chart::{Figure, Key, Mark, RowChart, palette};
use crate::report::document::{Block, Table, Text};
use crate::report::study::{Entry, Group, Study, differing, group_across, group_by, slug, with};
use crate::results::units::{count, micros, number, short};
use crate::results::{Facet, Rate, StageSplit, Verdict};

/// More rows than this go into a further chart, so that each fits a page.
const MAX_ROWS: usize = 36;

type Stage = (&'static str, &'static str, fn(&StageSplit) -> f64);

/// Dark and light alternate, so that neighbours differ in grey too.
const STAGES: [Stage; 5] = [
    ("Queue", palette::SILVER, |split| split.queue_us),
    ("Append", palette::INK, |split| split.append_us),
    ("Fsync", palette::ORANGE, |split| split.fsync_us),
    ("Replication wait", palette::BLUE, |split| {
        split.replication_us
    }),
    ("Reply", palette::SKY, |split| split.reply_us),
];

pub fn bar(entry: &Entry) -> Mark {
    let (value, interval) = match entry.capacity() {
        Some((rate, interval)) => (rate, Some(interval)),
        None => (
            entry.summary.records_per_second,
            entry.summary.intervals.records_per_second.as_ref(),
        ),
    };
    let at_least = if entry.summary.verdict == Verdict::GeneratorBound {
        "≥"
    } else {
        ""
    };
    Mark::Bar {
        value,
        interval: ends(interval),
        label: format!("{at_least}{}", short(value)),
    }
}

/// Explains the marks that [`bar`] uses for these cells.
pub fn bar_note(cells: &[&Entry]) -> String {
    let mut note = String::new();
    if cells.iter().any(|entry| entry.summary.repeats > 1) {
        note += " Whiskers give the interval across repeats.";
    }
    if cells
        .iter()
        .any(|entry| entry.summary.verdict == Verdict::GeneratorBound)
    {
        note += " ≥ marks a rate that the generator limited.";
    }
    note
}

/// Adds a row for each cell, under headings for what neighbours share.
fn add_rows(
    study: &Study,
    chart: &mut RowChart,
    cells: &[&Entry],
    marks: impl Fn(&Entry) -> Vec<Mark>,
) {
    let in_label = |facet| {
        matches!(
            facet,
            Facet::Target | Facet::Profile | Facet::Acks | Facet::MinIsr
        )
    };
    let labels = with(&differing(cells, in_label), &[Facet::Acks]);
    let headings = differing(cells, |facet| !in_label(facet) && !facet.is_timing());
    for mut group in group_by(cells.iter().copied(), &headings) {
        group.sort_by_key(|entry| (entry.setup().acks, entry.setup().min_isr));
        for entry in group {
            let (heading, label) = (entry.describe(&headings), entry.describe(&labels));
            chart.row(heading, label, words::style(study, entry), marks(entry));
        }
    }
}

/// All of `cells` if they fit one chart, or else those of each workload.
fn per_chart<'a>(study: &Study, cells: Group<'a>) -> Vec<(String, Group<'a>)> {
    let mut facets = study.facets(Facet::is_condition);
    if cells.len() <= MAX_ROWS {
        facets.clear();
    }
    let groups = group_by(cells, &facets).into_iter();
    groups
        .map(|group| (group[0].describe(&facets), group))
        .collect()
}

pub fn bars(study: &Study) -> Vec<Block> {
    let mut cells: Group = study
        .healthy()
        .filter(|entry| entry.capacity().is_some())
        .collect();
    let title = if cells.is_empty() {
        "Rate achieved"
    } else {
        "Highest throughput"
    };
    if cells.is_empty() {
        cells = study.healthy().collect();
    }
    let figures = per_chart(study, cells).into_iter().map(|(subject, cells)| {
        let cost = |entry: &Entry| entry.summary.brokers?.cpu_seconds_per_gigabyte;
        let with_cost = cells.iter().any(|entry| cost(entry).is_some());
        let mut chart = RowChart::default();
        chart.column("Records a second", "acknowledged, or at acks=0 delivered");
        chart.column("MB a second", "of record values, 1 MB = 1,000,000 bytes");
        if with_cost {
            chart.column("Broker CPU", "seconds for each GB, all brokers together");
        }
        add_rows(study, &mut chart, &cells, |entry| {
            let plain = |value| Mark::Bar {
                value,
                interval: None,
                label: number(value),
            };
            let records = entry
                .capacity()
                .map_or(entry.summary.records_per_second, |(rate, _)| rate);
            let mut marks = vec![
                bar(entry),
                plain(records * f64::from(entry.setup().workload.record_bytes) / 1e6),
            ];
            if with_cost {
                marks.push(cost(entry).map_or(Mark::Words(Text::muted("not measured")), plain));
            }
            marks
        });
        let title = titled(title, &subject);
        let caption = format!("{}.{}", words::shared(study, &cells, &[]), bar_note(&cells));
        Block::Figure(Figure {
            name: slug(&title),
            title,
            caption,
            legend: Vec::new(),
            body: chart.draw(),
        })
    });
    fold_after(1, "The other workloads", figures.collect())
}

pub fn time_split<'a>(study: &'a Study) -> Vec<Block> {
    let split: Group = study
        .healthy()
        .filter(|entry| entry.summary.stages.is_some())
        .collect();
    // One rate and one min ISR keep the chart short. The table has them all.
    let drawn = split
        .iter()
        .min_by_key(|e| (!e.is_paced(), e.setup().rate == Rate::Serial));
    let Some(drawn) = drawn else {
        return Vec::new();
    };
    let at_rate = split
        .iter()
        .copied()
        .filter(|entry| entry.setup().rate == drawn.setup().rate);
    let usual = |group: Group<'a>| group.into_iter().min_by_key(|entry| entry.oddness());
    let cells = group_across(at_rate, &[Facet::MinIsr])
        .into_iter()
        .filter_map(usual)
        .collect();

    let figures = per_chart(study, cells).into_iter().map(|(subject, cells)| {
        let mut chart = RowChart::default();
        chart.column(
            "Share of a produce request's time in the leader",
            "with the mean total",
        );
        add_rows(study, &mut chart, &cells, |entry| {
            let split = entry.summary.stages.unwrap_or_default();
            let parts: Vec<_> = STAGES
                .iter()
                .map(|(_, colour, of)| (of(&split), *colour))
                .collect();
            let label = micros(parts.iter().map(|(us, _)| us).sum());
            vec![Mark::Shares { parts, label }]
        });
        let title = titled("Time by stage", &subject);
        Block::Figure(Figure {
            name: slug(&title),
            title,
            caption: format!(
                "{}. Means from the leader's own clock, stages in order from left to right. The \
                 rest of the ack latency is spent in the network stack and the client.",
                words::shared(study, &cells, &[])
            ),
            legend: STAGES
                .iter()
                .map(|(name, colour, _)| Key::fill(name, colour))
                .collect(),
            body: chart.draw(),
        })
    });
    let mut blocks = fold_after(1, "The other workloads", figures.collect());

    let stages = STAGES.iter().map(|(name, ..)| format!(">{name}"));
    let mut table = Table::new(
        ["Cell".into(), ">Requests".into()]
            .into_iter()
            .chain(stages),
    );
    for entry in &split {
        let split = entry.summary.stages.unwrap_or_default();
        let head = [
            Text::new(study.name(entry)),
            Text::new(count(split.requests)),
        ];
        table.push(
            head.into_iter()
                .chain(STAGES.map(|(_, _, of)| Text::new(micros(of(&split))))),
        );
    }
    blocks.push(Block::Fold(
        "Mean time in each stage".into(),
        vec![table.finish()],
    ));
    blocks
}
