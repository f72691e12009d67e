//! A setup as a list of named values, so that cells can be labelled, grouped and paired by
//! whatever differs between them.

use super::setup::{Rate, Setup};
use super::units::{count, counted, exact_bytes, round_micros};

/// The keys of [`Setup::extra`] that are facets of their own.
const PROFILE: &str = "profile";
const NAME: &str = "name";
const KILLS: &str = "kills";
const CLIENT_KEYS: [&str; 6] = [
    "subscriptions",
    "retries",
    "fetch_size",
    "threads",
    "request_timeout",
    "delivery_timeout",
];

/// One respect in which two cells can differ.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Facet {
    Target,
    /// A named set of broker settings.
    Profile,
    Acks,
    ReplicationFactor,
    MinIsr,
    Fsync,
    UncleanElection,
    Idempotence,
    Retries,
    Extra,
    /// The name that the plan gives to a workload.
    Name,
    Delay,
    Zones,
    ClientProfile,
    ClientSettings,
    RecordSize,
    Topics,
    Partitions,
    Producers,
    Consumers,
    BatchSize,
    Linger,
    InFlight,
    Keys,
    Payload,
    Codec,
    Arrivals,
    Backlog,
    Rate,
    Fault,
    Kills,
    Warmup,
    Duration,
}

impl Facet {
    pub(crate) const ALL: [Self; 33] = [
        Self::Target,
        Self::Profile,
        Self::Acks,
        Self::ReplicationFactor,
        Self::MinIsr,
        Self::Fsync,
        Self::UncleanElection,
        Self::Idempotence,
        Self::Retries,
        Self::Extra,
        Self::Name,
        Self::Delay,
        Self::Zones,
        Self::ClientProfile,
        Self::ClientSettings,
        Self::RecordSize,
        Self::Topics,
        Self::Partitions,
        Self::Producers,
        Self::Consumers,
        Self::BatchSize,
        Self::Linger,
        Self::InFlight,
        Self::Keys,
        Self::Payload,
        Self::Codec,
        Self::Arrivals,
        Self::Backlog,
        Self::Rate,
        Self::Fault,
        Self::Kills,
        Self::Warmup,
        Self::Duration,
    ];

    /// Whether it is the operator's choice or its name, as opposed to the circumstances of the measurement.
    pub(crate) fn is_setting(self) -> bool {
        self <= Self::Name
    }

    /// Whether it describes the load's shape or the network.
    pub(crate) fn is_condition(self) -> bool {
        (Self::Delay..=Self::Backlog).contains(&self)
    }

    pub(crate) fn is_timing(self) -> bool {
        self >= Self::Warmup
    }

