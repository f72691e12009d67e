//! What happened in a run, as far as the checkers need to know. It judges nothing.

mod groups;

use std::collections::BTreeMap;
use std::ops::{Bound, Range};

use acklog_engine::batch::{Outcome, Producer};
use acklog_engine::{LeaderEpoch, Log, Offset, ProducerId};
use acklog_replication::metadata::PartitionId;
use acklog_replication::replica::Acks;
use kafka_protocol::ResponseError;

pub use self::groups::{Assignment, Commit, GroupHistory, OffsetFetch, Ownership};
use crate::ids::{Host, RecordId};
use crate::records::{self, Stored};

pub const OFFSETS_TOPIC: &str = "__consumer_offsets";
pub const TRANSACTIONS_TOPIC: &str = "__transaction_state";

/// A record in a log, with the leader epoch that wrote it.
pub type Entry = (LeaderEpoch, RecordId);

#[derive(Default)]
pub struct History {
    pub partitions: BTreeMap<PartitionId, PartitionHistory>,
    pub attempts: Vec<Attempt>,
    /// For each record, the idempotent producer that may count on its being stored once.
    pub authors: Vec<Option<ProducerId>>,
    pub producer_ids: Vec<ProducerId>,
    pub groups: BTreeMap<String, GroupHistory>,
    pub transactions: Vec<Transaction>,
    /// Some fault has taken bytes that were synced, so that a sync promises nothing by itself.
    pub has_lost_synced_bytes: bool,
    /// Such a broker cannot tell a folder that it should delete from the last copy, and keeps it.
    pub unregistered: Vec<Host>,
    /// Replies that were not the answer to the oldest request on their connection.
    pub stray_replies: Vec<String>,
    /// How often each rare thing happened.
    pub tally: BTreeMap<&'static str, u64>,
}

#[derive(Default)]
pub struct PartitionHistory {
    pub topic: String,
    /// `<topic>-<index>`, which is also its folder.
    pub name: String,
    pub is_compacted: bool,
    pub has_always_synced: bool,
    pub terms: BTreeMap<LeaderEpoch, LeaderTerm>,
    /// Elections that were outside the fault budget, and so were allowed to lose records.
    pub lossy_elections: Vec<LeaderEpoch>,
    pub reads: Vec<Read>,
    pub committed_reads: Vec<CommittedRead>,
    /// Retention or a request may have deleted the records before this.
    pub deletable: Offset,
    /// The batch that had a bit of its leader epoch flipped, and its true epoch.
    pub mislabelled: Option<(Range<Offset>, LeaderEpoch)>,
    /// What each replica's files held when the run was over.
    pub final_logs: Vec<FinalLog>,
}

/// One leader epoch. Its log is `base` and then `records`.
pub struct LeaderTerm {
    pub leader: Host,
    pub base: LogEnd,
    pub records: Vec<RecordId>,
    pub high_watermark: Offset,
}

/// Identifies a whole log by its last record.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct LogEnd {
    pub epoch: Option<LeaderEpoch>,
    pub end: Offset,
}

/// What a producer sends, perhaps many times.
#[derive(Clone, Debug)]
pub struct Batch {
    pub partition: PartitionId,
    pub records: Range<RecordId>,
    pub producer: Option<Producer>,
    /// Its place in [`History::transactions`].
    pub transaction: Option<usize>,
}

#[derive(Debug, Default)]
pub struct Transaction {
    pub id: String,
    pub topic: String,
    pub batches: Vec<Batch>,
    /// The position that it processed. It commits the next one.
    pub input: Option<i64>,
    pub told: KnownOutcome,
}

/// What a producer knows of its transaction.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum KnownOutcome {
    /// No commit was sent, or the only one was refused for good.
    #[default]
    NotCommitted,
    InDoubt,
    Committed,
}

/// What a `read_committed` consumer took from one fetch, which moved it over `offsets`.
pub struct CommittedRead {
    pub offsets: Range<Offset>,
    pub records: Vec<(Offset, RecordId)>,
}

/// One sending of a batch.
pub struct Attempt {
    pub batch: Batch,
    pub acks: Acks,
    pub host: Host,
    /// The offset of the first record, as the client was told.
    pub answer: Option<Result<Offset, ResponseError>>,
    /// See [`PartitionHistory::witness`].
    pub epoch: Option<LeaderEpoch>,
    /// The answer was OUT_OF_ORDER_SEQUENCE_NUMBER, and no lost record explains it.
    pub met_false_gap: bool,
}

