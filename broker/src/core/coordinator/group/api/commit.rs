//! OffsetCommit and TxnOffsetCommit.

use std::time::Duration;

use acklog_engine::{LeaderEpoch, Offset, ProducerId, ProducerIdAndEpoch, Timestamp};
use acklog_replication::metadata::Image;
use acklog_replication::planted::{self, Bug};
use kafka_protocol::ResponseError;
use kafka_protocol::messages::offset_commit_response::{
    OffsetCommitResponsePartition, OffsetCommitResponseTopic,
};
use kafka_protocol::messages::txn_offset_commit_response::{
    TxnOffsetCommitResponsePartition, TxnOffsetCommitResponseTopic,
};
use kafka_protocol::messages::{
    ApiKey, GroupId, OffsetCommitRequest, OffsetCommitResponse, TopicName, TxnOffsetCommitRequest,
    TxnOffsetCommitResponse,
};
use kafka_protocol::protocol::StrBytes;

use crate::core::coordinator::group::classic::Identity;
use crate::core::coordinator::group::live::Group;
use crate::core::coordinator::group::records::{Change, CommittedOffset, OffsetEntry};
use crate::core::coordinator::group::shard::{Context, GroupShard};
use crate::core::coordinator::rpc::{Call, TopicPartition, partition_id};
use crate::core::coordinator::runtime::{
    Caller, Operation, Outbox, Router, TransactionalWrite, Write, WriteId, error_code,
};
use crate::core::internal_topics::{OFFSETS_TOPIC, TRANSACTIONS_TOPIC, partition_for};
use crate::settings::GroupSettings;

/// From here on OffsetCommit may carry a member epoch, and knows GROUP_ID_NOT_FOUND.
const MEMBER_EPOCH_VERSION: i16 = 9;
/// From here on TxnOffsetCommit knows COORDINATOR_LOAD_IN_PROGRESS.
const TXN_LOADING_VERSION: i16 = 2;
/// From here on it knows TRANSACTION_ABORTABLE.
const TXN_ABORTABLE_VERSION: i16 = 4;
/// From here on it adds the group's partition to the transaction by itself.
const TXN_IMPLICIT_ADD_VERSION: i16 = 5;

/// For one commit. A transaction's offsets are one batch, since each batch may be refused alone.
const MAX_BATCHES: usize = 4;

struct Commit {
    caller: Caller,
    group: GroupId,
    member_id: StrBytes,
    instance_id: Option<StrBytes>,
    generation: i32,
    offsets: Offsets,
    transaction: Option<(StrBytes, ProducerIdAndEpoch)>,
}

/// A request's partitions. Those without an error of their own share the commit's outcome.
#[derive(Default)]
struct Offsets {
    results: Vec<(TopicName, Vec<(i32, i16)>)>,
    accepted: Vec<OffsetEntry>,
}

/// What both requests say of a partition: its index, offset, leader epoch and metadata.
type RequestedCommit = (i32, i64, i32, Option<StrBytes>);

pub(super) fn commit(
    caller: Caller,
    request: OffsetCommitRequest,
    settings: &GroupSettings,
    now: Timestamp,
    router: &mut Router<'_, GroupShard>,
) {
    let retention = u64::try_from(request.retention_time_ms)
        .ok()
        .map(Duration::from_millis);
    let mut offsets = Offsets::default();
    for topic in request.topics {
        let asked = (topic.partitions.into_iter()).map(|it| {
            (
                it.partition_index,
                it.committed_offset,
                it.committed_leader_epoch,
                it.committed_metadata,
            )
        });
        offsets.add(topic.name, asked, router.image, settings, (now, retention));
    }
    let commit = Commit {
        caller,
        group: request.group_id.clone(),
        member_id: request.member_id,
        instance_id: request.group_instance_id,
        generation: request.generation_id_or_member_epoch,
        offsets,
        transaction: None,
    };
    router.by_key(&request.group_id, commit);
}

pub(super) fn commit_in_transaction(
    caller: Caller,
    request: TxnOffsetCommitRequest,
    settings: &GroupSettings,
    now: Timestamp,
    router: &mut Router<'_, GroupShard>,
) {
    let mut offsets = Offsets::default();
    for topic in request.topics {
        let asked = (topic.partitions.into_iter()).map(|it| {
            (
                it.partition_index,
                it.committed_offset,
                it.committed_leader_epoch,
                it.committed_metadata,
            )
        });
        offsets.add(topic.name, asked, router.image, settings, (now, None));
    }
    let producer = ProducerIdAndEpoch {
        id: ProducerId(request.producer_id.0),
        epoch: request.producer_epoch,
    };
    let commit = Commit {
        caller,
        group: request.group_id.clone(),
        member_id: request.member_id,
        instance_id: request.group_instance_id,
        generation: request.generation_id,
        offsets,
        transaction: Some((request.transactional_id.0, producer)),
    };
    router.by_required_key(&request.group_id, commit);
}

