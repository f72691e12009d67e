//! `acklog load`.

use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use acklog_loadgen::lab::parse_size;
use acklog_loadgen::load::{
    Arrivals, Compression, Keys, Load, Options, Stage, TopicFacts, TopicSpec, Workload,
};
use acklog_loadgen::report;
use acklog_loadgen::results::{
    About, Acks, Cell, Floors, FolderError, Fsync, Measurement, Rate, Repeat, Run, RunFolder, Setup,
};
use acklog_protocol::client::Cluster;
use anyhow::Context;
use indicatif::{ProgressBar, ProgressStyle};
use signal_hook::consts::{SIGINT, SIGTERM};

const REDRAW_INTERVAL: Duration = Duration::from_millis(200);
/// As a shell reports a process that Ctrl-C ended.
const INTERRUPTED: i32 = 130;

#[derive(clap::Args)]
pub struct Args {
    /// Any broker of the cluster, or several with commas between
    #[arg(long, value_name = "HOST:PORT")]
    bootstrap_server: String,
    /// A Kafka client's properties file, with the TLS and SASL settings
    #[arg(long, value_name = "FILE")]
    command_config: Option<PathBuf>,
    /// The topic, or several with commas between. A missing one is made
    #[arg(long, required = true, value_delimiter = ',')]
    topic: Vec<String>,
    /// Print the result as one cell of results.json
    #[arg(long)]
    json: bool,
    /// Write a report and the raw data to this folder
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
    /// Replace a run that is already in that folder
    #[arg(long, requires = "out")]
    force: bool,
    /// Pin the generator to these processors, such as 2,3
    #[arg(long, value_delimiter = ',', value_name = "LIST")]
    cpus: Vec<usize>,
    #[command(flatten)]
    workload: WorkloadArgs,
    #[command(flatten)]
    new_topic: TopicArgs,
}

