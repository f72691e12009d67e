//! Running a whole plan, and writing its folder as it goes.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};

use super::context::Lab;
use super::error::Error;
use super::plan::{CellPlan, Plan};
use super::pool::{Pool, Running, cluster_spec};
use super::schedule::Turn;
use super::{search, trial, warmup};
use crate::cluster::Cluster;
use crate::report;
use crate::results::{Rate, Repeat, Run, RunFolder, Setup};

/// The plan as it was run, flags included, so that resuming needs neither again unless some of it
/// is private.
const PLAN_FILE: &str = "plan.json";
const PLAN_FILE_VERSION: u32 = 1;
/// Raw data is stored after every measurement; the report is drawn from it this often.
const REPORT_INTERVAL: Duration = Duration::from_secs(30);

/// A run's folder, and what to do if it already holds a run.
#[derive(Clone, Debug)]
pub enum Destination {
    New(PathBuf),
    Overwrite(PathBuf),
    Resume(PathBuf),
}

impl Destination {
    pub fn dir(&self) -> &Path {
        let (Self::New(dir) | Self::Overwrite(dir) | Self::Resume(dir)) = self;
        dir
    }
}

/// What a run is doing. It is told only between measurements, never during one.
#[derive(Debug)]
#[non_exhaustive]
pub enum Progress<'a> {
    /// Always first. `time` is the sum of the `weight`s to come.
    Planned {
        measurements: usize,
        time: Duration,
    },
    StartingKafka,
    WarmingUpKafka,
    Measuring {
        setup: &'a Setup,
        /// How many more settings share its fault.
        others: usize,
    },
    Measured {
        setup: &'a Setup,
        weight: Duration,
        outcome: Result<&'a Repeat, &'a Error>,
    },
}

#[derive(Debug)]
#[non_exhaustive]
pub struct Outcome {
    pub run: Run,
    pub interrupted: bool,
    /// Measurements since the start, or since resuming, that gave no result.
    pub failures: usize,
}

#[derive(Serialize, Deserialize)]
struct SavedPlan {
    version: u32,
    plan: Plan,
}

/// The plan of the run in `dir`, without the values of private broker settings.
pub fn saved_plan(dir: &Path) -> Result<Plan, Error> {
    RunFolder::read(dir)?;
    let path = dir.join(PLAN_FILE);
    let text = fs::read(&path).map_err(Error::io(&path))?;
    let saved: SavedPlan = serde_json::from_slice(&text).map_err(Error::io(&path))?;
    if saved.version != PLAN_FILE_VERSION {
        let (path, found) = (path.display(), saved.version);
        return Err(Error::Machine(format!(
            "{path} has version {found}: resume with the acklog that wrote it"
        )));
    }
    Ok(saved.plan)
}

impl Lab {
    /// Measures every cell that the folder lacks, and writes the report.
    ///
    /// A measurement that fails is recorded, and the run goes on. A cluster that cannot start ends
    /// it, and so does a host that is lost.
    pub fn run(
        &mut self,
        destination: &Destination,
        mut tell: impl FnMut(Progress),
    ) -> Result<Outcome, Error> {
        self.connect()?;
        self.check_machine()?;
        self.check_external_cluster()?;
        let scratch = self.storage.scratch()?;
        let folder = self.open(destination)?;
        let mut session = Session {
            lab: self,
            note: match destination {
                Destination::Resume(_) => self.resumption_note(&folder.run().about)?,
                _ => None,
            },
            folder,
            dir: destination.dir(),
            scratch: scratch.path(),
            pool: Pool::default(),
            failures: 0,
            tell: &mut tell,
        };
        let ended = session.run();
        let Session {
            folder,
            failures,
            pool,
            ..
        } = session;
        drop(pool);
        let reported = report::write(destination.dir(), folder.run());
        let interrupted = matches!(ended, Err(Error::Interrupted));
        if !interrupted {
            ended?;
        }
        reported?;
        Ok(Outcome {
            run: folder.run().clone(),
            interrupted,
            failures,
        })
    }

    fn open(&self, destination: &Destination) -> Result<RunFolder, Error> {
        let setups = self.expansion.setups();
        let folder = match destination {
            Destination::New(dir) => RunFolder::create(dir, self.about()?, setups)?,
            Destination::Overwrite(dir) => RunFolder::overwrite(dir, self.about()?, setups)?,
            Destination::Resume(dir) => {
                let folder = RunFolder::resume(dir)?;
                let same_cells = folder
                    .run()
                    .cells
                    .iter()
                    .map(|cell| &cell.setup)
                    .eq(&setups);
                let same = same_cells && saved_plan(dir)?.published() == self.plan.published();
                return if same {
                    Ok(folder)
                } else {
                    Err(Error::OtherPlan(dir.clone()))
                };
            }
        };
        let path = destination.dir().join(PLAN_FILE);
        let saved = SavedPlan {
            version: PLAN_FILE_VERSION,
            plan: self.plan.published(),
        };
        let json = serde_json::to_string_pretty(&saved).expect("a plan has only string keys");
        fs::write(&path, json + "\n").map_err(Error::io(&path))?;
        Ok(folder)
    }
}

/// A run from its start, or from where it is resumed.
struct Session<'a> {
    lab: &'a Lab,
    /// For every repeat that it adds.
    note: Option<String>,
    folder: RunFolder,
    dir: &'a Path,
    scratch: &'a Path,
    pool: Pool,
    failures: usize,
    tell: &'a mut dyn FnMut(Progress),
}