impl Offsets {
    fn add(
        &mut self,
        topic: TopicName,
        asked: impl Iterator<Item = RequestedCommit>,
        image: &Image,
        settings: &GroupSettings,
        (now, retention): (Timestamp, Option<Duration>),
    ) {
        let mut accept = |(index, offset, leader_epoch, metadata): RequestedCommit| {
            let id =
                partition_id(image, &topic, index).ok_or(ResponseError::UnknownTopicOrPartition)?;
            let metadata = metadata.as_deref().unwrap_or_default();
            if metadata.len() > settings.max_offset_metadata_bytes {
                return Err(ResponseError::OffsetMetadataTooLarge);
            }
            let value = CommittedOffset {
                topic_id: id.topic,
                offset: Offset(offset),
                leader_epoch: LeaderEpoch(leader_epoch),
                metadata: metadata.to_owned(),
                committed_at: now,
                expires_at: retention.map(|retention| now + retention),
            };
            self.accepted.push(OffsetEntry {
                topic: topic.to_string(),
                index,
                value,
            });
            Ok(())
        };
        let results = asked
            .map(|asked| (asked.0, error_code(accept(asked))))
            .collect();
        self.results.push((topic, results));
    }
}

impl Operation<GroupShard> for Commit {
    fn run(self: Box<Self>, shard: &mut GroupShard, context: &mut Context<'_>) {
        let Some((transactional_id, producer)) = self.transaction.clone() else {
            return self.write(None, shard, context);
        };
        let locate = |topic, key: &str| {
            Some(TopicPartition::new(
                topic,
                partition_for(context.image, topic, key)?,
            ))
        };
        let (Some(coordinator), Some(partition)) = (
            locate(TRANSACTIONS_TOPIC, &transactional_id),
            locate(OFFSETS_TOPIC, &self.group),
        ) else {
            return self.refuse(ResponseError::CoordinatorNotAvailable, context.out);
        };
        let add = self.caller.version() >= TXN_IMPLICIT_ADD_VERSION;
        // Under the newer protocol the transaction's marker has a higher epoch, which the log checks.
        let verified_at = if add { Offset::MAX } else { context.log_end() };
        let call = Call::Verify {
            transactional_id: transactional_id.to_string(),
            producer,
            partition,
            add,
        };
        context.call(coordinator, call, move |shard, answer, context| {
            let error = match answer {
                Ok(_) => {
                    return self.write(
                        Some(TransactionalWrite {
                            producer,
                            verified_at,
                        }),
                        shard,
                        context,
                    );
                }
                Err(ResponseError::ProducerFenced) => ResponseError::InvalidProducerEpoch,
                Err(ResponseError::TransactionAbortable)
                    if self.caller.version() < TXN_ABORTABLE_VERSION =>
                {
                    ResponseError::InvalidTxnState
                }
                Err(
                    error @ (ResponseError::TransactionAbortable
                    | ResponseError::InvalidProducerIdMapping),
                ) => error,
                // The client tries again here, without looking for another group coordinator.
                Err(_) => ResponseError::CoordinatorLoadInProgress,
            };
            self.refuse(error, context.out);
        });
    }

    fn refuse(self: Box<Self>, error: ResponseError, out: &mut Outbox) {
        let is_unknown = error == ResponseError::CoordinatorLoadInProgress
            && self.transaction.is_some()
            && self.caller.version() < TXN_LOADING_VERSION;
        self.reply(
            Err(if is_unknown {
                ResponseError::CoordinatorNotAvailable
            } else {
                error
            }),
            out,
        );
    }
}

impl Commit {
    fn write(
        mut self: Box<Self>,
        transaction: Option<TransactionalWrite>,
        shard: &mut GroupShard,
        context: &mut Context<'_>,
    ) {
        match self.try_write(transaction, shard, context) {
            Ok(write) => context.await_commit(write, |_, outcome, context| {
                self.reply(outcome, context.out)
            }),
            Err(error) => self.refuse(error, context.out),
        }
    }

