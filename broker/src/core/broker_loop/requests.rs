//! Serves one connection's requests, as far as they can go without waiting.

use std::io;
use std::sync::atomic::Ordering::SeqCst;

use acklog_protocol::wire::RequestHeader;
use acklog_replication::planted::{self, Bug};
use acklog_replication::replica::LoopId;
use acklog_replication::replica::PeerLoop;
use acklog_replication::replica::wire::Hello;
use kafka_protocol::messages::ApiKey;

use super::BrokerLoop;
use crate::core::close::Close;
use crate::core::connection::affinity::Placement;
use crate::core::connection::{Connection, Reservation};
use crate::core::dispatch;
use crate::core::effect::Peer;
use crate::core::handlers::fetch;
use crate::core::purgatory::Waiter;
use crate::core::state::Served;

/// Decoding takes several times a request's size. Only Produce is read where it lies.
const MAX_DECODED_BYTES: usize = 32 << 20;

/// Why a connection stops being one of this loop's.
pub(super) enum Exit {
    /// With no request in progress. Its next one is served there.
    Move(LoopId),
    Peer(Peer),
    Close(Close),
}

impl<E: Into<Close>> From<E> for Exit {
    fn from(reason: E) -> Self {
        Self::Close(reason.into())
    }
}

impl BrokerLoop {
    /// Reads at most once and keeps to a time slice, so that a busy client cannot starve the others.
    pub(super) fn serve_requests(&mut self, connection: &mut Connection) -> Result<(), Exit> {
        if connection.closing.is_some() {
            let is_drained = |_: &mut Close| connection.pipeline.forwarded_bytes() == 0;
            let reason = connection.closing.take_if(is_drained);
            return reason.map_or(Ok(()), |reason| Err(reason.into()));
        }
        let (id, mut has_read, mut began) = (connection.id(), false, None);
        while self.finish_pending(connection, began.is_some())? && self.has_room(connection) {
            if connection.socket.buffers().0.frame()?.is_some() {
                if self.is_behind_on_metadata() {
                    self.state.purgatory.wait_for_disk(Waiter::Connection(id));
                    break;
                }
                let now = self.state.host.now();
                if now - *began.get_or_insert(now) > self.state.limits.connection_time_slice
                    && !planted::is_on(Bug::IgnoreTimeSlice)
                {
                    self.state.wake(id);
                    break;
                }
                if self.serve_frame(connection)? == Served::Blocked {
                    break;
                }
                connection.socket.buffers().0.consume();
                self.release_reservation(connection);
                connection.usage.busy_since = None;
            } else if !connection.socket.is_readable() || !self.reserve_memory(connection) {
                break;
            } else if has_read {
                self.state.wake(id);
                break;
            } else {
                self.read(connection)?;
                has_read = true;
            }
        }
        let was_full = connection.pipeline.is_full(&self.state.limits);
        self.state.release_replies(connection);
        if was_full && !connection.pipeline.is_full(&self.state.limits) {
            self.state.wake(id);
        }
        Ok(())
    }

    #[inline]
    pub(super) fn release_reservation(&mut self, connection: &mut Connection) {
        let state = &self.state;
        match std::mem::replace(&mut connection.reservation, Reservation::None) {
            Reservation::None => {}
            Reservation::Waiting => drop(state.shared.memory_waiters.fetch_sub(1, SeqCst)),
            Reservation::Held { bytes, .. } => {
                if state.shared.release_request_bytes(bytes) {
                    state.shared.loops().for_each(|id| state.host.wake(id));
                }
            }
        }
    }

    /// Answers the pending request if it can be, and says whether the next one may start.
    #[inline]
    fn finish_pending(&mut self, connection: &mut Connection, is_new: bool) -> Result<bool, Close> {
        if connection.pending.is_some() {
            fetch::try_complete(&mut self.state, connection);
        }
        if connection.pending.is_some() && connection.socket.has_hung_up() {
            // A new request gets the rest of this turn, in which it may be answered or refused.
            match is_new {
                true => self.state.wake(connection.id()),
                false => return Err(io::Error::from(io::ErrorKind::UnexpectedEof).into()),
            }
        }
        Ok(connection.pending.is_none())
    }

    /// A request that has begun always goes on: its own reply may be what fills the pipeline.
    #[inline]
    fn has_room(&self, connection: &mut Connection) -> bool {
        let limits = &self.state.limits;
        connection.produce.is_some()
            || (connection.socket.buffers().1.len() < limits.max_unsent_bytes
                && !connection.pipeline.is_full(limits))
    }

    #[inline]
    fn read(&mut self, connection: &mut Connection) -> io::Result<()> {
        let was_established = connection.socket.is_established();
        // Trickling must not keep a place that is meant for followers.
        if connection.over_limit.is_none() || !was_established {
            connection.last_active = self.state.now.instant;
        }
        connection.socket.fill()?;
        if !was_established {
            connection.context.principal = connection.socket.principal().map(Into::into);
        }
        Ok(())
    }

