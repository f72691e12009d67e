//! Reads one topic's partitions, without a consumer group.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use acklog_engine::batch::{BatchError, Batches, Record};
use acklog_engine::{LeaderEpoch, Offset, ProducerId};
use kafka_protocol::ResponseError;
use kafka_protocol::messages::fetch_request::{FetchPartition, FetchTopic};
use kafka_protocol::messages::fetch_response::PartitionData;
use kafka_protocol::messages::offset_for_leader_epoch_request::{
    OffsetForLeaderPartition, OffsetForLeaderTopic,
};
use kafka_protocol::messages::{FetchRequest, OffsetForLeaderEpochRequest};
use uuid::Uuid;

use super::cluster::{Backoff, partition_subject, topic_subject};
use super::error::{check, only};
use super::isolation::AbortFilter;
use super::{Cluster, Error, Position, topic_name};

/// From version 13, requests name topics by id.
const FETCH_VERSIONS: std::ops::RangeInclusive<i16> = 4..=12;
const PARTITION_BYTES_MAX: i32 = 1 << 20;
const FETCH_BYTES_MAX: i32 = 16 << 20;
/// How long one poll of an idle topic waits, shared among the leaders, which are asked in turn.
const IDLE_WAIT_MS: i32 = 250;
/// How soon added partitions are noticed.
const REFRESH_INTERVAL: Duration = Duration::from_secs(2);

/// Where reading begins in each partition.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Start {
    At(Position),
    Offset(Offset),
    /// This many offsets before the end.
    Last(u32),
}

#[derive(Debug)]
pub enum Event<'a> {
    Record {
        partition: i32,
        record: Record<'a>,
    },
    /// Retention or DeleteRecords removed these offsets before they were read.
    Expired {
        partition: i32,
        from: Offset,
        to: Offset,
    },
    /// A lossy election took back these offsets, which were already read. Reading resumes at `from`.
    Truncated {
        partition: i32,
        from: Offset,
        to: Offset,
    },
}

/// Reads each partition in order, and follows changes of leader.
#[derive(Debug)]
pub struct Consumer {
    cluster: Cluster,
    topic: String,
    topic_id: Uuid,
    cursors: BTreeMap<i32, Cursor>,
    takes_new_partitions: bool,
    refreshed: Instant,
    was_idle: bool,
    /// Runs while polls fail.
    backoff: Option<Backoff>,
    scratch: Vec<u8>,
}

#[derive(Debug)]
struct Cursor {
    next: Offset,
    stop: Offset,
    /// The epoch of the last batch read.
    epoch: Option<LeaderEpoch>,
    /// The leader epoch whose log is known to hold all that was read. Fetches carry it, so that
    /// a later leader refuses them until the same is known of its log.
    leader_epoch: Option<i32>,
}

impl Cursor {
    fn new(next: Offset) -> Self {
        Self {
            next,
            stop: Offset::MAX,
            epoch: None,
            leader_epoch: None,
        }
    }
}

impl Consumer {
    /// Reads the given partitions, or with none given, all that the topic has or gains.
    pub fn new(
        mut cluster: Cluster,
        topic: &str,
        partitions: &[i32],
        start: Start,
    ) -> Result<Self, Error> {
        let found = cluster.topic(topic)?;
        let all: Vec<_> = found
            .partitions
            .iter()
            .map(|partition| partition.index)
            .collect();
        let mut cursors = BTreeMap::new();
        for &partition in if partitions.is_empty() {
            &all
        } else {
            partitions
        } {
            cursors.insert(
                partition,
                Cursor::new(resolve(&mut cluster, topic, partition, start)?),
            );
        }
        Ok(Self {
            cluster,
            topic: topic.to_owned(),
            topic_id: found.id,
            cursors,
            takes_new_partitions: partitions.is_empty(),
            refreshed: Instant::now(),
            was_idle: false,
            backoff: None,
            scratch: Vec::new(),
        })
    }

    /// Reads no further than what readers may see now.
    pub fn stop_at_end(&mut self) -> Result<(), Error> {
        self.takes_new_partitions = false;
        for (&partition, cursor) in &mut self.cursors {
            cursor.stop = self
                .cluster
                .offset(&self.topic, partition, Position::Latest)?;
        }
        Ok(())
    }

    /// Whether every partition has been read up to where [`stop_at_end`](Self::stop_at_end) found it.
    pub fn is_done(&self) -> bool {
        self.cursors
            .values()
            .all(|cursor| cursor.next >= cursor.stop)
    }

