//! The requests of a transactional producer, one step at a time.
//!
//! A [`Session`] is plain data. A scenario delays a request by sending it later from a clone.

use std::collections::BTreeMap;

use acklog_engine::batch::{Outcome, Producer};
use acklog_engine::{ProducerId, ProducerIdAndEpoch};
use acklog_replication::replica::Acks;
use kafka_protocol::ResponseError::{self, ConcurrentTransactions, NetworkException};
use kafka_protocol::messages::add_partitions_to_txn_request::AddPartitionsToTxnTopic;
use kafka_protocol::messages::join_group_request::JoinGroupRequestProtocol;
use kafka_protocol::messages::offset_fetch_request::OffsetFetchRequestTopic;
use kafka_protocol::messages::txn_offset_commit_request::{
    TxnOffsetCommitRequestPartition, TxnOffsetCommitRequestTopic,
};
use kafka_protocol::messages::{
    AddOffsetsToTxnRequest, AddPartitionsToTxnRequest, EndTxnRequest, GroupId,
    InitProducerIdRequest, JoinGroupRequest, OffsetFetchRequest, SyncGroupRequest, TransactionalId,
    TxnOffsetCommitRequest,
};
use kafka_protocol::protocol::StrBytes;

use super::connection::{status, text, topic_name};
use super::produce;
use super::router::{Route, Router};
use crate::history::{Batch, KnownOutcome, Transaction};
use crate::ids::Time;
use crate::setup::GROUP_SESSION_TIMEOUT;

const BACKOFF: Time = 150_000;
const REBALANCE_TIMEOUT_MS: i32 = 100;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Protocol {
    /// The producer adds each partition itself, and keeps its epoch.
    Older,
    /// KIP-890: a write adds its partition, and every end raises the epoch.
    Newer,
}

#[derive(Clone, Copy, Debug)]
pub enum Step {
    Init,
    /// By partition index. Under the newer protocol it sends nothing.
    Add(usize),
    /// Makes the next batch for a partition, without sending it.
    Prepare(usize),
    /// Sends the batch that was prepared last.
    Send,
    /// Becomes the group's only member. No earlier one joins again, so the rebalance removes it.
    Join,
    /// Asks the group how far the input has been processed.
    ReadPosition,
    /// Adds the position after that to the transaction.
    Advance,
    End(Outcome),
}

#[derive(Clone, Debug)]
pub struct Session {
    /// The transactional id, and the name of its group.
    pub id: String,
    pub protocol: Protocol,
    pub timeout: Time,
    /// For how long a step is tried again after a retriable error.
    pub patience: Time,
    pub producer: ProducerIdAndEpoch,
    pub position: i64,
    /// Since the last init, a request has gone without an answer, and may yet arrive.
    pub has_stray_request: bool,
    /// Its member id and generation, once it has joined.
    member: (StrBytes, i32),
    sequences: BTreeMap<usize, i32>,
    batch: Option<Batch>,
    /// The open one's place in the history.
    transaction: Option<usize>,
}

impl Session {
    pub fn new(id: &str, protocol: Protocol) -> Self {
        Self {
            id: id.to_owned(),
            protocol,
            timeout: 3_000_000,
            patience: 4_000_000,
            producer: ProducerIdAndEpoch {
                id: ProducerId(-1),
                epoch: -1,
            },
            position: 0,
            has_stray_request: false,
            member: (StrBytes::default(), -1),
            sequences: BTreeMap::new(),
            batch: None,
            transaction: None,
        }
    }

    pub async fn take(&mut self, step: Step, router: &mut Router) -> Result<(), ResponseError> {
        let deadline = router.io.now() + self.patience;
        loop {
            let outcome = match step {
                Step::Init => self.init(router).await,
                Step::Add(index) => self.add(index, router).await,
                Step::Prepare(index) => return self.prepare(index, router),
                Step::Send => self.send(router).await,
                Step::Join => self.join(router).await,
                Step::ReadPosition => self.read_position(router).await,
                Step::Advance => self.advance(router).await,
                Step::End(outcome) => self.end(outcome, router).await,
            };
            tracing::debug!("{} as {:?}: {step:?}: {outcome:?}", self.id, self.producer);
            self.has_stray_request |= outcome == Err(NetworkException);
            if !outcome.is_err_and(is_retriable) || router.io.now() >= deadline {
                return outcome;
            }
            router.io.sleep(BACKOFF).await;
        }
    }

