//! What load to offer.

mod choices;
mod client_settings;
mod keys;
pub(crate) mod parse;
mod profile;
mod transaction;

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::results::{self, Acks, Rate};
pub use choices::{Arrivals, ClientProfile, Compression, Keys};
pub use client_settings::{ClientSetting, ClientSettings};
pub(super) use profile::{Behaviour, MetadataRefresh, Stickiness};
pub(super) use transaction::MAX_TRANSACTION_RECORDS;
pub use transaction::TransactionSize;

/// Each record's value begins with its identity and its due time.
pub(crate) const MIN_RECORD_BYTES: u32 = 24;
/// With its framing, a record must fit the 100 MiB request that Kafka takes by default.
const MAX_RECORD_BYTES: u32 = 64 << 20;
/// A reply is held in memory whole.
const MAX_FETCH_BYTES: u32 = 100 << 20;
/// One a nanosecond is the finest schedule that the clock can tell apart.
const MAX_RATE: u64 = 1_000_000_000;
const MAX_DURATION: Duration = Duration::from_secs(30 * 86_400);
/// Each client holds a connection to every broker.
const MAX_CLIENTS: u32 = 10_000;
const MAX_IN_FLIGHT: u32 = 1_000_000;
/// Each thread keeps its own copy of the payloads.
const MAX_PAYLOAD_POOL_BYTES: u64 = 1 << 30;
/// A group's id, or a client's, goes into every request.
const MAX_NAME_BYTES: usize = 200;
const MAX_THREADS: u32 = 256;
/// A broker remembers this many batches of an idempotent producer.
pub(super) const IDEMPOTENT_WINDOW: u32 = 5;

/// Everything that shapes one run. Settings that Kafka's clients have too mean what they mean
/// there.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Workload {
    /// Set it with [`Workload::use_profile`], which also sets that client's defaults.
    pub client_profile: Option<ClientProfile>,
    /// Quotas go by it.
    pub client_id: String,
    pub acks: Acks,
    /// Over all producers and topics. `serial` keeps one record in flight for each producer.
    pub rate: Rate,
    pub arrivals: Arrivals,
    #[serde(with = "duration_text")]
    pub warmup: Duration,
    #[serde(with = "duration_text")]
    pub duration: Duration,

    /// The size of a record's value.
    pub record_bytes: u32,
    /// The share of each value that is random. The rest is zeros.
    pub random_percent: u8,
    /// How many different values there are, rounded up to a power of two. With zero, none repeats
    /// within a batch.
    pub payloads: u32,
    pub keys: Keys,
    pub compression: Compression,

    /// For each topic.
    pub producers: u32,
    /// Independent readers of each topic, each of which reads every record.
    pub subscriptions: u32,
    /// For each subscription, sharing its partitions. With none, only the audit reads.
    pub consumers: u32,
    /// Makes each subscription a consumer group, whose id begins with this.
    pub group: Option<String>,
    /// How often a group's members commit. With zero, whenever they have read something.
    #[serde(with = "duration_text")]
    pub commit_interval: Duration,

    /// The most in one partition's batch, before compression. A batch holds at least one record.
    pub batch_bytes: u32,
    /// The most records in a batch. Zero is no limit.
    pub batch_records: u32,
    /// The most in one request, unless a single batch is larger.
    pub request_bytes: u32,
    /// What a producer holds of records that have no outcome yet. Zero is no limit. Flat out, a
    /// producer keeps its buffer full, and the wait there is part of the latency.
    pub buffer_bytes: u64,
    pub buffer_records: u32,
    /// How long a record may wait for others to share its batch.
    #[serde(with = "duration_text")]
    pub linger: Duration,
    /// Unanswered requests on one connection.
    pub in_flight: u32,
    /// How often a batch is sent again after a failure that may pass.
    pub retries: u32,
    #[serde(with = "duration_text")]
    pub retry_backoff: Duration,
    /// A backoff doubles with each failure, up to its maximum if that is higher.
    #[serde(with = "duration_text")]
    pub retry_backoff_max: Duration,
    #[serde(with = "duration_text")]
    pub reconnect_backoff: Duration,
    #[serde(with = "duration_text")]
    pub reconnect_backoff_max: Duration,
    pub idempotence: bool,
    /// Producers write in transactions of this size, and consumers are `read_committed`. A record
    /// then counts as acknowledged when its commit is.
    pub transaction: Option<TransactionSize>,
    /// Each producer aborts one transaction in so many. Zero: none.
    pub abort_every: u32,
    /// Consumers give it as `client.rack`, and read from the replica that the leader then names.
    pub client_rack: Option<String>,
    #[serde(with = "duration_text")]
    pub request_timeout: Duration,
    /// A batch is not sent again this long after its first attempt.
    #[serde(with = "duration_text")]
    pub delivery_timeout: Duration,
    /// The most that a consumer asks of one partition at a time.
    pub fetch_bytes: u32,
    /// The same for all partitions of a fetch, unless one alone may have more.
    pub fetch_max_bytes: u32,
    /// A broker holds a fetch until it has this much, or for `fetch_wait`.
    pub fetch_min_bytes: u32,
    #[serde(with = "duration_text")]
    pub fetch_wait: Duration,
    /// Consumers pause when the window opens, until this much has piled up.
    pub backlog_bytes: u64,
    /// Unless zero, the window closes this long after the backlog has drained, or at `duration`
    /// if that comes first.
    #[serde(with = "duration_text")]
    pub after_drain: Duration,

    /// How long after the window due records are still sent, and failed ones retried.
    #[serde(with = "duration_text")]
    pub grace: Duration,
    /// The run ends early if for this long after its start every write is refused. Zero: never.
    #[serde(with = "duration_text")]
    pub give_up_after: Duration,
    /// How long the audit waits for a partition that yields nothing, before it is unavailable.
    #[serde(with = "duration_text")]
    pub drain_timeout: Duration,
    /// Event loops. Zero chooses by the number of processors.
    pub threads: u32,
    /// Of payloads, keys and Poisson arrivals.
    pub seed: u64,
}

