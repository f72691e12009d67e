//! Carries out what the state machines ask for, and brings them the results.

use std::net::ToSocketAddrs;

use acklog_engine::Finished;
use acklog_replication::membership;
use acklog_replication::metadata::Endpoint;
use acklog_replication::replica::{CompletedWrite, Effect, wire};
use bytes::Bytes;

use super::{Errand, EventLoop, Message, Phase};
use crate::api::notes::Note;
use crate::api::{ClientId, Ticket};
use crate::core::coordinator;
use crate::server::ServerError;
use crate::server::clients::Parked;
use crate::server::peers::Peer;
use crate::server::requests::Service;

impl EventLoop {
    pub(super) fn carry_out_effects(&mut self) -> Result<(), ServerError> {
        loop {
            let Service { node, groups, .. } = &mut self.service;
            if let Some(effect) = groups.poll_effect(node, self.now) {
                match effect {
                    coordinator::Effect::Reply { token, frame } => self.deliver(token, frame),
                    coordinator::Effect::ToLoop(to, message) => {
                        self.post.send(to, Message::Coordinator(message))
                    }
                }
            } else if let Some(effect) = node.poll_effect() {
                self.carry_out(effect)?;
            } else {
                return Ok(());
            }
        }
    }

    fn carry_out(&mut self, effect: Effect<Ticket>) -> Result<(), ServerError> {
        match effect {
            Effect::ToFollower(follower, message, payload) => {
                if let Some(output) = self.peers.output(Peer::Follower(follower)) {
                    wire::write(&message, payload, output);
                }
            }
            Effect::ToLeader(leader, message) => {
                if let Some(output) = self.peers.output(Peer::Leader(leader)) {
                    wire::write(&message, Bytes::new(), output);
                }
            }
            Effect::WriteCompleted(settled) => match settled.ticket {
                // It must not overtake the note that the deletion has begun, even on one loop.
                Ticket::Deletion(id, ..) => self.settle_by_note(id, settled),
                Ticket::Produce(id, _) if id.event_loop != self.service.node.event_loop() => {
                    self.settle_by_note(id, settled);
                }
                _ => self.settle(settled),
            },
            Effect::Readable(partition) => {
                self.clients.wake_readers(partition);
                self.watches.notice(partition);
                for &(client, place) in self.subscriptions.of(partition) {
                    self.clients.touch(client, place);
                }
                self.service.groups.notice(partition);
            }
            Effect::Job(partition, job) => self.jobs.push((partition, job)),
            Effect::Task(task) => {
                self.tasks_out += 1;
                self.workers.spawn(|| Errand::Task(task.run()));
            }
            Effect::DialLeader(leader) => {
                if let Some(broker) = self.service.node.image().broker(leader.broker) {
                    let endpoint = broker.registration.inter_broker.clone();
                    self.dial(Peer::Leader(leader), endpoint);
                }
            }
            Effect::CloseLeader(leader) => self.peers.close(Peer::Leader(leader)),
            Effect::Membership(effect) => self.carry_out_for_membership(effect)?,
        }
        Ok(())
    }

    fn carry_out_for_membership(&mut self, effect: membership::Effect) -> Result<(), ServerError> {
        use membership::Effect;
        match effect {
            Effect::Dial(voter) => {
                let endpoint = self.service.settings.network.voters[&voter].endpoint();
                self.dial(Peer::Voter(voter), endpoint);
            }
            Effect::Close(voter) => self.peers.close(Peer::Voter(voter)),
            Effect::Send(voter, frame) => self.peers.send_to_voter(voter, &frame),
            // It blocks, but only once, and before anybody is served.
            Effect::Registered { cluster_id, .. } => {
                self.dir.join_cluster(&cluster_id.to_string())?;
            }
            Effect::Changed(changes) => {
                self.publish(changes);
                self.service.groups.notice_all();
                self.clients.wake_for_disk();
                self.announce();
            }
            Effect::Reply(ticket, reply) => {
                if let Some((client, frame)) = self.service.finish_forwarded(ticket, reply) {
                    self.deliver(client, frame);
                }
            }
            Effect::ReportLog(_) => {}
            Effect::MayStop => self.phase = Phase::Stopped,
            Effect::Fatal(fatal) => return Err(fatal.into()),
        }
        Ok(())
    }

    fn settle_by_note(&mut self, client: ClientId, settled: CompletedWrite<Ticket>) {
        let note = (client.event_loop, Note::Settled(settled));
        self.clients.waits.notes.push(note);
    }

    pub(super) fn settle(&mut self, settled: CompletedWrite<Ticket>) {
        match settled.ticket {
            Ticket::Produce(id, place) => {
                if let Some((client, waits)) = self.clients.get(id) {
                    let (pipeline, connection) = (&mut client.pipeline, &mut client.connection);
                    pipeline.settle(place, &settled, self.now.instant);
                    pipeline.release(&mut connection.output, &mut self.service.meters);
                    if connection.is_readable() || connection.input.buffered() > 0 {
                        waits.wake(client);
                    }
                    waits.flush_later(client);
                }
            }
            Ticket::Deletion(id, topic, place) => {
                if let Some((client, waits)) = self.clients.get(id)
                    && let Some(Parked::Deletion(_, deletion)) = &mut client.parked
                {
                    deletion.settle(topic, place, &settled.outcome);
                    waits.wake(client);
                }
            }
            Ticket::Coordinator(id) => self.service.groups.settle(id, settled.outcome),
            Ticket::Nobody => {}
        }
    }

    fn dial(&mut self, peer: Peer, endpoint: Endpoint) {
        let (node, now) = (&mut self.service.node, self.now.instant);
        if let Some(Endpoint { host, port }) = self.peers.dial(peer, endpoint, node, now) {
            self.workers.spawn(move || {
                let addresses = (host, port).to_socket_addrs();
                Errand::Resolved(peer, addresses.into_iter().flatten().collect())
            });
        }
    }

    pub(super) fn collect(&mut self) {
        self.workers.drain(&mut self.finished);
        let Service {
            node,
            groups,
            meters,
            ..
        } = &mut self.service;
        for finished in self.finished.drain(..) {
            match finished {
                Finished::Job(Errand::Job(partition, sync_began), done) => {
                    if let Some(began) = sync_began {
                        meters.add_sync(self.now.instant - began);
                    }
                    node.handle_job(partition, done);
                }
                Finished::Task(Errand::Task(done)) => {
                    self.tasks_out -= 1;
                    node.handle_task(done);
                    groups.notice_all();
                }
                Finished::Task(Errand::Resolved(peer, addresses)) => {
                    self.peers
                        .resolved(peer, &addresses, node, self.now.instant);
                }
                _ => unreachable!("an errand comes back the way it went"),
            }
        }
        self.clients.wake_for_disk();
    }
}
