//! The transactions in a log: which are open, and which were aborted.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::batch::Outcome;
use crate::{Offset, ProducerId, ProducerIdAndEpoch};

/// A transaction that has batches in a log, and no marker yet.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct OpenTransaction {
    /// As of its first batch.
    pub producer: ProducerIdAndEpoch,
    pub first: Offset,
}

/// A reader of committed records skips this producer's batches from `first` to `marker`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct AbortedTransaction {
    pub producer: ProducerId,
    pub first: Offset,
    pub marker: Offset,
    /// No transaction with a later marker begins before this.
    bound: Offset,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Transactions {
    open: BTreeMap<ProducerId, OpenTransaction>,
    open_firsts: BTreeSet<Offset>,
    /// Those whose marker is not below the high watermark, so that a truncation may reopen them.
    /// Each with its marker's offset, in that order.
    closing: VecDeque<(OpenTransaction, Offset)>,
    /// Transactions with a marker before this have left `closing`.
    settled_until: Offset,
    /// In the order of their markers, back to the log's start.
    aborted: Arc<Vec<AbortedTransaction>>,
}

impl Transactions {
    #[inline]
    pub(super) fn open(&self, producer: ProducerId) -> Option<OpenTransaction> {
        self.open.get(&producer).copied()
    }

    pub(super) fn all_open(&self) -> impl Iterator<Item = OpenTransaction> {
        self.open.values().copied()
    }

    /// Where the earliest transaction begins whose outcome could still change.
    #[inline]
    pub(super) fn first_unstable(&self) -> Option<Offset> {
        let closing = self
            .closing
            .iter()
            .map(|(transaction, _)| transaction.first);
        closing.chain(self.open_firsts.first().copied()).min()
    }

    /// Those that have batches or their marker in `from..until`.
    pub(super) fn aborted_in(
        &self,
        from: Offset,
        until: Offset,
    ) -> impl Iterator<Item = AbortedTransaction> {
        let later = &self.aborted[self.aborted.partition_point(|it| it.marker < from)..];
        let count = later.partition_point(|it| it.bound < until) + 1;
        later
            .iter()
            .take(count)
            .filter(move |it| it.first < until)
            .copied()
    }

    pub(super) fn note_batch(&mut self, transaction: OpenTransaction) {
        self.open.entry(transaction.producer.id).or_insert_with(|| {
            self.open_firsts.insert(transaction.first);
            transaction
        });
    }

    pub(super) fn note_marker(
        &mut self,
        producer: ProducerId,
        outcome: Option<Outcome>,
        marker: Offset,
    ) {
        let Some(transaction @ OpenTransaction { first, .. }) = self.open.remove(&producer) else {
            return;
        };
        self.open_firsts.remove(&first);
        self.closing.push_back((transaction, marker));
        if outcome == Some(Outcome::Abort) {
            let bound = self.open_firsts.first().copied().unwrap_or(marker + 1);
            Arc::make_mut(&mut self.aborted).push(AbortedTransaction {
                producer,
                first,
                marker,
                bound,
            });
        }
    }

    #[inline]
    pub(super) fn settle(&mut self, high_watermark: Offset) {
        while let Some((_, marker)) = self
            .closing
            .pop_front_if(|(_, marker)| *marker < high_watermark)
        {
            self.settled_until = marker + 1;
        }
    }

    /// Drops the open transactions that begin before `start`, if `is_deleted` says so.
    #[inline]
    pub(super) fn forget_open(&mut self, start: Offset, is_deleted: impl Fn(ProducerId) -> bool) {
        if self.open_firsts.first().is_some_and(|&first| first < start) {
            let deleted = (self.open).extract_if(.., |&id, it| it.first < start && is_deleted(id));
            for (_, transaction) in deleted {
                self.open_firsts.remove(&transaction.first);
            }
        }
    }

    pub(super) fn forget_aborted_before(&mut self, start: Offset) {
        if let count @ 1.. = self.aborted.partition_point(|it| it.marker < start) {
            self.aborted = Arc::new(self.aborted[count..].to_vec());
        }
    }

    /// Whether [`before`](Self::before) reopens every transaction that was open at `end`.
    pub(super) fn reaches_back_to(&self, end: Offset) -> bool {
        self.settled_until <= end
    }

    /// The state that a log ending at `end` would have.
    pub(super) fn before(&self, end: Offset) -> Self {
        let mut earlier = Self {
            settled_until: self.settled_until.min(end),
            ..Self::default()
        };
        let all = self
            .closing
            .iter()
            .copied()
            .chain(self.all_open().map(|it| (it, Offset::MAX)));
        for (transaction, marker) in all.filter(|(it, _)| it.first < end) {
            match marker < end {
                true => earlier.closing.push_back((transaction, marker)),
                false => earlier.note_batch(transaction),
            }
        }
        earlier.take_aborted(self, end);
        earlier
    }

    /// Replaces the list of aborted transactions with what `later` has before `end`.
    pub(super) fn take_aborted(&mut self, later: &Self, end: Offset) {
        self.aborted = match later.aborted.partition_point(|it| it.marker < end) {
            count if count == later.aborted.len() => later.aborted.clone(),
            count => Arc::new(later.aborted[..count].to_vec()),
        };
    }
}
