//! Produce requests and replies, in terms of the history's attempts.

use acklog_engine::batch::set_transactional;
use acklog_engine::{Offset, Timestamp};
use acklog_replication::replica::Acks;
use kafka_protocol::messages::produce_request::{PartitionProduceData, TopicProduceData};
use kafka_protocol::messages::{ProduceRequest, ProduceResponse};

use super::connection::{status, text, topic_name};
use crate::history::History;
use crate::records;

const TIMEOUT_MS: i32 = 5_000;

/// The attempts are for different partitions of one topic, at the same `acks`.
pub fn request(attempts: &[usize], history: &History, time: Timestamp) -> ProduceRequest {
    let first = &history.attempts[attempts[0]];
    let partitions = attempts.iter().map(|&attempt| {
        let batch = &history.attempts[attempt].batch;
        let has_keys = history.partitions[&batch.partition].is_compacted;
        let mut bytes = records::encode(batch.records.clone(), has_keys, batch.producer, time);
        if batch.transaction.is_some() {
            set_transactional(&mut bytes);
        }
        PartitionProduceData::default()
            .with_index(batch.partition.index)
            .with_records(Some(bytes.into()))
    });
    let topic = TopicProduceData::default()
        .with_name(topic_name(
            &history.partitions[&first.batch.partition].topic,
        ))
        .with_partition_data(partitions.collect());
    let acks = match first.acks {
        Acks::None => 0,
        Acks::Leader => 1,
        Acks::All => -1,
    };
    let transaction = first.batch.transaction.map(|it| &history.transactions[it]);
    ProduceRequest::default()
        .with_transactional_id(transaction.map(|it| text(&it.id).into()))
        .with_acks(acks)
        .with_timeout_ms(TIMEOUT_MS)
        .with_topic_data(vec![topic])
}

pub fn note_answers(attempts: &[usize], response: &ProduceResponse, history: &mut History) {
    for &attempt in attempts {
        let index = history.attempts[attempt].batch.partition.index;
        let mut answers = (response.responses.iter()).flat_map(|topic| &topic.partition_responses);
        let answer = answers.find(|answer| answer.index == index);
        let answer = answer.expect("a reply answers every partition of its request");
        let outcome = status(answer.error_code).map(|()| Offset(answer.base_offset));
        history.note_answer(attempt, outcome);
    }
}
