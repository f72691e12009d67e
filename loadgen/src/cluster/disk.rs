//! A real file system whose power can be cut, on a loop device.
//!
//! It leaves nothing behind however this process ends: the image has no name, the loop device
//! clears itself with its last user, and the file system is mounted in no namespace but the node's.
#![allow(unsafe_code)]

use std::fs::{self, File};
use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{Duration, Instant};

use rustix::fs::{Mode, OFlags};
use rustix::io::Errno;
use rustix::mount::{self, FsMountFlags, FsOpenFlags, MountAttrFlags};
use serde::{Deserialize, Serialize};

use super::error::{Context, Error};
use super::process::POLL_INTERVAL;

const LOOP_CTL_GET_FREE: u32 = 0x4C82;
const LOOP_SET_STATUS64: u32 = 0x4C04;
const LOOP_CONFIGURE: u32 = 0x4C0A;
const LO_FLAGS_AUTOCLEAR: u32 = 4;
/// ext4 and XFS share this request and its flag.
const FS_IOC_SHUTDOWN: u32 = 0x8004_587D;
const GOING_FLAGS_NOLOGFLUSH: u32 = 2;

/// Another process can take a free loop device between our asking and our using it.
const ATTACH_ATTEMPTS_MAX: usize = 64;
const REMOUNT_TIMEOUT: Duration = Duration::from_secs(30);

/// `struct loop_info64` of `<linux/loop.h>`, with the fields that stay zero folded together.
#[repr(C)]
struct LoopInfo {
    before_size_limit: [u64; 4],
    /// Zero for the whole image.
    size_limit: u64,
    before_flags: [u32; 3],
    flags: u32,
    after_flags: [u8; 176],
}
const _: () = assert!(size_of::<LoopInfo>() == 232);

impl LoopInfo {
    fn new(size_limit: u64) -> Self {
        Self {
            before_size_limit: [0; 4],
            size_limit,
            before_flags: [0; 3],
            flags: LO_FLAGS_AUTOCLEAR,
            after_flags: [0; 176],
        }
    }
}

/// `struct loop_config`.
#[repr(C)]
struct LoopConfig {
    backing_file: u32,
    block_size: u32,
    info: LoopInfo,
    reserved: [u64; 8],
}
const _: () = assert!(size_of::<LoopConfig>() == 304);

/// What a loop disk is formatted with.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum FileSystem {
    #[default]
    Ext4,
    /// It needs a disk of at least 300 MiB.
    Xfs,
}

impl FileSystem {
    fn name(self) -> &'static str {
        match self {
            Self::Ext4 => "ext4",
            Self::Xfs => "xfs",
        }
    }

    fn format(self, device: &Path) -> io::Result<()> {
        // The image is sparse and so reads as zeros: there is nothing to initialise.
        let options = match self {
            Self::Ext4 => "-q -F -b 4096 -m 0 -E lazy_itable_init=1,lazy_journal_init=1,nodiscard",
            Self::Xfs => "-q -f -K",
        };
        let mut mkfs = Command::new(format!("mkfs.{}", self.name()));
        let output = mkfs.args(options.split(' ')).arg(device).output()?;
        if output.status.success() {
            return Ok(());
        }
        let complaint = String::from_utf8_lossy(&output.stderr);
        Err(io::Error::other(complaint.trim().to_owned()))
    }
}

/// Whether this process can make loop disks, and if not, why.
pub fn loop_disks_available() -> Result<(), String> {
    if !rustix::process::geteuid().is_root() {
        return Err("power cuts need root, to mount a loop device".to_owned());
    }
    LoopDisk::create(&std::env::temp_dir(), 8 << 20, FileSystem::Ext4)
        .map(drop)
        .map_err(|error| format!("power cuts need a loop-mounted ext4: {error}"))
}

pub(super) struct LoopDisk {
    /// Keeps the file system, and so its page cache, alive while the node is down.
    root: Option<OwnedFd>,
    device_path: PathBuf,
    device: File,
    file_system: FileSystem,
}