    fn try_write(
        &mut self,
        transaction: Option<TransactionalWrite>,
        shard: &mut GroupShard,
        context: &mut Context<'_>,
    ) -> Result<WriteId, ResponseError> {
        if !planted::is_on(Bug::AcceptStaleCommit) {
            self.check_member(shard, context)?;
        }
        let (id, offsets) = (
            self.group.as_str(),
            std::mem::take(&mut self.offsets.accepted),
        );
        if offsets.is_empty() {
            return Ok(WriteId::default());
        }
        // Offsets that only move take no room, so a limit never stops a running consumer.
        let (mut bytes, mut growth) = (0, 0);
        for OffsetEntry {
            topic,
            index,
            value,
        } in &offsets
        {
            let old = (shard.stored(id))
                .and_then(|group| group.offset(&TopicPartition::new(topic, *index)));
            bytes += value.size(id, topic);
            growth +=
                (value.size(id, topic)).saturating_sub(old.map_or(0, |old| old.size(id, topic)));
        }
        let batches = if transaction.is_some() {
            1
        } else {
            MAX_BATCHES
        };
        if bytes > batches * context.max_batch_bytes() || !shard.has_room(id, growth) {
            return Err(ResponseError::InvalidCommitOffsetSize);
        }
        context.check_writable()?;
        // A topic that syncs may join the transaction after its offsets have.
        let sync = transaction.is_some() && shard.topics(context).any_syncs_before_ack;
        let records = Change::Commit(offsets).into_records(id, context.has_keyed_records());
        (shard.write_records(
            id,
            Write {
                records,
                sync,
                transaction,
            },
            context,
        ))
        .map_err(|_| ResponseError::InvalidCommitOffsetSize)
    }

    fn check_member(
        &self,
        shard: &mut GroupShard,
        context: &Context<'_>,
    ) -> Result<(), ResponseError> {
        let who = Identity {
            member_id: &self.member_id,
            instance_id: self.instance_id.as_deref(),
        };
        let (generation, is_transactional) = (self.generation, self.transaction.is_some());
        let knows_epochs = is_transactional || self.caller.version() >= MEMBER_EPOCH_VERSION;
        // Tools and consumers that assign themselves commit from outside an empty group. Older
        // transactional producers never name a member.
        let is_anonymous =
            is_transactional && who.member_id.is_empty() && who.instance_id.is_none();
        if generation < 0 && (is_anonymous || shard.group(&self.group).is_none_or(Group::is_empty))
        {
            return Ok(());
        }
        let exists = shard.contains(&self.group);
        match shard.group_mut(&self.group) {
            Some(Group::Classic(group)) => {
                group.admit_commit(who, generation, is_transactional, context.now.instant)
            }
            Some(Group::Consumer(group)) => {
                let member =
                    (group.members().get(who.member_id)).ok_or(ResponseError::UnknownMemberId)?;
                match group.check_epoch(who.member_id, generation) {
                    _ if !knows_epochs && member.metadata.classic.is_none() => {
                        Err(ResponseError::UnsupportedVersion)
                    }
                    Err(_) if is_transactional => Err(ResponseError::IllegalGeneration),
                    outcome => outcome.map(drop),
                }
            }
            None if exists => Err(ResponseError::UnknownMemberId),
            None if knows_epochs && !is_transactional => Err(ResponseError::GroupIdNotFound),
            None => Err(ResponseError::IllegalGeneration),
        }
    }

    fn reply(self, outcome: Result<(), ResponseError>, out: &mut Outbox) {
        let code = |own: i16| if own == 0 { error_code(outcome) } else { own };
        let topics = self.offsets.results.into_iter();
        if self.caller.header.api_key == ApiKey::OffsetCommit {
            let partition = |(index, own)| {
                OffsetCommitResponsePartition::default()
                    .with_partition_index(index)
                    .with_error_code(code(own))
            };
            let topics = topics.map(|(name, results)| {
                OffsetCommitResponseTopic::default()
                    .with_name(name)
                    .with_partitions(results.into_iter().map(partition).collect())
            });
            out.reply(
                self.caller,
                &OffsetCommitResponse::default().with_topics(topics.collect()),
            );
        } else {
            let partition = |(index, own)| {
                TxnOffsetCommitResponsePartition::default()
                    .with_partition_index(index)
                    .with_error_code(code(own))
            };
            let topics = topics.map(|(name, results)| {
                TxnOffsetCommitResponseTopic::default()
                    .with_name(name)
                    .with_partitions(results.into_iter().map(partition).collect())
            });
            out.reply(
                self.caller,
                &TxnOffsetCommitResponse::default().with_topics(topics.collect()),
            );
        }
    }
}
