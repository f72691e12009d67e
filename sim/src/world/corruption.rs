//! Stored bytes that change while a broker is down.

use std::ops::Range;

use acklog_engine::Disk;
use acklog_engine::batch::Batches;
use acklog_replication::metadata::PartitionId;

use super::state::{BadBytes, World};
use crate::budget::Impairment;
use crate::ids::Host;

/// Where a batch has its leader epoch, which its CRC leaves out.
const EPOCH_BYTES: Range<usize> = 12..16;

#[derive(Clone, Copy, Debug)]
pub enum Corruption {
    /// Any bit of any batch.
    Bit,
    /// This bit of the last batch's leader epoch.
    LastEpochBit(u8),
    /// Noise from within one batch into the next few.
    Range,
}

impl World {
    /// A partition is corrupted once at most. `None` if there was nothing to corrupt.
    pub fn corrupt(&mut self, host: Host, id: PartitionId, how: Corruption) -> Option<()> {
        if self.is_running(host) || self.was_corrupted(id) || self.has_spare_disks() {
            return None;
        }
        let mut names = self.files(host, id);
        names.retain(|name| name.ends_with(".log"));
        let is_last = matches!(how, Corruption::LastEpochBit(_));
        let name = match is_last {
            true => names.last(),
            false => self.random.choice(&names),
        };
        let (disk, path) = (
            self.machines[host].disk.clone(),
            self.folder(id).join(name?),
        );
        let sound = disk.read(&path).ok()?;
        let batches: Vec<_> = Batches::new(&sound).map_while(Result::ok).collect();
        let index = match is_last {
            true => batches.len().checked_sub(1)?,
            false => self.random.choice(0..batches.len())?,
        };
        let start_of = |index| batches.iter().take(index).map(|b| b.size()).sum::<usize>();
        let (batch, start) = (&batches[index], start_of(index));
        let (within, bit) = match how {
            Corruption::LastEpochBit(bit) => (EPOCH_BYTES.end - 1 - usize::from(bit / 8), bit % 8),
            _ => (self.random.usize(..batch.size()), self.random.u8(..8)),
        };
        let mut flips = vec![(start + within, bit)];
        if let Corruption::Range = how {
            let end = start_of(batches.len().min(index + self.random.usize(1..=4)));
            flips.extend((start + within + 1..end).map(|at| (at, self.random.u8(..8))));
        } else if EPOCH_BYTES.contains(&within) {
            let offsets = batch.base_offset()..batch.end_offset();
            self.history.partitions.get_mut(&id)?.mislabelled =
                Some((offsets, batch.leader_epoch()));
            self.history.count("flipped epoch bits", 1);
        }
        tracing::info!("FAULT {how:?} at {:?} of {path:?} on {host}", flips[0]);
        for &(position, bit) in &flips {
            disk.flip_bit(&path, position as u64, bit).ok()?;
        }
        // Any of them may stay bad for longest: a repair goes from the front, and a cut from the end.
        let last = (index..batches.len()).rfind(|&at| start_of(at) <= flips[flips.len() - 1].0)?;
        let bytes = disk.read(&path).ok()?;
        let as_left = |at| (start_of(at), bytes[start_of(at)..start_of(at + 1)].to_vec());
        let bad = BadBytes {
            host,
            path,
            batches: (index..=last).map(as_left).collect(),
        };
        self.bad_bytes.insert(id, bad);
        self.charge(host, Impairment::Corruption, Some(id));
        Some(())
    }

    /// Leaves what looks like a piece of an unfinished write in the log's first segment.
    pub fn tear(&mut self, host: Host, id: PartitionId) -> std::io::Result<()> {
        let path = self.folder(id).join(format!("{:020}.log", 0));
        let file = self.machines[host].disk.open(&path)?;
        file.write_at(file.size()?, b"torn")
    }

    pub fn has_corrupted_any(&self) -> bool {
        !self.bad_bytes.is_empty()
    }

    pub fn had_epoch_flipped(&self, host: Host, id: PartitionId) -> bool {
        self.history.partitions[&id].mislabelled.is_some()
            && self.bad_bytes.get(&id).is_some_and(|bad| bad.host == host)
    }

    pub fn was_corrupted(&self, id: PartitionId) -> bool {
        self.bad_bytes.contains_key(&id)
    }

    /// The broker whose files still hold the partition's bad bytes.
    pub fn corrupt_host(&self, id: PartitionId) -> Option<Host> {
        let bad = self.bad_bytes.get(&id)?;
        let bytes = self.machines[bad.host].disk.read(&bad.path).ok()?;
        let remains =
            |(at, batch): &(usize, Vec<u8>)| bytes.get(*at..at + batch.len()) == Some(batch);
        bad.batches.iter().any(remains).then_some(bad.host)
    }
}
