//! Large appends, which jobs write, and the reuse of expired segments.

use std::ops::ControlFlow;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use acklog_engine::batch::{self, BatchBuilder, Codec};
use acklog_engine::inspect::{self, Seen};
use acklog_engine::sim::MemDisk;
use acklog_engine::{
    AppendError, Disk, FlushPolicy, Job, LeaderEpoch, Log, LogConfig, Now, Offset, OsDisk,
};

use crate::support::{BATCH_BYTES, DIR, Fixture, file, numbered, origin, read_all, small};

/// Every numbered batch is large, and two segments are kept.
fn bulk(flush: FlushPolicy) -> LogConfig {
    LogConfig {
        large_append_bytes: BATCH_BYTES as usize,
        retention_bytes: Some(20 * BATCH_BYTES),
        ..small(flush)
    }
}

/// A log whose active segment is a reused file with `count` new batches, and that segment's base.
fn reusing(flush: FlushPolicy, count: i64) -> (Fixture, i64) {
    let fixture = Fixture::filled(bulk(flush), 60 + count);
    assert!(is_reused(&fixture.disk, 60));
    (fixture, 60)
}

fn is_reused(disk: &MemDisk, base: i64) -> bool {
    let bytes = disk.read(&file(base, "log")).unwrap();
    bytes[bytes.len() - 24..].starts_with(b"ACKW")
}

/// Whether each batch holds the number of its own offset.
fn holds_only_its_own_batches(fixture: &mut Fixture) -> bool {
    let is_own = |(offset, _, value): &(i64, _, Option<String>)| {
        value.as_ref().and_then(|it| it.parse().ok()) == Some(*offset)
    };
    fixture.records().iter().all(is_own)
}

fn flaws(disk: &MemDisk) -> usize {
    let mut count = 0;
    let visit = |seen: Seen<'_>| {
        count += usize::from(matches!(seen, Seen::Damage(_) | Seen::TornTail(_)));
        ControlFlow::Continue(())
    };
    inspect::walk(Arc::new(disk.clone()), Path::new(DIR), visit).unwrap();
    count
}

#[test]
fn a_large_append_touches_no_file_and_is_acknowledged_only_once_it_is_in_the_page_cache() {
    for flush in [FlushPolicy::Never, FlushPolicy::BeforeAck] {
        let mut fixture = Fixture::filled(bulk(flush), 2);
        let (steps, now) = (fixture.disk.steps(), fixture.now);
        let mut large = numbered(2, now.wall, None);
        let mut builder = BatchBuilder::new();
        builder.push(now.wall, None, Some(b"3"));
        let behind_it = builder.finish(Codec::None, None);
        for batch in [&mut large[..], &mut *behind_it] {
            fixture.log.append(batch, LeaderEpoch(0), now).unwrap();
        }
        assert_eq!(fixture.disk.steps(), steps);
        assert_eq!(fixture.read_from(2).unwrap(), [&large[..], behind_it]);

        fixture.log.request_sync();
        let jobs = std::iter::from_fn(|| fixture.log.poll_job(now));
        let (mut writes, others): (Vec<_>, Vec<_>) = jobs.partition(Job::is_write);
        for job in others {
            fixture.log.complete(job.run(), now).unwrap();
        }
        assert_eq!(fixture.log.ack_offset(), Offset(2));
        assert_eq!(fixture.log.synced_offset(), Offset(2));

        let done = writes.pop().unwrap().run();
        fixture.log.complete(done, now).unwrap();
        assert_eq!(fixture.log.stored_offset(), Offset(4));
        assert_eq!(fixture.crash(|_| {}).0.log.end_offset(), Offset(4));
    }
}

#[test]
fn appends_are_refused_while_too_much_waits_to_be_written() {
    let mut fixture = Fixture::new(LogConfig::default());
    let (mut builder, now) = (BatchBuilder::new(), fixture.now);
    builder.push(now.wall, None, Some(&vec![7; 1 << 20]));
    let batch = builder.finish(Codec::None, None);
    for _ in 0..2 {
        (fixture.log.append_blocking(batch, LeaderEpoch(0), now)).unwrap();
    }
    let outcomes = [(); 5].map(|()| fixture.log.append(batch, LeaderEpoch(0), now).err());
    assert_eq!(outcomes[3..], [None, Some(AppendError::NotReady)]);
    let write = fixture.log.poll_job(now).filter(Job::is_write).unwrap();
    fixture.log.complete(write.run(), now).unwrap();
    fixture.log.append(batch, LeaderEpoch(0), now).unwrap();
}

