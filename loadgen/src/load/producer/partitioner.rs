//! Which partition a record goes to.

use acklog_protocol::client;

use super::stream::Policy;
use crate::load::schedule::{Nanos, nanos};
use crate::load::workload::{Keys, Stickiness};

const ROUND_ROBIN_KEYS: u64 = 10_000;
/// How many partitions a keyless producer considers when it moves on.
const MAX_CANDIDATES: usize = 8;

#[derive(Debug)]
pub(super) struct Partitioner {
    keys: Keys,
    partitions: usize,
    /// Without keys: how many records a partition gets in a row, and for how long at most.
    run_records: usize,
    run_time: Option<Nanos>,
    /// The partition in use, how many more records it gets, and since when it has been in use.
    current: usize,
    left: usize,
    since: Nanos,
    /// Each producer has round-robin keys of its own, so only its own records supersede them.
    first_key: u64,
    counter: u64,
    random: fastrand::Rng,
}

impl Partitioner {
    pub fn new(keys: Keys, partitions: usize, policy: &Policy, producer: usize, seed: u64) -> Self {
        let (run_records, run_time) = match policy.behaviour.stickiness {
            Stickiness::OneBatch => (policy.batch_records, None),
            Stickiness::Bytes(bytes) => ((bytes / policy.record_bytes).max(1), None),
            Stickiness::Time(time) => (policy.batch_records, Some(nanos(time))),
        };
        Self {
            keys,
            partitions,
            run_records,
            run_time,
            current: producer % partitions,
            left: run_records,
            since: 0,
            first_key: producer as u64 * ROUND_ROBIN_KEYS,
            counter: 0,
            random: fastrand::Rng::with_seed(seed),
        }
    }

    /// By partition: after how many of its records a key comes again, if keys repeat.
    pub fn key_periods(&self) -> Vec<Option<u64>> {
        let mut periods = vec![None; self.partitions];
        if self.keys == Keys::RoundRobin {
            for key in self.first_key..self.first_key + ROUND_ROBIN_KEYS {
                *periods[self.partition_of(key)].get_or_insert(0) += 1;
            }
        }
        periods
    }

    /// Returns the partition and the key of the next record, and how many records in a row, up to
    /// `wanted`, get that answer. Without keys, partitions without room are passed over.
    #[inline]
    pub fn next(
        &mut self,
        wanted: usize,
        due: Nanos,
        has_room: impl Fn(usize) -> bool,
    ) -> (usize, u64, usize) {
        let key = match self.keys {
            Keys::None => {
                if self.left == 0 || self.run_time.is_some_and(|time| due >= self.since + time) {
                    self.since = due;
                    self.move_on(has_room);
                }
                let count = wanted.min(self.left);
                self.left -= count;
                return (self.current, 0, count);
            }
            Keys::RoundRobin => {
                self.counter = (self.counter + 1) % ROUND_ROBIN_KEYS;
                self.first_key + self.counter
            }
            Keys::Random => self.random.u64(..),
        };
        (self.partition_of(key), key, 1)
    }

    #[inline]
    fn partition_of(&self, key: u64) -> usize {
        client::Producer::partition_of(&key.to_be_bytes(), self.partitions as i32) as usize
    }

    /// Without keys: the partition of the next records, and how many they are.
    pub fn run_ahead(&self) -> Option<(usize, usize)> {
        (self.keys == Keys::None && self.run_time.is_none()).then_some((self.current, self.left))
    }

    fn move_on(&mut self, has_room: impl Fn(usize) -> bool) {
        let after = |steps| (self.current + steps) % self.partitions;
        let mut candidates = (1..=self.partitions.min(MAX_CANDIDATES)).map(after);
        self.current = candidates
            .find(|&partition| has_room(partition))
            .unwrap_or(after(1));
        self.left = self.run_records;
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::load::Workload;

    fn batches_of(batch_records: u32) -> Policy {
        Policy::new(&Workload {
            batch_records,
            ..Workload::default()
        })
    }

    #[test]
    fn keyless_records_stay_for_a_batch_and_pass_over_a_stuck_partition() {
        let mut partitioner = Partitioner::new(Keys::None, 3, &batches_of(2), 0, 0);
        let chosen = [(); 8].map(|()| partitioner.next(1, 0, |partition| partition != 1).0);
        assert_eq!(chosen, [0, 0, 2, 2, 0, 0, 2, 2]);
    }

    #[test]
    fn keys_spread_evenly() {
        for keys in [Keys::RoundRobin, Keys::Random] {
            let mut partitioner = Partitioner::new(keys, 10, &batches_of(15), 0, 1);
            let mut counts = [0; 10];
            (0..10_000).for_each(|_| counts[partitioner.next(16, 0, |_| false).0] += 1);
            assert!(
                counts.iter().all(|count| (880..1120).contains(count)),
                "{counts:?}"
            );
        }
    }
}
