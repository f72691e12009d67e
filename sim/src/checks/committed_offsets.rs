//! A partition's new owner resumes from the last offset that an earlier owner committed.

use super::violations::Verdict;
use crate::history::{Commit, History};

pub fn check(history: &History) -> Verdict {
    for (name, group) in history.durable_groups() {
        for fetch in &group.fetches {
            let found = usize::try_from(fetch.offset)
                .ok()
                .map(|n| group.commits.get(n));
            let found = match found {
                None => None,
                Some(Some(commit)) if commit.partition == fetch.partition => Some(commit),
                Some(_) => return Err(format!("group {name}: nobody committed {fetch:?}")),
            };
            // A commit without an answer may take effect at any time within its generation.
            let supersedes = |commit: &Commit| {
                found.is_none_or(|found| {
                    found.generation < commit.generation
                        || found.acknowledged_at.is_some_and(|at| at <= commit.sent_at)
                })
            };
            let lost = group.commits.iter().find(|commit| {
                commit.partition == fetch.partition
                    && commit.generation < fetch.generation
                    && commit.acknowledged_at.is_some_and(|at| at <= fetch.sent_at)
                    && supersedes(commit)
            });
            if let Some(lost) = lost {
                return Err(format!(
                    "group {name}: {fetch:?} found {found:?}, after {lost:?}"
                ));
            }
        }
    }
    Ok(())
}
