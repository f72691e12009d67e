//! Giving back what a log no longer uses. Unmapping, trimming and the last close of a file can all
//! take long, so none of them is done on the owner's thread.

use std::any::Any;
use std::ops::Range;
use std::sync::Arc;

use crate::disk::{DiskFile, Mapping};

#[derive(Debug, Default)]
pub struct Releaser {
    pages: Vec<(Arc<dyn Mapping>, Range<u64>)>,
    trims: Vec<(Arc<dyn DiskFile>, u64)>,
    values: Vec<Box<dyn Any + Send>>,
}

impl Releaser {
    pub fn discard(&mut self, value: impl Any + Send) {
        self.values.push(Box::new(value));
    }

    pub fn release_pages(&mut self, map: Arc<dyn Mapping>, range: Range<u64>) {
        self.pages.push((map, range));
    }

    /// For a rolled segment, whose unused space would otherwise stay allocated until it is sealed.
    pub fn trim(&mut self, file: Arc<dyn DiskFile>, size: u64) {
        self.trims.push((file, size));
    }

    /// Takes all that is waiting, to be [`run`](Self::run) elsewhere.
    #[inline]
    pub fn plan(&mut self) -> Option<Self> {
        (!self.is_idle()).then(|| std::mem::take(self))
    }

    #[inline]
    pub fn is_idle(&self) -> bool {
        self.pages.is_empty() && self.trims.is_empty() && self.values.is_empty()
    }

    pub fn run(self) {
        for (map, range) in self.pages {
            map.release(range);
        }
        for (file, size) in self.trims {
            // Sealing trims it again, and reports any error.
            let _ = file.set_size(size);
        }
    }
}
