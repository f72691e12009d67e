//! OffsetForLeaderEpoch, with which a consumer finds out whether the log was truncated under it.

use acklog_engine::{LeaderEpoch, Offset};
use acklog_replication::metadata::PartitionId;
use kafka_protocol::ResponseError as Code;
use kafka_protocol::messages::offset_for_leader_epoch_response::{
    EpochEndOffset, OffsetForLeaderTopicResult,
};
use kafka_protocol::messages::{OffsetForLeaderEpochRequest, OffsetForLeaderEpochResponse};

use crate::core::close::Close;
use crate::core::context::RequestContext;
use crate::core::error_codes::{code_of, without_waiting};
use crate::core::gather::Responder;
use crate::core::partitions::{Target, epoch_given, group_by_loop};
use crate::core::reply::encode;
use crate::core::state::{LoopState, Response};

/// The places of a topic in the response, and of a partition in that.
type ReplyIndex = (usize, usize);
type EpochEnd = Result<Option<(LeaderEpoch, Offset)>, Code>;

struct Lookup {
    place: ReplyIndex,
    partition: PartitionId,
    current_epoch: Option<LeaderEpoch>,
    epoch: LeaderEpoch,
}

pub(crate) fn offset_for_leader_epoch(
    state: &mut LoopState,
    context: &RequestContext,
    request: OffsetForLeaderEpochRequest,
) -> Result<Response, Close> {
    let (connection, header) = (context.connection, context.header);
    let (mut response, mut lookups) = (OffsetForLeaderEpochResponse::default(), Vec::new());
    for (topic_place, topic) in request.topics.into_iter().enumerate() {
        let answers = topic.partitions.iter().enumerate().map(|(place, asked)| {
            let target = Target::named(&topic.topic, asked.partition, &state.replicas);
            lookups.extend(target.map(|target| {
                let lookup = Lookup {
                    place: (topic_place, place),
                    partition: target.partition,
                    current_epoch: epoch_given(asked.current_leader_epoch),
                    epoch: LeaderEpoch(asked.leader_epoch),
                };
                (target.owner, lookup)
            }));
            let answer = EpochEndOffset::default().with_partition(asked.partition);
            answer.with_error_code(code_of(&target))
        });
        let result = OffsetForLeaderTopicResult::default().with_partitions(answers.collect());
        response.topics.push(result.with_topic(topic.topic));
    }
    let parts = group_by_loop(lookups.into_iter());
    state.scatter(connection, parts, look_up, move |state, parts| {
        for ((topic, partition), found) in parts.into_iter().flatten() {
            let answer = &mut response.topics[topic].partitions[partition];
            answer.error_code = code_of(&found);
            if let Ok(Some((epoch, end))) = found {
                (answer.leader_epoch, answer.end_offset) = (epoch.0, end.0);
            }
        }
        state.reply(connection, encode(&response, header));
    });
    Ok(Response::Later)
}

fn look_up(
    state: &mut LoopState,
    lookups: Vec<Lookup>,
    to: Responder<Vec<(ReplyIndex, EpochEnd)>>,
) {
    let found = lookups.into_iter().map(|lookup| {
        let found = (state.replicas).on_leader(lookup.partition, lookup.current_epoch, |leader| {
            Ok(leader.end_of_epoch(lookup.epoch))
        });
        (lookup.place, without_waiting(found))
    });
    let found = found.collect();
    state.respond(to, found);
}
