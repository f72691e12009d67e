//! The defaults and the habits of stock clients: Java 4.2, librdkafka 2.16, franz-go 1.21, and
//! kafka-go 0.4's `Writer` and `Reader`.

use std::time::Duration;

use super::{ClientProfile, Compression, IDEMPOTENT_WINDOW, MAX_DURATION, MAX_IN_FLIGHT, Workload};

/// How clients differ in ways that are not settings of the workload.
#[derive(Clone, Copy, Debug)]
pub(in crate::load) struct Behaviour {
    pub stickiness: Stickiness,
    pub has_one_partition_per_request: bool,
    /// Whether a retry skips its backoff once the partition has a new leader.
    pub retries_at_once_on_new_leader: bool,
    pub refresh: MetadataRefresh,
}

/// How long records without keys stay with one partition.
#[derive(Clone, Copy, Debug)]
pub(in crate::load) enum Stickiness {
    OneBatch,
    Bytes(usize),
    Time(Duration),
}

/// When a client asks who leads.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::load) enum MetadataRefresh {
    /// After any failure or short silence, and then every few milliseconds.
    Eager,
    /// After a failure, and then with a pause that doubles from the first time to the second.
    Backoff(Duration, Duration),
    /// After a failure, and if that brings no news, at a scan that runs at this interval. Losing a
    /// broker often costs librdkafka one more scan, as it detaches the partition once more.
    Scan(Duration),
    /// At random intervals up to this long, whatever happens.
    Periodic(Duration),
}

const fn ms(count: u64) -> Duration {
    Duration::from_millis(count)
}

impl Workload {
    /// Takes a client's defaults, but for its acks. Change other settings afterwards.
    pub fn use_profile(&mut self, profile: ClientProfile) {
        let common = Self {
            client_profile: Some(profile),
            linger: ms(5),
            retries: u32::MAX,
            retry_backoff: ms(100),
            retry_backoff_max: ms(1000),
            fetch_bytes: 1 << 20,
            fetch_max_bytes: 50 << 20,
            fetch_wait: ms(500),
            ..self.clone()
        };
        *self = match profile {
            ClientProfile::Java => Self {
                batch_bytes: 16 << 10,
                request_bytes: 1 << 20,
                buffer_bytes: 32 << 20,
                in_flight: IDEMPOTENT_WINDOW,
                idempotence: true,
                reconnect_backoff: ms(50),
                reconnect_backoff_max: ms(1000),
                request_timeout: ms(30_000),
                delivery_timeout: ms(120_000),
                ..common
            },
            ClientProfile::Librdkafka => Self {
                batch_bytes: 1_000_000,
                batch_records: 10_000,
                request_bytes: 1_000_000,
                buffer_bytes: 1 << 30,
                buffer_records: 100_000,
                in_flight: MAX_IN_FLIGHT,
                idempotence: false,
                reconnect_backoff: ms(100),
                reconnect_backoff_max: ms(10_000),
                // Its `socket.timeout.ms`, after which it leaves a silent broker.
                request_timeout: ms(60_000),
                delivery_timeout: ms(300_000),
                ..common
            },
            ClientProfile::FranzGo => Self {
                linger: ms(10),
                compression: Compression::Snappy,
                batch_bytes: 1_000_012,
                request_bytes: 100 << 20,
                buffer_records: 10_000,
                in_flight: IDEMPOTENT_WINDOW,
                idempotence: true,
                retry_backoff: ms(250),
                retry_backoff_max: ms(5000),
                reconnect_backoff: ms(250),
                reconnect_backoff_max: ms(5000),
                // Its produce timeout, and the overhead that it allows on top.
                request_timeout: ms(20_000),
                delivery_timeout: MAX_DURATION,
                fetch_wait: ms(5000),
                ..common
            },
            ClientProfile::KafkaGo => Self {
                linger: ms(1000),
                batch_bytes: 1 << 20,
                batch_records: 100,
                in_flight: 1,
                idempotence: false,
                retries: 9,
                reconnect_backoff: ms(100),
                reconnect_backoff_max: ms(1000),
                request_timeout: ms(10_000),
                delivery_timeout: MAX_DURATION,
                fetch_bytes: 1_000_000,
                fetch_wait: ms(10_000),
                ..common
            },
        };
        self.idempotence &= self.acks == crate::results::Acks::All;
    }

    pub(in crate::load) fn behaviour(&self) -> Behaviour {
        let longest = self.retry_backoff_max.max(self.retry_backoff);
        let plain = Behaviour {
            stickiness: Stickiness::OneBatch,
            has_one_partition_per_request: false,
            retries_at_once_on_new_leader: false,
            refresh: MetadataRefresh::Backoff(self.retry_backoff, longest),
        };
        match self.client_profile {
            None => Behaviour {
                refresh: MetadataRefresh::Eager,
                ..plain
            },
            Some(ClientProfile::Java) => Behaviour {
                retries_at_once_on_new_leader: true,
                ..plain
            },
            Some(ClientProfile::Librdkafka) => Behaviour {
                stickiness: Stickiness::Time(ms(10)),
                has_one_partition_per_request: true,
                refresh: MetadataRefresh::Scan(ms(1000)),
                ..plain
            },
            Some(ClientProfile::FranzGo) => Behaviour {
                stickiness: Stickiness::Bytes(64 << 10),
                ..plain
            },
            Some(ClientProfile::KafkaGo) => Behaviour {
                stickiness: Stickiness::Bytes(0),
                refresh: MetadataRefresh::Periodic(ms(6000)),
                ..plain
            },
        }
    }
}
