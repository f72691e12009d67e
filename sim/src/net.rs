//! Connections as TCP gives them: in order, delayed, stalled by a partition, half open or reset.

use std::collections::VecDeque;

use acklog_broker::core::Peer;
use acklog_replication::controller::Probe;
use acklog_replication::metadata::VoterId;
use bytes::Bytes;

use crate::events::{Event, EventQueue};
use crate::ids::{Host, Socket, Time};

/// A lost packet holds up its connection for one retransmission timeout.
const RETRANSMIT: Time = 200_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Port {
    Broker,
    Voter,
}

/// Who holds a socket, and what for.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Holder {
    Accepted(Port),
    /// The index of a broker's event loop, and the far end.
    Loop(usize, Peer),
    Voter(VoterId),
    Probe(Box<Probe>),
    Client(usize),
}

#[derive(Debug)]
pub enum Packet {
    Dial(Port),
    Connected,
    Refused,
    Closed,
    /// A whole frame without its length, on a voter's link.
    Frame(Bytes),
    /// Any part of a client's stream, or one whole frame between brokers.
    Bytes(Bytes),
    /// A client has stopped or resumed reading.
    Window {
        is_open: bool,
    },
}

pub struct Net {
    links: Vec<[End; 2]>,
    /// How many partitions block each direction, by sender and receiver.
    cuts: Vec<Vec<u32>>,
    is_off: Vec<bool>,
    /// Added to the delay of everything that a host sends or is sent.
    pub lag: Vec<Time>,
    /// Out of 1,000 packets.
    pub losses: u32,
    random: fastrand::Rng,
}

struct End {
    host: Host,
    holder: Option<Holder>,
    incoming: VecDeque<(Time, Packet)>,
    /// A reset has taken some of its stream, so nothing that was sent later may arrive.
    is_reset: bool,
}

impl Net {
    pub fn new(hosts: usize, seed: u64) -> Self {
        Self {
            links: Vec::new(),
            cuts: vec![vec![0; hosts]; hosts],
            is_off: vec![false; hosts],
            lag: vec![0; hosts],
            losses: 0,
            random: fastrand::Rng::with_seed(seed),
        }
    }

    pub fn host(&self, socket: Socket) -> Host {
        self.links[socket.link][socket.side].host
    }

    /// `None` once the socket is closed.
    pub fn holder(&self, socket: Socket) -> Option<&Holder> {
        self.links[socket.link][socket.side].holder.as_ref()
    }

    pub fn hold(&mut self, socket: Socket, holder: Holder) {
        self.end(socket).holder = Some(holder);
    }

    pub fn dial(
        &mut self,
        (from, holder): (Host, Holder),
        (to, port): (Host, Port),
        events: &mut EventQueue,
    ) -> Socket {
        let end = |host, holder| End {
            host,
            holder,
            incoming: VecDeque::new(),
            is_reset: false,
        };
        self.links.push([end(from, Some(holder)), end(to, None)]);
        let link = self.links.len() - 1;
        let socket = Socket { link, side: 0 };
        self.send(socket, Packet::Dial(port), events);
        socket
    }

    pub fn send(&mut self, from: Socket, packet: Packet, events: &mut EventQueue) {
        let to = from.far_end();
        let mut delay = self.random.u64(30..300);
        if self.host(from) != self.host(to) {
            delay += self.lag[self.host(from)] + self.lag[self.host(to)];
            if self.losses > 0 && self.random.u32(..1_000) < self.losses {
                delay += RETRANSMIT;
            }
        }
        if self.end(to).is_reset && matches!(packet, Packet::Bytes(_) | Packet::Frame(_)) {
            return;
        }
        let (due, incoming) = (events.time + delay, &mut self.end(to).incoming);
        match incoming.back() {
            Some(&(last, _)) if last >= due => incoming.push_back((last, packet)),
            _ => {
                incoming.push_back((due, packet));
                events.at(due, Event::Arrival(to));
            }
        }
    }

    pub fn close(&mut self, socket: Socket, events: &mut EventQueue) {
        if self.end(socket).holder.take().is_some() {
            self.send(socket, Packet::Closed, events);
        }
    }