    async fn init(&mut self, router: &mut Router) -> Result<(), ResponseError> {
        let request = InitProducerIdRequest::default()
            .with_transactional_id(Some(self.transactional_id()))
            .with_transaction_timeout_ms((self.timeout / 1_000) as i32);
        let reply = router.call(self.coordinator(), (&request, 4), |reply| {
            status(reply.error_code).map(|()| (reply.producer_id.0, reply.producer_epoch))
        });
        self.begin_epoch(reply.await?);
        (self.transaction, self.has_stray_request) = (None, false);
        Ok(())
    }

    async fn add(&mut self, index: usize, router: &mut Router) -> Result<(), ResponseError> {
        if self.protocol == Protocol::Newer {
            return Ok(());
        }
        let topic = AddPartitionsToTxnTopic::default()
            .with_name(topic_name(&router.target.topic))
            .with_partitions(vec![index as i32]);
        let request = AddPartitionsToTxnRequest::default()
            .with_v3_and_below_transactional_id(self.transactional_id())
            .with_v3_and_below_producer_id(self.producer.id.0.into())
            .with_v3_and_below_producer_epoch(self.producer.epoch)
            .with_v3_and_below_topics(vec![topic]);
        let reply = router.call(self.coordinator(), (&request, 3), |reply| {
            let topic = &reply.results_by_topic_v3_and_below[0];
            status(topic.results_by_partition[0].partition_error_code)
        });
        reply.await
    }

    fn prepare(&mut self, index: usize, router: &mut Router) -> Result<(), ResponseError> {
        let (number, records) = (self.open(router), router.random.u32(1..=3));
        let sequence = self.sequences.entry(index).or_default();
        let producer = Producer {
            id: self.producer.id,
            epoch: self.producer.epoch,
            base_sequence: *sequence,
        };
        *sequence += records as i32;
        let mut history = router.io.history();
        let batch = Batch {
            producer: Some(producer),
            transaction: Some(number),
            ..history.new_batch(router.target.partitions[index], records, None)
        };
        history.transactions[number].batches.push(batch.clone());
        self.batch = Some(batch);
        Ok(())
    }

    async fn send(&mut self, router: &mut Router) -> Result<(), ResponseError> {
        let batch = self.batch.clone().expect("a batch was prepared");
        let (io, route) = (
            router.io.clone(),
            Route::Leader(batch.partition.index as usize),
        );
        let mut connection = router.take(&route).await?;
        let attempt = io.history().note_attempt(batch, Acks::All, connection.host);
        let wall = io.wall();
        let request = produce::request(&[attempt], &io.history(), wall);
        let reply = connection.call(&request, self.version(11, 12)).await?;
        produce::note_answers(&[attempt], &reply, &mut io.history());
        io.history().attempts[attempt].answer.transpose()?;
        router.keep(route, connection);
        Ok(())
    }

    async fn join(&mut self, router: &mut Router) -> Result<(), ResponseError> {
        let (route, group) = (Route::Group(self.id.clone()), GroupId(text(&self.id)));
        let request = JoinGroupRequest::default()
            .with_group_id(group.clone())
            .with_session_timeout_ms((GROUP_SESSION_TIMEOUT / 1_000) as i32)
            .with_rebalance_timeout_ms(REBALANCE_TIMEOUT_MS)
            .with_protocol_type(text("processor"))
            .with_protocols(vec![
                JoinGroupRequestProtocol::default().with_name(text("all")),
            ]);
        // Up to this version a new member needs no second request to learn its id.
        let reply = router.call(route.clone(), (&request, 3), |reply| {
            status(reply.error_code).map(|()| (reply.member_id, reply.generation_id))
        });
        self.member = reply.await?;
        let request = SyncGroupRequest::default()
            .with_group_id(group)
            .with_member_id(self.member.0.clone())
            .with_generation_id(self.member.1);
        (router.call(route, (&request, 3), |it| status(it.error_code))).await
    }

