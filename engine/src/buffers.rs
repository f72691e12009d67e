//! The memory that holds large appends until a job has written them.
//!
//! The allocator would give blocks of this size back to the kernel, and each append would then pay
//! for their page faults.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use bytes::Bytes;

/// Beyond this, only a log that has nothing waiting takes more.
const MAX_LENT_BYTES: usize = 64 << 20;
const MAX_FREE_BYTES: usize = 16 << 20;
/// The allocator serves smaller ones well.
const MIN_POOLED_BYTES: usize = 8 << 10;

#[derive(Debug, Default)]
pub(crate) struct BufferPool {
    free: Mutex<Free>,
    lent_bytes: AtomicUsize,
}

#[derive(Debug, Default)]
struct Free {
    /// The last is the likeliest to be in the processor's cache.
    buffers: Vec<Vec<u8>>,
    bytes: usize,
}

struct Lent(Vec<u8>, Arc<BufferPool>);

impl BufferPool {
    pub(crate) fn copy(self: &Arc<Self>, bytes: &[u8]) -> Bytes {
        if bytes.len() < MIN_POOLED_BYTES {
            return Bytes::copy_from_slice(bytes);
        }
        let mut buffer = {
            let mut free = self.free();
            let buffer = free.buffers.pop().unwrap_or_default();
            free.bytes -= buffer.capacity();
            buffer
        };
        buffer.clear();
        buffer.reserve_exact(bytes.len());
        buffer.extend_from_slice(bytes);
        self.lent_bytes.fetch_add(buffer.capacity(), Relaxed);
        Bytes::from_owner(Lent(buffer, self.clone()))
    }

    pub(crate) fn is_exhausted(&self) -> bool {
        self.lent_bytes.load(Relaxed) >= MAX_LENT_BYTES
    }

    fn free(&self) -> MutexGuard<'_, Free> {
        self.free.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl AsRef<[u8]> for Lent {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

impl Drop for Lent {
    fn drop(&mut self) {
        let Self(buffer, pool) = self;
        pool.lent_bytes.fetch_sub(buffer.capacity(), Relaxed);
        let mut free = pool.free();
        if free.bytes + buffer.capacity() <= MAX_FREE_BYTES {
            free.bytes += buffer.capacity();
            free.buffers.push(std::mem::take(buffer));
        }
    }
}
