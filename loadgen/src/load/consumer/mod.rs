//! One consumer of some partitions of one topic. If it is in a group, another thread commits for it.
//!
//! Once the producers are done it drains. A partition is finished when every record that may be
//! there has been read, or when the log provably ends: a fetch one past the high watermark is out
//! of range, and the log still starts at or below that place, only if nothing waits there to be
//! committed.

mod cursor;

use acklog_protocol::Offset;
use kafka_protocol::ResponseError::OffsetOutOfRange;

use super::actor::{
    Actor, BrokerSlot, Context, METADATA_REFRESH_DELAY, Network, TIMEOUT_CHECK_INTERVAL,
};
use super::audit::AuditReport;
use super::layout::{ConsumerPlace, Topic};
use super::requests::{
    BadReply, FetchLimits, Fetcher, Header, PartitionReply, Reply, Request, Session,
};
use super::run_state::RunState;
use super::schedule::{MILLISECOND, NEVER, Nanos, nanos};
use super::workload::{MetadataRefresh, Workload};
use crate::results::Acks;
pub(super) use cursor::Role;
use cursor::{Cursor, NextRequest, Redirect};

/// A drain cannot ask its questions until the last fetch is back, so the wait is short.
const DRAIN_WAIT: Nanos = 10 * MILLISECOND;
/// A drain drops the connection of an earlier fetch that may wait for longer than this.
const LONGEST_WAIT_IN_DRAIN: Nanos = 100 * MILLISECOND;
const ERROR_BACKOFF: Nanos = 10 * MILLISECOND;
const PROBE: FetchLimits = FetchLimits {
    wait_ms: 0,
    min_bytes: 1,
    max_bytes: 1,
};
const NO_SESSION: i32 = -1;

pub(super) struct Consumer {
    topic: Topic,
    role: Role,
    /// It reads every `stride`th partition of the topic.
    stride: usize,
    cursors: Vec<Cursor>,
    /// By slot.
    sources: Vec<FetchTarget>,
    /// While draining: when it last came closer to its end.
    last_progress: Option<Nanos>,
    has_new_redirects: bool,
    has_caught_up: bool,
    is_done: bool,
}

/// A broker to read from. It has one request at a time.
#[derive(Debug, Default)]
struct FetchTarget {
    /// Those that are read from it, as indexes into `cursors`.
    cursors: Vec<usize>,
    pending: Option<Pending>,
    correlation: i32,
    session: Session,
    /// Whether the session may hold other partitions than those to read.
    is_session_stale: bool,
    not_before: Nanos,
    throttled_until: Nanos,
}

#[derive(Clone, Copy, Debug)]
struct Pending {
    need: NextRequest,
    sent: Nanos,
    /// How long the broker may hold it.
    wait: Nanos,
}

impl Consumer {
    pub fn new(shared: &RunState, place: ConsumerPlace<'_>, role: Role) -> Self {
        let producers = shared.layout.workload.producers as usize;
        // Only an ack shows that a shortened log put records below the offset where the run began.
        let may_lie_anywhere = matches!(role, Role::Auditor { .. })
            && shared.layout.workload.acks == Acks::Zero
            && shared.was_disturbed();
        let cursor = |partition| {
            let mut cursor =
                Cursor::new(partition, shared.first_offset(partition), producers, role);
            if may_lie_anywhere {
                cursor.rewind();
            }
            cursor
        };
        Self {
            topic: place.topic.clone(),
            role,
            stride: place.count,
            cursors: place.partitions().map(cursor).collect(),
            sources: Vec::new(),
            last_progress: None,
            has_new_redirects: false,
            has_caught_up: false,
            is_done: false,
        }
    }

    fn ask(&mut self, to: BrokerSlot, network: &mut dyn Network, context: &mut Context) {
        let source = &mut self.sources[to.0];
        let needs = source.cursors.iter().map(|&index| self.cursors[index].need);
        let Some(need) = needs.max().filter(|&need| need != NextRequest::Nothing) else {
            return;
        };
        let Some(out) = network.output(to) else {
            return;
        };
        let workload = &context.shared.layout.workload;
        let wait = match self.last_progress {
            Some(_) => DRAIN_WAIT,
            None => nanos(workload.fetch_wait),
        };
        source.correlation = source.correlation.wrapping_add(1);
        source.pending = Some(Pending {
            need,
            sent: context.now,
            wait,
        });
        let header = Header {
            client_id: &workload.client_id,
            correlation: source.correlation,
        };
        if need == NextRequest::Records {
            return self.write_fetch(to, out, header, wait, context);
        }

        let cursors = source.cursors.iter().map(|&index| &self.cursors[index]);
        let cursors = cursors.filter(|cursor| cursor.need == need);
        let sessionless = Session {
            id: 0,
            epoch: NO_SESSION,
        };
        let mut request = match need {
            NextRequest::Probe => {
                Request::fetch(out, header, fetcher(workload, true), PROBE, sessionless)
            }
            _ => Request::list_offsets(out, header),
        };
        request.topic(&self.topic.name, cursors.clone().count());
        for cursor in cursors {
            let partition = cursor.partition - self.topic.partitions.start;
            match need {
                NextRequest::Probe => request.fetch_from(partition, cursor.position + 1, 1),
                NextRequest::LogStart | NextRequest::ProofOfEnd => request.log_start_of(partition),
                _ => request.high_watermark_of(partition),
            }
        }
        request.end();
    }

