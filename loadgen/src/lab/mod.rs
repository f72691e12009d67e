//! The lab: runs a plan's cells on local clusters, under faults, and keeps what it measures.
//!
//! [`Lab::prepare`] checks a [`Plan`] against the machine and starts nothing. [`Lab::run`] then
//! measures each cell in turn, on a topic of its own, and writes the run's folder as it goes.

mod about;
mod clusters;
mod error;
mod estimate;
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

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use acklog_protocol::client;
use acklog_protocol::security::Connector;

pub use error::Error;
pub use estimate::Estimate;
pub use plan::{BrokerSettings, Expansion, Matrix, Plan, PlanError, Settings, parse_size};
pub use run::{Destination, Outcome, Progress, saved_plan};

use crate::cluster;
use crate::results::{Fsync, Setup};
use plan::{CellPlan, TargetKind};
use storage::Storage;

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
    /// Where the brokers keep their data. By default, a temporary folder on a real disk.
    pub data_dir: Option<PathBuf>,
    /// Set it to end the run early. The cell in progress is given up.
    pub interrupt: Arc<AtomicBool>,
}

/// A plan that has been checked and can run.
pub struct Lab {
    plan: Plan,
    expansion: Expansion,
    environment: Environment,
    storage: Storage,
    /// Why power cuts cannot be done here, if the plan has some.
    no_power_cuts: Option<String>,
}

impl Lab {
    /// Finds every mistake in the plan. It starts and writes nothing.
    pub fn prepare(plan: Plan, environment: Environment) -> Result<Self, Error> {
        plan.check_nothing_is_hidden()?;
        let expansion = plan.expand()?;
        let storage = Storage::choose(environment.data_dir.as_deref(), plan.disk_budget)?;
        let cuts_power = expansion.cells.iter().any(CellPlan::cuts_power);
        let no_power_cuts = cuts_power
            .then(cluster::loop_disks_available)
            .and_then(Result::err);
        Ok(Self {
            plan,
            expansion,
            environment,
            storage,
            no_power_cuts,
        })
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

    /// Whether this machine can run the plan. It sends nothing to an external cluster.
    pub fn check_machine(&self) -> Result<(), Error> {
        cluster::check_cpus(&self.plan.generator_cpus)?;
        for cell in self.runnable() {
            if cell.target == TargetKind::External {
                self.external_address()?;
                continue;
            }
            self.cluster_spec(cell)?.check()?;
            if cell.fsync != Fsync::Never {
                self.storage.check_syncs()?;
            }
        }
        self.storage.check_room(self.estimate().disk_bytes)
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
