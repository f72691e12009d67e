//! The flags that say where a run's brokers and results go, for `lab` and `advise` alike.

use std::path::PathBuf;
use std::time::{Duration, SystemTime};

use acklog_loadgen::lab::{Destination, Environment, Plan};
use anyhow::Context;

use crate::commands::cluster::{interrupt_flag, parse_setting};

#[derive(clap::Args)]
pub struct Place {
    /// The run's folder [default: acklog-runs/DATE-TIME]
    #[arg(long, value_name = "DIR")]
    pub out: Option<PathBuf>,
    /// Replace a run that is in --out
    #[arg(long, alias = "force", requires = "out")]
    overwrite: bool,
    /// The disk for the brokers' data [default: a temporary folder that is not on tmpfs]
    #[arg(long, value_name = "DATA", help_heading = "Cluster")]
    dir: Option<PathBuf>,
    /// A broker setting for every target; may be repeated
    #[arg(long, value_name = "KEY=VALUE", value_parser = parse_setting, help_heading = "Cluster")]
    set: Vec<(String, String)>,
    /// Apache Kafka 4, for --target kafka; scripts/fetch-kafka fetches one
    #[arg(
        long,
        value_name = "DIR",
        env = "KAFKA_HOME",
        hide_env_values = true,
        help_heading = "Cluster"
    )]
    kafka_home: Option<PathBuf>,
    /// The longest that Kafka is warmed up [default: 90s]
    #[arg(long, value_name = "TIME", value_parser = humantime::parse_duration, help_heading = "Cluster")]
    jvm_warmup: Option<Duration>,
}

impl Place {
    /// From now on Ctrl-C sets its `interrupt`.
    pub fn environment(&self) -> anyhow::Result<Environment> {
        Ok(Environment {
            acklog: std::env::current_exe().context("cannot find this binary")?,
            kafka_home: self.kafka_home.clone(),
            data_dir: self.dir.clone(),
            interrupt: interrupt_flag()?,
            ..Environment::default()
        })
    }

    pub fn adjust(&self, plan: &mut Plan) {
        if let Some(limit) = self.jvm_warmup {
            plan.jvm_warmup_ms = limit.as_millis() as u64;
        }
        for (key, value) in &self.set {
            plan.broker.acklog.remove(key);
            plan.broker.kafka.remove(key);
            plan.broker.all.insert(key.clone(), value.clone());
        }
    }

    pub fn destination(&self) -> Destination {
        match self.out.clone() {
            Some(dir) if self.overwrite => Destination::Overwrite(dir),
            dir => Destination::New(dir.unwrap_or_else(unused_folder)),
        }
    }
}

fn unused_folder() -> PathBuf {
    let now = humantime::format_rfc3339_seconds(SystemTime::now()).to_string();
    let first = format!("acklog-runs/{}", now.replace(':', ""));
    let later = (2..).map(|number| format!("{first}-{number}"));
    let mut names = [first.clone()].into_iter().chain(later).map(PathBuf::from);
    names
        .find(|path| !path.exists())
        .expect("the numbers never end")
}
