//! Does for a broker's core what `broker/src/io` does in a real process.

use std::any::Any;
use std::collections::{BTreeMap, VecDeque};
use std::error::Error;
use std::net::{Ipv4Addr, SocketAddr};
use std::path::Path;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, mpsc};
use std::time::Instant;

use acklog_broker::core::{
    BrokerError, BrokerLoop, Effect, MemorySocket, Peer, PeerMessage, Socket as _,
};
use acklog_engine::DataDir;
use acklog_replication::membership::Fatal;
use acklog_replication::replica::LeaderEvent;
use acklog_replication::replica::wire::{Push, ToFollower};
use bytes::Bytes;

use super::state::World;
use crate::checks::violations::Checker;
use crate::ids::{Host, Socket, Thread, Time, micros};
use crate::machine::{
    AcceptedConnection, AcceptedSocket, BrokerProcess, DATA_DIR, EventLoop, Input, Observed, Os,
    Work,
};
use crate::net::{Holder, Packet, Port};
use crate::records;
use crate::setup::host_at;

/// How long another thread usually takes to wake, at most.
const WAKE_UP: Time = 50;

/// How a broker's process ends by itself.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Exit {
    Orderly,
    Failed,
}

impl World {
    pub(super) fn open_broker(&mut self, host: Host) -> Result<(), Box<dyn Error>> {
        let count = self.random.u16(self.setup.loops.clone());
        tracing::info!("broker {host} starts with {count} loops");
        let mut config = self.setup.broker_config(host, count);
        let (sender, leader_events) = mpsc::channel();
        config.replicas.observer = Some(Arc::new(move |id, epoch, event| {
            let _ = sender.send((id, epoch, observed(event)));
        }));
        let os = Arc::new(Os {
            origin: self.events.origin(),
            time: self.events.time.into(),
            tick: micros(self.setup.clock_tick),
            woken: 0.into(),
        });
        let disk = Arc::new(self.machines[host].disk.clone());
        let dir = Arc::new(DataDir::open(disk, Path::new(DATA_DIR), host as i32)?);
        let (seed, now) = (self.random.u64(..), self.events.now());
        let cores = BrokerLoop::open(config, os.clone(), dir, seed, now)?;
        let loops = cores.into_iter().map(|core| EventLoop {
            core,
            links: BTreeMap::new(),
            high_watermarks: BTreeMap::new(),
            peak_connections: 0,
        });
        let machine = &mut self.machines[host];
        machine.broker = Some(Box::new(BrokerProcess {
            loops: loops.collect(),
            os,
            connections: BTreeMap::new(),
            backlog: Some(Vec::new()),
            leader_events,
        }));
        let threads = (0..count.into()).map(|index| (Thread::Loop(index), Default::default()));
        machine.threads.extend(threads);
        Ok(())
    }

    pub(super) fn accept(&mut self, host: Host, socket: Socket) {
        let (end, pipe) = MemorySocket::pair(self.setup.socket_bytes, self.setup.max_request_bytes);
        let broker = self.broker_mut(host);
        let connection = AcceptedConnection {
            pipe,
            is_blocked: false,
            place: None,
        };
        broker.connections.insert(socket, connection);
        let input = Input::Accept(Box::new(AcceptedSocket(end, socket)));
        match &mut broker.backlog {
            Some(backlog) => backlog.push(input),
            None => self.post(host, Thread::Loop(0), input),
        }
    }

    /// A packet for a connection that the broker has accepted, or is yet to.
    pub(super) fn tell_broker(&mut self, host: Host, socket: Socket, packet: Packet) {
        let connections = &mut self.broker_mut(host).connections;
        let connection = connections.get_mut(&socket).expect("it is held");
        match packet {
            Packet::Bytes(bytes) => connection.pipe.send(&bytes),
            Packet::Window { is_open } => connection.is_blocked = !is_open,
            _ => connection.pipe.close(),
        }
        // As with epoll, a socket that is on its way to another loop has its event there.
        connection.place = None;
        self.serve_sockets(host);
    }