    fn write_fetch(
        &mut self,
        to: BrokerSlot,
        out: &mut Vec<u8>,
        header: Header<'_>,
        wait: Nanos,
        context: &Context,
    ) {
        let source = &mut self.sources[to.0];
        let is_draining = self.last_progress.is_some();
        if is_draining {
            source.session.epoch = NO_SESSION;
        } else if std::mem::take(&mut source.is_session_stale) {
            source.session.epoch = 0;
        }
        let is_incremental = source.session.epoch > 0;
        if !is_incremental {
            // Partitions share the byte limit in the order asked, so they take turns to be first.
            source.cursors.rotate_left(1);
        }
        let is_named = |cursor: &Cursor| {
            let is_remembered = is_incremental && cursor.in_session == Some(cursor.position);
            cursor.need == NextRequest::Records && !is_remembered
        };

        let workload = &context.shared.layout.workload;
        let partition_bytes = workload.fetch_bytes as i32;
        let limits = FetchLimits {
            wait_ms: (wait / MILLISECOND).min(i32::MAX as u64) as i32,
            min_bytes: if is_draining {
                1
            } else {
                workload.fetch_min_bytes as i32
            },
            max_bytes: partition_bytes.max(workload.fetch_max_bytes as i32),
        };
        let mut request = Request::fetch(
            out,
            header,
            fetcher(workload, is_draining),
            limits,
            source.session,
        );
        let named = source
            .cursors
            .iter()
            .filter(|&&index| is_named(&self.cursors[index]));
        request.topic(&self.topic.name, named.count());
        for &index in &source.cursors {
            let cursor = &mut self.cursors[index];
            cursor.acked_end = context.shared.latest_acked_end(cursor.partition);
            if is_named(cursor) {
                let partition = cursor.partition - self.topic.partitions.start;
                request.fetch_from(partition, cursor.position, partition_bytes);
                cursor.in_session = Some(cursor.position);
            }
        }
        request.end();
    }

    fn handle_answer(
        &mut self,
        from: BrokerSlot,
        need: NextRequest,
        answer: PartitionReply<'_>,
        context: &mut Context,
    ) -> Result<(), BadReply> {
        let partition = self.topic.partitions.start + answer.partition;
        let cursor = self.cursors.get_mut(answer.partition / self.stride);
        let cursor = cursor
            .filter(|cursor| cursor.partition == partition)
            .ok_or(BadReply)?;
        if cursor.source != Some(from) || cursor.need != need {
            return Ok(());
        }
        let follower = answer.redirect.and_then(|id| context.routes.slot_of(id));
        if follower.is_some() || cursor.redirect.is_some() && answer.error.is_some() {
            // Only the leader can say what a follower's error means.
            let leader = from;
            cursor.redirect = follower.map(|follower| Redirect { leader, follower });
            self.has_new_redirects = true;
            return Ok(());
        }
        let is_out_of_range = answer.error == Some(OffsetOutOfRange.into());
        let (position, distinct) = (cursor.position, cursor.seen.distinct);
        let was_past_horizon = cursor.is_past_horizon();
        match need {
            NextRequest::Probe if is_out_of_range => cursor.need = NextRequest::ProofOfEnd,
            NextRequest::Probe => cursor.need = NextRequest::Records,
            NextRequest::Records if is_out_of_range => {
                (cursor.need, cursor.high_watermark) = (NextRequest::LogStart, None);
            }
            _ if answer.error.is_some() || answer.offset < Offset(0) => {
                (cursor.need, cursor.high_watermark) = (NextRequest::Records, None);
                self.sources[from.0].not_before = context.now + ERROR_BACKOFF;
                context.needs_metadata = true;
                context.shared.disturb();
            }
            NextRequest::ProofOfEnd if answer.offset <= position => cursor.finish(true),
            NextRequest::ProofOfEnd | NextRequest::LogStart => {
                cursor.learn_log_start(answer.offset)
            }
            NextRequest::HighWatermark => {
                (cursor.position, cursor.need) =
                    (position.min(answer.offset), NextRequest::Records);
                context.shared.disturb();
            }
            NextRequest::Records => {
                (cursor.high_watermark, cursor.log_start) = (Some(answer.offset), answer.log_start);
                cursor.read(&answer, self.role, context);
                if self.last_progress.is_some() {
                    cursor.horizon.get_or_insert(answer.offset);
                    if cursor.is_at_high_watermark() {
                        cursor.need = NextRequest::Probe;
                    }
                }
            }
            NextRequest::Nothing => {}
        }
        if cursor.seen.distinct > distinct || cursor.position > position && !was_past_horizon {
            self.last_progress = self.last_progress.and(Some(context.now));
        }
        Ok(())
    }

