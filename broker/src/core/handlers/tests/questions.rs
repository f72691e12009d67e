use acklog_replication::metadata::{PartitionId, Placement, RefusalKind};
use kafka_protocol::messages::describe_configs_request::DescribeConfigsResource;
use kafka_protocol::messages::describe_log_dirs_request::DescribableLogDirTopic;
use kafka_protocol::messages::describe_topic_partitions_request::{Cursor, TopicRequest};
use kafka_protocol::messages::metadata_request::MetadataRequestTopic;
use kafka_protocol::messages::{
    ApiVersionsRequest, DescribeClusterRequest, DescribeConfigsRequest, DescribeLogDirsRequest,
    DescribeTopicPartitionsRequest, FindCoordinatorRequest, ListPartitionReassignmentsRequest,
    MetadataRequest,
};

use super::*;
use crate::core::handlers::log_dirs;

fn metadata_of(names: &[&str]) -> MetadataRequest {
    let named = |name: &&str| MetadataRequestTopic::default().with_name(Some(topic(name)));
    MetadataRequest::default().with_topics(Some(names.iter().map(named).collect()))
}

fn find(key: &str, version: i16) -> FindCoordinatorRequest {
    match version {
        ..4 => FindCoordinatorRequest::default().with_key(text(key)),
        _ => FindCoordinatorRequest::default().with_coordinator_keys(vec![text(key)]),
    }
}

/// Broker 1 is gone, and only it had all of partition 0.
fn lose_leader(fixture: &mut Fixture, topic: TopicId) {
    let id = PartitionId { topic, index: 0 };
    let partition = Partition {
        leader: None,
        isr: Vec::new(),
        elr: vec![BrokerId(1)],
        last_known_leader: Some(BrokerId(1)),
        ..fixture.image.partition(id).unwrap().clone()
    };
    fixture.apply(Record::ChangePartition { id, partition });
    fixture.set_state(1, BrokerState::Fenced);
}

#[test]
fn advertised_ranges_hold_the_versions_that_old_clients_look_for() {
    use ApiKey::*;
    #[rustfmt::skip]
    let needed = [
        (Produce, 0), (Produce, 7), (Fetch, 4), (Fetch, 10), (ListOffsets, 1), (Metadata, 1),
        (InitProducerId, 0), (FindCoordinator, 0), (OffsetFetch, 1), (OffsetCommit, 2),
        (JoinGroup, 0), (SyncGroup, 0), (Heartbeat, 0), (LeaveGroup, 0), (OffsetForLeaderEpoch, 2),
    ];
    let request = ApiVersionsRequest::default()
        .with_client_software_name("a-client".into())
        .with_client_software_version("1.0".into());
    for version in versions::<ApiVersionsRequest>() {
        let reply = Fixture::new(&[]).ask(&request, version);
        for (key, wanted) in needed {
            let api = reply.api_keys.iter().find(|api| api.api_key == key as i16);
            assert!(api.is_some_and(|api| (api.min_version..=api.max_version).contains(&wanted)));
        }
    }
    assert!(matches!(
        super::find(Produce, 2),
        Err(Close::UnsupportedVersion { min: 3, .. })
    ));
    assert!(super::find(ShareFetch, 1).is_err());
}

#[test]
fn api_versions_from_the_future_is_answered_in_version_0() {
    let header = ResponseHeader {
        api_key: ApiKey::ApiVersions,
        version: 99,
        correlation_id: 1,
    };
    let body = Bytes::from_static(b"\xff\xff");
    let outcome = Fixture::new(&[]).send_body(header, body);
    let Ok(Outcome::Reply(frame)) = outcome else {
        panic!("no reply");
    };
    let reply = read_reply::<ApiVersionsRequest>(frame, 0);
    assert_eq!((reply.error_code, reply.api_keys[0].max_version), (35, 4));
}

