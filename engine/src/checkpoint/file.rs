//! The one file that vouches for a log's segments.

use serde::{Deserialize, Serialize};

use super::compaction::CompactionProgress;
use crate::epochs::Epochs;
use crate::log::journal::Sequence;
use crate::producers::{Producers, ProducersV1};
use crate::segment::{Folder, Keep, Name, ProducerFile, Summary, index};
use crate::small_file::{self, Format, SmallFileError};
use crate::{Fault, Offset, Timestamp};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Checkpoint {
    pub(crate) marks: Marks,
    /// The synced and indexed batches, which end at the recovery point. The last file may go on.
    pub(crate) segments: Vec<Summary>,
    /// Good below the synced mark.
    pub(crate) epochs: Epochs,
    /// As of the recovery point.
    pub(crate) producers: Producers,
    /// Where recovery last cut a tail off. The log is suspect for as long as it ends there.
    pub(crate) cut_at: Option<Offset>,
    /// The base offsets of segments in which damage was found.
    pub(crate) damaged: Vec<Offset>,
    /// The log is being emptied: whatever segment files remain are not part of it.
    pub(crate) emptying: bool,
    /// Those files are to be set aside, and not deleted.
    pub(crate) keeps_emptied_files: Option<Keep>,
    /// This segment takes the place of those in its range once its `.rewrite` file is renamed.
    pub(crate) replacement: Option<Summary>,
    pub(crate) compaction: CompactionProgress,
    /// The journal may have the only durable copy of batches, in its commits from this one on.
    pub(crate) journal_from: Option<Sequence>,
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
    segments: Vec<SummaryV1>,
    epochs: Epochs,
    producers: ProducersV1,
    cut_at: Option<Offset>,
    damaged: Vec<Offset>,
    emptying: bool,
}

#[derive(Deserialize)]
struct SummaryV1 {
    base: Offset,
    end: Offset,
    size: u64,
    max_timestamp: Timestamp,
    created: Timestamp,
    written: Timestamp,
    has_producers: bool,
}

impl From<SummaryV1> for Summary {
    fn from(old: SummaryV1) -> Self {
        Self {
            base: old.base,
            end: old.end,
            size: old.size,
            max_timestamp: old.max_timestamp,
            created: old.created,
            written: old.written,
            producers: match old.has_producers {
                true => ProducerFile::Saved,
                false => ProducerFile::Empty,
            },
            has_gaps: false,
        }
    }
}

impl Format for Checkpoint {
    const VERSION: u16 = 2;

    fn upgrade(_version: u16, bytes: &[u8]) -> Option<Self> {
        let mut old: CheckpointV1 = postcard::from_bytes(bytes).ok()?;
        if !old.damaged.is_empty() {
            // Version 1 left the synced mark below damage, which then passed for a torn tail.
            old.marks.synced = old.marks.synced.max(old.marks.high_watermark);
        }
        Some(Self {
            marks: old.marks,
            segments: old.segments.into_iter().map(Summary::from).collect(),
            epochs: old.epochs,
            producers: old.producers.into(),
            cut_at: old.cut_at,
            damaged: old.damaged,
            emptying: old.emptying,
            ..Self::default()
        })
    }
}

impl Checkpoint {
    pub(crate) fn read(folder: &Folder) -> Result<Option<Self>, SmallFileError> {
        small_file::read(&*folder.disk, &folder.path(Name::Checkpoint))
    }

    /// Stands in for a lost checkpoint: the log starts with its first segment, and was synced at
    /// least as far as any index says.
    pub(crate) fn guess(folder: &Folder, names: &[Name]) -> Self {
        let vouched = names.iter().filter_map(|&name| match name {
            Name::Index(base) => index::vouched_end(folder, base),
            _ => None,
        });
        let first = folder.segments_among(names).first().map(|&(base, _)| base);
        let start = first.unwrap_or_default();
        Self {
            marks: Marks {
                start,
                recovery_point: start,
                synced: vouched.max().unwrap_or(start),
                high_watermark: start,
            },
            // With no segment either, even the offsets are lost.
            cut_at: first.is_none().then_some(start),
            ..Self::default()
        }
    }

    /// Lists the replacement if it took place. Says whether one was under way.
    pub(crate) fn settle_replacement(&mut self, names: &[Name]) -> bool {
        let Some(new) = self.replacement else {
            return false;
        };
        if !names.contains(&Name::Rewrite(new.base)) {
            let first = self.segments.partition_point(|old| old.base < new.base);
            let end = self.segments.partition_point(|old| old.base < new.end);
            self.segments.splice(first..end, [new]);
        }
        true
    }

    /// Also makes the folder's earlier changes of name durable.
    pub(crate) fn write(&self, folder: &Folder) -> Result<(), Fault> {
        let path = folder.path(Name::Checkpoint);
        small_file::write(&*folder.disk, &path, self).map_err(Fault::io(&path))
    }
}
