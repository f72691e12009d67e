//! Absolute limits on a run's p99 and on its lost records.

use std::time::Duration;

use super::cell::Run;
use super::setup::{Acks, Rate};
use super::summary::Summary;
use super::units::{count, counted, micros, round_micros};

#[derive(Clone, Copy, Debug, Default)]
pub struct Limits {
    /// For the cells without a fault. Flat-out latency is that of a full queue, so such cells
    /// count only in a run that has no others.
    pub p99: Option<Duration>,
    /// For each cell, over all its repeats.
    pub lost: Option<u64>,
}

/// One sentence for each cell that does not hold a limit. Both lists are empty if all do.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Breaches {
    pub broken: Vec<String>,
    /// The cell lacks the figure that the limit is on.
    pub unmeasured: Vec<String>,
}

impl Limits {
    pub fn check(&self, run: &Run) -> Breaches {
        let cells: Vec<Summary> = run.cells.iter().map(|cell| cell.summary()).collect();
        let mut breaches = Breaches::default();
        if let Some(limit) = self.p99 {
            let healthy = || cells.iter().filter(|cell| cell.setup.fault.is_none());
            let mut judged: Vec<_> = healthy().filter(|c| c.setup.rate != Rate::Max).collect();
            if judged.is_empty() {
                judged = healthy().collect();
            }
            if judged.is_empty() {
                let why = "the limit on p99 is for cells without a fault, and the run has none";
                breaches.unmeasured.push(why.into());
            }
            for cell in judged {
                breaches.check_p99(cell, limit.as_secs_f64() * 1e6);
            }
        }
        if let Some(limit) = self.lost {
            cells.iter().for_each(|c| breaches.check_lost(c, limit));
        }
        breaches
    }
}

impl Breaches {
    fn check_p99(&mut self, cell: &Summary, limit_us: f64) {
        let (name, limit) = (cell.setup.label(), round_micros(limit_us));
        match cell.uncertainty.p99_us {
            Some(p99) if p99.value <= limit_us => {}
            Some(p99) => self.broken.push(format!(
                "{name}: p99 is {}, over the limit of {limit}",
                micros(p99.value)
            )),
            None if cell.repeats > 0 && cell.setup.acks != Acks::Zero => {
                self.broken.push(format!("{name}: no write completed"));
            }
            None => self
                .unmeasured
                .push(format!("{name}: p99 was not measured")),
        }
    }

    fn check_lost(&mut self, cell: &Summary, limit: u64) {
        let (name, audit) = (cell.setup.label(), cell.audit);
        if audit.lost > limit {
            let (lost, limit) = (counted(audit.lost, "record"), count(limit));
            (self.broken).push(format!("{name}: {lost} lost, over the limit of {limit}"));
        } else if cell.repeats == 0 {
            (self.unmeasured).push(format!("{name}: no audit, as it is {}", cell.verdict));
        } else if audit.lost + audit.unread() > limit {
            let unread = counted(audit.unread(), "record");
            (self.unmeasured).push(format!("{name}: {unread} could not be read back"));
        }
    }
}
