//! What the other loops do while one hangs.

use acklog_replication::replica::LoopId;

use super::*;

#[test]
fn while_the_first_loop_hangs_no_other_acknowledges_a_write() {
    let mut node = Node::start(2, &[]);
    node.create_topic(TOPIC, 2, &[]);
    let is_on_second = |&index: &i32| node.loops[0].replicas().owner(TOPIC, index) == LoopId(1);
    let index = (0..2).find(is_on_second).unwrap();
    let mut client = node.connect();
    for _ in 0..20 {
        write(&mut node, &mut client, index, b"x").unwrap();
    }
    assert_eq!(client.socket.connection().unwrap().event_loop, LoopId(1));

    node.paused.insert(LoopId::FIRST);
    assert_eq!(write(&mut node, &mut client, index, b"x"), Ok(20));
    // Two thirds of the session, so the controller cannot have fenced the broker yet.
    node.advance(Duration::from_secs(2));
    node.send(&client, &produce(1, [(index, batch(b"x", None))]), PRODUCE);
    node.advance(Duration::from_millis(200));
    assert!(
        node.try_receive::<ProduceRequest>(&mut client, PRODUCE)
            .is_none()
    );

    node.paused.clear();
    assert_eq!(
        outcome(&node.receive::<ProduceRequest>(&mut client, PRODUCE)),
        Ok(21)
    );
}
