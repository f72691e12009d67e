//! A lesson's steps, and how one follows another.
//!
//! A step ends on what the cluster does and not on the keys, so another way there counts too.

use std::time::Duration;

use crate::cluster::NodeId;
use crate::live::messages::{Latency, RECORDS_PER_SECOND, Transfers};
use crate::live::model::Model;
use crate::results::Acks;

pub struct Lesson {
    pub name: &'static str,
    /// What it shows, in a line.
    pub claim: &'static str,
    pub cuts_power: bool,
    pub(in crate::live) acks: Acks,
    pub(super) steps: &'static [Step],
    /// From how things stood before the first step, and after each.
    pub(super) outcome: fn(&[Snapshot]) -> String,
}

/// In its texts, `$L` is the broker that led when the step began, and `$A`, `$B` and `$C` are the
/// first follower, the second follower and the leader from when the lesson began.
pub(super) struct Step {
    /// Separated by spaces. Empty if there is only something to watch.
    pub keys: &'static str,
    /// Follows "Press … to".
    pub action: &'static str,
    pub expect: &'static str,
    /// Given how things stood when the step began.
    pub until: fn(&Model, &Snapshot) -> bool,
    pub then: Wait,
}

/// What a step waits for after its condition holds.
#[derive(Clone, Copy)]
pub(super) enum Wait {
    Nothing,
    Seconds(u64),
    /// Half a second's worth of further acks.
    Writes,
    /// The same, and until the audit has judged them, and so all before them.
    Audit,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Snapshot {
    pub at: Duration,
    pub leader: Option<NodeId>,
    pub promised: u64,
    pub errors: u64,
    pub duplicated: u64,
    pub lost: u64,
    pub acks_dropped: u32,
    pub transfers: Transfers,
    pub latency: Option<Latency>,
    /// `$A`, `$B` and `$C`.
    pub roles: [NodeId; 3],
}

pub(in crate::live) struct LessonRun {
    lesson: &'static Lesson,
    /// Empty until the cluster is healthy and has taken writes.
    snapshots: Vec<Snapshot>,
    /// When the current step's condition first held.
    reached: Option<Snapshot>,
    is_pressed: bool,
    outcome: Option<String>,
}

impl LessonRun {
    pub fn new(lesson: &'static Lesson) -> Self {
        Self {
            lesson,
            snapshots: Vec::new(),
            reached: None,
            is_pressed: false,
            outcome: None,
        }
    }

    pub fn outcome(&self) -> Option<&str> {
        self.outcome.as_deref()
    }

    pub fn press(&mut self, key: char) {
        self.is_pressed |= self.step().is_some_and(|step| step.keys.ends_with(key));
    }

    pub fn advance(&mut self, model: &Model) {
        let Some(&began) = self.snapshots.last() else {
            let is_ready = model.settings.is_some() && model.total(|c| c.judged) > 0;
            let roles = roles(model).filter(|_| is_ready && model.is_healthy());
            return self
                .snapshots
                .extend(roles.map(|roles| Snapshot::of(model, roles)));
        };
        let Some(step) = self.step() else { return };
        let now = Snapshot::of(model, began.roles);
        if self.reached.is_none() && !(step.until)(model, &began) {
            return;
        }
        let reached = *self.reached.get_or_insert(now);
        let enough = reached.promised + RECORDS_PER_SECOND / 2;
        let is_over = match step.then {
            Wait::Nothing => true,
            Wait::Seconds(seconds) => now.at >= reached.at + Duration::from_secs(seconds),
            Wait::Writes => now.promised >= enough,
            Wait::Audit => model.total(|counts| counts.judged) >= enough,
        };
        if is_over {
            self.snapshots.push(now);
            (self.reached, self.is_pressed) = (None, false);
            if self.step().is_none() {
                self.outcome = Some(fill(&(self.lesson.outcome)(&self.snapshots), &now));
            }
        }
    }

    /// A title and a text.
    pub fn advice(&self) -> (String, String) {
        let Lesson {
            name, claim, steps, ..
        } = self.lesson;
        let (Some(step), Some(began)) = (self.step(), self.snapshots.last()) else {
            return match &self.outcome {
                Some(outcome) => (format!("{name}: what happened"), outcome.clone()),
                None => (format!("{name}: starting"), format!("{claim}.")),
            };
        };
        let is_due = !(step.keys.is_empty() || self.is_pressed || self.reached.is_some());
        let text = match is_due {
            true => format!("Press {} to {}. {}", step.keys, step.action, step.expect),
            false => format!("Wait and watch. {}", step.expect),
        };
        let title = format!("{name}: step {} of {}", self.snapshots.len(), steps.len());
        (title, fill(&text, began))
    }

    fn step(&self) -> Option<&'static Step> {
        self.lesson.steps.get(self.snapshots.len().checked_sub(1)?)
    }
}

impl Snapshot {
    fn of(model: &Model, roles: [NodeId; 3]) -> Self {
        Self {
            at: model.now,
            leader: model.leader(),
            promised: model.total(|counts| counts.promised),
            errors: model.total(|counts| counts.errors),
            duplicated: model.total(|counts| counts.duplicated),
            lost: model.total(|counts| counts.lost),
            acks_dropped: model.acks_dropped,
            transfers: model.transfers,
            latency: model.latency(model.producer.acks),
            roles,
        }
    }
}

fn roles(model: &Model) -> Option<[NodeId; 3]> {
    let leader = model.leader()?;
    let mut followers = model.isr().iter().copied().filter(|&id| id != leader);
    Some([followers.next()?, followers.next()?, leader])
}

fn fill(text: &str, at: &Snapshot) -> String {
    let [a, b, c] = at.roles;
    let names = [
        ("$A", a),
        ("$B", b),
        ("$C", c),
        ("$L", at.leader.unwrap_or(c)),
    ];
    names.iter().fold(text.into(), |text, (name, id)| {
        text.replace(name, &id.to_string())
    })
}
