//! An agent's share of a load. Whatever takes long runs on a thread, and the lab asks again.

use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use acklog_protocol::security::Connector;
use crossbeam::channel::{self, Receiver, Sender};
use serde_json::Value;

use crate::lab::hosts::wire::{Failure, LoadCounts, LoadRequest, LoadSpec, reply};
use crate::load::{Load, LoadError, PartialMeasurement};

#[derive(Default)]
pub(super) enum Generator {
    #[default]
    Idle,
    Connecting {
        connected: Receiver<()>,
        start: Sender<Instant>,
        thread: JoinHandle<Result<Load, LoadError>>,
        warmup: Duration,
    },
    Running(Load),
    Finishing(JoinHandle<Result<PartialMeasurement, LoadError>>),
}

impl Generator {
    /// Times count from `zero`. A failure leaves it idle.
    pub fn handle(
        &mut self,
        request: LoadRequest,
        zero: Instant,
        security: &Connector,
    ) -> Result<Value, Failure> {
        let (next, answer) = match (std::mem::take(self), request) {
            (_, LoadRequest::Abandon) => (Self::Idle, reply(())),
            (_, LoadRequest::Connect(order)) => {
                (Self::connect(*order, security.clone()), reply(()))
            }
            (Self::Connecting { thread, .. }, _) if thread.is_finished() => {
                join(thread)?;
                return Err("the load started before its time".into());
            }
            (
                Self::Connecting {
                    start,
                    thread,
                    warmup,
                    ..
                },
                LoadRequest::Begin(time),
            ) => {
                start.send(zero.checked_add(time).ok_or("that start is too far away")?)?;
                let load = join(thread)?;
                let begins = load.window_opens() - warmup - zero;
                (Self::Running(load), reply(begins))
            }
            (stage, LoadRequest::IsConnected) => {
                let is_connected =
                    matches!(&stage, Self::Connecting { connected, .. } if !connected.is_empty());
                (stage, reply(is_connected))
            }
            (Self::Running(load), LoadRequest::LoadCounts) => {
                let counts = LoadCounts::of(&load);
                (Self::Running(load), reply(counts))
            }
            (Self::Running(load), LoadRequest::Stop(time)) => {
                load.stop_after(time);
                (Self::Running(load), reply(()))
            }
            (Self::Running(load), LoadRequest::Finish { after_faults }) => {
                let thread = thread::spawn(move || load.finish_partial(after_faults));
                (Self::Finishing(thread), reply(()))
            }
            (Self::Finishing(thread), LoadRequest::Collect) if thread.is_finished() => {
                (Self::Idle, reply(Some(join(thread)?)))
            }
            (stage @ Self::Finishing(_), LoadRequest::Collect) => {
                (stage, reply(None::<PartialMeasurement>))
            }
            (_, request) => return Err(format!("the load is not ready for {request:?}").into()),
        };
        *self = next;
        answer
    }

    fn connect(order: LoadSpec, security: Connector) -> Self {
        let ((tell, connected), (start, told)) = (channel::bounded(1), channel::bounded(1));
        let warmup = order.workload.warmup;
        let thread = thread::spawn(move || {
            Load::start_when(&order.options(security), &order.workload, || {
                // If nobody is left to say when, nobody keeps the load either, and it ends at once.
                let _ = tell.send(());
                told.recv().unwrap_or_else(|_| Instant::now())
            })
        });
        Self::Connecting {
            connected,
            start,
            thread,
            warmup,
        }
    }
}

fn join<T>(thread: JoinHandle<Result<T, LoadError>>) -> Result<T, Failure> {
    Ok(thread.join().map_err(|_| "the generator panicked")??)
}
