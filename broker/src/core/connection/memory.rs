//! A connection in memory, for simulations, tests and fuzzing.

use std::collections::VecDeque;
use std::io::{self, ErrorKind, Write};
use std::sync::{Arc, Mutex, MutexGuard};

use acklog_protocol::connection::{Input, Output};

use super::socket::Socket;
use crate::core::ids::ConnectionId;

/// The broker's end.
pub struct MemorySocket {
    input: Input,
    output: Output,
    principal: Option<String>,
    pipe: Arc<Mutex<Pipe>>,
}

/// The client's end. After `send`, `receive` or `close`, call `socket_ready` on the loop that
/// [`connection`](Self::connection) names.
#[derive(Clone)]
pub struct MemoryClient(Arc<Mutex<Pipe>>);

#[derive(Default)]
struct Pipe {
    to_broker: VecDeque<u8>,
    to_client: VecDeque<u8>,
    write_capacity: usize,
    is_closed_by_client: bool,
    is_closed_by_broker: bool,
    connection: Option<ConnectionId>,
}

impl MemorySocket {
    /// The broker can write `write_capacity` bytes ahead of the client's reading.
    pub fn pair(write_capacity: usize, max_frame_bytes: usize) -> (Self, MemoryClient) {
        let pipe = Arc::new(Mutex::new(Pipe {
            write_capacity,
            ..Pipe::default()
        }));
        let socket = Self {
            input: Input::new(max_frame_bytes),
            output: Output::default(),
            principal: None,
            pipe: pipe.clone(),
        };
        (socket, MemoryClient(pipe))
    }

    /// As if the client had logged in under this name.
    pub fn set_principal(&mut self, name: &str) {
        self.principal = Some(name.to_owned());
    }
}

impl Socket for MemorySocket {
    fn buffers(&mut self) -> (&mut Input, &mut Output) {
        (&mut self.input, &mut self.output)
    }

    fn is_readable(&self) -> bool {
        let pipe = lock(&self.pipe);
        !pipe.to_broker.is_empty() || pipe.is_closed_by_client
    }

    fn has_hung_up(&self) -> bool {
        lock(&self.pipe).is_closed_by_client
    }

    fn fill(&mut self) -> io::Result<()> {
        let mut pipe = lock(&self.pipe);
        match (pipe.to_broker.is_empty(), pipe.is_closed_by_client) {
            (true, true) => Err(ErrorKind::UnexpectedEof.into()),
            (true, false) => Ok(()),
            (false, _) => self.input.fill_from(&mut pipe.to_broker).map(drop),
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        self.output.flush_to(&mut *lock(&self.pipe))
    }

    fn attach(&mut self, id: ConnectionId) -> io::Result<()> {
        lock(&self.pipe).connection = Some(id);
        Ok(())
    }

    fn detach(&mut self) -> io::Result<()> {
        lock(&self.pipe).connection = None;
        Ok(())
    }

    fn principal(&self) -> Option<&str> {
        self.principal.as_deref()
    }
}

impl Drop for MemorySocket {
    fn drop(&mut self) {
        if let Ok(mut pipe) = self.pipe.lock() {
            (pipe.is_closed_by_broker, pipe.connection) = (true, None);
        }
    }
}

impl MemoryClient {
    pub fn send(&self, bytes: &[u8]) {
        lock(&self.0).to_broker.extend(bytes);
    }

    /// Takes up to `max_bytes` of what the broker has written.
    pub fn receive(&self, max_bytes: usize) -> Vec<u8> {
        let written = &mut lock(&self.0).to_client;
        let mut bytes = vec![0; max_bytes.min(written.len())];
        io::Read::read_exact(written, &mut bytes).expect("that much is there");
        bytes
    }

    pub fn close(&self) {
        lock(&self.0).is_closed_by_client = true;
    }

    /// Whether the broker has closed its end. What it wrote before can still be received.
    pub fn is_closed(&self) -> bool {
        lock(&self.0).is_closed_by_broker
    }

    /// `None` while it moves between loops, and once the broker has closed it.
    pub fn connection(&self) -> Option<ConnectionId> {
        lock(&self.0).connection
    }
}

impl Write for Pipe {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        match self.write_capacity - self.to_client.len() {
            _ if self.is_closed_by_client => Err(ErrorKind::BrokenPipe.into()),
            0 => Err(ErrorKind::WouldBlock.into()),
            room => self.to_client.write(&bytes[..bytes.len().min(room)]),
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

fn lock(pipe: &Mutex<Pipe>) -> MutexGuard<'_, Pipe> {
    pipe.lock().expect("no holder panics")
}
