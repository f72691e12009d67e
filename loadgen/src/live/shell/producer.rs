//! Keeps the load generator running, with a new run for each change of the producer's settings.

use std::collections::VecDeque;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use crossbeam::channel::{Receiver, RecvTimeoutError, SendError, Sender};

use super::brokers::Brokers;
use crate::live::messages::{ACKS_LEVELS, Input, Latency, Producer, RECORDS_PER_SECOND, TOPIC};
use crate::load::{Load, MIN_RECORD_BYTES, Options, RunningAudit, Stage, Workload};
use crate::results::{Acks, Latencies, Rate};

const REPORT_INTERVAL: Duration = Duration::from_millis(100);
/// The live percentiles cover this many periods.
const LATENCY_PERIODS: usize = 6;
const LATENCY_PERIOD: Duration = Duration::from_millis(500);
/// The longest that a run may be. Another follows it.
const FOR_EVER: Duration = Duration::from_secs(30 * 86_400);

type Sent<T> = Result<T, SendError<Input>>;

struct Run {
    load: Load,
    acks: Acks,
    periods: VecDeque<Latencies>,
    period_ends: Instant,
}

/// Runs until the view closes.
pub(super) fn run(
    mut producer: Producer,
    brokers: &Brokers,
    audit: &Mutex<RunningAudit>,
    choices: &Receiver<Producer>,
    inputs: &Sender<Input>,
) -> Sent<()> {
    let audit = || audit.lock().expect("no holder panics");
    let (mut running, mut choice): (Option<Run>, _) = (None, None);
    loop {
        let mut error = None;
        if let Some(run) = &mut running {
            let (progress, failure) = (run.load.progress(), run.load.last_failure());
            error = failure.map(|failure| failure.to_string());
            // A record may have been given up, so the counts no longer say which were acknowledged.
            if failure.is_some_and(|it| !it.is_retriable() || it.is_out_of_sequence()) {
                inputs.send(Input::ProducerWaits(error.take().unwrap_or_default()))?;
                running = None;
            } else {
                let promised = if run.acks == Acks::Zero {
                    progress.sent
                } else {
                    progress.acked
                };
                audit().produced(promised, progress.failed);
                run.report_latency(inputs)?;
                running.take_if(|_| choice.is_some() || progress.stage == Stage::Sent);
            }
        }
        let counts = ACKS_LEVELS.map(|acks| audit().counts(acks));
        inputs.send(Input::Counts(counts.into(), error))?;
        producer = choice.take().unwrap_or(producer);
        if running.is_none() {
            let stamp = fastrand::u32(1..);
            audit().start_run(stamp, producer.acks);
            match Run::start(producer, stamp, brokers.reachable()) {
                Ok(run) => running = Some(run),
                Err(reason) => inputs.send(Input::ProducerWaits(reason))?,
            }
        }
        match choices.recv_timeout(REPORT_INTERVAL) {
            Ok(first) => choice = choices.try_iter().last().or(Some(first)),
            Err(RecvTimeoutError::Timeout) => {}
            Err(RecvTimeoutError::Disconnected) => return Ok(()),
        }
    }
}

impl Run {
    fn start(producer: Producer, stamp: u32, bootstrap: Vec<String>) -> Result<Self, String> {
        if bootstrap.is_empty() {
            return Err("no broker to connect to".into());
        }
        let options = Options {
            bootstrap,
            topics: vec![TOPIC.to_owned()],
            timeline_step: Some(FOR_EVER),
            stamp: Some(stamp),
            ..Options::default()
        };
        // One request at a time, retried until it is acknowledged: the audit depends on that order.
        let workload = Workload {
            acks: producer.acks,
            idempotence: producer.idempotence,
            rate: Rate::Fixed(RECORDS_PER_SECOND),
            warmup: Duration::ZERO,
            duration: FOR_EVER,
            record_bytes: MIN_RECORD_BYTES,
            consumers: 0,
            in_flight: 1,
            retry_backoff: Duration::from_millis(100),
            delivery_timeout: FOR_EVER,
            grace: Duration::ZERO,
            give_up_after: Duration::ZERO,
            ..Workload::default()
        };
        Ok(Self {
            load: Load::start(&options, &workload).map_err(|error| error.to_string())?,
            acks: producer.acks,
            periods: VecDeque::new(),
            period_ends: Instant::now() + LATENCY_PERIOD,
        })
    }

    fn report_latency(&mut self, inputs: &Sender<Input>) -> Sent<()> {
        if Instant::now() < self.period_ends {
            return Ok(());
        }
        self.period_ends = Instant::now() + LATENCY_PERIOD;
        self.periods.truncate(LATENCY_PERIODS - 1);
        self.periods.push_front(self.load.take_ack_latencies());
        let mut recent = Latencies::default();
        self.periods.iter().for_each(|period| recent.merge(period));
        let latency = (!recent.is_empty()).then(|| Latency {
            p50: recent.quantile_us(0.5),
            p99: recent.quantile_us(0.99),
        });
        inputs.send(Input::Latency(self.acks, latency))
    }
}
