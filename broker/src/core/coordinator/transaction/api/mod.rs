//! From Kafka's transaction requests to operations on the partitions that serve them.

mod describe;
mod producer;

use kafka_protocol::messages::ApiKey;

use super::shard::TransactionShard;
use crate::core::close::Close;
use crate::core::coordinator::request::Request;
use crate::core::coordinator::runtime::Router;
use crate::settings::TransactionSettings;

pub(crate) fn route(
    request: &Request<'_>,
    settings: &TransactionSettings,
    router: &mut Router<'_, TransactionShard>,
) -> Result<(), Close> {
    let caller = request.caller();
    match request.context.header.api_key {
        ApiKey::InitProducerId => producer::init(caller, &request.decode()?, settings, router),
        ApiKey::AddPartitionsToTxn => producer::add_partitions(caller, request.decode()?, router)?,
        ApiKey::AddOffsetsToTxn => producer::add_offsets(caller, &request.decode()?, router),
        ApiKey::EndTxn => producer::end(caller, &request.decode()?, router),
        ApiKey::DescribeTransactions => describe::describe(caller, request.decode()?, router),
        ApiKey::ListTransactions => describe::list(caller, request.decode()?, router),
        other => return Err(Close::UnsupportedApi(other)),
    }
    Ok(())
}
