//! A consumer's place in one partition, and what it found on the way there.

use acklog_protocol::Offset;
use acklog_protocol::batch::{Batch, Batches};
use acklog_protocol::client::AbortFilter;

use crate::load::actor::{BrokerSlot, Context};
use crate::load::audit::SeenSequences;
use crate::load::meter::Samples;
use crate::load::payload::Stamp;
use crate::load::requests::PartitionReply;
use crate::load::schedule::Nanos;
use crate::results::Acks;

/// What a consumer's findings count for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::load) enum Role {
    /// Reads records as they are written, and times them.
    Live { subscription: usize },
    /// Reads the log afterwards, for the audit alone.
    Auditor { timeout: Nanos },
}

impl Role {
    /// The subscription whose deliveries are counted.
    pub(super) const COUNTED: Self = Self::Live { subscription: 0 };
}

/// What to ask the leader next. A later variant goes before an earlier one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum NextRequest {
    Nothing,
    Records,
    /// All that is readable has been read. Is the log longer than that?
    Probe,
    /// The probe was out of range. Does the log end here, or has retention just passed it?
    ProofOfEnd,
    /// The log was truncated below the position.
    HighWatermark,
    /// The position is out of range, perhaps because retention has passed it.
    LogStart,
}

/// A leader's answer that a follower is nearer. It holds while that broker leads.
#[derive(Clone, Copy, Debug)]
pub(super) struct Redirect {
    pub leader: BrokerSlot,
    pub follower: BrokerSlot,
}

#[derive(Debug)]
pub(super) struct Cursor {
    /// As numbered over all topics.
    pub partition: usize,
    pub position: Offset,
    pub need: NextRequest,
    /// The broker that it reads from: the leader, unless that has named another.
    pub source: Option<BrokerSlot>,
    pub redirect: Option<Redirect>,
    /// The position that the leader's fetch session holds.
    pub in_session: Option<Offset>,
    /// As the leader last gave it. `None` if it has failed since.
    pub high_watermark: Option<Offset>,
    /// The first high watermark seen while draining. Others may write on for ever.
    pub horizon: Option<Offset>,
    /// The end of what was acknowledged when the fetch was sent.
    pub acked_end: Offset,
    /// How much of that was still above the high watermark when the reply came.
    pub unreplicated: u64,
    pub has_caught_up: bool,
    pub seen: SeenSequences,
    /// As the leader last gave it.
    pub log_start: Offset,
    /// Where the bytes that `seen` counts as retained begin.
    retained_from: Offset,
    last_delivery: Nanos,
    /// Offsets below this held older records, so their removal excuses none of the run's.
    run_start: Offset,
}

impl Cursor {
    pub fn new(partition: usize, position: Offset, producers: usize, role: Role) -> Self {
        Self {
            partition,
            position,
            need: NextRequest::Records,
            source: None,
            redirect: None,
            in_session: None,
            high_watermark: matches!(role, Role::Live { .. }).then_some(position),
            horizon: None,
            acked_end: Offset(0),
            unreplicated: 0,
            has_caught_up: false,
            seen: SeenSequences::new(producers),
            log_start: Offset(0),
            retained_from: position,
            last_delivery: 0,
            run_start: position,
        }
    }

    /// Goes back to the start of the log, wherever that is now.
    pub fn rewind(&mut self) {
        (self.position, self.retained_from) = (Offset(0), Offset(0));
    }

    /// Whether it has read all that the leader lets it.
    pub fn is_at_high_watermark(&self) -> bool {
        self.high_watermark.is_some_and(|end| self.position >= end)
    }

    pub fn is_past_horizon(&self) -> bool {
        self.high_watermark.is_some() && self.horizon.is_some_and(|end| self.position >= end)
    }

