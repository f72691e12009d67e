//! The requests that a run sends, written and read in place. None names more than one topic.
//!
//! The versions are the oldest that allow zstd and fetch sessions, and that Kafka 4 still
//! serves. Every Kafka from 2.1 on has them. A rack needs 2.4, and transactions need 4.0.

use acklog_protocol::client::ErrorCode;
use acklog_protocol::wire::{FrameStart, Reader, RequestHeader, WireError, Writer};
use acklog_protocol::{Offset, ProducerId};
use kafka_protocol::messages::ApiKey;

use super::schedule::{MILLISECOND, Nanos};
use super::workload::Workload;

const PRODUCE: (ApiKey, i16) = (ApiKey::Produce, 7);
const FETCH: (ApiKey, i16) = (ApiKey::Fetch, 10);
const LIST_OFFSETS: (ApiKey, i16) = (ApiKey::ListOffsets, 1);
const API_VERSIONS: (ApiKey, i16) = (ApiKey::ApiVersions, 0);
const FETCH_WITH_RACK: (ApiKey, i16) = (ApiKey::Fetch, 11);
pub(super) const FIND_COORDINATOR: (ApiKey, i16) = (ApiKey::FindCoordinator, 1);
/// These three are flexible. Their versions choose the transaction protocol of Kafka 4.
const TRANSACTIONAL_PRODUCE: (ApiKey, i16) = (ApiKey::Produce, 12);
const INIT_PRODUCER_ID: (ApiKey, i16) = (ApiKey::InitProducerId, 4);
const END_TXN: (ApiKey, i16) = (ApiKey::EndTxn, 5);

pub(super) const TRANSACTION_KEY_TYPE: i8 = 1;
const NOT_A_REPLICA: i32 = -1;
const ABORTED_TRANSACTION_BYTES: usize = 16;

/// What brokers must serve.
pub(super) fn needed_by(workload: &Workload) -> Vec<(ApiKey, i16)> {
    let mut needed = vec![PRODUCE, FETCH, LIST_OFFSETS];
    needed.extend(workload.client_rack.as_ref().map(|_| FETCH_WITH_RACK));
    if workload.transaction.is_some() {
        needed.extend([END_TXN, TRANSACTIONAL_PRODUCE, INIT_PRODUCER_ID]);
    }
    needed
}

/// Who an idempotent producer is.
#[derive(Clone, Debug)]
pub(super) struct Identity {
    pub producer: ProducerId,
    pub epoch: i16,
    pub transactional_id: Option<String>,
}

/// A reply that is malformed, or does not answer its request.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct BadReply;

impl From<WireError> for BadReply {
    fn from(_: WireError) -> Self {
        Self
    }
}

/// A request being written. It needs as many partitions as were announced, and then `end`.
pub(super) struct Request<'a> {
    writer: Writer<'a>,
    start: FrameStart,
    is_fetch: bool,
    rack: Option<&'a str>,
    has_topic: bool,
}

/// The parts of a request's header that its sender chooses.
#[derive(Clone, Copy)]
pub(super) struct Header<'a> {
    pub client_id: &'a str,
    pub correlation: i32,
}

/// How much a fetch asks for, and how long it may wait for the least of that.
#[derive(Clone, Copy)]
pub(super) struct FetchLimits {
    pub wait_ms: i32,
    pub min_bytes: i32,
    pub max_bytes: i32,
}

/// Who fetches.
#[derive(Clone, Copy)]
pub(super) struct Fetcher<'a> {
    pub reads_committed: bool,
    /// An empty one asks for no redirect, in the version that has them.
    pub rack: Option<&'a str>,
}

/// Where a consumer stands with a broker's fetch session.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Session {
    pub id: i32,
    /// Zero asks for a new session, and -1 for none. Either closes the session `id`.
    pub epoch: i32,
}

impl<'a> Request<'a> {
    pub fn produce(
        out: &'a mut Vec<u8>,
        header: Header<'_>,
        transactional_id: Option<&str>,
        acks: i16,
        timeout_ms: i32,
    ) -> Self {
        let api = transactional_id.map_or(PRODUCE, |_| TRANSACTIONAL_PRODUCE);
        let mut request = Self::begin(out, api, header);
        request.writer.nullable_string(transactional_id);
        request.writer.i16(acks);
        request.writer.i32(timeout_ms);
        request
    }

    pub fn fetch(
        out: &'a mut Vec<u8>,
        header: Header<'_>,
        fetcher: Fetcher<'a>,
        limits: FetchLimits,
        session: Session,
    ) -> Self {
        let api = fetcher.rack.map_or(FETCH, |_| FETCH_WITH_RACK);
        let mut request = Self::begin(out, api, header);
        request.rack = fetcher.rack;
        let writer = &mut request.writer;
        writer.i32(NOT_A_REPLICA);
        writer.i32(limits.wait_ms);
        writer.i32(limits.min_bytes);
        writer.i32(limits.max_bytes);
        writer.i8(fetcher.reads_committed.into());
        writer.i32(session.id);
        writer.i32(session.epoch);
        request
    }

