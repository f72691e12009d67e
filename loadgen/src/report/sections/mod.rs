//! What the report says, section by section.

mod answer;
mod costs;
mod digest;
mod faults;
mod findings;
mod headline;
mod latency;
mod lines;
mod loss_matrix;
mod method;
mod tables;
mod throughput;
mod words;

use std::collections::BTreeSet;
use std::time::{Duration, UNIX_EPOCH};

pub(super) use digest::digest;

use super::document::{Block, Document, Section};
use super::study::Study;
use crate::results::units::counted;

const DEFAULT_TITLE: &str = "What each durability setting costs, and what it loses";

pub(super) fn document(study: &Study) -> Document {
    let sections = [
        ("answer", "The answer", answer::blocks(study)),
        ("latency", "Latency", latency::distributions(study)),
        ("throughput", "Throughput", throughput::bars(study)),
        ("load", "Latency against load", latency::load_curves(study)),
        ("targets", "Side by side", costs::side_by_side(study)),
        ("faults", "Faults", faults::blocks(study)),
        ("time", "Where the time goes", throughput::time_split(study)),
        ("cells", "Every cell", tables::blocks(study)),
        ("method", "Method", method::blocks(study)),
    ];
    let mut sections: Vec<Section> = sections
        .into_iter()
        .filter(|(_, _, blocks)| !blocks.is_empty())
        .map(|(anchor, title, blocks)| Section {
            anchor,
            title,
            blocks,
        })
        .collect();
    let mut names = BTreeSet::new();
    sections
        .iter_mut()
        .for_each(|section| name_uniquely(&mut section.blocks, &mut names));

    let title = match study.about.title.trim() {
        "" => DEFAULT_TITLE,
        title => title,
    };
    Document {
        title: title.into(),
        subtitle: subtitle(study),
        sections,
    }
}

fn name_uniquely(blocks: &mut [Block], taken: &mut BTreeSet<String>) {
    for block in blocks {
        match block {
            Block::Fold(_, blocks) => name_uniquely(blocks, taken),
            Block::Figure(figure) => {
                let stem = figure.name.clone();
                let mut copy = 1;
                while !taken.insert(figure.name.clone()) {
                    copy += 1;
                    figure.name = format!("{stem}-{copy}");
                }
            }
            _ => {}
        }
    }
}

fn subtitle(study: &Study) -> String {
    let targets: BTreeSet<&str> = study.entries.iter().map(|e| &*e.setup().target).collect();
    let repeats = study
        .entries
        .iter()
        .map(|entry| entry.summary.repeats)
        .max()
        .unwrap_or(0);
    let parts = [
        Vec::from_iter(targets).join(" and "),
        counted(study.entries.len() as u64, "cell"),
        counted(repeats as u64, "repeat"),
        match study.about.hosts.len() {
            0 => format!("{}-core machine", study.about.machine.cores),
            hosts => counted(hosts as u64, "host"),
        },
        started(study)[..10].into(),
    ];
    parts.join(" · ")
}

/// In RFC 3339, which ends with the year 9999.
fn started(study: &Study) -> String {
    let seconds = (study.about.started_unix_ms / 1000).min(253_402_300_799);
    humantime::format_rfc3339_seconds(UNIX_EPOCH + Duration::from_secs(seconds)).to_string()
}

/// The first `open` of `blocks` as they are, and the rest behind `summary`.
fn fold_after(open: usize, summary: &str, mut blocks: Vec<Block>) -> Vec<Block> {
    if blocks.len() > open {
        let rest = blocks.split_off(open);
        blocks.push(Block::Fold(summary.into(), rest));
    }
    blocks
}
