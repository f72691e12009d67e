//! Every figure of a run, as it is saved.

use std::collections::BTreeMap;
use std::path::Path;

use acklog_loadgen::results::Machine;
use serde::Serialize;

/// By name, which ends in the unit.
pub type Figures = BTreeMap<&'static str, f64>;

#[derive(Serialize)]
pub struct Results {
    pub machine: Machine,
    pub rounds: u32,
    pub is_smoke_run: bool,
    /// How warm it was.
    pub kafka: Option<String>,
    pub samples: Vec<Sample>,
    pub failures: Vec<String>,
}

#[derive(Serialize)]
pub struct Sample {
    case: String,
    side: &'static str,
    round: u32,
    figures: Figures,
}

impl Results {
    pub fn new(dir: &Path, rounds: u32, is_smoke_run: bool) -> Self {
        Self {
            machine: Machine::read(Some(dir)),
            rounds,
            is_smoke_run,
            kafka: None,
            samples: Vec::new(),
            failures: Vec::new(),
        }
    }

    pub fn add(
        &mut self,
        case: String,
        side: &'static str,
        round: u32,
        outcome: anyhow::Result<Figures>,
    ) {
        match outcome {
            Ok(figures) => self.samples.push(Sample {
                case,
                side,
                round,
                figures,
            }),
            Err(error) => (self.failures).push(format!("{case}, {side}, round {round}: {error:#}")),
        }
    }

    pub fn figure(&self, case: &str, side: &str, round: u32, name: &str) -> Option<f64> {
        let is_wanted = |it: &&Sample| (&*it.case, it.side, it.round) == (case, side, round);
        self.samples
            .iter()
            .find(is_wanted)?
            .figures
            .get(name)
            .copied()
    }
}
