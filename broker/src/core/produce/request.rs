//! Parses a Produce request where it lies, and checks what needs no log.

use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant};

use acklog_engine::batch::{self, Accepted, Codec, Producer};
use acklog_protocol::guard::REQUEST_ITEMS_MAX;
use acklog_protocol::wire::{self, Reader, ResponseHeader};
use acklog_replication::metadata::Operation;
use acklog_replication::replica::Acks;
use kafka_protocol::ResponseError as Code;

use super::response::ProduceError;
use crate::core::close::Close;
use crate::core::coordinator::TransactionalBatch;
use crate::core::internal_topics::is_internal;
use crate::core::partitions::{Owners, Target, TopicLookup, TopicRef};
use crate::core::ticket::Ticket;

const FIRST_VERSION_WITH_ZSTD: i16 = 7;
/// Kafka appends whatever the request's timeout, so a short one still allows for a slow disk.
const MIN_DISK_TIMEOUT: Duration = Duration::from_secs(5);

/// What holds for the whole request. Its topics and partitions are [`Item`]s.
pub(crate) struct ProduceRequest {
    pub(crate) header: ResponseHeader,
    pub(crate) is_flexible: bool,
    pub(crate) transactional_id: Option<Arc<str>>,
    /// The principal may not use the transactional id.
    is_forbidden: bool,
    pub(crate) acks: i16,
    timeout: Duration,
    pub(crate) topic_count: usize,
    pub(crate) owners: Owners,
}

/// The parts of a request, in the order in which the reply repeats them. Ranges are in the body.
pub(crate) enum Item {
    Topic {
        /// The name or id, as it was encoded.
        name: Range<usize>,
        partition_count: usize,
    },
    Partition(PartitionData),
    EndOfTopic,
}

pub(crate) struct PartitionData {
    pub(crate) topic_name: Range<usize>,
    pub(crate) index: i32,
    pub(crate) target: Result<Target, Code>,
    is_internal: bool,
    pub(crate) records: Range<usize>,
}

/// How far a request has come. While it waits, so do all behind it.
#[derive(Clone, Copy, Debug)]
pub(crate) struct ProduceProgress {
    pub(crate) next_item: usize,
    /// Validation writes the broker's time into a batch, so it must not be done twice.
    pub(crate) accepted: Option<Accepted>,
    pub(crate) first_error: Option<Code>,
    /// The verification of its later transactional batches has been started.
    pub(crate) has_looked_ahead: bool,
}

impl ProduceRequest {
    /// Reads the whole request into `items`, since one that is cut short must append nothing.
    #[inline]
    pub(crate) fn parse(
        header: ResponseHeader,
        body: &[u8],
        topics: &TopicLookup<'_, Ticket>,
        items: &mut Vec<Item>,
    ) -> Result<Self, Close> {
        let is_flexible = wire::is_flexible(header.api_key, header.version);
        let mut reader = Reader::new(body, is_flexible);
        let transactional_id = reader
            .nullable_string_bytes()?
            .map(|id| String::from_utf8_lossy(id).into());
        let named = topics
            .authorizer
            .as_ref()
            .zip(Option::<&Arc<str>>::from(&transactional_id));
        let mut request = Self {
            is_forbidden: named.is_some_and(|(it, id)| !it.transaction(Operation::Write, id)),
            header,
            is_flexible,
            transactional_id,
            acks: reader.i16()?,
            timeout: Duration::from_millis(reader.i32()?.max(0) as u64),
            topic_count: reader.array_len()?,
            owners: Owners::None,
        };
        items.clear();
        for _ in 0..request.topic_count {
            request.parse_topic(&mut reader, topics, items)?;
        }
        reader.skip_tags()?;
        Ok(request)
    }

    /// The checks that precede the one for leadership, in Kafka's order.
    #[inline]
    pub(crate) fn check(
        &self,
        partition: &PartitionData,
        records: &[u8],
    ) -> Result<(Target, Acks, Option<Producer>), ProduceError> {
        if self.is_forbidden {
            return Err(ProduceError::Code(Code::TransactionalIdAuthorizationFailed));
        }
        let target = partition.target.map_err(ProduceError::Code)?;
        let batch = batch::single(records).map_err(ProduceError::Batch)?;
        if batch.is_transactional() && self.transactional_id.is_none() {
            return Err(ProduceError::Code(Code::TransactionalIdAuthorizationFailed));
        }
        if self.header.version < FIRST_VERSION_WITH_ZSTD && batch.codec() == Ok(Codec::Zstd) {
            return Err(ProduceError::Code(Code::UnsupportedCompressionType));
        }
        let acks = match self.acks {
            0 => Acks::None,
            1 => Acks::Leader,
            -1 => Acks::All,
            _ => return Err(ProduceError::Code(Code::InvalidRequiredAcks)),
        };
        if partition.is_internal {
            return Err(ProduceError::Code(Code::InvalidTopicException));
        }
        Ok((target, acks, batch.producer()))
    }

    /// What the coordinators must admit, if the batch is transactional.
    #[inline]
    pub(crate) fn transactional(
        &self,
        target: Target,
        records: &[u8],
    ) -> Option<TransactionalBatch> {
        let transactional_id = self.transactional_id.as_ref()?;
        let batch = batch::single(records)
            .ok()
            .filter(|it| it.is_transactional() && !it.is_control())?;
        Some(TransactionalBatch {
            partition: target.partition,
            transactional_id: transactional_id.clone(),
            producer: batch.producer()?,
            version: self.header.version,
        })
    }

    /// Until when a batch may wait for room in the log.
    pub(crate) fn append_deadline(&self, received_at: Instant) -> Instant {
        received_at + self.timeout.max(MIN_DISK_TIMEOUT)
    }

    /// The timeout is for replication. At acks=1 only the leader's own disk is awaited.
    pub(crate) fn ack_deadline(&self, acks: Acks, received_at: Instant) -> Instant {
        match acks {
            Acks::All => received_at + self.timeout,
            Acks::None | Acks::Leader => self.append_deadline(received_at),
        }
    }

    #[inline]
    fn parse_topic(
        &mut self,
        reader: &mut Reader<'_>,
        topics: &TopicLookup<'_, Ticket>,
        items: &mut Vec<Item>,
    ) -> Result<(), Close> {
        let start = reader.position();
        let topic = topics.find(TopicRef::read(reader, self.header.version)?);
        let name = start..reader.position();
        let partition_count = reader.array_len()?;
        if items.len() + partition_count > REQUEST_ITEMS_MAX {
            let (what, limit) = ("topics and partitions", REQUEST_ITEMS_MAX);
            return Err(Close::TooMany { what, limit });
        }
        items.push(Item::Topic {
            name: name.clone(),
            partition_count,
        });
        let is_internal = topic.is_ok_and(|topic| is_internal(&topic.name));
        for _ in 0..partition_count {
            let index = reader.i32()?;
            let size = reader.nullable_bytes()?.map_or(0, <[u8]>::len);
            let target = topic.and_then(|topic| Target::in_topic(topic, index, topics.replicas));
            self.owners = target.map_or(self.owners, |target| self.owners.and(target.owner));
            items.push(Item::Partition(PartitionData {
                topic_name: name.clone(),
                index,
                target,
                is_internal,
                records: reader.position() - size..reader.position(),
            }));
            reader.skip_tags()?;
        }
        items.push(Item::EndOfTopic);
        Ok(reader.skip_tags()?)
    }
}
