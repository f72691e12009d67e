//! Does ten times the data cost more? Builds logs of 1 GB and 10 GB, and compares them in turn.
//! It needs 11 GB of disk.

mod heap;

use std::path::Path;
use std::time::Instant;

use acklog_bench::{batch, open, scratch};
use acklog_engine::batch::Codec;
use acklog_engine::{Disk, LeaderEpoch, LogConfig, Now, Offset, OsDisk};

const GB: u64 = 1_000_000_000;
const ROUNDS: usize = 15;
const READS_PER_ROUND: usize = 100;
const MEASURES: [&str; 5] = [
    "Clean start, µs",
    "Heap after the start, bytes",
    "Random read from the disk, µs",
    "Random read from the page cache, µs",
    "Heap after the reads, bytes",
];

fn main() {
    if !std::env::args().any(|argument| argument == "--bench") {
        return;
    }
    let dirs = [scratch(), scratch()];
    let peaks = [fill(dirs[0].path(), GB), fill(dirs[1].path(), 10 * GB)];
    let mut rounds = [Vec::new(), Vec::new()];
    for round in 0..ROUNDS {
        for (dir, figures) in dirs.iter().zip(&mut rounds) {
            figures.push(measure(dir.path(), round as u64));
        }
    }
    println!("| Median of {ROUNDS} rounds | 1 GB | 10 GB | Ratio |\n|---|--:|--:|--:|");
    let row = |name: &str, [small, large]: [f64; 2]| {
        println!(
            "| {name} | {small:.0} | {large:.0} | {:.2} |",
            large / small
        );
    };
    row("Greatest heap between appends, bytes (one run)", peaks);
    for (column, name) in MEASURES.iter().enumerate() {
        let medians = rounds.each_mut().map(|figures| {
            figures.sort_by(|a, b| a[column].total_cmp(&b[column]));
            figures[ROUNDS / 2][column]
        });
        row(name, medians);
    }
}

/// Returns the most heap that the log held.
fn fill(dir: &Path, size: u64) -> f64 {
    let mut bytes = batch(16, 1024, Codec::None);
    let (before, mut peak) = (heap::in_use(), 0);
    let mut log = open(dir, LogConfig::default());
    while log.size_bytes() < size {
        log.append_blocking(&mut bytes, LeaderEpoch(0), Now::read())
            .expect("space is free");
        peak = peak.max(heap::in_use() - before);
    }
    log.close(Now::read()).expect("the disk is healthy");
    peak as f64
}

fn measure(dir: &Path, seed: u64) -> [f64; MEASURES.len()] {
    for name in OsDisk.list(dir).unwrap() {
        if name != "checkpoint" {
            OsDisk
                .open(&dir.join(name))
                .unwrap()
                .evict(0..1 << 31)
                .unwrap();
        }
    }
    let micros = |began: Instant| began.elapsed().as_secs_f64() * 1e6;
    let (before, began) = (heap::in_use(), Instant::now());
    let mut log = open(dir, LogConfig::default());
    let (start, heap_at_start) = (micros(began), heap::in_use() - before);

    // The second pass reads the same offsets, which the log has forgotten and the cache has not.
    let [uncached, cached] = [(); 2].map(|()| {
        let (mut random, now, began) =
            (fastrand::Rng::with_seed(seed), Now::read(), Instant::now());
        for _ in 0..READS_PER_ROUND {
            let from = Offset(random.i64(0..log.end_offset().0));
            assert!(log.read_blocking(from, Offset::MAX, 1, now).unwrap().next > from);
        }
        micros(began) / READS_PER_ROUND as f64
    });
    [
        start,
        heap_at_start as f64,
        uncached,
        cached,
        (heap::in_use() - before) as f64,
    ]
}
