//! Fetch: the reply is written straight from the logs' mappings, as far as this loop owns them.

mod session;
mod watches;

use std::time::{Duration, Instant};

use acklog_engine::{LeaderEpoch, Offset};
use acklog_protocol::connection::Output;
use acklog_protocol::guard::REQUEST_ITEMS_MAX;
use acklog_protocol::wire::{Reader, ResponseHeader, WireError, Writer};
use acklog_replication::metadata::PartitionId;
use acklog_replication::replica::{LeaderPartition, LoopId, PartitionError};
use bytes::Bytes;
use kafka_protocol::ResponseError as Code;

use super::notes::Owners;
use super::{
    ClientId, ReplicaManager, Target, Ticket, TopicRef, epoch_given, offset_or_unknown, status,
    target_in,
};
use session::{Kind, Wish};
pub(crate) use session::{Session, SessionBytes, Subscriptions};
use watches::{Abroad, Gathered};
pub(crate) use watches::{Reading, Watch, Watches};

/// A reply stops here whatever was asked, unless its first batch alone is larger. What a slow
/// reader's socket does not take is copied, so this bounds the memory that one can cost.
const MAX_REPLY_BYTES: usize = 8 << 20;
/// How long past its time a fetch waits for the disk, rather than come back empty.
const DISK_PATIENCE: Duration = Duration::from_secs(5);
const FIRST_FLEXIBLE_VERSION: i16 = 12;
const DIVERGING_EPOCH_TAG: u32 = 0;

#[derive(Debug, thiserror::Error)]
pub(crate) enum FetchError {
    #[error("malformed Fetch request: {0}")]
    Malformed(#[from] WireError),
    #[error("a Fetch request names more than {REQUEST_ITEMS_MAX} topics and partitions")]
    TooManyItems,
}

/// A request, which may be polled many times before it is answered.
#[derive(Debug)]
pub(crate) struct Fetch {
    header: ResponseHeader,
    is_flexible: bool,
    due: Instant,
    min_bytes: usize,
    max_bytes: usize,
    /// Until the fetch has joined its session.
    wish: Wish,
    kind: Kind,
    /// Each topic's name or id as the reply encodes it, and the number of its partitions.
    topics: Vec<(Vec<u8>, usize)>,
    asks: Vec<Ask>,
    abroad: Abroad,
}

#[derive(Clone, Debug)]
struct Ask {
    index: i32,
    target: Result<Target, Code>,
    leader_epoch: Option<LeaderEpoch>,
    offset: Offset,
    last_fetched_epoch: Option<LeaderEpoch>,
    max_bytes: usize,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Answer {
    failure: Option<Code>,
    high_watermark: Option<Offset>,
    log_start: Option<Offset>,
    diverging: Option<(LeaderEpoch, Offset)>,
    /// Empty if they were gathered from another loop.
    records: Bytes,
    size: usize,
    /// The offset after the records, if there are any.
    next: Option<Offset>,
    /// More is committed than one read gave, so waiting would gain nothing.
    has_more: bool,
    is_cold: bool,
    /// The session's client knows all this.
    is_left_out: bool,
}

impl Fetch {
    pub(crate) fn parse(
        header: ResponseHeader,
        mut reader: Reader<'_>,
        node: &ReplicaManager,
        max_bytes: usize,
        now: Instant,
    ) -> Result<Self, FetchError> {
        let version = header.version;
        if version < 15 {
            reader.i32()?; // replica id: followers do not fetch
        }
        let mut fetch = Self {
            header,
            is_flexible: reader.is_flexible(),
            due: now + Duration::from_millis(size(reader.i32()?) as u64),
            min_bytes: size(reader.i32()?),
            max_bytes: size(reader.i32()?).min(max_bytes).min(MAX_REPLY_BYTES),
            wish: Wish::default(),
            kind: Kind::Alone,
            topics: Vec::new(),
            asks: Vec::new(),
            abroad: Abroad::default(),
        };
        reader.i8()?; // isolation level: without transactions, both read the same
        if version >= 7 {
            (fetch.wish.id, fetch.wish.epoch) = (reader.i32()?, Some(reader.i32()?));
        }
        for _ in 0..reader.array_len()? {
            fetch.parse_topic(&mut reader, node)?;
        }
        if fetch.wish.epoch > Some(0) {
            fetch.parse_forgotten(&mut reader)?;
        }
        Ok(fetch)
    }

    pub(crate) fn partitions_on(&self, owner: LoopId) -> impl Iterator<Item = PartitionId> {
        let owned = self.targets().filter(move |target| target.owner == owner);
        owned.map(|target| target.partition)
    }

    /// Roughly what it takes while it is parked, here and on other loops.
    pub(crate) fn held_bytes(&self) -> usize {
        let names = self.topics.iter().map(|(name, _)| name.capacity());
        let asks = self.asks.capacity() * (size_of::<Ask>() + size_of::<ClientId>());
        names.sum::<usize>()
            + self.topics.capacity() * size_of::<(Vec<u8>, usize)>()
            + asks
            + self.abroad.held_bytes()
    }