#[test]
fn metadata_names_the_listener_that_was_asked_in_every_version() {
    let mut fixture = Fixture::new(&["auto.create.topics.enable=false"]);
    fixture.create("t", 2);
    fixture.listener = "INTERNAL";
    for version in versions::<MetadataRequest>() {
        let reply = fixture.ask(&metadata_of(&["t", "missing", "b@d", "t"]), version);
        let ports: Vec<_> = reply.brokers.iter().map(|broker| broker.port).collect();
        assert_eq!(ports, [8001, 8002, 8003]);
        let errors: Vec<_> = reply.topics.iter().map(|t| t.error_code).collect();
        assert_eq!(errors, [0, 3, 17]);
        assert_eq!(reply.topics[0].partitions[1].leader_id.0, 1);

        let listed = fixture.ask(&metadata_of(&[]), version).topics.len();
        assert_eq!(listed, usize::from(version == 0));
    }
}

#[test]
fn metadata_shows_a_leaderless_partition_and_hides_its_broker() {
    let mut fixture = Fixture::new(&[]);
    let id = fixture.create("t", 1);
    lose_leader(&mut fixture, id);
    let reply = fixture.ask(&MetadataRequest::default().with_topics(None), 12);
    assert_eq!((reply.brokers.len(), reply.controller_id.0), (2, 2));
    let partition = &reply.topics[0].partitions[0];
    assert_eq!((partition.error_code, partition.leader_id.0), (5, -1));
    assert_eq!(partition.replica_nodes.len(), 3);
    assert_eq!(partition.offline_replicas, [1]);
}

#[test]
fn metadata_finds_topics_by_id() {
    let mut fixture = Fixture::new(&[]);
    let ids = [fixture.create("t", 1).0, Uuid::max()];
    let by_id = ids.map(|id| MetadataRequestTopic::default().with_topic_id(id));
    let request = MetadataRequest::default().with_topics(Some(by_id.into()));
    let reply = fixture.ask(&request, 12);
    assert_eq!(reply.topics[0].name, Some(topic("t")));
    assert_eq!(reply.topics[1].error_code, 100);
}

#[test]
fn metadata_describes_a_topic_once_whatever_names_come_with_its_id() {
    let mut fixture = Fixture::new(&[]);
    let id = fixture.create("t", 1);
    let mut request = metadata_of(&["a", "b"]);
    (request.topics.iter_mut().flatten()).for_each(|topic| topic.topic_id = id.0);
    assert_eq!(fixture.ask(&request, 12).topics.len(), 1);
}

#[test]
fn auto_creation_needs_the_clients_consent_and_uses_the_defaults() {
    let fixture = Fixture::new(&["num.partitions=5", "default.replication.factor=2"]);
    let request = metadata_of(&["new", "b@d"]);
    let Ok(Outcome::ReplyAndForward(frame, AdminRequest::CreateTopics { topics, .. })) =
        fixture.send(&request, 1)
    else {
        panic!("nothing is created");
    };
    let reply = read_reply::<MetadataRequest>(frame, 1);
    assert_eq!(reply.topics[0].error_code, 3);
    let placement = Placement::Even {
        partitions: 5,
        replication_factor: 2,
    };
    assert_eq!((topics.len(), &topics[0].placement), (1, &placement));
    let reply = fixture.ask(&request.with_allow_auto_topic_creation(false), 4);
    assert_eq!(reply.topics[0].error_code, 3);
}

#[test]
fn describe_cluster_lists_fenced_brokers_only_on_request() {
    let mut fixture = Fixture::new(&[]);
    fixture.set_state(3, BrokerState::Fenced);
    let request = DescribeClusterRequest::default();
    for version in versions::<DescribeClusterRequest>() {
        let reply = fixture.ask(&request, version);
        assert_eq!((reply.brokers.len(), reply.cluster_id.len()), (2, 22));
    }
    let reply = fixture.ask(&request.clone().with_include_fenced_brokers(true), 2);
    assert!(reply.brokers[2].is_fenced);
    assert_eq!(
        fixture.ask(&request.with_endpoint_type(2), 1).error_code,
        114
    );
}

