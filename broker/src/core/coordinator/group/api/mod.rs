//! From Kafka's group requests to operations on the partitions that serve them.

mod classic;
mod commit;
mod consumer;
mod delete;
mod describe;
mod fetch;

use acklog_engine::Timestamp;
use kafka_protocol::messages::ApiKey;

use super::shard::GroupShard;
use crate::core::close::Close;
use crate::core::coordinator::request::Request;
use crate::core::coordinator::runtime::Router;
use crate::settings::GroupSettings;

pub(crate) fn route(
    request: &Request<'_>,
    settings: &GroupSettings,
    now: Timestamp,
    router: &mut Router<'_, GroupShard>,
) -> Result<(), Close> {
    let caller = request.caller();
    match request.context.header.api_key {
        ApiKey::JoinGroup => classic::join(
            caller,
            &request.decode()?,
            request.client(),
            settings,
            router,
        ),
        ApiKey::SyncGroup => classic::sync(caller, request.decode()?, router),
        ApiKey::Heartbeat => classic::heartbeat(caller, request.decode()?, router),
        ApiKey::LeaveGroup => classic::leave(caller, request.decode()?, router),
        ApiKey::ConsumerGroupHeartbeat => {
            let subject = request.subject.clone();
            consumer::heartbeat(caller, request.decode()?, request.client(), subject, router)?
        }
        ApiKey::OffsetCommit => commit::commit(caller, request.decode()?, settings, now, router),
        ApiKey::TxnOffsetCommit => {
            commit::commit_in_transaction(caller, request.decode()?, settings, now, router)
        }
        ApiKey::OffsetFetch => fetch::fetch(caller, request.decode()?, router)?,
        ApiKey::OffsetDelete => delete::delete_offsets(caller, request.decode()?, router),
        ApiKey::DeleteGroups => delete::delete_groups(caller, request.decode()?, router),
        ApiKey::ListGroups => describe::list(caller, &request.decode()?, router),
        ApiKey::DescribeGroups => describe::describe_classic(caller, request.decode()?, router),
        ApiKey::ConsumerGroupDescribe => {
            describe::describe_consumer(caller, request.decode()?, router)
        }
        other => return Err(Close::UnsupportedApi(other)),
    }
    Ok(())
}
