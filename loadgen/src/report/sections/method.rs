//! How the run was made, in enough detail to judge it and to repeat it.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, UNIX_EPOCH};

use super::tables::per_cell;
use super::words::numbers;
use crate::report::document::{Block, Text};
use crate::report::view::{Group, RunView};
use crate::results::units::{bytes, count, counted, micros, percent};
use crate::results::{FALSE_CLAIM_RISK, Facet, Floor, Floors, Host, Machine, Verdict};

const UNKNOWN: &str = "not reported by this machine";

const CLOCK: &str = "Producers and consumers run in one process and read one monotonic clock, so \
    no clock error lies between them.";
const CLOCK_ON_HOSTS: &str = "Each record is sent and timed by one process on one monotonic clock, \
    so no clock error lies in a latency. A fault is timed when the lab orders it, and takes effect \
    once the order has reached its host.";
const PACING: &str = "At a fixed rate, records fall due on a schedule that never waits for the \
    broker. Flat out and with one record in flight there is no schedule, so \
    those latencies leave out the wait to be sent.";
const PERCENTILES: &str = "Every sample goes into an HdrHistogram with buckets under 1% wide. \
    Histograms of repeats are merged, never averaged. The maximum is exact.";
const AUDIT: &str = "Every record carries an identity and is looked for in the log, so a \
    duplicate cannot hide a loss.";
const INTERVALS: &str = "Each figure's 95% interval comes from how its repeats differ, or with one \
    repeat how its seconds do. With fewer than six it is their range, which holds the true median \
    with 75% confidence for three and 94% for five.";
const RAW_DATA: &str = "“acklog report” rebuilds this report from the raw data beside it, with a page \
    that adds the charts over time, results.json, results.csv and the interval logs.";

pub fn blocks(run: &RunView) -> Vec<Block> {
    let mut blocks = Vec::new();
    if !run.about.command.is_empty() {
        blocks.push(Block::Command(run.about.command.clone()));
    }
    let about = run.about;
    let mut parts = vec![
        ("The run".to_owned(), circumstances(run)),
        ("Notes".into(), notes(run)),
    ];
    if about.hosts.is_empty() {
        parts.push((
            "The machine".into(),
            machine(run, &about.machine, &about.floors),
        ));
    }
    let hosts = about.hosts.iter();
    parts.extend(hosts.map(|each| (format!("Host {}", each.number), host(run, each))));
    parts.push(("How the figures are made".into(), rules(run)));
    for (heading, mut facts) in parts {
        facts.retain(|(_, value)| !value.is_empty());
        if !facts.is_empty() {
            blocks.extend([Block::Heading(heading), Block::Facts(facts)]);
        }
    }
    blocks.extend(settings(run));
    blocks
}

fn owned<const N: usize>(facts: [(&str, String); N]) -> Vec<(String, String)> {
    facts
        .into_iter()
        .map(|(name, value)| (name.into(), value))
        .collect()
}

/// Every value that the run gives to the facets that pass `test`.
fn values(run: &RunView, test: fn(Facet) -> bool) -> String {
    let each = Facet::ALL
        .into_iter()
        .filter(|&facet| test(facet))
        .map(|facet| {
            let mut seen = BTreeSet::new();
            let words = run.cells.iter().map(|cell| cell.word(facet));
            words
                .filter(|word| !word.is_empty() && seen.insert(*word))
                .collect::<Vec<_>>()
                .join(" or ")
        });
    each.filter(|words| !words.is_empty())
        .collect::<Vec<_>>()
        .join("; ")
}

/// In RFC 3339, which ends with the year 9999.
pub fn started(run: &RunView) -> String {
    let seconds = (run.about.started_unix_ms / 1000).min(253_402_300_799);
    humantime::format_rfc3339_seconds(UNIX_EPOCH + Duration::from_secs(seconds)).to_string()
}

