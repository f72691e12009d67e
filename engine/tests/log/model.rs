//! Random operations on a log, held against a list of batches.
//!
//! Jobs run late and out of order, and are overtaken by truncations and crashes.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use acklog_engine::batch::{self, BatchBuilder, Codec, Producer};
use acklog_engine::sim::MemDisk;
use acklog_engine::{
    AppendError, FlushPolicy, Job, JobDone, LeaderEpoch, Log, LogConfig, Now, Offset, ProducerId,
    ReadError, SequenceError, Snapshot, Timestamp,
};
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

use crate::support::{DIR, origin, read_all};

#[derive(Clone, Debug)]
pub enum Op {
    Append {
        records: u8,
        bytes: u16,
        producer: Option<u8>,
    },
    Replicate {
        batches: u8,
    },
    /// A producer resends one of its last five batches.
    Retry {
        producer: u8,
        back: u8,
    },
    NewEpoch,
    RunJob(u8),
    FinishJob(u8),
    RunAllJobs,
    Pass {
        millis: u16,
    },
    Read {
        at: u8,
        span: u8,
        max_bytes: u16,
    },
    FindTime(u8),
    Commit,
    DeleteRecords(u8),
    Truncate {
        back: u8,
    },
    Reset {
        at: u8,
    },
    Sync,
    Scrub,
    Restart,
    Kill,
    PowerCut(u64),
}

pub fn op() -> impl Strategy<Value = Op> {
    let byte = any::<u8>;
    let bytes = prop_oneof![20 => 0..200u16, 1 => 0..6000u16];
    prop_oneof![
        30 => (1..4u8, bytes, prop::option::of(0..2u8))
            .prop_map(|(records, bytes, producer)| Op::Append { records, bytes, producer }),
        5 => (1..9u8).prop_map(|batches| Op::Replicate { batches }),
        4 => (0..2u8, 0..5u8).prop_map(|(producer, back)| Op::Retry { producer, back }),
        2 => Just(Op::NewEpoch),
        12 => byte().prop_map(Op::RunJob),
        12 => byte().prop_map(Op::FinishJob),
        4 => Just(Op::RunAllJobs),
        3 => (0..9000u16).prop_map(|millis| Op::Pass { millis }),
        6 => (byte(), byte(), 0..3000u16).prop_map(|(at, span, max_bytes)| Op::Read { at, span, max_bytes }),
        2 => byte().prop_map(Op::FindTime),
        4 => Just(Op::Commit),
        1 => byte().prop_map(Op::DeleteRecords),
        2 => (0..40u8).prop_map(|back| Op::Truncate { back }),
        1 => prop_oneof![3 => Just(Op::Scrub), 1 => byte().prop_map(|at| Op::Reset { at })],
        1 => Just(Op::Sync),
        1 => Just(Op::Restart),
        1 => Just(Op::Kill),
        2 => any::<u64>().prop_map(Op::PowerCut),
    ]
}

pub fn config() -> impl Strategy<Value = LogConfig> {
    let flush = prop_oneof![
        Just(FlushPolicy::Never),
        Just(FlushPolicy::BeforeAck),
        Just(FlushPolicy::from_settings(
            Some(7),
            Some(Duration::from_secs(1))
        )),
    ];
    let segment = prop_oneof![3 => 700..4000u64, 1 => Just(60_000)];
    (
        flush,
        segment,
        prop::option::of(2000..20_000u64),
        prop::option::of(10..60u64),
        // Jobs write no append, the larger ones or all, and then expired segments are reused.
        prop::sample::select(&[usize::MAX, 300, 1][..]),
    )
        .prop_map(
            |(flush, segment_bytes, retention_bytes, age, large_append_bytes)| LogConfig {
                large_append_bytes,
                flush,
                segment_bytes,
                retention_bytes,
                retention_age: age.map(Duration::from_secs),
                segment_age: Duration::from_secs(20),
                ..LogConfig::default()
            },
        )
}

/// `PROPTEST_CASES` and `PROPTEST_RNG_SEED` widen the search.
pub fn runs(cases: u32) -> Config {
    let mut config = Config::default();
    if std::env::var_os("PROPTEST_CASES").is_none() {
        config.cases = cases;
    }
    if config.rng_seed == RngSeed::Random {
        config.rng_seed = RngSeed::Fixed(1);
    }
    println!("seed {:?}", config.rng_seed);
    config.failure_persistence = None;
    config
}

