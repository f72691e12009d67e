//! Other Rust logs, with their default settings.

use std::path::Path;
use std::time::Duration;

use commitlog::message::MessageBuf;
use commitlog::{CommitLog, LogOptions};
use okaywal::{LogVoid, WriteAheadLog};
use raft_engine::{Config, Engine, LogBatch};

use crate::payload;
use crate::timing::{on_threads, timed};

pub(crate) fn commitlog(dir: &Path, bytes: usize, count: u64) -> Duration {
    let mut log = CommitLog::new(LogOptions::new(dir)).expect("the log opens");
    let (mut buffer, payload) = (MessageBuf::default(), payload(bytes));
    timed(|| {
        for _ in 0..count {
            buffer.clear();
            buffer.push(&payload).expect("the message fits");
            log.append(&mut buffer).expect("the disk is healthy");
        }
    })
}

/// Its checkpoints discard the entries and recycle their files, which is its fastest use.
pub(crate) fn okaywal(dir: &Path, bytes: usize, count: u64, writers: u64) -> Duration {
    let (log, payload) = (
        WriteAheadLog::recover(dir, LogVoid).expect("the log opens"),
        payload(bytes),
    );
    let took = on_threads(writers, count, |_, share| {
        for _ in 0..share {
            let mut entry = log.begin_entry().expect("the disk is healthy");
            entry.write_chunk(&payload).expect("the disk is healthy");
            entry.commit().expect("the disk is healthy");
        }
    });
    log.shutdown().expect("the disk is healthy");
    took
}

/// Each writer replaces one key of its own, so that the engine's memory does not grow.
pub(crate) fn raft_engine(dir: &Path, bytes: usize, count: u64, writers: u64) -> Duration {
    let config = Config {
        dir: dir.to_string_lossy().into_owned(),
        ..Config::default()
    };
    let (engine, payload) = (Engine::open(config).expect("the log opens"), payload(bytes));
    on_threads(writers, count, |writer, share| {
        let mut batch = LogBatch::default();
        for _ in 0..share {
            batch
                .put(writer + 1, b"k".to_vec(), payload.clone())
                .expect("the key is legal");
            engine.write(&mut batch, true).expect("the disk is healthy");
        }
    })
}
