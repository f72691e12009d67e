//! Metadata, and the other APIs that describe a cluster or move its leaders.

use kafka_protocol::messages::describe_log_dirs_request::DescribableLogDirTopic;
use kafka_protocol::messages::describe_topic_partitions_request::{Cursor, TopicRequest};
use kafka_protocol::messages::elect_leaders_request::TopicPartitions;
use kafka_protocol::messages::metadata_request::MetadataRequestTopic;
use kafka_protocol::messages::*;
use uuid::Uuid;

use super::Cases;
use crate::batches::sized;
use crate::probe::Probe;
use crate::requests::*;

pub(super) fn add(cases: &mut Cases) {
    add_metadata(cases);
    add_descriptions(cases);
    add_elections(cases);
}

fn add_metadata(cases: &mut Cases) {
    cases.add_alone("metadata-all-topics-or-none", |probe| {
        probe.create(1, &[]);
        probe.ask(&metadata(&[], true), 0);
        probe.ask(&metadata(&[], true), 1);
        probe.ask(&metadata(&[], true).with_topics(None), 1);
        probe.ask(&metadata(&[], true).with_topics(None), 12);
    });
    cases.add_versions("metadata", ApiKey::Metadata, 0..=13, |probe, version| {
        probe.create(2, &[]);
        let request = metadata(&[probe.topic()], true);
        probe.ask(&request, version);
    });
    for (name, topic) in [
        ("slash", "a/b".to_owned()),
        ("empty", String::new()),
        ("dot", ".".to_owned()),
        ("long", "x".repeat(250)),
    ] {
        cases.add(&format!("metadata-invalid-name-{name}"), move |probe| {
            for may_create in [false, true] {
                probe.ask(&metadata(&[TopicName(text(&topic))], may_create), 12);
            }
        });
    }
    cases.add("metadata-topic-twice", |probe| {
        probe.create(1, &[]);
        let request = metadata(
            &[probe.topic(), probe.topic(), probe.other_topic("-missing")],
            false,
        );
        probe.ask(&request, 12);
    });
    for version in [1, 12] {
        cases.add(
            &format!("metadata-creates-the-topic-v{version:02}"),
            move |probe| {
                let request = metadata(&[probe.topic()], true);
                probe.ask(&request, version);
                probe.wait_for_partitions(1);
                probe.ask(&request, version);
            },
        );
    }
    for version in [10, 12] {
        cases.add(&format!("metadata-by-id-v{version}"), move |probe| {
            probe.create(1, &[]);
            for id in [probe.topic_id, Uuid::from_u128(0x5151)] {
                let topic = MetadataRequestTopic::default()
                    .with_name(None)
                    .with_topic_id(id);
                probe.ask(
                    &metadata(&[], false).with_topics(Some(vec![topic])),
                    version,
                );
            }
        });
    }
    cases.add("metadata-authorized-operations", |probe| {
        probe.create(1, &[]);
        let request = metadata(&[probe.topic()], false)
            .with_include_topic_authorized_operations(true)
            .with_include_cluster_authorized_operations(true);
        probe.ask(&request, 9);
    });
    cases.add("metadata-internal-topic", |probe| {
        super::groups::wait_for_coordinator(probe);
        probe.ask(
            &metadata(&[TopicName(text("__consumer_offsets"))], false),
            12,
        );
    });
}

