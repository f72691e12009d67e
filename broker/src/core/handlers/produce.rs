//! Produce. A batch for one of this loop's partitions is validated and stamped where it lies in the
//! connection's read buffer. One for another loop's partition is copied, and forwarded there.

use std::any::Any;
use std::collections::VecDeque;
use std::mem;
use std::time::Instant;

use acklog_engine::batch::{self, Accepted};
use acklog_replication::replica::{LoopId, PartitionError};
use kafka_protocol::ResponseError as Code;

use crate::core::close::Close;
use crate::core::connection::Connection;
use crate::core::coordinator::{Admission, TransactionalBatch};
use crate::core::error_codes;
use crate::core::ids::ConnectionId;
use crate::core::partitions::TopicLookup;
use crate::core::produce::append::Append;
use crate::core::produce::holds::UnresolvedPartition;
use crate::core::produce::pipeline::Placeholder;
use crate::core::produce::request::{Item, PartitionData, ProduceProgress, ProduceRequest};
use crate::core::produce::response::{PartitionResponse, ProduceError};
use crate::core::purgatory::Waiter;
use crate::core::state::{DelayedOperation, LoopState, Served};
use crate::core::ticket::ProduceTicket;
use crate::metrics::Stage;

/// Carries out a request, or the rest of one that was blocked.
pub(crate) fn produce(
    state: &mut LoopState,
    connection: &mut Connection,
    body_at: usize,
) -> Result<Served, Close> {
    let mut items = mem::take(&mut state.produce_items);
    let served = serve(state, connection, body_at, &mut items);
    state.produce_items = items;
    served
}

/// A write that had to wait has completed, on the loop that owns its partition.
#[inline]
pub(crate) fn complete_write(
    state: &mut LoopState,
    ticket: ProduceTicket,
    outcome: Result<(), PartitionError>,
    stored_at: Instant,
) {
    let error = outcome.err().map(|error| error_codes::of_partition(&error));
    if let Some(code) = error {
        (state.appender).record_failure(&ticket, code, state.now.instant);
    }
    let (id, place) = (ticket.connection, ticket.place);
    let complete = move |state: &mut LoopState| {
        state.with_connection(id, |state, connection| {
            (connection.pipeline).complete(place, error, stored_at, state.now.instant);
            state.release_replies(connection);
            // Its next request may have waited for this reply.
            if connection.socket.buffers().0.buffered() > 0 || connection.socket.is_readable() {
                state.wake(id);
            }
        });
    };
    if id.event_loop == state.id {
        complete(state);
    } else {
        state.submit(id.event_loop, complete);
    }
}

