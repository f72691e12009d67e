//! The limits that no setting changes. A simulation shrinks them, so that they are reached.

use std::time::Duration;

/// Taken beyond a limit and kept only if they prove to be followers', so that a crowd of clients
/// cannot stop replication.
pub(crate) const MAX_CONNECTIONS_OVER_LIMIT: usize = 64;

#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Limits {
    /// How long one connection may keep its loop. Inflating batches is slow, and others wait.
    pub connection_time_slice: Duration,
    /// How long a turn serves connections before it leaves the rest for the next one, so that
    /// heartbeats and replication go on under any crowd.
    pub turn_time_slice: Duration,
    /// A connection with this much unread output is not read from, which is its back-pressure.
    pub max_unsent_bytes: usize,
    /// Produce requests that one connection may have in progress. Past it, it is not read from.
    pub max_pipelined_requests: usize,
    /// The same limit in bytes of replies, for requests that name many partitions.
    pub max_pipelined_reply_bytes: usize,
    /// What one connection may have copied for other loops that they have not appended yet.
    pub max_forwarded_bytes: usize,
    /// The same while memory is short. Never zero.
    pub low_memory_forwarded_bytes: usize,
    /// A Fetch reply stops here whatever was asked, unless its first batch alone is larger. What a
    /// slow reader's socket does not take is copied, so this bounds the memory that one can cost.
    pub max_fetch_reply_bytes: usize,
    /// The same while memory is short. A socket takes this much, so nothing is left to copy.
    pub low_memory_fetch_reply_bytes: usize,
    /// A request above this size is read only while `queued.max.request.bytes` has room for it.
    /// Smaller ones are never held up by large ones.
    pub large_request_bytes: usize,
    /// Of all a broker's fetch sessions. Past it they are declined, and clients send full requests.
    pub max_session_bytes: usize,
    /// Turns' worth of messages that may wait for one loop. Past it, senders keep theirs and try
    /// again; what they keep is bounded by what each connection may have in progress.
    pub mailbox_capacity: usize,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            connection_time_slice: Duration::from_millis(10),
            turn_time_slice: Duration::from_millis(50),
            max_unsent_bytes: 1 << 20,
            max_pipelined_requests: 4_096,
            max_pipelined_reply_bytes: 1 << 20,
            max_forwarded_bytes: 4 << 20,
            low_memory_forwarded_bytes: 16 << 10,
            max_fetch_reply_bytes: 8 << 20,
            low_memory_fetch_reply_bytes: 64 << 10,
            large_request_bytes: 256 << 10,
            max_session_bytes: 64 << 20,
            mailbox_capacity: 1_024,
        }
    }
}
