//! Tells a producer that asked the wrong broker where the leader is (KIP-951), so that it need not
//! wait for metadata.

use std::collections::BTreeMap;

use acklog_protocol::guard::{decode_response, encode_response};
use acklog_protocol::wire::ResponseHeader;
use bytes::Bytes;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::produce_response::NodeEndpoint;
use kafka_protocol::messages::{ApiKey, ProduceRequest};

use crate::core::cluster_view::ClusterView;
use crate::core::partitions::{FIRST_VERSION_WITH_TOPIC_IDS, TopicRef};
use crate::core::reply::{text, wire_id};

pub(crate) const FIRST_VERSION_WITH_HINTS: i16 = 10;

/// Adds hints to a whole reply frame. This happens at a change of leader, so it may be slow.
#[cold]
pub(crate) fn add_to(frame: Bytes, version: i16, cluster: &ClusterView<'_>) -> Bytes {
    let decoded = decode_response::<ProduceRequest>(frame.slice(size_of::<i32>()..), version);
    let Ok((correlation_id, mut response)) = decoded else {
        return frame;
    };
    let mut endpoints = BTreeMap::new();
    for answer in &mut response.responses {
        let named = match version {
            FIRST_VERSION_WITH_TOPIC_IDS.. => TopicRef::Id(answer.topic_id),
            _ => TopicRef::Name(&answer.name),
        };
        let topic = named.find(cluster.image).ok();
        for partition in &mut answer.partition_responses {
            if partition.error_code == ResponseError::NotLeaderOrFollower.code()
                && let Some(state) = topic.and_then(|topic| topic.partition(partition.index))
                && let Some(hint) = cluster.leader_hint(state)
            {
                partition.current_leader.leader_id = wire_id(Some(hint.id));
                partition.current_leader.leader_epoch = hint.epoch;
                endpoints.entry(hint.id).or_insert_with(|| {
                    NodeEndpoint::default()
                        .with_node_id(wire_id(Some(hint.id)))
                        .with_host(text(&hint.endpoint.host))
                        .with_port(hint.endpoint.port.into())
                        .with_rack(hint.rack.map(text))
                });
            }
        }
    }
    response.node_endpoints = endpoints.into_values().collect();
    let header = ResponseHeader {
        api_key: ApiKey::Produce,
        version,
        correlation_id,
    };
    encode_response(&response, header).unwrap_or(frame)
}
