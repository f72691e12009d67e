use kafka_protocol::messages::ListGroupsRequest;
use kafka_protocol::messages::leave_group_request::MemberIdentity;

use super::*;

const ILLEGAL_GENERATION: i16 = 22;
const INCONSISTENT_PROTOCOL: i16 = 23;
const UNKNOWN_MEMBER: i16 = 25;
const REBALANCING: i16 = 27;
const FENCED: i16 = 82;

fn again(member: &JoinGroupResponse) -> JoinGroupRequest {
    consumer().with_member_id(member.member_id.clone())
}

fn instance(name: &str) -> JoinGroupRequest {
    consumer().with_group_instance_id(Some(text(name)))
}

#[test]
fn a_member_joins_syncs_beats_and_leaves_in_every_version() {
    for version in versions::<JoinGroupRequest>() {
        let mut rig = Rig::new(&[]);
        let mut member = rig.ask(&consumer(), version);
        if version >= 4 {
            assert_eq!(member.error_code, 79);
            member = rig.ask(&again(&member), version);
        }
        assert_eq!(
            (member.generation_id, &member.leader),
            (1, &member.member_id)
        );
        assert_eq!(member.protocol_name.as_deref(), Some("range"));
        let synced = rig.ask(&sync(&member), version.min(5));
        assert_eq!(synced.assignment, member.member_id.as_bytes());
        assert_eq!(rig.ask(&heartbeat(&member), version.min(4)).error_code, 0);

        let describe = DescribeGroupsRequest::default().with_groups(vec![text(GROUP).into()]);
        let described = &rig.ask(&describe, version.min(6)).groups[0].members[0];
        assert_eq!(described.member_assignment, synced.assignment);
        assert_eq!(&*described.client_host, "/127.0.0.1");
        let listed = rig.ask(&ListGroupsRequest::default(), version.min(5));
        assert_eq!(&*listed.groups[0].protocol_type, "consumer");

        let (leave, id) = (LeaveGroupRequest::default(), member.member_id);
        let leave = match version {
            ..3 => leave.with_member_id(id),
            _ => leave.with_members(vec![MemberIdentity::default().with_member_id(id)]),
        };
        rig.ask(&leave.with_group_id(text(GROUP).into()), version.min(5));
        assert_eq!(rig.state(), state("Empty", 0));
    }
}

#[test]
fn a_newcomer_waits_until_the_others_have_joined_again() {
    let mut rig = Rig::new(&[]);
    let old = rig.form(&[consumer()]).remove(0);
    let newcomer = rig.send(&consumer(), 3);
    assert!(rig.reply(&newcomer).is_none());
    assert_eq!(rig.heartbeat(&old), REBALANCING);
    // Members commit what they have read before they give their partitions up.
    assert_eq!(rig.commit(&commit_as(&old, "t", 5)), 0);

    let leader = rig.ask(&again(&old), 3);
    let follower = rig.reply(&newcomer).unwrap();
    assert_eq!((leader.members.len(), follower.members.len()), (2, 0));
    assert_eq!(rig.heartbeat(&old), ILLEGAL_GENERATION);
    assert_eq!(rig.commit(&commit_as(&leader, "t", 6)), REBALANCING);

    let early = rig.send(&sync(&follower), 3);
    assert!(rig.reply(&early).is_none());
    rig.ask(&sync(&leader), 3);
    let assignment = rig.reply(&early).unwrap().assignment;
    assert_eq!(assignment, follower.member_id.as_bytes());
    assert_eq!(rig.state(), state("Stable", 2));
}

#[test]
fn an_empty_group_gathers_members_before_its_first_generation() {
    let mut rig = Rig::new(&["group.initial.rebalance.delay.ms=3000"]);
    let first = rig.send(&consumer(), 3);
    rig.wait(Duration::from_secs(2));
    rig.send(&consumer(), 3);
    rig.wait(Duration::from_secs(2));
    assert!(rig.reply(&first).is_none());
    rig.wait(Duration::from_secs(1));
    let leader = rig.reply(&first).unwrap();
    assert_eq!((leader.generation_id, leader.members.len()), (1, 2));
}

#[test]
fn a_follower_starts_a_rebalance_only_with_a_changed_subscription() {
    let mut rig = Rig::new(&[]);
    let members = rig.form(&[consumer(), consumer()]);
    let repeated = rig.ask(&again(&members[1]), 3);
    assert_eq!(repeated.generation_id, members[1].generation_id);
    assert_eq!(rig.heartbeat(&members[0]), 0);

    // This is how a cooperative consumer asks for the second round, once it has revoked.
    let mut revoked = again(&members[1]);
    revoked.protocols[0].metadata = Bytes::from_static(b"owns less");
    rig.send(&revoked, 3);
    assert_eq!(rig.heartbeat(&members[0]), REBALANCING);
}

#[test]
fn the_favourite_of_most_among_the_common_protocols_wins() {
    let mut rig = Rig::new(&[]);
    let members = rig.form(&[join(&["a", "b"]), join(&["c", "b", "a"]), join(&["b", "a"])]);
    assert_eq!(members[0].protocol_name.as_deref(), Some("b"));
    assert_eq!(rig.ask(&join(&["c"]), 3).error_code, INCONSISTENT_PROTOCOL);
    let connector = join(&["a"]).with_protocol_type("connect".into());
    assert_eq!(rig.ask(&connector, 3).error_code, INCONSISTENT_PROTOCOL);
}

