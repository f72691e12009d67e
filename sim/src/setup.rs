//! The shape of a cluster, and each broker's settings.

use std::ops::{Range, RangeInclusive};
use std::sync::Arc;
use std::time::Duration;

use acklog_broker::core::{BrokerConfig, Limits};
use acklog_broker::settings::Settings;
use acklog_engine::LogConfig;
use acklog_replication::controller::DEFAULT_SESSION_TIMEOUT;
use acklog_replication::metadata::{Endpoint, VoterId};
use acklog_replication::replica::Windows;

use crate::ids::{Host, Time};

/// The session timeout of a group's members, and their rebalance timeout.
pub(crate) const GROUP_SESSION_TIMEOUT: Time = 2_000_000;
/// A node's ports are these plus its id, so that an address says which host it is.
const BROKER_PORTS: usize = 9_000;
const VOTER_PORTS: usize = 19_000;
const MIN_INTERNAL_SEGMENT_BYTES: u64 = 4 << 10;

#[derive(Clone, Debug)]
pub struct Setup {
    /// They are hosts 1, 2 and so on.
    pub brokers: usize,
    pub voters: usize,
    /// Whether the voters start at host 1 too, or after the brokers.
    pub is_combined: bool,
    /// Each start of a broker picks its number of event loops from these.
    pub loops: RangeInclusive<u16>,
    pub session_timeout: Duration,
    pub lag_time_max: Duration,
    /// `controlled.shutdown.drain.ms`.
    pub drain_time: Duration,
    pub rebalance_interval: Option<Duration>,
    pub segment_bytes: u64,
    /// From this size on a job writes an append, and its log reuses expired segments.
    pub large_append_bytes: usize,
    pub checkpoint_interval: Duration,
    /// Each broker has a rack of its own, and consumers read from followers too.
    pub has_racks: bool,
    pub clamp_min_isr: bool,
    /// Of each new transactional id.
    pub first_transaction_epoch: i16,
    pub limits: Limits,
    pub windows: Windows,
    /// `connections.max.buffered.bytes`.
    pub max_buffered_bytes: usize,
    /// `queued.max.request.bytes`, and the size of the largest request.
    pub max_request_bytes: usize,
    /// What a broker can write to a client before the client reads.
    pub socket_bytes: usize,
    /// How far the clock moves each time a broker reads it within a turn.
    pub clock_tick: Duration,
}

impl Default for Setup {
    fn default() -> Self {
        Self {
            brokers: 3,
            voters: 1,
            is_combined: false,
            loops: 1..=4,
            session_timeout: DEFAULT_SESSION_TIMEOUT,
            lag_time_max: Duration::from_secs(10),
            drain_time: Duration::ZERO,
            rebalance_interval: None,
            segment_bytes: 2 << 10,
            checkpoint_interval: Duration::from_secs(5),
            large_append_bytes: LogConfig::default().large_append_bytes,
            has_racks: false,
            clamp_min_isr: false,
            first_transaction_epoch: 0,
            limits: Limits::default(),
            windows: Windows::default(),
            max_buffered_bytes: 64 << 20,
            max_request_bytes: 1 << 20,
            socket_bytes: 64 << 10,
            clock_tick: Duration::from_micros(1),
        }
    }
}

impl Setup {
    /// Most setups have limits so small that a few kilobytes of traffic reach them.
    pub fn random(random: &mut fastrand::Rng) -> Self {
        let mut pick = |options: &[u64]| pick(random, options);
        let setup = Self {
            brokers: pick(&[3, 3, 3, 4, 5]) as usize,
            voters: pick(&[1, 1, 3, 3, 3, 5]) as usize,
            is_combined: pick(&[0, 1]) == 1,
            session_timeout: Duration::from_millis(pick(&[1_000, 1_500, 3_000])),
            lag_time_max: Duration::from_millis(pick(&[300, 1_000, 4_000])),
            rebalance_interval: (pick(&[0, 1]) == 1).then_some(Duration::from_secs(2)),
            segment_bytes: pick(&[512, 1 << 10, 4 << 10]),
            checkpoint_interval: Duration::from_millis(pick(&[500, 5_000])),
            drain_time: Duration::from_millis(pick(&[0, 100, 3_000])),
            large_append_bytes: pick(&[1, 90, 1 << 20, 1 << 20]) as usize,
            has_racks: pick(&[0, 0, 1]) == 1,
            first_transaction_epoch: pick(&[0, 0, 32_762, 32_765]) as i16,
            ..Self::default()
        };
        match random.u8(..4) {
            0 => setup,
            _ => setup.with_small_limits(random),
        }
    }

