//! ApiVersions, and an API that is listed only to be refused.

use std::ops::RangeInclusive;

use acklog_protocol::guard::decode_request;
use acklog_protocol::wire::ResponseHeader;
use bytes::Bytes;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::api_versions_response::ApiVersion;
use kafka_protocol::messages::{
    ApiKey, ApiVersionsRequest, ApiVersionsResponse, ConsumerGroupHeartbeatRequest,
    ConsumerGroupHeartbeatResponse,
};

use crate::core::close::Close;
use crate::core::cluster_view::ClusterView;
use crate::core::forward::Outcome;
use crate::core::reply::encode;

pub(crate) const VERSIONS: RangeInclusive<i16> = 0..=4;
/// From here on a client names its software.
const SOFTWARE_NAME_VERSION: i16 = 3;

/// The body is decoded here, since a version that is too new must be answered too.
pub(crate) fn api_versions(
    header: ResponseHeader,
    body: Bytes,
    mut served: Vec<ApiVersion>,
) -> Result<Bytes, Close> {
    let response = ApiVersionsResponse::default();
    if !VERSIONS.contains(&header.version) {
        served.retain(|api| api.api_key == ApiKey::ApiVersions as i16);
        let response = response
            .with_error_code(ResponseError::UnsupportedVersion.code())
            .with_api_keys(served);
        let header = ResponseHeader {
            version: 0,
            ..header
        };
        return encode(&response, header);
    }
    let request: ApiVersionsRequest = decode_request(body, header.version)?;
    let software = [
        request.client_software_name,
        request.client_software_version,
    ];
    if header.version >= SOFTWARE_NAME_VERSION && !software.iter().all(|word| is_label(word)) {
        let error = ResponseError::InvalidRequest.code();
        return encode(&response.with_error_code(error), header);
    }
    let response = response.with_api_keys(served);
    encode(&response, header)
}

/// Advertised only to be refused, as by a Kafka that has the newer group protocol switched off.
/// Without the API, librdkafka looks for a coordinator for ever and reports nothing.
pub(crate) fn refuse_newer_group_protocol(
    _: &ClusterView<'_>,
    header: ResponseHeader,
    _: ConsumerGroupHeartbeatRequest,
) -> Result<Outcome, Close> {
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
