//! What every suite that runs the binary shares.

#![allow(dead_code, reason = "each suite uses a part")]

use std::io::{self, Write};
use std::time::{Duration, Instant};

pub const ACKLOG: &str = env!("CARGO_BIN_EXE_acklog");
/// Only a failing test waits this long, so it can be ample for a loaded machine.
pub const WAIT_LIMIT: Duration = Duration::from_secs(120);

#[track_caller]
pub fn wait_for(what: &str, mut holds: impl FnMut() -> bool) {
    let deadline = Instant::now() + WAIT_LIMIT;
    while !holds() {
        assert!(
            Instant::now() < deadline,
            "waited {WAIT_LIMIT:?} for {what}"
        );
        std::thread::sleep(Duration::from_millis(5));
    }
}

/// Whether a test can go on.
pub fn has(requirement: Result<(), String>) -> bool {
    requirement.inspect_err(|reason| skip(reason)).is_ok()
}

/// Says why a test will not run. In CI, that is a failure.
pub fn skip(reason: &str) {
    assert!(
        std::env::var_os("CI").is_none(),
        "CI may not skip: {reason}"
    );
    // Written past the test harness, which hides what a passing test prints.
    let notice = format!("skipped: {reason}\n");
    io::stderr().write_all(notice.as_bytes()).unwrap();
}