/// A record that a consumer got.
pub struct Read {
    pub host: Host,
    pub offset: Offset,
    /// `None` if the bytes were damaged, or skipped the offset.
    pub record: Option<RecordId>,
    /// See [`PartitionHistory::witness`].
    pub epoch: Option<LeaderEpoch>,
}

pub struct FinalLog {
    pub host: Host,
    pub offsets: Range<Offset>,
    pub records: Vec<Stored>,
}

impl History {
    pub fn count(&mut self, event: &'static str, times: u64) {
        *self.tally.entry(event).or_default() += times;
    }

    /// Makes a batch of new records. An idempotent producer's sequence moves past them.
    pub fn new_batch(
        &mut self,
        partition: PartitionId,
        records: RecordId,
        identity: Option<&mut Producer>,
    ) -> Batch {
        let first = self.authors.len() as RecordId;
        let producer = identity.as_deref().copied();
        if let Some(identity) = identity {
            identity.base_sequence += records as i32;
        }
        let authors = (0..records).map(|_| producer.map(|producer| producer.id));
        self.authors.extend(authors);
        Batch {
            partition,
            records: first..first + records,
            producer,
            transaction: None,
        }
    }

    /// Returns the attempt's number.
    pub fn note_attempt(&mut self, batch: Batch, acks: Acks, host: Host) -> usize {
        self.attempts.push(Attempt {
            batch,
            acks,
            host,
            answer: None,
            epoch: None,
            met_false_gap: false,
        });
        self.attempts.len() - 1
    }

    pub fn note_answer(&mut self, attempt: usize, answer: Result<Offset, ResponseError>) {
        let attempt = &mut self.attempts[attempt];
        let (records, log) = (
            &attempt.batch.records,
            &self.partitions[&attempt.batch.partition],
        );
        tracing::debug!(
            "{} on {}: records {records:?}: {answer:?}",
            log.name,
            attempt.host
        );
        attempt.answer = Some(answer);
        attempt.epoch = answer.ok().and_then(|first| {
            let last = (first + (records.len() as i64 - 1), records.end - 1);
            log.witness(Some(attempt.host), last, attempt.acks == Acks::All)
        });
    }

    /// Each acknowledged record of this level, with its partition, leader epoch and offset.
    pub fn acknowledged(
        &self,
        acks: Acks,
    ) -> impl Iterator<Item = (&PartitionHistory, LeaderEpoch, Offset, RecordId)> {
        let attempts = self.attempts.iter().filter(move |a| a.acks == acks);
        let granted = attempts.filter_map(|a| Some((&a.batch, a.epoch?, a.answer?.ok()?)));
        granted.flat_map(|(batch, epoch, first)| {
            let log = &self.partitions[&batch.partition];
            let records = batch.records.clone().zip(first.0..);
            records.map(move |(record, offset)| (log, epoch, Offset(offset), record))
        })
    }

    /// How many records that were acknowledged at this level are gone, rightly or not.
    pub fn lost(&self, acks: Acks) -> usize {
        let acknowledged = self.acknowledged(acks);
        let lost = acknowledged.filter(|&(log, _, offset, record)| {
            log.last_epoch()
                .is_none_or(|last| !log.holds(last, offset, record))
        });
        lost.count()
    }

    /// The groups that must keep their promises. Past the fault budget, none has to.
    pub fn durable_groups(&self) -> impl Iterator<Item = (&String, &GroupHistory)> {
        let mut logs = self.partitions.values();
        let is_lossy =
            logs.any(|log| log.topic == OFFSETS_TOPIC && !log.lossy_elections.is_empty());
        self.groups.iter().filter(move |_| !is_lossy)
    }

    /// Whether the transactions on this topic must keep their promises. Those on a topic that syncs
    /// must also outlast a power cut that takes the rest of the coordinators' logs.
    pub fn keeps_transactions(&self, topic: &str) -> bool {
        let own = || self.partitions.values().filter(|log| log.topic == topic);
        let mut internal = self.partitions.values().filter(|log| log.is_internal());
        let is_synced = !self.has_lost_synced_bytes && own().all(|log| log.has_always_synced);
        own().all(|log| log.lossy_elections.is_empty())
            && (is_synced || internal.all(|log| log.lossy_elections.is_empty()))
    }

