//! `acklog cluster`.

use std::io::{self, IsTerminal};
use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use acklog_loadgen::cluster::control::{self, Request, Server};
use acklog_loadgen::cluster::{
    Cluster, ClusterSpec, Controllers, Error, NodeId, Target, loop_disks_available,
};
use acklog_loadgen::live::{self, LESSONS, Lesson};
use anyhow::{Context, anyhow, bail, ensure};
use signal_hook::consts::{SIGHUP, SIGINT, SIGQUIT, SIGTERM};

const DEFAULT_PORT: u16 = 9092;
const POLL_INTERVAL: Duration = Duration::from_millis(20);
/// How long the nodes get to shut down cleanly before they are killed.
const SHUTDOWN_TIMEOUT: Duration = Duration::from_secs(15);
const DELAY_MAX: Duration = Duration::from_secs(60);
/// Of each node. The image is sparse, so it takes only what is written.
const LOOP_DISK_BYTES: u64 = 16 << 30;

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    action: Option<Action>,
    /// How many brokers to start
    #[arg(long, default_value_t = 3)]
    brokers: usize,
    /// The first broker's port; the others follow it. 0 takes free ports [default: 9092]
    #[arg(long, global = true)]
    port: Option<u16>,
    /// Keep data and logs here, to be used again [default: a temporary folder]
    #[arg(long, global = true)]
    dir: Option<PathBuf>,
    /// A setting for every node; may be repeated
    #[arg(long, value_name = "KEY=VALUE", value_parser = parse_setting)]
    set: Vec<(String, String)>,
    /// Voters in the controller quorum: 1, 3 or 5
    #[arg(long, default_value_t = 1)]
    controllers: usize,
    /// Run the voters inside the first brokers, not as processes of their own
    #[arg(long)]
    combined: bool,
    /// Run Apache Kafka from this folder instead of acklog
    #[arg(long, value_name = "DIR")]
    kafka_home: Option<PathBuf>,
    /// Be guided through one lesson; without a name, list them
    #[arg(long, value_name = "NAME", num_args = 0..=1, default_missing_value = "",
        conflicts_with_all = ["plain", "no_view", "brokers", "dir", "combined", "kafka_home"])]
    lesson: Option<String>,
    /// Print the addresses and run with no live view or producer; faults can still be scripted
    #[arg(long)]
    no_view: bool,
    /// The same, and with no proxies or loop disks either: for measuring
    #[arg(long, conflicts_with = "no_view")]
    plain: bool,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Kill a node of the running cluster with SIGKILL
    Kill { node: NodeId },
    /// Shut a node down cleanly with SIGTERM
    Stop { node: NodeId },
    /// Start a node again, and wait until it is ready
    Start { node: NodeId },
    /// Cut a node off from the other nodes, but not from clients
    Isolate { node: NodeId },
    /// Stop a node with SIGSTOP, so that it is silent with its connections open
    Freeze { node: NodeId },
    /// Delay a broker's replication traffic
    Slow {
        node: NodeId,
        /// Each way
        #[arg(long, value_name = "DURATION", default_value = "500ms", value_parser = parse_delay)]
        delay: Duration,
    },
    /// Kill a node and erase its disk
    Wipe { node: NodeId },
    /// Cut the power of every broker, or of one node, so that all it has not synced is gone
    PowerCut { node: Option<NodeId> },
    /// Drop each producer's next ack, and close its connection
    DropAcks,
    /// End the faults of every node, or of one, start what is down, and wait until it is ready
    Heal { node: Option<NodeId> },
    /// List the nodes with their addresses, process ids and logs
    Status,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let request = match args.action {
        None if args.lesson.as_deref() == Some("") => {
            super::report::print(&list_lessons())?;
            return Ok(ExitCode::SUCCESS);
        }
        None => return serve(args).map(|()| ExitCode::SUCCESS),
        Some(Action::Kill { node }) => Request::Kill(node),
        Some(Action::Stop { node }) => Request::Stop(node),
        Some(Action::Start { node }) => Request::Start(node),
        Some(Action::Isolate { node }) => Request::Isolate(node),
        Some(Action::Freeze { node }) => Request::Freeze(node),
        Some(Action::Slow { node, delay }) => Request::Slow(node, delay),
        Some(Action::Wipe { node }) => Request::Wipe(node),
        Some(Action::PowerCut { node }) => Request::PowerCut(node),
        Some(Action::DropAcks) => Request::DropAcks,
        Some(Action::Heal { node }) => Request::Heal(node),
        Some(Action::Status) => Request::Status,
    };
    println!("{}", control::send(find_cluster(&args)?, request)?);
    Ok(ExitCode::SUCCESS)
}

