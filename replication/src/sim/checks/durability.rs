//! Within the fault budget, every later leader holds what was acknowledged at `acks=all`.

use super::Verdict;
use crate::replica::Acks;
use crate::sim::history::History;

pub fn check(history: &History) -> Verdict {
    for (chronicle, epoch, offset, record) in history.acknowledged(Acks::All) {
        if let Some((heir, leader)) = chronicle.first_to_lack(epoch, offset, record) {
            return Err(format!(
                "{}: record {record} was acknowledged at offset {offset} in epoch {epoch}, and \
                 broker {leader} led epoch {heir} without it",
                chronicle.name
            ));
        }
    }
    for chronicle in history.partitions.values() {
        if let Some(cut) = (chronicle.remains.iter()).find(|log| log.start > chronicle.deletable) {
            return Err(format!(
                "{}: broker {} has dropped the records before {}, which nobody asked for",
                chronicle.name, cut.host, cut.start
            ));
        }
    }
    Ok(())
}
