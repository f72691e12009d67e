//! DeleteRecords, which is answered once every member of the ISR has saved the new log start.

use std::time::{Duration, Instant};

use acklog_engine::Offset;
use acklog_replication::metadata::PartitionId;
use kafka_protocol::ResponseError as Code;
use kafka_protocol::messages::delete_records_response::{
    DeleteRecordsPartitionResult, DeleteRecordsTopicResult,
};
use kafka_protocol::messages::{DeleteRecordsRequest, DeleteRecordsResponse};

use crate::core::close::Close;
use crate::core::context::RequestContext;
use crate::core::error_codes::{code_of, without_waiting};
use crate::core::gather::Responder;
use crate::core::internal_topics::is_internal;
use crate::core::partitions::{Target, UNKNOWN};
use crate::core::reply::encode;
use crate::core::state::{LoopState, Response};
use crate::core::ticket::Ticket;

/// Stands for the high watermark.
const LATEST: i64 = -1;

struct Deletion {
    partition: PartitionId,
    offset: i64,
    deadline: Instant,
}

pub(crate) fn delete_records(
    state: &mut LoopState,
    context: &RequestContext,
    request: DeleteRecordsRequest,
) -> Result<Response, Close> {
    let (connection, header) = (context.connection, context.header);
    let deadline = state.now.instant + Duration::from_millis(request.timeout_ms.max(0) as u64);
    let (mut response, mut parts) = (DeleteRecordsResponse::default(), Vec::new());
    for topic in request.topics {
        let answers = topic.partitions.iter().map(|asked| {
            let target = match is_internal(&topic.name) {
                true => Err(Code::InvalidTopicException),
                false => Target::named(&topic.name, asked.partition_index, &state.replicas),
            };
            parts.extend(target.map(|target| {
                let deletion = Deletion {
                    partition: target.partition,
                    offset: asked.offset,
                    deadline,
                };
                (target.owner, deletion)
            }));
            DeleteRecordsPartitionResult::default()
                .with_partition_index(asked.partition_index)
                .with_low_watermark(UNKNOWN)
                .with_error_code(code_of(&target))
        });
        let result = DeleteRecordsTopicResult::default().with_partitions(answers.collect());
        response.topics.push(result.with_name(topic.name));
    }
    state.scatter(connection, parts, delete, move |state, starts| {
        let answers = response.topics.iter_mut().flat_map(|it| &mut it.partitions);
        for (answer, start) in answers.filter(|it| it.error_code == 0).zip(starts) {
            answer.error_code = code_of(&start);
            answer.low_watermark = start.map_or(UNKNOWN, |start| start.0);
        }
        state.reply(connection, encode(&response, header));
    });
    Ok(Response::Later)
}

fn delete(state: &mut LoopState, deletion: Deletion, to: Responder<Result<Offset, Code>>) {
    let begun = state
        .replicas
        .on_leader(deletion.partition, None, |leader| {
            if !leader.config().deletes {
                return Ok(Err(Code::PolicyViolation));
            }
            let offset = match deletion.offset {
                LATEST => leader.high_watermark(),
                offset => Offset(offset),
            };
            let ticket = Ticket::DeleteRecords(to, offset.max(leader.start_offset()));
            leader
                .delete_before(offset, deletion.deadline, ticket)
                .map(Ok)
        });
    if let Err(code) = without_waiting(begun).flatten() {
        state.respond(to, Err(code));
    }
}