fn circumstances(run: &RunView) -> Vec<(String, String)> {
    let about = run.about;
    let most_written = run
        .measured()
        .map(|cell| cell.bytes_written())
        .fold(0.0, f64::max);
    let against_memory = about
        .machine
        .memory_bytes
        .filter(|_| about.machine.disk.is_some() && about.hosts.is_empty());
    let against_memory = against_memory.map(|memory| {
        format!(
            ", or {} of the machine's memory",
            percent(most_written / memory.max(1) as f64)
        )
    });
    let shared_host = match about.machine.disk {
        Some(_) if about.hosts.is_empty() => {
            " No network lies between brokers on one host, so replication waits less than it would \
             between machines, and competes for the same cores and disk."
        }
        _ => "",
    };
    let mut facts = owned([
        ("Started", started(run)),
        ("Generator", about.build.clone()),
        ("Seed", about.seed.to_string()),
    ]);
    facts.extend(
        about
            .targets
            .iter()
            .map(|(name, how)| (format!("Target {name}"), how.clone())),
    );
    facts.extend(owned([
        (
            "Topology",
            format!("{}{shared_host}", about.topology).trim().into(),
        ),
        (
            "Settings",
            values(run, |facet| facet.is_setting() && facet != Facet::Target),
        ),
        ("Workload", values(run, Facet::is_condition)),
        ("Rates", values(run, |facet| facet == Facet::Rate)),
        ("Length", values(run, Facet::is_timing)),
        (
            "Data written",
            format!(
                "Up to {} in a repeat, over all replicas{}",
                bytes(most_written),
                against_memory.unwrap_or_default()
            ),
        ),
    ]));
    facts
}

fn notes(run: &RunView) -> Vec<(String, String)> {
    let mut by_note: BTreeMap<&str, Group> = BTreeMap::new();
    for cell in &run.cells {
        cell.summary
            .notes
            .iter()
            .for_each(|note| by_note.entry(note).or_default().push(cell));
    }
    let general = run
        .about
        .notes
        .iter()
        .map(|note| ("All cells".into(), note.clone()));
    let particular = by_note
        .iter()
        .map(|(note, cells)| (numbers(cells).replacen('c', "C", 1), (*note).into()));
    general.chain(particular).collect()
}

fn host(run: &RunView, host: &Host) -> Vec<(String, String)> {
    let mut facts = owned([
        ("Ran", host.runs.clone()),
        ("Build", host.build.clone()),
        (
            "Round trip from the lab",
            format!("{} at best, through ssh", micros(host.ssh_round_trip_us)),
        ),
    ]);
    facts.extend(machine(run, &host.machine, &host.floors));
    facts
}

fn machine(run: &RunView, machine: &Machine, floors: &Floors) -> Vec<(String, String)> {
    let known = |fact: &Option<String>| fact.clone().unwrap_or_else(|| UNKNOWN.into());
    let floor = |floor: Option<Floor>, what: &str| match floor {
        Some(Floor {
            count: samples,
            p50,
            p99,
        }) => {
            format!(
                "p50 {}, p99 {} ({what}, {} samples)",
                micros(p50),
                micros(p99),
                count(samples)
            )
        }
        None => "not measured".into(),
    };
    let gibibytes = |size: u64| format!("{:.1} GiB", size as f64 / f64::from(1 << 30));
    let mut facts = owned([
        (
            "Processor",
            format!(
                "{}, {}",
                known(&machine.cpu),
                counted(machine.cores.into(), "core")
            ),
        ),
        (
            "Pinning",
            run.about.pinning.clone().unwrap_or_else(|| "none".into()),
        ),
        ("Governor", known(&machine.governor)),
        ("Idle states", known(&machine.idle_states)),
        ("Memory", known(&machine.memory_bytes.map(gibibytes))),
        ("Kernel", known(&machine.kernel)),
        ("Virtualisation", known(&machine.virtualisation)),
        (
            "cgroup limits",
            format!(
                "CPU: {}; memory: {}",
                known(&machine.cgroup_cpu),
                known(&machine.cgroup_memory)
            ),
        ),
        ("Clock source", known(&machine.clock_source)),
    ]);
    facts.extend(match &machine.disk {
        None if !run.about.hosts.is_empty() => Vec::new(),
        None => owned([(
            "Brokers",
            "Not started by this run. These facts are of the generator's machine.".into(),
        )]),
        Some(disk) => {
            let used = 1.0 - disk.free_bytes as f64 / disk.total_bytes.max(1) as f64;
            owned([
                (
                    "Disk",
                    format!(
                        "{}; {}, {} full",
                        known(&disk.device),
                        gibibytes(disk.total_bytes),
                        percent(used)
                    ),
                ),
                ("Write cache", known(&disk.write_cache)),
                (
                    "Filesystem",
                    format!(
                        "{} ({})",
                        known(&disk.filesystem),
                        known(&disk.mount_options).replace(',', ", ")
                    ),
                ),
                ("Dirty pages", known(&machine.dirty_pages)),
                (
                    "Fsync floor",
                    floor(floors.fsync_us, "4 KiB overwritten and synced"),
                ),
            ])
        }
    });
    facts.extend(owned([(
        "Round-trip floor",
        floor(floors.round_trip_us, "1 KiB and a reply over loopback TCP"),
    )]));
    facts
}