impl Default for Workload {
    fn default() -> Self {
        Self {
            client_profile: None,
            client_id: "acklog-load".into(),
            acks: Acks::All,
            rate: Rate::Fixed(1000),
            arrivals: Arrivals::Uniform,
            warmup: Duration::from_secs(1),
            duration: Duration::from_secs(10),
            record_bytes: 1024,
            random_percent: 100,
            payloads: 0,
            keys: Keys::None,
            compression: Compression::None,
            producers: 1,
            subscriptions: 1,
            consumers: 1,
            group: None,
            commit_interval: Duration::from_secs(5),
            batch_bytes: 16 << 10,
            batch_records: 0,
            request_bytes: 1 << 20,
            buffer_bytes: 0,
            buffer_records: 0,
            linger: Duration::ZERO,
            in_flight: 5,
            retries: u32::MAX,
            retry_backoff: Duration::from_millis(10),
            retry_backoff_max: Duration::ZERO,
            reconnect_backoff: Duration::from_millis(10),
            reconnect_backoff_max: Duration::ZERO,
            idempotence: false,
            transaction: None,
            abort_every: 0,
            client_rack: None,
            request_timeout: Duration::from_secs(10),
            delivery_timeout: Duration::from_secs(120),
            fetch_bytes: 1 << 20,
            // It bounds how long a reply keeps the thread from its other work.
            fetch_max_bytes: 4 << 20,
            fetch_min_bytes: 1,
            fetch_wait: Duration::from_millis(100),
            backlog_bytes: 0,
            after_drain: Duration::ZERO,
            grace: Duration::from_secs(3),
            give_up_after: Duration::from_secs(2),
            drain_timeout: Duration::from_secs(10),
            threads: 0,
            seed: 1,
        }
    }
}

/// A workload that cannot run. The text names the setting and what it may be.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct InvalidWorkload(pub(in crate::load) String);

impl Workload {
    /// Checks each setting's range, and that the settings can be had together.
    pub fn validate(&self) -> Result<(), InvalidWorkload> {
        self.check_ranges()?;
        self.check_combinations()
    }