    /// Closes a socket whose far end is known to be gone.
    pub fn release(&mut self, socket: Socket) {
        self.end(socket).holder = None;
    }

    /// The next packet that has reached this end.
    pub fn receive(&mut self, socket: Socket, time: Time) -> Option<Packet> {
        let (from, to) = (self.host(socket.far_end()), self.host(socket));
        if self.cuts[from][to] > 0 || self.is_off[to] {
            return None;
        }
        let incoming = &mut self.end(socket).incoming;
        Some(incoming.pop_front_if(|(due, _)| *due <= time)?.1)
    }

    pub fn cut(&mut self, from: Host, to: Host) {
        self.cuts[from][to] += 1;
    }

    pub fn mend(&mut self, from: Host, to: Host, events: &mut EventQueue) {
        self.cuts[from][to] = self.cuts[from][to].saturating_sub(1);
        self.retransmit(|sender, receiver| (sender, receiver) == (from, to), events);
    }

    pub fn mend_all(&mut self, events: &mut EventQueue) {
        self.cuts.iter_mut().for_each(|row| row.fill(0));
        self.lag.fill(0);
        self.losses = 0;
        self.retransmit(|_, _| true, events);
    }

    /// Breaks the connections between two hosts. What is on its way is lost.
    pub fn reset(&mut self, a: Host, b: Host, events: &mut EventQueue) {
        for socket in self.sockets_of(a) {
            if self.host(socket.far_end()) == b && a != b {
                for socket in [socket, socket.far_end()] {
                    self.end(socket).incoming.clear();
                    self.end(socket).is_reset = true;
                    self.send(socket.far_end(), Packet::Closed, events);
                }
            }
        }
    }

    /// The kernel closes the sockets of a process that has ended.
    pub fn close_all(&mut self, host: Host, events: &mut EventQueue) {
        for socket in self.sockets_of(host) {
            self.close(socket, events);
        }
    }

    /// The far ends learn nothing until the host is back and they send to it.
    pub fn power_off(&mut self, host: Host) {
        self.is_off[host] = true;
        for socket in self.sockets_of(host) {
            self.release(socket);
            let unsent = self.end(socket.far_end()).incoming.len();
            let kept = self.random.usize(..=unsent);
            self.end(socket.far_end()).incoming.truncate(kept);
        }
    }

    pub fn power_on(&mut self, host: Host, events: &mut EventQueue) {
        if std::mem::take(&mut self.is_off[host]) {
            self.retransmit(|_, receiver| receiver == host, events);
        }
    }

    fn retransmit(&mut self, is_freed: impl Fn(Host, Host) -> bool, events: &mut EventQueue) {
        for (link, ends) in self.links.iter().enumerate() {
            for side in 0..2 {
                if !ends[side].incoming.is_empty() && is_freed(ends[1 - side].host, ends[side].host)
                {
                    let delay = self.random.u64(..RETRANSMIT / 10);
                    events.after(delay, Event::Arrival(Socket { link, side }));
                }
            }
        }
    }

    fn sockets_of(&self, host: Host) -> Vec<Socket> {
        let mut sockets = Vec::new();
        for (link, ends) in self.links.iter().enumerate() {
            for (side, end) in ends.iter().enumerate() {
                if end.host == host && end.holder.is_some() {
                    sockets.push(Socket { link, side });
                }
            }
        }
        sockets
    }

    fn end(&mut self, socket: Socket) -> &mut End {
        &mut self.links[socket.link][socket.side]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_bytes_follow_those_that_a_reset_took() {
        let (mut net, mut events) = (Net::new(2, 0), EventQueue::new());
        let client = net.dial((0, Holder::Client(0)), (1, Port::Broker), &mut events);
        let write = || Packet::Bytes(Bytes::from_static(b"x"));
        net.send(client.far_end(), write(), &mut events);
        net.reset(0, 1, &mut events);
        net.send(client.far_end(), write(), &mut events);
        let arrived = Vec::from_iter(std::iter::from_fn(|| net.receive(client, Time::MAX)));
        assert!(matches!(arrived[..], [Packet::Closed]), "{arrived:?}");
    }
}