impl LoopDisk {
    /// Makes a sparse disk on the file system that holds `dir`.
    pub fn create(dir: &Path, bytes: u64, file_system: FileSystem) -> Result<Self, Error> {
        let image = tempfile::tempfile_in(dir)
            .and_then(|image| image.set_len(bytes).map(|()| image))
            .context(format!("create a disk image in {}", dir.display()))?;
        let (device, device_path) = attach(&image).context("attach a loop device")?;
        file_system
            .format(&device_path)
            .context(format!("run mkfs.{}", file_system.name()))?;
        let mut disk = Self {
            root: None,
            device_path,
            device,
            file_system,
        };
        disk.root = Some(disk.mount()?);
        Ok(disk)
    }

    /// A path to the disk's root that works from outside the node, until the next power cut.
    pub fn path(&self) -> PathBuf {
        let descriptor = self.root.as_ref().map_or(-1, AsRawFd::as_raw_fd);
        // In a PID namespace our own id may name another process in /proc.
        let process = fs::canonicalize("/proc/self").unwrap_or_else(|_| "/proc/self".into());
        process.join(format!("fd/{descriptor}"))
    }

    /// A new mount of the disk, attached nowhere.
    pub fn mount(&self) -> Result<OwnedFd, Error> {
        let mount = || {
            let context = mount::fsopen(self.file_system.name(), FsOpenFlags::FSOPEN_CLOEXEC)?;
            mount::fsconfig_set_string(&context, "source", &self.device_path)?;
            if self.file_system == FileSystem::Ext4 {
                mount::fsconfig_set_flag(&context, "noinit_itable")?;
            }
            mount::fsconfig_create(&context)?;
            mount::fsmount(
                &context,
                FsMountFlags::FSMOUNT_CLOEXEC,
                MountAttrFlags::empty(),
            )
        };
        mount().context(format!("mount {}", self.device_path.display()))
    }

    pub fn sync(&self) -> Result<(), Error> {
        rustix::fs::syncfs(self.open_root()?).context("sync the loop disk")
    }

    /// Opens the file system through its mount, never by a path, and checks that it lies on our
    /// loop device. Shutting down any other file system would take the machine with it.
    fn open_root(&self) -> Result<OwnedFd, Error> {
        let open = || {
            let flags = OFlags::RDONLY | OFlags::DIRECTORY | OFlags::CLOEXEC;
            let mount = self.root.as_ref().ok_or(Errno::NODEV)?;
            let root = rustix::fs::openat(mount, c".", flags, Mode::empty())?;
            if rustix::fs::fstat(&root)?.st_dev != rustix::fs::fstat(&self.device)?.st_rdev {
                return Err(io::Error::other("the file system is on another device"));
            }
            Ok(root)
        };
        open().context(format!("open {}", self.device_path.display()))
    }

    /// From now on nothing reaches the disk: neither data nor journal is flushed.
    pub fn cut_power(&self) -> Result<(), Error> {
        let root = self.open_root()?;
        let flags = GOING_FLAGS_NOLOGFLUSH;
        // SAFETY: this request reads one u32, which outlives the call.
        let status = unsafe { libc::ioctl(root.as_raw_fd(), FS_IOC_SHUTDOWN as _, &flags) };
        checked(status).map(drop).context("shut the loop disk down")
    }

    /// Shrinks the device under the file system, so that all IO fails until power is restored.
    pub fn fail(&self) -> Result<(), Error> {
        const ONE_BLOCK: u64 = 4096;
        self.limit_size(ONE_BLOCK)
    }

    fn limit_size(&self, bytes: u64) -> Result<(), Error> {
        let info = LoopInfo::new(bytes);
        // SAFETY: this request reads one `struct loop_info64`, whose size and layout `info` has.
        let status = unsafe { libc::ioctl(self.device.as_raw_fd(), LOOP_SET_STATUS64 as _, &info) };
        checked(status).map(drop).context("resize the loop device")
    }

