//! Fetch. The connection's loop reads its own partitions, and each other owner sends what it has,
//! again whenever that changes. The connection's loop applies the request's limits to the whole.

use std::mem;
use std::time::Instant;

use acklog_replication::metadata::PartitionId;
use acklog_replication::planted::{self, Bug};
use acklog_replication::replica::LoopId;
use kafka_protocol::ResponseError as Code;

use crate::core::close::Close;
use crate::core::connection::{Connection, Pending};
use crate::core::context::RequestContext;
use crate::core::fetch::delayed::{DelayedFetch, RemoteFetchState, RemoteRead};
use crate::core::fetch::read::PartitionData;
use crate::core::fetch::request::{FetchPartition, FetchRequest};
use crate::core::fetch::response;
use crate::core::fetch::session::{FetchSession, OPENING_EPOCH, SessionRole};
use crate::core::ids::ConnectionId;
use crate::core::partitions::{Owners, TopicLookup, group_by_loop};
use crate::core::purgatory::Waiter;
use crate::core::security::quotas::Quota;
use crate::core::state::{DelayedOperation, LoopState, Served};

/// Makes the request the connection's pending one. [`try_complete`] answers it.
pub(crate) fn fetch(
    state: &mut LoopState,
    connection: &mut Connection,
    body_at: usize,
) -> Result<Served, Close> {
    let frame = connection.socket.buffers().0.frame()?;
    let body = &frame.expect("a whole frame")[body_at..];
    let (version, places) = (
        connection.context.header.version,
        &mut state.fetch_scratch.places,
    );
    let topics = TopicLookup::new(&state.replicas, &state.settings, &connection.context);
    let request = FetchRequest::parse(version, body, &topics, places)?;
    let quota = connection.quotas.fetch.as_ref().map(Quota::max_fetch_bytes);
    let max_bytes = state
        .settings
        .max_fetch_bytes
        .min(quota.unwrap_or(usize::MAX));
    let mut fetch = DelayedFetch {
        role: join_session(state, connection, &request),
        list: request.list,
        deadline: state.now.instant + request.max_wait,
        min_bytes: request.min_bytes,
        max_bytes: request.max_bytes.min(max_bytes),
        is_parked: false,
        remote: RemoteFetchState::default(),
    };
    let id = connection.id();
    let owners = match (fetch.role, connection.session.as_deref_mut()) {
        (SessionRole::Refused(_), _) => {
            fetch.list = Default::default();
            Owners::None
        }
        (SessionRole::Opening(_) | SessionRole::Incremental(_), Some(session)) => {
            subscribe(state, &connection.context, session);
            if fetch.role.is_incremental() {
                session.list_active(&mut fetch.list);
            }
            session.owners()
        }
        _ => (fetch.list.targets()).fold(Owners::None, |owners, it| owners.and(it.owner)),
    };
    connection.affinity.record_request(owners);
    start_remote_reads(state, id, &mut fetch);
    connection.pending = Some(Pending::Fetch(fetch));
    Ok(Served::Consumed)
}

/// Writes the reply to the connection's pending fetch, if it is time to. If not, the connection
/// is woken when that may have changed.
pub(crate) fn try_complete(state: &mut LoopState, connection: &mut Connection) {
    let (id, now) = (connection.id(), state.now.instant);
    let Some(Pending::Fetch(fetch)) = &mut connection.pending else {
        return;
    };
    if fetch.remote.awaited > 0 {
        return;
    }
    let session = connection.session.as_deref_mut();
    let mut session = session.filter(|_| fetch.role.session_id().is_some());
    // What other loops have read gets its chance first, or a busy session would never answer.
    if !fetch.remote.is_in_use() {
        widen(state, &connection.context, fetch, session.as_deref_mut());
        if fetch.remote.awaited > 0 {
            return;
        }
    }
    let mut data = mem::take(&mut state.fetch_scratch.data);
    let max_bytes = match planted::is_on(Bug::IgnoreFetchReplyLimit) {
        true => usize::MAX,
        false => state.budget.max_fetch_reply_bytes(&state.limits),
    };
    let due = fetch.read(&mut state.replicas, max_bytes, &mut data, now);
    state.steps += data.len();
    let is_empty = (session.as_ref()).map_or(data.is_empty(), |it| it.wanted_count() == 0);
    if due > now && !is_empty {
        fetch.remote.drop_views();
        match widen(state, &connection.context, fetch, session) {
            true => state.wake(id),
            false => park(state, id, fetch, due),
        }
    } else if data.iter().any(PartitionData::lacks_records) {
        (fetch.deadline, fetch.min_bytes) = (now.min(fetch.deadline), 0);
        stop_waiting(state, id, fetch);
        start_remote_reads(state, id, fetch);
    } else {
        if let Some(session) = session {
            session.record_reply(&mut data, fetch.role.is_incremental());
        }
        let (cluster, output) = (
            state.cluster(&connection.context),
            connection.socket.buffers().1,
        );
        let charge = |quota: &Quota| quota.charge(data.iter().map(|it| it.size).sum(), now);
        let throttle = connection.quotas.fetch.as_ref().map_or(0, charge);
        response::write(
            &fetch.list,
            &mut data,
            fetch.role,
            throttle,
            cluster,
            output,
        );
        stop_waiting(state, id, fetch);
        (connection.pending, connection.last_active) = (None, now);
    }
    data.clear();
    state.fetch_scratch.data = data;
}

