//! All that the view knows, and what each key does.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::time::Duration;

use super::audit::Audit;
use super::messages::{
    Action, Change, Effect, Gauges, Input, Key, NodeState, Partition, Process, Settings,
};
use crate::cluster::NodeId;
use crate::results::Acks;

pub(super) const ACKS_LEVELS: [Acks; 3] = [Acks::Zero, Acks::One, Acks::All];
/// The guide's first lesson needs no other key than the fault's.
pub(super) const FIRST_ACKS: Acks = Acks::One;
/// More than a tall terminal shows.
const EVENTS_MAX: usize = 200;

#[derive(Debug)]
pub(super) struct Model {
    pub bootstrap: String,
    pub nodes: Vec<NodeState>,
    /// As last seen, which for a frozen or dead broker is where it stopped.
    pub gauges: BTreeMap<NodeId, Gauges>,
    /// The brokers whose gauges are current.
    pub answering: BTreeSet<NodeId>,
    pub partition: Option<Partition>,
    pub settings: Option<Settings>,
    pub acks: Acks,
    pub audit: Audit,
    /// Why the producer gets nothing acknowledged.
    pub trouble: Option<String>,
    /// A broker that was isolated while it led, for as long as it stays so.
    pub cut_off_leader: Option<NodeId>,
    pub failovers_at_acks_all: u32,
    /// The oldest first.
    pub events: VecDeque<Event>,
    /// Without a choice, keys act on the leader.
    chosen: Option<NodeId>,
    /// What the settings will be once the changes under way are seen.
    expected: Option<Settings>,
    losses_told: [u64; ACKS_LEVELS.len()],
    now: Duration,
}

#[derive(Debug)]
pub(super) struct Event {
    pub at: Duration,
    pub text: String,
    pub is_loss: bool,
}

impl Model {
    pub fn new(bootstrap: String) -> Self {
        Self {
            bootstrap,
            nodes: Vec::new(),
            gauges: BTreeMap::new(),
            answering: BTreeSet::new(),
            partition: None,
            settings: None,
            acks: FIRST_ACKS,
            audit: Audit::default(),
            trouble: None,
            cut_off_leader: None,
            failovers_at_acks_all: 0,
            events: VecDeque::new(),
            chosen: None,
            expected: None,
            losses_told: Default::default(),
            now: Duration::ZERO,
        }
    }

    /// `now` is the time since the view opened.
    pub fn handle(&mut self, input: Input, now: Duration) -> Vec<Effect> {
        self.now = now;
        match input {
            Input::Key(key) => return self.press(key),
            Input::Nodes(nodes) => self.nodes = nodes,
            Input::Gauges(gauges) => {
                self.answering = gauges.keys().copied().collect();
                self.gauges.extend(gauges);
            }
            Input::Partition(partition) => self.learn_partition(partition),
            Input::Settings(settings) => self.learn_settings(settings),
            Input::NotChanged(reason) => {
                self.expected = None;
                self.note(format!("the change was not confirmed: {reason}"));
            }
            Input::RunStarted(id, acks) => self.audit.start_run(id, acks),
            Input::Produced {
                promised,
                failed,
                last_error,
            } => match self.audit.produced(promised, failed) {
                (_, true) => self.have_trouble(last_error.unwrap_or_default()),
                (true, false) => self.trouble = None,
                (false, false) => {}
            },
            Input::ProducerWaits(reason) => self.have_trouble(reason),
            Input::Read(records) => {
                records.into_iter().for_each(|found| self.audit.see(found));
                self.tell_losses();
            }
            Input::Truncated(from) => {
                self.note(format!("committed records from offset {from} on are gone"));
                self.audit.truncate(from);
                self.tell_losses();
            }
            Input::Note(text) => self.note(text),
        }
        let is_cut_off = |&id: &NodeId| {
            self.node(id)
                .is_some_and(|node| node.is_isolated && node.process == Process::Up)
        };
        let candidates = [self.leader(), self.cut_off_leader];
        self.cut_off_leader = candidates.into_iter().flatten().find(is_cut_off);
        Vec::new()
    }

    pub fn node(&self, id: NodeId) -> Option<&NodeState> {
        self.nodes.iter().find(|node| node.id == id)
    }

    pub fn leader(&self) -> Option<NodeId> {
        self.partition.as_ref()?.leader
    }

    /// The node that the fault keys act on.
    pub fn selected(&self) -> Option<&NodeState> {
        let wanted = self.chosen.or(self.leader());
        wanted.and_then(|id| self.node(id)).or(self.nodes.first())
    }

    /// A line for each acks level that was used.
    pub fn summary(&self) -> Vec<String> {
        let counts = ACKS_LEVELS.map(|acks| (acks, self.audit.count(acks)));
        let used = counts.into_iter().filter(|(_, count)| count.promised > 0);
        used.map(|(acks, count)| {
            format!(
                "acks={acks}: {} {}, {} lost, {} unconfirmed",
                count.promised,
                promise(acks),
                count.lost,
                count.unconfirmed
            )
        })
        .collect()
    }

