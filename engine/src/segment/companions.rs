//! The files beside a sealed segment, which can be rebuilt from the log.

use super::folder::{Folder, Name};
use super::index;
use super::summary::{IndexEntry, ProducerFile, Summary};
use crate::producers::Producers;
use crate::{Fault, small_file};

pub(crate) fn write_companions(
    folder: &Folder,
    summary: &Summary,
    marks: &[IndexEntry],
    producers_at_base: Option<&Producers>,
) -> Result<(), Fault> {
    index::write(folder, summary, marks)?;
    match (producers_at_base, summary.producers) {
        (Some(producers), ProducerFile::Saved) => folder.write_rebuildable(
            Name::Producers(summary.base),
            &small_file::encode(&producers.without_aborted()),
        ),
        _ => Ok(()),
    }
}

/// The producer state at a sealed segment's base, unless it was not saved or its file is lost.
pub(crate) fn read_producers(folder: &Folder, summary: &Summary) -> Option<Producers> {
    match summary.producers {
        ProducerFile::Empty => Some(Producers::default()),
        ProducerFile::Saved => {
            small_file::read(&*folder.disk, &folder.path(Name::Producers(summary.base))).ok()?
        }
        ProducerFile::Skipped => None,
    }
}
