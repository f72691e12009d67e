//! What the golden clusters hold. Changing it would outdate the files that are already written.

use std::fs;
use std::path::Path;

use acklog_engine::batch::{BatchBuilder, Codec, Producer};
use acklog_engine::{ProducerId, Timestamp};
use kafka_protocol::messages::GroupId;
use serde_json::{Value, json};

/// Uncompressed, over several segments.
pub const ORDERS: &str = "orders";
/// In every codec, and synced before the ack.
pub const SYNCED: &str = "synced";
pub const DELETED: &str = "deleted";
pub const SETTINGS: [(&str, &str); 3] = [
    ("retention.ms", "-1"),
    ("segment.bytes", "1048576"),
    ("min.insync.replicas", "2"),
];
/// Set on `SYNCED` after it was created.
pub const ALTERED: (&str, &str) = ("flush.messages", "1");

pub const BATCHES: i64 = 60;
pub const BATCHES_OF_FIRST_PRODUCER: i64 = 5;
pub const RECORDS_PER_BATCH: i64 = 10;
/// The records before it were deleted.
pub const FIRST_KEPT: i64 = 15;

pub const GROUPS: i64 = 3;
/// Of each group: enough for the coordinator to write a snapshot.
pub const COMMITS: i64 = 110;

pub fn value(number: i64) -> String {
    format!("<{number:06}>").repeat(512)
}

/// `last_producer` is the id of the second of two producers.
pub fn batch(topic: &str, index: i64, last_producer: i64, now: Timestamp) -> Vec<u8> {
    let mut builder = BatchBuilder::new();
    for number in index * RECORDS_PER_BATCH..(index + 1) * RECORDS_PER_BATCH {
        builder.push(now, None, Some(value(number).as_bytes()));
    }
    let (id, own_index) = match index - BATCHES_OF_FIRST_PRODUCER {
        ..0 => (last_producer - 1, index),
        later => (last_producer, later),
    };
    let producer = Producer {
        id: ProducerId(id),
        epoch: 0,
        base_sequence: (own_index * RECORDS_PER_BATCH) as i32,
    };
    let codec = match topic {
        SYNCED => Codec::ALL[index as usize % Codec::ALL.len()],
        _ => Codec::None,
    };
    builder.finish(codec, Some(producer)).to_vec()
}

pub fn group(number: i64) -> GroupId {
    GroupId(format!("group-{number}").into())
}

/// The offset and the metadata of a group's commit.
pub fn commit(group: i64, number: i64) -> (i64, String) {
    (100 * group + number, format!("{number:04}").repeat(1000))
}

/// What differs each time the files are written.
pub struct Facts {
    pub cluster_id: String,
    pub producer_id: i64,
    pub written_at: i64,
}

impl Facts {
    pub fn write(&self, dir: &Path) {
        let facts = json!({
            "cluster_id": self.cluster_id,
            "producer_id": self.producer_id,
            "written_at": self.written_at,
        });
        fs::write(dir.join("facts.json"), facts.to_string()).unwrap();
    }

    pub fn read(dir: &Path) -> Self {
        let facts: Value =
            serde_json::from_slice(&fs::read(dir.join("facts.json")).unwrap()).unwrap();
        Self {
            cluster_id: facts["cluster_id"].as_str().unwrap().to_owned(),
            producer_id: facts["producer_id"].as_i64().unwrap(),
            written_at: facts["written_at"].as_i64().unwrap(),
        }
    }
}
