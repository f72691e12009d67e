//! What the members of both group protocols do alike: fetch and commit offsets, and keep a record.

use kafka_protocol::ResponseError;
use kafka_protocol::messages::offset_commit_request::{
    OffsetCommitRequestPartition, OffsetCommitRequestTopic,
};
use kafka_protocol::messages::offset_fetch_request::OffsetFetchRequestTopic;
use kafka_protocol::messages::{GroupId, OffsetCommitRequest, OffsetFetchRequest};
use kafka_protocol::protocol::StrBytes;

use super::connection::{Connection, status, text, topic_name};
use super::io::Io;
use crate::history::{Assignment, Commit, GroupHistory, OffsetFetch};

pub struct Membership {
    pub group: GroupId,
    pub id: StrBytes,
    /// Or the member's epoch.
    pub generation: i32,
    io: Io,
    topic: String,
}

impl Membership {
    pub fn new(io: &Io, topic: &str, group: &str) -> Self {
        Self {
            group: GroupId(text(group)),
            id: StrBytes::default(),
            generation: -1,
            io: io.clone(),
            topic: topic.to_owned(),
        }
    }

    pub fn note_assignment(&self, partitions: Vec<i32>) {
        let assignment = Assignment {
            member: self.id.to_string(),
            generation: self.generation,
            partitions,
            received_at: self.io.now(),
        };
        tracing::debug!("{assignment:?}");
        self.record(|group| group.assignments.push(assignment));
    }

    pub async fn fetch_offsets(
        &self,
        connection: &mut Connection,
        partitions: &[i32],
    ) -> Result<(), ResponseError> {
        if partitions.is_empty() {
            return Ok(());
        }
        let topic = OffsetFetchRequestTopic::default()
            .with_name(topic_name(&self.topic))
            .with_partition_indexes(partitions.to_vec());
        let request = OffsetFetchRequest::default()
            .with_group_id(self.group.clone())
            .with_topics(Some(vec![topic]));
        let sent_at = self.io.now();
        let response = connection.call(&request, 7).await?;
        status(response.error_code)?;
        for answer in response.topics.iter().flat_map(|topic| &topic.partitions) {
            status(answer.error_code)?;
            let fetch = OffsetFetch {
                generation: self.generation,
                partition: answer.partition_index,
                sent_at,
                offset: answer.committed_offset,
            };
            self.record(|group| group.fetches.push(fetch));
        }
        Ok(())
    }

    pub async fn commit(
        &self,
        connection: &mut Connection,
        partition: Option<i32>,
    ) -> Result<(), ResponseError> {
        let Some(partition) = partition else {
            return Ok(());
        };
        let commit = Commit {
            generation: self.generation,
            partition,
            sent_at: self.io.now(),
            acknowledged_at: None,
        };
        let number = self.record(|group| {
            group.commits.push(commit);
            group.commits.len() - 1
        });
        let offset = OffsetCommitRequestPartition::default()
            .with_partition_index(partition)
            .with_committed_offset(number as i64);
        let topic = OffsetCommitRequestTopic::default()
            .with_name(topic_name(&self.topic))
            .with_partitions(vec![offset]);
        let request = OffsetCommitRequest::default()
            .with_group_id(self.group.clone())
            .with_generation_id_or_member_epoch(self.generation)
            .with_member_id(self.id.clone())
            .with_topics(vec![topic]);
        let response = connection.call(&request, 9).await?;
        status(response.topics[0].partitions[0].error_code)?;
        let now = self.io.now();
        self.record(|group| group.commits[number].acknowledged_at = Some(now));
        Ok(())
    }

    pub fn record<R>(&self, write: impl FnOnce(&mut GroupHistory) -> R) -> R {
        let groups = &mut self.io.history().groups;
        write(groups.entry(self.group.to_string()).or_default())
    }
}
