//! A log's use of the [journal](crate::log::journal) that it shares with others.

use std::sync::Arc;
use std::time::Instant;

use super::checkpointer::Checkpointer;
use super::context::Context;
use super::segments::Segments;
use crate::batch::crc32c;
use crate::log::journal::{Journal, JournalWrite};
use crate::{Now, Offset};

/// More than this is not worth writing twice.
const MAX_ENTRY_BYTES: u64 = 64 << 10;
/// A log that goes on writing syncs its own file before the journal has grown by this much, which
/// is half of what it can hold, or after this many checkpoint intervals.
const MAX_HELD_BYTES: u64 = 128 << 20;
const MAX_HELD_INTERVALS: u32 = 12;

#[derive(Debug)]
pub struct JournalClient {
    journal: Arc<Journal>,
    name: String,
    /// Whether the log syncs before its acks, and had appends lately.
    is_busy: bool,
    /// The active segment's base, and the position up to which it is durable or being made so.
    covered: Option<(Offset, u64)>,
    /// While only the journal has made some of the log durable.
    hold: Option<Hold>,
    /// From 128 to 255: the 256ths of each limit that apply to this log. Logs that began together
    /// must not all sync together.
    share: u32,
}

#[derive(Clone, Copy, Debug)]
struct Hold {
    since: Instant,
    /// What the journal had written by then.
    journal_bytes: u64,
    last_entry: Instant,
}

/// A sync by way of the journal.
#[derive(Debug)]
pub struct JournalTask {
    journal: Arc<Journal>,
    /// `None` if it only starts the journal.
    write: Option<JournalWrite>,
}

impl JournalClient {
    pub fn new(journal: Arc<Journal>, name: String) -> Self {
        journal.forget_recovered(&name);
        Self {
            journal,
            share: 128 + crc32c(name.as_bytes()) % 128,
            name,
            is_busy: false,
            covered: None,
            hold: None,
        }
    }

    pub fn journal(&self) -> Arc<Journal> {
        self.journal.clone()
    }

    #[inline]
    pub fn set_busy(&mut self, is_busy: bool) {
        if std::mem::replace(&mut self.is_busy, is_busy) != is_busy {
            self.journal.count_busy(is_busy);
        }
    }

    #[inline]
    pub fn is_used(&self) -> bool {
        self.is_busy && self.journal.is_worthwhile()
    }

    /// Whether the log should now sync its own file, so that the journal can be reused.
    #[inline]
    pub fn is_file_sync_due(&self, context: &mut Context, now: Now) -> bool {
        self.hold.is_some_and(|hold| {
            let interval = context.config.checkpoint_interval / 256 * self.share;
            let held_bytes = self.journal.bytes_written() - hold.journal_bytes;
            held_bytes >= MAX_HELD_BYTES / 256 * u64::from(self.share)
                // A log without appends is not polled, and would not see the journal grow.
                || context.timer.has_passed(interval, hold.last_entry, now)
                || (context.timer).has_passed(interval.saturating_mul(MAX_HELD_INTERVALS), hold.since, now)
        })
    }

    /// `None` if this sync must be of the log's own files.
    pub fn plan(
        &mut self,
        segments: &Segments,
        checkpointer: &mut Checkpointer,
        now: Now,
    ) -> Option<JournalTask> {
        let (active, (base, from)) = segments
            .active()
            .zip(self.covered)
            .filter(|_| self.is_used())?;
        let range = from..active.summary.size;
        if active.summary.base != base || range.is_empty() || range.end - from > MAX_ENTRY_BYTES {
            return None;
        }
        // An entry is copied from the file, and is written back without a write table.
        if segments.unwritten.is_some() || active.open().file.table.is_some() {
            return None;
        }
        let journal = self.journal.clone();
        let Some(next) = journal.next_sequence() else {
            return Some(JournalTask {
                journal,
                write: None,
            });
        };
        if !checkpointer.use_journal(next) {
            return None;
        }
        let hold = self.hold.get_or_insert_with(|| {
            journal.hold(&self.name, next);
            Hold {
                since: now.instant,
                journal_bytes: journal.bytes_written(),
                last_entry: now.instant,
            }
        });
        hold.last_entry = now.instant;
        self.covered = Some((base, range.end));
        let write = Some(JournalWrite {
            log: self.name.clone(),
            base,
            end: active.summary.end,
            file: active.open().file.file.clone(),
            range,
        });
        Some(JournalTask { journal, write })
    }

    /// A sync of all the log's files is being handed out.
    pub fn note_file_sync(&mut self, segments: &Segments) {
        let active = segments.active().filter(|_| segments.unwritten.is_none());
        self.covered = active.map(|active| (active.summary.base, active.summary.size));
    }

    /// After a sync that did not take place. The next is of the log's own files.
    pub fn cancel(&mut self) {
        self.covered = None;
    }

    /// Once the log's own files hold all that the journal has of it.
    #[inline]
    pub fn release(&mut self) {
        if self.hold.take().is_some() {
            self.journal.release(&self.name);
        }
    }
}

impl Drop for JournalClient {
    fn drop(&mut self) {
        self.set_busy(false);
    }
}

impl JournalTask {
    /// Runs them with one sync for each journal among them. Returns the offset that each has made
    /// durable, if any.
    pub fn run_together(tasks: &[&Self]) -> Vec<Option<Offset>> {
        let mut reached = Vec::with_capacity(tasks.len());
        for group in tasks.chunk_by(|a, b| Arc::ptr_eq(&a.journal, &b.journal)) {
            let writes: Vec<_> = group
                .iter()
                .filter_map(|task| task.write.as_ref())
                .collect();
            let is_durable = group[0].journal.commit(&writes);
            let end = |task: &&Self| Some(task.write.as_ref().filter(|_| is_durable)?.end);
            reached.extend(group.iter().map(end));
        }
        reached
    }
}
