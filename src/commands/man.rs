//! `acklog man`.

use std::fs;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Context;

#[derive(clap::Args)]
pub struct Args {
    /// Gets acklog.1 and a page for each subcommand. It is made if it is missing
    dir: PathBuf,
}

pub fn run(args: Args, command: clap::Command) -> anyhow::Result<ExitCode> {
    fs::create_dir_all(&args.dir)
        .and_then(|()| clap_mangen::generate_to(command, &args.dir))
        .with_context(|| format!("cannot write the manual pages to {}", args.dir.display()))?;
    Ok(ExitCode::SUCCESS)
}
