//! One cell's events and notes, among them each change of its first partition's leader and ISR.

use std::time::Instant;

pub(super) use crate::cluster::View;
use crate::cluster::{Cluster, NodeId, TopicWatch};
use crate::results::{Event, EventKind};

/// An ISR that flaps for an hour must not fill the report.
const EVENTS_MAX: usize = 1000;

pub(super) struct Watch {
    pub notes: Vec<String>,
    topics: TopicWatch,
    events: Vec<(Instant, EventKind, String)>,
}

impl Watch {
    pub fn new(topics: &[String]) -> Self {
        Self {
            notes: Vec::new(),
            topics: TopicWatch::new(topics),
            events: Vec::new(),
        }
    }

    /// The latest that is known.
    pub fn view(&self) -> Option<&View> {
        self.topics.view()
    }

    /// Gives nothing if no broker told anything current.
    pub fn poll(&mut self, cluster: &Cluster) -> Option<&View> {
        let before = self.view().map(|view| view.partitions[0].clone());
        let now = self.topics.poll(cluster)?.partitions[0].clone();
        if let Some(before) = before {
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
        self.view()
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
}

pub(super) fn list(ids: &[NodeId]) -> String {
    Vec::from_iter(ids.iter().map(ToString::to_string)).join(",")
}
