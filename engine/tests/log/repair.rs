//! A damaged range is replaced, or given up, and nothing else is.

use std::ops::Range;
use std::time::Duration;

use acklog_engine::batch::{self, BatchBuilder, Codec};
use acklog_engine::sim::MemDisk;
use acklog_engine::{Disk, FlushPolicy, LeaderEpoch, LogConfig, Offset, RepairError};

use crate::support::{BATCH_BYTES, Fixture, file, numbered, small};

/// 25 synced batches, with a new epoch every 4.
fn replica() -> Fixture {
    let mut fixture = Fixture::new(small(FlushPolicy::BeforeAck));
    for number in 0..25 {
        let mut batch = numbered(number, fixture.now.wall, None);
        let epoch = LeaderEpoch(number as i32 / 4);
        fixture
            .log
            .append_blocking(&mut batch, epoch, fixture.now)
            .unwrap();
    }
    fixture.pass(Duration::from_secs(5));
    fixture
}

/// Returns the offsets that it fetched, one batch at a time.
fn repair_from(peer: &mut Fixture, fixture: &mut Fixture) -> Result<Vec<i64>, RepairError> {
    let (log, now, mut fetched) = (&mut fixture.log, fixture.now, Vec::new());
    // It stops at the first damage of a log, so it takes several rounds to find them all.
    while log.verify(now).is_err() {
        let mut missing = log.begin_repair(now)?;
        while let Some(Range { start, end }) = missing {
            let chunk = peer.log.read_blocking(start, end, 1, now).unwrap();
            fetched.extend(start.0..chunk.next.0);
            missing = log.repair(&chunk.bytes, now)?;
        }
    }
    Ok(fetched)
}

fn zero(disk: &MemDisk, base: i64, range: Range<u64>) {
    let file = disk.open(&file(base, "log")).unwrap();
    file.write_at(range.start, &vec![0; (range.end - range.start) as usize])
        .unwrap();
    file.sync().unwrap();
}

#[test]
fn a_flip_of_any_header_byte_costs_at_most_its_own_batch() {
    let mut peer = replica();
    let sound = peer.read_from(0).unwrap();
    // In a sealed segment, and in the one at which recovery stops.
    for (offset, byte) in [13, 21, 24]
        .into_iter()
        .flat_map(|at| (0..62).map(move |byte| (at, byte)))
    {
        let (mut fixture, _) = replica().crash(|disk| {
            let position = offset as u64 % 10 * BATCH_BYTES + byte;
            disk.flip_bit(&file(offset / 10 * 10, "log"), position, 2)
                .unwrap();
        });
        let needs_peer = !matches!(byte, 0..8 | 12..16);
        let fetched = repair_from(&mut peer, &mut fixture).unwrap();
        assert_eq!(
            fetched,
            Vec::from_iter(needs_peer.then_some(offset)),
            "byte {byte}"
        );
        assert!(fixture.log.aside_bytes() <= 3 * BATCH_BYTES || offset == 24);

        let (mut fixture, recovery) = fixture.crash(MemDisk::lose_unsynced);
        assert_eq!((recovery.damage, recovery.suspect), (None, false));
        assert_eq!(
            fixture.read_from(0).unwrap(),
            sound,
            "{offset}, byte {byte}"
        );
    }
}

#[test]
fn lost_sectors_and_files_are_fetched_or_given_up_alone() {
    type Harm = fn(&MemDisk);
    let cases: [(Harm, &[(i64, i64)]); 6] = [
        (|disk| zero(disk, 10, 400..900), &[(12, 16)]),
        (|disk| zero(disk, 20, 0..200), &[(20, 22)]),
        (
            |disk| disk.remove_file(&file(10, "log")).unwrap(),
            &[(10, 20)],
        ),
        (
            |disk| disk.remove_file(&file(20, "log")).unwrap(),
            &[(20, 25)],
        ),
        (
            |disk| disk.open(&file(0, "log")).unwrap().set_size(1200).unwrap(),
            &[(7, 10)],
        ),
        (
            |disk| {
                [(0, 320), (0, 1000), (20, 320)]
                    .into_iter()
                    .for_each(|(base, at)| zero(disk, base, at..at + 1))
            },
            &[(1, 2), (5, 6), (21, 22)],
        ),
    ];
    let mut peer = replica();
    for (harm, lost) in cases {
        let lost: Vec<_> = lost.iter().flat_map(|&(from, to)| from..to).collect();
        let (mut fixture, _) = replica().crash(harm);
        assert_eq!(repair_from(&mut peer, &mut fixture).unwrap(), lost);
        assert_eq!(fixture.read_from(0), peer.read_from(0));

        let (mut fixture, _) = replica().crash(harm);
        while fixture.log.verify(fixture.now).is_err() {
            fixture.log.skip_damage(fixture.now).unwrap();
        }
        fixture.fill(1);
        let (mut fixture, recovery) = fixture.crash(MemDisk::lose_unsynced);
        assert_eq!(recovery.damage, None);
        assert!(
            fixture
                .offsets()
                .into_iter()
                .eq((0..26).filter(|at| !lost.contains(at)))
        );
        assert!(
            (0..25).all(|at| fixture.log.epoch_at(Offset(at)) == peer.log.epoch_at(Offset(at)))
        );
    }
}

