//! Small files that are replaced whole, atomically, and that prove themselves intact.
//!
//! Layout, big-endian: the magic `ACKL`, a CRC-32C of all that follows it, a `u16` format version
//! chosen by the caller, then the value in postcard encoding.

use std::io;
use std::path::{Path, PathBuf};

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::batch::crc32c;
use crate::disk::{Disk, if_present, parent};

const MAGIC: &[u8; 4] = b"ACKL";
/// Added to a file's name while its replacement is being written.
pub(crate) const TEMPORARY_SUFFIX: &str = ".tmp";

/// Why a small file could not be read.
#[derive(Debug, thiserror::Error)]
pub enum SmallFileError {
    #[error("cannot read {}: {error}", path.display())]
    Io { path: PathBuf, error: io::Error },
    #[error("{} is damaged: it does not match its checksum", path.display())]
    Damaged { path: PathBuf },
    #[error(
        "{} has format version {found}, and this release reads {expected}; \
         run the release that wrote it",
        path.display()
    )]
    Version {
        path: PathBuf,
        found: u16,
        expected: u16,
    },
}

/// Replaces the file durably. After a crash it holds the old value or the new one.
pub fn write<T: Serialize>(
    disk: &dyn Disk,
    path: &Path,
    version: u16,
    value: &T,
) -> io::Result<()> {
    let mut temporary = path.as_os_str().to_owned();
    temporary.push(TEMPORARY_SUFFIX);
    let temporary = PathBuf::from(temporary);
    let file = disk.create(&temporary)?;
    file.write_at(0, &encode(version, value))?;
    file.sync()?;
    disk.rename(&temporary, path)?;
    disk.sync_dir(parent(path))
}

/// `None` if there is no such file.
pub fn read<T: DeserializeOwned>(
    disk: &dyn Disk,
    path: &Path,
    version: u16,
) -> Result<Option<T>, SmallFileError> {
    match disk.read(path) {
        Ok(bytes) => decode(&bytes, path, version).map(Some),
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        Err(error) => Err(SmallFileError::Io {
            path: path.to_owned(),
            error,
        }),
    }
}

/// Removes the file durably, if it exists.
pub fn remove(disk: &dyn Disk, path: &Path) -> io::Result<()> {
    if_present(disk.remove_file(path))?;
    disk.sync_dir(parent(path))
}

pub(crate) fn encode<T: Serialize>(version: u16, value: &T) -> Vec<u8> {
    let header = [&MAGIC[..], &[0; 4], &version.to_be_bytes()].concat();
    let mut bytes = postcard::to_extend(value, header).expect("the value has a postcard encoding");
    let crc = crc32c(&bytes[8..]);
    bytes[4..8].copy_from_slice(&crc.to_be_bytes());
    bytes
}

pub(crate) fn decode<T: DeserializeOwned>(
    bytes: &[u8],
    path: &Path,
    expected: u16,
) -> Result<T, SmallFileError> {
    let damaged = || SmallFileError::Damaged {
        path: path.to_owned(),
    };
    let (found, value) = bytes
        .strip_prefix(MAGIC)
        .and_then(<[u8]>::split_first_chunk)
        .filter(|(crc, rest)| u32::from_be_bytes(**crc) == crc32c(rest))
        .and_then(|(_, rest)| rest.split_first_chunk())
        .ok_or_else(damaged)?;
    match u16::from_be_bytes(*found) {
        found if found == expected => postcard::from_bytes(value).map_err(|_| damaged()),
        found => Err(SmallFileError::Version {
            path: path.to_owned(),
            found,
            expected,
        }),
    }
}
