//! Topics, settings and elections. Any broker accepts these requests.

use std::collections::BTreeMap;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::create_partitions_request::CreatePartitionsTopic;
use kafka_protocol::messages::create_topics_request::{
    CreatableReplicaAssignment, CreatableTopic, CreatableTopicConfig,
};
use kafka_protocol::messages::describe_configs_request::DescribeConfigsResource;
use kafka_protocol::messages::describe_topic_partitions_request::{Cursor, TopicRequest};
use kafka_protocol::messages::elect_leaders_request::TopicPartitions;
use kafka_protocol::messages::incremental_alter_configs_request::{
    AlterConfigsResource, AlterableConfig,
};
use kafka_protocol::messages::list_partition_reassignments_request::ListPartitionReassignmentsTopics;
use kafka_protocol::messages::{
    CreatePartitionsRequest, CreateTopicsRequest, DeleteTopicsRequest, DescribeConfigsRequest,
    DescribeConfigsResponse, DescribeTopicPartitionsRequest, ElectLeadersRequest,
    IncrementalAlterConfigsRequest, ListPartitionReassignmentsRequest,
};

use super::cluster::{check_topic, partition_subject, topic_subject};
use super::error::{check, only};
use super::metadata::ids;
use super::{Cluster, Error, Partition, Topic, topic_name};

const TOPIC_RESOURCE: i8 = 2;
const BROKER_RESOURCE: i8 = 4;
const SET_OPERATION: i8 = 0;
const DELETE_OPERATION: i8 = 1;

/// A topic to create. What is not set takes the broker's default.
#[derive(Clone, Debug)]
pub struct NewTopic(CreatableTopic);

impl NewTopic {
    pub fn new(name: &str) -> Self {
        Self(
            CreatableTopic::default()
                .with_name(topic_name(name))
                .with_num_partitions(-1)
                .with_replication_factor(-1),
        )
    }

    pub fn partitions(self, count: i32) -> Self {
        Self(self.0.with_num_partitions(count))
    }

    pub fn replication_factor(self, count: i16) -> Self {
        Self(self.0.with_replication_factor(count))
    }

    /// Adds the next partition on these brokers, the first being its preferred leader. Use this
    /// instead of `partitions` and `replication_factor`.
    pub fn assign(mut self, replicas: &[i32]) -> Self {
        let assignment = CreatableReplicaAssignment::default()
            .with_partition_index(self.0.assignments.len() as i32)
            .with_broker_ids(replicas.iter().map(|&id| id.into()).collect());
        self.0.assignments.push(assignment);
        self
    }

    pub fn config(mut self, name: &str, value: impl ToString) -> Self {
        let config = CreatableTopicConfig::default()
            .with_name(name.to_owned().into())
            .with_value(Some(value.to_string().into()));
        self.0.configs.push(config);
        self
    }
}

