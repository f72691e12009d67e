//! A producer's traffic with one broker: the requests that it builds, and their replies.

use acklog_protocol::batch::{self, Codec};
use acklog_protocol::{Offset, Timestamp};
use kafka_protocol::ResponseError::DuplicateSequenceNumber;

use super::Producer;
use super::link::{BrokerLink, Kind};
use super::stream::{Batch, PartitionQueue, Readiness, Record};
use crate::load::actor::{BrokerSlot, Context, METADATA_REFRESH_DELAY, Network};
use crate::load::failure::Failure;
use crate::load::payload::Stamp;
use crate::load::requests::{BadReply, Reply, Request};
use crate::load::schedule::{MILLISECOND, Nanos};
use crate::load::workload::{Compression, Keys, MetadataRefresh};
use crate::results::{Acks, Rate};

impl Producer {
    /// Whether only a reply, or room in the socket, lets more go to this broker.
    pub(super) fn is_saturated(&self, link: &BrokerLink) -> bool {
        let is_window_full = self.acks != Acks::Zero && link.requests.len() >= self.in_flight;
        is_window_full || link.stuck_since.is_some()
    }

    /// Sends one Produce request, with a batch for each partition that has one ready, and says
    /// whether it did.
    pub(super) fn send_request(
        &mut self,
        to: BrokerSlot,
        network: &mut dyn Network,
        context: &mut Context,
    ) -> bool {
        let (now, opens) = (context.now, context.window.opens);
        let throttled_until = self.links[to.0].throttled_until;
        if now < throttled_until {
            self.next_ready = self.next_ready.min(throttled_until);
            return false;
        }
        self.links[to.0]
            .stuck_since
            .take_if(|_| network.output(to).is_some());
        if self.is_saturated(&self.links[to.0]) || !self.choose_partitions(to, context) {
            return false;
        }
        let link = &mut self.links[to.0];
        let Some(out) = network.output(to) else {
            link.stuck_since = Some(now);
            return false;
        };
        if now >= opens && link.unmarked_since.is_some_and(|since| since < opens) {
            link.mark(out, true, context);
        }

        let header = link.next_header(context);
        let timeout_ms = (self.request_timeout / MILLISECOND).min(i32::MAX as u64) as i32;
        let id = self.transaction.as_ref().map(|it| it.id.as_str());
        let mut request = Request::produce(out, header, id, self.acks.wire_value(), timeout_ms);
        let batches = self.chosen.len();
        request.topic(&self.topic.name, batches);
        for index in 0..batches {
            let partition = self.chosen[index];
            let batch = self.streams[partition].send(to, now, &self.policy);
            self.write_batch(partition, &batch, &mut request, context);
            match self.acks {
                Acks::Zero => self.settle(partition, |stream, _| stream.succeed(batch.first, now)),
                _ => self.links[to.0].batches.push_back((partition, batch.first)),
            }
        }
        request.end();

        let link = &mut self.links[to.0];
        match self.acks {
            Acks::Zero => _ = link.unmarked_since.get_or_insert(now),
            _ => link.expect(Kind::Produce { batches }, now),
        }
        true
    }

    /// At acks=0, asks each broker to say when it has handled all that was sent.
    pub(super) fn send_markers(&mut self, network: &mut dyn Network, context: &Context) {
        for (slot, link) in self.links.iter_mut().enumerate() {
            match link
                .unmarked_since
                .map(|_| network.output(BrokerSlot(slot)))
            {
                Some(Some(out)) => link.mark(out, false, context),
                Some(None) => _ = link.stuck_since.get_or_insert(context.now),
                None => {}
            }
        }
    }

