//! `acklog load`.

mod args;

use std::io::Write;
use std::path::Path;
use std::process::ExitCode;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use acklog_loadgen::load::{Load, Options, Stage, TopicFacts, TopicSpec, Workload};
use acklog_loadgen::report;
use acklog_loadgen::results::{
    About, Cell, Floors, FolderError, Measurement, Repeat, Run, RunFolder, Setup,
};
use acklog_protocol::client::{self, Cluster};
use anyhow::Context;
use indicatif::{ProgressBar, ProgressStyle};
use signal_hook::consts::{SIGINT, SIGTERM};

pub use args::Args;

const REDRAW_INTERVAL: Duration = Duration::from_millis(200);
/// As a shell reports a process that Ctrl-C ended.
const INTERRUPTED: i32 = 130;

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let file = super::connect::config_file(args.command_config.as_deref())?;
    let mut settings = super::connect::client_settings(&file)?;
    let workload = args.workload(&mut settings)?;
    if workload.group.is_none() {
        settings.yield_to(|key| key == "commit_interval");
    }
    let bootstrap = (args.bootstrap_server.clone().or(file.bootstrap)).context(
        "name a broker with --bootstrap-server, or bootstrap.servers in --command-config",
    )?;
    let mut client_options = client::Options::from(file.security.clone());
    client_options.client_id.clone_from(&workload.client_id);
    let mut cluster = Cluster::connect_with(&bootstrap, client_options)?;
    if let Some(dir) = &args.out {
        check_folder(dir, args.force)?;
    }
    let facts = prepare_topics(&mut cluster, &args)?;
    drop(cluster);

    let mut about = About::begin(workload.seed, args.repeats, None);
    if let Some(note) = settings.note() {
        eprintln!("note: {note}");
        about.notes.push(note);
    }
    about.topology = "The generator ran against a cluster that was started separately.".into();
    about.pinning = (!args.cpus.is_empty()).then(|| format!("generator on {:?}", args.cpus));
    if args.out.is_some() {
        about.floors = Floors::measure(None);
    }
    let options = Options {
        bootstrap: vec![bootstrap],
        security: file.security,
        topics: args.topic.clone(),
        cpus: args.cpus.clone(),
        ..Options::default()
    };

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
        extra: workload.extras(),
        ..Setup::default()
    };
    let mut cell = Cell::new(setup);
    let interrupted = interrupt_flag()?;
    while cell.repeats.len() < args.repeats as usize && !interrupted.load(Ordering::Relaxed) {
        cell.repeats.push(Repeat {
            read_back: facts.read_back.clone(),
            ..measure(&options, &workload, &interrupted)?.into()
        });
    }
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
        save(dir, &run, args.force)?;
        eprintln!("wrote {}", dir.join("report.html").display());
    }
    printed.context("cannot print the result")?;
    Ok(args.limits.judge(&run))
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
fn interrupt_flag() -> std::io::Result<Arc<AtomicBool>> {
    let interrupted = Arc::new(AtomicBool::new(false));
    for signal in [SIGINT, SIGTERM] {
        signal_hook::flag::register_conditional_shutdown(signal, INTERRUPTED, interrupted.clone())?;
        signal_hook::flag::register(signal, interrupted.clone())?;
    }
    Ok(interrupted)
}

fn measure(
    options: &Options,
    workload: &Workload,
    interrupted: &AtomicBool,
) -> anyhow::Result<Measurement> {
    let load = Load::start(options, workload)?;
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

fn save(dir: &Path, run: &Run, force: bool) -> anyhow::Result<()> {
    let Cell { setup, repeats, .. } = &run.cells[0];
    let open = if force {
        RunFolder::overwrite
    } else {
        RunFolder::create
    };
    let mut folder = open(dir, run.about.clone(), vec![setup.clone()])?;
    for repeat in repeats {
        folder.add(0, repeat.clone())?;
    }
    Ok(report::write(dir, folder.run())?)
}
