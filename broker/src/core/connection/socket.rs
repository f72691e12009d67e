//! A client connection as the core sees it: two buffers, and the means to fill and flush them.

use std::any::Any;
use std::io;
use std::time::Instant;

use acklog_protocol::connection::{Input, Output};

use crate::core::ids::ConnectionId;

/// No method blocks. TLS and the SASL login lie below it: until they have succeeded, it gives no
/// input and holds output back.
pub trait Socket: Any + Send {
    fn buffers(&mut self) -> (&mut Input, &mut Output);

    /// Whether `fill` has something to report. No further event comes until it has.
    fn is_readable(&self) -> bool;

    /// Whether the client has closed its side. Its last frames may still be unread.
    fn has_hung_up(&self) -> bool;

    /// Reads once. The end of the stream is `UnexpectedEof`.
    fn fill(&mut self) -> io::Result<()>;

    /// Writes what can be written, and copies the rest, so that no view of a log stays queued.
    fn flush(&mut self) -> io::Result<()>;

    /// From now on its events go to that loop and slot.
    fn attach(&mut self, id: ConnectionId) -> io::Result<()>;

    /// It is about to move, and no event of its may reach the loop that had it.
    fn detach(&mut self) -> io::Result<()>;

    /// Whether the handshake has succeeded, or there is none.
    fn is_established(&self) -> bool {
        true
    }

    /// Whether the handshake has taken so long that the connection should be closed.
    fn is_handshake_overdue(&self, _now: Instant) -> bool {
        false
    }

    /// An estimate of the memory that an unfinished handshake holds.
    fn handshake_bytes(&self) -> usize {
        0
    }

    /// Who the client has proved to be, once the connection is established.
    fn principal(&self) -> Option<&str> {
        None
    }

    /// By how many descriptors it exceeded the clients' share of them when it was accepted.
    fn excess_descriptors(&self) -> usize {
        0
    }
}
