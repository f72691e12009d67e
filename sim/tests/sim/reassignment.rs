//! Moving replicas between brokers, with and without a throttle.

use crate::stage::*;
use acklog_replication::metadata::ConfigScope;

/// Bytes per second. The log of [`Stage::filled`] takes some seconds at it.
const RATE: u64 = 1_000;

pub fn six_brokers() -> Setup {
    Setup {
        brokers: 6,
        ..Setup::default()
    }
}

impl Stage {
    fn filled(settings: &[Setting]) -> Self {
        let mut stage = Self::on(six_brokers(), settings);
        stage.commit(60);
        stage
    }

    /// Waits for the controller to accept the move, or with `None` its cancellation.
    #[track_caller]
    fn ask_to_move(&mut self, to: Option<&[Host]>) {
        let ticket = self.world.reassign(6, self.id, to);
        self.run_until(|_| ticket.get().is_some());
        ticket.get().unwrap().unwrap();
    }

    #[track_caller]
    fn move_to(&mut self, to: &[Host]) -> Duration {
        self.ask_to_move(Some(to));
        self.await_isr(to)
    }

    fn limit(&mut self, side: &str, rate: Option<u64>) {
        self.world.throttle(6, self.id, side, rate);
        self.run_for(100 * MILLISECOND);
    }

    /// How long one copy of the log takes at [`RATE`].
    fn copy_time(&self) -> Duration {
        let bytes = self.log(1, self.id).unwrap().size_bytes();
        Duration::from_secs_f64(bytes as f64 / RATE as f64)
    }

    fn holders(&self) -> Vec<Host> {
        let brokers = self.setup.broker_hosts();
        brokers
            .filter(|&host| self.has_files(host, self.id))
            .collect()
    }
}

/// Simulated time is exact, so the margin is only for what the throttle rounds.
#[track_caller]
fn assert_about(taken: Duration, expected: Duration) {
    let ratio = taken.div_duration_f64(expected);
    assert!((0.95..1.05).contains(&ratio), "{taken:?} for {expected:?}");
}

pub fn move_to_three_other_brokers(stage: &mut Stage) {
    stage.add_load(Acks::All, true);
    stage.run_for(SECOND);
    stage.ask_to_move(Some(&[4, 5, 6]));
    stage.run_for(SECOND);
}

#[test]
fn a_partition_moves_to_other_brokers_under_load_and_the_old_ones_delete_it() {
    let mut stage = Stage::on(six_brokers(), &[]);
    move_to_three_other_brokers(&mut stage);
    assert_eq!((stage.leader(), stage.holders()), (Some(4), vec![4, 5, 6]));
    stage.finish();
}

#[test]
fn a_dead_broker_is_replaced_and_deletes_its_copy_if_it_ever_returns() {
    let mut stage = Stage::filled(&[]);
    stage.kill_in_turn(&[1]);
    stage.move_to(&[2, 3, 4]);
    stage.unregister(6, 1);
    stage.run_until(|world| world.image.broker(BrokerId(1)).is_none());
    assert_eq!(stage.holders(), [1, 2, 3, 4]);
    stage.bring_back(1);
    stage.run_for(SECOND);
    assert_eq!(stage.holders(), [2, 3, 4]);
    stage.finish();
}

#[test]
fn a_replica_that_returns_while_it_is_being_deleted_counts_only_once_it_is_copied_again() {
    let mut stage = Stage::filled(&[]);
    stage.set_disk_hung(3, true);
    stage.move_to(&[1, 2]);
    stage.ask_to_move(Some(&[1, 2, 3]));
    stage.run_for(SECOND);
    assert_eq!(stage.isr(), [1, 2]);
    stage.set_disk_hung(3, false);
    stage.await_isr(&[1, 2, 3]);
    assert_eq!(stage.end(3), 60);
    stage.finish();
}

#[test]
fn a_replica_that_missed_its_removal_and_its_return_drops_what_was_never_committed() {
    let mut stage = Stage::filled(&[]);
    stage.isolate(1);
    stage.write(1, Acks::Leader).unwrap();
    stage.await_isr(&[2, 3]);
    stage.kill(1);
    stage.move_to(&[2, 3, 4]);
    stage.commit(3);
    stage.ask_to_move(Some(&[1, 2, 3]));
    assert_eq!(stage.finish().lost(Acks::Leader), 1);
}

