//! Compaction changes no key's value, on any replica, and no transaction's outcome.

use std::collections::BTreeMap;

use acklog_engine::Offset;

use super::violations::Verdict;
use crate::history::History;
use crate::ids::RecordId;
use crate::records::{is_tombstone, key_of};

pub fn check(history: &History) -> Verdict {
    // A lossy election may take back a record that had superseded another.
    let logs = history.partitions.values();
    for known in logs.filter(|known| known.is_compacted && known.lossy_elections.is_empty()) {
        let all = history.visible(known.last_records());
        for log in &known.final_logs {
            let (name, host) = (&known.name, log.host);
            let kept = history.visible(log.records.iter().map(|it| (it.offset, it.record)));
            if let Some(offset) = kept.keys().find(|offset| !all.contains_key(offset)) {
                return Err(format!(
                    "{name}: on broker {host}, the aborted record at {offset} has lost its marker"
                ));
            }
            let (found, expected) = (table(&kept), table(&all));
            if found != expected {
                return Err(format!(
                    "{name}: broker {host} has the values {found:?}, and not {expected:?}"
                ));
            }
        }
    }
    Ok(())
}

/// Each key's last record, unless that deletes it.
fn table(records: &BTreeMap<Offset, RecordId>) -> BTreeMap<RecordId, RecordId> {
    let mut table: BTreeMap<_, _> = records.values().map(|&it| (key_of(it), it)).collect();
    table.retain(|_, &mut record| !is_tombstone(record));
    table
}
