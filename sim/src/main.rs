//! Runs many seeds on all cores.
//!
//! Seeds run in child processes, so that one which panics or never ends does not stop the rest.

use std::io::{BufRead, BufReader};
use std::num::NonZero;
use std::ops::Range;
use std::process::{Command, ExitCode, Stdio};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::mpsc::{self, Sender};
use std::time::Instant;
use std::{env, thread};

use acklog_sim::{Tally, parse_seeds, random_run};
use clap::Parser;
use serde::{Deserialize, Serialize};

const SEEDS_PER_PROCESS: u64 = 50;

/// Simulates one cluster with random faults for each seed, and checks its promises.
#[derive(Parser)]
struct Args {
    /// A count such as 500, or a range such as 7..8. Set ACKLOG_SIM_TRACE=1 to see a run's logs.
    #[arg(value_parser = parse_seeds)]
    seeds: Range<u64>,
    /// Processes to run at once [default: one for each core].
    #[arg(long, short)]
    jobs: Option<NonZero<usize>>,
    #[arg(long, hide = true)]
    child: bool,
}

#[derive(Serialize, Deserialize)]
struct Outcome {
    seed: u64,
    /// Empty if the seed passed.
    violations: String,
    tally: Tally,
}

fn main() -> ExitCode {
    let Args { seeds, jobs, child } = Args::parse();
    if child {
        seeds.for_each(run_here);
        return ExitCode::SUCCESS;
    }
    let jobs = jobs
        .or(thread::available_parallelism().ok())
        .map_or(1, NonZero::get);
    let step = (seeds.end - seeds.start)
        .div_ceil(jobs as u64)
        .min(SEEDS_PER_PROCESS);
    let (next, began) = (&AtomicU64::new(seeds.start), Instant::now());
    let (mut tally, mut failed) = (Tally::new(), Vec::new());
    thread::scope(|scope| {
        let (sender, outcomes) = mpsc::channel();
        for sender in vec![sender; jobs] {
            scope.spawn(move || {
                let starts = std::iter::repeat_with(|| next.fetch_add(step, Ordering::Relaxed));
                for start in starts.take_while(|&start| start < seeds.end) {
                    run_in_children(start..seeds.end.min(start + step), &sender);
                }
            });
        }
        for outcome in outcomes {
            if !outcome.violations.is_empty() {
                println!("seed {} failed\n{}", outcome.seed, outcome.violations);
                failed.push(outcome.seed);
            }
            for (event, times) in outcome.tally {
                *tally.entry(event).or_default() += times;
            }
        }
    });
    tally
        .iter()
        .for_each(|(event, times)| println!("{times:>12}  {event}"));
    failed.sort_unstable();
    println!(
        "seeds {seeds:?} took {:.0?} in {jobs} processes; failed: {failed:?}",
        began.elapsed()
    );
    ExitCode::from(u8::from(!failed.is_empty()))
}

fn run_here(seed: u64) {
    let report = random_run(seed);
    let mut outcome = Outcome {
        seed,
        violations: report.violations.to_string(),
        tally: Tally::new(),
    };
    report.add_to(&mut outcome.tally);
    println!(
        "{}",
        serde_json::to_string(&outcome).expect("it has only strings as keys")
    );
}

/// A child that dies is replaced by one that starts after the seed that it died in.
fn run_in_children(mut seeds: Range<u64>, outcomes: &Sender<Outcome>) {
    let report = |outcome| {
        outcomes
            .send(outcome)
            .expect("the main thread reads to the end")
    };
    while !seeds.is_empty() {
        let mut child = Command::new(env::current_exe().expect("this program has a path"))
            .args(["--child", &format!("{seeds:?}")])
            .stdout(Stdio::piped())
            .spawn()
            .expect("this program can be run again");
        let output = BufReader::new(child.stdout.take().expect("it is piped"));
        for line in output.lines().map_while(Result::ok) {
            match serde_json::from_str(&line) {
                Ok(outcome) => {
                    seeds.start += 1;
                    report(outcome);
                }
                Err(_) => println!("{line}"),
            }
        }
        let status = child.wait().expect("it was started");
        if let Some(seed) = seeds.next() {
            report(Outcome {
                seed,
                violations: format!("its process ended with {status}\n"),
                tally: Tally::new(),
            });
        }
    }
}
