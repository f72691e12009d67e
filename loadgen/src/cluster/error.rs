use std::io;
use std::process::ExitStatus;
use std::time::Duration;

use super::role::NodeId;

#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The cluster cannot be built as asked, or lacks what a fault needs.
    #[error("{0}")]
    Invalid(String),
    #[error("there is no node {id}; the cluster has {known:?}")]
    NoSuchNode { id: NodeId, known: Vec<NodeId> },
    #[error("node {0} is already running")]
    AlreadyRunning(NodeId),
    #[error("node {0} is not running")]
    NotRunning(NodeId),
    #[error("port {0} is in use; stop what is using it, or choose another port")]
    PortInUse(u16),
    #[error("node {id} ended with {status}; its log ends:\n{log}")]
    Exited {
        id: NodeId,
        status: ExitStatus,
        log: String,
    },
    #[error("waited {timeout:?} for {waiting_for}; its log ends:\n{log}")]
    Timeout {
        waiting_for: String,
        timeout: Duration,
        log: String,
    },
    #[error("interrupted")]
    Interrupted,
    #[error("cannot {action}: {cause}")]
    Io { action: String, cause: io::Error },
    /// On the machine of a node that runs elsewhere, or on the way there.
    #[error("{0}")]
    Remote(String),
}

impl Error {
    pub(super) fn started_without(what: &str) -> Self {
        Self::Invalid(format!("this cluster was started without {what}"))
    }
}

/// Says what was being done when a system call failed.
pub(super) trait Context<T> {
    fn context(self, action: impl Into<String>) -> Result<T, Error>;
}

impl<T, E: Into<io::Error>> Context<T> for Result<T, E> {
    fn context(self, action: impl Into<String>) -> Result<T, Error> {
        self.map_err(|cause| Error::Io {
            action: action.into(),
            cause: cause.into(),
        })
    }
}
