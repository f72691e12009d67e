//! Damage is reported, never served, and never cut off unasked.

use std::ops::ControlFlow;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use acklog_engine::inspect::{self, Seen};
use acklog_engine::sim::MemDisk;
use acklog_engine::{
    AppendError, Damage, Disk, Fault, Flaw, FlushPolicy, Offset, ReadError, Timestamp,
};

use crate::support::{BATCH_BYTES, DIR, Fixture, file, small};

fn flip(base: i64, position: u64) -> impl FnOnce(&MemDisk) {
    move |disk| disk.flip_bit(&file(base, "log"), position, 2).unwrap()
}

fn inspected(disk: &MemDisk) -> Vec<Damage> {
    let mut found = Vec::new();
    let visit = |seen: Seen<'_>| {
        if let Seen::Damage(damage) = seen {
            found.push(damage);
        }
        ControlFlow::Continue(())
    };
    inspect::walk(Arc::new(disk.clone()), Path::new(DIR), visit).unwrap();
    found
}

#[test]
fn a_flip_of_any_byte_of_an_old_batch_is_found_on_read() {
    for byte in 0..BATCH_BYTES {
        let position = 3 * BATCH_BYTES + byte;
        let (mut fixture, _) =
            Fixture::filled(small(FlushPolicy::Never), 25).restart(flip(10, position));
        let Err(ReadError::Damaged(damage)) = fixture.read_from(0) else {
            panic!("byte {byte} was served");
        };
        assert_eq!(
            (&damage.file, damage.offset, damage.position),
            (&file(10, "log"), Offset(13), 3 * BATCH_BYTES)
        );
        assert_eq!(inspected(&fixture.disk)[0].offset, Offset(13));
        assert_eq!(
            fixture
                .log
                .read(Offset(10), Offset::MAX, 1 << 20)
                .unwrap()
                .next,
            Offset(13)
        );
        assert_eq!(fixture.read_from(20).unwrap().len(), 5);
        assert_eq!(fixture.append(None), Err(AppendError::Damaged));
    }
}

#[test]
fn a_bad_batch_below_the_synced_mark_is_not_a_torn_tail() {
    // In the offset, the epoch and the records, of the first batch and of a later one.
    for position in [7, 15, 100, 2 * BATCH_BYTES + 15, 4 * BATCH_BYTES + 100] {
        let mut fixture = Fixture::filled(small(FlushPolicy::BeforeAck), 15);
        fixture.pass(Duration::from_secs(5));
        let (fixture, first) = fixture.crash(flip(10, position));
        let bytes = fixture.disk.read(&file(10, "log")).unwrap();
        let offset = Offset(10) + (position / BATCH_BYTES) as i64;
        assert_eq!(
            first.damage.as_ref().map(|damage| damage.offset),
            Some(offset)
        );
        assert!(first.set_aside.is_empty());

        let (fixture, again) = fixture.restart(|_| {});
        assert_eq!(again.damage, first.damage);
        assert_eq!(fixture.disk.read(&file(10, "log")).unwrap(), bytes);

        let (restored, recovery) = fixture.restart(flip(10, position));
        assert_eq!(
            (recovery.damage, restored.log.end_offset()),
            (None, Offset(15))
        );
    }
}

#[test]
fn a_missing_or_shortened_segment_is_found_at_open_and_repaired_by_truncation() {
    for base in [0, 10, 20] {
        for kept in [
            None,
            Some(0),
            Some(2 * BATCH_BYTES),
            Some(2 * BATCH_BYTES + 9),
        ] {
            let path = file(base, "log");
            let (mut fixture, recovery) =
                Fixture::filled(small(FlushPolicy::Never), 25).restart(|disk| match kept {
                    None => disk.remove_file(&path).unwrap(),
                    Some(size) => disk.open(&path).unwrap().set_size(size).unwrap(),
                });
            let damage = recovery.damage.unwrap();
            let offset = Offset(base) + (kept.unwrap_or(0) / BATCH_BYTES) as i64;
            assert_eq!((&damage.file, damage.offset), (&path, offset));
            assert_eq!(damage.flaw == Flaw::Missing, kept.is_none());
            assert_eq!(inspected(&fixture.disk)[0].offset, offset);

            fixture.log.truncate(offset, fixture.now).unwrap();
            fixture.fill(25 - offset.0);
            let (mut fixture, recovery) = fixture.restart(|_| {});
            assert_eq!(
                (recovery.damage, fixture.read_from(0).unwrap().len()),
                (None, 25)
            );
        }
    }
}

#[test]
fn the_scrub_finds_damage_that_nobody_reads_and_a_restart_remembers_it() {
    let mut fixture = Fixture::filled(small(FlushPolicy::Never), 35);
    let scrub = |fixture: &mut Fixture| {
        assert!(fixture.log.request_scrub());
        fixture.log.run_jobs(fixture.now)
    };
    (0..6).for_each(|_| scrub(&mut fixture).unwrap());
    flip(10, 500)(&fixture.disk);
    let fault = (0..4).find_map(|_| scrub(&mut fixture).err());
    assert!(matches!(fault, Some(Fault::Damaged(damage)) if damage.offset == Offset(12)));

    let mut config = fixture.log.config().clone();
    config.retention_bytes = Some(1);
    fixture.log.set_config(config);
    fixture.pass(Duration::from_secs(60));
    assert_eq!(
        fixture.files_ending(".log").len(),
        4,
        "a damaged log keeps its files"
    );
    let (mut fixture, recovery) = fixture.crash(MemDisk::lose_unsynced);
    assert_eq!(recovery.damage.unwrap().offset, Offset(12));
    assert!(matches!(
        fixture.log.truncate(Offset(13), fixture.now),
        Err(Fault::Damaged(_))
    ));
}

