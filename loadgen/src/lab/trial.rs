//! Measuring a cell once: topics, load, the fault, healing, the audit.

use std::time::{Duration, Instant};

use super::generator::Generator;
use super::hosts::LoadOrder;
use super::meter::Meter;
use super::scene::Scene;
use super::search::{self, Search};
use super::topics::Topics;
use super::{CellPlan, Error, Lab, TargetKind};
use crate::cluster::Cluster;
use crate::load::Workload;
use crate::results::{Acks, Audit, Fault, Rate, RateSearch, Repeat};

const POLL_INTERVAL: Duration = Duration::from_millis(20);
/// Added to a story's window, which is closed when the story ends. No story takes this long.
const STORY_TIME_MAX: Duration = Duration::from_secs(6 * 3600);
const STORY_TIMELINE_STEP: Duration = Duration::from_millis(50);
/// Long enough to show that a cluster refuses every write.
const REFUSAL_TIME: Duration = Duration::from_millis(500);
const DELETION_TIMEOUT: Duration = Duration::from_secs(10);

impl Lab {
    /// One repeat. Without a cluster of ours, it runs on the external one.
    pub(super) fn measure(
        &self,
        cell: &CellPlan,
        mut cluster: Option<&mut Cluster>,
    ) -> Result<Repeat, Error> {
        let Rate::Search { p99 } = cell.workload.rate else {
            return self.trial(cell, cluster);
        };
        let acks = cell.workload.acks;
        let mut harm = Audit::default();
        let mut at = |rate| {
            let cell = CellPlan {
                workload: Workload {
                    rate,
                    ..cell.workload.clone()
                },
                ..cell.clone()
            };
            let repeat = self.trial(&cell, cluster.as_deref_mut())?;
            harm += repeat.load.audit;
            Ok::<_, Error>(repeat)
        };
        let mut best = at(Rate::Max)?;
        let mut search = Search::below(best.load.records_per_second(acks));
        while let Some(rate) = search.next_rate() {
            let repeat = at(Rate::Fixed(rate))?;
            let step = search::judge(rate, p99, acks, &repeat.load);
            // Each rate that holds is higher than the last, and until one does, each is lower.
            if step.held || search.steps.iter().all(|step| !step.held) {
                best = repeat;
            }
            search.steps.push(step);
        }
        // Only one step's measurement is kept, but what another one lost must not go unsaid.
        if harm.lost + harm.duplicated + harm.corrupt > 0 {
            best.notes.push(format!(
                "Over all steps of the search, {} records were lost, {} duplicated and {} corrupt.",
                harm.lost, harm.duplicated, harm.corrupt
            ));
        }
        Ok(Repeat {
            search: Some(RateSearch {
                steps: search.steps,
            }),
            ..best
        })
    }

    pub(super) fn trial(
        &self,
        cell: &CellPlan,
        cluster: Option<&mut Cluster>,
    ) -> Result<Repeat, Error> {
        let Some(cluster) = cluster else {
            return self.external_trial(cell);
        };
        if cell.needs_peer_proxies() {
            cluster.set_delay(cell.delay)?;
        }
        let bootstrap = cluster.bootstrap();
        let mut topics = Topics::create(
            &bootstrap,
            self.security(cell),
            cell,
            Some(self.storage.limits(cell)),
        )?;
        let outcome = self.local_trial(cell, cluster, &topics);
        if outcome.is_err() {
            // A cluster on which a trial failed is not used again.
            topics.abandon();
        }
        let repeat = outcome?;
        let names = topics.names.clone();
        topics.delete().map_err(Error::Machine)?;
        wait_for_deletion(cluster, &names);
        Ok(repeat)
    }

    fn external_trial(&self, cell: &CellPlan) -> Result<Repeat, Error> {
        let bootstrap = self.external_address()?;
        let mut topics = Topics::create(bootstrap, self.security(cell), cell, None)?;
        let read_back = topics.read_back(cell)?;
        let load = self.start_load(cell, bootstrap, &topics)?;
        while !load.wait(POLL_INTERVAL)? {
            self.check_interrupt()?;
        }
        let mut repeat = Repeat {
            read_back,
            ..load.finish(self, false)?
        };
        repeat
            .notes
            .extend(topics.delete().err().map(|why| format!("The lab {why}")));
        Ok(repeat)
    }

