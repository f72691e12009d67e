//! ListOffsets. Looking a time up reads the disk, so each owner's part may have to wait.

use std::collections::BTreeMap;
use std::mem;
use std::time::{Duration, Instant};

use acklog_engine::{LeaderEpoch, Offset, Timestamp};
use acklog_replication::metadata::PartitionId;
use acklog_replication::replica::{LeaderPartition, PartitionError};
use kafka_protocol::ResponseError as Code;
use kafka_protocol::messages::list_offsets_response::{
    ListOffsetsPartitionResponse, ListOffsetsTopicResponse,
};
use kafka_protocol::messages::{ListOffsetsRequest, ListOffsetsResponse};

use crate::core::close::Close;
use crate::core::context::RequestContext;
use crate::core::error_codes::{self, code_of};
use crate::core::gather::Responder;
use crate::core::ids::ConnectionId;
use crate::core::partitions::{READ_COMMITTED, Target, epoch_given, group_by_loop};
use crate::core::purgatory::Waiter;
use crate::core::reply::encode;
use crate::core::state::{DelayedOperation, LoopState, Response};
use crate::core::ticket::Ticket;

const LATEST: i64 = -1;
const EARLIEST: i64 = -2;
const MAX_TIMESTAMP: i64 = -3;
/// How long a request waits for the disk. Clients give up after 30 s.
const DISK_TIMEOUT: Duration = Duration::from_secs(20);

/// The places of a topic in the response, and of a partition in that.
type ReplyIndex = (usize, usize);
type Found = Result<Option<(Offset, LeaderEpoch, Timestamp)>, PartitionError>;

struct Lookup {
    place: ReplyIndex,
    partition: PartitionId,
    leader_epoch: Option<LeaderEpoch>,
    time: i64,
    is_read_committed: bool,
}

struct DelayedLookups {
    open: Vec<Lookup>,
    found: Vec<(ReplyIndex, Found)>,
    deadline: Instant,
    responder: Responder<Vec<(ReplyIndex, Found)>>,
}

pub(crate) fn list_offsets(
    state: &mut LoopState,
    context: &RequestContext,
    request: ListOffsetsRequest,
) -> Result<Response, Close> {
    let (connection, header) = (context.connection, context.header);
    let mut mentions: BTreeMap<(&str, i32), usize> = BTreeMap::new();
    for topic in &request.topics {
        for asked in &topic.partitions {
            let key = (topic.name.as_str(), asked.partition_index);
            *mentions.entry(key).or_default() += 1;
        }
    }
    let (mut response, mut lookups) = (ListOffsetsResponse::default(), Vec::new());
    for topic in &request.topics {
        let mut answers = Vec::new();
        for asked in &topic.partitions {
            let (index, time) = (asked.partition_index, asked.timestamp);
            let is_known = time >= EARLIEST || (time == MAX_TIMESTAMP && header.version >= 7);
            let target = match mentions.remove(&(topic.name.as_str(), index)) {
                None => continue,
                Some(2..) => Err(Code::InvalidRequest),
                Some(_) if !is_known => Err(Code::UnsupportedVersion),
                Some(_) => Target::named(&topic.name, index, &state.replicas),
            };
            lookups.extend(target.map(|target| {
                let lookup = Lookup {
                    place: (response.topics.len(), answers.len()),
                    partition: target.partition,
                    leader_epoch: epoch_given(asked.current_leader_epoch),
                    time,
                    is_read_committed: request.isolation_level == READ_COMMITTED,
                };
                (target.owner, lookup)
            }));
            let answer = ListOffsetsPartitionResponse::default().with_partition_index(index);
            answers.push(answer.with_error_code(code_of(&target)));
        }
        let named = ListOffsetsTopicResponse::default().with_name(topic.name.clone());
        response.topics.push(named.with_partitions(answers));
    }
    let parts = group_by_loop(lookups.into_iter()).into_iter();
    let parts = parts.map(|(owner, lookups)| (owner, (connection, lookups)));
    state.scatter(connection, parts.collect(), start, move |state, parts| {
        for ((topic, partition), found) in parts.into_iter().flatten() {
            let answer = &mut response.topics[topic].partitions[partition];
            fill_in(answer, found, header.version);
        }
        state.reply(connection, encode(&response, header));
    });
    Ok(Response::Later)
}

fn start(
    state: &mut LoopState,
    (connection, open): (ConnectionId, Vec<Lookup>),
    responder: Responder<Vec<(ReplyIndex, Found)>>,
) {
    let lookups = DelayedLookups {
        open,
        found: Vec::new(),
        deadline: state.now.instant + DISK_TIMEOUT,
        responder,
    };
    state.start_operation(connection, lookups);
}

impl DelayedOperation for DelayedLookups {
    fn try_complete(&mut self, state: &mut LoopState, waiter: Waiter) -> bool {
        state.steps += self.open.len();
        self.open.retain(|lookup| {
            let look_up = |leader: &mut LeaderPartition<'_, Ticket>| look_up(leader, lookup);
            let found = (state.replicas).on_leader(lookup.partition, lookup.leader_epoch, look_up);
            let waits = found == Err(PartitionError::NotYet) && state.now.instant < self.deadline;
            self.found.extend((!waits).then_some((lookup.place, found)));
            waits
        });
        if self.open.is_empty() {
            state.respond(self.responder, mem::take(&mut self.found));
        } else {
            state.purgatory.wait_for_disk(waiter);
            state.purgatory.set_deadline(waiter, Some(self.deadline));
        }
        self.open.is_empty()
    }
}

fn look_up(leader: &mut LeaderPartition<'_, Ticket>, lookup: &Lookup) -> Found {
    let (time, log) = (lookup.time, leader.log());
    let end = if lookup.is_read_committed {
        log.last_stable_offset()
    } else {
        log.high_watermark()
    };
    let (offset, epoch) = match time {
        EARLIEST => leader.earliest(),
        LATEST => (end, leader.latest()?.1),
        _ => {
            let found = leader.find_time((time != MAX_TIMESTAMP).then_some(Timestamp(time)))?;
            let found = found.filter(|found| found.offset < end);
            return Ok(found.map(|found| (found.offset, found.epoch, found.timestamp)));
        }
    };
    Ok(Some((offset, epoch, Timestamp::NONE)))
}

fn fill_in(answer: &mut ListOffsetsPartitionResponse, found: Found, version: i16) {
    match found {
        Err(PartitionError::OffsetNotAvailable) if version < 5 => {
            answer.error_code = Code::LeaderNotAvailable.code();
        }
        Err(error) => answer.error_code = error_codes::of_partition(&error).code(),
        Ok(None) => {}
        Ok(Some((offset, epoch, time))) => {
            (answer.offset, answer.timestamp) = (offset.0, time.0);
            if version >= 4 {
                answer.leader_epoch = epoch.0;
            }
        }
    }
}
