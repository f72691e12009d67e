//! Admin requests: topics, partitions, settings and elections.

use std::collections::BTreeMap;

use super::commit_rule;
use super::draft::{Draft, Severity};
use super::election::Intent;
use super::lookup::{Ids, bad_replicas, check_replicas, partition_named, registered, topic_named};
use super::placement::Placer;
use super::recovery::Recoveries;
use crate::metadata::RefusalKind::*;
use crate::metadata::{
    AdminReply, AdminRequest, BrokerId, CommitRule, ConfigChange, ConfigScope, Done, ElectionType,
    Handover, Image, MAX_PARTITIONS_PER_CLUSTER, MAX_PARTITIONS_PER_REQUEST, MorePartitions,
    NewTopic, Partition, PartitionId, Placement, Record, Refusal, TopicId, TopicRef, TopicSummary,
    check_topic_name,
};

/// Makes the partitions of one request, within the limits.
struct PartitionBuilder {
    placer: Placer,
    in_request: usize,
    in_cluster: usize,
}

impl Draft<'_> {
    /// A request that has changed something is remembered by `id`, and only answered again.
    pub fn administer(
        &mut self,
        id: u64,
        request: AdminRequest,
        recoveries: &Recoveries,
        random: &mut fastrand::Rng,
    ) -> AdminReply {
        if let Some(reply) = self.image.answer_to(id) {
            return reply.clone();
        }
        let records_before = self.records.len();
        let reply = match request {
            AdminRequest::CreateTopics {
                topics,
                validate_only,
            } => self.create_topics(&topics, validate_only, random),
            AdminRequest::DeleteTopics { topics } => {
                each_once(&topics, |topic| topic, |topic| self.delete_topic(topic))
            }
            AdminRequest::CreatePartitions {
                topics,
                validate_only,
            } => {
                let mut builder = PartitionBuilder::new(&self.image);
                let add = |more| self.add_partitions(more, validate_only, &mut builder);
                each_once(&topics, |more| &more.topic, add)
            }
            AdminRequest::AlterConfigs {
                changes,
                validate_only,
            } => {
                let alter = |change| self.alter_config(change, validate_only);
                each_once(&changes, |change| &change.scope, alter)
            }
            AdminRequest::ElectLeaders {
                election,
                partitions,
            } => {
                let elect =
                    |(topic, index): &(String, _)| self.elect(election, topic, *index, recoveries);
                partitions.iter().map(elect).collect()
            }
            AdminRequest::Reassign {
                moves,
                may_change_factor,
            } => {
                let reassign = |request| self.reassign(request, may_change_factor);
                moves.iter().map(reassign).collect()
            }
            AdminRequest::UnregisterBroker(id) => vec![self.unregister(id)],
            AdminRequest::ChangeAccess(ref changes) => self.change_access(changes),
            AdminRequest::DescribeQuorum => unreachable!("the voter answers it, without a round"),
        };
        if self.records.len() > records_before {
            let (request, reply) = (id, reply.clone());
            self.push(Record::Answer { request, reply });
        }
        reply
    }

    fn create_topics(
        &mut self,
        topics: &[NewTopic],
        validate_only: bool,
        random: &mut fastrand::Rng,
    ) -> AdminReply {
        let mut builder = PartitionBuilder::new(&self.image);
        // With `validate_only`, the request's earlier topics are not in the image.
        let mut earlier: BTreeMap<String, String> = BTreeMap::new();
        let folded = |name: &str| name.replace('.', "_");
        let create = |topic: &NewTopic| {
            let name = &topic.name;
            check_topic_name(name)?;
            let in_request = earlier.get(&folded(name)).map(String::as_str);
            match self.image.name_like(name).or(in_request) {
                Some(other) if other == name => {
                    return Err(
                        TopicAlreadyExists.because(format!("Topic '{name}' already exists."))
                    );
                }
                Some(other) => {
                    return Err(InvalidTopic.because(format!(
                        "Topic '{name}' collides with existing topic '{other}': names must differ \
                         in more than '.' and '_'."
                    )));
                }
                None => {}
            }
            let mut partitions = builder.for_topic(&self.image, &topic.placement)?;
            let factor = partitions[0].replication_factor();
            commit_rule::check_topic(&self.image, &topic.config, factor)?;
            let rule = CommitRule::of(&topic.config);
            partitions.iter_mut().for_each(|new| new.commit_rule = rule);
            earlier.insert(folded(name), name.clone());
            let mut summary = summarise(TopicId::default(), name, &partitions);
            if !validate_only {
                let id = uuid::Builder::from_random_bytes(random.u128(..).to_be_bytes());
                summary.id = TopicId(id.into_uuid());
                self.note_creation(topic, &summary);
                self.push(Record::CreateTopic {
                    id: summary.id,
                    name: name.clone(),
                    config: topic.config.clone(),
                    partitions,
                });
            }
            let topic = Some(summary);
            Ok(Done {
                topic,
                quorum: None,
            })
        };
        let reply = each_once(topics, |topic| &topic.name, create);
        // The broker that asked may not have known of every other one yet.
        if !validate_only && topics.iter().any(|topic| topic.name.starts_with("__")) {
            self.grow_internal_topics();
        }
        reply
    }

    fn note_creation(&mut self, topic: &NewTopic, summary: &TopicSummary) {
        let (name, count, factor) = (&topic.name, summary.partitions, summary.replication_factor);
        let note = format_args!("created topic {name}: {count} partitions, {factor} replicas each");
        self.outcome.note(Severity::Routine, note);
        let min_isr = self.image.durability_of(&topic.config).min_isr;
        if min_isr > factor as usize && !name.starts_with("__") {
            let note = format_args!(
                "topic {name} has min.insync.replicas={min_isr} but only {factor} replicas, so \
                 acks=all is refused unless min.insync.replicas.clamp=true"
            );
            self.outcome.note(Severity::Warning, note);
        }
    }

    fn delete_topic(&mut self, topic: &TopicRef) -> Result<Done, Refusal> {
        let topic = match topic {
            TopicRef::Name(name) => topic_named(&self.image, name)?,
            TopicRef::Id(id) => (self.image.topic(*id))
                .ok_or_else(|| UnknownTopicId.because("No topic has this id."))?,
        };
        let summary = summarise(topic.id, &topic.name, &topic.partitions);
        let note = format_args!("deleted topic {}", summary.name);
        self.outcome.note(Severity::Routine, note);
        self.push(Record::DeleteTopic(summary.id));
        let topic = Some(summary);
        Ok(Done {
            topic,
            quorum: None,
        })
    }

    fn add_partitions(
        &mut self,
        more: &MorePartitions,
        validate_only: bool,
        builder: &mut PartitionBuilder,
    ) -> Result<Done, Refusal> {
        let topic = topic_named(&self.image, &more.topic)?;
        let (name, present, total) = (&more.topic, topic.partitions.len(), more.total);
        let added = usize::try_from(total).unwrap_or(0).saturating_sub(present);
        if added == 0 {
            return Err(InvalidPartitions.because(format!(
                "Topic '{name}' already has {present} partitions, and {total} is not more."
            )));
        }
        let factor = topic.replication_factor();
        let mut partitions = match &more.assignments {
            None => builder.spread(&self.image, &topic.partitions, added, factor)?,
            Some(lists) if lists.len() == added => builder.assign(&self.image, lists, factor)?,
            Some(lists) => {
                return Err(InvalidReplicaAssignment.because(format!(
                    "The request adds {added} partitions but assigns replicas to {}.",
                    lists.len()
                )));
            }
        };
        let rule = topic.partitions[0].commit_rule;
        partitions.iter_mut().for_each(|new| new.commit_rule = rule);
        if !validate_only {
            let note = format_args!("topic {name} has grown to {total} partitions");
            self.outcome.note(Severity::Routine, note);
            let topic = topic.id;
            self.push(Record::AddPartitions { topic, partitions });
        }
        Ok(Done::default())
    }

    fn alter_config(
        &mut self,
        change: &ConfigChange,
        validate_only: bool,
    ) -> Result<Done, Refusal> {
        let (topic, before, subject) = match &change.scope {
            ConfigScope::Cluster => (None, self.image.cluster_config(), "the cluster".to_owned()),
            ConfigScope::Topic(name) => {
                let topic = topic_named(&self.image, name)?;
                (Some(topic.id), &topic.config, format!("topic {name}"))
            }
            &ConfigScope::Broker(id) => {
                registered(&self.image, id)?;
                (None, self.image.broker_config(id), format!("broker {id}"))
            }
        };
        let mut config = before.clone();
        if change.replace {
            config.clear();
        }
        for (name, value) in &change.values {
            match value {
                Some(value) => config.insert(name.clone(), value.clone()),
                None => config.remove(name),
            };
        }
        match &change.scope {
            ConfigScope::Cluster => commit_rule::check_defaults(&self.image, &config)?,
            ConfigScope::Topic(name) => {
                let topic = topic_named(&self.image, name)?;
                commit_rule::check_existing(&self.image, topic, &config)?;
            }
            ConfigScope::Broker(_) => {}
        }
        if validate_only || config == *before {
            return Ok(Done::default());
        }
        let note = format_args!("the settings of {subject} are now {config:?}");
        self.outcome.note(Severity::Routine, note);
        if let ConfigScope::Broker(id) = change.scope {
            self.push(Record::SetBrokerConfig { id, config });
            return Ok(Done::default());
        }
        self.push(match topic {
            Some(topic) => Record::SetTopicConfig { topic, config },
            None => Record::SetClusterConfig(config),
        });
        // An ELR stays for as long as the new minimum, too, keeps the high watermark still.
        let is_affected = |id: PartitionId, _: &_| topic.is_none_or(|topic| topic == id.topic);
        self.change_all(is_affected, Intent::Review, &"its settings have changed");
        Ok(Done::default())
    }

    fn elect(
        &mut self,
        election: ElectionType,
        name: &str,
        index: i32,
        recoveries: &Recoveries,
    ) -> Result<Done, Refusal> {
        let (id, _, partition) = partition_named(&self.image, name, index)?;
        let best = recoveries.best_logs(id, &self.image);
        let (before, preferred) = (partition.leader, partition.replicas[0]);
        let (intent, refusal) = match (election, before) {
            (ElectionType::Preferred, _) if before != Some(preferred) => (
                Intent::ElectPreferred,
                PreferredLeaderNotAvailable.because(format!(
                    "The preferred leader, broker {preferred}, is not in the ISR ({}).",
                    Ids(&partition.isr)
                )),
            ),
            (ElectionType::Unclean, None) => (
                Intent::ElectUnclean(&best),
                EligibleLeadersNotAvailable.because(format!(
                    "None of the replicas ({}) is running and undamaged.",
                    Ids(&partition.replicas)
                )),
            ),
            _ => {
                let leader = Ids(before.as_slice());
                return Err(ElectionNotNeeded.because(format!("Broker {leader} already leads.")));
            }
        };
        self.change(id, intent, &"an operator has asked for an election");
        let has_begun =
            |p: &Partition| p.leader != before || p.handover == Some(Handover::Preferred);
        match self.image.partition(id).is_some_and(has_begun) {
            true => Ok(Done::default()),
            false => Err(refusal),
        }
    }
}

