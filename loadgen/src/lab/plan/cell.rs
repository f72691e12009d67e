//! One cell, ready to run.

use std::collections::BTreeMap;
use std::time::Duration;

use super::model::Plan;
use super::settings::{Settings, TargetKind};
use crate::load::Workload;
use crate::results::{Acks, Fault, Fsync, Rate, Setup, Step, Verb};

/// Well within what both targets take on a small machine, with fsync too.
pub(super) const DEFAULT_RATE: Rate = Rate::Fixed(5000);
/// Whether one kill loses a record is a matter of microseconds, so one kill shows little.
const DEFAULT_KILLS: u32 = 3;
/// A healthy measurement that is shorter than this is a slice.
const SLICE_MAX: Duration = Duration::from_secs(1);

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct CellPlan {
    pub target: TargetKind,
    pub profile: Option<String>,
    pub name: Option<String>,
    pub repeats: u32,
    pub brokers: usize,
    /// 0 without zones.
    pub zones: u16,
    pub replication_factor: u16,
    pub min_isr: u16,
    /// `commit.rule=min-isr`.
    pub commits_at_min_isr: bool,
    pub fsync: Fsync,
    pub unclean_election: bool,
    /// Each way, between zones or else between brokers.
    pub delay: Duration,
    pub fault: Fault,
    pub kills: u32,
    pub topics: u32,
    pub partitions: u32,
    pub topic_settings: Settings,
    /// Its rate may be a search. Under a fault, its duration is the least that the cell runs.
    pub workload: Workload,
}

/// What a cell needs of its cluster. A healthy cell gets no proxy, no loop disk, and no JVM that a
/// fault has restarted.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct ClusterNeeds {
    faulty: bool,
    pub zones: u16,
    pub peer_proxies: bool,
    pub client_proxies: bool,
    pub loop_disks: bool,
}

impl CellPlan {
    /// The defaults, some of which follow from the fault and the replication factor.
    pub(super) fn new(plan: &Plan, fault: Fault, replication_factor: u16) -> Self {
        let (warmup_ms, duration_ms, grace_ms) = match (plan.quick, !fault.is_steady()) {
            (false, false) => (1000, 10_000, 3000),
            (false, true) => (500, 4000, 10_000),
            (true, false) => (150, 500, 500),
            (true, true) => (200, 2000, 10_000),
        };
        Self {
            target: TargetKind::Acklog,
            profile: None,
            name: None,
            repeats: plan.repeats,
            brokers: plan.brokers,
            zones: 0,
            replication_factor,
            min_isr: if replication_factor >= 3 { 2 } else { 1 },
            commits_at_min_isr: false,
            fsync: Fsync::Never,
            unclean_election: false,
            delay: Duration::ZERO,
            fault,
            kills: DEFAULT_KILLS,
            topics: 1,
            partitions: 1,
            topic_settings: Settings::new(),
            workload: Workload {
                rate: DEFAULT_RATE,
                warmup: Duration::from_millis(warmup_ms),
                duration: Duration::from_millis(duration_ms),
                grace: Duration::from_millis(grace_ms),
                seed: plan.seed,
                ..Workload::default()
            },
        }
    }

    /// The pause of a fault's `wait`, and before and after the fault.
    pub fn wait(&self) -> Duration {
        self.workload.duration / 4
    }

    /// How often its fault's steps are done.
    pub fn fault_rounds(&self) -> u32 {
        if self.fault == Fault::KillLeader {
            self.kills
        } else {
            1
        }
    }

    pub fn is_slice(&self) -> bool {
        let is_search = matches!(self.workload.rate, Rate::Search { .. });
        self.fault.is_none() && self.workload.duration < SLICE_MAX && !is_search
    }

    pub fn cuts_power(&self) -> bool {
        self.fault.does(Verb::PowerCut)
    }

    pub fn cluster_needs(&self) -> ClusterNeeds {
        let delays = !self.delay.is_zero();
        ClusterNeeds {
            faulty: !self.fault.is_none(),
            zones: self.zones,
            peer_proxies: delays || self.fault.does(Verb::Isolate) || self.fault.does(Verb::Slow),
            client_proxies: self.drops_acks() || (delays && self.zones > 0),
            loop_disks: self.cuts_power(),
        }
    }

    /// Cells that are equal in this form can meet one fault together.
    pub fn without_durability(&self) -> Self {
        let mut cell = self.clone();
        (cell.workload.acks, cell.workload.idempotence) = (Acks::All, false);
        (cell.workload.transaction, cell.workload.abort_every) = (None, 0);
        (cell.min_isr, cell.fsync, cell.unclean_election) = (1, Fsync::Never, false);
        (cell.name, cell.topic_settings, cell.commits_at_min_isr) = Default::default();
        cell
    }

    /// Those that have no field in a [`Setup`].
    pub fn other_topic_settings(&self) -> Settings {
        let mut settings = self.topic_settings.clone();
        if self.commits_at_min_isr {
            settings.insert("commit.rule".into(), "min-isr".into());
        }
        settings
    }

    pub(super) fn drops_acks(&self) -> bool {
        self.fault.steps().contains(&Step::DropAcks)
    }

    pub fn setup(&self) -> Setup {
        Setup {
            target: self.target.name().to_owned(),
            acks: self.workload.acks,
            replication_factor: self.replication_factor,
            min_isr: self.min_isr,
            fsync: self.fsync,
            unclean_election: self.unclean_election,
            idempotence: self.workload.idempotence,
            broker_delay_us: self.delay.as_micros() as u64 * u64::from(self.zones == 0),
            fault: self.fault,
            rate: self.workload.rate,
            workload: self.workload.describe(self.topics, self.partitions),
            extra: self.extra(),
            zones: self.zones,
            zone_rtt_us: 2 * self.delay.as_micros() as u64 * u64::from(self.zones > 0),
        }
    }

    /// The plan's for its target, and over them those of its profile.
    pub fn broker_settings(&self, plan: &Plan) -> Settings {
        let profile = self
            .profile
            .as_ref()
            .and_then(|name| plan.profiles.get(name));
        let layers = [&plan.broker].into_iter().chain(profile);
        layers.flat_map(|layer| layer.of(self.target)).collect()
    }

    /// What tells cells apart, but has no field in a [`Setup`]. Defaults are left out.
    fn extra(&self) -> BTreeMap<String, String> {
        let has_own_kills = self.fault == Fault::KillLeader && self.kills != DEFAULT_KILLS;
        let entries = [
            ("name", self.name.clone()),
            ("profile", self.profile.clone()),
            ("kills", has_own_kills.then(|| self.kills.to_string())),
        ];
        let own = entries
            .into_iter()
            .filter_map(|(key, value)| Some((key.to_owned(), value?)));
        own.chain(self.workload.extras())
            .chain(self.other_topic_settings())
            .collect()
    }
}
