//! Listing, describing and deleting consumer groups, and reading and setting their offsets.

use std::collections::BTreeMap;

use acklog_engine::Offset;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::offset_commit_request::{
    OffsetCommitRequestPartition, OffsetCommitRequestTopic,
};
use kafka_protocol::messages::{
    ConsumerGroupDescribeRequest, DeleteGroupsRequest, DescribeGroupsRequest,
    FindCoordinatorRequest, GroupId, ListGroupsRequest, OffsetCommitRequest, OffsetFetchRequest,
};

use super::broker::Client;
use super::cluster::{Backoff, Cluster};
use super::error::{Error, check, only};
use super::topic_name;
use crate::guard;

/// By topic and partition.
pub type GroupOffsets = BTreeMap<(String, i32), Offset>;

#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Group {
    pub name: String,
    /// `classic` or `consumer`. It and the state are empty in a list from an old Kafka.
    pub protocol: String,
    pub state: String,
    /// Empty in a list.
    pub members: Vec<Member>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Member {
    pub id: String,
    pub client_id: String,
    pub host: String,
    /// Topics and partitions. Empty for a member that is not a consumer.
    pub assigned: Vec<(String, i32)>,
}

impl Cluster {
    /// The groups of every live broker, by name.
    pub fn groups(&mut self) -> Result<Vec<Group>, Error> {
        self.retry(|cluster| {
            let mut groups = BTreeMap::new();
            for broker in cluster.brokers()? {
                let reply =
                    cluster.on_broker(broker.id, |to| to.call(&ListGroupsRequest::default()))?;
                check(
                    format!("the groups of broker {}", broker.id),
                    reply.error_code,
                    None,
                )?;
                groups.extend(reply.groups.into_iter().map(|it| (it.group_id.clone(), it)));
            }
            let groups = groups.into_values().map(|it| Group {
                name: it.group_id.to_string(),
                protocol: it.group_type.to_lowercase(),
                state: it.group_state.to_string(),
                members: Vec::new(),
            });
            Ok(groups.collect())
        })
    }

    /// `None` if there is no such group.
    pub fn describe_group(&mut self, name: &str) -> Result<Option<Group>, Error> {
        match self.on_coordinator(name, |to| describe_classic(to, name))? {
            None => self.on_coordinator(name, |to| describe_consumer(to, name)),
            found => Ok(found),
        }
    }

    pub fn committed_offsets(&mut self, group: &str) -> Result<GroupOffsets, Error> {
        let request = OffsetFetchRequest::default()
            .with_group_id(group_id(group))
            .with_topics(None);
        self.on_coordinator(group, |to| {
            let reply = to.call_within(&request, 2..=7)?;
            check(subject(group), reply.error_code, None)?;
            let mut offsets = GroupOffsets::new();
            for topic in reply.topics {
                for found in topic.partitions {
                    check(subject(group), found.error_code, None)?;
                    let partition = (topic.name.to_string(), found.partition_index);
                    offsets.extend(
                        (found.committed_offset >= 0)
                            .then_some((partition, Offset(found.committed_offset))),
                    );
                }
            }
            Ok(offsets)
        })
    }

    /// Commits from outside the group, which must have no members.
    pub fn set_offsets(&mut self, group: &str, offsets: &GroupOffsets) -> Result<(), Error> {
        let mut topics: BTreeMap<&str, Vec<_>> = BTreeMap::new();
        for ((topic, index), offset) in offsets {
            let partition = OffsetCommitRequestPartition::default().with_partition_index(*index);
            (topics.entry(topic).or_default()).push(partition.with_committed_offset(offset.0));
        }
        let topic = |(name, partitions)| {
            OffsetCommitRequestTopic::default()
                .with_name(topic_name(name))
                .with_partitions(partitions)
        };
        let request = OffsetCommitRequest::default()
            .with_group_id(group_id(group))
            .with_topics(topics.into_iter().map(topic).collect());
        self.on_coordinator(group, |to| {
            let mut results = (to.call_within(&request, 2..=9)?.topics.into_iter())
                .flat_map(|topic| topic.partitions);
            results.try_for_each(|result| check(subject(group), result.error_code, None))
        })
    }

