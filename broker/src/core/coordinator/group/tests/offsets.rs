use acklog_replication::metadata::Record::DeleteTopic;
use kafka_protocol::messages::offset_delete_request::{
    OffsetDeleteRequestPartition, OffsetDeleteRequestTopic,
};
use kafka_protocol::messages::{DeleteGroupsRequest, OffsetDeleteRequest};

use super::*;

const SHORT_RETENTION: [&str; 3] = [
    "offsets.retention.minutes=10",
    "offsets.retention.check.interval.ms=60000",
    "group.min.session.timeout.ms=0",
];

#[test]
fn every_version_commits_and_every_version_reads_back() {
    let mut rig = Rig::new(&[]);
    assert_eq!(rig.fetch("t", 0, 1), Ok(-1));
    for version in versions::<OffsetCommitRequest>() {
        let reply = rig.ask(&commit("t", 0, version.into()), version);
        assert_eq!(reply.topics[0].partitions[0].error_code, 0);
        for fetch_version in versions::<OffsetFetchRequest>() {
            assert_eq!(rig.fetch("t", 0, fetch_version), Ok(version.into()));
        }
    }
}

#[test]
fn a_null_topic_list_reads_everything_with_epoch_and_metadata() {
    let mut rig = Rig::new(&[]);
    let mut request = with_metadata(commit("u", 0, 7), 2);
    request.topics[0].partitions[0].committed_leader_epoch = 3;
    rig.commit(&request);
    rig.commit(&commit("t", 4, 1));
    let all = OffsetFetchRequest::default().with_group_id(text(GROUP).into());
    let reply = rig.ask(&all.with_topics(None), 7);
    assert_eq!(reply.topics[0].partitions[0].partition_index, 4);
    let found = &reply.topics[1].partitions[0];
    assert_eq!(found.committed_leader_epoch, 3);
    assert_eq!(found.metadata.as_deref(), Some("mm"));
}

#[test]
fn bad_commits_get_their_codes_and_change_nothing() {
    let mut rig = Rig::new(&[]);
    assert_eq!(rig.commit(&commit("missing", 0, 1)), 3);
    assert_eq!(rig.commit(&commit("u", 1, 1)), 3);
    assert_eq!(rig.commit(&with_metadata(commit("t", 0, 1), 4097)), 12);
    let from_a_generation = commit("t", 0, 1).with_generation_id_or_member_epoch(1);
    assert_eq!(rig.commit(&from_a_generation), 22);
    let member = rig.form(&[consumer()]).remove(0);
    assert_eq!(rig.commit(&commit("t", 0, 1)), 25);
    let stale = commit_as(&member, "t", 1).with_generation_id_or_member_epoch(0);
    assert_eq!(rig.commit(&stale), 22);
    assert_eq!(rig.fetch("t", 0, 7), Ok(-1));
}

#[test]
fn at_the_memory_limit_offsets_still_move_but_do_not_multiply() {
    let mut rig = Rig::new(&["group.state.max.bytes=1000"]);
    let accepted = (0..100).take_while(|&index| rig.commit(&commit("t", index, 1)) == 0);
    assert_eq!(accepted.count(), 6);
    assert_eq!(rig.commit(&commit("t", 99, 1)), 28);
    assert_eq!(rig.commit(&commit("t", 0, 2)), 0);
    assert_eq!(rig.ask(&consumer(), 3).error_code, 81);
}

#[test]
fn a_recreated_topic_does_not_inherit_offsets() {
    let mut rig = Rig::new(&[]);
    rig.commit(&commit("u", 0, 9));
    let old = rig.log.cluster.image.topic_named("u").unwrap().id;
    rig.log.cluster.apply(DeleteTopic(old));
    rig.log.cluster.create("u", 1);
    assert_eq!(rig.fetch("u", 0, 7), Ok(-1));
    rig.wait(Duration::from_mins(10));
    assert_eq!(rig.state(), state("Dead", 0));
}

#[test]
fn offsets_expire_only_once_nobody_has_used_them_for_the_retention() {
    let mut rig = Rig::new(&SHORT_RETENTION);
    let member = rig.form(&[consumer().with_session_timeout_ms(1_800_000)]);
    rig.commit(&commit_as(&member[0], "t", 1));
    rig.commit(&commit_as(&member[0], "u", 2));
    rig.wait(Duration::from_mins(20));
    assert_eq!(
        (rig.fetch("t", 0, 7), rig.fetch("u", 0, 7)),
        (Ok(1), Ok(-1))
    );

    rig.leave(&member[0]);
    rig.wait(Duration::from_mins(5));
    rig.fail_over();
    rig.wait(Duration::from_mins(4));
    assert_eq!(rig.fetch("t", 0, 7), Ok(1));
    rig.wait(Duration::from_mins(2));
    assert_eq!(rig.state(), state("Dead", 0));
    rig.fail_over();
    assert_eq!(rig.fetch("t", 0, 7), Ok(-1));
}

#[test]
fn expiry_does_not_undo_a_commit_in_flight() {
    let mut rig = Rig::new(&SHORT_RETENTION);
    rig.commit(&commit("t", 0, 1));
    rig.wait(Duration::from_secs(599));
    rig.followers_keep_up = false;
    rig.send(&commit("t", 0, 2), 8);
    rig.wait(Duration::from_secs(2));
    rig.followers_keep_up = true;
    rig.run();
    assert_eq!(rig.fetch("t", 0, 7), Ok(2));
}

#[test]
fn only_offsets_that_no_member_reads_can_be_deleted() {
    let topics = ["t", "u", "missing"].map(|name| {
        let topic = OffsetDeleteRequestTopic::default().with_name(topic(name));
        topic.with_partitions(vec![OffsetDeleteRequestPartition::default()])
    });
    let request = OffsetDeleteRequest::default().with_group_id(text(GROUP).into());
    let request = request.with_topics(topics.into());
    let mut rig = Rig::new(&[]);
    assert_eq!(rig.ask(&request, 0).error_code, 69);
    rig.commit(&commit("t", 0, 1));
    rig.commit(&commit("u", 0, 2));
    rig.form(&[consumer()]);
    let reply = rig.ask(&request, 0);
    let errors = reply.topics.iter().map(|t| t.partitions[0].error_code);
    assert_eq!(errors.collect::<Vec<_>>(), [86, 0, 3]);
    rig.fail_over();
    assert_eq!(
        (rig.fetch("t", 0, 7), rig.fetch("u", 0, 7)),
        (Ok(1), Ok(-1))
    );
}

#[test]
fn only_an_empty_group_can_be_deleted_and_it_stays_deleted() {
    let names = [GROUP, "missing"].map(|name| text(name).into());
    let request = DeleteGroupsRequest::default().with_groups_names(names.into());
    for version in versions::<DeleteGroupsRequest>() {
        let delete = |rig: &mut Rig| {
            let results = rig.ask(&request, version).results;
            Vec::from_iter(results.iter().map(|result| result.error_code))
        };
        let mut rig = Rig::new(&[]);
        let member = rig.form(&[consumer()]).remove(0);
        rig.commit(&commit_as(&member, "t", 1));
        assert_eq!(delete(&mut rig), [68, 69]);
        rig.leave(&member);
        assert_eq!(delete(&mut rig), [0, 69]);
        assert_eq!(rig.state(), state("Dead", 0));
        rig.fail_over();
        assert_eq!(rig.fetch("t", 0, 7), Ok(-1));
    }
}
