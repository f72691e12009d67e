//! Compaction keeps the last record of each key, whatever interrupts it.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use acklog_engine::batch::{self, Batch, BatchBuilder, Codec, Header, Marker, Outcome, Producer};
use acklog_engine::sim::MemDisk;
use acklog_engine::{
    AppendError, Compaction, DataDir, Disk, FlushPolicy, LeaderEpoch, Log, LogConfig, Offset,
    ProducerId, ReadError,
};

use crate::support::{DIR, Fixture, Record, origin, small};

const SECOND: Duration = Duration::from_secs(1);
const HOUR: Duration = Duration::from_secs(3600);

/// Every append after a pause rolls, and any dirty byte starts a round.
fn compacted(change: impl FnOnce(&mut Compaction)) -> LogConfig {
    let mut compaction = Compaction {
        min_dirty_ppm: 0,
        tombstone_retention: HOUR,
        ..Compaction::default()
    };
    change(&mut compaction);
    LogConfig {
        compaction: Some(compaction),
        segment_age: SECOND,
        ..small(FlushPolicy::BeforeAck)
    }
}

impl Fixture {
    /// One batch, of records such as `a=1`, the tombstone `a`, and the keyless `=1`.
    fn put_as(
        &mut self,
        records: &str,
        codec: Codec,
        producer: Option<Producer>,
        is_transactional: bool,
    ) -> Result<bool, AppendError> {
        let mut builder = BatchBuilder::new();
        for record in records.split(' ') {
            let (key, value) = record
                .split_once('=')
                .map_or((record, None), |(key, value)| (key, Some(value)));
            let key = Some(key.as_bytes()).filter(|key| !key.is_empty());
            let header = Header {
                key: b"copy",
                value: value.map(str::as_bytes),
            };
            builder.push_with_headers(self.now.wall, key, header.value, &[header]);
        }
        let batch = builder.finish(codec, producer);
        if is_transactional {
            batch::set_transactional(batch);
        }
        let epoch = self.log.last_epoch().unwrap_or_default();
        Ok(self
            .log
            .append_blocking(batch, epoch, self.now)?
            .duplicate
            .is_some())
    }

    fn put(&mut self, records: &str) {
        self.put_as(records, Codec::None, None, false).unwrap();
    }

    /// Lets a few seconds pass, deadline by deadline. Says whether the disk held.
    fn settle(&mut self) -> bool {
        let until = self.now.instant + 3 * SECOND;
        while self.log.run_jobs(self.now).is_ok() && self.now.instant < until {
            let due = self.log.next_deadline().map_or(until, |due| due.min(until));
            self.now = self.now + (due - self.now.instant).max(Duration::from_millis(1));
        }
        self.log.failure().is_none()
    }

    /// Rolls with a record for the key `z`, and lets the cleaner run.
    fn compact(&mut self) {
        assert!(self.settle());
        self.put("z=");
        assert!(self.settle());
    }

    /// Such as `0:a=1 3:b`, without the records that only roll.
    fn contents(&mut self) -> String {
        let records = self
            .records()
            .into_iter()
            .filter(|(_, key, _)| key.as_deref() != Some("z"));
        let shown = records.map(|(offset, key, value)| {
            let value = value.map_or(String::new(), |value| format!("={value}"));
            format!("{offset}:{}{value}", key.unwrap_or_default())
        });
        shown.collect::<Vec<_>>().join(" ")
    }

    fn follow(&mut self, leader: &mut Self) {
        while self.log.end_offset() < leader.log.end_offset() {
            let chunk = leader
                .log
                .read_blocking(self.log.end_offset(), Offset::MAX, 1, leader.now);
            let taken = self.log.append_replicated(&chunk.unwrap().bytes, self.now);
            assert!(matches!(taken, Ok(_) | Err(AppendError::NotReady)));
            self.pass(Duration::ZERO);
        }
        self.log.set_high_watermark(Offset::MAX);
    }
}

fn producer(id: i64, base_sequence: i32) -> Option<Producer> {
    Some(Producer {
        id: ProducerId(id),
        epoch: 0,
        base_sequence,
    })
}

/// What a consumer ends up with.
fn table(records: &[Record]) -> BTreeMap<Option<String>, (i64, String)> {
    let mut table = BTreeMap::new();
    for (offset, key, value) in records.iter().cloned() {
        match value {
            Some(value) => table.insert(key, (offset, value)),
            None => table.remove(&key),
        };
    }
    table
}