    /// The workload as a report records it.
    pub fn describe(&self, topics: u32, partitions_per_topic: u32) -> results::Workload {
        results::Workload {
            record_bytes: self.record_bytes,
            topics,
            partitions: partitions_per_topic,
            producers: self.producers.saturating_mul(topics),
            consumers: (self.consumers.saturating_mul(self.subscriptions)).saturating_mul(topics),
            batch_bytes: self.batch_bytes,
            linger_us: self.linger.as_micros() as u64,
            in_flight: self.in_flight,
            retries: self.retries > 0,
            keys: self.keys.to_string(),
            random_percent: self.random_percent,
            codec: self.compression.to_string(),
            arrivals: self.arrivals.to_string(),
            backlog_bytes: self.backlog_bytes,
            warmup_ms: self.warmup.as_millis() as u64,
            duration_ms: self.duration.as_millis() as u64,
            client_profile: self.client_profile.map(|profile| profile.to_string()),
        }
    }

    /// Whether anybody reads while the load runs.
    pub(super) fn has_consumers(&self) -> bool {
        self.consumers > 0 && self.subscriptions > 0
    }

    fn check_ranges(&self) -> Result<(), InvalidWorkload> {
        let sizes = MIN_RECORD_BYTES..=MAX_RECORD_BYTES;
        for (name, value, range) in [
            ("the record size", self.record_bytes, sizes),
            ("the random percent", self.random_percent.into(), 0..=100),
            ("producers", self.producers, 1..=MAX_CLIENTS),
            ("subscriptions", self.subscriptions, 0..=MAX_CLIENTS),
            ("consumers", self.consumers, 0..=MAX_CLIENTS),
            ("the batch size", self.batch_bytes, 0..=MAX_RECORD_BYTES),
            ("requests in flight", self.in_flight, 1..=MAX_IN_FLIGHT),
            ("the fetch size", self.fetch_bytes, 1..=MAX_FETCH_BYTES),
            ("the fetch limit", self.fetch_max_bytes, 0..=MAX_FETCH_BYTES),
            (
                "the least fetch",
                self.fetch_min_bytes,
                0..=MAX_RECORD_BYTES,
            ),
            ("threads", self.threads, 0..=MAX_THREADS),
        ] {
            let (low, high) = (range.start(), range.end());
            let message = || format!("{name} must be from {low} to {high}, not {value}");
            require(range.contains(&value), message)?;
        }
        let (zero, millisecond) = (Duration::ZERO, Duration::from_millis(1));
        for (name, value, least) in [
            ("warm-up", self.warmup, zero),
            ("duration", self.duration, millisecond),
            ("linger", self.linger, zero),
            ("retry backoff", self.retry_backoff, zero),
            ("longest retry backoff", self.retry_backoff_max, zero),
            ("reconnect backoff", self.reconnect_backoff, zero),
            (
                "longest reconnect backoff",
                self.reconnect_backoff_max,
                zero,
            ),
            ("fetch wait", self.fetch_wait, zero),
            ("commit interval", self.commit_interval, zero),
            ("time after the drain", self.after_drain, zero),
            ("request timeout", self.request_timeout, millisecond),
            ("delivery timeout", self.delivery_timeout, millisecond),
            ("grace", self.grace, zero),
            ("time to give up after", self.give_up_after, zero),
            ("drain timeout", self.drain_timeout, millisecond),
        ] {
            let message = || format!("the {name} must be from {least:?} to 30 days, not {value:?}");
            require((least..=MAX_DURATION).contains(&value), message)?;
        }
        for name in (self.group.iter().chain(&self.client_rack)).chain([&self.client_id]) {
            require(name.len() <= MAX_NAME_BYTES, || {
                format!(
                    "a rack, or a client's or a group's id, may have at most {MAX_NAME_BYTES} bytes"
                )
            })?;
        }
        let pool_bytes = u64::from(self.payloads) * u64::from(self.record_bytes);
        require(pool_bytes <= MAX_PAYLOAD_POOL_BYTES, || {
            format!("the payloads take {pool_bytes} bytes together: use at most 1 GiB")
        })?;
        match self.rate {
            Rate::Fixed(rate) => require((1..=MAX_RATE).contains(&rate), || {
                format!("the rate must be from 1 to {MAX_RATE} records a second, not {rate}")
            }),
            Rate::Search { .. } => Err(InvalidWorkload(
                "a rate search takes many runs: use `acklog lab`, or a number, max or serial"
                    .into(),
            )),
            Rate::Serial | Rate::Max => Ok(()),
        }
    }

