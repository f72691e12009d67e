//! How, where and with what a run was made. Nothing here names a host, a user or a private path.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::Percentiles;

/// The circumstances of a run.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct About {
    /// The plan's title, or empty.
    pub title: String,
    /// The plan's own words on what it asks, or empty.
    pub description: String,
    pub started_unix_ms: u64,
    /// The command line, without private paths and addresses.
    pub command: String,
    pub seed: u64,
    /// The version, commit and build profile of the generator.
    pub build: String,
    /// Repeats planned for each cell.
    pub repeats: u32,
    /// For each target: its version, and how it was started (JVM options, warm-up, io_uring).
    pub targets: BTreeMap<String, String>,
    /// Which processes ran, and what shared a host. A sentence or two.
    pub topology: String,
    /// Which processes were pinned to which processors, if any were.
    pub pinning: Option<String>,
    pub machine: Machine,
    pub floors: Floors,
    /// Whatever else a reader must know, such as a payload that was replaced.
    pub notes: Vec<String>,
}

/// The machine that ran the generator. A fact that it does not reveal is `None`.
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

/// The least that the machine's disk and network stack take, with no broker involved.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Floors {
    /// Writing 4 KiB into a preallocated file, and `fdatasync`.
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