#[test]
fn survivors_keep_their_offsets_headers_and_codec() {
    for codec in Codec::ALL {
        let mut fixture = Fixture::new(compacted(|_| {}));
        for records in ["a=1 b=1 =keyless c=1", "a=2", "b=2 a=3"] {
            fixture.put_as(records, codec, None, false).unwrap();
        }
        fixture.compact();
        let (mut fixture, recovery) = fixture.crash(MemDisk::lose_unsynced);
        assert_eq!(
            (recovery.damage, fixture.log.cleaned_offset()),
            (None, Offset(7))
        );
        assert_eq!(fixture.contents(), "2:=keyless 3:c=1 5:b=2 6:a=3");

        let stored = fixture.read_from(0).unwrap();
        let first = Batch::parse(&stored[0]).unwrap();
        assert_eq!((first.codec(), first.end_offset()), (Ok(codec), Offset(4)));
        for mut record in first.records(&mut Vec::new()).unwrap().map(Result::unwrap) {
            assert_eq!(record.headers.next().unwrap().value, record.value);
        }
        assert!(Batch::parse(&stored[1]).unwrap().is_gap());
    }
}

#[test]
fn a_tombstone_stays_for_its_retention_and_then_goes_even_from_a_quiet_log() {
    let mut fixture = Fixture::new(compacted(|_| {}));
    fixture.put("a=1 b= c=1");
    fixture.put("a");
    fixture.compact();
    fixture.pass(HOUR - 10 * SECOND);
    let (mut fixture, _) = fixture.restart(|_| {});
    fixture.settle();
    assert_eq!(fixture.contents(), "1:b= 2:c=1 3:a");
    fixture.pass(10 * SECOND);
    fixture.settle();
    assert_eq!(fixture.contents(), "1:b= 2:c=1");
    (0..4).for_each(|_| fixture.pass(HOUR));
    assert_eq!(fixture.log.next_deadline(), None);
}

#[test]
fn a_tombstone_waits_for_a_replica_that_is_away() {
    let config = compacted(|it| it.waits_for_replicas = true);
    let (mut leader, mut away) = (Fixture::new(config.clone()), Fixture::new(config));
    leader.put("a=1 b=1");
    away.follow(&mut leader);
    leader.put("a");
    leader.compact();
    leader.pass(100 * HOUR);
    leader.compact();
    assert_eq!(leader.contents(), "1:b=1 2:a");

    away.follow(&mut leader);
    away.settle();
    leader.compact();
    away.follow(&mut leader);
    away.settle();
    let everywhere = away.log.cleaned_offset().min(leader.log.cleaned_offset());
    leader.log.set_cleaned_by_all(everywhere);
    leader.settle();
    assert_eq!(
        (leader.contents(), away.contents()),
        ("1:b=1".into(), "1:b=1 2:a".into())
    );
}

#[test]
fn a_round_waits_for_the_ratio_the_lags_and_the_high_watermark() {
    let contents_after = |config, wait, high_watermark| {
        let mut fixture = Fixture::new(compacted(|_| {}));
        fixture.put("a=1 b=1 c=1 d=1 e=1 f=1 g=1 h=1 i=1 j=1");
        fixture.compact();
        fixture.log.set_config(LogConfig {
            compaction: None,
            ..compacted(|_| {})
        });
        fixture.put("a=2");
        fixture.compact();
        fixture.log.set_high_watermark(Offset(high_watermark));
        fixture.log.set_config(config);
        fixture.pass(wait);
        fixture.settle();
        fixture.contents().starts_with("1:b=1")
    };
    let ratio = |ppm, max_lag| compacted(|it| (it.min_dirty_ppm, it.max_lag) = (ppm, max_lag));
    assert!(contents_after(ratio(200_000, HOUR), SECOND, 99));
    assert!(!contents_after(ratio(200_000, HOUR), SECOND, 11));
    assert!(!contents_after(ratio(500_000, HOUR), SECOND, 99));
    assert!(contents_after(ratio(500_000, HOUR), HOUR, 99));
    assert!(!contents_after(
        compacted(|it| it.min_lag = HOUR),
        SECOND,
        99
    ));
    assert!(contents_after(compacted(|it| it.min_lag = HOUR), HOUR, 99));
}

