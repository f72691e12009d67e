//! The controller's part in `commit.rule`, outside elections: checking it, and asking for handovers.

use super::draft::Draft;
use super::election::Intent;
use crate::metadata::RefusalKind::InvalidConfig;
use crate::metadata::{
    BrokerId, CommitRule, Config, FeatureLevel, Image, Partition, Record, Refusal, Topic,
};
use crate::planted::{self, Bug};

impl Draft<'_> {
    /// Asks a stopping broker to let its followers catch up. Returns whether they all have.
    pub fn prepare_handover(&mut self, id: BrokerId) -> bool {
        let is_waiting = |_, partition: &Partition| {
            partition.leader == Some(id) && partition.max_incomplete > 0 && partition.isr.len() > 1
        };
        let why = format_args!("broker {id} is about to shut down");
        self.change_all(is_waiting, Intent::PrepareHandover, &why);
        !self
            .image
            .partitions()
            .any(|(id, state)| is_waiting(id, state))
    }
}

/// Refuses settings for a topic of this replication factor that ask for a rule it cannot keep.
pub(super) fn check_topic(image: &Image, config: &Config, factor: usize) -> Result<(), Refusal> {
    if CommitRule::of(config) == CommitRule::Isr {
        return Ok(());
    }
    image.require_level(FeatureLevel::V2, "commit.rule=min-isr")?;
    let min_isr = image.durability_of(config).effective_min_isr(factor);
    if min_isr == 1 && !planted::is_on(Bug::CommitAloneAtMinIsr1) {
        return Err(InvalidConfig.because(
            "commit.rule=min-isr needs min.insync.replicas and a replication factor of at least \
             2. With 1, acks=all would promise no more than acks=1.",
        ));
    }
    Ok(())
}

pub(super) fn check_existing(image: &Image, topic: &Topic, config: &Config) -> Result<(), Refusal> {
    let factors = topic.partitions.iter().map(Partition::replication_factor);
    check_topic(image, config, factors.min().unwrap_or_default())
}

/// Refuses defaults for the cluster that would leave some topic with such settings.
pub(super) fn check_defaults(image: &Image, defaults: &Config) -> Result<(), Refusal> {
    let mut after = image.clone();
    after.apply_record(&Record::SetClusterConfig(defaults.clone()));
    let is_valid = |topic: &&Topic| check_existing(image, topic, &topic.config).is_ok();
    image.topics().filter(is_valid).try_for_each(|topic| {
        check_existing(&after, topic, &topic.config).map_err(|refusal| {
            let message = format!("Topic '{}': {}", topic.name, refusal.message);
            refusal.kind.because(message)
        })
    })
}
