//! Reads and changes the topic's settings.

use std::time::Duration;

use acklog_protocol::client::Cluster;
use crossbeam::channel::{Receiver, SendError, Sender};

use super::Roster;
use crate::live::TOPIC;
use crate::live::messages::{Change, Input, Settings};

/// A change needs the controller, which may be down.
const CHANGE_TIMEOUT: Duration = Duration::from_secs(5);

const MIN_ISR: &str = "min.insync.replicas";
const UNCLEAN_ELECTION: &str = "unclean.leader.election.enable";
const FLUSH_MESSAGES: &str = "flush.messages";

pub(super) fn read(witness: &mut Cluster) -> Option<Settings> {
    let all = witness.topic_settings(TOPIC).ok()?;
    let value = |name: &str| all.get(name)?.value.as_deref();
    Some(Settings {
        min_isr: value(MIN_ISR)?.parse().ok()?,
        unclean_election: value(UNCLEAN_ELECTION)? == "true",
        sync_before_ack: value(FLUSH_MESSAGES)? == "1" || value("flush.ms") == Some("0"),
    })
}

/// Makes each change in turn, until the view closes.
pub(super) fn run(
    roster: &Roster,
    changes: &Receiver<Change>,
    inputs: &Sender<Input>,
) -> Result<(), SendError<Input>> {
    for change in changes {
        let (name, value) = match change {
            Change::MinIsr(count) => (MIN_ISR, count.to_string()),
            Change::UncleanElection(is_on) => (UNCLEAN_ELECTION, is_on.to_string()),
            Change::SyncBeforeAck(true) => (FLUSH_MESSAGES, 1.to_string()),
            Change::SyncBeforeAck(false) => (FLUSH_MESSAGES, i64::MAX.to_string()),
        };
        let outcome = roster
            .witness(None, CHANGE_TIMEOUT)
            .and_then(|mut witness| {
                let outcome = witness.alter_topic_settings(TOPIC, &[(name, Some(&value))]);
                outcome.map_err(|error| error.to_string())
            });
        if let Err(reason) = outcome {
            inputs.send(Input::NotChanged(reason))?;
        }
    }
    Ok(())
}
