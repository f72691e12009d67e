//! Frames and headers, whatever the API.

use acklog_protocol::guard::encode_request;
use acklog_protocol::wire::RequestHeader;
use kafka_protocol::messages::*;

use super::Cases;
use crate::probe::Probe;
use crate::requests::*;

pub(super) fn add(cases: &mut Cases) {
    let closers: [(&str, Vec<u8>); 11] = [
        ("frame-empty", vec![0; 4]),
        ("frame-negative-size", vec![0xff; 4]),
        ("frame-oversized", vec![0x7f, 0xff, 0xff, 0xff]),
        ("frame-short-header", vec![0, 0, 0, 3, 0, 3, 0]),
        (
            "frame-unknown-api",
            vec![0, 0, 0, 10, 0x27, 0x0f, 0, 0, 0, 0, 0, 1, 0, 0],
        ),
        (
            "frame-unknown-version",
            frame(ApiKey::Metadata, 99, &[0; 4]),
        ),
        (
            "frame-negative-version",
            frame(ApiKey::Metadata, -1, &[0; 4]),
        ),
        ("frame-missing-body", frame(ApiKey::Metadata, 1, &[])),
        (
            "frame-huge-array",
            frame(ApiKey::Metadata, 1, &[0x7f, 0xff, 0xff, 0xff]),
        ),
        (
            "frame-null-name",
            frame(
                ApiKey::DeleteTopics,
                1,
                &[0, 0, 0, 1, 0xff, 0xff, 0, 0, 0, 0],
            ),
        ),
        (
            "frame-controller-api",
            frame(ApiKey::BrokerHeartbeat, 0, &[0; 23]),
        ),
    ];
    for (name, bytes) in closers {
        cases.add(name, move |probe| send_and_check(probe, &bytes));
    }
    // Advertised for old librdkafka's sake, but refused.
    cases.add_versions("produce", ApiKey::Produce, 0..=2, |probe, version| {
        probe.sent.insert((ApiKey::Produce as i16, version));
        send_and_check(
            probe,
            &frame(ApiKey::Produce, version, &[0, 1, 0, 0, 0, 0, 0, 0, 0, 0]),
        );
    });
    cases.add("frame-produce-cut-short", |probe| {
        probe.create(2, &[]);
        let batch = crate::batches::plain(probe, 1);
        let request = produce(probe, [(0, batch.clone()), (1, batch)]);
        let mut bytes = encode_request(&request, 7, 1, "").unwrap().to_vec();
        bytes.truncate(bytes.len() - 10);
        let size = bytes.len() as i32 - 4;
        bytes[..4].copy_from_slice(&size.to_be_bytes());
        send_and_check(probe, &bytes);
        probe.show_log();
    });
    cases.add("frame-trailing-bytes", |probe| {
        probe
            .client()
            .send_bytes(&frame(ApiKey::Metadata, 1, &[0; 7]))
            .unwrap();
        receive_metadata(probe, 1);
    });
    cases.add("frame-unknown-tags", |probe| {
        let request = metadata(&[], false).with_unknown_tagged_field(77, "later".into());
        probe.ask(&request, 12);
    });
    cases.add("frame-null-client-id", |probe| {
        let bytes = [0, 0, 0, 14, 0, 3, 0, 1, 0, 0, 0, 7, 0xff, 0xff, 0, 0, 0, 0];
        probe.client().send_bytes(&bytes).unwrap();
        receive_metadata(probe, 1);
    });
    cases.add("frame-byte-by-byte", |probe| {
        for byte in frame(ApiKey::Metadata, 1, &[0; 4]) {
            probe.client().send_bytes(&[byte]).unwrap();
        }
        receive_metadata(probe, 1);
    });

    cases.add_versions(
        "api-versions",
        ApiKey::ApiVersions,
        0..=4,
        |probe, version| {
            probe.ask_with(&api_versions("acklog"), version, keep_own_range);
        },
    );
    cases.add("api-versions-bad-software-name", |probe| {
        probe.ask_with(&api_versions("no spaces"), 3, keep_own_range);
    });
    cases.add("api-versions-from-the-future", |probe| {
        probe
            .client()
            .send_bytes(&frame(ApiKey::ApiVersions, 99, b"anything"))
            .unwrap();
        let mut outcome = probe.client().receive::<ApiVersionsRequest>(7, 0);
        outcome.iter_mut().for_each(keep_own_range);
        probe.observe::<ApiVersionsRequest>(outcome, 0);
        probe.check_connection();
    });
}

/// A frame with the correlation id 7.
fn frame(api_key: ApiKey, version: i16, body: &[u8]) -> Vec<u8> {
    let mut bytes = Vec::new();
    let header = RequestHeader {
        api_key,
        version,
        correlation_id: 7,
        client_id: "oracle",
    };
    let (mut writer, start) = header.begin(&mut bytes);
    writer.raw(body);
    writer.end_frame(start, 0);
    bytes
}

fn send_and_check(probe: &mut Probe, bytes: &[u8]) {
    probe.client().send_bytes(bytes).unwrap();
    probe.check_connection();
}

fn receive_metadata(probe: &mut Probe, version: i16) {
    let outcome = probe.client().receive::<MetadataRequest>(7, version);
    probe.observe::<MetadataRequest>(outcome, version);
}

fn api_versions(software: &str) -> ApiVersionsRequest {
    ApiVersionsRequest::default()
        .with_client_software_name(text(software))
        .with_client_software_version(text("1.0"))
}

/// The other APIs' ranges are compared with the manual, and features are Kafka's own.
fn keep_own_range(reply: &mut ApiVersionsResponse) {
    reply
        .api_keys
        .retain(|api| api.api_key == ApiKey::ApiVersions as i16);
    reply.supported_features.clear();
    reply.finalized_features.clear();
    reply.finalized_features_epoch = -1;
}
