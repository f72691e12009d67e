//! What `min.insync.replicas` refuses, and what it leaves readable.

use crate::stage::*;

#[test]
fn an_isr_under_the_minimum_refuses_acks_all_and_holds_the_high_watermark() {
    let mut stage = Stage::new(&[]);
    stage.commit(1);
    stage.kill_in_turn(&[3, 2]);
    assert_eq!(stage.write(1, Acks::All), Err(NotEnoughReplicas));
    assert_eq!(stage.write(1, Acks::Leader), Ok(Offset(1)));
    stage.run_for(SECOND);
    assert_eq!(stage.high_watermark(1), 1);
    stage.finish();
}

#[test]
fn a_waiting_write_is_refused_as_soon_as_the_isr_falls_under_the_minimum() {
    let mut stage = Stage::new(&[]);
    stage.commit(1);
    stage.kill_in_turn(&[3]);
    stage.set_paused(2, true);
    let (attempt, start) = (stage.send(1, Acks::All), stage.elapsed());
    stage.kill(2);
    let refusal = NotEnoughReplicasAfterAppend;
    assert_eq!(stage.answer(attempt), Err(refusal));
    assert!(stage.elapsed() - start < 50 * MILLISECOND);
    assert_eq!((stage.high_watermark(1), stage.end(1)), (1, 2));
    stage.finish();
}

#[test]
fn a_leader_that_outlives_two_of_three_combined_nodes_refuses_before_appending() {
    let mut stage = Stage::on(combined(), &[]);
    stage.commit(1);
    stage.kill(2);
    stage.kill(3);
    stage.run_for(SECOND);
    assert_eq!(stage.write(1, Acks::All), Err(NotEnoughReplicas));
    assert_eq!((stage.end(1), stage.isr()), (1, vec![1, 2, 3]));
    stage.finish();
}

#[test]
fn a_minimum_above_the_replication_factor_refuses_acks_all_and_keeps_acks_1_readable() {
    let mut stage = Stage::new(&[("min.insync.replicas", "4")]);
    let refusal = NotEnoughReplicas;
    assert_eq!(stage.write(1, Acks::All), Err(refusal));
    stage.write(1, Acks::Leader).unwrap();
    stage.run_for(SECOND);
    assert_eq!(stage.high_watermark(1), 1);
    stage.finish();
}

#[test]
fn a_clamped_minimum_is_lowered_to_the_replication_factor() {
    let setup = Setup {
        clamp_min_isr: true,
        ..Setup::default()
    };
    let mut stage = Stage::on(setup, &[("min.insync.replicas", "4")]);
    assert_eq!(stage.write(1, Acks::All), Ok(Offset(0)));
    stage.finish();
}

#[test]
fn a_minimum_of_one_loses_what_a_lone_leader_acknowledged_before_its_disk_died() {
    let mut stage = Stage::new(&[MIN_ISR_1]);
    stage.commit(2);
    stage.kill_in_turn(&[3, 2]);
    stage.commit(3);
    stage.wipe(1);
    stage.finish_losing(3);
}

#[test]
fn changing_the_minimum_of_an_offline_partition_keeps_the_safe_candidates() {
    let setup = Setup {
        brokers: 4,
        ..Setup::default()
    };
    let mut stage = Stage::on(setup, &[]);
    stage.commit(1);
    stage.kill_in_turn(&[3]);
    stage.stop_cleanly(2);
    stage.kill_in_turn(&[1]);
    let id = stage.id;
    let ticket = stage.configure(4, id, MIN_ISR_1.0, MIN_ISR_1.1);
    stage.run_until(|_| ticket.get() == Some(Ok(())));
    assert_eq!(stage.elr(), [1, 2]);
    stage.bring_back(2);
    assert_eq!(stage.leader(), Some(2));
    stage.finish();
}
