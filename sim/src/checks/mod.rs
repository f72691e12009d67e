//! The checkers. Each holds one promise against the history, and knows nothing of the others.

pub mod agreement;
mod committed_offsets;
mod compaction;
mod durability;
pub mod eligibility;
pub mod hanging;
pub mod healing;
mod idempotence;
mod ownership;
mod readers;
pub mod resources;
mod transactions;
pub mod violations;

use self::violations::{Checker, Violations};
use crate::history::History;

/// Runs the checks that wait for the end of a run.
pub fn judge(history: &History, violations: &mut Violations) {
    violations.note(Checker::Durability, durability::check(history));
    violations.note(Checker::Agreement, agreement::check(history));
    violations.note(Checker::Idempotence, idempotence::check(history));
    violations.note(Checker::Readers, readers::check(history));
    violations.note(Checker::CommittedOffsets, committed_offsets::check(history));
    violations.note(Checker::Ownership, ownership::check(history));
    violations.note(Checker::Atomicity, transactions::check_atomicity(history));
    violations.note(
        Checker::AbortedReads,
        transactions::check_aborted_reads(history),
    );
    violations.note(
        Checker::LostWrites,
        transactions::check_lost_writes(history),
    );
    violations.note(Checker::Compaction, compaction::check(history));
    let in_order = history.stray_replies.first().cloned().map_or(Ok(()), Err);
    violations.note(Checker::ReplyOrder, in_order);
}
