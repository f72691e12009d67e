//! Where a run goes, and why it may not start.

use std::io;
use std::time::Duration;

use acklog_protocol::client;
use acklog_protocol::security::Connector;

use super::workload::InvalidWorkload;

#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum LoadError {
    #[error(transparent)]
    Workload(#[from] InvalidWorkload),
    #[error(transparent)]
    Cluster(#[from] client::Error),
    #[error("cannot pin the generator to processors {cpus:?}: {cause}")]
    Pinning { cpus: Vec<usize>, cause: io::Error },
    #[error(
        "the generator failed: {0}; with many clients, check the limit on open files (ulimit -n)"
    )]
    System(io::Error),
}

/// What a run needs to know besides its workload.
#[derive(Clone, Debug, Default)]
pub struct Options {
    /// Brokers as `host:port`.
    pub bootstrap: Vec<String>,
    pub security: Connector,
    /// They must exist. Records that others wrote or write there are ignored.
    pub topics: Vec<String>,
    /// Processors to pin the generator's threads to. Empty leaves them free.
    pub cpus: Vec<usize>,
    /// The timeline's first step, for a run that will be stopped long before its duration. It
    /// doubles whenever there would be more than 200 steps.
    pub timeline_step: Option<Duration>,
    /// For a caller that reads the log itself: the id to stamp on the records, in place of a random
    /// one. The run does not ask where the log ends, which a new leader under min ISR cannot say,
    /// so its own readers begin at the log's start. Its ack latencies are handed out as it goes,
    /// and are not in its measurement.
    pub stamp: Option<u32>,
}
