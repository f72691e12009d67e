//! Raft alone, with every message delivered at once.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;
use std::time::Instant;

use acklog_engine::sim::MemDisk;

use super::{Bootstrap, Consensus, Opened, Progress, RaftId, open};
use crate::controller::VoterConfig;
use crate::metadata::{ClusterId, FeatureLevel, VoterId};

fn form(ids: [VoterId; 3]) -> [Consensus; 3] {
    let mut random = fastrand::Rng::with_seed(1);
    let stores = ids.map(|id| {
        let (disk, config) = (Arc::new(MemDisk::new()), VoterConfig::new(id, ids.into()));
        match open(disk, Path::new("/voter"), &config, &mut random).unwrap() {
            Opened::Unformatted(unformatted) => unformatted,
            Opened::Formed(_) => unreachable!("the disk is empty"),
        }
    });
    let bootstrap = Bootstrap {
        cluster_id: ClusterId::default(),
        initial_voters: stores
            .iter()
            .map(|unformatted| unformatted.raft_id)
            .collect(),
        level: FeatureLevel::LATEST,
        recoveries: 0,
    };
    stores.map(|unformatted| {
        Consensus::new(unformatted.form(bootstrap.clone()).unwrap(), random.u64(..))
    })
}

/// Returns the place of the active controller, after several election timeouts.
fn run(voters: &mut [Consensus; 3]) -> usize {
    for place in (0..3).cycle().take(300) {
        let (voter, mut progress) = (&mut voters[place], Progress::default());
        voter.tick();
        voter.begin_term();
        voter.advance(Instant::now(), &mut progress).unwrap();
        for message in progress.messages {
            let receiver = voters.iter_mut().find(|it| it.raft_id() == message.to);
            receiver.unwrap().step(message);
        }
    }
    let is_active = |voter: &Consensus| voter.active_in().is_some();
    voters.iter().position(is_active).unwrap()
}

#[test]
fn a_leader_that_commits_its_own_removal_steps_down() {
    let mut voters = form([1, 2, 3].map(VoterId));
    let leader = run(&mut voters);
    let id = voters[leader].raft_id().voter();
    let stale = RaftId::draw(id, &mut fastrand::Rng::with_seed(2));
    assert!(voters[leader].replace_wiped_voters(&BTreeMap::from([(id, stale)])));
    assert_ne!(run(&mut voters), leader);
}
