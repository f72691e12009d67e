//! No batch overtakes one that was refused with a retriable error on its connection.

use acklog_engine::ProducerId;
use acklog_engine::batch::Producer;
use kafka_protocol::ResponseError::{
    NotEnoughReplicas, OutOfOrderSequenceNumber, UnknownTopicOrPartition,
};

use super::*;

/// With one replica and a minimum of two, this is refused, and `TAKEN` is not.
const REFUSED: i16 = -1;
const TAKEN: i16 = 1;

struct Rig {
    node: Node,
    client: Client,
    partition: i32,
}

/// For a partition on the connection's loop, and for one on another.
fn on_each_loop(test: impl Fn(&mut Rig)) {
    for partition in 0..2 {
        let mut node = Node::start(2, &[]);
        let client = node.connect();
        test(&mut Rig {
            node,
            client,
            partition,
        });
    }
}

impl Rig {
    fn create(&mut self) {
        (self.node).create_topic(TOPIC, 2, &[("min.insync.replicas", "2")]);
    }

    fn write(&mut self, acks: i16, epoch: i16, base_sequence: i32) -> Result<i64, ResponseError> {
        let producer = Producer {
            id: ProducerId(7),
            epoch,
            base_sequence,
        };
        let request = produce(acks, [(self.partition, batch(b"x", Some(producer)))]);
        outcome(&self.node.call(&mut self.client, &request, PRODUCE))
    }
}

#[test]
fn later_batches_get_the_same_error_until_the_refused_one_returns() {
    on_each_loop(|rig| {
        rig.create();
        assert_eq!(rig.write(TAKEN, 0, 0), Ok(0));
        assert_eq!(rig.write(REFUSED, 0, 1), Err(NotEnoughReplicas));
        // Enough of them for the connection to move to the partition's loop.
        for sequence in 2..20 {
            assert_eq!(rig.write(TAKEN, 0, sequence), Err(NotEnoughReplicas));
        }
        assert_eq!(rig.write(TAKEN, 0, 1), Ok(1));
        assert_eq!(rig.write(TAKEN, 0, 2), Ok(2));
        assert_eq!(rig.write(TAKEN, 0, 9), Err(OutOfOrderSequenceNumber));
    });
}

#[test]
fn a_new_producers_second_batch_is_not_stored_before_its_first() {
    on_each_loop(|rig| {
        rig.create();
        assert_eq!(rig.write(REFUSED, 0, 0), Err(NotEnoughReplicas));
        assert_eq!(rig.write(TAKEN, 0, 1), Err(NotEnoughReplicas));
        assert_eq!(rig.write(TAKEN, 0, 0), Ok(0));
        assert_eq!(rig.write(TAKEN, 0, 1), Ok(1));
    });
}

#[test]
fn nor_when_the_first_came_before_the_broker_knew_the_topic() {
    on_each_loop(|rig| {
        assert_eq!(rig.write(TAKEN, 0, 0), Err(UnknownTopicOrPartition));
        rig.create();
        assert_eq!(rig.write(TAKEN, 0, 1), Err(UnknownTopicOrPartition));
        assert_eq!(rig.write(TAKEN, 0, 2), Err(UnknownTopicOrPartition));
        assert_eq!(rig.write(TAKEN, 0, 0), Ok(0));
    });
}

#[test]
fn a_hold_ends_with_a_higher_epoch_or_with_time() {
    on_each_loop(|rig| {
        rig.create();
        assert_eq!(rig.write(REFUSED, 0, 0), Err(NotEnoughReplicas));
        assert_eq!(rig.write(TAKEN, 1, 0), Ok(0));
        assert_eq!(rig.write(REFUSED, 1, 1), Err(NotEnoughReplicas));
        rig.node.advance(Duration::from_secs(9));
        assert_eq!(rig.write(TAKEN, 1, 2), Err(NotEnoughReplicas));
        rig.node.advance(Duration::from_secs(1));
        assert_eq!(rig.write(TAKEN, 1, 2), Err(OutOfOrderSequenceNumber));
    });
}

#[test]
fn nothing_is_held_back_once_the_refused_batch_has_been_stored_by_another_way() {
    on_each_loop(|rig| {
        rig.create();
        assert_eq!(rig.write(REFUSED, 0, 0), Err(NotEnoughReplicas));
        let first = std::mem::replace(&mut rig.client, rig.node.connect());
        assert_eq!(rig.write(TAKEN, 0, 0), Ok(0));
        rig.client = first;
        assert_eq!(rig.write(TAKEN, 0, 1), Ok(1));
    });
}