#[test]
fn a_batch_inside_a_damaged_record_is_not_taken_for_the_next_one() {
    let mut fixture = Fixture::filled(small(FlushPolicy::Never), 2);
    let mut forged = numbered(666, fixture.now.wall, None);
    batch::stamp(&mut forged, Offset(3), LeaderEpoch(0));
    let mut builder = BatchBuilder::new();
    builder.push(fixture.now.wall, None, Some(&forged));
    fixture
        .log
        .append_blocking(
            builder.finish(Codec::None, None),
            LeaderEpoch(0),
            fixture.now,
        )
        .unwrap();
    fixture.fill(2);
    let sound = fixture.records();

    let (mut fixture, _) =
        fixture.restart(|disk| zero(disk, 0, 2 * BATCH_BYTES..2 * BATCH_BYTES + 30));
    assert!(fixture.log.verify(fixture.now).is_err());
    assert_eq!(fixture.log.skip_damage(fixture.now).unwrap(), None);
    assert_eq!(fixture.records(), [&sound[..2], &sound[3..]].concat());
}

#[test]
fn a_peer_with_another_history_is_refused() {
    let mut other = Fixture::filled(small(FlushPolicy::Never), 25);
    let (mut fixture, _) = replica().restart(|disk| zero(disk, 10, 300..301));
    let refusal = repair_from(&mut other, &mut fixture);
    assert!(matches!(refusal, Err(RepairError::Mismatch(_))));
    fixture.log.truncate(Offset(11), fixture.now).unwrap();
    assert_eq!(fixture.append(None).unwrap().first, Offset(11));
}

#[test]
fn a_power_cut_at_any_step_of_a_repair_loses_nothing_more() {
    let mut peer = replica();
    for (base, gives_up) in [(10, false), (10, true), (20, false), (20, true)] {
        for step in 0.. {
            let (mut fixture, _) = replica().crash(|disk| zero(disk, base, 300..400));
            let (log, now) = (&mut fixture.log, fixture.now);
            assert!(log.verify(now).is_err());
            fixture.disk.die_after(step);
            let is_done = match gives_up {
                true => log.skip_damage(now).is_ok(),
                false => repair_from(&mut peer, &mut fixture).is_ok(),
            };
            let (mut fixture, _) = fixture.crash(|disk| disk.power_cut(step));
            let fetched = repair_from(&mut peer, &mut fixture).unwrap();
            assert!(fetched.is_empty() || (!is_done && fetched == [base + 1, base + 2]));
            let is_lost = |at| gives_up && fetched.is_empty() && (at == base + 1 || at == base + 2);
            assert!(
                fixture
                    .offsets()
                    .into_iter()
                    .eq((0..25).filter(|&at| !is_lost(at)))
            );
            assert!(fixture.files_ending(".rewrite").is_empty());
            if is_done {
                break;
            }
        }
    }
}

#[test]
fn a_flipped_epoch_that_recovery_believed_is_corrected() {
    let mut fixture = Fixture::filled(LogConfig::default(), 5);
    let sound = fixture.read_from(0).unwrap();
    let flip = |disk: &MemDisk| {
        disk.flip_bit(&file(0, "log"), 4 * BATCH_BYTES + 14, 3)
            .unwrap()
    };
    let (mut fixture, _) = fixture.crash(flip);
    assert_eq!(fixture.log.last_epoch(), Some(LeaderEpoch(2048)));

    let mut correct = |offset| {
        fixture
            .log
            .correct_epoch(Offset(offset), LeaderEpoch(0), fixture.now)
    };
    assert!(!correct(3).unwrap() && correct(4).unwrap());
    let (mut fixture, recovery) = fixture.crash(MemDisk::lose_unsynced);
    assert_eq!(
        (recovery.damage, fixture.log.last_epoch()),
        (None, Some(LeaderEpoch(0)))
    );
    assert_eq!(fixture.read_from(0).unwrap(), sound);
}

#[test]
fn committed_records_that_are_cut_are_kept_and_never_pruned() {
    for cut in [14, 0] {
        let mut fixture = replica();
        let cut_bytes = fixture.read_from(cut).unwrap().concat();
        let kept = fixture
            .log
            .truncate_keeping(Offset(cut), fixture.now)
            .unwrap();
        fixture.log.prune_aside(0).unwrap();
        fixture.disk.lose_unsynced();
        let bytes = kept
            .iter()
            .flat_map(|path| fixture.disk.read(path).unwrap());
        let bytes: Vec<u8> = bytes.collect();
        assert!(bytes.starts_with(&cut_bytes));
        assert_eq!(fixture.log.aside_bytes(), bytes.len() as u64);
    }

    let (mut fixture, _) = replica().restart(|disk| zero(disk, 10, 300..301));
    repair_from(&mut replica(), &mut fixture).unwrap();
    assert_eq!(fixture.log.aside_bytes(), BATCH_BYTES);
    fixture.log.prune_aside(BATCH_BYTES - 1).unwrap();
    assert_eq!(
        (
            fixture.log.aside_bytes(),
            fixture.files_ending(".aside").len()
        ),
        (0, 0)
    );
}

#[test]
fn a_follower_that_ends_inside_a_gap_takes_the_rest_of_it() {
    let (mut leader, _) = replica().restart(|disk| zero(disk, 10, 400..900));
    assert!(leader.log.verify(leader.now).is_err());
    leader.log.skip_damage(leader.now).unwrap();
    let (mut follower, now) = (replica(), leader.now);
    follower.log.truncate(Offset(14), now).unwrap();
    while follower.log.end_offset() < Offset(25) {
        let chunk = leader
            .log
            .read_blocking(follower.log.end_offset(), Offset::MAX, 1 << 20, now);
        follower
            .log
            .append_replicated(&chunk.unwrap().bytes, now)
            .unwrap();
        follower.pass(Duration::ZERO);
    }
    let (mut follower, _) = follower.crash(MemDisk::lose_unsynced);
    assert!(follower.offsets().into_iter().eq((0..14).chain(16..25)));
}
