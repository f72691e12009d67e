//! Records lost, for each setting under each fault.

use crate::report::document::{Block, Table, Text, Tone};
use crate::report::study::{Entry, Group, Study, differing, group_by, with};
use crate::results::units::count;
use crate::results::{Facet, Fault, Loss};

/// As many columns of figures as a printed page holds.
const MAX_COLUMNS: usize = 7;

pub fn blocks(study: &Study) -> Vec<Block> {
    let cells: Group = study
        .entries
        .iter()
        .filter(|e| e.setup().fault != Fault::None)
        .collect();
    if cells.is_empty() {
        return Vec::new();
    }
    let mut blocks = vec![Block::Heading("Records lost under each fault".into())];
    for target in group_by(cells, &[Facet::Target]) {
        let corner = match study.varying.contains(&Facet::Target) {
            true => format!("Fault on {}", target[0].word(Facet::Target)),
            false => "Fault".into(),
        };
        blocks.extend(tables(&corner, &target));
    }
    blocks.push(Block::Note(
        "0 is a zero that the settings guarantee. 0* is not observed, not guaranteed. Counts are \
         sums over repeats, rates and workloads. An empty place was not in the plan."
            .into(),
    ));
    blocks
}

/// Faults down and settings across, in as many tables as the settings need.
fn tables(corner: &str, cells: &Group) -> Vec<Block> {
    let facets = with(&differing(cells, Facet::is_setting), &[Facet::Acks]);
    let mut settings = group_by(cells.iter().copied(), &facets);
    settings.sort_by_key(|cells| cells[0].setup());
    let per_table = settings
        .len()
        .div_ceil(settings.len().div_ceil(MAX_COLUMNS));

    let table = |settings: &[Group]| {
        let titles = settings
            .iter()
            .map(|cells| format!(">{}", cells[0].describe(&facets)));
        let mut table = Table::new([corner.to_owned()].into_iter().chain(titles));
        let promises = settings
            .iter()
            .map(|cells| Text::muted(&cells[0].summary.promise));
        table.push([Text::muted("An ack promises")].into_iter().chain(promises));
        let mut faults = group_by(settings.iter().flatten().copied(), &[Facet::Fault]);
        faults.sort_by_key(|cells| cells[0].setup().fault);
        for fault in faults.iter().map(|cells| cells[0].setup().fault) {
            let places = settings.iter().map(|cells| {
                place(
                    &cells
                        .iter()
                        .copied()
                        .filter(|entry| entry.setup().fault == fault)
                        .collect(),
                )
            });
            table.push([Text::new(fault.to_string())].into_iter().chain(places));
        }
        table.finish()
    };
    settings.chunks(per_table).map(table).collect()
}

fn place(cells: &Group) -> Text {
    let Some(first) = cells.first() else {
        return Text::default();
    };
    let any = |loss| cells.iter().any(|entry| entry.summary.loss == Some(loss));
    let total = |figure: fn(&Entry) -> u64| cells.iter().map(|entry| figure(entry)).sum::<u64>();
    let lost = total(|entry| entry.summary.audit.lost);
    let text = if lost > 0 {
        Text::new(count(lost)).tone(Tone::Alarm)
    } else if cells
        .iter()
        .all(|entry| entry.summary.repeats == 0 || entry.is_refused())
    {
        Text::muted(first.summary.verdict.to_string())
    } else if any(Loss::Unverified) {
        let unread = count(total(|entry| entry.summary.audit.unread()));
        return Text::new("0?")
            .detail(format!("{unread} not read back"))
            .tone(Tone::Caution);
    } else if cells
        .iter()
        .all(|entry| matches!(entry.summary.loss, None | Some(Loss::NothingAcked)))
    {
        Text::muted(Loss::NothingAcked.to_string())
    } else {
        Text::new(if any(Loss::NotObserved) { "0*" } else { "0" })
    };
    match total(|entry| entry.summary.audit.duplicated) {
        _ if any(Loss::GuaranteeBroken) => text.detail(Loss::GuaranteeBroken.to_string()),
        0 => text,
        duplicated => text.detail(format!("{} duplicated", count(duplicated))),
    }
}
