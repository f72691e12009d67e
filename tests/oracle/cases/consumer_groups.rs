//! Consumer groups on the newer protocol.

use bytes::{BufMut, Bytes, BytesMut};
use kafka_protocol::messages::consumer_group_heartbeat_request::TopicPartitions;
use kafka_protocol::messages::join_group_request::JoinGroupRequestProtocol;
use kafka_protocol::messages::offset_commit_request::{
    OffsetCommitRequestPartition, OffsetCommitRequestTopic,
};
use kafka_protocol::messages::offset_fetch_request::OffsetFetchRequestGroup;
use kafka_protocol::messages::*;
use kafka_protocol::protocol::Encodable;

use super::groups::{self, wait_for_coordinator};
use super::{Cases, Variation};
use crate::probe::Probe;
use crate::requests::*;

pub(super) fn add(cases: &mut Cases) {
    add_membership(cases);
    add_refusals(cases);
    add_neighbours(cases);
}

fn add_membership(cases: &mut Cases) {
    cases.add_versions(
        "consumer-heartbeat",
        ApiKey::ConsumerGroupHeartbeat,
        0..=1,
        |probe, version| {
            set_up(probe);
            let request = join(probe, if version == 0 { "" } else { "a" });
            let joined = probe.ask(&request, version);
            let id = joined.member_id.unwrap_or_default();
            let request = beat(probe, &id, joined.member_epoch, Some(&[0, 1]));
            probe.ask(&request, version);
            probe.ask(&beat(probe, &id, -1, None), version);
            probe.ask(&request, version);
        },
    );
    cases.add_versions(
        "consumer-describe",
        ApiKey::ConsumerGroupDescribe,
        0..=1,
        |probe, version| {
            set_up(probe);
            probe.ask(&describe(probe), version);
            let request = join(probe, "a")
                .with_instance_id(Some(text("one")))
                .with_rack_id(Some(text("r")));
            probe.prepare(&request, 1);
            probe.ask(
                &describe(probe).with_include_authorized_operations(true),
                version,
            );
            probe.ask(
                &describe(probe).with_group_ids(vec![GroupId::default()]),
                version,
            );
        },
    );
    cases.add("consumer-second-member", |probe| {
        set_up(probe);
        let (first, second) = (ranged(probe, "a"), ranged(probe, "b"));
        let old = ask(probe, &first).member_epoch;
        let new = ask(probe, &second).member_epoch;
        ask(probe, &beat(probe, "a", old, Some(&[0, 1])));
        ask(probe, &beat(probe, "b", new, None));
        probe.ask(&describe(probe), 1);
        // The reply to the first of these is taken to be lost.
        ask(probe, &beat(probe, "a", old, Some(&[0])));
        ask(probe, &beat(probe, "a", old, Some(&[0])));
        ask(probe, &beat(probe, "a", old, None));
        ask(probe, &beat(probe, "a", new + 1, None));
        ask(probe, &beat(probe, "b", new, None));
        probe.ask(&describe(probe), 1);
    });
    cases.add("consumer-waits-for-a-partition", |probe| {
        set_up(probe);
        let (first, second) = (ranged(probe, "a"), ranged(probe, "b"));
        probe.prepare(&first, 1);
        probe.ask(&second, 1);
    });
    cases.add("consumer-static-member", |probe| {
        set_up(probe);
        let as_one =
            |request: ConsumerGroupHeartbeatRequest| request.with_instance_id(Some(text("one")));
        let (first, second) = (as_one(join(probe, "a")), as_one(join(probe, "b")));
        let epoch = ask(probe, &first).member_epoch;
        ask(probe, &second);
        ask(probe, &as_one(beat(probe, "a", -2, None)));
        probe.ask(&describe(probe), 1);
        ask(probe, &second);
        ask(probe, &as_one(beat(probe, "a", epoch, None)));
        ask(
            probe,
            &beat(probe, "b", epoch, None).with_instance_id(Some(text("two"))),
        );
    });
    cases.add("consumer-regex", |probe| {
        set_up(probe);
        let request = join(probe, "a")
            .with_subscribed_topic_names(None)
            .with_subscribed_topic_regex(Some(text("consumer-re.ex")));
        let mut reply = probe.prepare(&request, 1);
        // Kafka resolves it in the background.
        probe.wait_until("the assignment", |probe| {
            let is_assigned = (reply.assignment.iter()).any(|it| !it.topic_partitions.is_empty());
            if !is_assigned {
                reply = probe.prepare(&beat(probe, "a", reply.member_epoch, None), 1);
            }
            is_assigned
        });
        probe.observe::<ConsumerGroupHeartbeatRequest>(Ok(reply.with_member_epoch(0)), 1);
    });
}

