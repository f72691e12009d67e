//! Open and aborted transactions, against a model that reads the whole log.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use acklog_engine::batch::{self, Batch, Marker, Outcome, Producer};
use acklog_engine::{
    AppendError, FlushPolicy, LeaderEpoch, Offset, ProducerId, ProducerIdAndEpoch, SequenceError,
};

use crate::support::*;

impl Fixture {
    /// Leaves the high watermark where it is.
    fn store(&mut self, bytes: &mut [u8]) -> Result<(), AppendError> {
        loop {
            match self.log.append(bytes, LeaderEpoch(0), self.now) {
                Err(AppendError::NotReady) => self.log.run_jobs(self.now).unwrap(),
                outcome => return outcome.map(drop),
            }
        }
    }

    fn write(&mut self, id: i64, epoch: i16) -> Result<(), AppendError> {
        let known = self
            .log
            .producer(ProducerId(id))
            .filter(|it| it.epoch == epoch);
        let base_sequence = known
            .and_then(|it| it.last_sequence)
            .map_or(0, |last| last + 1);
        let mut bytes = numbered(
            0,
            self.now.wall,
            Some(Producer {
                id: ProducerId(id),
                epoch,
                base_sequence,
            }),
        );
        batch::set_transactional(&mut bytes);
        self.store(&mut bytes)
    }

    fn mark(&mut self, id: i64, epoch: i16, outcome: Outcome) -> Result<(), AppendError> {
        let producer = ProducerIdAndEpoch {
            id: ProducerId(id),
            epoch,
        };
        let mut bytes = Marker {
            producer,
            coordinator_epoch: LeaderEpoch(3),
            outcome,
        }
        .to_batch(self.now.wall);
        assert_eq!(bytes.len(), 78);
        self.store(&mut bytes)
    }
}

/// Its producer and first offset, and its marker if it has one.
type Transaction = (ProducerId, Offset, Option<(Offset, Outcome)>);

fn transactions(batches: &[Vec<u8>]) -> Vec<Transaction> {
    let (mut open, mut all) = (BTreeMap::new(), Vec::new());
    for batch in batches.iter().map(|bytes| Batch::parse(bytes).unwrap()) {
        match (batch.producer(), batch.marker()) {
            (Some(producer), None) => drop(*open.entry(producer.id).or_insert(batch.base_offset())),
            (Some(producer), Some(marker)) => {
                let end = Some((batch.base_offset(), marker.outcome));
                all.extend(
                    open.remove(&producer.id)
                        .map(|first| (producer.id, first, end)),
                );
            }
            (None, _) => {}
        }
    }
    all.extend(open.into_iter().map(|(id, first)| (id, first, None)));
    all
}

#[test]
fn the_stable_offset_and_the_aborted_list_follow_truncations_restarts_and_power_cuts() {
    for seed in 0..40 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let mut fixture = Fixture::new(small(FlushPolicy::Never));
        for step in 0..150 {
            let (id, end) = (rng.i64(0..3), fixture.log.end_offset());
            match rng.u8(0..40) {
                0 => drop(
                    fixture
                        .log
                        .truncate(Offset(rng.i64(end.0 / 2..=end.0)), fixture.now)
                        .unwrap(),
                ),
                1 => fixture = fixture.restart(|_| {}).0,
                2 => fixture = fixture.crash(|disk| disk.power_cut(seed)).0,
                3..6 => fixture.pass(Duration::from_secs(61)),
                6..12 => (fixture.log)
                    .set_high_watermark(fixture.log.high_watermark().max(end - rng.i64(0..3))),
                12..17 => fixture.mark(id, 0, Outcome::Abort).unwrap(),
                17..22 => fixture.mark(id, 0, Outcome::Commit).unwrap(),
                22..26 => (fixture.store(&mut numbered(0, fixture.now.wall, None))).unwrap(),
                _ => fixture.write(id, 0).unwrap(),
            }
            let (all, log) = (transactions(&fixture.read_from(0).unwrap()), &fixture.log);
            let (end, high_watermark) = (log.end_offset(), log.high_watermark());
            let unstable = all
                .iter()
                .filter(|(.., marker)| marker.is_none_or(|(at, _)| at >= high_watermark));
            let stable = unstable
                .map(|&(_, first, _)| first)
                .fold(high_watermark, Ord::min);
            assert_eq!(log.last_stable_offset(), stable, "seed {seed}, step {step}");

            let from = Offset(rng.i64(0..=end.0));
            let until = Offset(rng.i64(from.0..=end.0));
            let aborted = all.iter().filter(|&&(_, first, marker)| {
                first < until && marker.is_some_and(|(at, how)| at >= from && how == Outcome::Abort)
            });
            let listed = log
                .aborted_in(from..until)
                .map(|it| (it.producer, it.first));
            assert_eq!(
                BTreeSet::from_iter(listed),
                aborted.map(|it| (it.0, it.1)).collect(),
                "seed {seed}, step {step}"
            );
        }
    }
}

#[test]
fn a_marker_with_a_higher_epoch_fences_the_producer_and_restarts_its_sequence() {
    let mut fixture = Fixture::new(small(FlushPolicy::Never));
    fixture.write(1, 0).unwrap();
    let plain = Producer {
        id: ProducerId(1),
        epoch: 0,
        base_sequence: 1,
    };
    let refused = fixture.append(Some(plain));
    assert!(matches!(
        refused,
        Err(AppendError::Sequence(SequenceError::InTransaction { .. }))
    ));
    fixture.mark(1, 1, Outcome::Abort).unwrap();
    for refused in [fixture.write(1, 0), fixture.mark(1, 0, Outcome::Commit)] {
        assert!(matches!(
            refused,
            Err(AppendError::Sequence(SequenceError::StaleEpoch { .. }))
        ));
    }
    assert!(
        fixture
            .append(Some(Producer { epoch: 1, ..plain }))
            .is_err()
    );
    fixture.write(1, 1).unwrap();
}

#[test]
fn an_open_transaction_outlives_its_producers_expiry_and_its_first_records() {
    let mut fixture = Fixture::new(small(FlushPolicy::Never));
    fixture.write(1, 0).unwrap();
    fixture.mark(1, 0, Outcome::Abort).unwrap();
    fixture.write(2, 0).unwrap();
    fixture.fill(30);
    fixture.log.set_high_watermark(Offset::MAX);
    fixture.log.advance_start(Offset(20));
    fixture.pass(Duration::from_hours(48));
    let log = &fixture.restart(|_| {}).0.log;
    assert_eq!(
        Vec::from_iter(log.producers().map(|it| it.id)),
        [ProducerId(2)]
    );
    assert_eq!(log.last_stable_offset(), Offset(20));
    assert_eq!(log.aborted_in(Offset(0)..Offset::MAX).count(), 0);
}

#[test]
fn a_batch_that_asks_for_a_sync_counts_only_once_it_has_had_one() {
    let mut fixture = Fixture::filled(small(FlushPolicy::Never), 2);
    let mut bytes = numbered(2, fixture.now.wall, None);
    batch::request_sync(&mut bytes);
    fixture
        .log
        .append(&mut bytes, LeaderEpoch(0), fixture.now)
        .unwrap();
    assert_eq!(fixture.log.stored_offset(), Offset(2));
    fixture.pass(Duration::ZERO);
    fixture.fill(1);
    assert_eq!(fixture.log.stored_offset(), Offset(4));
    assert_eq!(
        fixture
            .crash(|disk| disk.lose_unsynced())
            .0
            .log
            .end_offset(),
        Offset(3)
    );
}
