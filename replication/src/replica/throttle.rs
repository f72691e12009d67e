//! Limits how fast followers outside the ISR are fed.
//!
//! Leaders push, so they keep both limits: their own rate, and an equal share of each follower's
//! among the leaders that it is catching up with. A push reserves its bytes, and is sent at the time
//! when the rate allows them. So partitions take turns, and each is woken once, by its own timer.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use crate::config::ReplicaList;
use crate::config::throttle::{FOLLOWER, LEADER};
use crate::metadata::{BrokerId, Image, PartitionId, Revision};

/// Unused time that still counts, so that late timers do not lower the rate.
const SLACK: Duration = Duration::from_millis(50);
/// A push is cut to this part of a second's bytes, so that a low rate flows evenly.
const PUSHES_PER_SECOND: u64 = 10;

/// Knows which followers are throttled, and reserves time for their pushes.
pub(super) struct Throttle {
    quota: SharedQuota,
    /// The image that `limits` was worked out from.
    revision: Revision,
    limits: BTreeMap<(PartitionId, BrokerId), Limit>,
}

/// A broker's reservations. Clones share them, so that all its event loops keep to one rate.
#[derive(Clone, Default)]
pub(super) struct SharedQuota(Arc<Mutex<BTreeMap<Account, Queue>>>);

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Account {
    Leader,
    Follower(BrokerId),
}

/// The rates, in bytes per second, that bind one stream. At least one is set.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Limit {
    leader: Option<u64>,
    follower: Option<u64>,
}

struct Queue {
    rate: u64,
    reserved_until: Instant,
    /// Each open reservation holds a clone. With none left, the reserved time is free again.
    place: Arc<()>,
}

/// The right to push `bytes` from `due` on, for as long as `limit` is in force.
pub(super) struct Reservation {
    pub limit: Limit,
    pub bytes: usize,
    pub due: Instant,
    _places: Vec<Arc<()>>,
}

impl Throttle {
    pub fn new(quota: SharedQuota) -> Self {
        Self {
            quota,
            revision: Revision::default(),
            limits: BTreeMap::new(),
        }
    }

    /// What binds the stream of a partition that broker `me` leads, if anything does.
    pub fn limit(
        &mut self,
        stream: (PartitionId, BrokerId),
        me: BrokerId,
        image: &Image,
    ) -> Option<Limit> {
        // Working the limits out walks every topic, so it is done only for a throttled one.
        let topic = image.topic(stream.0.topic)?;
        LEADER.replicas(topic).or(FOLLOWER.replicas(topic))?;
        if self.revision != image.revision() {
            (self.revision, self.limits) = (image.revision(), limits(me, image));
        }
        self.limits.get(&stream).copied()
    }

    pub fn book(
        &self,
        follower: BrokerId,
        limit: Limit,
        bytes: usize,
        now: Instant,
    ) -> Reservation {
        let mut queues = self.quota.0.lock().unwrap_or_else(PoisonError::into_inner);
        let (mut due, mut places) = (now, Vec::new());
        for (account, rate) in [
            (Account::Leader, limit.leader),
            (Account::Follower(follower), limit.follower),
        ] {
            let Some(rate) = rate else { continue };
            let queue = (queues.entry(account)).or_insert_with(|| Queue::new(rate, now));
            due = due.max(queue.book(bytes, rate, now));
            places.push(queue.place.clone());
        }
        Reservation {
            limit,
            bytes,
            due,
            _places: places,
        }
    }
}

impl Limit {
    pub fn push_bytes(self, most: usize) -> usize {
        let rates = self.leader.into_iter().chain(self.follower);
        rates.fold(most as u64, |bytes, rate| {
            bytes.min(rate / PUSHES_PER_SECOND)
        }) as usize
    }
}

impl Queue {
    fn new(rate: u64, now: Instant) -> Self {
        Self {
            rate,
            reserved_until: now,
            place: Arc::default(),
        }
    }

    fn book(&mut self, bytes: usize, rate: u64, now: Instant) -> Instant {
        let is_abandoned = Arc::strong_count(&self.place) == 1 && self.reserved_until > now;
        if self.rate != rate || is_abandoned {
            *self = Self::new(rate, now);
        }
        let cost = Duration::from_secs_f64(bytes as f64 / rate.max(1) as f64);
        self.reserved_until = self
            .reserved_until
            .max(now.checked_sub(SLACK).unwrap_or(now))
            + cost;
        self.reserved_until
    }
}

fn limits(me: BrokerId, image: &Image) -> BTreeMap<(PartitionId, BrokerId), Limit> {
    let mut own_streams = Vec::new();
    let mut sources: BTreeMap<BrokerId, BTreeSet<BrokerId>> = BTreeMap::new();
    for topic in image.topics() {
        let (leaders, followers) = (LEADER.replicas(topic), FOLLOWER.replicas(topic));
        if leaders.is_none() && followers.is_none() {
            continue;
        }
        for (id, state) in topic.iter() {
            let Some(leader) = state.leader else { continue };
            let is_in = |list: &Option<ReplicaList>, broker| {
                (list.as_ref()).is_some_and(|list| list.contains(id.index, broker))
            };
            for &follower in state.replicas.iter().filter(|id| !state.isr.contains(id)) {
                let is_listed = is_in(&followers, follower);
                if is_listed {
                    sources.entry(follower).or_default().insert(leader);
                }
                if leader == me {
                    own_streams.push((id, follower, is_in(&leaders, me), is_listed));
                }
            }
        }
    }
    let limited = own_streams.into_iter();
    let limited = limited.filter_map(|(id, follower, binds_leader, binds_follower)| {
        let whole = FOLLOWER.rate(image, follower).filter(|_| binds_follower);
        let limit = Limit {
            leader: LEADER.rate(image, me).filter(|_| binds_leader),
            follower: whole.map(|rate| rate / sources[&follower].len() as u64),
        };
        (limit.leader.or(limit.follower)).map(|_| ((id, follower), limit))
    });
    limited.collect()
}
