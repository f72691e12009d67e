//! The audit of one partition.

use std::ops::Range;

use super::cleanup::Allowed;
use super::ranges::Ranges;
use super::seen::SeenSequences;
use crate::results::{Acks, Audit};

/// What one producer was told about its records for one partition.
#[derive(Clone, Debug, Default)]
pub(crate) struct SendOutcomes {
    /// Sequences below this were sent. Those in neither set below were acknowledged.
    pub sent: u64,
    pub refused: Ranges,
    pub unknown: Ranges,
    /// Stretches in which a retry may have landed behind later records.
    pub shuffled: Ranges,
    /// Sequences below this were sent in the warm-up.
    pub measured_from: u64,
    /// If keys repeat: after how many sequences.
    pub key_period: Option<u64>,
    pub transactions: Vec<TransactionPart>,
}

/// The records of one transaction in one partition.
#[derive(Clone, Debug)]
pub(crate) struct TransactionPart {
    /// As its producer counts them.
    pub transaction: u64,
    pub sequences: Range<u64>,
}

/// What can account for offsets that are no longer in the log.
#[derive(Clone, Copy, Debug)]
pub(super) struct Removal<'a> {
    pub allowed: Allowed,
    /// Every offset that was acknowledged, if that is known. Others held duplicates, or records of
    /// other writers, so their removal accounts for none of the run's.
    pub acked_offsets: Option<&'a Ranges>,
}

impl Removal<'_> {
    fn offsets(&self, pass: &SeenSequences) -> Ranges {
        let removed = match self.allowed {
            Allowed {
                compaction: true, ..
            } => pass.skipped.or(&pass.holes),
            Allowed {
                retention: true, ..
            } => pass.skipped.clone(),
            _ => Ranges::default(),
        };
        match self.acked_offsets {
            Some(acked) => removed.and(acked),
            None => removed,
        }
    }
}

/// The audit of one partition.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct PartitionAudit {
    pub audit: Audit,
    /// Records sent after the warm-up that reached the log and were not lost.
    pub arrived: u64,
}

/// Audits a partition, given each producer's outcomes.
///
/// `last` is the latest pass over the log, and decides. `earlier` is the live pass, if the log
/// was read again. It vouches only for what retention or compaction has removed since.
pub(super) fn examine(
    acks: Acks,
    producers: &[SendOutcomes],
    last: &SeenSequences,
    earlier: Option<&SeenSequences>,
    removal: Removal<'_>,
) -> PartitionAudit {
    let mut audit = Audit::default();
    // Promised and not in the log: read earlier and then perhaps removed, perhaps removed
    // unread, or neither.
    let (mut retired, mut skipped, mut missing) = (0, 0, 0);
    let (mut measured, mut measured_missing) = (0, 0);

    for (producer, outcomes) in producers.iter().enumerate() {
        let sent = Ranges::of(0..outcomes.sent);
        let promised = sent.minus(&outcomes.refused).minus(&outcomes.unknown);
        let seen = &last.producers[producer];
        let superseded = match outcomes.key_period.filter(|_| removal.allowed.compaction) {
            // A retry that landed late supersedes a record with a higher sequence.
            Some(period) => {
                Ranges::of(0..seen.sequences.end().saturating_sub(period)).or(&outcomes.shuffled)
            }
            None => Ranges::default(),
        };
        let mut gaps = seen.maybe_skipped(&outcomes.shuffled);
        if !removal.allowed.retention || last.skipped.is_empty() {
            gaps = gaps.and(&superseded);
        }
        let read_earlier = match earlier {
            Some(earlier) => earlier.producers[producer].sequences.and(&gaps),
            None => Ranges::default(),
        };
        let read = seen.sequences.or(&read_earlier);
        let absent = promised.minus(&seen.sequences);
        let unexplained = absent.minus(&gaps);

        audit.sent += outcomes.sent;
        audit.acked += promised.count();
        audit.refused += outcomes.refused.count();
        audit.unknown += outcomes.unknown.count();
        audit.read += read.and(&sent).count();
        audit.corrupt += read.minus(&sent).count();
        audit.phantom += read.and(&outcomes.refused).count();
        retired += absent.and(&read_earlier).count();
        let never_read = absent.and(&gaps).minus(&read_earlier);
        skipped += never_read.count();
        audit.compacted += never_read.and(&superseded).count();
        missing += unexplained.count();

        let window = Ranges::of(outcomes.measured_from..outcomes.sent);
        measured += window.count();
        measured_missing += unexplained.and(&window).count();
    }

    // Removal explains no more records than the offsets that it removed.
    let removed = removal.offsets(last);
    let removed_unread = earlier.map_or(removed.count(), |earlier| {
        let unread =
            (earlier.skipped.or(&earlier.holes)).or(&Ranges::of(earlier.position..u64::MAX));
        removed.and(&unread).count()
    });
    let explained = skipped.min(removed_unread);
    audit.compacted = audit.compacted.min(explained);
    audit.expired = explained - audit.compacted;
    let vanished = retired.saturating_sub(removed.count() - explained);
    let overflow = vanished + skipped - explained;
    audit.read -= vanished;
    match last.reached_end {
        true => audit.lost = missing + overflow,
        false => audit.unavailable = missing + overflow,
    }

    // Where the last pass could not see the whole log, the earlier one may have seen more.
    let is_partial = last.saw_removal() || !last.reached_end;
    let other = earlier.filter(|_| is_partial).unwrap_or(last);
    audit.duplicated = last.duplicated.max(other.duplicated);
    audit.reordered = last.reordered.max(other.reordered);
    audit.corrupt += last.corrupt.max(earlier.map_or(0, |pass| pass.corrupt));
    if acks == Acks::Zero {
        audit.acked = 0;
    }
    let arrived = measured.saturating_sub(measured_missing + overflow);
    PartitionAudit { audit, arrived }
}

/// The audit of a partition that several subscriptions read: the worst that any of them found.
pub(super) fn worst(a: PartitionAudit, b: PartitionAudit) -> PartitionAudit {
    let gone = |f: &PartitionAudit| (f.audit.lost, f.audit.unavailable, f.audit.expired);
    let mut worst = if gone(&b) > gone(&a) { b } else { a };
    worst.audit.duplicated = a.audit.duplicated.max(b.audit.duplicated);
    worst.audit.reordered = a.audit.reordered.max(b.audit.reordered);
    worst.audit.corrupt = a.audit.corrupt.max(b.audit.corrupt);
    worst.audit.phantom = a.audit.phantom.max(b.audit.phantom);
    worst
}