impl PartitionBuilder {
    fn new(image: &Image) -> Self {
        Self {
            placer: Placer::new(image),
            in_request: 0,
            in_cluster: image.topics().map(|topic| topic.partitions.len()).sum(),
        }
    }

    fn for_topic(&mut self, image: &Image, how: &Placement) -> Result<Vec<Partition>, Refusal> {
        match *how {
            Placement::Manual(ref lists) => match lists.first() {
                Some(first) => self.assign(image, lists, first.len()),
                None => Err(InvalidReplicaAssignment.because("The assignment has no partitions.")),
            },
            Placement::Even {
                replication_factor: factor @ ..=0,
                ..
            } => Err(InvalidReplicationFactor.because(format!(
                "The replication factor must be at least 1, or -1 for the default, not {factor}."
            ))),
            Placement::Even {
                partitions: count @ ..=0,
                ..
            } => Err(InvalidPartitions.because(format!(
                "The number of partitions must be at least 1, or -1 for the default, not {count}."
            ))),
            Placement::Even {
                partitions,
                replication_factor,
            } => self.spread(image, &[], partitions as usize, replication_factor as usize),
        }
    }

    fn spread(
        &mut self,
        image: &Image,
        existing: &[Partition],
        count: usize,
        factor: usize,
    ) -> Result<Vec<Partition>, Refusal> {
        let brokers = image.brokers().len();
        if factor > brokers {
            return Err(InvalidReplicationFactor.because(format!(
                "Replication factor {factor} needs {factor} brokers, but the cluster has \
                 {brokers}: lower it, or start more brokers."
            )));
        }
        if !image.brokers().keys().any(|&id| image.is_active(id)) {
            return Err(InvalidReplicationFactor.because("Every broker is fenced or stopping."));
        }
        self.reserve(count)?;
        let lists = self.placer.place(existing, count, factor).into_iter();
        Ok(lists.map(|list| new_partition(image, list)).collect())
    }

