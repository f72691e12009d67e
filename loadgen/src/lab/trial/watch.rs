//! Follows the leaders and ISRs of one cell's topics, and keeps that cell's events and notes.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use acklog_protocol::client::{Client, Options};
use kafka_protocol::messages::metadata_request::MetadataRequestTopic;
use kafka_protocol::messages::{BrokerId, MetadataRequest, TopicName};

use crate::cluster::{Cluster, NodeId};
use crate::results::{Event, EventKind};

/// A broker that is starting accepts long before it answers.
const METADATA_TIMEOUT: Duration = Duration::from_millis(200);
/// A broker that was away has stale metadata until it catches up, which takes far less than this.
const CATCH_UP_TIME: Duration = Duration::from_secs(2);
/// An ISR that flaps for an hour must not fill the report.
const EVENTS_MAX: usize = 1000;

/// The topics as one broker describes them.
#[derive(Clone, Debug)]
pub(super) struct View {
    /// Never empty. Events are those of the first.
    pub partitions: Vec<Partition>,
    pub live_brokers: usize,
}

#[derive(Clone, Debug)]
pub(super) struct Partition {
    pub leader: Option<NodeId>,
    /// Sorted, as is the ISR.
    pub replicas: Vec<NodeId>,
    pub isr: Vec<NodeId>,
    leader_epoch: i32,
}

impl View {
    pub fn has_leaders(&self) -> bool {
        self.partitions.iter().all(|p| p.leader.is_some())
    }

    pub fn is_healthy(&self) -> bool {
        self.has_leaders() && self.partitions.iter().all(|p| p.isr == p.replicas)
    }
}

pub(super) struct Watch {
    pub notes: Vec<String>,
    topics: Vec<String>,
    /// Brokers learn of a change at different moments, so one is asked for as long as it answers.
    source: Option<(NodeId, Client)>,
    attempts: usize,
    /// When brokers that may not have caught up yet were last seen frozen, isolated or dead.
    away: BTreeMap<NodeId, Instant>,
    view: Option<View>,
    events: Vec<(Instant, EventKind, String)>,
}

impl Watch {
    pub fn new(topics: &[String]) -> Self {
        Self {
            notes: Vec::new(),
            topics: topics.to_vec(),
            source: None,
            attempts: 0,
            away: BTreeMap::new(),
            view: None,
            events: Vec::new(),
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
        if let Some(before) = self.view().map(|view| view.partitions[0].clone()) {
            let now = &view.partitions[0];
            let is_newer = now.leader_epoch > before.leader_epoch;
            let disagrees = now.isr != before.isr && self.away.contains_key(&broker);
            if now.leader_epoch < before.leader_epoch || (disagrees && !is_newer) {
                self.source = None;
                return None;
            }
            self.away.remove(&broker);
            if now.leader != before.leader {
                let text = now.leader.map(|id| format!("leader {id}"));
                self.record(EventKind::Leader, text.as_deref().unwrap_or("no leader"));
            }
            match &now.isr[..] {
                isr if isr == before.isr => {}
                [] => self.record(EventKind::Isr, "ISR empty"),
                isr => self.record(EventKind::Isr, &format!("ISR {}", list(isr))),
            }
        }
        Some(self.view.insert(view))
    }

    pub fn record(&mut self, kind: EventKind, text: &str) {
        if self.events.len() < EVENTS_MAX {
            self.events.push((Instant::now(), kind, text.to_owned()));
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
        let kept = self.source.take();
        let kept = kept.filter(|(id, _)| cluster.node(*id).is_reachable());
        let (id, mut client) = kept.or_else(|| self.connect_to_next(cluster))?;
        let topic = |name: &String| {
            MetadataRequestTopic::default().with_name(Some(TopicName(name.clone().into())))
        };
        let request = MetadataRequest::default()
            .with_topics(Some(self.topics.iter().map(topic).collect()))
            .with_allow_auto_topic_creation(false);
        let mut reply = client.call(&request).ok()?;
        reply.topics.sort_by(|a, b| a.name.cmp(&b.name));
        let mut partitions = Vec::new();
        for topic in &mut reply.topics {
            topic.partitions.first()?;
            topic.partitions.sort_by_key(|p| p.partition_index);
            partitions.extend(topic.partitions.iter().map(|p| Partition {
                leader: Some(p.leader_id.0).filter(|id| *id >= 0),
                replicas: sorted(&p.replica_nodes),
                isr: sorted(&p.isr_nodes),
                leader_epoch: p.leader_epoch,
            }));
        }
        partitions.first()?;
        self.source = Some((id, client));
        let live_brokers = reply.brokers.len();
        let view = View {
            partitions,
            live_brokers,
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

fn sorted(brokers: &[BrokerId]) -> Vec<NodeId> {
    let mut ids = Vec::from_iter(brokers.iter().map(|id| id.0));
    ids.sort_unstable();
    ids
}

pub(super) fn list(ids: &[NodeId]) -> String {
    Vec::from_iter(ids.iter().map(ToString::to_string)).join(",")
}
