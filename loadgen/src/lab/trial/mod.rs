//! One measurement of one cell, or of several that share a fault: topics, load, the fault,
//! recovery and the audit.

mod generator;
mod injector;
mod jitter;
mod meter;
mod monitor;
mod topics;
mod watch;

use std::time::{Duration, Instant};

use super::context::Lab;
use super::error::Error;
use super::hosts::LoadSpec;
use super::plan::CellPlan;
use crate::cluster::Cluster;
use crate::results::{Repeat, Verb};
use generator::Generator;
use injector::Injector;
use meter::Meter;
use monitor::{Monitor, POLL_INTERVAL};
use topics::Topics;
use watch::Watch;

/// Added to the window of a fault, which is closed when the fault ends. None takes this long.
const FAULT_TIME_MAX: Duration = Duration::from_secs(6 * 3600);
const FAULT_TIMELINE_STEP: Duration = Duration::from_millis(50);
/// Long enough to show that a cluster refuses every write.
const REFUSAL_TIME: Duration = Duration::from_millis(500);
/// Metrics are scraped this long before the window opens, so that the scrape delays no record in it.
const SCRAPE_LEAD: Duration = Duration::from_millis(20);
const DELETION_TIMEOUT: Duration = Duration::from_secs(10);

/// Gives a repeat for each cell. Without a cluster of ours, the one cell runs on the external one.
pub(super) fn run(
    lab: &Lab,
    cells: &[&CellPlan],
    cluster: Option<&mut Cluster>,
    round: u32,
) -> Result<Vec<Repeat>, Error> {
    let Some(cluster) = cluster else {
        return Ok(vec![run_external(lab, cells[0])?]);
    };
    if cells[0].cluster_needs().peer_proxies {
        cluster.set_delay(cells[0].delay)?;
    }
    let mut topics = Vec::new();
    for cell in cells {
        topics.push(Topics::create(lab, &cluster.bootstrap(), cell)?);
    }
    let outcome = run_local(lab, cells, cluster, &topics, round);
    if outcome.is_err() {
        // A cluster on which a trial failed is not used again.
        topics.iter_mut().for_each(Topics::abandon);
    }
    let repeats = outcome?;
    let names = Vec::from_iter(topics.iter().flat_map(|topics| topics.names.clone()));
    let deleted = topics.iter_mut().try_for_each(Topics::delete);
    deleted.map_err(Error::Machine)?;
    wait_for_deletion(cluster, &names);
    Ok(repeats)
}

fn run_external(lab: &Lab, cell: &CellPlan) -> Result<Repeat, Error> {
    let bootstrap = lab.external_address()?;
    let mut topics = Topics::create(lab, bootstrap, cell)?;
    let load = start_load(lab, cell, bootstrap, &topics)?;
    while !load.wait(POLL_INTERVAL)? {
        lab.check_interrupt()?;
    }
    let mut repeat = load.finish(lab, false)?;
    repeat.read_back = topics.read_back.clone();
    let left = topics.delete().err();
    repeat
        .notes
        .extend(left.map(|why| format!("The lab {why}")));
    Ok(repeat)
}