    /// Forgets the page cache and replays the journal, as a boot would. The node must be gone.
    pub fn restore_power(&mut self) -> Result<(), Error> {
        let deadline = Instant::now() + REMOUNT_TIMEOUT;
        loop {
            self.root = None;
            self.limit_size(0)?;
            self.root = Some(self.mount()?);
            // While anything still holds the dead file system, a mount returns that same one.
            match tempfile::tempfile_in(self.path()) {
                Ok(_) => return Ok(()),
                Err(error) if error.kind() == io::ErrorKind::StorageFull => return Ok(()),
                Err(_) if Instant::now() < deadline => std::thread::sleep(POLL_INTERVAL),
                Err(error) => return Err(error).context("remount a disk that is still in use"),
            }
        }
    }
}

fn attach(image: &File) -> io::Result<(File, PathBuf)> {
    let open = |path: &Path| fs::OpenOptions::new().read(true).write(true).open(path);
    let control = open(Path::new("/dev/loop-control"))?;
    let config = LoopConfig {
        backing_file: image.as_raw_fd().cast_unsigned(),
        block_size: 0,
        info: LoopInfo::new(0),
        reserved: [0; 8],
    };
    for _ in 0..ATTACH_ATTEMPTS_MAX {
        // SAFETY: this request takes no argument.
        let number = checked(unsafe { libc::ioctl(control.as_raw_fd(), LOOP_CTL_GET_FREE as _) })?;
        let path = PathBuf::from(format!("/dev/loop{number}"));
        let device = open(&path)?;
        // SAFETY: this request reads one `struct loop_config`, whose size and layout `config` has.
        match checked(unsafe { libc::ioctl(device.as_raw_fd(), LOOP_CONFIGURE as _, &config) }) {
            Ok(_) => return Ok((device, path)),
            Err(error) if Errno::from_io_error(&error) == Some(Errno::BUSY) => {}
            Err(error) => return Err(error),
        }
    }
    Err(Errno::BUSY.into())
}

fn checked(status: libc::c_int) -> io::Result<libc::c_int> {
    if status < 0 {
        Err(io::Error::last_os_error())
    } else {
        Ok(status)
    }
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use super::*;

    /// A disk with a synced file, and that file open with more bytes in the page cache only.
    fn disk_with_unsynced_bytes() -> Option<(LoopDisk, File)> {
        if let Err(reason) = loop_disks_available() {
            assert!(std::env::var_os("CI").is_none(), "{reason}");
            eprintln!("skipped: {reason}");
            return None;
        }
        let disk = LoopDisk::create(&std::env::temp_dir(), 16 << 20, FileSystem::Ext4).unwrap();
        fs::write(disk.path().join("log"), b"synced").unwrap();
        disk.sync().unwrap();
        let mut log = File::options()
            .append(true)
            .open(disk.path().join("log"))
            .unwrap();
        log.write_all(&[7; 100_000]).unwrap();
        Some((disk, log))
    }

    fn after_a_power_cut(mut disk: LoopDisk, log: File) -> Vec<u8> {
        drop(log);
        disk.cut_power().unwrap();
        disk.restore_power().unwrap();
        fs::read(disk.path().join("log")).unwrap()
    }

    #[test]
    fn a_power_cut_keeps_synced_bytes_and_drops_the_rest() {
        let Some((disk, log)) = disk_with_unsynced_bytes() else {
            return;
        };
        assert_eq!(after_a_power_cut(disk, log), b"synced");
    }

    #[test]
    fn a_power_cut_refuses_a_file_system_on_another_device() {
        let Some(((mut ours, _), (other, mut log))) =
            disk_with_unsynced_bytes().zip(disk_with_unsynced_bytes())
        else {
            return;
        };
        ours.root = Some(other.mount().unwrap());
        let refusal = ours.cut_power().unwrap_err().to_string();
        assert!(refusal.contains("on another device"), "{refusal}");
        log.write_all(b"still running").unwrap();
        log.sync_data().unwrap();
    }

    #[test]
    fn a_failed_disk_takes_writes_into_the_cache_but_cannot_sync_them() {
        let Some((disk, mut log)) = disk_with_unsynced_bytes() else {
            return;
        };
        disk.fail().unwrap();
        log.write_all(b"cached").unwrap();
        assert_eq!(log.sync_data().unwrap_err().raw_os_error(), Some(libc::EIO));
        assert_eq!(after_a_power_cut(disk, log), b"synced");
    }
}
