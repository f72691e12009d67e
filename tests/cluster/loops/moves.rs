//! Replicas that move between brokers with several loops.

use kafka_protocol::messages::alter_partition_reassignments_request::{
    ReassignablePartition, ReassignableTopic,
};
use kafka_protocol::messages::incremental_alter_configs_request::{
    AlterConfigsResource, AlterableConfig,
};
use kafka_protocol::messages::{
    AlterPartitionReassignmentsRequest, BrokerId, IncrementalAlterConfigsRequest,
};

use super::*;

const TOPIC_RESOURCE: i8 = 2;
const BROKER_RESOURCE: i8 = 4;

fn set(rig: &Rig, (kind, resource): (i8, &'static str), name: &'static str, value: &'static str) {
    let config = AlterableConfig::default().with_name(name.into());
    let resource = AlterConfigsResource::default()
        .with_resource_type(kind)
        .with_resource_name(resource.into())
        .with_configs(vec![config.with_value(Some(value.into()))]);
    let request = IncrementalAlterConfigsRequest::default().with_resources(vec![resource]);
    let response = rig.connect(1).call(&request).unwrap();
    assert_eq!(response.responses[0].error_code, 0);
}

fn move_all_to(rig: &Rig, broker: NodeId) {
    let partitions = PARTITIONS.map(|index| {
        let partition = ReassignablePartition::default().with_partition_index(index);
        partition.with_replicas(Some(vec![BrokerId(broker)]))
    });
    let topic = ReassignableTopic::default().with_name(topic_name());
    let request = AlterPartitionReassignmentsRequest::default()
        .with_timeout_ms(WAIT_LIMIT.as_millis() as i32)
        .with_topics(vec![topic.with_partitions(partitions.collect())]);
    let response = rig.connect(1).call(&request).unwrap();
    let outcomes = &response.responses[0].partitions;
    assert!(outcomes.iter().all(|outcome| outcome.error_code == 0));
}

fn wait_for_folders(rig: &Rig, broker: NodeId, count: usize) {
    let folder = |index| (rig.folder(broker)).with_file_name(format!("{TOPIC}-{index}"));
    wait_for(&format!("{count} folders on broker {broker}"), || {
        PARTITIONS.filter(|&index| folder(index).exists()).count() == count
    });
}

#[test]
fn a_throttle_its_change_and_the_end_of_a_move_reach_every_loop() {
    let mut cluster = Cluster::prepare(spec().set("min.insync.replicas", 1)).unwrap();
    cluster.node_mut(1).set(LOOPS, 4);
    cluster.start_stopped().unwrap();
    cluster.wait_ready().unwrap();
    let rig = Rig { cluster };
    let topic = PARTITIONS.fold(NewTopic::new(TOPIC), |topic, _| topic.assign(&[1]));
    let topic = topic.config(SMALL_SEGMENTS.0, SMALL_SEGMENTS.1);
    rig.admin().create_topic(&topic).unwrap();
    wait_for_every_isr(&rig, &[1]);
    let (large, mut writer) = (value(0, 50_000), rig.connect(1));
    write_everywhere(&mut writer, &large, 0);

    // At this rate, no batch is due for hours.
    let (leader, rate) = ((BROKER_RESOURCE, "1"), "leader.replication.throttled.rate");
    set(&rig, leader, rate, "1");
    let replicas = "leader.replication.throttled.replicas";
    set(&rig, (TOPIC_RESOURCE, TOPIC), replicas, "*");
    move_all_to(&rig, 2);
    wait_for_folders(&rig, 2, PARTITIONS.len());
    write_everywhere(&mut writer, "during", 1);
    wait_for_every_isr(&rig, &[1]);

    set(&rig, leader, rate, "10000000");
    wait_for_every_isr(&rig, &[2]);
    wait_for_folders(&rig, 1, 0);
    move_all_to(&rig, 1);
    wait_for_every_isr(&rig, &[1]);
    wait_for_folders(&rig, 2, 0);
    write_everywhere(&mut writer, "back", 2);
    expect_everywhere(&mut writer, &[&large, "during", "back"]);
}