/// For a connection that closes or moves.
pub(crate) fn cancel(state: &mut LoopState, connection: &mut Connection) {
    let id = connection.id();
    if let Some(Pending::Fetch(fetch)) = &mut connection.pending {
        stop_waiting(state, id, fetch);
    }
    if let Some(session) = &mut connection.session {
        unsubscribe(state, id, session);
    }
}

/// Tells the sessions, on whichever loop, which of their partitions here have changed.
pub(crate) fn notify_sessions(state: &mut LoopState) {
    if state.purgatory.session_changes().is_empty() && state.held_session_changes.is_empty() {
        return;
    }
    let mut changes = mem::take(state.purgatory.session_changes());
    let own = state.id;
    let remote = changes.extract_if(.., |(id, _)| id.event_loop != own);
    for (to, changes) in group_by_loop(remote.map(|change| (change.0.event_loop, change))) {
        match state.router.is_full(to) {
            true => (state.held_session_changes.entry(to).or_default()).extend(changes),
            false => state.submit(to, move |state| apply_session_changes(state, &changes)),
        }
    }
    let has_room = |&to: &LoopId, _: &mut _| !state.router.is_full(to);
    for (to, held) in Vec::from_iter(state.held_session_changes.extract_if(.., has_room)) {
        let changes = Vec::from_iter(held);
        state.submit(to, move |state| apply_session_changes(state, &changes));
    }
    apply_session_changes(state, &changes);
    changes.clear();
    *state.purgatory.session_changes() = changes;
}

fn apply_session_changes(state: &mut LoopState, changes: &[(ConnectionId, PartitionId)]) {
    state.steps += changes.len();
    for &(id, partition) in changes {
        if let Some(connection) = state.connections.get(id)
            && (connection.session.as_mut()).is_some_and(|it| it.partition_changed(partition))
            && connection.pending.is_some()
        {
            state.wake(id);
        }
    }
}

/// Opens, continues or ends the connection's session, as the request asks.
fn join_session(
    state: &mut LoopState,
    connection: &mut Connection,
    request: &FetchRequest,
) -> SessionRole {
    let (id, version) = (connection.id(), connection.context.header.version);
    let (asked, kept) = (&request.session, &mut connection.session);
    let is_named = kept.as_ref().is_some_and(|session| session.id == asked.id);
    let not_found = SessionRole::Refused(Code::FetchSessionIdNotFound);
    let role = match (asked.epoch, kept.as_mut().filter(|_| is_named)) {
        (Some(epoch @ 1..), Some(session)) if epoch != session.next_epoch => {
            SessionRole::Refused(Code::InvalidFetchSessionEpoch)
        }
        (Some(1..), Some(session)) if session.version == version => {
            let updated = session.update(&request.list, &asked.forgotten);
            updated.map_or(not_found, |()| SessionRole::Incremental(asked.id))
        }
        (Some(1..), _) => not_found,
        _ => SessionRole::Sessionless,
    };
    let partitions = request.list.partitions.len();
    let is_opening = asked.epoch == Some(OPENING_EPOCH) && partitions > 0;
    let is_over = is_named && [SessionRole::Sessionless, not_found].contains(&role);
    if let Some(mut ended) = kept.take_if(|_| is_opening || is_over) {
        unsubscribe(state, id, &mut ended);
    }
    if is_opening {
        let (shared, max_bytes) = (state.shared.clone(), state.limits.max_session_bytes);
        let mut session = FetchSession::new(state.random.i32(1..), version, shared, max_bytes);
        // With an unknown partition named twice, the entries would not line up with the request.
        if session.update(&request.list, &[]).is_some() && session.wanted_count() == partitions {
            return SessionRole::Opening(kept.insert(Box::new(session)).id);
        }
    }
    role
}

/// Each subscription reaches its owner before the read that follows, so no change is missed.
fn subscribe(state: &mut LoopState, context: &RequestContext, session: &mut FetchSession) {
    let (id, topics) = (
        context.connection,
        TopicLookup::new(&state.replicas, &state.settings, context),
    );
    let targets = session.resolve_active(&topics).into_iter();
    for (owner, partitions) in group_by_loop(targets.map(|it| (it.owner, it.partition))) {
        on_loop(state, owner, move |state| {
            state.purgatory.add(Waiter::Session(id));
            (state.purgatory).watch(Waiter::Session(id), partitions.into_iter());
        });
    }
}

