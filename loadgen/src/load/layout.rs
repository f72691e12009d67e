//! What is fixed before a run begins.

use std::ops::Range;
use std::time::Duration;

use acklog_protocol::Offset;

use super::workload::{InvalidWorkload, Workload};

/// Each pair of a producer and a partition has a queue and its outcomes, of about 300 bytes.
const MAX_STREAMS: u64 = 4_000_000;
/// Each holds a connection to every broker.
const MAX_CLIENTS: u64 = 100_000;
/// Each has a thread, and a connection to its coordinator.
pub(crate) const MAX_GROUP_MEMBERS: u64 = 2000;

/// The workload, laid over the topics. Partitions are numbered through all topics.
#[derive(Debug)]
pub(super) struct Layout {
    pub workload: Workload,
    pub run: u32,
    pub topics: Vec<Topic>,
    /// By partition: the end of what was there before the run.
    pub start_offsets: Vec<Offset>,
    /// The wall clock at about the run's time zero, in milliseconds since 1970.
    pub unix_ms: u64,
    pub timeline_step: Option<Duration>,
}

#[derive(Clone, Debug)]
pub(super) struct Topic {
    pub name: String,
    pub partitions: Range<usize>,
}

/// One of the `count` consumers that share a topic's partitions in one subscription.
#[derive(Clone, Copy, Debug)]
pub(super) struct ConsumerPlace<'a> {
    pub topic: &'a Topic,
    pub subscription: usize,
    pub index: usize,
    pub count: usize,
}

impl ConsumerPlace<'_> {
    pub fn partitions(&self) -> impl Iterator<Item = usize> + use<> {
        (self.topic.partitions.clone().skip(self.index)).step_by(self.count)
    }
}

impl Layout {
    /// Numbers the pairs of a partition and one of its topic's producers.
    #[inline]
    pub fn stream(&self, partition: usize, producer: usize) -> u32 {
        (partition * self.workload.producers as usize + producer) as u32
    }

    pub fn partitions(&self) -> usize {
        self.start_offsets.len()
    }

    /// Over all topics.
    pub fn producers(&self) -> usize {
        self.topics.len() * self.workload.producers as usize
    }

    /// Every consumer that gets a partition, over all topics and subscriptions.
    pub fn consumer_places(&self) -> impl Iterator<Item = ConsumerPlace<'_>> {
        let subscriptions = 0..self.workload.subscriptions as usize;
        subscriptions.flat_map(move |subscription| {
            self.topics.iter().flat_map(move |topic| {
                let count = topic.partitions.len().min(self.workload.consumers as usize);
                (0..count).map(move |index| ConsumerPlace {
                    topic,
                    subscription,
                    index,
                    count,
                })
            })
        })
    }
}

impl Workload {
    /// Checks that the generator can run it on so many topics, with so many partitions in all.
    pub fn check_size(&self, topics: u64, partitions: u64) -> Result<(), InvalidWorkload> {
        let (producers, subscriptions) = (u64::from(self.producers), u64::from(self.subscriptions));
        let consumers = partitions.min(topics * u64::from(self.consumers)) * subscriptions;
        let members = if self.group.is_some() { consumers } else { 0 };
        let streams = partitions.saturating_mul(producers * subscriptions.max(1));
        for (what, count, limit) in [
            (
                "partitions times producers times subscriptions",
                streams,
                MAX_STREAMS,
            ),
            (
                "producers and consumers",
                topics * producers + consumers,
                MAX_CLIENTS,
            ),
            ("consumers in groups", members, MAX_GROUP_MEMBERS),
        ] {
            if count > limit {
                return Err(InvalidWorkload(format!(
                    "{what} come to {count} over all topics, and the generator takes at most {limit}"
                )));
            }
        }
        Ok(())
    }
}
