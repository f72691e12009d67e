//! acklog as a cluster's program.

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::program::{Lines, NodeFiles, Program, Timing};
use crate::cluster::error::Error;

/// The most that acklog takes for `num.network.threads`.
const LOOPS_MAX: usize = 256;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Acklog {
    pub binary: PathBuf,
}

impl Program for Acklog {
    fn check(&self) -> Result<(), Error> {
        if self.binary.is_file() {
            return Ok(());
        }
        let path = self.binary.display();
        Err(Error::Invalid(format!(
            "there is no acklog binary at {path}"
        )))
    }

    fn describe(&self) -> String {
        format!("acklog {}", env!("CARGO_PKG_VERSION"))
    }

    fn timing(&self) -> Timing {
        Timing {
            start_timeout: Duration::from_secs(60),
            session_timeout: Duration::from_secs(3),
            notices_death: true,
            restart: Duration::from_millis(300),
            topic_setup: Duration::from_millis(80),
        }
    }

    fn serves_metrics(&self) -> bool {
        true
    }

    fn sized_for(&self, cores: usize) -> Lines {
        vec![("num.network.threads", cores.clamp(1, LOOPS_MAX).to_string())]
    }

    fn server_command(&self, node: &NodeFiles) -> Result<Vec<OsString>, Error> {
        let (binary, config) = (self.binary.clone().into(), node.config.into());
        Ok(vec![binary, "broker".into(), "--config".into(), config])
    }
}
