//! A checked plan, with the machines that it will run on.

use std::sync::atomic::Ordering;
use std::time::Duration;

use acklog_protocol::security::Connector;

use super::environment::Environment;
use super::error::Error;
use super::hosts::Hosts;
use super::plan::{Assignment, CellPlan, Expansion, Plan, PlanError, Role, Settings, TargetKind};
use super::schedule::{self, Turn};
use super::storage::Storage;
use crate::cluster::{self, Target, Timing};
use crate::results::{Fsync, Setup};

const NO_PROXIES_ON_HOSTS: &str = "delay and network faults need the lab's proxies, which traffic \
    between hosts does not pass";

const SELECTOR: (&str, &str) = (
    "replica.selector.class",
    "org.apache.kafka.common.replica.RackAwareReplicaSelector",
);

/// A plan that has been checked and can run.
pub struct Lab {
    pub(super) plan: Plan,
    pub(super) expansion: Expansion,
    pub(super) environment: Environment,
    pub(super) storage: Storage,
    /// Empty until [`Self::connect`].
    pub(super) hosts: Hosts,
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
            if lab.starts_clusters() && !lab.plan.has_host_for(Role::Broker) {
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
        let assignments = self.assignments();
        if assignments.is_empty() || !self.hosts.is_empty() {
            return Ok(());
        }
        let hosts = Hosts::connect(&self.plan, &assignments, &self.environment);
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
        let name = |assignment: &Assignment| self.plan.hosts[assignment.number - 1].ssh.as_str();
        let assignments = self.assignments().into_iter();
        assignments.map(move |assignment| (name(&assignment), assignment.describe()))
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

    pub(super) fn check_not_full(&self) -> Result<(), Error> {
        match self.hosts.is_empty() {
            true => self.storage.check_not_full(),
            false => self.hosts.check_not_full(),
        }
    }

    fn assignments(&self) -> Vec<Assignment> {
        self.plan.assignments(self.starts_clusters())
    }

    pub(super) fn starts_clusters(&self) -> bool {
        let mut cells = self.expansion.cells.iter();
        cells.any(|cell| cell.target != TargetKind::External)
    }

    /// Every repeat of every cell that can run here, in order.
    pub(super) fn turns(&self) -> Vec<Turn> {
        let (plan, cells) = (&self.plan, &self.expansion.cells);
        // A generator host runs one load at a time.
        let share = plan.share_faults && !plan.has_host_for(Role::Generator);
        let mut turns = schedule::interleave(cells, share, plan.seed);
        turns.retain(|turn| self.skip_reason(&cells[turn.cells[0]]).is_none());
        turns
    }

    /// The program that the lab starts for this cell. None for an external cluster.
    pub(super) fn target(&self, cell: &CellPlan) -> Option<Target> {
        let mut hosts = self.plan.hosts.iter();
        let on_a_host = hosts.find_map(|host| host.kafka_home.clone().map(Into::into));
        let kafka_home = self.environment.kafka_home.clone().or(on_a_host);
        match cell.target {
            TargetKind::Acklog => Some(Target::acklog(&self.environment.acklog)),
            TargetKind::Kafka => Some(Target::kafka(kafka_home.unwrap_or_default())),
            TargetKind::External => None,
        }
    }

    pub(super) fn is_jvm(&self, cell: &CellPlan) -> bool {
        let target = self.target(cell);
        target.is_some_and(|target| target.program().jvm_options().is_some())
    }

    /// An external cluster is taken to be as slow as Kafka.
    pub(super) fn timing(&self, cell: &CellPlan) -> Timing {
        let target = self.target(cell).unwrap_or_else(|| Target::kafka(""));
        let mut timing = target.program().timing();
        let settings = cell.broker_settings(&self.plan);
        if let Some(Ok(ms)) = settings
            .get("broker.session.timeout.ms")
            .map(|ms| ms.parse::<u32>())
        {
            timing.session_timeout = Duration::from_millis(ms.into());
        }
        timing
    }

    /// The plan's, over those that the target needs in the lab.
    pub(super) fn broker_settings(&self, target: &Target, cell: &CellPlan) -> Settings {
        let flush_intervals = self.runnable().filter_map(|cell| match cell.fsync {
            Fsync::Every(interval) => Some(interval),
            _ => None,
        });
        let needed = target.program().prompt_housekeeping(flush_intervals.min());
        // Cells with and without a rack share a cluster, and it redirects only those with one.
        let has_racks = (self.runnable()).any(|cell| cell.workload.client_rack.is_some());
        let selector = (has_racks && cell.zones > 0).then(|| (SELECTOR.0, SELECTOR.1.into()));
        let needed = needed
            .into_iter()
            .chain(selector)
            .map(|(key, value)| (key.into(), value));
        needed.chain(cell.broker_settings(&self.plan)).collect()
    }

    /// The longest that the cell's JVMs are warmed up.
    pub(super) fn jvm_warmup(&self, cell: &CellPlan) -> Duration {
        /// Faults restart the JVMs, so a long warm-up would be thrown away.
        const BEFORE_FAULTS_MAX: Duration = Duration::from_secs(6);
        match Duration::from_millis(self.plan.jvm_warmup_ms) {
            limit if cell.fault.is_none() => limit,
            limit => limit.min(BEFORE_FAULTS_MAX),
        }
    }

    /// The lab's own clusters speak plain text.
    pub(super) fn security(&self, cell: &CellPlan) -> Connector {
        match cell.target {
            TargetKind::External => self.environment.security.clone(),
            _ => Connector::default(),
        }
    }

    pub(super) fn external_address(&self) -> Result<&str, Error> {
        let missing = || Error::Machine("the target `external` needs --bootstrap-server".into());
        self.environment.bootstrap.as_deref().ok_or_else(missing)
    }

    pub(super) fn runnable(&self) -> impl Iterator<Item = &CellPlan> + Clone {
        self.expansion
            .cells
            .iter()
            .filter(|cell| self.skip_reason(cell).is_none())
    }

    pub(super) fn skip_reason(&self, cell: &CellPlan) -> Option<&str> {
        let needs = cell.cluster_needs();
        if (needs.peer_proxies || needs.client_proxies) && !self.plan.hosts.is_empty() {
            return Some(NO_PROXIES_ON_HOSTS);
        }
        self.no_power_cuts.as_deref().filter(|_| cell.cuts_power())
    }

    pub(super) fn check_interrupt(&self) -> Result<(), Error> {
        if self.environment.interrupt.load(Ordering::Relaxed) {
            Err(Error::Interrupted)
        } else {
            Ok(())
        }
    }
}
