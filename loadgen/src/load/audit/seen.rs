//! What one pass over a partition found.

use std::ops::Range;

use super::ranges::Ranges;

/// The run's records that a reader met in one partition. A healthy run takes one range for each
/// producer, however long it is.
#[derive(Clone, Debug, Default)]
pub(crate) struct SeenSequences {
    pub(super) producers: Vec<ProducerSequences>,
    /// Offsets that the log's start had passed when the reader came to them.
    pub(super) skipped: Ranges,
    /// Offsets within the log that hold no record, as compaction leaves them.
    pub(super) holes: Ranges,
    /// Whether the log's start passed any of the run's offsets, read or not.
    pub has_start_moved: bool,
    /// The size of what was read and is still in the log.
    pub retained_bytes: u64,
    /// The offset at which the reader stopped.
    pub position: u64,
    pub distinct: u64,
    pub duplicated: u64,
    pub reordered: u64,
    pub corrupt: u64,
    /// Whether the reader got to the end of the log, so that what it missed is gone.
    pub reached_end: bool,
}

#[derive(Clone, Debug, Default)]
pub(super) struct ProducerSequences {
    pub sequences: Ranges,
    /// Sequences between the last one seen before skipped offsets and the first one after.
    gaps: Ranges,
    is_in_gap: bool,
}

impl SeenSequences {
    pub fn new(producers: usize) -> Self {
        Self {
            producers: vec![ProducerSequences::default(); producers],
            ..Self::default()
        }
    }

    /// Whether earlier records of this producer would be passed over.
    #[inline]
    pub fn is_ahead(&self, producer: usize, sequence: u64) -> bool {
        sequence > self.producers[producer].sequences.end()
    }

    /// Notes a record, and says whether this is its first copy.
    #[inline]
    pub fn see(&mut self, producer: usize, sequence: u64) -> bool {
        let seen = &mut self.producers[producer];
        let expected = seen.sequences.end();
        if !seen.sequences.insert_one(sequence) {
            self.duplicated += 1;
            return false;
        }
        self.distinct += 1;
        if sequence < expected {
            self.reordered += 1;
        } else if seen.is_in_gap {
            // The bounds are included, so that the gap has a place even if it holds nothing.
            seen.gaps.insert(expected.saturating_sub(1)..sequence + 1);
            seen.is_in_gap = false;
        }
        true
    }

    /// Notes that the log now starts after these offsets.
    pub fn skip(&mut self, offsets: Range<u64>) {
        self.skipped.insert(offsets);
        (self.has_start_moved, self.retained_bytes) = (true, 0);
        self.begin_gap();
    }

    #[cold]
    pub fn skip_hole(&mut self, offsets: Range<u64>) {
        self.holes.insert(offsets);
        self.begin_gap();
    }

    /// Whether the audit needs the topic's settings to judge this pass.
    pub fn saw_removal(&self) -> bool {
        self.has_start_moved || !self.holes.is_empty()
    }

    /// Of the `expected` records, how many were neither read nor possibly at a removed offset.
    pub fn unplaced(&self, expected: u64) -> u64 {
        expected.saturating_sub(self.distinct + self.skipped.count())
    }

    fn begin_gap(&mut self) {
        for seen in &mut self.producers {
            seen.is_in_gap = true;
        }
    }
}

impl ProducerSequences {
    /// The sequences that may have been at skipped offsets. Within a run of `shuffled`, the log's
    /// order need not be the sequences' order, so a gap that touches one covers all of it.
    pub fn maybe_skipped(&self, shuffled: &Ranges) -> Ranges {
        let mut gaps = self.gaps.clone();
        if self.is_in_gap {
            gaps.insert(self.sequences.end().saturating_sub(1)..u64::MAX);
        }
        let mut widened = gaps.clone();
        for edge in gaps.runs().flat_map(|gap| [gap.start, gap.end - 1]) {
            widened.insert(shuffled.run_with(edge).unwrap_or_default());
        }
        widened
    }
}
