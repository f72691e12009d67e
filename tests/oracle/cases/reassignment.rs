//! Moving replicas, throttles and forgetting a broker, as far as one node can show them.

use kafka_protocol::messages::alter_partition_reassignments_request::{
    ReassignablePartition, ReassignableTopic,
};
use kafka_protocol::messages::alter_replica_log_dirs_request::{
    AlterReplicaLogDir, AlterReplicaLogDirTopic,
};
use kafka_protocol::messages::*;

use super::Cases;
use super::configs::{BROKER, DELETE, SET, TOPIC, describe, incremental};
use crate::probe::Probe;
use crate::requests::*;

pub(super) fn add(cases: &mut Cases) {
    let key = ApiKey::AlterPartitionReassignments;
    cases.add_versions("reassign", key, 0..=1, |probe, version| {
        probe.create(5, &[]);
        let lists: [Option<&[i32]>; 6] = [
            Some(&[1]),
            None,
            Some(&[]),
            Some(&[1, 1]),
            Some(&[9]),
            Some(&[1]),
        ];
        let request = reassign(probe, &lists);
        probe.ask(&request, version);
    });
    cases.add("reassign-unknown-topic", |probe| {
        let request = reassign(probe, &[Some(&[1]), None]);
        probe.ask(&request.with_allow_replication_factor_change(false), 1);
    });
    cases.add_versions(
        "alter-log-dirs",
        ApiKey::AlterReplicaLogDirs,
        1..=2,
        |probe, version| {
            probe.create(1, &[]);
            let described = probe.prepare(&DescribeLogDirsRequest::default(), 4);
            for path in [described.results[0].log_dir.clone(), text("/elsewhere")] {
                let topic = AlterReplicaLogDirTopic::default()
                    .with_name(probe.topic())
                    .with_partitions(vec![0, 9]);
                let dir = AlterReplicaLogDir::default()
                    .with_path(path)
                    .with_topics(vec![topic]);
                probe.ask(
                    &AlterReplicaLogDirsRequest::default().with_dirs(vec![dir]),
                    version,
                );
            }
        },
    );
    cases.add("unregister-unknown-broker", |probe| {
        probe.ask(
            &UnregisterBrokerRequest::default().with_broker_id(BrokerId(9)),
            0,
        );
    });
    cases.add("throttled-replicas", |probe| {
        probe.create(1, &[]);
        for list in ["*", "0:1,1:2", "", "0", "0:1,*", "a:b"] {
            let change = (SET, "leader.replication.throttled.replicas", Some(list));
            probe.ask(&incremental(TOPIC, &probe.name, &[change]), 1);
        }
    });
    cases.add_alone("throttled-rate", |probe| {
        let name = "leader.replication.throttled.rate";
        let is_set = |probe: &mut Probe| {
            let described = probe.prepare(&describe(BROKER, "1", &[name]), 4);
            described.results[0]
                .configs
                .iter()
                .any(|entry| entry.config_source == 2)
        };
        for value in ["fast", "-1", "5000"] {
            probe.ask(&incremental(BROKER, "1", &[(SET, name, Some(value))]), 1);
        }
        probe.wait_until("the rate to be set", is_set);
        probe.ask(&incremental(BROKER, "1", &[(DELETE, name, None)]), 1);
        probe.wait_until("the rate to be gone", |probe| !is_set(probe));
    });
}

/// Names partitions 0, 1, 2 and so on of the case's topic.
fn reassign(probe: &mut Probe, lists: &[Option<&[i32]>]) -> AlterPartitionReassignmentsRequest {
    let partitions = (0..).zip(lists).map(|(index, list)| {
        ReassignablePartition::default()
            .with_partition_index(index)
            .with_replicas(list.map(|ids| ids.iter().copied().map(BrokerId).collect()))
    });
    let topic = ReassignableTopic::default()
        .with_name(probe.topic())
        .with_partitions(partitions.collect());
    AlterPartitionReassignmentsRequest::default()
        .with_timeout_ms(TIMEOUT_MS)
        .with_topics(vec![topic])
}
