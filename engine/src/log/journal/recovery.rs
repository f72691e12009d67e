//! What opening a log does about the journal.

use super::commit::Sequence;
use super::contents::{Contents, Replay};
use super::writer::Journal;
use crate::disk::parent;
use crate::segment::Folder;
use crate::{Fault, Offset};

/// Writes the log's entries back, if its checkpoint has it use the journal `from` some commit on.
/// A log that is opened on its own, without a `journal`, reads the one beside its folder.
pub(crate) fn recover(
    journal: Option<&Journal>,
    folder: &Folder,
    from: Option<Sequence>,
    recovery_point: Offset,
    lost_checkpoint: bool,
) -> Result<Replay, Fault> {
    let recover = |contents: &Contents| match from {
        Some(from) => contents.replay(folder, from, recovery_point),
        // Nothing says any more whether a truncation has voided its entries.
        None => Ok(Replay {
            end: contents.describe(&folder.name(), Sequence::default()).end,
            is_incomplete: false,
        }),
    };
    match journal {
        _ if from.is_none() && !lost_checkpoint => Ok(Replay::default()),
        Some(journal) => recover(&journal.recovered()),
        None => {
            let dir = std::path::absolute(&folder.dir).map_err(Fault::io(&folder.dir))?;
            recover(&Contents::read(&*folder.disk, parent(&dir))?)
        }
    }
}
