//! All that the view knows, and the events that it has seen.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::time::Duration;

use acklog_protocol::Offset;

use super::messages::{
    ACKS_LEVELS, Gauges, Input, Latency, NodeState, Process, Producer, Settings, Transfers,
};
use crate::cluster::control::Request;
use crate::cluster::{NodeId, Partition};
use crate::load::RunningCounts;
use crate::results::Acks;
use crate::results::units::counted;

/// More than a tall terminal shows.
const EVENTS_MAX: usize = 200;

#[derive(Debug)]
pub(super) struct Model {
    pub bootstrap: String,
    /// Since the view opened.
    pub now: Duration,
    pub nodes: Vec<NodeState>,
    /// As last seen, which for a frozen or dead broker is where it stopped.
    pub gauges: BTreeMap<NodeId, Gauges>,
    /// The brokers whose gauges are current.
    pub answering: BTreeSet<NodeId>,
    /// Restarted brokers whose high watermark is still below the one that they had.
    pub relearning: BTreeMap<NodeId, Offset>,
    pub partition: Option<Partition>,
    pub elr: Vec<NodeId>,
    pub settings: Option<Settings>,
    pub producer: Producer,
    /// Why the producer gets nothing acknowledged.
    pub trouble: Option<String>,
    /// A broker that was isolated while it led, for as long as it stays so.
    pub cut_off_leader: Option<NodeId>,
    /// The same for one that was killed at acks=1 with no delay on its traffic.
    pub killed_leader: Option<NodeId>,
    pub failovers_at_acks_all: u32,
    pub acks_dropped: u32,
    pub transfers: Transfers,
    /// Of the nodes that are slow.
    pub delays: BTreeMap<NodeId, Duration>,
    /// The oldest first.
    pub events: VecDeque<Event>,
    /// Without a choice, keys act on the leader.
    pub chosen: Option<NodeId>,
    /// What the settings will be once the changes under way are seen.
    pub expected: Option<Settings>,
    counts: [RunningCounts; 3],
    latencies: [Option<Latency>; 3],
}

#[derive(Debug)]
pub(super) struct Event {
    pub at: Duration,
    pub text: String,
    pub is_harm: bool,
}

impl Event {
    pub fn time(&self) -> String {
        format!("{:3}:{:02}", self.at.as_secs() / 60, self.at.as_secs() % 60)
    }
}

impl Model {
    pub fn new(bootstrap: String, producer: Producer) -> Self {
        Self {
            bootstrap,
            now: Duration::ZERO,
            nodes: Vec::new(),
            gauges: BTreeMap::new(),
            answering: BTreeSet::new(),
            relearning: BTreeMap::new(),
            partition: None,
            elr: Vec::new(),
            settings: None,
            producer,
            trouble: None,
            cut_off_leader: None,
            killed_leader: None,
            failovers_at_acks_all: 0,
            acks_dropped: 0,
            transfers: Transfers::default(),
            delays: BTreeMap::new(),
            events: VecDeque::new(),
            chosen: None,
            expected: None,
            counts: Default::default(),
            latencies: [None; 3],
        }
    }

    /// Takes any input but a key.
    pub fn learn(&mut self, input: Input) {
        match input {
            Input::Key(_) => {}
            Input::Nodes(nodes) => {
                self.delays
                    .retain(|id, _| nodes.iter().any(|n| n.id == *id && n.is_slow));
                self.nodes = nodes;
            }
            Input::Gauges(gauges) => self.learn_gauges(gauges),
            Input::Partition(partition, elr) => self.learn_partition(partition, elr),
            Input::Settings(now) => {
                self.expected.take_if(|expected| *expected == now);
                if self.settings.replace(now).is_some_and(|old| old != now) {
                    self.note(describe(now));
                }
            }
            Input::NotChanged(reason) => {
                self.expected = None;
                self.note(format!("the change was not confirmed: {reason}"));
            }
            Input::Counts(counts, error) => self.learn_counts(*counts, error),
            Input::Latency(acks, latency) => self.latencies[acks as usize] = latency,
            Input::Transfers(now) => {
                let before = std::mem::replace(&mut self.transfers, now);
                if now.aborted > before.aborted {
                    self.note("the open transaction was aborted".into());
                } else if now != before {
                    let [all, committed] = [now.read_uncommitted, now.read_committed].map(entries);
                    self.note(format!("read_committed: {committed}; others: {all}"));
                }
            }
            Input::ProducerWaits(reason) => self.have_trouble(reason),
            Input::Done(request, text) => {
                self.learn_request(request);
                self.note(text);
            }
            Input::Note(text) => self.note(text),
        }
        let is_cut_off = |&id: &NodeId| {
            self.node(id)
                .is_some_and(|node| node.is_isolated && node.process == Process::Up)
        };
        let candidates = [self.leader(), self.cut_off_leader];
        self.cut_off_leader = candidates.into_iter().flatten().find(is_cut_off);
    }

    pub fn node(&self, id: NodeId) -> Option<&NodeState> {
        self.nodes.iter().find(|node| node.id == id)
    }

    pub fn leader(&self) -> Option<NodeId> {
        self.partition.as_ref()?.leader
    }

    pub fn isr(&self) -> &[NodeId] {
        self.partition
            .as_ref()
            .map_or(&[], |partition| &partition.isr)
    }

    /// Whether no node has a fault and every replica is in sync.
    pub fn is_healthy(&self) -> bool {
        let is_whole = |p: &Partition| p.leader.is_some() && p.isr == p.replicas;
        self.nodes
            .iter()
            .all(|node| node.is_well() && !node.is_slow)
            && self.partition.as_ref().is_some_and(is_whole)
    }