#[test]
fn keys_beyond_the_memory_take_more_rounds_and_small_segments_are_merged() {
    let mut fixture = Fixture::new(LogConfig {
        compaction: None,
        ..compacted(|_| {})
    });
    for number in 0..300 {
        fixture.put(&format!("k{}={number}", number % 15));
    }
    assert!(fixture.log.segment_count() > 10);
    fixture.compact();
    fixture
        .log
        .set_config(compacted(|it| it.key_memory_bytes = 1000));
    let mut rounds = Vec::new();
    while fixture.log.cleaned_offset() < Offset(300) {
        fixture.pass(Duration::from_millis(1));
        rounds.push(fixture.log.cleaned_offset().0);
    }
    rounds.dedup();
    // Nine keys fill the memory.
    assert!(rounds.into_iter().eq((0..300).step_by(9).chain([300])));
    fixture.settle();
    assert!(fixture.offsets().into_iter().eq(285..301));
    assert!(fixture.log.segment_count() <= 4);
    assert_eq!(
        fixture.files_ending(".log").len(),
        fixture.log.segment_count()
    );
}

#[test]
fn the_small_segments_that_one_long_round_leaves_are_merged_without_another_write() {
    let mut fixture = Fixture::new(compacted(|it| it.min_lag = HOUR));
    // Two of these do not fit in a segment.
    let record = format!("a={}", "v".repeat(500));
    (0..12).for_each(|_| fixture.put(&record));
    assert_eq!(fixture.log.segment_count(), 12);
    fixture.pass(HOUR);
    fixture.settle();
    assert!(fixture.log.segment_count() <= 3);
    (0..4).for_each(|_| fixture.pass(HOUR));
    assert_eq!(fixture.log.next_deadline(), None);
}

#[test]
fn the_logs_of_a_data_directory_take_turns_and_keep_to_one_rate() {
    let (disk, began) = (Arc::new(MemDisk::new()), origin());
    let dir = DataDir::open(disk, Path::new("/data"), 1).unwrap();
    let mut logs = [0, 1].map(|index| {
        let path = dir.create_partition("t", index, 1).unwrap();
        let (log, _) = Log::open_in(&dir, &path, small(FlushPolicy::Never), began).unwrap();
        let mut fixture = Fixture {
            disk: MemDisk::new(),
            log,
            now: began,
        };
        fixture.fill(51);
        fixture
            .log
            .set_config(compacted(|it| it.bytes_per_second = 1700));
        fixture
    });
    // Each reads five segments twice, at a segment a second.
    let mut finished = [None; 2];
    for tenths in 0..300 {
        for (fixture, finished) in logs.iter_mut().zip(&mut finished) {
            fixture.pass(SECOND / 10);
            *finished =
                finished.or((fixture.log.cleaned_offset() == Offset(50)).then_some(tenths / 10));
        }
    }
    assert_eq!(finished, [Some(10), Some(20)]);
}

#[test]
fn a_replica_built_from_a_compacted_log_knows_its_producers_and_epochs() {
    let mut leader = Fixture::new(compacted(|_| {}));
    for sequence in 0..8 {
        leader
            .put_as("a=1", Codec::Gzip, producer(7, sequence), false)
            .unwrap();
    }
    for epoch in [1, 2] {
        let mut builder = BatchBuilder::new();
        builder.push(leader.now.wall, Some(b"a"), Some(b"2"));
        leader
            .log
            .append_blocking(
                builder.finish(Codec::None, None),
                LeaderEpoch(epoch),
                leader.now,
            )
            .unwrap();
    }
    leader.compact();
    assert_eq!(
        (leader.contents(), leader.read_from(0).unwrap().len()),
        ("9:a=2".into(), 9)
    );

    let mut built = Fixture::new(compacted(|_| {}));
    built.follow(&mut leader);
    assert_eq!(
        built.log.end_of_epoch(LeaderEpoch(1)),
        Some((LeaderEpoch(1), Offset(9)))
    );
    assert_eq!(
        built.put_as("a=1", Codec::Gzip, producer(7, 3), false),
        Ok(true)
    );
    assert_eq!(
        built.put_as("a=3", Codec::Gzip, producer(7, 8), false),
        Ok(false)
    );
}

