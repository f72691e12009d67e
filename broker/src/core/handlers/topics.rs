//! CreateTopics, DeleteTopics and CreatePartitions.

use std::collections::BTreeSet;

use acklog_protocol::wire::ResponseHeader;
use acklog_replication::config::TopicSetting;
use acklog_replication::metadata::{
    AdminRequest, BrokerId, Config, Done, MorePartitions, NewTopic, Placement, TopicId, TopicRef,
    check_topic_name,
};
use kafka_protocol::ResponseError;
use kafka_protocol::messages::create_partitions_response::CreatePartitionsTopicResult;
use kafka_protocol::messages::create_topics_request::CreatableTopic;
use kafka_protocol::messages::create_topics_response::{
    CreatableTopicConfigs, CreatableTopicResult,
};
use kafka_protocol::messages::delete_topics_request::DeleteTopicState;
use kafka_protocol::messages::delete_topics_response::DeletableTopicResult;
use kafka_protocol::messages::{
    self, CreatePartitionsRequest, CreatePartitionsResponse, CreateTopicsRequest,
    CreateTopicsResponse, DeleteTopicsRequest, DeleteTopicsResponse, TopicName,
};

use super::configs::{check_together, describe_topic, min_isr_warning};
use crate::core::close::Close;
use crate::core::cluster_view::ClusterView;
use crate::core::forward::Outcome;
use crate::core::internal_topics::{self, is_internal};
use crate::core::reply::{Failure, distinct, status, text};

/// Stands for the broker's default in a partition count or a replication factor.
const DEFAULT: i16 = -1;
/// Older clients do not know TOPIC_DELETION_DISABLED.
const DELETION_DISABLED_VERSION: i16 = 3;

pub(crate) fn create_topics(
    cluster: &ClusterView<'_>,
    header: ResponseHeader,
    request: CreateTopicsRequest,
) -> Result<Outcome, Close> {
    let (mut asked, mut items) = (Vec::new(), Vec::new());
    for (topic, repeated) in distinct(request.topics, |topic| topic.name.clone()) {
        let item = match repeated {
            true => Err(Failure::repeated(&topic.name)),
            false => new_topic(cluster, &topic),
        };
        let config = item.as_ref().map(|new| new.config.clone());
        asked.push((topic.name, config.unwrap_or_default()));
        items.push(item);
    }
    let validate_only = request.validate_only;
    Outcome::forward(
        cluster,
        header,
        request.timeout_ms,
        items,
        |topics| AdminRequest::CreateTopics {
            topics,
            validate_only,
        },
        move |cluster, outcomes| {
            let results = (asked.into_iter().zip(outcomes))
                .map(|((name, config), outcome)| created(cluster, name, &config, outcome));
            CreateTopicsResponse::default().with_topics(results.collect())
        },
    )
}

/// The controller has the last word on names, but their errors come before any other.
fn new_topic(cluster: &ClusterView<'_>, topic: &CreatableTopic) -> Result<NewTopic, Failure> {
    let name = topic.name.as_str();
    check_topic_name(name)?;
    if name == "__cluster_metadata" {
        return Err(Failure::invalid_request("Kafka reserves this name."));
    }
    let checked = config(cluster, topic).and_then(|config| {
        Ok(NewTopic {
            name: name.to_owned(),
            placement: placement(cluster, topic)?,
            config,
        })
    });
    if checked.is_err() && cluster.image.topic_named(name).is_some() {
        let message = format!("Topic '{name}' already exists.");
        return Err(Failure::new(ResponseError::TopicAlreadyExists, message));
    }
    checked
}

fn config(cluster: &ClusterView<'_>, topic: &CreatableTopic) -> Result<Config, Failure> {
    let mut config = Config::new();
    for entry in &topic.configs {
        let setting = TopicSetting::named(&entry.name)?;
        let value = entry.value.as_ref().ok_or_else(|| {
            let message = format!("{} needs a value.", setting.name);
            Failure::new(ResponseError::InvalidConfig, message)
        })?;
        config.insert(setting.name.to_owned(), setting.check(value)?);
    }
    check_together(cluster, &config, cluster.image.cluster_config())?;
    if is_internal(&topic.name) {
        config.extend(internal_topics::fixed_config(cluster, &topic.name));
    }
    Ok(config)
}

fn placement(cluster: &ClusterView<'_>, topic: &CreatableTopic) -> Result<Placement, Failure> {
    let partitions = Some(topic.num_partitions).filter(|&n| n != i32::from(DEFAULT));
    let replication_factor = Some(topic.replication_factor).filter(|&n| n != DEFAULT);
    if topic.assignments.is_empty() {
        let settings = cluster.settings;
        return Ok(Placement::Even {
            partitions: partitions.unwrap_or(settings.default_partitions),
            replication_factor: replication_factor.unwrap_or(settings.default_replication_factor),
        });
    }
    if partitions.is_some() || replication_factor.is_some() {
        return Err(Failure::invalid_request(
            "With a manual assignment, the partition count and the replication factor must be -1.",
        ));
    }
    let mut assignments: Vec<_> = topic.assignments.iter().collect();
    assignments.sort_by_key(|assignment| assignment.partition_index);
    let indexes = assignments.iter().map(|a| a.partition_index);
    if !indexes.eq((0..).take(assignments.len())) {
        return Err(Failure::new(
            ResponseError::InvalidReplicaAssignment,
            "A manual assignment must number its partitions 0, 1, 2 and so on, each once.",
        ));
    }
    let replicas = assignments.iter().map(|a| broker_ids(&a.broker_ids));
    Ok(Placement::Manual(replicas.collect()))
}