proptest! {
    #![proptest_config(runs(200))]

    #[test]
    fn a_log_behaves_like_a_list_of_batches(config in config(), ops in prop::collection::vec(op(), 1..200)) {
        let mut world = World::new(config);
        world.open().unwrap();
        for op in &ops {
            world.apply(op).expect("the disk is healthy");
        }
        world.apply(&Op::PowerCut(0)).unwrap();
    }
}

#[derive(Clone, Debug)]
struct Stored {
    base: Offset,
    end: Offset,
    epoch: LeaderEpoch,
    times: Vec<Timestamp>,
    producer: Option<Producer>,
    bytes: Vec<u8>,
}

/// An operation ran into an injected failure.
#[derive(Debug)]
pub struct DiskFailed;

pub struct World {
    pub disk: MemDisk,
    config: LogConfig,
    log: Option<Log>,
    now: Now,
    random: fastrand::Rng,
    jobs: Vec<Job>,
    done: Vec<JobDone>,
    epoch: LeaderEpoch,
    /// Since the last reset, deleted ones included.
    batches: Vec<Stored>,
    end: Offset,
    /// What the log has promised: a crash keeps all from `start` to `synced`, and none below
    /// `saved_start`.
    start: Offset,
    saved_start: Offset,
    synced: Offset,
    /// A truncation or reset to here was begun and did not return.
    unfinished_restart: Option<Offset>,
    /// A producer's state is exact if the log still has all its batches.
    exact_producers_from: u8,
}

impl World {
    pub fn new(config: LogConfig) -> Self {
        Self {
            disk: MemDisk::new(),
            config,
            log: None,
            now: origin(),
            random: fastrand::Rng::with_seed(7),
            jobs: Vec::new(),
            done: Vec::new(),
            epoch: LeaderEpoch(0),
            batches: Vec::new(),
            end: Offset(0),
            start: Offset(0),
            saved_start: Offset(0),
            synced: Offset(0),
            unfinished_restart: None,
            exact_producers_from: 0,
        }
    }

    pub fn kill(&mut self) {
        self.log = None;
    }

    /// Opens the log, and checks that it is a clean prefix that holds all it promised.
    pub fn open(&mut self) -> Result<(), DiskFailed> {
        let disk = Arc::new(self.disk.clone());
        let opened = Log::open(disk, Path::new(DIR), self.config.clone(), self.now);
        let (mut log, recovery) = opened.map_err(|_| DiskFailed)?;
        assert_eq!(recovery.damage, None, "a crash is not damage");
        let (start, end) = (log.start_offset(), log.end_offset());
        if self.unfinished_restart == Some(start) && start == end {
            self.batches.clear();
        } else {
            assert!(
                (self.saved_start..=self.start).contains(&start),
                "start {start}"
            );
            assert!(end <= self.end, "{end} is past {}", self.end);
            assert!(
                end >= self.synced || self.synced <= self.start,
                "{end} lacks {}",
                self.synced
            );
        }
        self.batches.retain(|batch| batch.end <= end);
        (self.end, self.start, self.synced) = (end, start, end);
        (self.saved_start, self.unfinished_restart) = (log.saved_start_offset(), None);
        if start > Offset(0) {
            self.exact_producers_from += 2;
        }
        assert_eq!(log.synced_offset(), end);
        // Retention may be due, and must not move the start under the read.
        let _ = log.run_jobs(self.now);
        let start = log.start_offset();
        let found = read_all(&mut log, start, self.now);
        let failed = log.failure().is_some();
        self.log = Some(log);
        self.observe();
        if failed {
            return Err(DiskFailed);
        }
        let expected = self
            .batches
            .iter()
            .filter(|batch| batch.end > start && start < end);
        assert!(
            found.unwrap().iter().eq(expected.map(|batch| &batch.bytes)),
            "the batches differ"
        );
        Ok(())
    }

    pub fn apply(&mut self, op: &Op) -> Result<(), DiskFailed> {
        let outcome = self.perform(op);
        if self.log.is_some() && self.unfinished_restart.is_none() {
            self.poll();
            self.observe();
        }
        outcome?;
        self.log().failure().map_or(Ok(()), |_| Err(DiskFailed))
    }

