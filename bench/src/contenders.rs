//! Ways to append, grouped by what they guarantee.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::time::Duration;

use acklog_engine::batch::{BatchBuilder, Codec};
use acklog_engine::{FlushPolicy, LogConfig, Now, SharedLog, SyncBackend};
use rustix::fs::FallocateFlags;

use crate::timing::{on_threads, timed};
use crate::{Driver, batch, open, payload, scratch};

/// How many writers wait at once in [`waiting_writers`].
pub const WRITERS: u64 = 64;
/// Unsynced appends in one turn of the loop.
const APPENDS_PER_TURN: u64 = 32;
/// A longer run is split over several logs, to bound the disk space and the dirty pages.
const MAX_RUN_BYTES: u64 = 256 << 20;

/// Appends `count` records of `bytes` each to a new log in a folder, and returns the time taken.
type Run = fn(dir: &Path, bytes: usize, count: u64) -> Duration;

#[derive(Clone, Copy)]
pub struct Contender {
    pub name: &'static str,
    run: Run,
}

impl Contender {
    pub(crate) fn new(name: &'static str, run: Run) -> Self {
        Self { name, run }
    }

    /// Opening and removing the log are not timed.
    pub fn time(&self, bytes: usize, count: u64) -> Duration {
        let most = MAX_RUN_BYTES / bytes as u64;
        let starts = (0..count).step_by(most as usize);
        starts
            .map(|done| (self.run)(scratch().path(), bytes, most.min(count - done)))
            .sum()
    }
}

/// A record survives the death of the process. The first is the baseline.
pub fn unsynced() -> Vec<Contender> {
    vec![
        Contender::new("pwrite", |dir, bytes, count| {
            pwrite(&create(dir), bytes, count, false)
        }),
        Contender::new("pwrite, fallocated", |dir, bytes, count| {
            let (file, size) = (create(dir), count * stored_size(bytes));
            rustix::fs::fallocate(&file, FallocateFlags::empty(), 0, size).expect("space is free");
            pwrite(&file, bytes, count, false)
        }),
        Contender::new("acklog", |dir, bytes, count| {
            let mut batch = batch(1, bytes, Codec::None);
            in_turns(dir, FlushPolicy::Never, count, |driver| {
                driver.append(&mut batch)
            })
        }),
        Contender::new("acklog, flush.ms=100", |dir, bytes, count| {
            let mut batch = batch(1, bytes, Codec::None);
            let flush = FlushPolicy::from_settings(None, Some(Duration::from_millis(100)));
            in_turns(dir, flush, count, |driver| driver.append(&mut batch))
        }),
        // The peers frame and checksum a payload, so this one does too.
        Contender::new("acklog, with framing and CRC", |dir, bytes, count| {
            let (mut builder, payload) = (BatchBuilder::new(), payload(bytes));
            in_turns(dir, FlushPolicy::Never, count, |driver| {
                builder.push(driver.now.wall, None, Some(&payload));
                driver.append(builder.finish(Codec::None, None));
            })
        }),
        #[cfg(feature = "peers")]
        Contender::new("commitlog", crate::peers::commitlog),
    ]
}

/// One writer, whose record is synced before the next begins. The first is the baseline.
pub fn synced() -> Vec<Contender> {
    vec![
        Contender::new("pwrite + fdatasync, prewritten", |dir, bytes, count| {
            let file = create(dir);
            // Page by page: larger writes leave large folios, which would slow the baseline down.
            for position in (0..count * stored_size(bytes)).step_by(4096) {
                file.write_all_at(&[0; 4096], position)
                    .expect("space is free");
            }
            file.sync_all().expect("the disk is healthy");
            pwrite(&file, bytes, count, true)
        }),
        Contender::new("acklog, SharedLog", |dir, bytes, count| {
            shared(dir, bytes, count, 1)
        }),
        Contender::new("acklog, loop with io_uring", |dir, bytes, count| {
            on_a_loop(dir, bytes, count, 1, SyncBackend::IoUring)
        }),
        Contender::new("acklog, loop with threads", |dir, bytes, count| {
            on_a_loop(dir, bytes, count, 1, SyncBackend::Threads)
        }),
        #[cfg(feature = "peers")]
        Contender::new("okaywal", |dir, bytes, count| {
            crate::peers::okaywal(dir, bytes, count, 1)
        }),
        #[cfg(feature = "peers")]
        Contender::new("raft-engine", |dir, bytes, count| {
            crate::peers::raft_engine(dir, bytes, count, 1)
        }),
    ]
}

