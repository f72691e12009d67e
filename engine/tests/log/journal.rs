//! Logs that share one sync lose nothing that they would have kept with their own.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use acklog_engine::batch::{BatchBuilder, Codec};
use acklog_engine::inspect::Journal;
use acklog_engine::sim::MemDisk;
use acklog_engine::{
    AppendError, DataDir, Disk, FlushPolicy, Job, LeaderEpoch, Log, LogConfig, Now, Offset,
};

use crate::support::{origin, read_all};

const DATA: &str = "/data";
const LOGS: usize = 6;

/// The logs of one data directory, beside what each should hold.
struct Broker {
    disk: MemDisk,
    dir: Option<DataDir>,
    logs: Vec<Log>,
    /// Each log's batches, of one record each, and how many of them it has acknowledged.
    model: Vec<(Vec<Vec<u8>>, usize)>,
    segment_bytes: u64,
    written: u64,
    now: Now,
}

/// An operation ran into an injected failure.
#[derive(Debug)]
struct Failed;

impl Broker {
    fn new(segment_bytes: u64) -> Self {
        let (disk, model) = (MemDisk::new(), vec![Default::default(); LOGS]);
        let mut broker = Self {
            disk,
            dir: None,
            logs: Vec::new(),
            model,
            segment_bytes,
            written: 0,
            now: origin(),
        };
        broker.start().unwrap();
        // The first syncs are the logs' own, until each checkpoint names the journal.
        (0..4).for_each(|_| broker.round(100).unwrap());
        broker
    }

    fn open(&self, index: usize) -> Result<Log, Failed> {
        let dir = self.dir.as_ref().unwrap();
        let path = dir
            .create_partition("t", index as i32, 1)
            .map_err(|_| Failed)?;
        let config = LogConfig {
            flush: FlushPolicy::BeforeAck,
            segment_bytes: self.segment_bytes,
            ..LogConfig::default()
        };
        let (log, recovery) = Log::open_in(dir, &path, config, self.now).map_err(|_| Failed)?;
        assert_eq!(recovery.damage, None);
        Ok(log)
    }

    fn kill(&mut self) {
        (self.logs, self.dir) = (Vec::new(), None);
    }

    fn start(&mut self) -> Result<(), Failed> {
        self.kill();
        let dir = DataDir::open(Arc::new(self.disk.clone()), Path::new(DATA), 1);
        self.dir = Some(dir.map_err(|_| Failed)?);
        self.logs = (0..LOGS)
            .map(|index| self.open(index))
            .collect::<Result<_, _>>()?;
        Ok(())
    }

    /// Returns how many acknowledged batches each log lacks. None holds a batch that it should not.
    fn losses(&mut self) -> Vec<usize> {
        let logs = self.logs.iter_mut().zip(&mut self.model);
        let losses = logs.map(|(log, (batches, acknowledged))| {
            let found = read_all(log, Offset(0), self.now).unwrap();
            assert!(batches.starts_with(&found), "{:?}", log.dir());
            *batches = found;
            std::mem::replace(acknowledged, batches.len()).saturating_sub(batches.len())
        });
        losses.collect()
    }

    fn assert_survives(&mut self, crash: impl FnOnce(&MemDisk)) {
        self.kill();
        crash(&self.disk);
        self.start().unwrap();
        assert_eq!(self.losses(), [0; LOGS]);
    }

    fn append(&mut self, index: usize, bytes: usize) -> Result<(), Failed> {
        self.written += 1;
        let mut builder = BatchBuilder::new();
        builder.push(
            self.now.wall,
            Some(&self.written.to_be_bytes()),
            Some(&vec![7; bytes]),
        );
        let batch = builder.finish(Codec::None, None);
        loop {
            match self.logs[index].append(batch, LeaderEpoch(0), self.now) {
                Ok(_) => break,
                Err(AppendError::NotReady) => self.run_jobs()?,
                Err(_) => return Err(Failed),
            }
        }
        self.model[index].0.push(batch.to_vec());
        Ok(())
    }

