//! One proxied connection: two sockets, and the bytes on their way between them.

use std::collections::VecDeque;
use std::io::{self, Read, Write};
use std::net::{Shutdown, SocketAddr};
use std::time::{Duration, Instant};

use bytes::{Buf, Bytes};
use mio::net::TcpStream;

use crate::cluster::role::NodeId;

/// Bytes in flight each way before the sender feels back-pressure: 4 GB/s at 1 ms.
const IN_FLIGHT_BYTES_MAX: usize = 4 << 20;
const PRODUCE_API_KEY: [u8; 2] = [0, 0];

#[derive(Clone, Copy, PartialEq, Eq)]
pub(in crate::cluster) enum Traffic {
    Client,
    Replication,
    Controller,
}

/// Connections to `front` are carried to `back`, where `node` listens.
#[derive(Clone, Copy)]
pub(in crate::cluster) struct Route {
    pub node: NodeId,
    pub traffic: Traffic,
    pub front: SocketAddr,
    pub back: SocketAddr,
}

pub(super) enum Dialler {
    NotLookedUp,
    Node(NodeId),
    Outsider,
}

pub(super) struct Link {
    pub route: Route,
    pub dialler: Dialler,
    pub dialled_from: SocketAddr,
    /// One end died while cut off, so nothing still in flight may ever arrive.
    pub severed: bool,
    pub front: TcpStream,
    pub back: TcpStream,
    inbound: Pipe,
    outbound: Pipe,
    requests: Requests,
    drop_next_reply: bool,
}

impl Link {
    pub fn new(route: Route, dialled_from: SocketAddr, front: TcpStream, back: TcpStream) -> Self {
        Self {
            route,
            dialler: Dialler::NotLookedUp,
            dialled_from,
            severed: false,
            front,
            back,
            inbound: Pipe::default(),
            outbound: Pipe::default(),
            requests: Requests::default(),
            drop_next_reply: false,
        }
    }

    /// The nodes at its ends, as far as they are known.
    pub fn ends(&self) -> impl Iterator<Item = NodeId> + use<> {
        let dialler = match self.dialler {
            Dialler::Node(node) => Some(node),
            Dialler::NotLookedUp | Dialler::Outsider => None,
        };
        dialler.into_iter().chain([self.route.node])
    }

    pub fn mark_readable(&mut self, front: bool) {
        if front {
            &mut self.inbound
        } else {
            &mut self.outbound
        }
        .readable = true;
    }

    pub fn drop_next_ack(&mut self) {
        self.drop_next_reply = self.requests.saw_produce;
    }

    /// Moves what can move. Says whether the link is still open.
    pub fn pump(&mut self, delay: Duration, scratch: &mut [u8]) -> bool {
        loop {
            let watch = self.route.traffic == Traffic::Client;
            let requests = &mut self.requests;
            self.inbound.fill(&mut self.front, delay, scratch, |bytes| {
                if watch {
                    requests.observe(bytes);
                }
            });
            let mut replied = false;
            self.outbound
                .fill(&mut self.back, delay, scratch, |_| replied = true);
            if replied && self.drop_next_reply {
                return false;
            }
            self.inbound.drain(&mut self.back);
            self.outbound.drain(&mut self.front);
            if !self.inbound.can_fill() && !self.outbound.can_fill() {
                return !(self.inbound.closed && self.outbound.closed);
            }
        }
    }

    /// The bytes taken from the dialler and from the node since the last call.
    pub fn take_counts(&mut self) -> [u64; 2] {
        [&mut self.inbound, &mut self.outbound].map(|pipe| std::mem::take(&mut pipe.uncounted))
    }

    /// When the next held bytes are due, unless they are only waiting for room.
    pub fn next_due(&self) -> Option<Instant> {
        [&self.inbound, &self.outbound]
            .into_iter()
            .filter_map(Pipe::next_due)
            .min()
    }
}

/// One direction. An empty chunk marks the end of the stream, so that it is delayed too.
#[derive(Default)]
struct Pipe {
    chunks: VecDeque<(Instant, Bytes)>,
    bytes: usize,
    uncounted: u64,
    readable: bool,
    source_ended: bool,
    sink_full: bool,
    closed: bool,
}

impl Pipe {
    fn can_fill(&self) -> bool {
        self.readable && !self.source_ended && self.bytes < IN_FLIGHT_BYTES_MAX
    }

    fn fill(
        &mut self,
        source: &mut TcpStream,
        delay: Duration,
        scratch: &mut [u8],
        mut observe: impl FnMut(&[u8]),
    ) {
        while self.can_fill() {
            let length = match source.read(scratch) {
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {
                    self.readable = false;
                    return;
                }
                Err(error) if error.kind() == io::ErrorKind::Interrupted => continue,
                outcome => outcome.unwrap_or(0),
            };
            if length == 0 {
                self.source_ended = true;
            } else {
                observe(&scratch[..length]);
            }
            self.bytes += length;
            self.uncounted += length as u64;
            let chunk = Bytes::copy_from_slice(&scratch[..length]);
            self.chunks.push_back((Instant::now() + delay, chunk));
        }
    }

    fn drain(&mut self, sink: &mut TcpStream) {
        self.sink_full = false;
        while let Some((due, chunk)) = self.chunks.front_mut() {
            if *due > Instant::now() {
                return;
            }
            if chunk.is_empty() {
                let _ = sink.shutdown(Shutdown::Write);
                return self.close();
            }
            match sink.write(chunk) {
                Ok(length) => {
                    self.bytes -= length;
                    chunk.advance(length);
                    if chunk.is_empty() {
                        self.chunks.pop_front();
                    }
                }
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {
                    self.sink_full = true;
                    return;
                }
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                // The other direction still delivers what that end had sent.
                Err(_) => return self.close(),
            }
        }
    }

    fn close(&mut self) {
        *self = Self {
            source_ended: true,
            closed: true,
            ..Self::default()
        };
    }

    fn next_due(&self) -> Option<Instant> {
        self.chunks
            .front()
            .filter(|_| !self.sink_full)
            .map(|(due, _)| *due)
    }
}

/// Follows the frames of a client's stream far enough to learn that it produces.
#[derive(Default)]
struct Requests {
    /// The length and API key of the frame that is beginning.
    head: Vec<u8>,
    body_left: usize,
    saw_produce: bool,
}

impl Requests {
    fn observe(&mut self, mut bytes: &[u8]) {
        while !bytes.is_empty() && !self.saw_produce {
            if self.body_left > 0 {
                let skipped = self.body_left.min(bytes.len());
                self.body_left -= skipped;
                bytes.advance(skipped);
                continue;
            }
            self.head.push(bytes.get_u8());
            if let [a, b, c, d, key_high, key_low] = self.head[..] {
                self.saw_produce = [key_high, key_low] == PRODUCE_API_KEY;
                self.body_left = (u32::from_be_bytes([a, b, c, d]) as usize).saturating_sub(2);
                self.head.clear();
            }
        }
    }
}