fn add_refusals(cases: &mut Cases) {
    let refusals: [Variation<ConsumerGroupHeartbeatRequest>; 12] = [
        ("empty-group-id", |it| it.group_id = GroupId::default()),
        ("empty-member-id", |it| it.member_id = text("")),
        ("empty-instance-id", |it| it.instance_id = Some(text(""))),
        ("empty-rack", |it| it.rack_id = Some(text(""))),
        ("no-timeout", |it| it.rebalance_timeout_ms = -1),
        ("no-subscription", |it| it.subscribed_topic_names = None),
        ("no-owned-list", |it| it.topic_partitions = None),
        ("unknown-assignor", |it| {
            it.server_assignor = Some(text("x"))
        }),
        ("bad-regex", |it| {
            it.subscribed_topic_regex = Some(text("("))
        }),
        ("missing-group", |it| it.member_epoch = 1),
        ("dynamic-leave", |it| it.member_epoch = -2),
        ("impossible-epoch", |it| it.member_epoch = -3),
    ];
    for (name, spoil) in refusals {
        cases.add(&format!("consumer-heartbeat-{name}"), move |probe| {
            wait_for_coordinator(probe);
            let mut request = join(probe, "a");
            spoil(&mut request);
            probe.ask(&request, 1);
        });
    }
}

/// Offsets, the admin APIs and the classic protocol.
fn add_neighbours(cases: &mut Cases) {
    cases.add("consumer-offsets", |probe| {
        set_up(probe);
        let request = join(probe, "a");
        let epoch = probe.prepare(&request, 1).member_epoch;
        for (member, epoch, version) in [
            ("a", epoch, 9),
            ("a", epoch, 8),
            ("a", epoch + 1, 9),
            ("b", epoch, 9),
            ("", -1, 9),
        ] {
            let partition = OffsetCommitRequestPartition::default().with_committed_offset(7);
            let topic = OffsetCommitRequestTopic::default()
                .with_name(probe.topic())
                .with_partitions(vec![partition]);
            let commit = OffsetCommitRequest::default()
                .with_group_id(probe.group())
                .with_topics(vec![topic]);
            probe.ask(
                &commit
                    .with_member_id(text(member))
                    .with_generation_id_or_member_epoch(epoch),
                version,
            );
        }
        for (member, epoch) in [
            (Some("a"), epoch),
            (Some("a"), epoch + 1),
            (Some("b"), epoch),
            (None, -1),
        ] {
            let group = OffsetFetchRequestGroup::default()
                .with_group_id(probe.group())
                .with_topics(None);
            let group = group
                .with_member_id(member.map(text))
                .with_member_epoch(epoch);
            probe.ask(&OffsetFetchRequest::default().with_groups(vec![group]), 9);
        }
    });
    cases.add("consumer-admin", |probe| {
        set_up(probe);
        let request = join(probe, "a");
        probe.prepare(&request, 1);
        probe.ask(&groups::describe(probe), 5);
        probe.ask(&groups::describe(probe), 6);
        let (id, delete) = (
            probe.group(),
            DeleteGroupsRequest::default().with_groups_names(vec![probe.group()]),
        );
        probe.ask_with(&ListGroupsRequest::default(), 5, |reply| {
            reply.groups.retain(|it| it.group_id == id)
        });
        probe.ask(&delete, 2);
        probe.ask(&groups::leave(probe, &text("a"), 5), 5);
        probe.ask(&describe(probe), 1);
        probe.ask(&delete, 2);
        probe.ask(&describe(probe), 1);
    });
    cases.add("consumer-joins-a-classic-group", |probe| {
        set_up(probe);
        let request = classic_join(probe, "");
        let joined = probe.prepare(&request, 3);
        let sync = SyncGroupRequest::default()
            .with_group_id(probe.group())
            .with_member_id(joined.member_id.clone());
        probe.prepare(&sync.clone().with_generation_id(1), 3);
        let classic_beat = HeartbeatRequest::default()
            .with_group_id(probe.group())
            .with_member_id(joined.member_id.clone());

        // Its id sorts after the classic member's.
        let request = ranged(probe, "z");
        ask(probe, &request);
        probe.ask(&classic_beat.clone().with_generation_id(1), 4);
        let request = classic_join(probe, &joined.member_id);
        let generation = probe.ask(&request, 5).generation_id;
        probe.ask_with(&sync.with_generation_id(generation), 3, |reply| {
            let assignment = acklog_protocol::guard::decode_assignment(reply.assignment.clone());
            let topics = assignment.iter().flat_map(|it| &it.assigned_partitions);
            reply.assignment =
                format!("{:?}", Vec::from_iter(topics.map(|it| &it.partitions))).into();
        });
        let classic_beat = classic_beat.with_generation_id(generation);
        probe.ask(&classic_beat, 4);
        probe.ask(&describe(probe), 1);

        ask(probe, &beat(probe, "z", -1, None));
        probe.ask(&classic_beat, 4);
        probe.ask(&describe(probe), 1);
    });
    cases.add("consumer-joins-a-group-of-another-kind", |probe| {
        set_up(probe);
        let request = classic_join(probe, "").with_protocol_type(text("connect"));
        probe.prepare(&request, 3);
        let request = join(probe, "a");
        probe.ask(&request, 1);
    });
}

