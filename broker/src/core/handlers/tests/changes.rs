use acklog_replication::metadata::{
    ConfigChange, ConfigScope, PartitionId, Placement, RefusalKind, TopicRef, TopicSummary,
};
use kafka_protocol::messages::create_partitions_request::CreatePartitionsTopic;
use kafka_protocol::messages::create_topics_request::{
    CreatableReplicaAssignment, CreatableTopic, CreatableTopicConfig,
};
use kafka_protocol::messages::delete_topics_request::DeleteTopicState;
use kafka_protocol::messages::elect_leaders_request::TopicPartitions;
use kafka_protocol::messages::{
    AlterConfigsRequest, CreatePartitionsRequest, CreateTopicsRequest, DeleteTopicsRequest,
    ElectLeadersRequest, IncrementalAlterConfigsRequest, alter_configs_request as whole,
    incremental_alter_configs_request as incremental,
};

use super::*;

fn creatable(name: &str, configs: &[(&str, &str)]) -> CreatableTopic {
    let configs = configs.iter().map(|(name, value)| {
        let entry = CreatableTopicConfig::default().with_name(text(name));
        entry.with_value(Some(text(value)))
    });
    CreatableTopic::default()
        .with_name(topic(name))
        .with_num_partitions(-1)
        .with_replication_factor(-1)
        .with_configs(configs.collect())
}

fn assigned(name: &str, indexes: &[i32]) -> CreatableTopic {
    let assignments = indexes.iter().map(|&index| {
        CreatableReplicaAssignment::default()
            .with_partition_index(index)
            .with_broker_ids(vec![(index + 1).into()])
    });
    creatable(name, &[]).with_assignments(assignments.collect())
}

fn done(name: &str) -> Done {
    let topic = Some(TopicSummary {
        id: TopicId(Uuid::max()),
        name: name.to_owned(),
        partitions: 1,
        replication_factor: 1,
    });
    Done {
        topic,
        quorum: None,
    }
}

#[test]
fn topics_fail_one_by_one_here_or_at_the_controller() {
    let bad = [
        ("cleanup.policy", "compact"),
        ("min.compaction.lag.ms", "9"),
        ("max.compaction.lag.ms", "8"),
    ];
    let request = CreateTopicsRequest::default().with_topics(vec![
        creatable("twice", &[]),
        creatable("good", &[("flush.messages", " 1")]),
        creatable("twice", &[]),
        creatable("b@d", &bad),
        creatable("old", &bad),
        creatable("compacted", &bad),
        assigned("gap", &[0, 2]),
        assigned("counted", &[0]).with_num_partitions(1),
        assigned("manual", &[1, 0]),
    ]);
    for version in versions::<CreateTopicsRequest>() {
        let mut fixture = Fixture::new(&[]);
        fixture.create("old", 1);
        let reply = fixture.forward(&request, version, |_, request| {
            let AdminRequest::CreateTopics { topics, .. } = request else {
                panic!("{request:?}");
            };
            assert_eq!(topics[0].config["flush.messages"], "1");
            let replicas = vec![vec![BrokerId(1)], vec![BrokerId(2)]];
            assert_eq!(topics[1].placement, Placement::Manual(replicas));
            let timeout = RefusalKind::RequestTimedOut.because("No controller.");
            vec![Ok(done("good")), Err(timeout)]
        });
        let errors: Vec<_> = reply.topics.iter().map(|t| t.error_code).collect();
        assert_eq!(errors, [42, 0, 17, 36, 40, 39, 42, 7]);
        let mut configs = reply.topics[1].configs.iter().flatten();
        let shows_override = configs.any(|entry| entry.config_source == 1);
        assert_eq!(shows_override, version >= 5);
    }
}

#[test]
fn a_minimum_above_the_replication_factor_is_created_with_a_warning() {
    let topics = vec![creatable("t", &[("min.insync.replicas", "2")])];
    let request = CreateTopicsRequest::default().with_topics(topics);
    let create = |settings| {
        let mut reply = Fixture::new(settings).forward(&request, 7, |_, _| vec![Ok(done("t"))]);
        reply.topics.remove(0)
    };
    let result = create(&[]);
    assert_eq!(result.error_code, 0);
    let warning = result.error_message.unwrap();
    assert!(warning.contains("min.insync.replicas=2 but replication factor 1"));
    let clamped = create(&["min.insync.replicas.clamp=true"]);
    assert_eq!(clamped.error_message, None);
}

