//! What happened in a run, as far as the checkers need to know. It judges nothing.

use std::collections::BTreeMap;
use std::ops::{Bound, Range};

use acklog_engine::batch::Producer;
use acklog_engine::{LeaderEpoch, Log, Offset, ProducerId};

use super::world::Host;
use crate::metadata::PartitionId;
use crate::replica::{Acks, PartitionError};

/// Records are numbered as they are made, and carry their number as their value.
pub type RecordId = u32;
/// A record in a log, with the leader epoch that stamped it.
pub type Entry = (LeaderEpoch, RecordId);

#[derive(Default)]
pub struct History {
    pub partitions: BTreeMap<PartitionId, Chronicle>,
    pub attempts: Vec<Attempt>,
    /// For each record, the idempotent producer that made it.
    pub authors: Vec<Option<ProducerId>>,
    pub producer_ids: Vec<ProducerId>,
    /// How often each rare thing happened.
    pub tally: BTreeMap<&'static str, u64>,
}

/// The history of one partition.
#[derive(Default)]
pub struct Chronicle {
    pub name: String,
    pub reigns: BTreeMap<LeaderEpoch, Reign>,
    /// Elections that were outside the fault budget, and so were allowed to lose records.
    pub pardons: Vec<LeaderEpoch>,
    pub sightings: Vec<Sighting>,
    /// Retention or a request may have deleted the records before this.
    pub deletable: Offset,
    /// A replica deleted the records before this, and crashed without having saved who wrote them.
    pub forgotten: Offset,
    /// What each replica's files held when the run was over.
    pub remains: Vec<Remains>,
}

/// One leader epoch. Its log is `base` and then `records`.
pub struct Reign {
    pub leader: Host,
    pub base: Tip,
    pub records: Vec<RecordId>,
    pub high_watermark: Offset,
}

/// Names a whole log by its last record.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Tip {
    pub epoch: Option<LeaderEpoch>,
    pub end: Offset,
}

/// What a producer sends, perhaps many times.
#[derive(Clone, Debug)]
pub struct Batch {
    pub partition: PartitionId,
    pub records: Range<RecordId>,
    pub producer: Option<Producer>,
}

pub struct Attempt {
    pub batch: Batch,
    pub acks: Acks,
    /// The epoch in which a leader last dealt with it.
    pub epoch: Option<LeaderEpoch>,
    /// The offset that the first record was given.
    pub first: Option<Offset>,
    /// As the broker gave it, whether or not it reached the client.
    pub answer: Option<Result<(), PartitionError>>,
    /// The producer had no earlier batch unanswered, and a leader no older than the one that
    /// acknowledged the last told it of a gap all the same.
    pub met_gap: bool,
}

/// A record that a reader got from the leader of `epoch`.
pub struct Sighting {
    pub epoch: LeaderEpoch,
    pub offset: Offset,
    /// `None` if the bytes were no record that anybody wrote.
    pub record: Option<RecordId>,
}

pub struct Remains {
    pub host: Host,
    pub start: Offset,
    pub entries: Vec<Entry>,
}

impl History {
    pub fn count(&mut self, event: &'static str, times: u64) {
        *self.tally.entry(event).or_default() += times;
    }

    /// Each acknowledged record of this level, with its partition, leader epoch and offset.
    pub fn acknowledged(
        &self,
        acks: Acks,
    ) -> impl Iterator<Item = (&Chronicle, LeaderEpoch, Offset, RecordId)> {
        let attempts = self.attempts.iter();
        let granted = attempts.filter(move |a| a.acks == acks && a.answer == Some(Ok(())));
        granted.flat_map(|attempt| {
            let (epoch, first) = attempt
                .epoch
                .zip(attempt.first)
                .expect("it was acknowledged");
            let chronicle = &self.partitions[&attempt.batch.partition];
            let records = attempt.batch.records.clone().zip(first.0..);
            records.map(move |(record, offset)| (chronicle, epoch, Offset(offset), record))
        })
    }

    /// How many records that were acknowledged at this level are gone, rightly or not.
    pub fn lost(&self, acks: Acks) -> usize {
        let acknowledged = self.acknowledged(acks);
        let lost = acknowledged.filter(|&(chronicle, _, offset, record)| {
            let found = chronicle.entry(chronicle.last_epoch(), offset);
            found.is_none_or(|(_, found)| found != record)
        });
        lost.count()
    }
}

impl Chronicle {
    pub fn last_epoch(&self) -> Option<LeaderEpoch> {
        self.reigns.keys().next_back().copied()
    }

    pub fn tip_of(&self, log: &Log) -> Tip {
        let (mut epoch, end) = (log.last_epoch(), log.end_offset());
        if end <= self.forgotten && end == log.start_offset() {
            // It may have forgotten their epochs too, but it deleted only committed records.
            let mut reigns = self.reigns.iter().rev();
            let witness = reigns.find(|(_, reign)| reign.high_watermark >= end);
            let last = self.entry(witness.map(|(&epoch, _)| epoch), end - 1);
            epoch = last.map(|(epoch, _)| epoch);
        }
        Tip { epoch, end }
    }

    /// What the leader of `epoch` had at `offset`, deleted or not.
    pub fn entry(&self, mut epoch: Option<LeaderEpoch>, offset: Offset) -> Option<Entry> {
        loop {
            let reign = self.reigns.get(&epoch?)?;
            if let Ok(index) = usize::try_from(offset - reign.base.end) {
                return Some((epoch?, *reign.records.get(index)?));
            }
            epoch = reign.base.epoch.filter(|&earlier| Some(earlier) < epoch);
        }
    }

    /// The last leader's log, from offset 0.
    pub fn last_log(&self) -> impl Iterator<Item = Entry> {
        (0..).map_while(|offset| self.entry(self.last_epoch(), Offset(offset)))
    }

    /// The first leader from `epoch` on that lacked this record, and had no pardon for it.
    pub fn first_to_lack(
        &self,
        epoch: LeaderEpoch,
        offset: Offset,
        record: RecordId,
    ) -> Option<(LeaderEpoch, Host)> {
        let until = self.pardon_after(epoch);
        let until = until.map_or(Bound::Unbounded, Bound::Excluded);
        let mut heirs = self.reigns.range((Bound::Included(epoch), until));
        let (&heir, reign) = heirs.find(|&(&heir, _)| {
            let found = self.entry(Some(heir), offset);
            found.is_none_or(|(_, found)| found != record)
        })?;
        Some((heir, reign.leader))
    }

    pub fn pardon_after(&self, epoch: LeaderEpoch) -> Option<LeaderEpoch> {
        self.pardons.iter().copied().find(|&pardon| pardon > epoch)
    }
}

impl Reign {
    pub fn end(&self) -> Offset {
        self.base.end + self.records.len() as i64
    }
}
