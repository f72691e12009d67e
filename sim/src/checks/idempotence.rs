//! An idempotent producer's records are stored once and in order, and its retries are taken.

use std::collections::{BTreeMap, BTreeSet};

use super::violations::Verdict;
use crate::history::History;

pub fn check(history: &History) -> Verdict {
    let mut given = BTreeSet::new();
    if let Some(id) = history.producer_ids.iter().find(|&id| !given.insert(id)) {
        return Err(format!("producer id {id} was given out twice"));
    }
    for known in history.partitions.values() {
        let mut latest = BTreeMap::new();
        for (offset, record) in known.last_records() {
            // A lossy election may cut within a batch whose first records were deleted.
            let may_return = offset < known.deletable && !known.lossy_elections.is_empty();
            if !may_return
                && let Some(author) = history.authors.get(record as usize).copied().flatten()
                && let Some(earlier) = latest.insert(author, record)
                && earlier >= record
            {
                return Err(format!(
                    "{}: record {record} at offset {offset} follows its producer's record {earlier}",
                    known.name
                ));
            }
        }
    }
    match history
        .attempts
        .iter()
        .find(|attempt| attempt.met_false_gap)
    {
        Some(attempt) => Err(format!(
            "broker {} answered {:?} with {:?}, and no record was lost",
            attempt.host, attempt.batch, attempt.answer
        )),
        None => Ok(()),
    }
}