#[derive(clap::Args)]
#[command(next_help_heading = "A topic that is missing")]
struct TopicArgs {
    /// [default: 1]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(i32).range(1..))]
    partitions: Option<i32>,
    /// [default: 3, or as many as there are brokers]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(i16).range(1..))]
    replication_factor: Option<i16>,
    /// [default: 2 from three replicas on, else 1]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..))]
    min_isr: Option<u16>,
    /// never, always, an interval such as 100ms, or a count such as 1000records [default: the broker's]
    #[arg(long, value_name = "WHEN")]
    fsync: Option<Fsync>,
    /// Any other topic setting; may be repeated
    #[arg(long, value_name = "KEY=VALUE", value_parser = parse_setting)]
    config: Vec<(String, String)>,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Workload")]
struct WorkloadArgs {
    /// 0, 1 or all
    #[arg(long, default_value_t = usual().acks, allow_negative_numbers = true)]
    acks: Acks,
    /// Records a second over all producers, max (flat out) or serial (one in flight)
    #[arg(long, default_value_t = usual().rate)]
    rate: Rate,
    /// How long to measure
    #[arg(long, value_name = "TIME", default_value_t = usual().duration.into())]
    duration: humantime::Duration,
    /// How long to run before measuring
    #[arg(long, value_name = "TIME", default_value_t = usual().warmup.into())]
    warmup: humantime::Duration,
    /// uniform or poisson
    #[arg(long, default_value_t = usual().arrivals)]
    arrivals: Arrivals,
    /// Bytes in each record's value, from 24
    #[arg(long, value_name = "SIZE", default_value_t = usual().record_bytes, value_parser = parse_small_size)]
    record_size: u32,
    /// The share of each value that is random; the rest compresses
    #[arg(long, value_name = "N", default_value_t = usual().random_percent)]
    random_percent: u8,
    /// none, round-robin or random
    #[arg(long, default_value_t = usual().keys)]
    keys: Keys,
    /// none, gzip, snappy, lz4 or zstd
    #[arg(long, value_name = "CODEC", default_value_t = usual().compression)]
    compression: Compression,
    /// Producers for each topic
    #[arg(long, value_name = "N", default_value_t = usual().producers)]
    producers: u32,
    /// Consumers for each subscription; with 0, only the audit reads
    #[arg(long, value_name = "N", default_value_t = usual().consumers)]
    consumers: u32,
    /// Sets of consumers that each read every record
    #[arg(long, value_name = "N", default_value_t = usual().subscriptions)]
    subscriptions: u32,
    /// The most in one partition's batch; 0 gives each record its own
    #[arg(long, value_name = "SIZE", default_value_t = usual().batch_bytes, value_parser = parse_small_size)]
    batch_size: u32,
    /// How long a record may wait for others to share its batch
    #[arg(long, value_name = "TIME", default_value_t = usual().linger.into())]
    linger: humantime::Duration,
    /// Unanswered requests on each connection
    #[arg(long, value_name = "N", default_value_t = usual().in_flight)]
    in_flight: u32,
    /// How often a failed batch is sent again [default: until the delivery timeout]
    #[arg(long, value_name = "N")]
    retries: Option<u32>,
    /// Number the batches, so that a retry is not stored twice; needs acks=all
    #[arg(long, value_name = "on|off", num_args = 0..=1, default_value = "off", default_missing_value = "on",
        value_parser = clap::builder::BoolishValueParser::new(), action = clap::ArgAction::Set, hide_possible_values = true)]
    idempotence: bool,
    /// Pause the consumers until this much has piled up, then time their catching up
    #[arg(long, value_name = "SIZE", value_parser = parse_size)]
    backlog: Option<u64>,
    /// The most that a consumer asks of one partition at a time
    #[arg(long, value_name = "SIZE", default_value_t = usual().fetch_bytes, value_parser = parse_small_size)]
    fetch_size: u32,
    /// Of payloads, keys and Poisson arrivals
    #[arg(long, value_name = "N", default_value_t = usual().seed)]
    seed: u64,
    /// Event loops [default: one for every two processors, up to 8]
    #[arg(long, value_name = "N")]
    threads: Option<u32>,

    /// The pause before a retry
    #[arg(long, value_name = "TIME", help_heading = "Patience", default_value_t = usual().retry_backoff.into())]
    retry_backoff: humantime::Duration,
    /// How long a request may go unanswered
    #[arg(long, value_name = "TIME", help_heading = "Patience", default_value_t = usual().request_timeout.into())]
    request_timeout: humantime::Duration,
    /// How long after its first attempt a batch is still retried
    #[arg(long, value_name = "TIME", help_heading = "Patience", default_value_t = usual().delivery_timeout.into())]
    delivery_timeout: humantime::Duration,
    /// How long after the measurement due records are still sent
    #[arg(long, value_name = "TIME", help_heading = "Patience", default_value_t = usual().grace.into())]
    grace: humantime::Duration,
    /// End early if every write is refused for this long from the start; 0s never does
    #[arg(long, value_name = "TIME", help_heading = "Patience", default_value_t = usual().give_up_after.into())]
    give_up_after: humantime::Duration,
    /// How long the audit waits for a partition that yields nothing
    #[arg(long, value_name = "TIME", help_heading = "Patience", default_value_t = usual().drain_timeout.into())]
    drain_timeout: humantime::Duration,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let workload = Workload::from(&args.workload);
    workload.validate()?;
    let security = super::connect::security(args.command_config.as_deref())?;
    let mut cluster = Cluster::connect_with(&args.bootstrap_server, security.clone().into())?;
    if let Some(dir) = &args.out {
        check_folder(dir, args.force)?;
    }
    let facts = prepare_topics(&mut cluster, &args)?;
    drop(cluster);

    let mut about = About::begin(workload.seed, 1, None);
    about.topology = "The generator ran against a cluster that was started separately.".into();
    about.pinning = (!args.cpus.is_empty()).then(|| format!("generator on {:?}", args.cpus));
    if args.out.is_some() {
        about.floors = Floors::measure(None);
    }
    let options = Options {
        bootstrap: vec![args.bootstrap_server.clone()],
        security,
        topics: args.topic.clone(),
        cpus: args.cpus.clone(),
        ..Options::default()
    };
    let measurement = measure(&options, &workload)?;

    let setup = Setup {
        target: "external".into(),
        acks: workload.acks,
        replication_factor: facts.read_back.replication_factor.unwrap_or(1),
        min_isr: facts.read_back.min_isr.unwrap_or(1),
        fsync: facts.fsync,
        unclean_election: facts.unclean_election,
        idempotence: workload.idempotence,
        rate: workload.rate,
        workload: workload.describe(args.topic.len() as u32, facts.partitions),
        ..Setup::default()
    };
    let mut cell = Cell::new(setup);
    cell.repeats.push(Repeat {
        read_back: facts.read_back,
        ..measurement.into()
    });
    let run = Run {
        about,
        cells: vec![cell],
    };
    let text = match args.json {
        true => serde_json::to_string_pretty(&run.cells[0].summary())?,
        false => report::terminal(&run),
    };
    // Neither way out may cost the other its result.
    let printed = writeln!(std::io::stdout(), "{}", text.trim_end());
    if let Some(dir) = &args.out {
        save(dir, run, args.force)?;
        eprintln!("wrote {}", dir.join("report.html").display());
    }
    printed.context("cannot print the result")?;
    Ok(ExitCode::SUCCESS)
}

