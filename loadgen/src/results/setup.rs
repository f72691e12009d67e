//! What a cell asks for: the durability settings, the fault and the workload.

use std::collections::BTreeMap;
use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::fault::Fault;
use super::parse::{ParseSettingError, invalid, stored_as_words};

/// The identity of a cell. Two runs measure the same thing where their setups are equal.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(default)]
pub struct Setup {
    /// `acklog`, `kafka`, or `external` for a cluster that somebody else started.
    pub target: String,
    pub acks: Acks,
    pub replication_factor: u16,
    pub min_isr: u16,
    pub fsync: Fsync,
    pub unclean_election: bool,
    pub idempotence: bool,
    /// Added to each direction between brokers.
    pub broker_delay_us: u64,
    /// How many zones the nodes are spread over, or 0 without zones.
    pub zones: u16,
    /// Added to a round trip between zones.
    pub zone_rtt_us: u64,
    pub fault: Fault,
    pub rate: Rate,
    pub workload: Workload,
    /// Anything else that tells cells apart, such as a broker profile or a topic setting.
    pub extra: BTreeMap<String, String>,
}

impl Default for Setup {
    fn default() -> Self {
        Self {
            target: "acklog".into(),
            acks: Acks::All,
            replication_factor: 3,
            min_isr: 2,
            fsync: Fsync::Never,
            unclean_election: false,
            idempotence: false,
            broker_delay_us: 0,
            zones: 0,
            zone_rtt_us: 0,
            fault: Fault::None,
            rate: Rate::Max,
            workload: Workload::default(),
            extra: BTreeMap::new(),
        }
    }
}

/// The shape of the load, apart from its rate.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(default)]
pub struct Workload {
    pub record_bytes: u32,
    pub topics: u32,
    /// Of each topic.
    pub partitions: u32,
    pub producers: u32,
    pub consumers: u32,
    pub batch_bytes: u32,
    pub linger_us: u64,
    /// Unanswered requests allowed on one connection.
    pub in_flight: u32,
    /// Whether a failed or unanswered batch is sent again.
    pub retries: bool,
    /// `none`, or how keys are drawn.
    pub keys: String,
    /// The share of each payload that is random. The rest compresses.
    pub random_percent: u8,
    pub codec: String,
    /// `uniform` or `poisson`.
    pub arrivals: String,
    /// Bytes that pile up before the consumers start.
    pub backlog_bytes: u64,
    pub warmup_ms: u64,
    pub duration_ms: u64,
    /// The stock client whose defaults the generator took. Without one it retries as early as it
    /// can, so an outage is the cluster's share alone.
    pub client_profile: Option<String>,
}

impl Default for Workload {
    fn default() -> Self {
        Self {
            record_bytes: 1024,
            topics: 1,
            partitions: 1,
            producers: 1,
            consumers: 1,
            batch_bytes: 16384,
            linger_us: 0,
            in_flight: 5,
            retries: false,
            keys: "none".into(),
            random_percent: 100,
            codec: "none".into(),
            arrivals: "uniform".into(),
            backlog_bytes: 0,
            warmup_ms: 0,
            duration_ms: 0,
            client_profile: None,
        }
    }
}

/// How many replicas a producer waits for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Acks {
    Zero,
    One,
    All,
}

impl Acks {
    /// The value in a Produce request.
    pub(crate) fn wire_value(self) -> i16 {
        match self {
            Self::Zero => 0,
            Self::One => 1,
            Self::All => -1,
        }
    }
}

impl fmt::Display for Acks {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Zero => "0",
            Self::One => "1",
            Self::All => "all",
        })
    }
}

impl FromStr for Acks {
    type Err = ParseSettingError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match text {
            "0" => Ok(Self::Zero),
            "1" => Ok(Self::One),
            "all" | "-1" => Ok(Self::All),
            _ => Err(invalid("acks level", text, "0, 1 or all")),
        }
    }
}

/// When a replica syncs its log.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Fsync {
    Never,
    /// `flush.ms`.
    Every(Duration),
    /// `flush.messages`, above 1.
    Records(u64),
    /// Before the ack: `flush.messages=1`.
    Always,
}

impl fmt::Display for Fsync {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Never => f.pad("never"),
            Self::Every(interval) => f.pad(&format!("{}ms", interval.as_millis())),
            Self::Records(count) => f.pad(&format!("{count}records")),
            Self::Always => f.pad("always"),
        }
    }
}

