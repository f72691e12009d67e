//! Which cluster a cell runs on.
//!
//! Each acklog cell gets new processes, so that no cell inherits anything from the one before.
//! Kafka takes a minute to start and warm up, so its clusters are kept while cells need them.

use std::path::Path;
use std::time::Duration;

use super::{CellPlan, Error, Lab, Plan, TargetKind};
use crate::cluster::{Cluster, ClusterSpec, Target};
use crate::results::{Fault, Fsync};

/// Room on a loop disk for metadata, the journal and segments that are prepared ahead.
const LOOP_DISK_SPARE_BYTES: u64 = 1 << 30;

/// Kafka's defaults take minutes to free disk space, which would break the disk budget.
pub(super) const KAFKA_HOUSEKEEPING: [(&str, &str); 3] = [
    ("log.initial.task.delay.ms", "1000"),
    ("log.retention.check.interval.ms", "500"),
    ("log.segment.delete.delay.ms", "200"),
];

/// What a cell needs of its cluster. A healthy cell gets no proxy, no loop disk, and no JVM that a
/// fault has restarted.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Kind {
    faulty: bool,
    peer_proxies: bool,
    client_proxies: bool,
    loop_disks: bool,
}

impl Kind {
    pub fn of(cell: &CellPlan) -> Self {
        Self {
            faulty: cell.fault != Fault::None,
            peer_proxies: cell.needs_peer_proxies(),
            client_proxies: cell.fault == Fault::DropAcks,
            loop_disks: cell.cuts_power(),
        }
    }
}

/// A running cluster, and what readers of a cell that ran on it must know.
pub(super) struct Bench {
    pub cluster: Cluster,
    pub notes: Vec<String>,
    kind: Kind,
    profile: Option<String>,
}

impl Bench {
    fn suits(&self, cell: &CellPlan) -> bool {
        cell.target == TargetKind::Kafka
            && cell.profile == self.profile
            && Kind::of(cell) == self.kind
    }
}

/// The Kafka clusters that wait for their next cell: at most one for each profile.
#[derive(Default)]
pub(super) struct Idle(Vec<Bench>);

impl Idle {
    /// Also stops a cluster that is in the place of the one which this cell needs.
    pub fn take(&mut self, cell: &CellPlan) -> Option<Bench> {
        if cell.target != TargetKind::Kafka {
            return None;
        }
        let index = self
            .0
            .iter()
            .position(|bench| bench.profile == cell.profile)?;
        Some(self.0.swap_remove(index)).filter(|bench| bench.suits(cell))
    }

    /// Keeps the cluster if the next Kafka cell of its profile can use it.
    pub fn offer<'a>(
        &mut self,
        bench: Bench,
        last: &CellPlan,
        mut coming: impl Iterator<Item = &'a CellPlan>,
    ) {
        let next =
            coming.find(|cell| cell.target == TargetKind::Kafka && cell.profile == bench.profile);
        if bench.suits(last) && next.is_some_and(|cell| bench.suits(cell)) {
            self.0.push(bench);
        }
    }
}

impl Lab {
    pub(super) fn launch(&self, cell: &CellPlan, scratch: &Path) -> Result<Bench, Error> {
        let cluster = Cluster::launch(self.cluster_spec(cell)?.temporary_in(scratch))?;
        Ok(Bench {
            cluster,
            notes: Vec::new(),
            kind: Kind::of(cell),
            profile: cell.profile.clone(),
        })
    }

    pub(super) fn cluster_spec(&self, cell: &CellPlan) -> Result<ClusterSpec, Error> {
        let mut spec = ClusterSpec::new(self.target(cell)?)
            .brokers(self.plan.brokers)
            .pin(&self.plan.broker_cpus)
            .hosts(self.hosts.hosts())
            .interrupt(self.environment.interrupt.clone());
        let kind = Kind::of(cell);
        if kind.peer_proxies {
            spec = spec.fault_network();
        }
        if kind.client_proxies {
            spec = spec.client_proxies();
        }
        if kind.loop_disks {
            // The image is sparse, so this costs nothing until it is written.
            let cutting = self.runnable().filter(|cell| cell.cuts_power());
            let logs = cutting.map(|cell| {
                let partitions = u64::from(cell.topics) * u64::from(cell.partitions);
                self.disk_of(cell) + 4 * self.storage.limits(cell).segment_bytes * partitions
            });
            spec = spec.loop_disks(logs.max().unwrap_or(0) + LOOP_DISK_SPARE_BYTES);
        }
        if cell.target == TargetKind::Kafka {
            spec = KAFKA_HOUSEKEEPING
                .iter()
                .fold(spec, |spec, (key, value)| spec.set(*key, value));
            if let Some(interval) = self.kafka_flush_check_interval() {
                spec = spec.set("log.flush.scheduler.interval.ms", interval.as_millis());
            }
        }
        let settings = self.plan.broker_settings(cell);
        Ok(settings
            .into_iter()
            .fold(spec, |spec, (key, value)| spec.set(key, value)))
    }

    pub(super) fn target(&self, cell: &CellPlan) -> Result<Target, Error> {
        if cell.target != TargetKind::Kafka {
            return Ok(Target::acklog(&self.environment.acklog));
        }
        let on_a_host = self
            .plan
            .hosts
            .iter()
            .find_map(|host| host.kafka_home.as_ref());
        (self.environment.kafka_home.as_ref())
            .map(Target::kafka)
            .or(on_a_host.map(Target::kafka))
            .ok_or_else(|| {
                Error::Machine(
                    "the target `kafka` needs --kafka-home or KAFKA_HOME; `scripts/fetch-kafka` \
                 fetches a Kafka and prints its folder"
                        .into(),
                )
            })
    }

    /// Kafka ignores `flush.ms` unless a scheduler looks at it, which by default none does.
    pub(super) fn kafka_flush_check_interval(&self) -> Option<Duration> {
        let intervals = self.runnable().filter_map(|cell| match cell.fsync {
            Fsync::Every(interval) => Some((interval / 10).max(Duration::from_millis(1))),
            _ => None,
        });
        intervals.min()
    }
}

/// How long a silent broker goes unnoticed.
pub(super) fn session_timeout(plan: &Plan, cell: &CellPlan) -> Duration {
    let default_ms = if cell.target == TargetKind::Acklog {
        3000
    } else {
        9000
    };
    let given = plan
        .broker_settings(cell)
        .get("broker.session.timeout.ms")
        .and_then(|ms| ms.parse::<u32>().ok());
    Duration::from_millis(given.unwrap_or(default_ms).into())
}
