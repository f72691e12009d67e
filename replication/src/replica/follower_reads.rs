//! Reads from a follower in the reader's own rack (KIP-392).

use acklog_engine::{Log, Offset};

use super::error::PartitionError;
use super::manager::{ReplicaManager, mark};
use super::partition::{LogSlot, Role};
use crate::metadata::{BrokerId, PartitionId};

impl<T> ReplicaManager<T> {
    /// The follower that a reader in `rack` should fetch `offset` from, if this broker leads the
    /// partition from another rack. Of several, it is the one that is furthest on.
    pub fn preferred_read_replica(
        &self,
        id: PartitionId,
        rack: &str,
        offset: Offset,
    ) -> Option<BrokerId> {
        if !self.context.config.redirects_readers {
            return None;
        }
        let replica = self.replicas.get(&id)?;
        let (Role::Leader(leader), Some(metadata)) = (&replica.role, &replica.metadata) else {
            return None;
        };
        let is_in_rack = |broker| {
            let known = self.image().broker(broker);
            known.is_some_and(|it| it.registration.rack.as_deref() == Some(rack))
        };
        if is_in_rack(self.context.me) {
            return None;
        }
        let candidates = leader.followers.iter().filter(|it| {
            metadata.state.isr.contains(&it.follower)
                && is_in_rack(it.follower)
                && self.image().is_active(it.follower)
                && it.link().is_some()
                && it
                    .stored
                    .is_some_and(|end| (it.start..=end).contains(&offset))
        });
        let best = candidates.max_by_key(|it| (it.stored, it.follower));
        best.map(|it| it.follower)
    }

    /// Runs `read` on the log of a partition that this broker follows. It must keep below the high
    /// watermark. A follower that is out of the ISR or cut off sends its readers back to the leader,
    /// where Kafka's would leave them waiting for records that never come.
    pub fn on_follower<R>(
        &mut self,
        id: PartitionId,
        read: impl FnOnce(&mut Log) -> Result<R, PartitionError>,
    ) -> Result<R, PartitionError> {
        let replica = self
            .replicas
            .get_mut(&id)
            .ok_or(PartitionError::NotLeader)?;
        let context = &self.context;
        let outcome = match (&mut replica.role, &mut replica.store, &replica.metadata) {
            (Role::Follower(follower), LogSlot::Open(log), Some(metadata))
                if metadata.state.isr.contains(&context.me)
                    && context.leaders.is_up(follower.leader) =>
            {
                follower.has_readers = true;
                read(log)
            }
            _ => return Err(PartitionError::NotLeader),
        };
        outcome.map_err(|error| {
            // It may have left a job to start, or a fault to act on.
            mark(&mut self.dirty, replica);
            match error {
                PartitionError::NotYet => error,
                // Only the leader knows whether an offset is out of range.
                _ => PartitionError::NotLeader,
            }
        })
    }
}
