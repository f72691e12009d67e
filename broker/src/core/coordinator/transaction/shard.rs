//! The transactional ids of one `__transaction_state` partition, during one leadership.
//!
//! An id changes at once. Its producer is answered, and its markers are sent, when the record of
//! that change has committed.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::time::{Duration, Instant};

use acklog_engine::batch::{Batch, Marker, Outcome};
use acklog_engine::{LeaderEpoch, Offset, ProducerId, ProducerIdAndEpoch};
use acklog_replication::metadata::Image;
use acklog_replication::planted::{self, Bug};
use kafka_protocol::ResponseError;

use super::record;
use super::state::{Command, State, Step, Transaction, size_of_partitions};
use crate::core::coordinator::rpc::{Answer, Call, CallResult, TopicPartition};
use crate::core::coordinator::runtime::{
    self, Deadlines, Outbox, StateMachine, UnreadableRecord, Write, WriteId,
};
use crate::core::coordinator::topics::TopicsSummary;
use crate::core::internal_topics::{OFFSETS_TOPIC, TRANSACTIONS_TOPIC};
use crate::settings::TransactionSettings;

/// For each partition. Beyond it the ids that have been idle longest expire early.
const MAX_STATE_BYTES: usize = 128 << 20;
/// A request waits this long for the markers of the transaction before, since that is quicker than
/// a client's retry.
const MAX_MARKER_WAIT: Duration = Duration::from_secs(1);
const FIRST_RETRY: Duration = Duration::from_millis(2);
const MAX_RETRY: Duration = Duration::from_millis(200);

pub(super) type Context<'a> = runtime::Context<'a, TransactionShard>;
/// Gets the id and epoch that the producer uses next.
pub(super) type Reply =
    Box<dyn FnOnce(Result<ProducerIdAndEpoch, ResponseError>, &mut Outbox) + Send>;

pub(crate) struct TransactionShard {
    settings: TransactionSettings,
    entries: BTreeMap<String, Entry>,
    by_producer: BTreeMap<ProducerId, String>,
    bytes: usize,
    /// When an open transaction times out, or markers are sent again.
    deadlines: Deadlines,
    /// Of the ids that have no transaction.
    expiries: Deadlines,
    topics: TopicsSummary,
    is_open: bool,
}

struct Entry {
    transaction: Transaction,
    /// Its keys in `by_producer`.
    producer_ids: [Option<ProducerId>; 2],
    bytes: usize,
    /// Of the record that it was loaded from, or began with.
    leader_epoch: LeaderEpoch,
    last_write: WriteId,
    /// Its timeout came at the last epoch, and has asked for the next producer id.
    timeout_awaits_id: bool,
    markers: Markers,
    /// Commands that wait for the markers, each with when it gives up.
    parked: VecDeque<(Instant, Command, Reply)>,
}

#[derive(Default)]
struct Markers {
    /// Those that have not committed.
    missing: BTreeSet<TopicPartition>,
    /// Those of them that are not on their way.
    unsent: Vec<TopicPartition>,
    closed: Vec<(TopicPartition, Offset)>,
    sync: bool,
    backoff: Duration,
    retry_at: Option<Instant>,
}

impl StateMachine for TransactionShard {
    const TOPIC: &str = TRANSACTIONS_TOPIC;
    type Settings = TransactionSettings;

    fn new(settings: &TransactionSettings, _seed: u64) -> Self {
        Self {
            settings: settings.clone(),
            entries: BTreeMap::new(),
            by_producer: BTreeMap::new(),
            bytes: 0,
            deadlines: Deadlines::default(),
            expiries: Deadlines::default(),
            topics: TopicsSummary::default(),
            is_open: false,
        }
    }

    /// Once open, the state is ahead of the log.
    fn replay(&mut self, batch: &Batch<'_>, _: &Image) -> Result<(), UnreadableRecord> {
        if self.is_open || batch.is_control() {
            return Ok(());
        }
        for stored in batch.records(&mut Vec::new())? {
            let stored = stored?;
            let (id, transaction) = record::decode(stored.key.unwrap_or_default(), stored.value)?;
            self.entries.remove(id);
            self.entries.extend(
                transaction.map(|it| (id.to_owned(), Entry::new(it, batch.leader_epoch()))),
            );
        }
        Ok(())
    }

    fn open(&mut self, context: &mut Context<'_>) -> Result<(), UnreadableRecord> {
        self.is_open = true;
        if planted::is_on(Bug::AbortPreparedCommit) {
            let states = self
                .entries
                .values_mut()
                .map(|it| &mut it.transaction.state);
            let prepared = states.filter(|state| matches!(state, State::Prepare(_)));
            prepared.for_each(|state| *state = State::Prepare(Outcome::Abort));
        }
        for entry in self.entries.values_mut() {
            entry.transaction.may_have_lost_epochs |=
                context.may_have_lost_since(entry.leader_epoch);
        }
        for id in Vec::from_iter(self.entries.keys().cloned()) {
            self.note_change(&id, context);
        }
        Ok(())
    }

