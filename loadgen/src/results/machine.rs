//! Facts about this machine, from `/proc` and `/sys`. None of them identifies it.

use std::fs;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

/// Mount options with a value that say how the filesystem behaves. Other values can be paths,
/// addresses or user names.
const HARMLESS_VALUED_OPTIONS: [&str; 9] = [
    "data", "commit", "barrier", "errors", "compress", "discard", "size", "logbufs", "logbsize",
];

/// A fact that the machine does not reveal is `None`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Machine {
    pub cpu: Option<String>,
    /// Those that this process may use.
    pub cores: u32,
    pub governor: Option<String>,
    pub idle_states: Option<String>,
    pub memory_bytes: Option<u64>,
    pub kernel: Option<String>,
    pub virtualisation: Option<String>,
    pub cgroup_cpu: Option<String>,
    pub cgroup_memory: Option<String>,
    pub clock_source: Option<String>,
    /// The kernel's `vm.dirty_*` settings.
    pub dirty_pages: Option<String>,
    /// Under the brokers' data, if they ran here.
    pub disk: Option<Disk>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Disk {
    pub device: Option<String>,
    pub write_cache: Option<String>,
    pub filesystem: Option<String>,
    pub mount_options: Option<String>,
    pub total_bytes: u64,
    pub free_bytes: u64,
}

impl Machine {
    /// `data_dir` is where brokers keep their logs, if they run here. It need not exist yet.
    pub fn read(data_dir: Option<&Path>) -> Self {
        let cpuinfo = read("/proc/cpuinfo").unwrap_or_default();
        let cpu0 = Path::new("/sys/devices/system/cpu/cpu0");
        let idle_states: Vec<_> = (0..)
            .map_while(|state| read(cpu0.join(format!("cpuidle/state{state}/name"))))
            .collect();
        let dirty: Vec<_> = ["ratio", "background_ratio", "bytes", "expire_centisecs"]
            .iter()
            .filter_map(|name| Some((name, read(format!("/proc/sys/vm/dirty_{name}"))?)))
            .filter(|(_, value)| value != "0")
            .map(|(name, value)| format!("dirty_{name}={value}"))
            .collect();
        let memory_bytes = read("/proc/meminfo")
            .and_then(|info| {
                field(&info, "MemTotal")?
                    .strip_suffix(" kB")?
                    .parse::<u64>()
                    .ok()
            })
            .map(|kib| kib * 1024);
        Self {
            cpu: field(&cpuinfo, "model name").map(Into::into),
            cores: std::thread::available_parallelism().map_or(0, |cores| cores.get() as u32),
            governor: read(cpu0.join("cpufreq/scaling_governor")),
            idle_states: (!idle_states.is_empty()).then(|| idle_states.join(", ")),
            memory_bytes,
            kernel: read("/proc/sys/kernel/osrelease")
                .map(|release| format!("Linux {release} {}", std::env::consts::ARCH)),
            virtualisation: virtualisation(&cpuinfo),
            cgroup_cpu: cgroup_cpu(),
            cgroup_memory: cgroup_memory(memory_bytes),
            clock_source: read("/sys/devices/system/clocksource/clocksource0/current_clocksource"),
            dirty_pages: (!dirty.is_empty()).then(|| dirty.join(", ")),
            disk: data_dir.and_then(disk),
        }
    }
}

/// Measures the share of processor time that the hypervisor gives to somebody else.
#[derive(Clone, Copy, Debug)]
pub(crate) struct StealMeter {
    stolen: u64,
    total: u64,
}

impl StealMeter {
    pub fn start() -> Self {
        let stat = read("/proc/stat").unwrap_or_default();
        // user, nice, system, idle, iowait, irq, softirq, steal
        let ticks: Vec<u64> = stat
            .split_whitespace()
            .skip(1)
            .take(8)
            .filter_map(|n| n.parse().ok())
            .collect();
        Self {
            stolen: ticks.get(7).copied().unwrap_or(0),
            total: ticks.iter().sum(),
        }
    }

