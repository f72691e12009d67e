//! What `/proc` says about a node.

use std::collections::BTreeSet;
use std::fs;
use std::time::Duration;

use serde::{Deserialize, Serialize};

/// What a node has used.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Usage {
    /// User and system time, summed over the node's restarts.
    pub cpu: Duration,
    /// All resident memory, mapped files included.
    pub resident_bytes: u64,
    /// Resident heap and stacks, without mapped files.
    pub anonymous_bytes: u64,
}

/// Works until the process is reaped; after its exit only the CPU time is left.
pub(super) fn usage(pid: u32) -> Usage {
    let read = |name| fs::read_to_string(format!("/proc/{pid}/{name}")).unwrap_or_default();
    let status = read("status");
    let bytes = |field| {
        let line = status.lines().find_map(|line| line.strip_prefix(field));
        let kib = line.and_then(|rest| rest.split_whitespace().next()?.parse::<u64>().ok());
        kib.unwrap_or(0) * 1024
    };
    let ticks = cpu_ticks(&read("stat")).unwrap_or(0);
    Usage {
        cpu: from_ticks(ticks),
        resident_bytes: bytes("VmRSS:"),
        anonymous_bytes: bytes("RssAnon:"),
    }
}

/// The processor time of the threads whose names, which Linux cuts to 15 bytes, contain `name`.
pub(super) fn thread_cpu(pid: u32, name: &str) -> Duration {
    let threads = fs::read_dir(format!("/proc/{pid}/task"))
        .into_iter()
        .flatten()
        .flatten();
    let stats = threads.flat_map(|thread| fs::read_to_string(thread.path().join("stat")));
    from_ticks(
        stats
            .filter(|stat| stat.contains(name))
            .filter_map(|stat| cpu_ticks(&stat))
            .sum(),
    )
}

fn from_ticks(ticks: u64) -> Duration {
    Duration::from_micros(ticks * 1_000_000 / rustix::param::clock_ticks_per_second())
}

fn cpu_ticks(stat: &str) -> Option<u64> {
    // The command name may hold spaces and brackets, so fields are counted from its end.
    let mut fields = stat.rsplit_once(')')?.1.split_whitespace().skip(11);
    Some(fields.next()?.parse::<u64>().ok()? + fields.next()?.parse::<u64>().ok()?)
}

/// The inodes of the sockets held by a process and its children (`java` may be a script).
pub(super) fn socket_inodes(pid: u32) -> BTreeSet<u64> {
    let descriptors = fs::read_dir(format!("/proc/{pid}/fd"))
        .into_iter()
        .flatten()
        .flatten();
    let mut inodes: BTreeSet<u64> = descriptors
        .filter_map(|entry| {
            let link = fs::read_link(entry.path()).ok()?;
            link.to_str()?
                .strip_prefix("socket:[")?
                .strip_suffix(']')?
                .parse()
                .ok()
        })
        .collect();
    let children = fs::read_to_string(format!("/proc/{pid}/task/{pid}/children"));
    for child in children
        .unwrap_or_default()
        .split_whitespace()
        .flat_map(str::parse)
    {
        inodes.extend(socket_inodes(child));
    }
    inodes
}

#[cfg(test)]
mod tests {
    #[test]
    fn cpu_time_is_found_after_an_awkward_command_name() {
        let stat = "7 (a) b) S 1 7 7 0 -1 4194304 90 0 0 0 12 30 5 5 20 0 1 0";
        assert_eq!(super::cpu_ticks(stat), Some(42));
    }
}
