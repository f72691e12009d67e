//! Within the fault budget, a record that a reader has seen stays at its offset.

use super::Verdict;
use crate::sim::history::{History, Sighting};

pub fn check(history: &History) -> Verdict {
    for chronicle in history.partitions.values() {
        for sighting in &chronicle.sightings {
            let (name, &Sighting { epoch, offset, .. }) = (&chronicle.name, sighting);
            let Some(record) = sighting.record else {
                return Err(format!("{name}: a reader got bad bytes at offset {offset}"));
            };
            if let Some((heir, leader)) = chronicle.first_to_lack(epoch, offset, record) {
                return Err(format!(
                    "{name}: a reader saw record {record} at offset {offset} in epoch {epoch}, \
                     and broker {leader} led epoch {heir} without it"
                ));
            }
        }
    }
    Ok(())
}
