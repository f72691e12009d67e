//! Writes records to one topic, a batch at a time.

use std::collections::BTreeMap;
use std::str::FromStr;

use acklog_engine::batch::{self, BatchBuilder, Codec, Header};
use acklog_engine::{Now, ProducerId};
use bytes::Bytes;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::produce_request::{PartitionProduceData, TopicProduceData};
use kafka_protocol::messages::{InitProducerIdRequest, ProduceRequest};

use super::cluster::{Backoff, partition_subject, topic_subject};
use super::error::{check, only};
use super::{Cluster, Error, topic_name};

/// Large enough that waiting for each batch's ack costs little throughput.
const BATCH_BYTES_MAX: usize = 512 << 10;
/// Bounds what waits in the batches of all partitions together.
const BUFFERED_BYTES_MAX: usize = 8 << 20;
/// More than a record's lengths and deltas take, or a header's.
const FIELD_OVERHEAD_BYTES: usize = 32;
/// From version 13, requests name topics by id.
const PRODUCE_VERSIONS: std::ops::RangeInclusive<i16> = 3..=12;

/// Who must have a record before it counts as written.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Acks {
    /// Nobody: the broker does not answer.
    None = 0,
    Leader = 1,
    /// Every in-sync replica.
    All = -1,
}

impl FromStr for Acks {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match text.trim().to_ascii_lowercase().as_str() {
            "0" => Ok(Self::None),
            "1" => Ok(Self::Leader),
            "all" | "-1" => Ok(Self::All),
            _ => Err(
                "acks is 0, 1 or all (also written -1); a number of replicas is the topic's min.insync.replicas",
            ),
        }
    }
}

/// What became of the records given to a [`Producer`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Tally {
    /// Acknowledged, or with [`Acks::None`] sent.
    pub written: u64,
    /// Failed in a way that leaves open whether they are in the log.
    pub unknown: u64,
}

/// Writes records in order, and follows changes of leader.
///
/// With [`Acks::All`] it is idempotent, so a retry is never stored twice. Records wait in batches
/// until those are full or [`flush`](Self::flush) is called. After an error, make a new producer.
#[derive(Debug)]
pub struct Producer {
    cluster: Cluster,
    topic: String,
    acks: Acks,
    codec: Codec,
    identity: Option<(ProducerId, i16)>,
    partition_count: i32,
    /// Where records without a key go, until the next flush.
    current_partition: i32,
    message_bytes_max: usize,
    batches: BTreeMap<i32, BatchBuilder>,
    buffered_bytes: usize,
    next_sequences: BTreeMap<i32, i32>,
    tally: Tally,
}

impl Producer {
    pub fn new(mut cluster: Cluster, topic: &str, acks: Acks, codec: Codec) -> Result<Self, Error> {
        let partition_count = cluster.topic(topic)?.partitions.len() as i32;
        if partition_count == 0 {
            return Err(Error::Incomplete {
                subject: format!("the partitions of {}", topic_subject(topic)),
            });
        }
        // A user who may write to a topic is not always allowed to read its settings.
        let message_bytes_max = cluster
            .numeric_setting(topic, "max.message.bytes")
            .unwrap_or(usize::MAX);
        let identity = if acks == Acks::All {
            Some(new_identity(&mut cluster)?)
        } else {
            None
        };
        Ok(Self {
            cluster,
            topic: topic.to_owned(),
            acks,
            codec,
            identity,
            partition_count,
            current_partition: 0,
            message_bytes_max,
            batches: BTreeMap::new(),
            buffered_bytes: 0,
            next_sequences: BTreeMap::new(),
            tally: Tally::default(),
        })
    }

    /// The partition that Kafka's Java client chooses for a key.
    #[inline]
    pub fn partition_of(key: &[u8], partitions: i32) -> i32 {
        (murmur2(key) as i32 & i32::MAX) % partitions
    }

