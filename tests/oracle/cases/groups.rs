//! Consumer groups on the classic protocol: finding, joining, leaving, describing and deleting.

use bytes::Bytes;
use kafka_protocol::messages::join_group_request::JoinGroupRequestProtocol;
use kafka_protocol::messages::leave_group_request::MemberIdentity;
use kafka_protocol::messages::sync_group_request::SyncGroupRequestAssignment;
use kafka_protocol::messages::*;
use kafka_protocol::protocol::{Encodable, StrBytes};

use super::{Cases, Variation};
use crate::probe::Probe;
use crate::requests::*;

pub(super) fn add(cases: &mut Cases) {
    add_find(cases);
    add_join(cases);
    add_membership(cases);
    add_admin(cases);
}

fn add_find(cases: &mut Cases) {
    cases.add_versions(
        "find-coordinator",
        ApiKey::FindCoordinator,
        0..=6,
        |probe, version| {
            wait_for_coordinator(probe);
            let request = match version {
                ..4 => FindCoordinatorRequest::default().with_key(probe.group().0),
                _ => FindCoordinatorRequest::default()
                    .with_coordinator_keys(vec![probe.group().0, text("")]),
            };
            probe.ask(&request, version);
        },
    );
    cases.add("find-coordinator-unknown-type", |probe| {
        let request = FindCoordinatorRequest::default().with_key(text("x"));
        probe.ask(&request.with_key_type(9), 3);
    });
}

fn add_join(cases: &mut Cases) {
    cases.add_versions("join-group", ApiKey::JoinGroup, 0..=9, |probe, version| {
        wait_for_coordinator(probe);
        let reply = probe.ask(&join(probe, &text("")), version);
        if version >= 4 {
            probe.ask(&join(probe, &reply.member_id), version);
        }
    });
    let refusals: [Variation<JoinGroupRequest>; 7] = [
        ("empty-group-id-and-no-session", |request| {
            (request.group_id, request.session_timeout_ms) = Default::default()
        }),
        ("empty-group-id", |request| {
            request.group_id = GroupId::default()
        }),
        ("unknown-member", |request| {
            request.member_id = text("nobody")
        }),
        ("short-session", |request| request.session_timeout_ms = 10),
        ("long-session", |request| {
            request.session_timeout_ms = i32::MAX
        }),
        ("no-protocols", |request| request.protocols.clear()),
        ("no-protocol-type", |request| {
            request.protocol_type = text("")
        }),
    ];
    for (name, spoil) in refusals {
        cases.add(&format!("join-group-{name}"), move |probe| {
            wait_for_coordinator(probe);
            let mut request = join(probe, &text(""));
            spoil(&mut request);
            probe.ask(&request, 5);
        });
    }
    cases.add("join-group-with-other-protocols", |probe| {
        form(probe);
        probe.ask(
            &join(probe, &text("")).with_protocol_type(text("connect")),
            5,
        );
        let mut request = join(probe, &text(""));
        request.protocols[0].name = text("sticky");
        probe.ask(&request, 5);
        probe.ask(&join(probe, &text("nobody")), 5);
        probe.ask(&request.with_member_id(text("nobody")), 5);
    });
    cases.add("join-group-leader-again", |probe| {
        let member = form(probe);
        probe.ask(&join(probe, &member), 5);
    });
    cases.add("join-group-second-member", |probe| {
        let first = form(probe);
        probe.ask(&describe(probe), 5);
        let second = probe.ask(&join(probe, &text("")), 5).member_id;
        let mut other = probe.connect();
        let joining = other.send(&join(probe, &second), 5).unwrap();
        let beat = heartbeat(probe, &first, 1);
        probe.wait_until("the rebalance", |probe| {
            probe.prepare(&beat, 4).error_code != 0
        });
        probe.ask(&beat, 4);
        probe.ask(&sync(probe, &first, 1, &[]), 3);
        probe.ask(&describe(probe), 5);

        probe.ask(&join(probe, &first), 5);
        probe.observe::<JoinGroupRequest>(other.receive::<JoinGroupRequest>(joining, 5), 5);
        probe.ask(&describe(probe), 5);
        let syncing = other.send(&sync(probe, &second, 2, &[]), 3).unwrap();
        probe.ask(
            &sync(probe, &first, 2, &[(&first, "one"), (&second, "two")]),
            3,
        );
        probe.observe::<SyncGroupRequest>(other.receive::<SyncGroupRequest>(syncing, 3), 3);

        // A follower that joins again unchanged starts no rebalance.
        probe.ask(&join(probe, &second), 5);
        probe.ask(&heartbeat(probe, &first, 2), 4);
        probe.ask(&leave(probe, &second, 3), 3);
        probe.ask(&heartbeat(probe, &first, 2), 4);
    });
    for version in [5, 9] {
        cases.add(
            &format!("join-group-static-member-returns-v{version:02}"),
            move |probe| {
                wait_for_coordinator(probe);
                let instance = Some(text("host-a"));
                let request = join(probe, &text("")).with_group_instance_id(instance.clone());
                let old = probe.ask(&request, version).member_id;
                probe.ask(&sync(probe, &old, 1, &[(&old, "mine")]), 3);
                let new = probe.ask(&request, version).member_id;
                probe.ask(
                    &sync(probe, &new, 1, &[]).with_group_instance_id(instance.clone()),
                    3,
                );
                probe.ask(
                    &heartbeat(probe, &old, 1).with_group_instance_id(instance.clone()),
                    4,
                );
                let mut request = leave(probe, &text(""), 3);
                request.members[0].group_instance_id = instance;
                probe.ask(&request, 3);
            },
        );
    }
}