    /// From 0 to 1, since [`start`](Self::start).
    pub fn share(&self) -> f64 {
        let now = Self::start();
        now.stolen.saturating_sub(self.stolen) as f64
            / now.total.saturating_sub(self.total).max(1) as f64
    }
}

pub(super) fn read(path: impl AsRef<Path>) -> Option<String> {
    let text = fs::read_to_string(path).ok()?;
    Some(text.trim().to_owned()).filter(|text| !text.is_empty())
}

/// `dir`, or its nearest ancestor that exists.
pub(super) fn nearest_existing(dir: &Path) -> Option<PathBuf> {
    std::path::absolute(dir)
        .ok()?
        .ancestors()
        .find_map(|dir| dir.canonicalize().ok())
}

fn field<'a>(text: &'a str, name: &str) -> Option<&'a str> {
    let mut fields = text.lines().filter_map(|line| line.split_once(':'));
    fields
        .find(|(key, _)| key.trim() == name)
        .map(|(_, value)| value.trim())
}

fn virtualisation(cpuinfo: &str) -> Option<String> {
    let guest = field(cpuinfo, "flags").map(|flags| flags.split(' ').any(|f| f == "hypervisor"));
    let container = ["/.dockerenv", "/run/.containerenv"]
        .iter()
        .any(|p| Path::new(p).exists());
    let text = match (guest, container) {
        (Some(true), true) => "container in a virtual machine",
        (Some(true), false) => "virtual machine",
        (_, true) => "container",
        (Some(false), false) => "none",
        (None, false) => return None,
    };
    Some(text.into())
}

/// The folders of this process's cgroup and its ancestors, in version 2 and in version 1.
fn cgroup_dirs(controller: &str) -> Vec<PathBuf> {
    let mut dirs = Vec::new();
    for line in read("/proc/self/cgroup").unwrap_or_default().lines() {
        let [_, controllers, path] = line.splitn(3, ':').collect::<Vec<_>>()[..] else {
            continue;
        };
        if controllers.is_empty() || controllers.split(',').any(|name| name == controller) {
            let root = Path::new("/sys/fs/cgroup").join(controllers);
            dirs.extend(
                Path::new(path.trim_start_matches('/'))
                    .ancestors()
                    .map(|p| root.join(p)),
            );
        }
    }
    dirs
}

fn cgroup_cpu() -> Option<String> {
    let limits: Vec<String> = cgroup_dirs("cpu")
        .iter()
        .filter_map(|dir| {
            let v1 = |name: &str| read(dir.join(format!("cpu.cfs_{name}_us")));
            read(dir.join("cpu.max"))
                .or_else(|| Some(format!("{} {}", v1("quota")?, v1("period")?)))
        })
        .collect();
    let cores = limits.iter().filter_map(|limit| {
        let (quota, period) = limit.split_once(' ')?;
        Some(quota.parse::<u64>().ok()? as f64 / period.parse::<f64>().ok()?)
    });
    match cores.min_by(f64::total_cmp) {
        Some(cores) => Some(format!("{cores:.2} cores")),
        None => (!limits.is_empty()).then(|| "no limit".into()),
    }
}

fn cgroup_memory(installed: Option<u64>) -> Option<String> {
    let limits: Vec<String> = cgroup_dirs("memory")
        .iter()
        .filter_map(|dir| {
            read(dir.join("memory.max")).or_else(|| read(dir.join("memory.limit_in_bytes")))
        })
        .collect();
    let lowest = limits
        .iter()
        .filter_map(|limit| limit.parse::<u64>().ok())
        .min();
    match lowest.filter(|&bytes| installed.is_none_or(|installed| bytes < installed)) {
        Some(bytes) => Some(format!("{:.1} GiB", bytes as f64 / f64::from(1 << 30))),
        None => (!limits.is_empty()).then(|| "no limit".into()),
    }
}

