//! Carries out a fault's steps.
//!
//! Steps wait on what the cluster does, not on the clock, so a fault is the same on a target that
//! notices a death in milliseconds and on one that takes ten seconds.

use std::time::{Duration, Instant};

use acklog_protocol::client::{self, Election};

use super::generator::Generator;
use super::monitor::{Monitor, POLL_INTERVAL};
use super::watch::{View, list};
use crate::cluster::{Node, NodeFault, NodeId};
use crate::lab::error::Error;
use crate::lab::plan::CellPlan;
use crate::results::{Acks, EventKind, Step, Verb, Victims};

/// Each way. Far beyond any healthy latency, and far within `replica.lag.time.max.ms`.
const SLOW_NODE_DELAY: Duration = Duration::from_millis(50);
const ACK_DROPS: u32 = 5;

pub(super) struct Injector<'a> {
    pub monitor: Monitor<'a>,
    /// One for each cell, once the load has started.
    pub loads: Vec<Generator>,
    cells: &'a [&'a CellPlan],
    /// How long a silent broker goes unnoticed.
    session_timeout: Duration,
    /// How long the cluster may take over any one change, restarts included.
    timeout: Duration,
    /// Of the first partition when its ISR was last full, the leader first.
    replicas: Vec<NodeId>,
    /// Since the last recovery.
    has_wiped: bool,
    has_healed: bool,
    /// When a node last fell silent with its connections open.
    silenced: Option<Instant>,
}

