//! `acklog report`.

use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use acklog_loadgen::report;
use acklog_loadgen::results::RunFolder;

#[derive(clap::Args)]
pub struct Args {
    /// A run's folder, finished or not
    dir: PathBuf,

    /// Write the report here instead of into the run's folder
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,

    /// Write only what is worth keeping here: the plan, compressed raw data, Markdown and its charts
    #[arg(long, value_name = "DIR", conflicts_with = "out")]
    publish: Option<PathBuf>,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    if let Some(out) = &args.publish {
        report::publish(&args.dir, out)?;
        print(&format!("Report: {}\n", out.join("report.md").display()))?;
        return Ok(ExitCode::SUCCESS);
    }
    let run = RunFolder::read(&args.dir)?;
    let out = args.out.as_ref().unwrap_or(&args.dir);
    let elsewhere = out.canonicalize().ok() != args.dir.canonicalize().ok();
    if elsewhere && RunFolder::read(out).is_ok() {
        anyhow::bail!("{} holds another run: choose another folder", out.display());
    }
    report::write(out, &run)?;
    print(&format!(
        "{}\nReport: {}\n",
        report::terminal(&run),
        out.join("report.html").display()
    ))?;
    Ok(ExitCode::SUCCESS)
}

/// A reader that stops early, as `head` does, is no error.
pub(super) fn print(text: &str) -> io::Result<()> {
    match io::stdout().write_all(text.as_bytes()) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        outcome => outcome,
    }
}
