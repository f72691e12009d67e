//! Within the fault budget a transaction counts whole or not at all, as its producer was told, and
//! `read_committed` shows just those that count.

use std::collections::{BTreeMap, BTreeSet};

use super::violations::Verdict;
use crate::history::{History, KnownOutcome, PartitionHistory, Transaction};
use crate::ids::RecordId;

/// The records of each transaction are all visible once, or none is. Its input moves with them.
pub fn check_atomicity(history: &History) -> Verdict {
    let mut inputs = BTreeMap::<_, Vec<_>>::new();
    for (transaction, counts) in visible_counts(history) {
        if counts.iter().any(|&count| count != counts[0] || count > 1) {
            return Err(format!(
                "the records of {transaction:?} are visible {counts:?} times"
            ));
        }
        if counts.first() == Some(&1) {
            (inputs.entry(&transaction.id).or_default()).extend(transaction.input);
        }
    }
    for (id, mut inputs) in inputs {
        inputs.sort_unstable();
        if !inputs.iter().copied().eq(0..inputs.len() as i64) {
            return Err(format!("{id} has processed the inputs {inputs:?}"));
        }
    }
    Ok(())
}

/// No reader gets a record that does not count, and none counts without its producer's commit.
pub fn check_aborted_reads(history: &History) -> Verdict {
    for (transaction, counts) in visible_counts(history) {
        if transaction.told == KnownOutcome::NotCommitted && counts.contains(&1) {
            return Err(format!("{transaction:?} is visible"));
        }
    }
    for known in durable_logs(history) {
        let visible = history.visible(known.last_records());
        let mut read = known.committed_reads.iter().flat_map(|read| &read.records);
        if let Some((offset, record)) = read.find(|(at, record)| visible.get(at) != Some(record)) {
            return Err(format!(
                "{}: a reader got record {record} at offset {offset}, which was not committed",
                known.name
            ));
        }
    }
    Ok(())
}

/// An acknowledged commit is visible, and no reader passes over it.
pub fn check_lost_writes(history: &History) -> Verdict {
    for (transaction, counts) in visible_counts(history) {
        if transaction.told == KnownOutcome::Committed && counts.contains(&0) {
            return Err(format!("{transaction:?} is not visible: {counts:?}"));
        }
    }
    for known in durable_logs(history).filter(|known| !known.is_compacted) {
        let visible = history.visible(known.last_records());
        for read in &known.committed_reads {
            let got: BTreeSet<_> = read.records.iter().map(|&(offset, _)| offset).collect();
            let mut due = visible.range(read.offsets.clone());
            if let Some((offset, _)) = due.find(|(offset, _)| !got.contains(offset)) {
                let name = &known.name;
                return Err(format!("{name}: a reader passed over offset {offset}"));
            }
        }
    }
    Ok(())
}

fn durable_logs(history: &History) -> impl Iterator<Item = &PartitionHistory> {
    let logs = history.partitions.values();
    logs.filter(|known| !known.is_internal() && history.keeps_transactions(&known.topic))
}

/// For each record of each transaction, how often it is visible in the end.
fn visible_counts(history: &History) -> Vec<(&Transaction, Vec<usize>)> {
    let mut counts = BTreeMap::<RecordId, usize>::new();
    for known in durable_logs(history) {
        for record in history.visible(known.last_records()).into_values() {
            *counts.entry(record).or_default() += 1;
        }
    }
    let durable = (history.transactions.iter()).filter(|it| history.keeps_transactions(&it.topic));
    let count = |record| counts.get(&record).copied().unwrap_or_default();
    let with_counts = durable.map(|transaction| {
        let records = transaction.batches.iter().flat_map(|it| it.records.clone());
        (transaction, records.map(count).collect())
    });
    with_counts.collect()
}
