//! One cell, ready to run.

use std::collections::BTreeMap;
use std::time::Duration;

use super::{Plan, Settings};
use crate::load::Workload;
use crate::results::{Acks, Fault, Fsync, Rate, Setup, Step, Verb, Victims};

/// Well within what both targets take on a small machine, with fsync too.
pub(super) const DEFAULT_RATE: Rate = Rate::Fixed(5000);
/// Whether one kill loses a record is a matter of microseconds, so one kill shows little.
const DEFAULT_KILLS: u32 = 3;
/// The longest delay that still leaves a follower in the ISR under default timeouts.
const DELAY_MAX: Duration = Duration::from_secs(1);
const PARTITIONS_MAX: u64 = 10_000;
/// A healthy measurement that is shorter than this is a slice.
const SLICE_MAX: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum TargetKind {
    Acklog,
    Kafka,
    /// A cluster that somebody else started.
    External,
}

impl TargetKind {
    pub fn name(self) -> &'static str {
        match self {
            Self::Acklog => "acklog",
            Self::Kafka => "kafka",
            Self::External => "external",
        }
    }
}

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
        (cell.min_isr, cell.fsync, cell.unclean_election) = (1, Fsync::Never, false);
        (cell.name, cell.topic_settings) = Default::default();
        cell
    }

    fn drops_acks(&self) -> bool {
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

    /// Says why these values cannot be had together.
    pub(super) fn check(&self, plan: &Plan) -> Result<(), String> {
        let Self {
            fault,
            replication_factor: copies,
            min_isr,
            ..
        } = *self;
        let require = |holds: bool, reason: String| if holds { Ok(()) } else { Err(reason) };
        if self.target == TargetKind::External {
            let ours = !fault.is_none()
                || !self.delay.is_zero()
                || self.zones > 0
                || self.profile.is_some();
            require(!ours, "faults, delay, zones and profiles need a cluster that the lab starts itself, not --bootstrap-server".into())?;
        } else {
            let brokers = self.brokers;
            require(
                usize::from(copies) <= brokers,
                format!(
                    "replication factor {copies} needs {copies} brokers, and the plan has {brokers}"
                ),
            )?;
        }
        require(
            min_isr <= copies,
            format!("min ISR {min_isr} is more than replication factor {copies}"),
        )?;
        let least = least_replication_factor(fault);
        require(
            copies >= least,
            format!("{fault} needs replication factor {least} or more"),
        )?;
        let hits_zone = |step: &Step| {
            matches!(
                step,
                Step::Do(_, Victims::LeaderZone | Victims::FollowerZone)
            )
        };
        require(
            self.zones > 0 || !fault.steps().iter().any(hits_zone),
            format!("{fault} needs zones"),
        )?;
        require(
            self.zones == 0 || plan.hosts.is_empty(),
            "zones are for one machine, and the plan has hosts".into(),
        )?;
        require(
            self.delay.is_zero() || self.zones > 0 || copies > 1,
            "a delay between brokers needs replication factor 2 or more".into(),
        )?;
        require(
            self.delay <= DELAY_MAX,
            format!("the delay may be at most {DELAY_MAX:?}"),
        )?;
        require(
            u64::from(self.topics) * u64::from(self.partitions) <= PARTITIONS_MAX,
            format!(
                "a cell may have at most {PARTITIONS_MAX} partitions in all: lower --topics or --partitions"
            ),
        )?;
        require(
            !self.drops_acks() || self.workload.acks != Acks::Zero,
            "drop-acks needs acks=1 or acks=all: acks=0 has no acks to drop".into(),
        )?;
        if let Some(name) = &self.profile {
            let target = self.target.name();
            require(
                !plan.profiles[name].of(self.target).is_empty(),
                format!("the profile `{name}` has no settings for {target}"),
            )?;
        }
        let mut workload = self.workload.clone();
        if let Rate::Search { .. } = workload.rate {
            require(
                fault == Fault::None,
                "a rate search needs a healthy cluster".into(),
            )?;
            require(
                workload.backlog_bytes == 0,
                "a rate search cannot have a backlog".into(),
            )?;
            require(
                workload.acks != Acks::Zero || workload.consumers * workload.subscriptions > 0,
                "a rate search at acks=0 needs a consumer, since there are no acks to time".into(),
            )?;
            workload.rate = Rate::Max;
        }
        let topics = u64::from(self.topics);
        (workload.validate())
            .and_then(|()| workload.check_size(topics, topics * u64::from(self.partitions)))
            .map_err(|error| error.to_string())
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
            .chain(self.topic_settings.clone())
            .collect()
    }
}

fn least_replication_factor(fault: Fault) -> u16 {
    let least = fault.steps().into_iter().map(|step| match step {
        Step::Do(_, Victims::SecondFollower) => 3,
        Step::Do(_, Victims::Follower | Victims::Followers | Victims::FollowerZone) => 2,
        Step::Do(Verb::Isolate, _) => 2,
        _ => 1,
    });
    least.max().unwrap_or(1)
}
