//! A consumer that fetches through sessions, reads slowly at times, and now and then starts over.
//!
//! It believes any broker's metadata and sends no leader epoch, so it also reads from deposed leaders.
//! In a cluster with racks it reads from followers too.

use std::collections::BTreeMap;

use acklog_engine::Offset;
use acklog_engine::batch::Batches;
use kafka_protocol::ResponseError::{self, OffsetOutOfRange};
use kafka_protocol::messages::fetch_request::{FetchPartition, FetchTopic, ForgottenTopic};
use kafka_protocol::messages::fetch_response::PartitionData;
use kafka_protocol::messages::list_offsets_request::{ListOffsetsPartition, ListOffsetsTopic};
use kafka_protocol::messages::{FetchRequest, ListOffsetsRequest};

use super::connection::{Connection, Disconnected, status, text, topic_name};
use super::io::{Io, Phase};
use super::metadata::{self, Target};
use crate::history::Read;
use crate::ids::{Host, Time};
use crate::records;

/// The longest pause between two fetches.
const PAUSE: Time = 600_000;
const BACKOFF: Time = 200_000;
const EARLIEST: i64 = -2;

struct Consumer {
    io: Io,
    random: fastrand::Rng,
    target: Target,
    /// By partition index.
    positions: Vec<Offset>,
}

/// A fetch session, or a series of full fetches if the broker makes none.
struct Session {
    id: i32,
    epoch: i32,
    wanted: Vec<usize>,
    /// The positions that the broker knows.
    told: BTreeMap<usize, Offset>,
}

/// Ends once the cluster has healed and it has read all that is committed.
pub async fn run(io: Io, target: Target, random: fastrand::Rng) {
    let mut consumer = Consumer {
        positions: vec![Offset(0); target.partitions.len()],
        io,
        random,
        target,
    };
    while (0..consumer.positions.len()).any(|index| consumer.needs(index)) {
        if consumer.read_from_a_leader().await.is_err() {
            consumer.io.history().count("consumers disconnected", 1);
        }
        consumer.io.idle(BACKOFF).await;
    }
}

impl Consumer {
    fn needs(&self, index: usize) -> bool {
        let id = self.target.partitions[index];
        let end = self.io.history().partitions[&id].high_watermark();
        self.io.phase() < Phase::Healed || self.positions[index] < end
    }

    async fn read_from_a_leader(&mut self) -> Result<(), Disconnected> {
        let informant = self.random.usize(self.target.brokers.clone());
        let request = self.target.metadata_request();
        let mut connection = Connection::open(&self.io, informant);
        let response = connection.call(&request, metadata::VERSION).await?;
        let leaders = metadata::leaders(&response).filter(|&(index, ..)| self.needs(index));
        let Some((.., mut host)) = self.random.choice(leaders.collect::<Vec<_>>()) else {
            return Ok(());
        };
        if self.target.has_racks && self.random.bool() {
            host = informant;
        }
        if host != informant {
            connection = Connection::open(&self.io, host);
        }
        let mut session = Session {
            id: 0,
            epoch: if self.random.u8(..4) == 0 { -1 } else { 0 },
            wanted: (0..self.positions.len()).collect(),
            told: BTreeMap::new(),
        };
        // After the faults it keeps to its session, so that one which withholds records is noticed.
        while session.wanted.iter().any(|&index| self.needs(index))
            && (self.io.phase() > Phase::Running || self.random.u8(..8) > 0)
            && self.fetch(&mut connection, &mut session).await?
        {
            if self.io.phase() == Phase::Running {
                let pause = self.random.u64(..PAUSE);
                self.io.idle(pause).await;
                if self.random.u8(..24) == 0 {
                    self.positions.fill(Offset(0));
                }
            }
        }
        Ok(())
    }

