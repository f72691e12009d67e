//! One loop's coordinators. It takes requests and calls to the loop, or the broker, that serves them.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use acklog_engine::Now;
use acklog_replication::metadata::PartitionId;
use acklog_replication::replica::{LoopId, PartitionError, PeerLoop};
use bytes::Bytes;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::ApiKey;

use super::calls::{LinkAction, RemoteCalls};
use super::group::{self, GroupShard};
use super::participant::{
    Admission, DescribeProducers, MarkerRequests, MarkerWrite, MarkerWrites, Orphans,
    TransactionalBatch, Verifications, describe_producers,
};
use super::request::Request;
use super::rpc::{
    Answer, Call, CallId, CallResult, Frame, Responder, TopicPartition, UnreadableFrame,
};
use super::runtime::{Outbox, Output, Router, Runtime, StateMachine, Submission};
use super::transaction::{self, TransactionShard};
use crate::core::close::Close;
use crate::core::ids::ConnectionId;
use crate::core::internal_topics::TRANSACTIONS_TOPIC;
use crate::core::ticket::{MarkerId, ReplicaManager};
use crate::settings::Settings;

/// A transaction whose marker was lost is found within two of these.
const SWEEP_INTERVAL: Duration = Duration::from_secs(5);

/// After any input, drain [`poll_effect`](Self::poll_effect). Call [`advance`](Self::advance) by
/// [`next_deadline`](Self::next_deadline).
pub(crate) struct Coordinators {
    groups: Runtime<GroupShard>,
    transactions: Runtime<TransactionShard>,
    verifications: Verifications,
    marker_writes: MarkerWrites,
    marker_requests: MarkerRequests,
    orphans: Orphans,
    remote: RemoteCalls,
    out: Outbox,
    effects: VecDeque<Effect>,
    has_new_metadata: bool,
    /// `None` until the cluster has transactions.
    next_sweep: Option<Instant>,
}

pub(crate) enum Effect {
    /// Send this whole frame, or close the connection, on whichever loop has it.
    Reply(ConnectionId, Result<Bytes, Close>),
    /// Pass this to [`Coordinators::receive`] on that loop.
    ToLoop(LoopId, Message),
    /// Concerns the link that this loop dials.
    ToCallee(PeerLoop, LinkAction),
    /// Send this on the link that the other loop has dialled.
    ToCaller(PeerLoop, Bytes),
    /// A batch that got [`Admission::Wait`] may go on.
    Verified,
}

pub(crate) struct Message(Work);

enum Work {
    Group(Submission<GroupShard>),
    Transaction(Submission<TransactionShard>),
    DescribeProducers(DescribeProducers),
    Call(Responder, TopicPartition, Call),
    Answer(CallId, CallResult),
}

impl Coordinators {
    /// `seed` must differ between runs, or member ids repeat.
    pub(crate) fn new(settings: &Settings, seed: u64) -> Self {
        let (mut rng, timeout) = (
            fastrand::Rng::with_seed(seed),
            settings.groups.commit_timeout,
        );
        Self {
            groups: Runtime::new(settings.groups.clone(), timeout, rng.u64(..)),
            transactions: Runtime::new(settings.transactions.clone(), timeout, rng.u64(..)),
            verifications: Verifications::default(),
            marker_writes: MarkerWrites::default(),
            marker_requests: MarkerRequests::default(),
            orphans: Orphans::default(),
            remote: RemoteCalls::default(),
            out: Outbox::new(rng.u64(..)),
            effects: VecDeque::new(),
            has_new_metadata: false,
            next_sweep: None,
        }
    }

    /// Unless this fails, one [`Effect::Reply`] follows: for a join, perhaps minutes later.
    pub(crate) fn handle(
        &mut self,
        request: &Request<'_>,
        replicas: &mut ReplicaManager,
        now: Now,
    ) -> Result<(), Close> {
        let (image, out) = (replicas.image(), &mut self.out);
        let work: Vec<(LoopId, Work)> = match request.context.header.api_key {
            ApiKey::InitProducerId
            | ApiKey::AddPartitionsToTxn
            | ApiKey::AddOffsetsToTxn
            | ApiKey::EndTxn
            | ApiKey::DescribeTransactions
            | ApiKey::ListTransactions => {
                let mut router = Router::new(image, out);
                transaction::route(request, self.transactions.settings(), &mut router)?;
                addressed(router, replicas, Work::Transaction)
            }
            ApiKey::DescribeProducers => {
                let parts = describe_producers(request.caller(), request.decode()?, replicas, out)?;
                parts
                    .into_iter()
                    .map(|(to, part)| (to, Work::DescribeProducers(part)))
                    .collect()
            }
            ApiKey::WriteTxnMarkers => {
                return (self.marker_requests).start(
                    request.caller(),
                    request.decode()?,
                    replicas,
                    out,
                );
            }
            _ => {
                let mut router = Router::new(image, out);
                group::route(request, self.groups.settings(), now.wall, &mut router)?;
                addressed(router, replicas, Work::Group)
            }
        };
        for (to, work) in work {
            self.send(to, work, replicas, now);
        }
        Ok(())
    }