    /// Takes stock after a fetch, of the partitions that its reply left out too.
    fn observe(&mut self, from: BrokerSlot, sent: Nanos, context: &mut Context) {
        let Context {
            now,
            window,
            shared,
            meter,
            ..
        } = context;
        let is_counted = self.role == Role::COUNTED;
        let follows_release = shared
            .backlog()
            .is_some_and(|backlog| sent >= backlog.released_at);
        for &index in &self.sources[from.0].cursors {
            let cursor = &mut self.cursors[index];
            cursor.has_caught_up |= follows_release && cursor.is_at_high_watermark();
            if let Some(high_watermark) = cursor.high_watermark.filter(|_| is_counted) {
                meter.unreplicated -= cursor.unreplicated;
                cursor.unreplicated = (cursor.acked_end - high_watermark).max(0) as u64;
                meter.unreplicated += cursor.unreplicated;
            }
        }
        if is_counted && window.contains(*now) {
            let unreplicated = meter.unreplicated;
            let step = meter.step(*now, window);
            step.unreplicated = step.unreplicated.max(unreplicated);
        }
        if follows_release && !self.has_caught_up {
            meter.caught_up_at = *now;
            self.has_caught_up = self.cursors.iter().all(|cursor| cursor.has_caught_up);
            if self.has_caught_up {
                shared.note_caught_up(*now);
            }
        }
    }

    /// Finishes the partitions that need no more reading, or all of them when the drain times out.
    fn drain(&mut self, expected: &[u64], context: &Context) {
        let (shared, workload) = (&context.shared, &context.shared.layout.workload);
        let timeout = match self.role {
            Role::Live { .. } => nanos(workload.drain_timeout),
            Role::Auditor { timeout } => timeout,
        };
        // A pause that a broker asked for is no sign that it has nothing to give.
        let throttles = self.sources.iter().map(|source| source.throttled_until);
        let since = throttles.fold(*self.last_progress.get_or_insert(context.now), Nanos::max);
        let is_late = context.now.saturating_sub(since) >= timeout;
        for cursor in self
            .cursors
            .iter_mut()
            .filter(|cursor| cursor.need != NextRequest::Nothing)
        {
            let expected = expected[cursor.partition];
            let is_at_end = cursor.is_at_high_watermark() || cursor.is_past_horizon();
            let has_nothing_to_read = expected == 0 && cursor.source.is_none();
            if has_nothing_to_read || is_at_end && cursor.seen.distinct >= expected {
                cursor.finish(true);
            } else if is_late {
                // What was acknowledged cannot still turn up beyond its offsets.
                let is_past_acks = cursor.position >= shared.highest_acked_end(cursor.partition);
                cursor.finish(workload.acks != Acks::Zero && is_past_acks && is_at_end);
            }
        }
        self.is_done = self
            .cursors
            .iter()
            .all(|cursor| cursor.need == NextRequest::Nothing);
    }
}

fn fetcher(workload: &Workload, is_draining: bool) -> Fetcher<'_> {
    let rack = workload.client_rack.as_deref();
    Fetcher {
        reads_committed: workload.transaction.is_some(),
        rack: rack.map(|rack| if is_draining { "" } else { rack }),
    }
}

impl Actor for Consumer {
    fn partitions(&self) -> Vec<usize> {
        self.cursors.iter().map(|cursor| cursor.partition).collect()
    }

