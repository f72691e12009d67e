use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Output, Stdio};

use serde_json::Value;
use tempfile::TempDir;

pub use crate::common::{ACKLOG, WAIT_LIMIT, has, wait_for};

/// A folder on a real disk, in which the commands of one test run.
pub struct Sandbox(TempDir);

impl Sandbox {
    pub fn new() -> Self {
        Self(tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap())
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn command(&self, words: &str) -> Command {
        let mut command = Command::new(ACKLOG);
        command
            .current_dir(self.0.path())
            .args(words.split_whitespace());
        command
    }

    /// Gives standard output.
    pub fn succeed(&self, words: &str) -> String {
        let Output {
            status,
            stdout,
            stderr,
        } = self.command(words).output().unwrap();
        assert!(
            status.success(),
            "`{words}` failed:\n{}",
            String::from_utf8_lossy(&stderr)
        );
        String::from_utf8(stdout).unwrap()
    }

    /// Gives standard error.
    pub fn fail(&self, words: &str) -> String {
        let Output { status, stderr, .. } = self.command(words).output().unwrap();
        assert!(!status.success(), "`{words}` succeeded");
        String::from_utf8(stderr).unwrap()
    }

    /// Its standard output goes to the file `stdout`.
    pub fn spawn(&self, words: &str) -> Background {
        let stdout = fs::File::create(self.path("stdout")).unwrap();
        Background(
            self.command(words)
                .stdout(stdout)
                .stderr(Stdio::null())
                .spawn()
                .unwrap(),
        )
    }

    /// Runs a plan into the folder `run`, and gives its cells.
    pub fn lab(&self, plan: &str) -> Vec<Value> {
        fs::write(self.path("plan.toml"), plan).unwrap();
        self.succeed("lab plan.toml --dir data --out run");
        self.cells("run")
    }

    pub fn cells(&self, run: &str) -> Vec<Value> {
        let results: Value =
            serde_json::from_slice(&fs::read(self.path(run).join("results.json")).unwrap())
                .unwrap();
        results["cells"].as_array().unwrap().clone()
    }

    /// How many live processes have this folder on their command line, as the nodes do.
    pub fn nodes_running(&self) -> usize {
        let folder = self.0.path().canonicalize().unwrap();
        let names_it = |process: &fs::DirEntry| {
            let words = fs::read(process.path().join("cmdline")).unwrap_or_default();
            String::from_utf8_lossy(&words).contains(folder.to_str().unwrap())
        };
        fs::read_dir("/proc")
            .unwrap()
            .flatten()
            .filter(names_it)
            .count()
    }
}

pub struct Background(pub Child);

impl Background {
    /// As Ctrl-C does. Gives the exit code.
    pub fn interrupt(&mut self) -> Option<i32> {
        use rustix::process::{Pid, Signal, kill_process};
        kill_process(Pid::from_child(&self.0), Signal::INT).unwrap();
        wait_for("the command to end", || {
            self.0.try_wait().unwrap().is_some()
        });
        self.0.wait().unwrap().code()
    }
}

impl Drop for Background {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

pub fn audit(cell: &Value, count: &str) -> u64 {
    cell["audit"][count]
        .as_u64()
        .unwrap_or_else(|| panic!("no audit.{count} in {cell:#}"))
}

pub fn entries(dir: &Path) -> usize {
    fs::read_dir(dir).map_or(0, Iterator::count)
}
