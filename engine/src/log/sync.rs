//! The sync lane. One sync runs at a time, and covers all that was appended before it was planned.
//!
//! Linux reports a write error once to each open file, so two syncs of one segment must never
//! overlap: the second could succeed on the strength of the first's failure.

use std::io;
use std::os::fd::BorrowedFd;
use std::sync::Arc;
use std::time::Instant;

use super::job::{Outcome, Work};
use super::{Log, Segment};
use crate::disk::DiskFile;
use crate::segment::{Folder, Name};
use crate::{Fault, FlushPolicy, Now, Offset};

/// A rolled segment goes to the disk in pieces of this size. All at once it would fill the device's
/// queue, and the allocations, deletions and syncs that appends wait for would stand behind it.
const WRITE_BACK_PIECE_BYTES: u64 = 2 << 20;

#[derive(Debug, Default)]
pub(super) struct Syncing {
    pub(super) synced: Offset,
    pub(super) running_since: Option<Instant>,
    /// Zeros were written ahead, and the next acknowledgement should not have to flush them.
    pub(super) has_zeros: bool,
    /// A moving average.
    pub(super) bytes_per_sync: u64,
    /// Records below this are to be synced whatever the policy.
    requested: Offset,
    /// The oldest append that no sync covers yet, and the bytes since.
    waiting_since: Option<Instant>,
    waiting_bytes: u64,
}

impl Syncing {
    #[inline]
    pub(super) fn note_append(&mut self, bytes: u64, now: Now) {
        self.waiting_since.get_or_insert(now.instant);
        self.waiting_bytes += bytes;
    }

    /// After a sync was handed out and never run.
    pub(super) fn cancel(&mut self) {
        self.waiting_since = self.running_since.take().or(self.waiting_since);
    }
}

pub(super) struct SyncWork {
    folder: Arc<Folder>,
    /// Oldest first, with their base offsets.
    files: Vec<(Offset, Arc<dyn DiskFile>)>,
    /// Whether one of them has a name that is not durable yet.
    names_too: bool,
    until: Offset,
    /// False for the sync of a rolled segment that nobody waits for.
    pub(super) by_policy: bool,
}

impl SyncWork {
    pub(super) fn run(self) -> Outcome {
        let names = if self.names_too {
            self.folder.sync()
        } else {
            Ok(())
        };
        Outcome::Synced(names.and_then(|()| {
            for (base, file) in &self.files {
                self.write_back(&**file)
                    .and_then(|()| file.sync())
                    .map_err(|error| self.failure(*base, error))?;
            }
            Ok(self.until)
        }))
    }

    fn write_back(&self, file: &dyn DiskFile) -> io::Result<()> {
        if self.by_policy {
            return Ok(());
        }
        (0..file.size()?)
            .step_by(WRITE_BACK_PIECE_BYTES as usize)
            .try_for_each(|start| file.write_back(start..start + WRITE_BACK_PIECE_BYTES))
    }

    pub(super) fn lone_descriptor(&self) -> Option<BorrowedFd<'_>> {
        match &self.files[..] {
            [(_, file)] if self.by_policy && !self.names_too => file.descriptor(),
            _ => None,
        }
    }

    /// Of a sync of the lone descriptor.
    pub(super) fn outcome(self, result: io::Result<()>) -> Outcome {
        let result = result.map_err(|error| self.failure(self.files[0].0, error));
        Outcome::Synced(result.map(|()| self.until))
    }

    fn failure(&self, base: Offset, error: io::Error) -> Fault {
        Fault::sync(&self.folder.path(Name::Log(base)))(error)
    }
}

impl Log {
    /// Has a job sync all that is appended by now, whatever the flush policy. It is done when
    /// [`synced_offset`](Self::synced_offset) reaches the offset returned.
    pub fn request_sync(&mut self) -> Offset {
        self.sync.requested = self.end;
        self.end
    }

    #[inline]
    pub(super) fn plan_sync(&mut self, now: Now) -> Option<Work> {
        let waiting = self.end - self.sync.synced;
        // A truncation may have cut what was asked for.
        self.sync.requested = self.sync.requested.min(self.end);
        let due = match self.config.flush {
            _ if self.sync.requested > self.sync.synced => true,
            FlushPolicy::Never => false,
            FlushPolicy::BeforeAck => waiting > 0 || self.sync.has_zeros,
            FlushPolicy::Periodic { .. } if waiting == 0 => false,
            FlushPolicy::Periodic { every, messages } => {
                let since = *self.sync.waiting_since.get_or_insert(now.instant);
                messages.is_some_and(|messages| waiting.unsigned_abs() >= messages)
                    || every.is_some_and(|every| self.schedule.has_passed(every, since, now))
            }
        };
        if due {
            self.write_staged();
            if let Some(fault) = self.failure.clone() {
                // The owner hears of faults from `complete`.
                return Some(Work::new(|| Outcome::Synced(Err(fault))));
            }
            return self.plan_full_sync(now);
        }
        if self.active()?.summary.base <= self.sync.synced {
            return None;
        }
        let rolled = self.unsealed().find(|s| s.summary.end > self.sync.synced)?;
        self.sync_work([rolled].into_iter(), false)
    }

    /// A sync of everything.
    pub(super) fn plan_full_sync(&mut self, now: Now) -> Option<Work> {
        let bytes = std::mem::take(&mut self.sync.waiting_bytes);
        if bytes > 0 {
            self.sync.bytes_per_sync = (7 * self.sync.bytes_per_sync + bytes) / 8;
        }
        self.sync.waiting_since = None;
        let has_zeros = std::mem::take(&mut self.sync.has_zeros);
        let (synced, end) = (self.sync.synced, self.end);
        let wanted = |s: &&Segment| s.summary.end > synced || (has_zeros && s.summary.end == end);
        let work = self.sync_work(self.unsealed().filter(wanted), true)?;
        self.sync.running_since = Some(now.instant);
        Some(work)
    }

    fn sync_work<'a>(
        &self,
        segments: impl Iterator<Item = &'a Segment>,
        by_policy: bool,
    ) -> Option<Work> {
        let (mut files, mut names_too, mut until) = (Vec::new(), false, None);
        for segment in segments {
            let room = &segment.live().room;
            files.push((segment.summary.base, room.file.clone()));
            names_too |= !room.name_is_durable;
            until = Some(segment.summary.end);
        }
        Some(Work::Sync(SyncWork {
            until: until?,
            folder: self.folder.clone(),
            files,
            names_too,
            by_policy,
        }))
    }

    pub(super) fn on_synced(&mut self, result: Result<Offset, Fault>) -> Result<(), Fault> {
        self.sync.running_since = None;
        let until = result?;
        let before = self.sync.synced;
        self.sync.synced = before.max(until);
        for segment in self.segments.range_mut(self.sealed..) {
            let covered = segment.summary.end > before && segment.summary.base < until;
            if let Some(live) = segment.live.as_deref_mut().filter(|_| covered) {
                live.room.name_is_durable = true;
            }
        }
        Ok(())
    }
}
