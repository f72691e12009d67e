//! Owns the cluster: carries out the keys' actions and the requests from other terminals.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use crossbeam::channel::{Receiver, RecvTimeoutError, Sender};

use super::Roster;
use crate::cluster::control::Server;
use crate::cluster::{Cluster, Error, Node, NodeId};
use crate::live::messages::{Action, Input, NodeState, Process};

const POLL_INTERVAL: Duration = Duration::from_millis(20);

pub(super) struct Operator<'a> {
    cluster: &'a mut Cluster,
    roster: Roster,
    inputs: Sender<Input>,
    /// With the id of the process, since another terminal may replace that.
    frozen: BTreeMap<NodeId, Option<u32>>,
    /// Shutting down, to be started again. As `frozen`.
    restarting: BTreeMap<NodeId, Option<u32>>,
    isolated: BTreeSet<NodeId>,
}

impl<'a> Operator<'a> {
    pub fn new(cluster: &'a mut Cluster, roster: Roster, inputs: Sender<Input>) -> Self {
        let operator = Self {
            cluster,
            roster,
            inputs,
            frozen: BTreeMap::new(),
            restarting: BTreeMap::new(),
            isolated: BTreeSet::new(),
        };
        operator.publish();
        operator
    }

    /// Runs until nobody is left to send an action.
    pub fn run(mut self, server: &Server, actions: &Receiver<(Action, NodeId)>) {
        loop {
            match actions.recv_timeout(POLL_INTERVAL) {
                Ok((action, id)) => self.act(action, id),
                Err(RecvTimeoutError::Timeout) => {}
                Err(RecvTimeoutError::Disconnected) => break,
            }
            if let Some(change) = server.poll(self.cluster) {
                self.note(format!("{change}, from another terminal"));
            }
            if let Err(Error::Exited { id, status, log }) = self.cluster.check_alive() {
                let last_words = log.lines().last().unwrap_or_default();
                self.note(format!("node {id} ended with {status}: {last_words}"));
            }
            for (id, pid) in self.restarting.clone() {
                if self.cluster.node(id).pid() != pid {
                    self.restarting.remove(&id);
                    if !self.cluster.node(id).is_running() {
                        self.act(Action::Restart, id);
                    }
                }
            }
            self.publish();
        }
        // A clean shutdown needs every node. One that cannot be mended is killed in the end.
        for node in self.roster.get() {
            let _ = self.cluster.reconnect(node.id);
            let _ = self.cluster.thaw(node.id);
        }
    }

    fn act(&mut self, action: Action, id: NodeId) {
        let outcome = self.carry_out(action, id);
        self.note(outcome.map_or_else(|e| e.to_string(), |done| format!("{done} node {id}")));
    }

    fn carry_out(&mut self, action: Action, id: NodeId) -> Result<&'static str, Error> {
        let pid = self.cluster.node(id).pid();
        Ok(match action {
            Action::Kill if pid.is_none() => return Err(Error::NotRunning(id)),
            Action::Kill => {
                self.restarting.remove(&id);
                self.cluster.kill(id)?;
                "killed"
            }
            Action::Freeze => {
                self.cluster.freeze(id)?;
                self.frozen.insert(id, pid);
                "froze"
            }
            Action::Thaw => {
                self.cluster.thaw(id)?;
                self.frozen.remove(&id);
                "thawed"
            }
            Action::Isolate => {
                self.cluster.isolate(id)?;
                self.isolated.insert(id);
                "isolated"
            }
            Action::Reconnect => {
                self.cluster.reconnect(id)?;
                self.isolated.remove(&id);
                "reconnected"
            }
            Action::Restart if pid.is_none() => {
                self.cluster.start(id)?;
                "started"
            }
            Action::Restart => {
                self.cluster.terminate(id)?;
                self.frozen.remove(&id);
                self.restarting.insert(id, pid);
                "sent SIGTERM to"
            }
        })
    }

    fn publish(&self) {
        let nodes: Vec<_> = self.cluster.nodes().map(|node| self.state(node)).collect();
        if nodes != self.roster.get() {
            self.roster.set(nodes.clone());
            // If the view has closed, the next turn finds that out.
            let _ = self.inputs.send(Input::Nodes(nodes));
        }
    }

    fn state(&self, node: &Node) -> NodeState {
        let (id, pid) = (node.id(), node.pid());
        NodeState {
            id,
            address: node.is_broker().then(|| node.address()),
            metrics: node.metrics_address(),
            is_voter: node.is_controller(),
            process: match pid {
                None => Process::Down,
                Some(_) if self.frozen.get(&id) == Some(&pid) => Process::Frozen,
                Some(_) if self.restarting.contains_key(&id) => Process::Stopping,
                Some(_) => Process::Up,
            },
            is_isolated: self.isolated.contains(&id),
        }
    }

    fn note(&self, text: String) {
        let _ = self.inputs.send(Input::Note(text));
    }
}
