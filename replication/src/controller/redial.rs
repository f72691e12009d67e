//! When to dial a voter again, and when to give up on a silent link.

use std::time::{Duration, Instant};

/// Short, because a refused redial is how the death of a controller is noticed.
const FIRST_BACKOFF: Duration = Duration::from_millis(5);
const MAX_BACKOFF: Duration = Duration::from_millis(200);
/// TCP's own retries back off for minutes, which would outlast a healed partition.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(2);

pub(crate) struct RedialTimer {
    state: State,
    backoff: Duration,
}

#[derive(Clone, Copy)]
enum State {
    Down {
        dial_at: Instant,
    },
    Dialling {
        since: Instant,
    },
    Up {
        heard_at: Instant,
    },
    /// Silent for too long. One more poll lets a process that was itself paused read first.
    Overdue {
        since: Instant,
    },
}

pub(crate) enum RedialAction {
    Dial,
    Close,
}

impl RedialTimer {
    pub fn new(now: Instant) -> Self {
        Self {
            state: State::Down { dial_at: now },
            backoff: FIRST_BACKOFF,
        }
    }

    pub fn is_up(&self) -> bool {
        matches!(self.state, State::Up { .. } | State::Overdue { .. })
    }

    pub fn connected(&mut self, now: Instant) {
        self.state = State::Up { heard_at: now };
    }

    pub fn heard(&mut self, now: Instant) {
        if self.is_up() {
            self.state = State::Up { heard_at: now };
            self.backoff = FIRST_BACKOFF;
        }
    }

    pub fn closed(&mut self, now: Instant) {
        self.state = State::Down {
            dial_at: now + self.backoff,
        };
        self.backoff = (self.backoff * 2).min(MAX_BACKOFF);
    }

    /// The peer has shown that it is there, so a link that is down need not wait.
    pub fn dial_soon(&mut self, now: Instant) {
        if let State::Down { dial_at } = &mut self.state {
            *dial_at = (*dial_at).min(now + FIRST_BACKOFF);
        }
    }

    /// Call at `next_dial`, and now and then.
    pub fn poll(&mut self, now: Instant, max_silence: Duration) -> Option<RedialAction> {
        let gives_up = match self.state {
            State::Down { dial_at } if now >= dial_at => {
                self.state = State::Dialling { since: now };
                return Some(RedialAction::Dial);
            }
            State::Up { heard_at } if now >= heard_at + max_silence => {
                self.state = State::Overdue { since: now };
                false
            }
            State::Dialling { since } => now >= since + CONNECT_TIMEOUT,
            State::Overdue { since } => now >= since + MAX_BACKOFF,
            State::Down { .. } | State::Up { .. } => false,
        };
        gives_up.then(|| {
            self.closed(now);
            RedialAction::Close
        })
    }

    pub fn next_dial(&self) -> Option<Instant> {
        match self.state {
            State::Down { dial_at } => Some(dial_at),
            _ => None,
        }
    }
}
