//! A controlled shutdown: how long a broker goes on serving while the controller moves its partitions.

use std::time::{Duration, Instant};

use super::Effect;
use super::lifecycle::{Membership, Phase};
use crate::metadata::BrokerState;

/// A controlled shutdown outlasts a silent peer, which is fenced after one session.
const SESSIONS_TO_WAIT_FOR_STOP: u32 = 2;
/// How long a stopping broker waits for the voters to elect a controller.
const STOP_WITHOUT_CONTROLLER: Duration = Duration::from_secs(1);
/// How long it waits when most voters are gone, as they are when the whole cluster stops.
const STOP_WITHOUT_VOTERS: Duration = Duration::from_millis(50);

impl Membership {
    /// Starts a controlled shutdown. Keep serving until `MayStop`.
    pub fn begin_shutdown(&mut self, now: Instant) {
        if self.phase == Phase::Running {
            self.phase = Phase::Stopping { since: now };
            self.is_heartbeat_due = true;
            self.check_stop(now);
        }
    }

    pub(super) fn check_stop(&mut self, now: Instant) {
        let Phase::Stopping { since } = self.phase else {
            return;
        };
        let entry = self.own_entry();
        if entry.is_some_and(|entry| entry.state != BrokerState::Stopped) {
            if now < self.stop_deadline(since) {
                return;
            }
            tracing::warn!("stopping before the controller has confirmed the handover");
        }
        self.phase = Phase::MayStop;
        self.outbox.announce(Effect::MayStop);
    }

    pub(super) fn stop_deadline(&self, since: Instant) -> Instant {
        let latest = since + self.quorum.session_timeout() * SESSIONS_TO_WAIT_FOR_STOP;
        let timeout = match self.quorum.reaches_majority() {
            true => STOP_WITHOUT_CONTROLLER,
            false => STOP_WITHOUT_VOTERS,
        };
        match self.quorum.leaderless_since() {
            Some(lost) => latest.min(lost.max(since) + timeout),
            None => latest,
        }
    }
}
