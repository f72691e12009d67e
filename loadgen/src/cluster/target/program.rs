//! What a cluster and the lab need to know of a broker program.

use std::ffi::OsString;
use std::path::Path;
use std::time::Duration;

use crate::cluster::error::Error;
use crate::cluster::role::NodeId;

/// Lines of a `server.properties`.
pub(crate) type Lines = Vec<(&'static str, String)>;

pub(crate) trait Program {
    /// Says why it cannot run on this machine.
    fn check(&self) -> Result<(), Error>;

    /// Its name and version, such as `acklog 0.1.0`.
    fn describe(&self) -> String;

    fn timing(&self) -> Timing;

    /// Whether it serves acklog's metrics at `metrics.listener`.
    fn serves_metrics(&self) -> bool {
        false
    }

    /// The options of its JVM, if it has one. A JVM is slow to start, and must be warmed up.
    fn jvm_options(&self) -> Option<Vec<String>> {
        None
    }

    /// Settings for a broker that gets only this many of its machine's cores.
    fn sized_for(&self, _cores: usize) -> Lines {
        Lines::new()
    }

    /// Settings without which it would not keep to a short run's retention, or to this `flush.ms`.
    fn prompt_housekeeping(&self, _flush_interval: Option<Duration>) -> Lines {
        Lines::new()
    }

    /// Readies a node's storage. Gives a command if one must run first to finish that.
    fn format(&self, _node: &NodeFiles) -> Result<Option<Vec<OsString>>, Error> {
        Ok(None)
    }

    fn server_command(&self, node: &NodeFiles) -> Result<Vec<OsString>, Error>;
}

/// How long things take, for timeouts and estimates. The rough ones are for two cores.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Timing {
    /// The longest that a node may take to be ready.
    pub start_timeout: Duration,
    /// The default of `broker.session.timeout.ms`: how long a silent broker goes unnoticed.
    pub session_timeout: Duration,
    /// Whether a dead process is noticed at once, and not only when its session ends.
    pub notices_death: bool,
    /// Roughly, for a broker to start and rejoin.
    pub restart: Duration,
    /// Roughly, to create and delete a measurement's topics.
    pub topic_setup: Duration,
}

/// A node that is about to start.
pub(crate) struct NodeFiles<'a> {
    pub id: NodeId,
    pub is_controller: bool,
    pub cluster_id: &'a str,
    pub config: &'a Path,
    pub data_dir: &'a Path,
    /// Those of the lab's machine, which a host's own environment must not replace.
    pub jvm_options: &'a [String],
}