impl Session<'_> {
    fn run(&mut self) -> Result<(), Error> {
        let lab = self.lab;
        let first = |turn: &Turn| &lab.expansion.cells[turn.cells[0]];
        let turns = self.turns_left()?;
        (self.tell)(Progress::Planned {
            measurements: turns.iter().map(|turn| turn.cells.len()).sum(),
            time: turns.iter().map(|turn| lab.time_of(first(turn))).sum(),
        });

        let mut reported = Instant::now();
        for (index, turn) in turns.iter().enumerate() {
            lab.check_interrupt()?;
            lab.hosts.check_connected()?;
            let mut running = self.cluster_for(turn.cells[0])?;
            if self.measure(turn, running.as_mut())?
                && let Some(running) = running
            {
                let coming = turns[index + 1..].iter().map(|t| (first(t), t.round));
                let last = (first(turn), turn.round);
                self.pool.offer(running, lab.is_jvm(last.0), last, coming);
            }
            if reported.elapsed() >= REPORT_INTERVAL {
                report::write(self.dir, self.folder.run())?;
                reported = Instant::now();
            }
        }
        Ok(())
    }

    fn turns_left(&mut self) -> Result<Vec<Turn>, Error> {
        for (index, cell) in self.lab.expansion.cells.iter().enumerate() {
            let known = &self.folder.run().cells[index];
            let is_new = known.skipped.is_none() && known.repeats.is_empty();
            if let Some(reason) = self.lab.skip_reason(cell).filter(|_| is_new) {
                self.folder.skip(index, reason)?;
            }
        }
        let mut turns = self.lab.turns();
        turns.retain_mut(|Turn { cells, round }| {
            cells.retain(|&cell| {
                let mut repeats = (0..).zip(&self.folder.run().cells[cell].repeats);
                !repeats.any(|(place, repeat)| repeat.round.unwrap_or(place) == *round)
            });
            !cells.is_empty()
        });
        Ok(turns)
    }

    /// Stores what it measures, or why it could not. Says whether the cluster is still sound.
    fn measure(&mut self, turn: &Turn, running: Option<&mut Running>) -> Result<bool, Error> {
        let lab = self.lab;
        let cells = Vec::from_iter(turn.cells.iter().map(|&cell| &lab.expansion.cells[cell]));
        let notes = running.iter().flat_map(|running| &running.notes);
        let notes = Vec::from_iter(notes.chain(&self.note).cloned());
        (self.tell)(Progress::Measuring {
            setup: &cells[0].setup(),
            others: cells.len() - 1,
        });
        let cluster = running.map(|running| &mut running.cluster);
        let outcome = measure(lab, &cells, cluster, turn.round);
        // Whatever fails while the lab is being stopped says nothing about the cells.
        if outcome.is_err() {
            lab.check_interrupt()?;
        }
        for (place, &index) in turn.cells.iter().enumerate() {
            let outcome = outcome.as_ref().map(|repeats| &repeats[place]);
            (self.tell)(Progress::Measured {
                setup: &cells[place].setup(),
                weight: lab.time_of(cells[0]) / cells.len() as u32,
                outcome,
            });
            match outcome.cloned() {
                Ok(mut repeat) => {
                    repeat.round = Some(turn.round);
                    repeat.notes.extend_from_slice(&notes);
                    self.folder.add(index, repeat)?;
                }
                Err(error) => {
                    self.failures += 1;
                    self.folder.fail(index, &error.to_string())?;
                }
            }
        }
        if outcome.is_err() {
            lab.hosts.check_connected()?;
        }
        Ok(outcome.is_ok())
    }

    /// None for an external cluster.
    fn cluster_for(&mut self, index: usize) -> Result<Option<Running>, Error> {
        let (lab, cell) = (self.lab, &self.lab.expansion.cells[index]);
        let Some(target) = lab.target(cell) else {
            return Ok(None);
        };
        if let Some(running) = self.pool.take(cell) {
            return Ok(Some(running));
        }
        if lab.is_jvm(cell) {
            (self.tell)(Progress::StartingKafka);
        }
        let spec = cluster_spec(lab, target, cell).temporary_in(self.scratch);
        let (mut cluster, mut notes) = (Cluster::launch(spec)?, Vec::new());
        if lab.is_jvm(cell) {
            (self.tell)(Progress::WarmingUpKafka);
            notes.push(warmup::warm_up(lab, &mut cluster, cell)?);
        }
        let description = lab.describe_running(cell, cluster.node(1))?;
        self.folder.describe_target(index, &description)?;
        Ok(Some(Running { cluster, notes }))
    }
}

/// One trial, or the trials of a search.
fn measure(
    lab: &Lab,
    cells: &[&CellPlan],
    mut cluster: Option<&mut Cluster>,
    round: u32,
) -> Result<Vec<Repeat>, Error> {
    let Rate::Search { p99 } = cells[0].workload.rate else {
        return trial::run(lab, cells, cluster, round);
    };
    let mut cell = cells[0].clone();
    let found = search::run(&cells[0].workload, p99, |rate| {
        cell.workload.rate = rate;
        trial::run(lab, &[&cell], cluster.as_deref_mut(), round).map(|mut one| one.remove(0))
    });
    Ok(vec![found?])
}
