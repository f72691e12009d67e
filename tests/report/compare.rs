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
fn on_a_noisy_machine_twins_do_not_differ_and_an_added_millisecond_is_found() {
    for seed in 0..8 {
        let repeats = [1, 2, 3, 8][seed as usize % 4];
        let [baseline, twin, delayed] = [(0, seed), (0, seed + 100), (1000, seed + 200)]
            .map(|(delay, seed)| run(delay, repeats, 0.8, seed));
        let alike = [Change::NoClearDifference, Change::TooLittleData];
        assert!(alike.contains(&change(&baseline, &twin)), "seed {seed}");
        assert_eq!(change(&baseline, &delayed), Change::Worse, "seed {seed}");
        assert_ne!(change(&delayed, &baseline), Change::Worse, "seed {seed}");
    }
}

#[test]
fn a_moderate_change_needs_repeats_and_so_does_a_pass() {
    let outcome = |repeats, slowness| {
        let (baseline, mut slower) = (run(0, repeats, 0.05, 1), run(0, repeats, 0.05, 2));
        for repeat in &mut slower.cells.last_mut().unwrap().repeats {
            repeat.load.seconds *= slowness;
        }
        change(&baseline, &slower)
    };
    assert_eq!(outcome(1, 1.0), Change::TooLittleData);
    assert_eq!(outcome(1, 1.0 / 0.7), Change::TooLittleData);
    assert_eq!(outcome(5, 1.0), Change::NoClearDifference);
    assert_eq!(outcome(5, 1.0 / 0.7), Change::Worse);
    assert_eq!(outcome(5, 0.7), Change::Better);
}

#[test]
fn a_collapse_a_weaker_guarantee_and_a_missing_cell_fail_with_one_repeat() {
    type Regression = fn(&mut Cell);
    let regressions: [Regression; 5] = [
        |cell| cell.repeats[0].load.acked /= 70,
        |cell| {
            let ack = &mut cell.repeats[0].load.ack;
            let slower_ns = 30e3 * ack.quantile_us(0.5);
            ack.clear();
            ack.record_ns(slower_ns as u64, 1000);
        },
        |cell| cell.setup.acks = Acks::One,
        |cell| cell.setup.min_isr = 1,
        |cell| cell.repeats.clear(),
    ];
    for rate in [Rate::Fixed(28_000), Rate::Max] {
        let setup = invented::setup(Acks::All, Fsync::Never, rate, Fault::None);
        let baseline = invented::run(vec![setup], 1, 0.1, 1);
        for (index, regress) in regressions.iter().enumerate() {
            let mut candidate = baseline.clone();
            regress(&mut candidate.cells[0]);
            assert_eq!(
                change(&baseline, &candidate),
                Change::Worse,
                "{index} at {rate}"
            );
        }
    }
    let baseline = run(0, 3, 0.05, 1);
    let mut candidate = baseline.clone();
    candidate.cells.truncate(1);
    assert_eq!(change(&baseline, &candidate), Change::Worse);
    assert_eq!(change(&candidate, &baseline), Change::NoClearDifference);
}

#[test]
fn a_slowdown_on_a_busier_machine_neither_fails_nor_passes_unless_it_is_tenfold() {
    let on_busy_machine = |mut run: Run| {
        for repeat in run.cells.iter_mut().flat_map(|cell| &mut cell.repeats) {
            repeat.load.generator.lateness_p99_us = 5000.0;
            repeat.load.seconds *= 5.0;
        }
        run
    };
    let baseline = run(0, 3, 0.05, 1);
    let twin = compare(&baseline, &on_busy_machine(run(0, 3, 0.05, 2)), TOLERANCE).unwrap();
    assert_eq!(twin.change, Change::TooLittleData);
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
    let baseline = Stored::new("baseline", &run(0, 3, 0.1, 1));
    let thin = Stored::new("thin", &run(0, 1, 0.1, 1));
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
        (&thin.dir, 3, "Result: too little data"),
        (&unrelated.dir, 2, "no measured cell in common"),
        (Path::new("no-such-run"), 2, "holds no run"),
    ] {
        let (code, printed) = against(candidate);
        assert!(
            code == status && printed.contains(words),
            "{code}: {printed}"
        );
    }

    let printed =
        |flag: &str| acklog("compare", &[&baseline.dir, &delayed.dir, flag.as_ref()]).stdout;
    let json: serde_json::Value = serde_json::from_slice(&printed("--json")).unwrap();
    let p50 = &json["cells"][1]["checks"][1];
    assert_eq!(
        [&json["result"], &p50["figure"], &p50["change"]],
        ["worse", "p50_us", "worse"]
    );
    assert!(p50["ratio"].as_f64() > Some(10.0), "{p50}");
    let markdown = printed("--markdown");
    assert!(text(&markdown).starts_with("# acklog compare: worse\n"));
    assert!(text(&markdown).contains("| **worse** |"));
}
