//! Power cuts on loop-mounted ext4 and XFS, which really discard what was not synced.

use std::time::Duration;

use acklog_loadgen::cluster::{Controllers, FileSystem};
use acklog_loadgen::load::{Load, Options, Workload};
use acklog_loadgen::results::{Audit, Rate};

use acklog_protocol::client::NewTopic;

use crate::support::*;

const DISK_BYTES: u64 = 512 << 20;

pub fn setting(name: &str, default: u64) -> u64 {
    std::env::var(name).map_or(default, |value| value.parse().expect(name))
}

/// Cuts all three nodes, which are the controller's voters too, in the middle of a load.
fn cut_under_load(rig: &mut Rig, topic: &str, rate: Rate, records: u64) -> Audit {
    let options = Options {
        bootstrap: vec![rig.cluster.bootstrap()],
        topics: vec![topic.into()],
        ..Options::default()
    };
    let workload = Workload {
        rate,
        warmup: Duration::ZERO,
        duration: WAIT_LIMIT,
        record_bytes: 2_000,
        idempotence: true,
        ..Workload::default()
    };
    let load = Load::start(&options, &workload).unwrap();
    wait_for("acknowledged records", || load.progress().acked >= records);
    rig.cluster.power_cut(&[1, 2, 3]).unwrap();
    load.stop();
    rig.cluster.heal().unwrap();
    rig.wait_for_isr(&[1, 2, 3]);
    load.finish(true).unwrap().audit
}

/// `ACKLOG_POWER_CUTS` sets the number of cuts, and `ACKLOG_SEED` when they come.
#[test]
fn with_a_sync_before_the_ack_a_cut_of_all_brokers_loses_nothing() {
    if !has_loop_disks() {
        return;
    }
    let (cuts, seed) = (setting("ACKLOG_POWER_CUTS", 4), setting("ACKLOG_SEED", 1));
    println!("seed {seed}");
    let mut random = fastrand::Rng::with_seed(seed);
    let mut acked = 0;
    for (io_uring, file_system) in [("1", FileSystem::Xfs), ("0", FileSystem::Ext4)] {
        let spec = (spec().controllers(Controllers::Combined(3)))
            .loop_disks(DISK_BYTES + cuts * (8 << 20))
            .file_system(file_system)
            .env("ACKLOG_IO_URING", io_uring);
        // Segments roll every 500 records, so that cuts fall in and just after rolls.
        let mut rig = Rig::new(spec, &[SYNCED, SMALL_SEGMENTS]);
        for cut in 0..cuts / 2 {
            let audit = cut_under_load(&mut rig, TOPIC, Rate::Max, random.u64(1..1_200));
            let harm = [audit.lost, audit.duplicated, audit.unavailable];
            assert_eq!(harm, [0; 3], "cut {cut}: {audit:?}");
            assert!(audit.read >= audit.acked);
            acked += audit.acked;
        }
        let leader = rig.wait_for_isr(&[1, 2, 3]);
        rig.connect(leader).write(ALL, "last").unwrap();
        rig.assert_logs_identical();
    }
    println!("{cuts} cuts, {acked} records acknowledged, none lost");
}

/// The number of loops changes too, which moves partitions from one to another.
#[test]
fn partitions_that_share_the_journals_sync_lose_nothing_either() {
    if !has_loop_disks() {
        return;
    }
    let spec = (spec().controllers(Controllers::Combined(3))).loop_disks(DISK_BYTES);
    let mut rig = Rig::new(spec, &[]);
    let topic = NewTopic::new("wide").partitions(12).replication_factor(3);
    (rig.admin().create_topic(&topic.config(SYNCED.0, SYNCED.1))).unwrap();
    for broker in 1..=3 {
        rig.cluster.node_mut(broker).set(LOOPS, 2);
    }
    let audit = cut_under_load(&mut rig, "wide", Rate::Fixed(500), 700);
    let harm = [audit.lost, audit.duplicated, audit.unavailable];
    assert_eq!(harm, [0; 3], "{audit:?}");
    assert!(rig.log_text(1).contains("loops=2"));
    let journal = rig.cluster.node(1).data_dir().join("journal/0");
    assert!(std::fs::metadata(journal).unwrap().len() > 100_000);
}

#[test]
fn without_a_sync_the_same_cut_loses_acknowledged_records() {
    if !has_loop_disks() {
        return;
    }
    let spec = (spec().controllers(Controllers::Combined(3))).loop_disks(DISK_BYTES);
    let audit = cut_under_load(&mut Rig::new(spec, &[]), TOPIC, Rate::Max, 500);
    assert!(audit.lost > 0, "{audit:?}");
}

#[test]
fn records_that_were_truncated_do_not_return_after_a_cut() {
    if !has_loop_disks() {
        return;
    }
    let spec = spec().loop_disks(DISK_BYTES);
    let mut rig = Rig::new(spec, &[SYNCED, SMALL_SEGMENTS]);
    let mut values = rig.connect(1).fill(0..5, 100_000);
    rig.cluster.stop(2).unwrap();
    rig.cluster.stop(3).unwrap();
    // These are synced on broker 1 alone, across a roll, and never committed.
    let mut client = rig.connect(1);
    for number in 100..112 {
        client.write(1, &value(number, 100_000)).unwrap();
    }
    rig.cluster.kill(1).unwrap();
    rig.cluster.start(3).unwrap();
    rig.cluster.start(2).unwrap();
    let leader = rig.wait_for_isr(&[2, 3]);
    values.extend(rig.connect(leader).fill(5..6, 100_000));

    rig.cluster.start(1).unwrap();
    rig.wait_for_isr(&[1, 2, 3]);
    rig.cluster.power_cut(&[1, 2, 3]).unwrap();
    let on_disk = segments(&rig.folder(1));
    for path in on_disk {
        let bytes = std::fs::read(&path).unwrap();
        let text = String::from_utf8_lossy(&bytes);
        assert!(!text.contains("<0001"), "{path:?} holds a cut record");
    }
    rig.cluster.heal().unwrap();
    let leader = rig.wait_for_isr(&[1, 2, 3]);
    rig.connect(leader).expect(&values);
    rig.assert_logs_identical();
}
