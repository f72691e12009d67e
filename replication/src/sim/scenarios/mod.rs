//! Known ways to lose records or to wedge, each as a short script. Every checker judges each too.
//!
//! A script that is a function of its own also runs with a bug planted, in [`planted`].

mod disks;
mod divergence;
mod elections;
mod failover;
mod min_isr;
mod planted;
mod producers;
mod reassignment;
mod restores;

use std::ops::{Deref, DerefMut};
use std::time::Duration;

use acklog_engine::Offset;

use super::history::{Batch, History};
use super::world::{Host, ProducerPlan, Setup, World, host_of};
use crate::metadata::{BrokerId, PartitionId};
use crate::replica::{Acks, PartitionError};

type Setting = (&'static str, &'static str);

const SYNC: Setting = ("flush.messages", "1");
const MIN_ISR_1: Setting = ("min.insync.replicas", "1");
const UNCLEAN: Setting = ("unclean.leader.election.enable", "true");
const MILLISECOND: Duration = Duration::from_millis(1);
const SECOND: Duration = Duration::from_secs(1);
/// In the default setup.
const CONTROLLER: Host = 4;

/// A cluster with one partition on brokers 1, 2 and 3, led by 1. Unless set, the minimum ISR is 2.
struct Stage {
    world: World,
    id: PartitionId,
}

fn combined() -> Setup {
    Setup {
        voters: 3,
        is_combined: true,
        ..Setup::default()
    }
}

impl Stage {
    fn new(settings: &[Setting]) -> Self {
        Self::on(Setup::default(), settings)
    }

    fn on(setup: Setup, settings: &[Setting]) -> Self {
        let seed = super::seeds::seeds().start;
        println!("seed {seed}");
        let mut world = World::formed(setup, seed);
        let settings = [&[("min.insync.replicas", "2")], settings].concat();
        world.create_topic(1, "t", &[vec![1, 2, 3]], &settings);
        world.run_for(100 * MILLISECOND);
        let id = world.partition_named("t", 0).expect("it was created");
        Self { world, id }
    }

    fn add_load(&mut self, acks: Acks, is_idempotent: bool) {
        let (partition, interval) = (self.id, 50 * MILLISECOND);
        self.add_reader(partition);
        self.add_producer(ProducerPlan {
            partition,
            acks,
            is_idempotent,
            interval,
        });
    }

    fn record(&mut self) -> Batch {
        self.world.batch(self.id, 1, None)
    }

    /// Returns the attempt without waiting.
    fn send(&mut self, host: Host, acks: Acks) -> usize {
        let batch = self.record();
        self.offer(host, &batch, acks)
    }

    #[track_caller]
    fn answer(&mut self, attempt: usize) -> Result<Offset, PartitionError> {
        self.run_until(|world| world.history.attempts[attempt].answer.is_some());
        let attempt = &self.history.attempts[attempt];
        attempt.answer.clone().unwrap()?;
        Ok(attempt.first.unwrap())
    }

    #[track_caller]
    fn write(&mut self, host: Host, acks: Acks) -> Result<Offset, PartitionError> {
        let attempt = self.send(host, acks);
        self.answer(attempt)
    }

    #[track_caller]
    fn write_batch(&mut self, host: Host, batch: &Batch) -> Result<Offset, PartitionError> {
        let attempt = self.offer(host, batch, Acks::All);
        self.answer(attempt)
    }

    #[track_caller]
    fn commit(&mut self, records: usize) {
        let leader = self.await_leader();
        for _ in 0..records {
            self.write(leader, Acks::All).unwrap();
        }
    }

    /// Waits for a leader that knows of it.
    #[track_caller]
    fn await_leader(&mut self) -> Host {
        let id = self.id;
        self.run_until(|world| {
            let leadership = world.leader(id).and_then(|h| world.node(h)?.leadership(id));
            leadership.is_some_and(|(epoch, _)| epoch == world.state(id).leader_epoch)
        });
        self.world.leader(id).unwrap()
    }

    /// Waits until the controller has this ISR, and its members know. Returns how long it took.
    #[track_caller]
    fn await_isr(&mut self, isr: &[Host]) -> Duration {
        let id = self.id;
        self.run_until(|world| {
            let state = world.state(id);
            let knows = |&host: &Host| {
                let node = world.node(host);
                node.is_some_and(|node| node.image().partition(id) == Some(state))
            };
            hosts(&state.isr) == isr && isr.iter().all(knows)
        })
    }

    /// Starts a broker, and waits until it is active.
    #[track_caller]
    fn bring_back(&mut self, host: Host) {
        self.start(host);
        self.run_until(|world| world.is_active(host));
    }

    #[track_caller]
    fn stop_cleanly(&mut self, host: Host) {
        self.stop(host);
        self.run_until(|world| !world.is_running(host));
    }

    /// Kills the brokers one after the other, letting the controller see each go.
    #[track_caller]
    fn kill_in_turn(&mut self, brokers: &[Host]) {
        for &host in brokers {
            let rest: Vec<_> = self.isr().into_iter().filter(|&h| h != host).collect();
            self.kill(host);
            self.await_isr(&rest);
        }
    }

    fn leader(&self) -> Option<Host> {
        self.world.leader(self.id)
    }

    fn isr(&self) -> Vec<Host> {
        hosts(&self.state(self.id).isr)
    }

    fn elr(&self) -> Vec<Host> {
        hosts(&self.state(self.id).elr)
    }

    fn end(&self, host: Host) -> i64 {
        self.log(host, self.id).unwrap().end_offset().0
    }

    fn high_watermark(&self, host: Host) -> i64 {
        self.log(host, self.id).unwrap().high_watermark().0
    }

    /// Heals the cluster, and demands that nothing acknowledged at `acks=all` is gone.
    #[track_caller]
    fn finish(self) -> History {
        self.finish_losing(0)
    }

    #[track_caller]
    fn finish_losing(self, records: usize) -> History {
        let report = self.world.finish();
        assert!(report.violations.is_empty(), "{}", report.violations);
        assert_eq!(report.history.lost(Acks::All), records);
        report.history
    }
}

impl Deref for Stage {
    type Target = World;

    fn deref(&self) -> &World {
        &self.world
    }
}

impl DerefMut for Stage {
    fn deref_mut(&mut self) -> &mut World {
        &mut self.world
    }
}

fn hosts(brokers: &[BrokerId]) -> Vec<Host> {
    let mut hosts: Vec<_> = brokers.iter().copied().map(host_of).collect();
    hosts.sort_unstable();
    hosts
}
