//! The lab: runs a plan's cells on clusters here or on other hosts, under faults, and keeps what
//! it measures.
//!
//! [`Lab::prepare`] checks a [`Plan`] against the machine and starts nothing. [`Lab::run`] then
//! measures each cell in turn, on a topic of its own, and writes the run's folder as it goes.

mod about;
mod clusters;
mod error;
mod estimate;
mod generator;
mod hosts;
mod meter;
pub mod omb;
mod plan;
mod run;
mod scene;
mod schedule;
mod search;
mod storage;
mod stories;
mod topics;
mod trial;
mod warmup;
mod watch;

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use acklog_protocol::client;
use acklog_protocol::security::Connector;

pub use error::Error;
pub use estimate::Estimate;
pub use hosts::serve_as_agent;
pub use plan::{BrokerSettings, Expansion, Matrix, Plan, PlanError, Settings, parse_size};
pub use run::{Destination, Outcome, Progress, saved_plan};

use crate::cluster;
use crate::results::{Fault, Fsync, Setup};
use hosts::Hosts;
use plan::{CellPlan, Duty, Role, TargetKind};
use storage::Storage;

const NO_PROXIES_ON_HOSTS: &str = "delay and network faults need the lab's proxies, which traffic \
    between hosts does not pass";

/// What a run needs from the machine. None of it is part of a plan, or of a report.
#[derive(Clone, Debug, Default)]
pub struct Environment {
    /// The `acklog` binary that runs the brokers.
    pub acklog: PathBuf,
    pub kafka_home: Option<PathBuf>,
    /// The cluster that cells with the target `external` use.
    pub bootstrap: Option<String>,
    /// How to connect to that cluster.
    pub security: Connector,
    /// The file that `security` came from. Generator hosts read their own, by default at this path.
    pub command_config: Option<PathBuf>,
    /// Where the brokers keep their data. By default, a temporary folder on a real disk.
    pub data_dir: Option<PathBuf>,
    /// Takes the place of the user's own ssh configuration, for a plan with hosts.
    pub ssh_config: Option<PathBuf>,
    /// Set it to end the run early. The cell in progress is given up.
    pub interrupt: Arc<AtomicBool>,
}

/// A plan that has been checked and can run.
pub struct Lab {
    plan: Plan,
    expansion: Expansion,
    environment: Environment,
    storage: Storage,
    /// Empty until [`Self::connect`].
    hosts: Hosts,
    /// Why power cuts cannot be done here, if the plan has some.
    no_power_cuts: Option<String>,
}

impl Lab {
    /// Finds every mistake in the plan. It starts and writes nothing.
    pub fn prepare(plan: Plan, environment: Environment) -> Result<Self, Error> {
        plan.check_nothing_is_hidden()?;
        let expansion = plan.expand()?;
        let is_here = plan.hosts.is_empty();
        let data_dir = environment.data_dir.as_deref().filter(|_| is_here);
        let storage = Storage::choose(data_dir, plan.disk_budget)?;
        let cuts_power = is_here && expansion.cells.iter().any(CellPlan::cuts_power);
        let no_power_cuts = cuts_power
            .then(cluster::loop_disks_available)
            .and_then(Result::err);
        let mut lab = Self {
            plan,
            expansion,
            environment,
            storage,
            hosts: Hosts::default(),
            no_power_cuts,
        };
        if !is_here {
            lab.storage.budget_for_hosts(lab.plan.disk_budget, None);
            if lab.starts_clusters() && lab.plan.hosts_with(Role::Broker).next().is_none() {
                return Err(PlanError(
                    "no host has the role `broker`; give it to one, or name a cluster with \
                     --bootstrap-server"
                        .into(),
                )
                .into());
            }
        }
        Ok(lab)
    }

    /// Starts an agent on each of the plan's hosts, unless that is done. They end with the lab.
    pub fn connect(&mut self) -> Result<(), Error> {
        let duties = self.duties();
        if duties.is_empty() || !self.hosts.is_empty() {
            return Ok(());
        }
        let hosts = Hosts::connect(&self.plan, &duties, &self.environment);
        self.check_interrupt()?;
        self.hosts = hosts?;
        self.no_power_cuts = self.hosts.loop_disks_available().err();
        let free_bytes = self.hosts.least_free_bytes();
        self.storage
            .budget_for_hosts(self.plan.disk_budget, free_bytes);
        Ok(())
    }

