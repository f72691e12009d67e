//! Fetch sessions (KIP-227): a connection's fetches name only the partitions that have changed.
//!
//! A session subscribes to its partitions, and is told when one may read differently. Each fetch
//! covers only those, so it costs nothing for the partitions that are quiet.

use std::collections::BTreeMap;
use std::mem;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use acklog_engine::Offset;
use acklog_protocol::wire::Reader;
use acklog_replication::metadata::PartitionId;
use acklog_replication::replica::LoopId;
use kafka_protocol::ResponseError as Code;
use rustc_hash::FxHashMap;

use super::read::PartitionData;
use super::request::{FIRST_FLEXIBLE_VERSION, FetchPartition, PartitionList};
use crate::core::partitions::{Owners, Target, TopicLookup, TopicRef};
use crate::core::shared::SharedCounters;
use crate::core::ticket::Ticket;

/// An entry, with its places in the indexes, the lists and the purgatory.
const ENTRY_BYTES: usize = size_of::<Entry>() + 160;
const TOPIC_BYTES: usize = 128;
/// The epoch of a request that asks for a new session.
pub(crate) const OPENING_EPOCH: i32 = 0;

/// What a fetch has to do with a session.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum SessionRole {
    Sessionless,
    /// Answers for all its partitions, and gives the session's id.
    Opening(i32),
    /// Answers for those that have changed.
    Incremental(i32),
    Refused(Code),
}

/// A connection has at most one, which ends with it.
#[derive(Debug)]
pub(crate) struct FetchSession {
    pub(crate) id: i32,
    pub(crate) next_epoch: i32,
    pub(crate) version: i16,
    /// As the reply encodes them.
    topics: Vec<Vec<u8>>,
    topic_places: BTreeMap<Vec<u8>, usize>,
    /// A forgotten entry stays, since Java's consumer forgets and adds partitions all the time.
    entries: Vec<Entry>,
    /// By the topic's place and the partition's index.
    places: BTreeMap<(usize, i32), usize>,
    /// The entries that have subscribed.
    subscribed: FxHashMap<PartitionId, usize>,
    subscribed_loops: Vec<LoopId>,
    wanted: usize,
    /// The entries that may have changed. Those of the fetch in progress come first, in its order.
    active: Vec<usize>,
    owners: Owners,
    bytes: usize,
    /// For all of the broker's sessions.
    max_bytes: usize,
    shared: Arc<SharedCounters>,
}

#[derive(Debug)]
struct Entry {
    topic: usize,
    partition: FetchPartition,
    /// The high watermark and log start in the last reply that named it.
    reported: (Option<Offset>, Option<Offset>),
    is_wanted: bool,
    is_active: bool,
    /// Since the fetch in progress took it up.
    has_changed: bool,
}

impl SessionRole {
    pub(crate) fn session_id(self) -> Option<i32> {
        match self {
            Self::Opening(id) | Self::Incremental(id) => Some(id),
            Self::Sessionless | Self::Refused(_) => None,
        }
    }

    pub(crate) fn is_incremental(self) -> bool {
        matches!(self, Self::Incremental(_))
    }
}

impl FetchSession {
    pub(crate) fn new(
        id: i32,
        version: i16,
        shared: Arc<SharedCounters>,
        max_bytes: usize,
    ) -> Self {
        Self {
            id,
            next_epoch: OPENING_EPOCH,
            version,
            topics: Vec::new(),
            topic_places: BTreeMap::new(),
            entries: Vec::new(),
            places: BTreeMap::new(),
            subscribed: FxHashMap::default(),
            subscribed_loops: Vec::new(),
            wanted: 0,
            active: Vec::new(),
            owners: Owners::None,
            bytes: 0,
            max_bytes,
            shared,
        }
    }

    /// The number of partitions that the client wants.
    pub(crate) fn wanted_count(&self) -> usize {
        self.wanted
    }

    /// The number of partitions that may have changed.
    pub(crate) fn active_count(&self) -> usize {
        self.active.len()
    }

    pub(crate) fn owners(&self) -> Owners {
        self.owners
    }

    /// Takes a request's changes. `None` if there is no room, and then the session must end.
    pub(crate) fn update(
        &mut self,
        list: &PartitionList,
        forgotten: &[(Vec<u8>, Vec<i32>)],
    ) -> Option<()> {
        self.next_epoch = self.next_epoch.checked_add(1).unwrap_or(1);
        let mut partitions = list.partitions.iter();
        for (name, count) in &list.topics {
            let topic = self.place_of_topic(name)?;
            for partition in partitions.by_ref().take(*count) {
                let place = self.place_of(topic, partition)?;
                let entry = &mut self.entries[place];
                entry.partition = partition.clone();
                if !mem::replace(&mut entry.is_wanted, true) {
                    entry.reported = (None, None);
                    self.wanted += 1;
                }
                self.activate(place);
            }
        }
        for (name, indexes) in forgotten {
            let topic = self.topic_places.get(name);
            let place = |&index: &i32| self.places.get(&(*topic?, index));
            for &place in indexes.iter().filter_map(place) {
                let entry = &mut self.entries[place];
                self.wanted -= usize::from(mem::take(&mut entry.is_wanted));
                entry.is_active = false;
            }
        }
        self.active.retain(|&place| self.entries[place].is_active);
        Some(())
    }