    /// Returns the loop's next deadline, unless the process has ended.
    pub(super) fn loop_turn(
        &mut self,
        host: Host,
        index: usize,
        inputs: VecDeque<Input>,
    ) -> Option<Instant> {
        let mut broker = self.machines[host].broker.take()?;
        let exit = self.turn(host, &mut broker, index, inputs);
        let deadline = broker.loops[index].core.next_deadline();
        let (woken, ended_at) = (
            broker.os.woken.swap(0, Relaxed),
            broker.os.time.load(Relaxed),
        );
        self.machines[host].broker = Some(broker);
        self.observe_loop(host, index);
        self.serve_sockets(host);
        for other in (0..woken.checked_ilog2().map_or(0, |last| last as usize + 1))
            .filter(|other| woken & 1 << other != 0)
        {
            let delay = self.jitter(WAKE_UP);
            self.wake_by(host, Thread::Loop(other), ended_at + delay);
        }
        match exit {
            None => return Some(deadline),
            Some(Exit::Orderly) => self.exit_in_order(host),
            Some(Exit::Failed) => self.kill(host),
        }
        None
    }

    fn turn(
        &mut self,
        host: Host,
        broker: &mut BrokerProcess,
        index: usize,
        inputs: VecDeque<Input>,
    ) -> Option<Exit> {
        broker.os.time.store(self.events.time, Relaxed);
        let own = &mut broker.loops[index];
        own.core.begin_turn(self.events.now());
        for input in inputs {
            match input {
                Input::Packet(socket, packet) => self.hear_peer(own, socket, packet),
                Input::Accept(socket) => {
                    let address = SocketAddr::from((Ipv4Addr::LOCALHOST, socket.1.link as u16));
                    own.core.accept(socket, address, 0);
                }
                Input::Ready(slot) => drop(own.core.socket_ready(slot)),
                Input::JobDone(partition, done) => own.core.handle_job(partition, done),
                Input::TaskDone(done) => own.core.handle_task(done),
                Input::Sigterm => own.core.begin_shutdown(),
            }
        }
        if let Err(error) = own.core.turn() {
            tracing::error!("broker {host} ends: {error}");
            if let BrokerError::Membership(fatal) = error
                && !matches!(fatal, Fatal::Unregistered { .. })
            {
                self.blame(Checker::Healing, format!("broker {host}: {fatal}"));
            }
            return Some(Exit::Failed);
        }
        let (thread, mut exit) = (Thread::Loop(index), None);
        while let Some(effect) = broker.loops[index].core.poll_effect() {
            let own = &mut broker.loops[index];
            match effect {
                Effect::Ready => {
                    for input in broker.backlog.take().into_iter().flatten() {
                        self.post(host, thread, input);
                    }
                }
                Effect::Stop => exit = Some(Exit::Orderly),
                Effect::Dial(peer, endpoint) => {
                    let port = match peer {
                        Peer::Voter(_) => Port::Voter,
                        _ => Port::Broker,
                    };
                    let (from, to) = (
                        (host, Holder::Loop(index, peer)),
                        (host_at(&endpoint), port),
                    );
                    self.close_link(own, peer);
                    own.links
                        .insert(peer, self.net.dial(from, to, &mut self.events));
                }
                Effect::Close(peer) => self.close_link(own, peer),
                Effect::Send(peer, message) => self.send_to_peer(own, peer, message),
                Effect::Adopt(peer, socket) => {
                    let socket = (socket as Box<dyn Any>).downcast::<AcceptedSocket>();
                    let socket = *socket.expect("it is one that was accepted");
                    broker.connections.remove(&socket.1);
                    self.adopt(host, (index, own), peer, socket);
                }
                Effect::Job(partition, job) => self.submit(host, thread, Work::Job(partition, job)),
                Effect::Task(task) => self.submit(host, thread, Work::Task(task)),
            }
        }
        exit
    }

    fn hear_peer(&mut self, own: &mut EventLoop, socket: Socket, packet: Packet) {
        let Some(&Holder::Loop(_, peer)) = self.net.holder(socket) else {
            return;
        };
        let outcome = match packet {
            Packet::Connected => return own.core.handle_peer_connected(peer),
            Packet::Frame(frame) => own.core.handle_peer_frame(peer, &frame),
            Packet::Bytes(frame) => own.core.handle_peer_frame(peer, &frame[4..]),
            _ => {
                own.links.remove(&peer);
                self.net.release(socket);
                return own.core.handle_peer_closed(peer);
            }
        };
        if outcome.is_err() {
            self.close_link(own, peer);
            own.core.handle_peer_closed(peer);
        }
    }