fn set_up(probe: &mut Probe) {
    probe.create(2, &[]);
    wait_for_coordinator(probe);
}

/// Leaves the interval out, which has a case of its own.
fn ask(
    probe: &mut Probe,
    request: &ConsumerGroupHeartbeatRequest,
) -> ConsumerGroupHeartbeatResponse {
    probe.ask_with(request, 1, |reply| reply.heartbeat_interval_ms = -1)
}

fn join(probe: &mut Probe, member: &str) -> ConsumerGroupHeartbeatRequest {
    beat(probe, member, 0, None)
        .with_rebalance_timeout_ms(60_000)
        .with_subscribed_topic_names(Some(vec![probe.topic()]))
        .with_topic_partitions(Some(Vec::new()))
}

/// A join under the assignor that leaves a broker no choice.
fn ranged(probe: &mut Probe, member: &str) -> ConsumerGroupHeartbeatRequest {
    join(probe, member).with_server_assignor(Some(text("range")))
}

fn beat(
    probe: &Probe,
    member: &str,
    epoch: i32,
    owned: Option<&[i32]>,
) -> ConsumerGroupHeartbeatRequest {
    let of_topic = |indexes: &[i32]| {
        vec![
            TopicPartitions::default()
                .with_topic_id(probe.topic_id)
                .with_partitions(indexes.into()),
        ]
    };
    ConsumerGroupHeartbeatRequest::default()
        .with_group_id(probe.group())
        .with_member_id(text(member))
        .with_member_epoch(epoch)
        .with_topic_partitions(owned.map(of_topic))
}

fn describe(probe: &Probe) -> ConsumerGroupDescribeRequest {
    ConsumerGroupDescribeRequest::default().with_group_ids(vec![probe.group()])
}

fn classic_join(probe: &mut Probe, member: &str) -> JoinGroupRequest {
    let mut subscription = BytesMut::new();
    subscription.put_i16(0);
    let topics = ConsumerProtocolSubscription::default().with_topics(vec![probe.topic().0]);
    topics.encode(&mut subscription, 0).unwrap();
    let protocol = JoinGroupRequestProtocol::default()
        .with_name(text("range"))
        .with_metadata(Bytes::from(subscription));
    JoinGroupRequest::default()
        .with_group_id(probe.group())
        .with_member_id(text(member))
        .with_session_timeout_ms(60_000)
        .with_rebalance_timeout_ms(60_000)
        .with_protocol_type(text("consumer"))
        .with_protocols(vec![protocol])
}
