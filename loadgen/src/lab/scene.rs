//! The verbs of a fault's story. While it waits, a scene keeps watching the cluster.

use std::time::{Duration, Instant};

use super::clusters::session_timeout;
use super::meter::Meter;
use super::watch::{View, Watch, list};
use super::{CellPlan, Error, Lab, TargetKind};
use crate::cluster::{Cluster, NodeId};
use crate::results::EventKind;

/// How often the cluster is asked for its state during a story, and so the precision of events.
const LOOK_INTERVAL_IN_STORY: Duration = Duration::from_millis(20);
/// Rare, so that watching adds nothing to a healthy cluster's latency.
const LOOK_INTERVAL: Duration = Duration::from_secs(1);
const SAMPLE_INTERVAL: Duration = Duration::from_millis(200);

pub(super) struct Scene<'a> {
    pub cell: &'a CellPlan,
    pub cluster: &'a mut Cluster,
    pub watch: Watch,
    pub meter: Option<Meter>,
    pub notes: Vec<String>,
    /// How long a silent broker goes unnoticed.
    pub session_timeout: Duration,
    lab: &'a Lab,
    looked: Instant,
    sampled: Instant,
}

impl<'a> Scene<'a> {
    pub fn new(lab: &'a Lab, cell: &'a CellPlan, cluster: &'a mut Cluster, topic: &str) -> Self {
        let mut watch = Watch::new(topic);
        watch.look(cluster);
        let now = Instant::now();
        let session_timeout = session_timeout(&lab.plan, cell);
        Self {
            cell,
            cluster,
            watch,
            meter: None,
            notes: Vec::new(),
            session_timeout,
            lab,
            looked: now,
            sampled: now,
        }
    }

    /// How long the cluster may take over any one change, restarts included.
    pub fn patience(&self) -> Duration {
        let starting = if self.cell.target == TargetKind::Acklog {
            20
        } else {
            120
        };
        2 * self.session_timeout + Duration::from_secs(starting)
    }

    pub fn pause(&mut self, length: Duration) -> Result<(), Error> {
        self.pause_until(Instant::now() + length)
    }

    pub fn pause_until(&mut self, end: Instant) -> Result<(), Error> {
        let (step, look_interval) = match self.cell.has_story() {
            true => (LOOK_INTERVAL_IN_STORY, Duration::ZERO),
            false => (SAMPLE_INTERVAL, LOOK_INTERVAL),
        };
        loop {
            std::thread::sleep(step.min(end.saturating_duration_since(Instant::now())));
            self.keep_house()?;
            if Instant::now() >= end {
                return Ok(());
            }
            if self.looked.elapsed() >= look_interval {
                self.looked = Instant::now();
                self.watch.look(self.cluster);
            }
        }
    }

    /// Gives the first view that fits, or none when the time is up.
    pub fn wait_up_to(
        &mut self,
        limit: Duration,
        fits: impl Fn(&View) -> bool,
    ) -> Result<Option<View>, Error> {
        let deadline = Instant::now() + limit;
        loop {
            self.keep_house()?;
            let view = self.watch.look(self.cluster).filter(|view| fits(view));
            if view.is_some() || Instant::now() >= deadline {
                return Ok(view.cloned());
            }
            std::thread::sleep(LOOK_INTERVAL_IN_STORY);
        }
    }

    /// Waits for something without which the story is not the one that its name promises.
    pub fn require(&mut self, what: &str, fits: impl Fn(&View) -> bool) -> Result<View, Error> {
        let patience = self.patience();
        let late = || Error::Story(format!("waited {} s for {what}", patience.as_secs()));
        self.wait_up_to(patience, fits)?.ok_or_else(late)
    }

    /// The leader and its followers, once all of them are in sync.
    pub fn cast(&mut self) -> Result<(NodeId, Vec<NodeId>), Error> {
        let view = self.require("a full ISR", |view| view.healthy)?;
        let leader = view.leader.expect("a healthy partition has a leader");
        Ok((
            leader,
            view.isr.into_iter().filter(|&id| id != leader).collect(),
        ))
    }

    /// Does something to each of these brokers, as one event.
    pub fn strike(
        &mut self,
        verb: &str,
        ids: &[NodeId],
        action: impl Fn(&mut Cluster, NodeId) -> Result<(), crate::cluster::Error>,
    ) -> Result<(), Error> {
        self.record(EventKind::Fault, verb, ids);
        Ok(ids.iter().try_for_each(|&id| action(self.cluster, id))?)
    }

    pub fn mend(
        &mut self,
        verb: &str,
        ids: &[NodeId],
        action: impl Fn(&mut Cluster, NodeId) -> Result<(), crate::cluster::Error>,
    ) -> Result<(), Error> {
        self.record(EventKind::Heal, verb, ids);
        Ok(ids.iter().try_for_each(|&id| action(self.cluster, id))?)
    }

    pub fn cut_power(&mut self, ids: &[NodeId]) -> Result<(), Error> {
        self.record(EventKind::Fault, "power cut of", ids);
        Ok(self.cluster.power_cut(ids)?)
    }

    /// A controlled shutdown.
    pub fn stop(&mut self, ids: &[NodeId]) -> Result<(), Error> {
        self.strike("stop", ids, Cluster::terminate)?;
        let deadline = Instant::now() + self.patience();
        for &id in ids {
            while self.cluster.node(id).is_running() && Instant::now() < deadline {
                self.wait_up_to(LOOK_INTERVAL_IN_STORY, |_| false)?;
            }
            self.cluster.wait_exit(id, Duration::ZERO)?;
        }
        Ok(())
    }

    /// Waits until the brokers are out of the ISR.
    pub fn require_out_of_isr(&mut self, ids: &[NodeId]) -> Result<(), Error> {
        let gone = |view: &View| ids.iter().all(|id| !view.isr.contains(id));
        self.require(&format!("broker {} to leave the ISR", list(ids)), gone)
            .map(drop)
    }

    /// Waits until the cluster has noticed that these brokers cannot lead.
    pub fn require_deposed(&mut self, ids: &[NodeId]) -> Result<(), Error> {
        if self.cluster.brokers().all(|node| !node.is_running()) {
            // Nobody is left to ask.
            return Ok(());
        }
        let gone = |view: &View| view.leader.is_none_or(|leader| !ids.contains(&leader));
        self.require(&format!("broker {} to lose the lead", list(ids)), gone)
            .map(drop)
    }

    /// Waits for a full ISR. A cluster that does not get there is a result, not a failure.
    pub fn recover(&mut self) -> Result<bool, Error> {
        let patience = self.patience();
        let recovered = self.wait_up_to(patience, |view| view.healthy)?.is_some();
        if !recovered {
            let seconds = patience.as_secs();
            self.notes.push(format!(
                "The partition had not recovered {seconds} s after every broker was back."
            ));
        }
        Ok(recovered)
    }

    fn record(&mut self, kind: EventKind, verb: &str, ids: &[NodeId]) {
        let noun = if ids.len() == 1 { "broker" } else { "brokers" };
        self.watch
            .record(kind, format!("{verb} {noun} {}", list(ids)));
    }

    fn keep_house(&mut self) -> Result<(), Error> {
        self.lab.check_interrupt()?;
        self.cluster.check_alive()?;
        if self.sampled.elapsed() >= SAMPLE_INTERVAL {
            self.sampled = Instant::now();
            self.lab.check_not_full()?;
            if let Some(meter) = &mut self.meter {
                meter.sample(self.cluster);
            }
        }
        Ok(())
    }
}
