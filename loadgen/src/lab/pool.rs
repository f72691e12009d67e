//! Which cluster a trial runs on.
//!
//! A trial gets new processes, so that it inherits nothing from the one before. There are two
//! exceptions: a JVM takes a minute to warm up, and a slice is shorter than a cluster's start.

use std::collections::BTreeMap;

use super::context::Lab;
use super::plan::{CellPlan, TargetKind};
use crate::cluster::{Cluster, ClusterSpec, Controllers, Target};

/// Room on a loop disk for metadata, the journal and segments that are prepared ahead.
const LOOP_DISK_SPARE_BYTES: u64 = 1 << 30;
/// For logs without a limit. It is within what ext4 allows a file.
const LOOP_DISK_BYTES_MAX: u64 = 1 << 40;
/// One in each of the first three zones, so that the quorum outlives any one zone.
const VOTERS_WITH_ZONES: usize = 3;

pub(super) fn cluster_spec(lab: &Lab, target: Target, cell: &CellPlan) -> ClusterSpec {
    let (needs, settings) = (cell.cluster_needs(), lab.broker_settings(&target, cell));
    let mut spec = ClusterSpec::new(target)
        .brokers(cell.brokers)
        .zones(needs.zones.into())
        .pin(&lab.plan.broker_cpus)
        .hosts(lab.hosts.by_node())
        .interrupt(lab.environment.interrupt.clone());
    if needs.zones > 0 {
        spec = spec.controllers(Controllers::Dedicated(VOTERS_WITH_ZONES));
    }
    if needs.peer_proxies {
        spec = spec.fault_network();
    }
    if needs.client_proxies {
        spec = spec.client_proxies();
    }
    if needs.loop_disks {
        // The image is sparse, so this costs nothing until it is written.
        let cutting = lab.runnable().filter(|cell| cell.cuts_power());
        let logs = cutting.map(|cell| lab.storage.limits(cell).peak_bytes_of(cell));
        let bytes = match lab.plan.share_faults {
            true => logs.fold(0, u64::saturating_add),
            false => logs.max().unwrap_or(0),
        };
        spec = spec.loop_disks(bytes.min(LOOP_DISK_BYTES_MAX) + LOOP_DISK_SPARE_BYTES);
    }
    (settings.into_iter()).fold(spec, |spec, (key, value)| spec.set(key, value))
}

/// A running cluster, and what readers of a cell that ran on it must know.
pub(super) struct Running {
    pub cluster: Cluster,
    pub notes: Vec<String>,
}

/// The clusters that wait for their next trial: at most one for each target and profile.
#[derive(Default)]
pub(super) struct Pool(BTreeMap<(TargetKind, Option<String>), Running>);

impl Pool {
    pub fn take(&mut self, cell: &CellPlan) -> Option<Running> {
        self.0.remove(&(cell.target, cell.profile.clone()))
    }

    /// Keeps the cluster that `last` ran on if the next cell of its target and profile can use
    /// it. Each cell comes with its round.
    pub fn offer<'a>(
        &mut self,
        running: Running,
        is_jvm: bool,
        (last, round): (&CellPlan, u32),
        mut coming: impl Iterator<Item = (&'a CellPlan, u32)>,
    ) {
        let key = (last.target, last.profile.clone());
        let next = coming.find(|(cell, _)| (cell.target, &cell.profile) == (key.0, &key.1));
        let suits = |(next, next_round): (&CellPlan, u32)| {
            let are_slices = last.is_slice() && next.is_slice() && round == next_round;
            next.cluster_needs() == last.cluster_needs() && (is_jvm || are_slices)
        };
        if next.is_some_and(suits) {
            self.0.insert(key, running);
        }
    }
}
