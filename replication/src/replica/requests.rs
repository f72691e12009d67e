//! What clients ask of a partition's leader.

use std::time::Instant;

use acklog_engine::batch::{self, Rules};
use acklog_engine::{AppendError, Appended, Chunk, LeaderEpoch, Log, Offset, TimeMatch, Timestamp};

use super::config::LeaderEvent;
use super::context::{Context, PartitionMetadata};
use super::error::PartitionError;
use super::leader::Leader;
use super::loops::PeerLoop;
use super::manager::{ReplicaManager, mark};
use super::partition::{LogSlot, Role};
use super::waiters::{Acks, Waiter};
use crate::metadata::{BrokerId, PartitionId};
use crate::planted::{self, Bug};

#[derive(Clone, Copy, Debug)]
pub struct Write<T> {
    pub acks: Acks,
    pub deadline: Instant,
    pub ticket: T,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Produced {
    pub appended: Appended,
    /// If so, the answer is an [`Effect::WriteCompleted`](super::Effect::WriteCompleted) with the ticket.
    pub must_wait: bool,
}

/// An offset, with the epoch that wrote or will write it.
pub type OffsetAndEpoch = (Offset, LeaderEpoch);

/// A partition that this broker leads.
pub struct LeaderPartition<'a, T> {
    metadata: &'a PartitionMetadata,
    leader: &'a mut Leader<T>,
    log: &'a mut Log,
    context: &'a Context<T>,
}

impl<T> ReplicaManager<T> {
    /// The leader epoch and the log start, if this broker is serving the partition as its leader.
    pub fn leadership(&self, id: PartitionId) -> Option<(LeaderEpoch, Offset)> {
        let replica = self.replicas.get(&id)?;
        match &replica.role {
            Role::Leader(leader) => Some((leader.epoch, replica.log()?.start_offset())),
            _ => None,
        }
    }

    pub fn broker_id(&self) -> BrokerId {
        self.context.me
    }

    /// The loop that a broker has, or would have, a partition on.
    pub fn owner_at(&self, broker: BrokerId, topic: &str, index: i32) -> PeerLoop {
        match broker == self.context.me {
            true => PeerLoop {
                broker,
                event_loop: self.owner(topic, index),
            },
            false => (self.context.config).remote(self.image(), broker, topic, index),
        }
    }

    /// Runs `act` on a partition's leader. If the client sent a leader epoch, it must be the current one.
    #[inline]
    pub fn on_leader<R>(
        &mut self,
        id: PartitionId,
        epoch: Option<LeaderEpoch>,
        act: impl FnOnce(&mut LeaderPartition<'_, T>) -> Result<R, PartitionError>,
    ) -> Result<R, PartitionError> {
        let replica = self.replicas.get_mut(&id);
        let Some(replica) = replica.filter(|replica| replica.metadata.is_some()) else {
            return Err(match self.image().partition(id) {
                Some(_) => PartitionError::NotLeader,
                None => PartitionError::UnknownPartition,
            });
        };
        let is_faulty = replica.is_faulty();
        let metadata = replica.metadata.as_ref().expect("checked above");
        match epoch {
            Some(epoch) if epoch < metadata.state.leader_epoch => {
                return Err(PartitionError::FencedEpoch);
            }
            Some(epoch) if epoch > metadata.state.leader_epoch => {
                return Err(PartitionError::UnknownEpoch);
            }
            _ if is_faulty => return Err(PartitionError::Offline),
            _ if metadata.state.leader != Some(self.context.me) => {
                return Err(PartitionError::NotLeader);
            }
            _ => {}
        }
        let (leader, log) = match (&mut replica.role, &mut replica.store) {
            (Role::Leader(leader), LogSlot::Open(log)) => (leader, log),
            (_, LogSlot::Absent { retry_at: Some(_) }) => return Err(PartitionError::Offline),
            _ => return Err(PartitionError::NotYet),
        };
        let before = (log.start_offset(), log.end_offset(), leader.waiters.len());
        let outcome = act(&mut LeaderPartition {
            metadata,
            leader,
            log,
            context: &self.context,
        });
        let after = (log.start_offset(), log.end_offset(), leader.waiters.len());
        // A refusal may have left a job to start, or a fault to act on.
        if outcome.is_err() || before != after {
            mark(&mut self.dirty, replica);
        }
        outcome
    }
}

impl<T> LeaderPartition<'_, T> {
    /// The log end at the election.
    pub fn epoch_start(&self) -> Offset {
        self.leader.epoch_start
    }

    pub fn start_offset(&self) -> Offset {
        self.log.start_offset()
    }

    pub fn end_offset(&self) -> Offset {
        self.log.end_offset()
    }

    pub fn high_watermark(&self) -> Offset {
        self.log.high_watermark()
    }

    /// Whether the log has this producer's sequence, and so can tell a gap in it.
    pub fn knows_producer(&self, id: acklog_engine::ProducerId) -> bool {
        self.log.knows_producer(id)
    }

    /// What the topic stores batches in, unless that is the producer's choice.
    pub fn codec(&self) -> Option<batch::Codec> {
        self.metadata.topic.config.codec
    }

    /// What the topic demands of a batch.
    pub fn rules(&self) -> &Rules {
        &self.metadata.topic.config.rules
    }

    pub fn config(&self) -> &crate::config::TopicConfig {
        &self.metadata.topic.config
    }

