//! The one table of the APIs that a broker serves. Adding an API is a handler and a row here.

use std::ops::RangeInclusive;
use std::sync::LazyLock;

use acklog_protocol::guard::{self, decode_request};
use acklog_protocol::wire::ResponseHeader;
use bytes::Bytes;
use kafka_protocol::messages::api_versions_response::ApiVersion;
use kafka_protocol::messages::*;

use super::close::Close;
use super::cluster_view::ClusterView;
use super::connection::{Connection, Pending};
use super::context::RequestContext;
use super::forward::{ControllerRequest, Outcome};
use super::handlers::{
    api_versions, cluster, configs, coordinated, delete_records, elections, fetch,
    find_coordinator, leader_epochs, list_offsets, log_dirs, metadata, partitions, produce,
    reassignments, topics,
};
use super::state::{LoopState, Response, Served};

/// The low ends of the ranges matter. librdkafka switches features off unless a range holds the
/// exact old version that introduced them, and kafka-go sends old versions whatever is advertised.
#[rustfmt::skip]
fn rows() -> Vec<Api> {
    use Handler::{Admin, InPlace, Stateful};
    vec![
        Api::raw(ApiKey::Produce, 3..=13, InPlace(produce::produce)),
        Api::raw(ApiKey::Fetch, 4..=16, InPlace(fetch::fetch)),
        Api::new(1..=7, list_offsets::list_offsets),
        Api::admin(0..=13, metadata::metadata),
        Api::coordinator::<OffsetCommitRequest>(2..=9),
        Api::coordinator::<OffsetFetchRequest>(1..=9),
        Api::admin(0..=6, find_coordinator::find_coordinator),
        Api::coordinator::<JoinGroupRequest>(0..=9),
        Api::coordinator::<HeartbeatRequest>(0..=4),
        Api::coordinator::<LeaveGroupRequest>(0..=5),
        Api::coordinator::<SyncGroupRequest>(0..=5),
        Api::coordinator::<DescribeGroupsRequest>(0..=6),
        Api::coordinator::<ListGroupsRequest>(0..=5),
        Api::raw(ApiKey::ApiVersions, api_versions::VERSIONS, Admin(Box::new(|cluster, body| {
            api_versions::api_versions(cluster, body, served_apis()).map(Outcome::Reply)
        }))),
        Api::admin(2..=7, topics::create_topics),
        Api::admin(1..=6, topics::delete_topics),
        Api::new(0..=2, delete_records::delete_records),
        Api::raw(ApiKey::InitProducerId, 0..=5, Stateful(Box::new(coordinated::init_producer_id))),
        Api::new(2..=4, leader_epochs::offset_for_leader_epoch),
        Api::coordinator::<AddPartitionsToTxnRequest>(0..=3),
        Api::coordinator::<AddOffsetsToTxnRequest>(0..=4),
        Api::coordinator::<EndTxnRequest>(0..=5),
        Api::coordinator::<WriteTxnMarkersRequest>(1..=1),
        Api::coordinator::<TxnOffsetCommitRequest>(0..=5),
        Api::admin(1..=4, configs::describe_configs),
        Api::admin(0..=2, configs::alter_configs),
        Api::admin(1..=2, log_dirs::alter_replica_log_dirs),
        Api::new(1..=4, log_dirs::describe_log_dirs),
        Api::admin(0..=3, topics::create_partitions),
        Api::coordinator::<DeleteGroupsRequest>(0..=2),
        Api::admin(0..=2, elections::elect_leaders),
        Api::admin(0..=1, configs::incremental_alter_configs),
        Api::admin(0..=1, reassignments::alter_reassignments),
        Api::admin(0..=0, reassignments::list_reassignments),
        Api::coordinator::<OffsetDeleteRequest>(0..=0),
        Api::admin(0..=2, cluster::describe_cluster),
        Api::coordinator::<DescribeProducersRequest>(0..=0),
        Api::admin(0..=0, cluster::unregister_broker),
        Api::coordinator::<DescribeTransactionsRequest>(0..=0),
        Api::coordinator::<ListTransactionsRequest>(0..=2),
        Api::coordinator::<ConsumerGroupHeartbeatRequest>(0..=1),
        Api::coordinator::<ConsumerGroupDescribeRequest>(0..=1),
        Api::admin(0..=0, partitions::describe_topic_partitions),
    ]
}

/// By API key.
static TABLE: LazyLock<Vec<Option<Api>>> = LazyLock::new(|| {
    let mut table = Vec::new();
    for api in rows() {
        let key = api.key as usize;
        table.resize_with(table.len().max(key + 1), || None);
        assert!(table[key].replace(api).is_none(), "an API has one row");
    }
    table
});

pub(crate) struct Api {
    pub(crate) key: ApiKey,
    pub(crate) versions: RangeInclusive<i16>,
    pub(crate) handler: Handler,
}

