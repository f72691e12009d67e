//! CreateTopics, DeleteTopics and CreatePartitions.

use kafka_protocol::messages::create_partitions_request::{
    CreatePartitionsAssignment, CreatePartitionsTopic,
};
use kafka_protocol::messages::create_topics_request::{CreatableReplicaAssignment, CreatableTopic};
use kafka_protocol::messages::delete_topics_request::DeleteTopicState;
use kafka_protocol::messages::*;
use uuid::Uuid;

use super::Cases;
use crate::batches::plain;
use crate::probe::Probe;
use crate::requests::*;

pub(super) fn add(cases: &mut Cases) {
    add_create(cases);
    add_assignments(cases);
    add_delete(cases);
    add_grow(cases);
}

fn add_create(cases: &mut Cases) {
    cases.add_versions(
        "create-topics",
        ApiKey::CreateTopics,
        2..=7,
        |probe, version| {
            let request = create_topics([new_topic(
                probe.topic(),
                2,
                1,
                &[("retention.ms", "86400000")],
            )]);
            probe.ask_with(&request, version, keep_some_settings);
            probe.ask_with(&request, version, keep_some_settings);
            probe.wait_for_partitions(2);
        },
    );
    for (name, partitions, replicas) in [
        ("defaults", -1, -1),
        ("no-partitions", 0, 1),
        ("negative-partitions", -2, 1),
        ("too-many-partitions", 10_001, 1),
        ("no-replicas", 1, 0),
        ("negative-replicas", 1, -2),
        ("too-many-replicas", 1, 3),
        ("no-partitions-and-no-replicas", 0, 0),
        ("no-partitions-and-too-many-replicas", 0, 3),
    ] {
        cases.add(&format!("create-topics-{name}"), move |probe| {
            let topic = new_topic(probe.topic(), partitions, replicas, &[]);
            create(probe, [topic]);
        });
    }
    cases.add("create-topics-invalid-names", |probe| {
        for name in [
            "",
            ".",
            "..",
            "a b",
            "a/b",
            "é",
            &"x".repeat(250),
            "__cluster_metadata",
        ] {
            create(probe, [new_topic(TopicName(text(name)), 1, 1, &[])]);
        }
    });
    cases.add("create-topics-longest-name", |probe| {
        let suffix = "x".repeat(249 - probe.name.len());
        let topic = new_topic(probe.other_topic(&suffix), 1, 1, &[]);
        create(probe, [topic]);
    });
    cases.add("create-topics-dot-and-underscore-collide", |probe| {
        for suffix in [".a", "_a"] {
            let topic = new_topic(probe.other_topic(suffix), 1, 1, &[]);
            create(probe, [topic]);
        }
    });
    cases.add("create-topics-fail-alone", |probe| {
        let topics = [("", 1), ("-twice", 1), ("-twice", 1), ("-bad", 0)]
            .map(|(suffix, count)| new_topic(probe.other_topic(suffix), count, 1, &[]));
        create(probe, topics);
    });
    cases.add("create-topics-existing-and-invalid", |probe| {
        probe.create(1, &[]);
        let topic = new_topic(probe.topic(), 0, 0, &[("no.such.setting", "1")]);
        create(probe, [topic]);
    });
    cases.add("create-topics-bad-setting-and-counts", |probe| {
        let topic = new_topic(probe.topic(), 0, 0, &[("no.such.setting", "1")]);
        create(probe, [topic]);
    });
    cases.add("create-topics-null-setting", |probe| {
        let mut topic = new_topic(probe.topic(), 1, 1, &[("retention.ms", "")]);
        topic.configs[0].value = None;
        create(probe, [topic]);
    });
    cases.add("create-topics-validate-only", |probe| {
        let request = create_topics([new_topic(probe.topic(), 2, 1, &[])]);
        probe.ask_with(
            &request.clone().with_validate_only(true),
            6,
            keep_some_settings,
        );
        probe.ask_with(&request, 6, keep_some_settings);
    });
    cases.add("create-topics-none", |probe| create(probe, []));
}

fn add_assignments(cases: &mut Cases) {
    type Assignment = &'static [(i32, &'static [i32])];
    let assignments: [(&str, i32, Assignment); 8] = [
        ("sound", -1, &[(1, &[1]), (0, &[1])]),
        ("with-counts", 1, &[(0, &[1])]),
        ("unknown-broker", -1, &[(0, &[9])]),
        ("broker-twice", -1, &[(0, &[1, 1])]),
        ("no-brokers", -1, &[(0, &[])]),
        ("partition-twice", -1, &[(0, &[1]), (0, &[1])]),
        ("gap", -1, &[(0, &[1]), (2, &[1])]),
        ("not-from-zero", -1, &[(1, &[1])]),
    ];
    for (name, count, assignment) in assignments {
        cases.add(&format!("create-topics-assignment-{name}"), move |probe| {
            let each = assignment.iter().map(|&(index, ids)| {
                CreatableReplicaAssignment::default()
                    .with_partition_index(index)
                    .with_broker_ids(brokers(ids))
            });
            let topic =
                new_topic(probe.topic(), count, count as i16, &[]).with_assignments(each.collect());
            create(probe, [topic]);
        });
    }
}