    fn reroute(&mut self, context: &mut Context) {
        self.sources
            .resize_with(context.routes.brokers.len(), FetchTarget::default);
        for source in &mut self.sources {
            source.cursors.clear();
            source.is_session_stale = true;
        }
        for (index, cursor) in self.cursors.iter_mut().enumerate() {
            let leader = context.routes.leaders[cursor.partition];
            cursor.redirect.take_if(|it| Some(it.leader) != leader);
            let source = cursor.redirect.map(|it| it.follower).or(leader);
            if cursor.source.is_some()
                && cursor.source != source
                && cursor.need != NextRequest::Nothing
            {
                (cursor.need, cursor.high_watermark) = (NextRequest::Records, None);
            }
            cursor.source = source;
            if let Some(BrokerSlot(source)) = source {
                self.sources[source].cursors.push(index);
            }
        }
    }

    fn receive(
        &mut self,
        from: BrokerSlot,
        frame: &[u8],
        context: &mut Context,
    ) -> Result<(), BadReply> {
        let source = &mut self.sources[from.0];
        let Pending { need, sent, .. } = source.pending.take().ok_or(BadReply)?;
        let mut reply = Reply::open(frame, source.correlation)?;
        if !matches!(need, NextRequest::Records | NextRequest::Probe) {
            return reply.offsets(|answer| self.handle_answer(from, need, answer, context));
        }
        let throttle_time = reply.throttle_time()?;
        (context.meter).throttle(&mut source.throttled_until, throttle_time, context.now);
        let Ok(id) = reply.session()? else {
            // The broker has evicted the session, or restarted.
            source.session = Session::default();
            source.not_before = context.now + MILLISECOND;
            return Ok(());
        };
        let epoch = if id == 0 {
            0
        } else {
            source.session.epoch % i32::MAX + 1
        };
        source.session = Session { id, epoch };
        let has_rack = context.shared.layout.workload.client_rack.is_some();
        reply.fetched(has_rack, |answer| {
            self.handle_answer(from, need, answer, context)
        })?;
        self.observe(from, sent, context);
        Ok(())
    }

    fn disconnected(&mut self, from: BrokerSlot, context: &mut Context) {
        let source = &mut self.sources[from.0];
        (source.pending, source.session.epoch) = (None, 0);
        for &index in &source.cursors {
            self.cursors[index].high_watermark = None;
            self.has_new_redirects |= self.cursors[index].redirect.take().is_some();
            context.shared.disturb();
        }
        context.needs_metadata = true;
    }

    fn advance(&mut self, network: &mut dyn Network, context: &mut Context) -> Nanos {
        let now = context.now;
        if context.shared.expected().is_some() {
            // Only a leader knows where the log ends.
            for cursor in &mut self.cursors {
                self.has_new_redirects |= cursor.redirect.take().is_some();
            }
        }
        if std::mem::take(&mut self.has_new_redirects) {
            self.reroute(context);
        }
        if let Some(expected) = context.shared.expected() {
            self.drain(expected, context);
        }
        let mut wake = now + TIMEOUT_CHECK_INTERVAL;
        if self.is_done {
            return NEVER;
        } else if context.shared.holds_consumers(now) {
            return wake;
        }
        let (workload, is_draining) = (
            &context.shared.layout.workload,
            self.last_progress.is_some(),
        );
        let timeout = nanos(workload.request_timeout);
        let is_eager = is_draining || workload.behaviour().refresh == MetadataRefresh::Eager;
        for slot in (0..self.sources.len()).map(BrokerSlot) {
            let source = &mut self.sources[slot.0];
            if is_draining
                && source
                    .pending
                    .take_if(|it| it.wait > LONGEST_WAIT_IN_DRAIN)
                    .is_some()
            {
                network.close(slot);
            }
            let not_before = source.not_before.max(source.throttled_until);
            match source
                .pending
                .map(|it| (now - it.sent).saturating_sub(it.wait))
            {
                Some(overdue) if overdue >= timeout => {
                    network.close(slot);
                    self.disconnected(slot, context);
                    wake = now;
                }
                Some(overdue) if overdue >= METADATA_REFRESH_DELAY => {
                    context.needs_metadata |= is_eager && !source.cursors.is_empty();
                }
                Some(_) => {}
                None if now < not_before => wake = wake.min(not_before),
                None => self.ask(slot, network, context),
            }
        }
        wake
    }

    fn take_report(&mut self) -> Option<AuditReport> {
        let finding = |cursor: Cursor| (cursor.partition, cursor.seen);
        self.is_done.then(|| AuditReport::Read {
            subscription: match self.role {
                Role::Live { subscription } => subscription,
                Role::Auditor { .. } => 0,
            },
            partitions: self.cursors.drain(..).map(finding).collect(),
        })
    }
}
