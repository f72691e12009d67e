//! The rights for settings, and for requests about the cluster as a whole.

use acklog_replication::metadata::Operation::{self, *};
use acklog_replication::metadata::ResourceType;
use kafka_protocol::messages::*;

use super::verdict::{CLUSTER_DENIED, GROUP_DENIED, TOPIC_DENIED, Verdict, message, take_denied};
use crate::core::cluster_view::ClusterView;
use crate::core::security::authorizer::{Authorizer, CLUSTER_NAME};

/// Declares a rule for a request that needs one right on the cluster, with its refusal.
macro_rules! on_cluster {
    ($($name:ident: $operation:ident, |$request:tt: $type:ty| $refusal:expr;)*) => {$(
        pub(crate) fn $name(
            auth: &Authorizer<'_>,
            _: &ClusterView<'_>,
            $request: &mut $type,
        ) -> Verdict<$type> {
            Verdict::unless(auth.cluster($operation), || $refusal)
        }
    )*};
}

/// A response, or an item of one, with the error and its message.
macro_rules! refused {
    ($type:ty) => {
        (<$type>::default().with_error_code(CLUSTER_DENIED))
            .with_error_message(message(CLUSTER_DENIED))
    };
}

on_cluster! {
    unregister_broker: Alter, |_: UnregisterBrokerRequest| refused!(UnregisterBrokerResponse);
    alter_reassignments: Alter, |_: AlterPartitionReassignmentsRequest| {
        refused!(AlterPartitionReassignmentsResponse)
    };
    list_reassignments: Describe, |_: ListPartitionReassignmentsRequest| {
        refused!(ListPartitionReassignmentsResponse)
    };
    describe_log_dirs: Describe, |_: DescribeLogDirsRequest| {
        DescribeLogDirsResponse::default().with_error_code(CLUSTER_DENIED)
    };
    describe_quorum: Describe, |_: DescribeQuorumRequest| refused!(DescribeQuorumResponse);
    describe_acls: Describe, |_: DescribeAclsRequest| refused!(DescribeAclsResponse);
    create_acls: Alter, |request: CreateAclsRequest| {
        let refusal = refused!(create_acls_response::AclCreationResult);
        CreateAclsResponse::default().with_results(vec![refusal; request.creations.len()])
    };
    delete_acls: Alter, |request: DeleteAclsRequest| {
        let refusal = refused!(delete_acls_response::DeleteAclsFilterResult);
        DeleteAclsResponse::default().with_filter_results(vec![refusal; request.filters.len()])
    };
    describe_quotas: DescribeConfigs, |_: DescribeClientQuotasRequest| {
        refused!(DescribeClientQuotasResponse).with_entries(None)
    };
    alter_quotas: AlterConfigs, |request: AlterClientQuotasRequest| {
        use alter_client_quotas_response::{EntityData, EntryData};
        let entries = request.entries.drain(..).map(|entry| {
            let parts = entry.entity.into_iter().map(|it| {
                EntityData::default().with_entity_type(it.entity_type).with_entity_name(it.entity_name)
            });
            refused!(EntryData).with_entity(parts.collect())
        });
        AlterClientQuotasResponse::default().with_entries(entries.collect())
    };
    describe_users: Describe, |_: DescribeUserScramCredentialsRequest| {
        refused!(DescribeUserScramCredentialsResponse)
    };
    alter_users: Alter, |request: AlterUserScramCredentialsRequest| {
        let refusal = refused!(alter_user_scram_credentials_response::AlterUserScramCredentialsResult);
        let deleted = request.deletions.drain(..).map(|it| it.name);
        let users = deleted.chain(request.upsertions.drain(..).map(|it| it.name));
        let results = users.map(|user| refusal.clone().with_user(user));
        AlterUserScramCredentialsResponse::default().with_results(results.collect())
    };
    alter_log_dirs: Alter, |request: AlterReplicaLogDirsRequest| {
        use alter_replica_log_dirs_response::*;
        let refusal = AlterReplicaLogDirPartitionResult::default().with_error_code(CLUSTER_DENIED);
        let results = request.dirs.drain(..).flat_map(|dir| dir.topics).map(|topic| {
            let partitions = topic.partitions.iter().map(|&it| refusal.clone().with_partition_index(it));
            let result = AlterReplicaLogDirTopicResult::default().with_partitions(partitions.collect());
            result.with_topic_name(topic.name)
        });
        AlterReplicaLogDirsResponse::default().with_results(results.collect())
    };
}

