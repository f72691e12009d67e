//! Feeds the committed log to the audit, from its start again under each new leader.

use std::net::SocketAddr;
use std::sync::{Mutex, Weak};
use std::thread;
use std::time::Duration;

use acklog_protocol::Offset;
use acklog_protocol::client::{self, Consumer, Event, Start};

use super::brokers::{Brokers, connect};
use crate::live::messages::TOPIC;
use crate::load::RunningAudit;

/// Only a broker that froze or started a moment ago takes this long.
const TIMEOUT: Duration = Duration::from_secs(1);
const PAUSE: Duration = Duration::from_millis(50);

/// Runs for as long as the audit has an owner.
pub(super) fn run(brokers: &Brokers, audit: &Weak<Mutex<RunningAudit>>) {
    while audit.strong_count() > 0 {
        if let Some(leader) = brokers.leader() {
            // A failure only means another pass.
            let _ = read_log(leader, brokers, audit);
        }
        thread::sleep(PAUSE);
    }
}

fn read_log(
    leader: (SocketAddr, i32),
    brokers: &Brokers,
    audit: &Weak<Mutex<RunningAudit>>,
) -> Result<(), client::Error> {
    let cluster = connect(&leader.0.to_string(), TIMEOUT)?;
    // From offset 0 and not from the earliest, so that the consumer says what has expired.
    let mut consumer = Consumer::new(cluster, TOPIC, &[0], Start::Offset(Offset(0)))?;
    let (mut is_first, mut is_truncated) = (true, false);
    while let Some(shared) = audit.upgrade()
        && brokers.leader() == Some(leader)
        && !is_truncated
    {
        consumer.poll(&mut |event| {
            let mut audit = shared.lock().expect("no holder panics");
            if std::mem::take(&mut is_first) {
                audit.start_pass();
            }
            match event {
                _ if is_truncated => {}
                Event::Record { record, .. } => audit.see(record.value.unwrap_or_default()),
                Event::Expired { from, to, .. } => audit.skip(from.0 as u64..to.0 as u64),
                Event::Truncated { .. } => is_truncated = true,
            }
        })?;
        thread::sleep(PAUSE);
    }
    Ok(())
}