#[test]
fn a_silent_member_is_removed_and_one_that_beats_is_not() {
    let mut rig = Rig::new(&[]);
    let members = rig.form(&[consumer(), consumer()]);
    rig.wait(SESSION / 2);
    assert_eq!(rig.heartbeat(&members[1]), 0);
    rig.wait(SESSION / 2);
    assert_eq!(rig.heartbeat(&members[0]), UNKNOWN_MEMBER);
    assert_eq!(rig.heartbeat(&members[1]), REBALANCING);
    assert_eq!(rig.ask(&again(&members[1]), 3).leader, members[1].member_id);
}

#[test]
fn beating_without_joining_or_syncing_holds_a_group_up_for_the_rebalance_timeout() {
    let beat_for_the_timeout = |rig: &mut Rig, member| {
        for _ in 0..12 {
            assert_ne!(rig.heartbeat(member), UNKNOWN_MEMBER);
            rig.wait(REBALANCE / 12);
        }
        assert_eq!(rig.heartbeat(member), UNKNOWN_MEMBER);
    };
    let mut rig = Rig::new(&[]);
    let never_joins = rig.form(&[consumer()]).remove(0);
    let waiting = rig.send(&consumer(), 3);
    beat_for_the_timeout(&mut rig, &never_joins);
    let never_syncs = rig.reply(&waiting).unwrap();
    assert_eq!(never_syncs.members.len(), 1);
    beat_for_the_timeout(&mut rig, &never_syncs);
    assert_eq!(rig.state(), state("Empty", 0));
}

#[test]
fn an_invitation_that_is_never_used_leaves_nothing_behind() {
    let mut rig = Rig::new(&[]);
    let invited = rig.ask(&consumer(), 5);
    rig.wait(SESSION);
    assert_eq!(rig.state(), state("Dead", 0));
    assert_eq!(rig.ask(&again(&invited), 5).error_code, UNKNOWN_MEMBER);
}

#[test]
fn a_static_member_returns_to_its_assignment_and_fences_its_old_self() {
    for version in [5, 9] {
        let mut rig = Rig::new(&[]);
        let old = rig.form(&[instance("a"), instance("b")]);
        let mut new = rig.ask(&instance("a"), version);
        assert_eq!(new.generation_id, old[0].generation_id);
        assert_eq!(new.skip_assignment, version == 9);
        assert_eq!(new.leader == new.member_id, version == 9);

        rig.fail_over();
        new.members.clear();
        let assignment = rig.ask(&sync(&new), 3).assignment;
        assert_eq!(assignment, old[0].member_id.as_bytes());
        assert_eq!(rig.heartbeat(&old[1]), 0);
        let stale = heartbeat(&old[0]).with_group_instance_id(Some("a".into()));
        assert_eq!(rig.ask(&stale, 3).error_code, FENCED);
    }
}

#[test]
fn a_tool_removes_a_static_member_by_its_instance_id() {
    let mut rig = Rig::new(&[]);
    rig.form(&[instance("a"), instance("b")]);
    let named =
        ["a", "z"].map(|id| MemberIdentity::default().with_group_instance_id(Some(id.into())));
    let leave = LeaveGroupRequest::default().with_group_id(text(GROUP).into());
    let reply = rig.ask(&leave.with_members(named.into()), 4);
    let errors: Vec<_> = reply.members.iter().map(|m| m.error_code).collect();
    assert_eq!(errors, [0, UNKNOWN_MEMBER]);
    assert_eq!(rig.state(), state("PreparingRebalance", 1));
    rig.wait(SESSION);
    assert_eq!(rig.state(), state("Empty", 0));
}

#[test]
fn bad_joins_and_limits_get_their_codes() {
    let mut rig = Rig::new(&["group.max.size=1", "group.max.count=1"]);
    let mut error = |request: JoinGroupRequest| rig.ask(&request, 3).error_code;
    assert_eq!(error(consumer().with_group_id(text("").into())), 24);
    let doubly_wrong = consumer().with_session_timeout_ms(0);
    assert_eq!(error(doubly_wrong.with_group_id(text("").into())), 24);
    assert_eq!(error(consumer().with_session_timeout_ms(5_999)), 26);
    assert_eq!(error(consumer().with_session_timeout_ms(-1)), 26);
    assert_eq!(error(consumer().with_member_id("x".into())), UNKNOWN_MEMBER);
    assert_eq!(error(join(&[])), INCONSISTENT_PROTOCOL);
    assert_eq!(error(join(&["a"; 33])), INCONSISTENT_PROTOCOL);
    assert_eq!(error(consumer()), 0);
    assert_eq!(error(consumer()), 81);
    assert_eq!(error(consumer().with_group_id(text("other").into())), 81);
}

#[test]
fn groups_are_listed_by_state_and_type() {
    let mut rig = Rig::new(&[]);
    rig.form(&[consumer()]);
    rig.commit(&commit("t", 0, 1).with_group_id(text("simple").into()));
    let mut list = |states: &[&str], types: &[&str]| {
        let request = ListGroupsRequest::default()
            .with_states_filter(states.iter().map(|s| text(s)).collect())
            .with_types_filter(types.iter().map(|s| text(s)).collect());
        let groups = rig.ask(&request, 5).groups;
        Vec::from_iter(groups.iter().map(|group| group.group_id.to_string()))
    };
    assert_eq!(list(&[], &["Classic"]), [GROUP, "simple"]);
    assert_eq!(list(&["STABLE"], &[]), [GROUP]);
    assert_eq!(list(&[], &["consumer"]), [""; 0]);
}
