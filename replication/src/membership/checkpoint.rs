//! The broker's copy of the metadata, on its own disk.
//!
//! It does three jobs. It shows the controller under which registration this directory was last
//! used. It lets the broker refuse metadata that does not continue what it saw. And the
//! controller's metadata can be rebuilt from it. The broker never serves from it.

use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use acklog_engine::{DataDir, DataDirError, Disk};

use crate::metadata::{BrokerCopy, BrokerEpoch, BrokerId, Image, Revision};

/// The whole image is written each time, so a larger one is written less often.
const PAUSE_PER_PARTITION: Duration = Duration::from_micros(20);
const RETRY_INTERVAL: Duration = Duration::from_secs(1);

/// Decides when the image is written. One write is under way at a time.
#[derive(Default)]
pub(super) struct Checkpoints {
    saved: Option<Revision>,
    writing: Option<Revision>,
    has_failed: bool,
    pause_until: Option<Instant>,
}

/// A write that blocks.
#[derive(Debug)]
pub(crate) struct Checkpoint(Arc<Image>);

impl Checkpoints {
    pub fn poll(&mut self, image: &Arc<Image>, now: Instant) -> Option<Checkpoint> {
        self.pause_until.take_if(|until| *until <= now);
        self.pause_until.is_none().then(|| self.take(image))?
    }

    /// As `poll`, without regard to the pause.
    pub fn take(&mut self, image: &Arc<Image>) -> Option<Checkpoint> {
        if self.writing.is_some() || self.saved == Some(image.revision()) {
            return None;
        }
        self.writing = Some(image.revision());
        Some(Checkpoint(image.clone()))
    }

    pub fn finish(&mut self, outcome: Result<(), DataDirError>, image: &Image, now: Instant) {
        let written = self.writing.take();
        let pause = match &outcome {
            Ok(()) => {
                self.saved = written;
                let partitions = image.topics().map(|topic| topic.partitions.len() as u32);
                PAUSE_PER_PARTITION * partitions.sum::<u32>()
            }
            Err(error) => {
                if !self.has_failed {
                    tracing::warn!("this broker's copy of the metadata is out of date: {error}");
                }
                RETRY_INTERVAL
            }
        };
        self.has_failed = outcome.is_err();
        self.pause_until = (!pause.is_zero()).then(|| now + pause);
    }

    /// Whether the directory holds this process's registration.
    pub fn has_saved(&self) -> bool {
        self.saved.is_some()
    }

    /// The broker waits for its first write, but not for a second try: a full disk must not keep
    /// it from serving reads and freeing space.
    pub fn is_writing_first(&self) -> bool {
        self.writing.is_some() && self.saved.is_none() && !self.has_failed
    }

    pub fn next_deadline(&self) -> Option<Instant> {
        self.pause_until
    }
}

impl Checkpoint {
    pub(crate) fn write(self, dir: &DataDir) -> Result<(), DataDirError> {
        dir.save_metadata(self.0.to_bytes())
    }
}

impl BrokerCopy {
    /// Reads the copy in the data directory at `path`, or the file at `path`.
    pub fn read(disk: &dyn Disk, path: &Path) -> Result<Option<Self>, DataDirError> {
        let copy = DataDir::read_metadata(disk, path, Image::from_bytes)?;
        Ok(copy.map(|(node, image)| Self {
            broker: BrokerId(node),
            image,
        }))
    }

    /// The registration under which the directory was last used.
    pub(super) fn epoch(&self) -> BrokerEpoch {
        let own = self.image.broker(self.broker);
        own.map(|own| own.epoch).unwrap_or_default()
    }
}
