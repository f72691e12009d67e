//! Once faults stop, the cluster becomes whole again.

use std::time::Duration;

use super::violations::Verdict;
use crate::ids::{broker_id, host_of};
use crate::world::World;

/// How long it may take.
pub const LIMIT: Duration = Duration::from_secs(30);

pub fn check(world: &World) -> Verdict {
    let revision = world.image.revision();
    world.controller().ok_or("there is no controller")?;
    for host in world.setup.voter_hosts() {
        let stats = world.voter(host).map(|voter| voter.stats());
        if !stats.is_some_and(|stats| stats.is_voting && stats.revision == revision) {
            return Err(format!("voter {host} is not back: {stats:?}"));
        }
    }
    for host in world.setup.broker_hosts() {
        if !world.is_active(host) || !world.knows(host, |image| image.revision() == revision) {
            return Err(format!("broker {host} is not active and up to date"));
        }
    }
    for (id, state) in world.image.partitions() {
        let name = &world.history.partitions[&id].name;
        let leaders = world.leader(id).and_then(|host| world.log(host, id));
        let end = leaders
            .ok_or_else(|| format!("{name} has no leader"))?
            .end_offset();
        if state.reassignment.is_some() {
            return Err(format!("{name} is still being moved"));
        }
        let is_stray = |&host: &_| {
            !state.replicas.contains(&broker_id(host))
                && world.has_files(host, id)
                && !world.history.unregistered.contains(&host)
                // Such a log can seem newer than the metadata, and is then kept with a warning.
                && !world.had_epoch_flipped(host, id)
        };
        if let Some(host) = world.setup.broker_hosts().find(is_stray) {
            return Err(format!("{name}: broker {host} has kept its files"));
        }
        for &broker in &state.replicas {
            let is_level = world.log(host_of(broker), id).is_some_and(|log| {
                (log.high_watermark(), log.end_offset()) == (end, end)
                    && log.damage().is_none()
                    && log.failure().is_none()
            });
            if !is_level || !state.isr.contains(&broker) {
                return Err(format!("{name}: broker {broker} is not in sync"));
            }
        }
    }
    Ok(())
}
