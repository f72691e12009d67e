//! How long a plan will take, and how much it will write.

use std::collections::BTreeSet;
use std::time::Duration;

use super::context::Lab;
use super::plan::{CellPlan, TargetKind};
use super::schedule::Turn;
use super::search;
use crate::results::{Rate, Step, Verb};

/// More than a generator and three replicas on one host manage.
const BYTES_PER_SECOND_MAX: f64 = 2e9;
/// What a record takes in a batch of its own, beyond its value.
const RECORD_OVERHEAD_BYTES: f64 = 80.0;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Estimate {
    pub time: Duration,
    /// The most that the logs of the lab's own brokers take at any one time.
    pub disk_bytes: u64,
    /// What fixed rates write to an external cluster in all, every replica counted.
    pub external_bytes: u64,
    /// For how long an external cluster is also written to as fast as it takes records.
    pub external_unpaced: Duration,
}

impl Lab {
    pub fn estimate(&self) -> Estimate {
        let mut estimate = Estimate::default();
        let mut started = BTreeSet::new();
        for turn in self.turns() {
            let cell = &self.expansion.cells[turn.cells[0]];
            let time = self.time_of(cell);
            estimate.time += time;
            estimate.disk_bytes = estimate.disk_bytes.max(self.disk_of(&turn, usize::MAX));
            let cluster = (cell.target, &cell.profile, cell.cluster_needs());
            if self.is_jvm(cell) && started.insert(cluster) {
                estimate.time += 2 * self.timing(cell).restart + self.jvm_warmup(cell);
            }
            if cell.target == TargetKind::External {
                let load = cell.workload.warmup + cell.workload.duration;
                let copies = f64::from(cell.replication_factor);
                match bytes_per_second(cell) {
                    Some(rate) => {
                        estimate.external_bytes += (rate * copies * load.as_secs_f64()) as u64
                    }
                    None => estimate.external_unpaced += load * trials(cell),
                }
            }
        }
        estimate
    }

    /// Of one repeat.
    pub(super) fn time_of(&self, cell: &CellPlan) -> Duration {
        let timing = self.timing(cell);
        let (mut waiting, mut unnoticed) = (Duration::ZERO, Duration::ZERO);
        let wait = cell.wait() / cell.fault_rounds();
        for step in cell.fault.steps() {
            match step {
                Step::Do(Verb::Kill | Verb::Wipe, _) if timing.notices_death => {}
                Step::Do(Verb::Stop | Verb::Slow | Verb::Heal, _) => {}
                Step::Do(Verb::Restart, _) => waiting += timing.restart * cell.brokers as u32,
                Step::Do(..) => unnoticed = timing.session_timeout,
                Step::Settle => waiting += std::mem::take(&mut unnoticed),
                Step::Wait | Step::DropAcks => waiting += wait,
                Step::Recover => waiting += timing.restart,
            }
        }
        let window = match cell.fault.is_steady() {
            true => cell.workload.duration + waiting,
            false => (2 * cell.wait() + waiting * cell.fault_rounds()).max(cell.workload.duration),
        };
        let starts_cluster = !(self.is_jvm(cell) || cell.is_slice());
        let setup = timing.topic_setup + timing.restart * u32::from(starts_cluster);
        (setup + cell.workload.warmup + window) * trials(cell)
    }

    /// The most that so many of the brokers take together.
    pub(super) fn disk_of_brokers(&self, brokers: usize) -> u64 {
        let each = self.turns().into_iter();
        each.map(|turn| self.disk_of(&turn, brokers))
            .max()
            .unwrap_or(0)
    }

    fn disk_of(&self, turn: &Turn, brokers: usize) -> u64 {
        let cells = turn.cells.iter().map(|&index| &self.expansion.cells[index]);
        let ours = cells.filter(|cell| cell.target != TargetKind::External);
        let bytes = ours.map(|cell| {
            let rate = bytes_per_second(cell).unwrap_or(f64::MAX);
            let written = rate.min(BYTES_PER_SECOND_MAX) * self.time_of(cell).as_secs_f64();
            let kept = self.storage.limits(cell).peak_bytes_of(cell);
            let copies = brokers.min(cell.replication_factor.into()) as u64;
            kept.min(written as u64).saturating_mul(copies)
        });
        bytes.fold(0, u64::saturating_add)
    }
}

/// Of one replica, if the rate is fixed.
fn bytes_per_second(cell: &CellPlan) -> Option<f64> {
    let Rate::Fixed(rate) = cell.workload.rate else {
        return None;
    };
    Some(rate as f64 * (f64::from(cell.workload.record_bytes) + RECORD_OVERHEAD_BYTES))
}

fn trials(cell: &CellPlan) -> u32 {
    match cell.workload.rate {
        Rate::Search { .. } => search::USUAL_TRIALS,
        _ => 1,
    }
}
