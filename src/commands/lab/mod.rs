//! `acklog lab`.

mod args;
mod progress;
mod topic_settings;

use std::collections::BTreeMap;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::{Duration, SystemTime};

use acklog_loadgen::lab::{self, Destination, Environment, Estimate, Lab};
use acklog_loadgen::report;
use acklog_loadgen::results::{RunFolder, Setup};
use anyhow::{Context, bail, ensure};
use indicatif::HumanBytes;

pub use args::Args;

/// What a shell reports for a command that Ctrl-C ended.
const INTERRUPTED: u8 = 130;

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let interrupt = super::cluster::interrupt_flag()?;
    if args.agent {
        lab::serve_as_agent(&interrupt)?;
        return Ok(ExitCode::SUCCESS);
    }
    let destination = destination(&args)?;
    let saved = match &destination {
        Destination::Resume(dir) if !args.names_cells() => Some(lab::saved_plan(dir)?),
        _ => None,
    };
    let is_saved = saved.is_some();
    let mut plan = args.plan(saved)?;
    let mut file = super::connect::config_file(args.command_config.as_deref())?;
    if !is_saved {
        if args.bootstrap_server.is_none() && file.security != Default::default() {
            (file.others).push(("security.protocol".into(), String::new()));
        }
        let unused = (file.bootstrap.take()).map(|list| ("bootstrap.servers".into(), list));
        file.others.extend(unused);
        plan.default_to(super::connect::client_settings(&file)?);
    }
    let environment = Environment {
        acklog: std::env::current_exe().context("cannot find this binary")?,
        kafka_home: args.kafka_home.clone(),
        bootstrap: args.bootstrap_server.clone(),
        security: file.security,
        command_config: args.command_config.clone(),
        data_dir: args.dir.clone(),
        ssh_config: args.ssh_config.clone(),
        interrupt,
    };
    let mut lab = Lab::prepare(plan, environment)?;
    lab.cells()
        .try_for_each(|(setup, _)| topic_settings::check(&setup))?;
    if args.dry_run {
        print(&(list_cells(&lab) + &overview(&lab)));
        if let Err(obstacle) = lab.check_machine() {
            eprintln!("warning: this would not run here: {obstacle}");
        }
        return Ok(ExitCode::SUCCESS);
    }
    let dir = destination.dir();
    if matches!(destination, Destination::New(_)) && RunFolder::holds_run(dir) {
        bail!(
            "{} already holds a run; choose another --out, go on with it with --resume, or replace it with --overwrite",
            dir.display()
        );
    }
    // What can be found out without the hosts comes first.
    lab.check_machine()?;
    if lab.hosts().next().is_some() {
        eprintln!(
            "Connecting to {}.",
            counted(lab.hosts().count() as u32, "host")
        );
        match lab.connect() {
            Err(lab::Error::Interrupted) => return Ok(ExitCode::from(INTERRUPTED)),
            outcome => outcome?,
        }
        lab.check_machine()?;
    }
    eprint!("{}", overview(&lab));
    if cfg!(debug_assertions) {
        eprintln!(
            "warning: this is a debug build, whose speed means nothing; build with --release"
        );
    }

    let mut display = progress::Display::new();
    let outcome = lab.run(&destination, move |progress| display.show(progress))?;
    let table = report::terminal(&outcome.run);
    print(&format!(
        "{}\n\nReport: {}\n",
        table.trim_end(),
        dir.join("report.html").display()
    ));
    let resume = match lab.hosts().next() {
        None => format!("acklog lab --resume {}", quoted(dir)),
        Some(_) => format!("add --resume {} to the same plan and flags", quoted(dir)),
    };
    if outcome.interrupted {
        eprintln!("Interrupted. To go on: {resume}");
        return Ok(ExitCode::from(INTERRUPTED));
    }
    ensure!(
        outcome.failures == 0,
        "{} of the measurements failed; to try them again: {resume}",
        outcome.failures
    );
    Ok(args.limits.judge(&outcome.run))
}

fn destination(args: &Args) -> anyhow::Result<Destination> {
    Ok(match (args.resume.clone(), args.out.clone()) {
        (Some(Some(dir)), Some(out)) if dir != out => {
            bail!("--resume and --out name different folders")
        }
        (Some(Some(dir)), _) | (Some(None), Some(dir)) => Destination::Resume(dir),
        (Some(None), None) => bail!("say which run to go on with: --resume DIR"),
        (None, Some(dir)) if args.overwrite => Destination::Overwrite(dir),
        (None, Some(dir)) => Destination::New(dir),
        (None, None) => Destination::New(unused_folder()),
    })
}

fn unused_folder() -> PathBuf {
    let now = humantime::format_rfc3339_seconds(SystemTime::now()).to_string();
    let first = format!("acklog-runs/{}", now.replace(':', ""));
    let later = (2..).map(|number| format!("{first}-{number}"));
    let mut names = [first.clone()].into_iter().chain(later).map(PathBuf::from);
    names
        .find(|path| !path.exists())
        .expect("the numbers never end")
}

