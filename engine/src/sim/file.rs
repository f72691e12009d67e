//! An open simulated file, which serves as its own mapping.

use std::io::{self, ErrorKind};
use std::ops::Range;
use std::os::fd::BorrowedFd;
use std::sync::{Arc, Mutex};

use bytes::Bytes;

use super::content::Content;
use super::state::{State, injected, lock};
use crate::disk::{DiskFile, Mapping};

#[derive(Clone, Debug)]
pub(super) struct MemFile {
    disk: Arc<Mutex<State>>,
    content: Arc<Mutex<Content>>,
    boot: u64,
}

impl MemFile {
    pub(super) fn new(disk: Arc<Mutex<State>>, content: Arc<Mutex<Content>>) -> Self {
        let boot = lock(&disk).boot;
        Self {
            disk,
            content,
            boot,
        }
    }

    /// Runs a change that leaves the file at least `size` bytes long.
    fn change(&self, size: u64, change: impl FnOnce(&mut Content)) -> io::Result<()> {
        let mut state = lock(&self.disk);
        self.step(&mut state)?;
        let mut content = lock(&self.content);
        if state.full && size > content.bytes().len() as u64 {
            return Err(ErrorKind::StorageFull.into());
        }
        change(&mut content);
        Ok(())
    }

    fn step(&self, state: &mut State) -> io::Result<()> {
        if state.boot != self.boot {
            return Err(injected());
        }
        state.step()
    }
}

impl DiskFile for MemFile {
    fn size(&self) -> io::Result<u64> {
        Ok(lock(&self.content).bytes().len() as u64)
    }

    fn read_at(&self, position: u64, buffer: &mut [u8]) -> io::Result<()> {
        let content = lock(&self.content);
        let range = position as usize..position as usize + buffer.len();
        if content
            .unreadable_from
            .is_some_and(|bad| range.end as u64 > bad)
        {
            return Err(injected());
        }
        buffer.copy_from_slice(content.bytes().get(range).ok_or(ErrorKind::UnexpectedEof)?);
        Ok(())
    }

    fn write_at(&self, position: u64, bytes: &[u8]) -> io::Result<()> {
        let end = position + bytes.len() as u64;
        self.change(end, |content| content.write(position as usize, bytes))
    }

    fn set_size(&self, size: u64) -> io::Result<()> {
        self.change(size, |content| content.resize(size as usize))
    }

    fn allocate(&self, range: Range<u64>) -> io::Result<()> {
        self.change(range.end, |content| {
            content.resize(content.bytes().len().max(range.end as usize));
        })
    }

    fn sync(&self) -> io::Result<()> {
        let mut state = lock(&self.disk);
        if state.boot != self.boot {
            return Err(injected());
        }
        let fails_alone = state.failing_step == Some(state.steps) || state.failing_syncs > 0;
        let outcome = state.step();
        if fails_alone {
            state.failing_syncs = state.failing_syncs.saturating_sub(1);
            lock(&self.content).fail_sync();
            return Err(injected());
        }
        outcome.map(|()| lock(&self.content).sync())
    }

    fn write_back(&self, _range: Range<u64>) -> io::Result<()> {
        // It takes the failure that was in store for the sync, as on Linux.
        let failing = lock(&self.disk).failing_syncs > 0;
        if failing { self.sync() } else { Ok(()) }
    }

    fn evict(&self, range: Range<u64>) -> io::Result<()> {
        lock(&self.content).evict(range.start as usize..range.end as usize);
        Ok(())
    }

    fn map(&self, range: Range<u64>) -> io::Result<Arc<dyn Mapping>> {
        let file = self.clone();
        Ok(Arc::new(MemMapping { file, range }))
    }

    fn writes_in_place(&self) -> bool {
        true
    }

    /// Its mappings lend copies.
    fn is_reusable(&self) -> bool {
        true
    }

    fn descriptor(&self) -> Option<BorrowedFd<'_>> {
        None
    }
}

#[derive(Debug)]
struct MemMapping {
    file: MemFile,
    range: Range<u64>,
}

impl MemMapping {
    /// Whether the file reaches to the end of a range, which must be mapped.
    fn is_backed(&self, range: &Range<u64>) -> bool {
        assert!(self.range.start <= range.start && range.end <= self.range.end);
        range.end <= lock(&self.file.content).bytes().len() as u64
    }

    fn touch(&self, position: u64, length: usize) -> Range<usize> {
        let backed = self.is_backed(&(position..position + length as u64));
        assert!(backed, "SIGBUS: a mapping was touched past its file's end");
        position as usize..position as usize + length
    }
}

impl Mapping for MemMapping {
    fn lend(self: Arc<Self>, range: Range<u64>) -> Bytes {
        let range = self.touch(range.start, (range.end - range.start) as usize);
        Bytes::copy_from_slice(&lock(&self.file.content).bytes()[range])
    }

    fn read(&self, position: u64, buffer: &mut [u8]) {
        let range = self.touch(position, buffer.len());
        buffer.copy_from_slice(&lock(&self.file.content).bytes()[range]);
    }

    fn write(&self, position: u64, bytes: &[u8]) {
        if lock(&self.file.disk).boot == self.file.boot {
            let range = self.touch(position, bytes.len());
            lock(&self.file.content).write(range.start, bytes);
        }
    }

    fn populate_for_read(&self, range: Range<u64>) -> io::Result<()> {
        if range.is_empty() || self.is_backed(&range) {
            Ok(())
        } else {
            Err(io::Error::from_raw_os_error(libc::EFAULT))
        }
    }

    fn populate_for_write(&self, range: Range<u64>) -> io::Result<()> {
        self.populate_for_read(range)
    }

    fn release(&self, _range: Range<u64>) {}
}
