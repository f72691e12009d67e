//! Which records of transactions a reader gets.

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::str::FromStr;

use acklog_engine::batch::Batch;
use acklog_engine::{Offset, ProducerId};
use kafka_protocol::messages::fetch_response::PartitionData;

/// Kafka's `isolation.level`. The numbers are the protocol's.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum IsolationLevel {
    /// Also those of open and aborted transactions.
    #[default]
    ReadUncommitted = 0,
    /// None that was aborted, and a partition ends where its first open transaction begins.
    ReadCommitted = 1,
}

impl FromStr for IsolationLevel {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match text.trim().to_ascii_lowercase().replace('-', "_").as_str() {
            "read_uncommitted" => Ok(Self::ReadUncommitted),
            "read_committed" => Ok(Self::ReadCommitted),
            _ => Err("write read_committed or read_uncommitted"),
        }
    }
}

/// Picks the aborted batches out of one partition's reply to a fetch. A broker sends those too, and
/// at `read_committed` adds where each such transaction begins.
pub(super) struct AbortedBatches {
    /// The earliest is last.
    ahead: Vec<(Offset, ProducerId)>,
    begun: BTreeSet<ProducerId>,
}

impl AbortedBatches {
    pub(super) fn new(data: &PartitionData) -> Self {
        let listed = data.aborted_transactions.iter().flatten();
        let starts = listed.map(|it| (Offset(it.first_offset), ProducerId(it.producer_id.0)));
        let mut ahead = Vec::from_iter(starts);
        ahead.sort_by_key(|&(first, _)| Reverse(first));
        Self {
            ahead,
            begun: BTreeSet::new(),
        }
    }

    /// Whether this batch holds aborted records. It must be given every batch, in order.
    pub(super) fn advance(&mut self, batch: &Batch<'_>) -> bool {
        while let Some((_, id)) = self.ahead.pop_if(|(first, _)| *first < batch.end_offset()) {
            self.begun.insert(id);
        }
        let Some(producer) = batch.producer().filter(|_| batch.is_transactional()) else {
            return false;
        };
        if batch.is_control() {
            self.begun.remove(&producer.id);
        }
        self.begun.contains(&producer.id)
    }
}
