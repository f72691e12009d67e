//! The one file that vouches for a log's segments, and the snapshot that a log can restart from.

use std::path::Path;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::epochs::Epochs;
use crate::producers::{Producers, ProducersV1};
use crate::segment::{Folder, Name, Summary};
use crate::small_file::{self, Format, SmallFileError};
use crate::{Fault, Offset};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Checkpoint {
    pub(crate) marks: Marks,
    /// The synced and indexed batches, which end at the recovery point. The last file may go on.
    pub(crate) segments: Vec<Summary>,
    /// Good below the synced mark.
    pub(crate) epochs: Epochs,
    /// As of the recovery point.
    pub(crate) producers: Arc<Producers>,
    /// Where recovery last cut a tail off. The log is suspect for as long as it ends there.
    pub(crate) cut_at: Option<Offset>,
    /// The base offsets of segments in which damage was found.
    pub(crate) damaged: Vec<Offset>,
    /// The log is being emptied: whatever segment files remain are not part of it.
    pub(crate) emptying: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Marks {
    pub(crate) start: Offset,
    /// Recovery scans from here.
    pub(crate) recovery_point: Offset,
    /// A log that ends below this is damaged, not torn.
    pub(crate) synced: Offset,
    pub(crate) high_watermark: Offset,
}

#[derive(Deserialize)]
struct CheckpointV1 {
    marks: Marks,
    segments: Vec<Summary>,
    epochs: Epochs,
    producers: ProducersV1,
    cut_at: Option<Offset>,
    damaged: Vec<Offset>,
    emptying: bool,
}

impl Format for Checkpoint {
    const VERSION: u16 = 2;

    fn upgrade(_version: u16, bytes: &[u8]) -> Option<Self> {
        let old: CheckpointV1 = postcard::from_bytes(bytes).ok()?;
        Some(Self {
            marks: old.marks,
            segments: old.segments,
            epochs: old.epochs,
            producers: Arc::new(old.producers.into()),
            cut_at: old.cut_at,
            damaged: old.damaged,
            emptying: old.emptying,
        })
    }
}

impl Checkpoint {
    pub(crate) fn read(folder: &Folder) -> Result<Option<Self>, SmallFileError> {
        small_file::read(&*folder.disk, &folder.path(Name::Checkpoint))
    }

    /// Also makes the folder's earlier changes of name durable.
    pub(crate) fn write(&self, folder: &Folder) -> Result<(), Fault> {
        let path = folder.path(Name::Checkpoint);
        small_file::write(&*folder.disk, &path, self).map_err(Fault::io(&path))
    }
}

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