    /// Whether the rest of the next request may be read. If not, the connection is woken later.
    #[inline]
    fn reserve_memory(&mut self, connection: &mut Connection) -> bool {
        let state = &mut self.state;
        let bytes = connection.socket.buffers().0.announced_bytes().unwrap_or(0);
        if bytes <= state.limits.large_request_bytes || connection.is_reading_large_request() {
            return true;
        }
        if (state.shared).reserve_request_bytes(bytes, state.settings.max_queued_request_bytes) {
            let since = state.now.instant;
            self.release_reservation(connection);
            connection.reservation = Reservation::Held { bytes, since };
            return true;
        }
        (state.purgatory).wait_for_memory(Waiter::Connection(connection.id()), bytes);
        if connection.reservation == Reservation::None {
            connection.reservation = Reservation::Waiting;
            state.shared.memory_waiters.fetch_add(1, SeqCst);
            // A release just before that has woken nobody.
            state.wake(connection.id());
        }
        false
    }

    fn serve_frame(&mut self, connection: &mut Connection) -> Result<Served, Exit> {
        self.state.steps += 1;
        let frame = connection.socket.buffers().0.frame()?;
        let frame = frame.expect("a whole frame");
        let network = &self.state.settings.network;
        if Hello::is_in(frame)
            && network.listeners[connection.context.listener].name == network.inter_broker_listener
        {
            let hello = Hello::read(frame)?;
            let kind = if Hello::is_for_calls(frame) {
                Peer::Caller
            } else {
                Peer::Follower
            };
            return Err(self.check_peer(connection, hello, kind)?);
        }
        if let Some(limit) = connection.over_limit {
            return Err(Close::OverLimit(limit).into());
        }
        let (header, body) = RequestHeader::parse(frame)?;
        let (api, body_at) = (
            dispatch::find(header.api_key, header.version)?,
            body.position(),
        );
        let body_bytes = body.rest().len();
        if connection.produce.is_none() {
            (connection.context).begin_request(&header, self.state.now.instant);
            let may_start = match api.key {
                ApiKey::Produce | ApiKey::Fetch => {
                    self.is_within_quota(connection) && self.place(connection)?
                }
                _ => true,
            };
            if !may_start {
                return Ok(Served::Blocked);
            }
        }
        if api.key != ApiKey::Produce {
            self.state.release_replies(connection);
            if !connection.pipeline.is_empty() && !planted::is_on(Bug::ReplyAheadOfProduce) {
                return Ok(Served::Blocked);
            }
            if body_bytes > MAX_DECODED_BYTES {
                let limit = MAX_DECODED_BYTES;
                return Err(Close::TooLargeToDecode { limit }.into());
            }
        }
        Ok(api.handle(&mut self.state, connection, body_at)?)
    }

    /// Says where a connection goes whose first frame is a follower's.
    fn check_peer(
        &self,
        connection: &mut Connection,
        hello: Hello,
        kind: fn(PeerLoop) -> Peer,
    ) -> io::Result<Exit> {
        let state = &self.state;
        let listener = &state.settings.network.listeners[connection.context.listener];
        (listener.security).check_peer(connection.socket.principal())?;
        let to = hello.leader_loop;
        if to != state.id
            && state.shared.loops().any(|id| id == to)
            && connection.pipeline.is_empty()
        {
            return Ok(Exit::Move(to));
        }
        let ours = (state.replicas.image().cluster_id(), state.settings.node_id);
        if (hello.cluster, hello.leader) != ours {
            return Err(io::Error::other(format!(
                "it wants broker {} of cluster {}; check advertised.listeners",
                hello.leader, hello.cluster
            )));
        }
        // A follower may not have heard yet that we restarted with fewer loops.
        let is_known = state.replicas.image().broker(hello.follower).is_some();
        if !is_known || to != state.id || !connection.pipeline.is_empty() {
            return Err(io::ErrorKind::NotFound.into());
        }
        connection.socket.buffers().0.consume();
        Ok(Exit::Peer(kind(PeerLoop {
            broker: hello.follower,
            event_loop: hello.follower_loop,
        })))
    }

    /// Whether the Produce or Fetch may start. If not, the connection is woken when it may.
    #[inline]
    fn is_within_quota(&mut self, connection: &mut Connection) -> bool {
        let (state, quotas) = (&mut self.state, &mut connection.quotas);
        let access = state.replicas.image().access();
        quotas.refresh(access, &connection.context, &state.shared.quota_accounts);
        let quota = match connection.context.header.api_key {
            ApiKey::Produce => &quotas.produce,
            _ => &quotas.fetch,
        };
        let Some(until) = quota
            .as_ref()
            .and_then(|it| it.blocked_until(state.now.instant))
        else {
            return true;
        };
        (state.purgatory).set_deadline(Waiter::Connection(connection.id()), Some(until));
        false
    }

    /// Whether the connection is on the loop that should serve its Produce or Fetch. It moves only
    /// once its replies are out.
    #[inline]
    fn place(&mut self, connection: &mut Connection) -> Result<bool, Exit> {
        let state = &mut self.state;
        let (assign, is_drained) = (
            || state.shared.assign_loop(),
            connection.pipeline.is_empty(),
        );
        match (connection.affinity).place(state.id, assign, is_drained, state.now.instant) {
            Placement::Stay => Ok(true),
            Placement::MoveTo(to) => Err(Exit::Move(to)),
            Placement::Drain(until) => {
                state.release_replies(connection);
                let waiter = Waiter::Connection(connection.id());
                match connection.pipeline.is_empty() {
                    true => state.purgatory.wake(waiter),
                    false => state.purgatory.set_deadline(waiter, Some(until)),
                }
                Ok(false)
            }
        }
    }
}