    /// Returns whether the session goes on.
    async fn fetch(
        &mut self,
        connection: &mut Connection,
        session: &mut Session,
    ) -> Result<bool, Disconnected> {
        let request = self.request(session);
        connection.send(&request, [11, 12][self.random.usize(..2)], Some(()));
        let is_pipelined = self.random.u8(..8) == 0;
        if is_pipelined {
            connection.send(&self.target.metadata_request(), metadata::VERSION, Some(()));
        }
        if self.io.phase() == Phase::Running && self.random.u8(..8) == 0 {
            connection.set_reading(false);
            let pause = self.random.u64(..PAUSE);
            self.io.sleep(pause).await;
            connection.set_reading(true);
        }
        let response = connection.receive().await?.1.decode::<FetchRequest>();
        if is_pipelined {
            connection.receive().await?;
        }
        if status(response.error_code).is_err() {
            return Ok(false);
        }
        session.id = response.session_id;
        if session.id == 0 {
            session.told.clear();
        } else {
            session.epoch += 1;
            self.io.history().count("fetches in a session", 1);
        }
        for data in response
            .responses
            .iter()
            .flat_map(|topic| &topic.partitions)
        {
            let index = data.partition_index as usize;
            match status(data.error_code) {
                Ok(()) => self.note_records(connection.host, data),
                Err(OffsetOutOfRange) => {
                    match log_start(connection, &self.target.topic, index).await {
                        Ok(start) => self.positions[index] = start,
                        Err(_) => return Ok(false),
                    }
                }
                Err(_) => session.wanted.retain(|&other| other != index),
            }
        }
        Ok(true)
    }

    fn request(&mut self, session: &mut Session) -> FetchRequest {
        let mut pick = |options: &[i32]| options[self.random.usize(..options.len())];
        let name = topic_name(&self.target.topic);
        let mut changed = Vec::new();
        for &index in &session.wanted {
            let position = self.positions[index];
            if session.told.insert(index, position) != Some(position) {
                let partition = FetchPartition::default()
                    .with_partition(index as i32)
                    .with_fetch_offset(position.0)
                    .with_partition_max_bytes(pick(&[300, 4 << 10, 1 << 20]));
                changed.push(partition);
            }
        }
        let dropped = (session.told).extract_if(.., |index, _| !session.wanted.contains(index));
        let dropped: Vec<_> = dropped.map(|(index, _)| index as i32).collect();
        let topic = (!changed.is_empty()).then(|| {
            FetchTopic::default()
                .with_topic(name.clone())
                .with_partitions(changed)
        });
        let forgotten = (!dropped.is_empty()).then(|| {
            ForgottenTopic::default()
                .with_topic(name)
                .with_partitions(dropped)
        });
        // A follower serves only a reader with a rack. No broker is in this one, so none redirects it.
        let rack = if self.target.has_racks {
            "elsewhere"
        } else {
            ""
        };
        FetchRequest::default()
            .with_rack_id(text(rack))
            .with_max_wait_ms(pick(&[100, 500]))
            .with_min_bytes(pick(&[1, 1, 400]))
            .with_max_bytes(pick(&[1 << 10, 1 << 20]))
            .with_session_id(session.id)
            .with_session_epoch(session.epoch)
            .with_topics(topic.into_iter().collect())
            .with_forgotten_topics_data(forgotten.into_iter().collect())
    }

    fn note_records(&mut self, host: Host, data: &PartitionData) {
        let index = data.partition_index as usize;
        let (id, position) = (self.target.partitions[index], &mut self.positions[index]);
        let mut history = self.io.history();
        let log = history.partitions.get_mut(&id).expect("it was created");
        let (may_skip, leader) = (log.is_compacted, (!self.target.has_racks).then_some(host));
        let mut note = |offset, record: Option<_>| {
            let epoch = record.and_then(|record| log.witness(leader, (offset, record), true));
            log.reads.push(Read {
                host,
                offset,
                record,
                epoch,
            });
        };
        let bytes = data.records.as_deref().unwrap_or_default();
        let Some(stored) = records::decode(bytes) else {
            return note(*position, None);
        };
        let from = *position;
        for stored in stored.iter().filter(|stored| stored.offset >= from) {
            let is_next = may_skip || stored.offset == *position;
            note(stored.offset, is_next.then_some(stored.record));
            *position = stored.offset + 1;
        }
        // Compaction may have emptied the last batches.
        let ends = Batches::new(bytes)
            .flatten()
            .map(|batch| batch.end_offset());
        *position = ends.fold(*position, Offset::max);
    }
}

pub async fn log_start(
    connection: &mut Connection,
    topic: &str,
    index: usize,
) -> Result<Offset, ResponseError> {
    let partition = ListOffsetsPartition::default()
        .with_partition_index(index as i32)
        .with_timestamp(EARLIEST);
    let topic = ListOffsetsTopic::default()
        .with_name(topic_name(topic))
        .with_partitions(vec![partition]);
    let request = ListOffsetsRequest::default()
        .with_replica_id((-1).into())
        .with_topics(vec![topic]);
    let response = connection.call(&request, 5).await?;
    let answer = &response.topics[0].partitions[0];
    status(answer.error_code).map(|()| Offset(answer.offset))
}
