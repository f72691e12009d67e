//! What a log remembers of idempotent producers, to recognise retries and gaps.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::batch::{Batch, Producer, sequence_after};
use crate::{Offset, ProducerId, SequenceError, Timestamp};

/// A client keeps at most this many batches unanswered, so no older one is ever retried.
const WINDOW: usize = 5;
/// Twice the window, so that a failover which cuts every unanswered batch leaves a whole window,
/// and the log need not be read to find it.
const HISTORY: usize = 2 * WINDOW;
/// Per log. Beyond it the least recently heard expire early, which bounds memory at about 50 MB.
const MAX_PRODUCERS: usize = 100_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Stored {
    pub(crate) first: Offset,
    pub(crate) timestamp: Timestamp,
    records: i32,
    base_sequence: i32,
    epoch: i16,
}

impl Stored {
    pub(crate) fn end(&self) -> Offset {
        self.first + i64::from(self.records)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
struct History {
    /// Oldest first.
    batches: VecDeque<Stored>,
    /// Whether older batches have dropped out of it.
    overflowed: bool,
    /// By the log's clock: a client's own timestamps may be backdated.
    heard: Timestamp,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Producers {
    known: BTreeMap<ProducerId, History>,
    /// The greatest id whose history was dropped. Ids are handed out in rising order, so an unknown
    /// one above it has never written here.
    forgotten: Option<ProducerId>,
}

impl Producers {
    /// For a log that has lost track of who wrote before its start.
    pub(crate) fn forget_strangers(&mut self) {
        self.forgotten = Some(ProducerId(i64::MAX));
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.known.is_empty()
    }

    /// The stored batch that this one repeats, or `None` if it comes next.
    pub(crate) fn check(
        &self,
        sent: Producer,
        records: i32,
    ) -> Result<Option<Stored>, SequenceError> {
        let (id, found) = (sent.id, sent.base_sequence);
        let history = self.known.get(&id).map(|history| &history.batches);
        let Some((batches, last)) = history.and_then(|all| Some((all, all.back()?))) else {
            return if found == 0 || Some(id) <= self.forgotten {
                Ok(None)
            } else {
                Err(SequenceError::UnknownProducer { id, found })
            };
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
        if self.known.len() >= MAX_PRODUCERS && !self.known.contains_key(&id) {
            self.shed();
        }
        let history = self.known.entry(id).or_insert_with(|| History {
            batches: VecDeque::with_capacity(HISTORY),
            overflowed: false,
            heard: now,
        });
        if history.batches.len() >= HISTORY {
            history.batches.pop_front();
            history.overflowed = true;
        }
        history.batches.push_back(stored);
        history.heard = now;
    }

    /// Drops the producers that were silent for `expiry`, and says when the next will have been.
    pub(crate) fn expire(&mut self, expiry: Duration, now: Timestamp) -> Option<Timestamp> {
        self.forget(|_, history| history.heard + expiry <= now);
        self.known
            .values()
            .map(|history| history.heard + expiry)
            .min()
    }

    /// The state that a log ending at `end` would have, as far as the histories reach back.
    pub(crate) fn before(&self, end: Offset) -> Self {
        let mut earlier = self.clone();
        for history in earlier.known.values_mut() {
            history.batches.retain(|batch| batch.end() <= end);
        }
        earlier.forget(|_, history| history.batches.is_empty() && history.overflowed);
        earlier
            .known
            .retain(|_, history| !history.batches.is_empty());
        earlier
    }

    /// Whether [`before`](Self::before) leaves every producer its whole window.
    pub(crate) fn reaches_back_to(&self, end: Offset) -> bool {
        self.known.values().all(|history| {
            let kept = history
                .batches
                .iter()
                .filter(|batch| batch.end() <= end)
                .count();
            !history.overflowed || kept >= WINDOW.min(history.batches.len())
        })
    }

    /// A state replayed from an old snapshot must still know who has been forgotten since.
    pub(crate) fn inherit_forgotten(&mut self, newer: &Self) {
        self.forgotten = self.forgotten.max(newer.forgotten);
    }

    /// Drops a tenth at once, so that the sort is rare.
    fn shed(&mut self) {
        let mut ages: Vec<_> = self
            .known
            .iter()
            .map(|(&id, history)| (history.heard, id))
            .collect();
        let youngest_to_go = *ages.select_nth_unstable(MAX_PRODUCERS / 10).1;
        self.forget(|id, history| (history.heard, id) <= youngest_to_go);
    }

    fn forget(&mut self, goes: impl Fn(ProducerId, &History) -> bool) {
        self.known.retain(|&id, history| {
            let goes = goes(id, history);
            if goes {
                self.forgotten = self.forgotten.max(Some(id));
            }
            !goes
        });
    }
}
