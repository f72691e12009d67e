//! From the names in a request to partitions, and the event loops that own them.

use acklog_engine::{LeaderEpoch, Offset};
use acklog_protocol::wire::{Reader, WireError, Writer};
use acklog_replication::metadata::{Image, Operation, PartitionId, Topic, TopicId};
use acklog_replication::replica::{LoopId, ReplicaManager};
use kafka_protocol::ResponseError;
use uuid::Uuid;

use super::cluster_view::ClusterView;
use super::context::RequestContext;
use super::security::authorizer::Authorizer;
use crate::settings::Settings;

/// From this version on, Produce and Fetch name topics by id.
pub(crate) const FIRST_VERSION_WITH_TOPIC_IDS: i16 = 13;
/// What replies carry for an offset, a time or an epoch that is not known.
pub(crate) const UNKNOWN: i64 = -1;
/// The isolation level that reads only up to the first transaction that is still open.
pub(crate) const READ_COMMITTED: i8 = 1;

/// A partition that exists, and the loop to ask about it.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Target {
    pub(crate) partition: PartitionId,
    pub(crate) owner: LoopId,
}

/// A topic as a request names it.
#[derive(Clone, Copy, Debug)]
pub(crate) enum TopicRef<'a> {
    Name(&'a str),
    Id(Uuid),
}

/// The loops that own the partitions of a request.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Owners {
    #[default]
    None,
    One(LoopId),
    Several,
}

impl Target {
    #[inline]
    pub(crate) fn in_topic<T>(
        topic: &Topic,
        index: i32,
        replicas: &ReplicaManager<T>,
    ) -> Result<Self, ResponseError> {
        let found = topic.partition(index).map(|_| Self {
            partition: PartitionId {
                topic: topic.id,
                index,
            },
            owner: replicas.owner(&topic.name, index),
        });
        found.ok_or(ResponseError::UnknownTopicOrPartition)
    }

    pub(crate) fn named<T>(
        topic: &str,
        index: i32,
        replicas: &ReplicaManager<T>,
    ) -> Result<Self, ResponseError> {
        let topic = TopicRef::Name(topic).find(replicas.image())?;
        Self::in_topic(topic, index, replicas)
    }
}

impl<'a> TopicRef<'a> {
    #[inline]
    pub(crate) fn read(reader: &mut Reader<'a>, version: i16) -> Result<Self, WireError> {
        if version >= FIRST_VERSION_WITH_TOPIC_IDS {
            reader.uuid().map(Self::Id)
        } else {
            reader.string().map(Self::Name)
        }
    }

    /// The bytes that stand for it in a reply.
    pub(crate) fn encode(self, is_flexible: bool) -> Vec<u8> {
        let mut bytes = Vec::new();
        let mut writer = Writer::new(&mut bytes, is_flexible);
        match self {
            Self::Name(name) => writer.string(name),
            Self::Id(id) => writer.uuid(id),
        }
        bytes
    }

    #[inline]
    pub(crate) fn find(self, image: &Image) -> Result<&Topic, ResponseError> {
        match self {
            Self::Name(name) => image
                .topic_named(name)
                .ok_or(ResponseError::UnknownTopicOrPartition),
            Self::Id(id) => image
                .topic(TopicId(id))
                .ok_or(ResponseError::UnknownTopicId),
        }
    }
}

/// Finds the topics of a Produce or a Fetch, as far as its principal has the right to them.
pub(crate) struct TopicLookup<'a, T> {
    pub(crate) replicas: &'a ReplicaManager<T>,
    pub(crate) authorizer: Option<Authorizer<'a>>,
    right: Operation,
}

impl<'a, T> TopicLookup<'a, T> {
    #[inline]
    pub(crate) fn new(
        replicas: &'a ReplicaManager<T>,
        settings: &'a Settings,
        context: &'a RequestContext,
    ) -> Self {
        let cluster = ClusterView {
            image: replicas.image(),
            settings,
            context,
        };
        Self {
            replicas,
            authorizer: Authorizer::of(&cluster),
            right: context.topic_right,
        }
    }

    /// A forbidden name gets the same error whether or not it exists.
    #[inline]
    pub(crate) fn find(&self, named: TopicRef<'_>) -> Result<&'a Topic, ResponseError> {
        let found = named.find(self.replicas.image());
        let name = match (named, found) {
            (TopicRef::Name(name), _) => name,
            (TopicRef::Id(_), found) => &found?.name,
        };
        match &self.authorizer {
            Some(it) if !it.topic(self.right, name) => Err(ResponseError::TopicAuthorizationFailed),
            _ => found,
        }
    }
}

impl Owners {
    #[inline]
    pub(crate) fn and(self, owner: LoopId) -> Self {
        match self {
            Self::None => Self::One(owner),
            Self::One(only) if only == owner => self,
            Self::One(_) | Self::Several => Self::Several,
        }
    }
}

/// Groups the parts of a request by the loop that must run them, keeping their order.
pub(crate) fn group_by_loop<T>(parts: impl Iterator<Item = (LoopId, T)>) -> Vec<(LoopId, Vec<T>)> {
    let mut groups: Vec<(LoopId, Vec<T>)> = Vec::new();
    for (owner, part) in parts {
        match groups.iter_mut().find(|(id, _)| *id == owner) {
            Some((_, group)) => group.push(part),
            None => groups.push((owner, vec![part])),
        }
    }
    groups
}

/// Clients send -1 for "none".
pub(crate) fn epoch_given(epoch: i32) -> Option<LeaderEpoch> {
    (epoch >= 0).then_some(LeaderEpoch(epoch))
}

pub(crate) fn offset_or_unknown(offset: Option<Offset>) -> i64 {
    offset.map_or(UNKNOWN, |offset| offset.0)
}