    /// The records of this log that are outside a transaction, or in one that it shows as committed.
    pub fn visible(
        &self,
        log: impl Iterator<Item = (Offset, RecordId)>,
    ) -> BTreeMap<Offset, RecordId> {
        let mut producers = BTreeMap::new();
        for batch in self.transactions.iter().flat_map(|it| &it.batches) {
            let tag = batch.producer.map(|it| records::producer_tag(it.id));
            producers.extend(batch.records.clone().zip(tag.into_iter().cycle()));
        }
        let (mut visible, mut open) = (BTreeMap::new(), BTreeMap::<_, Vec<_>>::new());
        for (offset, record) in log {
            match (records::as_marker(record), producers.get(&record)) {
                (Some((tag, outcome)), _) => {
                    let ended = open.remove(&tag).filter(|_| outcome == Outcome::Commit);
                    visible.extend(ended.into_iter().flatten());
                }
                (None, Some(&tag)) => open.entry(tag).or_default().push((offset, record)),
                (None, None) => visible.extend([(offset, record)]),
            }
        }
        visible
    }
}

impl PartitionHistory {
    pub fn is_internal(&self) -> bool {
        [OFFSETS_TOPIC, TRANSACTIONS_TOPIC].contains(&&*self.topic)
    }

    pub fn last_epoch(&self) -> Option<LeaderEpoch> {
        self.terms.keys().next_back().copied()
    }

    /// The last leader's.
    pub fn high_watermark(&self) -> Offset {
        let last = self.terms.values().next_back();
        last.map_or(Offset(0), |term| term.high_watermark)
    }

    /// The epoch that wrote a record which some log has under `label`.
    pub fn true_epoch(&self, label: Option<LeaderEpoch>, offset: Offset) -> Option<LeaderEpoch> {
        match &self.mislabelled {
            Some((batch, epoch)) if batch.contains(&offset) => {
                let writer = self.entry(label, offset).map(|(writer, _)| writer);
                label.filter(|_| writer == label).or(Some(*epoch))
            }
            _ => label,
        }
    }

    pub fn end_of(&self, log: &Log) -> LogEnd {
        let end = log.end_offset();
        let epoch = self.true_epoch(log.last_epoch(), end - 1);
        LogEnd { epoch, end }
    }

    /// What the leader of `epoch` had at `offset`, deleted or not.
    pub fn entry(&self, mut epoch: Option<LeaderEpoch>, offset: Offset) -> Option<Entry> {
        loop {
            let term = self.terms.get(&epoch?)?;
            if let Ok(index) = usize::try_from(offset - term.base.end) {
                return Some((epoch?, *term.records.get(index)?));
            }
            epoch = term.base.epoch.filter(|&earlier| Some(earlier) < epoch);
        }
    }

    /// The latest epoch so far in which `host` led with this record at this offset, and had
    /// committed it if that is asked for. A broker that tells a client of a record must have one.
    /// For a read from a follower, any leader will do.
    pub fn witness(
        &self,
        host: Option<Host>,
        (offset, record): (Offset, RecordId),
        is_committed: bool,
    ) -> Option<LeaderEpoch> {
        let found = self.terms.iter().rfind(|&(&epoch, term)| {
            host.is_none_or(|host| term.leader == host)
                && (!is_committed || offset < term.high_watermark)
                && self.holds(epoch, offset, record)
        });
        found.map(|(&epoch, _)| epoch)
    }

    /// The last leader's log, from offset 0.
    pub fn last_log(&self) -> impl Iterator<Item = Entry> {
        (0..).map_while(|offset| self.entry(self.last_epoch(), Offset(offset)))
    }

    pub fn last_records(&self) -> impl Iterator<Item = (Offset, RecordId)> {
        ((0..).map(Offset)).zip(self.last_log().map(|(_, record)| record))
    }

    /// The first leader from `epoch` on that lacked this record, within the fault budget.
    pub fn first_to_lack(
        &self,
        epoch: LeaderEpoch,
        offset: Offset,
        record: RecordId,
    ) -> Option<(LeaderEpoch, Host)> {
        let until = self.lossy_election_after(epoch);
        let until = until.map_or(Bound::Unbounded, Bound::Excluded);
        let mut later = self.terms.range((Bound::Included(epoch), until));
        let (&epoch, term) = later.find(|&(&epoch, _)| !self.holds(epoch, offset, record))?;
        Some((epoch, term.leader))
    }

    pub fn lossy_election_after(&self, epoch: LeaderEpoch) -> Option<LeaderEpoch> {
        let mut elections = self.lossy_elections.iter().copied();
        elections.find(|&election| election > epoch)
    }

    fn holds(&self, epoch: LeaderEpoch, offset: Offset, record: RecordId) -> bool {
        let found = self.entry(Some(epoch), offset);
        found.is_some_and(|(_, found)| found == record)
    }
}

impl LeaderTerm {
    pub fn end(&self) -> Offset {
        self.base.end + self.records.len() as i64
    }
}
