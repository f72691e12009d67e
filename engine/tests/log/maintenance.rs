//! Flush policies, rolling, retention and idling.

use std::path::Path;
use std::time::Duration;

use acklog_engine::sim::MemDisk;
use acklog_engine::{Disk, FlushPolicy, LeaderEpoch, LogConfig, Offset, ReadError, Timestamp};

use crate::support::{BATCH_BYTES, DIR, Fixture, file, numbered, small};

const SECOND: Duration = Duration::from_secs(1);

#[test]
fn one_write_and_one_sync_cover_all_that_waits() {
    let mut fixture = Fixture::new(LogConfig {
        segment_bytes: 1 << 20,
        ..small(FlushPolicy::BeforeAck)
    });
    for number in 0..64 {
        let mut batch = numbered(number, fixture.now.wall, None);
        fixture
            .log
            .append(&mut batch, LeaderEpoch(0), fixture.now)
            .unwrap();
    }
    let (steps, job) = (
        fixture.disk.steps(),
        fixture.log.poll_job(fixture.now).unwrap(),
    );
    assert_eq!(
        (fixture.log.ack_offset(), fixture.log.syncing_since()),
        (Offset(0), Some(fixture.now.instant))
    );
    fixture.log.complete(job.run(), fixture.now).unwrap();
    assert_eq!(
        (fixture.log.ack_offset(), fixture.disk.steps() - steps),
        (Offset(64), 2)
    );
}

#[test]
fn a_periodic_policy_syncs_by_count_and_on_an_idle_log() {
    let mut fixture = Fixture::filled(small(FlushPolicy::from_settings(Some(4), Some(SECOND))), 6);
    assert_eq!(fixture.log.synced_offset(), Offset(4));
    assert_eq!(
        fixture.log.next_deadline(),
        Some(fixture.now.instant + SECOND)
    );
    fixture.pass(SECOND);
    assert_eq!(fixture.log.synced_offset(), Offset(6));
}

#[test]
fn an_unsynced_append_asks_nothing_of_the_disk_even_across_a_roll() {
    let mut fixture = Fixture::filled(small(FlushPolicy::Never), 8);
    let steps = fixture.disk.steps();
    for number in 0..5 {
        let mut batch = numbered(number, fixture.now.wall, None);
        fixture
            .log
            .append(&mut batch, LeaderEpoch(0), fixture.now)
            .unwrap();
    }
    assert_eq!(
        (fixture.log.segment_count(), fixture.disk.steps()),
        (2, steps)
    );
}

#[test]
fn segments_are_trimmed_at_a_roll_and_at_a_clean_stop() {
    let fixture = Fixture::filled(
        LogConfig {
            segment_bytes: 1800,
            ..small(FlushPolicy::Never)
        },
        13,
    );
    let size = |disk: &MemDisk, base| disk.read(&file(base, "log")).unwrap().len() as u64;
    assert_eq!(size(&fixture.disk, 0), 10 * BATCH_BYTES);
    let (mut fixture, _) = fixture.restart(|disk| assert_eq!(size(disk, 10), 3 * BATCH_BYTES));
    assert!(fixture.files_ending(".next").is_empty());
    assert_eq!(fixture.log.high_watermark(), Offset(13));
    fixture.fill(1);
    assert_eq!(
        fixture.log.segment_count(),
        2,
        "a restart goes on in the last segment"
    );
}

#[test]
fn retention_by_size_stays_below_the_high_watermark() {
    let mut fixture = Fixture::filled(small(FlushPolicy::Never), 55);
    fixture.log.set_high_watermark(Offset(19));
    fixture.log.set_config(LogConfig {
        retention_bytes: Some(20 * BATCH_BYTES),
        ..small(FlushPolicy::Never)
    });
    fixture.pass(SECOND);
    assert_eq!(fixture.log.start_offset(), Offset(10));
    fixture.log.set_high_watermark(Offset(55));
    fixture.pass(SECOND);
    assert_eq!(
        (fixture.log.size_bytes(), fixture.files_ending(".log").len()),
        (25 * BATCH_BYTES, 3)
    );
    assert_eq!(
        fixture.read_from(29),
        Err(ReadError::OutOfRange {
            start: Offset(30),
            end: Offset(55)
        })
    );
}