    fn run_jobs(&mut self) -> Result<(), Failed> {
        loop {
            let (mut owners, mut jobs) = (Vec::new(), Vec::new());
            for (index, log) in self.logs.iter_mut().enumerate() {
                jobs.extend(std::iter::from_fn(|| log.poll_job(self.now)));
                owners.resize(jobs.len(), index);
            }
            if jobs.is_empty() {
                return self
                    .logs
                    .iter()
                    .all(|log| log.failure().is_none())
                    .then_some(())
                    .ok_or(Failed);
            }
            for (index, done) in owners.into_iter().zip(Job::run_together(jobs)) {
                let _ = self.logs[index].complete(done, self.now);
                self.model[index].1 = self.logs[index].ack_offset().0 as usize;
            }
        }
    }

    /// One batch for each log, all acknowledged.
    fn round(&mut self, bytes: usize) -> Result<(), Failed> {
        (0..LOGS).try_for_each(|index| self.append(index, bytes))?;
        self.run_jobs()?;
        assert!(
            self.model
                .iter()
                .all(|(batches, acknowledged)| batches.len() == *acknowledged)
        );
        Ok(())
    }

    fn pass(&mut self, time: Duration) -> Result<(), Failed> {
        self.now = self.now + time;
        self.run_jobs()
    }

    fn truncate(&mut self, index: usize, count: usize) -> Result<(), Failed> {
        let (batches, acknowledged) = &mut self.model[index];
        let end = batches.len().saturating_sub(count);
        *acknowledged = end.min(*acknowledged);
        self.logs[index]
            .truncate(Offset(end as i64), self.now)
            .map_err(|_| Failed)?;
        batches.truncate(end);
        Ok(())
    }

    fn recreate(&mut self, index: usize) -> Result<(), Failed> {
        self.model[index].1 = 0;
        self.logs.remove(index).delete().map_err(|_| Failed)?;
        self.model[index].0.clear();
        self.logs.insert(index, self.open(index)?);
        Ok(())
    }

    fn journal_files(&self) -> Vec<PathBuf> {
        let dir = Path::new(DATA).join("journal");
        self.disk
            .list(&dir)
            .unwrap()
            .iter()
            .map(|name| dir.join(name))
            .collect()
    }
}

#[test]
fn one_sync_covers_all_logs_and_without_the_journal_their_records_are_lost() {
    for loses_journal in [false, true] {
        let mut broker = Broker::new(1 << 20);
        let steps = broker.disk.steps();
        broker.round(100).unwrap();
        // A write to each segment, and one sync of the journal after a write and perhaps zeros.
        assert!((2..=3).contains(&(broker.disk.steps() - steps - LOGS as u64)));

        broker.kill();
        broker.disk.lose_unsynced();
        if loses_journal {
            broker
                .disk
                .remove_dir(&Path::new(DATA).join("journal"))
                .unwrap();
        }
        let journal = Journal::read(&broker.disk, Path::new(DATA)).unwrap();
        let seen = journal
            .describe(Arc::new(broker.disk.clone()), Path::new("/data/t-0"))
            .unwrap();
        assert_eq!(
            (seen.end, seen.is_incomplete),
            ((!loses_journal).then_some(Offset(5)), loses_journal)
        );
        broker.start().unwrap();
        assert!(
            broker
                .logs
                .iter()
                .all(|log| log.is_suspect() == loses_journal)
        );
        assert!(
            broker
                .losses()
                .iter()
                .all(|&lost| (lost > 0) == loses_journal)
        );
    }
}

#[test]
fn a_flipped_bit_anywhere_in_the_journal_makes_its_logs_suspect() {
    for position in (0..).step_by(29) {
        let mut broker = Broker::new(1 << 20);
        broker.round(10).unwrap();
        broker.kill();
        broker.disk.lose_unsynced();
        if broker
            .disk
            .flip_bit(&broker.journal_files()[0], position, 1)
            .is_err()
        {
            return assert!(position > 1000);
        }
        broker.start().unwrap();
        let suspects: Vec<_> = broker.logs.iter().map(Log::is_suspect).collect();
        let losses = broker.losses();
        assert!(
            losses
                .iter()
                .zip(suspects)
                .all(|(&lost, is_suspect)| lost == 0 || is_suspect),
            "byte {position}"
        );
    }
}

#[test]
fn a_log_that_is_opened_on_its_own_finds_its_records_in_the_journal() {
    let mut broker = Broker::new(1 << 20);
    broker.round(100).unwrap();
    broker.kill();
    broker.disk.lose_unsynced();
    let opened = Log::open(
        Arc::new(broker.disk.clone()),
        Path::new("/data/t-2"),
        LogConfig::default(),
        broker.now,
    );
    assert_eq!(opened.unwrap().0.end_offset(), Offset(5));
    broker.assert_survives(|_| {});
}

