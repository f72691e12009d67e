//! Hands out producer ids from the blocks that the image grants this process.

use std::collections::VecDeque;
use std::ops::Range;

use acklog_engine::ProducerId;

use crate::metadata::PRODUCER_IDS_PER_BLOCK;

#[derive(Default)]
pub(super) struct ProducerIds {
    /// At most two: the next is asked for when half a block is left.
    blocks: VecDeque<Range<i64>>,
    latest: Option<ProducerId>,
    has_asked: bool,
}

impl ProducerIds {
    pub fn grant(&mut self, first: ProducerId) {
        if self.latest.replace(first) != Some(first) {
            let block = first.0..first.0 + PRODUCER_IDS_PER_BLOCK;
            self.blocks.push_back(block);
            self.has_asked = false;
        }
    }

    pub fn take(&mut self) -> Option<ProducerId> {
        self.blocks.retain(|block| !block.is_empty());
        self.blocks.front_mut()?.next().map(ProducerId)
    }

    /// The latest block, if it is time to ask for its successor.
    pub fn take_request(&mut self) -> Option<ProducerId> {
        let left: i64 = self.blocks.iter().map(|ids| ids.end - ids.start).sum();
        if self.has_asked || left > PRODUCER_IDS_PER_BLOCK / 2 {
            return None;
        }
        self.has_asked = true;
        self.latest
    }

    pub fn ask_again(&mut self) {
        self.has_asked = false;
    }
}
