//! The one table of the APIs that a broker serves. Adding an API is a handler and a row here.

use std::ops::RangeInclusive;
use std::sync::LazyLock;

use acklog_protocol::guard::{self, decode_request};
use acklog_protocol::wire::ResponseHeader;
use acklog_replication::metadata::Operation;
use bytes::Bytes;
use kafka_protocol::messages::api_versions_response::ApiVersion;
use kafka_protocol::messages::*;

use super::close::Close;
use super::cluster_view::ClusterView;
use super::connection::{Connection, Pending};
use super::context::RequestContext;
use super::forward::Outcome;
use super::handlers::{
    acls, api_versions, cluster, configs, coordinated, delete_records, elections, fetch,
    find_coordinator, leader_epochs, list_offsets, log_dirs, metadata, partitions, produce, quorum,
    quotas, reassignments, sasl, scram_users, topics,
};
use super::security::rights;
use super::security::rights::verdict::{Checked, ReplyPatch, Rule, anybody};
use super::state::{LoopState, Response, Served};

/// The low ends of the ranges matter. librdkafka switches features off unless a range holds the
/// exact old version that introduced them, and kafka-go sends old versions whatever is advertised.
#[rustfmt::skip]
fn rows() -> Vec<Api> {
    use Right::OnEachTopic;
    use Handler::{Admin, InPlace, Stateful};
    vec![
        Api::raw(ApiKey::Produce, 3..=13, OnEachTopic(Operation::Write), InPlace(produce::produce)),
        Api::raw(ApiKey::Fetch, 4..=16, OnEachTopic(Operation::Read), InPlace(fetch::fetch)),
        Api::new(1..=7, rights::topics::list_offsets, list_offsets::list_offsets),
        Api::admin(0..=13, rights::topics::metadata, metadata::metadata),
        Api::coordinator::<OffsetCommitRequest>(2..=9, rights::groups::commit_offsets),
        Api::coordinator::<OffsetFetchRequest>(1..=9, rights::groups::fetch_offsets),
        Api::admin(0..=6, rights::groups::find_coordinator, find_coordinator::find_coordinator),
        Api::coordinator::<JoinGroupRequest>(0..=9, rights::groups::join),
        Api::coordinator::<HeartbeatRequest>(0..=4, rights::groups::heartbeat),
        Api::coordinator::<LeaveGroupRequest>(0..=5, rights::groups::leave),
        Api::coordinator::<SyncGroupRequest>(0..=5, rights::groups::sync),
        Api::coordinator::<DescribeGroupsRequest>(0..=6, rights::groups::describe),
        Api::coordinator::<ListGroupsRequest>(0..=5, rights::groups::list),
        Api::admin(0..=1, anybody, sasl::handshake),
        Api::raw(ApiKey::ApiVersions, api_versions::VERSIONS, Right::None, Admin(Box::new(|cluster, body| {
            api_versions::api_versions(cluster, body, served_apis()).map(Outcome::Reply)
        }))),
        Api::admin(2..=7, rights::topics::create, topics::create_topics),
        Api::admin(1..=6, rights::topics::delete, topics::delete_topics),
        Api::new(0..=2, rights::topics::delete_records, delete_records::delete_records),
        Api::raw(ApiKey::InitProducerId, 0..=5, Right::by(rights::transactions::init_producer_id),
            Stateful(Box::new(coordinated::init_producer_id))),
        Api::new(2..=4, rights::topics::leader_epochs, leader_epochs::offset_for_leader_epoch),
        Api::coordinator::<AddPartitionsToTxnRequest>(0..=3, rights::transactions::add_partitions),
        Api::coordinator::<AddOffsetsToTxnRequest>(0..=4, rights::transactions::add_offsets),
        Api::coordinator::<EndTxnRequest>(0..=5, rights::transactions::end),
        Api::coordinator::<WriteTxnMarkersRequest>(1..=1, rights::transactions::write_markers),
        Api::coordinator::<TxnOffsetCommitRequest>(0..=5, rights::transactions::commit_offsets),
        Api::admin(1..=3, rights::cluster::describe_acls, acls::describe_acls),
        Api::admin(1..=3, rights::cluster::create_acls, acls::create_acls),
        Api::admin(1..=3, rights::cluster::delete_acls, acls::delete_acls),
        Api::admin(1..=4, rights::cluster::describe_configs, configs::describe_configs),
        Api::admin(0..=2, rights::cluster::alter_configs, configs::alter_configs),
        Api::admin(1..=2, rights::cluster::alter_log_dirs, log_dirs::alter_replica_log_dirs),
        Api::new(1..=4, rights::cluster::describe_log_dirs, log_dirs::describe_log_dirs),
        Api::admin(0..=2, anybody, sasl::authenticate),
        Api::admin(0..=3, rights::topics::create_partitions, topics::create_partitions),
        Api::coordinator::<DeleteGroupsRequest>(0..=2, rights::groups::delete),
        Api::admin(0..=2, rights::cluster::elect_leaders, elections::elect_leaders),
        Api::admin(0..=1, rights::cluster::alter_configs_incrementally, configs::incremental_alter_configs),
        Api::admin(0..=1, rights::cluster::alter_reassignments, reassignments::alter_reassignments),
        Api::admin(0..=0, rights::cluster::list_reassignments, reassignments::list_reassignments),
        Api::coordinator::<OffsetDeleteRequest>(0..=0, rights::groups::delete_offsets),
        Api::admin(0..=1, rights::cluster::describe_quotas, quotas::describe_quotas),
        Api::admin(0..=1, rights::cluster::alter_quotas, quotas::alter_quotas),
        Api::admin(0..=0, rights::cluster::describe_users, scram_users::describe_users),
        Api::admin(0..=0, rights::cluster::alter_users, scram_users::alter_users),
        Api::new(0..=2, rights::cluster::describe_quorum, quorum::describe_quorum),
        Api::admin(0..=2, rights::cluster::describe, cluster::describe_cluster),
        Api::coordinator::<DescribeProducersRequest>(0..=0, rights::topics::describe_producers),
        Api::admin(0..=0, rights::cluster::unregister_broker, cluster::unregister_broker),
        Api::coordinator::<DescribeTransactionsRequest>(0..=0, rights::transactions::describe),
        Api::coordinator::<ListTransactionsRequest>(0..=2, rights::transactions::list),
        Api::coordinator::<ConsumerGroupHeartbeatRequest>(0..=1, rights::groups::consumer_heartbeat),
        Api::coordinator::<ConsumerGroupDescribeRequest>(0..=1, rights::groups::describe_consumers),
        Api::admin(0..=0, rights::topics::describe_partitions, partitions::describe_topic_partitions),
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
    right: Right,
    pub(crate) handler: Handler,
}

/// What a principal needs for a request, where ACLs are checked. No row can do without one.
enum Right {
    None,
    /// For a request that is read in place. Its parser cannot find a topic without this right.
    OnEachTopic(Operation),
    ByRule(Box<Check>),
}

type Check = dyn Fn(&ClusterView<'_>, Bytes) -> Result<Checked, Close> + Send + Sync;

impl Right {
    fn by<R: guard::Api + 'static>(rule: Rule<R>) -> Self {
        Self::ByRule(Box::new(move |cluster, body| {
            Checked::by(rule, cluster, body)
        }))
    }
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
        if let (&Right::OnEachTopic(right), Handler::InPlace(handler)) =
            (&self.right, &self.handler)
        {
            connection.context.topic_right = right;
            return handler(state, connection, body_at);
        }
        let (input, output) = connection.socket.buffers();
        let body = Bytes::copy_from_slice(&input.frame()?.expect("a whole frame")[body_at..]);
        let (context, request_bytes) = (&connection.context, body.len());
        let checked = match &self.right {
            Right::None => Checked::Granted(body, None),
            Right::ByRule(check) => check(&state.cluster(context), body)?,
            Right::OnEachTopic(_) => unreachable!("only a parser in place can check that"),
        };
        let (response, amendment) = match (checked, &self.handler) {
            (Checked::Denied(frame), _) => (Response::Now(frame), None),
            (Checked::Granted(body, then), Handler::Stateful(handler)) => {
                (handler(state, context, body)?, then)
            }
            (Checked::Granted(body, then), Handler::Admin(handler)) => {
                let outcome = handler(&state.cluster(context), body)?;
                (state.carry_out(context, outcome, request_bytes), then)
            }
            (_, Handler::InPlace(_)) => unreachable!("it has a right on each topic"),
        };
        match response {
            Response::Now(frame) => output.share(ReplyPatch::apply(
                amendment,
                &state.cluster(context),
                frame,
            )?),
            Response::Later => {
                connection.pending = Some(Pending::Reply {
                    request_bytes,
                    amendment,
                })
            }
        }
        Ok(Served::Consumed)
    }

    fn raw(key: ApiKey, versions: RangeInclusive<i16>, right: Right, handler: Handler) -> Self {
        Self {
            key,
            versions,
            right,
            handler,
        }
    }

    fn new<R: guard::Api + 'static>(
        versions: RangeInclusive<i16>,
        rule: Rule<R>,
        handler: fn(&mut LoopState, &RequestContext, R) -> Result<Response, Close>,
    ) -> Self {
        let call = move |state: &mut LoopState, context: &RequestContext, body| {
            handler(
                state,
                context,
                decode_request(body, context.header.version)?,
            )
        };
        Self::raw(
            R::api_key(),
            versions,
            Right::by(rule),
            Handler::Stateful(Box::new(call)),
        )
    }

    fn admin<R: guard::Api + 'static>(
        versions: RangeInclusive<i16>,
        rule: Rule<R>,
        handler: fn(&ClusterView<'_>, ResponseHeader, R) -> Result<Outcome, Close>,
    ) -> Self {
        let call = move |cluster: &ClusterView<'_>, body| {
            let header = cluster.context.header;
            handler(cluster, header, decode_request(body, header.version)?)
        };
        Self::raw(
            R::api_key(),
            versions,
            Right::by(rule),
            Handler::Admin(Box::new(call)),
        )
    }

    fn coordinator<R: guard::Api + 'static>(versions: RangeInclusive<i16>, rule: Rule<R>) -> Self {
        Self::raw(
            R::api_key(),
            versions,
            Right::by(rule),
            Handler::Stateful(Box::new(coordinated::coordinate)),
        )
    }
}
