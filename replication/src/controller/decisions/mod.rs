//! The controller's decisions: pure functions from an image and an event to records.

mod access;
mod commit_rule;
mod draft;
mod election;
mod internal_topics;
mod lookup;
mod moves;
mod placement;
mod reassignment;
mod recovery;
mod replicas;
#[cfg(test)]
mod tests;
mod topics;

pub(super) use self::draft::{Draft, Outcome};
pub(super) use self::recovery::Recoveries;
pub(super) use self::replicas::Transition;
