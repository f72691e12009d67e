//! The threads around the model. Whatever may wait for a broken node has a thread of its own, so
//! the screen and the keys never do.

mod auditor;
mod brokers;
mod operator;
mod producer;
mod settings;
mod terminal;
mod transfers;

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};
use std::{io, thread};

use acklog_protocol::client::{self, NewTopic};
use crossbeam::channel::{self, Receiver, Sender};
use kafka_protocol::ResponseError::TopicAlreadyExists;

use super::app::App;
use super::draw;
use super::lessons::Lesson;
use super::messages::{Change, Effect, Input, Producer, TOPIC, TransferStep};
use crate::cluster::Cluster;
use crate::cluster::control::Server;
use brokers::Brokers;
use operator::Operator;
use terminal::Screen;
pub use terminal::has_terminal;

const FRAME_INTERVAL: Duration = Duration::from_millis(100);
/// Far more than a person types. Keys past it are dropped, and observers wait.
const QUEUE_LENGTH: usize = 256;
/// Bounds the disk of a view that is left running: some hours of its records.
const RETENTION_BYTES: u64 = 128 << 20;

#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    #[error("cannot create the topic {TOPIC}: {0}; --plain runs the cluster without it")]
    Topic(client::Error),
    #[error("cannot show the live view: {0}; --plain runs the cluster without it")]
    Terminal(io::Error),
}

/// Where each effect goes. Dropping it ends the threads that carry them out.
struct Outlets {
    operator: Sender<Effect>,
    changes: Sender<Change>,
    producer: Sender<Producer>,
    transfers: Sender<TransferStep>,
}

/// Shows a ready cluster until the user quits or `interrupt` is set, and meanwhile serves its
/// control socket. The cluster needs a [fault network](crate::cluster::ClusterSpec::fault_network).
///
/// It sets `interrupt` when it ends. It gives the lines that should stay on the terminal.
pub fn run(
    cluster: &mut Cluster,
    server: &Server,
    lesson: Option<&'static Lesson>,
    interrupt: &Arc<AtomicBool>,
) -> Result<Vec<String>, Error> {
    let app = App::new(cluster.bootstrap(), lesson);
    create_topic(&app.model.bootstrap).map_err(Error::Topic)?;
    let (inputs, inbox) = channel::bounded(QUEUE_LENGTH);
    let (operator, operator_queue) = channel::bounded(QUEUE_LENGTH);
    let (changes, change_queue) = channel::bounded(QUEUE_LENGTH);
    let (producer, producer_queue) = channel::bounded(QUEUE_LENGTH);
    let (transfers, transfer_queue) = channel::bounded(QUEUE_LENGTH);
    let outlets = Outlets {
        operator,
        changes,
        producer,
        transfers,
    };
    let brokers = Brokers::default();
    let operator = Operator::new(cluster, brokers.clone(), inputs.clone());
    let screen = Screen::open(inputs.clone(), interrupt).map_err(Error::Terminal)?;

    // These are not joined: each may be waiting out a timeout, and holds nothing that lasts.
    let audit = Arc::new(Mutex::default());
    thread::spawn({
        let (brokers, audit) = (brokers.clone(), Arc::downgrade(&audit));
        move || auditor::run(&brokers, &audit)
    });
    thread::spawn({
        let (brokers, inputs) = (brokers.clone(), inputs.clone());
        move || settings::run(&brokers, &change_queue, &inputs)
    });
    thread::spawn({
        let (brokers, inputs) = (brokers.clone(), inputs.clone());
        move || transfers::run(&brokers, &transfer_queue, &inputs)
    });
    let first = app.model.producer;
    thread::spawn(move || producer::run(first, &brokers, &audit, &producer_queue, &inputs));
    thread::scope(|scope| {
        let view = scope.spawn(move || {
            let outcome = show(app, screen, &inbox, &outlets, interrupt);
            // This also ends the operator's wait for a node.
            interrupt.store(true, Ordering::Relaxed);
            outcome
        });
        operator.run(server, &operator_queue);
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
    mut app: App,
    mut screen: Screen,
    inbox: &Receiver<Input>,
    outlets: &Outlets,
    interrupt: &AtomicBool,
) -> Result<Vec<String>, Error> {
    let opened = Instant::now();
    while !interrupt.load(Ordering::Relaxed) {
        screen
            .draw(|frame| draw::draw(frame, &app))
            .map_err(Error::Terminal)?;
        let next_frame = Instant::now() + FRAME_INTERVAL;
        while let Ok(input) = inbox.recv_deadline(next_frame) {
            let is_key = matches!(input, Input::Key(_));
            match app.handle(input, opened.elapsed()) {
                None => {}
                Some(Effect::Change(change)) => _ = outlets.changes.try_send(change),
                Some(Effect::Produce(producer)) => _ = outlets.producer.try_send(producer),
                Some(Effect::Transfer(step)) => _ = outlets.transfers.try_send(step),
                Some(Effect::Quit) => return Ok(app.summary()),
                Some(effect) => _ = outlets.operator.try_send(effect),
            }
            if is_key || Instant::now() >= next_frame {
                break;
            }
        }
    }
    Ok(app.summary())
}
