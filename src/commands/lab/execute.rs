//! Running a lab in a terminal.

use std::io::Write;

use acklog_loadgen::lab::{self, Destination, Lab, Outcome};
use acklog_loadgen::results::RunFolder;
use anyhow::bail;

use super::overview::{counted, overview};
use super::progress::Display;

/// What a shell reports for a command that Ctrl-C ended.
pub const INTERRUPTED: u8 = 130;

/// Gives nothing if it was interrupted before the run began.
pub fn execute(lab: &mut Lab, destination: &Destination) -> anyhow::Result<Option<Outcome>> {
    let dir = destination.dir();
    if matches!(destination, Destination::New(_)) && RunFolder::holds_run(dir) {
        bail!(
            "{} already holds a run; choose another --out, go on with it with `acklog lab --resume`, or replace it with --overwrite",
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
            Err(lab::Error::Interrupted) => return Ok(None),
            outcome => outcome?,
        }
        lab.check_machine()?;
    }
    eprint!("{}", overview(lab));
    if cfg!(debug_assertions) {
        eprintln!(
            "warning: this is a debug build, whose speed means nothing; build with --release"
        );
    }

    let mut display = Display::new();
    Ok(Some(lab.run(destination, move |progress| {
        display.show(progress)
    })?))
}

/// The results are on disk, so a reader that has gone, as `head` does, is no error.
pub fn print(text: &str) {
    let _ = std::io::stdout().write_all(text.as_bytes());
}
