//! A rolling upgrade from a released binary, with a group that commits at every step.

use std::env;
use std::path::{Path, PathBuf};

use crate::common::ACKLOG;
use crate::content::{COMMITS, GROUPS};
use crate::nodes::{Nodes, unpack};
use crate::offsets;

#[test]
#[ignore = "needs the released binary: see README.md"]
fn groups_keep_their_offsets_through_a_rolling_upgrade() {
    let old = PathBuf::from(env::var_os("GOLDEN_BINARY").expect("GOLDEN_BINARY"));
    let (old, new) = (old.canonicalize().unwrap(), Path::new(ACKLOG));
    let dir = unpack("v1", "stopped");
    let mut nodes = Nodes::start(&old, dir.path());
    nodes.wait_until_in_sync();
    // Restarts move the coordinator, so the old release gets to read what this one has written.
    let one_upgraded = [(1, new), (2, &*old), (3, &old), (1, new)];
    let steps =
        (one_upgraded.into_iter()).chain([(2, new), (3, &old), (1, new), (2, new), (3, new)]);
    let mut last = COMMITS - 1;
    for (id, binary) in steps {
        last += 1;
        (0..GROUPS).for_each(|group| offsets::commit(&nodes, group, last));
        nodes.restart_as(id, binary);
        nodes.wait_until_in_sync();
        offsets::check(&nodes, last);
    }
    offsets::wait_until_migrated(&nodes);
    for id in [1, 2, 3] {
        nodes.restart(id);
        offsets::check(&nodes, last);
        nodes.wait_until_in_sync();
    }
}
