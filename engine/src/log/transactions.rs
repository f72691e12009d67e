//! What a log says of its producers and their transactions.

use std::ops::Range;

use super::state::Log;
use crate::{AbortedTransaction, Offset, OpenTransaction, ProducerId, ProducerState};

impl Log {
    /// Below this every transaction has its marker, and that marker is below the high watermark.
    #[inline]
    pub fn last_stable_offset(&self) -> Offset {
        let (start, high_watermark) = (self.segments.start, self.segments.high_watermark);
        let first_open = self.segments.producers.first_open();
        first_open.map_or(high_watermark, |first| first.min(high_watermark).max(start))
    }

    /// The aborted transactions that have batches or their marker among these offsets.
    pub fn aborted_in(&self, offsets: Range<Offset>) -> impl Iterator<Item = AbortedTransaction> {
        self.segments
            .producers
            .aborted_in(offsets.start, offsets.end)
    }

    pub fn open_transactions(&self) -> impl Iterator<Item = OpenTransaction> {
        self.segments.producers.open_transactions()
    }

    /// Forgets the open transactions that have no record left. A follower must: its leader may have
    /// been copied from after those records, and would then never end them.
    #[inline]
    pub fn forget_deleted_transactions(&mut self) {
        let start = self.segments.start;
        self.segments.producers.forget_transactions_before(start);
    }

    pub fn producer(&self, id: ProducerId) -> Option<ProducerState> {
        self.segments.producers.state(id)
    }

    pub fn producers(&self) -> impl Iterator<Item = ProducerState> {
        self.segments.producers.states()
    }

    /// The end, short of any batch that [asks for a sync](crate::batch::request_sync) and has not
    /// had it, and of any large one that is not in the page cache yet.
    #[inline]
    pub fn stored_offset(&self) -> Offset {
        // The first batch of a rebuilt replica may begin below what counts as synced.
        let written = self.segments.written_end().max(self.syncer.synced());
        (self.syncer.first_request(&self.segments)).map_or(written, |first| first.min(written))
    }
}