    pub fn with_small_limits(mut self, random: &mut fastrand::Rng) -> Self {
        let mut pick = |options: &[usize]| options[random.usize(..options.len())];
        let limits = &mut self.limits;
        limits.connection_time_slice = self.clock_tick * pick(&[1, 4, 100]) as u32;
        limits.turn_time_slice = limits.connection_time_slice * 2;
        limits.max_unsent_bytes = pick(&[100, 1 << 10]);
        limits.max_pipelined_requests = pick(&[1, 2, 4]);
        limits.max_pipelined_reply_bytes = pick(&[100, 1 << 10]);
        limits.max_forwarded_bytes = pick(&[100, 1 << 10]);
        limits.low_memory_forwarded_bytes = 100;
        limits.max_fetch_reply_bytes = pick(&[500, 4 << 10]);
        limits.low_memory_fetch_reply_bytes = 300;
        limits.large_request_bytes = pick(&[150, 1 << 10]);
        limits.max_session_bytes = pick(&[1 << 10, 16 << 10]);
        limits.mailbox_capacity = pick(&[1, 4]);
        self.windows = Windows {
            link_bytes: pick(&[500, 4 << 10]) as u64,
            stream_bytes: pick(&[300, 1 << 10]) as u64,
            push_bytes: pick(&[100, 500]),
        };
        self.max_buffered_bytes = 16 << 20;
        self.max_request_bytes = 1 << 10;
        self.socket_bytes = pick(&[64, 256, 4 << 10]);
        self
    }

    pub fn hosts(&self) -> Range<Host> {
        1..self.voter_hosts().end.max(self.brokers + 1)
    }

    pub fn broker_hosts(&self) -> Range<Host> {
        1..self.brokers + 1
    }

    pub fn voter_hosts(&self) -> Range<Host> {
        let first = if self.is_combined {
            1
        } else {
            self.brokers + 1
        };
        first..first + self.voters
    }

    pub(crate) fn voter_ids(&self) -> Vec<VoterId> {
        let hosts = self.voter_hosts();
        hosts.map(|host| VoterId(host as i32)).collect()
    }

    pub(crate) fn broker_config(&self, host: Host, loops: u16) -> BrokerConfig {
        let voter = |host| format!("{host}@127.0.0.1:{}", VOTER_PORTS + host);
        let voters: Vec<_> = self.voter_hosts().map(voter).collect();
        let mut listeners = format!("PLAINTEXT://127.0.0.1:{}", BROKER_PORTS + host);
        let mut roles = "broker";
        if self.voter_hosts().contains(&host) {
            listeners += &format!(",CONTROLLER://127.0.0.1:{}", VOTER_PORTS + host);
            roles = "broker,controller";
        }
        let mut pairs = vec![
            format!("node.id={host}"),
            format!("process.roles={roles}"),
            format!("listeners={listeners}"),
            "controller.listener.names=CONTROLLER".to_owned(),
            format!("controller.quorum.voters={}", voters.join(",")),
            format!("num.network.threads={loops}"),
            format!(
                "broker.session.timeout.ms={}",
                self.session_timeout.as_millis()
            ),
            format!("replica.lag.time.max.ms={}", self.lag_time_max.as_millis()),
            format!(
                "controlled.shutdown.drain.ms={}",
                self.drain_time.as_millis()
            ),
            format!("min.insync.replicas.clamp={}", self.clamp_min_isr),
            format!("connections.max.buffered.bytes={}", self.max_buffered_bytes),
            format!("socket.request.max.bytes={}", self.max_request_bytes),
            format!("queued.max.request.bytes={}", self.max_request_bytes),
            "min.insync.replicas=2".to_owned(),
            "offsets.topic.num.partitions=2".to_owned(),
            "group.min.session.timeout.ms=500".to_owned(),
            "group.initial.rebalance.delay.ms=100".to_owned(),
            format!(
                "group.consumer.session.timeout.ms={}",
                GROUP_SESSION_TIMEOUT / 1_000
            ),
            "group.consumer.heartbeat.interval.ms=300".to_owned(),
            "transaction.state.log.num.partitions=2".to_owned(),
        ];
        if self.has_racks {
            let selector = "org.apache.kafka.common.replica.RackAwareReplicaSelector";
            pairs.push(format!("replica.selector.class={selector}"));
            pairs.push(format!("broker.rack=zone-{host}"));
        }
        let settings = Settings::load(None, &pairs).expect("the settings are valid");
        let mut config = BrokerConfig::new(settings);
        config.limits = self.limits;
        config.set_first_transaction_epoch(self.first_transaction_epoch);
        config.replicas.windows = self.windows;
        let (adjust, setup) = (config.replicas.adjust_log.clone(), self.clone());
        config.replicas.adjust_log = Arc::new(move |log: &mut LogConfig| {
            adjust(log);
            // An internal topic has smaller segments of its own, and its writes must fit in one.
            let is_internal = log.segment_bytes < LogConfig::default().segment_bytes;
            let least = if is_internal {
                MIN_INTERNAL_SEGMENT_BYTES
            } else {
                0
            };
            log.segment_bytes = setup.segment_bytes.max(least);
            log.large_append_bytes = setup.large_append_bytes;
            log.checkpoint_interval = setup.checkpoint_interval;
        });
        config
    }
}

pub(crate) fn host_at(endpoint: &Endpoint) -> Host {
    usize::from(endpoint.port) % 1_000
}

pub(crate) fn pick<T: Copy>(random: &mut fastrand::Rng, options: &[T]) -> T {
    options[random.usize(..options.len())]
}