fn created(
    cluster: &ClusterView<'_>,
    name: TopicName,
    config: &Config,
    outcome: Result<Done, Failure>,
) -> CreatableTopicResult {
    let (code, message) = status(&outcome);
    let result = CreatableTopicResult::default()
        .with_name(name)
        .with_error_code(code)
        .with_error_message(message);
    let Ok(Done {
        topic: Some(topic), ..
    }) = outcome
    else {
        return result;
    };
    let configs = describe_topic(cluster, config).into_iter().map(|entry| {
        CreatableTopicConfigs::default()
            .with_name(entry.name)
            .with_value(entry.value)
            .with_config_source(entry.config_source)
    });
    let replicas = topic.replication_factor as usize;
    result
        .with_error_message(min_isr_warning(cluster, &topic.name, config, replicas))
        .with_topic_id(topic.id.0)
        .with_num_partitions(topic.partitions)
        .with_replication_factor(topic.replication_factor)
        .with_configs(Some(configs.collect()))
}

pub(crate) fn delete_topics(
    cluster: &ClusterView<'_>,
    header: ResponseHeader,
    request: DeleteTopicsRequest,
) -> Result<Outcome, Close> {
    let by_name = |name| DeleteTopicState::default().with_name(Some(name));
    let mut asked = request.topics;
    asked.extend(request.topic_names.into_iter().map(by_name));
    merge_aliases(cluster, &mut asked);
    let asked = distinct(asked, |topic| (topic.name.clone(), topic.topic_id));

    let check = |(topic, repeated): &(DeleteTopicState, bool)| {
        if !cluster.settings.delete_topics {
            let error = match header.version {
                ..DELETION_DISABLED_VERSION => ResponseError::InvalidRequest,
                _ => ResponseError::TopicDeletionDisabled,
            };
            let message = "This broker has delete.topic.enable=false.";
            return Err(Failure::new(error, message));
        }
        match (&topic.name, topic.topic_id.is_nil()) {
            _ if *repeated => Err(Failure::invalid_request("The request names it twice.")),
            (Some(name), true) => Ok(TopicRef::Name(name.to_string())),
            (None, false) => Ok(TopicRef::Id(TopicId(topic.topic_id))),
            _ => Err(Failure::invalid_request("Give either a name or an id.")),
        }
    };
    Outcome::forward(
        cluster,
        header,
        request.timeout_ms,
        asked.iter().map(check).collect(),
        |topics| AdminRequest::DeleteTopics { topics },
        move |_, outcomes| {
            let results = asked
                .into_iter()
                .zip(outcomes)
                .map(|((asked, _), outcome)| {
                    let (code, message) = status(&outcome);
                    let (name, id) = match outcome {
                        Ok(Done {
                            topic: Some(topic), ..
                        }) => (Some(text(&topic.name).into()), topic.id.0),
                        _ => (asked.name, asked.topic_id),
                    };
                    DeletableTopicResult::default()
                        .with_name(name)
                        .with_topic_id(id)
                        .with_error_code(code)
                        .with_error_message(message)
                });
            DeleteTopicsResponse::default().with_responses(results.collect())
        },
    )
}

/// A topic that is asked for once by name and once by id becomes a repeated item with both.
fn merge_aliases(cluster: &ClusterView<'_>, asked: &mut [DeleteTopicState]) {
    let lookup = |item: &DeleteTopicState| match &item.name {
        Some(name) => cluster.image.topic_named(name),
        None => cluster.image.topic(TopicId(item.topic_id)),
    };
    let mentions: BTreeSet<(TopicId, bool)> = (asked.iter())
        .filter_map(|item| Some((lookup(item)?.id, item.name.is_some())))
        .collect();
    for item in asked {
        if let Some(topic) = lookup(item)
            && mentions.contains(&(topic.id, item.name.is_none()))
        {
            item.name = Some(text(&topic.name).into());
            item.topic_id = topic.id.0;
        }
    }
}

pub(crate) fn create_partitions(
    cluster: &ClusterView<'_>,
    header: ResponseHeader,
    request: CreatePartitionsRequest,
) -> Result<Outcome, Close> {
    let (mut names, mut items) = (Vec::new(), Vec::new());
    for (topic, repeated) in distinct(request.topics, |topic| topic.name.clone()) {
        let assignments = (topic.assignments)
            .map(|added| added.iter().map(|a| broker_ids(&a.broker_ids)).collect());
        items.push(if repeated {
            Err(Failure::repeated(&topic.name))
        } else if is_internal(&topic.name) {
            Err(Failure::new(
                ResponseError::InvalidTopicException,
                "More partitions would move groups and transactions away from their stored state.",
            ))
        } else {
            Ok(MorePartitions {
                topic: topic.name.to_string(),
                total: topic.count,
                assignments,
            })
        });
        names.push(topic.name);
    }
    let validate_only = request.validate_only;
    Outcome::forward(
        cluster,
        header,
        request.timeout_ms,
        items,
        |topics| AdminRequest::CreatePartitions {
            topics,
            validate_only,
        },
        move |_, outcomes| {
            let statuses = outcomes.iter().map(status);
            let results = names
                .into_iter()
                .zip(statuses)
                .map(|(name, (code, message))| {
                    CreatePartitionsTopicResult::default()
                        .with_name(name)
                        .with_error_code(code)
                        .with_error_message(message)
                });
            CreatePartitionsResponse::default().with_results(results.collect())
        },
    )
}

fn broker_ids(ids: &[messages::BrokerId]) -> Vec<BrokerId> {
    ids.iter().map(|id| BrokerId(id.0)).collect()
}
