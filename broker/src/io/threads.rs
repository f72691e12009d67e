//! A broker's event loops, each on a thread of its own, from their start to their end.

use std::net::TcpListener;
use std::sync::Arc;
use std::thread::{self, ScopedJoinHandle};

use acklog_engine::{DataDir, Now, Workers};
use crossbeam::channel::Receiver;
use mio::{Poll, Waker};

use super::command::Command;
use super::error::ServerError;
use super::event_loop::{EventLoop, LISTENER_TOKEN, LoopParts, WAKER_TOKEN};
use super::host::{Halt, OsHost};
use super::listeners::Listeners;
use crate::core::{BrokerConfig, BrokerLoop};
use crate::metrics::Page;
use crate::settings::Settings;

pub(super) struct Broker {
    loops: Vec<LoopParts>,
    host: Arc<OsHost>,
}

/// Ends the other loops when one fails or panics. After an orderly halt it has no effect.
struct AbandonOnDrop<'a>(&'a OsHost);

impl Broker {
    /// Recovers the logs. The first loop gets the listeners, and the poller that commands wake.
    pub(super) fn open(
        settings: Settings,
        dir: Arc<DataDir>,
        (poll, waker): (Poll, Arc<Waker>),
        listeners: Vec<TcpListener>,
    ) -> Result<Self, ServerError> {
        let (mut polls, mut wakers) = (vec![poll], vec![waker]);
        for _ in 1..settings.event_loops {
            let poll = Poll::new()?;
            wakers.push(Arc::new(Waker::new(poll.registry(), WAKER_TOKEN)?));
            polls.push(poll);
        }
        let registries = polls.iter().map(|poll| poll.registry().try_clone());
        let registries = registries.collect::<Result<_, _>>()?;
        let mut listeners = Some(Listeners::new(listeners, registries, LISTENER_TOKEN)?);
        let host = Arc::new(OsHost::new(wakers, settings.data_dir.clone()));
        let workers = Arc::new(Workers::new()?);
        let (seed, _) = uuid::Uuid::new_v4().as_u64_pair();
        let config = BrokerConfig::new(settings.clone());
        let cores = BrokerLoop::open(config, host.clone(), dir, seed, Now::read())?;
        let settings = Arc::new(settings);
        let loops = cores.into_iter().zip(polls).map(|(core, poll)| LoopParts {
            core,
            settings: settings.clone(),
            host: host.clone(),
            poll,
            listeners: listeners.take(),
            workers: workers.clone(),
        });
        let loops = loops.collect();
        Ok(Self { loops, host })
    }

    /// Runs the first loop on this thread. It takes the commands, and says when all stop.
    pub(super) fn run(
        mut self,
        commands: &Receiver<Command>,
        voter_page: impl Fn() -> Page,
    ) -> Result<(), ServerError> {
        let host = &*self.host;
        thread::scope(|scope| {
            let _guard = AbandonOnDrop(host);
            let mut others = Vec::new();
            for parts in self.loops.split_off(1) {
                let name = format!("loop-{}", parts.core.id());
                others.push(thread::Builder::new().name(name).spawn_scoped(scope, || {
                    let _guard = AbandonOnDrop(host);
                    let mut event_loop = EventLoop::new(parts)?;
                    match event_loop.run(|_| {})? {
                        Halt::Close => event_loop.close(|| true),
                        Halt::Abandon => Ok(false),
                    }
                })?);
            }
            let mut first = EventLoop::new(self.loops.remove(0))?;
            let on_wake = |first: &mut EventLoop| {
                (commands.try_iter()).for_each(|it| first.handle_command(it, &voter_page));
            };
            if first.run(on_wake)? == Halt::Abandon {
                return join(others).map(drop);
            }
            let mut outcome = Ok(false);
            first.close(|| {
                outcome = join(others);
                matches!(outcome, Ok(true))
            })?;
            outcome.map(|_| tracing::info!("stopped"))
        })
    }
}

/// Whether every loop closed all its logs whole.
fn join(loops: Vec<ScopedJoinHandle<'_, Result<bool, ServerError>>>) -> Result<bool, ServerError> {
    let mut outcomes = loops.into_iter().map(|thread| {
        let outcome = thread.join();
        outcome.unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    });
    outcomes.try_fold(true, |all, outcome| Ok(all & outcome?))
}

impl Drop for AbandonOnDrop<'_> {
    fn drop(&mut self) {
        self.0.halt(Halt::Abandon);
    }
}
