//! Replicas agree below the high watermark, and voters on the metadata.

use acklog_engine::{LeaderEpoch, Log, Offset};

use super::Verdict;
use crate::metadata::{Image, Partition};
use crate::sim::history::{Chronicle, History, Reign};
use crate::sim::world::Host;

/// An epoch has one leader, whose log only grows. So no epoch gives an offset two values.
pub fn check_leader(reign: &Reign, epoch: LeaderEpoch, host: Host, log: &Log) -> Verdict {
    if (reign.leader, reign.end()) == (host, log.end_offset()) {
        return Ok(());
    }
    Err(format!(
        "broker {} had led epoch {epoch} to offset {}, and now broker {host} leads it at {}",
        reign.leader,
        reign.end(),
        log.end_offset()
    ))
}

/// What a replica's high watermark has passed since `from` is what its leader has.
pub fn check_replica(
    chronicle: &Chronicle,
    state: &Partition,
    host: Host,
    log: &Log,
    from: Offset,
) -> Verdict {
    for offset in (from.max(log.start_offset()).0..log.high_watermark().0).map(Offset) {
        let leaders = chronicle.entry(Some(state.leader_epoch), offset);
        let (own, leaders) = (log.epoch_at(offset), leaders.map(|(epoch, _)| epoch));
        if own != leaders {
            return Err(format!(
                "{}: broker {host} has committed offset {offset} from {own:?}, and its leader \
                 from {leaders:?}",
                chronicle.name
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
    for chronicle in history.partitions.values() {
        let name = &chronicle.name;
        for (&epoch, reign) in &chronicle.reigns {
            let last = reign.high_watermark - 1;
            if let Some((_, record)) = chronicle.entry(Some(epoch), last)
                && let Some((heir, leader)) = chronicle.first_to_lack(epoch, last, record)
            {
                return Err(format!(
                    "{name}: offset {last} was committed in epoch {epoch}, and broker {leader} \
                     led epoch {heir} without it"
                ));
            }
        }
        let expected: Vec<_> = chronicle.last_log().collect();
        for remains in &chronicle.remains {
            if expected.get(remains.start.0 as usize..) != Some(&remains.entries) {
                return Err(format!(
                    "{name}: from offset {} on, the files of broker {} are not the leader's log",
                    remains.start, remains.host
                ));
            }
        }
    }
    Ok(())
}
