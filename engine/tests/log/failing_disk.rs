//! Failed syncs and full disks.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use acklog_engine::batch::{BatchBuilder, Codec, Producer};
use acklog_engine::sim::MemDisk;
use acklog_engine::{
    AppendError, Fault, FlushPolicy, LeaderEpoch, Log, LogConfig, Offset, ProducerId, ReadError,
    Snapshot,
};

use crate::support::{BATCH_BYTES, DIR, Fixture, file, numbered, small};

fn append_unsynced(fixture: &mut Fixture) {
    let mut batch = numbered(0, fixture.now.wall, None);
    fixture
        .log
        .append(&mut batch, LeaderEpoch(0), fixture.now)
        .unwrap();
}

#[test]
fn a_failed_sync_is_neither_acknowledged_nor_retried_nor_believed_after_a_restart() {
    let mut fixture = Fixture::filled(small(FlushPolicy::BeforeAck), 3);
    append_unsynced(&mut fixture);
    fixture.disk.fail_syncs(1);
    assert!(matches!(
        fixture.log.run_jobs(fixture.now),
        Err(Fault::SyncFailed { .. })
    ));
    assert_eq!(fixture.log.ack_offset(), Offset(3));

    let steps = fixture.disk.steps();
    assert_eq!(fixture.append(None), Err(AppendError::Offline));
    assert_eq!(fixture.read_from(0), Err(ReadError::Offline));
    assert!(fixture.log.sync(fixture.now).is_err());
    assert_eq!(fixture.disk.steps(), steps);

    // The fourth batch is still in the page cache, but the disk never got it.
    assert_eq!(fixture.crash(|_| {}).0.log.end_offset(), Offset(3));
}

#[test]
fn a_rolled_segment_that_cannot_be_written_out_takes_the_log_offline() {
    let mut fixture = Fixture::filled(small(FlushPolicy::Never), 1);
    fixture.disk.fail_syncs(1);
    let fault = (0..100).find_map(|_| {
        append_unsynced(&mut fixture);
        fixture.log.run_jobs(fixture.now).err()
    });
    assert!(matches!(fault, Some(Fault::SyncFailed { .. })), "{fault:?}");
    assert_eq!(fixture.log.synced_offset(), Offset(0));
    assert_eq!(fixture.append(None), Err(AppendError::Offline));
}

#[test]
fn a_failed_sync_counts_even_if_a_truncation_overtakes_its_result() {
    let mut fixture = Fixture::filled(small(FlushPolicy::BeforeAck), 3);
    (0..2).for_each(|_| append_unsynced(&mut fixture));
    fixture.disk.fail_syncs(1);
    let _undelivered = fixture.log.poll_job(fixture.now).unwrap().run();
    assert!(matches!(
        fixture.log.truncate(Offset(4), fixture.now),
        Err(Fault::SyncFailed { .. })
    ));
    assert_eq!(fixture.log.synced_offset(), Offset(3));
}

#[test]
fn a_sync_from_before_a_truncation_vouches_for_nothing_after_it() {
    let mut fixture = Fixture::filled(small(FlushPolicy::BeforeAck), 3);
    append_unsynced(&mut fixture);
    let stale = fixture.log.poll_job(fixture.now).unwrap().run();
    fixture.log.truncate(Offset(2), fixture.now).unwrap();
    (0..2).for_each(|_| append_unsynced(&mut fixture));
    fixture.log.complete(stale, fixture.now).unwrap();
    assert_eq!(fixture.log.synced_offset(), Offset(2));
}

#[test]
fn a_full_disk_refuses_appends_serves_reads_and_recovers() {
    // It fills at a roll, and in the middle of a segment.
    for segment_bytes in [1700, 1 << 20] {
        for flush in [FlushPolicy::Never, FlushPolicy::BeforeAck] {
            let mut fixture = Fixture::filled(
                LogConfig {
                    segment_bytes,
                    ..small(flush)
                },
                3,
            );
            fixture.disk.set_full(true);
            assert_eq!(
                (0..2000).find_map(|_| fixture.append(None).err()),
                Some(AppendError::Full)
            );
            let end = fixture.log.end_offset();
            fixture.pass(Duration::from_secs(60));
            assert_eq!(fixture.append(None), Err(AppendError::Full));
            assert_eq!(fixture.read_from(0).unwrap().len() as i64, end.0);

            let (mut fixture, recovery) = fixture.crash(|_| {});
            assert_eq!(
                (recovery.damage, fixture.read_from(0).unwrap().len() as i64),
                (None, end.0)
            );
            assert_eq!(fixture.append(None), Err(AppendError::Full));
            fixture.disk.set_full(false);
            fixture.pass(fixture.log.next_deadline().unwrap() - fixture.now.instant);
            assert_eq!(fixture.append(None).unwrap().first, end);
        }
    }
}

