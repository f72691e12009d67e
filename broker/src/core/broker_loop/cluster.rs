//! Connects the replicas and the membership to peers, workers and the broker's other loops.

use std::io;
use std::sync::atomic::Ordering::SeqCst;

use acklog_engine::JobDone;
use acklog_replication::membership;
use acklog_replication::metadata::{Changes, PartitionId};
use acklog_replication::replica::wire::{self, Hello};
use acklog_replication::replica::{self, CompletedWrite, LogTaskDone, PeerLoop};

use super::BrokerLoop;
use crate::core::coordinator::{self, LinkAction};
use crate::core::effect::{Effect, Peer, PeerMessage};
use crate::core::error_codes;
use crate::core::handlers::{fetch, produce};
use crate::core::state::CONTROL_LOOP;
use crate::core::ticket::Ticket;

impl BrokerLoop {
    /// A dialled link is established, or a follower's connection has been adopted.
    pub fn handle_peer_connected(&mut self, peer: Peer) {
        self.note_input();
        let (replicas, now) = (&mut self.state.replicas, self.state.now.instant);
        match peer {
            Peer::Voter(voter) => replicas.membership().handle_connected(voter, now),
            Peer::Follower(follower) => replicas.handle_follower_connected(follower),
            Peer::Leader(leader) => {
                let hello = PeerMessage::Hello(self.hello(leader));
                self.effects.push_back(Effect::Send(peer, hello));
                self.state.replicas.handle_leader_connected(leader);
            }
            Peer::Callee(callee) => {
                let hello = PeerMessage::CallerHello(self.hello(callee));
                self.effects.push_back(Effect::Send(peer, hello));
                self.state.coordinators.handle_callee_connected(callee);
            }
            Peer::Caller(_) => {}
        }
    }

    /// Takes a frame without its length. After an error, close the link and say so.
    #[inline]
    pub fn handle_peer_frame(&mut self, peer: Peer, frame: &[u8]) -> io::Result<()> {
        self.note_input();
        let (replicas, now) = (&mut self.state.replicas, self.state.now.instant);
        match peer {
            Peer::Leader(leader) => {
                let (message, payload) = wire::read(frame)?;
                replicas.handle_from_leader(leader, message, payload);
            }
            Peer::Follower(follower) => {
                replicas.handle_from_follower(follower, wire::read(frame)?.0)
            }
            Peer::Voter(voter) => {
                let outcome = replicas.membership().handle_frame(voter, frame, now);
                outcome.map_err(io::Error::other)?;
            }
            Peer::Callee(other) | Peer::Caller(other) => {
                let outcome =
                    (self.state.coordinators).handle_frame(other, frame, replicas, self.state.now);
                outcome.map_err(io::Error::other)?;
            }
        }
        Ok(())
    }

    /// The link closed, or the attempt to open it failed.
    pub fn handle_peer_closed(&mut self, peer: Peer) {
        self.note_input();
        let (replicas, now) = (&mut self.state.replicas, self.state.now.instant);
        match peer {
            Peer::Voter(voter) => replicas.membership().handle_closed(voter, now),
            Peer::Leader(leader) => replicas.handle_leader_closed(leader),
            Peer::Follower(follower) => replicas.handle_follower_closed(follower),
            Peer::Callee(callee) => self.state.coordinators.handle_callee_closed(callee),
            Peer::Caller(_) => {}
        }
    }

    pub fn handle_job(&mut self, partition: PartitionId, done: JobDone) {
        self.note_input();
        if done.is_write() {
            self.state.shared.end_write(self.state.now.instant);
        }
        self.state.replicas.handle_job(partition, done);
        self.state.purgatory.disk_progressed();
    }

    pub fn handle_task(&mut self, done: LogTaskDone) {
        self.note_input();
        self.state.replicas.handle_task(done);
        self.state.coordinators.notice_all();
        self.state.purgatory.disk_progressed();
    }

