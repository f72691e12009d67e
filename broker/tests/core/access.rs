//! ACLs, quotas and the limit of connections for each address, as clients meet them.
//! `tests/oracle/acls.rs` walks every API with a principal who has only the right to act as a node.

use kafka_protocol::ResponseError::{
    ClusterAuthorizationFailed, TopicAuthorizationFailed, TransactionalIdAuthorizationFailed,
};
use kafka_protocol::messages::alter_client_quotas_request::{EntityData, EntryData, OpData};
use kafka_protocol::messages::create_acls_request::AclCreation;
use kafka_protocol::messages::delete_acls_request::DeleteAclsFilter;
use kafka_protocol::messages::offset_for_leader_epoch_request::{
    OffsetForLeaderPartition, OffsetForLeaderTopic,
};
use kafka_protocol::messages::write_txn_markers_request::{
    WritableTxnMarker, WritableTxnMarkerTopic,
};
use kafka_protocol::messages::{
    AlterClientQuotasRequest, ApiVersionsRequest, ConsumerGroupHeartbeatRequest, CreateAclsRequest,
    DeleteAclsRequest, FindCoordinatorRequest, GroupId, InitProducerIdRequest, MetadataRequest,
    OffsetForLeaderEpochRequest, TransactionalId, WriteTxnMarkersRequest,
};

use super::*;

const READ: i8 = 3;
const WRITE: i8 = 4;

fn with_acls() -> Node {
    let authorizer =
        "authorizer.class.name=org.apache.kafka.metadata.authorizer.StandardAuthorizer";
    let mut node = Node::start(
        2,
        &[
            authorizer,
            "super.users=User:admin",
            "offsets.topic.num.partitions=1",
        ],
    );
    node.create_topic(TOPIC, 2, &[]);
    node.create_topic("other", 1, &[]);
    node
}

fn allow(node: &mut Node, user: &str, host: &str, operation: i8) {
    allow_on(node, (2, TOPIC), user, host, operation);
}

