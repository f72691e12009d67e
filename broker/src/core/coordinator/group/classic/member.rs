//! One member, and the requests that it has parked.

use std::time::{Duration, Instant};

use kafka_protocol::ResponseError;

use super::{refuse_join, refuse_sync};
use crate::core::coordinator::group::effect::{Caller, Outbox};
use crate::core::coordinator::group::record::Profile;

#[derive(Debug)]
pub(super) struct Member {
    pub(super) profile: Profile,
    pub(super) joining: Option<Caller>,
    pub(super) syncing: Option<Caller>,
    /// It has been told this generation, and has not sent SyncGroup yet.
    pub(super) owes_sync: bool,
    last_heard: Instant,
}

impl Member {
    pub(super) fn new(profile: Profile, now: Instant) -> Self {
        Self {
            profile,
            joining: None,
            syncing: None,
            owes_sync: false,
            last_heard: now,
        }
    }

    pub(super) fn heard(&mut self, now: Instant) {
        self.last_heard = now;
    }

    /// When its session ends. A member cannot send heartbeats while it waits for a reply.
    pub(super) fn expiry(&self) -> Option<Instant> {
        let session = Duration::from_millis(self.profile.session_timeout_ms.into());
        (self.joining.is_none() && self.syncing.is_none()).then(|| self.last_heard + session)
    }

    pub(super) fn rebalance_timeout(&self) -> Duration {
        Duration::from_millis(self.profile.rebalance_timeout_ms.into())
    }

    pub(super) fn refuse_waiting(&mut self, id: &str, error: ResponseError, out: &mut Outbox) {
        if let Some(caller) = self.joining.take() {
            refuse_join(caller, id, error, out);
        }
        if let Some(caller) = self.syncing.take() {
            refuse_sync(caller, error, out);
        }
    }
}
