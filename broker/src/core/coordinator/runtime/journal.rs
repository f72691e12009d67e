//! A partition's writes from when they are made until they commit, and who waits for them.

use std::collections::{BTreeMap, VecDeque};
use std::time::Instant;

use acklog_engine::batch::{self, BatchBuilder, Codec, Producer};
use acklog_engine::{Offset, ProducerIdAndEpoch, Timestamp};

/// Bounds the writes that pile up while followers are slow.
const MAX_UNCOMMITTED_BYTES: usize = 16 << 20;
/// Covers a batch's header and a record's framing.
const OVERHEAD_BYTES: usize = 128;

/// Rises with each write of a leadership. The default has always committed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct WriteId(u64);

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Record {
    pub(crate) key: Option<Vec<u8>>,
    /// `None` deletes the key.
    pub(crate) value: Option<Vec<u8>>,
}

/// Records that fit in a segment commit together. Of more, a failover may keep any prefix.
#[derive(Debug, Default)]
pub(crate) struct Write {
    pub(crate) records: Vec<Record>,
    /// It commits only once every in-sync replica has synced it, whatever the topic's settings.
    pub(crate) sync: bool,
    pub(crate) transaction: Option<TransactionalWrite>,
}

/// The one kind of write that can fail alone, because its transaction has ended meanwhile.
#[derive(Clone, Copy, Debug)]
pub(crate) struct TransactionalWrite {
    pub(crate) producer: ProducerIdAndEpoch,
    /// A marker of the producer at or after this offset outdates the verification.
    pub(crate) verified_at: Offset,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("a record does not fit in a segment")]
pub(crate) struct TooLarge;

/// `W` is whoever waits.
pub(super) struct Journal<W> {
    queued: VecDeque<Queued>,
    appended: VecDeque<Appended>,
    uncommitted_bytes: usize,
    last: WriteId,
    committed: WriteId,
    waiters: BTreeMap<WaiterKey, W>,
    /// In rising order, since all waiters have the same timeout.
    deadlines: VecDeque<(Instant, WaiterKey)>,
    last_waiter: u64,
}

type WaiterKey = (WriteId, u64);

pub(super) struct Queued {
    id: WriteId,
    pub(super) batch: Vec<u8>,
    pub(super) transaction: Option<TransactionalWrite>,
}

struct Appended {
    id: WriteId,
    end: Offset,
    bytes: usize,
}

impl Write {
    pub(super) fn into_batches(
        self,
        max_bytes: usize,
        now: Timestamp,
    ) -> Result<Vec<Vec<u8>>, TooLarge> {
        let finish = |builder: &mut BatchBuilder| {
            let producer = self
                .transaction
                .map(|write| Producer::unsequenced(write.producer));
            let batch = builder.finish(Codec::None, producer);
            if producer.is_some() {
                batch::set_transactional(batch);
            }
            if self.sync {
                batch::request_sync(batch);
            }
            batch.to_vec()
        };
        let (mut batches, mut builder) = (Vec::new(), BatchBuilder::new());
        for Record { key, value } in &self.records {
            let size = OVERHEAD_BYTES
                + [key, value]
                    .into_iter()
                    .flatten()
                    .map(Vec::len)
                    .sum::<usize>();
            if size > max_bytes {
                return Err(TooLarge);
            }
            if !builder.is_empty() && builder.size() + size > max_bytes {
                batches.push(finish(&mut builder));
            }
            builder.push(now, key.as_deref(), value.as_deref());
        }
        batches.extend((!builder.is_empty()).then(|| finish(&mut builder)));
        Ok(batches)
    }
}

impl<W> Journal<W> {
    pub(super) fn new() -> Self {
        Self {
            queued: VecDeque::new(),
            appended: VecDeque::new(),
            uncommitted_bytes: 0,
            last: WriteId::default(),
            committed: WriteId::default(),
            waiters: BTreeMap::new(),
            deadlines: VecDeque::new(),
            last_waiter: 0,
        }
    }

    pub(super) fn is_full(&self) -> bool {
        self.uncommitted_bytes > MAX_UNCOMMITTED_BYTES
    }

    pub(super) fn last_write(&self) -> WriteId {
        self.last
    }

    pub(super) fn has_committed(&self, write: WriteId) -> bool {
        write <= self.committed
    }

    pub(super) fn push(
        &mut self,
        batches: Vec<Vec<u8>>,
        transaction: Option<TransactionalWrite>,
    ) -> WriteId {
        for batch in batches {
            self.last.0 += 1;
            self.uncommitted_bytes += batch.len();
            self.queued.push_back(Queued {
                id: self.last,
                batch,
                transaction,
            });
        }
        self.last
    }

    pub(super) fn wait(&mut self, write: WriteId, deadline: Option<Instant>, waiter: W) {
        self.last_waiter += 1;
        let key = (write, self.last_waiter);
        self.waiters.insert(key, waiter);
        self.deadlines.extend(deadline.map(|at| (at, key)));
    }

    pub(super) fn next_queued(&mut self) -> Option<&mut Queued> {
        self.queued.front_mut()
    }

    /// The next queued batch is in the log, which now ends at `end`.
    pub(super) fn note_appended(&mut self, end: Offset) {
        if let Some(Queued { id, batch, .. }) = self.queued.pop_front() {
            let bytes = batch.len();
            self.appended.push_back(Appended { id, end, bytes });
        }
    }

    /// Gives up the next queued batch, and returns its writer.
    pub(super) fn note_refused(&mut self) -> Option<W> {
        let id = self.queued.front()?.id;
        self.note_appended(Offset(0));
        let (&key, _) = self.waiters.range((id, 0)..=(id, u64::MAX)).next()?;
        self.waiters.remove(&key)
    }

    /// A waiter whose write lies before `replayed`.
    pub(super) fn pop_committed(&mut self, replayed: Offset) -> Option<W> {
        while let Some(write) = self.appended.pop_front_if(|write| write.end <= replayed) {
            self.committed = write.id;
            self.uncommitted_bytes -= write.bytes;
        }
        let first = self.waiters.first_entry()?;
        (first.key().0 <= self.committed).then(|| first.remove())
    }

    pub(super) fn pop_overdue(&mut self, now: Instant) -> Option<W> {
        let is_gone = |waiters: &BTreeMap<_, _>, key: &WaiterKey| !waiters.contains_key(key);
        while (self
            .deadlines
            .pop_front_if(|(_, key)| is_gone(&self.waiters, key)))
        .is_some()
        {}
        let (_, key) = self.deadlines.pop_front_if(|(at, _)| *at <= now)?;
        self.waiters.remove(&key)
    }

    pub(super) fn pop_any(&mut self) -> Option<W> {
        self.waiters.pop_first().map(|(_, waiter)| waiter)
    }

    pub(super) fn next_deadline(&self) -> Option<Instant> {
        self.deadlines.front().map(|&(at, _)| at)
    }
}
