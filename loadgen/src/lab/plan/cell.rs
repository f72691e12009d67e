//! One cell, ready to run.

use std::collections::BTreeMap;
use std::time::Duration;

use super::{Plan, Settings};
use crate::load::Workload;
use crate::results::{Acks, Fault, Fsync, Rate, Setup};

/// Well within what both targets take on a small machine, with fsync too.
pub(super) const DEFAULT_RATE: Rate = Rate::Fixed(5000);
/// Whether one kill loses a record is a matter of microseconds, so one kill shows little.
const DEFAULT_KILLS: u32 = 3;
/// The longest delay that still leaves a follower in the ISR under default timeouts.
const DELAY_MAX: Duration = Duration::from_secs(1);
const PARTITIONS_MAX: u64 = 10_000;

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
    pub replication_factor: u16,
    pub min_isr: u16,
    pub fsync: Fsync,
    pub unclean_election: bool,
    pub delay: Duration,
    pub fault: Fault,
    pub kills: u32,
    pub topics: u32,
    pub partitions: u32,
    pub topic_settings: Settings,
    /// Its rate may be a search. Under a fault, its duration is the least that the cell runs.
    pub workload: Workload,
}

impl CellPlan {
    /// The defaults, some of which follow from the fault and the replication factor.
    pub(super) fn new(plan: &Plan, fault: Fault, replication_factor: u16) -> Self {
        let (warmup_ms, duration_ms, grace_ms) = match (plan.quick, has_story(fault)) {
            (false, false) => (1000, 10_000, 3000),
            (false, true) => (500, 4000, 10_000),
            (true, false) => (150, 500, 500),
            (true, true) => (200, 2000, 10_000),
        };
        Self {
            target: TargetKind::Acklog,
            profile: None,
            name: None,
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

    /// Whether things are done to the cluster while the load runs.
    pub fn has_story(&self) -> bool {
        has_story(self.fault)
    }

    pub fn cuts_power(&self) -> bool {
        matches!(self.fault, Fault::PowerCutLeader | Fault::PowerCutAll)
    }

    pub fn needs_peer_proxies(&self) -> bool {
        !self.delay.is_zero() || matches!(self.fault, Fault::IsolateLeader | Fault::SlowFollower)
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
            broker_delay_us: self.delay.as_micros() as u64,
            fault: self.fault,
            rate: self.workload.rate,
            workload: self.workload.describe(self.topics, self.partitions),
            extra: self.extra(),
            ..Setup::default()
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
            let ours = fault != Fault::None || !self.delay.is_zero() || self.profile.is_some();
            require(!ours, "faults, delay and profiles need a cluster that the lab starts itself, not --bootstrap-server".into())?;
        } else {
            let brokers = plan.brokers;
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
        require(
            self.delay.is_zero() || copies > 1,
            "a delay between brokers needs replication factor 2 or more".into(),
        )?;
        require(
            self.delay <= DELAY_MAX,
            format!("the delay may be at most {DELAY_MAX:?}"),
        )?;
        require(
            u64::from(self.topics) * u64::from(self.partitions) <= PARTITIONS_MAX,
            format!("a cell may have at most {PARTITIONS_MAX} partitions in all"),
        )?;
        require(
            fault != Fault::DropAcks || self.workload.acks != Acks::Zero,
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
        workload.validate().map_err(|error| error.to_string())
    }

    /// What tells cells apart, but has no field in a [`Setup`]. Defaults are left out.
    fn extra(&self) -> BTreeMap<String, String> {
        let (ours, usual) = (&self.workload, Workload::default());
        let unusual = |differs: bool, value: String| differs.then_some(value);
        let count = |value: u32, usual: u32| unusual(value != usual, value.to_string());
        let time = |value: Duration, usual| unusual(value != usual, format!("{value:?}"));
        let entries = [
            ("name", self.name.clone()),
            ("profile", self.profile.clone()),
            (
                "kills",
                count(self.kills, DEFAULT_KILLS).filter(|_| self.fault == Fault::KillLeader),
            ),
            (
                "subscriptions",
                count(ours.subscriptions, usual.subscriptions),
            ),
            (
                "retries",
                count(ours.retries, usual.retries).filter(|_| ours.retries > 0),
            ),
            ("fetch_size", count(ours.fetch_bytes, usual.fetch_bytes)),
            ("threads", count(ours.threads, usual.threads)),
            (
                "request_timeout",
                time(ours.request_timeout, usual.request_timeout),
            ),
            (
                "delivery_timeout",
                time(ours.delivery_timeout, usual.delivery_timeout),
            ),
        ];
        let own = entries
            .into_iter()
            .filter_map(|(key, value)| Some((key.to_owned(), value?)));
        own.chain(self.topic_settings.clone()).collect()
    }
}

pub(super) fn has_story(fault: Fault) -> bool {
    !matches!(
        fault,
        Fault::None | Fault::OneFollowerDown | Fault::TwoFollowersDown
    )
}

fn least_replication_factor(fault: Fault) -> u16 {
    match fault {
        Fault::TwoFollowersDown | Fault::KillTwoFollowers => 3,
        Fault::OneFollowerDown
        | Fault::KillFollower
        | Fault::FreezeFollower
        | Fault::SlowFollower
        | Fault::IsolateLeader
        | Fault::ShrinkIsrThenLoseLeader
        | Fault::StaleReplicaReturns => 2,
        Fault::None
        | Fault::KillLeader
        | Fault::RollingRestart
        | Fault::PowerCutLeader
        | Fault::PowerCutAll
        | Fault::LoseLeaderDisk
        | Fault::DropAcks => 1,
    }
}
