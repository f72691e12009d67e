//! Shows how often the lab's findings are wrong on this machine.
//!
//! ```sh
//! cargo build --release && cargo run --release --example calibrate -- target/release/acklog 20
//! ```
//!
//! Each run measures six identical settings as the default run measures its six, so any claimed
//! difference is false. Then one setting's stored measurements are made 30% slower, or its
//! throughput 30% lower, which plants a known change in real noise. It fails if more than one run
//! in 20 makes a false claim, or if a planted change is found in fewer than 18 of 20.

use std::fs;
use std::path::Path;
use std::process::Command;

use acklog_loadgen::report;
use acklog_loadgen::results::{Latencies, Measurement, Run, RunFolder};
use anyhow::{Context, ensure};
use serde_json::Value;

const PLAN: &str = r#"
name = ["a", "b", "c", "d", "e", "f"]
rate = [5000, "max"]
repeats = 28
warmup = "40ms"
duration = "125ms"
"#;
const PLANTED_IN: &str = "b";
const CHANGE: f64 = 0.3;

fn main() -> anyhow::Result<()> {
    let usage = "usage: calibrate ACKLOG RUNS";
    let acklog = std::env::args().nth(1).context(usage)?;
    let runs: u32 = std::env::args().nth(2).context(usage)?.parse()?;
    let scratch = tempfile::tempdir()?;
    let (plan, out) = (scratch.path().join("plan.toml"), scratch.path().join("run"));

    let mut tallies = [0; 3];
    for seed in 1..=runs {
        fs::write(&plan, format!("seed = {seed}{PLAN}"))?;
        let mut lab = Command::new(&acklog);
        lab.arg("lab")
            .arg(&plan)
            .arg("--overwrite")
            .arg("--out")
            .arg(&out);
        let output = lab.output()?;
        let complaint = String::from_utf8_lossy(&output.stderr);
        ensure!(output.status.success(), "the lab failed: {complaint}");
        let run = RunFolder::read(&out)?;

        let is_found = |change: fn(&mut Measurement), figure: &str, is_higher: bool| {
            let mut run = run.clone();
            let mut planted = Vec::new();
            for (number, cell) in (1..).zip(&mut run.cells) {
                if cell.setup.extra["name"] == PLANTED_IN {
                    cell.repeats
                        .iter_mut()
                        .for_each(|repeat| change(&mut repeat.load));
                    planted.push(Value::from(number));
                }
            }
            anyhow::Ok(claims(&run, &out)?.iter().any(|claim| {
                claim["figure"] == figure
                    && planted.contains(&claim["candidate_cell"])
                    && (claim["ratio"].as_f64() > Some(1.0)) == is_higher
            }))
        };
        let outcome = [
            !claims(&run, &out)?.is_empty(),
            is_found(slow_down, "p50_us", true)?,
            is_found(
                |load| load.seconds /= 1.0 - CHANGE,
                "records_per_second",
                false,
            )?,
        ];
        let [false_claim, p50, throughput] = outcome;
        println!("run {seed}: false claim {false_claim}, found p50 {p50}, throughput {throughput}");
        for (tally, happened) in tallies.iter_mut().zip(outcome) {
            *tally += u32::from(happened);
        }
    }
    let [false_claims, p50, throughput] = tallies;
    println!("Of {runs} runs, {false_claims} claimed a difference between identical settings.");
    println!("A planted 30% was found in {p50} for p50, and in {throughput} for throughput.");
    ensure!(20 * false_claims <= runs, "too many false claims");
    ensure!(
        10 * p50.min(throughput) >= 9 * runs,
        "this machine is too noisy to find 30%"
    );
    Ok(())
}

/// The differences that the run's report claims.
fn claims(run: &Run, dir: &Path) -> anyhow::Result<Vec<Value>> {
    report::write(dir, run)?;
    let results: Value = serde_json::from_slice(&fs::read(dir.join("results.json"))?)?;
    let differences = results["differences"]
        .as_array()
        .context("no differences")?;
    Ok(differences
        .iter()
        .filter(|each| each["clear"] == true)
        .cloned()
        .collect())
}

fn slow_down(load: &mut Measurement) {
    const POINTS: u32 = 1000;
    let mut slower = Latencies::default();
    for point in 0..POINTS {
        let us = load
            .ack
            .quantile_us((f64::from(point) + 0.5) / f64::from(POINTS));
        slower.record_ns((us * 1e3 * (1.0 + CHANGE)) as u64, 1);
    }
    load.ack = slower;
}
