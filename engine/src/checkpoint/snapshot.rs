//! The snapshot that a log can restart from.

use std::path::Path;

use serde::{Deserialize, Serialize};

use crate::Offset;
use crate::epochs::Epochs;
use crate::producers::{Producers, ProducersV1};
use crate::small_file::{self, Format, SmallFileError};

/// What a log knows of the records before its start: their last leader epoch, and the state of
/// their producers. A replica that has fallen behind that start is rebuilt from it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Snapshot {
    pub(crate) start: Offset,
    pub(crate) epochs: Epochs,
    pub(crate) producers: Producers,
}

#[derive(Serialize, Deserialize)]
struct SnapshotV1 {
    start: Offset,
    epochs: Epochs,
    producers: ProducersV1,
}

impl Format for Snapshot {
    const VERSION: u16 = 2;

    fn upgrade(_version: u16, bytes: &[u8]) -> Option<Self> {
        let old: SnapshotV1 = postcard::from_bytes(bytes).ok()?;
        Some(Self {
            start: old.start,
            epochs: old.epochs,
            producers: old.producers.into(),
        })
    }
}

impl Snapshot {
    /// For a log that starts at `start` and knows nothing of what came before.
    pub fn blank(start: Offset) -> Self {
        Self {
            start,
            ..Self::default()
        }
    }

    pub fn start(&self) -> Offset {
        self.start
    }

    /// Versioned and checksummed.
    pub fn encode(&self) -> Vec<u8> {
        small_file::encode(self)
    }

    /// Version 1 with no header, which is all that a broker at feature level 1 reads.
    pub fn encode_v1(&self) -> Vec<u8> {
        let old = SnapshotV1 {
            start: self.start,
            epochs: self.epochs.clone(),
            producers: (&self.producers).into(),
        };
        postcard::to_stdvec(&old).expect("a vector takes any snapshot")
    }

    /// Reads every version, with or without a header. A header's first byte would be a negative
    /// start, so the two cannot be confused.
    pub fn decode(bytes: &[u8]) -> Result<Self, SmallFileError> {
        let path = Path::new("the log snapshot");
        if small_file::has_header(bytes) {
            return small_file::decode(bytes, path);
        }
        let bare = Self::upgrade(1, bytes).filter(|snapshot| snapshot.start >= Offset(0));
        bare.ok_or_else(|| SmallFileError::Damaged { path: path.into() })
    }
}
