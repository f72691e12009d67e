//! The rights for requests about topics. Produce and Fetch check theirs as they look a topic up.

use acklog_replication::metadata::Operation::*;
use acklog_replication::metadata::{ResourceType, TopicId};
use kafka_protocol::ResponseError;
use kafka_protocol::messages::*;

use super::verdict::{TOPIC_DENIED, Verdict, message, take_denied};
use crate::core::cluster_view::ClusterView;
use crate::core::reply::text;
use crate::core::security::authorizer::{Authorizer, CLUSTER_NAME};

pub(crate) fn metadata(
    auth: &Authorizer<'_>,
    cluster: &ClusterView<'_>,
    request: &mut MetadataRequest,
) -> Verdict<MetadataRequest> {
    let creates = request.allow_auto_topic_creation && cluster.settings.auto_create_topics;
    let is_allowed = |asked: &metadata_request::MetadataRequestTopic| match (
        auth.image.topic(TopicId(asked.topic_id)),
        &asked.name,
    ) {
        (Some(topic), _) => auth.topic(Describe, &topic.name),
        (None, Some(name)) if asked.topic_id.is_nil() => {
            let would_create = creates && auth.image.topic_named(name).is_none();
            auth.topic(Describe, name) && (!would_create || may_create(auth, name))
        }
        (None, _) => true,
    };
    let asked = request.topics.as_mut();
    let denied = asked.map_or(Vec::new(), |topics| take_denied(topics, is_allowed));
    // In version 0, the list that is left would ask for all topics.
    let wants_none = !denied.is_empty() && request.topics.as_ref().is_some_and(Vec::is_empty);
    Verdict::amend(move |auth, response: &mut MetadataResponse| {
        response.topics.retain_mut(|topic| {
            let name = topic.name.as_ref().map_or("", |name| name.as_str());
            auth.narrow(
                &mut topic.topic_authorized_operations,
                ResourceType::Topic,
                name,
            );
            !wants_none && (topic.error_code != 0 || auth.topic(Describe, name))
        });
        response.topics.extend(denied.into_iter().map(|asked| {
            metadata_response::MetadataResponseTopic::default()
                .with_error_code(TOPIC_DENIED)
                .with_name(asked.name)
                .with_topic_id(asked.topic_id)
        }));
        let bits = &mut response.cluster_authorized_operations;
        if *bits != i32::MIN && !auth.cluster(Describe) {
            *bits = 0;
        }
        auth.narrow(bits, ResourceType::Cluster, CLUSTER_NAME);
    })
}

pub(crate) fn describe_partitions(
    auth: &Authorizer<'_>,
    _: &ClusterView<'_>,
    request: &mut DescribeTopicPartitionsRequest,
) -> Verdict<DescribeTopicPartitionsRequest> {
    use describe_topic_partitions_request::TopicRequest;
    use describe_topic_partitions_response::DescribeTopicPartitionsResponseTopic as Described;
    let wants_all = request.topics.is_empty();
    let denied = take_denied(&mut request.topics, |it| auth.topic(Describe, &it.name));
    // The permitted topics are listed, or the cursor of the next page could name another.
    if wants_all {
        let names = auth.image.topics().map(|topic| topic.name.as_str());
        let names = names.chain(request.cursor.iter().map(|at| at.topic_name.as_str()));
        let names = names.filter(|name| auth.topic(Describe, name));
        request.topics =
            (names.map(|it| TopicRequest::default().with_name(text(it).into()))).collect();
    }
    let denied = denied.into_iter().map(|asked| {
        (Described::default().with_name(Some(asked.name))).with_error_code(TOPIC_DENIED)
    });
    if request.topics.is_empty() {
        return Verdict::Denied(
            DescribeTopicPartitionsResponse::default().with_topics(denied.collect()),
        );
    }
    Verdict::amend(|auth, response: &mut DescribeTopicPartitionsResponse| {
        for topic in &mut response.topics {
            let name = topic.name.as_ref().map_or("", |name| name.as_str());
            auth.narrow(
                &mut topic.topic_authorized_operations,
                ResourceType::Topic,
                name,
            );
        }
        response.topics.extend(denied);
    })
}

