//! Fetch sessions (KIP-227): a connection's fetches name only the partitions that have changed.
//!
//! A session subscribes to its partitions, and is told when one may read differently. Each fetch
//! covers only those, so it costs nothing for the partitions that are quiet.

use std::collections::{BTreeMap, HashMap};
use std::mem;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use acklog_engine::Offset;
use acklog_protocol::wire::Reader;
use acklog_replication::metadata::PartitionId;
use acklog_replication::replica::LoopId;
use kafka_protocol::ResponseError as Code;
use rustc_hash::FxHashMap;

use super::{Abroad, Answer, Ask, Fetch};
use crate::api::notes::{Note, Notes, Owners};
use crate::api::{ClientId, ReplicaManager, TopicRef, target_in};

/// Over all of a broker's sessions. Past it they are declined, and clients send whole requests.
const MAX_SESSION_BYTES: usize = 64 << 20;
/// An entry, with its places in the index, the lists and the subscriptions.
const ENTRY_BYTES: usize = size_of::<Entry>() + 96;
const TOPIC_BYTES: usize = 128;
/// The epoch of a request that asks for a new session.
const OPENING_EPOCH: i32 = 0;

/// The bytes that a broker's sessions take.
#[derive(Clone, Debug, Default)]
pub(crate) struct SessionBytes(Arc<AtomicUsize>);

/// What a fetch has to do with a session.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Kind {
    Alone,
    /// Answers for all its partitions, and gives the session's id.
    Opening(i32),
    /// Answers for those with news.
    Incremental(i32),
    Refused(Code),
}

/// What a request says about its session.
#[derive(Debug, Default)]
pub(super) struct Wish {
    pub(super) id: i32,
    /// `None` before version 7.
    pub(super) epoch: Option<i32>,
    /// Topics as the reply encodes them, each with partitions that are no longer wanted.
    pub(super) forgotten: Vec<(Vec<u8>, Vec<i32>)>,
}

/// A connection has at most one, which ends with it.
#[derive(Debug)]
pub(crate) struct Session {
    id: i32,
    next_epoch: i32,
    version: i16,
    /// As the reply encodes them.
    topics: Vec<Vec<u8>>,
    topic_places: HashMap<Vec<u8>, usize>,
    /// A forgotten entry stays, since Java's consumer forgets and adds partitions all the time.
    entries: Vec<Entry>,
    places: HashMap<(usize, i32), usize>,
    wanted: usize,
    /// The entries that may have news. Those of the fetch in progress come first, in its order.
    active: Vec<usize>,
    /// Under which id it has subscribed, and where.
    subscriptions: Option<(ClientId, Vec<LoopId>)>,
    owners: Owners,
    bytes: usize,
    all_bytes: SessionBytes,
}

#[derive(Debug)]
struct Entry {
    topic: usize,
    ask: Ask,
    subscribed_to: Option<PartitionId>,
    /// The high watermark and log start in the last reply that named it.
    told: (Option<Offset>, Option<Offset>),
    is_wanted: bool,
    is_active: bool,
    /// Since the fetch in progress took it up.
    is_touched: bool,
}

/// Which sessions to tell about this loop's partitions, each with the place of its entry.
#[derive(Default)]
pub(crate) struct Subscriptions {
    by_partition: FxHashMap<PartitionId, Vec<(ClientId, usize)>>,
    by_client: BTreeMap<ClientId, Vec<PartitionId>>,
}

impl Fetch {
    /// Opens, continues or ends the connection's session, as the request asks.
    pub(crate) fn join(
        &mut self,
        (client, kept): (ClientId, &mut Option<Box<Session>>),
        all_bytes: &SessionBytes,
        node: &ReplicaManager,
        notes: &mut Notes,
    ) {
        let wish = mem::take(&mut self.wish);
        let is_named = kept.as_ref().is_some_and(|session| session.id == wish.id);
        let version = self.header.version;
        self.kind = match (wish.epoch, kept.as_mut().filter(|_| is_named)) {
            (Some(epoch @ 1..), Some(session)) if epoch != session.next_epoch => {
                Kind::Refused(Code::InvalidFetchSessionEpoch)
            }
            (Some(1..), Some(session)) if session.version == version => {
                match session.update(self, &wish.forgotten) {
                    Some(()) => Kind::Incremental(wish.id),
                    None => Kind::Refused(Code::FetchSessionIdNotFound),
                }
            }
            (Some(1..), _) => Kind::Refused(Code::FetchSessionIdNotFound),
            _ => Kind::Alone,
        };
        let is_opening = wish.epoch == Some(OPENING_EPOCH) && !self.asks.is_empty();
        let is_over =
            [Kind::Alone, Kind::Refused(Code::FetchSessionIdNotFound)].contains(&self.kind);
        if (is_opening || (is_named && is_over))
            && let Some(mut ended) = kept.take()
        {
            ended.unsubscribe(notes);
        }
        if is_opening {
            let mut session = Session::new(version, all_bytes.clone());
            // With a partition named twice, the entries would not line up with the asks.
            if session.update(self, &[]).is_some() && session.wanted == self.asks.len() {
                self.kind = Kind::Opening(session.id);
                *kept = Some(Box::new(session));
            }
        }
        match (self.kind, kept) {
            (Kind::Refused(_), _) => (self.topics, self.asks) = Default::default(),
            (Kind::Opening(_), Some(session)) => session.take_up(client, node, notes),
            (Kind::Incremental(_), Some(session)) => self.cover(client, session, node, notes),
            _ => {}
        }
    }