    /// Deletes a group that has no members, and its offsets.
    pub fn delete_group(&mut self, group: &str) -> Result<(), Error> {
        let request = DeleteGroupsRequest::default().with_groups_names(vec![group_id(group)]);
        self.on_coordinator(group, |to| {
            check(
                subject(group),
                only(subject(group), to.call(&request)?.results)?.error_code,
                None,
            )
        })
    }

    /// The broker that coordinates a group now.
    pub(super) fn coordinator(&mut self, group: &str) -> Result<i32, Error> {
        let request = FindCoordinatorRequest::default().with_key(group.to_owned().into());
        let found = self.on_any_broker(|to| to.call_within(&request, 0..=3))?;
        check(
            subject(group),
            found.error_code,
            found.error_message.as_ref(),
        )?;
        Ok(found.node_id.0)
    }

    fn on_coordinator<T>(
        &mut self,
        group: &str,
        mut exchange: impl FnMut(&mut Client) -> Result<T, Error>,
    ) -> Result<T, Error> {
        self.retry(|cluster| {
            let coordinator = cluster.coordinator(group)?;
            cluster.on_broker(coordinator, &mut exchange)
        })
    }

    fn retry<T>(
        &mut self,
        mut attempt: impl FnMut(&mut Self) -> Result<T, Error>,
    ) -> Result<T, Error> {
        let mut backoff = Backoff::new(self.options.retry_for);
        loop {
            match attempt(self) {
                Err(error) if error.is_retriable() && backoff.wait() => {
                    if backoff.became_long() {
                        (self.options.on_delay)(&error);
                    }
                }
                outcome => return outcome,
            }
        }
    }
}

fn describe_classic(to: &mut Client, name: &str) -> Result<Option<Group>, Error> {
    // Up to this version a missing group is described as dead, without an error.
    let request = DescribeGroupsRequest::default().with_groups(vec![group_id(name)]);
    let group = only(subject(name), to.call_within(&request, 0..=5)?.groups)?;
    check(subject(name), group.error_code, None)?;
    let members = group.members.into_iter().map(|member| {
        let assignment = guard::decode_assignment(member.member_assignment).ok();
        let topics = (assignment.filter(|_| &*group.protocol_type == "consumer"))
            .map(|it| it.assigned_partitions);
        Member {
            id: member.member_id.to_string(),
            client_id: member.client_id.to_string(),
            host: member.client_host.to_string(),
            assigned: flatten(
                topics
                    .iter()
                    .flatten()
                    .map(|it| (it.topic.as_str(), &it.partitions)),
            ),
        }
    });
    Ok((&*group.group_state != "Dead").then(|| Group {
        name: name.to_owned(),
        protocol: "classic".to_owned(),
        state: group.group_state.to_string(),
        members: members.collect(),
    }))
}

fn describe_consumer(to: &mut Client, name: &str) -> Result<Option<Group>, Error> {
    let request = ConsumerGroupDescribeRequest::default().with_group_ids(vec![group_id(name)]);
    let group = match to.call(&request) {
        Err(Error::Unsupported { .. }) => return Ok(None),
        reply => only(subject(name), reply?.groups)?,
    };
    let missing = [
        ResponseError::GroupIdNotFound,
        ResponseError::UnsupportedVersion,
    ];
    if missing.iter().any(|error| error.code() == group.error_code) {
        return Ok(None);
    }
    check(
        subject(name),
        group.error_code,
        group.error_message.as_ref(),
    )?;
    let members = group.members.into_iter().map(|member| Member {
        id: member.member_id.to_string(),
        client_id: member.client_id.to_string(),
        host: member.client_host.to_string(),
        assigned: flatten(
            (member.assignment.topic_partitions.iter())
                .map(|it| (it.topic_name.as_str(), &it.partitions)),
        ),
    });
    Ok(Some(Group {
        name: name.to_owned(),
        protocol: "consumer".to_owned(),
        state: group.group_state.to_string(),
        members: members.collect(),
    }))
}

fn flatten<'a>(topics: impl Iterator<Item = (&'a str, &'a Vec<i32>)>) -> Vec<(String, i32)> {
    let partitions = |(topic, indexes): (&'a str, &'a Vec<i32>)| {
        indexes.iter().map(move |&index| (topic.to_owned(), index))
    };
    topics.flat_map(partitions).collect()
}

fn group_id(name: &str) -> GroupId {
    GroupId(name.to_owned().into())
}

fn subject(group: &str) -> String {
    format!("group {group:?}")
}