    /// Notes that a partition may read differently, and says whether the fetch in progress lacks it.
    pub(crate) fn partition_changed(&mut self, partition: PartitionId) -> bool {
        let place = self.subscribed.get(&partition).copied();
        place.is_some_and(|place| self.activate(place))
    }

    /// Readies the active entries for a fetch: their topics may have come, gone or been replaced,
    /// and so may the rights to them.
    /// Returns the partitions to subscribe to before they are read.
    pub(crate) fn resolve_active(&mut self, topics: &TopicLookup<'_, Ticket>) -> Vec<Target> {
        let mut unsubscribed = Vec::new();
        for &place in &self.active {
            let entry = &mut self.entries[place];
            let is_flexible = self.version >= FIRST_FLEXIBLE_VERSION;
            let mut name = Reader::new(&self.topics[entry.topic], is_flexible);
            let named = TopicRef::read(&mut name, self.version).expect("we encoded it");
            let (topic, index) = (topics.find(named), entry.partition.index);
            entry.partition.target =
                topic.and_then(|it| Target::in_topic(it, index, topics.replicas));
            entry.has_changed = false;
            if let Ok(target) = entry.partition.target
                && self.subscribed.insert(target.partition, place).is_none()
            {
                unsubscribed.push(target);
                self.owners = self.owners.and(target.owner);
                if !self.subscribed_loops.contains(&target.owner) {
                    self.subscribed_loops.push(target.owner);
                }
            }
        }
        unsubscribed
    }

    /// Makes `list` the active entries.
    pub(crate) fn list_active(&self, list: &mut PartitionList) {
        list.topics.clear();
        list.partitions.clear();
        let topic_of = |&place: &usize| self.entries[place].topic;
        for run in self.active.chunk_by(|a, b| topic_of(a) == topic_of(b)) {
            let name = self.topics[topic_of(&run[0])].clone();
            list.topics.push((name, run.len()));
            let partitions = run.iter().map(|&at| self.entries[at].partition.clone());
            list.partitions.extend(partitions);
        }
    }

    /// Returns the loops on which to cancel its subscriptions. Its next fetch subscribes anew.
    pub(crate) fn unsubscribe(&mut self) -> Vec<LoopId> {
        self.subscribed.clear();
        for place in 0..self.entries.len() {
            self.activate(place);
        }
        mem::take(&mut self.subscribed_loops)
    }

    /// Marks the data that tells the client nothing new, and lets those entries rest. Entries
    /// that got records go last, so that a full reply starves nobody.
    pub(crate) fn record_reply(&mut self, data: &mut [PartitionData], is_incremental: bool) {
        let later = self.active.split_off(data.len());
        let (mut data, mut served) = (data.iter_mut(), Vec::new());
        self.active.retain(|&place| {
            let (entry, data) = (&mut self.entries[place], data.next().expect("one each"));
            let offsets = (data.high_watermark, data.log_start);
            let is_abnormal = data.error.is_some()
                || data.diverging.is_some()
                || data.preferred_replica.is_some();
            let is_same = mem::replace(&mut entry.reported, offsets) == offsets;
            data.is_omitted = is_incremental && is_same && !is_abnormal && data.size == 0;
            if data.size > 0 {
                served.push(place);
                return false;
            }
            let is_unread = Some(entry.partition.offset) < data.high_watermark;
            // Nothing announces that a follower is cut off, so each fetch has to look.
            let must_look = is_unread || data.waits_for_disk || data.is_from_follower;
            entry.is_active = is_abnormal || must_look || entry.has_changed;
            entry.is_active
        });
        self.active.extend(later.into_iter().chain(served));
    }

    /// Says whether it was at rest.
    fn activate(&mut self, place: usize) -> bool {
        let entry = &mut self.entries[place];
        if !entry.is_wanted {
            return false;
        }
        entry.has_changed = true;
        let was_resting = !mem::replace(&mut entry.is_active, true);
        self.active.extend(was_resting.then_some(place));
        was_resting
    }

    fn place_of_topic(&mut self, name: &[u8]) -> Option<usize> {
        if let Some(&place) = self.topic_places.get(name) {
            return Some(place);
        }
        self.reserve(TOPIC_BYTES + 2 * name.len())?;
        self.topic_places.insert(name.to_vec(), self.topics.len());
        self.topics.push(name.to_vec());
        Some(self.topics.len() - 1)
    }

    fn place_of(&mut self, topic: usize, partition: &FetchPartition) -> Option<usize> {
        if let Some(&place) = self.places.get(&(topic, partition.index)) {
            return Some(place);
        }
        self.reserve(ENTRY_BYTES)?;
        (self.places).insert((topic, partition.index), self.entries.len());
        self.entries.push(Entry {
            topic,
            partition: partition.clone(),
            reported: (None, None),
            is_wanted: false,
            is_active: false,
            has_changed: false,
        });
        Some(self.entries.len() - 1)
    }

    fn reserve(&mut self, bytes: usize) -> Option<()> {
        self.bytes += bytes;
        let total = self.shared.session_bytes.fetch_add(bytes, Relaxed) + bytes;
        (total <= self.max_bytes).then_some(())
    }
}

impl Drop for FetchSession {
    fn drop(&mut self) {
        self.shared.session_bytes.fetch_sub(self.bytes, Relaxed);
    }
}
