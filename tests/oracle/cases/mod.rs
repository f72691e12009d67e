//! The cases: short scripts whose transcripts must be the same on both brokers.

mod access;
mod batch;
mod cluster;
mod committed;
mod compaction;
mod configs;
mod consumer_groups;
mod fetch;
mod framing;
mod groups;
mod idempotence;
mod offsets;
mod produce;
mod reassignment;
mod topics;
mod transactions;

use std::ops::RangeInclusive;

use kafka_protocol::messages::ApiKey;

use crate::probe::Probe;
pub use committed::commit_an_offset;

pub struct Case {
    pub name: String,
    /// The case applies only to a broker that advertises this version of this API.
    pub needs: Option<(ApiKey, i16)>,
    /// It looks at the whole cluster, or changes it, so it runs while no other case does.
    pub runs_alone: bool,
    pub script: Box<dyn Fn(&mut Probe) + Sync>,
}

pub fn all() -> Vec<Case> {
    let mut cases = Cases(Vec::new());
    for add in [
        cluster::add,
        framing::add,
        produce::add,
        batch::add,
        idempotence::add,
        fetch::add,
        offsets::add,
        compaction::add,
        topics::add,
        configs::add,
        reassignment::add,
        groups::add,
        committed::add,
        access::add,
        consumer_groups::add,
        transactions::add,
    ] {
        add(&mut cases);
    }
    cases.0
}

/// The end of a case's name, and how it changes a sound request.
type Variation<R> = (&'static str, fn(&mut R));

struct Cases(Vec<Case>);

impl Cases {
    fn add(&mut self, name: &str, script: impl Fn(&mut Probe) + Sync + 'static) -> &mut Case {
        self.0.push(Case {
            name: name.to_owned(),
            needs: None,
            runs_alone: false,
            script: Box::new(script),
        });
        self.0.last_mut().unwrap()
    }

    fn add_alone(&mut self, name: &str, script: fn(&mut Probe)) {
        self.add(name, script).runs_alone = true;
    }

    /// One case for each version.
    fn add_versions(
        &mut self,
        name: &str,
        key: ApiKey,
        versions: RangeInclusive<i16>,
        script: fn(&mut Probe, i16),
    ) {
        for version in versions {
            self.add(&format!("{name}-v{version:02}"), move |probe| {
                script(probe, version)
            })
            .needs = Some((key, version));
        }
    }
}
