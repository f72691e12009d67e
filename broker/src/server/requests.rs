//! Serves one client's requests, as far as they can go without waiting.

use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};

use acklog_engine::Now;
use acklog_protocol::connection::FrameTooLarge;
use acklog_protocol::guard::{DecodeError, decode_request};
use acklog_protocol::wire::{RequestHeader, ResponseHeader, WireError};
use acklog_replication::membership;
use acklog_replication::metadata::{AdminReply, PartitionId};
use acklog_replication::replica::LoopId;
use acklog_replication::replica::wire::Hello;
use bytes::Bytes;
use kafka_protocol::messages::ApiKey;

use super::clients::{Client, LogDirs, Parked, Waits};
use super::commons::Commons;
use super::forwarded::{Asker, Forwarded};
use super::home::Advice;
use crate::admin::{self, Close, DiskUsage, Outcome, Route, encode};
use crate::api::fetch::{self, Fetch, FetchError};
use crate::api::offsets::{self, Deletion, EpochEnds, Lookup, Step};
use crate::api::produce::{Origin, ProduceError, Producing, TIME_SLICE, Wait};
use crate::api::{ClientId, ReplicaManager};
use crate::core::coordinator::{self, Coordinators};
use crate::metrics::Meters;
use crate::settings::Settings;

/// A client that has this much left to read is not read from, which is its back-pressure.
pub(super) const MAX_UNSENT_BYTES: usize = 1 << 20;
/// Decoding takes several times a request's size. Only Produce is read where it lies.
const MAX_DECODED_BYTES: usize = 32 << 20;
/// For a request whose answer nobody waits for, such as the creation of a topic on first use.
const UNANSWERED_FORWARD_TIMEOUT: Duration = Duration::from_secs(10);

