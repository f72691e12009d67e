//! Whole runs without sockets or a real clock.

mod brokers;
mod coordinator;
mod faults;
mod harness;
mod log;
mod pacing;
mod profiles;
mod removal;
mod transactions;

use std::time::Duration;

use super::Workload;
use crate::results::{Audit, Rate};

const fn ms(count: u64) -> Duration {
    Duration::from_millis(count)
}

/// 500 records, one each millisecond.
fn steady() -> Workload {
    Workload {
        rate: Rate::Fixed(1000),
        warmup: ms(0),
        duration: ms(500),
        record_bytes: 32,
        request_timeout: ms(2000),
        drain_timeout: ms(200),
        ..Workload::default()
    }
}

/// Every record was acknowledged, and read once and in order.
fn clean(records: u64) -> Audit {
    Audit {
        sent: records,
        acked: records,
        read: records,
        ..Audit::default()
    }
}