    fn send_to_peer(&mut self, own: &EventLoop, peer: Peer, message: PeerMessage) {
        let Some(&socket) = own.links.get(&peer) else {
            return;
        };
        if let PeerMessage::ToFollower(message, payload) = &message {
            match message {
                ToFollower::Stream(_, Push::Diverged { .. }) => {
                    self.history.count("truncations", 1)
                }
                ToFollower::Stream(_, Push::Rebuild) => self.history.count("rebuilds", 1),
                ToFollower::Stream(..) => self.history.count("bytes pushed", payload.len() as u64),
                ToFollower::Range(..) => self.history.count("bytes repaired", payload.len() as u64),
                ToFollower::Pong => {}
            }
        }
        let packet = match message {
            PeerMessage::ToVoter(frame) => Packet::Frame(frame),
            message => Packet::Bytes(message.into_frame().into()),
        };
        self.send(socket, packet);
    }

    /// What the peer sent after its Hello is heard in the next turn.
    fn adopt(
        &mut self,
        host: Host,
        (index, own): (usize, &mut EventLoop),
        peer: Peer,
        AcceptedSocket(mut end, socket): AcceptedSocket,
    ) {
        self.close_link(own, peer);
        own.links.insert(peer, socket);
        self.net.hold(socket, Holder::Loop(index, peer));
        let mut packets = vec![Packet::Connected];
        loop {
            let (input, _) = end.buffers();
            if let Some(frame) = input.frame().expect("a peer's frames are small") {
                packets.push(Packet::Frame(Bytes::copy_from_slice(frame)));
                input.consume();
            } else if !end.is_readable() {
                break;
            } else if end.fill().is_err() {
                break packets.push(Packet::Closed);
            }
        }
        for packet in packets {
            self.post(host, Thread::Loop(index), Input::Packet(socket, packet));
        }
    }

    fn close_link(&mut self, own: &mut EventLoop, peer: Peer) {
        if let Some(socket) = own.links.remove(&peer) {
            self.close(socket);
        }
    }

    /// Sends what the broker has written to its clients, and tells it of sockets that are ready.
    fn serve_sockets(&mut self, host: Host) {
        let mut connections = std::mem::take(&mut self.broker_mut(host).connections);
        connections.retain(|&socket, connection| {
            let place = connection.pipe.connection();
            let mut is_ready = std::mem::replace(&mut connection.place, place) != place;
            if !connection.is_blocked {
                let bytes = connection.pipe.receive(usize::MAX);
                if bytes.len() == self.setup.socket_bytes {
                    self.history.count("full sockets", 1);
                    is_ready = true;
                }
                if !bytes.is_empty() {
                    self.send(socket, Packet::Bytes(bytes.into()));
                }
                if place.is_none() && connection.pipe.is_closed() {
                    self.close(socket);
                    return false;
                }
            }
            if let Some(id) = place.filter(|_| is_ready) {
                self.post(
                    host,
                    Thread::Loop(id.event_loop.0.into()),
                    Input::Ready(id.slot),
                );
            }
            true
        });
        self.broker_mut(host).connections = connections;
    }

    fn broker_mut(&mut self, host: Host) -> &mut BrokerProcess {
        self.machines[host].broker.as_mut().expect("it is running")
    }
}

fn observed(event: LeaderEvent<'_>) -> Observed {
    match event {
        LeaderEvent::Elected(log) => Observed::Elected {
            last_epoch: log.last_epoch(),
            end: log.end_offset(),
            high_watermark: log.high_watermark(),
        },
        LeaderEvent::Appended(_, appended) if appended.duplicate.is_some() => {
            Observed::Deduplicated
        }
        LeaderEvent::Appended(batch, appended) => {
            let stored = records::decode(batch).expect("only sound batches are appended");
            Observed::Appended(appended.first, stored.iter().map(|s| s.record).collect())
        }
        LeaderEvent::Committed(high_watermark) => Observed::Committed(high_watermark),
    }
}
