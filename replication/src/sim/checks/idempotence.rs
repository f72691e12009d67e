//! An idempotent producer's records are stored once and in order, and its retries are taken.

use std::collections::{BTreeMap, BTreeSet};

use acklog_engine::Offset;

use super::Verdict;
use crate::sim::history::History;

pub fn check(history: &History) -> Verdict {
    let mut given = BTreeSet::new();
    if let Some(id) = history.producer_ids.iter().find(|&id| !given.insert(id)) {
        return Err(format!("producer id {id} was given out twice"));
    }
    for chronicle in history.partitions.values() {
        let mut latest = BTreeMap::new();
        for ((_, record), offset) in chronicle.last_log().zip((0..).map(Offset)) {
            if let Some(author) = history.authors[record as usize]
                && let Some((earlier, at)) = latest.insert(author, (record, offset))
                && earlier >= record
                && at >= chronicle.forgotten
            {
                return Err(format!(
                    "{}: record {record} at offset {offset} follows its producer's record {earlier}",
                    chronicle.name
                ));
            }
        }
    }
    for attempt in history.attempts.iter().filter(|attempt| attempt.met_gap) {
        // Only lost or deleted records can leave a gap before a producer's oldest batch.
        let chronicle = &history.partitions[&attempt.batch.partition];
        if chronicle.pardons.is_empty() && chronicle.deletable == Offset(0) {
            let (name, batch, answer) = (&chronicle.name, &attempt.batch, &attempt.answer);
            return Err(format!("{name}: {batch:?} came next, and got {answer:?}"));
        }
    }
    Ok(())
}
