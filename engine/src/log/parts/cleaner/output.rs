//! The segment that a round is writing.

use std::ops::Range;
use std::sync::Arc;

use crate::batch::{self, Batch};
use crate::checkpoint::Checkpoint;
use crate::disk::DiskFile;
use crate::segment::{Folder, Index, IndexEntry, Name, Summary, index};
use crate::{Fault, LeaderEpoch, Offset, Timestamp};

#[derive(Debug)]
pub struct Output {
    file: Arc<dyn DiskFile>,
    summary: Summary,
    index: Index,
    /// The last bytes of the batches, which are not written yet.
    buffer: Vec<u8>,
    /// The removed offsets that follow the batches. They all have this epoch.
    gap: Option<(Range<Offset>, LeaderEpoch)>,
}

/// A synced `.rewrite` file, which is to take the place of the segments in its range.
#[derive(Debug)]
pub struct Replacement {
    summary: Summary,
    marks: Vec<IndexEntry>,
}

impl Output {
    /// For the neighbouring segments from `first` to `last`.
    pub fn create(folder: &Folder, first: Summary, last: Summary) -> Result<Self, Fault> {
        Ok(Self {
            file: folder.create(Name::Rewrite(first.base))?,
            summary: Summary {
                end: first.base,
                size: 0,
                max_timestamp: Timestamp(i64::MIN),
                written: last.written,
                has_gaps: false,
                ..first
            },
            index: Index::default(),
            buffer: Vec::new(),
            gap: None,
        })
    }

    pub fn push(&mut self, batch: &Batch<'_>) {
        if batch.is_gap() {
            return self.skip(batch);
        }
        self.close_gap();
        self.add(batch);
    }

    /// Leaves a gap where the batch was.
    pub fn skip(&mut self, batch: &Batch<'_>) {
        let (end, epoch) = (batch.end_offset(), batch.leader_epoch());
        match &mut self.gap {
            Some((gap, same)) if *same == epoch && end - gap.start <= batch::MAX_GAP => {
                gap.end = end
            }
            _ => {
                self.close_gap();
                self.gap = Some((batch.base_offset()..end, epoch));
            }
        }
    }

    /// Writes the buffer out to the disk, so that the last sync has little to do. Returns its size.
    pub fn flush(&mut self, folder: &Folder) -> Result<u64, Fault> {
        let range = self.summary.size - self.buffer.len() as u64..self.summary.size;
        let written = self.file.write_at(range.start, &self.buffer);
        let written = written.and_then(|()| self.file.write_back(range.clone()));
        written.map_err(Fault::io(&folder.path(Name::Rewrite(self.summary.base))))?;
        self.buffer.clear();
        Ok(range.end - range.start)
    }

    pub fn finish(mut self, folder: &Folder) -> Result<Replacement, Fault> {
        self.close_gap();
        self.flush(folder)?;
        let path = folder.path(Name::Rewrite(self.summary.base));
        self.file.sync().map_err(Fault::io(&path))?;
        // A checkpoint that names a replacement takes the absence of this name for its rename.
        folder.sync()?;
        Ok(Replacement {
            summary: self.summary,
            marks: self.index.marks().to_vec(),
        })
    }

    fn close_gap(&mut self) {
        if let Some((offsets, epoch)) = self.gap.take() {
            self.add(&Batch::parse(&batch::gap(offsets, epoch)).expect("a gap is a batch"));
        }
    }

    fn add(&mut self, batch: &Batch<'_>) {
        self.index.add(self.summary.end_mark());
        self.summary.add(batch);
        self.buffer.extend_from_slice(batch.as_bytes());
    }
}

impl Replacement {
    /// Announces itself in the log's checkpoint, and then takes effect by one rename. After a
    /// crash, recovery tells from the file's name which segments count.
    pub fn install(self, mut checkpoint: Checkpoint, folder: &Folder) -> Result<Summary, Fault> {
        let base = self.summary.base;
        checkpoint.replacement = Some(self.summary);
        if let Err(fault) = (checkpoint.write(folder)).and_then(|()| folder.install_rewrite(base)) {
            // The name must stay until the next checkpoint, which may need the space.
            if let Ok(file) = folder.open(Name::Rewrite(base)).as_deref()
                && fault.is_shortage()
            {
                let _ = file.set_size(0);
            }
            return Err(fault);
        }
        index::write(folder, &self.summary, &self.marks)?;
        Ok(self.summary)
    }
}
