use std::ops::Range;

use super::cleanup::Allowed;
use super::partition::{self, Removal};
use super::*;
use crate::results::Acks;

enum Step {
    See(Range<u64>),
    Skip(Range<u64>),
}
use Step::{See, Skip};

fn pass(steps: &[Step]) -> SeenSequences {
    let mut seen = SeenSequences::new(1);
    for step in steps {
        match step {
            See(sequences) => sequences.clone().for_each(|sequence| {
                seen.see(0, sequence);
                seen.position += 1;
            }),
            Skip(offsets) => {
                seen.skip(offsets.clone());
                seen.position = offsets.end;
            }
        }
    }
    seen.reached_end = true;
    seen
}

/// With retention allowed, and the acknowledged offsets unknown.
fn examine(
    acks: Acks,
    producers: &[SendOutcomes],
    last: &SeenSequences,
    earlier: Option<&SeenSequences>,
) -> PartitionAudit {
    let allowed = Allowed {
        retention: true,
        compaction: false,
    };
    let removal = Removal {
        allowed,
        acked_offsets: None,
    };
    partition::examine(acks, producers, last, earlier, removal)
}

fn hundred() -> SendOutcomes {
    SendOutcomes {
        sent: 100,
        ..SendOutcomes::default()
    }
}

/// Read, lost, expired and unavailable.
fn fates(
    outcomes: SendOutcomes,
    last: &SeenSequences,
    earlier: Option<&SeenSequences>,
) -> [u64; 4] {
    let audit = examine(Acks::All, &[outcomes], last, earlier).audit;
    [audit.read, audit.lost, audit.expired, audit.unavailable]
}

#[test]
fn a_duplicate_does_not_hide_a_loss() {
    let found = pass(&[See(0..50), See(49..50), See(51..100)]);
    let audit = examine(Acks::All, &[hundred()], &found, None).audit;
    assert_eq!((audit.lost, audit.duplicated, audit.reordered), (1, 1, 0));
}

#[test]
fn only_acknowledged_records_can_be_lost_and_refused_ones_must_be_absent() {
    let outcomes = SendOutcomes {
        refused: Ranges::of(80..90),
        unknown: Ranges::of(90..100),
        ..hundred()
    };
    let audit = examine(
        Acks::All,
        &[outcomes],
        &pass(&[See(0..83), See(95..97)]),
        None,
    )
    .audit;
    assert_eq!((audit.acked, audit.refused, audit.unknown), (80, 10, 10));
    assert_eq!((audit.read, audit.lost, audit.phantom), (85, 0, 3));
}

#[test]
fn without_acks_every_sent_record_counts_and_only_those_found_arrived() {
    let outcomes = SendOutcomes {
        measured_from: 20,
        ..hundred()
    };
    let finding = examine(Acks::Zero, &[outcomes], &pass(&[See(5..90)]), None);
    assert_eq!((finding.audit.acked, finding.audit.lost), (0, 15));
    assert_eq!(finding.arrived, 70);
}

#[test]
fn a_record_that_was_read_and_is_gone_is_lost() {
    let (live, last) = (pass(&[See(0..100)]), pass(&[See(0..60), See(70..100)]));
    assert_eq!(fates(hundred(), &last, Some(&live)), [90, 10, 0, 0]);
}

#[test]
fn what_an_unfinished_pass_missed_is_unavailable() {
    let (live, mut last) = (pass(&[See(0..100)]), pass(&[]));
    last.reached_end = false;
    assert_eq!(fates(hundred(), &last, Some(&live)), [0, 0, 0, 100]);
}

#[test]
fn retention_excuses_as_many_records_as_it_removed_and_only_there() {
    let exact = pass(&[See(0..10), Skip(10..40), See(40..100)]);
    assert_eq!(fates(hundred(), &exact, None), [70, 0, 30, 0]);
    let too_few_offsets = pass(&[See(0..10), Skip(10..35), See(40..100)]);
    assert_eq!(fates(hundred(), &too_few_offsets, None), [70, 5, 25, 0]);
    let hole_elsewhere = pass(&[Skip(0..50), See(40..70), See(75..100)]);
    assert_eq!(fates(hundred(), &hole_elsewhere, None), [55, 5, 40, 0]);
    let everything = pass(&[Skip(0..100)]);
    assert_eq!(fates(hundred(), &everything, None), [0, 0, 100, 0]);
}

#[test]
fn the_live_pass_vouches_for_what_retention_removed_later() {
    let last = pass(&[Skip(0..80), See(80..100)]);
    let whole = pass(&[See(0..100)]);
    assert_eq!(fates(hundred(), &last, Some(&whole)), [100, 0, 0, 0]);
    let overtaken = pass(&[See(0..10), Skip(10..30), See(30..100)]);
    assert_eq!(fates(hundred(), &last, Some(&overtaken)), [80, 0, 20, 0]);

    let shorter = pass(&[Skip(0..70), See(80..100)]);
    assert_eq!(fates(hundred(), &shorter, Some(&whole)), [90, 10, 0, 0]);
    let never_there = pass(&[See(0..20), See(30..100)]);
    assert_eq!(
        fates(hundred(), &shorter, Some(&never_there)),
        [90, 10, 0, 0]
    );
}

#[test]
fn retention_that_cuts_between_a_retry_and_what_overtook_it_loses_nothing() {
    let outcomes = SendOutcomes {
        shuffled: Ranges::of(40..60),
        ..hundred()
    };
    let live = pass(&[See(0..40), See(50..60), See(40..50), See(60..100)]);
    let last = pass(&[Skip(0..50), See(40..50), See(60..100)]);
    let audit = examine(Acks::All, &[outcomes], &last, Some(&live)).audit;
    assert_eq!((audit.read, audit.lost, audit.reordered), (100, 0, 10));
}

#[test]
fn a_healthy_run_takes_one_range_however_long() {
    let found = pass(&[See(0..200_000)]);
    assert_eq!(found.producers[0].sequences.runs().count(), 1);
}
