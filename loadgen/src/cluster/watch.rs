//! Follows the leaders and ISRs of some topics while the cluster is being broken.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use acklog_protocol::client::{Client, Options};
use kafka_protocol::messages::describe_topic_partitions_request::TopicRequest;
use kafka_protocol::messages::{DescribeTopicPartitionsRequest, TopicName};

use super::lifecycle::Cluster;
use super::role::NodeId;

/// A broker that is starting accepts long before it answers.
const METADATA_TIMEOUT: Duration = Duration::from_millis(200);
/// A broker that was away has stale metadata until it catches up, which takes far less than this.
const CATCH_UP_TIME: Duration = Duration::from_secs(2);

/// The topics as one broker describes them.
#[derive(Clone, Debug)]
pub(crate) struct View {
    /// Never empty.
    pub partitions: Vec<Partition>,
    pub live_brokers: usize,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Partition {
    pub leader: Option<NodeId>,
    pub leader_epoch: i32,
    /// Sorted, as is the ISR.
    pub replicas: Vec<NodeId>,
    pub isr: Vec<NodeId>,
}

impl View {
    pub fn has_leaders(&self) -> bool {
        self.partitions.iter().all(|p| p.leader.is_some())
    }

    pub fn is_healthy(&self) -> bool {
        self.has_leaders() && self.partitions.iter().all(|p| p.isr == p.replicas)
    }
}

pub(crate) struct TopicWatch {
    topics: Vec<String>,
    /// Brokers learn of a change at different moments, so one is asked for as long as it answers.
    source: Option<(NodeId, Client)>,
    attempts: usize,
    /// When brokers that may not have caught up yet were last seen frozen, isolated or dead.
    away: BTreeMap<NodeId, Instant>,
    view: Option<View>,
}

impl TopicWatch {
    pub fn new(topics: &[String]) -> Self {
        Self {
            topics: topics.to_vec(),
            source: None,
            attempts: 0,
            away: BTreeMap::new(),
            view: None,
        }
    }

    /// The latest that is known.
    pub fn view(&self) -> Option<&View> {
        self.view.as_ref()
    }

    /// Asks one broker. Gives nothing if it did not answer, or knows less than is already known.
    pub fn poll(&mut self, cluster: &Cluster) -> Option<&View> {
        self.away.retain(|_, seen| seen.elapsed() < CATCH_UP_TIME);
        let unreachable = cluster.brokers().filter(|node| !node.is_reachable());
        self.away
            .extend(unreachable.map(|node| (node.id(), Instant::now())));
        let (broker, view) = self.ask(cluster)?;
        if let Some(before) = self.view.as_ref().map(|view| &view.partitions[0]) {
            let now = &view.partitions[0];
            let is_newer = now.leader_epoch > before.leader_epoch;
            let disagrees = now.isr != before.isr && self.away.contains_key(&broker);
            if now.leader_epoch < before.leader_epoch || (disagrees && !is_newer) {
                self.source = None;
                return None;
            }
            self.away.remove(&broker);
        }
        Some(self.view.insert(view))
    }

    /// The first partition's Eligible Leader Replicas, from the broker that answered last.
    pub fn eligible_leaders(&mut self) -> Option<Vec<NodeId>> {
        let name = TopicName(self.topics.first()?.clone().into());
        let request = DescribeTopicPartitionsRequest::default()
            .with_topics(vec![TopicRequest::default().with_name(name)])
            .with_cursor(None);
        let (id, mut client) = self.source.take()?;
        let reply = client.call(&request).ok()?;
        self.source = Some((id, client));
        let partition = reply.topics.first()?.partitions.first()?;
        let eligible = partition.eligible_leader_replicas.iter().flatten();
        Some(sorted(eligible.map(|id| id.0).collect()))
    }

    fn ask(&mut self, cluster: &Cluster) -> Option<(NodeId, View)> {
        let kept = self.source.take();
        let kept = kept.filter(|(id, _)| cluster.node(*id).is_reachable());
        let (id, mut client) = kept.or_else(|| self.connect_to_next(cluster))?;
        let names = Vec::from_iter(self.topics.iter().map(String::as_str));
        let mut reply = client.metadata(&names).ok()?;
        if reply.topics.len() < names.len().max(1) {
            return None;
        }
        reply.topics.sort_by(|a, b| a.name.cmp(&b.name));
        let partitions = reply.topics.into_iter().flat_map(|topic| topic.partitions);
        let partitions = partitions.map(|partition| Partition {
            leader: partition.leader,
            leader_epoch: partition.leader_epoch,
            replicas: sorted(partition.replicas),
            isr: sorted(partition.isr),
        });
        self.source = Some((id, client));
        let view = View {
            partitions: partitions.collect(),
            live_brokers: reply.brokers.len(),
        };
        Some((id, view))
    }

    fn connect_to_next(&mut self, cluster: &Cluster) -> Option<(NodeId, Client)> {
        let candidates = Vec::from_iter(cluster.brokers().filter(|node| node.is_reachable()));
        self.attempts += 1;
        let node = candidates.get(self.attempts.checked_rem(candidates.len())?)?;
        let mut options = Options::default();
        (options.connect_timeout, options.request_timeout) = (METADATA_TIMEOUT, METADATA_TIMEOUT);
        let client = Client::connect_with(&node.address().to_string(), &options).ok()?;
        Some((node.id(), client))
    }
}

fn sorted(mut ids: Vec<NodeId>) -> Vec<NodeId> {
    ids.sort_unstable();
    ids
}
