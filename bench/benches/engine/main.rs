//! Criterion benchmarks of the storage engine. For ratios between contenders, see `acklog-bench`.

mod storage_paths;

use std::hint::black_box;
use std::sync::Arc;
use std::time::{Duration, Instant};

use acklog_bench::{Contender, Driver, batch, open, scratch, synced, unsynced, waiting_writers};
use acklog_engine::batch::{Codec, Rules, Validator};
use acklog_engine::{Log, LogConfig, Now, Offset, OsDisk, SyncBackend};
use criterion::{
    BatchSize, BenchmarkId, Criterion, SamplingMode, Throughput, criterion_group, criterion_main,
};

use storage_paths::{large_append, shared_sync};

const KIB: usize = 1024;
/// Of 1 KiB, in the logs that are read and recovered.
const RECORDS: i64 = 32 * 1024;

fn race(criterion: &mut Criterion, name: &str, contenders: &[Contender], sizes: &[usize]) {
    let mut group = criterion.benchmark_group(name);
    // Every sample starts a new log, so samples must be long.
    group.sampling_mode(SamplingMode::Flat).sample_size(10);
    for &bytes in sizes {
        group.throughput(Throughput::Bytes(bytes as u64));
        for contender in contenders {
            group.bench_function(BenchmarkId::new(contender.name, bytes), |bencher| {
                bencher.iter_custom(|count| contender.time(bytes, count));
            });
        }
    }
}

fn append(criterion: &mut Criterion) {
    race(
        criterion,
        "append unsynced",
        &unsynced(),
        &[100, KIB, 16 * KIB],
    );
    race(criterion, "append synced", &synced(), &[100, KIB, 16 * KIB]);
    race(
        criterion,
        "append synced, 64 writers",
        &waiting_writers(),
        &[KIB],
    );
}

/// Only the one append is timed. The jobs between them are not, and must leave it nothing to wait for.
fn roll(criterion: &mut Criterion) {
    let mut group = criterion.benchmark_group("one append");
    group.sampling_mode(SamplingMode::Flat).sample_size(10);
    let mut bytes = batch(1, KIB, Codec::None);
    let config = LogConfig {
        segment_bytes: 2 * bytes.len() as u64,
        retention_bytes: Some(1),
        ..LogConfig::default()
    };
    for (name, timed) in [("across a roll", 0), ("within a segment", 1)] {
        let dir = scratch();
        let mut driver = Driver::new(dir.path(), config.clone(), SyncBackend::Threads);
        group.bench_function(name, |bencher| {
            bencher.iter_custom(|count| {
                let mut took = [Duration::ZERO; 2];
                for place in (0..2 * count).map(|number| number as usize % 2) {
                    let began = Instant::now();
                    driver.append(&mut bytes);
                    took[place] += began.elapsed();
                    driver.settle();
                }
                assert_eq!(driver.stalls, 0);
                took[timed]
            });
        });
    }
}

fn filled(dir: &std::path::Path) -> Driver {
    let mut driver = Driver::new(dir, LogConfig::default(), SyncBackend::Threads);
    let mut bytes = batch(1, KIB, Codec::None);
    (0..RECORDS).for_each(|_| driver.append(&mut bytes));
    driver.settle();
    driver
}

fn read(criterion: &mut Criterion) {
    let mut group = criterion.benchmark_group("read");
    let (dir, mut random) = (scratch(), fastrand::Rng::with_seed(1));
    let mut driver = filled(dir.path());
    let log = &mut driver.log;
    group.bench_function("the last batch", |bencher| {
        bencher.iter(|| {
            log.read(black_box(Offset(RECORDS - 1)), Offset::MAX, 1 << 20)
                .unwrap()
        });
    });
    group.bench_function("a hot batch at random", |bencher| {
        bencher.iter(|| {
            log.read(Offset(random.i64(0..RECORDS)), Offset::MAX, 1)
                .unwrap()
        });
    });
    drop(driver);

    // Each read gets a log of its own, since one that has been read keeps windows.
    let (reopen, now) = (|| open(dir.path(), LogConfig::default()), Now::read());
    group.bench_function("a cold batch at random", |bencher| {
        let read = |log: &mut Log| {
            log.read_blocking(Offset(random.i64(0..RECORDS)), Offset::MAX, 1, now)
                .unwrap()
        };
        bencher.iter_batched_ref(reopen, read, BatchSize::PerIteration);
    });
    group.throughput(Throughput::Bytes(reopen().size_bytes()));
    group.bench_function("a whole cold log", |bencher| {
        bencher.iter(|| {
            let (mut log, mut from) = (reopen(), Offset(0));
            while from < log.end_offset() {
                from = log
                    .read_blocking(from, Offset::MAX, 1 << 20, now)
                    .unwrap()
                    .next;
            }
        });
    });
}

fn validate(criterion: &mut Criterion) {
    let mut group = criterion.benchmark_group("validate");
    let (mut validator, rules) = (Validator::new(), Rules::default());
    let shapes = Codec::ALL.map(|codec| (16, KIB, codec));
    for (records, bytes, codec) in [(1, KIB, Codec::None), (160, 100, Codec::None)]
        .into_iter()
        .chain(shapes)
    {
        let (mut batch, now) = (batch(records, bytes, codec), Now::read().wall);
        group.throughput(Throughput::Bytes((records * bytes) as u64));
        group.bench_function(format!("{records} x {bytes} bytes, {codec}"), |bencher| {
            bencher.iter(|| {
                validator
                    .accept(black_box(&mut batch), &rules, now)
                    .unwrap()
            });
        });
    }
}

/// The records are synced, but no checkpoint says so: recovery reads them all from the disk.
fn recover(criterion: &mut Criterion) {
    let mut group = criterion.benchmark_group("recovery scan");
    let size = RECORDS as u64 * batch(1, KIB, Codec::None).len() as u64;
    group
        .sampling_mode(SamplingMode::Flat)
        .sample_size(10)
        .throughput(Throughput::Bytes(size));
    let once = |_| {
        let dir = scratch();
        filled(dir.path()).log.sync(Now::read()).unwrap();
        let began = Instant::now();
        let opened = Log::open(
            Arc::new(OsDisk),
            dir.path(),
            LogConfig::default(),
            Now::read(),
        );
        assert_eq!(opened.unwrap().1.scanned_bytes, size);
        began.elapsed()
    };
    group.bench_function("1 KiB batches", |bencher| {
        bencher.iter_custom(|count| (0..count).map(once).sum())
    });
}

/// Each is short enough that the hot log does not cool, and the untimed parts stay bearable.
fn brief() -> Criterion {
    Criterion::default()
        .warm_up_time(Duration::from_millis(300))
        .measurement_time(Duration::from_secs(2))
}

criterion_group!(name = benches; config = brief(); targets = append, large_append, shared_sync, roll, read, validate, recover);
criterion_main!(benches);
