//! Replicas agree below the high watermark, and voters on the metadata.

use acklog_engine::{LeaderEpoch, Log, Offset};

use super::violations::Verdict;
use crate::history::{History, LeaderTerm, PartitionHistory};
use crate::ids::Host;
use crate::records::Stored;
use acklog_replication::metadata::Image;

/// An epoch has one leader, whose log only grows. So no epoch gives an offset two values.
pub fn check_leader(term: &LeaderTerm, epoch: LeaderEpoch, host: Host, end: Offset) -> Verdict {
    if (term.leader, term.end()) == (host, end) {
        return Ok(());
    }
    Err(format!(
        "broker {} had led epoch {epoch} to offset {}, and now broker {host} leads it at {end}",
        term.leader,
        term.end(),
    ))
}

/// What a replica's high watermark has passed since `from` is what the leader of `epoch` has.
pub fn check_replica(
    known: &PartitionHistory,
    epoch: LeaderEpoch,
    host: Host,
    log: &Log,
    from: Offset,
) -> Verdict {
    // The leader of that epoch may not have begun yet.
    let begun = known.terms.range(..=epoch).next_back();
    for offset in (from.max(log.start_offset()).0..log.high_watermark().0).map(Offset) {
        let leaders = known
            .entry(begun.map(|(&epoch, _)| epoch), offset)
            .map(|(epoch, _)| epoch);
        let own = known.true_epoch(log.epoch_at(offset), offset);
        if own != leaders {
            return Err(format!(
                "{}: broker {host} has committed offset {offset} from {own:?}, and its leader \
                 from {leaders:?}",
                known.name
            ));
        }
    }
    Ok(())
}

/// One revision is one image, and a topic goes only by being deleted.
pub fn check_voter(host: Host, image: &Image, latest: &Image) -> Verdict {
    if image.revision() == latest.revision() && image != latest {
        let revision = image.revision();
        return Err(format!("voter {host} has another revision {revision}"));
    }
    let is_kept = |id| image.topic(id).is_some() || image.was_deleted(id);
    match latest.topics().find(|topic| !is_kept(topic.id)) {
        Some(topic) if image.revision() > latest.revision() => {
            Err(format!("voter {host} has lost topic {}", topic.name))
        }
        _ => Ok(()),
    }
}

/// Leaders keep what earlier ones committed, and in the end all files hold the last leader's log.
pub fn check(history: &History) -> Verdict {
    for known in history.partitions.values() {
        let name = &known.name;
        for (&epoch, term) in &known.terms {
            let last = term.high_watermark - 1;
            if let Some((_, record)) = known.entry(Some(epoch), last)
                && let Some((successor, leader)) = known.first_to_lack(epoch, last, record)
            {
                return Err(format!(
                    "{name}: offset {last} was committed in epoch {epoch}, and broker {leader} \
                     led epoch {successor} without it"
                ));
            }
        }
        let expected: Vec<_> = known.last_log().collect();
        for log in &known.final_logs {
            let is_expected = |stored: &Stored| {
                let epoch = known.true_epoch(Some(stored.epoch), stored.offset);
                expected.get(stored.offset.0 as usize).copied() == epoch.zip(Some(stored.record))
            };
            // Compaction leaves gaps.
            let is_whole = known.is_internal()
                || known.is_compacted
                || log.records.len() as i64 == log.offsets.end - log.offsets.start;
            let is_level = log.offsets.end.0 as usize == expected.len();
            if !is_whole || !is_level || !log.records.iter().all(is_expected) {
                return Err(format!(
                    "{name}: in {:?}, the files of broker {} are not the leader's log",
                    log.offsets, log.host
                ));
            }
        }
    }
    Ok(())
}
