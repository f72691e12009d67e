//! Producer sequences, and what a follower may be sent.

use std::time::Duration;

use acklog_engine::batch::{self, BatchBuilder, Codec, Producer};
use acklog_engine::sim::MemDisk;
use acklog_engine::{
    AppendError, Flaw, FlushPolicy, LeaderEpoch, LogConfig, Offset, ProducerId, SequenceError,
    Snapshot,
};

use crate::support::{BATCH_BYTES, Fixture, file, numbered, small};

const ID: ProducerId = ProducerId(7);

/// The batch's offset, and whether it was a duplicate.
fn send(
    fixture: &mut Fixture,
    epoch: i16,
    base_sequence: i32,
) -> Result<(i64, bool), SequenceError> {
    match fixture.append(Some(Producer {
        id: ID,
        epoch,
        base_sequence,
    })) {
        Ok(appended) => Ok((appended.first.0, appended.duplicate.is_some())),
        Err(AppendError::Sequence(error)) => Err(error),
        Err(other) => panic!("{other}"),
    }
}

fn sent(count: i32) -> Fixture {
    let mut fixture = Fixture::new(small(FlushPolicy::BeforeAck));
    for sequence in 0..count {
        assert_eq!(
            send(&mut fixture, 0, sequence),
            Ok((sequence.into(), false))
        );
    }
    fixture
}

fn out_of_order(expected: i32, found: i32) -> Result<(i64, bool), SequenceError> {
    Err(SequenceError::OutOfOrder {
        id: ID,
        expected,
        found,
    })
}

fn assert_window_ends_at(fixture: &mut Fixture, next: i32) {
    for sequence in next - 5..next {
        assert_eq!(send(fixture, 0, sequence), Ok((sequence.into(), true)));
    }
    assert_eq!(send(fixture, 0, next - 6), out_of_order(next, next - 6));
    assert_eq!(send(fixture, 0, next + 1), out_of_order(next, next + 1));
}

#[test]
fn all_five_batches_survive_restarts_and_retention() {
    let (mut fixture, _) = sent(32).crash(MemDisk::lose_unsynced);
    assert_window_ends_at(&mut fixture, 32);
    fixture.log.advance_start(Offset(32));
    fixture.pass(Duration::ZERO);
    assert_eq!(fixture.log.segment_count(), 0);
    assert_window_ends_at(&mut fixture.restart(|_| {}).0, 32);
}

#[test]
fn truncation_restores_the_window_even_from_damaged_snapshots() {
    for cut in [43, 40, 32, 20, 7] {
        for damaged in [&[][..], &[30], &[10, 20, 30, 40]] {
            let (mut fixture, _) = sent(45).restart(|disk| {
                damaged
                    .iter()
                    .for_each(|&base| disk.flip_bit(&file(base, "producers"), 14, 1).unwrap());
            });
            fixture
                .log
                .truncate(Offset(cut.into()), fixture.now)
                .unwrap();
            assert_window_ends_at(&mut fixture, cut);
        }
    }
}

/// Neither a sync nor a checkpoint ever finishes, so retention deletes what only a scan would find.
#[test]
fn a_crash_after_a_deletion_that_outran_the_checkpoint_forgets_no_producer() {
    let mut fixture = Fixture::new(LogConfig {
        retention_bytes: Some(1),
        ..small(FlushPolicy::Never)
    });
    let mut stuck = Vec::new();
    for number in 0..55 {
        let producer = (number < 8).then_some(Producer {
            id: ID,
            epoch: 0,
            base_sequence: number,
        });
        let (log, now) = (&mut fixture.log, fixture.now);
        log.append(&mut numbered(0, now.wall, producer), LeaderEpoch(3), now)
            .unwrap();
        log.set_high_watermark(log.end_offset());
        while let Some(job) = log.poll_job(now) {
            match job.is_sync() || format!("{job:?}").contains("Checkpoint") {
                true => stuck.push(job),
                false => log.complete(job.run(), now).unwrap(),
            }
        }
    }
    let (mut fixture, _) = fixture.crash(|_| {});
    let start = fixture.log.start_offset();
    assert!(start >= Offset(40));
    assert_eq!(fixture.log.epoch_at(start - 1), Some(LeaderEpoch(3)));
    assert_window_ends_at(&mut fixture, 8);
}

#[test]
fn the_state_of_many_producers_is_not_saved_beside_every_small_segment() {
    let segment_bytes = 100 * BATCH_BYTES;
    let mut fixture = Fixture::new(LogConfig {
        segment_bytes,
        ..LogConfig::default()
    });
    let producer = |id: i64| {
        Some(Producer {
            id: ProducerId(1000 + id),
            epoch: 0,
            base_sequence: 0,
        })
    };
    for id in 0..2000 {
        fixture.append(producer(id)).unwrap();
    }
    for sequence in 0..250 {
        send(&mut fixture, 0, sequence).unwrap();
    }
    assert_eq!(fixture.files_ending(".producers").len(), 10);

    fixture.log.truncate(Offset(2120), fixture.now).unwrap();
    assert_eq!(send(&mut fixture, 0, 115), Ok((2115, true)));
    assert!(fixture.append(producer(1500)).unwrap().duplicate.is_some());
}

