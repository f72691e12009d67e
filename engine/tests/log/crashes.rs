//! The disk dies, or fails once, at every step of a workload in turn.

use acklog_engine::sim::MemDisk;
use acklog_engine::{Disk, FlushPolicy, LogConfig, Offset};
use proptest::prelude::*;

use crate::model::{Op, World, config, op, runs};
use crate::support::{BATCH_BYTES, Fixture, file, small};

/// Runs until an operation fails, and says whether one did.
fn fails(world: &mut World, ops: &[Op]) -> bool {
    world.open().is_err() || ops.iter().any(|op| world.apply(op).is_err())
}

fn at_every_step(config: &LogConfig, ops: &[Op], mut check: impl FnMut(World, u64)) {
    let mut healthy = World::new(config.clone());
    assert!(!fails(&mut healthy, ops));
    for step in 0..healthy.disk.steps() {
        check(World::new(config.clone()), step);
    }
}

/// Appends, rolls, seals, deletes, truncates, resets and restarts, whatever the random part does.
fn workload() -> impl Strategy<Value = Vec<Op>> {
    let random = op().prop_filter("the test cuts the power", |op| {
        !matches!(op, Op::PowerCut(_))
    });
    prop::collection::vec(random, 40).prop_map(|mut ops| {
        let append = Op::Append {
            records: 2,
            bytes: 190,
            producer: Some(0),
        };
        let fixed = [
            Op::Truncate { back: 9 },
            Op::DeleteRecords(200),
            Op::Kill,
            Op::Restart,
            Op::Reset { at: 3 },
        ];
        for op in fixed {
            ops.extend(vec![append.clone(); 6]);
            ops.extend([op, Op::RunAllJobs]);
        }
        ops
    })
}

proptest! {
    #![proptest_config(runs(3))]

    #[test]
    fn a_power_cut_at_any_step_leaves_a_clean_prefix(config in config(), ops in workload(), seed: u64) {
        at_every_step(&config, &ops, |mut world, step| {
            world.disk.die_after(step);
            fails(&mut world, &ops);
            world.kill();
            world.disk.power_cut(seed ^ step);
            // The power fails during the recovery too.
            world.disk.die_after(step % 16);
            let _ = world.open();
            world.kill();
            world.disk.power_cut(!seed ^ step);
            world.open().unwrap();
            for op in [Op::Replicate { batches: 1 }, Op::RunAllJobs, Op::Replicate { batches: 3 }, Op::PowerCut(step)] {
                world.apply(&op).unwrap();
            }
        });
    }

    #[test]
    fn what_a_restart_after_any_one_error_calls_synced_is_on_the_disk(config in config(), ops in workload(), seed: u64) {
        at_every_step(&config, &ops, |mut world, step| {
            world.disk.fail_once_after(step);
            fails(&mut world, &ops);
            world.kill();
            world.open().unwrap();
            let append = Op::Append { records: 1, bytes: 50, producer: None };
            for op in [append, Op::PowerCut(seed ^ step)] {
                world.apply(&op).unwrap();
            }
        });
    }
}

/// The control: without it, the tests above could pass on a disk that forgets nothing.
#[test]
fn a_power_cut_loses_only_what_the_policy_left_unsynced() {
    for (flush, kept) in [(FlushPolicy::Never, 20), (FlushPolicy::BeforeAck, 25)] {
        let (after, _) = Fixture::filled(small(flush), 25).crash(MemDisk::lose_unsynced);
        assert_eq!(after.log.end_offset(), Offset(kept));
    }
}

#[test]
fn bytes_that_survived_a_kill_are_synced_before_they_are_reported() {
    let (killed, _) = Fixture::filled(small(FlushPolicy::Never), 25).crash(|_| {});
    assert_eq!(killed.log.synced_offset(), Offset(25));
    let (after, _) = killed.crash(MemDisk::lose_unsynced);
    assert_eq!(after.log.end_offset(), Offset(25));
}

#[test]
fn recovery_scans_only_from_the_recovery_point_and_a_clean_stop_skips_it() {
    let (fixture, recovery) = Fixture::filled(small(FlushPolicy::Never), 94).crash(|_| {});
    assert_eq!(
        (recovery.clean, recovery.scanned_bytes),
        (false, 4 * BATCH_BYTES)
    );

    let steps = fixture.disk.steps();
    let (fixture, recovery) = fixture.restart(|_| {});
    assert_eq!((recovery.clean, recovery.scanned_bytes), (true, 0));
    assert_eq!(
        fixture.disk.steps(),
        steps,
        "an unchanged log stops and starts without a write"
    );
}

#[test]
fn a_torn_tail_is_set_aside_and_the_log_is_suspect_until_it_grows() {
    let tear = |disk: &MemDisk| {
        disk.flip_bit(&file(0, "log"), 3 * BATCH_BYTES + 80, 0)
            .unwrap()
    };
    let (fixture, recovery) = Fixture::filled(small(FlushPolicy::Never), 5).crash(tear);
    assert_eq!(
        (fixture.log.end_offset(), recovery.suspect, recovery.damage),
        (Offset(3), true, None)
    );
    let kept = fixture.disk.read(&recovery.set_aside[0]).unwrap();
    assert_eq!(
        kept.len() as u64,
        2 * BATCH_BYTES - 1,
        "all but the last zero byte"
    );

    let (mut fixture, recovery) = fixture.crash(MemDisk::lose_unsynced);
    assert!(recovery.suspect);
    fixture.fill(1);
    assert!(!fixture.restart(|_| {}).1.suspect);
}
