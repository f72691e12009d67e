//! InitProducerId.

use kafka_protocol::ResponseError as Code;
use kafka_protocol::messages::{InitProducerIdRequest, InitProducerIdResponse, ProducerId};

use crate::core::close::Close;
use crate::core::context::RequestContext;
use crate::core::error_codes::code_of;
use crate::core::partitions::UNKNOWN;
use crate::core::reply::encode;
use crate::core::state::{LoopState, Response};

/// Always a new id, even for a producer that names its old one.
pub(crate) fn init_producer_id(
    state: &mut LoopState,
    context: &RequestContext,
    request: InitProducerIdRequest,
) -> Result<Response, Close> {
    let is_half_named = (request.producer_id.0 == UNKNOWN) != (request.producer_epoch == -1);
    let membership = state.replicas.membership();
    let id = match &request.transactional_id {
        // The one refusal that every client reports at once, instead of retrying.
        Some(name) if !name.is_empty() => Err(Code::TransactionalIdAuthorizationFailed),
        Some(_) => Err(Code::InvalidRequest),
        None if is_half_named => Err(Code::InvalidRequest),
        None => (membership.next_producer_id()).ok_or(Code::CoordinatorLoadInProgress),
    };
    let response = InitProducerIdResponse::default()
        .with_error_code(code_of(&id))
        .with_producer_id(ProducerId(id.map_or(UNKNOWN, |id| id.0)))
        .with_producer_epoch(if id.is_ok() { 0 } else { -1 });
    encode(&response, context.header).map(Response::Now)
}