#[test]
fn aborted_records_go_open_ones_stay_and_a_marker_outlives_its_transaction() {
    let mut fixture = Fixture::new(compacted(|_| {}));
    let end = |fixture: &mut Fixture, id, outcome| {
        let producer = producer(id, 0).unwrap().id_and_epoch();
        let marker = Marker {
            producer,
            coordinator_epoch: LeaderEpoch(0),
            outcome,
        };
        let mut batch = marker.to_batch(fixture.now.wall);
        fixture
            .log
            .append_blocking(&mut batch, LeaderEpoch(0), fixture.now)
            .unwrap();
    };
    let offsets = |fixture: &mut Fixture| -> Vec<i64> {
        fixture
            .offsets()
            .into_iter()
            .filter(|&offset| offset < 5)
            .collect()
    };
    for (id, records, outcome) in [
        (1, "a=kept", Outcome::Commit),
        (2, "a=aborted", Outcome::Abort),
    ] {
        fixture
            .put_as(records, Codec::None, producer(id, 0), true)
            .unwrap();
        end(&mut fixture, id, outcome);
    }
    fixture.settle();
    fixture
        .put_as("a=open", Codec::None, producer(3, 0), true)
        .unwrap();
    fixture.compact();
    assert_eq!(offsets(&mut fixture), [0, 1, 3, 4]);
    let (mut fixture, _) = fixture.crash(MemDisk::lose_unsynced);
    assert_eq!(fixture.log.aborted_in(Offset(0)..Offset(9)).count(), 0);

    end(&mut fixture, 3, Outcome::Commit);
    fixture.compact();
    assert_eq!(offsets(&mut fixture), [1, 3, 4]);
    // The producers expire, then their empty batches go, and then their markers.
    fixture.pass(25 * HOUR);
    fixture.compact();
    assert_eq!(offsets(&mut fixture), [1, 3, 4]);
    fixture.compact();
    assert_eq!(offsets(&mut fixture), [4]);
    assert!(fixture.offsets().contains(&6));
}

#[test]
fn a_full_disk_ends_a_round_and_harms_nothing() {
    let mut fixture = Fixture::new(compacted(|_| {}));
    (0..60).for_each(|number| fixture.put(&format!("a={number}")));
    fixture.disk.set_full(true);
    assert!(fixture.settle());
    assert_eq!(
        (
            fixture.offsets().len(),
            fixture.files_ending(".rewrite").len()
        ),
        (60, 0)
    );
    fixture.disk.set_full(false);
    fixture.pass(15 * SECOND);
    fixture.compact();
    assert_eq!(fixture.contents(), "59:a=59");
}

/// Batches of a few records over a few keys, some of them tombstones.
fn write_randomly(
    fixture: &mut Fixture,
    random: &mut fastrand::Rng,
    model: &mut Vec<Record>,
) -> bool {
    let first = fixture.log.end_offset().0;
    let records: Vec<Record> = (first..first + random.i64(1..4))
        .map(|offset| {
            (
                offset,
                Some(format!("k{}", random.u8(..12))),
                (random.u8(..5) > 0).then(|| format!("{offset:040}")),
            )
        })
        .collect();
    let text = records.iter().map(|(_, key, value)| {
        [key, value]
            .into_iter()
            .flatten()
            .cloned()
            .collect::<Vec<_>>()
            .join("=")
    });
    let text = text.collect::<Vec<_>>().join(" ");
    model.extend(records);
    fixture.put_as(&text, Codec::None, None, false).is_ok()
}

/// Every record is one that was written, and together they give the same table.
fn assert_equivalent(fixture: &mut Fixture, model: &[Record], context: &str) {
    let records = fixture.records();
    assert!(
        records
            .iter()
            .all(|record| *record == model[record.0 as usize]),
        "{context}"
    );
    assert!(records.is_sorted_by(|a, b| a.0 < b.0), "{context}");
    assert_eq!(table(&records), table(model), "{context}");
}