pub(crate) fn elect_leaders(
    auth: &Authorizer<'_>,
    cluster: &ClusterView<'_>,
    request: &mut ElectLeadersRequest,
) -> Verdict<ElectLeadersRequest> {
    use elect_leaders_response::{PartitionResult, ReplicaElectionResult};
    Verdict::unless(auth.cluster(Alter), || {
        let refusal = refused!(PartitionResult);
        let results = request.topic_partitions.iter().flatten().map(|topic| {
            let partitions = topic
                .partitions
                .iter()
                .map(|&it| refusal.clone().with_partition_id(it));
            (ReplicaElectionResult::default().with_topic(topic.topic.clone()))
                .with_partition_result(partitions.collect())
        });
        let has_code = cluster.context.header.version >= 1;
        (ElectLeadersResponse::default().with_error_code(if has_code { CLUSTER_DENIED } else { 0 }))
            .with_replica_election_results(results.collect())
    })
}

/// Anybody may ask, as with Metadata.
pub(crate) fn describe(
    _: &Authorizer<'_>,
    _: &ClusterView<'_>,
    _: &mut DescribeClusterRequest,
) -> Verdict<DescribeClusterRequest> {
    Verdict::amend(|auth, response: &mut DescribeClusterResponse| {
        let bits = &mut response.cluster_authorized_operations;
        if *bits != i32::MIN && !auth.cluster(Describe) {
            *bits = 0;
        }
        auth.narrow(bits, ResourceType::Cluster, CLUSTER_NAME);
    })
}

/// Declares the rule for a request whose `resources` have settings.
macro_rules! on_settings {
    ($($name:ident: $operation:ident, $request:ty => $response:ty[$list:ident: $item:ty];)*) => {$(
        pub(crate) fn $name(
            auth: &Authorizer<'_>,
            _: &ClusterView<'_>,
            request: &mut $request,
        ) -> Verdict<$request> {
            let refusal = |kind, name: &str| refusal_of_settings(auth, $operation, kind, name);
            let resources = &mut request.resources;
            let denied = take_denied(resources, |it| refusal(it.resource_type, &it.resource_name).is_none());
            let denied = denied.into_iter().filter_map(|it| {
                let code = refusal(it.resource_type, &it.resource_name)?;
                let item = <$item>::default().with_error_code(code).with_error_message(message(code));
                Some(item.with_resource_type(it.resource_type).with_resource_name(it.resource_name))
            });
            let denied: Vec<_> = denied.collect();
            Verdict::amend(|_, response: &mut $response| response.$list.extend(denied))
        }
    )*};
}

on_settings! {
    describe_configs: DescribeConfigs, DescribeConfigsRequest
        => DescribeConfigsResponse[results: describe_configs_response::DescribeConfigsResult];
    alter_configs: AlterConfigs, AlterConfigsRequest
        => AlterConfigsResponse[responses: alter_configs_response::AlterConfigsResourceResponse];
    alter_configs_incrementally: AlterConfigs, IncrementalAlterConfigsRequest
        => IncrementalAlterConfigsResponse[
            responses: incremental_alter_configs_response::AlterConfigsResourceResponse
        ];
}

fn refusal_of_settings(
    auth: &Authorizer<'_>,
    operation: Operation,
    kind: i8,
    name: &str,
) -> Option<i16> {
    const TOPIC: i8 = 2;
    const GROUP: i8 = 32;
    let (is_allowed, code) = match kind {
        TOPIC => (auth.topic(operation, name), TOPIC_DENIED),
        GROUP => (auth.group(operation, name), GROUP_DENIED),
        _ => (auth.cluster(operation), CLUSTER_DENIED),
    };
    (!is_allowed).then_some(code)
}