    async fn read_position(&mut self, router: &mut Router) -> Result<(), ResponseError> {
        let topic = OffsetFetchRequestTopic::default()
            .with_name(topic_name(&router.target.topic))
            .with_partition_indexes(vec![0]);
        let request = OffsetFetchRequest::default()
            .with_group_id(GroupId(text(&self.id)))
            .with_topics(Some(vec![topic]))
            .with_require_stable(true);
        let reply = router.call(Route::Group(self.id.clone()), (&request, 7), |reply| {
            status(reply.error_code)?;
            let answer = &reply.topics[0].partitions[0];
            status(answer.error_code).map(|()| answer.committed_offset.max(0))
        });
        self.position = reply.await?;
        Ok(())
    }

    async fn advance(&mut self, router: &mut Router) -> Result<(), ResponseError> {
        let (number, group) = (self.open(router), GroupId(text(&self.id)));
        router.io.history().transactions[number].input = Some(self.position);
        if self.protocol == Protocol::Older {
            let request = AddOffsetsToTxnRequest::default()
                .with_transactional_id(self.transactional_id())
                .with_producer_id(self.producer.id.0.into())
                .with_producer_epoch(self.producer.epoch)
                .with_group_id(group.clone());
            (router.call(self.coordinator(), (&request, 3), |it| {
                status(it.error_code)
            }))
            .await?;
        }
        let offset =
            TxnOffsetCommitRequestPartition::default().with_committed_offset(self.position + 1);
        let topic = TxnOffsetCommitRequestTopic::default()
            .with_name(topic_name(&router.target.topic))
            .with_partitions(vec![offset]);
        let request = TxnOffsetCommitRequest::default()
            .with_transactional_id(self.transactional_id())
            .with_group_id(group)
            .with_member_id(self.member.0.clone())
            .with_generation_id(self.member.1)
            .with_producer_id(self.producer.id.0.into())
            .with_producer_epoch(self.producer.epoch)
            .with_topics(vec![topic]);
        let (route, version) = (Route::Group(self.id.clone()), self.version(3, 5));
        let reply = router.call(route, (&request, version), |reply| {
            status(reply.topics[0].partitions[0].error_code)
        });
        reply.await
    }

    async fn end(&mut self, outcome: Outcome, router: &mut Router) -> Result<(), ResponseError> {
        let (number, io) = (self.open(router), router.io.clone());
        let request = EndTxnRequest::default()
            .with_transactional_id(self.transactional_id())
            .with_producer_id(self.producer.id.0.into())
            .with_producer_epoch(self.producer.epoch)
            .with_committed(outcome == Outcome::Commit);
        let before = io.history().transactions[number].told;
        if (outcome, before) == (Outcome::Commit, KnownOutcome::NotCommitted) {
            io.history().transactions[number].told = KnownOutcome::InDoubt;
        }
        let reply = router.call(
            self.coordinator(),
            (&request, self.version(3, 5)),
            |reply| status(reply.error_code).map(|()| (reply.producer_id.0, reply.producer_epoch)),
        );
        let reply = reply.await;
        io.history().transactions[number].told = match reply {
            Ok(_) if outcome == Outcome::Commit => KnownOutcome::Committed,
            Err(error) if outcome == Outcome::Commit && is_retriable(error) => return Err(error),
            // A refusal says nothing of an earlier attempt.
            _ => before,
        };
        let next = reply?;
        if self.protocol == Protocol::Newer {
            self.begin_epoch(next);
        }
        self.transaction = None;
        Ok(())
    }

    fn open(&mut self, router: &Router) -> usize {
        *self.transaction.get_or_insert_with(|| {
            let transactions = &mut router.io.history().transactions;
            transactions.push(Transaction {
                id: self.id.clone(),
                topic: router.target.topic.clone(),
                ..Transaction::default()
            });
            transactions.len() - 1
        })
    }

    fn begin_epoch(&mut self, (id, epoch): (i64, i16)) {
        let id = ProducerId(id);
        self.producer = ProducerIdAndEpoch { id, epoch };
        self.sequences.clear();
    }

    fn version(&self, older: i16, newer: i16) -> i16 {
        match self.protocol {
            Protocol::Older => older,
            Protocol::Newer => newer,
        }
    }

    fn transactional_id(&self) -> TransactionalId {
        TransactionalId(text(&self.id))
    }

    fn coordinator(&self) -> Route {
        Route::Transaction(self.id.clone())
    }
}

fn is_retriable(error: ResponseError) -> bool {
    error.is_retriable() || error == ConcurrentTransactions
}
