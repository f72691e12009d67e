//! Real files, mappings, threads and io_uring.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use acklog_engine::batch::{Batch, BatchBuilder, Codec};
use acklog_engine::{
    AppendError, Finished, FlushPolicy, LeaderEpoch, Log, LogConfig, Now, Offset, OsDisk,
    SharedLog, SyncBackend, Workers,
};

use crate::support::{BATCH_BYTES, numbered, read_all};

fn open(dir: &Path, segment_bytes: u64, flush: FlushPolicy) -> Log {
    let config = LogConfig {
        segment_bytes,
        flush,
        ..LogConfig::default()
    };
    let (log, recovery) = Log::open(Arc::new(OsDisk), dir, config, Now::read()).unwrap();
    assert_eq!((recovery.damage, recovery.suspect), (None, false));
    log
}

fn fill(log: &mut Log, numbers: std::ops::Range<i64>) {
    for number in numbers {
        let now = Now::read();
        log.append_blocking(&mut numbered(number, now.wall, None), LeaderEpoch(0), now)
            .unwrap();
    }
}

#[test]
fn lent_bytes_outlive_truncation_rewriting_and_deletion() {
    let dir = tempfile::tempdir().unwrap();
    let (path, now) = (dir.path().join("log"), Now::read());
    let mut log = open(&path, 1 << 20, FlushPolicy::Never);
    fill(&mut log, 0..200);
    let hot = log.read(Offset(0), Offset::MAX, 1 << 20).unwrap().bytes;
    let original = hot.to_vec();
    assert_eq!(original.len() as u64, 200 * BATCH_BYTES);
    log.close(now).unwrap();

    let mut log = open(&path, 1 << 20, FlushPolicy::Never);
    let cold = log
        .read_blocking(Offset(100), Offset::MAX, 1 << 20, now)
        .unwrap()
        .bytes;
    for cut in [150, 30] {
        log.truncate(Offset(cut), now).unwrap();
        fill(&mut log, 1000..1040);
        assert_eq!(
            read_all(&mut log, Offset(0), now).unwrap().len() as i64,
            cut + 40
        );
    }
    log.delete().unwrap();
    assert_eq!(std::fs::read_dir(dir.path()).unwrap().count(), 0);
    assert!(hot == original && cold == original[100 * BATCH_BYTES as usize..]);
}

#[test]
fn a_batch_larger_than_a_window_is_read_cold() {
    let dir = tempfile::tempdir().unwrap();
    let (mut log, now) = (open(dir.path(), 1 << 30, FlushPolicy::Never), Now::read());
    let mut builder = BatchBuilder::new();
    builder.push(now.wall, None, Some(&vec![9; 5 << 20]));
    let large = builder.finish(Codec::None, None);
    fill(&mut log, 0..3);
    log.append_blocking(large, LeaderEpoch(0), now).unwrap();
    fill(&mut log, 4..6);
    log.close(now).unwrap();
    let batches = read_all(
        &mut open(dir.path(), 1 << 30, FlushPolicy::Never),
        Offset(0),
        now,
    )
    .unwrap();
    assert!(batches.len() == 6 && batches[3] == large);
}

#[test]
fn workers_drive_a_log_with_either_backend() {
    for backend in [SyncBackend::IoUring, SyncBackend::Threads] {
        let mut workers = Workers::with_backend(backend).unwrap();
        if workers.backend() != backend {
            assert!(std::env::var_os("CI").is_none(), "CI must allow io_uring");
            println!("skipped: the kernel refuses io_uring");
            continue;
        }
        let dir = tempfile::tempdir().unwrap();
        let mut log = open(dir.path(), 40 * BATCH_BYTES, FlushPolicy::BeforeAck);
        let mut finished = Vec::new();
        while log.synced_offset() < Offset(100) {
            let now = Now::read();
            let appended = log.append(&mut numbered(0, now.wall, None), LeaderEpoch(0), now);
            assert!(matches!(appended, Ok(_) | Err(AppendError::NotReady)));
            while let Some(job) = log.poll_job(now) {
                workers.submit((), job);
            }
            // Once, a blocking call meets a sync that only this thread would have collected.
            if appended.is_ok_and(|appended| appended.end == Offset(20)) {
                log.sync(now).unwrap();
                assert_eq!(log.synced_offset(), Offset(20));
            }
            workers.wait(Some(Duration::from_secs(10)));
            workers.drain(&mut finished);
            for item in finished.drain(..) {
                let Finished::Job((), done) = item else {
                    panic!("no task was started")
                };
                log.complete(done, now).unwrap();
            }
        }
        let end = log.end_offset();
        log.close(Now::read()).unwrap();
        assert_eq!(workers.backend(), backend);
        assert_eq!(
            open(dir.path(), 1 << 20, FlushPolicy::Never).end_offset(),
            end
        );
    }
}

