//! Logging in again on an open connection, before the server ends its session (KIP-368).

use std::fmt;
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;

use super::SecurityError;
use super::mechanism::Credentials;
use super::sasl::{self, Progress};

/// The share of a session's lifetime after which a client renews it, as in Java.
const RENEW_AFTER: f64 = 0.85;

/// A client's login that expires. Ask [`holds_requests`](Self::holds_requests) before each
/// request, and offer each reply to [`takes_reply`](Self::takes_reply).
pub struct Renewal {
    credentials: Arc<Credentials>,
    /// `None` once the server has granted a session without end.
    due: Option<Instant>,
    exchange: Option<sasl::Client>,
}

impl Renewal {
    pub(super) fn new(credentials: Arc<Credentials>, lifetime: Duration) -> Self {
        Self {
            credentials,
            due: due(Some(lifetime)),
            exchange: None,
        }
    }

    /// Whether a login is under way, during which nothing else may be sent. If one is due, this
    /// begins it by putting a request in `out`.
    pub fn holds_requests(&mut self, out: &mut Vec<u8>) -> bool {
        if self.exchange.is_none() && self.due.is_some_and(|due| Instant::now() >= due) {
            self.exchange = Some(sasl::Client::new(self.credentials.clone(), out));
        }
        self.exchange.is_some()
    }

    /// Whether this frame belongs to the login, whose next request then goes in `out`. Replies to
    /// earlier requests come first.
    pub fn takes_reply(&mut self, frame: &[u8], out: &mut Vec<u8>) -> Result<bool, SecurityError> {
        let is_ours = frame.starts_with(&sasl::CORRELATION_ID.to_be_bytes());
        let Some(exchange) = self.exchange.as_mut().filter(|_| is_ours) else {
            return Ok(false);
        };
        if let Progress::Succeeded(_) = exchange.handle(Bytes::copy_from_slice(frame), out)? {
            self.due = due(exchange.lifetime);
            self.exchange = None;
        }
        Ok(true)
    }
}

fn due(lifetime: Option<Duration>) -> Option<Instant> {
    Instant::now().checked_add(lifetime?.mul_f64(RENEW_AFTER))
}

impl fmt::Debug for Renewal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Renewal").finish_non_exhaustive()
    }
}