    /// Whether a client may have seen metadata, on another loop, that has not arrived here.
    #[inline]
    pub(super) fn is_behind_on_metadata(&self) -> bool {
        self.state.shared.metadata_updates.load(SeqCst) > self.metadata_updates
    }

    /// A call may rest on metadata that is still on its way here, and then waits for that.
    pub(super) fn read_mailbox(&mut self) {
        self.state.router.receive();
        while let Some(update) = self.state.router.next_metadata() {
            self.state.replicas.membership().handle_update(update);
            self.metadata_updates += 1;
            self.drain_effects();
            self.state.purgatory.disk_progressed();
        }
        if self.state.router.has_remote_calls() && !self.is_behind_on_metadata() {
            while let Some(call) = self.state.router.next_remote_call() {
                self.state.steps += 1;
                call(&mut self.state);
            }
        }
    }

    pub(super) fn send_to_other_loops(&mut self) {
        if !self.has_other_loops() {
            return;
        }
        if self.state.id == CONTROL_LOOP {
            self.publish_metadata(Changes::default());
        } else if let Some(relay) = self.state.replicas.membership().take_relay() {
            (self.state).submit(CONTROL_LOOP, |it| {
                it.replicas.membership().handle_relay(relay)
            });
        }
        self.state.router.flush(|to| self.state.host.wake(to));
    }

    /// Lets the state machines and this loop's own calls run until all are at rest.
    pub(super) fn drain_effects(&mut self) {
        while self.failure.is_none() {
            let state = &mut self.state;
            if let Some(effect) = (state.coordinators).poll_effect(&mut state.replicas, state.now) {
                self.apply_coordinator_effect(effect);
            } else if let Some(effect) = state.replicas.poll_effect() {
                self.apply_replica_effect(effect);
            } else if let Some(call) = state.router.next_local_call() {
                state.steps += 1;
                call(state);
            } else {
                return fetch::notify_sessions(state);
            }
        }
    }

    fn hello(&self, to: PeerLoop) -> Hello {
        Hello {
            cluster: self.state.replicas.image().cluster_id(),
            follower: self.state.settings.node_id,
            follower_loop: self.state.id,
            leader: to.broker,
            leader_loop: to.event_loop,
        }
    }

    fn apply_coordinator_effect(&mut self, effect: coordinator::Effect) {
        use coordinator::Effect as Coordinator;
        let state = &mut self.state;
        let effect = match effect {
            Coordinator::Reply(connection, frame) => return state.reply(connection, frame),
            Coordinator::ToLoop(to, message) => {
                return state.submit(to, |state| {
                    (state.coordinators).receive(message, &mut state.replicas, state.now)
                });
            }
            // A batch waits for its verification as it does for room in the log.
            Coordinator::Verified => return state.purgatory.disk_progressed(),
            Coordinator::ToCaller(to, frame) => {
                Effect::Send(Peer::Caller(to), PeerMessage::Rpc(frame))
            }
            Coordinator::ToCallee(to, LinkAction::Send(frame)) => {
                Effect::Send(Peer::Callee(to), PeerMessage::Rpc(frame))
            }
            Coordinator::ToCallee(to, LinkAction::Close) => Effect::Close(Peer::Callee(to)),
            Coordinator::ToCallee(to, LinkAction::Dial) => {
                match state.replicas.image().broker(to.broker) {
                    Some(it) => {
                        Effect::Dial(Peer::Callee(to), it.registration.inter_broker.clone())
                    }
                    None => return state.coordinators.handle_callee_closed(to),
                }
            }
        };
        self.effects.push_back(effect);
    }

