//! Record values: an identity, then bytes that follow from it.

use super::schedule::Nanos;
use super::workload::{MIN_RECORD_BYTES, Workload};

const STAMP_BYTES: usize = MIN_RECORD_BYTES as usize;
/// Small enough to stay in the processor's cache.
const MIN_POOL_BYTES: usize = 64 << 10;

/// The start of every value, big-endian in this order.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Stamp {
    /// Drawn at random, to tell the run's records from anybody else's.
    pub run: u32,
    /// The partition and the producer, as numbered by `Layout::stream`.
    pub stream: u32,
    pub sequence: u64,
    pub due: Nanos,
}

impl Stamp {
    #[inline]
    pub fn read(value: &[u8]) -> Option<Self> {
        let (run, rest) = value.split_first_chunk()?;
        let (stream, rest) = rest.split_first_chunk()?;
        let (sequence, rest) = rest.split_first_chunk()?;
        Some(Self {
            run: u32::from_be_bytes(*run),
            stream: u32::from_be_bytes(*stream),
            sequence: u64::from_be_bytes(*sequence),
            due: u64::from_be_bytes(*rest.first_chunk()?),
        })
    }
}

/// Values to take in turn. Unless the workload limits them, there are enough that none repeats
/// within a batch, where a codec would notice.
#[derive(Clone, Debug)]
pub(super) struct Payloads {
    pool: Vec<u8>,
    size: usize,
    /// One less than the number of values, which is a power of two.
    mask: usize,
}

impl Payloads {
    pub fn new(workload: &Workload) -> Self {
        let size = workload.record_bytes as usize;
        let bytes = MIN_POOL_BYTES.max(workload.batch_bytes as usize);
        let count = match workload.payloads {
            0 => bytes.div_ceil(size),
            count => count as usize,
        };
        let count = count.next_power_of_two();
        let random_bytes = (size - STAMP_BYTES) * usize::from(workload.random_percent) / 100;
        let mut random = fastrand::Rng::with_seed(workload.seed);
        let mut pool = vec![0; count * size];
        for value in pool.chunks_exact_mut(size) {
            random.fill(&mut value[STAMP_BYTES..][..random_bytes]);
        }
        let mask = count - 1;
        Self { pool, size, mask }
    }

    /// The value of the record with this stamp.
    #[inline]
    pub fn stamped(&mut self, stamp: Stamp) -> &[u8] {
        let start = self.start(stamp);
        let value = &mut self.pool[start..][..self.size];
        value[..4].copy_from_slice(&stamp.run.to_be_bytes());
        value[4..8].copy_from_slice(&stamp.stream.to_be_bytes());
        value[8..16].copy_from_slice(&stamp.sequence.to_be_bytes());
        value[16..STAMP_BYTES].copy_from_slice(&stamp.due.to_be_bytes());
        value
    }

    /// Whether a value that begins with this stamp goes on as it was sent.
    #[inline]
    pub fn is_intact(&self, stamp: Stamp, value: &[u8]) -> bool {
        value[STAMP_BYTES..] == self.pool[self.start(stamp)..][STAMP_BYTES..self.size]
    }

    #[inline]
    fn start(&self, stamp: Stamp) -> usize {
        ((stamp.sequence as usize).wrapping_add(stamp.stream as usize) & self.mask) * self.size
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_value_carries_its_stamp_and_a_changed_byte_shows() {
        let mut payloads = Payloads::new(&Workload {
            random_percent: 25,
            ..Workload::default()
        });
        let stamp = Stamp {
            run: 1,
            stream: 2,
            sequence: 3 << 40,
            due: 4 << 40,
        };
        let mut value = payloads.stamped(stamp).to_vec();
        assert_eq!((value.len(), Stamp::read(&value)), (1024, Some(stamp)));
        assert!(value[STAMP_BYTES + 250..].iter().all(|&byte| byte == 0));
        assert!(payloads.is_intact(stamp, &value));
        assert!(!payloads.is_intact(stamp, &value[..1023]));
        value[100] ^= 1;
        assert!(!payloads.is_intact(stamp, &value));
        assert_eq!(Stamp::read(&value[..STAMP_BYTES - 1]), None);
    }
}
