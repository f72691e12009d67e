//! Kafka's metadata and admin APIs, as pure functions of the cluster's [`Image`].
//!
//! Questions are answered from the local image. Changes are checked, completed with this broker's
//! defaults, and forwarded to the controller.

mod apis;
mod cluster;
mod configs;
mod elections;
mod forward;
mod log_dirs;
mod metadata;
pub(crate) mod offsets_topic;
mod partitions;
mod reassignments;
mod reply;
#[cfg(test)]
pub(crate) mod tests;
mod topics;

use acklog_protocol::guard::{Api, decode_request};
use acklog_protocol::wire::ResponseHeader;
use acklog_replication::metadata::{BrokerId, Endpoint, Image};
use bytes::Bytes;
use kafka_protocol::messages::ApiKey;

use crate::settings::Settings;
pub(crate) use apis::{Route, route, served_apis};
pub(crate) use forward::{Continuation, Outcome};
pub(crate) use log_dirs::DiskUsage;
pub(crate) use offsets_topic::is_internal;
pub(crate) use reply::{Close, distinct, encode, limit_partitions, text};

/// What a request is answered from.
#[derive(Clone, Copy)]
pub(crate) struct Context<'a> {
    pub(crate) image: &'a Image,
    pub(crate) settings: &'a Settings,
    /// The name of the listener that the request came through.
    pub(crate) listener: &'a str,
    /// Called only for DescribeLogDirs.
    pub(crate) disk_usage: &'a dyn Fn() -> DiskUsage,
}

/// Serves a request for which [`route`] said [`Route::Admin`].
pub(crate) fn handle(
    context: &Context<'_>,
    header: ResponseHeader,
    body: Bytes,
) -> Result<Outcome, Close> {
    let call = Call {
        context,
        header,
        body,
    };
    match header.api_key {
        ApiKey::ApiVersions => apis::api_versions(header, call.body),
        ApiKey::ConsumerGroupHeartbeat => apis::refuse_newer_group_protocol(header),
        ApiKey::Metadata => call.serve(metadata::metadata),
        ApiKey::FindCoordinator => call.serve(offsets_topic::find_coordinator),
        ApiKey::DescribeCluster => call.serve(cluster::describe_cluster),
        ApiKey::CreateTopics => call.serve(topics::create_topics),
        ApiKey::DeleteTopics => call.serve(topics::delete_topics),
        ApiKey::CreatePartitions => call.serve(topics::create_partitions),
        ApiKey::DescribeConfigs => call.serve(configs::describe_configs),
        ApiKey::AlterConfigs => call.serve(configs::alter_configs),
        ApiKey::IncrementalAlterConfigs => call.serve(configs::incremental_alter_configs),
        ApiKey::ElectLeaders => call.serve(elections::elect_leaders),
        ApiKey::DescribeTopicPartitions => call.serve(partitions::describe_topic_partitions),
        ApiKey::ListPartitionReassignments => call.serve(reassignments::list_reassignments),
        ApiKey::AlterPartitionReassignments => call.serve(reassignments::alter_reassignments),
        ApiKey::UnregisterBroker => call.serve(cluster::unregister_broker),
        ApiKey::AlterReplicaLogDirs => call.serve(log_dirs::alter_replica_log_dirs),
        ApiKey::DescribeLogDirs => call.serve(log_dirs::describe_log_dirs),
        other => Err(Close::UnsupportedApi(other)),
    }
}

type Handler<R> = fn(&Context<'_>, ResponseHeader, R) -> Result<Outcome, Close>;

struct Call<'a> {
    context: &'a Context<'a>,
    header: ResponseHeader,
    body: Bytes,
}

impl Call<'_> {
    fn serve<R: Api>(self, handler: Handler<R>) -> Result<Outcome, Close> {
        let request = decode_request(self.body, self.header.version)?;
        handler(self.context, self.header, request)
    }
}

impl<'a> Context<'a> {
    /// Where this request's client can reach a broker, if that broker is up.
    fn endpoint(&self, id: BrokerId) -> Option<&'a Endpoint> {
        let broker = self.image.broker(id).filter(|b| b.state.is_live())?;
        broker.registration.listeners.get(self.listener)
    }
}