/// What is already on its way keeps its delay, so a longer one would outlast a heal by as much.
fn parse_delay(text: &str) -> Result<Duration, String> {
    let delay = humantime::parse_duration(text).map_err(|error| error.to_string())?;
    (delay <= DELAY_MAX)
        .then_some(delay)
        .ok_or(format!("use at most {DELAY_MAX:?}, or isolate the node"))
}

fn list_lessons() -> String {
    let lines = LESSONS.iter().map(|lesson| {
        let needs = if lesson.cuts_power { " (as root)" } else { "" };
        format!("  {:<17} {}{needs}\n", lesson.name, lesson.claim)
    });
    let lines: String = lines.collect();
    format!("Each takes under a minute. Start one with `acklog cluster --lesson NAME`.\n\n{lines}")
}

fn find_lesson(name: &str) -> anyhow::Result<&'static Lesson> {
    let found = LESSONS.iter().find(|lesson| lesson.name == name);
    let lesson = found
        .with_context(|| format!("there is no lesson {name:?}. {}", list_lessons().trim_end()))?;
    ensure!(
        live::has_terminal(),
        "a lesson needs a terminal, and must run in its foreground"
    );
    if lesson.cuts_power {
        loop_disks_available().map_err(|why| anyhow!("this lesson cannot run: {why}"))?;
    }
    Ok(lesson)
}

pub(super) fn parse_setting(text: &str) -> Result<(String, String), String> {
    match text.split_once('=') {
        Some((key, value)) if !key.trim().is_empty() => {
            Ok((key.trim().to_owned(), value.trim().to_owned()))
        }
        _ => Err("write it as KEY=VALUE".to_owned()),
    }
}

/// A flag that Ctrl-C, SIGTERM or a closed terminal sets. A second signal ends the process at once,
/// and the nodes with it.
pub(super) fn interrupt_flag() -> anyhow::Result<Arc<AtomicBool>> {
    let flag = Arc::new(AtomicBool::new(false));
    for signal in [SIGINT, SIGTERM, SIGHUP] {
        signal_hook::flag::register_conditional_shutdown(signal, 128 + signal, flag.clone())?;
        signal_hook::flag::register(signal, flag.clone())?;
    }
    Ok(flag)
}

fn find_cluster(args: &Args) -> anyhow::Result<u16> {
    if let Some(dir) = &args.dir {
        return Ok(control::port_of(dir)?);
    }
    if let Some(port) = args.port {
        return Ok(port);
    }
    match control::running_ports()[..] {
        [] => bail!("no cluster is running; start one with `acklog cluster`"),
        [only] => Ok(only),
        ref ports if ports.contains(&DEFAULT_PORT) => Ok(DEFAULT_PORT),
        ref ports => bail!("clusters are running on the ports {ports:?}; choose one with --port"),
    }
}