/// The syncs and the checkpoint never finish, as on a disk that is slower than the appends.
#[test]
fn retention_keeps_up_without_a_single_sync() {
    let config = LogConfig {
        retention_bytes: Some(20 * BATCH_BYTES),
        ..small(FlushPolicy::Never)
    };
    for (seed, hung) in (0..16).zip([["Sync", "Checkpoint"], ["Sync", "Delete"]].iter().cycle()) {
        let (mut fixture, mut stuck) = (Fixture::filled(config.clone(), 25), Vec::new());
        for _ in 0..200 {
            let (log, now) = (&mut fixture.log, fixture.now);
            let _ = log.append(&mut numbered(0, now.wall, None), LeaderEpoch(0), now);
            log.set_high_watermark(log.end_offset());
            while let Some(job) = log.poll_job(now) {
                if hung.iter().any(|lane| format!("{job:?}").contains(lane)) {
                    stuck.push(job);
                } else {
                    log.complete(job.run(), now).unwrap();
                }
            }
        }
        // If deletion itself hangs, it is the appends that stop.
        let deletes = hung[1] != "Delete";
        assert_eq!(fixture.log.end_offset() == Offset(225), deletes);
        assert!(fixture.files_ending(".log").len() <= if deletes { 4 } else { 8 });
        for marker in fixture.files_ending(".start") {
            assert!(
                fixture
                    .disk
                    .read(&Path::new(DIR).join(marker))
                    .unwrap()
                    .is_empty()
            );
        }

        let (mut fixture, recovery) = fixture.crash(|disk| disk.power_cut(seed));
        assert_eq!(recovery.damage, None);
        fixture.pass(SECOND);
        fixture.read_from(fixture.log.start_offset().0).unwrap();
        assert!(fixture.files_ending(".start").is_empty());
    }
}

#[test]
fn a_job_that_retention_overtakes_leaves_no_index_behind() {
    for lane in ["Read", "Scrub"] {
        let (mut fixture, _) = Fixture::filled(small(FlushPolicy::Never), 25).restart(|_| {});
        let (log, now) = (&mut fixture.log, fixture.now);
        log.run_jobs(now).unwrap();
        if lane == "Read" {
            assert!(matches!(
                log.read(Offset(0), Offset(25), 1),
                Err(ReadError::Cold)
            ));
        } else {
            assert!(log.request_scrub());
        }
        let late = log.poll_job(now).unwrap();
        assert!(format!("{late:?}").contains(lane));

        log.set_high_watermark(Offset(25));
        log.set_config(LogConfig {
            retention_bytes: Some(15 * BATCH_BYTES),
            ..small(FlushPolicy::Never)
        });
        // The checkpoint removes the index, and the segment's own file waits for the purge.
        let checkpoint = log.poll_job(now).unwrap();
        log.complete(checkpoint.run(), now).unwrap();
        assert!(fixture.disk.read(&file(0, "idx")).is_err());
        assert!(fixture.disk.read(&file(0, "log")).is_ok());

        fixture.log.complete(late.run(), now).unwrap();
        fixture.pass(SECOND);
        assert!(fixture.disk.read(&file(0, "idx")).is_err(), "{lane}");
        assert_eq!(fixture.log.damage(), None);
        assert_eq!(fixture.read_from(10).unwrap().len(), 15);
    }
}

#[test]
fn segments_roll_and_expire_by_age_down_to_the_last() {
    let config = LogConfig {
        segment_age: 10 * SECOND,
        retention_age: Some(60 * SECOND),
        ..small(FlushPolicy::Never)
    };
    let mut fixture = Fixture::filled(config, 2);
    fixture.pass(30 * SECOND);
    fixture.fill(3);
    assert_eq!(fixture.log.segment_count(), 2);
    while let Some(due) = fixture.log.next_deadline() {
        fixture.pass(due - fixture.now.instant);
    }
    assert_eq!(
        fixture.now.wall,
        crate::support::origin().wall + 90 * SECOND
    );
    assert!(fixture.files_ending(".log").is_empty());
    let (mut fixture, _) = fixture.crash(MemDisk::lose_unsynced);
    assert_eq!(fixture.append(None).unwrap().first, Offset(5));
}

