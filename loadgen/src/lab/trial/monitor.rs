//! Waiting during a trial, while the cluster is watched and metered.

use std::time::{Duration, Instant};

use super::meter::Meter;
use super::watch::{View, Watch};
use crate::cluster::Cluster;
use crate::lab::context::Lab;
use crate::lab::error::Error;
use crate::results::EventKind;

/// How often the cluster is asked for its state under a fault, and so the precision of events.
pub(super) const POLL_INTERVAL: Duration = Duration::from_millis(20);
/// Rare, so that watching adds nothing to a steady cluster's latency.
const STEADY_POLL_INTERVAL: Duration = Duration::from_secs(1);
const SAMPLE_INTERVAL: Duration = Duration::from_millis(200);

pub(super) struct Monitor<'a> {
    pub cluster: &'a mut Cluster,
    /// One for each cell of the trial.
    pub watches: Vec<Watch>,
    pub meter: Option<Meter>,
    lab: &'a Lab,
    is_steady: bool,
    polled: Instant,
    sampled: Instant,
}

impl<'a> Monitor<'a> {
    pub fn new(
        lab: &'a Lab,
        cluster: &'a mut Cluster,
        watches: Vec<Watch>,
        is_steady: bool,
    ) -> Self {
        let mut monitor = Self {
            cluster,
            watches,
            meter: None,
            lab,
            is_steady,
            polled: Instant::now(),
            sampled: Instant::now(),
        };
        monitor.poll(|_| true);
        monitor
    }

    pub fn sleep(&mut self, length: Duration) -> Result<(), Error> {
        self.sleep_until(Instant::now() + length)
    }

    pub fn sleep_until(&mut self, end: Instant) -> Result<(), Error> {
        let (step, poll_interval) = match self.is_steady {
            true => (SAMPLE_INTERVAL, STEADY_POLL_INTERVAL),
            false => (POLL_INTERVAL, Duration::ZERO),
        };
        loop {
            std::thread::sleep(step.min(end.saturating_duration_since(Instant::now())));
            self.check_and_sample()?;
            if Instant::now() >= end {
                return Ok(());
            }
            if self.polled.elapsed() >= poll_interval {
                self.poll(|_| true);
            }
        }
    }

    /// Says whether the view of every cell came to fit within the limit.
    pub fn wait_for(
        &mut self,
        limit: Duration,
        fits: impl Fn(&View) -> bool,
    ) -> Result<bool, Error> {
        let deadline = Instant::now() + limit;
        loop {
            self.check_and_sample()?;
            let all_fit = self.poll(&fits);
            if all_fit || Instant::now() >= deadline {
                return Ok(all_fit);
            }
            std::thread::sleep(POLL_INTERVAL);
        }
    }

    /// An event of every cell.
    pub fn record(&mut self, kind: EventKind, text: &str) {
        for watch in &mut self.watches {
            watch.record(kind, text);
        }
    }

    /// The cells whose latest view is not so.
    pub fn failing(&mut self, test: fn(&View) -> bool) -> impl Iterator<Item = &mut Watch> {
        let watches = self.watches.iter_mut();
        watches.filter(move |watch| !watch.view().is_some_and(test))
    }

    /// Every watch is polled even after one does not fit, so that none misses an event.
    fn poll(&mut self, fits: impl Fn(&View) -> bool) -> bool {
        self.polled = Instant::now();
        let mut all_fit = true;
        for watch in &mut self.watches {
            all_fit &= watch.poll(self.cluster).is_some_and(&fits);
        }
        all_fit
    }

    fn check_and_sample(&mut self) -> Result<(), Error> {
        self.lab.check_interrupt()?;
        self.cluster.check_alive()?;
        if self.sampled.elapsed() >= SAMPLE_INTERVAL {
            self.sampled = Instant::now();
            self.lab.check_not_full()?;
            if let Some(meter) = &mut self.meter {
                meter.sample(self.cluster);
            }
        }
        Ok(())
    }
}