    pub(crate) fn owners(&self, session: Option<&Session>) -> Owners {
        if let Some(session) = session.filter(|_| self.session_id().is_some()) {
            return session.owners();
        }
        let owners = self.targets().map(|target| target.owner);
        owners.fold(Owners::None, Owners::and)
    }

    /// Writes the reply if it is time to. Otherwise says when to poll at the latest; poll also
    /// when one of its partitions becomes readable. `answers` is scratch space.
    pub(crate) fn poll(
        &self,
        node: &mut ReplicaManager,
        session: Option<&mut Session>,
        answers: &mut Vec<Answer>,
        output: &mut Output,
        now: Instant,
    ) -> Option<Instant> {
        if self.abroad.awaited > 0 {
            return Some(now + DISK_PATIENCE);
        }
        let mut bytes = 0;
        for (place, ask) in self.asks.iter().enumerate() {
            let budget = self.max_bytes.saturating_sub(bytes).min(ask.max_bytes);
            let answer = match self.gathered(place) {
                Some(gathered) => gathered.answer(budget, bytes == 0),
                None => ask.answer(node, budget, bytes == 0),
            };
            bytes += answer.size;
            answers.push(answer);
        }
        let waits_for_disk = bytes == 0 && answers.iter().any(|answer| answer.is_cold);
        let session = session.filter(|_| self.session_id().is_some());
        let is_empty = (session.as_ref()).map_or(answers.is_empty(), |session| session.is_empty());
        let wake_at = if is_empty || answers.iter().any(Answer::is_urgent) {
            now
        } else if waits_for_disk {
            self.due + DISK_PATIENCE
        } else if bytes >= self.min_bytes {
            now
        } else {
            self.due
        };
        if wake_at <= now {
            if let Some(session) = session {
                session.note_reply(answers, self.is_incremental());
            }
            self.write(answers, output);
        }
        answers.clear();
        (wake_at > now).then_some(wake_at)
    }

    fn session_id(&self) -> Option<i32> {
        match self.kind {
            Kind::Opening(id) | Kind::Incremental(id) => Some(id),
            Kind::Alone | Kind::Refused(_) => None,
        }
    }

    fn is_incremental(&self) -> bool {
        matches!(self.kind, Kind::Incremental(_))
    }

    fn targets(&self) -> impl Iterator<Item = Target> {
        self.asks.iter().filter_map(|ask| ask.target.ok())
    }

    fn gathered(&self, place: usize) -> Option<&Gathered> {
        self.abroad.gathered.get(place)?.as_ref()
    }

    fn parse_topic(
        &mut self,
        reader: &mut Reader<'_>,
        node: &ReplicaManager,
    ) -> Result<(), FetchError> {
        let version = self.header.version;
        let named = TopicRef::read(reader, version)?;
        let (topic, partitions) = (named.find(node.image()), reader.array_len()?);
        if self.topics.len() + self.asks.len() + partitions > REQUEST_ITEMS_MAX {
            return Err(FetchError::TooManyItems);
        }
        let mut name = Vec::new();
        named.write(&mut Writer::new(&mut name, self.is_flexible));
        self.topics.push((name, partitions));
        let epoch_from = |first: i16, reader: &mut Reader<'_>| match version >= first {
            true => reader.i32().map(epoch_given),
            false => Ok(None),
        };
        for _ in 0..partitions {
            let index = reader.i32()?;
            let leader_epoch = epoch_from(9, reader)?;
            let offset = Offset(reader.i64()?);
            let last_fetched_epoch = epoch_from(12, reader)?;
            if version >= 5 {
                reader.i64()?; // a follower's log start
            }
            self.asks.push(Ask {
                index,
                target: topic.and_then(|topic| target_in(topic, index, node)),
                leader_epoch,
                offset,
                last_fetched_epoch,
                max_bytes: size(reader.i32()?),
            });
            reader.skip_tags()?;
        }
        Ok(reader.skip_tags()?)
    }

    fn parse_forgotten(&mut self, reader: &mut Reader<'_>) -> Result<(), FetchError> {
        let mut items = self.topics.len() + self.asks.len();
        for _ in 0..reader.array_len()? {
            let mut name = Vec::new();
            let named = TopicRef::read(reader, self.header.version)?;
            named.write(&mut Writer::new(&mut name, self.is_flexible));
            let partitions = reader.array_len()?;
            items += 1 + partitions;
            if items > REQUEST_ITEMS_MAX {
                return Err(FetchError::TooManyItems);
            }
            let indexes = (0..partitions).map(|_| reader.i32());
            (self.wish.forgotten).push((name, indexes.collect::<Result<_, _>>()?));
            reader.skip_tags()?;
        }
        Ok(())
    }

