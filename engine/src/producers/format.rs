//! The versions of stored producer state. Version 2 is [`Producers`] as it is declared.

use serde::{Deserialize, Serialize};

use super::state::{History, Producers, Stored};
use crate::small_file::Format;
use crate::{Offset, ProducerId, Timestamp};

impl Format for Producers {
    const VERSION: u16 = 2;

    fn upgrade(_version: u16, bytes: &[u8]) -> Option<Self> {
        postcard::from_bytes::<ProducersV1>(bytes)
            .ok()
            .map(Self::from)
    }
}

#[derive(Serialize, Deserialize)]
pub(crate) struct ProducersV1 {
    known: Vec<(ProducerId, HistoryV1)>,
    /// Its reader lets an unknown producer begin at any sequence only up to this id.
    forgotten: Option<ProducerId>,
}

#[derive(Serialize, Deserialize)]
struct HistoryV1 {
    batches: Vec<BatchV1>,
    overflowed: bool,
    heard: Timestamp,
}

#[derive(Serialize, Deserialize)]
struct BatchV1 {
    first: Offset,
    timestamp: Timestamp,
    records: i32,
    base_sequence: i32,
    epoch: i16,
}

impl From<ProducersV1> for Producers {
    fn from(old: ProducersV1) -> Self {
        let batch = |old: BatchV1| Stored {
            first: old.first,
            timestamp: old.timestamp,
            records: old.records,
            base_sequence: old.base_sequence,
            epoch: old.epoch,
        };
        let history = |old: HistoryV1| History {
            batches: old.batches.into_iter().map(batch).collect(),
            overflowed: old.overflowed,
            heard: old.heard,
            last_marker: None,
            last_commit: None,
        };
        let known = old.known.into_iter().map(|(id, old)| (id, history(old)));
        Self {
            known: known.collect(),
            ..Self::default()
        }
    }
}

impl From<&Producers> for ProducersV1 {
    fn from(new: &Producers) -> Self {
        let batch = |new: &Stored| BatchV1 {
            first: new.first,
            timestamp: new.timestamp,
            records: new.records,
            base_sequence: new.base_sequence,
            epoch: new.epoch,
        };
        let history = |new: &History| HistoryV1 {
            batches: new.batches.iter().map(batch).collect(),
            overflowed: new.overflowed,
            heard: new.heard,
        };
        Self {
            known: new
                .known
                .iter()
                .map(|(id, new)| (id, history(new)))
                .collect(),
            forgotten: Some(ProducerId(i64::MAX)),
        }
    }
}
