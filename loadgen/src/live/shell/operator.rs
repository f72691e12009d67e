//! Owns the cluster: carries out the keys' and other terminals' requests, and says how it stands.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use acklog_protocol::Offset;
use crossbeam::channel::{Receiver, RecvTimeoutError, Sender};

use super::brokers::Brokers;
use crate::cluster::control::{self, Request, Server};
use crate::cluster::{Cluster, Error, Node, NodeId, TopicWatch, get_metrics};
use crate::live::messages::{Effect, Gauges, Input, NodeState, Process, TOPIC};

const POLL_INTERVAL: Duration = Duration::from_millis(20);
const LOOK_INTERVAL: Duration = Duration::from_millis(200);

pub(super) struct Operator<'a> {
    cluster: &'a mut Cluster,
    watch: TopicWatch,
    brokers: Brokers,
    inputs: Sender<Input>,
    /// Shutting down, to be started again. Another terminal may replace the process meanwhile.
    restarting: BTreeMap<NodeId, Option<u32>>,
    published: Vec<NodeState>,
}

impl<'a> Operator<'a> {
    pub fn new(cluster: &'a mut Cluster, brokers: Brokers, inputs: Sender<Input>) -> Self {
        let mut operator = Self {
            cluster,
            watch: TopicWatch::new(&[TOPIC.into()]),
            brokers,
            inputs,
            restarting: BTreeMap::new(),
            published: Vec::new(),
        };
        operator.publish_nodes();
        operator
    }

    /// Runs until nobody is left to send an effect.
    pub fn run(mut self, server: &Server, effects: &Receiver<Effect>) {
        let mut next_look = Instant::now();
        loop {
            match effects.recv_timeout(POLL_INTERVAL) {
                Ok(Effect::Do(request)) => self.carry_out(request),
                Ok(Effect::Restart(id)) => self.restart(id),
                Ok(_) | Err(RecvTimeoutError::Timeout) => {}
                Err(RecvTimeoutError::Disconnected) => break,
            }
            if let Some((request, done)) = server.poll(self.cluster) {
                self.tell(Input::Done(
                    request,
                    format!("{done}, from another terminal"),
                ));
            }
            if let Err(Error::Exited { id, status, log }) = self.cluster.check_alive() {
                let last_words = log.lines().last().unwrap_or_default();
                self.tell(Input::Note(format!(
                    "node {id} ended with {status}: {last_words}"
                )));
            }
            for (id, pid) in self.restarting.clone() {
                if self.cluster.node(id).pid() != pid {
                    self.restarting.remove(&id);
                    if !self.cluster.node(id).is_running() {
                        self.carry_out(Request::Start(id));
                    }
                }
            }
            self.publish_nodes();
            if Instant::now() >= next_look && effects.is_empty() {
                self.look();
                next_look = Instant::now() + LOOK_INTERVAL;
            }
        }
    }

    fn carry_out(&mut self, request: Request) {
        if let Request::Kill(id) | Request::Wipe(id) = request {
            self.restarting.remove(&id);
        }
        let outcome = control::carry_out(request, self.cluster);
        self.tell(match outcome {
            Ok(done) => Input::Done(request, done),
            Err(error) => Input::Note(error.to_string()),
        });
    }

    fn restart(&mut self, id: NodeId) {
        let node = self.cluster.node(id);
        if node.is_running() {
            self.restarting.insert(id, node.pid());
            self.carry_out(Request::Stop(id));
        } else {
            self.carry_out(Request::Start(id));
        }
    }

    fn publish_nodes(&mut self) {
        let nodes: Vec<_> = self.cluster.nodes().map(|node| self.state(node)).collect();
        if nodes != self.published {
            self.brokers.set_nodes(&nodes);
            self.published = nodes.clone();
            self.tell(Input::Nodes(nodes));
        }
    }

    fn state(&self, node: &Node) -> NodeState {
        NodeState {
            id: node.id(),
            address: node.is_broker().then(|| node.address()),
            is_voter: node.is_controller(),
            process: match node {
                _ if node.is_powered_off() => Process::PoweredOff,
                _ if !node.is_running() => Process::Down,
                _ if node.is_frozen() => Process::Frozen,
                _ if self.restarting.contains_key(&node.id()) => Process::Stopping,
                _ => Process::Up,
            },
            is_isolated: node.is_isolated(),
            is_slow: node.is_slow(),
        }
    }

    fn look(&mut self) {
        if let Some(view) = self.watch.poll(self.cluster) {
            let partition = view.partitions[0].clone();
            let is_whole = partition.isr == partition.replicas;
            let elr = (!is_whole).then(|| self.watch.eligible_leaders()).flatten();
            self.brokers
                .set_leader(partition.leader.map(|id| (id, partition.leader_epoch)));
            self.tell(Input::Partition(partition, elr.unwrap_or_default()));
        }
        let mut brokers = Vec::from_iter(self.cluster.brokers());
        brokers.retain(|node| self.state(node).process == Process::Up);
        // The leader is asked last, so that no follower seems to be ahead of it.
        let leader = self.watch.view().and_then(|view| view.partitions[0].leader);
        brokers.sort_by_key(|node| Some(node.id()) == leader);
        let answers = brokers.iter().filter_map(|node| {
            Some((
                node.id(),
                gauges(&get_metrics(node.metrics_address()?).ok()?)?,
            ))
        });
        self.tell(Input::Gauges(answers.collect()));
    }

    /// If the view has closed, the next turn finds that out.
    fn tell(&self, input: Input) {
        let _ = self.inputs.send(input);
    }
}

fn gauges(page: &str) -> Option<Gauges> {
    let topic = format!("topic=\"{TOPIC}\"");
    let sample = |line| {
        let (name, rest) = str::strip_prefix(line, "acklog_replica_")?.split_once('{')?;
        let (labels, value) = rest.split_once("} ")?;
        let has = |label: &str| labels.split(',').any(|found| found == label);
        (has(&topic) && has("partition=\"0\"")).then_some((name, value.parse::<f64>().ok()? as i64))
    };
    let samples: BTreeMap<_, _> = page.lines().filter_map(sample).collect();
    Some(Gauges {
        log_end: Offset(*samples.get("log_end_offset")?),
        synced: Offset(*samples.get("synced_offset")?),
        high_watermark: Offset(*samples.get("high_watermark")?),
        is_leader: *samples.get("is_leader")? == 1,
    })
}
