//! Small files that are replaced whole, atomically, and that prove themselves intact.
//!
//! Layout, big-endian: the magic `ACKL`, a CRC-32C of all that follows it, the `u16` version of
//! the value's [`Format`], then the value in postcard encoding.

use std::io;
use std::path::{Path, PathBuf};

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::batch::crc32c;
use crate::disk::{Disk, if_present, parent};

const MAGIC: &[u8; 4] = b"ACKL";
/// Added to a file's name while its replacement is being written.
pub(crate) const TEMPORARY_SUFFIX: &str = ".tmp";

/// A value that is stored or sent under a version of its own.
///
/// Postcard is positional, so any change to the fields of a released version needs the next
/// version, and a frozen copy of the old fields for [`upgrade`](Self::upgrade) to read.
pub trait Format: Serialize + DeserializeOwned {
    /// The version that is written. Versions count from 1.
    const VERSION: u16;

    /// Reads the postcard encoding of an earlier version. `None` if the bytes are not one.
    fn upgrade(_version: u16, _bytes: &[u8]) -> Option<Self> {
        None
    }
}

/// Why a small file could not be read.
#[derive(Debug, thiserror::Error)]
pub enum SmallFileError {
    #[error("cannot read {}: {error}", path.display())]
    Io { path: PathBuf, error: io::Error },
    #[error("{} is damaged: it does not match its checksum", path.display())]
    Damaged { path: PathBuf },
    #[error(
        "{} has format version {found}, and this release reads up to {expected}; \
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
pub fn write<T: Format>(disk: &dyn Disk, path: &Path, value: &T) -> io::Result<()> {
    let mut temporary = path.as_os_str().to_owned();
    temporary.push(TEMPORARY_SUFFIX);
    let temporary = PathBuf::from(temporary);
    let file = disk.create(&temporary)?;
    file.write_at(0, &encode(value))?;
    file.sync()?;
    disk.rename(&temporary, path)?;
    disk.sync_dir(parent(path))
}

/// `None` if there is no such file.
pub fn read<T: Format>(disk: &dyn Disk, path: &Path) -> Result<Option<T>, SmallFileError> {
    match disk.read(path) {
        Ok(bytes) => decode(&bytes, path).map(Some),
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

pub(crate) fn encode<T: Format>(value: &T) -> Vec<u8> {
    let header = [&MAGIC[..], &[0; 4], &T::VERSION.to_be_bytes()].concat();
    let mut bytes = postcard::to_extend(value, header).expect("the value has a postcard encoding");
    let crc = crc32c(&bytes[8..]);
    bytes[4..8].copy_from_slice(&crc.to_be_bytes());
    bytes
}

pub(crate) fn decode<T: Format>(bytes: &[u8], path: &Path) -> Result<T, SmallFileError> {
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
        found if found == T::VERSION => postcard::from_bytes(value).map_err(|_| damaged()),
        found if (1..T::VERSION).contains(&found) => T::upgrade(found, value).ok_or_else(damaged),
        found => Err(SmallFileError::Version {
            path: path.to_owned(),
            found,
            expected: T::VERSION,
        }),
    }
}

/// Whether the bytes begin as a small file does.
pub(crate) fn has_header(bytes: &[u8]) -> bool {
    bytes.starts_with(MAGIC)
}

#[cfg(test)]
mod tests {
    use serde::Deserialize;

    use super::*;

    #[derive(Debug, Serialize, Deserialize)]
    struct Old(u8);

    #[derive(Debug, PartialEq, Serialize, Deserialize)]
    struct New(u8, bool);

    impl Format for Old {
        const VERSION: u16 = 1;
    }

    impl Format for New {
        const VERSION: u16 = 2;

        fn upgrade(_: u16, bytes: &[u8]) -> Option<Self> {
            let Old(number) = postcard::from_bytes(bytes).ok()?;
            Some(Self(number, false))
        }
    }

    #[test]
    fn an_earlier_version_is_upgraded_and_a_later_one_refused() {
        let path = Path::new("file");
        assert_eq!(
            decode::<New>(&encode(&Old(7)), path).unwrap(),
            New(7, false)
        );
        assert!(matches!(
            decode::<Old>(&encode(&New(7, true)), path),
            Err(SmallFileError::Version {
                found: 2,
                expected: 1,
                ..
            })
        ));
    }
}
