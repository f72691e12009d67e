//! The APIs and versions that a broker serves, and ApiVersions, which lists them.

use acklog_protocol::guard::decode_request;
use acklog_protocol::wire::ResponseHeader;
use bytes::Bytes;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::api_versions_response::ApiVersion;
use kafka_protocol::messages::{
    ApiKey, ApiVersionsRequest, ApiVersionsResponse, ConsumerGroupHeartbeatResponse,
};

use super::{Close, Outcome};

/// Which part of the broker serves an API.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Route {
    /// The event loop, which owns the partitions.
    Log,
    Admin,
    Groups,
}

const API_VERSIONS_MAX: i16 = 4;
/// From here on a client names its software.
const SOFTWARE_NAME_VERSION: i16 = 3;

/// Each API with its lowest and highest version, by key.
///
/// The low ends matter. librdkafka switches features off unless a range holds the exact old
/// version that introduced them, and kafka-go sends old versions whatever is advertised.
pub(super) const APIS: &[(ApiKey, i16, i16, Route)] = &[
    (ApiKey::Produce, 3, 13, Route::Log),
    (ApiKey::Fetch, 4, 16, Route::Log),
    (ApiKey::ListOffsets, 1, 7, Route::Log),
    (ApiKey::Metadata, 0, 13, Route::Admin),
    (ApiKey::OffsetCommit, 2, 9, Route::Groups),
    (ApiKey::OffsetFetch, 1, 9, Route::Groups),
    (ApiKey::FindCoordinator, 0, 6, Route::Admin),
    (ApiKey::JoinGroup, 0, 9, Route::Groups),
    (ApiKey::Heartbeat, 0, 4, Route::Groups),
    (ApiKey::LeaveGroup, 0, 5, Route::Groups),
    (ApiKey::SyncGroup, 0, 5, Route::Groups),
    (ApiKey::DescribeGroups, 0, 6, Route::Groups),
    (ApiKey::ListGroups, 0, 5, Route::Groups),
    (ApiKey::ApiVersions, 0, API_VERSIONS_MAX, Route::Admin),
    (ApiKey::CreateTopics, 2, 7, Route::Admin),
    (ApiKey::DeleteTopics, 1, 6, Route::Admin),
    (ApiKey::DeleteRecords, 0, 2, Route::Log),
    (ApiKey::InitProducerId, 0, 5, Route::Log),
    (ApiKey::OffsetForLeaderEpoch, 2, 4, Route::Log),
    (ApiKey::DescribeConfigs, 1, 4, Route::Admin),
    (ApiKey::AlterConfigs, 0, 2, Route::Admin),
    (ApiKey::AlterReplicaLogDirs, 1, 2, Route::Admin),
    (ApiKey::DescribeLogDirs, 1, 4, Route::Admin),
    (ApiKey::CreatePartitions, 0, 3, Route::Admin),
    (ApiKey::DeleteGroups, 0, 2, Route::Groups),
    (ApiKey::ElectLeaders, 0, 2, Route::Admin),
    (ApiKey::IncrementalAlterConfigs, 0, 1, Route::Admin),
    (ApiKey::AlterPartitionReassignments, 0, 1, Route::Admin),
    (ApiKey::ListPartitionReassignments, 0, 0, Route::Admin),
    (ApiKey::OffsetDelete, 0, 0, Route::Groups),
    (ApiKey::DescribeCluster, 0, 2, Route::Admin),
    (ApiKey::UnregisterBroker, 0, 0, Route::Admin),
    (ApiKey::ConsumerGroupHeartbeat, 0, 1, Route::Admin),
    (ApiKey::DescribeTopicPartitions, 0, 0, Route::Admin),
];

/// Who serves this request, if anybody does.
pub(crate) fn route(api: ApiKey, version: i16) -> Result<Route, Close> {
    let found = APIS.iter().find(|(key, ..)| *key == api);
    let &(_, min, max, route) = found.ok_or(Close::UnsupportedApi(api))?;
    // A client cannot know our range of ApiVersions before it has asked.
    if (min..=max).contains(&version) || api == ApiKey::ApiVersions {
        return Ok(route);
    }
    Err(Close::UnsupportedVersion {
        api,
        version,
        min,
        max,
    })
}

/// What ApiVersions lists.
pub(crate) fn served_apis() -> Vec<ApiVersion> {
    APIS.iter().map(advertise).collect()
}

fn advertise(&(key, min, max, _): &(ApiKey, i16, i16, Route)) -> ApiVersion {
    // librdkafka up to 2.11.0 silently stops compressing unless Produce 0 is listed.
    let min = if key == ApiKey::Produce { 0 } else { min };
    ApiVersion::default()
        .with_api_key(key as i16)
        .with_min_version(min)
        .with_max_version(max)
}

pub(super) fn api_versions(header: ResponseHeader, body: Bytes) -> Result<Outcome, Close> {
    let response = ApiVersionsResponse::default();
    if !(0..=API_VERSIONS_MAX).contains(&header.version) {
        let own_range = APIS.iter().filter(|(key, ..)| *key == ApiKey::ApiVersions);
        let response = response
            .with_error_code(ResponseError::UnsupportedVersion.code())
            .with_api_keys(own_range.map(advertise).collect());
        let header = ResponseHeader {
            version: 0,
            ..header
        };
        return Outcome::reply(&response, header);
    }
    let request: ApiVersionsRequest = decode_request(body, header.version)?;
    let software = [
        request.client_software_name,
        request.client_software_version,
    ];
    if header.version >= SOFTWARE_NAME_VERSION && !software.iter().all(|word| is_label(word)) {
        let error = ResponseError::InvalidRequest.code();
        return Outcome::reply(&response.with_error_code(error), header);
    }
    let response = response.with_api_keys(served_apis());
    Outcome::reply(&response, header)
}

/// Advertised only to be refused, as by a Kafka that has the newer group protocol switched off.
/// Without the API, librdkafka looks for a coordinator for ever and reports nothing.
pub(super) fn refuse_newer_group_protocol(header: ResponseHeader) -> Result<Outcome, Close> {
    let message = "acklog serves only the classic group protocol. Set group.protocol=classic.";
    let response = ConsumerGroupHeartbeatResponse::default()
        .with_error_code(ResponseError::UnsupportedVersion.code())
        .with_error_message(Some(message.into()));
    Outcome::reply(&response, header)
}

/// Letters and digits, with dots and dashes between them.
fn is_label(word: &str) -> bool {
    let is_plain = |c: char| c.is_ascii_alphanumeric();
    word.starts_with(is_plain)
        && word.ends_with(is_plain)
        && word.chars().all(|c| is_plain(c) || c == '.' || c == '-')
}
