//! A log's files. The input says how the log stopped, and then how its files are damaged.

use std::collections::BTreeMap;
use std::ops::ControlFlow;
use std::path::Path;
use std::sync::{Arc, LazyLock};
use std::time::{Duration, Instant};

use acklog_engine::batch::{BatchBuilder, Batches, Codec, Producer};
use acklog_engine::sim::MemDisk;
use acklog_engine::{
    Disk, FlushPolicy, LeaderEpoch, Log, LogConfig, Now, Offset, OpenError, ProducerId, Timestamp,
    inspect,
};

const DIR: &str = "/t-0";
const BATCHES: i32 = 14;
/// The CRC covers neither the offset nor the epoch that come before this.
const VOUCHED_FROM: usize = 16;

type Files = BTreeMap<String, Vec<u8>>;

/// After a clean stop, and after a crash.
static STOPPED: LazyLock<[Files; 2]> = LazyLock::new(|| [true, false].map(write_log));
static WRITTEN: LazyLock<Vec<Vec<u8>>> = LazyLock::new(|| (0..BATCHES).map(batch).collect());

/// They hold edits that change nothing, for damage to turn into others.
pub fn samples() -> Vec<Vec<u8>> {
    let sample = |stop, file| vec![stop, 0, file, 0, 90, 0, 0, file + 1, 0, 9, 0];
    (0..16).map(|n| sample(n % 2, n / 2)).collect()
}

/// Whatever is served was written, and a log that has been cut at its damage works again.
pub fn check(input: &[u8]) -> bool {
    let Some((&stop, edits)) = input.split_first() else {
        return false;
    };
    let mut files = STOPPED[usize::from(stop % 2)].clone();
    (edits.as_chunks().0.iter()).for_each(|&edit| damage(&mut files, edit));
    let (disk, now) = (MemDisk::new(), now());
    disk.create_dir(Path::new(DIR)).unwrap();
    for (name, bytes) in &files {
        let file = disk.create(&Path::new(DIR).join(name)).unwrap();
        file.write_at(0, bytes).unwrap();
    }
    let _ = inspect::walk(Arc::new(disk.clone()), Path::new(DIR), |_| {
        ControlFlow::Continue(())
    });
    let Ok(mut log) = open(&disk) else {
        return false;
    };
    let is_whole = read(&mut log) == Offset(BATCHES.into()) && log.damage().is_none();
    let _ = log.verify(now);
    if let Some(offset) = log.damage().map(|damage| damage.offset) {
        log.truncate(offset, now).unwrap();
    }
    let epoch = log.last_epoch().unwrap_or_default();
    let mut plain = WRITTEN[1].clone();
    let end = log.append_blocking(&mut plain, epoch, now).unwrap().end;
    log.close(now).unwrap();
    let mut log = open(&disk).unwrap();
    assert_eq!((read(&mut log), log.damage()), (end, None));
    is_whole
}

fn damage(files: &mut Files, [kind, file, high, low, value]: [u8; 5]) {
    let nth = |n: u8| files.iter().cycle().nth(n.into());
    let (Some((name, _)), Some((_, other))) = (nth(file), nth(value)) else {
        return;
    };
    let (name, other) = (name.clone(), other.clone());
    let bytes = files.get_mut(&name).unwrap();
    let at = usize::from(u16::from_be_bytes([high, low])) % (bytes.len() + 1);
    let stretch = at..bytes.len().min(at + usize::from(value));
    match kind % 8 {
        0 | 1 => (bytes.get_mut(at).into_iter()).for_each(|byte| *byte ^= value),
        2 => bytes[stretch].fill(0),
        3 => bytes[stretch].fill(0xff),
        4 => bytes.truncate(at),
        5 => bytes.extend_from_within(stretch),
        // A write that went to the wrong file.
        6 => drop(bytes.splice(at.., other)),
        _ => drop(files.remove(&name)),
    }
}

/// Returns how far the log could be read.
fn read(log: &mut Log) -> Offset {
    let mut next = log.start_offset();
    while let Ok(chunk) = log.read_blocking(next, Offset::MAX, 1 << 20, now())
        && !chunk.bytes.is_empty()
    {
        for batch in Batches::new(&chunk.bytes).map(Result::unwrap) {
            let served = &batch.as_bytes()[VOUCHED_FROM..];
            assert!(WRITTEN.iter().any(|w| w[VOUCHED_FROM..] == *served));
            assert_eq!(batch.base_offset(), next);
            next = batch.end_offset();
        }
    }
    next
}

fn write_log(is_clean: bool) -> Files {
    let (disk, now) = (MemDisk::new(), now());
    let mut log = open(&disk).unwrap();
    for number in 0..BATCHES {
        let epoch = LeaderEpoch(number / 5);
        log.append_blocking(&mut batch(number), epoch, now).unwrap();
        if number == BATCHES / 2 {
            log.run_jobs(now + Duration::from_secs(60)).unwrap();
        }
    }
    match is_clean {
        true => log.close(now).unwrap(),
        false => log.sync(now).unwrap(),
    }
    let names = disk.list(Path::new(DIR)).unwrap().into_iter();
    let read = |name: &str| disk.read(&Path::new(DIR).join(name)).unwrap();
    names.map(|name| (name.clone(), read(&name))).collect()
}

/// Every other one is an idempotent producer's.
fn batch(number: i32) -> Vec<u8> {
    let producer = (number % 2 == 0).then_some(Producer {
        id: ProducerId(1),
        epoch: 0,
        base_sequence: number / 2,
    });
    let mut builder = BatchBuilder::new();
    builder.push(now().wall, None, Some(&vec![1; 20 + number as usize]));
    builder.finish(Codec::None, producer).to_vec()
}

fn open(disk: &MemDisk) -> Result<Log, OpenError> {
    let config = LogConfig {
        segment_bytes: 512,
        retention_age: None,
        flush: FlushPolicy::BeforeAck,
        ..LogConfig::default()
    };
    Ok(Log::open(Arc::new(disk.clone()), Path::new(DIR), config, now())?.0)
}

fn now() -> Now {
    Now {
        instant: Instant::now(),
        wall: Timestamp(1_700_000_000_000),
    }
}
