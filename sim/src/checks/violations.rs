//! What the checkers have found.

use std::collections::BTreeMap;
use std::fmt;

/// What a checker finds: nothing, or the first breach.
pub type Verdict = Result<(), String>;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Checker {
    Durability,
    Agreement,
    Eligibility,
    Idempotence,
    Readers,
    ReplyOrder,
    CommittedOffsets,
    Ownership,
    Atomicity,
    AbortedReads,
    LostWrites,
    HangingTransactions,
    Compaction,
    Memory,
    BoundedWork,
    Healing,
}

/// The first breach that each checker found.
#[derive(Default)]
pub struct Violations(BTreeMap<Checker, String>);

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

    pub fn checkers(&self) -> impl Iterator<Item = Checker> {
        self.0.keys().copied()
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