    fn perform(&mut self, op: &Op) -> Result<(), DiskFailed> {
        let now = self.now;
        match *op {
            Op::Append {
                records,
                bytes,
                producer,
            } => return self.append(records, bytes, producer),
            Op::Replicate { batches } => return self.replicate(batches),
            Op::Retry { producer, back } => self.retry(producer, back),
            Op::NewEpoch => self.epoch.0 += 2,
            Op::RunJob(pick) if !self.jobs.is_empty() => {
                let job = self.jobs.remove(usize::from(pick) % self.jobs.len());
                self.done.push(job.run());
            }
            Op::FinishJob(pick) if !self.done.is_empty() => {
                let done = self.done.remove(usize::from(pick) % self.done.len());
                self.log().complete(done, now).map_err(|_| DiskFailed)?;
            }
            Op::RunJob(_) | Op::FinishJob(_) => {}
            Op::RunAllJobs => {
                self.run_all_jobs()?;
                assert_eq!(self.log().ack_offset(), self.end);
            }
            Op::Pass { millis } => self.now = now + Duration::from_millis(millis.into()),
            Op::Read {
                at,
                span,
                max_bytes,
            } => return self.read(at, span, max_bytes.into()),
            Op::FindTime(at) => return self.find_time(at),
            Op::Commit => {
                let acknowledged = self.log().ack_offset();
                self.log().set_high_watermark(acknowledged);
            }
            Op::DeleteRecords(at) => {
                let offset = self.offset_at(at);
                self.log().advance_start(offset);
                assert_eq!(self.log().start_offset(), offset);
            }
            Op::Truncate { back } => {
                return self.truncate((self.end - i64::from(back)).max(self.start));
            }
            Op::Reset { at } => {
                let start = Offset(at.into());
                self.unfinished_restart = Some(start);
                self.log()
                    .reset(Snapshot::blank(start), now)
                    .map_err(|_| DiskFailed)?;
                self.batches.clear();
                self.restarted_at(start);
            }
            Op::Sync => {
                self.log().sync(now).map_err(|_| DiskFailed)?;
                assert_eq!(self.log().synced_offset(), self.end);
            }
            Op::Scrub => drop(self.log().request_scrub()),
            Op::Restart => {
                self.log
                    .take()
                    .unwrap()
                    .close(now)
                    .map_err(|_| DiskFailed)?;
                (self.synced, self.saved_start) = (self.end, self.start);
                return self.open();
            }
            Op::Kill => {
                // What may be acknowledged is in the page cache, which a kill leaves alone.
                self.synced = self.synced.max(self.log().ack_offset());
                self.kill();
                return self.open();
            }
            Op::PowerCut(seed) => {
                self.kill();
                self.disk.power_cut(seed);
                return self.open();
            }
        }
        Ok(())
    }

    fn log(&mut self) -> &mut Log {
        self.log.as_mut().unwrap()
    }

    fn poll(&mut self) {
        let (now, log) = (self.now, self.log.as_mut().unwrap());
        self.jobs.extend(std::iter::from_fn(|| log.poll_job(now)));
        assert!(log.next_deadline().is_none_or(|due| due > now.instant));
    }

    /// Notes the log's promises, and checks what it says about itself.
    fn observe(&mut self) {
        let log = self.log.as_ref().unwrap();
        assert_eq!(log.damage(), None);
        assert_eq!(log.end_offset(), self.end);
        assert!(log.start_offset() >= self.start && log.start_offset() <= log.high_watermark());
        assert!(log.synced_offset() >= self.synced && log.synced_offset() <= self.end);
        (self.start, self.synced) = (log.start_offset(), log.synced_offset());
        self.saved_start = log.saved_start_offset();
        let readable = || self.batches.iter().filter(|batch| batch.end > self.start);
        if let (Some(first), Some(last)) = (readable().next(), readable().next_back()) {
            assert_eq!(log.last_epoch(), Some(last.epoch));
            assert_eq!(log.epoch_at(first.end - 1), Some(first.epoch));
            let next = readable().find(|batch| batch.epoch > first.epoch);
            let expected = (first.epoch, next.map_or(self.end, |batch| batch.base));
            assert_eq!(
                log.end_of_epoch(LeaderEpoch(first.epoch.0 + 1)),
                Some(expected)
            );
        }
    }

