//! The partitions as the runtime uses them. Tests stand in for the replicas here.

use acklog_engine::{LeaderEpoch, Offset, ProducerId};
use acklog_replication::metadata::{Image, PartitionId};
use acklog_replication::replica::{Acks, PartitionError, Write};
use bytes::Bytes;
use std::time::Instant;

use crate::core::ticket::{ReplicaManager, Ticket};

#[derive(Clone, Copy, Debug)]
pub(crate) struct LogStatus {
    pub(crate) epoch: LeaderEpoch,
    /// The log may lack committed records of the epochs before this one.
    pub(crate) lossy_epoch: Option<LeaderEpoch>,
    pub(crate) start: Offset,
    pub(crate) end: Offset,
    pub(crate) has_min_isr: bool,
    /// Every assigned replica is in sync, and so has all that has committed.
    pub(crate) has_full_isr: bool,
    /// The internal topics allow a batch as large as a segment.
    pub(crate) max_batch_bytes: usize,
}

pub(crate) trait Logs {
    fn image(&self) -> &Image;

    /// `None` unless this loop leads the partition.
    fn status(&mut self, id: PartitionId) -> Option<LogStatus>;

    /// Committed batches, and the offset after them.
    fn read(
        &mut self,
        id: PartitionId,
        from: Offset,
        max_bytes: usize,
    ) -> Result<(Bytes, Offset), PartitionError>;

    /// Returns the new log end. The batch has committed once it can be read.
    fn append(
        &mut self,
        id: PartitionId,
        batch: &mut [u8],
        now: Instant,
    ) -> Result<Offset, PartitionError>;

    fn last_marker(&mut self, id: PartitionId, producer: ProducerId) -> Option<Offset>;

    fn delete_before(&mut self, id: PartitionId, offset: Offset, now: Instant);
}

impl Logs for ReplicaManager {
    fn image(&self) -> &Image {
        ReplicaManager::image(self)
    }

    fn status(&mut self, id: PartitionId) -> Option<LogStatus> {
        let (epoch, start) = self.leadership(id)?;
        let partition = self.image().partition(id)?;
        let has_full_isr = partition.isr.len() == partition.replicas.len();
        let lossy_epoch = partition.lossy_epoch;
        let status = self.on_leader(id, Some(epoch), |leader| {
            let (end, has_min_isr) = (leader.end_offset(), leader.admit(Acks::All).is_ok());
            Ok(LogStatus {
                epoch,
                lossy_epoch,
                start,
                end,
                has_min_isr,
                has_full_isr,
                max_batch_bytes: leader.rules().max_batch_bytes,
            })
        });
        status.ok()
    }

    fn read(
        &mut self,
        id: PartitionId,
        from: Offset,
        max_bytes: usize,
    ) -> Result<(Bytes, Offset), PartitionError> {
        let chunk = self.on_leader(id, None, |leader| leader.read(from, max_bytes))?;
        Ok((chunk.bytes, chunk.next))
    }

    fn append(
        &mut self,
        id: PartitionId,
        batch: &mut [u8],
        now: Instant,
    ) -> Result<Offset, PartitionError> {
        let write = Write {
            acks: Acks::None,
            deadline: now,
            ticket: Ticket::Nobody,
        };
        let produced = self.on_leader(id, None, |leader| leader.produce(batch, write))?;
        Ok(produced.appended.end)
    }

    fn last_marker(&mut self, id: PartitionId, producer: ProducerId) -> Option<Offset> {
        let state = self.on_leader(id, None, |leader| Ok(leader.log().producer(producer)));
        state.ok()??.last_marker
    }

    fn delete_before(&mut self, id: PartitionId, offset: Offset, now: Instant) {
        // After a failure the records stay, and are migrated again.
        let _ = self.on_leader(id, None, |leader| {
            leader.delete_before(offset, now, Ticket::Nobody)
        });
    }
}