    fn assign(
        &mut self,
        image: &Image,
        lists: &[Vec<BrokerId>],
        factor: usize,
    ) -> Result<Vec<Partition>, Refusal> {
        for list in lists {
            check_replicas(image, list)?;
            let problem = if list.len() != factor {
                format!("differs in length from the other partitions, which have {factor} replicas")
            } else if !list.iter().any(|&id| image.is_active(id)) {
                "names only brokers that are fenced or stopping".to_owned()
            } else {
                continue;
            };
            return Err(bad_replicas(&problem));
        }
        self.reserve(lists.len())?;
        let lists = lists.iter().cloned();
        Ok(lists.map(|list| new_partition(image, list)).collect())
    }

    fn reserve(&mut self, count: usize) -> Result<(), Refusal> {
        if self.in_request + count > MAX_PARTITIONS_PER_REQUEST {
            return Err(PolicyViolation.because(format!(
                "One request may create at most {MAX_PARTITIONS_PER_REQUEST} partitions."
            )));
        }
        if self.in_cluster + count > MAX_PARTITIONS_PER_CLUSTER {
            return Err(PolicyViolation.because(format!(
                "The cluster has {} partitions, and may have at most {MAX_PARTITIONS_PER_CLUSTER}.",
                self.in_cluster
            )));
        }
        self.in_request += count;
        self.in_cluster += count;
        Ok(())
    }
}

/// Carries out each item, but refuses all those that share their subject with another.
fn each_once<'a, T, K: Ord + 'a>(
    items: &'a [T],
    subject: impl Fn(&'a T) -> &'a K,
    mut carry_out: impl FnMut(&'a T) -> Result<Done, Refusal>,
) -> AdminReply {
    let mut counts = BTreeMap::<&K, usize>::new();
    for item in items {
        *counts.entry(subject(item)).or_default() += 1;
    }
    let result = |item| match counts[subject(item)] {
        1 => carry_out(item),
        _ => Err(InvalidRequest.because("The request names this more than once.")),
    };
    items.iter().map(result).collect()
}

fn new_partition(image: &Image, replicas: Vec<BrokerId>) -> Partition {
    let active = replicas.iter().copied().filter(|&id| image.is_active(id));
    let isr = active.collect();
    Partition::new(replicas, isr)
}

fn summarise(id: TopicId, name: &str, partitions: &[Partition]) -> TopicSummary {
    TopicSummary {
        id,
        name: name.to_owned(),
        partitions: partitions.len() as i32,
        replication_factor: partitions[0].replication_factor() as i16,
    }
}