    pub(crate) fn receive(
        &mut self,
        Message(work): Message,
        replicas: &mut ReplicaManager,
        now: Now,
    ) {
        let out = &mut self.out;
        match work {
            Work::Group(submission) => self.groups.submit(submission, replicas, out, now),
            Work::Transaction(submission) => {
                self.transactions.submit(submission, replicas, out, now)
            }
            Work::DescribeProducers(part) => part.run(replicas, out),
            Work::Call(responder, partition, call) => {
                self.serve_call(responder, &partition, call, replicas, now)
            }
            Work::Answer(call, result) => self.take_answer(call, result, replicas, now),
        }
    }

    /// Whether a transactional batch may be appended.
    pub(crate) fn admit(
        &mut self,
        batch: &TransactionalBatch,
        replicas: &mut ReplicaManager,
        now: Now,
    ) -> Admission {
        (self.verifications).admit(batch, replicas, &mut self.out, now.instant)
    }

    /// For a batch that waits behind another, so that its own wait has begun when its turn comes.
    pub(crate) fn prepare(
        &mut self,
        batch: &TransactionalBatch,
        replicas: &mut ReplicaManager,
        now: Now,
    ) {
        (self.verifications).prepare(batch, replicas, &mut self.out, now.instant);
    }

    /// Takes a frame from a link in either direction. After an error, close the link.
    pub(crate) fn handle_frame(
        &mut self,
        from: PeerLoop,
        frame: &[u8],
        replicas: &mut ReplicaManager,
        now: Now,
    ) -> Result<(), UnreadableFrame> {
        match Frame::decode(frame)? {
            Frame::Call(id, partition, call) => {
                self.serve_call(Responder::Remote(from, id), &partition, call, replicas, now)
            }
            Frame::Answer(id, result) if self.remote.note_answer(from, id) => {
                let error = |code| {
                    ResponseError::try_from_code(code).unwrap_or(ResponseError::UnknownServerError)
                };
                self.take_answer(id, result.map_err(error), replicas, now);
            }
            Frame::Answer(..) => {}
        }
        Ok(())
    }

    pub(crate) fn handle_callee_connected(&mut self, callee: PeerLoop) {
        self.remote.note_connected(callee);
    }

    pub(crate) fn handle_callee_closed(&mut self, callee: PeerLoop) {
        self.remote.note_closed(callee);
    }

    pub(crate) fn settle(&mut self, id: MarkerId, outcome: Result<(), PartitionError>) {
        self.marker_writes.settle(id, outcome, &mut self.out);
    }

    /// A partition's role, high watermark or disk has moved on.
    #[inline]
    pub(crate) fn notice(&mut self, partition: PartitionId) {
        self.groups.notice(partition);
        self.transactions.notice(partition);
    }

    /// The metadata has changed, or a log has been opened.
    pub(crate) fn notice_all(&mut self) {
        self.groups.notice_all();
        self.transactions.notice_all();
        self.has_new_metadata = true;
    }

    #[inline]
    pub(crate) fn next_deadline(&self, now: Instant) -> Option<Instant> {
        let deadlines = [
            self.groups.next_deadline(now),
            self.transactions.next_deadline(now),
            self.remote.next_deadline(),
            self.next_sweep,
        ];
        deadlines.into_iter().flatten().min()
    }

    #[inline]
    pub(crate) fn advance(&mut self, replicas: &mut ReplicaManager, now: Now) {
        let is_due = |deadline: Option<Instant>| deadline.is_some_and(|at| at <= now.instant);
        if !is_due(self.next_deadline(now.instant)) {
            return;
        }
        self.groups.advance(replicas, &mut self.out, now);
        self.transactions.advance(replicas, &mut self.out, now);
        if std::mem::take(&mut self.has_new_metadata) || is_due(self.remote.next_deadline()) {
            (self.remote).close_stale(|partition| leader_of(partition, replicas).ok(), now.instant);
            if replicas.image().topic_named(TRANSACTIONS_TOPIC).is_some() {
                self.next_sweep.get_or_insert(now.instant);
            }
        }
        if is_due(self.next_sweep) {
            self.next_sweep = Some(now.instant + SWEEP_INTERVAL);
            self.verifications.sweep(now.instant);
            self.orphans.sweep(replicas, &mut self.out);
        }
    }

