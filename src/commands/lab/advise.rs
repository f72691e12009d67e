//! `acklog advise`.

use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use acklog_loadgen::advise::{Advice, Hazard, Question, Setting};
use acklog_loadgen::lab::{Lab, Matrix};
use anyhow::{Context, ensure};

use super::execute::{INTERRUPTED, execute, print};
use super::place::Place;

#[derive(clap::Args)]
#[command(after_help = "\
Example:
  acklog advise --rate 3000 --record-size 600 --partitions 12 --zones 3 --zone-rtt 1ms \\
      --p99 20ms --survive power-loss,disk-loss --current acks=all,min-isr=1")]
pub struct Args {
    /// crash, network-loss, power-loss or disk-loss, of one node or zone; total-power-loss
    #[arg(
        long,
        value_name = "HAZARDS",
        value_delimiter = ',',
        default_value = "crash,network-loss,power-loss,disk-loss"
    )]
    survive: Vec<Hazard>,
    /// The most that the p99 of an ack may be, such as 20ms [default: no limit]
    #[arg(long, value_name = "TIME", value_parser = humantime::parse_duration)]
    p99: Option<Duration>,
    /// What you run today, such as acks=all,min-isr=1,fsync=never
    #[arg(long, value_name = "SETTINGS")]
    current: Option<Setting>,
    /// Print the advice as JSON
    #[arg(long)]
    json: bool,
    /// Measure only briefly, which leaves the p99 uncertain
    #[arg(long)]
    quick: bool,

    /// Records a second [default: 5000]
    #[arg(long, value_name = "RATE", help_heading = "Workload")]
    rate: Option<String>,
    /// Of a record's value [default: 1KiB]
    #[arg(long, value_name = "SIZE", help_heading = "Workload")]
    record_size: Option<String>,
    /// Of the topic [default: 1]
    #[arg(long, value_name = "N", help_heading = "Workload")]
    partitions: Option<String>,
    /// Of the topic [default: 1]
    #[arg(long, value_name = "N", help_heading = "Workload")]
    producers: Option<String>,
    /// java, librdkafka, franz-go or kafka-go, for that client's batching and timeouts
    #[arg(long, value_name = "CLIENT", help_heading = "Workload")]
    client_profile: Option<String>,
    /// Of each of the 12 slices in which a setting is timed [default: 0.5 to 2 s, by the rate]
    #[arg(long, value_name = "TIME", help_heading = "Workload")]
    duration: Option<String>,

    /// The broker to measure: acklog or kafka [default: acklog]
    #[arg(long, value_name = "TARGET", help_heading = "Cluster")]
    target: Option<String>,
    /// Spread the cluster over this many zones, from 3, and lose a zone in place of a node
    #[arg(long, value_name = "N", help_heading = "Cluster")]
    zones: Option<String>,
    /// Added to a round trip between zones, such as 1ms [default: 0]
    #[arg(long, value_name = "TIME", help_heading = "Cluster")]
    zone_rtt: Option<String>,
    #[command(flatten)]
    place: Place,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let question = args.question();
    let mut plan = question.plan(args.quick)?;
    args.place.adjust(&mut plan);
    let mut lab = Lab::prepare(plan, args.place.environment()?)?;
    let destination = args.place.destination();
    let Some(outcome) = execute(&mut lab, &destination)?.filter(|o| !o.interrupted) else {
        eprintln!("Interrupted, so there is no advice.");
        return Ok(ExitCode::from(INTERRUPTED));
    };

    let advice = Advice::of(&question, &outcome.run);
    let file = |name| -> PathBuf { destination.dir().join(name) };
    let json = serde_json::to_string_pretty(&advice)? + "\n";
    for (path, text) in [
        (file("advice.json"), &json),
        (file("advice.txt"), &advice.to_string()),
    ] {
        std::fs::write(&path, text).with_context(|| format!("cannot write {}", path.display()))?;
    }
    match args.json {
        true => print(&json),
        false => print(&format!(
            "{advice}\nReport: {}\n",
            file("report.html").display()
        )),
    }
    let failures = outcome.failures;
    ensure!(
        failures == 0,
        "{failures} of the measurements failed; the report says why"
    );
    Ok(ExitCode::SUCCESS)
}

impl Args {
    fn question(&self) -> Question {
        let mut workload = Matrix::default();
        for (key, value) in [
            ("rate", &self.rate),
            ("record_size", &self.record_size),
            ("partitions", &self.partitions),
            ("producers", &self.producers),
            ("client_profile", &self.client_profile),
            ("duration", &self.duration),
            ("target", &self.target),
            ("zones", &self.zones),
            ("zone_rtt", &self.zone_rtt),
        ] {
            if let Some(value) = value {
                workload.set(key, value);
            }
        }
        Question {
            workload,
            p99: self.p99,
            survive: self.survive.iter().copied().collect(),
            current: self.current,
        }
    }
}