    #[inline]
    fn apply_replica_effect(&mut self, effect: replica::Effect<Ticket>) {
        use replica::Effect as Replica;
        let effect = match effect {
            Replica::ToFollower(to, message, payload) => Effect::Send(
                Peer::Follower(to),
                PeerMessage::ToFollower(message, payload),
            ),
            Replica::ToLeader(to, message) => {
                Effect::Send(Peer::Leader(to), PeerMessage::ToLeader(message))
            }
            Replica::WriteCompleted(write) => return self.complete_write(write),
            Replica::Readable(partition) => {
                self.state.purgatory.partition_changed(partition);
                return self.state.coordinators.notice(partition);
            }
            Replica::Job(partition, job) => {
                if job.is_write() {
                    self.state.shared.begin_write(self.state.now.instant);
                }
                Effect::Job(partition, job)
            }
            Replica::Task(task) => Effect::Task(task),
            Replica::DialLeader(leader) => {
                match self.state.replicas.image().broker(leader.broker) {
                    Some(it) => {
                        Effect::Dial(Peer::Leader(leader), it.registration.inter_broker.clone())
                    }
                    None => return,
                }
            }
            Replica::CloseLeader(leader) => Effect::Close(Peer::Leader(leader)),
            Replica::Membership(effect) => return self.apply_membership_effect(effect),
        };
        self.effects.push_back(effect);
    }

    fn apply_membership_effect(&mut self, effect: membership::Effect) {
        use membership::Effect as Membership;
        let state = &mut self.state;
        match effect {
            Membership::Dial(voter) => {
                let endpoint = state.settings.network.voters[&voter].endpoint();
                (self.effects).push_back(Effect::Dial(Peer::Voter(voter), endpoint));
            }
            Membership::Close(voter) => self.effects.push_back(Effect::Close(Peer::Voter(voter))),
            Membership::Send(voter, frame) => {
                let message = PeerMessage::ToVoter(frame);
                (self.effects).push_back(Effect::Send(Peer::Voter(voter), message));
            }
            // It blocks, but only once, and before anybody is served.
            Membership::Registered { cluster_id, .. } => {
                if let Err(error) = self.dir.join_cluster(&cluster_id.to_string()) {
                    self.failure = Some(error.into());
                }
            }
            Membership::Changed(changes) => {
                state.coordinators.notice_all();
                state.purgatory.disk_progressed();
                let is_active = state.id == CONTROL_LOOP && state.replicas.membership().is_active();
                if is_active && !self.has_joined {
                    self.has_joined = true;
                    self.effects.push_back(Effect::Ready);
                }
                self.publish_metadata(changes);
            }
            Membership::Reply(ticket, reply) => {
                if let Some((context, then)) = state.forwarded.finish(ticket) {
                    let frame = then.finish(&state.cluster(&context), reply);
                    state.reply(context.connection, frame);
                }
            }
            Membership::ReportLog(_) => {}
            Membership::MayStop => self.begin_drain(),
            Membership::Fatal(fatal) => self.failure = Some(fatal.into()),
        }
    }

    #[inline]
    fn complete_write(&mut self, write: CompletedWrite<Ticket>) {
        let state = &mut self.state;
        match write.ticket {
            Ticket::Produce(ticket) => {
                produce::complete_write(state, ticket, write.outcome, write.stored_at);
            }
            Ticket::DeleteRecords(responder, start) => {
                let outcome = write.outcome.map(|()| start);
                state.respond(
                    responder,
                    outcome.map_err(|it| error_codes::of_partition(&it)),
                );
            }
            Ticket::Marker(id) => state.coordinators.settle(id, write.outcome),
            Ticket::Nobody => {}
        }
    }

    /// The count rises before anybody can learn of the change, and a loop serves nobody while it is
    /// behind the count. So no client sees the broker's metadata go backwards.
    fn publish_metadata(&mut self, changes: Changes) {
        let has_other_loops = self.has_other_loops();
        let state = &mut self.state;
        if has_other_loops
            && let Some(update) =
                (state.replicas.membership()).next_update(changes, state.now.instant)
        {
            self.metadata_updates += 1;
            (state.shared.metadata_updates).store(self.metadata_updates, SeqCst);
            state.router.broadcast_metadata(&update);
            state.router.flush(|to| state.host.wake(to));
        }
    }
}