    /// Adds a record. Unless `partition` says otherwise, a key chooses the same partition as in
    /// Kafka's Java client, and records without one take turns batch by batch.
    pub fn push(
        &mut self,
        partition: Option<i32>,
        key: Option<&[u8]>,
        value: Option<&[u8]>,
        headers: &[Header<'_>],
    ) -> Result<(), Error> {
        let choose = |this: &Self| {
            let by_key = || key.map(|key| Self::partition_of(key, this.partition_count));
            partition.or_else(by_key).unwrap_or(this.current_partition)
        };
        let len = |field: Option<&[u8]>| field.map_or(0, <[u8]>::len);
        let header_bytes: usize = headers
            .iter()
            .map(|h| FIELD_OVERHEAD_BYTES + h.key.len() + len(h.value))
            .sum();
        let size = FIELD_OVERHEAD_BYTES + len(key) + len(value) + header_bytes;
        // Compression can add a little to what does not compress.
        let batch_bytes_max = BATCH_BYTES_MAX.min(self.message_bytes_max / 4 * 3);
        let is_full = self
            .batches
            .get(&choose(self))
            .is_some_and(|batch| batch.size() + size > batch_bytes_max);
        if is_full || self.buffered_bytes + size > BUFFERED_BYTES_MAX {
            self.flush()?;
        }
        self.buffered_bytes += size;
        let batch = self.batches.entry(choose(self)).or_default();
        batch.push_with_headers(Now::read().wall, key, value, headers);
        Ok(())
    }

    /// Sends every waiting record, and waits for the acks. An error drops those not yet sent.
    pub fn flush(&mut self) -> Result<(), Error> {
        if self.batches.contains_key(&self.current_partition) {
            self.current_partition = (self.current_partition + 1) % self.partition_count;
        }
        self.buffered_bytes = 0;
        for (partition, builder) in std::mem::take(&mut self.batches) {
            self.send(partition, builder)?;
        }
        Ok(())
    }

    pub fn tally(&self) -> Tally {
        self.tally
    }

    fn send(&mut self, partition: i32, mut builder: BatchBuilder) -> Result<(), Error> {
        let count = builder.record_count();
        let sequence = self.next_sequences.entry(partition).or_default();
        let producer = self.identity.map(|(id, epoch)| batch::Producer {
            id,
            epoch,
            base_sequence: *sequence,
        });
        *sequence = batch::sequence_after(*sequence, count);
        let records = Bytes::copy_from_slice(builder.finish(self.codec, producer));
        let subject = partition_subject(&self.topic, partition);
        if records.len() > self.message_bytes_max {
            let (size, limit) = (records.len(), self.message_bytes_max);
            let message = format!(
                "the batch takes {size} bytes, and the topic's max.message.bytes is {limit}; raise it, or compress"
            );
            return Err(Error::broker(
                subject,
                ResponseError::MessageTooLarge,
                message,
            ));
        }
        let data = PartitionProduceData::default()
            .with_index(partition)
            .with_records(Some(records));
        let request = ProduceRequest::default()
            .with_acks(self.acks as i16)
            .with_timeout_ms(self.cluster.options.request_timeout_ms())
            .with_topic_data(vec![
                TopicProduceData::default()
                    .with_name(topic_name(&self.topic))
                    .with_partition_data(vec![data]),
            ]);

        let mut may_be_stored = false;
        let outcome = self.cluster.on_leader(&self.topic, partition, |client| {
            let version = client.version_within::<ProduceRequest>(PRODUCE_VERSIONS)?;
            let outcome = if self.acks == Acks::None {
                (client.renew_login()).and_then(|()| client.send(&request, version).map(drop))
            } else {
                client.call_version(&request, version).and_then(|reply| {
                    let result = only(
                        &subject,
                        only(&subject, reply.responses)?.partition_responses,
                    )?;
                    check(&subject, result.error_code, result.error_message.as_ref())
                })
            };
            may_be_stored |= outcome.as_ref().is_err_and(|error| !is_refusal(error));
            outcome
        });
        match outcome {
            Ok(()) => self.tally.written += count as u64,
            Err(_) if may_be_stored => self.tally.unknown += count as u64,
            Err(_) => {}
        }
        outcome
    }
}

/// Whether the broker said no before it appended anything.
fn is_refusal(error: &Error) -> bool {
    use ResponseError::*;
    error.kind().is_some_and(|kind| {
        !matches!(
            kind,
            RequestTimedOut
                | NotEnoughReplicasAfterAppend
                | NotLeaderOrFollower
                | KafkaStorageError
                | UnknownServerError
        )
    })
}

fn new_identity(cluster: &mut Cluster) -> Result<(ProducerId, i16), Error> {
    let request = InitProducerIdRequest::default().with_transactional_id(None);
    let mut backoff = Backoff::new(cluster.options.retry_for);
    loop {
        let outcome = cluster.call(&request).and_then(|reply| {
            let hint =
                "ids come from the controller; check that a majority of its voters is up".into();
            check("asking for a producer id", reply.error_code, Some(&hint))?;
            Ok((ProducerId(reply.producer_id.0), reply.producer_epoch))
        });
        match outcome {
            Err(error) if error.is_retriable() && backoff.wait() => {
                if backoff.became_long() {
                    (cluster.options.on_delay)(&error);
                }
            }
            outcome => return outcome,
        }
    }
}

/// MurmurHash2 with the seed that Kafka's partitioner uses.
#[inline]
fn murmur2(key: &[u8]) -> u32 {
    const MULTIPLIER: u32 = 0x5bd1_e995;
    let mut hash = 0x9747_b28c ^ key.len() as u32;
    let (words, tail) = key.as_chunks();
    for &word in words {
        let word = u32::from_le_bytes(word).wrapping_mul(MULTIPLIER);
        hash = hash.wrapping_mul(MULTIPLIER) ^ (word ^ word >> 24).wrapping_mul(MULTIPLIER);
    }
    if !tail.is_empty() {
        let word = tail
            .iter()
            .rev()
            .fold(0, |word, &byte| word << 8 | u32::from(byte));
        hash = (hash ^ word).wrapping_mul(MULTIPLIER);
    }
    hash = (hash ^ hash >> 13).wrapping_mul(MULTIPLIER);
    hash ^ hash >> 15
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keys_hash_as_in_the_java_client() {
        let hashes = ["21", "foobar", "abc", "a-little-bit-long-string"]
            .map(|key| murmur2(key.as_bytes()) as i32);
        assert_eq!(
            hashes,
            [-973_932_308, -790_332_482, 479_470_107, -985_981_536]
        );
    }

    #[test]
    fn acks_are_read_as_people_write_them() {
        let parsed =
            ["0", "1", "all", " ALL ", "-1"].map(|text| text.parse::<Acks>().unwrap() as i16);
        assert_eq!(parsed, [0, 1, -1, -1, -1]);
        assert!(
            "2".parse::<Acks>()
                .unwrap_err()
                .contains("min.insync.replicas")
        );
    }
}