#[test]
fn a_failed_write_takes_the_log_offline_and_is_never_acknowledged() {
    let mut fixture = Fixture::filled(bulk(FlushPolicy::Never), 2);
    fixture.disk.fail_once_after(0);
    assert_eq!(fixture.append(None), Err(AppendError::Offline));
    assert!(fixture.log.stored_offset() <= Offset(2));
}

#[test]
fn after_a_kill_old_bytes_are_neither_batches_nor_a_torn_tail() {
    let (fixture, base) = reusing(FlushPolicy::Never, 9);
    assert_eq!(fixture.files_ending(".next").len(), 1);
    assert_eq!(flaws(&fixture.disk), 0);
    let (mut fixture, recovery) = fixture.crash(|_| {});
    assert_eq!(fixture.log.end_offset(), Offset(base + 9));
    assert_eq!((recovery.suspect, recovery.set_aside), (false, vec![]));
    assert!(holds_only_its_own_batches(&mut fixture));
}

/// Batches of one size lie exactly over their predecessors, and the fourth one's offset is in
/// another sector than its checksum.
#[test]
fn a_torn_write_gives_no_old_batch_a_new_offset_as_it_would_without_the_write_table() {
    let brings_one_back = |seed, has_table: bool| {
        let config = LogConfig {
            segment_bytes: 10 * 168,
            large_append_bytes: 1,
            ..bulk(FlushPolicy::Never)
        };
        let mut fixture = Fixture::new(config);
        for number in 0..64 {
            let mut builder = BatchBuilder::new();
            let value = format!("{number:098}");
            builder.push(fixture.now.wall, None, Some(value.as_bytes()));
            let batch = builder.finish(Codec::None, None);
            (fixture
                .log
                .append_blocking(batch, LeaderEpoch(0), fixture.now))
            .unwrap();
            if number == 62 {
                fixture.log.sync(fixture.now).unwrap();
            }
        }
        assert!(is_reused(&fixture.disk, 60));
        let (mut fixture, _) = fixture.crash(|disk| {
            disk.power_cut(seed);
            if !has_table {
                disk.remove_file(&Path::new(DIR).join("reuse-key")).unwrap();
            }
        });
        assert!(fixture.log.end_offset() >= Offset(63));
        !holds_only_its_own_batches(&mut fixture)
    };
    let seed = (0..2_000).find(|&seed| brings_one_back(seed, false));
    assert!(!brings_one_back(seed.expect("the control"), true));
}

#[test]
fn a_batch_inside_an_old_record_does_not_pass_for_the_next_one() {
    for is_below_synced_mark in [false, true] {
        let (mut fixture, base) = reusing(FlushPolicy::BeforeAck, 3);
        let mut forged = numbered(-1, fixture.now.wall, None);
        batch::stamp(&mut forged, Offset(base + 3), LeaderEpoch(0));
        let segment = fixture.disk.open(&file(base, "log")).unwrap();
        segment.write_at(3 * BATCH_BYTES, &forged).unwrap();
        if is_below_synced_mark {
            fixture.pass(Duration::from_secs(5));
        }
        let (fixture, recovery) = fixture.crash(|_| {});
        assert_eq!(fixture.log.end_offset(), Offset(base + 3));
        assert!(!recovery.suspect);
    }
}

#[test]
fn a_flipped_bit_in_a_reused_file_is_a_torn_tail_above_the_synced_mark_and_repaired_below_it() {
    for (position, is_marked) in [(80, false), (3, false), (80, true)] {
        let (mut fixture, base) = reusing(FlushPolicy::BeforeAck, 5);
        if is_marked {
            fixture.pass(Duration::from_secs(5));
        }
        let peer = fixture.read_from(base + 2).unwrap().concat();
        let (mut fixture, recovery) = fixture.crash(|disk| {
            (disk.flip_bit(&file(base, "log"), 2 * BATCH_BYTES + position, 0)).unwrap();
            assert_eq!(flaws(disk), 1);
        });
        assert_eq!(fixture.log.end_offset(), Offset(base + 2));
        assert_eq!(recovery.suspect, !is_marked);
        assert_eq!(recovery.damage.is_some(), is_marked);
        if is_marked {
            assert_eq!(fixture.log.repair(&peer, fixture.now).unwrap(), None);
            assert_eq!(fixture.log.end_offset(), Offset(base + 5));
            assert!(!fixture.log.is_suspect() && holds_only_its_own_batches(&mut fixture));
        }
    }
}

