//! A runtime on a clock and a log of its own, spoken to in bytes. It leads partition 0 of its topic.

use std::collections::{BTreeMap, VecDeque};
use std::marker::PhantomData;
use std::net::Ipv4Addr;
use std::time::{Duration, Instant};

use acklog_engine::batch::{self, Batch};
use acklog_engine::{LeaderEpoch, Now, Offset, ProducerId};
use acklog_protocol::guard::Api;
use acklog_replication::metadata::{Image, PartitionId};
use acklog_replication::replica::{LoopId, PartitionError};
use bytes::Bytes;

use super::logs::{LogStatus, Logs};
use super::operation::{Router, Submission};
use super::outbox::{Outbox, Output};
use super::partitions::Runtime;
use super::state_machine::StateMachine;
use crate::core::close::Close;
use crate::core::context::RequestContext;
use crate::core::coordinator::request::Request;
use crate::core::coordinator::rpc::{Call, CallId, CallResult, TopicPartition};
use crate::core::handlers::tests::{Fixture, on_the_wire, read_reply};
use crate::core::ids::ConnectionId;

const SEGMENT_BYTES: usize = 1 << 20;

type Route<S> =
    fn(&Request<'_>, &<S as StateMachine>::Settings, Now, &mut Router<'_, S>) -> Result<(), Close>;

pub(crate) struct Rig<S: StateMachine> {
    pub(crate) log: FakeLog,
    pub(crate) now: Now,
    pub(crate) followers_keep_up: bool,
    pub(crate) calls: VecDeque<(CallId, TopicPartition, Call)>,
    pub(crate) answers: VecDeque<CallResult>,
    runtime: Runtime<S>,
    route: Route<S>,
    id: PartitionId,
    out: Outbox,
    requests: u32,
    replies: BTreeMap<u32, Bytes>,
}

pub(crate) struct FakeLog {
    pub(crate) cluster: Fixture,
    pub(crate) batches: VecDeque<Bytes>,
    pub(crate) is_leader: bool,
    pub(crate) has_min_isr: bool,
    pub(crate) has_full_isr: bool,
    /// What appends fail with.
    pub(crate) failure: Option<PartitionError>,
    epoch: LeaderEpoch,
    start: Offset,
    high_watermark: Offset,
}

/// A request that may not have been answered yet.
pub(crate) struct Sent<R> {
    number: u32,
    version: i16,
    api: PhantomData<R>,
}

impl<S: StateMachine> Rig<S> {
    pub(crate) fn start(mut cluster: Fixture, settings: S::Settings, route: Route<S>) -> Self {
        let id = PartitionId {
            topic: cluster.create(S::TOPIC, 1),
            index: 0,
        };
        let mut rig = Self {
            runtime: Runtime::new(settings, cluster.settings.groups.commit_timeout, 1),
            log: FakeLog {
                cluster,
                batches: VecDeque::new(),
                is_leader: true,
                has_min_isr: true,
                has_full_isr: true,
                failure: None,
                epoch: LeaderEpoch(0),
                start: Offset(0),
                high_watermark: Offset(0),
            },
            #[allow(
                clippy::disallowed_methods,
                reason = "only an origin for the rig's clock"
            )]
            now: Now::read(),
            followers_keep_up: true,
            calls: VecDeque::new(),
            answers: VecDeque::new(),
            route,
            id,
            out: Outbox::new(0),
            requests: 0,
            replies: BTreeMap::new(),
        };
        rig.notice_metadata();
        rig
    }

    pub(crate) fn notice_metadata(&mut self) {
        self.runtime.notice_all();
        self.run();
    }

    /// A new leadership begins, without the last `lost` batches.
    pub(crate) fn fail_over_losing(&mut self, lost: usize) {
        assert!(lost <= self.uncommitted());
        self.log.batches.truncate(self.log.batches.len() - lost);
        self.log.epoch.0 += 1;
        self.log.high_watermark = self.log.end();
        self.notice_metadata();
    }

    pub(crate) fn fail_over(&mut self) {
        self.fail_over_losing(0);
    }

    /// How many batches the followers lack.
    pub(crate) fn uncommitted(&self) -> usize {
        self.log
            .ends()
            .filter(|&end| end > self.log.high_watermark)
            .count()
    }

    pub(crate) fn replicate_one(&mut self) {
        let next = self.log.ends().find(|&end| end > self.log.high_watermark);
        self.log.high_watermark = next.unwrap_or(self.log.high_watermark);
        self.run();
    }

    /// Appends a batch that does not come from the state machine.
    pub(crate) fn append(&mut self, mut batch: Vec<u8>) {
        self.log
            .append(self.id, &mut batch, self.now.instant)
            .unwrap();
        self.run();
    }

    /// Lets the runtime work until it is at rest.
    pub(crate) fn run(&mut self) {
        self.runtime.notice(self.id);
        loop {
            if self.followers_keep_up && self.log.high_watermark < self.log.end() {
                self.log.high_watermark = self.log.end();
                self.runtime.notice(self.id);
            }
            if self
                .runtime
                .next_deadline(self.now.instant)
                .is_none_or(|at| at > self.now.instant)
            {
                break;
            }
            self.runtime.advance(&mut self.log, &mut self.out, self.now);
        }
        while let Some(output) = self.out.pop() {
            match output {
                Output::Reply(to, frame) => {
                    let earlier = self.replies.insert(to.serial, frame.unwrap());
                    assert!(earlier.is_none(), "a request was answered twice");
                }
                Output::Call(id, to, call) => self.calls.push_back((id, to, call)),
                Output::Answer(_, result) => self.answers.push_back(result),
            }
        }
    }

    /// Lets time pass, waking the runtime only when it asks to be woken.
    pub(crate) fn wait(&mut self, span: Duration) {
        let (start, end) = (self.now, self.now + span);
        while let Some(at) =
            (self.runtime.next_deadline(self.now.instant)).filter(|&at| at <= end.instant)
        {
            self.now = start + at.saturating_duration_since(start.instant);
            self.run();
        }
        self.now = end;
    }

    pub(crate) fn submit(&mut self, submission: Submission<S>) {
        (self.runtime).submit(submission, &mut self.log, &mut self.out, self.now);
        self.run();
    }

    /// Answers the oldest call, and returns it.
    pub(crate) fn answer(&mut self, result: CallResult) -> (TopicPartition, Call) {
        let (id, to, call) = self.calls.pop_front().expect("a call");
        (self.runtime).answer(id, result, &mut self.log, &mut self.out, self.now);
        self.run();
        (to, call)
    }

    pub(crate) fn send<R: Api>(&mut self, request: &R, version: i16) -> Sent<R> {
        self.requests += 1;
        let connection = ConnectionId {
            event_loop: LoopId::FIRST,
            slot: 0,
            serial: self.requests,
        };
        let mut context = RequestContext::new(
            connection,
            (Ipv4Addr::LOCALHOST, 1).into(),
            0,
            self.now.instant,
        );
        let (header, body) = on_the_wire(request, version);
        context.begin_request(&header, self.now.instant);
        let mut router = Router::new(&self.log.cluster.image, &mut self.out);
        let request = Request {
            context: &context,
            body,
            subject: None,
        };
        (self.route)(&request, self.runtime.settings(), self.now, &mut router).unwrap();
        for submission in router.finish() {
            self.submit(submission);
        }
        Sent {
            number: self.requests,
            version,
            api: PhantomData,
        }
    }

    pub(crate) fn reply<R: Api>(&mut self, sent: &Sent<R>) -> Option<R::Response> {
        self.run();
        let frame = self.replies.get(&sent.number)?;
        Some(read_reply::<R>(frame.clone(), sent.version))
    }

    pub(crate) fn ask<R: Api>(&mut self, request: &R, version: i16) -> R::Response {
        let sent = self.send(request, version);
        self.reply(&sent).expect("an immediate reply")
    }
}