    /// The node that the fault keys act on.
    pub fn selected(&self) -> Option<&NodeState> {
        let wanted = self.chosen.or(self.leader());
        wanted.and_then(|id| self.node(id)).or(self.nodes.first())
    }

    pub fn counts(&self, acks: Acks) -> RunningCounts {
        self.counts[acks as usize]
    }

    /// One of the counts, over all acks levels.
    pub fn total(&self, count: fn(&RunningCounts) -> u64) -> u64 {
        self.counts.iter().map(count).sum()
    }

    /// As it was when this acks level was last in use.
    pub fn latency(&self, acks: Acks) -> Option<Latency> {
        self.latencies[acks as usize]
    }

    /// A line for each acks level that was used.
    pub fn summary(&self) -> Vec<String> {
        let used = ACKS_LEVELS
            .into_iter()
            .filter(|&acks| self.counts(acks).promised > 0);
        used.map(|acks| {
            let RunningCounts {
                promised,
                judged,
                lost,
                ..
            } = self.counts(acks);
            let (word, unconfirmed) = (promise(acks), promised - judged);
            format!("acks={acks}: {promised} {word}, {lost} lost, {unconfirmed} unconfirmed")
        })
        .collect()
    }

    pub fn note(&mut self, text: String) {
        self.record(text, false);
    }

    fn learn_request(&mut self, request: Request) {
        self.killed_leader = None;
        match request {
            Request::Slow(id, Duration::ZERO) => _ = self.delays.remove(&id),
            Request::Slow(id, one_way) => _ = self.delays.insert(id, one_way),
            Request::DropAcks => self.acks_dropped += 1,
            Request::Kill(id) if self.producer.acks == Acks::One && self.delays.is_empty() => {
                self.killed_leader = self.leader().filter(|&leader| leader == id);
            }
            _ => {}
        }
    }

    /// Says why an offset has fallen.
    fn learn_gauges(&mut self, gauges: BTreeMap<NodeId, Gauges>) {
        for (&id, now) in &gauges {
            let Some(before) = self.gauges.insert(id, *now) else {
                continue;
            };
            if now.log_end < before.log_end {
                let (was, is) = (before.log_end, now.log_end);
                self.note(format!(
                    "broker {id}'s log went back from offset {was} to {is}"
                ));
            }
            let known = before.high_watermark.min(now.log_end);
            if now.high_watermark < known && self.relearning.insert(id, known).is_none() {
                self.note(format!(
                    "broker {id} restarted, and has to relearn the high watermark"
                ));
            }
        }
        let is_behind = |id: &NodeId, known: &mut Offset| {
            gauges
                .get(id)
                .is_none_or(|now| now.high_watermark < now.log_end.min(*known))
        };
        self.relearning.retain(is_behind);
        self.answering = gauges.into_keys().collect();
    }

    fn learn_partition(&mut self, now: Partition, elr: Vec<NodeId>) {
        let elr_before = std::mem::replace(&mut self.elr, elr);
        let Some(before) = self.partition.replace(now.clone()) else {
            return;
        };
        if now.leader != before.leader {
            let is_at_all = self.producer.acks == Acks::All;
            self.failovers_at_acks_all += u32::from(is_at_all && now.leader.is_some());
            self.note(match now.leader {
                Some(id) => format!("broker {id} leads, in epoch {}", now.leader_epoch),
                None => "there is no leader".to_owned(),
            });
        }
        if now.isr != before.isr || self.elr != elr_before {
            self.note(format!("ISR {:?}, ELR {:?}", now.isr, self.elr));
        }
    }

    fn learn_counts(&mut self, counts: [RunningCounts; 3], error: Option<String>) {
        let before = std::mem::replace(&mut self.counts, counts);
        for ((acks, was), is) in ACKS_LEVELS.into_iter().zip(before).zip(counts) {
            if is.errors > was.errors {
                self.have_trouble(error.clone().unwrap_or_default());
            } else if is.promised > was.promised {
                self.trouble = None;
            }
            if is.lost > was.lost {
                let what = counted(is.lost - was.lost, "record");
                self.record(
                    format!("LOST {what} {} at acks={acks}", promise(acks)),
                    true,
                );
            }
            if is.duplicated > was.duplicated {
                let what = counted(is.duplicated - was.duplicated, "record");
                self.record(format!("DUPLICATED {what}"), true);
            }
        }
    }

    fn have_trouble(&mut self, reason: String) {
        if self.trouble.as_ref() != Some(&reason) {
            self.note(format!("producer: {reason}"));
            self.trouble = Some(reason);
        }
    }

    fn record(&mut self, text: String, is_harm: bool) {
        if self.events.len() == EVENTS_MAX {
            self.events.pop_front();
        }
        let at = self.now;
        self.events.push_back(Event { at, text, is_harm });
    }
}

pub(super) fn describe(settings: Settings) -> String {
    format!(
        "{}min ISR {}, unclean election {}, sync {}",
        if settings.commits_at_min_isr {
            "commit at "
        } else {
            ""
        },
        settings.min_isr,
        on_or_off(settings.unclean_election),
        on_or_off(settings.sync_before_ack)
    )
}

pub(super) fn entries([debits, credits]: [u64; 2]) -> String {
    format!(
        "{} and {}",
        counted(debits, "debit"),
        counted(credits, "credit")
    )
}

pub(super) fn on_or_off(is_on: bool) -> &'static str {
    if is_on { "on" } else { "off" }
}

fn promise(acks: Acks) -> &'static str {
    match acks {
        Acks::Zero => "sent",
        Acks::One | Acks::All => "acknowledged",
    }
}
