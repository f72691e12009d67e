//! ApiVersions.

use std::ops::RangeInclusive;

use acklog_protocol::guard::decode_request;
use acklog_protocol::wire::ResponseHeader;
use acklog_replication::metadata::FeatureLevel;
use bytes::Bytes;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::api_versions_response::{
    ApiVersion, FinalizedFeatureKey, SupportedFeatureKey,
};
use kafka_protocol::messages::{ApiKey, ApiVersionsRequest, ApiVersionsResponse};

use crate::core::close::Close;
use crate::core::cluster_view::ClusterView;
use crate::core::reply::encode;

pub(crate) const VERSIONS: RangeInclusive<i16> = 0..=4;
/// From here on a client names its software.
const SOFTWARE_NAME_VERSION: i16 = 3;
/// From here on a reply may list features.
const FEATURES_VERSION: i16 = 3;
const TRANSACTION_FEATURE: &str = "transaction.version";
const TRANSACTION_VERSION: i16 = 2;

/// The body is decoded here, since a version that is too new must be answered too.
pub(crate) fn api_versions(
    cluster: &ClusterView<'_>,
    body: Bytes,
    mut served: Vec<ApiVersion>,
) -> Result<Bytes, Close> {
    let (header, level) = (cluster.context.header, cluster.image.feature_level());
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
    let mut response = response.with_api_keys(served);
    if header.version >= FEATURES_VERSION && level >= FeatureLevel::V2 {
        response = with_features(response, level);
        // Readers of that version refuse a feature whose lowest level is 0.
        if header.version == FEATURES_VERSION {
            response.supported_features.clear();
        }
    }
    encode(&response, header)
}

/// Clients that find this use the newer transaction protocol. The others keep to the older.
fn with_features(response: ApiVersionsResponse, level: FeatureLevel) -> ApiVersionsResponse {
    let name = || TRANSACTION_FEATURE.into();
    let supported = SupportedFeatureKey::default()
        .with_name(name())
        .with_max_version(TRANSACTION_VERSION);
    let finalized = FinalizedFeatureKey::default()
        .with_name(name())
        .with_min_version_level(TRANSACTION_VERSION);
    response
        .with_supported_features(vec![supported])
        .with_finalized_features_epoch(level.0.into())
        .with_finalized_features(vec![finalized.with_max_version_level(TRANSACTION_VERSION)])
}

/// Letters and digits, with dots and dashes between them.
fn is_label(word: &str) -> bool {
    let is_plain = |c: char| c.is_ascii_alphanumeric();
    word.starts_with(is_plain)
        && word.ends_with(is_plain)
        && word.chars().all(|c| is_plain(c) || c == '.' || c == '-')
}