fn add_delete(cases: &mut Cases) {
    cases.add_versions(
        "delete-topics",
        ApiKey::DeleteTopics,
        1..=6,
        |probe, version| {
            probe.create(1, &[]);
            let request = match version {
                6 => delete([(Some(probe.topic()), Uuid::nil())]),
                _ => delete([]).with_topic_names(vec![probe.topic()]),
            };
            probe.ask(&request, version);
            let gone = [probe.topic()];
            probe.wait_until_gone(&gone);
            probe.ask(&request, version);
        },
    );
    cases.add("delete-topics-by-id", |probe| {
        probe.create(1, &[]);
        let request = delete([(None, probe.topic_id)]);
        probe.ask(&request, 6);
        let gone = [probe.topic()];
        probe.wait_until_gone(&gone);
        probe.ask(&request, 6);
    });
    cases.add("delete-topics-ambiguous", |probe| {
        probe.create(1, &[]);
        let (name, id, nil) = (Some(probe.topic()), probe.topic_id, Uuid::nil());
        probe.ask(&delete([(name.clone(), id)]), 6);
        probe.ask(&delete([(None, nil)]), 6);
        probe.ask(&delete([(name.clone(), nil), (name.clone(), nil)]), 6);
        probe.ask(&delete([(None, id), (None, id)]), 6);
        probe.ask(&delete([(name, nil), (None, id)]), 6);
    });
    cases.add("delete-topics-invalid-name", |probe| {
        probe.ask(
            &delete([]).with_topic_names(vec![TopicName(text("a/b"))]),
            5,
        );
    });
    cases.add("delete-topics-and-create-again", |probe| {
        for settings in [&[("max.message.bytes", "90")][..], &[]] {
            probe.create(1, settings);
            let request = metadata(&[probe.topic()], false);
            probe.ask(&request, 12);
            probe.produce(plain(probe, 1));
            probe.produce(plain(probe, 9));
            probe.clean_up();
        }
        probe.produce(plain(probe, 1));
    });
}

fn add_grow(cases: &mut Cases) {
    cases.add_versions(
        "create-partitions",
        ApiKey::CreatePartitions,
        0..=3,
        |probe, version| {
            probe.create(1, &[]);
            let request = grow(probe, 2, None);
            probe.ask(&request, version);
            probe.wait_for_partitions(2);
            let request = produce(probe, [(1, plain(probe, 1))]);
            probe.ask(&request, 9);
        },
    );
    type Assignment = Option<&'static [&'static [i32]]>;
    let requests: [(&str, i32, Assignment); 7] = [
        ("same-count", 2, None),
        ("fewer", 1, None),
        ("negative", -1, None),
        ("assigned", 3, Some(&[&[1]])),
        ("assigned-too-few", 4, Some(&[&[1]])),
        ("assigned-to-an-unknown-broker", 3, Some(&[&[9]])),
        ("assigned-to-no-broker", 3, Some(&[&[]])),
    ];
    for (name, count, assignment) in requests {
        cases.add(&format!("create-partitions-{name}"), move |probe| {
            probe.create(2, &[]);
            let request = grow(probe, count, assignment);
            probe.ask(&request, 3);
        });
    }
    cases.add("create-partitions-unknown-topic", |probe| {
        let request = grow(probe, 2, None);
        probe.ask(&request, 3);
    });
    cases.add("create-partitions-topic-twice", |probe| {
        probe.create(1, &[]);
        let mut request = grow(probe, 2, None);
        request.topics.extend_from_within(..);
        probe.ask(&request, 3);
    });
    cases.add("create-partitions-validate-only", |probe| {
        probe.create(1, &[]);
        let request = grow(probe, 2, None);
        probe.ask(&request.clone().with_validate_only(true), 3);
        probe.ask(&request, 3);
    });
}

fn create<const N: usize>(probe: &mut Probe, topics: [CreatableTopic; N]) {
    probe.ask_with(&create_topics(topics), 7, keep_some_settings);
}

/// Kafka has many settings that acklog has no use for.
fn keep_some_settings(reply: &mut CreateTopicsResponse) {
    for configs in reply.topics.iter_mut().flat_map(|topic| &mut topic.configs) {
        configs.retain(|config| ["retention.ms", "segment.bytes"].contains(&config.name.as_str()));
    }
}

fn delete<const N: usize>(topics: [(Option<TopicName>, Uuid); N]) -> DeleteTopicsRequest {
    let topics = topics.map(|(name, id)| {
        DeleteTopicState::default()
            .with_name(name)
            .with_topic_id(id)
    });
    DeleteTopicsRequest::default()
        .with_topics(topics.into())
        .with_timeout_ms(TIMEOUT_MS)
}

fn grow(probe: &mut Probe, count: i32, assignment: Option<&[&[i32]]>) -> CreatePartitionsRequest {
    let one = |ids: &&[i32]| CreatePartitionsAssignment::default().with_broker_ids(brokers(ids));
    let topic = CreatePartitionsTopic::default()
        .with_name(probe.topic())
        .with_count(count)
        .with_assignments(assignment.map(|all| all.iter().map(one).collect()));
    CreatePartitionsRequest::default()
        .with_topics(vec![topic])
        .with_timeout_ms(TIMEOUT_MS)
}

fn brokers(ids: &[i32]) -> Vec<BrokerId> {
    ids.iter().map(|&id| BrokerId(id)).collect()
}
