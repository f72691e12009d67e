//! A broker's event loops, each on a thread of its own, from their start to their end.

use std::net::TcpListener;
use std::sync::Arc;
use std::thread::{self, ScopedJoinHandle};

use acklog_engine::{DataDir, LogConfig, Now};
use acklog_replication::membership::MembershipConfig;
use acklog_replication::replica::{ReplicaConfig, Storage};
use crossbeam::channel::Receiver;
use mio::{Poll, Waker};

use super::commons::{Commons, Halt};
use super::event_loop::{EventLoop, Parts, WAKER};
use super::post::Post;
use super::{Command, ServerError};
use crate::admin::offsets_topic;
use crate::api::ReplicaManager;
use crate::metrics::Page;
use crate::settings::Settings;

pub(super) struct Broker {
    /// Each loop is put together on its own thread.
    loops: Vec<Parts>,
    commons: Arc<Commons>,
}

/// Ends the other loops when one fails or panics. After an orderly halt it has no effect.
struct Tripwire<'a>(&'a Commons);

impl Broker {
    /// Recovers the logs. The first loop gets the listeners, and the poller that commands wake.
    pub(super) fn open(
        settings: Settings,
        dir: Arc<DataDir>,
        (poll, waker): (Poll, Arc<Waker>),
        mut listeners: Vec<TcpListener>,
    ) -> Result<Self, ServerError> {
        let (mut polls, mut wakers) = (vec![poll], vec![waker]);
        for _ in 1..settings.event_loops {
            let poll = Poll::new()?;
            wakers.push(Arc::new(Waker::new(poll.registry(), WAKER)?));
            polls.push(poll);
        }
        let commons = Arc::new(Commons::new(wakers));
        let mut storage = Storage::open(dir.clone(), Now::read())?;
        storage.expect_cluster(settings.cluster_id);
        let (seed, _) = uuid::Uuid::new_v4().as_u64_pair();
        let nodes =
            ReplicaManager::for_each_loop(node_config(&settings), storage, seed, Now::read());
        let ends = polls.into_iter().zip(Post::connect(settings.event_loops));
        let loops = ends.zip(nodes).map(|((poll, post), node)| Parts {
            settings: settings.clone(),
            dir: dir.clone(),
            commons: commons.clone(),
            listeners: std::mem::take(&mut listeners),
            poll,
            post,
            node,
        });
        let loops = loops.collect();
        Ok(Self { loops, commons })
    }

    /// Runs the first loop on this thread. It takes the commands, and says when all stop.
    pub(super) fn run(
        mut self,
        commands: &Receiver<Command>,
        voter_page: impl Fn() -> Page,
    ) -> Result<(), ServerError> {
        let commons = &*self.commons;
        thread::scope(|scope| {
            let _tripwire = Tripwire(commons);
            let mut others = Vec::new();
            for parts in self.loops.split_off(1) {
                let name = format!("loop-{}", parts.node.event_loop());
                others.push(thread::Builder::new().name(name).spawn_scoped(scope, || {
                    let _tripwire = Tripwire(commons);
                    let mut event_loop = EventLoop::new(parts)?;
                    match event_loop.run(|_| {})? {
                        Halt::Close => event_loop.close(|| true),
                        Halt::Abandon => Ok(false),
                    }
                })?);
            }
            let mut first = EventLoop::new(self.loops.remove(0))?;
            let obey = |first: &mut EventLoop| {
                (commands.try_iter()).for_each(|command| first.obey(command, &voter_page));
            };
            if first.run(obey)? == Halt::Abandon {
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

impl Drop for Tripwire<'_> {
    fn drop(&mut self) {
        self.0.halt(Halt::Abandon);
    }
}

fn node_config(settings: &Settings) -> ReplicaConfig {
    let producer_expiry = settings.producer_id_expiration;
    ReplicaConfig {
        membership: MembershipConfig {
            id: settings.node_id,
            voters: settings.network.voters.keys().copied().collect(),
            registration: settings.registration(),
            heartbeat_interval: settings.heartbeat_interval,
        },
        topic_defaults: settings.topic_defaults.clone(),
        adjust_log: Arc::new(move |log: &mut LogConfig| log.producer_expiry = producer_expiry),
        lag_time_max: settings.replica_lag_time_max,
        clamp_min_isr: settings.clamp_min_isr,
        internal_topics: vec![offsets_topic::NAME.to_owned()],
        windows: Default::default(),
        observer: None,
    }
}
