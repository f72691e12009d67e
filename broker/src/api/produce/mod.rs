//! Produce: batches are validated and stamped where they lie in the connection's read buffer.
//! One for another loop's partition is copied, and lent to that loop.

mod guests;

use std::mem;
use std::ops::Range;
use std::time::{Duration, Instant};

use acklog_engine::batch::{self, Accepted, BatchError, Codec, Validator};
use acklog_engine::{AppendError, Now, Offset, Timestamp};
use acklog_protocol::guard::REQUEST_ITEMS_MAX;
use acklog_protocol::wire::{Reader, RequestHeader, ResponseHeader, WireError, Writer};
use acklog_replication::replica::{Acks, LeaderPartition, PartitionError, Write};
use kafka_protocol::ResponseError as Code;

use super::notes::{Note, Notes, Owners};
use super::pipeline::Pipeline;
use super::{
    ClientId, ReplicaManager, Target, Ticket, TopicRef, UNKNOWN, offset_or_unknown, status,
    target_in,
};
use crate::admin::is_internal;
use crate::metrics::{Meters, Stage};
pub(crate) use guests::{Append, Appended, Guests};

const FIRST_VERSION_WITH_ZSTD: i16 = 7;
/// A partition's index precedes its error code.
const ERROR_CODE_AT: u64 = 4;
/// Kafka appends whatever the request's timeout, so a short one still allows for a slow disk.
const MIN_DISK_PATIENCE: Duration = Duration::from_secs(5);
/// How long one connection may keep the loop. Inflating batches is slow, and heartbeats wait.
pub(crate) const TIME_SLICE: Duration = Duration::from_millis(10);
const MAX_MESSAGE_BYTES: usize = 256;

/// Why a Produce request ends its connection.
#[derive(Debug, thiserror::Error)]
pub(crate) enum ProduceError {
    #[error("malformed Produce request: {0}")]
    Malformed(#[from] WireError),
    #[error("a Produce request names more than {REQUEST_ITEMS_MAX} topics and partitions")]
    TooManyItems,
    /// A closed connection is the only way to tell such a producer.
    #[error("a write at acks=0 failed with {0:?}")]
    Unacknowledged(Code),
}

/// How far a request has come. While it waits, so do all behind it.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Progress {
    next_item: usize,
    /// Validation writes the broker's time into a batch, so it must not be done twice.
    accepted: Option<Accepted>,
    first_failure: Option<Code>,
    received_at: Instant,
    pub(crate) give_up_at: Instant,
    pub(crate) waits_for: Wait,
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Wait {
    NextTurn,
    /// Until a job has finished, and at most until `give_up_at`.
    Disk,
    /// Until one of them has appended what it was lent.
    OtherLoops,
}

/// The connection that a request came through.
pub(crate) struct Origin<'a> {
    pub(crate) client: ClientId,
    pub(crate) pipeline: &'a mut Pipeline,
    pub(crate) progress: &'a mut Option<Progress>,
    pub(crate) notes: &'a mut Notes,
    /// The request waits while the connection has lent this much. Never zero.
    pub(crate) lend_limit: usize,
}

/// Buffers that every request reuses.
#[derive(Default)]
pub(crate) struct Producing {
    validator: Validator,
    items: Vec<Item>,
    /// Of the latest request's partitions.
    pub(crate) owners: Owners,
}

struct Request {
    header: ResponseHeader,
    is_flexible: bool,
    acks: i16,
    timeout: Duration,
    topics: usize,
}

/// The parts of a request, in the order in which the reply repeats them.
enum Item {
    /// Holds the topic's name or id as it was encoded, and the number of its partitions.
    Topic(Range<usize>, usize),
    Partition {
        index: i32,
        target: Result<Target, Code>,
        is_internal: bool,
        records: Range<usize>,
    },
    EndOfTopic,
}

#[derive(Default)]
struct Answer {
    failure: Option<Failure>,
    base_offset: Option<Offset>,
    log_append_time: Option<Timestamp>,
    log_start: Option<Offset>,
    must_wait: bool,
}

enum Failure {
    Code(Code),
    Batch(BatchError),
    Refused(PartitionError),
}

