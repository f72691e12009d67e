//! A request frame without its size: the header, then the guard, then `kafka-protocol`'s decoder.

use std::fmt::Debug;

use acklog_protocol::guard::{self, Api, decode_request, encode_request};
use acklog_protocol::wire::RequestHeader;
use bytes::Bytes;
use kafka_protocol::messages::*;

macro_rules! requests {
    ($($request:ty)*) => {
        pub fn samples() -> Vec<Vec<u8>> {
            [$(defaults::<$request>()),*].concat()
        }

        fn check_body(header: &RequestHeader, body: Bytes) -> bool {
            $(if header.api_key == <$request>::api_key() {
                return decodes::<$request>(body, header.version);
            })*
            false
        }
    };
}

requests! {
    ProduceRequest FetchRequest ListOffsetsRequest OffsetForLeaderEpochRequest InitProducerIdRequest
    DeleteRecordsRequest DescribeProducersRequest ApiVersionsRequest MetadataRequest
    DescribeClusterRequest DescribeTopicPartitionsRequest DescribeLogDirsRequest
    ListPartitionReassignmentsRequest SaslHandshakeRequest SaslAuthenticateRequest
    CreateTopicsRequest DeleteTopicsRequest CreatePartitionsRequest DescribeConfigsRequest
    AlterConfigsRequest IncrementalAlterConfigsRequest ListConfigResourcesRequest
    AlterPartitionReassignmentsRequest AlterReplicaLogDirsRequest UnregisterBrokerRequest
    ElectLeadersRequest FindCoordinatorRequest JoinGroupRequest SyncGroupRequest HeartbeatRequest
    LeaveGroupRequest DescribeGroupsRequest ListGroupsRequest DeleteGroupsRequest
    OffsetCommitRequest OffsetFetchRequest OffsetDeleteRequest ConsumerGroupHeartbeatRequest
    DescribeAclsRequest CreateAclsRequest DeleteAclsRequest DescribeClientQuotasRequest
    AlterClientQuotasRequest DescribeUserScramCredentialsRequest AlterUserScramCredentialsRequest
    DescribeQuorumRequest ConsumerGroupDescribeRequest AddPartitionsToTxnRequest
    AddOffsetsToTxnRequest EndTxnRequest TxnOffsetCommitRequest WriteTxnMarkersRequest
    DescribeTransactionsRequest ListTransactionsRequest
}

pub fn check(frame: &[u8]) -> bool {
    let Ok((header, body)) = RequestHeader::parse(frame) else {
        return false;
    };
    let body = Bytes::copy_from_slice(body.rest());
    // These travel inside JoinGroup and SyncGroup.
    let _ = guard::decode_subscription(body.clone());
    let _ = guard::decode_assignment(body.clone());
    check_body(&header, body)
}

/// What the guard lets through does not depend on the bytes that follow the message.
fn decodes<R: Api + Debug + PartialEq>(body: Bytes, version: i16) -> bool {
    let longer = [&body[..], &[0xff; 16]].concat();
    let Ok(request) = decode_request::<R>(body, version) else {
        return false;
    };
    assert_eq!(decode_request(longer.into(), version), Ok(request));
    true
}

fn defaults<R: Api + Default>() -> Vec<Vec<u8>> {
    let versions = R::VERSIONS.min..=R::VERSIONS.max;
    let frames = versions.flat_map(|version| encode_request(&R::default(), version, 1, "c"));
    frames.map(|frame| frame[4..].to_vec()).collect()
}