fn add_descriptions(cases: &mut Cases) {
    cases.add_versions(
        "describe-cluster",
        ApiKey::DescribeCluster,
        0..=2,
        |probe, version| {
            probe.ask(&DescribeClusterRequest::default(), version);
        },
    );
    cases.add("describe-cluster-other-endpoints", |probe| {
        for endpoint_type in [2, 9] {
            probe.ask(
                &DescribeClusterRequest::default().with_endpoint_type(endpoint_type),
                1,
            );
        }
    });
    cases.add("describe-cluster-authorized-operations", |probe| {
        probe.ask(
            &DescribeClusterRequest::default().with_include_cluster_authorized_operations(true),
            1,
        );
    });

    cases.add_versions(
        "describe-quorum",
        ApiKey::DescribeQuorum,
        0..=2,
        |probe, version| {
            // Each broker counts the entries of its metadata log, and its elections, in its own way.
            probe.ask_with(&describe_quorum(METADATA_TOPIC, 0), version, |reply| {
                for partition in reply.topics.iter_mut().flat_map(|it| &mut it.partitions) {
                    let ends =
                        (partition.current_voters.iter_mut()).map(|it| &mut it.log_end_offset);
                    ends.chain([&mut partition.high_watermark])
                        .for_each(|it| *it = it.signum());
                    partition.leader_epoch = partition.leader_epoch.signum();
                }
            });
            probe.ask(&describe_quorum(METADATA_TOPIC, 1), version);
            probe.ask(&describe_quorum("other", 0), version);
        },
    );

    cases.add("describe-partitions", |probe| {
        probe.create(2, &[]);
        let request = describe_partitions([
            probe.topic(),
            probe.other_topic("-missing"),
            TopicName(text("a/b")),
        ]);
        probe.ask(&request, 0);
    });
    cases.add_alone("describe-partitions-of-all-topics", |probe| {
        probe.create(1, &[]);
        probe.ask(&describe_partitions([]), 0);
    });
    cases.add("describe-partitions-in-pages", |probe| {
        probe.create(3, &[]);
        let mut request = describe_partitions([probe.topic()]).with_response_partition_limit(2);
        probe.ask(&request, 0);
        for (suffix, index) in [("", 2), ("", 7), ("", -1), ("-other", 0)] {
            request.cursor = Some(
                Cursor::default()
                    .with_topic_name(probe.other_topic(suffix))
                    .with_partition_index(index),
            );
            probe.ask(&request, 0);
        }
    });

    cases.add_versions(
        "describe-log-dirs",
        ApiKey::DescribeLogDirs,
        1..=4,
        |probe, version| {
            probe.create(2, &[]);
            probe.store(0, sized(probe, 500));
            let topic = DescribableLogDirTopic::default()
                .with_topic(probe.topic())
                .with_partitions(vec![0, 1, 9]);
            probe.ask(
                &DescribeLogDirsRequest::default().with_topics(Some(vec![topic])),
                version,
            );
        },
    );
    cases.add_alone("describe-log-dirs-all-or-none", |probe| {
        probe.create(1, &[]);
        probe.ask(&DescribeLogDirsRequest::default().with_topics(None), 4);
        probe.ask(
            &DescribeLogDirsRequest::default().with_topics(Some(Vec::new())),
            4,
        );
    });
    cases.add("list-reassignments", |probe| {
        probe.ask(
            &ListPartitionReassignmentsRequest::default().with_topics(None),
            0,
        );
    });
}

fn add_elections(cases: &mut Cases) {
    cases.add_versions(
        "elect-leaders",
        ApiKey::ElectLeaders,
        0..=2,
        |probe, version| {
            probe.create(1, &[]);
            let request = elect(probe);
            probe.ask(&request, version);
        },
    );
    for (name, election_type) in [("unclean", 1), ("unknown-type", 7)] {
        cases.add(&format!("elect-leaders-{name}"), move |probe| {
            probe.create(1, &[]);
            let request = elect(probe).with_election_type(election_type);
            probe.ask(&request, 2);
        });
    }
    cases.add("elect-leaders-unknown-topic", |probe| {
        let request = elect(probe);
        probe.ask(&request, 2);
    });
    cases.add_alone("elect-leaders-everywhere", |probe| {
        probe.create(1, &[]);
        let request = elect(probe).with_topic_partitions(None);
        probe.ask_with(&request, 2, |reply| {
            reply
                .replica_election_results
                .retain(|topic| !topic.partition_result.is_empty())
        });
    });
}

fn describe_partitions<const N: usize>(names: [TopicName; N]) -> DescribeTopicPartitionsRequest {
    let topics = names.map(|name| TopicRequest::default().with_name(name));
    DescribeTopicPartitionsRequest::default()
        .with_topics(topics.into())
        .with_cursor(None)
}

fn elect(probe: &mut Probe) -> ElectLeadersRequest {
    let topic = TopicPartitions::default()
        .with_topic(probe.topic())
        .with_partitions(vec![0, 9]);
    ElectLeadersRequest::default()
        .with_topic_partitions(Some(vec![topic]))
        .with_timeout_ms(TIMEOUT_MS)
}
