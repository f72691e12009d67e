//! The four requests that a run sends, written and read in place. Each names one topic.
//!
//! The versions are the oldest that allow zstd and fetch sessions, and that Kafka 4 still
//! serves. Every Kafka from 2.1 on has them.

use acklog_protocol::Offset;
use acklog_protocol::client::ErrorCode;
use acklog_protocol::wire::{FrameStart, Reader, WireError, Writer};
use kafka_protocol::messages::ApiKey;

use super::schedule::{MILLISECOND, Nanos};

pub(super) const PRODUCE: (ApiKey, i16) = (ApiKey::Produce, 7);
pub(super) const FETCH: (ApiKey, i16) = (ApiKey::Fetch, 10);
pub(super) const LIST_OFFSETS: (ApiKey, i16) = (ApiKey::ListOffsets, 1);
const API_VERSIONS: (ApiKey, i16) = (ApiKey::ApiVersions, 0);

const NOT_A_REPLICA: i32 = -1;
const ABORTED_TRANSACTION_BYTES: usize = 16;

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

/// Where a consumer stands with a broker's fetch session.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Session {
    pub id: i32,
    /// Zero asks for a new session, and -1 for none. Either closes the session `id`.
    pub epoch: i32,
}

impl<'a> Request<'a> {
    pub fn produce(out: &'a mut Vec<u8>, header: Header<'_>, acks: i16, timeout_ms: i32) -> Self {
        let mut request = Self::begin(out, PRODUCE, header);
        request.writer.nullable_string(None); // transactional id
        request.writer.i16(acks);
        request.writer.i32(timeout_ms);
        request
    }

    pub fn fetch(
        out: &'a mut Vec<u8>,
        header: Header<'_>,
        limits: FetchLimits,
        session: Session,
    ) -> Self {
        let mut request = Self::begin(out, FETCH, header);
        let writer = &mut request.writer;
        writer.i32(NOT_A_REPLICA);
        writer.i32(limits.wait_ms);
        writer.i32(limits.min_bytes);
        writer.i32(limits.max_bytes);
        writer.i8(0); // read uncommitted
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

    /// Announces the partitions that follow.
    pub fn topic(&mut self, name: &str, partitions: usize) {
        self.writer.array_len(partitions.min(1));
        if partitions > 0 {
            self.writer.string(name);
            self.writer.array_len(partitions);
        }
    }

    pub fn batch(&mut self, partition: usize, batch: &[u8]) {
        self.writer.i32(partition as i32);
        self.writer.bytes(batch);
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
        if self.is_fetch {
            self.writer.array_len(0); // forgotten topics
        }
        self.writer.end_frame(self.start, 0);
    }

    fn begin(out: &'a mut Vec<u8>, api: (ApiKey, i16), header: Header<'_>) -> Self {
        let mut writer = Writer::new(out, false);
        let start = writer.begin_frame();
        writer.i16(api.0 as i16);
        writer.i16(api.1);
        writer.i32(header.correlation);
        writer.string(header.client_id);
        Self {
            writer,
            start,
            is_fetch: api == FETCH,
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

    /// Returns how long the broker wants no further request.
    pub fn produced(
        mut self,
        visit: impl FnMut(PartitionReply<'a>) -> Result<(), BadReply>,
    ) -> Result<Nanos, BadReply> {
        self.each_partition(visit, |reader, reply| {
            reply.offset = Offset(reader.i64()?);
            reader.take(16).map(drop) // log append time, log start offset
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
        visit: impl FnMut(PartitionReply<'a>) -> Result<(), BadReply>,
    ) -> Result<(), BadReply> {
        self.each_partition(visit, |reader, reply| {
            reply.offset = Offset(reader.i64()?);
            reader.i64()?; // last stable offset
            reply.log_start = Offset(reader.i64()?);
            let aborted = reader.nullable_array_len()?.unwrap_or(0);
            reader.take(aborted * ABORTED_TRANSACTION_BYTES)?;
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
                };
                rest(reader, &mut reply)?;
                visit(reply)?;
            }
        }
        Ok(())
    }
}
