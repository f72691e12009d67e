//! The way to the coordinators, and InitProducerId, which needs one only for a transactional id.

use acklog_protocol::guard::decode_request;
use bytes::Bytes;
use kafka_protocol::ResponseError as Code;
use kafka_protocol::messages::{InitProducerIdRequest, InitProducerIdResponse, ProducerId};

use crate::core::close::Close;
use crate::core::context::RequestContext;
use crate::core::coordinator::Request;
use crate::core::error_codes::code_of;
use crate::core::partitions::UNKNOWN;
use crate::core::reply::encode;
use crate::core::security::authorizer::Authorizer;
use crate::core::state::{CONTROL_LOOP, LoopState, Response};

/// Without a transactional id it is always a new one, even for a producer that names its old one.
pub(crate) fn init_producer_id(
    state: &mut LoopState,
    context: &RequestContext,
    body: Bytes,
) -> Result<Response, Close> {
    let (connection, header) = (context.connection, context.header);
    let request: InitProducerIdRequest = decode_request(body.clone(), header.version)?;
    if request.transactional_id.is_some() {
        return coordinate(state, context, body);
    }
    let is_half_named = (request.producer_id.0 == UNKNOWN) != (request.producer_epoch == -1);
    state.submit(CONTROL_LOOP, move |state| {
        let id = match is_half_named {
            true => Err(Code::InvalidRequest),
            false => (state.replicas.membership().next_producer_id())
                .ok_or(Code::CoordinatorLoadInProgress),
        };
        let response = InitProducerIdResponse::default()
            .with_error_code(code_of(&id))
            .with_producer_id(ProducerId(id.map_or(UNKNOWN, |id| id.0)))
            .with_producer_epoch(if id.is_ok() { 0 } else { -1 });
        state.reply(connection, encode(&response, header));
    });
    Ok(Response::Later)
}

/// The coordinators take the request to the loops that own its partitions.
pub(crate) fn coordinate(
    state: &mut LoopState,
    context: &RequestContext,
    body: Bytes,
) -> Result<Response, Close> {
    let subject = Authorizer::of(&state.cluster(context)).map(|it| it.subject());
    let request = Request {
        context,
        body,
        subject,
    };
    (state.coordinators).handle(&request, &mut state.replicas, state.now)?;
    Ok(Response::Later)
}
