//! What a log remembers of idempotent producers, to recognise retries and gaps.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::map::ProducerMap;
use super::transactions::{AbortedTransaction, OpenTransaction, Transactions};
use crate::batch::{Batch, Outcome, Producer, sequence_after};
use crate::{LeaderEpoch, Offset, ProducerId, SequenceError, Timestamp};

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
    /// Its offset and coordinator epoch.
    pub(super) last_marker: Option<(Offset, LeaderEpoch)>,
    /// The first offset and the marker of its latest committed transaction.
    pub(super) last_commit: Option<(Offset, Offset)>,
}

/// What a log knows of one producer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct ProducerState {
    pub id: ProducerId,
    pub epoch: i16,
    /// `None` if it has sent nothing in this epoch.
    pub last_sequence: Option<i32>,
    pub last_timestamp: Timestamp,
    pub last_marker: Option<Offset>,
    /// Of its last marker.
    pub coordinator_epoch: Option<LeaderEpoch>,
    pub transaction: Option<OpenTransaction>,
    /// Where its latest committed transaction began.
    pub last_commit: Option<Offset>,
}

/// A clone is cheap, since every roll and every checkpoint takes one.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Producers {
    pub(super) known: ProducerMap<History>,
    pub(super) transactions: Transactions,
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

    pub(crate) fn state(&self, id: ProducerId) -> Option<ProducerState> {
        let history = self.known.get(id)?;
        let last = history.batches.last()?;
        Some(ProducerState {
            id,
            epoch: last.epoch,
            last_sequence: (last.base_sequence >= 0)
                .then(|| sequence_after(last.base_sequence, last.records - 1)),
            last_timestamp: match history.last_marker {
                Some((marker, _)) if marker > last.first => history.heard,
                _ => last.timestamp,
            },
            last_marker: history.last_marker.map(|(offset, _)| offset),
            coordinator_epoch: history.last_marker.map(|(_, epoch)| epoch),
            transaction: self.transactions.open(id),
            last_commit: history.last_commit.map(|(first, _)| first),
        })
    }

    pub(crate) fn states(&self) -> impl Iterator<Item = ProducerState> {
        self.known.iter().filter_map(|(id, _)| self.state(id))
    }

    pub(crate) fn open_transactions(&self) -> impl Iterator<Item = OpenTransaction> {
        self.transactions.all_open()
    }

    /// Where the earliest transaction begins that is open, or whose marker is not committed.
    #[inline]
    pub(crate) fn first_open(&self) -> Option<Offset> {
        self.transactions.first_unstable()
    }

    pub(crate) fn aborted_in(
        &self,
        from: Offset,
        until: Offset,
    ) -> impl Iterator<Item = AbortedTransaction> {
        self.transactions.aborted_in(from, until)
    }

    #[inline]
    pub(crate) fn note_high_watermark(&mut self, high_watermark: Offset) {
        self.transactions.settle(high_watermark);
    }

    pub(crate) fn note_start(&mut self, start: Offset) {
        self.transactions.forget_aborted_before(start);
    }

    #[inline]
    pub(crate) fn forget_transactions_before(&mut self, start: Offset) {
        // The history lacks batches without a sequence, so nothing is known of such a producer's last.
        let is_deleted = |last: &Stored| last.base_sequence >= 0 && last.end() <= start;
        self.transactions.forget_open(start, |id| {
            let last = self.known.get(id).and_then(|it| it.batches.last());
            last.is_some_and(is_deleted)
        });
    }

    /// For the copy that is stored with each segment. The checkpoint alone lists aborted transactions.
    pub(crate) fn without_aborted(&self) -> Self {
        let mut copy = self.clone();
        copy.note_start(Offset::MAX);
        copy
    }

    /// Completes a state that was replayed from such a copy up to `end`.
    pub(crate) fn inherit_aborted(&mut self, later: &Self, end: Offset) {
        self.transactions.take_aborted(&later.transactions, end);
    }

    /// The stored batch that this one repeats, or `None` if it comes next. As in Kafka, an unknown
    /// producer may begin at any sequence: its topic may have been deleted and created again.
    pub(crate) fn check(
        &self,
        sent: Producer,
        records: i32,
        is_transactional: bool,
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
        if found < 0 {
            return Ok(None);
        }
        let same = |old: &&Stored| {
            (old.epoch, old.base_sequence, old.records) == (sent.epoch, found, records)
        };
        if let Some(original) = batches.iter().rev().take(WINDOW).find(same) {
            return Ok(Some(*original));
        }
        if !is_transactional && self.transactions.open(id).is_some() {
            return Err(SequenceError::InTransaction { id });
        }
        let expected = if sent.epoch == last.epoch && last.base_sequence >= 0 {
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
            if batch.is_transactional() {
                self.record_transactional(batch, producer);
            }
        }
    }

    fn record_transactional(&mut self, batch: &Batch<'_>, producer: Producer) {
        let first = batch.base_offset();
        if !batch.is_control() {
            let producer = producer.id_and_epoch();
            return self
                .transactions
                .note_batch(OpenTransaction { producer, first });
        }
        let (marker, open) = (batch.marker(), self.transactions.open(producer.id));
        (self.transactions).note_marker(producer.id, marker.map(|it| it.outcome), first);
        if let Some(marker) = marker {
            let history = self.known.get_or_default(producer.id);
            history.last_marker = Some((first, marker.coordinator_epoch));
            if let (Some(open), Outcome::Commit) = (open, marker.outcome) {
                history.last_commit = Some((open.first, first));
            }
        }
    }

    fn push(&mut self, id: ProducerId, stored: Stored, now: Timestamp) {
        if self.len() >= MAX_PRODUCERS && !self.knows(id) {
            self.evict_oldest(MAX_PRODUCERS / 10);
        }
        let history = self.known.get_or_default(id);
        history.heard = now;
        // A batch without a sequence matters only if it begins an epoch.
        if stored.base_sequence < 0
            && history
                .batches
                .last()
                .is_some_and(|last| last.epoch >= stored.epoch)
        {
            return;
        }
        if history.batches.len() >= HISTORY {
            history.batches.remove(0);
            history.overflowed = true;
        }
        // Most ids of a client that makes many write only once.
        history.batches.reserve_exact(1);
        history.batches.push(stored);
    }

    /// Drops the producers that were silent for `expiry`, and says when the next will have been.
    /// One with an open transaction stays.
    pub(crate) fn expire(&mut self, expiry: Duration, now: Timestamp) -> Option<Timestamp> {
        let is_busy = |id| self.transactions.open(id).is_some();
        (self.known).retain(|id, history| history.heard + expiry > now || is_busy(id));
        let ends = self.known.iter().map(|(_, history)| history.heard + expiry);
        ends.map(|end| if end > now { end } else { now + expiry })
            .min()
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
            // A coordinator that is fenced stays so. The marker before is not later than this.
            if earlier.knows(id)
                && let Some((offset, epoch)) = history.last_marker
                && offset >= end
            {
                let history = earlier.known.get_or_default(id);
                history.last_marker = Some((end - 1, epoch));
                history.last_commit.take_if(|(_, marker)| *marker >= end);
            }
        }
        earlier.transactions = self.transactions.before(end);
        earlier
    }

    /// Whether [`before`](Self::before) leaves every producer its whole window.
    pub(crate) fn reaches_back_to(&self, end: Offset) -> bool {
        self.transactions.reaches_back_to(end)
            && self.known.iter().all(|(_, history)| {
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
            let is_busy = |id| self.transactions.open(id).is_some();
            (self.known).retain(|id, history| (history.heard, id) > youngest_to_go || is_busy(id));
        }
    }
}