    #[inline]
    pub(crate) fn poll_effect(
        &mut self,
        replicas: &mut ReplicaManager,
        now: Now,
    ) -> Option<Effect> {
        loop {
            if let Some(effect) = self.effects.pop_front() {
                return Some(effect);
            } else if let Some((callee, action)) = self.remote.actions.pop_front() {
                return Some(Effect::ToCallee(callee, action));
            } else if let Some(call) = self.remote.failed.pop_front() {
                self.take_answer(call, Err(ResponseError::NotLeaderOrFollower), replicas, now);
            } else {
                match self.out.pop()? {
                    Output::Reply(connection, frame) => {
                        return Some(Effect::Reply(connection, frame));
                    }
                    Output::Call(id, partition, call) => {
                        self.send_call(id, partition, call, replicas, now)
                    }
                    Output::Answer(Responder::Local(to, id), result) => {
                        self.send(to, Work::Answer(id, result), replicas, now)
                    }
                    Output::Answer(Responder::Remote(caller, id), result) => {
                        let frame = Frame::Answer(id, result.map_err(|error| error.code()));
                        return Some(Effect::ToCaller(caller, frame.encode()));
                    }
                }
            }
        }
    }

    fn send(&mut self, to: LoopId, work: Work, replicas: &mut ReplicaManager, now: Now) {
        match to == replicas.event_loop() {
            true => self.receive(Message(work), replicas, now),
            false => self.effects.push_back(Effect::ToLoop(to, Message(work))),
        }
    }

    fn send_call(
        &mut self,
        id: CallId,
        partition: TopicPartition,
        call: Call,
        replicas: &mut ReplicaManager,
        now: Now,
    ) {
        let (responder, me) = (
            Responder::Local(replicas.event_loop(), id),
            replicas.broker_id(),
        );
        let callee = match call {
            Call::NextProducerId => Ok(PeerLoop {
                broker: me,
                event_loop: LoopId::FIRST,
            }),
            _ => leader_of(&partition, replicas),
        };
        match callee {
            Ok(callee) if callee.broker == me => self.send(
                callee.event_loop,
                Work::Call(responder, partition, call),
                replicas,
                now,
            ),
            Ok(callee) => self.remote.send(callee, id, partition, call, now.instant),
            Err(error) => self.out.answer(responder, Err(error)),
        }
    }

    fn serve_call(
        &mut self,
        responder: Responder,
        partition: &TopicPartition,
        call: Call,
        replicas: &mut ReplicaManager,
        now: Now,
    ) {
        let out = &mut self.out;
        match (call, partition.id(replicas.image())) {
            (Call::NextProducerId, _) => {
                let id = replicas
                    .membership()
                    .next_producer_id()
                    .map(Answer::ProducerId);
                out.answer(
                    responder,
                    id.ok_or(ResponseError::CoordinatorLoadInProgress),
                );
            }
            (_, None) => out.answer(responder, Err(ResponseError::UnknownTopicOrPartition)),
            (
                Call::WriteMarker {
                    marker,
                    has_new_epoch,
                    sync,
                },
                Some(partition),
            ) => {
                let write = MarkerWrite {
                    partition,
                    marker,
                    has_new_epoch,
                    sync,
                };
                if self
                    .marker_writes
                    .write(write, responder, replicas, out, now)
                {
                    self.verifications
                        .note_marker(partition, marker.producer, has_new_epoch);
                }
            }
            (call, Some(id)) => {
                if let Some(operation) = transaction::from_call(call, responder) {
                    self.transactions
                        .submit((id.index, operation), replicas, out, now);
                }
            }
        }
    }

    /// Whoever made the call knows it by its id.
    fn take_answer(
        &mut self,
        call: CallId,
        result: CallResult,
        replicas: &mut ReplicaManager,
        now: Now,
    ) {
        let out = &mut self.out;
        if self.verifications.answer(call, result, now.instant) {
            return self.effects.push_back(Effect::Verified);
        }
        self.transactions.answer(call, result, replicas, out, now);
        self.groups.answer(call, result, replicas, out, now);
        self.marker_requests.answer(call, result, out);
        self.orphans.answer(call, result, replicas, now);
    }
}

/// Each operation with the loop that owns its partition.
fn addressed<S: StateMachine>(
    router: Router<'_, S>,
    replicas: &ReplicaManager,
    wrap: fn(Submission<S>) -> Work,
) -> Vec<(LoopId, Work)> {
    let submissions = router.finish().into_iter();
    submissions
        .map(|it| (replicas.owner(S::TOPIC, it.0), wrap(it)))
        .collect()
}

fn leader_of(
    partition: &TopicPartition,
    replicas: &ReplicaManager,
) -> Result<PeerLoop, ResponseError> {
    let state = (partition.id(replicas.image())).and_then(|id| replicas.image().partition(id));
    let leader = state.ok_or(ResponseError::UnknownTopicOrPartition)?.leader;
    let leader = leader.ok_or(ResponseError::NotLeaderOrFollower)?;
    Ok(replicas.owner_at(leader, &partition.topic, partition.index))
}