impl<'a> Injector<'a> {
    /// The cells share their fault and their timing.
    pub fn new(
        monitor: Monitor<'a>,
        cells: &'a [&'a CellPlan],
        session_timeout: Duration,
        start_timeout: Duration,
    ) -> Self {
        Self {
            monitor,
            loads: Vec::new(),
            cells,
            session_timeout,
            timeout: 2 * session_timeout + start_timeout / 2,
            replicas: Vec::new(),
            has_wiped: false,
            has_healed: false,
            silenced: None,
        }
    }

    /// Does the cells' fault. Unless that is a steady one, it ends with a recovery.
    pub fn inject(&mut self) -> Result<(), Error> {
        let cell = self.cells[0];
        let wait = cell.wait() / cell.fault_rounds();
        let mut steps = cell.fault.steps();
        if !cell.fault.is_steady() && steps.last() != Some(&Step::Recover) {
            steps.push(Step::Recover);
        }
        self.require("a full ISR", View::is_healthy)?;
        self.assign_roles();
        for round in 0..cell.fault_rounds() {
            if round > 0 {
                self.monitor.sleep(wait)?;
            }
            for &step in &steps {
                let went_on = match step {
                    Step::Do(verb, victims) => self.act(verb, &self.nodes(victims))?,
                    Step::DropAcks => self.drop_acks(wait).map(|()| true)?,
                    Step::Wait => self.monitor.sleep(wait).map(|()| true)?,
                    Step::Settle => self.settle().map(|()| true)?,
                    Step::Recover => self.recover()?,
                };
                if !went_on {
                    return Ok(());
                }
            }
        }
        Ok(())
    }

    /// Heals every node, and says whether the ISRs became full. If not, that is a result.
    pub fn recover(&mut self) -> Result<bool, Error> {
        let broken = self.select(|node| !node.is_reachable() || node.is_slow());
        self.act(Verb::Heal, &broken)?;
        self.has_healed = false;
        if std::mem::take(&mut self.has_wiped) {
            self.give_up_lost_copies()?;
        }
        let mut recovered = self.monitor.wait_for(self.timeout, View::is_healthy)?;
        if recovered && !broken.is_empty() {
            // The ISR also looks full while the cluster has yet to notice a restart.
            self.monitor.cluster.wait_ready()?;
            recovered = self.monitor.wait_for(self.timeout, View::is_healthy)?;
        }
        if recovered {
            self.assign_roles();
            self.await_writes()?;
        }
        let seconds = self.timeout.as_secs();
        for watch in self.monitor.failing(View::is_healthy) {
            watch.notes.push(format!(
                "The partition had not recovered {seconds} s after every broker was back."
            ));
        }
        Ok(recovered)
    }

    /// Says whether the fault can go on.
    fn act(&mut self, verb: Verb, ids: &[NodeId]) -> Result<bool, Error> {
        if ids.is_empty() {
            return Ok(true);
        }
        let fault = match verb {
            Verb::Kill => NodeFault::Kill,
            Verb::Stop => NodeFault::Stop,
            Verb::Freeze => NodeFault::Freeze,
            Verb::Isolate => NodeFault::Isolate,
            Verb::Slow => NodeFault::Slow(SLOW_NODE_DELAY),
            Verb::PowerCut => NodeFault::PowerCut,
            Verb::Wipe => NodeFault::Wipe,
            Verb::Restart => return self.restart_in_turn(ids),
            Verb::Heal => {
                self.record(EventKind::Heal, verb, ids);
                self.has_healed = true;
                // Controllers have the highest ids, and start first.
                let mut nodes = ids.iter().rev();
                nodes.try_for_each(|&id| self.monitor.cluster.heal_node(id))?;
                return Ok(true);
            }
        };
        self.record(EventKind::Fault, verb, ids);
        self.monitor.cluster.inject(fault, ids)?;
        self.has_wiped |= verb == Verb::Wipe;
        if matches!(verb, Verb::Freeze | Verb::Isolate | Verb::PowerCut) {
            self.silenced = Some(Instant::now());
        }
        let is_silent = |node: &Node| node.is_running() && !node.is_reachable();
        if matches!(verb, Verb::Kill | Verb::Wipe) && self.select(is_silent).is_empty() {
            // Its connections have closed, so no client waits for it any longer.
            self.silenced = None;
        }
        if verb == Verb::Stop {
            let deadline = Instant::now() + self.timeout;
            for &id in ids {
                while self.monitor.cluster.node(id).is_running() && Instant::now() < deadline {
                    self.monitor.wait_for(POLL_INTERVAL, |_| false)?;
                }
                self.monitor.cluster.wait_exit(id, Duration::ZERO)?;
            }
        }
        Ok(true)
    }

    fn restart_in_turn(&mut self, ids: &[NodeId]) -> Result<bool, Error> {
        for &id in ids {
            self.act(Verb::Stop, &[id])?;
            if !self.recover()? {
                return Ok(false);
            }
            self.monitor
                .sleep(self.cells[0].wait() / ids.len() as u32)?;
        }
        Ok(true)
    }

    fn drop_acks(&mut self, wait: Duration) -> Result<(), Error> {
        for _ in 0..ACK_DROPS {
            self.monitor.record(EventKind::Fault, "drop acks");
            self.monitor.cluster.drop_acks()?;
            self.monitor.sleep(2 * wait / ACK_DROPS)?;
        }
        Ok(())
    }

    fn settle(&mut self) -> Result<(), Error> {
        let cluster = &self.monitor.cluster;
        let voters = cluster.controllers().filter(|node| node.is_reachable());
        let has_quorum = 2 * voters.count() > cluster.controllers().count();
        if !has_quorum || !cluster.brokers().any(Node::is_reachable) {
            // Nothing will change, or nobody is left to tell of it.
            return Ok(());
        }
        let failed = self.select(|node| node.is_broker() && !node.is_reachable());
        let what = format!(
            "broker {} to lose the lead and leave the ISR",
            list(&failed)
        );
        self.require(&what, |view| {
            // A partition without a leader may keep its last ISR.
            let mut led = view.partitions.iter().filter(|p| p.leader.is_some());
            led.all(|partition| failed.iter().all(|id| !partition.isr.contains(id)))
        })?;
        if self.has_healed {
            // A replica that has just returned needs time to be elected, if the settings allow it.
            (self.monitor).wait_for(self.session_timeout, View::has_leaders)?;
        }
        let (zones, client) = (self.cells[0].zones, &self.cells[0].workload);
        if let Some(silenced) = self.silenced.take()
            && zones > 0
            && client.client_profile.is_some()
        {
            // Other leaders go on acknowledging while a stock client waits for the silent one.
            let timed_out = client.request_timeout + client.retry_backoff_max;
            self.monitor.sleep_until(silenced + timed_out)?;
        }
        self.await_writes()
    }

    /// Waits for an ack in each cell that can get one, so that no step cuts an outage short.
    fn await_writes(&mut self) -> Result<(), Error> {
        let mut waiting = Vec::new();
        for ((cell, load), watch) in self
            .cells
            .iter()
            .zip(&self.loads)
            .zip(&self.monitor.watches)
        {
            let copies = match cell.workload.acks {
                Acks::Zero => continue,
                Acks::One => 1,
                Acks::All => usize::from(cell.min_isr),
            };
            let takes_writes = |view: &View| {
                view.has_leaders() && view.partitions.iter().all(|p| p.isr.len() >= copies)
            };
            if watch.view().is_some_and(takes_writes) {
                waiting.push((load, load.counts()?.acked));
            }
        }
        let deadline = Instant::now() + self.timeout + self.cells[0].workload.request_timeout;
        for (load, before) in waiting {
            while Instant::now() < deadline {
                let now = load.counts()?;
                if now.acked > before || !now.is_sending {
                    break;
                }
                self.monitor.sleep(POLL_INTERVAL)?;
            }
        }
        Ok(())
    }

    /// A partition stays offline when the only replica that may lead has lost its disk. This does
    /// what its operator would have to, so that the audit can count what is gone.
    fn give_up_lost_copies(&mut self) -> Result<(), Error> {
        let monitor = &mut self.monitor;
        let brokers = monitor.cluster.brokers().count();
        monitor.wait_for(self.timeout, |view| view.live_brokers == brokers)?;
        if monitor.wait_for(self.session_timeout, View::has_leaders)? {
            return Ok(());
        }
        for watch in monitor.failing(View::has_leaders) {
            watch.record(EventKind::Heal, "force an unclean election");
            watch.notes.push(
                "The partition stayed offline with every broker back, until the lab forced an \
                 unclean election as an operator would have to."
                    .to_owned(),
            );
        }
        let mut admin = client::Cluster::connect(&monitor.cluster.bootstrap())?;
        admin.elect_leaders(Election::Unclean, None)?;
        Ok(())
    }

    /// Waits for something without which the fault is not the one that was asked for.
    fn require(&mut self, what: &str, fits: impl Fn(&View) -> bool) -> Result<(), Error> {
        if self.monitor.wait_for(self.timeout, fits)? {
            return Ok(());
        }
        let seconds = self.timeout.as_secs();
        Err(Error::Fault(format!("waited {seconds} s for {what}")))
    }

    /// The ISR must be full.
    fn assign_roles(&mut self) {
        let view = self.monitor.watches[0].view().expect("it is healthy");
        let first = &view.partitions[0];
        self.replicas.clone_from(&first.replicas);
        self.replicas.sort_by_key(|&id| Some(id) != first.leader);
    }

    /// The plan's check has made sure that there are enough replicas, and zones if they are named.
    fn nodes(&self, victims: Victims) -> Vec<NodeId> {
        let (cluster, replicas) = (&self.monitor.cluster, &self.replicas);
        let zone_of = |id| self.select(|node| node.zone() == cluster.node(id).zone());
        match victims {
            Victims::Leader => vec![replicas[0]],
            Victims::Follower => vec![replicas[1]],
            Victims::SecondFollower => vec![replicas[2]],
            Victims::Followers => replicas[1..].to_vec(),
            Victims::Others => {
                self.select(|node| replicas.contains(&node.id()) && node.is_reachable())
            }
            Victims::Brokers => self.select(Node::is_broker),
            Victims::Controllers => self.select(Node::is_controller),
            Victims::All => self.select(|_| true),
            Victims::LeaderZone => zone_of(replicas[0]),
            Victims::FollowerZone => zone_of(replicas[1]),
        }
    }

    fn select(&self, test: impl Fn(&Node) -> bool) -> Vec<NodeId> {
        let nodes = self.monitor.cluster.nodes().filter(|node| test(node));
        nodes.map(Node::id).collect()
    }

    fn record(&mut self, kind: EventKind, verb: Verb, ids: &[NodeId]) {
        let is_broker = |id: &NodeId| self.monitor.cluster.node(*id).is_broker();
        let noun = if ids.iter().all(is_broker) {
            "broker"
        } else {
            "node"
        };
        let plural = if ids.len() == 1 { "" } else { "s" };
        let text = format!("{} {noun}{plural} {}", verb.words(), list(ids));
        self.monitor.record(kind, &text);
    }
}