impl FromStr for Fsync {
    type Err = ParseSettingError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let whole_ms = |d: &Duration| !d.is_zero() && d.subsec_nanos().is_multiple_of(1_000_000);
        let count = text
            .strip_suffix("records")
            .map(|count| count.trim().parse());
        let policy = match (text, count) {
            ("never", _) => Some(Self::Never),
            ("always", _) | (_, Some(Ok(1))) => Some(Self::Always),
            (_, Some(Ok(count @ 2..))) => Some(Self::Records(count)),
            _ => humantime::parse_duration(text)
                .ok()
                .filter(whole_ms)
                .map(Self::Every),
        };
        let expected = "never, always, an interval such as 100ms, or a count such as 1000records";
        policy.ok_or_else(|| invalid("fsync policy", text, expected))
    }
}

/// How fast records are offered.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Rate {
    /// One record in flight.
    Serial,
    /// Records a second over all producers, whatever the broker does.
    Fixed(u64),
    /// The highest fixed rate that holds this p99, found by search. Written `p99<10ms`.
    Search { p99: Duration },
    /// As fast as the broker takes them.
    Max,
}

impl fmt::Display for Rate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Serial => f.pad("serial"),
            Self::Fixed(rate) => f.pad(&rate.to_string()),
            Self::Search { p99 } => match p99.as_micros() {
                us if us.is_multiple_of(1000) => f.pad(&format!("p99<{}ms", us / 1000)),
                us => f.pad(&format!("p99<{us}us")),
            },
            Self::Max => f.pad("max"),
        }
    }
}

impl FromStr for Rate {
    type Err = ParseSettingError;

    /// Takes `p99=10ms` too, which needs no quotes in a shell.
    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let target = text
            .strip_prefix("p99")
            .and_then(|rest| rest.strip_prefix(['<', '=']));
        let rate = match (text, target) {
            ("serial", _) => Some(Self::Serial),
            ("max", _) => Some(Self::Max),
            (_, Some(target)) => humantime::parse_duration(target)
                .ok()
                .filter(|p99| p99.as_micros() > 0)
                .map(|p99| Self::Search { p99 }),
            _ => whole_number(text).filter(|&rate| rate > 0).map(Self::Fixed),
        };
        let expected = "records a second such as 5000 or 50k, max, serial, or p99=10ms";
        rate.ok_or_else(|| invalid("rate", text, expected))
    }
}

fn whole_number(text: &str) -> Option<u64> {
    let (digits, scale) = match (text.strip_suffix('k'), text.strip_suffix('M')) {
        (Some(digits), _) => (digits, 1_000),
        (_, Some(digits)) => (digits, 1_000_000),
        _ => (text, 1),
    };
    digits
        .replace('_', "")
        .parse::<u64>()
        .ok()?
        .checked_mul(scale)
}

stored_as_words!(Acks, Fsync, Rate);

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn settings_read_back_as_they_are_written() {
        for word in ["never", "always", "100ms", "2000ms", "500records"] {
            assert_eq!(word.parse::<Fsync>().unwrap().to_string(), word);
        }
        for word in ["serial", "max", "5000", "p99<10ms", "p99<1500us"] {
            assert_eq!(word.parse::<Rate>().unwrap().to_string(), word);
        }
        for &fault in Fault::ALL {
            assert_eq!(fault.to_string().parse(), Ok(fault));
        }
    }

    #[test]
    fn other_spellings_are_taken() {
        assert_eq!("50k".parse(), Ok(Rate::Fixed(50_000)));
        assert_eq!("p99=1s".parse::<Rate>(), "p99<1000ms".parse());
        assert_eq!("1records".parse(), Ok(Fsync::Always));
        assert_eq!(serde_json::from_str::<Acks>("-1").unwrap(), Acks::All);
    }

    #[test]
    fn bad_words_name_the_choices() {
        let error = "2".parse::<Acks>().unwrap_err().to_string();
        assert_eq!(error, "\"2\" is not a valid acks level: use 0, 1 or all");
        for word in ["0ms", "10us", "0records", "100", ""] {
            assert!(word.parse::<Fsync>().is_err(), "{word}");
        }
        for word in ["0", "-5", "fast", "p99<0ms", "99999999999999999M"] {
            assert!(word.parse::<Rate>().is_err(), "{word}");
        }
    }
}