/// Makes the topics that are missing, and returns the first as the broker describes it.
fn prepare_topics(cluster: &mut Cluster, args: &Args) -> anyhow::Result<TopicFacts> {
    let asked = &args.new_topic;
    let spec = TopicSpec {
        partitions: asked.partitions,
        replication_factor: asked.replication_factor,
        min_isr: asked.min_isr,
        fsync: asked.fsync,
        settings: asked.config.clone(),
    };
    let named: Vec<_> = asked.config.iter().map(|(name, _)| name.as_str()).collect();
    let mut first = None;
    for name in &args.topic {
        spec.ensure(cluster, name)?;
        let facts = TopicFacts::read(cluster, name, &named)?;
        for difference in spec.differences(&facts) {
            eprintln!("warning: topic {name:?} has {difference}, and is measured as it is");
        }
        if *first.get_or_insert_with(|| facts.clone()) != facts {
            eprintln!(
                "warning: topic {name:?} differs from the first, whose settings are reported"
            );
        }
    }
    Ok(first.expect("a topic is required"))
}

/// The first Ctrl-C ends the measurement and keeps its result. A second ends the process.
fn measure(options: &Options, workload: &Workload) -> anyhow::Result<Measurement> {
    let load = Load::start(options, workload)?;
    let interrupted = Arc::new(AtomicBool::new(false));
    for signal in [SIGINT, SIGTERM] {
        signal_hook::flag::register_conditional_shutdown(signal, INTERRUPTED, interrupted.clone())?;
        signal_hook::flag::register(signal, interrupted.clone())?;
    }
    let bar = ProgressBar::new((workload.warmup + workload.duration).as_millis() as u64);
    bar.set_style(ProgressStyle::with_template(
        "{prefix:10} {bar:20} {wide_msg}",
    )?);
    while !load.wait(REDRAW_INTERVAL) {
        if interrupted.load(Ordering::Relaxed) {
            load.stop();
        }
        let progress = load.progress();
        bar.set_prefix(match progress.stage {
            Stage::WarmingUp => "warming up",
            Stage::Measuring => "measuring",
            Stage::Settling | Stage::Sent => "settling",
        });
        bar.set_position(bar.elapsed().as_millis() as u64);
        bar.set_message(format!(
            "sent {}, acked {}, failed {}, read {}",
            progress.sent, progress.acked, progress.failed, progress.read
        ));
    }
    bar.set_prefix("auditing");
    let outcome = load.finish(false);
    bar.finish_and_clear();
    let measurement = outcome?;
    let was_cut_short = measurement.seconds < workload.duration.as_secs_f64();
    if was_cut_short && !interrupted.load(Ordering::Relaxed) {
        eprintln!("note: ended early, as every write was refused; --give-up-after 0s goes on");
    }
    Ok(measurement)
}

fn check_folder(dir: &Path, force: bool) -> anyhow::Result<()> {
    if !force && RunFolder::holds_run(dir) {
        anyhow::bail!("{}, or pass --force", FolderError::Occupied(dir.into()));
    }
    std::fs::create_dir_all(dir).with_context(|| format!("cannot make {}", dir.display()))
}

fn save(dir: &Path, mut run: Run, force: bool) -> anyhow::Result<()> {
    let Cell {
        setup, mut repeats, ..
    } = run.cells.remove(0);
    let open = if force {
        RunFolder::overwrite
    } else {
        RunFolder::create
    };
    let mut folder = open(dir, run.about, vec![setup])?;
    folder.add(0, repeats.remove(0))?;
    Ok(report::write(dir, folder.run())?)
}

impl From<&WorkloadArgs> for Workload {
    fn from(args: &WorkloadArgs) -> Self {
        Self {
            acks: args.acks,
            rate: args.rate,
            arrivals: args.arrivals,
            warmup: *args.warmup,
            duration: *args.duration,
            record_bytes: args.record_size,
            random_percent: args.random_percent,
            keys: args.keys,
            compression: args.compression,
            producers: args.producers,
            subscriptions: args.subscriptions,
            consumers: args.consumers,
            batch_bytes: args.batch_size,
            linger: *args.linger,
            in_flight: args.in_flight,
            retries: args.retries.unwrap_or(usual().retries),
            retry_backoff: *args.retry_backoff,
            idempotence: args.idempotence,
            request_timeout: *args.request_timeout,
            delivery_timeout: *args.delivery_timeout,
            fetch_bytes: args.fetch_size,
            backlog_bytes: args.backlog.unwrap_or(0),
            grace: *args.grace,
            give_up_after: *args.give_up_after,
            drain_timeout: *args.drain_timeout,
            threads: args.threads.unwrap_or(usual().threads),
            seed: args.seed,
        }
    }
}

fn usual() -> Workload {
    Workload::default()
}

fn parse_small_size(text: &str) -> Result<u32, String> {
    u32::try_from(parse_size(text)?).map_err(|_| format!("{text} is too large: the most is 64MiB"))
}

fn parse_setting(text: &str) -> Result<(String, String), String> {
    let (name, value) = text
        .split_once('=')
        .ok_or("write KEY=VALUE, such as segment.bytes=1048576")?;
    Ok((name.into(), value.into()))
}
