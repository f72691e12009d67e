//! The audit of runs that are still going on, one after another, on one partition.
//!
//! Each run has one producer with one request in flight, and retries until it is acknowledged.
//! So a promised record that the committed log lacks is lost as soon as a later one has been
//! committed, and until then it is only unconfirmed.

use std::ops::Range;

use super::cleanup::Allowed;
use super::partition::{Removal, SendOutcomes, examine};
use super::seen::SeenSequences;
use crate::load::payload::Stamp;
use crate::results::Acks;

/// What has become of some records so far.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct RunningCounts {
    /// Acknowledged, or at acks=0 sent.
    pub promised: u64,
    /// Records in attempts that failed.
    pub errors: u64,
    /// Of the promised ones, those that are known to be in the log or known to be lost.
    pub judged: u64,
    pub duplicated: u64,
    pub lost: u64,
}

#[derive(Debug, Default)]
pub(crate) struct RunningAudit {
    runs: Vec<AuditedRun>,
}

#[derive(Debug)]
struct AuditedRun {
    stamp: u32,
    acks: Acks,
    counts: RunningCounts,
    /// In the current pass over the log.
    seen: SeenSequences,
    /// In that pass, sequences below this have had their turn.
    passed: u64,
}

impl RunningAudit {
    /// No earlier run goes on. Call it before the run starts, or its records are a stranger's.
    pub fn start_run(&mut self, stamp: u32, acks: Acks) {
        self.runs
            .pop_if(|run| run.counts == RunningCounts::default());
        self.runs.push(AuditedRun {
            stamp,
            acks,
            counts: RunningCounts::default(),
            seen: SeenSequences::new(1),
            passed: 0,
        });
    }

    /// The latest run's counts since its start.
    pub fn produced(&mut self, promised: u64, errors: u64) {
        if let Some(run) = self.runs.last_mut() {
            (run.counts.promised, run.counts.errors) = (promised, errors);
        }
    }

    /// Forgets what was read, for a new pass from the log's start. Any new leader needs one, since
    /// it may lack records that were read before. The counts stand until the pass overtakes them.
    pub fn start_pass(&mut self) {
        for run in &mut self.runs {
            (run.seen, run.passed) = (SeenSequences::new(1), 0);
        }
    }

    /// Retention removed these offsets before this pass came to them.
    pub fn skip(&mut self, offsets: Range<u64>) {
        for run in &mut self.runs {
            run.seen.skip(offsets.clone());
        }
    }

    /// Takes the value of the next committed record.
    pub fn see(&mut self, value: &[u8]) {
        let Some(stamp) = Stamp::read(value).filter(|stamp| stamp.sequence < u64::MAX) else {
            return;
        };
        let Some(index) = self.runs.iter().rposition(|run| run.stamp == stamp.run) else {
            return;
        };
        let (earlier, rest) = self.runs.split_at_mut(index);
        earlier.iter_mut().for_each(|run| run.passed = u64::MAX);
        rest[0].passed = rest[0].passed.max(stamp.sequence + 1);
        rest[0].seen.see(0, stamp.sequence);
    }

    /// Over all runs at this acks level.
    pub fn counts(&mut self, acks: Acks) -> RunningCounts {
        let mut total = RunningCounts::default();
        for run in self.runs.iter_mut().filter(|run| run.acks == acks) {
            run.judge();
            total.promised += run.counts.promised;
            total.errors += run.counts.errors;
            total.judged += run.counts.judged;
            total.duplicated += run.counts.duplicated;
            total.lost += run.counts.lost;
        }
        total
    }
}

impl AuditedRun {
    fn judge(&mut self) {
        let judged = self.passed.min(self.counts.promised);
        if judged < self.counts.judged {
            return;
        }
        let outcomes = SendOutcomes {
            sent: judged,
            ..SendOutcomes::default()
        };
        let removal = Removal {
            allowed: Allowed {
                retention: true,
                compaction: false,
            },
            acked_offsets: None,
        };
        self.seen.reached_end = true;
        let audit = examine(self.acks, &[outcomes], &self.seen, None, removal).audit;
        (self.counts.judged, self.counts.lost) = (judged, audit.lost);
        self.counts.duplicated = audit.duplicated;
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::load::Workload;
    use crate::load::payload::Payloads;

    fn started(promised: u64) -> RunningAudit {
        let mut audit = RunningAudit::default();
        audit.start_run(1, Acks::One);
        audit.produced(promised, 0);
        audit
    }

    fn read(audit: &mut RunningAudit, run: u32, sequences: Range<u64>) {
        let mut payloads = Payloads::new(&Workload::default());
        for sequence in sequences {
            audit.see(payloads.stamped(Stamp {
                run,
                stream: 0,
                sequence,
                due: 0,
            }));
        }
    }

    /// Unconfirmed, duplicated and lost.
    fn fate(audit: &mut RunningAudit) -> [u64; 3] {
        let counts = audit.counts(Acks::One);
        [
            counts.promised - counts.judged,
            counts.duplicated,
            counts.lost,
        ]
    }

    #[test]
    fn a_missing_record_is_lost_only_once_a_later_one_is_committed() {
        let mut audit = started(30);
        read(&mut audit, 1, 0..10);
        assert_eq!(fate(&mut audit), [20, 0, 0]);
        read(&mut audit, 1, 25..28);
        read(&mut audit, 1, 27..28);
        assert_eq!(fate(&mut audit), [2, 1, 15]);
    }

    #[test]
    fn the_tail_of_a_run_is_judged_by_the_next_run_and_not_by_a_stranger() {
        let mut audit = started(12);
        read(&mut audit, 1, 0..10);
        audit.start_run(2, Acks::All);
        read(&mut audit, 77, 0..5);
        assert_eq!(fate(&mut audit), [2, 0, 0]);
        read(&mut audit, 2, 0..3);
        assert_eq!(fate(&mut audit), [0, 0, 2]);
    }

    #[test]
    fn a_new_leader_can_lose_what_was_read_and_retention_cannot() {
        let mut audit = started(10);
        read(&mut audit, 1, 0..9);
        assert_eq!(fate(&mut audit), [1, 0, 0]);
        audit.start_pass();
        audit.skip(0..3);
        read(&mut audit, 1, 3..5);
        assert_eq!(fate(&mut audit), [1, 0, 0]);
        read(&mut audit, 1, 9..10);
        assert_eq!(fate(&mut audit), [0, 0, 4]);
    }
}
