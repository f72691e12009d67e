//! Stored bytes that change, and records that a replica is told to cut.

use crate::stage::*;

fn pushed(world: &World) -> u64 {
    world.history.tally["bytes pushed"]
}

fn aside_bytes(world: &World, host: Host) -> u64 {
    let loops = world.loops(host);
    loops.map(|core| core.replicas().health().aside_bytes).sum()
}

#[test]
fn only_the_damaged_range_is_fetched_and_kept_aside() {
    for corruption in [Corruption::Bit, Corruption::Range] {
        let mut stage = Stage::new(&[]);
        let id = stage.id;
        stage.commit(100);
        stage.stop_cleanly(3);
        stage.corrupt(3, id, corruption).unwrap();
        let before = pushed(&stage);
        stage.start(3);
        stage.run_until(|world| !world.state(id).faulty.is_empty());
        stage.await_isr(&[1, 2, 3]);
        let batch_bytes = stage.log(3, id).unwrap().size_bytes() / 100;
        assert_eq!((pushed(&stage), stage.corrupt_host(id)), (before, None));
        assert!((1..=4 * batch_bytes).contains(&aside_bytes(&stage, 3)));
        let history = stage.finish();
        assert!(history.tally.get("bytes repaired") <= Some(&(4 * batch_bytes)));
        assert_eq!(history.partitions[&id].final_logs.len(), 3);
    }
}

#[test]
fn a_damaged_leader_with_the_only_copy_of_its_last_records_repairs_itself_from_a_stale_replica() {
    let mut stage = Stage::new(&[MIN_ISR_1]);
    let id = stage.id;
    stage.commit(100);
    stage.kill_in_turn(&[3, 2]);
    stage.commit(1);
    stage.stop_cleanly(1);
    stage.corrupt(1, id, Corruption::Range).unwrap();
    stage.start(1);
    stage.run_until(|world| !world.state(id).faulty.is_empty());
    stage.start(2);
    assert_eq!((stage.await_leader(), stage.end(1)), (1, 101));
    stage.finish();
}

#[test]
fn a_follower_whose_last_batch_claims_a_later_epoch_that_its_leader_knows_catches_up() {
    let mut stage = Stage::new(&[]);
    let id = stage.id;
    stage.commit(3);
    stage.kill_in_turn(&[3]);
    stage.commit(2);
    stage.stop_cleanly(1);
    stage.bring_back(1);
    stage.await_isr(&[1, 2]);
    stage.commit(2);
    assert_eq!(stage.state(id).leader_epoch.0, 1);
    stage.corrupt(3, id, Corruption::LastEpochBit(0)).unwrap();
    stage.start(3);
    assert!(stage.await_isr(&[1, 2, 3]) < SECOND);
    stage.finish();
}

#[test]
fn the_only_copy_corrects_an_epoch_that_has_not_begun() {
    let mut stage = Stage::new(&[MIN_ISR_1]);
    let id = stage.id;
    stage.kill_in_turn(&[3, 2]);
    stage.commit(3);
    stage.kill_in_turn(&[1]);
    stage.corrupt(1, id, Corruption::LastEpochBit(17)).unwrap();
    stage.start(1);
    assert_eq!((stage.await_leader(), stage.end(1)), (1, 3));
    assert_eq!(stage.corrupt_host(id), None);
    stage.finish();
}

#[test]
fn a_replica_keeps_and_counts_the_committed_records_that_an_unclean_leader_has_it_cut() {
    let mut stage = Stage::new(&[UNCLEAN]);
    stage.commit(1);
    stage.kill_in_turn(&[3]);
    stage.commit(2);
    stage.stop_cleanly(2);
    stage.stop_cleanly(1);
    stage.bring_back(3);
    stage.bring_back(1);
    stage.await_isr(&[1, 3]);
    let cut = stage
        .loops(1)
        .map(|core| core.replicas().health().committed_records_cut);
    assert_eq!(cut.sum::<u64>(), 2);
    assert!(aside_bytes(&stage, 1) > 0);
    let files = stage.files(1, stage.id);
    assert!(files.iter().any(|name| name.ends_with(".committed.aside")));
    stage.finish_losing(2);
}

#[test]
fn a_last_leader_with_a_flipped_bit_in_a_leader_epoch_loses_nothing_and_is_repaired() {
    let mut stage = Stage::new(&[("min.insync.replicas", "3")]);
    let id = stage.id;
    stage.commit(3);
    stage.kill_in_turn(&[3, 2, 1]);
    stage.corrupt(1, id, Corruption::LastEpochBit(17)).unwrap();
    [2, 3, 1]
        .into_iter()
        .for_each(|host| stage.bring_back(host));
    stage.await_isr(&[1, 2, 3]);
    assert_eq!(stage.corrupt_host(id), None);
    stage.finish();
}

#[test]
fn a_tail_whose_epoch_has_flipped_to_the_next_leaders_is_cut_where_their_batches_differ() {
    // The next leader's batch ends after the false one, or exactly with it.
    for records in [3, 1] {
        let mut stage = Stage::new(&[]);
        let id = stage.id;
        stage.isolate(1);
        stage.write(1, Acks::Leader).unwrap();
        stage.kill(1);
        stage.corrupt(1, id, Corruption::LastEpochBit(0)).unwrap();
        stage.await_isr(&[2, 3]);
        stage.mend_network();
        let leader = stage.await_leader();
        let batch = stage.world.history.new_batch(id, records, None);
        assert_eq!(stage.state(id).leader_epoch.0, 1);
        assert_eq!(stage.write_batch(leader, &batch), Ok(Offset(0)));
        stage.bring_back(1);
        stage.await_isr(&[1, 2, 3]);
        assert_eq!(stage.history.tally.get("truncations"), Some(&1));
        stage.finish();
    }
}