    pub fn list_offsets(out: &'a mut Vec<u8>, header: Header<'_>) -> Self {
        let mut request = Self::begin(out, LIST_OFFSETS, header);
        request.writer.i32(NOT_A_REPLICA);
        request
    }

    /// A request whose reply shows that the broker has handled all before it on the connection.
    pub fn marker(out: &'a mut Vec<u8>, header: Header<'_>) {
        Self::begin(out, API_VERSIONS, header).end();
    }

    pub fn find_coordinator(out: &'a mut Vec<u8>, header: Header<'_>, transactional_id: &str) {
        let mut request = Self::begin(out, FIND_COORDINATOR, header);
        request.writer.string(transactional_id);
        request.writer.i8(TRANSACTION_KEY_TYPE);
        request.end();
    }

    pub fn init_producer(out: &'a mut Vec<u8>, header: Header<'_>, id: &str, timeout_ms: i32) {
        let mut request = Self::begin(out, INIT_PRODUCER_ID, header);
        request.writer.string(id);
        request.writer.i32(timeout_ms);
        request.writer.i64(-1); // no producer id yet
        request.writer.i16(-1);
        request.end();
    }

    pub fn end_transaction(
        out: &'a mut Vec<u8>,
        header: Header<'_>,
        id: &str,
        producer: ProducerId,
        epoch: i16,
        commits: bool,
    ) {
        let mut request = Self::begin(out, END_TXN, header);
        request.writer.string(id);
        request.writer.i64(producer.0);
        request.writer.i16(epoch);
        request.writer.bool(commits);
        request.end();
    }

    /// Announces the partitions that follow.
    pub fn topic(&mut self, name: &str, partitions: usize) {
        self.writer.array_len(partitions.min(1));
        if partitions > 0 {
            self.has_topic = true;
            self.writer.string(name);
            self.writer.array_len(partitions);
        }
    }

    pub fn batch(&mut self, partition: usize, batch: &[u8]) {
        self.writer.i32(partition as i32);
        self.writer.bytes(batch);
        self.writer.no_tags();
    }

    pub fn fetch_from(&mut self, partition: usize, offset: Offset, max_bytes: i32) {
        self.writer.i32(partition as i32);
        self.writer.i32(-1); // current leader epoch
        self.writer.i64(offset.0);
        self.writer.i64(-1); // log start offset
        self.writer.i32(max_bytes);
    }

    pub fn log_start_of(&mut self, partition: usize) {
        self.writer.i32(partition as i32);
        self.writer.i64(-2);
    }

    pub fn high_watermark_of(&mut self, partition: usize) {
        self.writer.i32(partition as i32);
        self.writer.i64(-1);
    }

    pub fn end(mut self) {
        if self.has_topic {
            self.writer.no_tags();
        }
        if self.is_fetch {
            self.writer.array_len(0); // forgotten topics
        }
        if let Some(rack) = self.rack {
            self.writer.string(rack);
        }
        self.writer.no_tags();
        self.writer.end_frame(self.start, 0);
    }

    fn begin(out: &'a mut Vec<u8>, api: (ApiKey, i16), header: Header<'_>) -> Self {
        let header = RequestHeader {
            api_key: api.0,
            version: api.1,
            correlation_id: header.correlation,
            client_id: header.client_id,
        };
        let (writer, start) = header.begin(out);
        Self {
            writer,
            start,
            is_fetch: api.0 == ApiKey::Fetch,
            rack: None,
            has_topic: false,
        }
    }
}

/// What a reply says of one partition.
#[derive(Clone, Copy, Debug)]
pub(super) struct PartitionReply<'a> {
    pub partition: usize,
    pub error: Option<ErrorCode>,
    /// A produced batch's first offset, a fetch's high watermark, or the offset looked up.
    pub offset: Offset,
    /// Only a fetch has these.
    pub log_start: Offset,
    pub records: &'a [u8],
    /// The broker to read from instead.
    pub redirect: Option<i32>,
    aborted: &'a [u8],
}

impl PartitionReply<'_> {
    /// The producer and the first offset of each aborted transaction among the records.
    pub fn aborted(&self) -> impl Iterator<Item = (ProducerId, Offset)> {
        let mut reader = Reader::new(self.aborted, false);
        std::iter::from_fn(move || {
            Some((ProducerId(reader.i64().ok()?), Offset(reader.i64().ok()?)))
        })
    }
}

/// A reply's body.
pub(super) struct Reply<'a>(Reader<'a>);

