use std::io;
use std::path::{Path, PathBuf};

use acklog_protocol::client;

use super::plan::PlanError;
use crate::cluster;
use crate::load::LoadError;
use crate::report::ReportError;
use crate::results::FolderError;

#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    #[error(transparent)]
    Plan(#[from] PlanError),
    /// The plan is sound, but cannot run here.
    #[error("{0}")]
    Machine(String),
    /// The cluster never reached the state that a fault is about, so there is nothing to report.
    #[error("the fault was not carried out: {0}")]
    Fault(String),
    #[error("{} holds a run of other cells or repeats; resume it without a plan and flags, or choose another folder", .0.display())]
    OtherPlan(PathBuf),
    #[error("interrupted")]
    Interrupted,
    #[error(transparent)]
    Cluster(cluster::Error),
    #[error(transparent)]
    Client(#[from] client::Error),
    #[error(transparent)]
    Load(#[from] LoadError),
    #[error(transparent)]
    Folder(#[from] FolderError),
    #[error(transparent)]
    Report(#[from] ReportError),
    #[error("cannot use {}: {cause}", path.display())]
    Io { path: PathBuf, cause: io::Error },
}

impl Error {
    pub(super) fn io<E: Into<io::Error>>(path: &Path) -> impl Fn(E) -> Self {
        move |cause| Self::Io {
            path: path.to_owned(),
            cause: cause.into(),
        }
    }
}

impl From<cluster::Error> for Error {
    fn from(error: cluster::Error) -> Self {
        match error {
            cluster::Error::Interrupted => Self::Interrupted,
            other => Self::Cluster(other),
        }
    }
}