#[test]
fn backdated_records_stay_for_the_grace_period() {
    let mut fixture = Fixture::new(LogConfig {
        retention_age: Some(3600 * SECOND),
        ..LogConfig::default()
    });
    fixture
        .log
        .append_blocking(
            &mut numbered(0, Timestamp(1), None),
            LeaderEpoch(0),
            fixture.now,
        )
        .unwrap();
    fixture.pass(299 * SECOND);
    assert_eq!(fixture.read_from(0).unwrap().len(), 1);
    fixture.pass(SECOND);
    assert_eq!(fixture.log.start_offset(), Offset(1));
}

#[test]
fn an_idle_log_gives_its_space_back_and_asks_for_nothing() {
    let config = LogConfig {
        retention_age: None,
        ..LogConfig::default()
    };
    assert_eq!(Fixture::new(config.clone()).log.next_deadline(), None);
    let mut fixture = Fixture::filled(config, 1000);
    let ahead = |fixture: &Fixture| {
        fixture.disk.open(&file(0, "log")).unwrap().size().unwrap() - fixture.log.size_bytes()
    };
    assert!(ahead(&fixture) > 100_000);
    (0..3).for_each(|_| fixture.pass(60 * SECOND));
    assert_eq!(
        (ahead(&fixture), fixture.log.next_deadline()),
        (16 << 10, None)
    );
}

#[test]
fn a_log_with_rare_appends_rolls_by_age_and_so_expires() {
    let mut fixture = Fixture::new(LogConfig {
        segment_age: 4 * SECOND,
        retention_age: Some(10 * SECOND),
        ..LogConfig::default()
    });
    fixture.fill(1);
    for _ in 0..7 {
        (0..6).for_each(|_| fixture.pass(SECOND));
        fixture.fill(1);
    }
    assert_eq!(
        (fixture.log.start_offset(), fixture.log.end_offset()),
        (Offset(6), Offset(8))
    );
}

#[test]
fn a_crash_does_not_make_a_segment_young_again() {
    let mut fixture = Fixture::filled(
        LogConfig {
            segment_age: 10 * SECOND,
            ..LogConfig::default()
        },
        1,
    );
    fixture.pass(6 * SECOND);
    let (mut fixture, _) = fixture.crash(|_| {});
    fixture.pass(6 * SECOND);
    fixture.fill(1);
    assert_eq!(fixture.log.segment_count(), 2);
}

/// Syncs never finish, so no segment is sealed.
#[test]
fn frequent_rolls_allocate_little() {
    let segment_age = Duration::from_millis(1);
    let mut fixture = Fixture::new(LogConfig {
        segment_age,
        ..LogConfig::default()
    });
    let mut stuck = Vec::new();
    for number in 0..200 {
        fixture.now = fixture.now + 2 * segment_age;
        let (log, now) = (&mut fixture.log, fixture.now);
        while let Some(job) = log.poll_job(now) {
            match job.is_sync() {
                true => stuck.push(job),
                false => log.complete(job.run(), now).unwrap(),
            }
        }
        log.append(&mut numbered(number, now.wall, None), LeaderEpoch(0), now)
            .unwrap();
    }
    let size = |name| {
        fixture
            .disk
            .open(&Path::new(DIR).join(name))
            .unwrap()
            .size()
            .unwrap()
    };
    assert!(fixture.files_ending("").into_iter().map(size).sum::<u64>() < 1 << 20);
    assert_eq!(fixture.log.segment_count(), 16);
}

#[test]
fn under_a_periodic_policy_the_sync_of_a_roll_is_the_policys_own() {
    let mut fixture = Fixture::filled(small(FlushPolicy::from_settings(None, Some(SECOND))), 10);
    let (log, now) = (&mut fixture.log, fixture.now);
    log.append(&mut numbered(10, now.wall, None), LeaderEpoch(0), now)
        .unwrap();
    let sync = log.poll_job(now).unwrap();
    assert_eq!(log.syncing_since(), Some(now.instant));
    log.complete(sync.run(), now).unwrap();
    assert_eq!(log.synced_offset(), Offset(11));
}
