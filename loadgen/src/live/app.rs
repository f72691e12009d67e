//! What each key does, and what the view says in return.

use std::time::Duration;

use super::guide;
use super::lessons::{Lesson, LessonRun};
use super::messages::{Change, DELAYS, Effect, Input, Key, Process, Producer, TransferStep};
use super::model::{Model, on_or_off};
use crate::cluster::NodeId;
use crate::cluster::control::Request;
use crate::results::Acks;

pub(super) struct App {
    pub model: Model,
    pub shows_help: bool,
    lesson: Option<LessonRun>,
}

impl App {
    /// Without a lesson it starts at acks=1, where the guide's first loss needs only a fault.
    pub fn new(bootstrap: String, lesson: Option<&'static Lesson>) -> Self {
        let producer = Producer {
            acks: lesson.map_or(Acks::One, |lesson| lesson.acks),
            idempotence: false,
        };
        Self {
            model: Model::new(bootstrap, producer),
            shows_help: false,
            lesson: lesson.map(LessonRun::new),
        }
    }

    /// `now` is the time since the view opened.
    pub fn handle(&mut self, input: Input, now: Duration) -> Option<Effect> {
        self.model.now = now;
        let effect = match input {
            Input::Key(key) => self.press(key),
            input => {
                self.model.learn(input);
                None
            }
        };
        if let Some(lesson) = &mut self.lesson {
            lesson.advance(&self.model);
        }
        effect
    }

    /// A title, and what to do or to understand now.
    pub fn advice(&self) -> (String, String) {
        match &self.lesson {
            Some(lesson) => lesson.advice(),
            None => ("Try this".into(), guide::advice(&self.model)),
        }
    }

    /// What stays on the terminal afterwards: a lesson's events and outcome, and the losses.
    pub fn summary(&self) -> Vec<String> {
        let mut lines = Vec::new();
        if let Some(outcome) = self.lesson.as_ref().and_then(LessonRun::outcome) {
            let events = self.model.events.iter();
            lines.extend(events.map(|event| format!("{}  {}", event.time(), event.text)));
            lines.extend([String::new(), outcome.into(), String::new()]);
        }
        lines.extend(self.model.summary());
        lines
    }

    fn press(&mut self, key: Key) -> Option<Effect> {
        // A key that closes the help does nothing else.
        if std::mem::take(&mut self.shows_help) && key != Key::Interrupt {
            return None;
        }
        let model = &mut self.model;
        let key = match key {
            Key::Up => return self.move_selection(self.model.nodes.len().saturating_sub(1)),
            Key::Down => return self.move_selection(1),
            Key::Interrupt => 'q',
            Key::Char(key @ ('M' | 'T')) => key,
            Key::Char(key) => key.to_ascii_lowercase(),
        };
        if let Some(lesson) = &mut self.lesson {
            lesson.press(key);
        }
        match key {
            '1'..='9' => {
                let id = key as NodeId - '0' as NodeId;
                model.chosen = model.node(id).map(|node| node.id).or(model.chosen);
            }
            'l' => model.chosen = None,
            '?' => self.shows_help = true,
            'k' | 'f' | 'i' | 'd' | 'w' | 'r' => return self.act_on_node(key),
            'm' | 'M' | 'c' | 'u' | 's' => return self.change_topic(key),
            'a' | 'e' => return Some(self.change_producer(key)),
            't' => return Some(Effect::Transfer(TransferStep::Next)),
            'T' => return Some(Effect::Transfer(TransferStep::RestartProducer)),
            'p' => return Some(Effect::Do(Request::PowerCut(None))),
            'x' => return Some(Effect::Do(Request::DropAcks)),
            'h' => {
                model.chosen = None;
                return Some(Effect::Do(Request::Heal(None)));
            }
            'q' => return Some(Effect::Quit),
            _ => {}
        }
        None
    }

    fn move_selection(&mut self, rows: usize) -> Option<Effect> {
        let (nodes, selected) = (&self.model.nodes, self.model.selected());
        let row = nodes.iter().position(|node| Some(node) == selected)?;
        self.model.chosen = Some(nodes[(row + rows) % nodes.len()].id);
        None
    }

    fn act_on_node(&mut self, key: char) -> Option<Effect> {
        let node = *self.model.selected()?;
        // The next key must find the same node, though the lead may move meanwhile.
        self.model.chosen = Some(node.id);
        Some(Effect::Do(match key {
            'k' => Request::Kill(node.id),
            'w' => Request::Wipe(node.id),
            'f' if node.process == Process::Frozen => Request::Thaw(node.id),
            'f' => Request::Freeze(node.id),
            'i' if node.is_isolated => Request::Reconnect(node.id),
            'i' => Request::Isolate(node.id),
            'd' => {
                let now = self.model.delays.get(&node.id).copied();
                let next = DELAYS.into_iter().find(|&delay| Some(delay) > now);
                Request::Slow(node.id, next.unwrap_or_default())
            }
            _ => return Some(Effect::Restart(node.id)),
        }))
    }

    fn change_topic(&mut self, key: char) -> Option<Effect> {
        let model = &mut self.model;
        let replicas = model.partition.as_ref()?.replicas.len();
        let mut next = model.expected.or(model.settings)?;
        let change = match key {
            'm' | 'M' => {
                next.min_isr = match key {
                    'm' if next.min_isr >= replicas => 1,
                    'm' => next.min_isr + 1,
                    _ => (next.min_isr - 1).max(1),
                };
                Change::MinIsr(next.min_isr)
            }
            'c' => {
                next.commits_at_min_isr ^= true;
                Change::CommitAtMinIsr(next.commits_at_min_isr)
            }
            'u' => {
                next.unclean_election ^= true;
                Change::UncleanElection(next.unclean_election)
            }
            _ => {
                next.sync_before_ack ^= true;
                Change::SyncBeforeAck(next.sync_before_ack)
            }
        };
        if next.commits_at_min_isr && next.min_isr == 1 {
            let fix = if key == 'c' { 'm' } else { 'c' };
            model.note(format!(
                "commit.rule=min-isr needs min ISR 2 or more: press {fix} first"
            ));
            return None;
        }
        model.expected = Some(next);
        Some(Effect::Change(change))
    }

    /// Idempotence needs acks=all, so each key may change the other setting too.
    fn change_producer(&mut self, key: char) -> Effect {
        let before = self.model.producer;
        let (acks, idempotence) = match (key, before.acks) {
            ('e', _) => (Acks::All, !before.idempotence),
            (_, Acks::Zero) => (Acks::One, false),
            (_, Acks::One) => (Acks::All, false),
            (_, Acks::All) => (Acks::Zero, false),
        };
        self.model.producer = Producer { acks, idempotence };
        let idempotence = on_or_off(idempotence);
        self.model.note(format!(
            "the producer asks for acks={acks}, idempotence {idempotence}"
        ));
        Effect::Produce(self.model.producer)
    }
}
