//! How far a log has been compacted, and when.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::{Offset, Timestamp};

/// Rounds within this share of the tombstone retention count as one, which bounds their list.
const ROUNDS_PER_RETENTION: u32 = 16;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct CompactionProgress {
    /// No record is superseded by one below this, and none below it is aborted.
    pub(crate) cleaned: Offset,
    /// Every replica has cleaned this far.
    pub(crate) cleaned_by_all: Offset,
    /// Every replica has cleaned past the markers of the transactions that begin below this.
    pub(crate) ended_below: Offset,
    /// The lowest that the last round kept.
    pub(crate) first_tombstone: Option<Offset>,
    /// Oldest first. The last ends at `cleaned`.
    rounds: Vec<Rounds>,
}

/// Some rounds that were close in time.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
struct Rounds {
    end: Offset,
    first: Timestamp,
    last: Timestamp,
}

impl CompactionProgress {
    pub(crate) fn note_round(
        &mut self,
        cleaned: Offset,
        first_tombstone: Option<Offset>,
        retention: Duration,
        now: Timestamp,
    ) {
        self.first_tombstone = first_tombstone;
        if cleaned <= self.cleaned {
            return;
        }
        self.cleaned = cleaned;
        let expired = self.expired_rounds(retention, now);
        self.rounds.drain(..expired.saturating_sub(1));
        match self.rounds.last_mut() {
            Some(latest) if now < latest.first + retention / ROUNDS_PER_RETENTION => {
                (latest.end, latest.last) = (cleaned, latest.last.max(now));
            }
            latest => {
                // The clock may have been set back.
                let now = latest.map_or(now, |latest| latest.last.max(now));
                self.rounds.push(Rounds {
                    end: cleaned,
                    first: now,
                    last: now,
                });
            }
        }
    }

    /// The records below this were cleaned at least `retention` ago.
    pub(crate) fn cleaned_before(&self, retention: Duration, now: Timestamp) -> Offset {
        let expired = &self.rounds[..self.expired_rounds(retention, now)];
        expired.last().map_or(Offset(0), |rounds| rounds.end)
    }

    /// When a record was first cleaned, or a little later.
    pub(crate) fn cleaned_at(&self, offset: Offset) -> Timestamp {
        let rounds = self.rounds.iter().find(|rounds| offset < rounds.end);
        rounds.map_or(Timestamp(i64::MAX), |rounds| rounds.last)
    }

    /// Counts the records from `offset` on as dirty again.
    pub(crate) fn rewind(&mut self, offset: Offset) {
        self.cleaned = self.cleaned.min(offset);
        self.first_tombstone.take_if(|first| *first >= offset);
        if let Some(place) = self.rounds.iter().position(|rounds| rounds.end >= offset) {
            self.rounds.truncate(place + 1);
            self.rounds[place].end = offset;
        }
    }

    /// For a log that was cut, and will give the offsets from `end` on to other records.
    pub(crate) fn truncate(&mut self, end: Offset) {
        self.rewind(end);
        if end < self.cleaned_by_all {
            (self.cleaned_by_all, self.ended_below) = (end, Offset(0));
        }
    }

    fn expired_rounds(&self, retention: Duration, now: Timestamp) -> usize {
        (self.rounds).partition_point(|rounds| rounds.last + retention <= now)
    }
}
