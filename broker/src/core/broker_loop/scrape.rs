//! Collects a page of metrics from every loop.

use std::time::Duration;

use super::BrokerLoop;
use crate::core::state::LoopState;
use crate::metrics::{Depth, Page};

type Answer = Box<dyn FnOnce(Page) + Send>;

impl BrokerLoop {
    /// For the first loop. The page passes through every loop, so one that is stuck fails the
    /// health check.
    pub(crate) fn scrape(&mut self, depth: Depth, mut page: Page, answer: Answer) {
        self.note_input();
        page.is_ready = !self.is_stopping && self.state.replicas.membership().is_active();
        add_share(&mut self.state, depth, page, answer);
    }

    /// One sync of a log, from its submission until this loop had the result.
    pub(crate) fn record_sync(&mut self, time: Duration) {
        self.state.meters.add_sync(time);
    }
}

fn add_share(state: &mut LoopState, depth: Depth, mut page: Page, answer: Answer) {
    if depth == Depth::Metrics {
        let share = (state.meters).share(&state.replicas, state.connections.len());
        page.shares.push(share);
    }
    match state.shared.loops().find(|&next| next > state.id) {
        Some(next) => state.submit(next, move |state| add_share(state, depth, page, answer)),
        None => answer(page),
    }
}