#[test]
fn retention_frees_space_on_a_disk_too_full_for_a_checkpoint() {
    let mut fixture = Fixture::filled(small(FlushPolicy::BeforeAck), 35);
    fixture.disk.set_exhausted(true);
    fixture.log.advance_start(Offset(20));
    fixture.pass(Duration::ZERO);
    assert_eq!(fixture.files_ending(".log").len(), 2);

    let (mut fixture, recovery) = fixture.crash(|_| {});
    assert_eq!(
        (recovery.damage, fixture.log.start_offset()),
        (None, Offset(20))
    );
    assert_eq!(fixture.read_from(20).unwrap().len(), 15);
    fixture.disk.set_exhausted(false);
    fixture.pass(Duration::from_secs(1));
    assert_eq!(
        (
            fixture.files_ending(".log").len(),
            fixture.files_ending(".start").len()
        ),
        (2, 0)
    );
}

#[test]
fn freeing_space_needs_none_and_forgets_no_producer() {
    let producer = |base_sequence| {
        Some(Producer {
            id: ProducerId(1),
            epoch: 0,
            base_sequence,
        })
    };
    for (set_full, start) in [MemDisk::set_full, MemDisk::set_exhausted]
        .into_iter()
        .flat_map(|it| [(it, 20), (it, 35)])
    {
        let mut fixture = Fixture::new(small(FlushPolicy::BeforeAck));
        for sequence in 0..35 {
            fixture.append(producer(sequence)).unwrap();
        }
        set_full(&fixture.disk, true);
        fixture.log.advance_start(Offset(start));
        fixture.pass(Duration::ZERO);
        assert_eq!(
            fixture.files_ending(".log").len() as i64,
            (35 - start + 9) / 10
        );

        let (mut fixture, recovery) = fixture.crash(|disk| {
            disk.power_cut(1);
            set_full(disk, false);
        });
        assert_eq!(recovery.damage, None);
        assert!(
            fixture
                .offsets()
                .into_iter()
                .eq(fixture.log.start_offset().0..35)
        );
        assert!(fixture.append(producer(34)).unwrap().duplicate.is_some());
        assert_eq!(fixture.append(producer(35)).unwrap().first, Offset(35));
    }
}

#[test]
fn a_read_error_fails_the_recovery_and_cuts_nothing() {
    for position in [0, 3 * BATCH_BYTES] {
        let Fixture { disk, log, now } = Fixture::filled(small(FlushPolicy::BeforeAck), 5);
        let config = log.config().clone();
        drop(log);
        disk.fail_reads(&file(0, "log"), Some(position)).unwrap();
        assert!(Log::open(Arc::new(disk.clone()), Path::new(DIR), config.clone(), now).is_err());
        disk.fail_reads(&file(0, "log"), None).unwrap();
        let (fixture, recovery) = Fixture::open(disk, config, now);
        assert_eq!(
            (fixture.log.end_offset(), recovery.suspect),
            (Offset(5), false)
        );
    }
}

#[test]
fn a_failed_sync_of_a_batch_that_straddles_the_start_is_not_believed() {
    let mut fixture = Fixture::new(small(FlushPolicy::BeforeAck));
    fixture
        .log
        .reset(Snapshot::blank(Offset(1)), fixture.now)
        .unwrap();
    let mut builder = BatchBuilder::new();
    (0..3).for_each(|_| builder.push(fixture.now.wall, None, None));
    fixture
        .log
        .append_replicated(builder.finish(Codec::None, None), fixture.now)
        .unwrap();
    fixture.disk.fail_syncs(1);
    assert!(fixture.log.run_jobs(fixture.now).is_err());
    let (fixture, recovery) = fixture.crash(|_| {});
    assert_eq!(
        (fixture.log.end_offset(), recovery.damage),
        (Offset(1), None)
    );
}