#[test]
fn a_power_cut_or_an_error_at_any_step_of_a_round_changes_no_keys_value() {
    let config = compacted(|it| it.tombstone_retention = SECOND);
    for (dies, loses_checkpoint) in [(true, false), (true, true), (false, false)] {
        for step in 0.. {
            let mut fixture = Fixture::new(LogConfig {
                compaction: None,
                segment_bytes: 700,
                ..config.clone()
            });
            let (mut random, mut model) = (fastrand::Rng::with_seed(1), Vec::new());
            (0..20).for_each(|_| assert!(write_randomly(&mut fixture, &mut random, &mut model)));
            fixture.log.set_config(config.clone());
            let before = fixture.disk.steps();
            match dies {
                true => fixture.disk.die_after(step),
                false => fixture.disk.fail_once_after(step),
            }
            fixture.settle();
            let is_done = fixture.disk.steps() - before <= step;

            let (mut fixture, recovery) = fixture.crash(|disk| {
                // After a lone error the process restarts, and the power fails later.
                if !dies {
                    disk.fail_once_after(u64::MAX / 2);
                    Fixture::open(disk.clone(), config.clone(), origin());
                }
                disk.power_cut(step);
                if loses_checkpoint {
                    disk.remove_file(&Path::new(DIR).join("checkpoint"))
                        .unwrap();
                }
            });
            assert_eq!(
                (recovery.damage, recovery.suspect),
                (None, false),
                "step {step}"
            );
            assert_equivalent(&mut fixture, &model, &format!("step {step}"));
            fixture.log.set_high_watermark(Offset::MAX);
            assert!(fixture.settle() && fixture.files_ending(".rewrite").is_empty());
            assert_eq!(
                fixture.files_ending(".log").len(),
                fixture.log.segment_count()
            );
            assert_equivalent(&mut fixture, &model, &format!("step {step}, later"));
            assert!(fixture.offsets().len() < model.len() / 2);
            if is_done {
                assert!(step > 30);
                break;
            }
        }
    }
}

/// `ACKLOG_SEEDS` widens the search.
#[test]
fn late_jobs_reads_truncations_and_crashes_beside_the_cleaner_change_no_keys_value() {
    let seeds = std::env::var("ACKLOG_SEEDS").map_or(25, |count| count.parse().unwrap());
    for seed in 0..seeds {
        let (mut random, mut model) = (fastrand::Rng::with_seed(seed), Vec::new());
        let mut fixture = Fixture::new(compacted(|it| {
            (it.tombstone_retention, it.key_memory_bytes) = (SECOND, random.u64(300..3000));
        }));
        let (mut jobs, mut done) = (Vec::new(), Vec::new());
        for _ in 0..1500 {
            let (log, now) = (&mut fixture.log, fixture.now);
            jobs.extend(std::iter::from_fn(|| log.poll_job(now)));
            match random.u16(..400) {
                0..150 if !jobs.is_empty() => {
                    done.push(jobs.swap_remove(random.usize(..jobs.len())).run())
                }
                150..300 if !done.is_empty() => log
                    .complete(done.swap_remove(random.usize(..done.len())), now)
                    .unwrap(),
                300..330 => fixture.now = now + Duration::from_millis(random.u64(..400)),
                330..360 => {
                    let from = Offset(random.i64(0..=log.end_offset().0));
                    assert!(
                        matches!(
                            log.read(from, Offset::MAX, 200),
                            Ok(_) | Err(ReadError::Cold)
                        ),
                        "seed {seed}"
                    );
                    log.request_scrub();
                }
                360..398 => {
                    let end = log.end_offset().0 as usize;
                    if !write_randomly(&mut fixture, &mut random, &mut model) {
                        model.truncate(end);
                    }
                }
                398 => {
                    // Compaction relies on no record that is not synced.
                    log.truncate(log.synced_offset(), now).unwrap();
                    model.truncate(log.end_offset().0 as usize);
                }
                399 => {
                    fixture = fixture.crash(|disk| disk.power_cut(seed)).0;
                    model.truncate(fixture.log.end_offset().0 as usize);
                    assert_equivalent(&mut fixture, &model, &format!("seed {seed}"));
                }
                _ => {}
            }
        }
        for done in done
            .into_iter()
            .chain(jobs.into_iter().map(|job| job.run()))
        {
            fixture.log.complete(done, fixture.now).unwrap();
        }
        assert_equivalent(&mut fixture, &model, &format!("seed {seed}"));
        assert!(
            fixture.offsets().len() < model.len(),
            "seed {seed} compacted nothing"
        );
        fixture.log.verify(fixture.now).unwrap();
    }
}
