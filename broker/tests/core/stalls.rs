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

#[test]
fn a_hung_loop_with_a_session_is_not_left_a_message_for_every_commit() {
    let backlog_after = |commits: usize| {
        let mut node = Node::start(2, &[]);
        node.create_topic(TOPIC, 2, &[]);
        let index = node.loops[0].replicas().logs().next().unwrap().0.index;
        let mut writer = node.connect();
        write(&mut node, &mut writer, index, b"x").unwrap();
        let mut readers: Vec<_> = (0..2).map(|_| node.connect()).collect();
        for reader in &mut readers {
            let opening = fetch([1 - index, index], Duration::ZERO).with_session_epoch(0);
            node.call(reader, &opening, FETCH);
        }
        let is_on_second = |it: &Client| it.socket.connection().unwrap().event_loop == LoopId(1);
        assert!(readers.iter().any(is_on_second));

        node.paused.insert(LoopId(1));
        for _ in 0..commits {
            write(&mut node, &mut writer, index, b"x").unwrap();
        }
        node.paused.clear();
        let before = node.steps;
        node.advance(Duration::from_secs(1));
        node.steps - before
    };
    assert_eq!(backlog_after(3_000), backlog_after(1_500));
}
