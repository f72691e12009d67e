//! From a plan's lists of words to checked cells.

use std::collections::{BTreeMap, BTreeSet};

use super::cell::CellPlan;
use super::check::check;
use super::matrix::Matrix;
use super::model::{Plan, PlanError};
use super::{hosts, keys};
use crate::results::{Fault, Setup};

/// Days of measuring, even at a few seconds each.
const COMBINATIONS_MAX: usize = 20_000;

/// A plan's cells, in its order and each once.
#[derive(Clone, Debug, Default)]
pub struct Expansion {
    pub(crate) cells: Vec<CellPlan>,
    /// Combinations that cannot be had, counted by reason.
    pub left_out: BTreeMap<String, usize>,
}

impl Expansion {
    pub fn setups(&self) -> Vec<Setup> {
        self.cells.iter().map(CellPlan::setup).collect()
    }

    pub fn most_repeats(&self) -> u32 {
        self.cells
            .iter()
            .map(|cell| cell.repeats)
            .max()
            .unwrap_or(1)
    }
}

/// One value of one key, and the block that gave it (none for the plan's common keys).
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Choice<'a> {
    block: Option<usize>,
    key: &'a str,
    value: &'a str,
}

impl Plan {
    /// Checks everything, and lists the cells.
    ///
    /// An impossible combination is left out, so that lists can be crossed freely. It is an error
    /// if that leaves some value of some list with no cell at all.
    pub fn expand(&self) -> Result<Expansion, PlanError> {
        hosts::check(&self.hosts).map_err(PlanError)?;
        self.check_words()?;
        let mut expansion = Expansion::default();
        let mut seen = BTreeSet::new();
        let mut measured = BTreeSet::new();
        let mut obstacles = Vec::new();
        for choices in self.combinations()? {
            let cell = self.cell(&choices).expect("every word was checked");
            match check_round_trip(&choices, &cell).and_then(|()| check(&cell, self)) {
                Ok(()) => {
                    measured.extend(choices);
                    if seen.insert(cell.setup()) {
                        expansion.cells.push(cell);
                    }
                }
                Err(reason) => {
                    *expansion.left_out.entry(reason.clone()).or_default() += 1;
                    obstacles.push((choices, reason));
                }
            }
        }
        for (choices, reason) in &obstacles {
            let asked = |choice: &&Choice| {
                let matrix = self.matrix(choice.block);
                !matrix.yields || matrix.insists_on.as_deref() == Some(choice.key)
            };
            let unmet = choices
                .iter()
                .filter(asked)
                .find(|choice| !measured.contains(choice));
            if unmet.is_some() || expansion.cells.is_empty() {
                let block = choices.iter().find_map(|choice| choice.block);
                return Err(self.error(block, format!("impossible combination: {reason}")));
            }
        }
        Ok(expansion)
    }

    fn check_words(&self) -> Result<(), PlanError> {
        keys::repeats(&self.repeats.to_string())
            .map_err(|why| PlanError(format!("repeats: {why}")))?;
        for layer in self.profiles.values().chain([&self.broker]) {
            let settings = [&layer.all, &layer.acklog, &layer.kafka]
                .into_iter()
                .flatten();
            for (setting, _) in settings {
                keys::check_not_an_axis(setting).map_err(PlanError)?;
            }
        }
        for block in [None].into_iter().chain((0..self.blocks.len()).map(Some)) {
            for (key, values) in &self.matrix(block).axes {
                if values.is_empty() {
                    return Err(self.error(block, format!("{key}: the list is empty")));
                }
                for value in values {
                    self.cell(&[Choice { block, key, value }])
                        .map_err(|why| self.error(block, why))?;
                }
            }
        }
        Ok(())
    }

    fn combinations(&self) -> Result<Vec<Vec<Choice<'_>>>, PlanError> {
        let blocks: Vec<_> = match self.blocks.len() {
            0 => vec![None],
            count => (0..count).map(Some).collect(),
        };
        let mut all = Vec::new();
        for block in blocks {
            let mut combinations = vec![Vec::new()];
            for axis in self.axes(block) {
                if all.len() + combinations.len() * axis.len() > COMBINATIONS_MAX {
                    return Err(PlanError(format!(
                        "the plan has more than {COMBINATIONS_MAX} cells; shorten some of its lists"
                    )));
                }
                combinations = combinations
                    .iter()
                    .flat_map(|before| axis.iter().map(move |&next| [before, &[next][..]].concat()))
                    .collect();
            }
            all.extend(combinations);
        }
        Ok(all)
    }

    /// The block's lists, and the common ones that it does not replace.
    fn axes(&self, block: Option<usize>) -> Vec<Vec<Choice<'_>>> {
        let mut axes = BTreeMap::new();
        for block in [None, block] {
            for (key, values) in &self.matrix(block).axes {
                let rank = keys::names().position(|name| name == key);
                let choices = values.iter().map(|value| Choice { block, key, value });
                axes.insert((rank, key), choices.collect());
            }
        }
        axes.into_values().collect()
    }

    fn cell(&self, choices: &[Choice]) -> Result<CellPlan, String> {
        let build = |fault, replication_factor| {
            let mut cell = CellPlan::new(self, fault, replication_factor);
            choices
                .iter()
                .try_for_each(|choice| keys::apply(&mut cell, choice.key, choice.value))?;
            cell.brokers = cell.brokers.max(cell.zones.into());
            Ok::<_, String>(cell)
        };
        // The first pass finds the two values that other defaults depend on.
        let first = build(Fault::None, self.brokers.clamp(1, 3) as u16)?;
        if let Some(name) = first
            .profile
            .filter(|name| !self.profiles.contains_key(name))
        {
            return Err(format!(
                "profile: there is no table [profiles.{name}] in the plan"
            ));
        }
        build(first.fault, first.replication_factor)
    }

    fn matrix(&self, block: Option<usize>) -> &Matrix {
        block.map_or(&self.common, |index| &self.blocks[index])
    }

    fn error(&self, block: Option<usize>, message: String) -> PlanError {
        match block.filter(|_| !self.matrix(block).yields) {
            Some(index) => PlanError(format!("in [[cells]] number {}: {message}", index + 1)),
            None => PlanError(message),
        }
    }
}

/// `zone_rtt` and `delay` set one value.
fn check_round_trip(choices: &[Choice], cell: &CellPlan) -> Result<(), String> {
    let has = |key| choices.iter().any(|choice| choice.key == key);
    match has("zone_rtt") {
        true if has("delay") => Err("give zone_rtt or delay, not both".into()),
        true if cell.zones == 0 && !cell.delay.is_zero() => {
            Err("zone_rtt needs 3 zones or more".into())
        }
        _ => Ok(()),
    }
}
