//! Within the fault budget, every later leader holds what was acknowledged at `acks=all`.

use super::violations::Verdict;
use crate::history::History;
use acklog_replication::replica::Acks;

pub fn check(history: &History) -> Verdict {
    for attempt in history
        .attempts
        .iter()
        .filter(|attempt| attempt.epoch.is_none())
    {
        // A coordinator that has lost its log gives out an epoch again, and a batch passes for a retry.
        let topic = &history.partitions[&attempt.batch.partition].topic;
        let is_excused = attempt.batch.transaction.is_some() && !history.keeps_transactions(topic);
        if let (Some(Ok(offset)), false) = (attempt.answer, is_excused) {
            return Err(format!(
                "broker {} acknowledged {:?} at {:?} before it had it at offset {offset}",
                attempt.host, attempt.batch, attempt.acks
            ));
        }
    }
    for (known, epoch, offset, record) in history.acknowledged(Acks::All) {
        if let Some((successor, leader)) = known.first_to_lack(epoch, offset, record) {
            return Err(format!(
                "{}: record {record} was acknowledged at offset {offset} in epoch {epoch}, and \
                 broker {leader} led epoch {successor} without it",
                known.name
            ));
        }
    }
    for known in history.partitions.values() {
        if let Some(cut) = (known.final_logs.iter())
            .find(|log| log.offsets.start > known.deletable && !known.is_internal())
        {
            return Err(format!(
                "{}: broker {} has dropped the records before {}, which nobody asked for",
                known.name, cut.host, cut.offsets.start
            ));
        }
    }
    Ok(())
}
