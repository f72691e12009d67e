//! The end of a controlled shutdown: the broker leads nothing, and stays to send producers on.
//!
//! A producer that finds the connection closed must back off and ask for metadata, which franz-go
//! does at most every 5 s. One that is refused with a leader hint moves at once.
//!
//! Before Produce version 10 there are no hints, and kafka-go does not ask after a refusal either.
//! It refreshes every 0 to 6 s, so within 12 s if one refresh goes to the broker that was restarted
//! before this one. Left alone, it uses up its ten attempts in 7.4 s. The times below make them last
//! 12 s, whenever the first is made. It closes its connections here once it has refreshed.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use kafka_protocol::messages::ApiKey;

use super::context::RequestContext;
use super::produce::leader_hints::FIRST_VERSION_WITH_HINTS;

/// A producer that takes hints and has been quiet for this long has left, or is not in a hurry.
const QUIET_WITH_HINTS: Duration = Duration::from_secs(1);
/// Over a hold and the longest of kafka-go's backoffs.
const QUIET_WITHOUT_HINTS: Duration = Duration::from_secs(3);
/// A write that starts later than this has attempts enough without the broker's help.
const MIN_STAY_WITHOUT_HINTS: Duration = Duration::from_secs(5);
/// Producers that ask for metadata after a refusal have done so by then.
const HOLD_AFTER: Duration = Duration::from_secs(1);
const HOLD_TIME: Duration = Duration::from_millis(1_500);

/// One event loop's part.
pub(crate) struct Drain {
    pub(crate) since: Instant,
    pub(crate) next_check: Instant,
    /// Until when each connection's request is held, by the connection's serial.
    holds: BTreeMap<u32, Instant>,
}

impl Drain {
    pub(crate) fn new(since: Instant) -> Self {
        Self {
            since,
            next_check: since,
            holds: BTreeMap::new(),
        }
    }

    /// Until when the broker should stay for a connection with this latest request.
    pub(crate) fn needed_until(&self, request: &RequestContext) -> Option<Instant> {
        (request.header.api_key == ApiKey::Produce).then(|| match takes_hints(request) {
            true => request.received_at + QUIET_WITH_HINTS,
            false => {
                (request.received_at + QUIET_WITHOUT_HINTS).max(self.since + MIN_STAY_WITHOUT_HINTS)
            }
        })
    }

    /// Until when a Produce request that expects a reply must wait. Ask again then.
    pub(crate) fn hold(&mut self, request: &RequestContext, now: Instant) -> Option<Instant> {
        if takes_hints(request) || now < self.since + HOLD_AFTER {
            return None;
        }
        let serial = request.connection.serial;
        let until = *self.holds.entry(serial).or_insert(now + HOLD_TIME);
        if now < until {
            return Some(until);
        }
        self.holds.remove(&serial);
        None
    }
}

fn takes_hints(request: &RequestContext) -> bool {
    request.header.version >= FIRST_VERSION_WITH_HINTS
}
