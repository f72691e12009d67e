//! Writing cached pages to the device without a flush.
#![allow(unsafe_code)]

use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::fd::AsRawFd;

/// Writes the range's dirty pages and waits for them. A kernel without the call writes nothing.
pub(super) fn write_back(file: &File, range: Range<u64>) -> io::Result<()> {
    // A length of zero would mean the rest of the file.
    if range.is_empty() {
        return Ok(());
    }
    let (start, length) = (range.start as i64, (range.end - range.start) as i64);
    let flags = libc::SYNC_FILE_RANGE_WRITE | libc::SYNC_FILE_RANGE_WAIT_AFTER;
    // SAFETY: the call takes integers only, and `file` keeps the descriptor open.
    if unsafe { libc::sync_file_range(file.as_raw_fd(), start, length, flags) } == 0 {
        return Ok(());
    }
    let error = io::Error::last_os_error();
    match error.raw_os_error() {
        Some(libc::ENOSYS | libc::EPERM) => Ok(()),
        _ => Err(error),
    }
}