#[test]
fn topics_are_deleted_by_name_or_id_unless_that_is_switched_off() {
    let by_name = DeleteTopicsRequest::default().with_topic_names(vec![topic("t")]);
    let by_id = DeleteTopicState::default().with_topic_id(Uuid::max());
    let by_id = DeleteTopicsRequest::default().with_topics(vec![by_id.with_name(None)]);
    for version in versions::<DeleteTopicsRequest>() {
        let (request, wanted) = match version {
            ..6 => (&by_name, TopicRef::Name("t".to_owned())),
            _ => (&by_id, TopicRef::Id(TopicId(Uuid::max()))),
        };
        let reply = Fixture::new(&[]).forward(request, version, |_, request| {
            let topics = vec![wanted];
            assert_eq!(request, AdminRequest::DeleteTopics { topics });
            vec![Ok(done("t"))]
        });
        assert_eq!(reply.responses[0].name, Some(topic("t")));

        let reply = Fixture::new(&["delete.topic.enable=false"]).ask(request, version);
        let error = if version < 3 { 42 } else { 73 };
        assert_eq!(reply.responses[0].error_code, error);
    }
}

#[test]
fn a_topic_named_by_both_name_and_id_is_not_deleted() {
    let mut fixture = Fixture::new(&[]);
    let id = fixture.create("t", 1).0;
    let item = DeleteTopicState::default();
    let both = [
        item.clone().with_name(Some(topic("t"))),
        item.with_name(None).with_topic_id(id),
    ];
    let reply = fixture.ask(&DeleteTopicsRequest::default().with_topics(both.into()), 6);
    let results: Vec<_> = reply
        .responses
        .iter()
        .map(|r| (r.error_code, r.topic_id))
        .collect();
    assert_eq!(results, [(42, id)]);
}

#[test]
fn partitions_are_added_to_any_topic_but_the_internal_one() {
    let topics = ["t", internal_topics::OFFSETS_TOPIC].map(|name| {
        let topic = CreatePartitionsTopic::default().with_name(topic(name));
        topic.with_count(9).with_assignments(None)
    });
    let request = CreatePartitionsRequest::default().with_topics(topics.into());
    for version in versions::<CreatePartitionsRequest>() {
        let reply = Fixture::new(&[]).forward(&request, version, |_, request| agree(&request));
        let errors: Vec<_> = reply.results.iter().map(|r| r.error_code).collect();
        assert_eq!(errors, [0, 17]);
    }
}

#[test]
fn electing_everywhere_forwards_only_what_could_change() {
    let mut fixture = Fixture::new(&[]);
    let topic = fixture.create("t", 4);
    for index in [1, 3] {
        let id = PartitionId { topic, index };
        let mut partition = fixture.image.partition(id).unwrap().clone();
        partition.leader = Some(BrokerId(2));
        fixture.apply(Record::ChangePartition { id, partition });
    }
    let request = ElectLeadersRequest::default().with_topic_partitions(None);
    for version in versions::<ElectLeadersRequest>() {
        let reply = fixture.forward(&request, version, |_, request| {
            assert_eq!(request.item_count(), 2);
            let overtaken = RefusalKind::ElectionNotNeeded.because("");
            vec![Err(overtaken), Ok(Done::default())]
        });
        let [elected] = &reply.replica_election_results[0].partition_result[..] else {
            panic!("{reply:?}");
        };
        assert_eq!((elected.partition_id, elected.error_code), (3, 0));
    }
}

#[test]
fn a_request_for_more_partitions_than_a_cluster_holds_is_not_answered() {
    let many = TopicPartitions::default().with_partitions(vec![0; 200_001]);
    let request = ElectLeadersRequest::default().with_topic_partitions(Some(vec![many]));
    let outcome = Fixture::new(&[]).send(&request, 2);
    assert!(matches!(outcome, Err(Close::TooMany { .. })));
}

/// What one incremental edit stores, or its error.
fn edit(resource: (i8, &str), name: &str, op: i8, value: &str) -> Result<Option<String>, i16> {
    let entry = incremental::AlterableConfig::default()
        .with_name(text(name))
        .with_config_operation(op)
        .with_value(Some(text(value)));
    let resource = incremental::AlterConfigsResource::default()
        .with_resource_type(resource.0)
        .with_resource_name(text(resource.1))
        .with_configs(vec![entry]);
    let request = IncrementalAlterConfigsRequest::default().with_resources(vec![resource]);
    let outcomes = versions::<IncrementalAlterConfigsRequest>().map(|version| {
        match Fixture::new(&[]).send(&request, version).unwrap() {
            Outcome::Forward {
                request: AdminRequest::AlterConfigs { changes, .. },
                ..
            } => Ok(changes[0].values[0].1.clone()),
            Outcome::Reply(frame) => {
                let reply = read_reply::<IncrementalAlterConfigsRequest>(frame, version);
                Err(reply.responses[0].error_code)
            }
            _ => panic!("neither answered nor forwarded"),
        }
    });
    outcomes
        .reduce(|a, b| if a == b { a } else { Err(-1) })
        .unwrap()
}

