//! A topic and its clients, from a seed.

use std::time::Duration;

use acklog_replication::metadata::PartitionId;
use acklog_replication::replica::Acks;
use fastrand::Rng;

use crate::clients::producer::ProducerPlan;
use crate::clients::transaction::{Protocol, Session};
use crate::ids::Host;
use crate::setup::pick;
use crate::world::World;

/// Returns the topic's partitions.
pub fn add_topic(world: &mut World, random: &mut Rng, name: &str) -> Vec<PartitionId> {
    let factor = pick(random, &[1, 2, 3, 3, 3, 3, 3, 3, 4, 5]);
    // Partitions that share a leader make requests span its loops. Five can share the journal.
    let count = pick(random, &[1, 1, 1, 2, 2, 3, 3, 5]);
    let mut placement = vec![some_brokers(world, random, factor); count];
    if random.bool() {
        placement[0] = some_brokers(world, random, factor);
    }
    let min_isr = pick(random, &[1, 2, 2, 2, 3]).min(placement[0].len());
    let settings = settings(random, min_isr);
    world.create_topic(1, name, &placement, &settings);
    world.run_until(|world| world.partition_named(name, 0).is_some());
    let first = world.partition_named(name, 0).expect("it was created");
    add_clients(world, random, first);
    if random.bool() {
        add_transactions(world, random, first, name);
    }
    let indexes = 0..count as i32;
    (indexes.map(|index| PartitionId { index, ..first })).collect()
}

pub fn some_brokers(world: &World, random: &mut Rng, most: usize) -> Vec<Host> {
    let mut hosts: Vec<_> = world.setup.broker_hosts().collect();
    random.shuffle(&mut hosts);
    hosts.truncate(most);
    hosts
}

fn settings(random: &mut Rng, min_isr: usize) -> Vec<(&'static str, &'static str)> {
    let mut settings = vec![("min.insync.replicas", ["1", "2", "3"][min_isr - 1])];
    let (always, periodic) = (Some(("flush.messages", "1")), Some(("flush.ms", "100")));
    settings.extend(pick(random, &[None, None, always, always, periodic]));
    if random.u8(..6) == 0 {
        settings.push(("unclean.leader.election.enable", "true"));
    }
    match random.u8(..3) {
        0 => settings.push(("retention.bytes", pick(random, &["1", "1500"]))),
        1 => settings.extend([
            ("cleanup.policy", "compact"),
            ("min.cleanable.dirty.ratio", "0.1"),
            ("delete.retention.ms", pick(random, &["0", "1000"])),
        ]),
        _ => {}
    }
    if min_isr > 1 && random.bool() {
        settings.push(("commit.rule", "min-isr"));
    }
    settings
}

fn add_clients(world: &mut World, random: &mut Rng, first: PartitionId) {
    for _ in 0..pick(random, &[1, 1, 2]) {
        world.add_consumer(first);
    }
    let add_member = pick(
        random,
        &[World::add_group_member, World::add_incremental_member],
    );
    for _ in 0..pick(random, &[0, 0, 2, 3]) {
        add_member(world, first);
    }
    let others = [
        (Acks::All, true),
        (Acks::All, false),
        (Acks::Leader, false),
        (Acks::None, false),
    ];
    for (acks, is_idempotent) in [(Acks::All, true), pick(random, &others)] {
        let interval = Duration::from_millis(pick(random, &[200, 400, 800]));
        let plan = ProducerPlan {
            acks,
            is_idempotent,
            interval,
        };
        world.add_producer(first, plan);
    }
}

/// Two processors may share an id.
fn add_transactions(world: &mut World, random: &mut Rng, first: PartitionId, name: &str) {
    world.add_committed_reader(first);
    for _ in 0..random.usize(1..=2) {
        let id = format!("{name}-processor-{}", random.u8(..3));
        let protocol = pick(random, &[Protocol::Older, Protocol::Newer]);
        world.add_processor(first, Session::new(&id, protocol));
    }
}
