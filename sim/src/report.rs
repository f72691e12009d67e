//! The outcome of a run.

use std::collections::BTreeMap;
use std::ops::Range;
use std::time::Duration;

use acklog_replication::replica::Acks;

use crate::checks::violations::Violations;
use crate::history::{History, KnownOutcome};

/// How often each thing happened.
pub type Tally = BTreeMap<String, u64>;

pub struct Report {
    pub violations: Violations,
    pub history: History,
    /// Of every event and its time.
    pub fingerprint: u64,
    pub elapsed: Duration,
}

impl Report {
    pub fn add_to(&self, tally: &mut Tally) {
        let history = &self.history;
        let acknowledged = || history.acknowledged(Acks::All);
        let promised =
            acknowledged().filter(|(log, epoch, ..)| log.lossy_election_after(*epoch).is_none());
        let reads = history.partitions.values().map(|log| log.reads.len());
        let commits = history.groups.values().flat_map(|group| &group.commits);
        let assignments = history.groups.values().map(|group| group.assignments.len());
        let told = |told| (history.transactions.iter()).filter(move |it| it.told == told);
        let binding =
            told(KnownOutcome::Committed).filter(|it| history.keeps_transactions(&it.topic));
        let logs = || history.partitions.values();
        let committed_reads = logs().flat_map(|log| &log.committed_reads);
        let compacted = logs().filter(|log| log.is_compacted);
        let removed = (compacted.filter_map(|log| log.final_logs.first()))
            .map(|log| (log.offsets.end - log.offsets.start) as usize - log.records.len());
        let ownerships = history.groups.values().map(|group| group.ownerships.len());
        let counts = [
            (
                "transactions committed",
                told(KnownOutcome::Committed).count(),
            ),
            ("transactions committed, within the budget", binding.count()),
            ("transactions in doubt", told(KnownOutcome::InDoubt).count()),
            (
                "transactions not committed",
                told(KnownOutcome::NotCommitted).count(),
            ),
            (
                "records read at read_committed",
                committed_reads.map(|it| it.records.len()).sum(),
            ),
            ("records compacted away", removed.sum()),
            (
                "partitions taken under the consumer protocol",
                ownerships.sum(),
            ),
            ("simulated seconds", self.elapsed.as_secs() as usize),
            ("records acknowledged at acks=all", acknowledged().count()),
            (
                "records acknowledged at acks=all, within the budget",
                promised.count(),
            ),
            ("records lost at acks=all", history.lost(Acks::All)),
            ("records lost at acks=1", history.lost(Acks::Leader)),
            ("records read", reads.sum()),
            (
                "offsets committed",
                commits.filter(|c| c.acknowledged_at.is_some()).count(),
            ),
            ("group assignments", assignments.sum()),
        ];
        let counts = counts.map(|(event, times)| (event, times as u64));
        for (event, times) in history.tally.clone().into_iter().chain(counts) {
            *tally.entry(event.to_owned()).or_default() += times;
        }
    }
}

/// Takes a count such as `500`, or a range such as `1000..2000`.
pub fn parse_seeds(text: &str) -> Result<Range<u64>, String> {
    let (start, end) = text.split_once("..").unwrap_or(("0", text));
    match (start.parse(), end.parse()) {
        (Ok(start), Ok(end)) if start < end => Ok(start..end),
        _ => Err(format!(
            "{text:?} is neither a count nor a range such as 7..8"
        )),
    }
}
