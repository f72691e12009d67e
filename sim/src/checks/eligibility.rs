//! Every member of the ISR or the ELR holds all that is committed, but for as many as the
//! partition's `max_incomplete` allows.
//!
//! This catches a flaw when it arises, whether or not a later fault turns it into a loss.

use acklog_engine::{LeaderEpoch, Log};

use super::violations::Verdict;
use crate::history::PartitionHistory;
use crate::ids::Host;

pub fn check(known: &PartitionHistory, host: Host, log: &Log, must_be_synced: bool) -> Verdict {
    let since = known
        .lossy_elections
        .last()
        .copied()
        .unwrap_or(LeaderEpoch(0));
    let terms = known.terms.range(since..);
    let Some((&epoch, term)) = terms.max_by_key(|(_, term)| term.high_watermark) else {
        return Ok(());
    };
    let last = term.high_watermark - 1;
    // A follower fetches a batch again if its leader has it under another epoch.
    if (known.mislabelled.as_ref()).is_some_and(|(batch, _)| batch.contains(&last)) {
        return Ok(());
    }
    let held = if must_be_synced {
        log.synced_offset()
    } else {
        log.end_offset()
    };
    let own = known.entry(known.end_of(log).epoch, last);
    if last < held && own == known.entry(Some(epoch), last) {
        return Ok(());
    }
    Err(format!(
        "{}: broker {host} may be elected, but lacks offset {last}, which epoch {epoch} \
         committed. It holds {held} records, the last from {:?}",
        known.name,
        log.last_epoch()
    ))
}
