//! Which partition a record goes to.

use crate::load::Keys;

const ROUND_ROBIN_KEYS: u64 = 10_000;
/// How many partitions a keyless producer considers when it moves on.
const MAX_CANDIDATES: usize = 8;

#[derive(Debug)]
pub(super) struct Partitioner {
    keys: Keys,
    partitions: usize,
    batch_records: usize,
    /// Without keys: the partition in use, and how many more records it gets.
    current: usize,
    left: usize,
    counter: u64,
    random: fastrand::Rng,
}

impl Partitioner {
    pub fn new(
        keys: Keys,
        partitions: usize,
        batch_records: usize,
        producer: usize,
        seed: u64,
    ) -> Self {
        Self {
            keys,
            partitions,
            batch_records,
            current: producer % partitions,
            left: batch_records,
            counter: 0,
            random: fastrand::Rng::with_seed(seed),
        }
    }

    /// Returns the partition and the key of the next record, and how many records in a row, up to
    /// `wanted`, get that answer. Without keys, partitions that are not `eager` are passed over.
    #[inline]
    pub fn next(&mut self, wanted: usize, eager: impl Fn(usize) -> bool) -> (usize, u64, usize) {
        let key = match self.keys {
            Keys::None => {
                if self.left == 0 {
                    self.move_on(eager);
                }
                let count = wanted.min(self.left);
                self.left -= count;
                return (self.current, 0, count);
            }
            Keys::RoundRobin => {
                self.counter = (self.counter + 1) % ROUND_ROBIN_KEYS;
                self.counter
            }
            Keys::Random => self.random.u64(..),
        };
        let hash = murmur2(key.to_be_bytes()) & 0x7fff_ffff;
        ((hash % self.partitions as u32) as usize, key, 1)
    }

    /// Without keys: the partition of the next records, and how many they are.
    pub fn run_ahead(&self) -> Option<(usize, usize)> {
        (self.keys == Keys::None).then_some((self.current, self.left))
    }

    fn move_on(&mut self, eager: impl Fn(usize) -> bool) {
        let after = |steps| (self.current + steps) % self.partitions;
        let mut candidates = (1..=self.partitions.min(MAX_CANDIDATES)).map(after);
        self.current = candidates
            .find(|&partition| eager(partition))
            .unwrap_or(after(1));
        self.left = self.batch_records;
    }
}

/// The hash of Kafka's default partitioner.
fn murmur2(key: [u8; 8]) -> u32 {
    const SEED: u32 = 0x9747_b28c;
    const M: u32 = 0x5bd1_e995;
    let mut hash = SEED ^ key.len() as u32;
    for &word in key.as_chunks().0 {
        let mixed = u32::from_le_bytes(word).wrapping_mul(M);
        hash = hash.wrapping_mul(M) ^ (mixed ^ (mixed >> 24)).wrapping_mul(M);
    }
    hash = (hash ^ (hash >> 13)).wrapping_mul(M);
    hash ^ (hash >> 15)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keyless_records_stay_for_a_batch_and_pass_over_a_stuck_partition() {
        let mut partitioner = Partitioner::new(Keys::None, 3, 2, 0, 0);
        let chosen = [(); 8].map(|()| partitioner.next(1, |partition| partition != 1).0);
        assert_eq!(chosen, [0, 0, 2, 2, 0, 0, 2, 2]);
    }

    #[test]
    fn keys_spread_evenly() {
        for keys in [Keys::RoundRobin, Keys::Random] {
            let mut partitioner = Partitioner::new(keys, 10, 16, 0, 1);
            let mut counts = [0; 10];
            (0..10_000).for_each(|_| counts[partitioner.next(16, |_| false).0] += 1);
            assert!(
                counts.iter().all(|count| (880..1120).contains(count)),
                "{counts:?}"
            );
        }
    }
}
