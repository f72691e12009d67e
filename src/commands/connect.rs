//! What `topics`, `produce` and `consume` share: the way to a cluster, and the way to a pipe.

use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::Duration;

use acklog_protocol::client::{Cluster, Error, Options};
use acklog_protocol::security::Connector;
use anyhow::Context;

#[derive(clap::Args)]
#[command(next_help_heading = "Connection")]
pub struct Connect {
    /// One or more of the cluster's brokers, separated by commas
    #[arg(
        short,
        long,
        global = true,
        value_name = "HOST:PORT",
        default_value = "127.0.0.1:9092"
    )]
    bootstrap_server: String,

    /// A Kafka client's properties file, with the TLS and SASL settings
    #[arg(long, global = true, value_name = "FILE")]
    command_config: Option<PathBuf>,

    /// How long to keep trying while a partition has no leader or too few replicas in sync
    #[arg(long, global = true, default_value = "30s", value_parser = parse_timeout)]
    timeout: Duration,
}

impl Connect {
    pub fn cluster(&self) -> anyhow::Result<Cluster> {
        let mut options = Options::from(security(self.command_config.as_deref())?);
        options.retry_for = self.timeout;
        // Several attempts should fit, since one may go to a broker that has gone silent.
        let attempt = (self.timeout / 5).max(Duration::from_secs(2));
        options.connect_timeout = options.connect_timeout.min(attempt);
        options.request_timeout = attempt;
        options.on_delay = |error| eprintln!("still trying: {error}");
        let outcome = Cluster::connect_with(&self.bootstrap_server, options);
        let advice = match &outcome {
            Err(Error::Security { .. } | Error::NotKafka { .. } | Error::Io { .. }) => {
                "cannot use that cluster (TLS and SASL settings go in the file of --command-config)"
            }
            _ => {
                "no cluster found (name one with --bootstrap-server, or start one with `acklog cluster`)"
            }
        };
        outcome.context(advice)
    }

    pub fn timeout(&self) -> Duration {
        self.timeout
    }
}

/// What `--command-config` asks for. Without it, plain text.
pub fn security(command_config: Option<&Path>) -> anyhow::Result<Connector> {
    let read = command_config.map(Connector::from_file).transpose();
    Ok(read
        .context("cannot use --command-config")?
        .unwrap_or_default())
}

fn parse_timeout(text: &str) -> Result<Duration, String> {
    humantime::parse_duration(text)
        .map_err(|_| "write a number and a unit, such as 30s or 500ms".to_owned())
}

/// A separator, in which `\t` stands for the tab that shells make hard to type.
pub fn parse_separator(text: &str) -> Result<String, &'static str> {
    match text {
        "" => Err("a separator cannot be empty"),
        _ => Ok(text.replace("\\t", "\t")),
    }
}

/// `NAME=VALUE`.
pub fn parse_pair(text: &str) -> Result<(String, String), &'static str> {
    match text.split_once('=') {
        Some((name, value)) if !name.trim().is_empty() => {
            Ok((name.trim().to_owned(), value.to_owned()))
        }
        _ => Err("write NAME=VALUE"),
    }
}

/// A reader that has seen enough, as `head` does, is no failure.
pub fn forgive_closed_pipe(outcome: anyhow::Result<ExitCode>) -> anyhow::Result<ExitCode> {
    let is_closed_pipe = |error: &io::Error| error.kind() == ErrorKind::BrokenPipe;
    match outcome {
        Err(error) if error.downcast_ref().is_some_and(is_closed_pipe) => Ok(ExitCode::SUCCESS),
        outcome => outcome,
    }
}
