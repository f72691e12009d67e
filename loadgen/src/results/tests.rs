//! How often the statistics are right, on seeded cells with known true figures.

use std::time::Duration;

use fastrand::Rng;

use super::*;

const ROUNDS: usize = 28;

fn normal(rng: &mut Rng) -> f64 {
    (0..12).map(|_| rng.f64()).sum::<f64>() - 6.0
}

/// Repeats that are `slowness` times slower than 100 µs and 100,000 records a second.
fn cell(slowness: impl Iterator<Item = f64>) -> Cell {
    let mut cell = Cell::new(Setup::default());
    for slowness in slowness {
        let mut load = Measurement {
            seconds: 1.0,
            acked: (1e5 / slowness) as u64,
            ..Measurement::default()
        };
        for step in 0..40 {
            let factor = (f64::from(step - 20) / 100.0).exp();
            load.ack.record_ns((1e5 * slowness * factor) as u64, 25);
        }
        cell.repeats.push(load.into());
    }
    cell
}

/// Two cells on a machine that drifts by 25% from round to round. Each slice has 12% of noise of
/// its own, and one in twenty stalls to a third of the speed.
fn interleaved(change: f64, rng: &mut Rng) -> [Cell; 2] {
    let drift: Vec<f64> = (0..ROUNDS).map(|_| 0.25 * normal(rng)).collect();
    [1.0, change].map(|own| {
        cell(drift.iter().map(|drift| {
            let stall = if rng.f64() < 0.05 { 3.0 } else { 1.0 };
            own * stall * (drift + 0.12 * normal(rng)).exp()
        }))
    })
}

/// The default run makes this many comparisons.
const COMPARISONS: usize = 15;

fn claims(metric: Metric, change: f64, runs: u64) -> usize {
    let is_claimed = |seed: &u64| {
        let [base, other] = interleaved(change, &mut Rng::with_seed(*seed));
        let difference = Difference::paired(metric, &base, &other, COMPARISONS).unwrap();
        let is_slower = (difference.ratio > 1.0) != (metric == Metric::Throughput);
        difference.is_clear() && (change == 1.0 || is_slower)
    };
    (0..runs).filter(is_claimed).count()
}

#[test]
fn at_most_one_run_in_twenty_claims_a_difference_between_identical_settings() {
    // It takes this many runs to tell the designed one in fifty from one in twenty.
    let claimed = claims(Metric::Throughput, 1.0, 160 * COMPARISONS as u64);
    assert!(claimed <= 8, "{claimed} in 160 runs, seeds from 0");
}

#[test]
fn a_change_of_30_percent_is_found_in_nine_runs_of_ten() {
    for (metric, change) in [(Metric::P50, 1.3), (Metric::Throughput, 1.0 / 0.7)] {
        let found = claims(metric, change, 100);
        assert!(found >= 90, "{metric:?}: {found} of 100, seeds from 0");
    }
}

#[test]
fn a_failed_slice_does_not_shift_the_rounds_that_follow() {
    let drift = || (0..ROUNDS).map(|round| 1.5_f64.powi(round as i32 % 5));
    let (base, mut other) = (cell(drift()), cell(drift().map(|slow| slow * 1.3)));
    for (round, repeat) in (0..).zip(&mut other.repeats) {
        repeat.round = Some(round);
    }
    other.repeats.remove(1);
    let difference = Difference::paired(Metric::P50, &base, &other, 1).unwrap();
    assert!(difference.low > 1.25 && difference.high < 1.35);
}

#[test]
fn one_repeat_bears_no_claim() {
    let [base, other] = [1.0, 50.0].map(|slowness| cell([slowness].into_iter()));
    let difference = Difference::paired(Metric::P50, &base, &other, 1).unwrap();
    assert!(!difference.is_clear());
    assert_eq!(difference.to_string(), "too few repeats to tell");
}

#[test]
fn intervals_hold_the_true_figures_about_as_often_as_they_say() {
    let mut held = [0; 2];
    for seed in 0..100 {
        let mut rng = Rng::with_seed(seed);
        let cell = cell((0..ROUNDS).map(|_| (0.1 * normal(&mut rng)).exp()));
        let figures = Uncertainty::of(&cell);
        let truths = [
            (figures.p50_us, 100.0),
            (figures.records_per_second, 1.005e5),
        ];
        for (held, (estimate, truth)) in held.iter_mut().zip(truths) {
            let Estimate { low, high, .. } = estimate.unwrap();
            assert!(high < 1.3 * low, "seed {seed}: {low} to {high}");
            *held += usize::from((low..=high).contains(&truth));
        }
    }
    assert!(held.iter().all(|&held| held >= 90), "{held:?} of 100");
}

#[test]
fn a_p99_that_one_stall_made_has_an_interval_down_to_the_calm_repeats() {
    let cell = cell((0..ROUNDS).map(|round| if round == 5 { 1000.0 } else { 1.0 }));
    let p99 = Uncertainty::of(&cell).p99_us.unwrap();
    assert!(p99.value > 100_000.0 && p99.low < 130.0, "{p99:?}");
}

#[test]
fn limits_tell_a_breach_from_a_figure_that_is_missing() {
    let mut run = Run {
        cells: vec![cell([1.0].into_iter())],
        ..Run::default()
    };
    let check = |run: &Run, p99_us: Option<u64>, lost| {
        let p99 = p99_us.map(Duration::from_micros);
        let breaches = Limits { p99, lost }.check(run);
        (breaches.broken.len(), breaches.unmeasured.len())
    };
    assert_eq!(check(&run, Some(130), Some(0)), (0, 0));
    assert_eq!(check(&run, Some(110), None), (1, 0));
    run.cells[0].repeats[0].load.audit.unavailable = 1;
    assert_eq!(check(&run, None, Some(0)), (0, 1));
    run.cells[0].repeats[0].load.audit.lost = 2;
    assert_eq!(check(&run, None, Some(1)), (1, 0));
    assert_eq!(check(&run, None, Some(3)), (0, 0));
    run.cells[0].repeats[0].load.ack.clear();
    assert_eq!(check(&run, Some(130), None), (1, 0));
    run.cells[0].repeats.clear();
    assert_eq!(check(&run, Some(130), Some(0)), (0, 2));
    assert_eq!(check(&run, None, None), (0, 0));
}
