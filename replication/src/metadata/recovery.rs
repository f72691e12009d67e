//! Rebuilds the controller's metadata from the copies that brokers keep.

use super::{BrokerId, BrokerState, ClusterId, FeatureLevel, Image, Record};

/// A copy trails the controller by the time of one write. These are far more than can be used in it.
const EPOCH_MARGIN: i32 = 10_000;
const REVISION_MARGIN: u64 = 1_000_000;
const PRODUCER_ID_MARGIN: i64 = 1_000_000_000;

/// The metadata that one broker saw last.
#[derive(Clone, Debug)]
pub struct BrokerCopy {
    pub broker: BrokerId,
    pub image: Image,
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum RecoveryError {
    #[error("no broker's copy of the metadata was given: name each broker's log.dirs")]
    NoCopy,
    #[error(
        "broker {} belongs to cluster {}, and broker {} to cluster {}: check the paths",
        one.0, one.1, other.0, other.1
    )]
    OtherCluster {
        one: (BrokerId, ClusterId),
        other: (BrokerId, ClusterId),
    },
    #[error(
        "brokers {0} and {1} have followed different histories, so one of them has joined the \
         restored voters. Move that one's log.dirs away, and name it with --without"
    )]
    Diverged(BrokerId, BrokerId),
    #[error(
        "broker {0} may have seen later metadata than the others: name its log.dirs or a copy of \
         its cluster-metadata file, or if its disk is lost, add --without {0}"
    )]
    CopyMissing(BrokerId),
}

impl Image {
    /// An image that every broker accepts, with epochs and producer ids above any that were used.
    ///
    /// All brokers are fenced in it. Each partition's next leader is chosen by comparing logs,
    /// since the last change of its ISR may be in no copy.
    pub fn recover(copies: &[BrokerCopy], without: &[BrokerId]) -> Result<Self, RecoveryError> {
        let mut image = latest(copies)?.clone();
        let is_known = |id| without.contains(id) || copies.iter().any(|copy| copy.broker == *id);
        if let Some(&absent) = image.brokers.keys().find(|id| !is_known(id)) {
            return Err(RecoveryError::CopyMissing(absent));
        }
        image.feature_level = image.feature_level.max(FeatureLevel::V2);
        image.lineage.begin_recovery();
        image.revision.0 += REVISION_MARGIN;
        image.last_broker_epoch.0 += i64::from(EPOCH_MARGIN);
        image.next_producer_id += PRODUCER_ID_MARGIN;
        let mut records = Vec::new();
        for &id in image.brokers.keys() {
            let state = BrokerState::Fenced;
            records.push(Record::SetBrokerState { id, state });
            records.push(Record::GrantProducerIds(id));
        }
        for (id, partition) in image.partitions() {
            let mut partition = partition.clone();
            partition.last_known_leader = partition.leader.take().or(partition.last_known_leader);
            partition.elr.append(&mut partition.isr);
            partition.unverified = partition.elr.clone();
            partition.final_high_watermark = None;
            partition.leader_epoch.0 += EPOCH_MARGIN;
            partition.partition_epoch.0 += EPOCH_MARGIN;
            records.push(Record::ChangePartition { id, partition });
        }
        records.iter().for_each(|record| image.apply_record(record));
        Ok(image)
    }
}

/// The copy that continues all the others.
fn latest(copies: &[BrokerCopy]) -> Result<&Image, RecoveryError> {
    let age = |copy: &&BrokerCopy| (copy.image.position().recoveries, copy.image.revision);
    let latest = copies.iter().max_by_key(age).ok_or(RecoveryError::NoCopy)?;
    for other in copies {
        if other.image.cluster_id != latest.image.cluster_id {
            return Err(RecoveryError::OtherCluster {
                one: (other.broker, other.image.cluster_id),
                other: (latest.broker, latest.image.cluster_id),
            });
        }
        if !latest.image.descends_from(other.image.position()) {
            return Err(RecoveryError::Diverged(other.broker, latest.broker));
        }
    }
    Ok(&latest.image)
}