fn disk(dir: &Path) -> Option<Disk> {
    let dir = nearest_existing(dir)?;
    let space = rustix::fs::statvfs(&dir).ok()?;
    let mount = find_mount(&read("/proc/self/mountinfo").unwrap_or_default(), &dir);
    let block = mount.as_ref().and_then(|mount| {
        let block = Path::new("/sys/dev/block")
            .join(&mount.device_number)
            .canonicalize()
            .ok()?;
        // A partition's queue belongs to the disk above it.
        block
            .ancestors()
            .take(2)
            .find(|dir| dir.join("queue").exists())
            .map(Path::to_owned)
    });
    let device = block.as_ref().and_then(|block| {
        let name = block.file_name()?.to_string_lossy();
        Some(match read(block.join("device/model")) {
            Some(model) => format!("{name} ({model})"),
            None => name.into_owned(),
        })
    });
    Some(Disk {
        device,
        write_cache: block.and_then(|block| read(block.join("queue/write_cache"))),
        filesystem: mount.as_ref().map(|mount| mount.filesystem.clone()),
        mount_options: mount.map(|mount| mount.options),
        total_bytes: space.f_blocks * space.f_frsize,
        free_bytes: space.f_bavail * space.f_frsize,
    })
}

#[derive(Debug, PartialEq)]
struct Mount {
    device_number: String,
    filesystem: String,
    options: String,
}

/// The deepest mount that holds `dir`, and of several on one point the last.
fn find_mount(mountinfo: &str, dir: &Path) -> Option<Mount> {
    let mounts = mountinfo.lines().filter_map(|line| {
        let (mount, superblock) = line.split_once(" - ")?;
        let mount: Vec<_> = mount.split(' ').collect();
        let superblock: Vec<_> = superblock.split(' ').collect();
        let point = mount.get(4)?.replace("\\040", " ");
        let mut options = Vec::new();
        for option in mount
            .get(5)?
            .split(',')
            .chain(superblock.get(2)?.split(','))
        {
            let key = option.split_once('=').map(|(key, _)| key);
            if key.is_none_or(|key| HARMLESS_VALUED_OPTIONS.contains(&key))
                && !options.contains(&option)
            {
                options.push(option);
            }
        }
        let found = Mount {
            device_number: mount[2].into(),
            filesystem: superblock[0].into(),
            options: options.join(","),
        };
        dir.starts_with(&point).then_some((point.len(), found))
    });
    mounts
        .max_by_key(|(depth, _)| *depth)
        .map(|(_, mount)| mount)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_deepest_mount_is_described_without_paths_or_addresses() {
        let mountinfo = "\
            32 2 254:0 / / rw,relatime - ext4 /dev/vda rw,data=ordered\n\
            40 32 0:50 / /mnt/my\\040data rw,noatime shared:1 - nfs4 nas:/x rw,hard,addr=10.0.0.7\n\
            41 32 0:51 / /mnt/my rw - overlay overlay rw,lowerdir=/home/ann/layers\n";
        let mount = |dir| find_mount(mountinfo, Path::new(dir)).unwrap();
        assert_eq!(mount("/var/lib").options, "rw,relatime,data=ordered");
        assert_eq!(mount("/mnt/my data/logs").options, "rw,noatime,hard");
        assert_eq!(
            (
                &*mount("/mnt/my/x").filesystem,
                &*mount("/mnt/my/x").options
            ),
            ("overlay", "rw")
        );
    }

    #[test]
    fn a_folder_that_is_not_there_yet_has_its_parents_disk() {
        let dir = tempfile::tempdir().unwrap();
        let machine = Machine::read(Some(&dir.path().join("not/yet")));
        assert!(machine.cores > 0 && machine.kernel.is_some() && machine.memory_bytes.is_some());
        assert!(machine.disk.unwrap().filesystem.is_some());
    }
}
