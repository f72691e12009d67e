//! The programs that a cluster can run. All that differs between them is behind [`Program`].

mod acklog;
mod kafka;
mod program;

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use acklog::Acklog;
use kafka::Kafka;
pub(crate) use program::{NodeFiles, Program, Timing};

/// A broker program, and where it is installed.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Target(Installed);

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
enum Installed {
    Acklog(Acklog),
    Kafka(Kafka),
}

impl Target {
    pub fn acklog(binary: impl Into<PathBuf>) -> Self {
        let binary = binary.into();
        Self(Installed::Acklog(Acklog { binary }))
    }

    /// Apache Kafka 4, from a folder that holds its jars in `libs/`.
    pub fn kafka(home: impl Into<PathBuf>) -> Self {
        Self(Installed::Kafka(Kafka { home: home.into() }))
    }

    pub(crate) fn program(&self) -> &dyn Program {
        match &self.0 {
            Installed::Acklog(program) => program,
            Installed::Kafka(program) => program,
        }
    }

    /// The same program on a machine that keeps it elsewhere.
    pub(crate) fn relocated(&self, acklog: &Path, kafka_home: Option<&Path>) -> Self {
        match &self.0 {
            Installed::Acklog(_) => Self::acklog(acklog),
            Installed::Kafka(ours) => Self::kafka(kafka_home.unwrap_or(&ours.home)),
        }
    }
}