    fn run_all_jobs(&mut self) -> Result<(), DiskFailed> {
        for _ in 0..100 {
            self.poll();
            self.done.extend(self.jobs.drain(..).map(Job::run));
            if self.done.is_empty() {
                return self.log().failure().map_or(Ok(()), |_| Err(DiskFailed));
            }
            for done in std::mem::take(&mut self.done) {
                let now = self.now;
                self.log().complete(done, now).map_err(|_| DiskFailed)?;
            }
        }
        panic!("the jobs never end");
    }

    fn offset_at(&self, fraction: u8) -> Offset {
        self.start + (self.end - self.start) * i64::from(fraction) / 255
    }

    fn producer_id(&self, producer: u8) -> ProducerId {
        ProducerId((self.exact_producers_from + producer).into())
    }

    fn sent_by(&self, id: ProducerId) -> impl Iterator<Item = &Stored> {
        self.batches
            .iter()
            .rev()
            .filter(move |batch| batch.producer.is_some_and(|p| p.id == id))
    }

    fn build(
        &mut self,
        base: Offset,
        records: u8,
        bytes: u16,
        producer: Option<Producer>,
    ) -> Stored {
        let (mut builder, mut value) = (BatchBuilder::new(), vec![0; bytes.into()]);
        let jitter = |_| Timestamp(self.now.wall.0 + self.random.i64(-3000..3000));
        let times: Vec<_> = (0..records).map(jitter).collect();
        for &time in &times {
            self.random.fill(&mut value);
            builder.push(time, None, Some(&value));
        }
        let codec = if bytes.is_multiple_of(16) {
            Codec::Snappy
        } else {
            Codec::None
        };
        let mut bytes = builder.finish(codec, producer).to_vec();
        batch::stamp(&mut bytes, base, self.epoch);
        let (end, epoch) = (base + i64::from(records), self.epoch);
        Stored {
            base,
            end,
            epoch,
            times,
            producer,
            bytes,
        }
    }

    fn append(&mut self, records: u8, bytes: u16, producer: Option<u8>) -> Result<(), DiskFailed> {
        let producer = producer
            .map(|producer| self.producer_id(producer))
            .map(|id| Producer {
                id,
                epoch: 0,
                base_sequence: self.sent_by(id).map(|batch| batch.times.len() as i32).sum(),
            });
        let stored = self.build(self.end, records, bytes, producer);
        let (mut sent, epoch, now) = (stored.bytes.clone(), self.epoch, self.now);
        batch::stamp(&mut sent, Offset(0), LeaderEpoch(-1));
        let mut appended = self.log().append(&mut sent, epoch, now);
        if appended == Err(AppendError::NotReady) {
            self.run_all_jobs()?;
            appended = self.log().append(&mut sent, epoch, now);
        }
        match appended {
            Err(AppendError::Offline) => return Err(DiskFailed),
            Err(AppendError::TooLarge { size, .. }) => assert!(size > self.config.segment_bytes),
            // Retention took the last segment while the room was being made.
            Err(AppendError::NotReady) => assert_eq!(self.log().segment_count(), 0),
            other => {
                let appended = other.unwrap();
                assert_eq!(
                    (appended.first, appended.end, appended.duplicate),
                    (stored.base, stored.end, None)
                );
                self.end = stored.end;
                self.batches.push(stored);
            }
        }
        Ok(())
    }

    fn retry(&mut self, producer: u8, back: u8) {
        let id = self.producer_id(producer);
        let Some(mut original) = self.sent_by(id).nth(back.into()).cloned() else {
            return;
        };
        let (epoch, now) = (self.epoch, self.now);
        let again = self.log().append(&mut original.bytes, epoch, now).unwrap();
        assert_eq!((again.first, again.end), (original.base, original.end));
        assert_eq!(again.duplicate, original.times.iter().max().copied());

        let gap = Producer {
            id,
            epoch: 0,
            base_sequence: 1_000_000,
        };
        batch::set_producer(&mut original.bytes, Some(gap));
        let refusal = self.log().append(&mut original.bytes, epoch, now);
        assert!(matches!(
            refusal,
            Err(AppendError::Sequence(SequenceError::OutOfOrder { .. }))
        ));
    }