/// A line for each cell, with every figure of its load that is not the same in all of them.
fn list_cells(lab: &Lab) -> String {
    let details: Vec<_> = lab.cells().map(|(setup, _)| details(&setup)).collect();
    let varies: Vec<_> = (0..details[0].len())
        .map(|column| details.iter().any(|row| row[column] != details[0][column]))
        .collect();
    let select = |row: &[String], varying: bool| {
        let columns = row
            .iter()
            .zip(&varies)
            .filter(|(_, varies)| **varies == varying);
        columns
            .map(|(text, _)| format!(", {text}"))
            .collect::<String>()
    };
    let lines = (1..)
        .zip(lab.cells())
        .zip(&details)
        .map(|((number, (setup, skipped)), row)| {
            let skipped = skipped
                .map(|reason| format!(" (skipped: {reason})"))
                .unwrap_or_default();
            format!(
                "{number:>4}  {}{}{skipped}\n",
                setup.label(),
                select(row, true)
            )
        });
    let common = format!(
        "All have{}.\n",
        select(&details[0], false).trim_start_matches(',')
    );
    lines.chain([common]).collect()
}

fn details(setup: &Setup) -> [String; 15] {
    let load = &setup.workload;
    let time = |micros| humantime::format_duration(Duration::from_micros(micros));
    [
        format!("replication factor {}", setup.replication_factor),
        format!("{} B records", load.record_bytes),
        format!("{}% random", load.random_percent),
        format!("keys {}", load.keys),
        format!("compression {}", load.codec),
        format!("{} arrivals", load.arrivals),
        counted(load.topics * load.partitions, "partition"),
        counted(load.producers, "producer"),
        counted(load.consumers, "consumer"),
        format!("{} B batches", load.batch_bytes),
        format!("linger {}", time(load.linger_us)),
        format!("{} in flight", load.in_flight),
        format!("{} B backlog", load.backlog_bytes),
        format!("warm-up {}", time(load.warmup_ms * 1000)),
        format!("duration {}", time(load.duration_ms * 1000)),
    ]
}

fn overview(lab: &Lab) -> String {
    let estimate = lab.estimate();
    let seconds = estimate.time.as_secs().max(1);
    let rounded = if seconds < 120 {
        seconds
    } else {
        (seconds + 30) / 60 * 60
    };
    let mut text = format!(
        "{}, up to {}: about {}",
        counted(lab.cells().count() as u32, "cell"),
        counted(lab.expansion().most_repeats(), "repeat"),
        humantime::format_duration(Duration::from_secs(rounded)),
    );
    if estimate.disk_bytes > 0 {
        let disk = HumanBytes(estimate.disk_bytes);
        text += &format!(", and at most about {disk} of disk");
    }
    text += ".\n";
    text += &external_writes(&estimate).unwrap_or_default();
    for (host, duty) in lab.hosts() {
        text += &format!("On {host}: {duty}.\n");
    }
    for note in &lab.plan().notes {
        text += &format!("Note: {note}\n");
    }
    for (reason, count) in &lab.expansion().left_out {
        text += &format!(
            "Left out {}: {reason}.\n",
            counted(*count as u32, "combination")
        );
    }
    let mut skipped = BTreeMap::new();
    for reason in lab.cells().filter_map(|(_, reason)| reason) {
        *skipped.entry(reason).or_default() += 1;
    }
    for (reason, count) in skipped {
        text += &format!("Skipping {}: {reason}.\n", counted(count, "cell"));
    }
    text
}

fn external_writes(estimate: &Estimate) -> Option<String> {
    let (bytes, unpaced) = (
        estimate.external_bytes,
        estimate.external_unpaced.as_secs_f64(),
    );
    let amounts = [
        (bytes > 0).then(|| {
            format!(
                "about {} at fixed rates, replicas included",
                HumanBytes(bytes)
            )
        }),
        (unpaced > 0.0).then(|| format!("as much as it takes for {unpaced:.1} s in all")),
    ];
    let amounts = amounts
        .into_iter()
        .flatten()
        .reduce(|a, b| format!("{a}, and {b}"))?;
    Some(format!(
        "It writes to your cluster: {amounts}. It sets no retention there, and deletes each \
         measurement's topics when that ends.\n"
    ))
}

fn counted(count: u32, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// As a word for a shell.
fn quoted(path: &Path) -> String {
    let text = path.to_string_lossy();
    if text
        .chars()
        .all(|c| c.is_ascii_alphanumeric() || "-_./".contains(c))
    {
        return text.into_owned();
    }
    format!("'{}'", text.replace('\'', "'\\''"))
}

/// The results are on disk, so a reader that has gone, as `head` does, is no error.
fn print(text: &str) {
    let _ = std::io::stdout().write_all(text.as_bytes());
}
