//! What a log remembers of idempotent producers, to recognise retries and gaps.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::map::ProducerMap;
use crate::batch::{Batch, Producer, sequence_after};
use crate::{Offset, ProducerId, SequenceError, Timestamp};

/// A client keeps at most this many batches unanswered, so no older one is ever retried.
const WINDOW: usize = 5;
/// Twice the window, so that a failover which cuts every unanswered batch leaves a whole window,
/// and the log need not be read to find it.
const HISTORY: usize = 2 * WINDOW;
/// Per log. Beyond it the least recently heard expire early, which bounds memory at about 45 MB.
const MAX_PRODUCERS: usize = 100_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Stored {
    pub(crate) first: Offset,
    pub(crate) timestamp: Timestamp,
    pub(super) records: i32,
    pub(super) base_sequence: i32,
    pub(super) epoch: i16,
}

impl Stored {
    pub(crate) fn end(&self) -> Offset {
        self.first + i64::from(self.records)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct History {
    /// Oldest first.
    pub(super) batches: Vec<Stored>,
    /// Whether older batches have dropped out of it.
    pub(super) overflowed: bool,
    /// By the log's clock: a client's own timestamps may be backdated.
    pub(super) heard: Timestamp,
}

/// A clone is cheap, since every roll and every checkpoint takes one.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Producers {
    pub(super) known: ProducerMap<History>,
}

impl Producers {
    pub(crate) fn is_empty(&self) -> bool {
        self.known.len() == 0
    }

    pub(crate) fn len(&self) -> usize {
        self.known.len()
    }

    pub(crate) fn knows(&self, id: ProducerId) -> bool {
        self.known.get(id).is_some()
    }

    /// The stored batch that this one repeats, or `None` if it comes next. As in Kafka, an unknown
    /// producer may begin at any sequence: its topic may have been deleted and created again.
    pub(crate) fn check(
        &self,
        sent: Producer,
        records: i32,
    ) -> Result<Option<Stored>, SequenceError> {
        let (id, found) = (sent.id, sent.base_sequence);
        let history = self.known.get(id).map(|history| &history.batches);
        let Some((batches, last)) = history.and_then(|all| Some((all, all.last()?))) else {
            return Ok(None);
        };
        if sent.epoch < last.epoch {
            return Err(SequenceError::StaleEpoch {
                id,
                current: last.epoch,
                found: sent.epoch,
            });
        }
        let same = |old: &&Stored| {
            (old.epoch, old.base_sequence, old.records) == (sent.epoch, found, records)
        };
        if let Some(original) = batches.iter().rev().take(WINDOW).find(same) {
            return Ok(Some(*original));
        }
        let expected = if sent.epoch == last.epoch {
            sequence_after(last.base_sequence, last.records)
        } else {
            0
        };
        if found == expected {
            Ok(None)
        } else {
            Err(SequenceError::OutOfOrder {
                id,
                expected,
                found,
            })
        }
    }

    /// Notes a batch at the end of the log.
    #[inline]
    pub(crate) fn record(&mut self, batch: &Batch<'_>, now: Timestamp) {
        if let Some(producer) = batch.producer() {
            let stored = Stored {
                first: batch.base_offset(),
                timestamp: batch.max_timestamp(),
                records: batch.last_offset_delta().saturating_add(1),
                base_sequence: producer.base_sequence,
                epoch: producer.epoch,
            };
            self.push(producer.id, stored, now);
        }
    }

    fn push(&mut self, id: ProducerId, stored: Stored, now: Timestamp) {
        if self.len() >= MAX_PRODUCERS && !self.knows(id) {
            self.evict_oldest(MAX_PRODUCERS / 10);
        }
        let history = self.known.get_or_default(id);
        if history.batches.len() >= HISTORY {
            history.batches.remove(0);
            history.overflowed = true;
        }
        // Most ids of a client that makes many write only once.
        history.batches.reserve_exact(1);
        history.batches.push(stored);
        history.heard = now;
    }

    /// Drops the producers that were silent for `expiry`, and says when the next will have been.
    pub(crate) fn expire(&mut self, expiry: Duration, now: Timestamp) -> Option<Timestamp> {
        self.known.retain(|_, history| history.heard + expiry > now);
        let all = self.known.iter();
        all.map(|(_, history)| history.heard + expiry).min()
    }

    /// The state that a log ending at `end` would have, as far as the histories reach back.
    pub(crate) fn before(&self, end: Offset) -> Self {
        let is_earlier = |batch: &Stored| batch.end() <= end;
        let mut earlier = self.clone();
        (earlier.known).retain(|_, history| history.batches.iter().any(is_earlier));
        for (id, history) in self.known.iter() {
            if earlier.knows(id) && !history.batches.iter().all(is_earlier) {
                earlier.known.get_or_default(id).batches.retain(is_earlier);
            }
        }
        earlier
    }

    /// Whether [`before`](Self::before) leaves every producer its whole window.
    pub(crate) fn reaches_back_to(&self, end: Offset) -> bool {
        self.known.iter().all(|(_, history)| {
            let kept = history
                .batches
                .iter()
                .filter(|batch| batch.end() <= end)
                .count();
            !history.overflowed || kept >= WINDOW.min(history.batches.len())
        })
    }

    /// Drops the `count` producers that have been silent for longest. It walks them all, so drop
    /// many at once.
    pub(crate) fn evict_oldest(&mut self, count: usize) {
        let all = self.known.iter();
        let mut ages: Vec<_> = all.map(|(id, history)| (history.heard, id)).collect();
        if let Some(last) = count.min(ages.len()).checked_sub(1) {
            let youngest_to_go = *ages.select_nth_unstable(last).1;
            (self.known).retain(|id, history| (history.heard, id) > youngest_to_go);
        }
    }
}