    /// Whether more of the session's partitions may have news than this fetch covers.
    pub(crate) fn lags(&self, session: &Session) -> bool {
        self.is_incremental() && self.asks.len() < session.active.len() && self.abroad.awaited == 0
    }

    /// Makes this a fetch of the session's active partitions. It must have no watches out.
    pub(crate) fn cover(
        &mut self,
        client: ClientId,
        session: &mut Session,
        node: &ReplicaManager,
        notes: &mut Notes,
    ) {
        session.take_up(client, node, notes);
        self.abroad = Abroad::default();
        self.asks.clear();
        self.topics.clear();
        let topic_of = |&place: &usize| session.entries[place].topic;
        for run in session.active.chunk_by(|a, b| topic_of(a) == topic_of(b)) {
            let name = session.topics[topic_of(&run[0])].clone();
            self.topics.push((name, run.len()));
            let asks = run.iter().map(|&place| session.entries[place].ask.clone());
            self.asks.extend(asks);
        }
    }
}

impl Session {
    /// Notes that an entry may have news, and says whether the fetch in progress lacks it.
    pub(crate) fn touch(&mut self, place: usize) -> bool {
        let Some(entry) = self.entries.get_mut(place).filter(|entry| entry.is_wanted) else {
            return false;
        };
        entry.is_touched = true;
        let is_new = !mem::replace(&mut entry.is_active, true);
        self.active.extend(is_new.then_some(place));
        is_new
    }

    /// For a connection that closes or moves. Its next fetch subscribes anew.
    pub(crate) fn unsubscribe(&mut self, notes: &mut Notes) {
        if let Some((client, loops)) = self.subscriptions.take() {
            notes.extend(loops.into_iter().map(|to| (to, Note::Unsubscribe(client))));
            for place in 0..self.entries.len() {
                self.entries[place].subscribed_to = None;
                self.touch(place);
            }
        }
    }

    pub(super) fn owners(&self) -> Owners {
        self.owners
    }

    pub(super) fn is_empty(&self) -> bool {
        self.wanted == 0
    }

    /// Marks the answers that tell the client nothing new, and lets those entries rest. Entries
    /// that got records go last, so that a full reply starves nobody.
    pub(super) fn note_reply(&mut self, answers: &mut [Answer], is_incremental: bool) {
        let later = self.active.split_off(answers.len());
        let (mut answers, mut served) = (answers.iter_mut(), Vec::new());
        self.active.retain(|&place| {
            let (entry, answer) = (&mut self.entries[place], answers.next().expect("one each"));
            let marks = (answer.high_watermark, answer.log_start);
            let is_odd = answer.failure.is_some() || answer.diverging.is_some();
            let is_same = mem::replace(&mut entry.told, marks) == marks;
            answer.is_left_out = is_incremental && is_same && !is_odd && answer.size == 0;
            if answer.size > 0 {
                served.push(place);
                return false;
            }
            let is_unread = Some(entry.ask.offset) < answer.high_watermark;
            entry.is_active = is_odd || is_unread || answer.is_cold || entry.is_touched;
            entry.is_active
        });
        self.active.extend(later.into_iter().chain(served));
    }

    fn new(version: i16, all_bytes: SessionBytes) -> Self {
        Self {
            id: fastrand::i32(1..),
            next_epoch: OPENING_EPOCH,
            version,
            topics: Vec::new(),
            topic_places: HashMap::new(),
            entries: Vec::new(),
            places: HashMap::new(),
            wanted: 0,
            active: Vec::new(),
            subscriptions: None,
            owners: Owners::None,
            bytes: 0,
            all_bytes,
        }
    }

