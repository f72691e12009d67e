//! The load generator against real broker processes.

mod command;
#[path = "../common/mod.rs"]
mod common;
mod faults;

use std::process::{Command, Output};
use std::time::Duration;

use acklog_loadgen::cluster::{Cluster, ClusterSpec, Target};
use serde_json::Value;

use common::{ACKLOG, WAIT_LIMIT, wait_for};

/// A busy test machine must not get a broker fenced.
fn cluster(brokers: usize) -> Cluster {
    let spec = ClusterSpec::new(Target::acklog(ACKLOG)).brokers(brokers);
    Cluster::launch(spec.set("broker.session.timeout.ms", 30_000)).unwrap()
}

fn load(bootstrap: &str, args: &str) -> Command {
    let mut command = Command::new(ACKLOG);
    command.args(["load", "--bootstrap-server", bootstrap]);
    command.args(args.split_whitespace());
    command
}

fn stderr(output: &Output) -> String {
    String::from_utf8_lossy(&output.stderr).into()
}

/// The cell that a successful run printed.
fn cell(output: &Output) -> Value {
    assert!(output.status.success(), "{}", stderr(output));
    serde_json::from_slice(&output.stdout).unwrap()
}