/// [`WRITERS`] writers, each of which waits for its record to be synced.
pub fn waiting_writers() -> Vec<Contender> {
    vec![
        Contender::new("acklog, SharedLog", |dir, bytes, count| {
            shared(dir, bytes, count, WRITERS)
        }),
        Contender::new("acklog, loop with io_uring", |dir, bytes, count| {
            on_a_loop(dir, bytes, count, WRITERS, SyncBackend::IoUring)
        }),
        Contender::new("acklog, loop with threads", |dir, bytes, count| {
            on_a_loop(dir, bytes, count, WRITERS, SyncBackend::Threads)
        }),
        #[cfg(feature = "peers")]
        Contender::new("okaywal", |dir, bytes, count| {
            crate::peers::okaywal(dir, bytes, count, WRITERS)
        }),
        #[cfg(feature = "peers")]
        Contender::new("raft-engine", |dir, bytes, count| {
            crate::peers::raft_engine(dir, bytes, count, WRITERS)
        }),
    ]
}

fn create(dir: &Path) -> File {
    File::create(dir.join("plain")).expect("the folder is writable")
}

fn stored_size(bytes: usize) -> u64 {
    batch(1, bytes, Codec::None).len() as u64
}

/// Writes the same bytes as acklog does.
fn pwrite(file: &File, bytes: usize, count: u64, sync: bool) -> Duration {
    let batch = batch(1, bytes, Codec::None);
    timed(|| {
        for number in 0..count {
            file.write_all_at(&batch, number * batch.len() as u64)
                .expect("space is free");
            if sync {
                file.sync_data().expect("the disk is healthy");
            }
        }
    })
}

fn with_flush(flush: FlushPolicy) -> LogConfig {
    LogConfig {
        flush,
        ..LogConfig::default()
    }
}

fn in_turns(
    dir: &Path,
    flush: FlushPolicy,
    count: u64,
    mut append: impl FnMut(&mut Driver),
) -> Duration {
    let mut driver = Driver::new(dir, with_flush(flush), SyncBackend::Threads);
    timed(|| {
        for number in 0..count {
            append(&mut driver);
            if number % APPENDS_PER_TURN == 0 {
                driver.turn();
            }
        }
    })
}

/// Each writer has one record outstanding, as a connection to a broker would.
fn on_a_loop(dir: &Path, bytes: usize, count: u64, writers: u64, backend: SyncBackend) -> Duration {
    let mut driver = Driver::new(dir, with_flush(FlushPolicy::BeforeAck), backend);
    let (mut builder, payload) = (BatchBuilder::new(), payload(bytes));
    timed(|| {
        for done in (0..count).step_by(writers as usize) {
            for _ in 0..writers.min(count - done) {
                builder.push(driver.now.wall, None, Some(&payload));
                driver.append(builder.finish(Codec::None, None));
            }
            driver.await_ack();
        }
    })
}

fn shared(dir: &Path, bytes: usize, count: u64, writers: u64) -> Duration {
    let log = SharedLog::new(open(dir, with_flush(FlushPolicy::BeforeAck))).expect("threads start");
    let (payload, time) = (payload(bytes), Now::read().wall);
    let took = on_threads(writers, count, |_, share| {
        let mut builder = BatchBuilder::new();
        for _ in 0..share {
            builder.push(time, None, Some(&payload));
            log.append(builder.finish(Codec::None, None))
                .expect("the disk is healthy");
        }
    });
    assert_eq!(log.with(|log| log.synced_offset().0), count as i64);
    log.close().expect("the disk is healthy");
    took
}