fn allow_on(
    node: &mut Node,
    (kind, name): (i8, &'static str),
    user: &str,
    host: &str,
    operation: i8,
) {
    let acl = AclCreation::default()
        .with_resource_type(kind)
        .with_resource_name(name.into())
        .with_resource_pattern_type(3)
        .with_principal(format!("User:{user}").into())
        .with_host(host.to_owned().into())
        .with_operation(operation)
        .with_permission_type(3);
    let (request, mut admin) = (
        CreateAclsRequest::default().with_creations(vec![acl]),
        node.connect_as(Some("admin")),
    );
    assert_eq!(node.call(&mut admin, &request, 3).results[0].error_code, 0);
}

#[test]
fn a_right_holds_for_its_user_its_address_its_topic_and_its_operation_only() {
    let mut node = with_acls();
    allow(&mut node, "alice", "10.0.0.1", WRITE);
    for (ip, user) in [
        ([10, 0, 0, 2], Some("alice")),
        ([10, 0, 0, 1], Some("bob")),
        ([10, 0, 0, 1], None),
    ] {
        let mut client = node.connect_from(ip, user);
        assert_eq!(
            write(&mut node, &mut client, 0, b"x"),
            Err(TopicAuthorizationFailed)
        );
    }
    let mut alice = node.connect_from([10, 0, 0, 1], Some("alice"));
    assert_eq!(write(&mut node, &mut alice, 0, b"x"), Ok(0));
    let request = InitProducerIdRequest::default().with_transactional_id(None);
    assert_eq!(node.call(&mut alice, &request, 4).error_code, 0);

    let listed = node.call(
        &mut alice,
        &MetadataRequest::default().with_topics(None),
        12,
    );
    assert!(
        listed
            .topics
            .iter()
            .map(|it| it.name.clone())
            .eq([Some(topic_name(TOPIC))])
    );
    let read = node.call(&mut alice, &fetch([0], Duration::ZERO), FETCH);
    assert!(
        partitions(&read)
            .map(|it| it.error_code)
            .eq([TopicAuthorizationFailed.code()])
    );
    let request = produce(1, [(0, batch(b"x", None))])
        .with_transactional_id(Some(TransactionalId("a".into())));
    assert_eq!(
        outcome(&node.call(&mut alice, &request, PRODUCE)),
        Err(TransactionalIdAuthorizationFailed)
    );
}

#[test]
fn only_a_node_may_write_markers_or_ask_for_the_epochs_of_any_topic() {
    let mut node = with_acls();
    let mut alice = node.connect_as(Some("alice"));
    let topic = WritableTxnMarkerTopic::default()
        .with_name(topic_name(TOPIC))
        .with_partition_indexes(vec![0]);
    let marker = WritableTxnMarker::default().with_topics(vec![topic]);
    let request = WriteTxnMarkersRequest::default().with_markers(vec![marker]);
    let reply = node.call(&mut alice, &request, 1);
    let code = reply.markers[0].topics[0].partitions[0].error_code;
    assert_eq!(code, ClusterAuthorizationFailed.code());

    let topic = OffsetForLeaderTopic::default()
        .with_topic(topic_name(TOPIC))
        .with_partitions(vec![OffsetForLeaderPartition::default()]);
    let request = OffsetForLeaderEpochRequest::default().with_topics(vec![topic]);
    for version in 2..=4 {
        let reply = node.call(&mut alice, &request, version);
        let code = reply.topics[0].partitions[0].error_code;
        assert_eq!(code, TopicAuthorizationFailed.code());
    }
}

#[test]
fn an_open_fetch_session_stops_giving_records_when_its_right_is_deleted() {
    let mut node = with_acls();
    allow(&mut node, "*", "*", READ);
    let (mut admin, mut reader) = (node.connect_as(Some("admin")), node.connect());
    let opened = node.call(
        &mut reader,
        &fetch(0..2, Duration::ZERO).with_session_epoch(0),
        FETCH,
    );
    assert!(partitions(&opened).all(|it| it.error_code == 0));

    let filter = (DeleteAclsFilter::default().with_resource_type_filter(1))
        .with_resource_name_filter(None)
        .with_pattern_type_filter(1)
        .with_principal_filter(None)
        .with_host_filter(None)
        .with_operation(1)
        .with_permission_type(1);
    node.call(
        &mut admin,
        &DeleteAclsRequest::default().with_filters(vec![filter]),
        3,
    );
    for index in 0..2 {
        write(&mut node, &mut admin, index, b"secret").unwrap();
    }
    let request = (fetch([], Duration::from_secs(1)).with_session_id(opened.session_id))
        .with_session_epoch(1);
    let response = node.call(&mut reader, &request, FETCH);
    assert!(
        partitions(&response)
            .map(|it| it.error_code)
            .eq([TopicAuthorizationFailed.code(); 2])
    );
    assert_eq!(record_bytes(&response), 0);
}

#[test]
fn a_regex_subscription_matches_only_what_its_member_may_see_and_follows_the_acls() {
    let mut node = with_acls();
    allow(&mut node, "alice", "*", READ);
    allow_on(&mut node, (3, "g"), "alice", "*", READ);
    let mut alice = node.connect_as(Some("alice"));
    let find = FindCoordinatorRequest::default().with_key("g".into());
    let mut request = ConsumerGroupHeartbeatRequest::default()
        .with_group_id(GroupId("g".into()))
        .with_member_id("a".into())
        .with_rebalance_timeout_ms(60_000)
        .with_subscribed_topic_regex(Some(".*".into()))
        .with_topic_partitions(Some(Vec::new()));
    let mut assigned_topics = |node: &mut Node| {
        let assignment = (0..100).find_map(|_| {
            node.call(&mut alice, &find, 3);
            node.advance(Duration::from_millis(50));
            let reply = node.call(&mut alice, &request, 1);
            request.member_epoch = request.member_epoch.max(reply.member_epoch);
            reply.assignment
        });
        assignment.unwrap().topic_partitions.len()
    };
    assert_eq!(assigned_topics(&mut node), 1);
    allow_on(&mut node, (2, "other"), "alice", "*", READ);
    assert_eq!(assigned_topics(&mut node), 2);
}

/// Gives each user this rate.
fn set_default_quota(node: &mut Node, key: &'static str, rate: f64) {
    let user = EntityData::default().with_entity_type("user".into());
    let entry =
        (EntryData::default().with_entity(vec![user.with_entity_name(None)])).with_ops(vec![
            OpData::default().with_key(key.into()).with_value(rate),
        ]);
    let (request, mut admin) = (
        AlterClientQuotasRequest::default().with_entries(vec![entry]),
        node.connect(),
    );
    assert_eq!(node.call(&mut admin, &request, 1).entries[0].error_code, 0);
}

#[test]
fn a_user_gets_its_rate_over_all_its_connections_and_loops_and_others_get_theirs() {
    const RATE: usize = 100_000;
    let mut node = Node::start(2, &[]);
    node.create_topic(TOPIC, 2, &[]);
    set_default_quota(&mut node, "producer_byte_rate", RATE as f64);
    set_default_quota(&mut node, "consumer_byte_rate", RATE as f64);
    let request = produce(1, [(0, batch(&[0; RATE / 2], None))]);
    let (began, mut throttles) = (node.now(), Vec::new());
    // Connecting anew gains nothing.
    for _ in 0..20 {
        let mut alice = node.connect_as(Some("alice"));
        throttles.push(node.call(&mut alice, &request, PRODUCE).throttle_time_ms);
    }
    // Ten seconds' worth, less the burst and the last request.
    assert!((8_400..8_700).contains(&(node.now() - began).as_millis()));
    assert!(throttles[0] == 0 && throttles[3..].iter().all(|it| (450..=510).contains(it)));

    let (mut bob, began) = (node.connect_as(Some("bob")), node.now());
    assert_eq!(node.call(&mut bob, &request, PRODUCE).throttle_time_ms, 0);
    let first = node.call(&mut bob, &fetch([0], Duration::ZERO), FETCH);
    assert!((9 * RATE..=10 * RATE).contains(&record_bytes(&first)) && node.now() == began);
    node.call(&mut bob, &fetch([1], Duration::ZERO), FETCH);
    let waited = (node.now() - began).as_millis() as i32;
    assert!(waited > 8_000 && (waited - first.throttle_time_ms).abs() <= 50);
}

#[test]
fn one_address_cannot_take_every_connection() {
    let mut node = Node::start(
        2,
        &[
            "max.connections.per.ip=2",
            "max.connections.per.ip.overrides=10.0.0.3:3",
        ],
    );
    let is_served = |node: &mut Node, last: u8| {
        let mut client = node.connect_from([10, 0, 0, last], None);
        node.send(&client, &ApiVersionsRequest::default(), 0);
        node.try_receive::<ApiVersionsRequest>(&mut client, 0)
            .map(|_| client)
    };
    for (last, limit) in [(1, 2), (2, 2), (3, 3)] {
        let clients: Vec<_> = (0..5).filter_map(|_| is_served(&mut node, last)).collect();
        assert_eq!(clients.len(), limit);
        node.close(&clients[0]);
        node.settle();
        assert!(is_served(&mut node, last).is_some());
    }
}