/// Why a connection stops being one of this loop's clients.
#[derive(Debug, thiserror::Error)]
pub(super) enum End {
    #[error("it is a follower's")]
    Follower(Hello),
    /// With no request in progress, other than one that goes from loop to loop.
    #[error("it goes on at event loop {0}")]
    Moves(LoopId),
    #[error(transparent)]
    Surplus(Surplus),
    #[error("it holds much memory, and connections.max.buffered.bytes is reached")]
    OverBudget,
    #[error("its request has over {MAX_DECODED_BYTES} bytes, and only Produce may be so large")]
    TooLargeToDecode,
    #[error("its large request is slow to arrive, and others wait for queued.max.request.bytes")]
    Hoarding,
    #[error("too many bytes of admin requests wait for the controller; check that it runs")]
    ControllerBacklog,
    #[error("its TLS handshake or its login took too long")]
    Overdue,
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error(
        "{0}; it may not speak Kafka's protocol in plain text, or exceed socket.request.max.bytes"
    )]
    TooLarge(#[from] FrameTooLarge),
    #[error("malformed request header: {0}")]
    Header(#[from] WireError),
    #[error("malformed request: {0}")]
    Malformed(#[from] DecodeError),
    #[error(transparent)]
    Produce(#[from] ProduceError),
    #[error(transparent)]
    Fetch(#[from] FetchError),
    #[error(transparent)]
    Refused(#[from] Close),
}

/// Why there is no room for another client.
#[derive(Clone, Copy, Debug, thiserror::Error)]
pub(super) enum Surplus {
    #[error("there are too many connections; raise max.connections")]
    Connections,
    #[error("the descriptors that are left are for logs; raise the limit on open files")]
    Descriptors,
}

/// All that requests are served from.
pub(super) struct Service {
    pub(super) settings: Settings,
    pub(super) node: ReplicaManager,
    pub(super) groups: Coordinators,
    pub(super) meters: Meters,
    pub(super) commons: Arc<Commons>,
    /// How many this loop has sent or followed.
    pub(super) bulletins: u64,
    producing: Producing,
    fetches: u64,
    fetch_answers: Vec<fetch::Answer>,
    forwarded: Forwarded,
}

/// What became of a request other than Produce.
enum Started {
    Reply(Bytes),
    Parked(Parked),
}

impl Service {
    pub(super) fn new(
        settings: Settings,
        node: ReplicaManager,
        groups: Coordinators,
        commons: Arc<Commons>,
    ) -> Self {
        Self {
            settings,
            node,
            groups,
            meters: Meters::default(),
            commons,
            bulletins: 0,
            producing: Producing::default(),
            fetches: 0,
            fetch_answers: Vec::new(),
            forwarded: Forwarded::default(),
        }
    }

    /// Whether a client may have seen metadata, on another loop, that has not arrived here.
    #[inline]
    pub(super) fn is_behind(&self) -> bool {
        self.commons.bulletins.load(SeqCst) > self.bulletins
    }

    /// Reads at most once and keeps to a time slice, so that a busy client cannot starve the others.
    pub(super) fn serve(
        &mut self,
        client: &mut Client,
        waits: &mut Waits,
        now: Now,
    ) -> Result<(), End> {
        if client.ending.is_some() {
            let is_over = |_: &mut End| !client.pipeline.has_lent();
            return client.ending.take_if(is_over).map_or(Ok(()), Err);
        }
        let (mut has_read, mut began) = (false, None);
        while self.poll_parked(client, waits, now)? && has_room(client) {
            if client.connection.input.frame()?.is_some() {
                if self.is_behind() {
                    waits.wait_for_metadata(client);
                    break;
                }
                match began {
                    None => began = Some(Instant::now()),
                    Some(began) if began.elapsed() > TIME_SLICE => {
                        waits.wake(client);
                        break;
                    }
                    Some(_) => {}
                }
                if !self.serve_frame(client, waits, now)? {
                    break;
                }
                client.connection.input.consume();
                waits.release_memory(client);
                client.held.since = None;
            } else if !client.connection.is_readable()
                || !waits.claim_memory(client, self.settings.max_queued_request_bytes, now.instant)
            {
                break;
            } else if has_read {
                waits.wake(client);
                break;
            } else {
                // Trickling must not keep a place that is meant for followers.
                if client.surplus.is_none() || !client.connection.is_established() {
                    client.last_active = now.instant;
                }
                client.connection.fill()?;
                has_read = true;
            }
        }
        let was_full = client.pipeline.is_full();
        (client.pipeline).release(&mut client.connection.output, &mut self.meters);
        if was_full && !client.pipeline.is_full() {
            waits.wake(client);
        }
        waits.flush_later(client);
        Ok(())
    }

    /// The reply to a forwarded request, and whom it is for.
    pub(super) fn finish_forwarded(
        &mut self,
        ticket: membership::Ticket,
        reply: AdminReply,
    ) -> Option<(ClientId, Result<Bytes, Close>)> {
        let asker = self.forwarded.finish(ticket)?;
        let finish = |context: &admin::Context<'_>| asker.then.finish(context, reply);
        Some((asker.client, self.as_admin(asker.listener, &[], finish)))
    }

    /// Whether the frame is done with. If not, it stays first in the input.
    fn serve_frame(
        &mut self,
        client: &mut Client,
        waits: &mut Waits,
        now: Now,
    ) -> Result<bool, End> {
        let connection = &mut client.connection;
        let frame = connection.input.frame()?.expect("a whole frame");
        let listener = &self.settings.network.listeners[client.listener];
        if Hello::is_in(frame) && listener.name == self.settings.network.inter_broker_listener {
            let hello = Hello::read(frame)?;
            listener.security.check_peer(connection.principal())?;
            if self.commons.loops().any(|id| id == hello.leader_loop) && client.pipeline.is_empty()
            {
                self.be_on(hello.leader_loop)?;
            }
            connection.input.consume();
            return Err(End::Follower(hello));
        }
        if let Some(surplus) = client.surplus {
            return Err(End::Surplus(surplus));
        }
        let (header, body) = RequestHeader::parse(frame)?;
        let route = admin::route(header.api_key, header.version)?;
        if matches!(header.api_key, ApiKey::Produce | ApiKey::Fetch) && client.progress.is_none() {
            let (deal, is_drained) = (|| self.commons.deal(), client.pipeline.is_empty());
            match (client.home).advise(client.id.event_loop, deal, is_drained, now.instant) {
                Advice::Stay => {}
                Advice::MoveTo(home) => return Err(End::Moves(home)),
                Advice::Drain(until) => {
                    (client.pipeline).release(&mut connection.output, &mut self.meters);
                    match client.pipeline.is_empty() {
                        true => waits.wake(client),
                        false => waits.set_timer(client, Some(until)),
                    }
                    return Ok(false);
                }
            }
        }
        if header.api_key == ApiKey::Produce {
            let origin = Origin {
                client: client.id,
                pipeline: &mut client.pipeline,
                progress: &mut client.progress,
                notes: &mut waits.notes,
                lend_limit: waits.budget.lend_limit(),
            };
            (self.producing).serve(frame, origin, &mut self.node, &mut self.meters, now)?;
            match client
                .progress
                .map(|progress| (progress.waits_for, progress.give_up_at))
            {
                Some((Wait::Disk, give_up_at)) => waits.wait_for_disk(client, give_up_at),
                Some((Wait::NextTurn, _)) => waits.wake(client),
                Some((Wait::OtherLoops, _)) => {}
                None => {
                    client.home.note(self.producing.owners);
                    waits.set_timer(client, None);
                }
            }
            return Ok(client.progress.is_none());
        }
        client
            .pipeline
            .release(&mut connection.output, &mut self.meters);
        if !client.pipeline.is_empty() {
            return Ok(false);
        }
        client.held.parked_bytes = body.rest().len();
        if body.rest().len() > MAX_DECODED_BYTES {
            return Err(End::TooLargeToDecode);
        }
        let reply_to = header.response();
        let copy = || Bytes::copy_from_slice(body.rest());
        let started = match route {
            Route::Log if header.api_key == ApiKey::Fetch => {
                let limit = waits.budget.fetch_limit(self.settings.max_fetch_bytes);
                let mut fetch = Fetch::parse(reply_to, body, &self.node, limit, now.instant)?;
                let (kept, bytes) = (
                    (client.id, &mut client.session),
                    &self.commons.session_bytes,
                );
                fetch.join(kept, bytes, &self.node, &mut waits.notes);
                self.fetches += 1;
                fetch.send_watches(client.id, self.fetches, &mut waits.notes);
                client.home.note(fetch.owners(client.session.as_deref()));
                Started::Parked(Parked::Fetch(fetch))
            }
            Route::Log => self.start_on_log(client.id, reply_to, copy(), waits, now)?,
            Route::Admin if header.api_key == ApiKey::DescribeLogDirs => {
                let request = LogDirs {
                    body: copy(),
                    unvisited: self.commons.loops().collect(),
                    sizes: Vec::new(),
                };
                Started::Parked(Parked::LogDirs(reply_to, request))
            }
            Route::Admin => self.start_admin(client.id, client.listener, reply_to, copy(), now)?,
            Route::Groups => {
                let request = coordinator::Request {
                    token: client.id,
                    header,
                    body: copy(),
                    peer: client.address.ip(),
                };
                self.groups.handle(request, &mut self.node, now)?;
                Started::Parked(Parked::Elsewhere)
            }
        };
        match started {
            Started::Reply(frame) => connection.output.share(frame),
            Started::Parked(parked) => waits.park(client, parked),
        }
        Ok(true)
    }

    /// Otherwise the connection moves there, and its request is served afresh.
    fn be_on(&self, id: LoopId) -> Result<(), End> {
        match self.node.event_loop() == id {
            true => Ok(()),
            false => Err(End::Moves(id)),
        }
    }

    fn start_on_log(
        &mut self,
        client: ClientId,
        header: ResponseHeader,
        body: Bytes,
        waits: &mut Waits,
        now: Now,
    ) -> Result<Started, End> {
        let (node, version) = (&self.node, header.version);
        Ok(match header.api_key {
            ApiKey::ListOffsets => {
                let request = decode_request(body, version)?;
                let lookup = Lookup::new(request, version, node, now.instant);
                Started::Parked(Parked::Lookup(header, lookup))
            }
            ApiKey::DeleteRecords => {
                let request = decode_request(body, version)?;
                let deletion =
                    Deletion::start(request, client, node, &mut waits.notes, now.instant);
                Started::Parked(Parked::Deletion(header, deletion))
            }
            ApiKey::OffsetForLeaderEpoch => {
                let request = decode_request(body, version)?;
                Started::Parked(Parked::EpochEnds(header, EpochEnds::new(request, node)))
            }
            ApiKey::InitProducerId => {
                self.be_on(LoopId::FIRST)?;
                let request = decode_request(body, version)?;
                let response = offsets::init_producer_id(&request, &mut self.node);
                Started::Reply(encode(&response, header)?)
            }
            other => return Err(Close::UnsupportedApi(other).into()),
        })
    }

    fn start_admin(
        &mut self,
        client: ClientId,
        listener: usize,
        header: ResponseHeader,
        body: Bytes,
        now: Now,
    ) -> Result<Started, End> {
        let bytes = body.len();
        let outcome = self.as_admin(listener, &[], |context| {
            admin::handle(context, header, body)
        })?;
        if !matches!(outcome, Outcome::Reply(_)) {
            self.be_on(LoopId::FIRST)?;
        }
        let membership = self.node.membership();
        Ok(match outcome {
            Outcome::Reply(frame) => Started::Reply(frame),
            Outcome::ReplyAndForward(frame, request) => {
                let send = |it| membership.forward(it, now.instant + UNANSWERED_FORWARD_TIMEOUT);
                // If there is no room, the client asks again.
                self.forwarded.admit(request, bytes, None, send);
                Started::Reply(frame)
            }
            Outcome::Forward {
                request,
                timeout,
                then,
            } => {
                let asker = Asker {
                    client,
                    listener,
                    then,
                };
                let send = |it| membership.forward(it, now.instant + timeout);
                if !self.forwarded.admit(request, bytes, Some(asker), send) {
                    return Err(End::ControllerBacklog);
                }
                Started::Parked(Parked::Elsewhere)
            }
        })
    }

    /// Answers the parked request if it can be, and says whether the way is clear.
    fn poll_parked(
        &mut self,
        client: &mut Client,
        waits: &mut Waits,
        now: Now,
    ) -> Result<bool, End> {
        // What watches have gathered gets its chance first, or a busy session would never answer.
        if matches!(&client.parked, Some(Parked::Fetch(fetch)) if !fetch.has_watches()) {
            self.widen_fetch(client, waits);
        }
        let (node, output) = (&mut self.node, &mut client.connection.output);
        let is_answered = match &mut client.parked {
            None => return Ok(true),
            Some(Parked::Fetch(fetch)) => {
                let (session, answers) = (client.session.as_deref_mut(), &mut self.fetch_answers);
                let wake_at = fetch.poll(node, session, answers, output, now.instant);
                waits.set_timer(client, wake_at);
                if wake_at.is_some() && self.widen_fetch(client, waits) {
                    waits.wake(client);
                }
                wake_at.is_none()
            }
            Some(Parked::Lookup(header, lookup)) => match lookup.poll(node, now.instant) {
                Step::Reply => {
                    output.share(encode(&lookup.response, *header)?);
                    true
                }
                Step::WaitForDisk => {
                    let until = lookup.give_up_at;
                    waits.wait_for_disk(client, until);
                    false
                }
                Step::MoveTo(next) => return Err(End::Moves(next)),
            },
            Some(Parked::EpochEnds(header, ends)) => {
                if let Some(next) = ends.poll(node) {
                    return Err(End::Moves(next));
                }
                output.share(encode(&ends.response, *header)?);
                true
            }
            Some(Parked::LogDirs(header, request)) => {
                output.share(self.poll_log_dirs(*header, request, client.listener)?);
                true
            }
            Some(Parked::Deletion(header, deletion)) if deletion.is_settled() => {
                output.share(encode(&deletion.response, *header)?);
                true
            }
            Some(Parked::Deletion(..) | Parked::Elsewhere) => false,
        };
        if is_answered {
            waits.unpark(client);
            client.last_active = now.instant;
        } else if client.connection.has_hung_up() {
            return Err(io::Error::from(io::ErrorKind::UnexpectedEof).into());
        }
        Ok(is_answered)
    }

    /// Starts a parked fetch anew, if more of its session's partitions may have news by now.
    fn widen_fetch(&mut self, client: &mut Client, waits: &mut Waits) -> bool {
        let lags = matches!(
            (&client.parked, &client.session),
            (Some(Parked::Fetch(fetch)), Some(session)) if fetch.lags(session)
        );
        if lags
            && let Some(Parked::Fetch(mut fetch)) = waits.unpark(client)
            && let Some(session) = &mut client.session
        {
            fetch.cover(client.id, session, &self.node, &mut waits.notes);
            self.fetches += 1;
            fetch.send_watches(client.id, self.fetches, &mut waits.notes);
            waits.park(client, Parked::Fetch(fetch));
        }
        lags
    }

    fn poll_log_dirs(
        &self,
        header: ResponseHeader,
        request: &mut LogDirs,
        listener: usize,
    ) -> Result<Bytes, End> {
        let sizes = self.node.logs().map(|(id, log)| (id, log.size_bytes()));
        request.sizes.extend(sizes);
        request.unvisited.retain(|&id| id != self.node.event_loop());
        if let Some(&next) = request.unvisited.last() {
            return Err(End::Moves(next));
        }
        let describe =
            |context: &admin::Context<'_>| admin::handle(context, header, request.body.clone());
        match self.as_admin(listener, &request.sizes, describe)? {
            Outcome::Reply(frame) => Ok(frame),
            _ => unreachable!("the controller knows nothing of log directories"),
        }
    }

    fn as_admin<R>(
        &self,
        listener: usize,
        sizes: &[(PartitionId, u64)],
        act: impl FnOnce(&admin::Context<'_>) -> R,
    ) -> R {
        act(&admin::Context {
            image: self.node.image(),
            settings: &self.settings,
            listener: &self.settings.network.listeners[listener].name,
            disk_usage: &|| self.disk_usage(sizes),
        })
    }

    fn disk_usage(&self, sizes: &[(PartitionId, u64)]) -> DiskUsage {
        let space = rustix::fs::statvfs(&self.settings.data_dir).ok();
        DiskUsage {
            replicas: sizes.to_vec(),
            total_bytes: space.as_ref().map(|space| space.f_blocks * space.f_frsize),
            usable_bytes: space.as_ref().map(|space| space.f_bavail * space.f_frsize),
        }
    }
}

/// A request that has begun always goes on: its own reply may be what fills the pipeline.
fn has_room(client: &Client) -> bool {
    client.progress.is_some()
        || (client.connection.output.len() < MAX_UNSENT_BYTES && !client.pipeline.is_full())
}
