//! Races acklog against floors and peers, and prints the ratios as Markdown.

mod cases;
mod engine;
mod kafka;
mod measure;
mod results;
mod table;

use std::path::PathBuf;
use std::process::ExitCode;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use clap::{Args, Parser};

use cases::Case;
use measure::Bench;
use results::Results;

/// Races acklog against floors and peers. Files go under ACKLOG_BENCH_DIR, or /var/tmp.
#[derive(Parser)]
enum Command {
    /// Appends to one log, beside system calls and, if built with them, other logs
    Engine {
        #[arg(long, default_value_t = 5, value_parser = clap::value_parser!(u32).range(1..))]
        rounds: u32,
        /// Also writes each round's figures to this file, as JSON
        #[arg(long)]
        raw: Option<PathBuf>,
        /// One short round, to see that it runs
        #[arg(long)]
        smoke: bool,
    },
    /// Three brokers, beside floors, Apache Kafka and themselves under other conditions
    Cluster(ClusterArgs),
}

#[derive(Args)]
struct ClusterArgs {
    /// The broker's binary [default: acklog, beside this program]
    #[arg(long)]
    acklog: Option<PathBuf>,
    /// Apache Kafka 4, as `scripts/fetch-kafka` prints it
    #[arg(long, env = "KAFKA_HOME")]
    kafka_home: Option<PathBuf>,
    /// How long Kafka's JVMs are warmed up
    #[arg(long, default_value = "120s", value_parser = humantime::parse_duration)]
    jvm_warmup: Duration,
    /// The cases to run [default: all]
    #[arg(long, value_delimiter = ',')]
    only: Vec<Case>,
    #[arg(long, default_value_t = 3, value_parser = clap::value_parser!(u32).range(1..))]
    rounds: u32,
    /// Also writes cluster.md and the raw cluster.json into this folder
    #[arg(long)]
    out: Option<PathBuf>,
    /// One short round on few partitions, to see that it runs
    #[arg(long)]
    smoke: bool,
}

fn main() -> ExitCode {
    let outcome = match Command::parse() {
        Command::Engine { rounds, raw, smoke } => {
            let figures = engine::run(if smoke { 1 } else { rounds as usize }, smoke);
            raw.iter().try_for_each(|path| {
                let written = std::fs::write(path, figures.to_string());
                written.with_context(|| format!("cannot write {}", path.display()))
            })
        }
        Command::Cluster(args) => run_cluster(args),
    };
    outcome.map_or_else(
        |error| {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        },
        |()| ExitCode::SUCCESS,
    )
}

fn run_cluster(args: ClusterArgs) -> Result<()> {
    let acklog = match args.acklog {
        Some(path) => path,
        None => std::env::current_exe()?.with_file_name("acklog"),
    };
    let path = acklog.display();
    ensure!(
        acklog.is_file(),
        "{path} is missing; build it, or give --acklog"
    );
    let is_chosen = |case: &&Case| args.only.is_empty() || args.only.contains(case);
    let chosen = Case::ALL.iter().filter(is_chosen);
    let (with_kafka, alone): (Vec<Case>, Vec<Case>) = chosen.partition(|case| case.needs_kafka());
    ensure!(
        with_kafka.is_empty() || args.kafka_home.is_some(),
        "give --kafka-home \"$(scripts/fetch-kafka)\", or choose other cases with --only"
    );
    if let Some(out) = &args.out {
        std::fs::create_dir_all(out).with_context(|| format!("cannot create {}", out.display()))?;
    }

    let mut bench = Bench::new(acklog, args.smoke);
    let rounds = if args.smoke { 1 } else { args.rounds };
    let mut results = Results::new(bench.dir(), rounds, args.smoke);
    let save = |results: &Results| {
        args.out.iter().try_for_each(|out| {
            std::fs::write(
                out.join("cluster.json"),
                serde_json::to_vec_pretty(results)?,
            )?;
            std::fs::write(out.join("cluster.md"), table::markdown(results))
        })
    };
    let began = Instant::now();
    // Idle JVMs would take processor time from the cases that do not need them.
    for cases in [alone, with_kafka] {
        if let (Some(home), true) = (&args.kafka_home, cases.iter().any(|it| it.needs_kafka())) {
            eprintln!("[{:3} s] warming Kafka up", began.elapsed().as_secs());
            match kafka::start(&bench, home, &cases, args.jvm_warmup) {
                Ok((cluster, note)) => (bench.kafka, results.kafka) = (Some(cluster), Some(note)),
                Err(error) => {
                    results.failures.push(format!("Kafka: {error:#}"));
                    continue;
                }
            }
        }
        for round in 0..rounds {
            for &case in &cases {
                let mut sides = case.sides().to_vec();
                if round % 2 == 1 {
                    sides.reverse();
                }
                for side in sides {
                    let outcome = case.measure(side, &bench);
                    let (seconds, name) = (began.elapsed().as_secs(), case.name());
                    eprintln!("[{seconds:3} s] {name}, {side}: {outcome:.1?}");
                    results.add(name, side, round, outcome);
                    save(&results)?;
                }
            }
        }
    }
    save(&results)?;
    print!("{}", table::markdown(&results));
    ensure!(
        results.failures.is_empty(),
        "{}",
        results.failures.join("\n")
    );
    Ok(())
}