impl FakeLog {
    pub(crate) fn parsed(&self) -> impl DoubleEndedIterator<Item = Batch<'_>> {
        self.batches
            .iter()
            .map(|bytes| Batch::parse(bytes).unwrap())
    }

    fn ends(&self) -> impl Iterator<Item = Offset> {
        self.parsed().map(|batch| batch.end_offset())
    }

    fn end(&self) -> Offset {
        self.parsed()
            .next_back()
            .map_or(self.start, |batch| batch.end_offset())
    }
}

impl Logs for FakeLog {
    fn image(&self) -> &Image {
        &self.cluster.image
    }

    fn status(&mut self, _: PartitionId) -> Option<LogStatus> {
        self.is_leader.then(|| LogStatus {
            epoch: self.epoch,
            lossy_epoch: None,
            start: self.start,
            end: self.end(),
            has_min_isr: self.has_min_isr,
            has_full_isr: self.has_full_isr,
            max_batch_bytes: SEGMENT_BYTES,
        })
    }

    /// One batch at a time.
    fn read(
        &mut self,
        _: PartitionId,
        from: Offset,
        _: usize,
    ) -> Result<(Bytes, Offset), PartitionError> {
        let end = |bytes: &Bytes| Batch::parse(bytes).unwrap().end_offset();
        let next = self
            .batches
            .get(self.batches.partition_point(|it| end(it) <= from));
        let next = next.filter(|it| end(it) <= self.high_watermark);
        Ok(next.map_or((Bytes::new(), from), |it| (it.clone(), end(it))))
    }

    fn append(
        &mut self,
        _: PartitionId,
        batch: &mut [u8],
        _: Instant,
    ) -> Result<Offset, PartitionError> {
        assert!(batch.len() <= SEGMENT_BYTES);
        self.failure.clone().map_or(Ok(()), Err)?;
        batch::stamp(batch, self.end(), self.epoch);
        self.batches.push_back(Bytes::copy_from_slice(batch));
        Ok(self.end())
    }

    fn last_marker(&mut self, _: PartitionId, producer: ProducerId) -> Option<Offset> {
        let last = (self.parsed())
            .rfind(|batch| batch.marker().is_some_and(|it| it.producer.id == producer));
        last.map(|batch| batch.base_offset())
    }

    fn delete_before(&mut self, _: PartitionId, offset: Offset, _: Instant) {
        assert!(offset <= self.high_watermark);
        self.start = offset;
        (self.batches).retain(|bytes| Batch::parse(bytes).unwrap().end_offset() > offset);
    }
}