    fn next_deadline(&self) -> Option<Instant> {
        self.deadlines
            .next()
            .into_iter()
            .chain(self.expiries.next())
            .min()
    }

    fn tick(&mut self, context: &mut Context<'_>) {
        let now = context.now.instant;
        while let Some(id) = self.expiries.pop_due(now) {
            self.expire(&id, context);
        }
        while let Some(id) = self.deadlines.pop_due(now) {
            let entry = self.entries.get_mut(&id).expect("it has a deadline");
            while let Some((_, _, reply)) = entry.parked.pop_front_if(|(until, ..)| *until <= now) {
                reply(Err(ResponseError::ConcurrentTransactions), context.out);
            }
            if entry.markers.retry_at.take_if(|at| *at <= now).is_some() {
                self.send_markers(&id, context);
            } else if entry.transaction.state == State::Ongoing {
                self.execute(&id, Command::TimeOut, Box::new(|_, _| {}), None, context);
            }
            self.arm(&id, context);
        }
    }

    fn close(self, out: &mut Outbox) {
        for (_, _, reply) in self.entries.into_values().flat_map(|entry| entry.parked) {
            reply(Err(ResponseError::NotCoordinator), out);
        }
    }
}

impl TransactionShard {
    /// With the partitions that it has. In a Prepare state, those that still lack a marker.
    pub(super) fn get(&self, id: &str) -> Option<(&Transaction, &BTreeSet<TopicPartition>)> {
        let Entry {
            transaction,
            markers,
            ..
        } = self.entries.get(id)?;
        let is_ending = !markers.missing.is_empty();
        Some((
            transaction,
            if is_ending {
                &markers.missing
            } else {
                &transaction.partitions
            },
        ))
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = (&String, &Transaction)> {
        self.entries
            .iter()
            .map(|(id, entry)| (id, &entry.transaction))
    }

    pub(super) fn of_producer(&self, producer: ProducerId) -> Option<&Transaction> {
        Some(
            &self
                .entries
                .get(self.by_producer.get(&producer)?)?
                .transaction,
        )
    }

    pub(super) fn execute(
        &mut self,
        id: &str,
        command: Command,
        reply: Reply,
        unused_id: Option<ProducerId>,
        context: &mut Context<'_>,
    ) {
        let step = self.apply(id, &command, unused_id, context);
        if let Ok(Step::Changed | Step::Fenced) = step {
            self.save(id, context);
        }
        match (step, self.entries.get_mut(id)) {
            (Ok(Step::NeedsProducerId), _) => self.ask_for_producer_id(id, command, reply, context),
            (Ok(Step::Fenced | Step::AwaitsMarkers), Some(entry)) => {
                (entry.parked).push_back((context.now.instant + MAX_MARKER_WAIT, command, reply));
                self.arm(id, context);
            }
            // A refusal waits too, since it may rest on a change that a failover would undo.
            (Ok(_) | Err(_), Some(entry))
                if step != Err(ResponseError::CoordinatorNotAvailable) =>
            {
                let result = step.map(|_| entry.transaction.next_producer());
                context.await_commit(entry.last_write, move |_, outcome, context| {
                    reply(outcome.and(result), context.out)
                });
            }
            _ => reply(
                Err(step.err().unwrap_or(ResponseError::CoordinatorNotAvailable)),
                context.out,
            ),
        }
    }

    fn ask_for_producer_id(
        &mut self,
        id: &str,
        command: Command,
        reply: Reply,
        context: &mut Context<'_>,
    ) {
        let is_timeout = matches!(command, Command::TimeOut);
        if let Some(entry) = self.entries.get_mut(id).filter(|_| is_timeout) {
            entry.timeout_awaits_id = true;
        }
        let (id, anywhere) = (id.to_owned(), TopicPartition::new(TRANSACTIONS_TOPIC, 0));
        context.call(
            anywhere,
            Call::NextProducerId,
            move |shard, answer, context| {
                if let Some(entry) = shard.entries.get_mut(&id).filter(|_| is_timeout) {
                    entry.timeout_awaits_id = false;
                    // Otherwise `arm` has set the deadline for the state that has come since.
                    if entry.transaction.state == State::Ongoing {
                        shard
                            .deadlines
                            .set(&id, Some(context.now.instant + MAX_RETRY));
                    }
                }
                match answer {
                    Ok(Answer::ProducerId(unused)) => {
                        shard.execute(&id, command, reply, Some(unused), context)
                    }
                    Ok(_) => reply(Err(ResponseError::CoordinatorNotAvailable), context.out),
                    Err(error) => reply(Err(error), context.out),
                }
            },
        );
    }

    fn apply(
        &mut self,
        id: &str,
        command: &Command,
        unused_id: Option<ProducerId>,
        context: &mut Context<'_>,
    ) -> Result<Step, ResponseError> {
        if !matches!(command, Command::Verify(..) | Command::TimeOut) {
            context.check_writable()?;
        }
        if let Command::Init { .. } | Command::Add(..) = command {
            self.make_room(id, context)?;
        }
        let now = context.now.wall;
        match (self.entries.get_mut(id), command, unused_id) {
            (Some(entry), Command::Add(_, partitions), _)
                // Its record may also name the partitions of the transaction before.
                if 2 * (size_of_partitions(partitions.iter().chain(&entry.transaction.partitions)) + id.len()) > context.max_batch_bytes() =>
            {
                tracing::warn!(?id, "a transaction's partitions do not fit in transaction.state.log.segment.bytes");
                Err(ResponseError::InvalidRequest)
            }
            (Some(entry), ..) => entry.transaction.apply(command, unused_id, now),
            (None, Command::Init { .. }, None) => Ok(Step::NeedsProducerId),
            (None, &Command::Init { timeout_ms, .. }, Some(unused)) => {
                let producer = ProducerIdAndEpoch { id: unused, epoch: self.settings.first_epoch };
                let transaction = Transaction::new(producer, timeout_ms, now);
                (self.entries).insert(id.to_owned(), Entry::new(transaction, context.coordinator_epoch()));
                Ok(Step::Changed)
            }
            (None, ..) => Err(ResponseError::InvalidProducerIdMapping),
        }
    }

    fn save(&mut self, id: &str, context: &mut Context<'_>) {
        let entry = self.entries.get_mut(id).expect("it has just changed");
        let records = vec![record::encode(id, Some(&entry.transaction))];
        let topics = self.topics.refresh(context.image, context.image_version);
        // A topic that syncs may yet join it. Had a power cut taken this record by then, the
        // transaction would commit without its offsets.
        let sync = must_sync(&entry.transaction, context.image)
            || (topics.any_syncs_before_ack && has_only_offsets_so_far(&entry.transaction));
        let written = context.write(Write {
            records,
            sync,
            transaction: None,
        });
        entry.last_write = written.expect("its partitions were limited to fit");
        self.note_change(id, context);
    }

    /// Brings the indexes up to date, and has the markers of a Prepare state sent.
    fn note_change(&mut self, id: &str, context: &mut Context<'_>) {
        let entry = self.entries.get_mut(id).expect("it has just changed");
        let transaction = &entry.transaction;
        let producer_ids = [Some(transaction.producer.id), transaction.previous_id];
        let indexed = std::mem::replace(&mut entry.producer_ids, producer_ids);
        if indexed != producer_ids {
            for old in indexed.iter().flatten() {
                self.by_producer.remove(old);
            }
            let keys = producer_ids.into_iter().flatten();
            (self.by_producer).extend(keys.map(|key| (key, id.to_owned())));
        }
        let bytes = 5 * id.len() + transaction.size();
        self.bytes = self.bytes + bytes - std::mem::replace(&mut entry.bytes, bytes);
        if let State::Prepare(_) = transaction.state {
            entry.markers = Markers {
                missing: transaction.partitions.clone(),
                sync: must_sync(transaction, context.image),
                ..Markers::default()
            };
            let id = id.to_owned();
            context.on_commit(entry.last_write, move |shard, context| {
                let markers = &mut shard.entries.get_mut(&id).expect("it is not idle").markers;
                markers.unsent = markers.missing.iter().cloned().collect();
                shard.send_markers(&id, context);
            });
        }
        self.arm(id, context);
    }

    fn arm(&mut self, id: &str, context: &Context<'_>) {
        let Some(Entry {
            transaction,
            markers,
            parked,
            timeout_awaits_id,
            ..
        }) = self.entries.get(id)
        else {
            return;
        };
        // Bounded by `span` in case the wall clock has gone back, and never due at once.
        let after = |from, span: Duration| {
            let left = context.now.wall.until(from + span).min(span);
            Some(context.now.instant + left.max(Duration::from_millis(1)))
        };
        let (deadline, expiry) = match transaction.state {
            State::Ongoing if *timeout_awaits_id => (None, None),
            State::Ongoing => (after(transaction.started_at, transaction.timeout()), None),
            State::Prepare(_) => (
                markers
                    .retry_at
                    .into_iter()
                    .chain(parked.front().map(|it| it.0))
                    .min(),
                None,
            ),
            State::Empty | State::Complete(_) => (
                None,
                after(transaction.updated_at, self.settings.id_expiration),
            ),
        };
        self.deadlines.set(id, deadline);
        self.expiries.set(id, expiry);
    }

    fn send_markers(&mut self, id: &str, context: &mut Context<'_>) {
        let Entry {
            transaction,
            markers,
            ..
        } = self.entries.get_mut(id).expect("it is not idle");
        let State::Prepare(outcome) = transaction.state else {
            return;
        };
        let marker = Marker {
            producer: transaction.producer,
            coordinator_epoch: context.coordinator_epoch(),
            outcome,
        };
        for partition in std::mem::take(&mut markers.unsent) {
            // It was in this broker's image when it was added, so its topic has been deleted.
            if partition.id(context.image).is_none() {
                markers.missing.remove(&partition);
                continue;
            }
            let (id, has_new_epoch, sync) =
                (id.to_owned(), transaction.has_new_epoch, markers.sync);
            let call = Call::WriteMarker {
                marker,
                has_new_epoch,
                sync,
            };
            context.call(partition.clone(), call, move |shard, answer, context| {
                shard.note_marker(&id, partition, answer, context)
            });
        }
        self.complete_if_marked(id, context);
    }

    fn note_marker(
        &mut self,
        id: &str,
        partition: TopicPartition,
        answer: CallResult,
        context: &mut Context<'_>,
    ) {
        let markers = &mut self.entries.get_mut(id).expect("it is not idle").markers;
        match answer {
            // A partition that knows a later epoch has nothing left of this transaction to end.
            Ok(_) | Err(ResponseError::InvalidProducerEpoch) => {
                markers.missing.remove(&partition);
                if let Ok(Answer::MarkerWritten(Some(first))) = answer {
                    markers.closed.push((partition, first));
                }
                self.complete_if_marked(id, context);
            }
            Err(_) => {
                markers.unsent.push(partition);
                if markers.retry_at.is_none() {
                    markers.backoff = (markers.backoff * 2).clamp(FIRST_RETRY, MAX_RETRY);
                    markers.retry_at = Some(context.now.instant + markers.backoff);
                }
                self.arm(id, context);
            }
        }
    }

    /// The next transaction's records follow this one in the log, so nobody waits for it.
    fn complete_if_marked(&mut self, id: &str, context: &mut Context<'_>) {
        let entry = self.entries.get_mut(id).expect("it is not idle");
        let (State::Prepare(outcome), true) =
            (entry.transaction.state, entry.markers.missing.is_empty())
        else {
            return;
        };
        let parked = std::mem::take(&mut entry.parked);
        let closed = std::mem::take(&mut entry.markers).closed;
        entry
            .transaction
            .complete(outcome, closed, context.now.wall);
        self.save(id, context);
        for (_, command, reply) in parked {
            self.execute(id, command, reply, None, context);
        }
    }

    fn make_room(&mut self, for_id: &str, context: &mut Context<'_>) -> Result<(), ResponseError> {
        while self.bytes > MAX_STATE_BYTES {
            self.expiries.set(for_id, None);
            let oldest = self.expiries.pop_first();
            self.arm(for_id, context);
            self.expire(
                &oldest.ok_or(ResponseError::CoordinatorNotAvailable)?,
                context,
            );
        }
        Ok(())
    }

    fn expire(&mut self, id: &str, context: &mut Context<'_>) {
        if let Some(entry) = self.entries.remove(id) {
            for producer in entry.producer_ids.iter().flatten() {
                self.by_producer.remove(producer);
            }
            self.bytes -= entry.bytes;
            write_tombstone(id, context);
        }
    }
}

impl Entry {
    fn new(transaction: Transaction, leader_epoch: LeaderEpoch) -> Self {
        Self {
            transaction,
            leader_epoch,
            producer_ids: [None; 2],
            bytes: 0,
            last_write: WriteId::default(),
            timeout_awaits_id: false,
            markers: Markers::default(),
            parked: VecDeque::new(),
        }
    }
}

pub(super) fn write_tombstone(id: &str, context: &mut Context<'_>) -> WriteId {
    let records = vec![record::encode(id, None)];
    let written = context.write(Write {
        records,
        ..Write::default()
    });
    written.expect("an id is shorter than the smallest segment")
}

/// A transaction that touches a topic that syncs before the ack has its state and markers synced.
fn must_sync(transaction: &Transaction, image: &Image) -> bool {
    let mut names = Vec::from_iter(transaction.partitions.iter().map(|it| &it.topic));
    names.dedup();
    let mut topics = names.into_iter().filter_map(|name| image.topic_named(name));
    topics.any(|topic| image.durability_of(&topic.config).sync_before_ack)
}

fn has_only_offsets_so_far(transaction: &Transaction) -> bool {
    transaction.state == State::Ongoing
        && (transaction.partitions.iter()).all(|it| it.topic == OFFSETS_TOPIC)
}
