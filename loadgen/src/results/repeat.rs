//! One measurement of a cell, with what the lab saw of the cluster meanwhile.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::Measurement;

/// One measurement of a cell.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Repeat {
    /// For a rate search, the measurement at the rate found, or else at the lowest rate tried.
    pub load: Measurement,
    /// Repeats of one round ran close together in time, so cells are compared round by round.
    /// Without it, a repeat's place in its cell is its round.
    pub round: Option<u32>,
    pub read_back: ReadBack,
    pub events: Vec<Event>,
    /// Absent for a cluster that somebody else started.
    pub brokers: Option<BrokerUsage>,
    /// Only acklog reports this.
    pub stages: Option<StageSplit>,
    /// Known where the lab's proxies stand between zones.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub zone_bytes: Option<ZoneTraffic<u64>>,
    pub search: Option<RateSearch>,
    /// If generators ran on other hosts: the most by which any one's timeline may be shifted
    /// against the lab's events. No latency depends on it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub clock_error_us: Option<f64>,
    /// Whatever else a reader must know to trust this repeat.
    pub notes: Vec<String>,
}

impl From<Measurement> for Repeat {
    fn from(load: Measurement) -> Self {
        Self {
            load,
            ..Self::default()
        }
    }
}

/// The topic as the broker describes it, which may differ from what was asked for.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct ReadBack {
    pub replication_factor: Option<u16>,
    pub min_isr: Option<u16>,
    /// The settings that bear on the result (flush, election, segments, retention), by their
    /// Kafka names.
    pub settings: BTreeMap<String, String>,
}

/// Something that happened to the cluster.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Event {
    /// Since the measured window opened. Negative before it.
    pub at_ms: i64,
    pub kind: EventKind,
    /// A few words for a chart, such as `kill broker 2` or `ISR 1,3`.
    pub text: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum EventKind {
    /// The lab broke something.
    Fault,
    /// The lab repaired it.
    Heal,
    Isr,
    Leader,
}

/// What the brokers used in the measured window.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct BrokerUsage {
    /// Of all brokers together, without the controller.
    pub cpu_seconds: f64,
    /// The peak of the largest broker, mapped log pages included.
    pub resident_bytes: u64,
    /// The same without pages backed by files.
    pub anonymous_bytes: u64,
    /// Segments that one replica began, if known.
    pub segments_rolled: Option<u64>,
    /// Whether the log's start moved, if known.
    pub retention_ran: Option<bool>,
}

/// What crossed from one zone to another in the measured window.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ZoneTraffic<T> {
    pub from_clients: T,
    pub to_clients: T,
    pub between_nodes: T,
}

/// The mean time that a produce request spent in each stage inside the leader.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct StageSplit {
    pub requests: u64,
    pub queue_us: f64,
    pub append_us: f64,
    pub fsync_us: f64,
    pub replication_us: f64,
    pub reply_us: f64,
}

/// A search for the highest rate that holds a p99.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct RateSearch {
    /// In the order tried.
    pub steps: Vec<SearchStep>,
}

impl RateSearch {
    /// The highest rate that held, in records a second.
    pub(crate) fn found(&self) -> Option<u64> {
        self.steps
            .iter()
            .filter(|step| step.held)
            .map(|step| step.offered)
            .max()
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct SearchStep {
    /// Records a second.
    pub offered: u64,
    pub achieved: f64,
    /// Of the acks, or at acks=0 of the deliveries.
    pub p50_us: f64,
    pub p99_us: f64,
    pub held: bool,
}
