//! `acklog broker`: one node, until SIGTERM or Ctrl-C.

use std::path::PathBuf;
use std::process::ExitCode;
use std::thread;

use acklog_broker::Server;
use acklog_broker::settings::Settings;
use signal_hook::consts::{SIGINT, SIGTERM};
use signal_hook::iterator::Signals;
use tracing::Level;

#[derive(clap::Args)]
pub struct Args {
    /// A Kafka server.properties. KAFKA_* variables override it. With neither, a single node on
    /// 127.0.0.1:9092
    file: Option<PathBuf>,
    /// The same as FILE
    #[arg(long, value_name = "FILE", conflicts_with = "file")]
    config: Option<PathBuf>,
    /// A setting that overrides the file and the variables. May be repeated
    #[arg(long, alias = "override", value_name = "KEY=VALUE")]
    set: Vec<String>,
    /// How much to log on standard error: error, warn, info or debug
    #[arg(long, value_name = "LEVEL", default_value = "info", env = "ACKLOG_LOG")]
    log: Level,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    tracing_subscriber::fmt()
        .with_max_level(args.log)
        // Reporting a failed write would panic, and a full disk under the log must not end the node.
        .log_internal_errors(false)
        .with_target(false)
        .with_writer(std::io::stderr)
        .init();
    let (environment, file) = (std::env::vars_os().collect(), args.file.or(args.config));
    let settings = Settings::load_in(&environment, file.as_deref(), &args.set)?;
    for warning in &settings.warnings {
        tracing::warn!("{warning}");
    }
    // Taken before the start, so that a signal during recovery leads to a clean stop after it.
    let mut signals = Signals::new([SIGTERM, SIGINT])?;
    let server = Server::start(settings)?;
    let stopper = server.stopper();
    thread::spawn(move || signals.forever().for_each(|_| stopper.stop()));
    server.run()?;
    Ok(ExitCode::SUCCESS)
}
