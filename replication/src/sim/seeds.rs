//! The tests that run random seeds.

use std::collections::BTreeMap;
use std::ops::Range;
use std::panic;

use super::checks::Checker;
use super::havoc;
use super::world::Report;
use crate::planted::{Bug, PLANTED};
use crate::replica::Acks;

const DEFAULT_SEEDS: Range<u64> = 0..40;
const MAX_FAILURES_SHOWN: usize = 8;

#[test]
fn random_faults_break_no_promise() {
    let (seeds, mut tally, mut failed) = (seeds(), BTreeMap::<_, u64>::new(), Vec::new());
    for seed in seeds.clone() {
        match panic::catch_unwind(|| havoc::run(seed)) {
            Ok(report) if report.violations.is_empty() => {
                for (event, times) in tally_of(&report) {
                    *tally.entry(event).or_default() += times;
                }
                continue;
            }
            Ok(report) if failed.len() < MAX_FAILURES_SHOWN => {
                println!("seed {seed}\n{}", report.violations);
            }
            Ok(_) => {}
            Err(_) => println!("seed {seed} panicked"),
        }
        failed.push(seed);
    }
    println!("seeds {seeds:?}: {tally:#?}");
    assert!(
        failed.is_empty(),
        "seeds {failed:?} failed; replay one with ACKLOG_SIM_SEEDS=N..N+1 ACKLOG_SIM_TRACE=1"
    );
    if seeds.end - seeds.start >= DEFAULT_SEEDS.end {
        for event in RARE_EVENTS {
            assert!(tally.get(event) > Some(&0), "no seed had any {event}");
        }
    }
}

/// A run of seeds that had none of these would prove little.
const RARE_EVENTS: [&str; 23] = [
    "ISR elections",
    "ELR elections",
    "preferred elections",
    "last-known-leader elections",
    "unclean elections",
    "brokers fenced as dead",
    "brokers fenced as silent",
    "truncations",
    "rebuilds",
    "deduplicated retries",
    "Raft snapshots sent",
    "wiped voters",
    "restored voters",
    "restored disks",
    "missing volumes",
    "voters' full disks",
    "voters stopped by their disks",
    "faulty replicas",
    "clean stops",
    "cold reads",
    "finished moves",
    "cancelled moves",
    "records lost at acks=1",
];

#[test]
fn a_seed_replays_identically() {
    let summary = |seed| {
        let report = havoc::run(seed);
        (report.fingerprint, tally_of(&report))
    };
    for seed in 0..4 {
        assert_eq!(summary(seed), summary(seed), "seed {seed}");
    }
    assert_ne!(summary(0).0, summary(1).0);
}

/// Prints how many of the seeds catch each planted bug, and by which checker.
#[test]
#[ignore = "a measurement of the search, for docs/contribute/simulator.md"]
fn how_many_seeds_catch_each_planted_bug() {
    use Checker::{Agreement, Durability, Eligibility, Healing, Idempotence, Readers};
    for bug in Bug::ALL {
        PLANTED.set(Some(bug));
        let found: Vec<_> = seeds().map(|seed| havoc::run(seed).violations).collect();
        let checkers = [
            Durability,
            Agreement,
            Eligibility,
            Idempotence,
            Readers,
            Healing,
        ];
        let by = checkers.map(|checker| (checker, found.iter().filter(|v| v.has(checker)).count()));
        let caught = found.iter().filter(|found| !found.is_empty()).count();
        println!("{bug:?}: {caught} of {} seeds; {by:?}", found.len());
    }
}

/// `ACKLOG_SIM_SEEDS` is a count such as `500`, or a range such as `1000..2000`.
pub fn seeds() -> Range<u64> {
    let Ok(text) = std::env::var("ACKLOG_SIM_SEEDS") else {
        return DEFAULT_SEEDS;
    };
    let (start, end) = text.split_once("..").unwrap_or(("0", &text));
    match (start.parse(), end.parse()) {
        (Ok(start), Ok(end)) if start < end => start..end,
        _ => panic!("ACKLOG_SIM_SEEDS is {text:?}: give a count, or a range such as 7..8"),
    }
}

fn tally_of(report: &Report) -> BTreeMap<&'static str, u64> {
    let history = &report.history;
    let acknowledged = || history.acknowledged(Acks::All);
    let promised = acknowledged().filter(|(log, epoch, ..)| log.pardon_after(*epoch).is_none());
    let chronicles = || history.partitions.values();
    let counts = [
        ("simulated seconds", report.elapsed.as_secs() as usize),
        ("records acknowledged at acks=all", acknowledged().count()),
        (
            "records acknowledged at acks=all, within the budget",
            promised.count(),
        ),
        (
            "records lost at acks=all, outside the budget",
            history.lost(Acks::All),
        ),
        ("records lost at acks=1", history.lost(Acks::Leader)),
        (
            "records read",
            chronicles().map(|c| c.sightings.len()).sum(),
        ),
    ];
    let mut tally = history.tally.clone();
    tally.extend(counts.map(|(event, times)| (event, times as u64)));
    tally
}