pub(crate) fn list_offsets(
    auth: &Authorizer<'_>,
    _: &ClusterView<'_>,
    request: &mut ListOffsetsRequest,
) -> Verdict<ListOffsetsRequest> {
    use list_offsets_response::{ListOffsetsPartitionResponse, ListOffsetsTopicResponse};
    let denied = take_denied(&mut request.topics, |it| auth.topic(Describe, &it.name));
    let denied = denied.into_iter().map(|topic| {
        let refusal = ListOffsetsPartitionResponse::default().with_error_code(TOPIC_DENIED);
        let indexes = topic.partitions.iter().map(|it| it.partition_index);
        ListOffsetsTopicResponse::default()
            .with_partitions(
                indexes
                    .map(|it| refusal.clone().with_partition_index(it))
                    .collect(),
            )
            .with_name(topic.name)
    });
    Verdict::amend(|_, response: &mut ListOffsetsResponse| response.topics.extend(denied))
}

pub(crate) fn leader_epochs(
    auth: &Authorizer<'_>,
    _: &ClusterView<'_>,
    request: &mut OffsetForLeaderEpochRequest,
) -> Verdict<OffsetForLeaderEpochRequest> {
    use offset_for_leader_epoch_response::{EpochEndOffset, OffsetForLeaderTopicResult};
    let acts_as_node = auth.cluster(ClusterAction);
    let denied = take_denied(&mut request.topics, |it| {
        acts_as_node || auth.topic(Describe, &it.topic)
    });
    let denied = denied.into_iter().map(|topic| {
        let refusal = EpochEndOffset::default().with_error_code(TOPIC_DENIED);
        let indexes = topic.partitions.iter().map(|it| it.partition);
        OffsetForLeaderTopicResult::default()
            .with_partitions(
                indexes
                    .map(|it| refusal.clone().with_partition(it))
                    .collect(),
            )
            .with_topic(topic.topic)
    });
    Verdict::amend(|_, response: &mut OffsetForLeaderEpochResponse| response.topics.extend(denied))
}

pub(crate) fn describe_producers(
    auth: &Authorizer<'_>,
    _: &ClusterView<'_>,
    request: &mut DescribeProducersRequest,
) -> Verdict<DescribeProducersRequest> {
    use describe_producers_response::{PartitionResponse, TopicResponse};
    let denied = take_denied(&mut request.topics, |it| auth.topic(Read, &it.name));
    let denied = denied.into_iter().map(|topic| {
        let refusal = (PartitionResponse::default().with_error_code(TOPIC_DENIED))
            .with_error_message(message(TOPIC_DENIED));
        let indexes = topic.partition_indexes.into_iter();
        TopicResponse::default()
            .with_partitions(
                indexes
                    .map(|it| refusal.clone().with_partition_index(it))
                    .collect(),
            )
            .with_name(topic.name)
    });
    Verdict::amend(|_, response: &mut DescribeProducersResponse| response.topics.extend(denied))
}

pub(crate) fn delete_records(
    auth: &Authorizer<'_>,
    _: &ClusterView<'_>,
    request: &mut DeleteRecordsRequest,
) -> Verdict<DeleteRecordsRequest> {
    use delete_records_response::{DeleteRecordsPartitionResult, DeleteRecordsTopicResult};
    let denied = take_denied(&mut request.topics, |it| auth.topic(Delete, &it.name));
    let denied = denied.into_iter().map(|topic| {
        let refusal = (DeleteRecordsPartitionResult::default().with_error_code(TOPIC_DENIED))
            .with_low_watermark(-1);
        let indexes = topic.partitions.iter().map(|it| it.partition_index);
        DeleteRecordsTopicResult::default()
            .with_partitions(
                indexes
                    .map(|it| refusal.clone().with_partition_index(it))
                    .collect(),
            )
            .with_name(topic.name)
    });
    Verdict::amend(|_, response: &mut DeleteRecordsResponse| response.topics.extend(denied))
}