    /// Each host that has something to run, as the plan names it, and what that is.
    pub fn hosts(&self) -> impl Iterator<Item = (&str, String)> {
        let name = |duty: &Duty| self.plan.hosts[duty.number - 1].ssh.as_str();
        let duties = self.duties().into_iter();
        duties.map(move |duty| (name(&duty), duty.describe()))
    }

    pub fn plan(&self) -> &Plan {
        &self.plan
    }

    pub fn expansion(&self) -> &Expansion {
        &self.expansion
    }

    /// Each cell, with the reason if it will be skipped here.
    pub fn cells(&self) -> impl Iterator<Item = (Setup, Option<&str>)> {
        self.expansion
            .cells
            .iter()
            .map(|cell| (cell.setup(), self.skip_reason(cell)))
    }

    /// Whether this machine, and the hosts once they are connected, can run the plan. It sends
    /// nothing to an external cluster.
    pub fn check_machine(&self) -> Result<(), Error> {
        if self.plan.hosts_with(Role::Generator).next().is_none() {
            cluster::check_cpus(&self.plan.generator_cpus)?;
        }
        self.hosts.check_cpus(&self.plan)?;
        let (is_here, mut syncs) = (self.plan.hosts.is_empty(), false);
        let mut checked = BTreeSet::new();
        for cell in self.runnable() {
            if cell.target == TargetKind::External {
                self.external_address()?;
                continue;
            }
            let spec = self.cluster_spec(cell)?;
            if is_here {
                spec.check()
            } else {
                spec.check_shape()
            }?;
            if checked.insert(cell.target) {
                self.hosts.describe_target(&self.target(cell)?)?;
            }
            syncs |= cell.fsync != Fsync::Never;
        }
        if !is_here {
            return self
                .hosts
                .check_disks(syncs, |brokers| self.disk_of_brokers(brokers));
        }
        if syncs {
            self.storage.check_syncs()?;
        }
        self.storage.check_room(self.estimate().disk_bytes)
    }

    fn check_not_full(&self) -> Result<(), Error> {
        match self.hosts.is_empty() {
            true => self.storage.check_not_full(),
            false => self.hosts.check_not_full(),
        }
    }

    fn duties(&self) -> Vec<Duty> {
        self.plan.duties(self.starts_clusters())
    }

    fn starts_clusters(&self) -> bool {
        let mut cells = self.expansion.cells.iter();
        cells.any(|cell| cell.target != TargetKind::External)
    }

    fn check_external_cluster(&self) -> Result<(), Error> {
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

    /// The lab's own clusters speak plain text.
    fn security(&self, cell: &CellPlan) -> Connector {
        match cell.target {
            TargetKind::External => self.environment.security.clone(),
            _ => Connector::default(),
        }
    }

    fn external_address(&self) -> Result<&str, Error> {
        let missing = || Error::Machine("the target `external` needs --bootstrap-server".into());
        self.environment.bootstrap.as_deref().ok_or_else(missing)
    }

    fn runnable(&self) -> impl Iterator<Item = &CellPlan> + Clone {
        self.expansion
            .cells
            .iter()
            .filter(|cell| self.skip_reason(cell).is_none())
    }

    fn skip_reason(&self, cell: &CellPlan) -> Option<&str> {
        let needs_proxies = cell.needs_peer_proxies() || cell.fault == Fault::DropAcks;
        if needs_proxies && !self.plan.hosts.is_empty() {
            return Some(NO_PROXIES_ON_HOSTS);
        }
        self.no_power_cuts.as_deref().filter(|_| cell.cuts_power())
    }

    fn check_interrupt(&self) -> Result<(), Error> {
        if self.environment.interrupt.load(Ordering::Relaxed) {
            Err(Error::Interrupted)
        } else {
            Ok(())
        }
    }
}
