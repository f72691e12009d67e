//! Starts clients, and joins them to the network and the clock.

use std::cell::OnceCell;
use std::mem;
use std::rc::Rc;

use acklog_engine::{Offset, ProducerId, batch};
use acklog_replication::metadata::PartitionId;
use acklog_replication::replica::Acks;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::InitProducerIdRequest;

use super::state::World;
use crate::clients::io::{Command, Io, SocketId, TaskId};
use crate::clients::metadata::Target;
use crate::clients::producer::{self, ProducerPlan};
use crate::clients::router::Router;
use crate::clients::script::status;
use crate::clients::transaction::{Session, Step};
use crate::clients::{committed_reader, consumer, group, incremental_member, processor};
use crate::events::Event;
use crate::history::Batch;
use crate::ids::{CLIENTS, Host};
use crate::net::{Holder, Packet, Port};
use crate::trace;

impl World {
    /// It writes to every partition of the topic that has `partition`.
    pub fn add_producer(&mut self, partition: PartitionId, plan: ProducerPlan) {
        let client = |io, target, random| producer::run(io, target, plan, random);
        self.spawn("producer", partition, client);
    }

    pub fn add_consumer(&mut self, partition: PartitionId) {
        self.spawn("consumer", partition, consumer::run);
    }

    pub fn add_group_member(&mut self, partition: PartitionId) {
        self.spawn("group member", partition, group::run);
    }

    /// It joins a group of its own kind, under the consumer protocol.
    pub fn add_incremental_member(&mut self, partition: PartitionId) {
        self.spawn_routed("incremental member", partition, incremental_member::run);
    }

    pub fn add_processor(&mut self, partition: PartitionId, session: Session) {
        self.spawn_routed("processor", partition, |router| {
            processor::run(router, session)
        });
    }

    pub fn add_committed_reader(&mut self, partition: PartitionId) {
        self.spawn_routed("read_committed consumer", partition, committed_reader::run);
    }

    /// Starts one step of a transactional producer. The cell gets its outcome, and the session after it.
    pub fn begin_step(
        &mut self,
        partition: PartitionId,
        mut session: Session,
        step: Step,
    ) -> Rc<OnceCell<(Session, Result<(), ResponseError>)>> {
        let done = Rc::new(OnceCell::new());
        let outcome = done.clone();
        self.spawn_routed("step", partition, async move |mut router| {
            let result = session.take(step, &mut router).await;
            outcome.get_or_init(|| (session, result));
        });
        done
    }

    /// Waits for one fetch at `read_committed`. Returns the position after it.
    pub fn read_committed(
        &mut self,
        host: Host,
        id: PartitionId,
        from: Offset,
    ) -> Result<Offset, ResponseError> {
        let done = Rc::new(OnceCell::new());
        let outcome = done.clone();
        self.spawn_routed("read", id, async move |mut router| {
            let next =
                committed_reader::read(&mut router, Some(host), id.index as usize, from).await;
            outcome.get_or_init(|| next);
        });
        self.run_until(|_| done.get().is_some());
        *done.get().expect("it has ended")
    }

    /// Makes every client act now, so that the next fault meets work in flight.
    pub fn interrupt_clients(&mut self) {
        self.clients.shared().interruptions += 1;
        for (task, _) in self.clients.running().collect::<Vec<_>>() {
            self.run_client(task);
        }
    }

    /// Sends a batch to a broker, once. Returns the attempt's number.
    pub fn offer(&mut self, host: Host, batch: &Batch, acks: Acks) -> usize {
        let attempt = self.history.note_attempt(batch.clone(), acks, host);
        self.set_client_clock();
        self.clients.script.produce(attempt, &self.history);
        self.obey_clients();
        attempt
    }

