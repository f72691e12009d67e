//! A small cluster with one partition, and the steps that scenarios share.

use std::ops::{Deref, DerefMut};
pub use std::time::Duration;

pub use acklog_engine::Offset;
pub use acklog_replication::metadata::{BrokerId, PartitionId};
pub use acklog_replication::replica::Acks;
pub use acklog_sim::{Batch, Corruption, History, Host, ProducerPlan, Setup, World, host_of};
pub use kafka_protocol::ResponseError::{self, *};

pub type Setting = (&'static str, &'static str);

pub const SYNC: Setting = ("flush.messages", "1");
pub const MIN_ISR_1: Setting = ("min.insync.replicas", "1");
pub const UNCLEAN: Setting = ("unclean.leader.election.enable", "true");
pub const MILLISECOND: Duration = Duration::from_millis(1);
pub const SECOND: Duration = Duration::from_secs(1);
/// In the default setup.
pub const CONTROLLER: Host = 4;

/// A cluster with one partition on brokers 1, 2 and 3, led by 1. Unless set, the minimum ISR is 2.
pub struct Stage {
    pub world: World,
    pub id: PartitionId,
}

pub fn combined() -> Setup {
    Setup {
        voters: 3,
        is_combined: true,
        ..Setup::default()
    }
}

impl Stage {
    pub fn new(settings: &[Setting]) -> Self {
        Self::on(Setup::default(), settings)
    }

    pub fn on(setup: Setup, settings: &[Setting]) -> Self {
        let seed = crate::seeds::seeds().start;
        println!("seed {seed}");
        let mut world = World::formed(setup, seed);
        let settings = [&[("min.insync.replicas", "2")], settings].concat();
        world.create_topic(1, "t", &[vec![1, 2, 3]], &settings);
        world.run_for(100 * MILLISECOND);
        let id = world.partition_named("t", 0).expect("it was created");
        Self { world, id }
    }

    pub fn add_load(&mut self, acks: Acks, is_idempotent: bool) {
        let (partition, interval) = (self.id, 50 * MILLISECOND);
        self.add_consumer(partition);
        self.add_producer(
            partition,
            ProducerPlan {
                acks,
                is_idempotent,
                interval,
            },
        );
    }

    pub fn record(&mut self) -> Batch {
        self.world.history.new_batch(self.id, 1, None)
    }

    /// Returns the attempt without waiting.
    pub fn send(&mut self, host: Host, acks: Acks) -> usize {
        let batch = self.record();
        self.offer(host, &batch, acks)
    }

    #[track_caller]
    pub fn answer(&mut self, attempt: usize) -> Result<Offset, ResponseError> {
        self.run_until(|world| world.history.attempts[attempt].answer.is_some());
        self.history.attempts[attempt].answer.unwrap()
    }

    #[track_caller]
    pub fn write(&mut self, host: Host, acks: Acks) -> Result<Offset, ResponseError> {
        let attempt = self.send(host, acks);
        self.answer(attempt)
    }

    #[track_caller]
    pub fn write_batch(&mut self, host: Host, batch: &Batch) -> Result<Offset, ResponseError> {
        let attempt = self.offer(host, batch, Acks::All);
        self.answer(attempt)
    }

    #[track_caller]
    pub fn commit(&mut self, records: usize) {
        let leader = self.await_leader();
        for _ in 0..records {
            self.write(leader, Acks::All).unwrap();
        }
    }

    /// Waits for a leader that knows of it.
    #[track_caller]
    pub fn await_leader(&mut self) -> Host {
        let id = self.id;
        self.run_until(|world| {
            let led = world.leader(id).and_then(|host| world.led_epoch(host, id));
            led == Some(world.state(id).leader_epoch)
        });
        self.world.leader(id).unwrap()
    }

    /// Waits until the controller has this ISR, and its members know. Returns how long it took.
    #[track_caller]
    pub fn await_isr(&mut self, isr: &[Host]) -> Duration {
        let id = self.id;
        self.run_until(|world| {
            let state = world.state(id);
            let knows =
                |&host: &Host| world.knows(host, |image| image.partition(id) == Some(state));
            hosts(&state.isr) == isr && isr.iter().all(knows)
        })
    }

    /// Starts a broker, and waits until it is active.
    #[track_caller]
    pub fn bring_back(&mut self, host: Host) {
        self.start(host);
        self.run_until(|world| world.is_active(host));
    }

    #[track_caller]
    pub fn stop_cleanly(&mut self, host: Host) {
        self.stop(host);
        self.run_until(|world| !world.is_running(host));
    }

    /// Kills the brokers one after the other, letting the controller see each go.
    #[track_caller]
    pub fn kill_in_turn(&mut self, brokers: &[Host]) {
        for &host in brokers {
            let rest: Vec<_> = self.isr().into_iter().filter(|&h| h != host).collect();
            self.kill(host);
            self.await_isr(&rest);
        }
    }

    /// Wipes a replica, and returns as soon as it has been copied again up to `end`.
    pub fn copy_slowly(&mut self, host: Host, end: Offset) {
        let id = self.id;
        self.wipe(host);
        self.set_network_lag(host, 50 * MILLISECOND);
        self.bring_back(host);
        self.run_until(|world| {
            world
                .log(host, id)
                .is_some_and(|log| log.end_offset() >= end)
        });
    }

    pub fn leader(&self) -> Option<Host> {
        self.world.leader(self.id)
    }

    pub fn isr(&self) -> Vec<Host> {
        hosts(&self.state(self.id).isr)
    }

    pub fn elr(&self) -> Vec<Host> {
        hosts(&self.state(self.id).elr)
    }

    pub fn end(&self, host: Host) -> i64 {
        self.log(host, self.id).unwrap().end_offset().0
    }

    pub fn high_watermark(&self, host: Host) -> i64 {
        self.log(host, self.id).unwrap().high_watermark().0
    }

    /// Heals the cluster, and demands that nothing acknowledged at `acks=all` is gone.
    #[track_caller]
    pub fn finish(self) -> History {
        self.finish_losing(0)
    }

    #[track_caller]
    pub fn finish_losing(self, records: usize) -> History {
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

pub fn hosts(brokers: &[BrokerId]) -> Vec<Host> {
    let mut hosts: Vec<_> = brokers.iter().copied().map(host_of).collect();
    hosts.sort_unstable();
    hosts
}
