//! Starting, watching and finishing a run.

use std::time::{Duration, Instant};

use super::{InvalidWorkload, Workload};
use crate::results::Measurement;

#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum LoadError {
    #[error(transparent)]
    Workload(#[from] InvalidWorkload),
    #[error("the load generator is not built yet")]
    NotBuilt,
}

/// What a run needs to know besides its workload.
#[derive(Clone, Debug, Default)]
pub struct Options {
    /// Brokers as `host:port`.
    pub bootstrap: Vec<String>,
    /// They must exist. Records that others wrote or write there are ignored.
    pub topics: Vec<String>,
    /// Processors to pin the generator's threads to. Empty leaves them free.
    pub cpus: Vec<usize>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stage {
    WarmingUp,
    Measuring,
    /// The window has closed, and some records still wait for their outcome.
    Settling,
    /// Every record has its outcome.
    Sent,
}

/// Counts since the start, the warm-up included.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Progress {
    pub stage: Stage,
    pub sent: u64,
    pub acked: u64,
    /// Records in attempts that failed.
    pub failed: u64,
    pub read: u64,
}

/// A run in progress, on threads of its own. Dropping it abandons the run.
#[derive(Debug)]
pub struct Load {
    opens: Instant,
}

impl Load {
    /// Waits until every partition has a leader, connects, and starts the warm-up.
    pub fn start(_options: &Options, workload: &Workload) -> Result<Self, LoadError> {
        workload.validate()?;
        Err(LoadError::NotBuilt)
    }

    /// When the measured window opens: time zero of the timeline.
    pub fn window_opens(&self) -> Instant {
        self.opens
    }

    pub fn progress(&self) -> Progress {
        unreachable!("no run starts yet")
    }

    /// Waits at most `timeout` for [`Stage::Sent`], and says whether it was reached.
    pub fn wait(&self, _timeout: Duration) -> bool {
        unreachable!("no run starts yet")
    }

    /// Closes the window now. What was measured so far can still be had from `finish`.
    pub fn stop(&self) {}

    /// Waits for [`Stage::Sent`], reads what is left and audits. Heal the cluster first. With
    /// `after_faults`, the log is read again from where the run began.
    pub fn finish(self, _after_faults: bool) -> Result<Measurement, LoadError> {
        Err(LoadError::NotBuilt)
    }
}