    pub fn finish(&mut self, reached_end: bool) {
        self.need = NextRequest::Nothing;
        self.seen.reached_end = reached_end;
        self.seen.position = self.position.0 as u64;
        if self.log_start > self.retained_from.max(self.run_start) {
            let left = (self.position - self.log_start).max(0) as f64;
            let share = left / (self.position - self.retained_from).max(1) as f64;
            self.seen.retained_bytes = (self.seen.retained_bytes as f64 * share) as u64;
            self.seen.has_start_moved = true;
        }
    }

    pub fn learn_log_start(&mut self, start: Offset) {
        if start > self.position {
            let from = self.position.max(self.run_start);
            if start > from {
                self.seen.skip(from.0 as u64..start.0 as u64);
            }
            (self.position, self.retained_from) = (start, start);
            self.need = NextRequest::Records;
        } else {
            self.need = NextRequest::HighWatermark;
        }
    }

    /// Takes in a fetch's records. A last batch that is cut short comes again in the next.
    pub fn read(&mut self, answer: &PartitionReply<'_>, role: Role, context: &mut Context) {
        let mut filter = AbortFilter::new(answer.aborted());
        for batch in Batches::new(answer.records).map_while(Result::ok) {
            let is_aborted = filter.drops(&batch);
            if batch.end_offset() <= self.position {
                continue;
            }
            if !is_aborted && self.read_batch(&batch, role, context).is_none() {
                self.seen.corrupt += batch.record_count().max(1) as u64;
            }
            self.seen.retained_bytes += batch.as_bytes().len() as u64;
            self.position = batch.end_offset();
        }
        if let Role::Live { subscription } = role {
            (context.shared).note_position(subscription, self.partition, self.position);
        }
    }

    /// `None` if the batch is damaged.
    fn read_batch(&mut self, batch: &Batch<'_>, role: Role, context: &mut Context) -> Option<()> {
        let Context {
            now,
            window,
            shared,
            meter,
            payloads,
            scratch,
            ..
        } = context;
        let (layout, now) = (&shared.layout, *now);
        let first_stream = layout.stream(self.partition, 0);
        let is_timed = matches!(role, Role::Live { .. });
        let (before, mut oldest_due) = (self.seen.distinct, now);

        batch.verify_crc().ok()?;
        let mut next = self.position.max(self.run_start);
        let step = meter.step(now, window);
        let mut samples = Samples::new(&mut step.end_to_end, now, window);
        for record in batch.records(scratch).ok()? {
            let record = record.ok()?;
            if record.offset > next {
                self.seen.skip_hole(next.0 as u64..record.offset.0 as u64);
            }
            next = next.max(record.offset + 1);
            let value = record.value.unwrap_or_default();
            let ours = Stamp::read(value).filter(|it| it.run == layout.run && !batch.is_control());
            let Some(stamp) = ours.filter(|_| record.offset >= self.position) else {
                continue;
            };
            let producer = stamp.stream.wrapping_sub(first_stream);
            let is_possible = producer < layout.workload.producers && stamp.sequence < u64::MAX;
            if !is_possible || !payloads.is_intact(stamp, value) {
                self.seen.corrupt += 1;
                continue;
            }
            // Records that were lost have waited too, perhaps since the last delivery.
            if self.seen.is_ahead(producer as usize, stamp.sequence) {
                oldest_due = 0;
            }
            if self.seen.see(producer as usize, stamp.sequence) && is_timed {
                samples.add(stamp.due);
                oldest_due = oldest_due.min(stamp.due);
            }
        }
        drop(samples);
        if batch.end_offset() > next {
            (self.seen).skip_hole(next.0 as u64..batch.end_offset().0 as u64);
        }

        let delivered = self.seen.distinct - before;
        if delivered > 0 && role == Role::COUNTED {
            step.delivered += if window.contains(now) { delivered } else { 0 };
            meter.counts.read += delivered;
            if layout.workload.acks == Acks::Zero && layout.workload.backlog_bytes == 0 {
                meter.waited(oldest_due.max(self.last_delivery), now, window);
            }
            self.last_delivery = now;
        }
        Some(())
    }
}
