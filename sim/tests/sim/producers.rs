//! Retries, with and without idempotence.

use crate::stage::*;

/// Batches of one record each from a new idempotent producer.
pub fn idempotent<const COUNT: usize>(stage: &mut Stage) -> [Batch; COUNT] {
    let mut identity = stage.new_identity(1).unwrap();
    [(); COUNT].map(|()| {
        stage
            .world
            .history
            .new_batch(stage.id, 1, Some(&mut identity))
    })
}

/// Returns the offset that the retry is answered with.
pub fn retry_at_a_new_leader(stage: &mut Stage, batch: &Batch) -> Offset {
    assert_eq!(stage.write_batch(1, batch), Ok(Offset(0)));
    stage.kill_in_turn(&[1]);
    stage.write_batch(2, batch).unwrap()
}

#[test]
fn a_retry_at_a_new_leader_after_a_lost_ack_is_answered_with_its_first_offset() {
    let mut stage = Stage::new(&[]);
    let [batch] = idempotent(&mut stage);
    assert_eq!(retry_at_a_new_leader(&mut stage, &batch), Offset(0));
    assert_eq!(stage.end(2), 1);
    stage.finish();
}

#[test]
fn without_idempotence_that_retry_is_stored_twice() {
    let mut stage = Stage::new(&[]);
    let batch = stage.record();
    assert_eq!(retry_at_a_new_leader(&mut stage, &batch), Offset(1));
    stage.finish();
}

#[test]
fn a_rebuilt_follower_recognises_all_five_unanswered_batches_though_they_are_deleted() {
    let mut stage = Stage::new(&[]);
    let (id, batches) = (stage.id, idempotent::<5>(&mut stage));
    for batch in &batches {
        stage.write_batch(1, batch).unwrap();
    }
    assert_eq!(stage.delete_records(id, 0), Some(Offset(5)));
    stage.wipe(2);
    stage.bring_back(2);
    stage.await_isr(&[1, 2, 3]);
    stage.kill_in_turn(&[1]);
    for (batch, offset) in batches.iter().zip(0..) {
        assert_eq!(stage.write_batch(2, batch), Ok(Offset(offset)));
    }
    assert_eq!(stage.finish().tally["rebuilds"], 1);
}

#[test]
fn a_batch_that_was_truncated_away_is_stored_anew_when_it_is_retried() {
    let mut stage = Stage::new(&[]);
    let [first, second] = idempotent(&mut stage);
    stage.write_batch(1, &first).unwrap();
    stage.separate(1, [2, 3]);
    stage.offer(1, &second, Acks::All);
    stage.run_for(50 * MILLISECOND);
    stage.kill_in_turn(&[1]);
    stage.commit(1);
    stage.mend_network();
    stage.bring_back(1);
    stage.await_isr(&[1, 2, 3]);
    stage.kill_in_turn(&[2]);
    assert_eq!(stage.write_batch(1, &second), Ok(Offset(2)));
    stage.finish();
}

#[test]
fn a_batch_that_skips_a_sequence_is_refused() {
    let mut stage = Stage::new(&[]);
    let [first, _, third] = idempotent(&mut stage);
    stage.write_batch(1, &first).unwrap();
    assert_eq!(stage.write_batch(1, &third), Err(OutOfOrderSequenceNumber));
    stage.finish();
}

/// Returns the answer to the second of two batches, which meets a whole ISR again.
fn send_after_a_retriable_refusal(stage: &mut Stage) -> Result<Offset, ResponseError> {
    let [first, second] = idempotent(stage);
    stage.kill_in_turn(&[3, 2]);
    assert_eq!(stage.write_batch(1, &first), Err(NotEnoughReplicas));
    stage.bring_back(2);
    stage.await_isr(&[1, 2]);
    let answer = stage.write_batch(1, &second);
    assert_eq!(stage.write_batch(1, &first), Ok(Offset(0)));
    answer
}

#[test]
fn a_batch_cannot_overtake_one_that_was_refused_retriably() {
    let mut stage = Stage::new(&[]);
    assert_eq!(
        send_after_a_retriable_refusal(&mut stage),
        Err(NotEnoughReplicas)
    );
    stage.finish();
}

#[test]
fn a_crash_keeps_the_producers_of_records_that_were_deleted_on_a_full_disk() {
    let mut stage = Stage::new(&[MIN_ISR_1]);
    let (id, [batch]) = (stage.id, idempotent(&mut stage));
    stage.write_batch(1, &batch).unwrap();
    stage.kill_in_turn(&[3, 2]);
    stage.set_disk_full(1, true);
    stage.delete_records(id, 0).unwrap();
    stage.run_for(SECOND);
    stage.kill(1);
    stage.set_disk_full(1, false);
    stage.bring_back(1);
    stage.await_leader();
    assert_eq!(stage.write_batch(1, &batch), Ok(Offset(0)));
    stage.finish();
}
