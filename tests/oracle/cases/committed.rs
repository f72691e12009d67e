//! A group's committed offsets.

use kafka_protocol::messages::offset_commit_request::{
    OffsetCommitRequestPartition, OffsetCommitRequestTopic,
};
use kafka_protocol::messages::offset_delete_request::{
    OffsetDeleteRequestPartition, OffsetDeleteRequestTopic,
};
use kafka_protocol::messages::offset_fetch_request::{
    OffsetFetchRequestGroup, OffsetFetchRequestTopic, OffsetFetchRequestTopics,
};
use kafka_protocol::messages::*;

use super::Cases;
use super::groups::{describe, form, join_first, leave, wait_for_coordinator};
use crate::probe::Probe;
use crate::requests::*;

pub(super) fn add(cases: &mut Cases) {
    add_commit(cases);
    add_fetch_and_delete(cases);
}

fn add_commit(cases: &mut Cases) {
    cases.add_versions(
        "offset-commit",
        ApiKey::OffsetCommit,
        2..=9,
        |probe, version| {
            start(probe);
            let request = commit(probe, &[(0, 42), (9, 1)]);
            probe.ask(&request, version);
            show(probe, 7);
        },
    );
    cases.add("offset-commit-makes-an-empty-group", |probe| {
        start(probe);
        let request = commit(probe, &[(0, 42)]);
        probe.prepare(&request, 8);
        probe.ask(&describe(probe), 5);
    });
    cases.add("offset-commit-may-go-back", |probe| {
        start(probe);
        for offset in [42, 7, -5] {
            let request = commit(probe, &[(0, offset)]);
            probe.ask(&request, 8);
            show(probe, 7);
        }
    });
    cases.add("offset-commit-unknown-topic", |probe| {
        wait_for_coordinator(probe);
        let request = commit(probe, &[(0, 42)]);
        probe.ask(&request, 8);
    });
    cases.add("offset-commit-metadata", |probe| {
        start(probe);
        let mut request = commit(probe, &[(0, 42), (1, 43)]);
        request.topics[0].partitions[0].committed_metadata = None;
        request.topics[0].partitions[1].committed_metadata = Some(text(&"x".repeat(4097)));
        probe.ask(&request, 8);
        show(probe, 7);
    });
    cases.add("offset-commit-generation-of-an-unknown-group", |probe| {
        start(probe);
        let request = commit(probe, &[(0, 42)])
            .with_generation_id_or_member_epoch(3)
            .with_member_id(text("nobody"));
        probe.ask(&request, 8);
        probe.ask(&request, 9);
    });
    cases.add("offset-commit-in-a-stable-group", |probe| {
        start(probe);
        let member = form(probe);
        for (offset, member, generation) in [
            (1, member.clone(), 1),
            (2, member, 9),
            (3, text("nobody"), 1),
            (4, text(""), -1),
        ] {
            let request = commit(probe, &[(0, offset)])
                .with_generation_id_or_member_epoch(generation)
                .with_member_id(member);
            probe.ask(&request, 8);
        }
        show(probe, 7);
    });
    cases.add("offset-commit-before-the-assignment", |probe| {
        start(probe);
        let member = join_first(probe);
        let request = commit(probe, &[(0, 42)])
            .with_generation_id_or_member_epoch(1)
            .with_member_id(member);
        probe.ask(&request, 8);
    });
}

