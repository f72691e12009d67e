//! One load, run by generators on several hosts that start and stop together.

use std::sync::Arc;
use std::thread::sleep;
use std::time::{Duration, Instant, SystemTime};

use serde::de::DeserializeOwned;

use super::clock::Reading;
use super::link::{CallError, Link};
use super::shares;
use super::wire::{LoadCounts, LoadRequest, LoadSpec, Request};
use crate::lab::error::Error;
use crate::load::PartialMeasurement;
use crate::results::{Acks, Repeat};

const POLL_INTERVAL: Duration = Duration::from_millis(20);
/// With some round trips to each host, it is how far ahead a start or a stop is announced.
const NOTICE: Duration = Duration::from_millis(50);
const ROUND_TRIPS_OF_NOTICE: u32 = 4;

/// Fails if the wait is to be given up.
pub(in crate::lab) type InterruptCheck<'a> = &'a dyn Fn() -> Result<(), Error>;

/// Dropping it abandons the load.
pub(in crate::lab) struct SharedLoad {
    parts: Vec<Part>,
    acks: Acks,
    start: Instant,
    warmup: Duration,
    notes: Vec<String>,
}

struct Part {
    generator: Generator,
    topics: Vec<String>,
    clock: Reading,
    /// How long after the others it started, because the order came too late.
    late: Duration,
}

struct Generator(Arc<Link>);

impl SharedLoad {
    pub(super) fn start(
        links: &[Arc<Link>],
        whole: &LoadSpec,
        check_interrupt: InterruptCheck,
    ) -> Result<Self, Error> {
        let orders = shares::divide(whole, links.len());
        let notes = shares::notes(&orders, links.len());
        let mut connecting = Vec::new();
        for (link, order) in links.iter().zip(orders) {
            let (generator, topics) = (Generator(link.clone()), order.topics.clone());
            generator.ask::<()>(LoadRequest::Connect(Box::new(order)))?;
            connecting.push((generator, topics));
        }
        let mut parts = Vec::new();
        for (generator, _) in &connecting {
            poll(check_interrupt, || {
                Ok(generator
                    .ask::<bool>(LoadRequest::IsConnected)?
                    .then_some(()))
            })?;
        }
        for (generator, topics) in connecting {
            parts.push(Part {
                clock: Reading::take(&generator.0)?,
                late: Duration::ZERO,
                generator,
                topics,
            });
        }
        let start = soon(&parts);
        for part in &mut parts {
            let wanted = part.clock.on_host(start);
            let begins: Duration = part.generator.ask(LoadRequest::Begin(wanted))?;
            part.late = begins.saturating_sub(wanted);
        }
        Ok(Self {
            parts,
            acks: whole.workload.acks,
            start,
            warmup: whole.workload.warmup,
            notes,
        })
    }

    pub fn window_opens(&self) -> Instant {
        self.start + self.warmup
    }

    pub fn counts(&self) -> Result<LoadCounts, Error> {
        self.parts
            .iter()
            .try_fold(LoadCounts::default(), |all, part| {
                let one: LoadCounts = part.generator.ask(LoadRequest::LoadCounts)?;
                Ok(LoadCounts {
                    sent: all.sent + one.sent,
                    acked: all.acked + one.acked,
                    is_sending: all.is_sending || one.is_sending,
                })
            })
    }

    /// Returns when the window closes, which it does on every host at the same point of its run.
    pub fn stop(&self) -> Result<(), Error> {
        let end = soon(&self.parts);
        for part in &self.parts {
            part.generator
                .ask::<()>(LoadRequest::Stop(end - self.start))?;
        }
        sleep(end.saturating_duration_since(Instant::now()));
        Ok(())
    }

    /// Every generator must have sent its last record.
    pub fn finish(
        self,
        after_faults: bool,
        check_interrupt: InterruptCheck,
    ) -> Result<Repeat, Error> {
        let mut clock_error = Duration::ZERO;
        for part in &self.parts {
            let error = part.clock.error_until(&Reading::take(&part.generator.0)?);
            clock_error = clock_error.max(error + part.late);
        }
        for part in &self.parts {
            part.generator
                .ask::<()>(LoadRequest::Finish { after_faults })?;
        }
        let mut by_topic = Vec::new();
        for sharers in self.parts.chunk_by(|a, b| a.topics == b.topics) {
            let collect =
                |part: &Part| poll(check_interrupt, || part.generator.ask(LoadRequest::Collect));
            let shares: Vec<PartialMeasurement> =
                sharers.iter().map(collect).collect::<Result<_, _>>()?;
            by_topic.extend(shares.into_iter().reduce(|all, one| all.merge(one, true)));
        }
        let all = by_topic
            .into_iter()
            .reduce(|all, one| all.merge(one, false));
        let mut load = all
            .expect("a load has a generator")
            .into_measurement(self.acks);
        // The hosts' wall clocks may be anything.
        let since_1970 = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        let opened = since_1970.saturating_sub(self.window_opens().elapsed());
        load.started_unix_ms = opened.as_millis() as u64;
        Ok(Repeat {
            clock_error_us: Some((clock_error.as_secs_f64() * 1e6).ceil()),
            notes: self.notes,
            ..load.into()
        })
    }
}

impl Generator {
    fn ask<T: DeserializeOwned>(&self, request: LoadRequest) -> Result<T, CallError> {
        self.0.call(Request::Load(request))
    }
}

impl Drop for Generator {
    fn drop(&mut self) {
        // An agent that cannot be reached ends its load by itself.
        let _ = self.ask::<()>(LoadRequest::Abandon);
    }
}

/// A moment that an order to every host will precede.
fn soon(parts: &[Part]) -> Instant {
    let round_trips: Duration = parts.iter().map(|part| part.clock.round_trip).sum();
    Instant::now() + NOTICE + ROUND_TRIPS_OF_NOTICE * round_trips
}

/// A generator's own timeouts bound the wait.
fn poll<T>(
    check_interrupt: InterruptCheck,
    ask: impl Fn() -> Result<Option<T>, CallError>,
) -> Result<T, Error> {
    loop {
        if let Some(answer) = ask()? {
            return Ok(answer);
        }
        check_interrupt()?;
        sleep(POLL_INTERVAL);
    }
}
