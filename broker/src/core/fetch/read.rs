//! Reads one partition for a fetch, on the loop that owns it.

use acklog_engine::batch::Batches;
use acklog_engine::{AbortedTransaction, LeaderEpoch, Log, Offset};
use acklog_replication::metadata::BrokerId;
use acklog_replication::planted::{self, Bug};
use acklog_replication::replica::{LeaderPartition, PartitionError};
use bytes::Bytes;
use kafka_protocol::ResponseError as Code;

use super::request::FetchPartition;
use crate::core::error_codes;
use crate::core::ticket::{ReplicaManager, Ticket};

/// One partition's part of a reply.
#[derive(Clone, Debug, Default)]
pub(crate) struct PartitionData {
    pub(crate) error: Option<Code>,
    pub(crate) high_watermark: Option<Offset>,
    pub(crate) last_stable: Option<Offset>,
    pub(crate) log_start: Option<Offset>,
    /// Under read_committed, those that the records may be part of.
    pub(crate) aborted: Vec<AbortedTransaction>,
    pub(crate) diverging: Option<(LeaderEpoch, Offset)>,
    /// The follower that the reader is sent to, instead of getting records.
    pub(crate) preferred_replica: Option<BrokerId>,
    pub(crate) is_from_follower: bool,
    /// A view of the log, which costs no memory but keeps its segment on disk.
    pub(crate) records: Bytes,
    /// Of the records, even after the view has been dropped.
    pub(crate) size: usize,
    /// More is committed than this read gave, so waiting would gain nothing.
    has_more: bool,
    pub(crate) waits_for_disk: bool,
    /// The session's client knows all this.
    pub(crate) is_omitted: bool,
}

impl PartitionData {
    /// The reply's first batch comes whole whatever the budget, so that a reader always gets on.
    pub(crate) fn read(
        partition: &FetchPartition,
        replicas: &mut ReplicaManager,
        budget: usize,
        is_first: bool,
    ) -> Self {
        let mut data = Self::default();
        let outcome = partition.target.map(|target| {
            let (id, rack) = (target.partition, partition.rack.as_deref());
            data.preferred_replica =
                rack.and_then(|it| replicas.preferred_read_replica(id, it, partition.offset));
            let outcome = replicas.on_leader(id, partition.leader_epoch, |leader| {
                data.diverging = divergence(leader, partition)?;
                data.read_from(leader.log_mut(), partition, budget, is_first)
            });
            match outcome {
                Err(PartitionError::NotLeader) if rack.is_some() => {
                    data.is_from_follower = true;
                    replicas.on_follower(id, |log| data.read_from(log, partition, budget, is_first))
                }
                outcome => outcome,
            }
        });
        let error = match outcome {
            Ok(Ok(())) => return data,
            Ok(Err(PartitionError::NotYet)) => {
                // Without offsets, the log is still being opened. If the reply cannot wait for
                // that, it must not say "timed out", which Java's consumer cannot handle.
                let is_opening = data.high_watermark.is_none();
                data.error = is_opening.then_some(Code::NotLeaderOrFollower);
                data.waits_for_disk = true;
                return data;
            }
            Ok(Err(error)) => error_codes::of_partition(&error),
            Err(code) => code,
        };
        Self {
            error: Some(error),
            ..Self::default()
        }
    }

    /// Whether the fetch must be answered at once.
    pub(crate) fn is_urgent(&self) -> bool {
        (self.error.is_some() && !self.waits_for_disk)
            || self.diverging.is_some()
            || self.preferred_replica.is_some()
            || self.has_more
    }

    /// Whether only the size of its records is known.
    pub(crate) fn lacks_records(&self) -> bool {
        self.records.len() < self.size
    }

    /// What [`read`](Self::read) would have given under a smaller budget.
    pub(crate) fn limited_to(&self, budget: usize, is_first: bool) -> Self {
        let mut data = self.clone();
        if self.size > budget && self.lacks_records() {
            data.has_more = true;
        } else if self.size > budget {
            data.size = 0;
            for size in Batches::new(&self.records).flatten().map(|it| it.size()) {
                if data.size + size > budget && !(is_first && data.size == 0) {
                    break;
                }
                data.size += size;
            }
            data.records.truncate(data.size);
            data.has_more |= data.size < self.size;
        }
        data
    }

    fn read_from(
        &mut self,
        log: &mut Log,
        partition: &FetchPartition,
        budget: usize,
        is_first: bool,
    ) -> Result<(), PartitionError> {
        self.high_watermark = Some(log.high_watermark());
        self.last_stable = Some(log.last_stable_offset());
        self.log_start = Some(log.start_offset());
        if self.diverging.is_some() || self.preferred_replica.is_some() {
            return Ok(());
        }
        let end = match partition.is_read_committed {
            true => log.last_stable_offset().min(log.high_watermark()),
            false => log.high_watermark(),
        };
        let chunk = log.read(partition.offset, end, budget)?;
        self.has_more = !chunk.bytes.is_empty() && chunk.next < end;
        if is_first || chunk.bytes.len() <= budget {
            if partition.is_read_committed
                && !chunk.bytes.is_empty()
                && !planted::is_on(Bug::OmitAbortedList)
            {
                self.aborted = (log.aborted_in(partition.offset..chunk.next)).collect();
            }
            (self.size, self.records) = (chunk.bytes.len(), chunk.bytes);
        }
        Ok(())
    }
}

/// Where the reader's last epoch ends, if it has read past that.
fn divergence(
    leader: &LeaderPartition<'_, Ticket>,
    partition: &FetchPartition,
) -> Result<Option<(LeaderEpoch, Offset)>, PartitionError> {
    let Some(last_fetched) = partition.last_fetched_epoch else {
        return Ok(None);
    };
    let known = leader.end_of_epoch(last_fetched);
    let known = known.filter(|_| partition.offset >= leader.start_offset());
    let (epoch, end) = known.ok_or(PartitionError::OutOfRange)?;
    Ok((epoch < last_fetched || end < partition.offset).then_some((epoch, end)))
}