/// A setting's value in force.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Setting {
    /// `None` if it has no value, or a secret one.
    pub value: Option<String>,
    pub source: SettingSource,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum SettingSource {
    Topic,
    /// Changed at run time for one broker.
    Broker,
    /// Changed at run time for all brokers.
    Cluster,
    /// The broker's settings file or command line.
    Static,
    Default,
    Other,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Election {
    /// Give a partition back to its first replica, if that is in sync.
    Preferred,
    /// Give a leaderless partition to any live replica, even if that loses acknowledged records.
    Unclean,
}

#[derive(Debug)]
#[non_exhaustive]
pub struct ElectionOutcome {
    pub topic: String,
    pub partition: i32,
    /// ELECTION_NOT_NEEDED is among the errors.
    pub result: Result<(), Error>,
}

impl Cluster {
    /// Creates a topic. Other brokers learn of it a moment later: see
    /// [`wait_for_topic`](Self::wait_for_topic).
    pub fn create_topic(&mut self, topic: &NewTopic) -> Result<(), Error> {
        let subject = topic_subject(&topic.0.name);
        let request = CreateTopicsRequest::default()
            .with_topics(vec![topic.0.clone()])
            .with_timeout_ms(self.options.request_timeout_ms());
        let result = only(&subject, self.call(&request)?.topics)?;
        check(subject, result.error_code, result.error_message.as_ref())
    }

    /// Creates a missing topic with the broker's defaults, if the broker lets writers do that
    /// (`auto.create.topics.enable`). Says whether it did.
    pub fn auto_create_topic(&mut self, name: &str) -> Result<bool, Error> {
        let missing = match self.topic(name) {
            Err(error) if error.kind() == Some(ResponseError::UnknownTopicOrPartition) => error,
            outcome => return outcome.map(|_| false),
        };
        let broker = only("the live brokers", self.brokers()?)?;
        let allowed = self
            .broker_settings(broker.id)?
            .remove("auto.create.topics.enable")
            .and_then(|setting| setting.value);
        if !allowed.is_some_and(|value| value.eq_ignore_ascii_case("true")) {
            return Err(missing);
        }
        let created = match self.create_topic(&NewTopic::new(name)) {
            Err(error) if error.kind() == Some(ResponseError::TopicAlreadyExists) => false,
            outcome => outcome.map(|()| true)?,
        };
        self.wait_for_topic(name, self.options.retry_for, |_| true)?;
        Ok(created)
    }

    pub fn delete_topic(&mut self, name: &str) -> Result<(), Error> {
        let request = DeleteTopicsRequest::default()
            .with_topic_names(vec![topic_name(name)])
            .with_timeout_ms(self.options.request_timeout_ms());
        let reply = self.on_any_broker(|client| client.call_within(&request, 1..=5))?;
        let result = only(topic_subject(name), reply.responses)?;
        check(
            topic_subject(name),
            result.error_code,
            result.error_message.as_ref(),
        )
    }

    /// Adds partitions until the topic has `total`.
    pub fn grow_topic(&mut self, name: &str, total: i32) -> Result<(), Error> {
        let topic = CreatePartitionsTopic::default()
            .with_name(topic_name(name))
            .with_count(total)
            .with_assignments(None);
        let request = CreatePartitionsRequest::default()
            .with_topics(vec![topic])
            .with_timeout_ms(self.options.request_timeout_ms());
        let result = only(topic_subject(name), self.call(&request)?.results)?;
        check(
            topic_subject(name),
            result.error_code,
            result.error_message.as_ref(),
        )
    }

    /// As [`topic`](Self::topic), with the eligible leader replicas and the moves under way, if
    /// the broker tells them.
    pub fn describe_topic(&mut self, name: &str) -> Result<Topic, Error> {
        let mut topic = self.describe_partitions(name)?;
        let wanted = ListPartitionReassignmentsTopics::default()
            .with_name(topic_name(name))
            .with_partition_indexes(topic.partitions.iter().map(|p| p.index).collect());
        let request = ListPartitionReassignmentsRequest::default().with_topics(Some(vec![wanted]));
        let moves = match self.call(&request) {
            Err(Error::Unsupported { .. }) => Vec::new(),
            reply => reply?.topics,
        };
        for moving in moves.into_iter().flat_map(|topic| topic.partitions) {
            let partitions = &mut topic.partitions;
            if let Ok(at) = partitions.binary_search_by_key(&moving.partition_index, |p| p.index) {
                partitions[at].replicas = ids(&moving.replicas);
                partitions[at].adding = ids(&moving.adding_replicas);
                partitions[at].removing = ids(&moving.removing_replicas);
            }
        }
        Ok(topic)
    }

    fn describe_partitions(&mut self, name: &str) -> Result<Topic, Error> {
        let mut request = DescribeTopicPartitionsRequest::default()
            .with_topics(vec![TopicRequest::default().with_name(topic_name(name))])
            .with_cursor(None);
        let mut partitions = BTreeMap::new();
        loop {
            let reply = match self.call(&request) {
                Err(Error::Unsupported { .. }) => return self.topic(name),
                reply => reply?,
            };
            let page = only(topic_subject(name), reply.topics)?;
            check_topic(name, page.error_code)?;
            let before = partitions.len();
            partitions.extend(
                page.partitions
                    .iter()
                    .map(|p| (p.partition_index, Partition::from_description(p))),
            );
            let Some(next) = reply.next_cursor.filter(|_| partitions.len() > before) else {
                let partitions = partitions.into_values().collect();
                return Ok(Topic {
                    name: name.to_owned(),
                    id: page.topic_id,
                    is_internal: page.is_internal,
                    partitions,
                });
            };
            request.cursor = Some(
                Cursor::default()
                    .with_topic_name(next.topic_name)
                    .with_partition_index(next.partition_index),
            );
        }
    }

    /// Every setting of a topic, by name.
    pub fn topic_settings(&mut self, name: &str) -> Result<BTreeMap<String, Setting>, Error> {
        settings(
            topic_subject(name),
            self.call(&describe_configs(TOPIC_RESOURCE, name))?,
        )
    }

    /// Every setting of a broker, by name.
    pub fn broker_settings(&mut self, id: i32) -> Result<BTreeMap<String, Setting>, Error> {
        let request = describe_configs(BROKER_RESOURCE, &id.to_string());
        settings(
            format!("broker {id}"),
            self.on_broker(id, |client| client.call(&request))?,
        )
    }

    /// Sets each named setting, or with `None` returns it to its default. All change or none does.
    pub fn alter_topic_settings(
        &mut self,
        name: &str,
        changes: &[(&str, Option<&str>)],
    ) -> Result<(), Error> {
        let configs = changes.iter().map(|&(setting, value)| {
            AlterableConfig::default()
                .with_name(setting.to_owned().into())
                .with_config_operation(if value.is_some() {
                    SET_OPERATION
                } else {
                    DELETE_OPERATION
                })
                .with_value(value.map(|value| value.to_owned().into()))
        });
        let resource = AlterConfigsResource::default()
            .with_resource_type(TOPIC_RESOURCE)
            .with_resource_name(name.to_owned().into())
            .with_configs(configs.collect());
        let request = IncrementalAlterConfigsRequest::default().with_resources(vec![resource]);
        let result = only(topic_subject(name), self.call(&request)?.responses)?;
        check(
            topic_subject(name),
            result.error_code,
            result.error_message.as_ref(),
        )
    }

    /// Holds elections for some partitions of a topic, or with `None` wherever one is needed.
    pub fn elect_leaders(
        &mut self,
        election: Election,
        partitions: Option<(&str, &[i32])>,
    ) -> Result<Vec<ElectionOutcome>, Error> {
        let partitions = partitions.map(|(topic, indexes)| {
            vec![
                TopicPartitions::default()
                    .with_topic(topic_name(topic))
                    .with_partitions(indexes.to_vec()),
            ]
        });
        let request = ElectLeadersRequest::default()
            .with_election_type(i8::from(election == Election::Unclean))
            .with_topic_partitions(partitions)
            .with_timeout_ms(self.options.request_timeout_ms());
        let reply = self.call(&request)?;
        check("the election", reply.error_code, None)?;
        let mut outcomes = Vec::new();
        for topic in reply.replica_election_results {
            outcomes.extend(topic.partition_result.iter().map(|result| ElectionOutcome {
                topic: topic.topic.to_string(),
                partition: result.partition_id,
                result: check(
                    partition_subject(&topic.topic, result.partition_id),
                    result.error_code,
                    result.error_message.as_ref(),
                ),
            }));
        }
        outcomes.sort_by(|a, b| (&a.topic, a.partition).cmp(&(&b.topic, b.partition)));
        Ok(outcomes)
    }
}

fn describe_configs(resource_type: i8, name: &str) -> DescribeConfigsRequest {
    let resource = DescribeConfigsResource::default()
        .with_resource_type(resource_type)
        .with_resource_name(name.to_owned().into())
        .with_configuration_keys(None);
    DescribeConfigsRequest::default().with_resources(vec![resource])
}

fn settings(
    subject: String,
    reply: DescribeConfigsResponse,
) -> Result<BTreeMap<String, Setting>, Error> {
    let result = only(&subject, reply.results)?;
    check(subject, result.error_code, result.error_message.as_ref())?;
    let settings = result.configs.into_iter().map(|config| {
        let source = match config.config_source {
            1 => SettingSource::Topic,
            2 => SettingSource::Broker,
            3 => SettingSource::Cluster,
            4 => SettingSource::Static,
            5 => SettingSource::Default,
            _ => SettingSource::Other,
        };
        (
            config.name.to_string(),
            Setting {
                value: config.value.map(|value| value.to_string()),
                source,
            },
        )
    });
    Ok(settings.collect())
}
