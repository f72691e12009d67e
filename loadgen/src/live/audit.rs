//! Says which records are lost while the producer is still running.
//!
//! The producer sends a record only once the one before is acknowledged. So a promised record
//! that the committed log lacks is lost as soon as a later one has been committed, and until then
//! it is only unconfirmed.

use acklog_protocol::Offset;

use super::messages::{RunId, Sighting};
use crate::load::Ranges;
use crate::results::Acks;

/// What became of the records of one acks level.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Count {
    /// Acknowledged, or at acks=0 sent.
    pub promised: u64,
    /// Attempts that failed.
    pub errors: u64,
    pub unconfirmed: u64,
    pub duplicated: u64,
    pub lost: u64,
}

#[derive(Debug, Default)]
pub(super) struct Audit {
    runs: Vec<Run>,
    /// The committed log, in order. Only a fault or another writer starts a new stretch.
    log: Vec<Stretch>,
}

#[derive(Debug)]
struct Run {
    id: RunId,
    acks: Acks,
    /// Sequences below this.
    promised: u64,
    errors: u64,
    /// Sequences below this have had their turn in the log. A truncation does not lower it.
    judged: u64,
}

/// Records whose offsets and sequences both count up by one.
#[derive(Debug)]
struct Stretch {
    first: Sighting,
    length: u64,
}

impl Audit {
    pub fn start_run(&mut self, id: RunId, acks: Acks) {
        self.runs.pop_if(|run| run.promised == 0 && run.errors == 0);
        self.runs.push(Run {
            id,
            acks,
            promised: 0,
            errors: 0,
            judged: 0,
        });
    }

    /// Takes the latest run's counts, and says whether each of them has grown.
    pub fn produced(&mut self, promised: u64, errors: u64) -> (bool, bool) {
        let Some(run) = self.runs.last_mut() else {
            return (false, false);
        };
        let grown = (promised > run.promised, errors > run.errors);
        (run.promised, run.errors) = (promised, errors);
        grown
    }

    /// Records of runs that it was not told of are somebody else's.
    pub fn see(&mut self, record: Sighting) {
        let Some(index) = self.runs.iter().rposition(|run| run.id == record.run) else {
            return;
        };
        self.runs[..index]
            .iter_mut()
            .for_each(|earlier| earlier.judged = u64::MAX);
        let run = &mut self.runs[index];
        run.judged = run.judged.max(record.sequence.saturating_add(1));
        match self.log.last_mut() {
            Some(last) if last.next() == record => last.length += 1,
            _ => self.log.push(Stretch {
                first: record,
                length: 1,
            }),
        }
    }

    pub fn truncate(&mut self, from: Offset) {
        self.log.retain(|stretch| stretch.first.offset < from);
        if let Some(last) = self.log.last_mut() {
            last.length = last.length.min((from - last.first.offset) as u64);
        }
    }

    pub fn count(&self, acks: Acks) -> Count {
        let mut count = Count::default();
        for run in self.runs.iter().filter(|run| run.acks == acks) {
            let (mut present, mut copies) = (Ranges::default(), 0);
            for stretch in self.log.iter().filter(|s| s.first.run == run.id) {
                present.insert(stretch.first.sequence..stretch.next().sequence);
                copies += stretch.length;
            }
            let missing = Ranges::of(0..run.promised).minus(&present);
            let lost = missing.and(&Ranges::of(0..run.judged)).count();
            count.promised += run.promised;
            count.errors += run.errors;
            count.unconfirmed += missing.count() - lost;
            count.duplicated += copies - present.count();
            count.lost += lost;
        }
        count
    }
}

impl Stretch {
    fn next(&self) -> Sighting {
        Sighting {
            offset: self.first.offset + self.length as i64,
            run: self.first.run,
            sequence: self.first.sequence.saturating_add(self.length),
        }
    }
}
