//! The syncer. One sync runs at a time, and covers all that was written before it was planned.
//!
//! Linux reports a write error once to each open file, so two syncs of one segment must never
//! overlap: the second could succeed on the strength of the first's failure.

use std::io;
use std::os::fd::BorrowedFd;
use std::sync::Arc;
use std::time::Instant;

use super::context::Context;
use super::segments::{Segment, Segments};
use crate::disk::DiskFile;
use crate::segment::{Folder, Name};
use crate::{Fault, FlushPolicy, Now, Offset};

/// A rolled segment goes to the disk in pieces of this size. All at once it would fill the device's
/// queue, and the allocations, deletions and syncs that appends wait for would stand behind it.
const WRITE_BACK_PIECE_BYTES: u64 = 2 << 20;

#[derive(Debug, Default)]
pub struct Syncer {
    synced: Offset,
    /// The journal may have made more durable than the log's own files hold.
    file_synced: Offset,
    /// Records below this are to be synced whatever the policy.
    requested: Offset,
    running_since: Option<Instant>,
    /// Zeros were written ahead, and the next acknowledgement should not have to flush them.
    has_zeros: bool,
    /// A moving average.
    bytes_per_sync: u64,
    /// The oldest append that no sync covers yet, and the bytes since.
    waiting_since: Option<Instant>,
    waiting_bytes: u64,
}

impl Syncer {
    pub fn starting_at(synced: Offset) -> Self {
        Self {
            synced,
            file_synced: synced,
            ..Self::default()
        }
    }

    #[inline]
    pub fn synced(&self) -> Offset {
        self.synced
    }

    #[inline]
    pub fn file_synced(&self) -> Offset {
        self.file_synced
    }

    pub fn running_since(&self) -> Option<Instant> {
        self.running_since
    }

    #[inline]
    pub fn bytes_per_sync(&self) -> u64 {
        self.bytes_per_sync
    }

    pub fn request(&mut self, end: Offset) {
        self.requested = end;
    }

    #[inline]
    pub fn note_append(&mut self, bytes: u64, now: Now) {
        self.waiting_since.get_or_insert(now.instant);
        self.waiting_bytes += bytes;
    }

    /// Where the first batch begins that asks for a sync and has not had it.
    #[inline]
    pub fn first_request(&self, segments: &Segments) -> Option<Offset> {
        (segments.sync_requests.iter().copied()).find(|&base| base >= self.synced)
    }

    pub fn note_zeros(&mut self) {
        self.has_zeros = true;
    }

    /// The records below `end` are synced in their own files, or deleted.
    pub fn advance_to(&mut self, end: Offset) {
        self.synced = self.synced.max(end);
        self.file_synced = self.file_synced.max(end);
    }

    /// After a sync was handed out and never run.
    pub fn cancel(&mut self) {
        self.waiting_since = self.running_since.take().or(self.waiting_since);
    }

    /// Whether everything is to be synced now.
    #[inline]
    pub fn is_due(&mut self, segments: &Segments, context: &mut Context, now: Now) -> bool {
        let waiting = (segments.written_end() - self.synced).max(0);
        match context.config.flush {
            _ if self.requested > self.synced || self.first_request(segments).is_some() => true,
            FlushPolicy::Never => false,
            FlushPolicy::BeforeAck => waiting > 0 || self.has_zeros,
            FlushPolicy::Periodic { .. } if waiting == 0 => false,
            FlushPolicy::Periodic { every, messages } => {
                let since = *self.waiting_since.get_or_insert(now.instant);
                // The slow write-back of a rolled segment would hold up the syncs of the policy.
                self.has_rolled(segments)
                    || messages.is_some_and(|messages| waiting.unsigned_abs() >= messages)
                    || every.is_some_and(|every| context.timer.has_passed(every, since, now))
            }
        }
    }

    /// A sync of all that is waiting is being handed out.
    pub fn begin(&mut self, now: Now) {
        let bytes = std::mem::take(&mut self.waiting_bytes);
        if bytes > 0 {
            self.bytes_per_sync = (7 * self.bytes_per_sync + bytes) / 8;
        }
        (self.waiting_since, self.running_since) = (None, Some(now.instant));
    }

    /// `None` if the journal refused.
    pub fn on_journaled(&mut self, reached: Option<Offset>, segments: &mut Segments) {
        self.running_since = None;
        self.synced = self.synced.max(reached.unwrap_or_default());
        segments.sync_requests.retain(|&base| base >= self.synced);
    }