    fn replicate(&mut self, count: u8) -> Result<(), DiskFailed> {
        let (mut stream, mut sent) = (Vec::new(), Vec::<Stored>::new());
        for number in 0..count {
            let base = sent.last().map_or(self.end, |last| last.end);
            sent.push(self.build(base, 2, 20 * u16::from(number * count), None));
            stream.extend_from_slice(&sent[usize::from(number)].bytes);
        }
        let now = self.now;
        let taken = self.log().append_replicated(&stream, now);
        self.end = self.log().end_offset();
        sent.retain(|batch| batch.end <= self.end);
        let size: usize = sent.iter().map(|batch| batch.bytes.len()).sum();
        self.batches.extend(sent);
        match taken {
            Err(AppendError::Offline) => return Err(DiskFailed),
            Err(AppendError::NotReady) => assert_eq!(size, 0),
            other => assert_eq!(other, Ok(size)),
        }
        Ok(())
    }

    fn truncate(&mut self, offset: Offset) -> Result<(), DiskFailed> {
        let cut = self
            .batches
            .iter()
            .find(|batch| batch.end > offset && offset > self.start);
        let (end, now) = (cut.map_or(offset, |batch| batch.base), self.now);
        if end == self.end {
            return Ok(());
        }
        (self.unfinished_restart, self.synced) = (Some(end), self.synced.min(end));
        self.log().truncate(offset, now).map_err(|_| DiskFailed)?;
        self.batches.retain(|batch| batch.end <= end);
        self.restarted_at(end);
        Ok(())
    }

    fn restarted_at(&mut self, end: Offset) {
        if end <= self.start || self.batches.is_empty() {
            self.start = end;
            self.exact_producers_from += 2;
        }
        (self.end, self.synced, self.unfinished_restart) = (end, end, None);
    }

    /// `None` if retention moved the start while the jobs ran.
    fn warm<T>(
        &mut self,
        ask: impl Fn(&mut Log) -> Result<T, ReadError>,
    ) -> Result<Option<T>, DiskFailed> {
        for _ in 0..3 {
            match ask(self.log()) {
                Err(ReadError::Cold) => self.run_all_jobs()?,
                Err(ReadError::Offline) => return Err(DiskFailed),
                other => return Ok(Some(other.unwrap())),
            }
            if self.log().start_offset() != self.start {
                return Ok(None);
            }
        }
        panic!("it stays cold");
    }

    fn read(&mut self, at: u8, span: u8, max_bytes: usize) -> Result<(), DiskFailed> {
        let from = self.offset_at(at);
        let until = from + i64::from(span / 4);
        let Some(chunk) = self.warm(|log| log.read(from, until, max_bytes))? else {
            return Ok(());
        };
        let wanted = self
            .batches
            .iter()
            .filter(|batch| batch.end > from && batch.end <= until);
        assert_eq!(chunk.bytes.is_empty(), wanted.clone().next().is_none());
        let served: Vec<_> = wanted.take_while(|batch| batch.end <= chunk.next).collect();
        assert_eq!(chunk.next, served.last().map_or(from, |last| last.end));
        assert!(served.len() <= 1 || chunk.bytes.len() <= max_bytes);
        assert!(
            chunk.bytes
                == served
                    .iter()
                    .map(|batch| &batch.bytes[..])
                    .collect::<Vec<_>>()
                    .concat()
        );
        Ok(())
    }

    fn find_time(&mut self, back: u8) -> Result<(), DiskFailed> {
        let time = Timestamp(self.now.wall.0 + 3000 - 100 * i64::from(back));
        let Some(found) = self.warm(|log| log.offset_for_time(time))? else {
            return Ok(());
        };
        let mut records = self.batches.iter().flat_map(|batch| {
            (0..)
                .zip(&batch.times)
                .map(|(delta, &time)| (batch.base + delta, time, batch.epoch))
        });
        let expected = records.find(|record| record.0 >= self.start && record.1 >= time);
        assert_eq!(
            found.map(|found| (found.offset, found.timestamp, found.epoch)),
            expected
        );
        Ok(())
    }
}
