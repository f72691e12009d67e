//! Gathers what the producers were told and what the readers found, and audits every partition.

use std::time::Duration;

use super::atomicity::count_torn;
use super::cleanup::{Allowed, Cleanup};
use super::partition::{PartitionAudit, Removal, SendOutcomes, examine, worst};
use super::ranges::Ranges;
use super::seen::SeenSequences;
use crate::load::layout::Layout;

/// The most that a record takes in the log beside its value: a batch of its own, and a key.
const RECORD_OVERHEAD_BYTES: u64 = 100;

/// What a producer or a consumer hands in when it is done.
pub(in crate::load) enum AuditReport {
    /// By stream, as [`Layout::stream`] numbers them.
    Sent(Vec<(u32, SendOutcomes)>),
    /// By partition.
    Read {
        subscription: usize,
        partitions: Vec<(usize, SeenSequences)>,
    },
}

/// The outcomes of all producers, and the findings of the readers of one pass.
#[derive(Debug)]
pub(in crate::load) struct AuditCollector {
    /// By stream.
    streams: Vec<SendOutcomes>,
    producers_per_topic: usize,
    producers_left: usize,
    pass: ReadPass,
}

/// By subscription, then by partition.
#[derive(Debug, Default)]
pub(in crate::load) struct ReadPass(Vec<Vec<SeenSequences>>);

impl ReadPass {
    /// Whether there were readers, and each got to the end of every partition.
    pub fn is_complete(&self) -> bool {
        !self.is_empty() && self.0.iter().flatten().all(|found| found.reached_end)
    }

    /// Whether the audit needs the topics' settings to judge it.
    pub fn saw_removal(&self) -> bool {
        self.0.iter().flatten().any(SeenSequences::saw_removal)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

impl AuditCollector {
    pub fn new(layout: &Layout) -> Self {
        let producers_per_topic = layout.workload.producers as usize;
        Self {
            streams: vec![SendOutcomes::default(); layout.partitions() * producers_per_topic],
            producers_per_topic,
            producers_left: layout.producers(),
            pass: ReadPass::default(),
        }
    }

    pub fn add(&mut self, report: AuditReport) {
        match report {
            AuditReport::Sent(streams) => {
                self.producers_left -= 1;
                for (stream, outcomes) in streams {
                    self.streams[stream as usize] = outcomes;
                }
            }
            AuditReport::Read {
                subscription,
                partitions,
            } => {
                let all = self.streams.len() / self.producers_per_topic;
                while self.pass.0.len() <= subscription {
                    self.pass.0.push(vec![SeenSequences::default(); all]);
                }
                for (partition, seen) in partitions {
                    self.pass.0[subscription][partition] = seen;
                }
            }
        }
    }

    /// Whether every record has its outcome.
    pub fn is_sent(&self) -> bool {
        self.producers_left == 0
    }

    /// By partition: how many records may be in the log.
    pub fn expected(&self) -> Vec<u64> {
        let possible = |outcomes: &SendOutcomes| outcomes.sent - outcomes.refused.count();
        let by_partition = self.streams.chunks(self.producers_per_topic);
        by_partition
            .map(|streams| streams.iter().map(possible).sum())
            .collect()
    }

    /// Takes what the readers found, and makes room for another pass.
    pub fn take_pass(&mut self) -> ReadPass {
        std::mem::take(&mut self.pass)
    }

    /// Whether the log's start has moved in a way that its settings do not explain, or may not.
    /// Then a reader that kept ahead of it does not know what is left.
    pub fn doubts(&self, live: &ReadPass, rules: &RemovalRules<'_>) -> bool {
        let expected = self.expected();
        let is_in_doubt = |(partition, seen): (usize, &SeenSequences)| {
            let allowed = || rules.allowed(partition, seen, expected[partition]);
            seen.has_start_moved && !allowed().is_some_and(|allowed| allowed.retention)
        };
        (live.0.iter()).any(|subscription| subscription.iter().enumerate().any(is_in_doubt))
    }

    /// `reread` is empty unless the log was read again.
    pub fn audit(
        &self,
        live: &ReadPass,
        reread: &ReadPass,
        rules: &RemovalRules<'_>,
        acked_offsets: impl Fn(usize) -> Option<Ranges>,
    ) -> PartitionAudit {
        let (mut total, expected) = (PartitionAudit::default(), self.expected());
        for (partition, streams) in self.streams.chunks(self.producers_per_topic).enumerate() {
            let live = live.0.iter().map(|subscription| &subscription[partition]);
            let acked_offsets = acked_offsets(partition);
            let examine = |last: &SeenSequences, earlier: Option<&SeenSequences>| {
                let allowed = rules.allowed(partition, last, expected[partition]);
                let removal = Removal {
                    allowed: allowed.unwrap_or(Allowed {
                        retention: true,
                        compaction: true,
                    }),
                    acked_offsets: acked_offsets.as_ref(),
                };
                // Under unknown settings, what is gone is neither lost nor known to be safe.
                let earlier = earlier.filter(|_| allowed.is_some() || !last.saw_removal());
                examine(rules.layout.workload.acks, streams, last, earlier, removal)
            };
            let found = match reread.0.first().map(|pass| &pass[partition]) {
                Some(last) => examine(last, live.max_by_key(|found| found.distinct)),
                None => (live.map(|found| examine(found, None)))
                    .reduce(worst)
                    .expect("somebody has read"),
            };
            total.audit += found.audit;
            total.arrived += found.arrived;
        }
        if rules.layout.workload.transaction.is_some() {
            let passes = if reread.is_empty() { live } else { reread };
            let torn = passes.0.iter().map(|pass| self.torn(pass, rules.layout));
            total.audit.torn = torn.max().unwrap_or(0);
        }
        total
    }

    fn torn(&self, pass: &[SeenSequences], layout: &Layout) -> u64 {
        let mut torn = 0;
        for topic in &layout.topics {
            for producer in 0..self.producers_per_topic {
                let sent = |partition| &self.streams[layout.stream(partition, producer) as usize];
                let partitions = topic.partitions.clone().map(|p| (sent(p), &pass[p]));
                torn += count_torn(producer, &Vec::from_iter(partitions));
            }
        }
        torn
    }
}

/// What the run's topics may have removed by now.
pub(in crate::load) struct RemovalRules<'a> {
    pub layout: &'a Layout,
    /// By topic. They need to be there only once a pass has seen a removal.
    pub cleanups: &'a [Option<Cleanup>],
    /// Since the run began.
    pub age: Duration,
}

impl RemovalRules<'_> {
    /// `None` if the topic's settings are not known.
    fn allowed(&self, partition: usize, seen: &SeenSequences, expected: u64) -> Option<Allowed> {
        let topic = (self.layout.topics).partition_point(|it| it.partitions.end <= partition);
        let record_bytes = u64::from(self.layout.workload.record_bytes) + RECORD_OVERHEAD_BYTES;
        let unseen_bytes = seen.unplaced(expected).saturating_mul(record_bytes);
        Some((*self.cleanups.get(topic)?)?.allows(seen, self.age, unseen_bytes))
    }
}