impl<'a> Reply<'a> {
    pub fn open(frame: &'a [u8], correlation: i32) -> Result<Self, BadReply> {
        let mut reader = Reader::new(frame, false);
        match reader.i32()? == correlation {
            true => Ok(Self(reader)),
            false => Err(BadReply),
        }
    }

    /// The id of the broker that was looked for, if there is one now.
    pub fn coordinator(mut self) -> Result<Option<i32>, BadReply> {
        self.throttle_time()?;
        let error = self.0.i16()?;
        self.0.nullable_string_bytes()?;
        Ok(Some(self.0.i32()?).filter(|_| error == 0))
    }

    /// Of InitProducerId and EndTxn alike: the id and the epoch for the next transaction.
    pub fn producer(mut self) -> Result<Result<(ProducerId, i16), ErrorCode>, BadReply> {
        self.become_flexible()?;
        self.throttle_time()?;
        Ok(match (self.0.i16()?, self.0.i64()?, self.0.i16()?) {
            (0, id, epoch) => Ok((ProducerId(id), epoch)),
            (error, ..) => Err(ErrorCode(error)),
        })
    }

    /// Returns how long the broker wants no further request.
    pub fn produced(
        mut self,
        is_transactional: bool,
        visit: impl FnMut(PartitionReply<'a>) -> Result<(), BadReply>,
    ) -> Result<Nanos, BadReply> {
        if is_transactional {
            self.become_flexible()?;
        }
        self.each_partition(visit, |reader, reply| {
            reply.offset = Offset(reader.i64()?);
            reader.take(16)?; // log append time, log start offset
            if is_transactional {
                for _ in 0..reader.array_len()? {
                    reader.i32()?; // a bad record, and what is wrong with it
                    reader.nullable_string_bytes()?;
                    reader.skip_tags()?;
                }
                reader.nullable_string_bytes()?; // error message
            }
            Ok(())
        })?;
        self.throttle_time()
    }

    /// A fetch's reply begins with this. Then come `session` and `fetched`.
    pub fn throttle_time(&mut self) -> Result<Nanos, BadReply> {
        Ok(self.0.i32()?.max(0) as Nanos * MILLISECOND)
    }

    /// The session's id, or the error that the whole fetch met.
    pub fn session(&mut self) -> Result<Result<i32, ErrorCode>, BadReply> {
        Ok(match (self.0.i16()?, self.0.i32()?) {
            (0, id) => Ok(id),
            (error, _) => Err(ErrorCode(error)),
        })
    }

    pub fn fetched(
        mut self,
        has_rack: bool,
        visit: impl FnMut(PartitionReply<'a>) -> Result<(), BadReply>,
    ) -> Result<(), BadReply> {
        self.each_partition(visit, |reader, reply| {
            reply.offset = Offset(reader.i64()?);
            reader.i64()?; // last stable offset
            reply.log_start = Offset(reader.i64()?);
            let aborted = reader.nullable_array_len()?.unwrap_or(0);
            reply.aborted = reader.take(aborted * ABORTED_TRANSACTION_BYTES)?;
            if has_rack {
                reply.redirect = Some(reader.i32()?).filter(|&broker| broker >= 0);
            }
            reply.records = reader.nullable_bytes()?.unwrap_or_default();
            Ok(())
        })
    }

    pub fn offsets(
        mut self,
        visit: impl FnMut(PartitionReply<'a>) -> Result<(), BadReply>,
    ) -> Result<(), BadReply> {
        self.each_partition(visit, |reader, reply| {
            reader.i64()?; // timestamp
            reply.offset = Offset(reader.i64()?);
            Ok(())
        })
    }

    fn become_flexible(&mut self) -> Result<(), WireError> {
        self.0 = Reader::new(self.0.rest(), true);
        self.0.skip_tags()
    }

    fn each_partition(
        &mut self,
        mut visit: impl FnMut(PartitionReply<'a>) -> Result<(), BadReply>,
        rest: impl Fn(&mut Reader<'a>, &mut PartitionReply<'a>) -> Result<(), WireError>,
    ) -> Result<(), BadReply> {
        let Self(reader) = self;
        for _ in 0..reader.array_len()? {
            reader.nullable_string_bytes()?;
            for _ in 0..reader.array_len()? {
                let mut reply = PartitionReply {
                    partition: usize::try_from(reader.i32()?).map_err(|_| BadReply)?,
                    error: Some(ErrorCode(reader.i16()?)).filter(|code| code.0 != 0),
                    offset: Offset(-1),
                    log_start: Offset(-1),
                    records: &[],
                    redirect: None,
                    aborted: &[],
                };
                rest(reader, &mut reply)?;
                reader.skip_tags()?;
                visit(reply)?;
            }
            reader.skip_tags()?;
        }
        Ok(())
    }
}