    /// Asks each leader once, waiting briefly if there is nothing new. A partition that is out
    /// of reach does not stop the others, and is an error only after
    /// [`retry_for`](super::Options::retry_for).
    pub fn poll(&mut self, visit: &mut dyn FnMut(Event<'_>)) -> Result<(), Error> {
        let mut failures = Vec::new();
        if self.backoff.is_some() || self.refreshed.elapsed() >= REFRESH_INTERVAL {
            match self.refresh() {
                Err(error) if !error.is_connection_failure() => return Err(error),
                _ => {}
            }
        }
        let unread = self
            .cursors
            .iter()
            .filter(|(_, cursor)| cursor.next < cursor.stop);
        let mut by_leader: BTreeMap<i32, Vec<i32>> = BTreeMap::new();
        for partition in unread.map(|(&partition, _)| partition).collect::<Vec<_>>() {
            match self.reconcile(partition, visit) {
                Ok(leader) => by_leader.entry(leader).or_default().push(partition),
                Err(error) => failures.push((partition, error)),
            }
        }

        let wait_ms = if self.was_idle {
            IDLE_WAIT_MS / by_leader.len().max(1) as i32
        } else {
            0
        };
        self.was_idle = true;
        for (leader, partitions) in by_leader {
            match self.fetch(leader, &partitions, wait_ms) {
                Err(error) => failures.push((partitions[0], error)),
                Ok(results) => {
                    for data in results {
                        failures.extend(
                            self.deliver(&data, visit)
                                .err()
                                .map(|error| (data.partition_index, error)),
                        );
                    }
                }
            }
        }
        self.settle(failures)
    }

    fn refresh(&mut self) -> Result<(), Error> {
        self.refreshed = Instant::now();
        let topic = self.cluster.topic(&self.topic)?;
        if topic.id != self.topic_id {
            let message = "it was deleted and created again while being read".to_owned();
            return Err(Error::broker(
                topic_subject(&self.topic),
                ResponseError::InconsistentTopicId,
                message,
            ));
        }
        for partition in topic
            .partitions
            .iter()
            .filter(|_| self.takes_new_partitions)
        {
            self.cursors
                .entry(partition.index)
                .or_insert(Cursor::new(Offset(0)));
        }
        Ok(())
    }

    /// Finds the leader, and if it is a new one, checks that it has what was read from the last.
    fn reconcile(
        &mut self,
        partition: i32,
        visit: &mut dyn FnMut(Event<'_>),
    ) -> Result<i32, Error> {
        let (leader, leader_epoch) = self.cluster.leader(&self.topic, partition)?;
        let cursor = self
            .cursors
            .get_mut(&partition)
            .expect("the caller took it from the cursors");
        if let Some(LeaderEpoch(epoch)) = cursor.epoch
            && cursor.leader_epoch != Some(leader_epoch)
        {
            let wanted = OffsetForLeaderPartition::default()
                .with_partition(partition)
                .with_current_leader_epoch(leader_epoch)
                .with_leader_epoch(epoch);
            let topic = OffsetForLeaderTopic::default()
                .with_topic(topic_name(&self.topic))
                .with_partitions(vec![wanted]);
            let request = OffsetForLeaderEpochRequest::default()
                .with_replica_id((-1).into())
                .with_topics(vec![topic]);
            let subject = partition_subject(&self.topic, partition);
            let reply = self
                .cluster
                .on_broker(leader, |client| client.call(&request))?;
            let end = only(&subject, only(&subject, reply.topics)?.partitions)?;
            check(subject, end.error_code, None)?;
            if (0..cursor.next.0).contains(&end.end_offset) {
                let from = Offset(end.end_offset);
                visit(Event::Truncated {
                    partition,
                    from,
                    to: cursor.next,
                });
                (cursor.next, cursor.epoch) = (from, Some(LeaderEpoch(end.leader_epoch)));
            }
        }
        cursor.leader_epoch = Some(leader_epoch);
        Ok(leader)
    }

    fn fetch(
        &mut self,
        leader: i32,
        partitions: &[i32],
        wait_ms: i32,
    ) -> Result<Vec<PartitionData>, Error> {
        let wanted = partitions.iter().map(|partition| {
            let cursor = &self.cursors[partition];
            FetchPartition::default()
                .with_partition(*partition)
                .with_current_leader_epoch(cursor.leader_epoch.unwrap_or(-1))
                .with_fetch_offset(cursor.next.0)
                .with_partition_max_bytes(PARTITION_BYTES_MAX)
        });
        let topic = FetchTopic::default()
            .with_topic(topic_name(&self.topic))
            .with_partitions(wanted.collect());
        let request = FetchRequest::default()
            .with_max_wait_ms(wait_ms)
            .with_isolation_level(self.cluster.options.isolation_level as i8)
            .with_min_bytes(1)
            .with_max_bytes(FETCH_BYTES_MAX)
            .with_topics(vec![topic]);
        let reply = self.cluster.on_broker(leader, |client| {
            client.call_within(&request, FETCH_VERSIONS)
        })?;
        check(topic_subject(&self.topic), reply.error_code, None)?;
        Ok(reply
            .responses
            .into_iter()
            .flat_map(|topic| topic.partitions)
            .collect())
    }

    fn deliver(
        &mut self,
        data: &PartitionData,
        visit: &mut dyn FnMut(Event<'_>),
    ) -> Result<(), Error> {
        let partition = data.partition_index;
        let Some(cursor) = self.cursors.get_mut(&partition) else {
            return Ok(());
        };
        let subject = partition_subject(&self.topic, partition);
        if data.error_code == ResponseError::OffsetOutOfRange.code() {
            let to = self
                .cluster
                .offset(&self.topic, partition, Position::Earliest)?;
            if cursor.next < to {
                visit(Event::Expired {
                    partition,
                    from: cursor.next,
                    to,
                });
                (cursor.next, cursor.epoch, self.was_idle) = (to, None, false);
                return Ok(());
            }
        }
        check(&subject, data.error_code, None)?;

        let records = data.records.as_deref().unwrap_or_default();
        let aborted = data.aborted_transactions.iter().flatten();
        let mut filter = AbortFilter::new(
            aborted.map(|it| (ProducerId(it.producer_id.0), Offset(it.first_offset))),
        );
        for batch in
            Batches::new(records).take_while(|batch| !matches!(batch, Err(BatchError::Incomplete)))
        {
            let corrupt = |cause| Error::Corrupt {
                subject: subject.clone(),
                offset: cursor.next,
                cause,
            };
            let batch = batch
                .and_then(|batch| batch.verify_crc().map(|()| batch))
                .map_err(corrupt)?;
            if !filter.drops(&batch) && !batch.is_control() {
                for record in batch.records(&mut self.scratch).map_err(corrupt)? {
                    let record = record.map_err(corrupt)?;
                    if (cursor.next..cursor.stop).contains(&record.offset) {
                        visit(Event::Record { partition, record });
                    }
                }
            }
            cursor.next = cursor.next.max(batch.end_offset());
            cursor.epoch = Some(batch.leader_epoch()).filter(|epoch| epoch.0 >= 0);
            self.was_idle = false;
        }
        // A lossy election may have moved the end back.
        if cursor.stop != Offset::MAX && records.is_empty() && data.high_watermark >= 0 {
            cursor.stop = cursor.stop.min(self.cluster.offset(
                &self.topic,
                partition,
                Position::Latest,
            )?);
        }
        Ok(())
    }

    fn settle(&mut self, mut failures: Vec<(i32, Error)>) -> Result<(), Error> {
        failures.sort_by_key(|(_, error)| error.is_retriable());
        let Some((partition, mut error)) = failures.into_iter().next() else {
            self.backoff = None;
            return Ok(());
        };
        self.cluster.forget_leaders(&self.topic);
        let backoff = self
            .backoff
            .get_or_insert(Backoff::new(self.cluster.options.retry_for));
        let goes_on = error.is_retriable() && backoff.wait();
        if goes_on && !backoff.became_long() {
            return Ok(());
        }
        self.cluster.explain(&self.topic, partition, &mut error);
        if !goes_on {
            return Err(error);
        }
        (self.cluster.options.on_delay)(&error);
        Ok(())
    }
}

fn resolve(
    cluster: &mut Cluster,
    topic: &str,
    partition: i32,
    start: Start,
) -> Result<Offset, Error> {
    let mut offset = |position| cluster.offset(topic, partition, position);
    match start {
        Start::At(position) => offset(position),
        Start::Last(count) => {
            Ok(offset(Position::Earliest)?.max(offset(Position::Latest)? - i64::from(count)))
        }
        Start::Offset(wanted) => match offset(Position::Latest)? {
            end if wanted <= end => Ok(wanted),
            end => {
                let message = format!("offset {wanted} is beyond its end, which is {end}");
                Err(Error::broker(
                    partition_subject(topic, partition),
                    ResponseError::OffsetOutOfRange,
                    message,
                ))
            }
        },
    }
}
