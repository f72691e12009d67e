//! Runs the drain on every loop, and stops the broker when none has a producer left to send on.

use std::time::Duration;

use acklog_replication::metadata::BrokerState;

use super::BrokerLoop;
use crate::core::drain::Drain;
use crate::core::effect::Effect;
use crate::core::state::CONTROL_LOOP;

/// Each check walks the loop's connections.
const CHECK_INTERVAL: Duration = Duration::from_millis(20);

impl BrokerLoop {
    /// On the control loop, once the handover is over or has been given up.
    pub(super) fn begin_drain(&mut self) {
        if self.state.settings.drain_time.is_zero() || !self.has_successors() {
            return self.effects.push_back(Effect::Stop);
        }
        let since = self.state.now.instant;
        for id in self.state.shared.loops() {
            (self.state).submit(id, move |state| state.drain = Some(Drain::new(since)));
        }
    }

    #[cold]
    pub(super) fn check_drain(&mut self) {
        let (now, state) = (self.state.now.instant, &mut self.state);
        let Some(drain) = state.drain.as_mut().filter(|it| it.next_check <= now) else {
            return;
        };
        drain.next_check = now + CHECK_INTERVAL;
        let is_needed =
            (state.connections.iter_mut()).any(|it| drain.needed_until(&it.context) > Some(now));
        state.shared.set_drained(state.id, !is_needed);
        if state.id != CONTROL_LOOP {
            return;
        }
        let is_overdue = now - drain.since >= state.settings.drain_time;
        if is_overdue || state.shared.is_drained() || !self.has_successors() {
            self.state.drain = None;
            self.effects.push_back(Effect::Stop);
        }
    }

    /// Whether the handover is confirmed, and there is a broker to send producers to.
    fn has_successors(&self) -> bool {
        let brokers = self.state.replicas.image().brokers();
        let own = brokers.get(&self.state.settings.node_id);
        own.is_some_and(|own| own.state == BrokerState::Stopped)
            && brokers.values().any(|it| it.state == BrokerState::Active)
    }
}