#[test]
fn pages_of_any_size_cover_every_partition_once() {
    let mut fixture = Fixture::new(&[]);
    fixture.create("b", 2);
    fixture.create("a", 3);
    for limit in 0..7 {
        let mut request = DescribeTopicPartitionsRequest::default();
        request.response_partition_limit = limit;
        let mut seen = Vec::new();
        loop {
            let reply = fixture.ask(&request, 0);
            for topic in reply.topics {
                let name = topic.name.unwrap().0;
                let indexes = topic.partitions.iter().map(|p| p.partition_index);
                seen.extend(indexes.map(|index| format!("{name}{index}")));
            }
            let Some(next) = reply.next_cursor else { break };
            let cursor = Cursor::default().with_topic_name(next.topic_name);
            request.cursor = Some(cursor.with_partition_index(next.partition_index));
        }
        assert_eq!(seen, ["a0", "a1", "a2", "b0", "b1"], "limit {limit}");
    }
}

#[test]
fn describe_topic_partitions_shows_the_elr() {
    let mut fixture = Fixture::new(&[]);
    let id = fixture.create("t", 1);
    lose_leader(&mut fixture, id);
    let topics = ["t", "u"].map(|name| TopicRequest::default().with_name(topic(name)));
    let request = DescribeTopicPartitionsRequest::default().with_topics(topics.into());
    let reply = fixture.ask(&request, 0);
    let partition = &reply.topics[0].partitions[0];
    assert_eq!(partition.eligible_leader_replicas, Some(vec![1.into()]));
    assert_eq!(partition.last_known_elr, Some(vec![1.into()]));
    assert_eq!(reply.topics[1].error_code, 3);
    let moves = fixture.ask(&ListPartitionReassignmentsRequest::default(), 0);
    assert_eq!((moves.error_code, moves.topics.len()), (0, 0));
}

#[test]
fn log_dirs_give_the_sizes_of_the_replicas_asked_for() {
    let mut fixture = Fixture::new(&[]);
    fixture.create("t", 3);
    let one = DescribableLogDirTopic::default().with_topic(topic("t"));
    let one = Some(vec![one.with_partitions(vec![2, 9])]);
    for version in versions::<DescribeLogDirsRequest>() {
        for (topics, count) in [(None, 3), (one.clone(), 1)] {
            let request = DescribeLogDirsRequest::default().with_topics(topics);
            let sizes = fixture
                .image
                .partitions()
                .map(|(id, _)| (id, 100))
                .collect();
            let header = on_the_wire(&request, version).0.response();
            let frame = fixture.with_view(header, |cluster| {
                log_dirs::describe(cluster, &request, sizes, None)
            });
            let reply = read_reply::<DescribeLogDirsRequest>(frame.unwrap(), version);
            let partitions = &reply.results[0].topics[0].partitions;
            assert_eq!(
                (partitions.len(), partitions[0].partition_size),
                (count, 100)
            );
        }
    }
}

/// The value and source of one setting, or the resource's error.
fn setting(fixture: &Fixture, kind: i8, name: &str, key: &str) -> Result<(String, i8), i16> {
    let resource = DescribeConfigsResource::default()
        .with_resource_type(kind)
        .with_resource_name(text(name))
        .with_configuration_keys(Some(vec![text(key)]));
    let request = DescribeConfigsRequest::default().with_resources(vec![resource]);
    let answers = versions::<DescribeConfigsRequest>().map(|version| {
        let result = fixture.ask(&request, version).results.remove(0);
        match &result.configs[..] {
            [entry] => Ok((
                entry.value.as_deref().unwrap().to_owned(),
                entry.config_source,
            )),
            _ => Err(result.error_code),
        }
    });
    answers
        .reduce(|a, b| if a == b { a } else { Err(-1) })
        .unwrap()
}