    fn check_combinations(&self) -> Result<(), InvalidWorkload> {
        if self.transaction.is_some() {
            require(self.idempotence, || {
                "transactions need idempotence: acks=all, retries, and at most 5 requests in flight"
                    .into()
            })?;
            use ClientProfile::{KafkaGo, Librdkafka};
            require(
                !matches!(self.client_profile, Some(KafkaGo | Librdkafka)),
                || {
                    "transactions use the protocol of Kafka 4, which that client lacks: \
                 use the profile java or franz-go, or none"
                        .into()
                },
            )?;
        }
        require(self.abort_every == 0 || self.transaction.is_some(), || {
            "aborts need transactions: give their size".into()
        })?;
        require(self.abort_every != 1, || {
            "aborting every transaction leaves nothing to measure: abort one in 2 or more".into()
        })?;
        require(self.client_rack.is_none() || self.has_consumers(), || {
            "a client's rack needs a consumer".into()
        })?;
        if self.idempotence {
            require(self.acks == Acks::All, || {
                format!("idempotence needs acks=all, not acks={}", self.acks)
            })?;
            require(self.in_flight <= IDEMPOTENT_WINDOW, || {
                let found = self.in_flight;
                format!("idempotence allows {IDEMPOTENT_WINDOW} requests in flight, not {found}")
            })?;
            require(self.retries > 0, || {
                "idempotence needs retries: allow at least one".into()
            })?;
        }
        require(self.after_drain.is_zero() || self.backlog_bytes > 0, || {
            "a time after the drain needs a backlog".into()
        })?;
        if self.backlog_bytes > 0 {
            require(self.has_consumers(), || {
                "a backlog needs a consumer to drain it".into()
            })?;
            if let Rate::Fixed(rate) = self.rate {
                let bytes_per_second = rate as f64 * f64::from(self.record_bytes);
                let seconds = self.backlog_bytes as f64 / bytes_per_second;
                require(seconds < self.duration.as_secs_f64(), || {
                    format!(
                        "a backlog of {} bytes takes {seconds:.1} s to pile up at this rate: \
                         run for longer, or ask for less",
                        self.backlog_bytes
                    )
                })?;
            }
        }
        Ok(())
    }
}

fn require(holds: bool, message: impl FnOnce() -> String) -> Result<(), InvalidWorkload> {
    match holds {
        true => Ok(()),
        false => Err(InvalidWorkload(message())),
    }
}

/// Durations as people write them, such as `10s` or `500us`.
mod duration_text {
    use std::time::Duration;

    use serde::{Deserialize, Deserializer, Serializer, de::Error};

    pub fn serialize<S: Serializer>(value: &Duration, out: S) -> Result<S::Ok, S::Error> {
        out.collect_str(&humantime::format_duration(*value))
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(input: D) -> Result<Duration, D::Error> {
        humantime::parse_duration(&String::deserialize(input)?).map_err(D::Error::custom)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn problem(toml: &str) -> String {
        match toml::from_str::<Workload>(toml) {
            Ok(workload) => workload.validate().unwrap_err().to_string(),
            Err(error) => error.to_string(),
        }
    }

    #[test]
    fn the_defaults_are_valid_and_read_back() {
        let workload = Workload::default();
        assert_eq!(workload.validate(), Ok(()));
        let text = toml::to_string(&workload).unwrap();
        assert_eq!(toml::from_str::<Workload>(&text).unwrap(), workload);
    }

    #[test]
    fn a_bad_setting_is_named_with_what_it_may_be() {
        for (toml, expected) in [
            ("record_bytes = 8", "record size must be from 24 to"),
            ("duration = '0s'", "duration must be from 1ms"),
            ("idempotence = true\nacks = 1", "needs acks=all, not acks=1"),
            ("idempotence = true\nin_flight = 6", "allows 5 requests"),
            ("backlog_bytes = 20480000", "takes 20.0 s to pile up"),
            ("backlog_bytes = 1\nconsumers = 0", "needs a consumer"),
            ("rate = 'p99=1ms'", "use `acklog lab`"),
            ("transaction = '0s'", "such as 100records"),
            ("transaction = '5records'", "need idempotence"),
            ("abort_every = 3", "aborts need transactions"),
            ("keys = 'sticky'", "`round-robin`"),
            ("lingre = '1ms'", "unknown field `lingre`"),
        ] {
            assert!(problem(toml).contains(expected), "{}", problem(toml));
        }
    }
}
