//! Measures the least that a sync and a round trip take here, with no broker involved.

use std::io::{self, Read, Write};
use std::net::{Ipv4Addr, TcpListener, TcpStream};
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};

use super::latencies::{Latencies, Percentiles};
use super::machine::nearest_existing;

/// Each floor stops at this many samples, or after [`TIME_LIMIT`] on a slow machine.
const SAMPLES: u64 = 2000;
const TIME_LIMIT: Duration = Duration::from_millis(400);
const SYNCED_BYTES: usize = 4096;
const REQUEST_BYTES: usize = 1024;
const REPLY_BYTES: usize = 8;

/// The least that the machine's disk and network stack take, with no broker involved.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Floors {
    /// Writing 4 KiB over blocks that were written before, and `fdatasync`.
    pub fsync_us: Option<Floor>,
    /// 1 KiB to another thread over loopback TCP, and a short reply.
    pub round_trip_us: Option<Floor>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Floor {
    pub count: u64,
    pub p50: f64,
    pub p99: f64,
}

impl From<Percentiles> for Floor {
    fn from(
        Percentiles {
            count, p50, p99, ..
        }: Percentiles,
    ) -> Self {
        Self { count, p50, p99 }
    }
}

impl Floors {
    /// Takes under a second. The sync is measured on `data_dir`'s disk, in a file without a name.
    /// A floor that cannot be measured is `None`.
    pub fn measure(data_dir: Option<&Path>) -> Self {
        let dir = data_dir.and_then(nearest_existing);
        Self {
            fsync_us: dir.and_then(|dir| fsync(&dir).ok().flatten()),
            round_trip_us: round_trip().ok().flatten(),
        }
    }
}

fn fsync(dir: &Path) -> io::Result<Option<Floor>> {
    const BLOCKS: u64 = 256;
    let mut file = tempfile::tempfile_in(dir)?;
    // Blocks that were written before need no metadata in the sync, which is the cheapest case.
    let block = [0x5a; SYNCED_BYTES];
    (0..BLOCKS).try_for_each(|_| file.write_all(&block))?;
    file.sync_all()?;
    sample(|turn| {
        file.write_all_at(&block, turn % BLOCKS * SYNCED_BYTES as u64)?;
        file.sync_data()
    })
}

fn round_trip() -> io::Result<Option<Floor>> {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
    let mut client = TcpStream::connect(listener.local_addr()?)?;
    let (mut server, _) = listener.accept()?;
    for stream in [&client, &server] {
        stream.set_nodelay(true)?;
        stream.set_read_timeout(Some(Duration::from_secs(5)))?;
    }
    std::thread::scope(|scope| {
        scope.spawn(move || {
            let mut request = [0; REQUEST_BYTES];
            while server.read_exact(&mut request).is_ok()
                && server.write_all(&request[..REPLY_BYTES]).is_ok()
            {}
        });
        // The closure owns the client, so its end closes the connection and ends the thread.
        sample(move |_| {
            client.write_all(&[0x5a; REQUEST_BYTES])?;
            client.read_exact(&mut [0; REPLY_BYTES])
        })
    })
}

fn sample(mut operation: impl FnMut(u64) -> io::Result<()>) -> io::Result<Option<Floor>> {
    let mut latencies = Latencies::default();
    let begun = Instant::now();
    for turn in 0..SAMPLES {
        let start = Instant::now();
        operation(turn)?;
        latencies.record(start.elapsed());
        if begun.elapsed() > TIME_LIMIT {
            break;
        }
    }
    Ok(latencies.percentiles().map(Floor::from))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn both_floors_are_measured_and_no_file_is_left() {
        let dir = tempfile::tempdir().unwrap();
        let floors = Floors::measure(Some(dir.path()));
        for floor in [floors.fsync_us.unwrap(), floors.round_trip_us.unwrap()] {
            assert!(
                floor.count > 0 && 0.0 < floor.p50 && floor.p50 <= floor.p99,
                "{floor:?}"
            );
        }
        assert_eq!(std::fs::read_dir(dir.path()).unwrap().count(), 0);
    }
}