    pub(super) fn handle_reply(
        &mut self,
        from: BrokerSlot,
        frame: &[u8],
        context: &mut Context,
    ) -> Result<(), BadReply> {
        let link = &mut self.links[from.0];
        let request = *link.requests.front().ok_or(BadReply)?;
        let reply = Reply::open(frame, request.correlation)?;
        link.is_unconfirmed = false;
        let batches = match request.kind {
            Kind::Produce { batches } => batches,
            Kind::Coordinator => {
                self.hear_coordinator(reply, context)?;
                self.links[from.0].requests.pop_front();
                return Ok(());
            }
            Kind::Marker { ends_warmup } => {
                link.requests.pop_front();
                context.meter.all_arrived_at = context.now;
                if ends_warmup {
                    context.meter.warmup_arrived_at = context.now;
                }
                return Ok(());
            }
        };

        // Partitions may be answered in any order. Nothing is settled unless all of them are.
        let asked = || {
            link.batches
                .range(..batches)
                .map(|&(partition, _)| partition)
        };
        asked().for_each(|partition| self.answers[partition] = None);
        let throttle_time = reply.produced(self.transaction.is_some(), |answer| {
            *self.answers.get_mut(answer.partition).ok_or(BadReply)? = Some(match answer.error {
                Some(code) if code != DuplicateSequenceNumber.into() => Err(Failure::Broker(code)),
                _ => Ok(answer.offset),
            });
            Ok(())
        })?;
        if asked().any(|partition| self.answers[partition].is_none()) {
            return Err(BadReply);
        }

        link.requests.pop_front();
        (context.meter).throttle(&mut link.throttled_until, throttle_time, context.now);
        for _ in 0..batches {
            let (partition, first) = self.links[from.0].batches.pop_front().expect("counted");
            match self.answers[partition].expect("checked above") {
                Ok(offset) => self.succeed(partition, first, offset, context),
                Err(failure) => self.fail(partition, first, failure, context),
            }
        }
        Ok(())
    }

    /// Fails all that is in flight on a connection that is gone.
    pub(super) fn fail_link(&mut self, to: BrokerSlot, failure: Failure, context: &mut Context) {
        let link = &mut self.links[to.0];
        if link.is_busy() {
            context.shared.disturb();
        }
        context.needs_metadata = true;
        if let Some(transaction) = self
            .transaction
            .as_mut()
            .filter(|_| link.awaits_coordinator())
        {
            transaction.look_elsewhere(context.now);
        }
        link.requests.clear();
        link.is_unconfirmed = true;
        (link.unmarked_since, link.stuck_since) = (None, None);
        while let Some((partition, first)) = self.links[to.0].batches.pop_front() {
            self.fail(partition, first, failure, context);
        }
    }

    /// Gives up on a broker that has been silent too long, or that has lost its partitions.
    pub(super) fn check_timeouts(
        &mut self,
        to: BrokerSlot,
        network: &mut dyn Network,
        context: &mut Context,
    ) {
        let link = &self.links[to.0];
        let since = link
            .requests
            .front()
            .map(|request| request.sent)
            .or(link.stuck_since);
        let Some(silence) =
            since.map(|since| context.now.saturating_sub(since.max(link.throttled_until)))
        else {
            return;
        };
        let is_eager = self.policy.behaviour.refresh == MetadataRefresh::Eager;
        let is_suspect = (is_eager || link.is_unconfirmed) && silence >= METADATA_REFRESH_DELAY;
        context.needs_metadata |= is_suspect;
        let leaders = &context.routes.leaders[self.topic.partitions.clone()];
        let has_moved = || {
            let is_elsewhere =
                |leader: &Option<BrokerSlot>| leader.is_some_and(|leader| leader != to);
            let mut in_flight = link
                .batches
                .iter()
                .map(|&(partition, _)| &leaders[partition]);
            in_flight.any(is_elsewhere)
                || leaders.iter().all(is_elsewhere) && !link.awaits_coordinator()
        };
        let failure = if silence >= self.request_timeout {
            Failure::Timeout
        } else if is_suspect && has_moved() {
            Failure::LeaderMoved
        } else {
            return;
        };
        network.close(to);
        self.fail_link(to, failure, context);
    }

    /// Fills `chosen`, and notes what the partitions that are not ready wait for.
    fn choose_partitions(&mut self, to: BrokerSlot, context: &Context) -> bool {
        self.chosen.clear();
        let listed = &mut self.links[to.0].listed;
        let mut bytes = 0;
        for _ in 0..listed.len() {
            let partition = listed[0];
            let stream = &mut self.streams[partition];
            match stream.readiness(to, context.now, &context.window, &self.policy) {
                Readiness::Empty => {
                    stream.is_listed = false;
                    listed.pop_front();
                    continue;
                }
                Readiness::Blocked => {}
                Readiness::Waiting { until, room } => {
                    self.next_ready = self.next_ready.min(until);
                    self.least_room = self.least_room.min(room);
                }
                Readiness::Ready(records) => {
                    bytes += batch::HEADER_BYTES + records * self.policy.record_bytes;
                    let is_full = bytes > self.policy.request_bytes
                        || self.policy.behaviour.has_one_partition_per_request;
                    if is_full && !self.chosen.is_empty() {
                        break;
                    }
                    self.chosen.push(partition);
                }
            }
            listed.pop_front();
            listed.push_back(partition);
        }
        !self.chosen.is_empty()
    }

