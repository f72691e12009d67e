//! The records in `__transaction_state`: Kafka's key, and its TransactionLogValue at version 1.

use acklog_engine::{Offset, ProducerId, ProducerIdAndEpoch, Timestamp};
use acklog_protocol::wire::{Reader, WireError};

use super::state::{State, Transaction, by_topic};
use crate::core::coordinator::rpc::TopicPartition;
use crate::core::coordinator::runtime::{
    ReadExt, Record, UnreadableRecord, WriteExt, encode_versioned,
};

const KEY_VERSION: i16 = 0;
const VALUE_VERSION: i16 = 1;
const PREVIOUS_ID_TAG: u32 = 0;
const NEXT_ID_TAG: u32 = 1;
const PROTOCOL_TAG: u32 = 2;
/// acklog's own. Kafka's readers skip a tag that they do not know.
const PREVIOUS_TAG: u32 = 10_000;
const COMMITTED_TAG: u32 = 10_001;
const LOST_EPOCHS_TAG: u32 = 10_002;
const NEW_EPOCH_PROTOCOL: i16 = 2;

/// `None` deletes the id.
pub(super) fn encode(id: &str, transaction: Option<&Transaction>) -> Record {
    Record {
        key: Some(encode_versioned(KEY_VERSION, false, |writer| {
            writer.string(id)
        })),
        value: transaction.map(encode_value),
    }
}

pub(super) fn decode<'a>(
    key: &'a [u8],
    value: Option<&[u8]>,
) -> Result<(&'a str, Option<Transaction>), UnreadableRecord> {
    let id = Reader::versioned(key, KEY_VERSION, false)?.string()?;
    Ok((id, value.map(decode_value).transpose()?))
}

fn encode_value(value: &Transaction) -> Vec<u8> {
    let status = State::ALL.iter().position(|&state| state == value.state);
    encode_versioned(VALUE_VERSION, true, |writer| {
        writer.i64(value.producer.id.0);
        writer.i16(value.producer.epoch);
        writer.i32(value.timeout_ms.cast_signed());
        writer.i8(status.expect("all states are listed") as i8);
        writer.array(
            by_topic(value.partitions.iter()),
            |writer, (topic, indexes)| {
                writer.string(topic);
                writer.array(indexes, |writer, index| writer.i32(index));
                writer.no_tags();
            },
        );
        writer.i64(value.updated_at.0);
        writer.i64(value.started_at.0);
        let tags = [
            value.previous_id.is_some(),
            value.next_id.is_some(),
            value.has_new_epoch,
            value.previous.is_some(),
            !value.committed.is_empty(),
            value.may_have_lost_epochs,
        ];
        writer.tag_count(tags.into_iter().map(u32::from).sum());
        if let Some(id) = value.previous_id {
            writer.tag(PREVIOUS_ID_TAG, |writer| writer.i64(id.0));
        }
        if let Some(id) = value.next_id {
            writer.tag(NEXT_ID_TAG, |writer| writer.i64(id.0));
        }
        if value.has_new_epoch {
            writer.tag(PROTOCOL_TAG, |writer| writer.i16(NEW_EPOCH_PROTOCOL));
        }
        if let Some(previous) = value.previous {
            writer.tag(PREVIOUS_TAG, |writer| {
                writer.i64(previous.id.0);
                writer.i16(previous.epoch);
            });
        }
        if !value.committed.is_empty() {
            writer.tag(COMMITTED_TAG, |writer| {
                writer.array(&value.committed, |writer, (partition, first)| {
                    writer.string(&partition.topic);
                    writer.i32(partition.index);
                    writer.i64(first.0);
                });
            });
        }
        if value.may_have_lost_epochs {
            writer.tag(LOST_EPOCHS_TAG, |_| {});
        }
    })
}

fn decode_value(bytes: &[u8]) -> Result<Transaction, UnreadableRecord> {
    let mut reader = Reader::versioned(bytes, VALUE_VERSION, true)?;
    let (id, epoch) = (ProducerId(reader.i64()?), reader.i16()?);
    let mut value = Transaction::new(
        ProducerIdAndEpoch { id, epoch },
        reader.i32()?.cast_unsigned(),
        Timestamp::NONE,
    );
    value.state = *(State::ALL.get(reader.i8()? as usize)).ok_or(UnreadableRecord::Malformed)?;
    let topics: Vec<Vec<_>> = reader.array(|reader| {
        let topic = reader.string()?;
        let partitions = reader.array(|reader| Ok(TopicPartition::new(topic, reader.i32()?)))?;
        reader.skip_tags().map(|()| partitions)
    })?;
    value.partitions = topics.into_iter().flatten().collect();
    (value.updated_at, value.started_at) = (Timestamp(reader.i64()?), Timestamp(reader.i64()?));
    reader.tags(|tag, mut field| {
        match tag {
            PREVIOUS_ID_TAG => value.previous_id = Some(ProducerId(field.i64()?)),
            NEXT_ID_TAG => value.next_id = Some(ProducerId(field.i64()?)),
            PROTOCOL_TAG => value.has_new_epoch = field.i16()? >= NEW_EPOCH_PROTOCOL,
            PREVIOUS_TAG => {
                value.previous = Some(ProducerIdAndEpoch {
                    id: ProducerId(field.i64()?),
                    epoch: field.i16()?,
                })
            }
            COMMITTED_TAG => {
                value.committed = field.array(|field| {
                    Ok((
                        TopicPartition::new(field.string()?, field.i32()?),
                        Offset(field.i64()?),
                    ))
                })?;
            }
            LOST_EPOCHS_TAG => value.may_have_lost_epochs = true,
            _ => {}
        }
        Ok::<_, WireError>(())
    })?;
    Ok(value)
}