impl Producing {
    /// Carries out a request, or the rest of one. If it leaves `origin.progress` set, call it again
    /// with the same frame when that wait is over.
    pub(crate) fn serve(
        &mut self,
        frame: &mut [u8],
        origin: Origin<'_>,
        node: &mut ReplicaManager,
        meters: &mut Meters,
        now: Now,
    ) -> Result<(), ProduceError> {
        let started_at = Instant::now();
        // The whole request is parsed first: one that is cut short must append nothing.
        let request = self.parse(frame, node)?;
        let pipeline = origin.pipeline;
        let mut progress = origin.progress.take().unwrap_or_else(|| {
            pipeline.begin(now.instant);
            let (mut writer, _) = request.header.begin(pipeline.buffer());
            writer.array_len(request.topics);
            Progress {
                next_item: 0,
                accepted: None,
                first_failure: None,
                received_at: now.instant,
                give_up_at: now.instant + request.timeout.max(MIN_DISK_PATIENCE),
                waits_for: Wait::NextTurn,
            }
        });
        let mut has_appended = false;
        let wait = loop {
            let Some(item) = self.items.get(progress.next_item) else {
                break None;
            };
            match item {
                _ if pipeline.lent_bytes() >= origin.lend_limit => break Some(Wait::OtherLoops),
                Item::Topic(name, partitions) => {
                    let mut writer = request.writer(pipeline);
                    writer.raw(&frame[name.clone()]);
                    writer.array_len(*partitions);
                }
                Item::EndOfTopic => request.writer(pipeline).no_tags(),
                &Item::Partition {
                    index,
                    target,
                    is_internal,
                    ref records,
                } => {
                    if mem::replace(&mut has_appended, true) && started_at.elapsed() > TIME_SLICE {
                        break Some(Wait::NextTurn);
                    }
                    let records = &mut frame[records.clone()];
                    let outcome = match request.check(target, is_internal, records) {
                        Ok(write) if write.0.owner != origin.client.event_loop => {
                            let append =
                                request.lend(write, records, origin.client, &progress, pipeline);
                            origin.notes.push((write.0.owner, Note::Append(append)));
                            progress.next_item += 1;
                            continue;
                        }
                        Ok((target, acks)) => {
                            let write = Write {
                                acks,
                                deadline: progress.received_at + request.timeout(acks),
                                ticket: Ticket::Produce(
                                    origin.client,
                                    pipeline.place(ERROR_CODE_AT),
                                ),
                            };
                            let (validator, accepted) =
                                (&mut self.validator, &mut progress.accepted);
                            let append = |leader: &mut LeaderPartition<'_, Ticket>| {
                                append(leader, records, write, validator, accepted, now.wall)
                            };
                            (node.on_leader(target.partition, None, append))
                                .map_err(Failure::Refused)
                        }
                        Err(failure) => Err(failure),
                    };
                    if matches!(outcome, Err(Failure::Refused(PartitionError::NotYet)))
                        && now.instant < progress.give_up_at
                    {
                        break Some(Wait::Disk);
                    }
                    let answer = outcome.unwrap_or_else(Answer::from);
                    if answer.must_wait {
                        pipeline.hold();
                    }
                    let code = answer.failure.as_ref().map(Failure::code);
                    progress.first_failure = progress.first_failure.or(code);
                    progress.accepted = None;
                    answer.write(index, request.header.version, &mut request.writer(pipeline));
                }
            }
            progress.next_item += 1;
        };
        if let Some(waits_for) = wait {
            *origin.progress = Some(Progress {
                waits_for,
                ..progress
            });
            return Ok(());
        }
        meters.count_produce(request.acks);
        if request.acks == 0 {
            pipeline.discard();
            let failure = progress.first_failure;
            return failure.map_or(Ok(()), |code| Err(ProduceError::Unacknowledged(code)));
        }
        let mut writer = request.writer(pipeline);
        writer.i32(0); // throttle time
        writer.no_tags();
        pipeline.finish(started_at, Instant::now());
        meters.add(Stage::Queue, started_at - progress.received_at);
        Ok(())
    }

    fn parse(&mut self, frame: &[u8], node: &ReplicaManager) -> Result<Request, ProduceError> {
        let (header, mut reader) = RequestHeader::parse(frame)?;
        reader.nullable_string_bytes()?; // transactional id
        let request = Request {
            header: header.response(),
            is_flexible: reader.is_flexible(),
            acks: reader.i16()?,
            timeout: Duration::from_millis(reader.i32()?.max(0) as u64),
            topics: reader.array_len()?,
        };
        self.items.clear();
        self.owners = Owners::None;
        for _ in 0..request.topics {
            self.parse_topic(&mut reader, header.version, node)?;
        }
        reader.skip_tags()?;
        Ok(request)
    }

    fn parse_topic(
        &mut self,
        reader: &mut Reader<'_>,
        version: i16,
        node: &ReplicaManager,
    ) -> Result<(), ProduceError> {
        let start = reader.position();
        let topic = TopicRef::read(reader, version)?.find(node.image());
        let name = start..reader.position();
        let partitions = reader.array_len()?;
        if self.items.len() + partitions > REQUEST_ITEMS_MAX {
            return Err(ProduceError::TooManyItems);
        }
        self.items.push(Item::Topic(name, partitions));
        for _ in 0..partitions {
            let index = reader.i32()?;
            let size = reader.nullable_bytes()?.map_or(0, <[u8]>::len);
            let target = topic.and_then(|topic| target_in(topic, index, node));
            self.owners = target.map_or(self.owners, |target| self.owners.and(target.owner));
            self.items.push(Item::Partition {
                index,
                target,
                is_internal: topic.is_ok_and(|topic| is_internal(&topic.name)),
                records: reader.position() - size..reader.position(),
            });
            reader.skip_tags()?;
        }
        self.items.push(Item::EndOfTopic);
        Ok(reader.skip_tags()?)
    }
}