fn serve(
    state: &mut LoopState,
    connection: &mut Connection,
    body_at: usize,
    items: &mut Vec<Item>,
) -> Result<Served, Close> {
    let (started_at, waiter) = (state.host.now(), Waiter::Connection(connection.id()));
    let context = &connection.context;
    let frame = connection.socket.buffers().0.frame()?;
    let body = &frame.expect("a whole frame")[body_at..];
    let (topics, request_bytes) = (
        TopicLookup::new(&state.replicas, &state.settings, context),
        body_at + body.len(),
    );
    let request = ProduceRequest::parse(context.header, body, &topics, items)?;
    let received_at = context.received_at;
    if let Some(drain) = &mut state.drain
        && request.acks != 0
        && connection.produce.is_none()
        && let Some(until) = drain.hold(context, state.now.instant)
    {
        state.purgatory.set_deadline(waiter, Some(until));
        return Ok(Served::Blocked);
    }
    let mut progress = match connection.produce.take() {
        Some(progress) => {
            state.purgatory.set_deadline(waiter, None);
            progress
        }
        None => {
            let pipeline = &mut connection.pipeline;
            pipeline.begin(request.header, request.acks == 0, received_at);
            (pipeline.writer(request.is_flexible)).array_len(request.topic_count);
            ProduceProgress {
                next_item: 0,
                accepted: None,
                first_error: None,
                has_looked_ahead: false,
            }
        }
    };
    let max_forwarded_bytes = state.budget.max_forwarded_bytes(&state.limits);
    let mut has_appended = false;
    while let Some(item) = items.get(progress.next_item) {
        let mut writer = connection.pipeline.writer(request.is_flexible);
        match item {
            Item::Topic {
                name,
                partition_count,
            } => {
                let frame = connection.socket.buffers().0.frame()?;
                writer.raw(&frame.expect("a whole frame")[body_at..][name.clone()]);
                writer.array_len(*partition_count);
            }
            Item::EndOfTopic => writer.no_tags(),
            Item::Partition(partition) => {
                // The loops that have its batches wake it when they answer.
                if connection.pipeline.forwarded_bytes() >= max_forwarded_bytes {
                    break;
                }
                if mem::replace(&mut has_appended, true)
                    && state.host.now() - started_at > state.limits.connection_time_slice
                {
                    state.purgatory.wake(waiter);
                    break;
                }
                if !serve_partition(
                    state,
                    connection,
                    &request,
                    partition,
                    body_at,
                    &mut progress,
                ) {
                    if request.transactional_id.is_some()
                        && !mem::replace(&mut progress.has_looked_ahead, true)
                    {
                        let frame = connection.socket.buffers().0.frame()?;
                        let body = &frame.expect("a whole frame")[body_at..];
                        look_ahead(state, &request, &items[progress.next_item..], body);
                    }
                    state.purgatory.wait_for_disk(waiter);
                    let deadline = request.append_deadline(received_at);
                    state.purgatory.set_deadline(waiter, Some(deadline));
                    break;
                }
            }
        }
        progress.next_item += 1;
    }
    if progress.next_item < items.len() {
        connection.produce = Some(progress);
        return Ok(Served::Blocked);
    }
    let mut writer = connection.pipeline.writer(request.is_flexible);
    let quota = connection.quotas.produce.as_ref();
    writer.i32(quota.map_or(0, |quota| quota.charge(request_bytes, state.now.instant)));
    writer.no_tags();
    connection.pipeline.finish(started_at, state.host.now());
    connection.affinity.record_request(request.owners);
    state.meters.count_produce(request.acks);
    match (request.acks, progress.first_error) {
        (0, Some(code)) => return Err(Close::UnacknowledgedFailure(code)),
        (0, None) => {}
        _ => state.meters.add(Stage::Queue, started_at - received_at),
    }
    Ok(Served::Consumed)
}

/// Has the rest of a request verified while one of its batches waits, and not one after another.
fn look_ahead(state: &mut LoopState, request: &ProduceRequest, items: &[Item], body: &[u8]) {
    for item in items {
        if let Item::Partition(partition) = item
            && let records = &body[partition.records.clone()]
            && let Ok((target, ..)) = request.check(partition, records)
            && let Some(batch) = request.transactional(target, records)
        {
            state.submit(target.owner, move |state| {
                (state.coordinators).prepare(&batch, &mut state.replicas, state.now)
            });
        }
    }
}

/// `None` while the batch waits for its verification, or for room in the log.
#[inline]
fn try_append(
    state: &mut LoopState,
    append: &Append,
    transactional: Option<&TransactionalBatch>,
    records: &mut [u8],
    accepted: &mut Option<Accepted>,
) -> Option<PartitionResponse> {
    let (replicas, now) = (&mut state.replicas, state.now);
    let code = match transactional.map(|batch| state.coordinators.admit(batch, replicas, now)) {
        None | Some(Admission::Append) => {
            return (state.appender).append(append, records, accepted, replicas, now);
        }
        Some(Admission::Wait) if now.instant < append.append_deadline => return None,
        Some(Admission::Wait) => Code::RequestTimedOut,
        Some(Admission::Refuse(code)) => code,
    };
    Some(ProduceError::Code(code).into())
}

