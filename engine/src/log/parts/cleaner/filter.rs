//! What a round keeps of each batch.

use std::collections::BTreeMap;

use super::key_map::KeyMap;
use crate::batch::{Batch, BatchError, Record};
use crate::producers::Producers;
use crate::{Offset, ProducerId};

#[derive(Debug)]
pub struct Filter {
    keys: KeyMap,
    /// As of the round's start.
    producers: Producers,
    /// Tombstones below this have done their work on every replica, and readers have had their time.
    tombstones_below: Offset,
    /// Likewise for the markers of transactions that have no batch left.
    markers_below: Offset,
    /// Every replica has cleaned past the markers of the transactions that begin below this.
    ended_below: Offset,
    cleaned_by_all: Offset,
    pub seen: Seen,
    scratch: Vec<u8>,
    rebuilt: Vec<u8>,
}

/// What the batches so far have shown.
#[derive(Clone, Debug, Default)]
pub struct Seen {
    /// The producers with a transactional batch since their last marker, and where the first is.
    in_transaction: BTreeMap<ProducerId, Offset>,
    /// The next round's `ended_below`, once this one has passed `cleaned_by_all`.
    ended_below: Option<Offset>,
    /// The first that is kept.
    pub first_tombstone: Option<Offset>,
}

pub enum Verdict<'a> {
    Keep,
    /// With a batch of the same offsets and fewer records, perhaps none.
    Replace(&'a [u8]),
    /// It becomes part of a gap.
    Remove,
}

impl Filter {
    pub fn new(
        producers: Producers,
        tombstones_below: Offset,
        markers_below: Offset,
        ended_below: Offset,
        cleaned_by_all: Offset,
    ) -> Self {
        Self {
            keys: KeyMap::default(),
            producers,
            tombstones_below,
            markers_below,
            ended_below,
            cleaned_by_all,
            seen: Seen::default(),
            scratch: Vec::new(),
            rebuilt: Vec::new(),
        }
    }

    /// Notes the keys of a dirty batch. Returns the memory that all keys take.
    pub fn map_keys(&mut self, batch: &Batch<'_>) -> Result<u64, BatchError> {
        if !batch.is_control() && !self.is_aborted(batch) {
            for record in batch.records(&mut self.scratch)? {
                if let Record {
                    key: Some(key),
                    offset,
                    ..
                } = record?
                {
                    self.keys.insert(key, offset);
                }
            }
        }
        Ok(self.keys.bytes())
    }

    /// Call it for each batch in turn, from the log's start.
    pub fn judge(&mut self, batch: &Batch<'_>) -> Result<Verdict<'_>, BatchError> {
        let (base, id) = (
            batch.base_offset(),
            batch.producer().map(|producer| producer.id),
        );
        if base >= self.cleaned_by_all {
            self.seen.ended_below = Some(self.ended_below(base));
        }
        let is_remembered = self.is_remembered(batch);
        if let Some(id) = id.filter(|_| batch.is_control()) {
            let has_batches = self.seen.in_transaction.remove(&id).is_some();
            let stays = has_batches || is_remembered || base >= self.markers_below;
            return Ok(if stays {
                Verdict::Keep
            } else {
                Verdict::Remove
            });
        }
        let begins = (id.filter(|_| batch.is_transactional()))
            .is_some_and(|id| *self.seen.in_transaction.entry(id).or_insert(base) == base);
        // An unclean election can lose the marker. The new leader must then see the transaction as
        // open, or it would never end on a replica that has all its batches.
        let keeps_header = is_remembered || (begins && base >= self.ended_below);

        let is_aborted = self.is_aborted(batch);
        let keeps = |record: &Record<'_>| match record.key {
            _ if is_aborted => false,
            // It was written before the log was compacted, and nothing can supersede it.
            None => true,
            Some(key) if self.keys.is_superseded(key, record.offset) => false,
            Some(_) if record.value.is_some() => true,
            Some(_) if record.offset < self.tombstones_below => false,
            Some(_) => {
                self.seen.first_tombstone.get_or_insert(record.offset);
                true
            }
        };
        Ok(
            match batch.retain(keeps, &mut self.scratch, &mut self.rebuilt)? {
                0 if !keeps_header && !batch.is_gap() => Verdict::Remove,
                kept if kept == batch.record_count() => Verdict::Keep,
                _ => Verdict::Replace(&self.rebuilt),
            },
        )
    }

    /// For the next round, once the batches below `end` have been judged. A round meets a
    /// transaction's first batch before it knows where the marker is.
    pub fn ended_below(&self, end: Offset) -> Offset {
        let open = self.seen.in_transaction.values().copied();
        (self.seen.ended_below)
            .unwrap_or_else(|| open.fold(end.min(self.cleaned_by_all), Offset::min))
    }

    /// A replica that is built from this log must learn from it each producer's last marker, and
    /// the batches that it could still retry.
    fn is_remembered(&self, batch: &Batch<'_>) -> bool {
        let (base, span) = (
            batch.base_offset(),
            batch.last_offset_delta().saturating_add(1),
        );
        batch.producer().is_some_and(|producer| match batch.is_control() {
            true => (self.producers.state(producer.id)).is_some_and(|it| it.last_marker == Some(base)),
            false => matches!(self.producers.check(producer, span, true), Ok(Some(it)) if it.first == base),
        })
    }

    fn is_aborted(&self, batch: &Batch<'_>) -> bool {
        let mut aborted = self
            .producers
            .aborted_in(batch.base_offset(), batch.end_offset());
        let producer = batch.producer().filter(|_| batch.is_transactional());
        producer.is_some_and(|producer| aborted.any(|it| it.producer == producer.id))
    }
}