fn add_fetch_and_delete(cases: &mut Cases) {
    cases.add_versions(
        "offset-fetch",
        ApiKey::OffsetFetch,
        1..=9,
        |probe, version| {
            start(probe);
            show(probe, version);
            let request = commit(probe, &[(0, 42)]);
            probe.prepare(&request, 8);
            show(probe, version);
        },
    );
    cases.add("offset-fetch-all-topics", |probe| {
        start(probe);
        let request = commit(probe, &[(1, 42)]);
        probe.prepare(&request, 8);
        probe.ask(
            &OffsetFetchRequest::default()
                .with_group_id(probe.group())
                .with_topics(None),
            7,
        );
        let groups = [probe.group(), GroupId(text("no-such-group"))].map(|id| {
            OffsetFetchRequestGroup::default()
                .with_group_id(id)
                .with_topics(None)
        });
        probe.ask(&OffsetFetchRequest::default().with_groups(groups.into()), 8);
    });
    cases.add("offsets-go-with-their-group", |probe| {
        start(probe);
        let request = commit(probe, &[(0, 42)]);
        probe.prepare(&request, 8);
        probe.ask(
            &DeleteGroupsRequest::default().with_groups_names(vec![probe.group()]),
            2,
        );
        show(probe, 7);
    });
    cases.add("offsets-go-with-their-topic", |probe| {
        start(probe);
        let request = commit(probe, &[(0, 42)]);
        probe.prepare(&request, 8);
        probe.clean_up();
        let all = OffsetFetchRequest::default()
            .with_group_id(probe.group())
            .with_topics(None);
        probe.wait_until("the offsets to go", |probe| {
            probe.prepare(&all, 7).topics.is_empty()
        });
        show(probe, 7);
    });
    cases.add_versions(
        "offset-delete",
        ApiKey::OffsetDelete,
        0..=0,
        |probe, version| {
            start(probe);
            let partitions = [0, 9]
                .map(|index| OffsetDeleteRequestPartition::default().with_partition_index(index));
            let topic = OffsetDeleteRequestTopic::default()
                .with_name(probe.topic())
                .with_partitions(partitions.into());
            let delete = OffsetDeleteRequest::default()
                .with_group_id(probe.group())
                .with_topics(vec![topic]);
            probe.ask(&delete, version);
            let request = commit(probe, &[(0, 42), (1, 43)]);
            probe.prepare(&request, 8);
            let member = form(probe);
            probe.ask(&delete, version);
            probe.prepare(&leave(probe, &member, 3), 3);
            probe.ask(&delete, version);
            show(probe, 7);
        },
    );
}

fn start(probe: &mut Probe) {
    probe.create(2, &[]);
    wait_for_coordinator(probe);
}

/// As a client outside the group commits.
fn commit(probe: &mut Probe, offsets: &[(i32, i64)]) -> OffsetCommitRequest {
    let partitions = offsets.iter().map(|&(index, offset)| {
        OffsetCommitRequestPartition::default()
            .with_partition_index(index)
            .with_committed_offset(offset)
            .with_committed_leader_epoch(3)
            .with_committed_metadata(Some(text("note")))
    });
    let topic = OffsetCommitRequestTopic::default()
        .with_name(probe.topic())
        .with_partitions(partitions.collect());
    OffsetCommitRequest::default()
        .with_group_id(probe.group())
        .with_topics(vec![topic])
}

/// Notes the offsets committed for partitions 0 and 1.
fn show(probe: &mut Probe, version: i16) {
    let request = if version < 8 {
        let topic = OffsetFetchRequestTopic::default()
            .with_name(probe.topic())
            .with_partition_indexes(vec![0, 1]);
        OffsetFetchRequest::default()
            .with_group_id(probe.group())
            .with_topics(Some(vec![topic]))
    } else {
        let topic = OffsetFetchRequestTopics::default()
            .with_name(probe.topic())
            .with_partition_indexes(vec![0, 1]);
        let group = OffsetFetchRequestGroup::default()
            .with_group_id(probe.group())
            .with_topics(Some(vec![topic]));
        OffsetFetchRequest::default().with_groups(vec![group])
    };
    probe.ask(&request, version);
}

/// Makes the case's group exist. Its topic must.
pub fn commit_an_offset(probe: &mut Probe) {
    wait_for_coordinator(probe);
    let request = commit(probe, &[(0, 1)]);
    assert_eq!(
        probe.prepare(&request, 8).topics[0].partitions[0].error_code,
        0
    );
}
