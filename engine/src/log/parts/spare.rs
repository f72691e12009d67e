//! Making the file that the next segment will be, anew or from an expired one.

use super::recycler::Recycled;
use super::segment_file::{Goal, SegmentFile};
use crate::Fault;
use crate::segment::{Folder, Name};

/// A `durable` spare lets the first sync after the roll be like any other.
pub fn make_spare(
    folder: &Folder,
    number: u64,
    goal: Goal,
    stride: u64,
    durable: bool,
) -> Result<SegmentFile, Fault> {
    let path = folder.path(Name::Spare(number));
    let file = folder.create(Name::Spare(number))?;
    let mut spare =
        SegmentFile::new(number, file, 0, goal.mapped.clone()).map_err(Fault::io(&path))?;
    let mut extension = spare.extension(0, goal);
    extension.run().map_err(Fault::io(&path))?;
    spare.extend(extension);
    spare.extend_at = stride;
    if durable {
        spare.file.sync().map_err(Fault::io(&path))?;
        folder.sync()?;
        spare.name_is_durable = true;
    }
    Ok(spare)
}

pub fn reuse_as_spare(
    folder: &Folder,
    number: u64,
    Recycled { base, file, table }: Recycled,
    durable: bool,
) -> Result<SegmentFile, Fault> {
    folder.rename(Name::Expired(base), Name::Spare(number))?;
    let mut spare = SegmentFile::reused(number, file, table).map_err(Fault::io(&folder.dir))?;
    if durable {
        folder.sync()?;
        spare.name_is_durable = true;
    }
    Ok(spare)
}
