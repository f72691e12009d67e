//! The threads around the model. Whatever may wait for a broken node has a thread of its own, so
//! the screen and the keys never do.

mod observer;
mod operator;
mod producer;
mod reader;
mod settings;
mod terminal;

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};
use std::{io, thread};

use acklog_protocol::client::{self, NewTopic};
use crossbeam::channel::{self, Receiver, Sender};
use kafka_protocol::ResponseError::TopicAlreadyExists;

use super::messages::{Action, Change, Effect, Input, NodeState};
use super::model::Model;
use super::{TOPIC, draw};
use crate::cluster::control::Server;
use crate::cluster::{Cluster, NodeId};
use crate::results::Acks;
use operator::Operator;
use terminal::Screen;
pub use terminal::has_terminal;

const FRAME_INTERVAL: Duration = Duration::from_millis(100);
/// Far more than a person types. Keys past it are dropped, and observers wait.
const QUEUE_LENGTH: usize = 256;
/// Bounds the disk of a view that is left running: about a day of its records.
const RETENTION_BYTES: u64 = 128 << 20;

#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    #[error("cannot create the topic {TOPIC}: {0}; --plain runs the cluster without it")]
    Topic(client::Error),
    #[error("cannot show the live view: {0}; --plain runs the cluster without it")]
    Terminal(io::Error),
}

/// The nodes as the operator last saw them.
#[derive(Clone, Default)]
struct Roster(Arc<Mutex<Vec<NodeState>>>);

/// Where each effect goes. Dropping it ends the threads that carry them out.
struct Outlets {
    actions: Sender<(Action, NodeId)>,
    changes: Sender<Change>,
    acks: Sender<Acks>,
}

/// Shows a ready cluster until the user quits or `interrupt` is set, and meanwhile serves its
/// control socket. The cluster needs a [fault network](crate::cluster::ClusterSpec::fault_network).
///
/// It sets `interrupt` when it ends, and leaves no node isolated or frozen. It gives a line for
/// each acks level that was used, with its losses.
pub fn run(
    cluster: &mut Cluster,
    server: &Server,
    interrupt: &Arc<AtomicBool>,
) -> Result<Vec<String>, Error> {
    let model = Model::new(cluster.bootstrap());
    create_topic(&model.bootstrap).map_err(Error::Topic)?;
    let (inputs, inbox) = channel::bounded(QUEUE_LENGTH);
    let (actions, action_queue) = channel::bounded(QUEUE_LENGTH);
    let (changes, change_queue) = channel::bounded(QUEUE_LENGTH);
    let (acks, acks_queue) = channel::bounded(QUEUE_LENGTH);
    let outlets = Outlets {
        actions,
        changes,
        acks,
    };
    let roster = Roster::default();
    let operator = Operator::new(cluster, roster.clone(), inputs.clone());
    let screen = Screen::open(inputs.clone(), interrupt).map_err(Error::Terminal)?;

    // These are not joined: each may be waiting out a timeout, and holds nothing that lasts.
    let shared = || (roster.clone(), inputs.clone());
    let [observing, changing, producing] = [shared(), shared(), shared()];
    thread::spawn(move || observer::run(&observing.0, &observing.1));
    thread::spawn(move || settings::run(&changing.0, &change_queue, &changing.1));
    thread::spawn(move || producer::run(&producing.0, &acks_queue, &producing.1));
    thread::scope(|scope| {
        let view = scope.spawn(move || {
            let outcome = show(model, screen, &inbox, &outlets, interrupt);
            // This also ends the operator's wait for a node.
            interrupt.store(true, Ordering::Relaxed);
            outcome
        });
        operator.run(server, &action_queue);
        let outcome = view.join();
        outcome.unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    })
}

fn create_topic(bootstrap: &str) -> Result<(), client::Error> {
    let topic = NewTopic::new(TOPIC)
        .partitions(1)
        .config("retention.bytes", RETENTION_BYTES)
        .config("segment.bytes", RETENTION_BYTES / 2);
    match client::Cluster::connect(bootstrap)?.create_topic(&topic) {
        Err(error) if error.kind() == Some(TopicAlreadyExists) => Ok(()),
        outcome => outcome,
    }
}

fn show(
    mut model: Model,
    mut screen: Screen,
    inbox: &Receiver<Input>,
    outlets: &Outlets,
    interrupt: &AtomicBool,
) -> Result<Vec<String>, Error> {
    let opened = Instant::now();
    while !interrupt.load(Ordering::Relaxed) {
        screen
            .draw(|frame| draw::draw(frame, &model))
            .map_err(Error::Terminal)?;
        let next_frame = Instant::now() + FRAME_INTERVAL;
        while let Ok(input) = inbox.recv_deadline(next_frame) {
            let is_key = matches!(input, Input::Key(_));
            for effect in model.handle(input, opened.elapsed()) {
                match effect {
                    Effect::Do(action, node) => _ = outlets.actions.try_send((action, node)),
                    Effect::Change(change) => _ = outlets.changes.try_send(change),
                    Effect::Produce(acks) => _ = outlets.acks.try_send(acks),
                    Effect::Quit => return Ok(model.summary()),
                }
            }
            if is_key || Instant::now() >= next_frame {
                break;
            }
        }
    }
    Ok(model.summary())
}

impl Roster {
    fn get(&self) -> Vec<NodeState> {
        self.0.lock().expect("no holder panics").clone()
    }

    fn set(&self, nodes: Vec<NodeState>) {
        *self.0.lock().expect("no holder panics") = nodes;
    }

    /// The addresses of the brokers that know what is going on, `preferred` first.
    fn witnesses(&self, preferred: Option<NodeId>) -> Vec<String> {
        let mut nodes = self.get();
        nodes.retain(NodeState::is_well);
        nodes.sort_by_key(|node| Some(node.id) != preferred);
        let addresses = nodes.iter().filter_map(|node| node.address);
        addresses.map(|address| address.to_string()).collect()
    }

    /// A new connection, since a kept one could be to a broker that has been isolated meanwhile.
    fn witness(
        &self,
        preferred: Option<NodeId>,
        timeout: Duration,
    ) -> Result<client::Cluster, String> {
        let addresses = self.witnesses(preferred);
        if addresses.is_empty() {
            return Err("no broker is in touch with the controller".to_owned());
        }
        client::Cluster::connect_with(&addresses.join(","), options(timeout))
            .map_err(|error| error.to_string())
    }
}

/// Whoever uses these tries again by itself.
fn options(timeout: Duration) -> client::Options {
    let mut options = client::Options::default();
    (options.connect_timeout, options.request_timeout) = (timeout, timeout);
    options.retry_for = Duration::ZERO;
    options
}
