//! Once the cluster has healed, no transaction stays open. This holds beyond the fault budget too.

use super::violations::Verdict;
use crate::world::World;

pub fn check(world: &World) -> Verdict {
    for (id, _) in world.image.partitions() {
        for host in world.setup.broker_hosts() {
            if let Some(open) = (world.log(host, id)).and_then(|log| log.open_transactions().next())
            {
                let name = &world.history.partitions[&id].name;
                return Err(format!("{name}: broker {host} still has {open:?}"));
            }
        }
    }
    Ok(())
}
