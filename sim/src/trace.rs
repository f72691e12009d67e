//! With `ACKLOG_SIM_TRACE` set, prints the nodes' logs and the faults under the simulated time.

use std::cell::Cell;
use std::fmt;
use std::time::Duration;

use tracing::subscriber::DefaultGuard;
use tracing_subscriber::fmt::format::Writer;
use tracing_subscriber::fmt::time::FormatTime;

use crate::ids::Host;

thread_local! {
    static PLACE: Cell<(Duration, Host)> = const { Cell::new((Duration::ZERO, 0)) };
}

/// Traces this thread until the guard is dropped.
pub fn start() -> Option<DefaultGuard> {
    std::env::var_os("ACKLOG_SIM_TRACE")?;
    let subscriber = tracing_subscriber::fmt()
        .with_max_level(tracing::Level::DEBUG)
        .with_timer(Place)
        .with_target(false)
        .with_test_writer();
    Some(tracing::subscriber::set_default(subscriber.finish()))
}

/// Says when and where the next lines are written.
pub fn enter(time: Duration, host: Host) {
    PLACE.set((time, host));
}

struct Place;

impl FormatTime for Place {
    fn format_time(&self, writer: &mut Writer<'_>) -> fmt::Result {
        let (time, host) = PLACE.get();
        write!(writer, "{:10.6} node {host}", time.as_secs_f64())
    }
}
