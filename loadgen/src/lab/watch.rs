//! Follows a topic's leader and ISR, and keeps the events of a trial.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use acklog_protocol::client::{Client, Options};
use kafka_protocol::messages::metadata_request::MetadataRequestTopic;
use kafka_protocol::messages::{MetadataRequest, TopicName};

use crate::cluster::{Cluster, NodeId};
use crate::results::{Event, EventKind};

/// A broker that is starting accepts long before it answers.
const WITNESS_TIMEOUT: Duration = Duration::from_millis(200);
/// A broker that was away tells of the past until it has caught up, which takes far less than this.
const CATCH_UP_TIME: Duration = Duration::from_secs(2);
/// An ISR that flaps for an hour must not fill the report.
const EVENTS_MAX: usize = 1000;

/// The topic's first partition, and whether all its partitions are in full health.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct View {
    pub leader: Option<NodeId>,
    pub isr: Vec<NodeId>,
    pub healthy: bool,
    pub live_brokers: usize,
    leader_epoch: i32,
}

pub(super) struct Watch {
    request: MetadataRequest,
    /// Brokers learn of a change at different moments, so one is asked for as long as it answers.
    witness: Option<(NodeId, Client)>,
    attempts: usize,
    /// When brokers that may not have caught up yet were last seen frozen, isolated or dead.
    away: BTreeMap<NodeId, Instant>,
    view: Option<View>,
    events: Vec<(Instant, EventKind, String)>,
}

impl Watch {
    pub fn new(topic: &str) -> Self {
        let topic =
            MetadataRequestTopic::default().with_name(Some(TopicName(topic.to_owned().into())));
        let request = MetadataRequest::default()
            .with_topics(Some(vec![topic]))
            .with_allow_auto_topic_creation(false);
        Self {
            request,
            witness: None,
            attempts: 0,
            away: BTreeMap::new(),
            view: None,
            events: Vec::new(),
        }
    }

    /// Asks one broker. Gives nothing if it did not answer, or knows less than is already known.
    pub fn look(&mut self, cluster: &Cluster) -> Option<&View> {
        self.away.retain(|_, seen| seen.elapsed() < CATCH_UP_TIME);
        let unreachable = cluster.brokers().filter(|node| !node.is_reachable());
        self.away
            .extend(unreachable.map(|node| (node.id(), Instant::now())));
        let (witness, view) = self.ask(cluster)?;
        if let Some(before) = self.view.clone() {
            let is_news = view.leader_epoch > before.leader_epoch;
            let disagrees = view.isr != before.isr && self.away.contains_key(&witness);
            if view.leader_epoch < before.leader_epoch || (disagrees && !is_news) {
                self.witness = None;
                return None;
            }
            self.away.remove(&witness);
            if view.leader != before.leader {
                let text = view
                    .leader
                    .map_or("no leader".to_owned(), |id| format!("leader {id}"));
                self.record(EventKind::Leader, text);
            }
            if view.isr != before.isr {
                let members = if view.isr.is_empty() {
                    "empty".to_owned()
                } else {
                    list(&view.isr)
                };
                self.record(EventKind::Isr, format!("ISR {members}"));
            }
        }
        Some(self.view.insert(view))
    }

    pub fn record(&mut self, kind: EventKind, text: String) {
        if self.events.len() < EVENTS_MAX {
            self.events.push((Instant::now(), kind, text));
        }
    }

    pub fn events_since(&self, zero: Instant) -> Vec<Event> {
        let milliseconds =
            |later: Instant, earlier| later.saturating_duration_since(earlier).as_millis() as i64;
        let event = |(at, kind, text): &(Instant, EventKind, String)| Event {
            at_ms: milliseconds(*at, zero) - milliseconds(zero, *at),
            kind: *kind,
            text: text.clone(),
        };
        self.events.iter().map(event).collect()
    }

    fn ask(&mut self, cluster: &Cluster) -> Option<(NodeId, View)> {
        let kept = self
            .witness
            .take()
            .filter(|(id, _)| cluster.node(*id).is_reachable());
        let (id, mut client) = kept.or_else(|| self.next_witness(cluster))?;
        let reply = client.call(&self.request).ok()?;
        let partitions = &reply.topics.first()?.partitions;
        let first = partitions
            .iter()
            .find(|partition| partition.partition_index == 0)?;
        self.witness = Some((id, client));
        let mut isr: Vec<_> = first.isr_nodes.iter().map(|id| id.0).collect();
        isr.sort_unstable();
        let view = View {
            live_brokers: reply.brokers.len(),
            leader: Some(first.leader_id.0).filter(|id| *id >= 0),
            isr,
            healthy: partitions
                .iter()
                .all(|p| p.leader_id.0 >= 0 && p.isr_nodes.len() == p.replica_nodes.len()),
            leader_epoch: first.leader_epoch,
        };
        Some((id, view))
    }

    fn next_witness(&mut self, cluster: &Cluster) -> Option<(NodeId, Client)> {
        let candidates: Vec<_> = cluster
            .brokers()
            .filter(|node| node.is_reachable())
            .collect();
        self.attempts += 1;
        let node = candidates.get(self.attempts.checked_rem(candidates.len())?)?;
        let mut options = Options::default();
        (options.connect_timeout, options.request_timeout) = (WITNESS_TIMEOUT, WITNESS_TIMEOUT);
        let client = Client::connect_with(&node.address().to_string(), &options).ok()?;
        Some((node.id(), client))
    }
}

pub(super) fn list(ids: &[NodeId]) -> String {
    ids.iter()
        .map(ToString::to_string)
        .collect::<Vec<_>>()
        .join(",")
}
