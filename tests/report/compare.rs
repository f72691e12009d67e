//! `acklog compare`: no alarm from noise, and no real change missed.

use std::path::Path;

use acklog_loadgen::report::{Change, compare};
use acklog_loadgen::results::{Acks, Cell, Fault, Fsync, Rate, Run, Setup};

use crate::invented::{self, RATE};
use crate::{Stored, acklog, text, unwrapped};

const TOLERANCE: f64 = 0.25;

fn run(broker_delay_us: u64, repeats: u32, noise: f64, seed: u64) -> Run {
    let healthy = |setup: &Setup| {
        setup.fault == Fault::None && setup.min_isr == 2 && setup.acks != Acks::Zero
    };
    let setups = invented::matrix().into_iter().filter(healthy);
    invented::run(
        setups
            .map(|s| Setup {
                broker_delay_us,
                ..s
            })
            .collect(),
        repeats,
        noise,
        seed,
    )
}

fn change(baseline: &Run, candidate: &Run) -> Change {
    compare(baseline, candidate, TOLERANCE).unwrap().change
}

#[test]
fn on_a_noisy_machine_twins_are_alike_and_an_added_millisecond_is_found() {
    for seed in 0..12 {
        let repeats = [1, 2, 3, 5][seed as usize % 4];
        let [baseline, twin, delayed] = [(0, seed), (0, seed + 100), (1000, seed + 200)]
            .map(|(delay, seed)| run(delay, repeats, 1.5, seed));
        assert_eq!(
            change(&baseline, &twin),
            Change::NoClearDifference,
            "seed {seed}"
        );
        assert_eq!(change(&baseline, &delayed), Change::Worse, "seed {seed}");
        assert_eq!(change(&delayed, &baseline), Change::Better, "seed {seed}");
    }
}

#[test]
fn a_moderate_change_needs_repeats() {
    let outcome = |repeats| {
        let (baseline, mut slower) = (run(0, repeats, 0.05, 1), run(0, repeats, 0.05, 2));
        let flat_out = slower
            .cells
            .iter_mut()
            .find(|cell| cell.setup.rate == Rate::Max)
            .unwrap();
        flat_out
            .repeats
            .iter_mut()
            .for_each(|repeat| repeat.load.seconds *= 1.6);
        let comparison = compare(&baseline, &slower, TOLERANCE).unwrap();
        (
            comparison.change,
            comparison.to_string().contains("Too few repeats"),
        )
    };
    assert_eq!(outcome(1), (Change::NoClearDifference, true));
    assert_eq!(outcome(3), (Change::Worse, false));
}

#[test]
fn a_busier_machine_excuses_a_slowdown_but_not_an_added_millisecond() {
    let on_busy_machine = |mut run: Run| {
        for repeat in run.cells.iter_mut().flat_map(|cell| &mut cell.repeats) {
            repeat.load.generator.lateness_p99_us = 5000.0;
            repeat.load.seconds *= 5.0;
            repeat.load.ack.record_ns(4_000_000, 2 * repeat.load.acked);
        }
        run
    };
    let baseline = run(0, 3, 0.05, 1);
    let twin = compare(&baseline, &on_busy_machine(run(0, 3, 0.05, 2)), TOLERANCE).unwrap();
    assert_eq!(twin.change, Change::NoClearDifference);
    assert!(
        twin.to_string()
            .contains("The machine was busier during the candidate")
    );
    assert_eq!(
        change(&baseline, &on_busy_machine(run(1000, 3, 0.05, 2))),
        Change::Worse
    );
}

#[test]
fn one_lost_record_is_worse_only_where_it_was_guaranteed() {
    for (acks, expected) in [
        (Acks::All, Change::Worse),
        (Acks::One, Change::NoClearDifference),
    ] {
        let setup = invented::setup(acks, Fsync::Never, Rate::Fixed(RATE), Fault::KillLeader);
        let baseline = invented::run(vec![setup], 3, 0.1, 1);
        let mut candidate = baseline.clone();
        candidate.cells[0].repeats[1].load.audit.lost = 1;
        assert_eq!(change(&baseline, &candidate), expected, "acks={acks}");
    }
}

#[test]
fn a_crash_or_a_damaged_record_that_only_one_run_has_counts_at_once() {
    type Harm = fn(&mut Cell);
    let harms: [(Harm, bool); 6] = [
        (|cell| cell.failures.push("broker 2 exited".into()), false),
        (|cell| cell.repeats[1].load.audit.corrupt = 1, false),
        (|cell| cell.repeats[1].load.audit.phantom = 1, false),
        (|cell| cell.repeats[1].load.audit.unavailable = 1, false),
        (|cell| cell.repeats[1].load.audit.duplicated = 1, true),
        (|cell| cell.repeats[1].load.audit.reordered = 1, true),
    ];
    for idempotence in [false, true] {
        let setup = invented::setup(
            Acks::All,
            Fsync::Never,
            Rate::Fixed(RATE),
            Fault::KillLeader,
        );
        let sound = invented::run(
            vec![Setup {
                idempotence,
                ..setup
            }],
            2,
            0.1,
            1,
        );
        for (index, (harm, needs_idempotence)) in harms.into_iter().enumerate() {
            let mut harmed = sound.clone();
            harm(&mut harmed.cells[0]);
            let expected = match idempotence || !needs_idempotence {
                true => [Change::Worse, Change::Better],
                false => [Change::NoClearDifference; 2],
            };
            let found = [change(&sound, &harmed), change(&harmed, &sound)];
            assert_eq!(found, expected, "harm {index}, idempotence {idempotence}");
            assert_eq!(change(&harmed, &harmed), Change::NoClearDifference);
        }
    }
}

#[test]
fn the_exit_status_tells_worse_from_unable_to_compare() {
    let baseline = Stored::new("baseline", &run(0, 1, 0.1, 1));
    let delayed = Stored::new("delayed", &run(1000, 1, 0.1, 2));
    let unrelated = Stored::new(
        "unrelated",
        &invented::run(invented::faults()[..2].into(), 1, 0.1, 3),
    );
    let against = |candidate: &Path| {
        let output = acklog("compare", &[&baseline.dir, candidate]);
        (
            output.status.code().unwrap(),
            unwrapped(text(&[output.stdout, output.stderr].concat())),
        )
    };
    for (candidate, status, words) in [
        (&*baseline.dir, 0, "Result: no clear difference"),
        (&delayed.dir, 1, "The candidate has: 1 ms between brokers."),
        (&unrelated.dir, 2, "no measured cell in common"),
        (Path::new("no-such-run"), 2, "holds no run"),
    ] {
        let (code, printed) = against(candidate);
        assert!(
            code == status && printed.contains(words),
            "{code}: {printed}"
        );
    }
}