#[test]
fn files_are_reused_once_the_logs_have_synced_their_own() {
    let mut broker = Broker::new(1 << 30);
    for _ in 0..80 {
        broker.round(30_000).unwrap();
        broker.pass(Duration::from_secs(2)).unwrap();
        // Logs that pause sync their own files.
        if broker.written.is_multiple_of(5) {
            broker.pass(Duration::from_secs(3)).unwrap();
        }
    }
    assert!((2..=3).contains(&broker.journal_files().len()));
    broker.assert_survives(MemDisk::lose_unsynced);
    assert!(!broker.logs.iter().any(Log::is_suspect));
}

#[test]
fn the_loss_of_the_journals_newest_file_makes_its_logs_suspect() {
    let mut broker = Broker::new(1 << 30);
    while broker.journal_files().len() < 2 {
        broker.round(30_000).unwrap();
    }
    broker.round(100).unwrap();
    let newest = broker.journal_files().pop().unwrap();
    broker.kill();
    broker.disk.lose_unsynced();
    broker.disk.remove_file(&newest).unwrap();
    broker.start().unwrap();
    assert!(broker.logs.iter().all(Log::is_suspect));
    assert!(broker.losses().iter().all(|&lost| lost > 0));
}

#[test]
fn large_batches_are_not_written_twice() {
    let mut broker = Broker::new(1 << 30);
    let journal = broker.disk.read(&broker.journal_files()[0]).unwrap();
    (0..3).for_each(|_| broker.round(100_000).unwrap());
    assert!(broker.disk.read(&broker.journal_files()[0]).unwrap() == journal);
    broker.round(100).unwrap();
    broker.assert_survives(MemDisk::lose_unsynced);
}

#[test]
fn after_a_failed_sync_of_the_journal_the_logs_sync_their_own_files() {
    let mut broker = Broker::new(1 << 20);
    broker.disk.fail_syncs(1);
    broker.round(100).unwrap();
    let journal = broker.disk.read(&broker.journal_files()[0]).unwrap();
    broker.round(100).unwrap();
    assert_eq!(
        broker.disk.read(&broker.journal_files()[0]).unwrap(),
        journal
    );
    broker.assert_survives(MemDisk::lose_unsynced);
}

/// Rolls, truncates, deletes and creates again, idles and restarts, among shared syncs.
fn workload(broker: &mut Broker, seed: u64) -> Result<(), Failed> {
    let mut random = fastrand::Rng::with_seed(seed);
    for _ in 0..24 {
        let index = random.usize(..LOGS);
        match random.u8(..20) {
            0..3 => broker.truncate(index, random.usize(1..4))?,
            3..5 => broker.recreate(index)?,
            5 => broker.pass(Duration::from_secs(4))?,
            6 => {
                broker.start()?;
                broker
                    .logs
                    .iter()
                    .zip(&broker.model)
                    .for_each(|(log, (_, acked))| assert!(log.end_offset().0 >= *acked as i64));
            }
            _ => {}
        }
        broker.round(random.usize(..3) * 50)?;
    }
    Ok(())
}

/// `ACKLOG_SEEDS` widens the search.
#[test]
fn a_power_cut_or_an_error_at_any_step_loses_no_ack_and_brings_nothing_back() {
    let seeds = std::env::var("ACKLOG_SEEDS").map_or(2, |count| count.parse().unwrap());
    for seed in 0..seeds {
        for step in (seed..).step_by(7) {
            println!("seed {seed}, step {step}");
            let mut broker = Broker::new(2500);
            let before = broker.disk.steps();
            match step % 3 {
                0 => broker.disk.fail_once_after(step),
                _ => broker.disk.die_after(step),
            }
            let _ = workload(&mut broker, seed);
            if broker.disk.steps() - before <= step {
                break;
            }
            broker.kill();
            if step % 3 > 0 {
                // The power fails during the recovery too.
                broker.disk.power_cut(step);
                broker.disk.die_after(step % 50);
            }
            let _ = broker.start();
            broker.assert_survives(|disk| disk.power_cut(!step));
            (0..4).for_each(|_| broker.round(30).unwrap());
            broker.assert_survives(|disk| disk.power_cut(step + 1));
        }
    }
}