    /// `None` if there is no room, and then the session must end.
    fn update(&mut self, request: &Fetch, forgotten: &[(Vec<u8>, Vec<i32>)]) -> Option<()> {
        self.next_epoch = self.next_epoch.checked_add(1).unwrap_or(1);
        let mut asks = request.asks.iter();
        for (name, count) in &request.topics {
            let topic = self.place_of_topic(name)?;
            for ask in asks.by_ref().take(*count) {
                let place = self.place_of(topic, ask)?;
                let entry = &mut self.entries[place];
                entry.ask = ask.clone();
                if !mem::replace(&mut entry.is_wanted, true) {
                    entry.told = (None, None);
                    self.wanted += 1;
                }
                self.touch(place);
            }
        }
        for (name, indexes) in forgotten {
            let topic = self.topic_places.get(name);
            for place in indexes
                .iter()
                .filter_map(|&index| self.places.get(&(*topic?, index)))
            {
                let entry = &mut self.entries[*place];
                self.wanted -= usize::from(mem::take(&mut entry.is_wanted));
                entry.is_active = false;
            }
        }
        self.active.retain(|&place| self.entries[place].is_active);
        Some(())
    }

    fn place_of_topic(&mut self, name: &[u8]) -> Option<usize> {
        if let Some(&place) = self.topic_places.get(name) {
            return Some(place);
        }
        self.claim(TOPIC_BYTES + 2 * name.len())?;
        self.topic_places.insert(name.to_vec(), self.topics.len());
        self.topics.push(name.to_vec());
        Some(self.topics.len() - 1)
    }

    fn place_of(&mut self, topic: usize, ask: &Ask) -> Option<usize> {
        if let Some(&place) = self.places.get(&(topic, ask.index)) {
            return Some(place);
        }
        self.claim(ENTRY_BYTES)?;
        self.places.insert((topic, ask.index), self.entries.len());
        self.entries.push(Entry {
            topic,
            ask: ask.clone(),
            subscribed_to: None,
            told: (None, None),
            is_wanted: false,
            is_active: false,
            is_touched: false,
        });
        Some(self.entries.len() - 1)
    }

    fn claim(&mut self, bytes: usize) -> Option<()> {
        self.bytes += bytes;
        (self.all_bytes.0.fetch_add(bytes, Relaxed) + bytes <= MAX_SESSION_BYTES).then_some(())
    }

    /// Readies the active entries for a fetch. Their topics may have come, gone or been replaced.
    fn take_up(&mut self, client: ClientId, node: &ReplicaManager, notes: &mut Notes) {
        let (_, loops) = self.subscriptions.get_or_insert((client, Vec::new()));
        for &place in &self.active {
            let entry = &mut self.entries[place];
            let is_flexible = self.version >= super::FIRST_FLEXIBLE_VERSION;
            let mut name = Reader::new(&self.topics[entry.topic], is_flexible);
            let named = TopicRef::read(&mut name, self.version).expect("we encoded it");
            let topic = named.find(node.image());
            entry.ask.target = topic.and_then(|topic| target_in(topic, entry.ask.index, node));
            entry.is_touched = false;
            if let Ok(target) = entry.ask.target
                && entry.subscribed_to.replace(target.partition) != Some(target.partition)
            {
                notes.push((
                    target.owner,
                    Note::Subscribe(client, place, target.partition),
                ));
                self.owners = self.owners.and(target.owner);
                if !loops.contains(&target.owner) {
                    loops.push(target.owner);
                }
            }
        }
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        self.all_bytes.0.fetch_sub(self.bytes, Relaxed);
    }
}

impl Subscriptions {
    /// Touch the entry too: the partition may have changed since the session last read it.
    pub(crate) fn add(&mut self, client: ClientId, place: usize, partition: PartitionId) {
        let subscribers = self.by_partition.entry(partition).or_default();
        subscribers.push((client, place));
        self.by_client.entry(client).or_default().push(partition);
    }

    pub(crate) fn remove(&mut self, client: ClientId) {
        for partition in self.by_client.remove(&client).into_iter().flatten() {
            if let Some(subscribers) = self.by_partition.get_mut(&partition) {
                subscribers.retain(|&(other, _)| other != client);
                if subscribers.is_empty() {
                    self.by_partition.remove(&partition);
                }
            }
        }
    }

    #[inline]
    pub(crate) fn of(&self, partition: PartitionId) -> &[(ClientId, usize)] {
        self.by_partition.get(&partition).map_or(&[], Vec::as_slice)
    }
}
