//! `acklog lab`, and `acklog advise`, which runs the lab too.

pub mod advise;
mod args;
mod execute;
mod overview;
mod place;
mod progress;
mod topic_settings;

use std::path::Path;
use std::process::ExitCode;

use acklog_loadgen::lab::{self, Destination, Environment, Lab};
use acklog_loadgen::report;
use anyhow::{bail, ensure};

pub use args::Args;
use execute::{INTERRUPTED, execute, print};
use overview::{list_cells, overview};

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let environment = args.place.environment()?;
    if args.agent {
        lab::serve_as_agent(&environment.interrupt)?;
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
        bootstrap: args.bootstrap_server.clone(),
        security: file.security,
        command_config: args.command_config.clone(),
        ssh_config: args.ssh_config.clone(),
        ..environment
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
    let Some(outcome) = execute(&mut lab, &destination)? else {
        return Ok(ExitCode::from(INTERRUPTED));
    };
    let dir = destination.dir();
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
    Ok(match (args.resume.clone(), args.place.out.clone()) {
        (Some(Some(dir)), Some(out)) if dir != out => {
            bail!("--resume and --out name different folders")
        }
        (Some(Some(dir)), _) | (Some(None), Some(dir)) => Destination::Resume(dir),
        (Some(None), None) => bail!("say which run to go on with: --resume DIR"),
        (None, _) => args.place.destination(),
    })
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