    /// A sync of all the log's own files.
    pub fn plan_all(
        &mut self,
        segments: &Segments,
        context: &Context,
        now: Now,
    ) -> Option<SyncTask> {
        let has_zeros = std::mem::take(&mut self.has_zeros);
        let (synced, written) = (self.file_synced, segments.written_end());
        let wanted = |Segment { summary, .. }: &&Segment| {
            summary.base < written
                && (summary.end.min(written) > synced || (has_zeros && summary.end == segments.end))
        };
        let mut task = SyncTask::new(segments.unsealed().filter(wanted), true, context)?;
        task.until = task.until.min(written);
        self.begin(now);
        Some(task)
    }

    /// A sync of the oldest rolled segment, which nobody waits for.
    #[inline]
    pub fn plan_rolled(&self, segments: &Segments, context: &Context) -> Option<SyncTask> {
        if !self.has_rolled(segments) {
            return None;
        }
        let unsynced = segments
            .unsealed()
            .filter(|s| s.summary.end > self.file_synced);
        let written = (unsynced.take(1)).filter(|s| s.summary.end <= segments.written_end());
        SyncTask::new(written, false, context)
    }

    pub fn on_synced(
        &mut self,
        result: Result<Offset, Fault>,
        segments: &mut Segments,
    ) -> Result<(), Fault> {
        self.running_since = None;
        let (before, until) = (self.file_synced, result?);
        self.advance_to(until);
        segments.sync_requests.retain(|&base| base >= until);
        for (summary, open) in segments.unsealed_mut() {
            open.file.name_is_durable |= summary.end > before && summary.base < until;
        }
        Ok(())
    }

    #[inline]
    fn has_rolled(&self, segments: &Segments) -> bool {
        (segments.active()).is_some_and(|active| active.summary.base > self.file_synced)
    }
}

pub struct SyncTask {
    folder: Arc<Folder>,
    /// Oldest first, with their base offsets.
    files: Vec<(Offset, Arc<dyn DiskFile>)>,
    /// Whether one of them has a name that is not durable yet.
    names_too: bool,
    until: Offset,
    /// False for the sync of a rolled segment that nobody waits for.
    pub is_awaited: bool,
}

impl SyncTask {
    fn new<'a>(
        segments: impl Iterator<Item = &'a Segment>,
        is_awaited: bool,
        context: &Context,
    ) -> Option<Self> {
        let (mut files, mut names_too, mut until) = (Vec::new(), false, None);
        for segment in segments {
            let file = &segment.open().file;
            files.push((segment.summary.base, file.file.clone()));
            names_too |= !file.name_is_durable;
            until = Some(segment.summary.end);
        }
        Some(Self {
            until: until?,
            folder: context.folder.clone(),
            files,
            names_too,
            is_awaited,
        })
    }

    /// Returns the offset below which all is now synced.
    pub fn run(self) -> Result<Offset, Fault> {
        if self.names_too {
            self.folder.sync()?;
        }
        for (base, file) in &self.files {
            let synced = self.write_back(&**file).and_then(|()| file.sync());
            synced.map_err(|error| self.failure(*base, error))?;
        }
        Ok(self.until)
    }

    /// The descriptor to sync, if that is all there is to do.
    pub fn lone_descriptor(&self) -> Option<BorrowedFd<'_>> {
        match &self.files[..] {
            [(_, file)] if self.is_awaited && !self.names_too => file.descriptor(),
            _ => None,
        }
    }

    /// Like [`run`](Self::run), after the kernel has synced the lone descriptor.
    pub fn conclude(self, result: io::Result<()>) -> Result<Offset, Fault> {
        result.map_err(|error| self.failure(self.files[0].0, error))?;
        Ok(self.until)
    }

    fn write_back(&self, file: &dyn DiskFile) -> io::Result<()> {
        if self.is_awaited {
            return Ok(());
        }
        (0..file.size()?)
            .step_by(WRITE_BACK_PIECE_BYTES as usize)
            .try_for_each(|start| file.write_back(start..start + WRITE_BACK_PIECE_BYTES))
    }

    fn failure(&self, base: Offset, error: io::Error) -> Fault {
        Fault::sync(&self.folder.path(Name::Log(base)))(error)
    }
}