pub(crate) enum Handler {
    /// Reads the request where it lies, and writes to the connection itself. It takes the
    /// connection whose first frame is the request, and where in that frame the body begins.
    InPlace(fn(&mut LoopState, &mut Connection, usize) -> Result<Served, Close>),
    /// Needs only the metadata, and perhaps the controller. It runs on the connection's loop.
    Admin(Box<AdminHandler>),
    /// Runs on the connection's loop too, and reaches any other through the router.
    Stateful(Box<StatefulHandler>),
}

type AdminHandler = dyn Fn(&ClusterView<'_>, Bytes) -> Result<Outcome, Close> + Send + Sync;
type StatefulHandler =
    dyn Fn(&mut LoopState, &RequestContext, Bytes) -> Result<Response, Close> + Send + Sync;

/// The row for a request.
#[inline]
pub(crate) fn find(key: ApiKey, version: i16) -> Result<&'static Api, Close> {
    let found = TABLE.get(key as usize).and_then(Option::as_ref);
    let api = found.ok_or(Close::UnsupportedApi(key))?;
    // A client cannot know our range of ApiVersions before it has asked.
    if api.versions.contains(&version) || key == ApiKey::ApiVersions {
        return Ok(api);
    }
    Err(Close::UnsupportedVersion {
        api: key,
        version,
        min: *api.versions.start(),
        max: *api.versions.end(),
    })
}

/// What ApiVersions lists.
pub fn served_apis() -> Vec<ApiVersion> {
    let listed = TABLE.iter().flatten().map(|api| {
        // librdkafka up to 2.11.0 silently stops compressing unless Produce 0 is listed.
        let is_produce = api.key == ApiKey::Produce;
        ApiVersion::default()
            .with_api_key(api.key as i16)
            .with_min_version(if is_produce { 0 } else { *api.versions.start() })
            .with_max_version(*api.versions.end())
    });
    listed.collect()
}

impl Api {
    /// Serves the connection's first frame, whose body begins at `body_at`.
    #[inline]
    pub(crate) fn handle(
        &self,
        state: &mut LoopState,
        connection: &mut Connection,
        body_at: usize,
    ) -> Result<Served, Close> {
        let (input, output) = connection.socket.buffers();
        let body = &input.frame()?.expect("a whole frame")[body_at..];
        let (context, request_bytes) = (&connection.context, body.len());
        let response = match &self.handler {
            Handler::InPlace(handler) => return handler(state, connection, body_at),
            Handler::Stateful(handler) => handler(state, context, Bytes::copy_from_slice(body))?,
            Handler::Admin(handler) => {
                let outcome = handler(&state.cluster(context), Bytes::copy_from_slice(body))?;
                forward(state, context, outcome, request_bytes)
            }
        };
        match response {
            Response::Now(frame) => output.share(frame),
            Response::Later => connection.pending = Some(Pending::Reply { request_bytes }),
        }
        Ok(Served::Consumed)
    }

    fn raw(key: ApiKey, versions: RangeInclusive<i16>, handler: Handler) -> Self {
        Self {
            key,
            versions,
            handler,
        }
    }

    fn new<R: guard::Api + 'static>(
        versions: RangeInclusive<i16>,
        handler: fn(&mut LoopState, &RequestContext, R) -> Result<Response, Close>,
    ) -> Self {
        let call = move |state: &mut LoopState, context: &RequestContext, body| {
            handler(
                state,
                context,
                decode_request(body, context.header.version)?,
            )
        };
        Self::raw(R::api_key(), versions, Handler::Stateful(Box::new(call)))
    }

    fn admin<R: guard::Api + 'static>(
        versions: RangeInclusive<i16>,
        handler: fn(&ClusterView<'_>, ResponseHeader, R) -> Result<Outcome, Close>,
    ) -> Self {
        let call = move |cluster: &ClusterView<'_>, body| {
            let header = cluster.context.header;
            handler(cluster, header, decode_request(body, header.version)?)
        };
        Self::raw(R::api_key(), versions, Handler::Admin(Box::new(call)))
    }

    fn coordinator<R: guard::Api>(versions: RangeInclusive<i16>) -> Self {
        Self::raw(
            R::api_key(),
            versions,
            Handler::Stateful(Box::new(coordinated::coordinate)),
        )
    }
}

/// Sends the controller its part of an admin request, if it has one.
fn forward(
    state: &mut LoopState,
    context: &RequestContext,
    outcome: Outcome,
    body_bytes: usize,
) -> Response {
    match outcome {
        Outcome::Reply(frame) => Response::Now(frame),
        Outcome::ReplyAndForward(frame, request) => {
            state.forward(ControllerRequest::unanswered(request, body_bytes));
            Response::Now(frame)
        }
        Outcome::Forward {
            request,
            timeout,
            then,
        } => {
            state.forward(ControllerRequest {
                request,
                body_bytes,
                timeout,
                caller: Some((context.clone(), then)),
            });
            Response::Later
        }
    }
}
