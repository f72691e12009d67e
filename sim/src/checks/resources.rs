//! A broker keeps to its memory budgets, and no turn of an event loop does unbounded work.

use acklog_broker::core::LoopStats;

use super::violations::Verdict;
use crate::setup::Setup;

/// The most steps that one request of a simulated client takes on one loop.
const STEPS_PER_REQUEST: usize = 10;

/// `own` has just had its turn, and so its chance to give memory back.
pub fn check_memory(loops: &[LoopStats], own: usize, setup: &Setup) -> Verdict {
    let (own, limits) = (&loops[own], &setup.limits);
    let buffered: usize = loops.iter().map(|stats| stats.buffered_bytes).sum();
    let is_within_share = own.buffered_bytes <= setup.max_buffered_bytes / loops.len();
    // A connection may pass each of its limits by the one request or reply that reaches it.
    let unsent = limits.max_unsent_bytes
        + limits
            .max_fetch_reply_bytes
            .max(limits.max_pipelined_reply_bytes)
        + setup.max_request_bytes;
    let forwarded = limits.max_forwarded_bytes + setup.max_request_bytes;
    let budgets = [
        (
            "buffers",
            buffered * usize::from(!is_within_share),
            setup.max_buffered_bytes,
        ),
        ("unread replies", own.unsent_bytes, own.connections * unsent),
        (
            "batches for other loops",
            own.forwarded_bytes,
            own.connections * forwarded,
        ),
        (
            "fetch sessions",
            own.session_bytes,
            limits.max_session_bytes,
        ),
    ];
    match budgets.into_iter().find(|(_, held, limit)| held > limit) {
        Some((what, held, limit)) => Err(format!("{what} take {held} bytes, of {limit}")),
        None => Ok(()),
    }
}

/// Each request reads the clock, so the time slices bound the requests that a turn starts. Work
/// that other loops hand over is bounded by what their connections may have in progress.
pub fn check_work(loops: &[LoopStats], own: usize, connections: usize, setup: &Setup) -> Verdict {
    let limits = &setup.limits;
    let slices = limits.turn_time_slice + limits.connection_time_slice;
    let started = slices.div_duration_f64(setup.clock_tick) as usize + 2;
    let in_progress = (connections + 1) * (limits.max_pipelined_requests + 1);
    let (steps, limit) = (
        loops[own].steps,
        (started + in_progress) * STEPS_PER_REQUEST,
    );
    match steps <= limit {
        true => Ok(()),
        false => Err(format!(
            "a turn of loop {own} took {steps} steps, of {limit}"
        )),
    }
}
