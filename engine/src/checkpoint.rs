//! The one file that vouches for a log's segments, and the snapshot that a log can restart from.

use std::path::Path;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::epochs::Epochs;
use crate::producers::Producers;
use crate::segment::{FORMAT_VERSION, Folder, Name, Summary};
use crate::small_file::{self, SmallFileError};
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

impl Checkpoint {
    pub(crate) fn read(folder: &Folder) -> Result<Option<Self>, SmallFileError> {
        small_file::read(
            &*folder.disk,
            &folder.path(Name::Checkpoint),
            FORMAT_VERSION,
        )
    }

    /// Also makes the folder's earlier changes of name durable.
    pub(crate) fn write(&self, folder: &Folder) -> Result<(), Fault> {
        let path = folder.path(Name::Checkpoint);
        small_file::write(&*folder.disk, &path, FORMAT_VERSION, self).map_err(Fault::io(&path))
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

impl Snapshot {
    /// For a log that starts at `start` and knows nothing of what came before.
    pub fn blank(start: Offset) -> Self {
        let mut blank = Self {
            start,
            ..Self::default()
        };
        if start > Offset(0) {
            blank.producers.forget_strangers();
        }
        blank
    }

    pub fn start(&self) -> Offset {
        self.start
    }

    /// Versioned and checksummed.
    pub fn encode(&self) -> Vec<u8> {
        small_file::encode(FORMAT_VERSION, self)
    }

    pub fn decode(bytes: &[u8]) -> Result<Self, SmallFileError> {
        small_file::decode(bytes, Path::new("the log snapshot"), FORMAT_VERSION)
    }
}