    fn write_batch(
        &mut self,
        partition: usize,
        batch: &Batch,
        request: &mut Request<'_>,
        context: &mut Context,
    ) {
        let Context {
            now,
            window,
            shared,
            meter,
            payloads,
            builder,
            ..
        } = context;
        let (layout, stream, now) = (&shared.layout, &mut self.streams[partition], *now);
        let is_first_attempt = batch.attempts == 1;
        if is_first_attempt && self.rate == Rate::Max && self.policy.buffer_records.is_none() {
            stream.restart_clock(batch, now);
        }

        let timestamp = Timestamp((layout.unix_ms + now / MILLISECOND) as i64);
        let has_keys = layout.workload.keys != Keys::None;
        let (run, id) = (layout.run, self.stream_ids[partition]);
        for (sequence, &Record { due, key }) in (batch.first..).zip(stream.records(batch)) {
            let value = payloads.stamped(Stamp {
                run,
                stream: id,
                sequence,
                due,
            });
            let key = key.to_be_bytes();
            builder.push(timestamp, has_keys.then_some(&key[..]), Some(value));
        }
        let (epoch, base_sequence) = stream.numbering(batch);
        let identity = match &self.transaction {
            Some(transaction) => Some((transaction.producer, transaction.epoch)),
            None => self.id.map(|id| (id, epoch)),
        };
        let producer = identity.map(|(id, epoch)| batch::Producer {
            id,
            epoch,
            base_sequence,
        });
        let bytes = builder.finish(codec(layout.workload.compression), producer);
        if self.transaction.is_some() {
            batch::set_transactional(bytes);
        }
        request.batch(partition, bytes);

        if !is_first_attempt {
            meter.retries += u64::from(batch.records);
            return;
        }
        meter.sent(dues(stream, batch), bytes.len(), now, window);
        self.waiting -= batch.records as usize;
        if now < window.opens {
            stream.outcomes.measured_from = stream.outcomes.sent;
        } else if self.schedule.is_none() {
            meter.offered += dues(stream, batch)
                .filter(|&due| due >= window.opens)
                .count() as u64;
        }
    }

    fn succeed(&mut self, partition: usize, first: u64, offset: Offset, context: &mut Context) {
        let Context {
            now,
            window,
            shared,
            meter,
            ..
        } = context;
        let stream = &mut self.streams[partition];
        let batch = stream.batch(first);
        match &mut self.transaction {
            Some(transaction) => transaction.dues.extend(dues(stream, &batch)),
            None => meter.acked(dues(stream, &batch), *now, window),
        }
        meter.waited(stream.starved_since.unwrap_or(*now), *now, window);
        shared.note_ack(
            self.topic.partitions.start + partition,
            offset,
            batch.records,
        );
        self.settle(partition, |stream, _| stream.succeed(first, *now));
    }

    fn fail(&mut self, partition: usize, first: u64, failure: Failure, context: &mut Context) {
        let Context {
            now,
            window,
            shared,
            meter,
            ..
        } = context;
        let stream = &mut self.streams[partition];
        meter.failed(failure, stream.batch(first).records.into(), *now, window);
        shared.last_failure.store(Some(failure));
        self.settle(partition, |stream, policy| {
            stream.fail(first, failure, *now, window, policy)
        });
        if failure.may_have_appended() {
            shared.disturb();
        }
        // A leader that is cut off refuses writes, while the others elect a new one.
        context.needs_metadata |= failure.is_retriable();
        self.list(partition, &context.routes);
    }
}

fn dues<'a>(
    stream: &'a PartitionQueue,
    batch: &Batch,
) -> impl ExactSizeIterator<Item = Nanos> + use<'a> {
    stream.records(batch).map(|record| record.due)
}

fn codec(compression: Compression) -> Codec {
    match compression {
        Compression::None => Codec::None,
        Compression::Gzip => Codec::Gzip,
        Compression::Snappy => Codec::Snappy,
        Compression::Lz4 => Codec::Lz4,
        Compression::Zstd => Codec::Zstd,
    }
}