fn add_membership(cases: &mut Cases) {
    cases.add_versions("sync-group", ApiKey::SyncGroup, 0..=5, |probe, version| {
        let member = join_first(probe);
        probe.ask(&sync(probe, &member, 1, &[(&member, "mine")]), version);
        probe.ask(&sync(probe, &member, 1, &[(&member, "too late")]), version);
    });
    cases.add("sync-group-refusals", |probe| {
        wait_for_coordinator(probe);
        probe.ask(&sync(probe, &text("nobody"), 1, &[]), 5);
        let member = join_first(probe);
        probe.ask(&sync(probe, &text("nobody"), 1, &[]), 5);
        probe.ask(&sync(probe, &member, 9, &[]), 5);
        probe.ask(
            &sync(probe, &member, 1, &[]).with_protocol_name(Some(text("sticky"))),
            5,
        );
        probe.ask(
            &sync(probe, &member, 1, &[]).with_group_id(GroupId::default()),
            5,
        );
        probe.ask(&sync(probe, &member, 1, &[]), 5);
    });
    cases.add_versions("heartbeat", ApiKey::Heartbeat, 0..=4, |probe, version| {
        let member = form(probe);
        probe.ask(&heartbeat(probe, &member, 1), version);
        probe.ask(&heartbeat(probe, &member, 9), version);
    });
    cases.add("heartbeat-outside-a-stable-group", |probe| {
        wait_for_coordinator(probe);
        probe.ask(&heartbeat(probe, &text("nobody"), 1), 4);
        let member = join_first(probe);
        probe.ask(&heartbeat(probe, &text("nobody"), 1), 4);
        probe.ask(&heartbeat(probe, &member, 1), 4);
        probe.ask(
            &heartbeat(probe, &member, 1).with_group_id(GroupId::default()),
            4,
        );
    });
    cases.add_versions(
        "leave-group",
        ApiKey::LeaveGroup,
        0..=5,
        |probe, version| {
            let member = form(probe);
            probe.ask(&leave(probe, &member, version), version);
            probe.ask(&leave(probe, &member, version), version);
            probe.ask(&describe(probe), 5);
        },
    );
    cases.add("leave-group-unknown-group", |probe| {
        wait_for_coordinator(probe);
        probe.ask(&leave(probe, &text("nobody"), 2), 2);
        probe.ask(&leave(probe, &text("nobody"), 5), 5);
    });
}

