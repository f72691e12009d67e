//! What a run needs from the machine.

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use acklog_protocol::security::Connector;

/// None of it is part of a plan, or of a report.
#[derive(Clone, Debug, Default)]
pub struct Environment {
    /// The `acklog` binary that runs the brokers.
    pub acklog: PathBuf,
    pub kafka_home: Option<PathBuf>,
    /// The cluster that cells with the target `external` use.
    pub bootstrap: Option<String>,
    /// How to connect to that cluster.
    pub security: Connector,
    /// The file that `security` came from. Generator hosts read their own, by default at this path.
    pub command_config: Option<PathBuf>,
    /// Where the brokers keep their data. By default, a temporary folder on a real disk.
    pub data_dir: Option<PathBuf>,
    /// Takes the place of the user's own ssh configuration, for a plan with hosts.
    pub ssh_config: Option<PathBuf>,
    /// Set it to end the run early. The cell in progress is given up.
    pub interrupt: Arc<AtomicBool>,
}
