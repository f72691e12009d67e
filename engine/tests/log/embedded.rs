//! The log as another program's library.

use std::path::Path;
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use acklog_engine::batch::{BatchBuilder, Codec, Header};
use acklog_engine::sim::MemDisk;
use acklog_engine::{
    DataDir, FlushPolicy, LeaderEpoch, Log, LogConfig, Now, Offset, OpenError, OsDisk, ReadError,
    RecordError, SharedLog, Timestamp,
};

const LONG: Duration = Duration::from_secs(120);

fn open(dir: &Path) -> Result<SharedLog, OpenError> {
    SharedLog::open(dir, LogConfig::default())
}

fn payloads(log: &SharedLog, from: i64) -> Vec<String> {
    let entries = log.records(Offset(from)).map(Result::unwrap);
    let text = entries.map(|entry| String::from_utf8(entry.payload().to_vec()));
    text.map(Result::unwrap).collect()
}

#[test]
fn a_folder_has_one_writer_at_a_time() {
    let dir = tempfile::tempdir().unwrap();
    let first = open(dir.path()).unwrap();
    assert!(matches!(open(dir.path()), Err(OpenError::Locked { .. })));
    drop(first);
    open(dir.path()).unwrap();
}

#[test]
fn a_broker_and_an_embedded_log_keep_each_other_out() {
    let root = tempfile::tempdir().unwrap();
    let data_dir = DataDir::open(Arc::new(OsDisk), root.path(), 1).unwrap();
    let [a, b] = [0, 1].map(|index| data_dir.create_partition("t", index, 7).unwrap());
    let as_broker = || Log::open_in(&data_dir, &a, LogConfig::default(), Now::read());

    let embedded = [open(&a).unwrap(), open(&b).unwrap()];
    assert!(matches!(as_broker(), Err(OpenError::Locked { .. })));
    drop(embedded);
    let _log = as_broker().unwrap();
    assert!(matches!(open(&b), Err(OpenError::Locked { .. })));
}

#[test]
fn by_default_no_record_ages_out() {
    let (disk, mut now) = (Arc::new(MemDisk::new()), Now::read());
    let (mut log, _) = Log::open(disk, Path::new("/log"), LogConfig::default(), now).unwrap();
    let mut builder = BatchBuilder::new();
    for _ in 0..3 {
        builder.push(now.wall, None, Some(b"kept"));
        let batch = builder.finish(Codec::None, None);
        log.append_blocking(batch, LeaderEpoch(0), now).unwrap();
        let year = Duration::from_secs(365 * 24 * 60 * 60);
        (now.instant, now.wall) = (now.instant + year, now.wall + year);
        log.run_jobs(now).unwrap();
    }
    assert_eq!(log.start_offset(), Offset(0));
}

#[test]
fn records_come_from_any_offset_in_any_codec() {
    let dir = tempfile::tempdir().unwrap();
    let log = open(dir.path()).unwrap();
    let (mut builder, mut written) = (BatchBuilder::new(), Vec::new());
    let header = Header {
        key: b"h",
        value: None,
    };
    for codec in Codec::ALL {
        for n in 0..3 {
            let value = format!("{codec} {n}");
            builder.push_with_headers(Timestamp(n), Some(b"k"), Some(value.as_bytes()), &[header]);
            written.push(value);
        }
        log.append(builder.finish(codec, None)).unwrap();
    }
    for from in 0..=written.len() {
        assert_eq!(payloads(&log, from as i64), written[from..]);
    }
    let entry = log.records(Offset(4)).next().unwrap().unwrap();
    assert_eq!((entry.offset, entry.timestamp), (Offset(4), Timestamp(1)));
    assert_eq!(entry.key.unwrap(), "k");
    assert_eq!(entry.headers, [("h".into(), None)]);
}

#[test]
fn a_reader_follows_writers_under_every_policy() {
    for flush in [FlushPolicy::Never, FlushPolicy::BeforeAck] {
        let dir = tempfile::tempdir().unwrap();
        let config = LogConfig {
            flush,
            segment_bytes: 4096,
            ..LogConfig::default()
        };
        let log = SharedLog::open(&dir, config).unwrap();
        let mut reader = log.records(Offset(0));
        assert!(reader.next_within(Duration::from_millis(1)).is_none());
        thread::scope(|scope| {
            for _ in 0..3 {
                scope.spawn(|| (0..40).for_each(|_| assert!(log.append_payload("x").is_ok())));
            }
            scope.spawn(|| (0..5).for_each(|_| log.sync().unwrap()));
            for offset in 0..120 {
                let entry = reader.next_within(LONG).unwrap().unwrap();
                assert_eq!(entry.offset, Offset(offset));
            }
        });
    }
}

#[test]
fn a_sync_and_a_trim_survive_a_power_cut() {
    let disk = MemDisk::new();
    let open = || {
        let config = LogConfig::default();
        let opened = Log::open(
            Arc::new(disk.clone()),
            Path::new("/log"),
            config,
            Now::read(),
        );
        SharedLog::new(opened.unwrap().0).unwrap()
    };
    let log = open();
    for payload in ["a", "b", "c"] {
        log.append_payload(payload).unwrap();
    }
    log.sync().unwrap();
    log.trim(Offset(1)).unwrap();
    log.append_payload("unsynced").unwrap();
    drop(log);
    disk.lose_unsynced();

    let log = open();
    assert_eq!(payloads(&log, 1), ["b", "c"]);
    let mut trimmed = log.records(Offset(0));
    let error = trimmed.next().unwrap().unwrap_err();
    assert!(matches!(
        error,
        RecordError::Read(ReadError::OutOfRange { .. })
    ));
    assert!(trimmed.next().is_none());
}
