//! Large appends into fresh and reused files, and one sync for many logs.

use std::sync::Arc;

use acklog_bench::{Driver, batch, scratch};
use acklog_engine::batch::Codec;
use acklog_engine::{
    AppendError, DataDir, FlushPolicy, Job, LeaderEpoch, Log, LogConfig, Now, OsDisk, SyncBackend,
};
use criterion::{BenchmarkId, Criterion, SamplingMode, Throughput};

const SEGMENT_BYTES: u64 = 32 << 20;

/// Until the batch is in the page cache, across rolls and retention.
pub fn large_append(criterion: &mut Criterion) {
    let mut group = criterion.benchmark_group("append 512 KiB");
    group.sampling_mode(SamplingMode::Flat).sample_size(10);
    let mut bytes = batch(512, 1024, Codec::None);
    group.throughput(Throughput::Bytes(bytes.len() as u64));
    let reusing = LogConfig {
        segment_bytes: SEGMENT_BYTES,
        retention_bytes: Some(8 * SEGMENT_BYTES),
        ..LogConfig::default()
    };
    let mapped = LogConfig {
        large_append_bytes: usize::MAX,
        ..reusing.clone()
    };
    // Segments of this size are not reused.
    let fresh = LogConfig {
        segment_bytes: 8 * SEGMENT_BYTES,
        ..reusing.clone()
    };
    for (name, config) in [
        ("through the mapping", mapped),
        ("by a job, fresh files", fresh),
        ("by a job, reused files", reusing),
    ] {
        let dir = scratch();
        let mut driver = Driver::new(dir.path(), config, SyncBackend::Threads);
        group.bench_function(name, |bencher| {
            bencher.iter(|| {
                driver.append(&mut bytes);
                driver.await_ack();
            });
        });
    }
}

/// One record to each log, until all are synced. The syncs run on this thread.
pub fn shared_sync(criterion: &mut Criterion) {
    let mut group = criterion.benchmark_group("sync many logs");
    group.sampling_mode(SamplingMode::Flat).sample_size(10);
    let mut bytes = batch(1, 1024, Codec::None);
    let config = LogConfig {
        flush: FlushPolicy::BeforeAck,
        ..LogConfig::default()
    };
    for (name, is_shared) in [("each by itself", false), ("through the journal", true)] {
        for count in [1, 16, 256] {
            let (dir, disk) = (scratch(), Arc::new(OsDisk));
            let data =
                is_shared.then(|| DataDir::open(disk.clone(), dir.path(), 1).expect("it opens"));
            let open = |index: i32| match &data {
                Some(data) => {
                    let path = data.create_partition("t", index, 1).expect("a folder");
                    Log::open_in(data, &path, config.clone(), Now::read())
                }
                None => {
                    let path = dir.path().join(index.to_string());
                    Log::open(disk.clone(), &path, config.clone(), Now::read())
                }
            };
            let mut logs = Vec::new();
            group.throughput(Throughput::Elements(count as u64));
            group.bench_function(BenchmarkId::new(name, count), |bencher| {
                if logs.is_empty() {
                    logs.extend((0..count).map(|index| open(index).expect("the log opens").0));
                }
                bencher.iter(|| append_to_all(&mut logs, &mut bytes));
            });
        }
    }
}

fn append_to_all(logs: &mut [Log], bytes: &mut [u8]) {
    let now = Now::read();
    for place in 0..logs.len() {
        while let Err(refusal) = logs[place].append(bytes, LeaderEpoch(0), now) {
            assert_eq!(refusal, AppendError::NotReady);
            run_jobs(logs, now);
        }
    }
    while logs.iter().any(|log| log.ack_offset() < log.end_offset()) {
        run_jobs(logs, now);
    }
}

fn run_jobs(logs: &mut [Log], now: Now) {
    let (mut owners, mut jobs) = (Vec::new(), Vec::new());
    for (place, log) in logs.iter_mut().enumerate() {
        jobs.extend(std::iter::from_fn(|| log.poll_job(now)));
        owners.resize(jobs.len(), place);
    }
    for (place, done) in owners.into_iter().zip(Job::run_together(jobs)) {
        (logs[place].complete(done, now)).expect("the disk is healthy");
    }
}