    /// Whether a write at this level would be taken. [`produce`](Self::produce) checks it too.
    #[inline]
    pub fn admit(&self, acks: Acks) -> Result<(), PartitionError> {
        match self.leader.shortfall(self.metadata, self.context) {
            Some(in_sync) if acks == Acks::All => {
                let needed = self.metadata.topic.min_isr_to_ack;
                Err(PartitionError::NotEnoughReplicas { in_sync, needed })
            }
            _ => Ok(()),
        }
    }

    /// Appends one validated batch. After a refusal, nothing is stored and the bytes are unchanged.
    pub fn produce(
        &mut self,
        batch: &mut [u8],
        write: Write<T>,
    ) -> Result<Produced, PartitionError> {
        self.admit(write.acks)?;
        if planted::is_on(Bug::ForgetSequences) {
            batch::set_producer(batch, None);
        }
        let now = self.context.now;
        let appended = match self.log.append(batch, self.leader.epoch, now) {
            Ok(appended) => appended,
            Err(error) => {
                if matches!(error, AppendError::NotReady | AppendError::Full) {
                    let since = self.leader.blocked.map_or(now.instant, |(since, _)| since);
                    self.leader.blocked = Some((since, now.instant));
                }
                return Err(match error {
                    AppendError::NotReady => PartitionError::NotYet,
                    error => PartitionError::Append(Box::new(error)),
                });
            }
        };
        self.leader.blocked = None;
        let event = LeaderEvent::Appended(batch, appended);
        (self.context.config).observe(self.metadata.id, self.leader.epoch, event);
        let must_wait = match write.acks {
            Acks::None => false,
            Acks::Leader => self.metadata.stored(self.log) < appended.end,
            Acks::All => true,
        };
        if must_wait {
            let waiter = self.waiter(appended.end, write);
            self.leader.waiters.add_write(waiter);
        }
        Ok(Produced {
            appended,
            must_wait,
        })
    }

    /// Reads committed batches. An offset from the high watermark to the log end reads nothing.
    #[inline]
    pub fn read(&mut self, from: Offset, max_bytes: usize) -> Result<Chunk, PartitionError> {
        self.read_until(from, Offset::MAX, max_bytes)
    }

    /// The same, and no batch that reaches past `until`.
    #[inline]
    pub fn read_until(
        &mut self,
        from: Offset,
        until: Offset,
        max_bytes: usize,
    ) -> Result<Chunk, PartitionError> {
        let until = until.min(self.log.high_watermark());
        Ok(self.log.read_records(from, until, max_bytes)?)
    }

    #[inline]
    pub fn log(&self) -> &Log {
        self.log
    }

    /// For [`Log::read`], which may have to ask for a job.
    #[inline]
    pub fn log_mut(&mut self) -> &mut Log {
        self.log
    }

    pub fn earliest(&self) -> OffsetAndEpoch {
        let start = self.log.start_offset();
        let is_written = start < self.log.end_offset();
        let epoch = self.log.epoch_at(start).filter(|_| is_written);
        (start, epoch.unwrap_or(self.leader.epoch))
    }

    /// The high watermark, once it is sure not to be lower than an earlier leader's.
    pub fn latest(&self) -> Result<OffsetAndEpoch, PartitionError> {
        let high_watermark = self.log.high_watermark();
        if high_watermark < self.leader.epoch_start {
            return Err(PartitionError::OffsetNotAvailable);
        }
        Ok((high_watermark, self.leader.epoch))
    }

    /// The first committed record at or after `time`, or with `None` the one that is latest.
    pub fn find_time(
        &mut self,
        time: Option<Timestamp>,
    ) -> Result<Option<TimeMatch>, PartitionError> {
        let found = match time.or(self.log.max_timestamp()) {
            Some(time) => self.log.offset_for_time(time)?,
            None => None,
        };
        match found.filter(|found| found.offset < self.log.high_watermark()) {
            Some(found) => Ok(Some(found)),
            None => self.latest().map(|_| None),
        }
    }

    /// The latest epoch that is not after `epoch`, and where it ends.
    pub fn end_of_epoch(&self, epoch: LeaderEpoch) -> Option<(LeaderEpoch, Offset)> {
        if epoch.0 < 0 || epoch > self.leader.epoch {
            None
        } else if epoch == self.leader.epoch {
            Some((epoch, self.log.end_offset()))
        } else {
            let known = self.log.end_of_epoch(epoch);
            known.or(Some((epoch, self.leader.epoch_start)))
        }
    }

    /// Deletes the committed records before `offset`, and returns the new log start. The ticket is
    /// completed once every member of the ISR has saved that start.
    pub fn delete_before(
        &mut self,
        offset: Offset,
        deadline: Instant,
        ticket: T,
    ) -> Result<Offset, PartitionError> {
        if offset.0 < 0 || offset > self.log.high_watermark() {
            return Err(PartitionError::OutOfRange);
        }
        self.log.advance_start(offset);
        let write = Write {
            acks: Acks::Leader,
            deadline,
            ticket,
        };
        let waiter = self.waiter(offset, write);
        self.leader.waiters.add_trim(waiter);
        Ok(self.log.start_offset())
    }

    fn waiter(&self, end: Offset, write: Write<T>) -> Waiter<T> {
        Waiter {
            ticket: write.ticket,
            end,
            acks: write.acks,
            deadline: write.deadline,
            stored_at: self.context.now.instant,
        }
    }
}
