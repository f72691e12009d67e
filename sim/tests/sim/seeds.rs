//! The tests that run random seeds. The `acklog-sim` program runs many more.

use std::ops::Range;

use acklog_sim::{Tally, parse_seeds, random_run};

const DEFAULT_SEEDS: Range<u64> = 0..30;
const MAX_EXTRA_SEEDS: u64 = 1_000;

/// A run of seeds that had none of these would prove little.
const RARE_EVENTS: &[&str] = &[
    "ISR elections",
    "ELR elections",
    "preferred elections",
    "last-known-leader elections",
    "brokers fenced as dead",
    "brokers fenced as silent",
    "truncations",
    "rebuilds",
    "deduplicated retries",
    "Raft snapshots sent",
    "unclean elections",
    "cancelled moves",
    "wiped voters",
    "restored voters",
    "restored disks",
    "missing volumes",
    "voters' full disks",
    "voters stopped by their disks",
    "flipped epoch bits",
    "bytes repaired",
    "faulty replicas",
    "clean stops",
    "finished moves",
    "records lost at acks=1",
    "fetches in a session",
    "full sockets",
    "offsets committed",
    "transactions committed, within the budget",
    "transactions in doubt",
    "records read at read_committed",
    "records compacted away",
    "partitions taken under the consumer protocol",
];

/// Any change to the code changes what each seed does, so it goes on until it has had each event.
#[test]
fn random_faults_break_no_promise() {
    let (seeds, mut tally) = (seeds(), Tally::new());
    for seed in seeds.start.. {
        let missing = RARE_EVENTS
            .iter()
            .find(|&&event| tally.get(event) <= Some(&0));
        if seed >= seeds.end && missing.is_none() {
            return;
        }
        assert!(
            seed < seeds.end + MAX_EXTRA_SEEDS,
            "no seed had any {missing:?}"
        );
        println!("seed {seed}");
        let report = random_run(seed);
        assert!(
            report.violations.is_empty(),
            "{}replay it with ACKLOG_SIM_TRACE=1 acklog-sim {seed}..{}",
            report.violations,
            seed + 1
        );
        report.add_to(&mut tally);
    }
}

#[test]
fn a_seed_replays_identically() {
    let summary = |seed| {
        let (report, mut tally) = (random_run(seed), Tally::new());
        report.add_to(&mut tally);
        (report.fingerprint, tally)
    };
    let firsts: Vec<_> = (0..3).map(summary).collect();
    assert_eq!(firsts, (0..3).map(summary).collect::<Vec<_>>());
    assert_ne!(firsts[0].0, firsts[1].0);
}

pub fn seeds() -> Range<u64> {
    let given = std::env::var("ACKLOG_SIM_SEEDS");
    given.map_or(DEFAULT_SEEDS, |text| {
        parse_seeds(&text).expect("ACKLOG_SIM_SEEDS")
    })
}
