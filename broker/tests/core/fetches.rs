//! What readers cost, and what they get when their partitions are on several loops.

use super::*;

const LONG: Duration = Duration::from_secs(60);

#[test]
fn a_herd_of_readers_is_served_within_the_budget_on_any_number_of_loops() {
    const BUDGET: usize = 16 << 20;
    for loops in [1, 2, 4] {
        let mut node = Node::start(
            loops,
            &[&format!("connections.max.buffered.bytes={BUDGET}")],
        );
        node.create_topic(TOPIC, 12, &[]);
        let mut writer = node.connect();
        for index in 0..12 {
            write(&mut node, &mut writer, index, &[7; 100_000]).unwrap();
        }
        let mut readers: Vec<_> = (0..60).map(|_| node.connect()).collect();
        for reader in &readers {
            node.send(reader, &fetch(0..12, LONG), FETCH);
        }
        for reader in &mut readers {
            assert!(record_bytes(&node.receive::<FetchRequest>(reader, FETCH)) > 100_000);
        }
        let peak = node.peak_buffered_bytes;
        assert!(
            (BUDGET / 4..=BUDGET).contains(&peak),
            "{peak} on {loops} loops"
        );
    }
}

#[test]
fn waking_parked_fetches_costs_in_proportion_to_their_number_and_leaves_nothing_behind() {
    let steps_for = |count: usize| {
        let mut node = Node::start(2, &[]);
        node.create_topic(TOPIC, 20, &[]);
        let mut readers: Vec<_> = (0..count).map(|_| node.connect()).collect();
        for reader in &readers {
            node.send(reader, &fetch(0..20, LONG), FETCH);
        }
        node.settle();
        assert_eq!(node.watches(), count * 20);
        let (mut writer, before) = (node.connect(), node.steps);
        write(&mut node, &mut writer, 0, b"x").unwrap();
        for reader in &mut readers {
            let response = node.try_receive::<FetchRequest>(reader, FETCH).unwrap();
            assert!(record_bytes(&response) > 0);
        }
        assert_eq!(node.watches(), 0);
        node.steps - before
    };
    assert!(steps_for(100) <= 10 * steps_for(10));
}

#[test]
fn a_partition_that_is_named_many_times_is_fetched_once_as_its_last_mention_says() {
    let mut node = Node::start(2, &[]);
    node.create_topic(TOPIC, 2, &[]);
    let (mut writer, mut reader) = (node.connect(), node.connect());
    write(&mut node, &mut writer, 0, b"old").unwrap();
    let mut request = fetch([0, 1].repeat(5_000), LONG);
    request.topics[0].partitions[9_998].fetch_offset = 1;
    node.send(&reader, &request, FETCH);
    assert!(
        node.try_receive::<FetchRequest>(&mut reader, FETCH)
            .is_none()
    );
    assert_eq!(node.watches(), 2);

    write(&mut node, &mut writer, 0, b"new").unwrap();
    let response = node
        .try_receive::<FetchRequest>(&mut reader, FETCH)
        .unwrap();
    assert!(
        partitions(&response)
            .map(|it| it.partition_index)
            .eq([0, 1])
    );
    assert_eq!(record_bytes(&response), batch(b"new", None).len());
}

#[test]
fn a_minimum_is_met_by_all_loops_together_or_given_up_at_the_deadline() {
    let size = batch(&[7; 1_000], None).len();
    for written in [4, 3] {
        let mut node = Node::start(4, &[]);
        node.create_topic(TOPIC, 4, &[]);
        let (mut writer, mut reader) = (node.connect(), node.connect());
        let request = fetch(0..4, Duration::from_secs(1)).with_min_bytes(4 * size as i32);
        node.send(&reader, &request, FETCH);
        for index in 0..written {
            assert!(
                node.try_receive::<FetchRequest>(&mut reader, FETCH)
                    .is_none()
            );
            write(&mut node, &mut writer, index, &[7; 1_000]).unwrap();
        }
        let at_once = node.try_receive::<FetchRequest>(&mut reader, FETCH);
        assert_eq!(at_once.is_some(), written == 4);
        let response = at_once.unwrap_or_else(|| node.receive::<FetchRequest>(&mut reader, FETCH));
        assert_eq!(record_bytes(&response), written as usize * size);
        node.settle();
        assert_eq!(node.watches(), 0);
    }
}

#[test]
fn a_reader_that_leaves_takes_its_session_and_its_waits_along() {
    let mut node = Node::start(3, &[]);
    node.create_topic(TOPIC, 6, &[]);
    let reader = node.connect();
    node.send(&reader, &fetch(0..6, LONG).with_session_epoch(0), FETCH);
    node.settle();
    assert_eq!(node.watches(), 2 * 6);
    node.close(&reader);
    node.settle();
    assert!(reader.socket.is_closed());
    assert_eq!(
        (node.watches(), node.loops[0].stats().session_bytes),
        (0, 0)
    );
}
