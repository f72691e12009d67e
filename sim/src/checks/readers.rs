//! A consumer gets only committed records, in order. Within the fault budget they stay where they are.

use super::violations::Verdict;
use crate::history::{History, Read};

pub fn check(history: &History) -> Verdict {
    for known in history.partitions.values() {
        for read in &known.reads {
            let (name, &Read { host, offset, .. }) = (&known.name, read);
            let Some(record) = read.record else {
                return Err(format!(
                    "{name}: broker {host} garbled or skipped offset {offset}"
                ));
            };
            let Some(epoch) = read.epoch else {
                return Err(format!(
                    "{name}: broker {host} served record {record}, and had not committed it at \
                     offset {offset}"
                ));
            };
            if let Some((later, leader)) = known.first_to_lack(epoch, offset, record) {
                return Err(format!(
                    "{name}: a reader saw record {record} at offset {offset} in epoch {epoch}, \
                     and broker {leader} led epoch {later} without it"
                ));
            }
        }
    }
    Ok(())
}
