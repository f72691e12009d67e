//! A plan as it was written.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::hosts::{self, Assignment, HostPlan, Role};
use super::matrix::Matrix;
use super::settings::BrokerSettings;
use crate::load::ClientSettings;
use crate::results::{is_secret, scrub};

/// Stands in a published plan for a value that is left out.
const HIDDEN: &str = "<hidden>";

/// A plan that cannot run. The text names the key, the value and what it may be.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct PlanError(pub(crate) String);

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Plan {
    pub title: String,
    pub description: String,
    /// Whatever a reader of the report must know about how the plan was made.
    pub notes: Vec<String>,
    /// Of a cell whose block does not say.
    pub repeats: u32,
    /// Cells that differ only in their durability settings meet their fault together.
    pub share_faults: bool,
    /// Of payloads, the order of cells and the timing of faults.
    pub seed: u64,
    pub brokers: usize,
    /// About the most that the brokers' logs may take together.
    pub disk_budget: Option<u64>,
    /// The longest that Kafka is warmed up.
    pub jvm_warmup_ms: u64,
    pub broker_cpus: Vec<usize>,
    pub generator_cpus: Vec<usize>,
    pub broker: BrokerSettings,
    /// Further broker settings, which a cell asks for with its `profile` key.
    pub profiles: BTreeMap<String, BrokerSettings>,
    /// What holds for every block that does not say otherwise.
    pub common: Matrix,
    /// With no block, `common` alone gives the cells.
    pub blocks: Vec<Matrix>,
    /// Empty if everything runs on the lab's own machine.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(crate) hosts: Vec<HostPlan>,
    pub(super) quick: bool,
}

impl Default for Plan {
    fn default() -> Self {
        Self {
            title: String::new(),
            description: String::new(),
            notes: Vec::new(),
            repeats: 1,
            share_faults: false,
            seed: 1,
            brokers: 3,
            disk_budget: None,
            jvm_warmup_ms: 90_000,
            broker_cpus: Vec::new(),
            generator_cpus: Vec::new(),
            broker: BrokerSettings::default(),
            profiles: BTreeMap::new(),
            common: Matrix::default(),
            blocks: Vec::new(),
            hosts: Vec::new(),
            quick: false,
        }
    }
}

impl Plan {
    /// Puts these keys in place of the plan's own, in every block.
    pub fn override_with(&mut self, overrides: &Matrix) {
        for (key, values) in &overrides.axes {
            for block in &mut self.blocks {
                block.axes.remove(key);
                block.yields = true;
            }
            self.common.axes.insert(key.clone(), values.clone());
        }
    }

    /// Gives every cell this many repeats, whatever its block says.
    pub fn repeat_all(&mut self, repeats: u32) {
        self.repeats = repeats;
        for block in &mut self.blocks {
            block.remove("repeats");
        }
    }

    /// Takes a client's settings for the keys that the plan does not set itself.
    pub fn default_to(&mut self, mut client: ClientSettings) {
        let matrices = || self.blocks.iter().chain([&self.common]);
        client.yield_to(|key| matrices().any(|matrix| matrix.get(key).is_some()));
        for setting in &client.applied {
            self.common.set(setting.key, &setting.value);
        }
        self.notes.extend(client.note());
    }

    /// The same cells, once each, and only long enough to see that they work.
    pub fn shorten(&mut self) {
        const QUICK_JVM_WARMUP_MS: u64 = 15_000;
        self.quick = true;
        self.repeat_all(1);
        self.jvm_warmup_ms = self.jvm_warmup_ms.min(QUICK_JVM_WARMUP_MS);
        for matrix in self.blocks.iter_mut().chain([&mut self.common]) {
            matrix
                .axes
                .retain(|key, _| !["duration", "warmup"].contains(&key.as_str()));
        }
    }

    /// The plan without its hosts' names, and without the broker settings' secrets, private paths and addresses.
    pub(crate) fn published(&self) -> Self {
        let mut plan = self.clone();
        plan.hosts.iter_mut().for_each(|host| host.hide(HIDDEN));
        let layers = plan.profiles.values_mut().chain([&mut plan.broker]);
        let settings =
            layers.flat_map(|layer| [&mut layer.all, &mut layer.acklog, &mut layer.kafka]);
        for (key, value) in settings.flatten() {
            if is_secret(key) || scrub(value) != *value {
                *value = HIDDEN.into();
            }
        }
        plan
    }

    /// Refuses a published plan whose hidden values have not been given again.
    pub(crate) fn check_nothing_is_hidden(&self) -> Result<(), PlanError> {
        let layers = self.profiles.values().chain([&self.broker]);
        let mut settings = layers
            .flat_map(|layer| [&layer.all, &layer.acklog, &layer.kafka])
            .flatten();
        let setting = settings.find(|(_, value)| *value == HIDDEN);
        let hosts = self.hosts.iter().any(|host| host.ssh == HIDDEN);
        match setting
            .map(|(key, _)| key.as_str())
            .or(hosts.then_some("hosts"))
        {
            None => Ok(()),
            Some(key) => Err(PlanError(format!(
                "the run's folder does not record `{key}`, which may be secret or private; add \
                 --resume to the plan and flags that started the run"
            ))),
        }
    }

    pub(crate) fn assignments(&self, with_cluster: bool) -> Vec<Assignment> {
        hosts::assignments(&self.hosts, self.brokers, with_cluster)
    }

    pub(crate) fn has_host_for(&self, role: Role) -> bool {
        hosts::numbers_of(&self.hosts, role).next().is_some()
    }
}