#[test]
fn damage_in_unsynced_records_stays_known_after_a_stop_or_a_crash() {
    for is_clean in [true, false] {
        let config = acklog_engine::LogConfig::default();
        let mut fixture = Fixture::filled(config, 100);
        flip(0, 3 * BATCH_BYTES + 90)(&fixture.disk);
        assert!(fixture.log.request_scrub());
        assert!(fixture.log.run_jobs(fixture.now).is_err());
        fixture.pass(Duration::ZERO);
        assert_eq!(inspected(&fixture.disk)[0].offset, Offset(3));

        let (mut fixture, recovery) = match is_clean {
            true => fixture.restart(|_| {}),
            false => fixture.crash(MemDisk::lose_unsynced),
        };
        assert_eq!(recovery.damage.unwrap().offset, Offset(3));
        assert_eq!(fixture.append(None), Err(AppendError::Damaged));
        assert_eq!(inspected(&fixture.disk)[0].offset, Offset(3));
    }
}

#[test]
fn the_operators_cut_gives_up_only_the_damaged_batch_and_keeps_its_bytes() {
    let fixture = Fixture::filled(small(FlushPolicy::Never), 25);
    let (disk, now) = (fixture.disk.clone(), fixture.now);
    fixture.log.close(now).unwrap();
    let cut = || inspect::cut_at_damage(Arc::new(disk.clone()), Path::new(DIR), now).unwrap();
    assert!(cut().is_none() && inspected(&disk).is_empty());

    flip(10, 4 * BATCH_BYTES + 70)(&disk);
    let damaged = disk.read(&file(10, "log")).unwrap();
    let done = cut().unwrap();
    assert_eq!(done.removed, Offset(14)..Offset(15));
    disk.lose_unsynced();
    let kept = disk.read(&done.set_aside[0]).unwrap();
    assert_eq!(kept, damaged.chunks(BATCH_BYTES as usize).nth(4).unwrap());
    assert!(cut().is_none() && inspected(&disk).is_empty());

    let (mut fixture, recovery) = Fixture::open(disk, small(FlushPolicy::Never), now);
    assert_eq!(recovery.damage, None);
    assert_eq!(fixture.append(None).unwrap().first, Offset(25));
    assert!(fixture.offsets().into_iter().eq((0..14).chain(15..26)));
}

#[test]
fn a_damaged_index_is_rebuilt() {
    let config = acklog_engine::LogConfig {
        segment_bytes: 400 * BATCH_BYTES,
        ..small(FlushPolicy::Never)
    };
    let mut fixture = Fixture::new(config);
    let began = fixture.now.wall;
    for _ in 0..410 {
        fixture.fill(1);
        fixture.now = fixture.now + Duration::from_millis(1);
    }
    let index = file(0, "idx");
    let sound = fixture.disk.read(&index).unwrap();
    for position in (0..sound.len() as u64).step_by(5) {
        (fixture, _) = fixture.restart(|disk| disk.flip_bit(&index, position, 0).unwrap());
        for offset in [390, 290, 190, 90] {
            let chunk = fixture
                .log
                .read_blocking(Offset(offset), Offset::MAX, 1, fixture.now);
            assert_eq!(chunk.unwrap().next, Offset(offset + 1));
            let time = Timestamp(began.0 + offset);
            assert_eq!(fixture.log.offset_for_time(time), Err(ReadError::Cold));
            fixture.pass(Duration::ZERO);
            assert_eq!(
                fixture.log.offset_for_time(time).unwrap().unwrap().offset,
                Offset(offset)
            );
        }
        assert_eq!(fixture.disk.read(&index).unwrap(), sound, "byte {position}");
    }
}

#[test]
fn a_lost_checkpoint_is_rebuilt_and_nothing_is_deleted() {
    let path = Path::new(DIR).join("checkpoint");
    for removed in [false, true] {
        let lose = |disk: &MemDisk| match removed {
            true => disk.remove_file(&path).unwrap(),
            false => disk.flip_bit(&path, 12, 0).unwrap(),
        };
        let mut fixture = Fixture::filled(small(FlushPolicy::Never), 35);
        fixture.log.advance_start(Offset(10));
        fixture.pass(Duration::ZERO);
        let before = fixture.read_from(10).unwrap();
        let (mut fixture, recovery) = fixture.restart(lose);
        assert!(recovery.checkpoint_rebuilt && !recovery.suspect && recovery.damage.is_none());
        assert_eq!(fixture.read_from(10).unwrap(), before);

        // The indexes still prove what was synced.
        let (_, recovery) = fixture.restart(|disk| {
            lose(disk);
            flip(30, 100)(disk);
        });
        assert_eq!(recovery.damage.unwrap().offset, Offset(30));
    }
}

#[test]
fn a_log_of_one_unsealed_segment_keeps_its_offsets_without_a_checkpoint() {
    let mut fixture = Fixture::filled(small(FlushPolicy::BeforeAck), 25);
    fixture.log.advance_start(Offset(20));
    fixture.pass(Duration::ZERO);
    assert!(fixture.files_ending(".idx").is_empty());
    let (mut fixture, recovery) = fixture.crash(|disk| {
        disk.remove_file(&Path::new(DIR).join("checkpoint"))
            .unwrap()
    });
    assert!(recovery.checkpoint_rebuilt && recovery.set_aside.is_empty());
    assert_eq!(fixture.read_from(20).unwrap().len(), 5);
}
