//! Disks that go back in time, or are not there.

use std::io;
use std::mem;
use std::path::Path;

use acklog_engine::Disk;
use acklog_engine::sim::MemDisk;

use super::state::World;
use crate::budget::Impairment;
use crate::ids::Host;

impl World {
    /// Takes a snapshot of the broker's disk, whether or not its process runs.
    pub fn back_up(&mut self, host: Host) {
        tracing::info!("FAULT back up {host}");
        self.machines[host].backup = Some(snapshot(&self.machines[host].disk));
    }

    /// Kills the process, and sets the broker's disk back to its snapshot, if it has one.
    pub fn restore(&mut self, host: Host) {
        if let Some(backup) = self.machines[host].backup.take() {
            self.kill(host);
            tracing::info!("FAULT restore {host}");
            self.history.count("restored disks", 1);
            let machine = &mut self.machines[host];
            (machine.disk, machine.was_restored) = (backup, true);
            self.charge(host, Impairment::Restore, None);
        }
    }

    /// Kills the process, and leaves it an empty mount point.
    pub fn unmount(&mut self, host: Host) {
        if self.machines[host].unmounted.is_none() {
            self.kill(host);
            tracing::info!("FAULT unmount {host}");
            self.history.count("missing volumes", 1);
            let machine = &mut self.machines[host];
            machine.disk.set_full(false);
            machine.unmounted = Some(mem::take(&mut machine.disk));
            self.charge(host, Impairment::Unmount, None);
        }
    }

    /// Kills the process, and hides what it has written under the volume that was away.
    pub fn remount(&mut self, host: Host) {
        if let Some(volume) = self.machines[host].unmounted.take() {
            self.kill(host);
            tracing::info!("FAULT remount {host}");
            let machine = &mut self.machines[host];
            // A volume that returns before the controller has missed it is like a snapshot.
            (machine.disk, machine.was_restored) = (volume, true);
            self.charge(host, Impairment::Remount, None);
        }
    }

    /// Whether a disk that is out of use could come back, with whatever damage it has.
    pub fn has_spare_disks(&self) -> bool {
        (self.machines.iter()).any(|it| it.backup.is_some() || it.unmounted.is_some())
    }

    pub fn back_up_voter(&mut self, host: Host) {
        tracing::info!("FAULT back up voter {host}");
        self.machines[host].voter_backup = Some(snapshot(&self.machines[host].voter_disk));
    }

    pub fn restore_voter(&mut self, host: Host) {
        if let Some(backup) = self.machines[host].voter_backup.take() {
            self.kill(host);
            tracing::info!("FAULT restore voter {host}");
            self.history.count("restored voters", 1);
            self.machines[host].voter_disk = backup;
        }
    }

    pub fn set_voter_disk_full(&mut self, host: Host, is_full: bool) {
        tracing::info!("FAULT disk of voter {host} full: {is_full}");
        self.history.count("voters' full disks", is_full.into());
        self.machines[host].voter_disk.set_full(is_full);
    }

    pub fn fail_voter_sync(&mut self, host: Host) {
        tracing::info!("FAULT the next sync of voter {host} fails");
        self.machines[host].voter_disk.fail_syncs(1);
    }
}

fn snapshot(disk: &MemDisk) -> MemDisk {
    let copy = MemDisk::new();
    copy_folder(disk, &copy, Path::new("/")).expect("a new disk has room");
    copy
}

fn copy_folder(from: &MemDisk, to: &MemDisk, folder: &Path) -> io::Result<()> {
    to.create_dir(folder)?;
    for path in from.list(folder)?.iter().map(|name| folder.join(name)) {
        if from.list(&path).is_ok() {
            copy_folder(from, to, &path)?;
        } else {
            let file = to.create(&path)?;
            file.write_at(0, &from.read(&path)?)?;
            file.sync()?;
        }
    }
    to.sync_dir(folder)
}
