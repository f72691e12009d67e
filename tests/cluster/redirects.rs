//! Where a broker sends its clients: to a new leader, or to a follower in their own rack.

use acklog_protocol::client::Client;
use kafka_protocol::ResponseError::{FencedLeaderEpoch, NotLeaderOrFollower};
use kafka_protocol::messages::fetch_request::{FetchPartition, FetchTopic};
use kafka_protocol::messages::fetch_response::PartitionData;
use kafka_protocol::messages::{FetchRequest, TopicName};

use crate::support::*;

const SELECTOR: &str = "org.apache.kafka.common.replica.RackAwareReplicaSelector";

/// Of the one partition, waiting as long as the test does.
fn fetch(offset: i64) -> FetchRequest {
    let partition = FetchPartition::default().with_fetch_offset(offset);
    let topic = FetchTopic::default()
        .with_topic(TopicName(TOPIC.into()))
        .with_partitions(vec![partition.with_partition_max_bytes(1 << 20)]);
    FetchRequest::default()
        .with_min_bytes(1)
        .with_max_wait_ms(WAIT_LIMIT.as_millis() as i32)
        .with_topics(vec![topic])
}

fn read_in(rack: &'static str, client: &mut Client, offset: i64) -> PartitionData {
    let response = client.call_version(&fetch(offset).with_rack_id(rack.into()), 12);
    response.unwrap().responses.remove(0).partitions.remove(0)
}

#[test]
fn a_leader_that_stops_names_its_successor_to_waiting_readers_and_to_the_next_write() {
    let mut rig = Rig::new(spec(), &[]);
    let (mut writer, mut reader) = (rig.connect(1), rig.connect(1));
    let created =
        writer.call(&kafka_protocol::messages::MetadataRequest::default().with_topics(None));
    let mut waiting = fetch(0);
    waiting.topics[0].topic_id = created.unwrap().topics[0].topic_id;
    waiting.topics[0].partitions[0].current_leader_epoch = 0;
    waiting.min_bytes = i32::MAX;
    let sent = reader.send(&waiting, 16).unwrap();
    // A broker stays only for producers that are at work.
    let mut write = || writer.call_version(&request(ALL, batch("x")), 12).unwrap();
    write();

    let (read, written) = std::thread::scope(|scope| {
        scope.spawn(|| assert!(rig.cluster.stop(1).unwrap().success()));
        let mut replies = std::iter::repeat_with(write);
        let refusal = replies.find(|it| it.responses[0].partition_responses[0].error_code != 0);
        (
            reader.receive::<FetchRequest>(sent, 16).unwrap(),
            refusal.unwrap(),
        )
    });
    let leader = rig.wait_for_isr(&[2, 3]);
    let port = i32::from(rig.cluster.node(leader).address().port());

    let (partition, node) = (&read.responses[0].partitions[0], &read.node_endpoints[0]);
    let hint = &partition.current_leader;
    assert_eq!(partition.error_code, FencedLeaderEpoch.code());
    assert_eq!(
        (
            hint.leader_id.0,
            hint.leader_epoch,
            node.node_id.0,
            node.port
        ),
        (leader, 1, leader, port)
    );
    let (partition, node) = (
        &written.responses[0].partition_responses[0],
        &written.node_endpoints[0],
    );
    let hint = &partition.current_leader;
    assert_eq!(partition.error_code, NotLeaderOrFollower.code());
    assert_eq!(
        (
            hint.leader_id.0,
            hint.leader_epoch,
            node.node_id.0,
            node.port
        ),
        (leader, 1, leader, port)
    );
}

#[test]
fn a_reader_is_sent_to_the_follower_in_its_rack_which_serves_only_what_is_committed() {
    let mut rig = Rig::new(spec().zones(3).set("replica.selector.class", SELECTOR), &[]);
    let (mut leader, mut follower) = (rig.connect(1), rig.connect(2));
    leader.write(ALL, "first").unwrap();
    for rack in ["zone-1", "elsewhere", ""] {
        let data = read_in(rack, &mut leader, 0);
        assert!(data.preferred_read_replica.0 == -1 && !data.records.unwrap().is_empty());
    }
    let data = read_in("zone-2", &mut leader, 0);
    assert!(data.preferred_read_replica.0 == 2 && data.records.unwrap().is_empty());
    assert_eq!(read_in("zone-2", &mut follower, 0).high_watermark, 1);
    for (rack, offset) in [("", 0), ("zone-2", 9)] {
        assert_eq!(
            read_in(rack, &mut follower, offset).error_code,
            NotLeaderOrFollower.code()
        );
    }

    rig.cluster.freeze(3).unwrap();
    leader.write(1, "second").unwrap();
    wait_for_metric(&rig, 2, &of_replica("log_end_offset"), 2);
    let at_once = fetch(1).with_rack_id("zone-2".into()).with_max_wait_ms(0);
    let uncommitted = follower.call_version(&at_once, 12).unwrap();
    assert_eq!(
        uncommitted.responses[0].partitions[0].records,
        Some(Default::default())
    );
    let sent = follower
        .send(&fetch(1).with_rack_id("zone-2".into()), 12)
        .unwrap();
    rig.cluster.thaw(3).unwrap();
    let woken = follower.receive::<FetchRequest>(sent, 12).unwrap();
    let data = &woken.responses[0].partitions[0];
    assert!(data.high_watermark == 2 && data.records.as_ref().is_some_and(|it| !it.is_empty()));
}

#[test]
fn a_follower_that_is_cut_off_sends_the_readers_of_an_idle_session_back() {
    let mut rig = Rig::new(spec().zones(3).set("replica.selector.class", SELECTOR), &[]);
    rig.connect(1).write(ALL, "first").unwrap();
    let mut follower = rig.connect(2);
    assert_eq!(read_in("zone-2", &mut follower, 0).high_watermark, 1);
    let opening = fetch(1).with_rack_id("zone-2".into()).with_max_wait_ms(0);
    let opened = follower.call_version(&opening.clone().with_session_epoch(0), 12);
    let mut next = (opening.with_topics(Vec::new())).with_session_id(opened.unwrap().session_id);
    next.session_epoch = 0;
    let mut errors = || {
        next.session_epoch += 1;
        let response = follower.call_version(&next, 12).unwrap();
        assert_eq!(response.error_code, 0);
        let partitions = response.responses.into_iter().flat_map(|it| it.partitions);
        Vec::from_iter(partitions.map(|it| it.error_code))
    };
    assert!(errors().is_empty());

    // Without a controller, no change of the metadata tells the follower.
    rig.cluster.kill(101).unwrap();
    rig.cluster.kill(1).unwrap();
    wait_for("the refusal", || errors() == [NotLeaderOrFollower.code()]);
}
