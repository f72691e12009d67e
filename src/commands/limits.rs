//! The flags that make `acklog lab` and `acklog load` fail on a p99 or a loss.

use std::process::ExitCode;

use acklog_loadgen::results::{Limits, Run};

/// The exit status of a gate that has too little data to pass or to fail.
pub const TOO_LITTLE_DATA: u8 = 3;

#[derive(clap::Args)]
#[group(id = "limits")]
#[command(next_help_heading = "Limits (exit status 1 if broken, 3 if not measured)")]
pub struct Args {
    /// Fail if the p99 of a cell without a fault is over this, such as 20ms
    #[arg(long, value_name = "DURATION")]
    max_p99: Option<humantime::Duration>,

    /// Fail if a cell loses more records than this
    #[arg(long, value_name = "RECORDS")]
    max_lost: Option<u64>,
}

impl Args {
    /// Names each breach on standard error.
    pub fn judge(&self, run: &Run) -> ExitCode {
        let limits = Limits {
            p99: self.max_p99.map(Into::into),
            lost: self.max_lost,
        };
        let breaches = limits.check(run);
        for breach in &breaches.broken {
            eprintln!("limit broken: {breach}");
        }
        for gap in &breaches.unmeasured {
            eprintln!("limit not checked: {gap}");
        }
        match (&breaches.broken[..], &breaches.unmeasured[..]) {
            ([], []) => ExitCode::SUCCESS,
            ([], _) => ExitCode::from(TOO_LITTLE_DATA),
            _ => ExitCode::FAILURE,
        }
    }
}
