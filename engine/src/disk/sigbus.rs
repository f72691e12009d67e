//! Turning a disk error under a mapping into an error of that mapping.
//!
//! When a file system has shut down, or cannot read a page, touching the page raises SIGBUS, which
//! would end the process. The handler puts a page of zeros in its place and marks the mapping, so
//! the access finishes, and the log then goes offline without acknowledging it.
#![allow(unsafe_code)]

use std::collections::BTreeMap;
use std::ffi::{c_int, c_void};
use std::sync::atomic::{AtomicBool, Ordering, compiler_fence};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};
use std::{mem, ptr};

/// The length and the mark of each guarded mapping, by its address.
type Guarded = BTreeMap<usize, (usize, Arc<AtomicBool>)>;

/// The action that this one replaced, and the size of a page.
static INSTALLED: OnceLock<(libc::sigaction, usize)> = OnceLock::new();

/// The handler may take this lock: the signal comes on the thread that touched a mapping, and no
/// thread touches one while it holds the lock.
fn guarded() -> MutexGuard<'static, Guarded> {
    static GUARDED: Mutex<Guarded> = Mutex::new(BTreeMap::new());
    GUARDED.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Guards a mapping until it is dropped, which must happen before the mapping is unmapped.
#[derive(Debug)]
pub(super) struct Guard {
    address: usize,
    faulted: Arc<AtomicBool>,
}

impl Guard {
    pub(super) fn new(address: usize, length: usize) -> Self {
        INSTALLED.get_or_init(install);
        let faulted = Arc::<AtomicBool>::default();
        guarded().insert(address, (length, faulted.clone()));
        Self { address, faulted }
    }

    #[inline]
    pub(super) fn has_faulted(&self) -> bool {
        // The access that may have raised the signal must come first.
        compiler_fence(Ordering::SeqCst);
        self.faulted.load(Ordering::Acquire)
    }
}

impl Drop for Guard {
    fn drop(&mut self) {
        guarded().remove(&self.address);
    }
}

fn install() -> (libc::sigaction, usize) {
    // SAFETY: zeros are a valid `sigaction`, both outlive the call, and `handle` has the signature
    // that SA_SIGINFO asks for.
    let previous = unsafe {
        let (mut action, mut previous): (libc::sigaction, _) = (mem::zeroed(), mem::zeroed());
        action.sa_sigaction = handle as *const () as usize;
        action.sa_flags = libc::SA_SIGINFO;
        libc::sigaction(libc::SIGBUS, &action, &mut previous);
        previous
    };
    (previous, rustix::param::page_size())
}

extern "C" fn handle(signal: c_int, info: *mut libc::siginfo_t, _: *mut c_void) {
    let (previous, page_bytes) = INSTALLED.wait();
    // SAFETY: the kernel passes a valid `siginfo_t`. It holds an address if its code is positive.
    let address = unsafe { ((*info).si_code > 0).then(|| (*info).si_addr().addr()) };
    if address.is_some_and(|address| replace_page(address, *page_bytes)) {
        return;
    }
    // SAFETY: `previous` came from the kernel. A fault happens again when this returns, and a
    // signal that was sent is sent again, so the earlier action gets either.
    unsafe {
        libc::sigaction(signal, previous, ptr::null_mut());
        if address.is_none() {
            libc::raise(signal);
        }
    }
}

fn replace_page(address: usize, page_bytes: usize) -> bool {
    let guarded = guarded();
    let mapping = guarded.range(..=address).next_back();
    let Some((_, (_, faulted))) = mapping.filter(|(start, (length, _))| address - *start < *length)
    else {
        return false;
    };
    faulted.store(true, Ordering::Release);
    let page = ptr::without_provenance_mut(address & !(page_bytes - 1));
    let protection = libc::PROT_READ | libc::PROT_WRITE;
    let flags = libc::MAP_FIXED | libc::MAP_PRIVATE | libc::MAP_ANONYMOUS;
    // SAFETY: the page lies in a guarded mapping, which the lock keeps from being unmapped.
    unsafe { libc::mmap(page, page_bytes, protection, flags, -1, 0) != libc::MAP_FAILED }
}
