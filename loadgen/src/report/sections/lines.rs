//! The healthy cells as the answer presents them: one line for each setting under each workload.

use std::cmp::Reverse;

use super::words::list;
use crate::report::document::{Text, Tone};
use crate::report::study::{Entry, Group, Study, group_by};
use crate::results::units::{count, counted};
use crate::results::{Acks, Facet, Fault, Loss, Rate};

/// The settings that were measured under one workload, and at one rate.
pub struct Workload<'a> {
    /// Some cell at the rate at which latencies are quoted.
    pub reference: &'a Entry<'a>,
    pub lines: Vec<Line<'a>>,
}

/// One setting under one workload.
pub struct Line<'a> {
    /// Stands for the line's settings.
    pub first: &'a Entry<'a>,
    /// At the workload's reference rate.
    pub paced: Option<&'a Entry<'a>>,
    /// Flat out, or else at the highest rate that a search found.
    pub peak: Option<&'a Entry<'a>>,
    /// The cells, healthy or not, that show what the setting loses.
    evidence: Group<'a>,
}

pub fn workloads<'a>(study: &'a Study) -> Vec<Workload<'a>> {
    let groups = group_by(study.healthy(), &study.facets(Facet::is_condition));
    let mut workloads = Vec::new();
    for mut cells in groups {
        while !cells.is_empty() {
            workloads.push(Workload::take(study, &mut cells));
        }
    }
    workloads
}

/// The facets that can change a cell's promise. Below acks=all, min ISR cannot.
fn bearing(study: &Study, entry: &Entry) -> Vec<Facet> {
    let waits = entry.setup().acks == Acks::All;
    study.facets(|facet| facet.is_setting() && (waits || facet != Facet::MinIsr))
}

impl<'a> Workload<'a> {
    /// Leaves in `rest` the settings whose latency was measured only at other rates.
    fn take(study: &'a Study, rest: &mut Group<'a>) -> Self {
        let mut cells = std::mem::take(rest);
        let rates = group_by(cells.iter().copied(), &[Facet::Rate]);
        let best = rates.iter().min_by_key(|group| {
            let paced = group.iter().filter(|entry| entry.is_paced()).count();
            let rate = group[0].setup().rate;
            (Reverse(paced), rate == Rate::Max, rate == Rate::Serial)
        });
        let reference = best.map_or(cells[0], |group| group[0]);

        cells.sort_by_key(|entry| entry.oddness());
        let mut lines = Vec::new();
        while let Some(&first) = cells.first() {
            let facets = bearing(study, first);
            let alike: Group;
            (alike, cells) = cells
                .iter()
                .partition(|entry| entry.key(&facets) == first.key(&facets));
            let rate = reference.setup().rate;
            let has_rate = alike.iter().any(|entry| entry.setup().rate == rate);
            if !has_rate && alike.iter().any(|entry| entry.is_paced()) {
                rest.extend(alike);
            } else {
                lines.push(Line::new(study, alike, rate));
            }
        }
        lines.sort_by_key(|line| {
            let setup = line.first.setup();
            (
                Reverse(setup.replication_factor),
                setup.fsync,
                setup.acks,
                setup.min_isr,
                setup,
            )
        });
        Self { reference, lines }
    }
}

impl<'a> Line<'a> {
    /// `cells` come with the most usual min ISR first, and the figures are of that one.
    fn new(study: &'a Study, cells: Group<'a>, rate: Rate) -> Self {
        let paced = cells
            .iter()
            .copied()
            .find(|entry| entry.setup().rate == rate);
        let peaks = cells
            .iter()
            .copied()
            .filter(|entry| entry.capacity().is_some());
        let peak = peaks.min_by_key(|entry| Reverse(entry.setup().rate));
        let first = paced.unwrap_or(cells[0]);

        let mut facets = bearing(study, first);
        facets.retain(|facet| !matches!(facet, Facet::Retries | Facet::Idempotence | Facet::Extra));
        let struck = study
            .faulted()
            .filter(|entry| entry.key(&facets) == first.key(&facets));
        Self {
            first,
            paced,
            peak,
            evidence: cells.into_iter().chain(struck).collect(),
        }
    }

    /// The faults that were tried on this setting, each with its cells.
    fn faults(&self) -> Vec<Group<'a>> {
        let struck = self
            .evidence
            .iter()
            .filter(|entry| entry.setup().fault != Fault::None);
        group_by(struck.copied(), &[Facet::Fault])
    }

    pub fn met_a_fault(&self) -> bool {
        !self.faults().is_empty()
    }

    /// The worst loss and then the others, or else how far the zero goes.
    pub fn losses(&self) -> Text {
        let lost = |cells: &Group| {
            cells
                .iter()
                .map(|entry| entry.summary.audit.lost)
                .sum::<u64>()
        };
        let mut lossy = group_by(self.evidence.iter().copied(), &[Facet::Fault]);
        lossy.retain(|cells| lost(cells) > 0);
        lossy.sort_by_key(|cells| Reverse(lost(cells)));
        let mut lossy = lossy.iter().map(|cells| match cells[0].setup().fault {
            Fault::None => format!("{} {}", count(lost(cells)), without_fault(cells)),
            fault => format!("{} under {fault}", count(lost(cells))),
        });
        if let Some(worst) = lossy.next() {
            return Text::new(worst).detail(list(lossy)).tone(Tone::Alarm);
        }
        let weakest = [Loss::Unverified, Loss::NotObserved]
            .into_iter()
            .find(|&loss| {
                self.evidence
                    .iter()
                    .any(|entry| entry.summary.loss == Some(loss))
            });
        let scope = match &self.faults()[..] {
            [] => without_fault(&self.evidence).into(),
            [only] => format!("under {}", only[0].setup().fault),
            all if all.iter().all(|cells| cells[0].setup().fault.is_steady()) => {
                "with followers down".into()
            }
            all => format!("under {}", counted(all.len() as u64, "fault")),
        };
        Text::new(format!("0 {scope}"))
            .detail(weakest.map(|loss| loss.to_string()).unwrap_or_default())
    }
}

/// The circumstances of cells for which no fault was planned.
fn without_fault(cells: &Group) -> &'static str {
    match cells.iter().any(|entry| entry.cell.met_unknown_fault()) {
        true => "under an unknown fault",
        false => "while healthy",
    }
}

/// The cell's rate, as it follows "latency" or "throughput".
pub fn at_rate(entry: &Entry) -> String {
    let words = entry.word(Facet::Rate);
    match entry.setup().rate {
        Rate::Max => words.into(),
        Rate::Serial => format!("with {words}"),
        Rate::Search { .. } => format!("at the {words}"),
        Rate::Fixed(_) => format!("at {words}"),
    }
}
