//! Follows the committed log from leader to leader.
//!
//! It is told whom to ask. A client that finds leaders by itself may stay with one that is cut off.

use std::net::SocketAddr;

use acklog_protocol::batch::Batches;
use acklog_protocol::client::{Client, Cluster, Options, Position};
use acklog_protocol::{LeaderEpoch, Offset};
use kafka_protocol::ResponseError::OffsetOutOfRange;
use kafka_protocol::messages::fetch_request::{FetchPartition, FetchTopic};
use kafka_protocol::messages::fetch_response::PartitionData;
use kafka_protocol::messages::{FetchRequest, TopicName};

use crate::live::TOPIC;
use crate::live::messages::{Input, RunId, Sighting};
use crate::load::Stamp;

/// The only one that both reports a divergence and names topics.
const FETCH_VERSION: i16 = 12;
const FETCH_BYTES: i32 = 4 << 20;

pub(super) struct Reader {
    options: Options,
    connection: Option<(SocketAddr, Client)>,
    next: Offset,
    /// Where each leader epoch began in what was read.
    epochs: Vec<(LeaderEpoch, Offset)>,
    scratch: Vec<u8>,
}

impl Reader {
    pub fn new(options: Options) -> Self {
        Self {
            options,
            connection: None,
            next: Offset(0),
            epochs: Vec::new(),
            scratch: Vec::new(),
        }
    }

    /// Asks once. A failure gives nothing, and the next poll takes up from the same place.
    pub fn poll(&mut self, leader: SocketAddr, leader_epoch: i32) -> Option<Input> {
        let data = self.fetch(leader, leader_epoch)?;
        if data.error_code == OffsetOutOfRange.code() {
            return self.skip_to_log_start(leader);
        }
        if data.error_code != 0 {
            return None;
        }
        let shared = &data.diverging_epoch;
        if shared.end_offset >= 0 {
            let later = self.epochs.iter().find(|(epoch, _)| epoch.0 > shared.epoch);
            let our_end = later.map_or(self.next, |&(_, start)| start);
            return Some(self.rewind(our_end.min(Offset(shared.end_offset))));
        }
        let mut found = Vec::new();
        // A batch that is cut short or damaged is asked for again.
        let _ = self.read(data.records.as_deref()?, &mut found);
        (!found.is_empty()).then_some(Input::Read(found))
    }

    fn fetch(&mut self, leader: SocketAddr, leader_epoch: i32) -> Option<PartitionData> {
        let mut client = match self.connection.take() {
            Some((address, client)) if address == leader => client,
            _ => Client::connect_with(&leader.to_string(), &self.options).ok()?,
        };
        let partition = FetchPartition::default()
            .with_current_leader_epoch(leader_epoch)
            .with_last_fetched_epoch(self.epochs.last().map_or(-1, |(epoch, _)| epoch.0))
            .with_fetch_offset(self.next.0)
            .with_partition_max_bytes(FETCH_BYTES);
        let topic = FetchTopic::default()
            .with_topic(TopicName(TOPIC.into()))
            .with_partitions(vec![partition]);
        let request = FetchRequest::default()
            .with_max_bytes(FETCH_BYTES)
            .with_topics(vec![topic]);
        let mut reply = client.call_version(&request, FETCH_VERSION).ok()?;
        self.connection = Some((leader, client));
        reply.responses.pop()?.partitions.pop()
    }

    fn read(&mut self, records: &[u8], found: &mut Vec<Sighting>) -> Option<()> {
        for batch in Batches::new(records) {
            let batch = batch.ok().filter(|batch| batch.verify_crc().is_ok())?;
            for record in batch.records(&mut self.scratch).ok()? {
                let record = record.ok()?;
                let stamp = record.value.and_then(Stamp::read);
                let stamp = stamp.filter(|_| record.offset >= self.next);
                found.extend(stamp.map(|stamp| Sighting {
                    offset: record.offset,
                    run: RunId(stamp.run),
                    sequence: stamp.sequence,
                }));
            }
            let epoch = batch.leader_epoch();
            if self.epochs.last().is_none_or(|&(last, _)| last < epoch) {
                self.epochs.push((epoch, batch.base_offset()));
            }
            self.next = self.next.max(batch.end_offset());
        }
        Some(())
    }

    fn skip_to_log_start(&mut self, leader: SocketAddr) -> Option<Input> {
        let mut cluster = Cluster::connect_with(&leader.to_string(), self.options.clone()).ok()?;
        let start = cluster.offset(TOPIC, 0, Position::Earliest).ok()?;
        if start < self.next {
            // The leader knows none of the epochs that were read, so it has none of the records.
            return Some(self.rewind(start));
        }
        self.next = start;
        self.epochs.clear();
        None
    }

    fn rewind(&mut self, to: Offset) -> Input {
        self.next = to;
        self.epochs.retain(|&(_, start)| start < to);
        Input::Truncated(to)
    }
}
