//! `acklog compare`.

use std::path::PathBuf;
use std::process::ExitCode;

use acklog_loadgen::report::{self, Change};
use acklog_loadgen::results::RunFolder;

use super::limits::TOO_LITTLE_DATA;

const WORSE: u8 = 1;
/// Not the usual 1, so that a script can tell a regression from a mistake.
const CANNOT_COMPARE: u8 = 2;

#[derive(clap::Args)]
#[command(
    after_help = "Exit status: 0 better or no clear difference, 1 worse, 2 cannot compare, 3 too little data."
)]
pub struct Args {
    /// The folder of the run to compare against
    baseline: PathBuf,

    /// The folder of the run to judge
    candidate: PathBuf,

    /// Ignore differences in median latency and throughput up to this size (in p99, four times it)
    #[arg(long, value_name = "PERCENT", default_value_t = 25)]
    tolerance: u16,

    /// Print the comparison as JSON
    #[arg(long)]
    json: bool,

    /// Print the comparison as Markdown, for a pull request
    #[arg(long, conflicts_with = "json")]
    markdown: bool,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    Ok(match compare(&args) {
        Ok(Change::Worse) => ExitCode::from(WORSE),
        Ok(Change::TooLittleData) => ExitCode::from(TOO_LITTLE_DATA),
        Ok(Change::Better | Change::NoClearDifference) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::from(CANNOT_COMPARE)
        }
    })
}

fn compare(args: &Args) -> anyhow::Result<Change> {
    let (baseline, candidate) = (
        RunFolder::read(&args.baseline)?,
        RunFolder::read(&args.candidate)?,
    );
    let comparison = report::compare(&baseline, &candidate, f64::from(args.tolerance) / 100.0)?;
    super::report::print(&match (args.json, args.markdown) {
        (true, _) => comparison.json(),
        (_, true) => comparison.markdown(),
        _ => comparison.to_string(),
    })?;
    Ok(comparison.change)
}
