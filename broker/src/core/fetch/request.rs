//! Parses a Fetch request.

use std::collections::hash_map::Entry;
use std::sync::Arc;
use std::time::Duration;

use acklog_engine::{LeaderEpoch, Offset};
use acklog_protocol::guard::REQUEST_ITEMS_MAX;
use acklog_protocol::wire::Reader;
use acklog_replication::metadata::PartitionId;
use kafka_protocol::ResponseError as Code;
use rustc_hash::FxHashMap;

use crate::core::close::Close;
use crate::core::partitions::{READ_COMMITTED, Target, TopicLookup, TopicRef, epoch_given};
use crate::core::ticket::Ticket;

const FIRST_VERSION_WITH_RACK: i16 = 11;
pub(crate) const FIRST_FLEXIBLE_VERSION: i16 = 12;

pub(crate) struct FetchRequest {
    pub(crate) max_wait: Duration,
    pub(crate) min_bytes: usize,
    pub(crate) max_bytes: usize,
    pub(crate) session: SessionRequest,
    pub(crate) list: PartitionList,
}

/// What a request says about its session.
#[derive(Debug, Default)]
pub(crate) struct SessionRequest {
    pub(crate) id: i32,
    /// `None` before version 7.
    pub(crate) epoch: Option<i32>,
    /// Topics as the reply encodes them, each with partitions that are no longer wanted.
    pub(crate) forgotten: Vec<(Vec<u8>, Vec<i32>)>,
}

/// Partitions in the order of the reply.
#[derive(Debug, Default)]
pub(crate) struct PartitionList {
    /// Each topic's name or id as the reply encodes it, and the number of its partitions.
    pub(crate) topics: Vec<(Vec<u8>, usize)>,
    pub(crate) partitions: Vec<FetchPartition>,
}

#[derive(Clone, Debug)]
pub(crate) struct FetchPartition {
    pub(crate) index: i32,
    pub(crate) target: Result<Target, Code>,
    pub(crate) leader_epoch: Option<LeaderEpoch>,
    pub(crate) offset: Offset,
    pub(crate) last_fetched_epoch: Option<LeaderEpoch>,
    pub(crate) is_read_committed: bool,
    pub(crate) max_bytes: usize,
    /// The reader's, if it has one and so may be served by a follower.
    pub(crate) rack: Option<Arc<str>>,
}

struct Parser<'a> {
    reader: Reader<'a>,
    version: i16,
    is_read_committed: bool,
    items: usize,
}

impl FetchRequest {
    /// A partition that is named twice is fetched once, as its last mention says, as in Kafka.
    /// `places` is scratch space.
    pub(crate) fn parse(
        version: i16,
        body: &[u8],
        topics: &TopicLookup<'_, Ticket>,
        places: &mut FxHashMap<PartitionId, usize>,
    ) -> Result<Self, Close> {
        let mut reader = Reader::new(body, version >= FIRST_FLEXIBLE_VERSION);
        if version < 15 {
            reader.i32()?; // replica id: followers do not fetch
        }
        let mut request = Self {
            max_wait: Duration::from_millis(size(reader.i32()?) as u64),
            min_bytes: size(reader.i32()?),
            max_bytes: size(reader.i32()?),
            session: SessionRequest::default(),
            list: PartitionList::default(),
        };
        let is_read_committed = reader.i8()? == READ_COMMITTED;
        if version >= 7 {
            (request.session.id, request.session.epoch) = (reader.i32()?, Some(reader.i32()?));
        }
        let mut parser = Parser {
            reader,
            version,
            is_read_committed,
            items: 0,
        };
        places.clear();
        for _ in 0..parser.reader.array_len()? {
            parser.topic(&mut request.list, topics, places)?;
        }
        // Clearing costs in proportion to the capacity, which one large request must not raise.
        places.clear();
        places.shrink_to(request.list.partitions.len());
        if request.session.epoch > Some(0) || version >= FIRST_VERSION_WITH_RACK {
            for _ in 0..parser.reader.array_len()? {
                request.session.forgotten.push(parser.forgotten_topic()?);
            }
        }
        if version >= FIRST_VERSION_WITH_RACK
            && let rack = parser.reader.string()?
            && !rack.is_empty()
        {
            let rack: Arc<str> = rack.into();
            // Only the leader can tell such a reader that its log has diverged.
            let partitions = request.list.partitions.iter_mut();
            for partition in partitions.filter(|it| it.last_fetched_epoch.is_none()) {
                partition.rack = Some(rack.clone());
            }
        }
        Ok(request)
    }
}

impl PartitionList {
    pub(crate) fn targets(&self) -> impl Iterator<Item = Target> {
        self.partitions.iter().filter_map(|it| it.target.ok())
    }
}

impl<'a> Parser<'a> {
    fn topic(
        &mut self,
        list: &mut PartitionList,
        topics: &TopicLookup<'_, Ticket>,
        places: &mut FxHashMap<PartitionId, usize>,
    ) -> Result<(), Close> {
        let (named, count) = self.topic_header()?;
        let (topic, first) = (topics.find(named), list.partitions.len());
        for _ in 0..count {
            let index = self.reader.i32()?;
            let leader_epoch = self.epoch_since(9)?;
            let offset = Offset(self.reader.i64()?);
            let last_fetched_epoch = self.epoch_since(12)?;
            if self.version >= 5 {
                self.reader.i64()?; // a follower's log start
            }
            let partition = FetchPartition {
                index,
                target: topic.and_then(|topic| Target::in_topic(topic, index, topics.replicas)),
                leader_epoch,
                offset,
                last_fetched_epoch,
                is_read_committed: self.is_read_committed,
                max_bytes: size(self.reader.i32()?),
                rack: None,
            };
            self.reader.skip_tags()?;
            match partition.target.map(|it| places.entry(it.partition)) {
                Ok(Entry::Occupied(place)) => list.partitions[*place.get()] = partition,
                Ok(Entry::Vacant(place)) => {
                    place.insert(list.partitions.len());
                    list.partitions.push(partition);
                }
                Err(_) => list.partitions.push(partition),
            }
        }
        let name = named.encode(self.reader.is_flexible());
        list.topics.push((name, list.partitions.len() - first));
        Ok(self.reader.skip_tags()?)
    }

    fn forgotten_topic(&mut self) -> Result<(Vec<u8>, Vec<i32>), Close> {
        let (named, count) = self.topic_header()?;
        let indexes = (0..count).map(|_| self.reader.i32());
        let indexes = indexes.collect::<Result<_, _>>()?;
        self.reader.skip_tags()?;
        Ok((named.encode(self.reader.is_flexible()), indexes))
    }

    /// The topic, and the number of partitions that follow.
    fn topic_header(&mut self) -> Result<(TopicRef<'a>, usize), Close> {
        let named = TopicRef::read(&mut self.reader, self.version)?;
        let count = self.reader.array_len()?;
        if self.items + count > REQUEST_ITEMS_MAX {
            let (what, limit) = ("topics and partitions", REQUEST_ITEMS_MAX);
            return Err(Close::TooMany { what, limit });
        }
        self.items += 1 + count;
        Ok((named, count))
    }

    fn epoch_since(&mut self, first_version: i16) -> Result<Option<LeaderEpoch>, Close> {
        match self.version >= first_version {
            true => Ok(epoch_given(self.reader.i32()?)),
            false => Ok(None),
        }
    }
}

fn size(value: i32) -> usize {
    usize::try_from(value).unwrap_or(0)
}
