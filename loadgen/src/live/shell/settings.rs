//! Reads and changes the topic's settings.

use std::time::Duration;

use acklog_protocol::client::Cluster;
use crossbeam::channel::{Receiver, RecvTimeoutError, SendError, Sender};

use super::brokers::{Brokers, connect};
use crate::live::messages::{Change, Input, Settings, TOPIC};

/// A change needs the controller, which may be down.
const CHANGE_TIMEOUT: Duration = Duration::from_secs(5);
/// Other clients may change the settings too.
const READ_INTERVAL: Duration = Duration::from_millis(300);
const READ_TIMEOUT: Duration = Duration::from_secs(1);

const MIN_ISR: &str = "min.insync.replicas";
const UNCLEAN_ELECTION: &str = "unclean.leader.election.enable";
const FLUSH_MESSAGES: &str = "flush.messages";
const COMMIT_RULE: &str = "commit.rule";

/// Runs until the view closes.
pub(super) fn run(
    brokers: &Brokers,
    changes: &Receiver<Change>,
    inputs: &Sender<Input>,
) -> Result<(), SendError<Input>> {
    loop {
        let cluster = connect(&brokers.reachable().join(","), READ_TIMEOUT);
        if let Some(settings) = cluster.ok().and_then(read) {
            inputs.send(Input::Settings(settings))?;
        }
        match changes
            .recv_timeout(READ_INTERVAL)
            .map(|change| alter(brokers, change))
        {
            Ok(Err(reason)) => inputs.send(Input::NotChanged(reason))?,
            Ok(Ok(())) | Err(RecvTimeoutError::Timeout) => {}
            Err(RecvTimeoutError::Disconnected) => return Ok(()),
        }
    }
}

fn read(mut cluster: Cluster) -> Option<Settings> {
    let all = cluster.topic_settings(TOPIC).ok()?;
    let value = |name: &str| all.get(name)?.value.as_deref();
    Some(Settings {
        min_isr: value(MIN_ISR)?.parse().ok()?,
        unclean_election: value(UNCLEAN_ELECTION)? == "true",
        sync_before_ack: value(FLUSH_MESSAGES)? == "1" || value("flush.ms") == Some("0"),
        commits_at_min_isr: value(COMMIT_RULE) == Some("min-isr"),
    })
}

fn alter(brokers: &Brokers, change: Change) -> Result<(), String> {
    let (name, value) = match change {
        Change::MinIsr(count) => (MIN_ISR, count.to_string()),
        Change::UncleanElection(is_on) => (UNCLEAN_ELECTION, is_on.to_string()),
        Change::SyncBeforeAck(true) => (FLUSH_MESSAGES, 1.to_string()),
        Change::SyncBeforeAck(false) => (FLUSH_MESSAGES, i64::MAX.to_string()),
        Change::CommitAtMinIsr(true) => (COMMIT_RULE, "min-isr".into()),
        Change::CommitAtMinIsr(false) => (COMMIT_RULE, "isr".into()),
    };
    let addresses = brokers.reachable();
    if addresses.is_empty() {
        return Err("no broker is in touch with the controller".into());
    }
    connect(&addresses.join(","), CHANGE_TIMEOUT)
        .and_then(|mut cluster| cluster.alter_topic_settings(TOPIC, &[(name, Some(&value))]))
        .map_err(|error| error.to_string())
}