    fn local_trial(
        &self,
        cell: &CellPlan,
        cluster: &mut Cluster,
        topics: &Topics,
    ) -> Result<Repeat, Error> {
        let (bootstrap, first_topic) = (cluster.bootstrap(), &topics.names[0]);
        let read_back = topics.read_back(cell)?;
        let mut scene = Scene::new(self, cell, cluster, first_topic);
        scene.set_up()?;

        let load = self.start_load(cell, &bootstrap, topics)?;
        let opens = load.window_opens();
        scene.pause_until(opens)?;
        scene.meter = Some(Meter::open(scene.cluster, first_topic));
        if cell.has_story() {
            scene.play()?;
            if scene.recover()? {
                wait_for_writes(&mut scene, &load)?;
            }
            scene.pause(scene.beat())?;
        }
        hold_until(&mut scene, &load, opens + cell.workload.duration)?;
        if cell.has_story() {
            load.stop()?;
        }
        let (usage, stages) = scene
            .meter
            .take()
            .expect("it was opened above")
            .close(scene.cluster);
        while !load.wait(POLL_INTERVAL)? {
            scene.pause(Duration::ZERO)?;
        }
        let events = scene.watch.events_since(opens);

        if cell.fault != Fault::None {
            scene.cluster.heal()?;
            if !cell.has_story() {
                scene.recover()?;
            }
        }
        let mut repeat = load.finish(self, cell.fault != Fault::None)?;
        repeat.notes.append(&mut scene.notes);
        scene.cluster.check_alive()?;
        let stages = stages.filter(|_| cell.target == TargetKind::Acklog && !cell.has_story());
        Ok(Repeat {
            read_back,
            events,
            brokers: Some(usage),
            stages,
            ..repeat
        })
    }

    fn start_load(
        &self,
        cell: &CellPlan,
        bootstrap: &str,
        topics: &Topics,
    ) -> Result<Generator, Error> {
        let mut workload = cell.workload.clone();
        if cell.has_story() {
            workload.duration += STORY_TIME_MAX;
        } else if cell.fault != Fault::None {
            workload.give_up_after = REFUSAL_TIME;
        }
        let order = LoadOrder {
            bootstrap: bootstrap.split(',').map(str::to_owned).collect(),
            topics: topics.names.clone(),
            cpus: self.plan.generator_cpus.clone(),
            timeline_step: cell.has_story().then_some(STORY_TIMELINE_STEP),
            workload,
        };
        Generator::start(self, &order, self.security(cell))
    }
}

/// Returns early if the load has given up.
fn hold_until(scene: &mut Scene, load: &Generator, closes: Instant) -> Result<(), Error> {
    while Instant::now() < closes && !load.wait(Duration::ZERO)? {
        scene.pause_until(closes.min(Instant::now() + 10 * POLL_INTERVAL))?;
    }
    Ok(())
}

/// Keeps the window open until the outage is over, so that all of it is measured.
fn wait_for_writes(scene: &mut Scene, load: &Generator) -> Result<(), Error> {
    let acks = scene.cell.workload.acks;
    let done = || {
        load.tally().map(|tally| match acks {
            Acks::Zero => tally.sent,
            _ => tally.acked,
        })
    };
    let (before, deadline) = (done()?, Instant::now() + scene.patience());
    while done()? == before && Instant::now() < deadline && !load.wait(Duration::ZERO)? {
        scene.pause(POLL_INTERVAL)?;
    }
    Ok(())
}

/// Brokers remove a deleted topic's files in the background, which must not slow the next trial.
fn wait_for_deletion(cluster: &Cluster, topics: &[String]) {
    let is_left = || {
        let mut names = cluster.brokers().flat_map(|node| node.list("")).flatten();
        names.any(|name| topics.iter().any(|topic| name.starts_with(topic)))
    };
    let deadline = Instant::now() + DELETION_TIMEOUT;
    while is_left() && Instant::now() < deadline {
        std::thread::sleep(POLL_INTERVAL);
    }
}
