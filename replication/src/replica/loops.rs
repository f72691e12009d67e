//! Which of a broker's event loops owns a partition.
//!
//! Any broker can work that out for any other from the metadata, and nothing about it is stored.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::metadata::BrokerId;

/// Leaders are assigned round-robin, so in the usual cluster a broker leads every third partition.
const USUAL_BROKERS: u64 = 3;

/// One of a broker's event loops.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct LoopId(pub u16);

/// The other end of a link: one event loop of another broker.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct PeerLoop {
    pub broker: BrokerId,
    pub event_loop: LoopId,
}

impl LoopId {
    /// Holds the broker's membership and the internal topics.
    pub const FIRST: Self = Self(0);
}

/// Assigns a topic's partitions to loops round-robin. Leaders are assigned round-robin too, so one
/// loop is skipped whenever the two cycles line up: otherwise a broker would lead on only some loops.
/// Brokers rely on each other's result, so a change here needs a new version of the wire format.
pub(super) fn spread(topic: &str, index: i32, loops: u16) -> LoopId {
    let hash = |hash: u32, byte: u8| hash.wrapping_mul(31).wrapping_add(byte.into());
    let first = u64::from(topic.bytes().fold(0, hash));
    let (index, loops) = (u64::from(index.unsigned_abs()), u64::from(loops));
    let round = match loops % USUAL_BROKERS {
        0 => loops,
        _ => loops * USUAL_BROKERS,
    };
    LoopId(((first + index + index / round) % loops) as u16)
}

/// The first loop, which every broker has.
impl From<BrokerId> for PeerLoop {
    fn from(broker: BrokerId) -> Self {
        let event_loop = LoopId::FIRST;
        Self { broker, event_loop }
    }
}

impl fmt::Display for LoopId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// How many more partitions the fullest loop has than the emptiest.
    fn imbalance(indexes: impl Iterator<Item = i32>, loops: u16) -> usize {
        let mut counts = vec![0; loops.into()];
        for index in indexes {
            counts[usize::from(spread("orders", index, loops).0)] += 1;
        }
        counts.iter().max().unwrap() - counts.iter().min().unwrap()
    }

    #[test]
    fn a_topic_and_what_one_of_three_brokers_leads_of_it_both_spread_evenly() {
        for loops in 1..=16 {
            for partitions in 1..200 {
                assert!(imbalance(0..partitions, loops) <= 1);
                for first in 0..3 {
                    let led = (first..partitions).step_by(3);
                    assert!(imbalance(led, loops) <= 2, "{partitions} on {loops} loops");
                }
            }
        }
    }

    #[test]
    fn a_large_topic_has_leaders_on_every_loop_whatever_the_number_of_brokers() {
        for (loops, brokers) in [(2, 2), (4, 4), (8, 4), (6, 6), (5, 5)] {
            let led = (0..1_200).step_by(brokers);
            let fair_share = led.len() / usize::from(loops);
            assert!(imbalance(led, loops) < fair_share, "{loops}, {brokers}");
        }
    }
}
