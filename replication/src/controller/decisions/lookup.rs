//! Finds what an admin request names, or says why it cannot.

use std::collections::BTreeSet;
use std::fmt;

use crate::metadata::RefusalKind::*;
use crate::metadata::{Broker, BrokerId, Image, Partition, PartitionId, Refusal, Topic};

pub(super) fn topic_named<'a>(image: &'a Image, name: &str) -> Result<&'a Topic, Refusal> {
    let unknown = || UnknownTopicOrPartition.because(format!("Topic '{name}' does not exist."));
    image.topic_named(name).ok_or_else(unknown)
}

pub(super) fn partition_named<'a>(
    image: &'a Image,
    name: &str,
    index: i32,
) -> Result<(PartitionId, &'a Topic, &'a Partition), Refusal> {
    let topic = topic_named(image, name)?;
    let partition = topic.partition(index).ok_or_else(|| {
        UnknownTopicOrPartition.because(format!("Topic '{name}' has no partition {index}."))
    })?;
    let id = PartitionId {
        topic: topic.id,
        index,
    };
    Ok((id, topic, partition))
}

pub(super) fn registered(image: &Image, id: BrokerId) -> Result<&Broker, Refusal> {
    let unknown = || BrokerIdNotRegistered.because(format!("Broker {id} is not registered."));
    image.broker(id).ok_or_else(unknown)
}

pub(super) fn check_replicas(image: &Image, list: &[BrokerId]) -> Result<(), Refusal> {
    if list.is_empty() {
        Err(bad_replicas("is empty"))
    } else if let Some(id) = list.iter().find(|&&id| image.broker(id).is_none()) {
        Err(bad_replicas(&format!(
            "names broker {id}, which is not registered"
        )))
    } else if list.iter().collect::<BTreeSet<_>>().len() < list.len() {
        Err(bad_replicas("names a broker twice"))
    } else {
        Ok(())
    }
}

pub(super) fn bad_replicas(problem: &str) -> Refusal {
    InvalidReplicaAssignment.because(format!("A partition's list of replicas {problem}."))
}

/// Shows as `1,2,3` or `none`.
pub(super) struct Ids<'a>(pub &'a [BrokerId]);

impl fmt::Display for Ids<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Some((first, rest)) = self.0.split_first() else {
            return f.write_str("none");
        };
        write!(f, "{first}")?;
        rest.iter().try_for_each(|id| write!(f, ",{id}"))
    }
}
