//! Which records of transactions a reader gets.

use std::cmp::Reverse;
use std::str::FromStr;

use acklog_engine::batch::{Batch, Outcome};
use acklog_engine::{Offset, ProducerId};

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
#[derive(Debug)]
pub struct AbortFilter {
    /// Aborted transactions that have yet to begin, with their first offsets, the next one last.
    ahead: Vec<(ProducerId, Offset)>,
    /// Producers whose present transaction is aborted.
    aborting: Vec<ProducerId>,
}

impl AbortFilter {
    pub fn new(aborted: impl Iterator<Item = (ProducerId, Offset)>) -> Self {
        let mut ahead = Vec::from_iter(aborted);
        ahead.sort_unstable_by_key(|&(_, first)| Reverse(first));
        let aborting = Vec::new();
        Self { ahead, aborting }
    }

    /// Takes every batch in order, and says whether an application would not get it.
    #[inline]
    pub fn drops(&mut self, batch: &Batch<'_>) -> bool {
        while let Some((producer, _)) = self.ahead.pop_if(|(_, first)| *first < batch.end_offset())
        {
            self.aborting.push(producer);
        }
        if self.aborting.is_empty() || !batch.is_transactional() {
            return false;
        }
        if let Some(marker) = batch.marker().filter(|it| it.outcome == Outcome::Abort) {
            self.aborting.retain(|&id| id != marker.producer.id);
        }
        (batch.producer()).is_some_and(|producer| self.aborting.contains(&producer.id))
    }
}