#[test]
fn described_settings_carry_their_source() {
    let mut fixture = Fixture::new(&["log.retention.hours=1", "num.partitions=4"]);
    let topic = fixture.create("t", 1);
    let one = |name: &str, value: &str| [(name.to_owned(), value.to_owned())].into();
    let config = one("flush.ms", "5");
    fixture.apply(Record::SetTopicConfig { topic, config });
    fixture.apply(Record::SetClusterConfig(one("message.max.bytes", "99")));
    let is = |value: &str, source| Ok((value.to_owned(), source));
    assert_eq!(setting(&fixture, 2, "t", "flush.ms"), is("5", 1));
    assert_eq!(setting(&fixture, 2, "t", "max.message.bytes"), is("99", 3));
    assert_eq!(setting(&fixture, 2, "t", "retention.ms"), is("3600000", 4));
    assert_eq!(setting(&fixture, 2, "t", "min.insync.replicas"), is("1", 5));
    assert_eq!(setting(&fixture, 4, "1", "log.retention.hours"), is("1", 4));
    assert_eq!(setting(&fixture, 4, "1", "num.partitions"), is("4", 4));
    assert_eq!(setting(&fixture, 4, "", "message.max.bytes"), is("99", 3));
    assert_eq!(setting(&fixture, 4, "", "log.retention.ms"), Err(0));
    assert_eq!(setting(&fixture, 4, "2", "num.partitions"), Err(42));
    assert_eq!(setting(&fixture, 2, "u", "flush.ms"), Err(3));

    fixture.register(2, &["min.insync.replicas=2"]);
    assert_eq!(setting(&fixture, 2, "t", "min.insync.replicas"), is("2", 4));
}

#[test]
fn a_resource_that_is_named_again_is_described_once() {
    let resource = DescribeConfigsResource::default()
        .with_resource_type(4)
        .with_resource_name(text("1"));
    let request = DescribeConfigsRequest::default().with_resources(vec![resource; 2_000]);
    assert_eq!(Fixture::new(&[]).ask(&request, 4).results.len(), 1);
}

#[test]
fn resources_past_the_limit_get_an_error_of_their_own() {
    let resource = |number| {
        DescribeConfigsResource::default()
            .with_resource_type(2)
            .with_resource_name(format!("t{number}").into())
    };
    let request =
        DescribeConfigsRequest::default().with_resources((0..=10_000).map(resource).collect());
    let results = Fixture::new(&[]).ask(&request, 4).results;
    assert_eq!(
        (results[9_999].error_code, results[10_000].error_code),
        (3, 42)
    );
}

#[test]
fn the_first_find_coordinator_creates_the_topic_and_succeeds() {
    for version in versions::<FindCoordinatorRequest>() {
        let reply = Fixture::new(&[]).forward(&find("g", version), version, |fixture, request| {
            let AdminRequest::CreateTopics { topics, .. } = &request else {
                panic!("{request:?}");
            };
            let placement = Placement::Even {
                partitions: 4,
                replication_factor: 3,
            };
            assert_eq!(topics[0].placement, placement);
            assert_eq!(topics[0].config["retention.ms"], "-1");
            fixture.create(&topics[0].name, 4);
            agree(&request)
        });
        let port = reply.coordinators.first().map_or(reply.port, |c| c.port);
        assert_eq!(port, 9001);
    }
}

#[test]
fn find_coordinator_says_why_there_is_none() {
    let mut fixture = Fixture::new(&[]);
    let refuse = |_: &mut _, _| {
        vec![Err(
            RefusalKind::InvalidReplicationFactor.because("Too few.")
        )]
    };
    let reply = fixture.forward(&find("g", 2), 2, refuse);
    assert_eq!(reply.error_code, 15);
    assert!(reply.error_message.unwrap().ends_with("Too few."));

    fixture.apply(Record::SetFeatureLevel(
        acklog_replication::metadata::FeatureLevel::V1,
    ));
    let reply = fixture.ask(&find("txn", 2).with_key_type(1), 2);
    assert!(reply.error_message.unwrap().contains("feature level 2"));

    let id = fixture.create(internal_topics::OFFSETS_TOPIC, 1);
    lose_leader(&mut fixture, id);
    assert_eq!(fixture.ask(&find("g", 0), 0).error_code, 15);
}

#[test]
fn groups_fall_on_the_same_partitions_as_in_kafka() {
    let mut fixture = Fixture::new(&[]);
    fixture.create(internal_topics::OFFSETS_TOPIC, 50);
    let partition = |group| {
        internal_topics::partition_for(&fixture.image, internal_topics::OFFSETS_TOPIC, group)
    };
    // Java hashes these to 99162322 and to its lowest integer.
    assert_eq!(partition("hello"), Some(22));
    assert_eq!(partition("polygenelubricants"), Some(0));
}