/// Adds the partition to the reply, unless it must wait.
#[inline]
fn serve_partition(
    state: &mut LoopState,
    connection: &mut Connection,
    request: &ProduceRequest,
    partition: &PartitionData,
    body_at: usize,
    progress: &mut ProduceProgress,
) -> bool {
    state.steps += 1;
    let (context, pipeline) = (&connection.context, &mut connection.pipeline);
    let frame = connection.socket.buffers().0.frame().ok().flatten();
    let body = &mut frame.expect("a whole frame")[body_at..];
    let (head, records) = body[..partition.records.end].split_at_mut(partition.records.start);
    let unresolved =
        || UnresolvedPartition::new(&head[partition.topic_name.clone()], partition.index);
    let holds = &mut connection.unknown_topic_holds;
    let response: PartitionResponse = match request.check(partition, records) {
        Err(error) => {
            if let Some(producer) = batch::single(records).ok().and_then(|it| it.producer()) {
                holds.record(unresolved(), producer, error.code(), state.now.instant);
            }
            error.into()
        }
        Ok((target, acks, producer)) => {
            let held = producer.filter(|_| !holds.is_empty());
            let append = Append {
                ticket: ProduceTicket {
                    connection: context.connection,
                    place: pipeline.next_place(),
                    partition: target.partition,
                    producer,
                },
                acks,
                append_deadline: request.append_deadline(context.received_at),
                ack_deadline: request.ack_deadline(acks, context.received_at),
                earlier_hold: held.and_then(|producer| holds.take(unresolved(), producer.id)),
            };
            let transactional = request.transactional(target, records);
            if target.owner != state.id {
                let bytes = size_of::<ForwardedAppend>() + records.len();
                let forwarded = ForwardedAppend {
                    append,
                    transactional,
                    placeholder: pipeline.add_forwarded(
                        partition.index,
                        bytes,
                        request.is_flexible,
                    ),
                    records: records.to_vec(),
                    accepted: None,
                };
                forward(state, target.owner, forwarded);
                progress.accepted = None;
                return true;
            }
            match try_append(
                state,
                &append,
                transactional.as_ref(),
                records,
                &mut progress.accepted,
            ) {
                Some(response) => response,
                None => return false,
            }
        }
    };
    progress.first_error = progress.first_error.or(response.code());
    progress.accepted = None;
    pipeline.add(partition.index, &response, request.is_flexible);
    true
}

/// One partition's batch, copied out of its request.
struct ForwardedAppend {
    append: Append,
    transactional: Option<TransactionalBatch>,
    placeholder: Placeholder,
    records: Vec<u8>,
    accepted: Option<Accepted>,
}

/// The batches of one connection on another loop. They get the order and the time slice that they
/// would have if it were here. The connection's limit on forwarded bytes bounds the queue.
struct ForwardedAppends {
    connection: ConnectionId,
    queue: VecDeque<ForwardedAppend>,
}

fn forward(state: &mut LoopState, owner: LoopId, forwarded: ForwardedAppend) {
    let connection = forwarded.append.ticket.connection;
    state.submit(owner, move |state| {
        if let Some(batch) = &forwarded.transactional {
            (state.coordinators).prepare(batch, &mut state.replicas, state.now);
        }
        let operation = state.purgatory.operation(Waiter::Operation(connection));
        let operation = operation.and_then(|slot| slot.as_deref_mut());
        match operation.and_then(|it| (it as &mut dyn Any).downcast_mut::<ForwardedAppends>()) {
            Some(appends) => appends.queue.push_back(forwarded),
            None => {
                let queue = [forwarded].into();
                state.start_operation(connection, ForwardedAppends { connection, queue });
            }
        }
    });
}

impl DelayedOperation for ForwardedAppends {
    fn try_complete(&mut self, state: &mut LoopState, waiter: Waiter) -> bool {
        let (began, mut responses) = (state.host.now(), Vec::new());
        while let Some(next) = self.queue.front_mut() {
            state.steps += 1;
            let (records, accepted) = (&mut next.records, &mut next.accepted);
            let Some(response) = try_append(
                state,
                &next.append,
                next.transactional.as_ref(),
                records,
                accepted,
            ) else {
                state.purgatory.wait_for_disk(waiter);
                (state.purgatory).set_deadline(waiter, Some(next.append.append_deadline));
                break;
            };
            let appended_at = state.host.now();
            responses.push((next.placeholder, response, appended_at));
            self.queue.pop_front();
            if !self.queue.is_empty() && appended_at - began > state.limits.connection_time_slice {
                state.purgatory.wake(waiter);
                break;
            }
        }
        if !responses.is_empty() {
            let id = self.connection;
            state.submit(id.event_loop, move |state| fill_in(state, id, responses));
        }
        self.queue.is_empty()
    }
}

fn fill_in(
    state: &mut LoopState,
    id: ConnectionId,
    responses: Vec<(Placeholder, PartitionResponse, Instant)>,
) {
    state.with_connection(id, |state, connection| {
        for (placeholder, response, appended_at) in responses {
            if let Err(code) = (connection.pipeline).fill(placeholder, &response, appended_at) {
                (connection.closing).get_or_insert(Close::UnacknowledgedFailure(code));
            }
        }
        state.wake(id);
    });
}
