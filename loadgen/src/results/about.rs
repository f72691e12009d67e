//! How, where and with what a run was made. Nothing here names a host, a user or a private path.

use std::collections::BTreeMap;
use std::path::Path;
use std::process::Command;
use std::time::{SystemTime, UNIX_EPOCH};

use serde::{Deserialize, Serialize};

use super::floors::Floors;
use super::machine::Machine;
use super::privacy;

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
    /// With `hosts`, these two are those of the first host that ran a broker, if any did.
    pub machine: Machine,
    pub floors: Floors,
    /// Empty if the lab started nothing on other machines.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub hosts: Vec<Host>,
    /// Whatever else a reader must know, such as a payload that was replaced.
    pub notes: Vec<String>,
}

impl About {
    /// The facts that are known when this process starts a run. `data_dir` is where brokers keep
    /// their logs, if they run here.
    pub fn begin(seed: u64, repeats: u32, data_dir: Option<&Path>) -> Self {
        let arguments: Vec<String> = std::env::args_os()
            .skip(1)
            .map(|arg| arg.to_string_lossy().into_owned())
            .collect();
        let since_1970 = SystemTime::now()
            .duration_since(UNIX_EPOCH)
            .unwrap_or_default();
        Self {
            started_unix_ms: since_1970.as_millis() as u64,
            command: privacy::command_line(
                &arguments,
                &std::env::current_dir().unwrap_or_default(),
            ),
            seed,
            build: build(),
            repeats,
            machine: Machine::read(data_dir),
            ..Self::default()
        }
    }

    /// A note for measurements made under these circumstances in a run that began under others.
    pub(crate) fn departure_from(&self, first: &Self) -> Option<String> {
        let lasting = |machine: &Machine| {
            let mut machine = machine.clone();
            machine.disk.iter_mut().for_each(|disk| disk.free_bytes = 0);
            machine
        };
        let build =
            (self.build != first.build).then(|| format!("by another build ({})", self.build));
        let machines = |about: &Self| {
            let hosts = about.hosts.iter().map(|host| &host.machine);
            Vec::from_iter([&about.machine].into_iter().chain(hosts).map(lasting))
        };
        let machine = (machines(self) != machines(first)).then(|| {
            let cpu = self
                .machine
                .cpu
                .as_deref()
                .unwrap_or("an unknown processor");
            let cores = self.machine.cores;
            format!("on another machine, disk or system setup ({cores}-core, {cpu})")
        });
        let changes = build
            .into_iter()
            .chain(machine)
            .reduce(|a, b| format!("{a} and {b}"))?;
        Some(format!(
            "The run was resumed, and some repeats were measured {changes}."
        ))
    }

    pub(crate) fn is_debug_build(&self) -> bool {
        let hosts = self.hosts.iter().map(|host| &host.build);
        hosts
            .chain([&self.build])
            .any(|build| build.contains(DEBUG_BUILD))
    }
}

const DEBUG_BUILD: &str = "debug build";

/// The version, profile and commit of this program.
pub(crate) fn build() -> String {
    let profile = if cfg!(debug_assertions) {
        DEBUG_BUILD
    } else {
        "release build"
    };
    let source = source_commit().map(|commit| format!(", source at {commit}"));
    let version = env!("CARGO_PKG_VERSION");
    format!("acklog {version}, {profile}{}", source.unwrap_or_default())
}

/// The commit of the checkout that this program was built in, if that is still there and no
/// source file has changed since.
fn source_commit() -> Option<String> {
    let workspace = Path::new(env!("CARGO_MANIFEST_DIR")).parent()?;
    if !workspace.join(".git").exists() {
        return None;
    }
    let git = |arguments: &[&str]| {
        let mut git = Command::new("git");
        git.arg("--no-optional-locks")
            .args(arguments)
            .current_dir(workspace);
        let output = git.output().ok().filter(|output| output.status.success())?;
        Some(String::from_utf8_lossy(&output.stdout).trim().to_owned())
    };
    let modified = |path: &Path| path.metadata().and_then(|file| file.modified()).ok();
    let built = modified(&std::env::current_exe().ok()?)?;
    let sources = git(&[
        "ls-files",
        "--",
        "*src/*",
        "Cargo.lock",
        ":!bench",
        ":!*tests*",
    ])?;
    let is_current = sources
        .lines()
        .all(|file| modified(&workspace.join(file)) <= Some(built));
    // Publishing one report must not mark the next as modified.
    let changes = git(&["status", "--porcelain", "-uno", "--", ":!results", ":!*.md"])?;
    let mark = if changes.is_empty() { "" } else { "-modified" };
    Some(git(&["describe", "--always"])? + mark).filter(|_| is_current)
}

/// A machine on which the lab started something over ssh.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Host {
    /// Its place among the plan's hosts, from 1.
    pub number: usize,
    /// Such as `broker 1 and the controller`.
    pub runs: String,
    pub build: String,
    /// The quickest exchange between the lab and the host, through ssh.
    pub ssh_round_trip_us: f64,
    pub machine: Machine,
    pub floors: Floors,
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::results::Disk;

    #[test]
    fn another_build_or_machine_is_a_departure_and_a_fuller_disk_is_not() {
        let mut first = About::default();
        first.machine.disk = Some(Disk::default());
        let after = |change: fn(&mut About)| {
            let mut now = first.clone();
            change(&mut now);
            now.departure_from(&first)
        };
        assert_eq!(
            after(|now| now.machine.disk.as_mut().unwrap().free_bytes = 9),
            None
        );
        assert!(
            after(|now| now.build = "acklog 9".into())
                .unwrap()
                .contains("another build (acklog 9)")
        );
        assert!(
            after(|now| now.machine.cores = 64)
                .unwrap()
                .contains("another machine")
        );
    }
}