#[test]
fn a_new_epoch_starts_at_zero_and_fences_the_old() {
    let mut fixture = sent(3);
    assert_eq!(send(&mut fixture, 1, 3), out_of_order(0, 3));
    assert_eq!(send(&mut fixture, 1, 0), Ok((3, false)));
    assert_eq!(send(&mut fixture, 1, 1), Ok((4, false)));
    assert_eq!(
        send(&mut fixture, 0, 2),
        Err(SequenceError::StaleEpoch {
            id: ID,
            current: 1,
            found: 0
        })
    );
}

#[test]
fn an_unknown_or_expired_producer_may_begin_at_any_sequence() {
    let mut fresh = sent(0);
    assert!(!fresh.log.knows_producer(ID));
    assert_eq!(send(&mut fresh, 0, 9), Ok((0, false)));
    assert_eq!(send(&mut fresh, 0, 11), out_of_order(10, 11));
    assert!(fresh.log.knows_producer(ID));

    let mut fixture = sent(2);
    fixture.pass(Duration::from_secs(23 * 3600));
    assert_eq!(send(&mut fixture, 0, i32::MAX), out_of_order(2, i32::MAX));
    fixture.pass(Duration::from_secs(3600));
    let (mut fixture, _) = fixture.restart(|_| {});
    assert_eq!(send(&mut fixture, 0, i32::MAX), Ok((2, false)));
    assert_eq!(send(&mut fixture, 0, 0), Ok((3, false)), "sequences wrap");
}

#[test]
fn a_snapshot_reads_back_from_both_versions() {
    let mut fixture = sent(12);
    fixture.log.advance_start(Offset(12));
    let snapshot = fixture.log.snapshot();
    for bytes in [snapshot.encode(), snapshot.encode_v1()] {
        assert_eq!(Snapshot::decode(&bytes).unwrap(), snapshot);
    }
    // Start 3; epoch 0 from offset 0; no producer; every id may be new.
    let released = [&[6, 1, 0, 0, 0, 1, 254][..], &[255; 8], &[1]].concat();
    let mut fixture = Fixture::filled(small(FlushPolicy::Never), 3);
    fixture.log.advance_start(Offset(3));
    assert_eq!(fixture.log.snapshot().encode_v1(), released);
}

#[test]
fn past_the_limit_the_longest_silent_producers_are_forgotten_and_can_go_on() {
    const LIMIT: i64 = 100_000;
    let mut fixture = Fixture::new(LogConfig::default());
    let mut is_duplicate = |id| {
        let producer = Producer {
            id: ProducerId(id),
            epoch: 0,
            base_sequence: 0,
        };
        fixture.append(Some(producer)).unwrap().duplicate.is_some()
    };
    assert!(!(0..LIMIT).any(&mut is_duplicate));
    assert!(is_duplicate(0));
    assert!(!is_duplicate(LIMIT));
    assert!(is_duplicate(LIMIT / 2) && !is_duplicate(0));
    assert_eq!(send(&mut fixture, 0, 1), Ok((LIMIT + 2, false)));
}

#[test]
fn a_rebuilt_follower_knows_the_producers_and_may_start_inside_a_batch() {
    let mut leader = sent(12);
    let mut builder = BatchBuilder::new();
    (0..4).for_each(|_| builder.push(leader.now.wall, None, None));
    leader
        .log
        .append_blocking(
            builder.finish(Codec::None, None),
            LeaderEpoch(2),
            leader.now,
        )
        .unwrap();
    leader.log.advance_start(Offset(14));

    let mut follower = Fixture::filled(small(FlushPolicy::BeforeAck), 30);
    let snapshot = Snapshot::decode(&leader.log.snapshot().encode()).unwrap();
    follower.log.reset(snapshot, follower.now).unwrap();
    assert_eq!(follower.log.last_epoch(), Some(LeaderEpoch(2)));
    let batches = leader.read_from(14).unwrap();
    assert_eq!(
        follower.log.append_replicated(&batches[0], follower.now),
        Ok(batches[0].len())
    );
    follower.pass(Duration::ZERO);

    let (mut follower, recovery) = follower.crash(MemDisk::lose_unsynced);
    assert_eq!(
        (recovery.damage, follower.log.start_offset()),
        (None, Offset(14))
    );
    assert_eq!(follower.read_from(14).unwrap(), batches);
    assert_window_ends_at(&mut follower, 12);
}

#[test]
fn a_follower_takes_nothing_from_a_stream_with_a_bad_batch() {
    let mut fixture = Fixture::new(small(FlushPolicy::Never));
    let now = fixture.now;
    let stamped = |offset, epoch| {
        let mut bytes = numbered(offset, now.wall, None);
        batch::stamp(&mut bytes, Offset(offset), LeaderEpoch(epoch));
        bytes
    };
    let mut corrupt = stamped(1, 5);
    corrupt[100] ^= 1;
    let refusals = [stamped(2, 5), stamped(1, 4), corrupt].map(|second| {
        fixture
            .log
            .append_replicated(&[stamped(0, 5), second].concat(), now)
    });
    use AppendError::Invalid;
    assert!(matches!(
        refusals,
        [
            Err(Invalid(Flaw::Offset { .. })),
            Err(Invalid(Flaw::Epoch { .. })),
            Err(Invalid(Flaw::Batch(_)))
        ]
    ));
    assert_eq!(fixture.log.end_offset(), Offset(0));
}
