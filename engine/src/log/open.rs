//! Opening a log under a lock, so that it has one writer.

use std::io;
use std::path::Path;
use std::sync::Arc;

use super::recover::Recovery;
use super::state::Log;
use crate::disk::{Disk, parent};
use crate::segment::Folder;
use crate::{DataDir, Fault, LogConfig, Now, OpenError};

impl Log {
    /// **Blocks.** Opens the log in `dir`, creating it if need be. All that it then holds is synced.
    ///
    /// The folder stays locked until the log is dropped. It fails with [`OpenError::Locked`] if
    /// another `Log` or a broker has it, in any process. After a clean stop it reads only the
    /// checkpoint, and writes nothing.
    pub fn open(
        disk: Arc<dyn Disk>,
        dir: &Path,
        config: LogConfig,
        now: Now,
    ) -> Result<(Self, Recovery), OpenError> {
        let mut locks = Vec::new();
        let above = match dir.file_name() {
            Some(_) => parent(dir).to_owned(),
            None => dir.join(".."),
        };
        if DataDir::exists(&*disk, &above) {
            locks.push(disk.lock_shared(&above).map_err(refused(&above))?);
        }
        if disk.list(dir).is_err() {
            disk.create_dir(dir).map_err(Fault::io(dir))?;
        }
        locks.push(disk.lock(dir).map_err(refused(dir))?);
        let (mut log, recovery) =
            Self::open_locked(Folder::new(disk, dir), config, Arc::default(), None, now)?;
        log.locks = locks;
        Ok((log, recovery))
    }

    /// **Blocks.** Like [`open`](Self::open), for the owner of many logs. One lock covers the whole
    /// of `data_dir`, so that an idle log keeps no file open. The owner opens each folder once, and
    /// keeps `data_dir` for as long as its logs. They share a journal, a cleaner and a limit on
    /// producers.
    pub fn open_in(
        data_dir: &DataDir,
        dir: &Path,
        config: LogConfig,
        now: Now,
    ) -> Result<(Self, Recovery), OpenError> {
        data_dir.lock_logs().map_err(refused(data_dir.path()))?;
        let folder = Folder::new(data_dir.disk().clone(), dir);
        Self::open_locked(
            folder,
            config,
            data_dir.limits().clone(),
            Some(data_dir.journal()?),
            now,
        )
    }
}

fn refused(path: &Path) -> impl FnOnce(io::Error) -> OpenError {
    move |error| match error.kind() {
        io::ErrorKind::WouldBlock => OpenError::Locked { path: path.into() },
        _ => Fault::io(path)(error).into(),
    }
}