fn unsubscribe(state: &mut LoopState, id: ConnectionId, session: &mut FetchSession) {
    for owner in session.unsubscribe() {
        on_loop(state, owner, move |it| {
            it.purgatory.remove(Waiter::Session(id))
        });
    }
}

/// Like `submit`, but at once if the loop is this one.
fn on_loop(state: &mut LoopState, id: LoopId, call: impl FnOnce(&mut LoopState) + Send + 'static) {
    if id == state.id {
        call(state);
    } else {
        state.submit(id, call);
    }
}

/// Starts an incremental fetch anew, if more of its session's partitions have changed by now.
fn widen(
    state: &mut LoopState,
    context: &RequestContext,
    fetch: &mut DelayedFetch,
    session: Option<&mut FetchSession>,
) -> bool {
    let is_wider = |session: &&mut FetchSession| {
        fetch.role.is_incremental() && session.active_count() > fetch.list.partitions.len()
    };
    let Some(session) = session.filter(is_wider) else {
        return false;
    };
    let id = context.connection;
    stop_waiting(state, id, fetch);
    subscribe(state, context, session);
    session.list_active(&mut fetch.list);
    start_remote_reads(state, id, fetch);
    true
}

fn park(state: &mut LoopState, id: ConnectionId, fetch: &mut DelayedFetch, due: Instant) {
    let waiter = Waiter::Connection(id);
    state.purgatory.set_deadline(waiter, Some(due));
    if !mem::replace(&mut fetch.is_parked, true) {
        let own = fetch.list.targets().filter(|it| it.owner == id.event_loop);
        state.purgatory.watch(waiter, own.map(|it| it.partition));
    }
}

fn stop_waiting(state: &mut LoopState, id: ConnectionId, fetch: &mut DelayedFetch) {
    if mem::take(&mut fetch.is_parked) {
        state.purgatory.cancel_waits(Waiter::Connection(id));
    }
    for owner in mem::take(&mut fetch.remote).watching {
        state.submit(owner, move |it| it.purgatory.remove(Waiter::Operation(id)));
    }
}

fn start_remote_reads(state: &mut LoopState, id: ConnectionId, fetch: &mut DelayedFetch) {
    let partitions = fetch.list.partitions.iter().enumerate();
    let parts = group_by_loop(partitions.filter_map(|(place, partition)| {
        let owner = partition.target.ok()?.owner;
        (owner != id.event_loop).then(|| (owner, (place, partition.clone())))
    }));
    if parts.is_empty() {
        return;
    }
    state.fetch_scratch.serials += 1;
    let serial = state.fetch_scratch.serials;
    let owners = parts.iter().map(|&(owner, _)| owner).collect();
    fetch.remote = RemoteFetchState::new(serial, owners, fetch.list.partitions.len());
    for (owner, partitions) in parts {
        let operation = RemoteFetch {
            connection: id,
            serial,
            min_bytes: fetch.min_bytes,
            max_bytes: fetch.max_bytes.min(state.limits.max_fetch_reply_bytes),
            partitions,
            is_new: true,
        };
        state.submit(owner, move |state| state.start_operation(id, operation));
    }
}

/// The part of a fetch that concerns this loop, for a connection on another.
struct RemoteFetch {
    connection: ConnectionId,
    serial: u64,
    min_bytes: usize,
    max_bytes: usize,
    /// Each with its place in the fetch.
    partitions: Vec<(usize, FetchPartition)>,
    is_new: bool,
}

impl DelayedOperation for RemoteFetch {
    fn try_complete(&mut self, state: &mut LoopState, waiter: Waiter) -> bool {
        state.steps += self.partitions.len();
        let mut bytes = 0;
        let data = self.partitions.iter().map(|(place, partition)| {
            let budget = self
                .max_bytes
                .saturating_sub(bytes)
                .min(partition.max_bytes);
            let data = PartitionData::read(partition, &mut state.replicas, budget, bytes == 0);
            bytes += data.size;
            (*place, data)
        });
        let data: Vec<_> = data.collect();
        let is_last = bytes >= self.min_bytes.max(1) || data.iter().any(|(_, it)| it.is_urgent());
        let is_first = mem::take(&mut self.is_new);
        if is_first && !is_last {
            let targets = self.partitions.iter().filter_map(|(_, it)| it.target.ok());
            (state.purgatory).watch(waiter, targets.map(|it| it.partition));
        }
        let read = RemoteRead {
            from: state.id,
            serial: self.serial,
            is_first,
            is_last,
            data,
        };
        let id = self.connection;
        state.submit(id.event_loop, move |state| {
            if let Some(connection) = state.connections.get(id)
                && let Some(Pending::Fetch(fetch)) = &mut connection.pending
                && fetch.remote.add(read)
            {
                state.wake(id);
            }
        });
        is_last
    }
}