#[test]
fn edits_are_checked_before_they_are_forwarded() {
    let (topic, cluster, broker) = ((2, "t"), (4, ""), (4, "1"));
    let stores = |value: &str| Ok(Some(value.to_owned()));
    assert_eq!(edit(topic, "preallocate", 0, "TRUE"), stores("true"));
    assert_eq!(edit(topic, "flush.ms", 1, ""), Ok(None));
    assert_eq!(edit(topic, "flush.ms", 0, "-5"), Err(40));
    assert_eq!(edit(topic, "flush.ms", 2, "5"), Err(40));
    assert_eq!(edit(topic, "flush.ms", 9, "5"), Err(42));
    assert_eq!(edit(topic, "cleanup.policy", 2, "delete"), stores("delete"));
    assert_eq!(
        edit(topic, "cleanup.policy", 2, "compact"),
        stores("delete,compact")
    );
    let throttled = "leader.replication.throttled.replicas";
    assert_eq!(edit(topic, throttled, 2, "0:1, 1:1"), stores("0:1,1:1"));
    assert_eq!(edit(topic, throttled, 0, " * "), stores("*"));
    for bad in ["0", "0:1,*", "0:-1", "a:1", "0:1:2", "0:99999999999"] {
        assert_eq!(edit(topic, throttled, 0, bad), Err(40), "{bad}");
    }
    let rate = "follower.replication.throttled.rate";
    for resource in [broker, cluster] {
        assert_eq!(edit(resource, rate, 0, " 500"), stores("500"));
        assert_eq!(edit(resource, rate, 1, ""), Ok(None));
        assert_eq!(edit(resource, rate, 0, "-1"), Err(42));
        assert_eq!(edit(resource, rate, 2, "5"), Err(40));
    }
    assert_eq!(edit(topic, rate, 0, "500"), Err(40));
    assert_eq!(edit(cluster, "log.retention.ms", 0, "5"), stores("5"));
    assert_eq!(edit(cluster, "retention.ms", 0, "5"), Err(40));
    assert_eq!(edit(cluster, "num.partitions", 0, "5"), Err(42));
    assert_eq!(edit(broker, "min.insync.replicas", 0, "2"), Err(40));
    assert_eq!(
        edit((2, internal_topics::OFFSETS_TOPIC), "retention.ms", 1, ""),
        Err(40)
    );
}

#[test]
fn replacing_the_internal_topics_settings_keeps_its_retention() {
    let resource = whole::AlterConfigsResource::default()
        .with_resource_type(2)
        .with_resource_name(text(internal_topics::OFFSETS_TOPIC));
    let request = AlterConfigsRequest::default().with_resources(vec![resource]);
    for version in versions::<AlterConfigsRequest>() {
        let reply = Fixture::new(&[]).forward(&request, version, |_, request| {
            let AdminRequest::AlterConfigs { changes, .. } = &request else {
                panic!("{request:?}");
            };
            let ConfigChange {
                scope: ConfigScope::Topic(_),
                replace: true,
                values,
            } = &changes[0]
            else {
                panic!("{request:?}");
            };
            assert!(values.contains(&("retention.ms".to_owned(), Some("-1".to_owned()))));
            agree(&request)
        });
        assert_eq!(reply.responses[0].error_code, 0);
    }
}

#[test]
fn the_commit_rule_is_not_sent_to_a_controller_that_may_not_know_it() {
    let mut fixture = Fixture::new(&[]);
    let first_level = acklog_replication::metadata::FeatureLevel::V1;
    fixture.apply(Record::SetFeatureLevel(first_level));
    let topics = vec![creatable("t", &[("commit.rule", "min-isr")])];
    let reply = fixture.ask(&CreateTopicsRequest::default().with_topics(topics), 7);
    let message = reply.topics[0].error_message.as_ref().unwrap();
    assert!(message.contains("commit.rule needs feature level 2"));
}
