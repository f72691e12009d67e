//! Which leader epoch wrote which offsets.
#![cfg_attr(not(test), deny(clippy::disallowed_methods, clippy::disallowed_types))]

use serde::{Deserialize, Serialize};

use crate::{Flaw, LeaderEpoch, Offset};

/// Each epoch with its first offset. Both strictly increase; an epoch begins with its first batch.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Epochs(Vec<(LeaderEpoch, Offset)>);

impl Epochs {
    #[inline]
    pub(crate) fn last(&self) -> Option<LeaderEpoch> {
        self.0.last().map(|&(epoch, _)| epoch)
    }

    /// Notes a batch at the end of the log.
    #[inline]
    pub(crate) fn record(&mut self, epoch: LeaderEpoch, base: Offset) {
        if self.last() < Some(epoch) {
            self.truncate(base);
            self.0.push((epoch, base));
        }
    }

    pub(crate) fn at(&self, offset: Offset) -> Option<LeaderEpoch> {
        let after = self.0.partition_point(|&(_, first)| first <= offset);
        after.checked_sub(1).map(|index| self.0[index].0)
    }

    /// Where the first epoch after that of `offset` begins.
    pub(crate) fn next_start(&self, offset: Offset) -> Option<Offset> {
        let after = self.0.partition_point(|&(_, first)| first <= offset);
        self.0.get(after).map(|&(_, first)| first)
    }

    /// Renumbers the epoch that begins at `offset`, if there is one and the order allows it.
    pub(crate) fn relabel(&mut self, offset: Offset, epoch: LeaderEpoch) -> bool {
        let Some(place) = self.0.iter().position(|&(_, first)| first == offset) else {
            return false;
        };
        let fits = self.0[..place]
            .last()
            .is_none_or(|&(before, _)| before <= epoch)
            && self
                .0
                .get(place + 1)
                .is_none_or(|&(after, _)| epoch <= after);
        if fits {
            self.0[place].0 = epoch;
            self.0.dedup_by_key(|&mut (epoch, _)| epoch);
        }
        fits
    }

    pub(crate) fn end_of(
        &self,
        epoch: LeaderEpoch,
        log_end: Offset,
    ) -> Option<(LeaderEpoch, Offset)> {
        self.last()?;
        let after = self.0.partition_point(|&(known, _)| known <= epoch);
        let found = after.checked_sub(1).map_or(epoch, |index| self.0[index].0);
        Some((
            found,
            self.0.get(after).map_or(log_end, |&(_, first)| first),
        ))
    }

    /// A batch's CRC leaves out its epoch, so a stored one is held against this history.
    pub(crate) fn confirm(&self, found: LeaderEpoch, base: Offset) -> Result<(), Flaw> {
        match self.at(base) {
            Some(expected) if expected != found => Err(Flaw::Epoch { expected, found }),
            _ => Ok(()),
        }
    }

    /// Forgets the epochs that begin at or after `end`.
    pub(crate) fn truncate(&mut self, end: Offset) {
        self.0
            .truncate(self.0.partition_point(|&(_, first)| first < end));
    }

    /// Forgets old epochs, but not that of the record before `start`: a replica that ends there is
    /// compared by it.
    pub(crate) fn forget_before(&mut self, start: Offset) {
        let earlier = self.0.partition_point(|&(_, first)| first < start);
        self.0.drain(..earlier.saturating_sub(1));
    }

    pub(crate) fn before(&self, end: Offset) -> Self {
        let mut earlier = self.clone();
        earlier.truncate(end);
        earlier
    }
}

/// Epochs never fall along a log.
#[inline]
pub(crate) fn check_order(last: Option<LeaderEpoch>, found: LeaderEpoch) -> Result<(), Flaw> {
    match last {
        Some(expected) if found < expected => Err(Flaw::Epoch { expected, found }),
        _ => Ok(()),
    }
}
