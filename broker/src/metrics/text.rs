//! Names every metric, and writes a page in the OpenMetrics text format.

use std::{fmt, fs};

use acklog_replication::controller::VoterStats;
use acklog_replication::replica::ReplicaStatus;
use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, EncodeMetric, MetricEncoder, NoLabelSet};
use prometheus_client::metrics::MetricType;
use prometheus_client::metrics::counter::ConstCounter;
use prometheus_client::registry::Registry;
use rustix::process::{Resource, getrlimit};

use super::histogram::Histogram;
use super::meters::{ACKS, STAGE_NAMES, Totals};
use super::page::{Page, Share};

pub(crate) const CONTENT_TYPE: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

/// A metric's name, its help, and how to read it from a `T`.
type Row<T, Value> = (&'static str, &'static str, fn(&T) -> Value);

const BROKER_GAUGES: [Row<Share, usize>; 8] = [
    ("acklog_connections", "Open client connections", |share| {
        share.connections
    }),
    ("acklog_replicas", "Replicas on this broker", |share| {
        share.health.replicas
    }),
    ("acklog_faulty_replicas", "Damaged or offline", |share| {
        share.health.faulty
    }),
    (
        "acklog_leaderless_replicas",
        "Replicas here whose partition has no leader",
        |share| share.replicas.iter().filter(|r| !r.has_leader).count(),
    ),
    ("acklog_leaders", "Partitions led here", |share| {
        share.health.leaders
    }),
    (
        "acklog_under_replicated_partitions",
        "Led here, with a replica outside the ISR",
        |share| share.health.under_replicated,
    ),
    (
        "acklog_under_min_isr_partitions",
        "Led here, and refusing acks=all",
        |share| share.health.under_min_isr,
    ),
    (
        "acklog_aside_bytes",
        "The size of the *.aside files",
        |share| share.health.aside_bytes as usize,
    ),
];

const BROKER_COUNTERS: [Row<Share, u64>; 3] = [
    (
        "acklog_committed_records_cut",
        "Records that a new leader lacked, and had cut from below a high watermark here",
        |share| share.health.committed_records_cut,
    ),
    (
        "acklog_isr_shrinks",
        "Replicas that left the ISR of a partition led here",
        |share| share.isr_changes.shrinks,
    ),
    (
        "acklog_isr_expands",
        "Replicas that joined the ISR of a partition led here",
        |share| share.isr_changes.expands,
    ),
];

const REPLICA_GAUGES: [Row<ReplicaStatus, i64>; 5] = [
    ("acklog_replica_is_leader", "1 on the leader", |replica| {
        replica.is_leader.into()
    }),
    (
        "acklog_replica_log_end_offset",
        "The offset of the next record",
        |replica| replica.end.0,
    ),
    (
        "acklog_replica_synced_offset",
        "Records before it are on this broker's disk",
        |replica| replica.synced.0,
    ),
    (
        "acklog_replica_high_watermark",
        "Records before it are committed, as far as this replica knows",
        |replica| replica.high_watermark.0,
    ),
    ("acklog_replica_size_bytes", "The log's size", |replica| {
        replica.size_bytes as i64
    }),
];

pub(crate) fn render(page: Page) -> String {
    let (mut registry, mut text) = (Registry::default(), String::new());
    registry.register_collector(Box::new(page));
    prometheus_client::encoding::text::encode(&mut text, &registry).expect("a string takes all");
    text
}

impl Collector for Page {
    fn encode(&self, encoder: DescriptorEncoder) -> fmt::Result {
        let mut text = Text(encoder);
        text.process()?;
        if let Some(voter) = &self.voter {
            text.voter(voter)?;
        }
        if !self.shares.is_empty() {
            text.broker(&self.shares)?;
            text.replicas(&self.shares)?;
        }
        Ok(())
    }
}

struct Text<'a>(DescriptorEncoder<'a>);

