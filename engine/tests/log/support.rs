//! A log on a disk in memory, with a clock that the test moves.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use acklog_engine::batch::{BatchBuilder, Batches, Codec, Producer};
use acklog_engine::sim::MemDisk;
use acklog_engine::{
    AppendError, Appended, Disk, FlushPolicy, LeaderEpoch, Log, LogConfig, Now, Offset, ReadError,
    Recovery, Timestamp,
};

pub const DIR: &str = "/data/orders-0";
/// Of a batch from [`numbered`].
pub const BATCH_BYTES: u64 = 170;

pub fn origin() -> Now {
    Now {
        instant: Instant::now(),
        wall: Timestamp(1_700_000_000_000),
    }
}

/// Ten numbered batches fill a segment.
pub fn small(flush: FlushPolicy) -> LogConfig {
    LogConfig {
        segment_bytes: 10 * BATCH_BYTES,
        retention_age: None,
        flush,
        ..LogConfig::default()
    }
}

/// One record, whose value repeats `number`.
pub fn numbered(number: i64, time: Timestamp, producer: Option<Producer>) -> Vec<u8> {
    let mut builder = BatchBuilder::new();
    builder.push(time, None, Some(format!("{number:0100}").as_bytes()));
    builder.finish(Codec::None, producer).to_vec()
}

/// Every batch from `from` to the end.
pub fn read_all(log: &mut Log, mut from: Offset, now: Now) -> Result<Vec<Vec<u8>>, ReadError> {
    let mut batches = Vec::new();
    loop {
        let chunk = log.read_blocking(from, Offset::MAX, 1 << 20, now)?;
        if chunk.bytes.is_empty() {
            return Ok(batches);
        }
        batches.extend(Batches::new(&chunk.bytes).map(|batch| batch.unwrap().as_bytes().to_vec()));
        from = chunk.next;
    }
}

pub fn file(base: i64, suffix: &str) -> PathBuf {
    Path::new(DIR).join(format!("{base:020}.{suffix}"))
}

pub type Record = (i64, Option<String>, Option<String>);

pub struct Fixture {
    pub disk: MemDisk,
    pub log: Log,
    pub now: Now,
}

impl Fixture {
    pub fn new(config: LogConfig) -> Self {
        Self::open(MemDisk::new(), config, origin()).0
    }

    pub fn open(disk: MemDisk, config: LogConfig, now: Now) -> (Self, Recovery) {
        let (log, recovery) =
            Log::open(Arc::new(disk.clone()), Path::new(DIR), config, now).unwrap();
        (Self { disk, log, now }, recovery)
    }

    /// A log of `count` numbered batches.
    pub fn filled(config: LogConfig, count: i64) -> Self {
        let mut fixture = Self::new(config);
        fixture.fill(count);
        fixture
    }

    pub fn fill(&mut self, count: i64) {
        for _ in 0..count {
            self.append(None).unwrap();
        }
    }

    pub fn append(&mut self, producer: Option<Producer>) -> Result<Appended, AppendError> {
        let mut batch = numbered(self.log.end_offset().0, self.now.wall, producer);
        let epoch = self.log.last_epoch().unwrap_or(LeaderEpoch(0));
        self.log.append_blocking(&mut batch, epoch, self.now)
    }

    pub fn pass(&mut self, time: Duration) {
        self.now = self.now + time;
        self.log.run_jobs(self.now).unwrap();
    }

    pub fn read_from(&mut self, from: i64) -> Result<Vec<Vec<u8>>, ReadError> {
        read_all(&mut self.log, Offset(from), self.now)
    }

    /// The offsets of the records that a consumer gets.
    pub fn offsets(&mut self) -> Vec<i64> {
        self.records()
            .into_iter()
            .map(|(offset, ..)| offset)
            .collect()
    }

    /// Each record's offset, key and value, as a consumer gets them.
    pub fn records(&mut self) -> Vec<Record> {
        let (mut from, mut records) = (self.log.start_offset(), Vec::new());
        while from < self.log.end_offset() {
            let chunk = match self.log.read_records(from, Offset::MAX, 1 << 20) {
                Err(ReadError::Cold) => {
                    self.pass(Duration::ZERO);
                    // Retention runs meanwhile.
                    from = from.max(self.log.start_offset());
                    continue;
                }
                other => other.unwrap(),
            };
            for batch in Batches::new(&chunk.bytes).map(Result::unwrap) {
                batch.verify_crc().unwrap();
                assert!(batch.record_count() > 0 || batch.size() == chunk.bytes.len());
                let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
                for record in batch.records(&mut Vec::new()).unwrap().map(Result::unwrap) {
                    if record.offset >= from {
                        records.push((
                            record.offset.0,
                            record.key.map(text),
                            record.value.map(text),
                        ));
                    }
                }
                from = batch.end_offset();
            }
        }
        records
    }

    /// Stops cleanly, lets `meanwhile` at the disk, and starts again.
    pub fn restart(self, meanwhile: impl FnOnce(&MemDisk)) -> (Self, Recovery) {
        let config = self.log.config().clone();
        self.log.close(self.now).unwrap();
        meanwhile(&self.disk);
        Self::open(self.disk, config, self.now)
    }

    /// Like kill -9: the page cache stays, unless `meanwhile` cuts the power.
    pub fn crash(self, meanwhile: impl FnOnce(&MemDisk)) -> (Self, Recovery) {
        let config = self.log.config().clone();
        drop(self.log);
        meanwhile(&self.disk);
        Self::open(self.disk, config, self.now)
    }

    pub fn files_ending(&self, suffix: &str) -> Vec<String> {
        let mut names = self.disk.list(Path::new(DIR)).unwrap();
        names.retain(|name| name.ends_with(suffix));
        names
    }
}
