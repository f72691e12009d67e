//! Running a whole plan, and writing its folder as it goes.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};

use super::clusters::{Bench, Idle};
use super::schedule::{self, Step};
use super::{CellPlan, Error, Lab, Plan, TargetKind};
use crate::report;
use crate::results::{Repeat, Run, RunFolder, Setup};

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
    /// Measurements of this sitting that gave no result.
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
            idle: Idle::default(),
            failures: 0,
            tell: &mut tell,
        };
        let ended = session.run();
        let Session {
            folder,
            failures,
            idle,
            ..
        } = session;
        drop(idle);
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

/// One sitting of a run: all of it, unless it is interrupted and resumed.
struct Session<'a> {
    lab: &'a Lab,
    /// For every repeat of this sitting.
    note: Option<String>,
    folder: RunFolder,
    dir: &'a Path,
    scratch: &'a Path,
    idle: Idle,
    failures: usize,
    tell: &'a mut dyn FnMut(Progress),
}

impl Session<'_> {
    fn run(&mut self) -> Result<(), Error> {
        let lab = self.lab;
        let cells = &lab.expansion.cells;
        let steps = self.steps_left()?;
        let time = steps
            .iter()
            .map(|step| lab.time_of(&cells[step.cell]))
            .sum();
        (self.tell)(Progress::Planned {
            measurements: steps.len(),
            time,
        });

        let mut reported = Instant::now();
        for (index, step) in steps.iter().enumerate() {
            lab.check_interrupt()?;
            lab.hosts.check_connected()?;
            self.measure(
                step.cell,
                steps[index + 1..].iter().map(|step| &cells[step.cell]),
            )?;
            if reported.elapsed() >= REPORT_INTERVAL {
                report::write(self.dir, self.folder.run())?;
                reported = Instant::now();
            }
        }
        Ok(())
    }

    fn steps_left(&mut self) -> Result<Vec<Step>, Error> {
        let lab = self.lab;
        let cells = &lab.expansion.cells;
        for (index, cell) in cells.iter().enumerate() {
            let known = &self.folder.run().cells[index];
            let is_new = known.skipped.is_none() && known.repeats.is_empty();
            if let Some(reason) = lab.skip_reason(cell).filter(|_| is_new) {
                self.folder.skip(index, reason)?;
            }
        }
        let mut steps = schedule::interleave(cells, lab.plan.repeats, lab.plan.seed);
        steps.retain(|step| {
            let done = self.folder.run().cells[step.cell].repeats.len();
            step.round as usize >= done && lab.skip_reason(&cells[step.cell]).is_none()
        });
        Ok(steps)
    }

    fn measure<'c>(
        &mut self,
        index: usize,
        coming: impl Iterator<Item = &'c CellPlan>,
    ) -> Result<(), Error> {
        let lab = self.lab;
        let cell = &lab.expansion.cells[index];
        let mut bench = self.bench(index, cell)?;
        let setup = &cell.setup();
        (self.tell)(Progress::Measuring { setup });
        let outcome = lab.measure(cell, bench.as_mut().map(|bench| &mut bench.cluster));
        // Whatever fails while the lab is being stopped says nothing about the cell.
        if outcome.is_err() {
            lab.check_interrupt()?;
        }
        (self.tell)(Progress::Measured {
            setup,
            weight: lab.time_of(cell),
            outcome: outcome.as_ref(),
        });
        match outcome {
            Ok(mut repeat) => {
                if let Some(bench) = bench {
                    repeat.notes.extend(bench.notes.iter().cloned());
                    self.idle.offer(bench, cell, coming);
                }
                repeat.notes.extend(self.note.clone());
                self.folder.add(index, repeat)?;
            }
            Err(error) => {
                self.failures += 1;
                self.folder.fail(index, &error.to_string())?;
                lab.hosts.check_connected()?;
            }
        }
        Ok(())
    }

    fn bench(&mut self, index: usize, cell: &CellPlan) -> Result<Option<Bench>, Error> {
        let lab = self.lab;
        match cell.target {
            TargetKind::External => Ok(None),
            TargetKind::Acklog => {
                let bench = lab.launch(cell, self.scratch)?;
                self.folder.describe_target(
                    index,
                    &lab.describe_running_acklog(cell, bench.cluster.node(1))?,
                )?;
                Ok(Some(bench))
            }
            TargetKind::Kafka => {
                if let Some(bench) = self.idle.take(cell) {
                    return Ok(Some(bench));
                }
                (self.tell)(Progress::StartingKafka);
                let mut bench = lab.launch(cell, self.scratch)?;
                (self.tell)(Progress::WarmingUpKafka);
                lab.warm_up(&mut bench, cell)?;
                Ok(Some(bench))
            }
        }
    }
}
