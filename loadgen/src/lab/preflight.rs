//! Whether the machines can run a plan, found out before anything is measured.

use std::collections::BTreeSet;

use acklog_protocol::client;

use super::context::Lab;
use super::error::Error;
use super::plan::{Role, TargetKind};
use super::pool::cluster_spec;
use crate::cluster;
use crate::results::Fsync;

impl Lab {
    /// Whether this machine, and the hosts once they are connected, can run the plan. It sends
    /// nothing to an external cluster.
    pub fn check_machine(&self) -> Result<(), Error> {
        if !self.plan.has_host_for(Role::Generator) {
            cluster::check_cpus(&self.plan.generator_cpus)?;
        }
        self.hosts.check_cpus(&self.plan)?;
        let (is_here, mut syncs) = (self.plan.hosts.is_empty(), false);
        let mut checked = BTreeSet::new();
        for cell in self.runnable() {
            let Some(target) = self.target(cell) else {
                self.external_address()?;
                continue;
            };
            if checked.insert(cell.target) {
                self.hosts.describe_target(&target)?;
            }
            match cluster_spec(self, target, cell) {
                spec if is_here => spec.check(),
                spec => spec.check_shape(),
            }?;
            syncs |= cell.fsync != Fsync::Never;
        }
        if !is_here {
            return (self.hosts).check_disks(syncs, |brokers| self.disk_of_brokers(brokers));
        }
        if syncs {
            self.storage.check_syncs()?;
        }
        self.storage.check_room(self.estimate().disk_bytes)
    }

    pub(super) fn check_external_cluster(&self) -> Result<(), Error> {
        let external = self
            .runnable()
            .filter(|cell| cell.target == TargetKind::External);
        let Some(copies) = external.map(|cell| cell.replication_factor).max() else {
            return Ok(());
        };
        let options = self.environment.security.clone().into();
        let brokers = client::Cluster::connect_with(self.external_address()?, options)?
            .brokers()?
            .len();
        if brokers < usize::from(copies) {
            return Err(Error::Machine(format!(
                "replication factor {copies} needs {copies} brokers, and that cluster has \
                 {brokers}; add --replication-factor {brokers}"
            )));
        }
        Ok(())
    }
}
