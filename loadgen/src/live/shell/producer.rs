//! Keeps the load generator running, with a new run for each change of acks.

use std::time::Duration;

use crossbeam::channel::{Receiver, RecvTimeoutError, SendError, Sender};

use super::Roster;
use crate::live::messages::{Input, RunId};
use crate::live::model::FIRST_ACKS;
use crate::live::{RECORDS_PER_SECOND, TOPIC};
use crate::load::{Load, MIN_RECORD_BYTES, Options, Stage, Workload};
use crate::results::{Acks, Rate};

const REPORT_INTERVAL: Duration = Duration::from_millis(100);
/// The longest that a run may be. Another follows it.
const FOR_EVER: Duration = Duration::from_secs(30 * 86_400);

/// Runs until the view closes.
pub(super) fn run(
    roster: &Roster,
    choices: &Receiver<Acks>,
    inputs: &Sender<Input>,
) -> Result<(), SendError<Input>> {
    let (mut acks, mut running) = (FIRST_ACKS, None);
    loop {
        running = match running {
            None => start(roster, acks, inputs)?,
            Some(load) => report(load, acks, inputs)?,
        };
        match choices.recv_timeout(REPORT_INTERVAL) {
            Ok(choice) => {
                if let Some(load) = running.take() {
                    report(load, acks, inputs)?;
                }
                acks = choices.try_iter().last().unwrap_or(choice);
            }
            Err(RecvTimeoutError::Timeout) => {}
            Err(RecvTimeoutError::Disconnected) => return Ok(()),
        }
    }
}

fn start(
    roster: &Roster,
    acks: Acks,
    inputs: &Sender<Input>,
) -> Result<Option<Load>, SendError<Input>> {
    let id = fastrand::u32(1..);
    let options = Options {
        bootstrap: roster.witnesses(None),
        topics: vec![TOPIC.to_owned()],
        timeline_step: Some(FOR_EVER),
        stamp: Some(id),
        ..Options::default()
    };
    // Said first, or the audit could meet the run's records and take them for a stranger's.
    inputs.send(Input::RunStarted(RunId(id), acks))?;
    let reason = match options.bootstrap.is_empty() {
        true => "no broker to connect to".to_owned(),
        false => match Load::start(&options, &workload(acks)) {
            Ok(load) => return Ok(Some(load)),
            Err(error) => error.to_string(),
        },
    };
    inputs.send(Input::ProducerWaits(reason)).map(|()| None)
}

/// Gives the run back if it can go on.
fn report(
    load: Load,
    acks: Acks,
    inputs: &Sender<Input>,
) -> Result<Option<Load>, SendError<Input>> {
    let (progress, failure) = (load.progress(), load.last_failure());
    if let Some(failure) = failure.filter(|failure| !failure.is_retriable()) {
        // A record was given up, so the counts no longer say which ones were acknowledged.
        inputs.send(Input::ProducerWaits(failure.to_string()))?;
        return Ok(None);
    }
    inputs.send(Input::Produced {
        promised: match acks {
            Acks::Zero => progress.sent,
            Acks::One | Acks::All => progress.acked,
        },
        failed: progress.failed,
        last_error: failure.map(|failure| failure.to_string()),
    })?;
    Ok((progress.stage != Stage::Sent).then_some(load))
}

/// One record at a time, retried until it is acknowledged: the audit depends on that order.
fn workload(acks: Acks) -> Workload {
    Workload {
        acks,
        rate: Rate::Fixed(RECORDS_PER_SECOND),
        warmup: Duration::ZERO,
        duration: FOR_EVER,
        record_bytes: MIN_RECORD_BYTES,
        consumers: 0,
        batch_bytes: 0,
        in_flight: 1,
        retry_backoff: Duration::from_millis(100),
        delivery_timeout: FOR_EVER,
        grace: Duration::ZERO,
        give_up_after: Duration::ZERO,
        ..Workload::default()
    }
}