#[test]
fn threads_share_a_log_and_each_append_is_synced_on_return() {
    let dir = tempfile::tempdir().unwrap();
    let log = SharedLog::new(open(dir.path(), 100 * BATCH_BYTES, FlushPolicy::BeforeAck)).unwrap();
    std::thread::scope(|scope| {
        for writer in 0..16 {
            let log = &log;
            scope.spawn(move || {
                for number in 0..25 {
                    let mut batch = numbered(100 * writer + number, Now::read().wall, None);
                    let appended = log.append(&mut batch).unwrap();
                    assert!(log.with(|log| log.synced_offset()) >= appended.end);
                    assert_eq!(log.read(appended.first, 1).unwrap().bytes, batch);
                }
            });
        }
    });
    log.close().unwrap();
    let log = SharedLog::new(open(dir.path(), 1 << 20, FlushPolicy::Never)).unwrap();
    let last = log.read(Offset(399), 1).unwrap();
    assert_eq!(Batch::parse(&last.bytes).unwrap().end_offset(), Offset(400));
}

/// Cutting the file from outside raises the same signal as a file system that has shut down.
#[test]
fn a_disk_error_under_the_mapping_takes_the_log_offline_and_not_the_process() {
    let dir = tempfile::tempdir().unwrap();
    let (mut log, now) = (open(dir.path(), 1 << 20, FlushPolicy::Never), Now::read());
    fill(&mut log, 0..3);
    let lent = log.read(Offset(0), Offset::MAX, 1 << 20).unwrap().bytes;
    std::fs::File::create(dir.path().join(format!("{:020}.log", 0))).unwrap();

    let appended = log.append(&mut numbered(3, now.wall, None), LeaderEpoch(0), now);
    assert_eq!(appended, Err(AppendError::Offline));
    assert!(log.ack_offset() <= Offset(3) && Batch::parse(&lent).is_err());
}

#[test]
fn a_slow_or_idle_log_maps_only_its_tail() {
    let dir = tempfile::tempdir().unwrap();
    let mapped = || -> u64 {
        let maps = std::fs::read_to_string("/proc/self/maps").unwrap();
        let own = maps
            .lines()
            .filter(|line| line.contains(dir.path().to_str().unwrap()));
        let length = |line: &str| {
            let mut bounds = line.split(['-', ' ']).map(|it| u64::from_str_radix(it, 16));
            let start = bounds.next().unwrap().unwrap();
            bounds.next().unwrap().unwrap() - start
        };
        own.map(length).sum()
    };
    let (mut log, now) = (open(dir.path(), 1 << 30, FlushPolicy::Never), Now::read());
    assert!(mapped() < 2 << 20);
    let mut builder = BatchBuilder::new();
    for _ in 0..40 {
        builder.push(now.wall, None, Some(&[7; 100_000]));
        log.append_blocking(builder.finish(Codec::None, None), LeaderEpoch(0), now)
            .unwrap();
    }
    assert_eq!(mapped(), 1 << 30);
    for minutes in 1..4 {
        log.run_jobs(now + Duration::from_secs(60 * minutes))
            .unwrap();
    }
    assert!(mapped() < 2 << 20);
    fill(&mut log, 40..41);
    assert_eq!(read_all(&mut log, Offset(0), now).unwrap().len(), 41);
}