    /// The value in words that stand on their own. Empty if there is nothing to say.
    pub(crate) fn of(self, setup: &Setup) -> String {
        let load = &setup.workload;
        let either = |on: bool, yes: &str, no: &str| if on { yes } else { no }.to_owned();
        let extra =
            |key, words: fn(&String) -> String| setup.extra.get(key).map(words).unwrap_or_default();
        match self {
            Self::Target => setup.target.clone(),
            Self::Profile => extra(PROFILE, String::clone),
            Self::Name => extra(NAME, String::clone),
            Self::Kills => extra(KILLS, |kills| format!("{kills}× kill")),
            Self::Acks => format!("acks={}", setup.acks),
            Self::ReplicationFactor => format!("RF {}", setup.replication_factor),
            Self::MinIsr => format!("min ISR {}", setup.min_isr),
            Self::Fsync => format!("fsync {}", setup.fsync),
            Self::UncleanElection => {
                either(setup.unclean_election, "unclean election", "clean election")
            }
            Self::Idempotence => either(setup.idempotence, "idempotent", "not idempotent"),
            Self::Retries => either(load.retries, "retries", "no retries"),
            Self::Extra | Self::ClientSettings => {
                let pairs = setup.extra.iter().filter(|(key, _)| {
                    ![PROFILE, NAME, KILLS].contains(&key.as_str())
                        && CLIENT_KEYS.contains(&key.as_str()) == (self == Self::ClientSettings)
                });
                Vec::from_iter(pairs.map(|(key, value)| format!("{key}={value}"))).join(", ")
            }
            Self::Zones if setup.zones == 0 => "no zones".into(),
            Self::Zones => format!(
                "{}, {} apart by round trip",
                counted(setup.zones.into(), "zone"),
                round_micros(setup.zone_rtt_us as f64)
            ),
            Self::ClientProfile => match &load.client_profile {
                Some(client) => format!("{client} client profile"),
                None => "no client profile".into(),
            },
            Self::Delay => match setup.broker_delay_us {
                0 => "no added delay".into(),
                us => format!("{} between brokers", round_micros(us as f64)),
            },
            Self::RecordSize => format!("{} records", exact_bytes(load.record_bytes.into())),
            Self::Topics => counted(load.topics.into(), "topic"),
            Self::Partitions => counted(load.partitions.into(), "partition"),
            Self::Producers => counted(load.producers.into(), "producer"),
            Self::Consumers => counted(load.consumers.into(), "consumer"),
            Self::BatchSize if load.batch_bytes <= load.record_bytes => "unbatched".into(),
            Self::BatchSize => format!("batches up to {}", exact_bytes(load.batch_bytes.into())),
            Self::Linger if load.linger_us == 0 => "no linger".into(),
            Self::Linger => format!("linger {}", round_micros(load.linger_us as f64)),
            Self::InFlight => format!("{} in flight", counted(load.in_flight.into(), "request")),
            Self::Keys if load.keys == "none" => "no keys".into(),
            Self::Keys => format!("keys {}", load.keys),
            Self::Payload => format!("{}% random payload", load.random_percent),
            Self::Codec if load.codec == "none" => "uncompressed".into(),
            Self::Codec => load.codec.clone(),
            Self::Arrivals => format!("{} arrivals", load.arrivals),
            Self::Backlog if load.backlog_bytes == 0 => "no backlog".into(),
            Self::Backlog => format!("{} backlog", exact_bytes(load.backlog_bytes)),
            Self::Rate => match setup.rate {
                Rate::Serial => "one record in flight".into(),
                Rate::Fixed(rate) => format!("{} records/s", count(rate)),
                Rate::Search { p99 } => {
                    format!(
                        "highest rate with p99 ≤ {}",
                        round_micros(p99.as_micros() as f64)
                    )
                }
                Rate::Max => "flat out".into(),
            },
            Self::Fault if setup.fault.is_none() => "healthy".into(),
            Self::Fault => setup.fault.to_string(),
            Self::Warmup => format!("{} s warm-up", load.warmup_ms as f64 / 1e3),
            Self::Duration => format!("{} s measured", load.duration_ms as f64 / 1e3),
        }
    }

    /// Whether the value is the one that readers assume, so that a label can leave it out.
    pub(crate) fn goes_without_saying(self, setup: &Setup) -> bool {
        match self {
            Self::UncleanElection => !setup.unclean_election,
            Self::Idempotence => !setup.idempotence,
            Self::Delay => setup.broker_delay_us == 0,
            Self::Backlog => setup.workload.backlog_bytes == 0,
            Self::Zones => setup.zones == 0,
            Self::ClientProfile => setup.workload.client_profile.is_none(),
            Self::Fault => setup.fault.is_none(),
            _ => false,
        }
    }
}

impl Setup {
    /// A one-line name: the durability settings, the rate, and the fault if there is one.
    pub fn label(&self) -> String {
        use Facet::*;
        let facets = [
            Target,
            Profile,
            Acks,
            MinIsr,
            Fsync,
            UncleanElection,
            Idempotence,
            Extra,
            Name,
            Delay,
            Zones,
            ClientProfile,
            ClientSettings,
            Rate,
            Fault,
        ];
        let telling = facets.into_iter().filter(|f| !f.goes_without_saying(self));
        let words = telling.map(|facet| facet.of(self));
        Vec::from_iter(words.filter(|word| !word.is_empty())).join(", ")
    }
}
