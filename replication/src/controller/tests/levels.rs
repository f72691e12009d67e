//! Clusters in the middle of an upgrade.

use super::*;

impl Net {
    fn level(&self) -> FeatureLevel {
        self.broker(1).image().feature_level()
    }

    fn upgrade_broker(&mut self, port: u16) {
        self.kill(Node::Broker(port));
        self.outdated.remove(&Node::Broker(port));
        self.start_broker(port, port.into(), Startup::default());
        self.run_for(SECOND);
    }
}

#[test]
fn the_level_rises_only_once_every_voter_and_registered_broker_supports_it() {
    let mut net = Net::new(3, 1);
    net.outdated.extend((1..=3).map(Node::Voter));
    net.outdated.extend((1..=3).map(Node::Broker));
    net.start_all();
    net.create("t", 3);
    assert_eq!(net.level(), FeatureLevel::V1);

    net.outdated.retain(|node| matches!(node, Node::Broker(_)));
    (1..=2).for_each(|port| net.upgrade_broker(port));
    net.run_for(SESSION);
    assert_eq!(net.level(), FeatureLevel::V1);
    net.kill(Node::Broker(3));
    net.run_for(SESSION);
    assert_eq!(net.level(), FeatureLevel::V1, "it may return as it was");

    net.upgrade_broker(3);
    assert_eq!(net.level(), FeatureLevel::V2);
    net.create("u", 3);
    for id in 1..=3 {
        net.kill(Node::Voter(id));
        net.start_voter(id);
    }
    net.run_until(|net| net.controller().is_some() && net.all_agree());
}

#[test]
fn a_new_cluster_starts_at_the_latest_level_and_refuses_an_older_broker() {
    let mut net = Net::running(3, 2);
    assert_eq!(net.level(), FeatureLevel::LATEST);
    net.outdated.insert(Node::Broker(4));
    net.start_broker(4, 4, Startup::default());
    net.run_for(SESSION);
    assert_eq!(net.broker(1).image().brokers().len(), 3);
}
