//! What the brokers use in a measured window, and where acklog says that its time goes.

use std::collections::BTreeSet;
use std::time::Duration;

use crate::cluster::{Cluster, Node, get_metrics};
use crate::results::{BrokerUsage, StageSplit, ZoneTraffic};

const STAGES: [&str; 5] = ["queue", "append", "fsync", "replication", "reply"];
const FIRST_SEGMENT: &str = "00000000000000000000.log";

pub(super) struct Meter {
    /// The folder of the partition whose segments are counted.
    partition: String,
    cpu_before: Duration,
    stages_before: Option<StageTotals>,
    usage: BrokerUsage,
    /// Until the window closes, the totals at its start.
    pub zone_bytes: Option<ZoneTraffic<u64>>,
    segments_seen: BTreeSet<String>,
}

impl Meter {
    pub fn new(cluster: &Cluster, topic: &str) -> Self {
        let mut meter = Self {
            partition: format!("{topic}-0"),
            stages_before: StageTotals::scrape(cluster),
            cpu_before: Duration::ZERO,
            usage: BrokerUsage::default(),
            zone_bytes: None,
            segments_seen: BTreeSet::new(),
        };
        meter.segments_seen = meter.segments(cluster);
        meter
    }

    pub fn open(&mut self, cluster: &Cluster) {
        self.cpu_before = cpu(cluster);
        self.zone_bytes = cluster.zone_bytes();
    }

    pub fn sample(&mut self, cluster: &Cluster) {
        for now in cluster.brokers().map(Node::usage) {
            self.usage.resident_bytes = self.usage.resident_bytes.max(now.resident_bytes);
            self.usage.anonymous_bytes = self.usage.anonymous_bytes.max(now.anonymous_bytes);
        }
        let present = self.segments(cluster);
        if !present.is_empty() {
            self.usage.retention_ran = Some(!present.contains(FIRST_SEGMENT));
            let new = present
                .into_iter()
                .filter(|name| self.segments_seen.insert(name.clone()));
            *self.usage.segments_rolled.get_or_insert(0) += new.count() as u64;
        }
    }

    pub fn close(&mut self, cluster: &Cluster) -> BrokerUsage {
        let totals = cluster.zone_bytes().zip(self.zone_bytes);
        self.zone_bytes = totals.map(|(now, before)| ZoneTraffic {
            from_clients: now.from_clients - before.from_clients,
            to_clients: now.to_clients - before.to_clients,
            between_nodes: now.between_nodes - before.between_nodes,
        });
        self.usage.cpu_seconds = cpu(cluster).saturating_sub(self.cpu_before).as_secs_f64();
        self.sample(cluster);
        self.usage
    }

    /// It means nothing if a broker restarted meanwhile, and so began counting again.
    pub fn stages(&self, cluster: &Cluster) -> Option<StageSplit> {
        let before = self.stages_before?;
        StageTotals::scrape(cluster)?.since(&before)
    }

    /// Those of the first replica that has any.
    fn segments(&self, cluster: &Cluster) -> BTreeSet<String> {
        let names = cluster
            .brokers()
            .find_map(|node| node.list(&self.partition));
        names
            .into_iter()
            .flatten()
            .filter(|name| name.len() == FIRST_SEGMENT.len() && name.ends_with(".log"))
            .collect()
    }
}

fn cpu(cluster: &Cluster) -> Duration {
    cluster.brokers().map(|node| node.usage().cpu).sum()
}

/// For each stage, the seconds spent and the requests counted, over all brokers.
#[derive(Clone, Copy, Default)]
struct StageTotals {
    seconds: [f64; STAGES.len()],
    counts: [f64; STAGES.len()],
}

impl StageTotals {
    fn scrape(cluster: &Cluster) -> Option<Self> {
        let mut totals = Self::default();
        for node in cluster.brokers().filter(|node| node.is_reachable()) {
            totals.add(&get_metrics(node.metrics_address()?).ok()?);
        }
        Some(totals)
    }

    fn add(&mut self, metrics: &str) {
        for line in metrics
            .lines()
            .filter_map(|line| line.strip_prefix("acklog_stage_seconds_"))
        {
            let stage = STAGES
                .iter()
                .position(|stage| line.contains(&format!("stage=\"{stage}\"")));
            let value = line
                .rsplit(' ')
                .next()
                .and_then(|value| value.parse::<f64>().ok());
            match (stage, value) {
                (Some(stage), Some(value)) if line.starts_with("sum{") => {
                    self.seconds[stage] += value
                }
                (Some(stage), Some(value)) if line.starts_with("count{") => {
                    self.counts[stage] += value
                }
                _ => {}
            }
        }
    }

    /// Means over all requests, so that the stages add up even where some requests skip one.
    fn since(&self, before: &Self) -> Option<StageSplit> {
        let requests = (0..STAGES.len())
            .map(|stage| self.counts[stage] - before.counts[stage])
            .fold(0.0, f64::max);
        let [queue_us, append_us, fsync_us, replication_us, reply_us] =
            std::array::from_fn(|stage| {
                (self.seconds[stage] - before.seconds[stage]) * 1e6 / requests
            });
        (requests > 0.0).then_some(StageSplit {
            requests: requests as u64,
            queue_us,
            append_us,
            fsync_us,
            replication_us,
            reply_us,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_split_is_the_mean_of_what_was_added_in_the_window() {
        let mut before = StageTotals::default();
        before.add("acklog_stage_seconds_sum{stage=\"queue\"} 1\nacklog_stage_seconds_count{stage=\"queue\"} 10\n");
        let mut after = StageTotals::default();
        after.add(
            "# TYPE acklog_stage_seconds summary\n\
             acklog_stage_seconds_sum{stage=\"queue\"} 1.5\nacklog_stage_seconds_count{stage=\"queue\"} 1010\n\
             acklog_stage_seconds_sum{stage=\"fsync\"} 2.5e-1\nacklog_stage_seconds_count{stage=\"fsync\"} 100\n",
        );
        let expected = StageSplit {
            requests: 1000,
            queue_us: 500.0,
            fsync_us: 250.0,
            ..StageSplit::default()
        };
        assert_eq!(after.since(&before), Some(expected));
        assert_eq!(after.since(&after), None);
    }
}