impl Text<'_> {
    fn process(&mut self) -> fmt::Result {
        let limit = getrlimit(Resource::Nofile).current;
        let limit = limit.map_or(i64::MAX, |limit| limit as i64);
        self.gauge("process_max_fds", "The limit on descriptors", limit)?;
        // If the count fails, it is for want of a descriptor.
        let open = fs::read_dir("/proc/self/fd").map_or(limit, |entries| entries.count() as i64);
        self.gauge("process_open_fds", "Open descriptors", open)
    }

    fn voter(&mut self, stats: &VoterStats) -> fmt::Result {
        let (is_active, counters) = (stats.is_active.into(), stats.counters);
        self.gauge("acklog_controller_active", "1 on the leader", is_active)?;
        let help = "0 while this voter copies the metadata after losing its disk";
        self.gauge("acklog_controller_voting", help, stats.is_voting.into())?;
        let level = stats.feature_level.0.into();
        self.gauge("acklog_feature_level", "What every node supports", level)?;
        let elections = [
            ("isr", counters.isr_elections),
            ("elr", counters.elr_elections),
            ("preferred", counters.preferred_elections),
            ("last_known", counters.last_known_elections),
            ("unclean", counters.unclean_elections),
        ];
        self.counters("acklog_elections", "Decided here", "kind", elections)?;
        let fencings = [
            ("dead", counters.fenced_as_dead),
            ("silent", counters.fenced_as_silent),
        ];
        self.counters("acklog_fencings", "Brokers fenced here", "cause", fencings)
    }

    fn broker(&mut self, shares: &[Share]) -> fmt::Result {
        for (name, help, read) in BROKER_GAUGES {
            self.gauge(name, help, shares.iter().map(read).sum::<usize>() as i64)?;
        }
        for (name, help, read) in BROKER_COUNTERS {
            let count = ConstCounter::new(shares.iter().map(read).sum::<u64>());
            count.encode(self.family(name, help, MetricType::Counter)?)?;
        }
        let mut totals = Totals::default();
        shares.iter().for_each(|share| totals.merge(&share.totals));
        let requests = ACKS.into_iter().zip(totals.produce_requests);
        let help = "Produce requests, by the acks they carried";
        self.counters("acklog_produce_requests", help, "acks", requests)?;

        let help = "Time of acknowledged Produce requests";
        let mut family = self.family("acklog_stage_seconds", help, MetricType::Histogram)?;
        for (stage, times) in STAGE_NAMES.into_iter().zip(&totals.stages) {
            histogram(family.encode_family(&[("stage", stage)])?, times)?;
        }
        let help = "Time of the syncs of logs";
        let family = self.family("acklog_fsync_seconds", help, MetricType::Histogram)?;
        histogram(family, &totals.syncs)
    }

    /// The controller admits only topic names that need no escaping.
    fn replicas(&mut self, shares: &[Share]) -> fmt::Result {
        let mut replicas: Vec<_> = shares.iter().flat_map(|share| &share.replicas).collect();
        replicas.sort_unstable_by_key(|&replica| (&replica.topic, replica.partition));
        let labels = |replica: &ReplicaStatus| {
            let topic = [("topic", replica.topic.clone())];
            (topic, [("partition", replica.partition)])
        };
        for (name, help, read) in REPLICA_GAUGES {
            let mut family = self.family(name, help, MetricType::Gauge)?;
            for replica in &replicas {
                (family.encode_family(&labels(replica))?).encode_gauge(&read(replica))?;
            }
        }
        let help = "Records that a follower lacks, as its leader sees it";
        let mut family = self.family("acklog_follower_lag_records", help, MetricType::Gauge)?;
        for replica in &replicas {
            for (follower, lag) in &replica.follower_lags {
                let labels = (labels(replica), [("follower", follower.0)]);
                family.encode_family(&labels)?.encode_gauge(lag)?;
            }
        }
        Ok(())
    }

    fn gauge(&mut self, name: &str, help: &str, value: i64) -> fmt::Result {
        (self.family(name, help, MetricType::Gauge)?).encode_gauge(&value)
    }

    fn counters(
        &mut self,
        name: &str,
        help: &str,
        label: &str,
        counts: impl IntoIterator<Item = (impl ToString, u64)>,
    ) -> fmt::Result {
        let mut family = self.family(name, help, MetricType::Counter)?;
        counts.into_iter().try_for_each(|(of, count)| {
            ConstCounter::new(count).encode(family.encode_family(&[(label, of.to_string())])?)
        })
    }

    fn family<'a>(
        &'a mut self,
        name: &'a str,
        help: &str,
        kind: MetricType,
    ) -> Result<MetricEncoder<'a>, fmt::Error> {
        self.0.encode_descriptor(name, help, None, kind)
    }
}

fn histogram(mut encoder: MetricEncoder, times: &Histogram) -> fmt::Result {
    let sum = times.sum().as_secs_f64();
    encoder.encode_histogram::<NoLabelSet>(sum, times.count(), &times.buckets(), None)
}