    fn press(&mut self, key: Key) -> Vec<Effect> {
        match key {
            Key::Up => self.move_selection(self.nodes.len().saturating_sub(1)),
            Key::Down => self.move_selection(1),
            Key::Char(digit @ '1'..='9') => {
                let id = digit as NodeId - '0' as NodeId;
                self.chosen = self.node(id).map(|node| node.id).or(self.chosen);
            }
            Key::Char('l') => self.chosen = None,
            Key::Char(key @ ('k' | 'f' | 'i' | 'r')) => return Vec::from_iter(self.strike(key)),
            Key::Char(key @ ('m' | 'u' | 's')) => return Vec::from_iter(self.change(key)),
            Key::Char('h') => return self.heal(),
            Key::Char('a') => {
                self.acks = match self.acks {
                    Acks::Zero => Acks::One,
                    Acks::One => Acks::All,
                    Acks::All => Acks::Zero,
                };
                self.note(format!("the producer asks for acks={}", self.acks));
                return vec![Effect::Produce(self.acks)];
            }
            Key::Char('q') => return vec![Effect::Quit],
            Key::Char(_) => {}
        }
        Vec::new()
    }

    fn move_selection(&mut self, rows: usize) {
        let selected = self.selected();
        if let Some(row) = self.nodes.iter().position(|node| Some(node) == selected) {
            self.chosen = Some(self.nodes[(row + rows) % self.nodes.len()].id);
        }
    }

    fn strike(&mut self, key: char) -> Option<Effect> {
        let node = *self.selected()?;
        // The next key must find the same node, though the lead may move meanwhile.
        self.chosen = Some(node.id);
        let action = match key {
            'k' => Action::Kill,
            'f' if node.process == Process::Frozen => Action::Thaw,
            'f' => Action::Freeze,
            'i' if node.is_isolated => Action::Reconnect,
            'i' => Action::Isolate,
            _ => Action::Restart,
        };
        Some(Effect::Do(action, node.id))
    }

    fn heal(&mut self) -> Vec<Effect> {
        self.chosen = None;
        let cures = |node: &NodeState| {
            let process = match node.process {
                Process::Frozen => Some(Action::Thaw),
                Process::Down => Some(Action::Restart),
                Process::Up | Process::Stopping => None,
            };
            let network = node.is_isolated.then_some(Action::Reconnect);
            [network, process].map(|cure| Some(Effect::Do(cure?, node.id)))
        };
        self.nodes.iter().flat_map(cures).flatten().collect()
    }

    fn change(&mut self, key: char) -> Option<Effect> {
        let replicas = self.partition.as_ref()?.replicas.len();
        let next = self.expected.insert(self.expected.or(self.settings)?);
        Some(Effect::Change(match key {
            'm' => {
                let is_at_most = next.min_isr >= replicas;
                next.min_isr = if is_at_most { 1 } else { next.min_isr + 1 };
                Change::MinIsr(next.min_isr)
            }
            'u' => {
                next.unclean_election ^= true;
                Change::UncleanElection(next.unclean_election)
            }
            _ => {
                next.sync_before_ack ^= true;
                Change::SyncBeforeAck(next.sync_before_ack)
            }
        }))
    }

    fn learn_partition(&mut self, now: Partition) {
        let Some(before) = self.partition.replace(now.clone()) else {
            return;
        };
        if now.leader != before.leader {
            self.failovers_at_acks_all += u32::from(self.acks == Acks::All && now.leader.is_some());
            self.note(match now.leader {
                Some(id) => format!("broker {id} leads, in epoch {}", now.leader_epoch),
                None => "there is no leader".to_owned(),
            });
        }
        if (&now.isr, &now.elr) != (&before.isr, &before.elr) {
            self.note(format!("ISR {:?}, ELR {:?}", now.isr, now.elr));
        }
    }

    fn learn_settings(&mut self, now: Settings) {
        self.expected.take_if(|expected| *expected == now);
        if self.settings.replace(now).is_some_and(|old| old != now) {
            self.note(describe(now));
        }
    }

    fn have_trouble(&mut self, reason: String) {
        if self.trouble.as_ref() != Some(&reason) {
            self.note(format!("producer: {reason}"));
            self.trouble = Some(reason);
        }
    }

    fn tell_losses(&mut self) {
        for (index, acks) in ACKS_LEVELS.into_iter().enumerate() {
            let lost = self.audit.count(acks).lost;
            let told = std::mem::replace(&mut self.losses_told[index], lost);
            if lost > told {
                let what = records(lost - told);
                let text = format!("LOST {what} {} at acks={acks}", promise(acks));
                self.record(text, true);
            }
        }
    }

    fn note(&mut self, text: String) {
        self.record(text, false);
    }

    fn record(&mut self, text: String, is_loss: bool) {
        if self.events.len() == EVENTS_MAX {
            self.events.pop_front();
        }
        let at = self.now;
        self.events.push_back(Event { at, text, is_loss });
    }
}

pub(super) fn describe(settings: Settings) -> String {
    let word = |is_on| if is_on { "on" } else { "off" };
    format!(
        "min ISR {}, unclean election {}, sync {}",
        settings.min_isr,
        word(settings.unclean_election),
        word(settings.sync_before_ack)
    )
}

pub(super) fn records(count: u64) -> String {
    format!("{count} record{}", if count == 1 { "" } else { "s" })
}

fn promise(acks: Acks) -> &'static str {
    match acks {
        Acks::Zero => "sent",
        Acks::One | Acks::All => "acknowledged",
    }
}
