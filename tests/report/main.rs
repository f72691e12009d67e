//! `acklog report` and `acklog compare`, on invented runs and on a stored real one.
//!
//! With `ACKLOG_KEEP_REPORTS=DIR` the reports stay in `DIR`, to be looked at.

mod browser;
#[path = "../common/mod.rs"]
mod common;
mod compare;
mod files;
mod invented;

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Output};

use acklog_loadgen::results::{Run, RunFolder};
use tempfile::TempDir;

fn acklog(command: &str, dirs: &[&Path]) -> Output {
    Command::new(common::ACKLOG)
        .arg(command)
        .args(dirs)
        .output()
        .unwrap()
}

fn text(bytes: &[u8]) -> &str {
    std::str::from_utf8(bytes).unwrap()
}

/// `text` on one line, whichever way it was wrapped.
fn unwrapped(text: &str) -> String {
    text.split_whitespace().collect::<Vec<_>>().join(" ")
}

/// A run's folder.
struct Stored {
    dir: PathBuf,
    _cleanup: TempDir,
}

impl Stored {
    fn new(name: &str, run: &Run) -> Self {
        let cleanup = tempfile::tempdir().unwrap();
        let kept = std::env::var_os("ACKLOG_KEEP_REPORTS").map(PathBuf::from);
        let dir = kept.unwrap_or_else(|| cleanup.path().into()).join(name);
        let setups = run.cells.iter().map(|cell| cell.setup.clone()).collect();
        let mut folder = RunFolder::overwrite(&dir, run.about.clone(), setups).unwrap();
        for (index, cell) in run.cells.iter().enumerate() {
            cell.repeats
                .iter()
                .for_each(|repeat| folder.add(index, repeat.clone()).unwrap());
            cell.skipped
                .iter()
                .for_each(|reason| folder.skip(index, reason).unwrap());
            cell.failures
                .iter()
                .for_each(|reason| folder.fail(index, reason).unwrap());
        }
        Self {
            dir,
            _cleanup: cleanup,
        }
    }

    /// Runs `acklog report`, and returns what it printed.
    fn report(&self) -> String {
        let output = acklog("report", &[&self.dir]);
        assert!(output.status.success(), "{}", text(&output.stderr));
        text(&output.stdout).into()
    }

    fn read(&self, file: &str) -> String {
        fs::read_to_string(self.dir.join(file)).unwrap()
    }

    fn names(&self, subfolder: &str, extension: &str) -> Vec<String> {
        let entries = fs::read_dir(self.dir.join(subfolder)).unwrap();
        let names = entries.map(|entry| entry.unwrap().file_name().into_string().unwrap());
        let mut names: Vec<_> = names.filter(|name| name.ends_with(extension)).collect();
        names.sort();
        names
    }
}
