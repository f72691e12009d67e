//! The part of `read_committed` that is left to the client: dropping aborted batches.

use std::cmp::Reverse;

use acklog_protocol::batch::{Batch, Outcome};
use acklog_protocol::{Offset, ProducerId};

/// For the batches of one partition in one fetch.
pub(super) struct AbortFilter {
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
