//! An event loop's links to the loops of other brokers: those it dialled, and those it accepted.

use std::collections::{BTreeMap, VecDeque};
use std::time::{Duration, Instant};

use rustc_hash::FxHashSet;

use super::effect::Effect;
use super::loops::{LoopId, PeerLoop};
use super::wire::ToLeader;
use crate::metadata::{BrokerEpoch, BrokerId, Image, PartitionId};
use crate::planted::{self, Bug};

const PING_INTERVAL: Duration = Duration::from_secs(1);
/// A link that has answered none of this many pings is dialled anew: it may be half open.
const MAX_UNANSWERED_PINGS: u32 = 5;
const REDIAL_DELAY: Duration = Duration::from_millis(50);

/// Links to brokers that we may follow. They are dialled ahead of need, to shorten a failover.
#[derive(Default)]
pub(super) struct LeaderLinks {
    links: BTreeMap<PeerLoop, LeaderLink>,
}

struct LeaderLink {
    epoch: BrokerEpoch,
    state: LinkState,
    unanswered_pings: u32,
    due: Instant,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum LinkState {
    Down,
    Dialling,
    Up,
}

impl LeaderLinks {
    pub fn is_up(&self, leader: PeerLoop) -> bool {
        let link = self.links.get(&leader);
        link.is_some_and(|link| link.state == LinkState::Up)
    }

    /// Keeps links to the present process of a live broker, and to no other. There is always one
    /// to the loop that matches `own`, which is the only one needed if both have as many loops.
    pub fn follow_image<T>(
        &mut self,
        (broker, own): (BrokerId, LoopId),
        image: &Image,
        now: Instant,
        effects: &mut VecDeque<Effect<T>>,
    ) {
        let live = image.broker(broker).filter(|known| known.state.is_live());
        self.links.retain(|&id, link| {
            let is_kept = id.broker != broker
                || live.is_some_and(|live| live.epoch == link.epoch)
                || (live.is_none() && planted::is_on(Bug::ReportWhileFollowing));
            if !is_kept {
                effects.push_back(Effect::CloseLeader(id));
            }
            is_kept
        });
        if let Some(live) = live {
            let event_loop = LoopId(own.0 % live.registration.loops.max(1));
            self.want(PeerLoop { broker, event_loop }, image, now);
        }
    }

    /// Has a link dialled, unless there is one or the broker is not live.
    pub fn want(&mut self, id: PeerLoop, image: &Image, now: Instant) {
        if let Some(live) = image
            .broker(id.broker)
            .filter(|known| known.state.is_live())
        {
            self.links.entry(id).or_insert(LeaderLink {
                epoch: live.epoch,
                state: LinkState::Down,
                unanswered_pings: 0,
                due: now,
            });
        }
    }

    pub fn connected(&mut self, leader: PeerLoop) {
        if let Some(link) = self.links.get_mut(&leader) {
            link.state = LinkState::Up;
        }
    }

    pub fn heard(&mut self, leader: PeerLoop) {
        if let Some(link) = self.links.get_mut(&leader) {
            link.unanswered_pings = 0;
        }
    }

    pub fn closed(&mut self, leader: PeerLoop, now: Instant) {
        if let Some(link) = self.links.get_mut(&leader) {
            link.state = LinkState::Down;
            link.due = now + REDIAL_DELAY;
        }
    }

    pub fn handle_timeout<T>(&mut self, now: Instant, effects: &mut VecDeque<Effect<T>>) {
        for (&id, link) in self.links.iter_mut().filter(|(_, link)| link.due <= now) {
            link.due = now + PING_INTERVAL;
            link.unanswered_pings += 1;
            if link.state != LinkState::Down && link.unanswered_pings > MAX_UNANSWERED_PINGS {
                link.state = LinkState::Down;
                effects.push_back(Effect::CloseLeader(id));
            }
            match link.state {
                LinkState::Down => {
                    (link.state, link.unanswered_pings) = (LinkState::Dialling, 0);
                    effects.push_back(Effect::DialLeader(id));
                }
                LinkState::Dialling => {}
                LinkState::Up => effects.push_back(Effect::ToLeader(id, ToLeader::Ping)),
            }
        }
    }

    pub fn next_deadline(&self) -> Option<Instant> {
        self.links.values().map(|link| link.due).min()
    }
}

/// Links from brokers that may follow us, each with the credit that its partitions share.
pub(super) struct FollowerLinks {
    window_bytes: u64,
    links: BTreeMap<PeerLoop, FollowerLink>,
}

#[derive(Default)]
struct FollowerLink {
    in_flight_bytes: u64,
    /// Partitions that wait for credit, first come first served.
    waiting: VecDeque<PartitionId>,
    is_waiting: FxHashSet<PartitionId>,
}

impl FollowerLinks {
    pub fn new(window_bytes: u64) -> Self {
        let links = BTreeMap::new();
        Self {
            window_bytes,
            links,
        }
    }

    /// Whether any of its loops is connected.
    pub fn is_up(&self, follower: BrokerId) -> bool {
        let first = self.links.range(PeerLoop::from(follower)..).next();
        first.is_some_and(|(link, _)| link.broker == follower)
    }

    pub fn connected(&mut self, follower: PeerLoop) {
        self.links.insert(follower, FollowerLink::default());
    }

    pub fn closed(&mut self, follower: PeerLoop) {
        self.links.remove(&follower);
    }

    pub fn has_credit(&self, follower: PeerLoop) -> bool {
        let link = self.links.get(&follower);
        link.is_some_and(|link| link.in_flight_bytes < self.window_bytes)
    }

    pub fn wait_for_credit(&mut self, follower: PeerLoop, partition: PartitionId) {
        if let Some(link) = self.links.get_mut(&follower)
            && link.is_waiting.insert(partition)
        {
            link.waiting.push_back(partition);
        }
    }

    pub fn spend(&mut self, follower: PeerLoop, bytes: u64) {
        if let Some(link) = self.links.get_mut(&follower) {
            link.in_flight_bytes += bytes;
        }
    }

    pub fn refund(&mut self, follower: PeerLoop, bytes: u64) {
        if let Some(link) = self.links.get_mut(&follower) {
            link.in_flight_bytes -= bytes;
        }
    }

    /// The partition that has waited longest on a link that has credit again.
    pub fn next_unblocked(&mut self) -> Option<PartitionId> {
        let links = self.links.values_mut();
        let mut open = links.filter(|link| link.in_flight_bytes < self.window_bytes);
        open.find_map(|link| {
            let partition = link.waiting.pop_front()?;
            link.is_waiting.remove(&partition);
            Some(partition)
        })
    }
}