#[test]
fn a_power_cut_at_any_step_of_a_reuse_keeps_what_was_acknowledged_and_adds_nothing() {
    for flush in [FlushPolicy::Never, FlushPolicy::BeforeAck] {
        for step in 0.. {
            let mut fixture = Fixture::filled(bulk(flush), 39);
            fixture.disk.die_after(step);
            let survived = (0..25).all(|_| fixture.append(None).is_ok());
            let synced = fixture.log.synced_offset();
            let (mut fixture, recovery) = fixture.crash(|disk| disk.power_cut(step));
            assert!(fixture.log.end_offset() >= synced && recovery.damage.is_none());
            assert!(holds_only_its_own_batches(&mut fixture), "step {step}");
            if survived {
                break;
            }
        }
    }
}

#[test]
fn a_log_holds_one_file_for_reuse_and_none_once_it_is_idle_or_closed() {
    let mut fixture = Fixture::new(bulk(FlushPolicy::Never));
    let beside = |it: &Fixture| it.files_ending(".old").len() + it.files_ending(".next").len();
    for _ in 0..102 {
        fixture.fill(1);
        assert!(fixture.files_ending(".log").len() + beside(&fixture) <= 4);
    }
    assert_eq!(fixture.files_ending(".old").len(), 1);
    (0..2).for_each(|_| fixture.pass(Duration::from_secs(5)));
    assert_eq!(beside(&fixture), 0);
    fixture.fill(10);
    assert_eq!(beside(&fixture), 1);
    fixture.restart(|disk| {
        let names = disk.list(Path::new(DIR)).unwrap();
        assert!(!names.iter().any(|name| name.ends_with(".old")));
        assert!(!is_reused(disk, 110));
    });
}

#[test]
fn a_log_whose_appends_become_small_rolls_out_of_a_reused_file() {
    let config = LogConfig {
        segment_bytes: 400 * BATCH_BYTES,
        large_append_bytes: BATCH_BYTES as usize,
        retention_bytes: Some(400 * BATCH_BYTES),
        ..LogConfig::default()
    };
    let mut fixture = Fixture::filled(config, 1_201);
    assert!(is_reused(&fixture.disk, 1_200));
    fixture.log.set_config(LogConfig {
        large_append_bytes: usize::MAX,
        ..fixture.log.config().clone()
    });
    fixture.fill(300);
    let mut batch = numbered(1_501, fixture.now.wall, None);
    (fixture.log.append(&mut batch, LeaderEpoch(0), fixture.now)).unwrap();
    assert_eq!(fixture.log.ack_offset(), Offset(1_502));
    assert!(holds_only_its_own_batches(&mut fixture));
}

#[test]
fn a_real_file_is_reused_unless_a_reader_still_has_its_bytes() {
    let dir = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    let now: Now = origin();
    let config = bulk(FlushPolicy::Never);
    let (mut log, _) = Log::open(Arc::new(OsDisk), dir.path(), config, now).unwrap();
    let fill = |log: &mut Log, count| {
        for _ in 0..count {
            let mut batch = numbered(log.end_offset().0, now.wall, None);
            log.append_blocking(&mut batch, LeaderEpoch(0), now)
                .unwrap();
        }
    };
    // An open file keeps its inode's number from being given to a new one.
    let open = |base: i64| std::fs::File::open(dir.path().join(format!("{base:020}.log"))).unwrap();
    fill(&mut log, 15);
    let (lent, unread) = (open(0), open(10));
    if !OsDisk
        .open(&dir.path().join("checkpoint"))
        .unwrap()
        .writes_in_place()
    {
        return eprintln!("skipped: this file system does not write in place");
    }
    let bytes = log.read(Offset(0), Offset::MAX, 1 << 20).unwrap().bytes;
    let original = bytes.to_vec();
    fill(&mut log, 40);
    assert_eq!(bytes, original);
    assert_eq!(lent.metadata().unwrap().nlink(), 0);
    assert_eq!(
        unread.metadata().unwrap().ino(),
        open(50).metadata().unwrap().ino()
    );
    assert_eq!(read_all(&mut log, Offset(30), now).unwrap().len(), 25);
}
