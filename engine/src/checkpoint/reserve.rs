//! The reserve file: one block in which a log can record its start when the disk is full. A full
//! XFS refuses even a rename, but still lets an allocated block be overwritten.
//!
//! It is all zeros until then. The start comes first, as a small file short enough to be written
//! atomically. The snapshot at that start follows, if it fits.

use std::io::ErrorKind;
use std::path::Path;

use serde::{Deserialize, Serialize};

use super::snapshot::Snapshot;
use crate::disk::is_full;
use crate::segment::{Folder, Name};
use crate::small_file::{self, Format};
use crate::{Fault, Offset};

const FILE_BYTES: usize = 4096;
/// Of an encoded [`Start`].
const START_BYTES: usize = 22;

#[derive(Serialize, Deserialize)]
struct Start {
    #[serde(with = "postcard::fixint::be")]
    offset: i64,
    #[serde(with = "postcard::fixint::be")]
    snapshot_bytes: u32,
}

impl Format for Start {
    const VERSION: u16 = 1;
}

/// It is not synced: a log that finds it missing or short makes it again.
pub(crate) fn create(folder: &Folder) -> Result<(), Fault> {
    let (file, path) = (folder.create(Name::Reserve)?, folder.path(Name::Reserve));
    file.write_at(0, &[0; FILE_BYTES]).map_err(Fault::io(&path))
}

/// Durably records that the log starts at `start`.
pub(crate) fn save(
    folder: &Folder,
    start: Offset,
    snapshot: Option<&Snapshot>,
) -> Result<(), Fault> {
    let path = folder.path(Name::Reserve);
    let file = match folder.disk.open(&path) {
        Err(error) if error.kind() == ErrorKind::NotFound => folder.create(Name::Reserve)?,
        other => other.map_err(Fault::io(&path))?,
    };
    let snapshot = snapshot.map(Snapshot::encode).unwrap_or_default();
    match file.write_at(START_BYTES as u64, &snapshot) {
        Err(error) if is_full(&error) => {}
        other => other.map_err(Fault::io(&path))?,
    }
    let bytes = small_file::encode(&Start {
        offset: start.0,
        snapshot_bytes: snapshot.len() as u32,
    });
    (file.write_at(0, &bytes).and_then(|()| file.sync())).map_err(Fault::io(&path))?;
    folder.sync()
}

/// The highest start that a marker or the reserve records, with what is known of the records
/// before it. Also says whether the reserve is there.
pub(crate) fn recorded_start(
    folder: &Folder,
    names: &[Name],
) -> Result<(Option<Snapshot>, bool), Fault> {
    let read = |name| match names.contains(&name) {
        true => folder
            .disk
            .read(&folder.path(name))
            .map_err(Fault::io(&folder.path(name))),
        false => Ok(Vec::new()),
    };
    let snapshot_at = |start, bytes: &[u8]| {
        let snapshot = Snapshot::decode(bytes).ok().filter(|it| it.start == start);
        snapshot.unwrap_or(Snapshot::blank(start))
    };
    let reserve = read(Name::Reserve)?;
    let mut found = reserve
        .split_at_checked(START_BYTES)
        .and_then(|(start, rest)| {
            let start: Start = small_file::decode(start, Path::new("")).ok()?;
            let snapshot = rest.get(..start.snapshot_bytes as usize);
            Some(snapshot_at(
                Offset(start.offset),
                snapshot.unwrap_or_default(),
            ))
        });
    let is_there = found.is_some() || reserve.len() >= FILE_BYTES;
    let markers = names.iter().filter_map(|name| match name {
        Name::Start(start) => Some(*start),
        _ => None,
    });
    if let Some(start) = markers
        .max()
        .filter(|&at| found.as_ref().is_none_or(|it| it.start < at))
    {
        found = Some(snapshot_at(start, &read(Name::StartSnapshot(start))?));
    }
    Ok((found, is_there))
}
