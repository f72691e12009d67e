//! A client's connection: framing, pipelining and timeouts.

use std::collections::VecDeque;

use acklog_protocol::guard::{self, Api};
use bytes::{Buf, Bytes};
use kafka_protocol::ResponseError;
use kafka_protocol::messages::TopicName;
use kafka_protocol::protocol::StrBytes;

use super::io::{ClientSocket, Command, Io, SocketId};
use crate::ids::{Host, Time};

/// `request.timeout.ms`.
pub const REQUEST_TIMEOUT: Time = 2_000_000;

/// `T` is what the client remembers of a request until its reply comes.
pub struct Connection<T = ()> {
    pub host: Host,
    pub timeout: Time,
    io: Io,
    socket: SocketId,
    next_correlation: i32,
    in_flight: VecDeque<InFlight<T>>,
    /// When the last reply came, or the wait for the first began.
    progress_at: Time,
}

struct InFlight<T> {
    correlation: i32,
    version: i16,
    tag: T,
}

pub struct Reply {
    frame: Bytes,
    version: i16,
}

/// The connection was closed, or a request timed out.
pub struct Disconnected;

impl<T> Connection<T> {
    pub fn open(io: &Io, host: Host) -> Self {
        let mut shared = io.shared.borrow_mut();
        let socket = shared.sockets.len();
        shared.sockets.push(ClientSocket {
            task: io.task,
            input: Default::default(),
            is_closed: false,
        });
        shared.commands.push(Command::Dial(socket, host));
        Self {
            host,
            timeout: REQUEST_TIMEOUT,
            io: io.clone(),
            socket,
            next_correlation: 0,
            in_flight: VecDeque::new(),
            progress_at: 0,
        }
    }

    /// Without a `tag`, no reply is expected.
    pub fn send<R: Api>(&mut self, request: &R, version: i16, tag: Option<T>) {
        self.next_correlation += 1;
        let correlation = self.next_correlation;
        let frame = guard::encode_request(request, version, correlation, "sim");
        let frame = frame.expect("the request has only fields of its version");
        self.io.command(Command::Send(self.socket, frame));
        if self.in_flight.is_empty() {
            self.progress_at = self.io.now();
        }
        self.in_flight.extend(tag.map(|tag| InFlight {
            correlation,
            version,
            tag,
        }));
    }

    pub fn set_reading(&mut self, is_reading: bool) {
        self.progress_at = self.io.now();
        (self.io).command(Command::SetReading(self.socket, is_reading));
    }

    /// When the oldest request times out.
    pub fn deadline(&self) -> Option<Time> {
        (self.in_flight.front()).map(|_| self.progress_at.saturating_add(self.timeout))
    }

    pub fn try_receive(&mut self) -> Result<Option<(T, Reply)>, Disconnected> {
        let is_late = self.deadline().is_some_and(|at| at <= self.io.now());
        let mut shared = self.io.shared.borrow_mut();
        let socket = &mut shared.sockets[self.socket];
        let size = (socket.input.first_chunk()).map(|&size| 4 + u32::from_be_bytes(size) as usize);
        let Some(size) = size.filter(|&size| size <= socket.input.len()) else {
            return (!socket.is_closed && !is_late)
                .then_some(None)
                .ok_or(Disconnected);
        };
        let frame = socket.input.split_to(size).freeze().slice(4..);
        let found = frame.clone().try_get_i32().ok();
        match self
            .in_flight
            .pop_front_if(|oldest| Some(oldest.correlation) == found)
        {
            Some(InFlight { version, tag, .. }) => {
                self.progress_at = shared.time;
                Ok(Some((tag, Reply { frame, version })))
            }
            None => {
                let expected = self.in_flight.front().map(|oldest| oldest.correlation);
                let (host, time) = (self.host, shared.time);
                shared.history.stray_replies.push(format!(
                    "at {time} µs broker {host} answered request {found:?}, and {expected:?} was due"
                ));
                Err(Disconnected)
            }
        }
    }

    pub async fn receive(&mut self) -> Result<(T, Reply), Disconnected> {
        loop {
            if let Some(reply) = self.try_receive()? {
                return Ok(reply);
            }
            self.io.wait(self.deadline().ok_or(Disconnected)?).await;
        }
    }

    /// Closes it, and returns the tags of the requests that got no reply.
    pub fn close(mut self) -> Vec<T> {
        self.in_flight.drain(..).map(|sent| sent.tag).collect()
    }
}

impl Connection {
    pub async fn call<R: Api>(
        &mut self,
        request: &R,
        version: i16,
    ) -> Result<R::Response, Disconnected> {
        self.send(request, version, Some(()));
        Ok(self.receive().await?.1.decode::<R>())
    }
}

impl<T> Drop for Connection<T> {
    fn drop(&mut self) {
        self.io.command(Command::Close(self.socket));
    }
}

impl Reply {
    pub fn decode<R: Api>(self) -> R::Response {
        let decoded = guard::decode_response::<R>(self.frame, self.version);
        decoded.expect("a broker's reply is well formed").1
    }
}

pub fn status(code: i16) -> Result<(), ResponseError> {
    ResponseError::try_from_code(code).map_or(Ok(()), Err)
}

pub fn text(text: &str) -> StrBytes {
    StrBytes::from_string(text.to_owned())
}

pub fn topic_name(name: &str) -> TopicName {
    TopicName(text(name))
}

impl From<Disconnected> for ResponseError {
    fn from(_: Disconnected) -> Self {
        Self::NetworkException
    }
}
