//! The checkers. Each holds one promise against the history, and knows nothing of the others.

pub mod agreement;
mod durability;
pub mod eligibility;
pub mod healing;
mod idempotence;
mod readers;

use std::collections::BTreeMap;
use std::fmt;

use super::history::History;

/// What a checker finds: nothing, or the first breach.
pub type Verdict = Result<(), String>;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Checker {
    Durability,
    Agreement,
    Eligibility,
    Idempotence,
    Readers,
    Healing,
}

/// The first breach that each checker found.
#[derive(Default)]
pub struct Violations(BTreeMap<Checker, String>);

/// Runs the checks that wait for the end of a run.
pub fn judge(history: &History, violations: &mut Violations) {
    violations.note(Checker::Durability, durability::check(history));
    violations.note(Checker::Agreement, agreement::check(history));
    violations.note(Checker::Idempotence, idempotence::check(history));
    violations.note(Checker::Readers, readers::check(history));
}

impl Violations {
    pub fn note(&mut self, checker: Checker, verdict: Verdict) {
        if let Err(detail) = verdict {
            self.0.entry(checker).or_insert_with(|| {
                tracing::error!("VIOLATION {checker:?}: {detail}");
                detail
            });
        }
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn has(&self, checker: Checker) -> bool {
        self.0.contains_key(&checker)
    }
}

impl fmt::Display for Violations {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut breaches = self.0.iter();
        breaches.try_for_each(|(checker, detail)| writeln!(f, "{checker:?}: {detail}"))
    }
}
