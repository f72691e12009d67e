//! One record at a time, acknowledged by all three.

use std::fs::File;
use std::io::{self, Read, Write};
use std::net::TcpStream;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::thread;

use super::link::link;
use crate::data::RECORD_BYTES;

const ACK_BYTES: usize = 8;
/// The file is written once beforehand and then used round and round, so no sync has metadata.
const RECORDS_PER_FILE: u64 = 8_192;

/// Three replica threads, which end when it is dropped.
pub struct RoundTripFloor {
    leader: TcpStream,
}

struct Replica {
    file: File,
    written: u64,
    syncs: bool,
}

impl RoundTripFloor {
    pub fn start(dir: &Path, syncs: bool) -> io::Result<Self> {
        let mut followers = Vec::new();
        for _ in 0..2 {
            let (near, far) = link()?;
            let replica = Replica::new(dir, syncs)?;
            thread::spawn(move || replica.serve(far, Vec::new()));
            followers.push(near);
        }
        let (leader, far) = link()?;
        let replica = Replica::new(dir, syncs)?;
        thread::spawn(move || replica.serve(far, followers));
        Ok(Self { leader })
    }

    pub fn write(&mut self) -> io::Result<()> {
        self.leader.write_all(&[7; RECORD_BYTES])?;
        self.leader.read_exact(&mut [0; ACK_BYTES])
    }
}

impl Replica {
    fn new(dir: &Path, syncs: bool) -> io::Result<Self> {
        let mut file = tempfile::tempfile_in(dir)?;
        for _ in 0..RECORDS_PER_FILE {
            file.write_all(&[0; RECORD_BYTES])?;
        }
        file.sync_all()?;
        Ok(Self {
            file,
            written: 0,
            syncs,
        })
    }

    fn serve(mut self, mut upstream: TcpStream, mut followers: Vec<TcpStream>) -> io::Result<()> {
        let mut record = [0; RECORD_BYTES];
        loop {
            upstream.read_exact(&mut record)?;
            for follower in &mut followers {
                follower.write_all(&record)?;
            }
            let position = self.written % RECORDS_PER_FILE * RECORD_BYTES as u64;
            self.file.write_all_at(&record, position)?;
            self.written += 1;
            if self.syncs {
                self.file.sync_data()?;
            }
            for follower in &mut followers {
                follower.read_exact(&mut [0; ACK_BYTES])?;
            }
            upstream.write_all(&[0; ACK_BYTES])?;
        }
    }
}
