//! How long a plan will take, and how much disk.

use std::time::Duration;

use super::clusters::{Kind, session_timeout};
use super::{CellPlan, Lab, TargetKind, search};
use crate::results::{Fault, Rate};

/// More than a generator and three replicas on one host manage.
const BYTES_PER_SECOND_MAX: f64 = 2e9;
/// What a record takes in a batch of its own, beyond its value.
const RECORD_OVERHEAD_BYTES: f64 = 80.0;
/// Rough times on two cores.
const KAFKA_START: Duration = Duration::from_secs(12);
const KAFKA_RESTART: Duration = Duration::from_secs(6);
const KAFKA_OVERHEAD: Duration = Duration::from_millis(1500);
const ACKLOG_OVERHEAD: Duration = Duration::from_millis(300);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Estimate {
    pub time: Duration,
    /// The most that the brokers' logs take at any one time.
    pub disk_bytes: u64,
}

impl Lab {
    pub fn estimate(&self) -> Estimate {
        let measuring: Duration = self.runnable().map(|cell| self.time_of(cell)).sum();
        let kafka = self
            .runnable()
            .filter(|cell| cell.target == TargetKind::Kafka);
        let clusters: std::collections::BTreeMap<_, _> = kafka
            .map(|cell| ((&cell.profile, Kind::of(cell)), cell))
            .collect();
        let starting = clusters.iter().map(|((profile, _), cell)| {
            let shares_its_place = clusters
                .keys()
                .filter(|(other, _)| other == profile)
                .count()
                > 1;
            let starts = if shares_its_place {
                self.plan.repeats
            } else {
                1
            };
            (KAFKA_START + self.jvm_warmup(cell)) * starts
        });
        Estimate {
            time: measuring * self.plan.repeats + starting.sum(),
            disk_bytes: self
                .runnable()
                .map(|cell| self.disk_of(cell))
                .max()
                .unwrap_or(0),
        }
    }

    /// Of one repeat, on a cluster that is up.
    pub(super) fn time_of(&self, cell: &CellPlan) -> Duration {
        let silence = session_timeout(&self.plan, cell);
        let (overhead, death, restart) = match cell.target {
            TargetKind::Acklog => (ACKLOG_OVERHEAD, Duration::ZERO, ACKLOG_OVERHEAD),
            TargetKind::Kafka | TargetKind::External => (KAFKA_OVERHEAD, silence, KAFKA_RESTART),
        };
        let waits = match cell.fault {
            Fault::None | Fault::SlowFollower | Fault::DropAcks => Duration::ZERO,
            Fault::FreezeFollower => silence,
            Fault::OneFollowerDown | Fault::TwoFollowersDown => restart,
            Fault::KillLeader => (death + restart) * cell.kills,
            Fault::RollingRestart => restart * u32::from(cell.replication_factor),
            Fault::IsolateLeader => silence + restart,
            Fault::ShrinkIsrThenLoseLeader | Fault::StaleReplicaReturns => {
                silence + death + restart
            }
            Fault::KillFollower
            | Fault::KillTwoFollowers
            | Fault::PowerCutLeader
            | Fault::PowerCutAll
            | Fault::LoseLeaderDisk => death + restart,
        };
        let trials = match cell.workload.rate {
            Rate::Search { .. } => search::USUAL_TRIALS,
            _ => 1,
        };
        (cell.workload.warmup + cell.workload.duration + waits + overhead) * trials
    }

    /// The most that so many of the brokers take together.
    pub(super) fn disk_of_brokers(&self, brokers: usize) -> u64 {
        let need = |cell: &CellPlan| {
            let copies = u64::from(cell.replication_factor);
            self.disk_of(cell) / copies * copies.min(brokers as u64)
        };
        self.runnable().map(need).max().unwrap_or(0)
    }

    pub(super) fn disk_of(&self, cell: &CellPlan) -> u64 {
        if cell.target == TargetKind::External {
            return 0;
        }
        let bytes_per_second = match cell.workload.rate {
            Rate::Fixed(rate) => {
                rate as f64 * (f64::from(cell.workload.record_bytes) + RECORD_OVERHEAD_BYTES)
            }
            _ => BYTES_PER_SECOND_MAX,
        };
        let written = bytes_per_second.min(BYTES_PER_SECOND_MAX) * self.time_of(cell).as_secs_f64();
        let partitions = u64::from(cell.topics) * u64::from(cell.partitions);
        let kept = self
            .storage
            .limits(cell)
            .peak_bytes()
            .saturating_mul(partitions);
        kept.min(written as u64)
            .saturating_mul(cell.replication_factor.into())
    }
}
