//! Every member of the ISR or the ELR holds all that is committed.
//!
//! This catches a flaw when it arises, whether or not a later fault turns it into a loss.

use acklog_engine::{LeaderEpoch, Log};

use super::Verdict;
use crate::sim::history::Chronicle;
use crate::sim::world::Host;

pub fn check(chronicle: &Chronicle, host: Host, log: &Log, must_be_synced: bool) -> Verdict {
    let since = chronicle.pardons.last().copied().unwrap_or(LeaderEpoch(0));
    let reigns = chronicle.reigns.range(since..);
    let Some((&epoch, reign)) = reigns.max_by_key(|(_, reign)| reign.high_watermark) else {
        return Ok(());
    };
    let last = reign.high_watermark - 1;
    let held = if must_be_synced {
        log.synced_offset()
    } else {
        log.end_offset()
    };
    let own = chronicle.entry(chronicle.tip_of(log).epoch, last);
    if last < held && own == chronicle.entry(Some(epoch), last) {
        return Ok(());
    }
    Err(format!(
        "{}: broker {host} may be elected, but lacks offset {last}, which epoch {epoch} \
         committed. It holds {held} records, the last from {:?}",
        chronicle.name,
        log.last_epoch()
    ))
}
