//! One partition in memory.

use std::collections::{BTreeMap, VecDeque};

use acklog_protocol::batch::{self, Batch, Outcome};
use acklog_protocol::{LeaderEpoch, Offset};
use kafka_protocol::ResponseError::{self, *};
use kafka_protocol::messages::fetch_response::AbortedTransaction;

use crate::load::actor::BrokerSlot;

#[derive(Default)]
pub(super) struct Log {
    pub leader: Option<BrokerSlot>,
    /// One that is in the consumer's rack, and has all that the leader has.
    pub follower: Option<BrokerSlot>,
    pub batches: VecDeque<Vec<u8>>,
    pub start: i64,
    /// Holds the high watermark.
    pub committed_up_to: Option<i64>,
    /// The answer to every write, before the append.
    pub refusal: Option<ResponseError>,
}

impl Log {
    pub fn end(&self) -> i64 {
        self.batches
            .back()
            .map_or(self.start, |last| view(last).end_offset().0)
    }

    pub fn append(&mut self, mut bytes: Vec<u8>) -> i64 {
        let first = self.end();
        batch::stamp(&mut bytes, Offset(first), LeaderEpoch(0));
        self.batches.push_back(bytes);
        first
    }

    /// Changes the batches, and gives them consecutive offsets again.
    pub fn rewrite(&mut self, change: impl FnOnce(&mut VecDeque<Vec<u8>>)) {
        let mut batches = std::mem::take(&mut self.batches);
        change(&mut batches);
        batches.into_iter().for_each(|bytes| _ = self.append(bytes));
    }

    pub fn retain_from(&mut self, offset: i64) {
        while let Some(old) = self
            .batches
            .pop_front_if(|old| view(old).end_offset().0 <= offset)
        {
            self.start = view(&old).end_offset().0;
        }
    }

    pub fn high_watermark(&self) -> i64 {
        self.committed_up_to.unwrap_or(i64::MAX).min(self.end())
    }

    /// The last stable offset, and the aborted transactions whose markers lie at or after `from`.
    pub fn transactions(&self, from: i64) -> (i64, Vec<AbortedTransaction>) {
        let (mut open, mut aborted) = (BTreeMap::new(), Vec::new());
        for batch in (self.batches.iter().map(|it| view(it))).filter(Batch::is_transactional) {
            let (id, offset) = (batch.producer().unwrap().id.0, batch.base_offset().0);
            let Some(marker) = batch.marker() else {
                open.entry(id).or_insert(offset);
                continue;
            };
            let is_listed = marker.outcome == Outcome::Abort && offset >= from;
            if let Some(first) = open.remove(&id).filter(|_| is_listed) {
                let entry = AbortedTransaction::default().with_producer_id(id.into());
                aborted.push(entry.with_first_offset(first));
            }
        }
        (
            open.into_values().fold(self.high_watermark(), i64::min),
            aborted,
        )
    }

    pub fn produce(&mut self, at: BrokerSlot, bytes: &[u8]) -> Result<i64, ResponseError> {
        self.check_leader(at)?;
        self.refusal.map_or(Ok(()), Err)?;
        let new = view(bytes);
        assert_eq!(new.verify_crc(), Ok(()));
        if let Some(producer) = new.producer() {
            let earlier = self.batches.iter().rev().map(|old| view(old));
            let earlier = earlier.filter(|old| old.producer().is_some_and(|p| p.id == producer.id));
            if let Some(twin) = earlier
                .clone()
                .take(5)
                .find(|old| old.producer() == Some(producer))
            {
                return Ok(twin.base_offset().0);
            }
            let next = earlier
                .clone()
                .next()
                .map(|last| match last.producer().unwrap() {
                    _ if last.is_control() => 0,
                    old if old.epoch == producer.epoch => old.base_sequence + last.record_count(),
                    old if old.epoch < producer.epoch => 0,
                    _ => -1,
                });
            if next.is_some_and(|next| next != producer.base_sequence) {
                return Err(OutOfOrderSequenceNumber);
            }
        }
        Ok(self.append(bytes.to_vec()))
    }

    pub fn fetch(&self, at: BrokerSlot, offset: i64, end: i64) -> Result<Vec<u8>, ResponseError> {
        if self.follower != Some(at) {
            self.check_leader(at)?;
        }
        if !(self.start..=self.end()).contains(&offset) {
            return Err(OffsetOutOfRange);
        }
        let from = self
            .batches
            .partition_point(|old| view(old).end_offset().0 <= offset);
        let is_committed = |old: &&Vec<u8>| view(old).end_offset().0 <= end;
        let whole: Vec<_> = self
            .batches
            .range(from..)
            .take_while(is_committed)
            .take(20)
            .cloned()
            .collect();
        // Kafka may end in part of a batch.
        let part = self
            .batches
            .get(from + 20)
            .filter(|_| whole.len() == 20)
            .map(|next| &next[..30]);
        Ok([&whole.concat(), part.unwrap_or_default()].concat())
    }

    pub fn check_leader(&self, at: BrokerSlot) -> Result<(), ResponseError> {
        (self.leader == Some(at))
            .then_some(())
            .ok_or(NotLeaderOrFollower)
    }
}

fn view(bytes: &[u8]) -> Batch<'_> {
    Batch::parse(bytes).unwrap()
}