fn run_local(
    lab: &Lab,
    cells: &[&CellPlan],
    cluster: &mut Cluster,
    topics: &[Topics],
    round: u32,
) -> Result<Vec<Repeat>, Error> {
    let (first, bootstrap) = (cells[0], cluster.bootstrap());
    let (is_healthy, is_steady) = (first.fault.is_none(), first.fault.is_steady());
    let watches = topics.iter().map(|topics| Watch::new(&topics.names));
    let monitor = Monitor::new(lab, cluster, watches.collect(), is_steady);
    let timing = lab.timing(first);
    let mut trial = Injector::new(monitor, cells, timing.session_timeout, timing.start_timeout);
    if is_steady && !is_healthy {
        trial.inject()?;
    }

    for (cell, topics) in cells.iter().zip(topics) {
        trial.loads.push(start_load(lab, cell, &bootstrap, topics)?);
    }
    let opens = trial.loads[cells.len() - 1].window_opens();
    trial.monitor.sleep_until(opens - SCRAPE_LEAD)?;
    let mut meter = Meter::new(trial.monitor.cluster, &topics[0].names[0]);
    trial.monitor.sleep_until(opens)?;
    meter.open(trial.monitor.cluster);
    trial.monitor.meter = Some(meter);

    if !is_steady {
        let jitter = jitter::delay(cells, lab.plan.seed, round);
        trial.monitor.sleep(first.wait() + jitter)?;
        trial.inject()?;
        trial.monitor.sleep(first.wait())?;
    }
    let closes = opens + first.workload.duration;
    while Instant::now() < closes && is_sending(&trial.loads, Duration::ZERO)? {
        let soon = Instant::now() + 10 * POLL_INTERVAL;
        trial.monitor.sleep_until(closes.min(soon))?;
    }
    if !is_steady {
        trial.loads.iter().try_for_each(Generator::stop)?;
    }
    let mut meter = trial.monitor.meter.take().expect("it was opened above");
    let usage = meter.close(trial.monitor.cluster);
    while is_sending(&trial.loads, POLL_INTERVAL)? {
        trial.monitor.sleep(Duration::ZERO)?;
    }
    let stages = is_steady.then(|| meter.stages(trial.monitor.cluster));
    let events = (trial.monitor.watches.iter().zip(&trial.loads))
        .map(|(watch, load)| watch.events_since(load.window_opens()));
    let events = Vec::from_iter(events);
    if is_steady && !is_healthy {
        trial.recover()?;
    }

    let is_alone = cells.len() == 1;
    let mut repeats = Vec::new();
    for (index, (load, events)) in trial.loads.drain(..).zip(events).enumerate() {
        let mut repeat = Repeat {
            read_back: topics[index].read_back.clone(),
            events,
            brokers: is_alone.then_some(usage),
            zone_bytes: meter.zone_bytes.filter(|_| is_alone),
            stages: stages.flatten().filter(|_| is_alone),
            ..load.finish(lab, !is_healthy)?
        };
        repeat.notes.append(&mut trial.monitor.watches[index].notes);
        repeat.notes.extend(flush_note(cells[index]));
        repeats.push(repeat);
    }
    trial.monitor.cluster.check_alive()?;
    Ok(repeats)
}

fn start_load(
    lab: &Lab,
    cell: &CellPlan,
    bootstrap: &str,
    topics: &Topics,
) -> Result<Generator, Error> {
    let (mut workload, mut timeline_step) = (cell.workload.clone(), None);
    if !cell.fault.is_steady() {
        workload.duration += FAULT_TIME_MAX;
        timeline_step = Some(FAULT_TIMELINE_STEP);
    } else if !cell.fault.is_none() {
        workload.give_up_after = REFUSAL_TIME;
        workload.grace = workload.grace.min(REFUSAL_TIME);
    }
    let order = LoadSpec {
        bootstrap: bootstrap.split(',').map(str::to_owned).collect(),
        topics: topics.names.clone(),
        cpus: lab.plan.generator_cpus.clone(),
        timeline_step,
        workload,
    };
    Generator::start(lab, &order, lab.security(cell))
}

/// Whether some record still lacks its outcome after this long.
fn is_sending(loads: &[Generator], timeout: Duration) -> Result<bool, Error> {
    for load in loads {
        if !load.wait(timeout)? {
            return Ok(true);
        }
    }
    Ok(false)
}

fn flush_note(cell: &CellPlan) -> Option<String> {
    let period = jitter::flush_period(cell).filter(|_| cell.fault.does(Verb::PowerCut))?;
    Some(format!(
        "A power cut can take up to a flush period of writes, here {} ms. Each repeat cuts at \
         another point of the period, so one repeat says little.",
        period.as_millis()
    ))
}

/// Brokers remove a deleted topic's files in the background, which must not slow the next trial.
fn wait_for_deletion(cluster: &Cluster, topics: &[String]) {
    let is_left = || {
        let mut names = cluster.brokers().flat_map(|node| node.list("")).flatten();
        names.any(|name| topics.iter().any(|topic| name.starts_with(topic)))
    };
    let deadline = Instant::now() + DELETION_TIMEOUT;
    while is_left() && Instant::now() < deadline {
        std::thread::sleep(POLL_INTERVAL / 4);
    }
}