fn rules(run: &RunView) -> Vec<(String, String)> {
    let differences = format!(
        "Cells are compared round by round, by the trimmed mean of the logarithms of their ratios. \
         The intervals of all ratios in this report hold together with {} confidence. A difference \
         is claimed only if its interval excludes 1 and it is at least 10%.",
        percent(1.0 - FALSE_CLAIM_RISK)
    );
    let order = if are_interleaved(run) {
        "The healthy cells took turns, one repeat each. "
    } else {
        ""
    };
    owned([
        ("Clock", clock(run)),
        ("Pacing", PACING.into()),
        ("Percentiles", PERCENTILES.into()),
        ("Intervals", format!("{order}{INTERVALS}")),
        ("Differences", differences),
        ("Audit", AUDIT.into()),
        ("Verdicts", Verdict::rules()),
        ("Raw data", RAW_DATA.into()),
    ])
}

fn clock(run: &RunView) -> String {
    let errors = run
        .measured()
        .filter_map(|cell| cell.summary.clock_error_us);
    match errors.reduce(f64::max) {
        _ if run.about.hosts.is_empty() => CLOCK.into(),
        None => CLOCK_ON_HOSTS.into(),
        Some(error) => format!(
            "{CLOCK_ON_HOSTS} Each generator's window and timeline lie within ±{} of the lab's \
             clock, which times the events. That bound is half of a round trip plus the drift, \
             measured around every repeat.",
            micros(error)
        ),
    }
}

/// Taken from the repeats' start times, since resuming after a failure can break the order.
fn are_interleaved(run: &RunView) -> bool {
    let starts = |round: usize| {
        run.healthy()
            .filter_map(move |e| Some(e.stored.repeats.get(round)?.load.started_unix_ms))
    };
    let rounds = run
        .healthy()
        .map(|cell| cell.summary.repeats)
        .max()
        .unwrap_or(0);
    rounds > 1
        && run.healthy().count() > 1
        && (1..rounds).all(|round| starts(round - 1).max() < starts(round).min())
}

/// What the broker said of the topic: once where all cells agree, and else for each cell.
fn settings(run: &RunView) -> Vec<Block> {
    let mut values: BTreeMap<&str, BTreeSet<&str>> = BTreeMap::new();
    for (name, value) in run.measured().flat_map(|cell| &cell.summary.settings) {
        values.entry(name).or_default().insert(value);
    }
    let (same, differing): (Vec<_>, Vec<_>) = values.iter().partition(|(name, values)| {
        values.len() == 1
            && run
                .measured()
                .all(|cell| cell.summary.settings.contains_key(**name))
    });
    let mut blocks = Vec::new();
    if !same.is_empty() {
        let fact = |(name, values): (&&str, &BTreeSet<&str>)| {
            ((*name).into(), values.iter().copied().collect())
        };
        blocks.push(Block::Facts(same.into_iter().map(fact).collect()));
    }
    for part in differing.chunks(4) {
        let names: Vec<&str> = part.iter().map(|(name, _)| **name).collect();
        blocks.push(Block::Table(per_cell(run, &names, |cell| {
            let settings = Some(&cell.summary.settings).filter(|settings| !settings.is_empty())?;
            Some(
                names
                    .iter()
                    .map(|&name| Text::new(settings.get(name).map_or("–", |v| v)))
                    .collect(),
            )
        })));
    }
    if !blocks.is_empty() {
        blocks.insert(
            0,
            Block::Heading("Settings as read back from the broker".into()),
        );
    }
    blocks
}