#[test]
fn a_lone_replica_keeps_taking_writes_while_its_factor_is_raised() {
    let setup = Setup {
        clamp_min_isr: true,
        ..six_brokers()
    };
    let mut stage = Stage::on(setup, &[]);
    stage
        .world
        .create_topic(1, "lone", &[vec![1]], &[("min.insync.replicas", "2")]);
    stage.limit("leader", Some(0));
    stage.id = stage.partition_named("lone", 0).unwrap();
    stage.commit(5);
    stage.limit("leader", Some(0));
    stage.ask_to_move(Some(&[1, 2, 3]));
    stage.commit(5);
    assert_eq!(stage.isr(), [1]);
    stage.limit("leader", None);
    stage.await_isr(&[1, 2, 3]);
    stage.kill_in_turn(&[2, 3]);
    let refusal = NotEnoughReplicas;
    assert_eq!(stage.write(1, Acks::All), Err(refusal));
    stage.finish();
}

#[test]
fn a_half_copied_replica_never_leads_and_the_move_outlives_every_process() {
    let mut stage = Stage::filled(&[SYNC]);
    stage.limit("leader", Some(RATE));
    stage.ask_to_move(Some(&[4, 5, 6]));
    stage.run_for(2 * SECOND);
    assert!((1..60).contains(&stage.end(4)));
    stage.setup.hosts().for_each(|host| stage.cut_power(host));
    (4..=7).for_each(|host| stage.start(host));
    stage.run_for(10 * SECOND);
    assert_eq!((stage.leader(), stage.elr()), (None, vec![1, 2, 3]));
    (2..=3).for_each(|host| stage.start(host));
    stage.await_isr(&[4, 5, 6]);
    stage.finish();
}

#[test]
fn cancelling_deletes_the_partial_copy_and_frees_the_throttle() {
    let mut stage = Stage::filled(&[]);
    stage.limit("leader", Some(RATE));
    stage.ask_to_move(Some(&[1, 2, 4]));
    stage.run_for(SECOND);
    assert_eq!(stage.holders(), [1, 2, 3, 4]);
    stage.ask_to_move(None);
    stage.run_for(SECOND);
    assert_eq!(stage.holders(), [1, 2, 3]);
    assert_about(stage.move_to(&[1, 2, 4]), stage.copy_time());
    stage.finish();
}

#[test]
fn a_leaders_rate_is_shared_by_its_followers_and_a_followers_is_its_own() {
    for (side, copies_in_turn) in [("leader", 2), ("follower", 1)] {
        let mut stage = Stage::filled(&[]);
        stage.limit(side, Some(RATE));
        assert_about(
            stage.move_to(&[1, 4, 5]),
            stage.copy_time() * copies_in_turn,
        );
        stage.finish();
    }
}

#[test]
fn a_followers_rate_is_shared_by_its_leaders() {
    let mut stage = Stage::filled(&[]);
    let first = stage.id;
    stage.create_topic(1, "u", &[vec![2, 3]], &[]);
    stage.limit("follower", None);
    stage.id = stage.partition_named("u", 0).unwrap();
    stage.commit(60);
    stage.limit("follower", None);
    let (scope, key) = (
        ConfigScope::Broker(BrokerId(4)),
        "follower.replication.throttled.rate",
    );
    let reply = stage.set(4, scope, key, Some(RATE.to_string()));
    stage.run_until(|_| reply.get() == Some(Ok(())));
    stage.reassign(6, first, Some(&[1, 2, 4]));
    let taken = stage.move_to(&[2, 4]);
    stage.id = first;
    assert_about(taken + stage.await_isr(&[1, 2, 4]), stage.copy_time() * 2);
    stage.finish();
}

#[test]
fn a_throttle_slows_no_write_and_lets_a_follower_gain_on_a_busy_log() {
    let mut stage = Stage::filled(&[]);
    stage.limit("leader", Some(0));
    stage.limit("follower", Some(0));
    stage.ask_to_move(Some(&[1, 2, 4]));
    let start = stage.elapsed();
    stage.commit(20);
    assert!(stage.elapsed() - start < 200 * MILLISECOND);
    assert_eq!(stage.end(4), 0);
    stage.add_load(Acks::All, true);
    stage.limit("leader", Some(10 * RATE));
    stage.limit("follower", Some(10 * RATE));
    stage.await_isr(&[1, 2, 4]);
    stage.finish();
}
