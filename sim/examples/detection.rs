//! Prints how many random seeds catch each planted bug, and by which checkers.
//!
//! `cargo run --release -p acklog-sim --example detection -- 500`

use std::collections::BTreeMap;

use acklog_replication::planted::{Bug, PLANTED};
use acklog_sim::{parse_seeds, random_run};

fn main() -> Result<(), String> {
    let seeds = parse_seeds(&std::env::args().nth(1).unwrap_or("500".to_owned()))?;
    for &bug in Bug::ALL {
        PLANTED.set(Some(bug));
        let (mut caught, mut by_checker) = (0, BTreeMap::<_, u64>::new());
        for seed in seeds.clone() {
            let violations = random_run(seed).violations;
            caught += u64::from(!violations.is_empty());
            for checker in violations.checkers() {
                *by_checker.entry(checker).or_default() += 1;
            }
        }
        println!("{bug:?}: {caught} of seeds {seeds:?}; {by_checker:?}");
    }
    Ok(())
}
