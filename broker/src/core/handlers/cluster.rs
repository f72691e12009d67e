//! DescribeCluster and UnregisterBroker, and the facts about the cluster that Metadata repeats.

use acklog_protocol::wire::ResponseHeader;
use acklog_replication::metadata::{AdminRequest, BrokerId, Image};
use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::describe_cluster_response::DescribeClusterBroker;
use kafka_protocol::messages::{
    self, DescribeClusterRequest, DescribeClusterResponse, UnregisterBrokerRequest,
    UnregisterBrokerResponse,
};
use kafka_protocol::protocol::StrBytes;

use crate::core::close::Close;
use crate::core::cluster_view::ClusterView;
use crate::core::forward::{NO_TIMEOUT, Outcome};
use crate::core::reply::{status, text, wire_id};

/// Kafka's bits for all that can be done to a cluster. The rights narrow them.
pub(crate) const CLUSTER_OPERATIONS: i32 = 0b1_1111_1010_0000;

const BROKER_ENDPOINTS: i8 = 1;
const CONTROLLER_ENDPOINTS: i8 = 2;

pub(crate) fn describe_cluster(
    cluster: &ClusterView<'_>,
    header: ResponseHeader,
    request: DescribeClusterRequest,
) -> Result<Outcome, Close> {
    let mut response = DescribeClusterResponse::default();
    if request.endpoint_type != BROKER_ENDPOINTS {
        let error = match request.endpoint_type {
            CONTROLLER_ENDPOINTS => ResponseError::MismatchedEndpointType,
            _ => ResponseError::UnsupportedEndpointType,
        };
        response.error_code = error.code();
        response.error_message = Some(text("This is a broker, and it lists only brokers."));
        return Outcome::reply(&response, header);
    }
    for (&id, broker) in cluster.image.brokers() {
        let is_fenced = !broker.state.is_live();
        if let Some(endpoint) = broker.registration.listeners.get(cluster.listener())
            && (!is_fenced || request.include_fenced_brokers)
        {
            let described = DescribeClusterBroker::default()
                .with_broker_id(wire_id(Some(id)))
                .with_host(text(&endpoint.host))
                .with_port(endpoint.port.into())
                .with_rack(broker.registration.rack.as_deref().map(text))
                .with_is_fenced(is_fenced);
            response.brokers.push(described);
        }
    }
    response.error_message = None;
    response.cluster_id = cluster_id(cluster.image);
    response.controller_id = admin_broker(cluster);
    if request.include_cluster_authorized_operations {
        response.cluster_authorized_operations = CLUSTER_OPERATIONS;
    }
    Outcome::reply(&response, header)
}

pub(crate) fn unregister_broker(
    cluster: &ClusterView<'_>,
    header: ResponseHeader,
    request: UnregisterBrokerRequest,
) -> Result<Outcome, Close> {
    Outcome::forward(
        cluster,
        header,
        NO_TIMEOUT,
        vec![Ok(BrokerId(request.broker_id.0))],
        |ids| AdminRequest::UnregisterBroker(ids[0]),
        |_, outcomes| {
            let (code, message) = status(&outcomes[0]);
            UnregisterBrokerResponse::default()
                .with_error_code(code)
                .with_error_message(message)
        },
    )
}

/// In Kafka's spelling of a UUID.
pub(crate) fn cluster_id(image: &Image) -> StrBytes {
    URL_SAFE_NO_PAD.encode(image.cluster_id().0).into()
}

/// What clients call the controller: the broker to which they send admin requests. Any broker
/// takes them, and this one is known to be reachable.
pub(crate) fn admin_broker(cluster: &ClusterView<'_>) -> messages::BrokerId {
    let others = cluster.image.brokers().keys().copied();
    let mut candidates = [cluster.settings.node_id].into_iter().chain(others);
    wire_id(candidates.find(|&id| cluster.endpoint(id).is_some()))
}
