//! Why a node did not start, or ended.

use std::io;

use acklog_engine::DataDirError;
use acklog_replication::controller::VoterError;
use acklog_replication::membership::Fatal;
use acklog_replication::metadata::UnexpectedCluster;
use acklog_replication::replica::StorageError;

use crate::core::BrokerError;
use crate::settings::Address;

/// Why a node did not start, or ended.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum ServerError {
    #[error("cannot listen on {address}: {error}; free that address, or change {setting}")]
    Listen {
        address: Address,
        setting: &'static str,
        error: io::Error,
    },
    #[error(transparent)]
    DataDir(#[from] DataDirError),
    #[error(transparent)]
    Cluster(#[from] UnexpectedCluster),
    #[error("the stop was not clean: {0}")]
    Stop(StorageError),
    #[error(transparent)]
    Voter(#[from] VoterError),
    #[error(transparent)]
    Membership(#[from] Fatal),
    #[error("an event loop failed: {0}")]
    Io(#[from] io::Error),
}

impl From<BrokerError> for ServerError {
    fn from(error: BrokerError) -> Self {
        match error {
            BrokerError::DataDir(error) => Self::DataDir(error),
            BrokerError::Membership(fatal) => Self::Membership(fatal),
        }
    }
}