fn add_admin(cases: &mut Cases) {
    cases.add_versions(
        "describe-groups",
        ApiKey::DescribeGroups,
        0..=6,
        |probe, version| {
            wait_for_coordinator(probe);
            probe.ask(&describe(probe), version);
            form(probe);
            probe.ask(&describe(probe), version);
        },
    );
    cases.add("describe-groups-authorized-operations", |probe| {
        form(probe);
        probe.ask(&describe(probe).with_include_authorized_operations(true), 5);
    });
    cases.add_versions(
        "list-groups",
        ApiKey::ListGroups,
        0..=5,
        |probe, version| {
            form(probe);
            list(probe, ListGroupsRequest::default(), version);
        },
    );
    cases.add("list-groups-filters", |probe| {
        form(probe);
        for state in ["Stable", "stable", "Empty"] {
            list(
                probe,
                ListGroupsRequest::default().with_states_filter(vec![text(state)]),
                5,
            );
        }
        for kind in ["Classic", "consumer"] {
            list(
                probe,
                ListGroupsRequest::default().with_types_filter(vec![text(kind)]),
                5,
            );
        }
    });
    cases.add_versions(
        "delete-groups",
        ApiKey::DeleteGroups,
        0..=2,
        |probe, version| {
            let member = form(probe);
            let request = DeleteGroupsRequest::default().with_groups_names(vec![probe.group()]);
            probe.ask(&request, version);
            probe.prepare(&leave(probe, &member, 3), 3);
            probe.ask(&request, version);
            probe.ask(&request, version);
        },
    );
}

/// Waits until the offsets topic exists and every partition of it is loaded.
pub(super) fn wait_for_coordinator(probe: &mut Probe) {
    let find = FindCoordinatorRequest::default().with_key(probe.group().0);
    probe.wait_until("the coordinator", |probe| {
        probe.prepare(&find, 3).error_code == 0
            && probe.prepare(&describe(probe), 5).groups[0].error_code == 0
            && probe.prepare(&ListGroupsRequest::default(), 4).error_code == 0
    });
}

/// Makes the case's group stable in generation 1, and returns its one member.
pub(super) fn form(probe: &mut Probe) -> StrBytes {
    let member = join_first(probe);
    assert_eq!(
        probe
            .prepare(&sync(probe, &member, 1, &[(&member, "mine")]), 3)
            .error_code,
        0
    );
    member
}

pub(super) fn join_first(probe: &mut Probe) -> StrBytes {
    wait_for_coordinator(probe);
    let reply = probe.prepare(&join(probe, &text("")), 3);
    assert_eq!((reply.error_code, reply.generation_id), (0, 1));
    reply.member_id
}

/// Subscribes to the case's topic.
fn join(probe: &Probe, member: &StrBytes) -> JoinGroupRequest {
    let mut subscription = vec![0, 0];
    ConsumerProtocolSubscription::default()
        .with_topics(vec![text(&probe.name)])
        .encode(&mut subscription, 0)
        .unwrap();
    let protocol = JoinGroupRequestProtocol::default()
        .with_name(text("range"))
        .with_metadata(subscription.into());
    JoinGroupRequest::default()
        .with_group_id(probe.group())
        .with_member_id(member.clone())
        .with_session_timeout_ms(60_000)
        .with_rebalance_timeout_ms(60_000)
        .with_protocol_type(text("consumer"))
        .with_protocols(vec![protocol])
}

fn sync(
    probe: &Probe,
    member: &StrBytes,
    generation: i32,
    assignments: &[(&StrBytes, &'static str)],
) -> SyncGroupRequest {
    let assignments = assignments.iter().map(|&(member, assignment)| {
        SyncGroupRequestAssignment::default()
            .with_member_id(member.clone())
            .with_assignment(Bytes::from(assignment))
    });
    SyncGroupRequest::default()
        .with_group_id(probe.group())
        .with_member_id(member.clone())
        .with_generation_id(generation)
        .with_protocol_type(Some(text("consumer")))
        .with_protocol_name(Some(text("range")))
        .with_assignments(assignments.collect())
}

fn heartbeat(probe: &Probe, member: &StrBytes, generation: i32) -> HeartbeatRequest {
    HeartbeatRequest::default()
        .with_group_id(probe.group())
        .with_member_id(member.clone())
        .with_generation_id(generation)
}

pub(super) fn leave(probe: &Probe, member: &StrBytes, version: i16) -> LeaveGroupRequest {
    let request = LeaveGroupRequest::default().with_group_id(probe.group());
    match version {
        ..3 => request.with_member_id(member.clone()),
        _ => request.with_members(vec![
            MemberIdentity::default().with_member_id(member.clone()),
        ]),
    }
}

pub(super) fn describe(probe: &Probe) -> DescribeGroupsRequest {
    DescribeGroupsRequest::default().with_groups(vec![probe.group()])
}

fn list(probe: &mut Probe, request: ListGroupsRequest, version: i16) {
    let own = probe.group();
    probe.ask_with(&request, version, |reply| {
        reply.groups.retain(|group| group.group_id == own)
    });
}
