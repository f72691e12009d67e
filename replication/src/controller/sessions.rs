//! The links that a voter has accepted, and when it last heard each broker.
//!
//! Every voter keeps this, so a new controller knows at once who has been silent and for how long.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use super::consensus::QuorumId;
use super::wire::Heartbeat;
use crate::metadata::{
    BrokerId, FeatureLevel, Image, Incarnation, NodeProgress, Revision, VoterId,
};

/// Brokers and voters speak at least every second or third of a session, and redial when ignored.
const MIN_IDLE_TIMEOUT: Duration = Duration::from_secs(10);

pub(super) struct Sessions {
    links: BTreeMap<u64, Accepted>,
    heard_at: BTreeMap<(BrokerId, Incarnation), Instant>,
    /// This voter could not hear anybody before this time, so earlier silence does not count.
    listening_since: Instant,
    timeout: Duration,
}

struct Accepted {
    caller: PeerRole,
    heard_at: Instant,
}

#[derive(Clone, Copy)]
pub(super) enum PeerRole {
    Unknown,
    Voter(VoterId, Option<QuorumId>),
    /// With its latest heartbeat.
    Broker(Heartbeat),
}

impl Sessions {
    pub fn new(timeout: Duration, now: Instant) -> Self {
        Self {
            links: BTreeMap::new(),
            heard_at: BTreeMap::new(),
            listening_since: now,
            timeout,
        }
    }

    pub fn accept(&mut self, link: u64, now: Instant) {
        let accepted = Accepted {
            caller: PeerRole::Unknown,
            heard_at: now,
        };
        self.links.insert(link, accepted);
    }

    pub fn remove(&mut self, link: u64) {
        self.links.remove(&link);
    }

    pub fn caller(&self, link: u64) -> Option<PeerRole> {
        Some(self.links.get(&link)?.caller)
    }

    /// Notes who spoke on a link. Returns any other link of the same caller, which is now stale.
    pub fn heard(&mut self, link: u64, caller: PeerRole, now: Instant) -> Option<u64> {
        let heard_at = now;
        self.links.insert(link, Accepted { caller, heard_at });
        if let PeerRole::Broker(heartbeat) = caller {
            let process = (heartbeat.broker, heartbeat.incarnation);
            self.heard_at.insert(process, now);
        }
        let mut others = self.links.iter().filter(|(other, _)| **other != link);
        let (stale, _) = others.find(|(_, other)| other.caller.is_same_as(&caller))?;
        Some(*stale)
    }

    pub fn brokers(&self) -> impl Iterator<Item = (u64, &Heartbeat)> {
        let links = self.links.iter();
        links.filter_map(|(&link, accepted)| match &accepted.caller {
            PeerRole::Broker(heartbeat) => Some((link, heartbeat)),
            _ => None,
        })
    }

    /// The latest heartbeat of this process, if its link is open.
    pub fn attached(&self, id: BrokerId, incarnation: Incarnation) -> Option<&Heartbeat> {
        let mut heartbeats = self.brokers().map(|(_, heartbeat)| heartbeat);
        heartbeats.find(|beat| beat.broker == id && beat.incarnation == incarnation)
    }

    /// How far each broker with a link has come, while this voter has applied `own`.
    pub fn progress(&self, own: Revision, now: Instant) -> BTreeMap<BrokerId, NodeProgress> {
        let progress = |(link, heartbeat): (u64, &Heartbeat)| {
            let since_heard = now - self.links[&link].heard_at;
            let progress = NodeProgress {
                revision: heartbeat.revision,
                since_heard,
                since_caught_up: (heartbeat.revision >= own).then_some(since_heard),
            };
            (heartbeat.broker, progress)
        };
        self.brokers().map(progress).collect()
    }

    /// The brokers, registered or only connected, that are not known to support `level`.
    pub fn below(&self, level: FeatureLevel, image: &Image) -> BTreeSet<i32> {
        let registered = image.brokers().iter();
        let absent = registered.filter(|(id, b)| self.attached(**id, b.incarnation).is_none());
        let older = self.brokers().filter(|(_, beat)| beat.supports < level);
        let older = older.map(|(_, beat)| beat.broker.0);
        absent.map(|(id, _)| id.0).chain(older).collect()
    }

    pub fn has_heard(&self, id: BrokerId, incarnation: Incarnation, now: Instant) -> bool {
        let heard_at = self.heard_at.get(&(id, incarnation));
        heard_at.is_some_and(|&at| now < at + self.timeout)
    }

    pub fn is_silent(&self, id: BrokerId, incarnation: Incarnation, now: Instant) -> bool {
        now >= self.listening_since + self.timeout && !self.has_heard(id, incarnation, now)
    }

    /// Discounts a time in which this voter was not running, and so could not hear.
    pub fn discount_stall(&mut self, stall: Duration, now: Instant) {
        let links = self.links.values_mut().map(|link| &mut link.heard_at);
        let times = links.chain(self.heard_at.values_mut());
        for time in times.chain([&mut self.listening_since]) {
            *time = (*time + stall).min(now);
        }
    }

    /// Returns the links to close.
    pub fn expire(&mut self, now: Instant) -> Vec<u64> {
        self.heard_at.retain(|_, at| now < *at + self.timeout);
        let limit = MIN_IDLE_TIMEOUT.max(self.timeout * 2);
        let idle = self.links.iter().filter(|(_, l)| now >= l.heard_at + limit);
        idle.map(|(&link, _)| link).collect()
    }
}

impl PeerRole {
    fn is_same_as(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Voter(a, _), Self::Voter(b, _)) => a == b,
            (Self::Broker(a), Self::Broker(b)) => {
                (a.broker, a.incarnation) == (b.broker, b.incarnation)
            }
            _ => false,
        }
    }
}