pub(crate) fn create(
    auth: &Authorizer<'_>,
    _: &ClusterView<'_>,
    request: &mut CreateTopicsRequest,
) -> Verdict<CreateTopicsRequest> {
    let denied = take_denied(&mut request.topics, |it| may_create(auth, &it.name));
    Verdict::amend(|auth, response: &mut CreateTopicsResponse| {
        for topic in &mut response.topics {
            if topic.error_code == 0 && !auth.topic(DescribeConfigs, &topic.name) {
                (topic.topic_config_error_code, topic.configs) = (TOPIC_DENIED, Some(Vec::new()));
                (topic.num_partitions, topic.replication_factor) = (-1, -1);
            }
        }
        response.topics.extend(denied.into_iter().map(|topic| {
            create_topics_response::CreatableTopicResult::default()
                .with_name(topic.name)
                .with_error_code(TOPIC_DENIED)
                .with_error_message(message(TOPIC_DENIED))
        }));
    })
}

pub(crate) fn delete(
    auth: &Authorizer<'_>,
    _: &ClusterView<'_>,
    request: &mut DeleteTopicsRequest,
) -> Verdict<DeleteTopicsRequest> {
    use delete_topics_request::DeleteTopicState;
    if auth.cluster(Delete) {
        return Verdict::Granted;
    }
    // What this broker does not know is refused here: the controller may know it.
    let name_of = |it: &DeleteTopicState| match &it.name {
        Some(name) => Some(name.to_string()),
        None => (auth.image.topic(TopicId(it.topic_id))).map(|topic| topic.name.clone()),
    };
    let by_name = take_denied(&mut request.topic_names, |name| auth.topic(Delete, name));
    let by_name =
        (by_name.into_iter()).map(|name| DeleteTopicState::default().with_name(Some(name)));
    let is_allowed = |it: &_| name_of(it).is_some_and(|name| auth.topic(Delete, &name));
    let denied = by_name.chain(take_denied(&mut request.topics, is_allowed));
    let denied = denied.map(|asked| {
        let name = name_of(&asked);
        let visible = name.as_deref().filter(|name| auth.topic(Describe, name));
        let code = match (&name, visible) {
            (None, _) => ResponseError::UnknownTopicId.code(),
            (_, Some(name)) if auth.image.topic_named(name).is_none() => {
                ResponseError::UnknownTopicOrPartition.code()
            }
            _ => TOPIC_DENIED,
        };
        delete_topics_response::DeletableTopicResult::default()
            .with_name(asked.name.or(visible.map(|name| text(name).into())))
            .with_topic_id(asked.topic_id)
            .with_error_code(code)
            .with_error_message(message(code).filter(|_| code == TOPIC_DENIED))
    });
    let denied: Vec<_> = denied.collect();
    Verdict::amend(|_, response: &mut DeleteTopicsResponse| response.responses.extend(denied))
}

pub(crate) fn create_partitions(
    auth: &Authorizer<'_>,
    _: &ClusterView<'_>,
    request: &mut CreatePartitionsRequest,
) -> Verdict<CreatePartitionsRequest> {
    let denied = take_denied(&mut request.topics, |it| auth.topic(Alter, &it.name));
    let denied = denied.into_iter().map(|topic| {
        create_partitions_response::CreatePartitionsTopicResult::default()
            .with_name(topic.name)
            .with_error_code(TOPIC_DENIED)
            .with_error_message(message(TOPIC_DENIED))
    });
    Verdict::amend(|_, response: &mut CreatePartitionsResponse| response.results.extend(denied))
}

fn may_create(auth: &Authorizer<'_>, name: &str) -> bool {
    auth.cluster(Create) || auth.topic(Create, name)
}
