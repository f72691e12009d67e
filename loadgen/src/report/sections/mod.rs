//! What the report says: one table, one chart and the findings, and then the details.

mod answer;
mod charts;
mod findings;
mod method;
mod single;
mod tables;
mod words;

use std::collections::BTreeSet;

use super::chart::Figure;
use super::document::{Block, Document, Section};
use super::text::list;
use super::view::{RunView, row_groups};
use crate::results::units::counted;

const DEFAULT_TITLE: &str = "What each durability setting costs, and what it loses";

pub(super) fn document(run: &RunView) -> Document {
    let groups = row_groups(run);
    let mut figures = [
        Vec::from_iter(charts::cost_against_loss(&groups)),
        charts::against_load(run),
        charts::by_percentile(run),
        charts::faults_over_time(run),
        charts::healthy_over_time(run),
    ];
    let headline = figures.iter_mut().find(|figures| !figures.is_empty());
    let headline = headline.map(|figures| Figure {
        name: "headline".into(),
        page_only: false,
        ..figures.remove(0)
    });
    let mut names = BTreeSet::new();
    for figure in figures.iter_mut().flatten() {
        while !names.insert(figure.name.clone()) {
            figure.name += &format!("-{}", names.len());
        }
    }
    let [_, by_load, by_percentile, faults, over_time] =
        figures.map(|figures| Vec::from_iter(figures.into_iter().map(Block::Figure)));

    let findings = findings::all(run);
    let mut lead = vec![
        Block::Paragraph(run.about.description.trim().into()),
        Block::Findings(findings.alarms),
    ];
    lead.extend(answer::blocks(run, &groups, true));
    lead.extend(headline.map(Block::Figure));
    lead.push(Block::Findings(findings.main));
    lead.extend(tables::features(run));
    lead.retain(|block| !is_empty(block));

    let sections = [
        ("More comparisons", vec![Block::Findings(findings.further)]),
        ("Latency by percentile", by_percentile),
        ("Latency against load", by_load),
        ("Latency over time", over_time),
        (
            "Faults",
            tables::faults(run).into_iter().chain(faults).collect(),
        ),
        ("Every cell", tables::cells(run)),
        ("Method", method::blocks(run)),
    ];
    let sections = sections.into_iter().filter_map(|(title, mut blocks)| {
        blocks.retain(|block| !is_empty(block));
        (!blocks.is_empty()).then_some(Section { title, blocks })
    });
    let title = Some(run.about.title.trim()).filter(|title| !title.is_empty());
    Document {
        title: title.unwrap_or(DEFAULT_TITLE).into(),
        subtitle: subtitle(run),
        lead,
        sections: sections.collect(),
    }
}

/// The short form, which ends with the table.
pub(super) fn terminal(run: &RunView) -> Vec<Block> {
    if let [cell] = &run.cells[..]
        && cell.summary.repeats > 0
    {
        return single::blocks(cell);
    }
    let findings = findings::all(run);
    let mut blocks = vec![Block::Findings([findings.alarms, findings.main].concat())];
    blocks.extend(answer::blocks(run, &row_groups(run), false));
    blocks.extend(tables::features(run));
    blocks
}

fn is_empty(block: &Block) -> bool {
    match block {
        Block::Paragraph(text) | Block::Note(text) => text.is_empty(),
        Block::Findings(findings) => findings.is_empty(),
        _ => false,
    }
}

fn subtitle(run: &RunView) -> String {
    let targets: BTreeSet<&str> = run.cells.iter().map(|cell| &*cell.setup().target).collect();
    let parts = [
        list(targets),
        counted(run.cells.len() as u64, "cell"),
        match run.about.hosts.len() {
            0 => format!("{}-core machine", run.about.machine.cores),
            hosts => counted(hosts as u64, "host"),
        },
        method::started(run)[..10].into(),
    ];
    parts.join(" · ")
}
