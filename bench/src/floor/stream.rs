//! Large batches, flat out, into a ring of files that are written over.

use std::fs::File;
use std::io::{self, ErrorKind, Read, Write};
use std::net::TcpStream;
use std::os::fd::AsRawFd;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use rustix::fs::FallocateFlags;

use super::link::link;
use crate::data::payload;

/// A sender and three replicas, which run until it is [stopped](Self::stop).
pub struct StreamFloor {
    counters: Arc<Counters>,
    threads: Vec<JoinHandle<io::Result<()>>>,
}

#[derive(Default)]
struct Counters {
    is_stopped: AtomicBool,
    stored_bytes: [AtomicU64; 3],
    longest_gap_us: AtomicU64,
}

impl StreamFloor {
    pub const BATCH_BYTES: usize = 512 << 10;
    pub const FILE_BYTES: u64 = 64 << 20;
    pub const FILES: u64 = 4;

    pub fn start(dir: &Path) -> io::Result<Self> {
        let counters = Arc::<Counters>::default();
        let (mut threads, mut followers) = (Vec::new(), Vec::new());
        let mut add_replica = |number, followers| {
            let ((near, far), files, counters) = (link()?, ring(dir)?, counters.clone());
            let serve = move || replicate(far, followers, &files, number, &counters);
            threads.push(thread::spawn(serve));
            io::Result::Ok(near)
        };
        for number in 1..3 {
            followers.push(add_replica(number, Vec::new())?);
        }
        let (mut leader, shared) = (add_replica(0, followers)?, counters.clone());
        threads.push(thread::spawn(move || {
            let batch = payload(Self::BATCH_BYTES);
            while !shared.is_stopped.load(Relaxed) {
                leader.write_all(&batch)?;
            }
            Ok(())
        }));
        Ok(Self { counters, threads })
    }

    /// What all three replicas have stored.
    pub fn stored_bytes(&self) -> u64 {
        let each = self.counters.stored_bytes.iter();
        each.map(|it| it.load(Relaxed)).min().unwrap_or(0)
    }

    /// The longest time between two writes of a replica, since the last call.
    pub fn take_longest_gap(&self) -> Duration {
        Duration::from_micros(self.counters.longest_gap_us.swap(0, Relaxed))
    }

    pub fn stop(self) -> io::Result<()> {
        self.counters.is_stopped.store(true, Relaxed);
        (self.threads.into_iter()).try_for_each(|thread| thread.join().expect("no panic"))
    }
}

fn ring(dir: &Path) -> io::Result<Vec<File>> {
    let create = |_| {
        let file = tempfile::tempfile_in(dir)?;
        rustix::fs::fallocate(&file, FallocateFlags::empty(), 0, StreamFloor::FILE_BYTES)?;
        Ok(file)
    };
    (0..StreamFloor::FILES).map(create).collect()
}

fn replicate(
    mut upstream: TcpStream,
    mut followers: Vec<TcpStream>,
    files: &[File],
    number: usize,
    counters: &Counters,
) -> io::Result<()> {
    let (mut batch, mut last_write) = (vec![0; StreamFloor::BATCH_BYTES], Instant::now());
    for file in files.iter().cycle() {
        for position in (0..StreamFloor::FILE_BYTES).step_by(batch.len()) {
            match upstream.read_exact(&mut batch) {
                Err(error) if error.kind() == ErrorKind::UnexpectedEof => return Ok(()),
                other => other?,
            }
            for follower in &mut followers {
                follower.write_all(&batch)?;
            }
            file.write_all_at(&batch, position)?;
            counters.stored_bytes[number].fetch_add(batch.len() as u64, Relaxed);
            let gap = std::mem::replace(&mut last_write, Instant::now()).elapsed();
            (counters.longest_gap_us).fetch_max(gap.as_micros() as u64, Relaxed);
        }
        start_write_back(file)?;
    }
    Ok(())
}

/// Without it, a file would be written over before the disk had ever seen it.
#[allow(unsafe_code)]
fn start_write_back(file: &File) -> io::Result<()> {
    // SAFETY: the call takes integers only, and `file` keeps the descriptor open.
    match unsafe { libc::sync_file_range(file.as_raw_fd(), 0, 0, libc::SYNC_FILE_RANGE_WRITE) } {
        0 => Ok(()),
        _ => Err(io::Error::last_os_error()),
    }
}
