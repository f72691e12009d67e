//! A run and its cells.

use super::about::About;
use super::latencies::Latencies;
use super::measurement::Measurement;
use super::repeat::Repeat;
use super::setup::{Acks, Setup};

/// Everything that one run of the lab or of the load generator has measured so far.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Run {
    pub about: About,
    /// In the plan's order, whatever order they ran in.
    pub cells: Vec<Cell>,
}

/// One combination of settings, and every measurement of it.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Cell {
    pub setup: Setup,
    pub repeats: Vec<Repeat>,
    /// Why the cell cannot run here, such as a power cut without root.
    pub skipped: Option<String>,
    /// What went wrong in each attempt that gave no measurement.
    pub failures: Vec<String>,
}

impl Cell {
    /// A cell that has not run yet.
    pub fn new(setup: Setup) -> Self {
        Self {
            setup,
            ..Self::default()
        }
    }

    pub(crate) fn loads(&self) -> impl Iterator<Item = &Measurement> + Clone {
        self.repeats.iter().map(|repeat| &repeat.load)
    }

    /// One of the latencies, with the samples of all repeats.
    pub(crate) fn merged(&self, which: fn(&Measurement) -> &Latencies) -> Latencies {
        let mut merged = Latencies::default();
        self.loads().for_each(|load| merged.merge(which(load)));
        merged
    }

    /// Whether a leader changed, a connection broke or a request failed with no fault planned.
    pub(crate) fn met_unknown_fault(&self) -> bool {
        self.explained().count() < self.repeats.len()
    }

    /// The measurements in which the cluster met no fault but the cell's own.
    pub(crate) fn explained(&self) -> impl Iterator<Item = &Measurement> {
        self.loads()
            .filter(|load| !self.setup.fault.is_none() || !load.disturbed)
    }
}

impl Measurement {
    /// The records that count as throughput.
    pub(crate) fn completed(&self, acks: Acks) -> u64 {
        match acks {
            Acks::Zero => self.delivered,
            _ => self.acked,
        }
    }

    pub fn records_per_second(&self, acks: Acks) -> f64 {
        per(self.completed(acks) as f64, self.seconds).unwrap_or(0.0)
    }

    /// The latency by which a cell is judged: of acks, or at acks=0 of deliveries.
    pub(crate) fn latency(&self, acks: Acks) -> &Latencies {
        match acks {
            Acks::Zero => &self.end_to_end,
            _ => &self.ack,
        }
    }
}

pub(super) fn per(amount: f64, base: f64) -> Option<f64> {
    (base > 0.0).then(|| amount / base)
}