    fn write(&self, answers: &mut [Answer], output: &mut Output) {
        let frame = output.begin_frame();
        let mut writer = self.writer(output);
        writer.i32(self.header.correlation_id);
        writer.no_tags();
        writer.i32(0); // throttle time
        if self.header.version >= 7 {
            writer.i16(match self.kind {
                Kind::Refused(code) => code.code(),
                _ => 0,
            });
            writer.i32(self.session_id().unwrap_or(0));
        }
        let topics = self.topics.iter().scan(0, |end, (name, count)| {
            *end += count;
            Some((name, *end - count..*end))
        });
        let count_named = |answers: &[Answer]| answers.iter().filter(|a| !a.is_left_out).count();
        let is_named = |count: usize| count > 0 || !self.is_incremental();
        let counts = topics
            .clone()
            .map(|(_, places)| count_named(&answers[places]));
        writer.array_len(counts.filter(|&count| is_named(count)).count());
        for (name, places) in topics {
            let count = count_named(&answers[places.clone()]);
            if !is_named(count) {
                continue;
            }
            let mut writer = self.writer(output);
            writer.raw(name);
            writer.array_len(count);
            for place in places {
                if !answers[place].is_left_out {
                    self.write_partition(place, std::mem::take(&mut answers[place]), output);
                }
            }
            self.writer(output).no_tags();
        }
        self.writer(output).no_tags();
        output.end_frame(frame);
    }

    fn write_partition(&self, place: usize, answer: Answer, output: &mut Output) {
        let version = self.header.version;
        let mut writer = self.writer(output);
        writer.i32(self.asks[place].index);
        writer.i16(answer.failure.map_or(0, |failure| failure.code()));
        writer.i64(offset_or_unknown(answer.high_watermark));
        writer.i64(offset_or_unknown(answer.high_watermark)); // last stable offset
        if version >= 5 {
            writer.i64(offset_or_unknown(answer.log_start));
        }
        writer.array_len(0); // aborted transactions
        if version >= 11 {
            writer.i32(-1); // no preferred read replica
        }
        writer.bytes_len(answer.size);
        match self.gathered(place) {
            Some(gathered) => gathered.write(answer.size, output),
            None => output.share(answer.records),
        }
        let mut writer = self.writer(output);
        match answer.diverging {
            None => writer.no_tags(),
            Some((epoch, end)) => {
                writer.tag_count(1);
                writer.tag(DIVERGING_EPOCH_TAG, |writer| {
                    writer.i32(epoch.0);
                    writer.i64(end.0);
                    writer.no_tags();
                });
            }
        }
    }

    fn writer<'a>(&self, output: &'a mut Output) -> Writer<'a> {
        Writer::new(output.buffer(), self.is_flexible)
    }
}

impl Answer {
    fn is_urgent(&self) -> bool {
        (self.failure.is_some() && !self.is_cold) || self.diverging.is_some() || self.has_more
    }
}

impl Ask {
    /// The reply's first batch comes whole whatever the budget, so that a reader always gets on.
    fn answer(&self, node: &mut ReplicaManager, budget: usize, is_first: bool) -> Answer {
        let mut answer = Answer::default();
        let outcome = self.target.map(|target| {
            node.on_leader(target.partition, self.leader_epoch, |leader| {
                answer.high_watermark = Some(leader.high_watermark());
                answer.log_start = Some(leader.start_offset());
                self.read(leader, budget, is_first, &mut answer)
            })
        });
        let failure = match outcome {
            Ok(Ok(())) => return answer,
            Ok(Err(PartitionError::NotYet)) if answer.high_watermark.is_some() => {
                answer.is_cold = true;
                return answer;
            }
            // The log is still being opened. If the reply cannot wait for that, it must not say
            // "timed out", which Java's consumer cannot handle.
            Ok(Err(PartitionError::NotYet)) => {
                (answer.is_cold, answer.failure) = (true, Some(Code::NotLeaderOrFollower));
                return answer;
            }
            Ok(Err(refusal)) => status::of_refusal(&refusal),
            Err(code) => code,
        };
        Answer {
            failure: Some(failure),
            ..Answer::default()
        }
    }

    fn read(
        &self,
        leader: &mut LeaderPartition<'_, Ticket>,
        budget: usize,
        is_first: bool,
        answer: &mut Answer,
    ) -> Result<(), PartitionError> {
        if let Some(last_fetched) = self.last_fetched_epoch {
            let known = leader.end_of_epoch(last_fetched);
            let known = known.filter(|_| self.offset >= leader.start_offset());
            let (epoch, end) = known.ok_or(PartitionError::OutOfRange)?;
            if epoch < last_fetched || end < self.offset {
                answer.diverging = Some((epoch, end));
                return Ok(());
            }
        }
        let chunk = leader.read(self.offset, budget)?;
        answer.has_more = !chunk.bytes.is_empty() && chunk.next < leader.high_watermark();
        if !chunk.bytes.is_empty() && (is_first || chunk.bytes.len() <= budget) {
            (answer.size, answer.next) = (chunk.bytes.len(), Some(chunk.next));
            answer.records = chunk.bytes;
        }
        Ok(())
    }
}

fn size(value: i32) -> usize {
    usize::try_from(value).unwrap_or(0)
}
