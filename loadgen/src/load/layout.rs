//! What is fixed before a run begins.

use std::ops::Range;
use std::time::Duration;

use acklog_protocol::Offset;

use super::{InvalidWorkload, Workload};

/// Each pair of a producer and a partition has a queue and its outcomes, of about 300 bytes.
const MAX_STREAMS: usize = 2_000_000;
/// Each holds a connection to every broker.
const MAX_CLIENTS: usize = 50_000;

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

    /// Those of one subscription that get a partition of this topic.
    pub fn consumers_of(&self, topic: &Topic) -> usize {
        topic.partitions.len().min(self.workload.consumers as usize)
    }

    /// Over all topics and subscriptions.
    pub fn consumers(&self) -> usize {
        let each = self.topics.iter().map(|topic| self.consumers_of(topic));
        each.sum::<usize>() * self.workload.subscriptions as usize
    }

    pub fn check_size(&self) -> Result<(), InvalidWorkload> {
        let readers = self.workload.subscriptions.max(1) as usize;
        let streams = self.partitions() * self.workload.producers as usize * readers;
        let clients = self.producers() + self.consumers();
        if streams > MAX_STREAMS {
            return Err(InvalidWorkload(format!(
                "partitions times producers times subscriptions is {streams}, and the audit \
                 follows at most {MAX_STREAMS}: use fewer of one"
            )));
        }
        if clients > MAX_CLIENTS {
            return Err(InvalidWorkload(format!(
                "the topics have {clients} producers and consumers in all: use at most {MAX_CLIENTS}"
            )));
        }
        Ok(())
    }
}