    /// Waits for InitProducerId.
    pub fn new_identity(&mut self, host: Host) -> Option<batch::Producer> {
        let request = InitProducerIdRequest::default().with_transactional_id(None);
        let reply = self.call(host, (&request, 4), |response| {
            status(response.error_code).map(|()| ProducerId(response.producer_id.0))
        });
        self.run_until(|_| reply.get().is_some());
        let id = reply.get()?.ok()?;
        self.history.producer_ids.push(id);
        Some(batch::Producer {
            id,
            epoch: 0,
            base_sequence: 0,
        })
    }

    fn spawn_routed<F: Future<Output = ()> + 'static>(
        &mut self,
        kind: &'static str,
        partition: PartitionId,
        client: impl FnOnce(Router) -> F,
    ) {
        self.spawn(kind, partition, |io, target, random| {
            client(Router::new(io, target, random))
        });
    }

    fn spawn<F: Future<Output = ()> + 'static>(
        &mut self,
        kind: &'static str,
        partition: PartitionId,
        client: impl FnOnce(Io, Target, fastrand::Rng) -> F,
    ) {
        let topic = self.image.topic(partition.topic).expect("the topic exists");
        let target = Target {
            topic: topic.name.clone(),
            partitions: topic.iter().map(|(id, _)| id).collect(),
            brokers: self.setup.broker_hosts(),
            has_racks: self.setup.has_racks,
        };
        let random = self.random.fork();
        let task = self.clients.spawn(kind, |io| client(io, target, random));
        self.run_client(task);
    }

    pub(super) fn wake_client(&mut self, task: TaskId) {
        if self.client_timers.get(&task) == Some(&self.events.time) {
            self.client_timers.remove(&task);
            self.run_client(task);
        }
    }

    pub(super) fn tell_client(&mut self, id: SocketId, packet: Packet) {
        let mut shared = self.clients.shared();
        let socket = &mut shared.sockets[id];
        match packet {
            Packet::Connected => return,
            Packet::Bytes(bytes) => socket.input.extend_from_slice(&bytes),
            _ => socket.is_closed = true,
        }
        let task = socket.task;
        drop(shared);
        self.run_client(task);
    }

    fn run_client(&mut self, task: TaskId) {
        trace::enter(self.elapsed(), CLIENTS);
        self.set_client_clock();
        mem::swap(&mut self.history, &mut self.clients.shared().history);
        self.clients.poll(task);
        mem::swap(&mut self.history, &mut self.clients.shared().history);
        self.obey_clients();
    }

    pub(super) fn set_client_clock(&mut self) {
        let mut shared = self.clients.shared();
        (shared.time, shared.wall) = (self.events.time, self.events.now().wall);
    }

    pub(super) fn obey_clients(&mut self) {
        let commands = mem::take(&mut self.clients.shared().commands);
        for command in commands {
            match command {
                Command::Dial(id, host) => {
                    let (from, to) = ((CLIENTS, Holder::Client(id)), (host, Port::Broker));
                    let socket = self.net.dial(from, to, &mut self.events);
                    self.client_sockets.insert(id, socket);
                }
                Command::Send(id, mut bytes) => {
                    let socket = self.client_sockets[&id];
                    if self.random.u8(..8) == 0 {
                        let front = bytes.split_to(self.random.usize(1..bytes.len()));
                        self.send(socket, Packet::Bytes(front));
                    }
                    self.send(socket, Packet::Bytes(bytes));
                }
                Command::SetReading(id, is_reading) => {
                    let socket = self.client_sockets[&id];
                    self.send(
                        socket,
                        Packet::Window {
                            is_open: is_reading,
                        },
                    );
                }
                Command::Close(id) => {
                    let socket = self.client_sockets.remove(&id).expect("it was dialled");
                    self.close(socket);
                }
                Command::WakeAt(task, time) => {
                    let time = time.max(self.events.time);
                    if self.client_timers.get(&task).is_none_or(|&at| time < at) {
                        self.client_timers.insert(task, time);
                        self.events.at(time, Event::Client(task));
                    }
                }
            }
        }
    }
}