/// `Err` is a refusal that came before the log was looked at, or one to try again after.
fn append(
    leader: &mut LeaderPartition<'_, Ticket>,
    records: &mut [u8],
    write: Write<Ticket>,
    validator: &mut Validator,
    accepted: &mut Option<Accepted>,
    now: Timestamp,
) -> Result<Answer, PartitionError> {
    leader.admit(write.acks)?;
    let log_start = Some(leader.start_offset());
    let checked = accepted.map_or_else(|| validator.accept(records, leader.rules(), now), Ok);
    let accepted = match checked {
        Ok(checked) => *accepted.insert(checked),
        Err(error) => {
            let code = status::of_batch(&error);
            // Kafka finds these two before it looks at the log.
            let is_early = matches!(code, Code::CorruptMessage | Code::MessageTooLarge);
            return Ok(Answer {
                log_start: log_start.filter(|_| !is_early),
                ..Failure::Batch(error).into()
            });
        }
    };
    match leader.produce(&mut records[..accepted.size], write) {
        Ok(produced) => Ok(Answer {
            failure: None,
            base_offset: Some(produced.appended.first),
            log_append_time: produced.appended.duplicate.or(accepted.log_append_time),
            log_start,
            must_wait: produced.must_wait,
        }),
        // Clients tell from the log start whether retention explains a sequence error.
        Err(PartitionError::Append(error)) if matches!(*error, AppendError::Sequence(_)) => {
            Ok(Answer {
                log_start,
                ..Failure::Refused(PartitionError::Append(error)).into()
            })
        }
        Err(refusal) => Err(refusal),
    }
}

impl Request {
    fn writer<'a>(&self, pipeline: &'a mut Pipeline) -> Writer<'a> {
        Writer::new(pipeline.buffer(), self.is_flexible)
    }

    /// The timeout is for replication. At acks=1 only the leader's own disk is awaited.
    fn timeout(&self, acks: Acks) -> Duration {
        match acks {
            Acks::All => self.timeout,
            Acks::None | Acks::Leader => self.timeout.max(MIN_DISK_PATIENCE),
        }
    }

    /// The checks that precede the one for leadership, in Kafka's order.
    fn check(
        &self,
        target: Result<Target, Code>,
        is_internal: bool,
        records: &[u8],
    ) -> Result<(Target, Acks), Failure> {
        let target = target.map_err(Failure::Code)?;
        let batch = batch::single(records).map_err(Failure::Batch)?;
        if self.header.version < FIRST_VERSION_WITH_ZSTD && batch.codec() == Ok(Codec::Zstd) {
            return Err(Failure::Code(Code::UnsupportedCompressionType));
        }
        let acks = match self.acks {
            0 => Acks::None,
            1 => Acks::Leader,
            -1 => Acks::All,
            _ => return Err(Failure::Code(Code::InvalidRequiredAcks)),
        };
        if is_internal {
            return Err(Failure::Code(Code::InvalidTopicException));
        }
        Ok((target, acks))
    }
}

impl Answer {
    fn write(&self, index: i32, version: i16, writer: &mut Writer<'_>) {
        let failure = self.failure.as_ref();
        writer.i32(index);
        writer.i16(failure.map_or(0, |failure| failure.code().code()));
        writer.i64(offset_or_unknown(self.base_offset));
        writer.i64(self.log_append_time.map_or(UNKNOWN, |time| time.0));
        if version >= 5 {
            writer.i64(offset_or_unknown(self.log_start));
        }
        if version >= 8 {
            let message = failure.and_then(Failure::message);
            if let Some(index) = failure.and_then(Failure::record) {
                writer.array_len(1);
                writer.i32(index);
                writer.nullable_string(message.as_deref());
                writer.no_tags();
            } else {
                writer.array_len(0);
            }
            writer.nullable_string(message.as_deref());
        }
        writer.no_tags();
    }
}

impl From<Failure> for Answer {
    fn from(failure: Failure) -> Self {
        Self {
            failure: Some(failure),
            ..Self::default()
        }
    }
}

impl Failure {
    fn code(&self) -> Code {
        match self {
            Self::Code(code) => *code,
            Self::Batch(error) => status::of_batch(error),
            Self::Refused(refusal) => status::of_refusal(refusal),
        }
    }

    /// The place in its batch of the first record at fault, where Kafka names one.
    fn record(&self) -> Option<i32> {
        match self {
            &Self::Batch(BatchError::TimestampOutOfRange { index, .. }) => Some(index),
            Self::Batch(BatchError::ClientLogAppendTime) => Some(0),
            _ => None,
        }
    }

    fn message(&self) -> Option<String> {
        let mut message = match self {
            Self::Code(_) => return None,
            Self::Batch(error) => error.to_string(),
            Self::Refused(refusal) => refusal.to_string(),
        };
        message.truncate(message.floor_char_boundary(MAX_MESSAGE_BYTES));
        Some(message)
    }
}