fn serve(args: Args) -> anyhow::Result<()> {
    let interrupt = interrupt_flag()?;
    let keeps_data = args.dir.is_some();
    let lesson = args.lesson.as_deref().map(find_lesson).transpose()?;
    let is_live = !args.plain && !args.no_view && live::has_terminal();
    let is_plain = args.plain;
    let spec = spec(args, is_live)?.interrupt(interrupt.clone());
    if is_live {
        // Left to its default, it would end the process with the terminal still in raw mode.
        signal_hook::flag::register(SIGQUIT, interrupt.clone())?;
    }
    let mut cluster = Cluster::prepare(spec)?;
    let server = Server::bind(&cluster)?;
    cluster.start_stopped()?;
    match cluster.wait_ready() {
        Err(Error::Interrupted) => return Ok(()),
        outcome => outcome?,
    }
    let summary = if is_live {
        live::run(&mut cluster, &server, lesson, &interrupt)
    } else {
        announce(&cluster, is_plain, keeps_data);
        serve_requests(&mut cluster, &server, &interrupt);
        Ok(Vec::new())
    };
    if keeps_data {
        shut_down(&mut cluster);
    }
    // Before any printing, which fails if the terminal was closed.
    drop(cluster);
    // That is an ordinary way to leave, and there is then nobody to tell.
    if is_live && !io::stdout().is_terminal() {
        return Ok(());
    }
    summary?.iter().for_each(|line| println!("{line}"));
    Ok(())
}

fn announce(cluster: &Cluster, is_plain: bool, keeps_data: bool) {
    println!("{}\n", control::status(cluster));
    println!("Ready: --bootstrap-server {}", cluster.bootstrap());
    println!("In another terminal, try `acklog cluster kill 1` and `acklog cluster start 1`.");
    if !is_plain {
        println!("The nodes talk through proxies, for faults. To measure, use --plain.");
    }
    if keeps_data {
        println!("Ctrl-C stops the cluster.");
    } else {
        println!("Ctrl-C stops the cluster and removes its data; --dir would keep it.");
    }
}

fn serve_requests(cluster: &mut Cluster, server: &Server, interrupt: &AtomicBool) {
    while !interrupt.load(Ordering::Relaxed) {
        if let Some((_, change)) = server.poll(cluster) {
            println!("{change}");
        }
        if let Err(error) = cluster.check_alive() {
            eprintln!("{error}");
        }
        std::thread::sleep(POLL_INTERVAL);
    }
}

fn spec(args: Args, is_live: bool) -> anyhow::Result<ClusterSpec> {
    let target = match args.kafka_home {
        Some(home) => Target::kafka(home),
        None => Target::acklog(std::env::current_exe().context("cannot find this binary")?),
    };
    let placement = if args.combined {
        Controllers::Combined
    } else {
        Controllers::Dedicated
    };
    let mut spec = ClusterSpec::new(target)
        .brokers(args.brokers)
        .controllers(placement(args.controllers));
    if args.port != Some(0) {
        spec = spec.first_port(args.port.unwrap_or(DEFAULT_PORT));
    }
    if !args.plain {
        spec = spec.fault_network();
    }
    if is_live || args.no_view {
        spec = spec.client_proxies();
    }
    if is_live {
        spec = spec.set(
            "replica.lag.time.max.ms",
            live::REPLICA_LAG_TIME.as_millis(),
        );
    }
    // A loop disk ends with the cluster, so it cannot hold data that is to be kept.
    match args.dir {
        Some(dir) => spec = spec.dir(dir),
        None if !args.plain && loop_disks_available().is_ok() => {
            spec = spec.loop_disks(LOOP_DISK_BYTES)
        }
        None => {}
    }
    Ok(args
        .set
        .into_iter()
        .fold(spec, |spec, (key, value)| spec.set(key, value)))
}

/// Voters go last, since a broker's controlled shutdown needs them.
fn shut_down(cluster: &mut Cluster) {
    // A node that cannot be healed is killed in the end.
    let running = cluster.nodes().filter(|node| node.is_running());
    for id in Vec::from_iter(running.map(|node| node.id())) {
        let _ = cluster.heal_node(id);
    }
    for voters in [false, true] {
        let nodes = cluster
            .nodes()
            .filter(|node| node.is_controller() == voters);
        let mut ids: Vec<_> = nodes.map(|node| node.id()).collect();
        ids.retain(|&id| cluster.terminate(id).is_ok());
        let deadline = Instant::now() + SHUTDOWN_TIMEOUT;
        for id in ids {
            if cluster
                .wait_exit(id, deadline.saturating_duration_since(Instant::now()))
                .is_err()
            {
                eprintln!("node {id} did not shut down in time, and is killed");
            }
        }
    }
}
