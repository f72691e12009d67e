//! The layout of each message that may be decoded, in wire order.
//!
//! Only sizes matter here, so nullability and defaults are left to the decoder. The tests hold
//! every layout to `kafka-protocol`, byte for byte, at every version.

mod admin;
mod cluster;
mod groups;
mod records;

use kafka_protocol::messages::*;

use super::{Api, Layout};

#[derive(Clone, Copy, Debug)]
pub enum Type {
    Bool,
    Int8,
    Int16,
    Int32,
    Int64,
    Uuid,
    Text,
    Bytes,
    Array(&'static Type),
    Struct(&'static [Field]),
    /// One byte that is 1 if a struct follows.
    OptionalStruct(&'static [Field]),
}

impl Type {
    pub(super) fn fixed_size(self) -> Option<usize> {
        match self {
            Self::Bool | Self::Int8 => Some(1),
            Self::Int16 => Some(2),
            Self::Int32 => Some(4),
            Self::Int64 => Some(8),
            Self::Uuid => Some(16),
            _ => None,
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Field {
    pub(super) name: &'static str,
    pub(super) kind: Type,
    pub(super) tag: Option<u32>,
    first_version: i16,
    last_version: i16,
}

const fn field(name: &'static str, kind: Type) -> Field {
    Field {
        name,
        kind,
        tag: None,
        first_version: 0,
        last_version: i16::MAX,
    }
}

impl Field {
    pub(super) fn exists_in(&self, version: i16) -> bool {
        (self.first_version..=self.last_version).contains(&version)
    }

    const fn since(self, first_version: i16) -> Self {
        Self {
            first_version,
            ..self
        }
    }

    const fn until(self, last_version: i16) -> Self {
        Self {
            last_version,
            ..self
        }
    }

    const fn tag(self, tag: u32) -> Self {
        Self {
            tag: Some(tag),
            ..self
        }
    }
}

macro_rules! apis {
    ($($key:ident: $request:ident = $request_fields:path, $response:ident = $response_fields:path;)*) => {
        $(
            impl Api for $request {
                const API_KEY: ApiKey = ApiKey::$key;
            }

            impl Layout for $request {
                const FIELDS: &[Field] = $request_fields;
            }

            impl Layout for $response {
                const FIELDS: &[Field] = $response_fields;
            }
        )*

        #[cfg(test)]
        pub(super) fn for_each_api(check: &mut impl super::tests::Check) {
            $(
                check.message::<$request>(Some(ApiKey::$key));
                check.message::<$response>(Some(ApiKey::$key));
            )*
        }
    };
}

apis! {
    Produce: ProduceRequest = records::PRODUCE_REQUEST, ProduceResponse = records::PRODUCE_RESPONSE;
    Fetch: FetchRequest = records::FETCH_REQUEST, FetchResponse = records::FETCH_RESPONSE;
    ListOffsets: ListOffsetsRequest = records::LIST_OFFSETS_REQUEST, ListOffsetsResponse = records::LIST_OFFSETS_RESPONSE;
    OffsetForLeaderEpoch: OffsetForLeaderEpochRequest = records::OFFSET_FOR_LEADER_EPOCH_REQUEST, OffsetForLeaderEpochResponse = records::OFFSET_FOR_LEADER_EPOCH_RESPONSE;
    InitProducerId: InitProducerIdRequest = records::INIT_PRODUCER_ID_REQUEST, InitProducerIdResponse = records::INIT_PRODUCER_ID_RESPONSE;
    DeleteRecords: DeleteRecordsRequest = records::DELETE_RECORDS_REQUEST, DeleteRecordsResponse = records::DELETE_RECORDS_RESPONSE;
    DescribeProducers: DescribeProducersRequest = records::DESCRIBE_PRODUCERS_REQUEST, DescribeProducersResponse = records::DESCRIBE_PRODUCERS_RESPONSE;
    ApiVersions: ApiVersionsRequest = cluster::API_VERSIONS_REQUEST, ApiVersionsResponse = cluster::API_VERSIONS_RESPONSE;
    Metadata: MetadataRequest = cluster::METADATA_REQUEST, MetadataResponse = cluster::METADATA_RESPONSE;
    DescribeCluster: DescribeClusterRequest = cluster::DESCRIBE_CLUSTER_REQUEST, DescribeClusterResponse = cluster::DESCRIBE_CLUSTER_RESPONSE;
    DescribeTopicPartitions: DescribeTopicPartitionsRequest = cluster::DESCRIBE_TOPIC_PARTITIONS_REQUEST, DescribeTopicPartitionsResponse = cluster::DESCRIBE_TOPIC_PARTITIONS_RESPONSE;
    DescribeLogDirs: DescribeLogDirsRequest = cluster::DESCRIBE_LOG_DIRS_REQUEST, DescribeLogDirsResponse = cluster::DESCRIBE_LOG_DIRS_RESPONSE;
    ListPartitionReassignments: ListPartitionReassignmentsRequest = cluster::LIST_PARTITION_REASSIGNMENTS_REQUEST, ListPartitionReassignmentsResponse = cluster::LIST_PARTITION_REASSIGNMENTS_RESPONSE;
    SaslHandshake: SaslHandshakeRequest = cluster::SASL_HANDSHAKE_REQUEST, SaslHandshakeResponse = cluster::SASL_HANDSHAKE_RESPONSE;
    SaslAuthenticate: SaslAuthenticateRequest = cluster::SASL_AUTHENTICATE_REQUEST, SaslAuthenticateResponse = cluster::SASL_AUTHENTICATE_RESPONSE;
    CreateTopics: CreateTopicsRequest = admin::CREATE_TOPICS_REQUEST, CreateTopicsResponse = admin::CREATE_TOPICS_RESPONSE;
    DeleteTopics: DeleteTopicsRequest = admin::DELETE_TOPICS_REQUEST, DeleteTopicsResponse = admin::DELETE_TOPICS_RESPONSE;
    CreatePartitions: CreatePartitionsRequest = admin::CREATE_PARTITIONS_REQUEST, CreatePartitionsResponse = admin::CREATE_PARTITIONS_RESPONSE;
    DescribeConfigs: DescribeConfigsRequest = admin::DESCRIBE_CONFIGS_REQUEST, DescribeConfigsResponse = admin::DESCRIBE_CONFIGS_RESPONSE;
    AlterConfigs: AlterConfigsRequest = admin::ALTER_CONFIGS_REQUEST, AlterConfigsResponse = admin::ALTER_CONFIGS_RESPONSE;
    IncrementalAlterConfigs: IncrementalAlterConfigsRequest = admin::INCREMENTAL_ALTER_CONFIGS_REQUEST, IncrementalAlterConfigsResponse = admin::INCREMENTAL_ALTER_CONFIGS_RESPONSE;
    ListConfigResources: ListConfigResourcesRequest = admin::LIST_CONFIG_RESOURCES_REQUEST, ListConfigResourcesResponse = admin::LIST_CONFIG_RESOURCES_RESPONSE;
    ElectLeaders: ElectLeadersRequest = admin::ELECT_LEADERS_REQUEST, ElectLeadersResponse = admin::ELECT_LEADERS_RESPONSE;
    AlterPartitionReassignments: AlterPartitionReassignmentsRequest = admin::ALTER_PARTITION_REASSIGNMENTS_REQUEST, AlterPartitionReassignmentsResponse = admin::ALTER_PARTITION_REASSIGNMENTS_RESPONSE;
    AlterReplicaLogDirs: AlterReplicaLogDirsRequest = admin::ALTER_REPLICA_LOG_DIRS_REQUEST, AlterReplicaLogDirsResponse = admin::ALTER_REPLICA_LOG_DIRS_RESPONSE;
    UnregisterBroker: UnregisterBrokerRequest = admin::UNREGISTER_BROKER_REQUEST, UnregisterBrokerResponse = admin::UNREGISTER_BROKER_RESPONSE;
    FindCoordinator: FindCoordinatorRequest = groups::FIND_COORDINATOR_REQUEST, FindCoordinatorResponse = groups::FIND_COORDINATOR_RESPONSE;
    JoinGroup: JoinGroupRequest = groups::JOIN_GROUP_REQUEST, JoinGroupResponse = groups::JOIN_GROUP_RESPONSE;
    SyncGroup: SyncGroupRequest = groups::SYNC_GROUP_REQUEST, SyncGroupResponse = groups::SYNC_GROUP_RESPONSE;
    Heartbeat: HeartbeatRequest = groups::HEARTBEAT_REQUEST, HeartbeatResponse = groups::HEARTBEAT_RESPONSE;
    LeaveGroup: LeaveGroupRequest = groups::LEAVE_GROUP_REQUEST, LeaveGroupResponse = groups::LEAVE_GROUP_RESPONSE;
    DescribeGroups: DescribeGroupsRequest = groups::DESCRIBE_GROUPS_REQUEST, DescribeGroupsResponse = groups::DESCRIBE_GROUPS_RESPONSE;
    ListGroups: ListGroupsRequest = groups::LIST_GROUPS_REQUEST, ListGroupsResponse = groups::LIST_GROUPS_RESPONSE;
    DeleteGroups: DeleteGroupsRequest = groups::DELETE_GROUPS_REQUEST, DeleteGroupsResponse = groups::DELETE_GROUPS_RESPONSE;
    OffsetCommit: OffsetCommitRequest = groups::OFFSET_COMMIT_REQUEST, OffsetCommitResponse = groups::OFFSET_COMMIT_RESPONSE;
    OffsetFetch: OffsetFetchRequest = groups::OFFSET_FETCH_REQUEST, OffsetFetchResponse = groups::OFFSET_FETCH_RESPONSE;
    OffsetDelete: OffsetDeleteRequest = groups::OFFSET_DELETE_REQUEST, OffsetDeleteResponse = groups::OFFSET_DELETE_RESPONSE;
    ConsumerGroupHeartbeat: ConsumerGroupHeartbeatRequest = groups::CONSUMER_GROUP_HEARTBEAT_REQUEST, ConsumerGroupHeartbeatResponse = groups::CONSUMER_GROUP_HEARTBEAT_RESPONSE;
}

impl Layout for ConsumerProtocolSubscription {
    const FIELDS: &[Field] = groups::CONSUMER_PROTOCOL_SUBSCRIPTION;
}

impl Layout for ConsumerProtocolAssignment {
    const FIELDS: &[Field] = groups::CONSUMER_PROTOCOL_ASSIGNMENT;
}
