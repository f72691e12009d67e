//! What `topics`, `produce` and `consume` share: connecting to a cluster, and writing to a pipe.

use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::{Duration, SystemTime};

use acklog_engine::{Offset, Timestamp};
use acklog_loadgen::load::ClientSettings;
use acklog_protocol::client::{
    Cluster, ConfigFile, Error, IsolationLevel, Options, Position, Start,
};
use anyhow::Context;

pub const BAD_FILE: &str = "cannot use --command-config";
const DEFAULT_BOOTSTRAP: &str = "127.0.0.1:9092";

#[derive(clap::Args)]
#[command(next_help_heading = "Connection")]
pub struct Connect {
    /// One or more of the cluster's brokers, separated by commas [default: bootstrap.servers of
    /// --command-config, or 127.0.0.1:9092]
    #[arg(short, long, global = true, value_name = "HOST:PORT")]
    bootstrap_server: Option<String>,

    /// A Kafka client's properties file, with the TLS and SASL settings
    #[arg(long, global = true, value_name = "FILE")]
    command_config: Option<PathBuf>,

    /// How long to keep trying while a partition has no leader or too few replicas in sync
    #[arg(long, global = true, default_value = "30s", value_parser = parse_timeout)]
    timeout: Duration,
}

impl Connect {
    pub fn cluster(&self) -> anyhow::Result<Cluster> {
        self.cluster_with(self.config_file()?)
    }

    pub fn config_file(&self) -> anyhow::Result<ConfigFile> {
        config_file(self.command_config.as_deref())
    }

    /// Names the settings that are still in `file` as having no effect.
    pub fn cluster_with(&self, file: ConfigFile) -> anyhow::Result<Cluster> {
        self.cluster_to_read(file, IsolationLevel::default())
    }

    /// As [`cluster_with`](Self::cluster_with), for a reader at this level.
    pub fn cluster_to_read(
        &self,
        mut file: ConfigFile,
        isolation_level: IsolationLevel,
    ) -> anyhow::Result<Cluster> {
        let client_id = file.take(&["client.id"]);
        if !file.others.is_empty() {
            let names: Vec<_> = file.others.iter().map(|(name, _)| name.as_str()).collect();
            eprintln!(
                "note: these settings have no effect here: {}",
                names.join(", ")
            );
        }
        let bootstrap = self.bootstrap_server.clone().or(file.bootstrap);
        let mut options = Options::from(file.security);
        options.client_id = client_id.unwrap_or(options.client_id);
        options.isolation_level = isolation_level;
        options.retry_for = self.timeout;
        // Several attempts should fit, since one may go to a broker that has gone silent.
        let attempt = (self.timeout / 5).max(Duration::from_secs(2));
        options.connect_timeout = options.connect_timeout.min(attempt);
        options.request_timeout = attempt;
        options.on_delay = |error| eprintln!("still trying: {error}");
        let outcome =
            Cluster::connect_with(bootstrap.as_deref().unwrap_or(DEFAULT_BOOTSTRAP), options);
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

/// The file of `--command-config`. Without one, plain text and no settings.
pub fn config_file(path: Option<&Path>) -> anyhow::Result<ConfigFile> {
    let read = path.map(ConfigFile::read).transpose();
    Ok(read.context(BAD_FILE)?.unwrap_or_default())
}

/// What its producer and consumer settings mean for a workload.
pub fn client_settings(file: &ConfigFile) -> anyhow::Result<ClientSettings> {
    let properties = file.others.iter().map(|(name, value)| (&**name, &**value));
    let settings = ClientSettings::translate(properties);
    settings.map_err(anyhow::Error::msg).context(BAD_FILE)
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

/// A place in a partition.
pub fn parse_start(text: &str) -> Result<Start, &'static str> {
    let text = text.trim();
    let last = || Some(Start::Last(text.strip_prefix('-')?.parse().ok()?));
    let offset = || {
        Some(Start::Offset(Offset(
            text.parse().ok().filter(|&offset| offset >= 0)?,
        )))
    };
    let time = || {
        let since_1970 = humantime::parse_rfc3339_weak(text)
            .ok()?
            .duration_since(SystemTime::UNIX_EPOCH)
            .ok()?;
        Some(Start::At(Position::Time(Timestamp(0) + since_1970)))
    };
    match text.to_ascii_lowercase().as_str() {
        "beginning" | "earliest" | "start" => Ok(Start::At(Position::Earliest)),
        "end" | "latest" => Ok(Start::At(Position::Latest)),
        _ => last().or_else(offset).or_else(time).ok_or(
            "write beginning, end, an offset, -N, or a UTC time such as 2030-01-31T12:00:00Z",
        ),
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
