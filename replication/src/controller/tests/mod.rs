//! Voters and brokers together. Every duration here is simulated time.

mod levels;
mod net;
mod storage;

use std::collections::BTreeSet;
use std::time::Duration;

use acklog_engine::sim::MemDisk;

use self::net::{Net, Node};
use super::{DEFAULT_HEARTBEAT_INTERVAL, DEFAULT_SESSION_TIMEOUT as SESSION, VoterError};
use crate::membership::{Effect, Fatal, Membership, Startup, Ticket};
use crate::metadata::*;

const SECOND: Duration = Duration::from_secs(1);

impl Net {
    /// With brokers 1, 2 and 3, each on the port of its id.
    fn running(voters: i32, seed: u64) -> Self {
        let mut net = Self::new(voters, seed);
        net.start_all();
        net
    }

    fn start_all(&mut self) {
        (1..=self.disks.len() as i32).for_each(|id| self.start_voter(id));
        (1..=3).for_each(|id| self.start_broker(id, id.into(), Startup::default()));
        self.run_until(|net| (1..=3).all(|port| net.broker(port).is_active()));
    }

    fn broker(&self, port: u16) -> &Membership {
        &self.brokers[&port].membership
    }

    fn broker_mut(&mut self, port: u16) -> &mut Membership {
        &mut self.brokers.get_mut(&port).unwrap().membership
    }

    fn controller(&self) -> Option<i32> {
        let active = self.voters.iter().filter(|(_, v)| v.stats().is_active);
        Some(*active.max_by_key(|(_, voter)| voter.stats().term)?.0)
    }

    fn fencings(&self) -> u64 {
        let counters = self.voters.values().map(|voter| voter.stats().counters);
        counters
            .map(|c| c.fenced_as_dead + c.fenced_as_silent)
            .sum()
    }

    /// Asks broker 1 for a topic on all three brokers.
    fn request_topic(&mut self, name: &str, partitions: i32) -> Ticket {
        let topics = vec![NewTopic {
            name: name.to_owned(),
            placement: Placement::Even {
                partitions,
                replication_factor: 3,
            },
            config: Config::new(),
        }];
        let request = AdminRequest::CreateTopics {
            topics,
            validate_only: false,
        };
        let deadline = self.now + 10 * SECOND;
        self.broker_mut(1).forward(request, deadline)
    }

    fn reply(&self, ticket: Ticket) -> Option<Result<(), RefusalKind>> {
        self.brokers[&1].told.iter().find_map(|told| match told {
            Effect::Reply(answered, reply) if *answered == ticket => {
                Some(reply[0].as_ref().map(drop).map_err(|refusal| refusal.kind))
            }
            _ => None,
        })
    }

    #[track_caller]
    fn await_reply(&mut self, ticket: Ticket) -> Result<(), RefusalKind> {
        self.run_until(|net| net.reply(ticket).is_some());
        self.reply(ticket).unwrap()
    }

    #[track_caller]
    fn create(&mut self, name: &str, partitions: i32) {
        let ticket = self.request_topic(name, partitions);
        assert_eq!(self.await_reply(ticket), Ok(()));
        assert!(self.broker(1).image().topic_named(name).is_some());
    }

    fn fatal(&self, port: u16) -> Option<&Fatal> {
        self.brokers[&port].told.iter().find_map(|told| match told {
            Effect::Fatal(fatal) => Some(fatal),
            _ => None,
        })
    }

    fn may_stop(&self, port: u16) -> bool {
        let mut told = self.brokers[&port].told.iter();
        told.any(|told| matches!(told, Effect::MayStop))
    }

    fn is_fenced(&self, id: i32) -> bool {
        !self.broker(1).image().is_live(BrokerId(id))
    }

    fn all_agree(&self) -> bool {
        let image = Some(self.broker(1).image());
        self.voters.values().all(|voter| voter.image() == image)
    }
}

#[test]
fn a_cluster_forms_only_when_every_voter_is_present() {
    let mut net = Net::new(3, 1);
    (1..=2).for_each(|id| net.start_voter(id));
    net.run_for(10 * SECOND);
    assert!(net.voters.values().all(|voter| voter.image().is_none()));
    net.start_voter(3);
    assert!(net.run_until(|net| net.controller().is_some()) < SECOND / 2);
}

#[test]
fn a_seed_replays_exactly() {
    let run = || {
        let mut net = Net::running(3, 2);
        net.create("t", 3);
        let old = net.controller().unwrap();
        net.frozen.insert(Node::Voter(old));
        let took = net.run_until(|net| net.controller() != Some(old));
        (took, net.controller(), net.broker(1).image().clone())
    };
    assert_eq!(run(), run());
}

#[test]
fn a_dead_broker_is_fenced_at_once_in_one_commit() {
    let mut net = Net::running(1, 3);
    net.create("t", 5_000);
    let before = net.broker(1).image().revision();
    net.kill(Node::Broker(2));
    assert_eq!(net.run_until(|net| net.is_fenced(2)), Duration::ZERO);
    let image = net.broker(1).image();
    assert_eq!(image.revision().0, before.0 + 1);
    let has_moved_on = |p: &Partition| p.isr.len() == 2 && p.isr.contains(&p.leader.unwrap());
    assert!(image.partitions().all(|(_, p)| has_moved_on(p)));
}

#[test]
fn losing_the_controller_with_a_broker_costs_a_moment_if_dead_and_a_session_if_silent() {
    for (voters, seed) in [3, 5].into_iter().flat_map(|n| (0..8).map(move |s| (n, s))) {
        let mut net = Net::running(voters, seed);
        net.kill(Node::Voter(net.controller().unwrap()));
        net.kill(Node::Broker(2));
        assert!(net.run_until(|net| net.is_fenced(2)) < SECOND / 10);

        let mut net = Net::running(voters, seed);
        let nodes = [Node::Voter(net.controller().unwrap()), Node::Broker(2)];
        net.frozen.extend(nodes);
        let took = net.run_until(|net| net.is_fenced(2));
        let expected = SESSION - DEFAULT_HEARTBEAT_INTERVAL..SESSION + SECOND;
        assert!(expected.contains(&took), "{took:?}");
        net.frozen.clear();
        net.run_until(|net| net.broker(2).is_active() && !net.is_fenced(2) && net.all_agree());
        assert_eq!(net.fencings(), 1);
    }
}

#[test]
fn neither_a_broken_link_nor_a_stalled_controller_fences_a_live_broker() {
    let mut net = Net::running(1, 4);
    net.cut_links(Node::Broker(2));
    net.run_for(2 * SESSION);
    let brokers = (1..=3).map(Node::Broker);
    net.frozen.extend(brokers.chain([Node::Voter(1)]));
    net.run_for(4 * SESSION);
    net.frozen.remove(&Node::Voter(1));
    net.run_for(SECOND);
    net.frozen.clear();
    net.run_for(2 * SESSION);
    assert_eq!(net.fencings(), 0);
}

#[test]
fn a_request_that_outlives_its_controller_is_carried_out_once() {
    let mut net = Net::running(3, 5);
    let old = net.controller().unwrap();
    // The request reaches the controller while the reply has no way back.
    net.frozen.insert(Node::Voter(old));
    let ticket = net.request_topic("t", 1);
    net.run_for(Duration::ZERO);
    net.frozen = BTreeSet::from([Node::Broker(1)]);
    net.run_for(Duration::ZERO);
    assert!(net.broker(2).image().topic_named("t").is_some());
    net.drop_unread(Node::Broker(1));
    net.kill(Node::Voter(old));
    net.frozen.clear();
    assert_eq!(net.await_reply(ticket), Ok(()));
}

#[test]
fn without_a_majority_brokers_know_at_once_and_requests_time_out() {
    for spare_the_leader in [true, false] {
        let mut net = Net::running(3, 6);
        let leader = net.controller().unwrap();
        let survivor = if spare_the_leader {
            leader
        } else {
            leader % 3 + 1
        };
        for id in (1..=3).filter(|&id| id != survivor) {
            net.kill(Node::Voter(id));
        }
        assert!(net.run_until(|net| !net.broker(1).has_quorum(net.now)) < SECOND / 10);
        let ticket = net.request_topic("t", 1);
        assert_eq!(net.await_reply(ticket), Err(RefusalKind::RequestTimedOut));
        let now = net.now;
        net.broker_mut(3).begin_shutdown(now);
        assert!(net.run_until(|net| net.may_stop(3)) < SECOND / 10);
    }
}

#[test]
fn each_voter_in_turn_may_lose_its_disk() {
    let mut net = Net::running(3, 7);
    for id in 1..=3 {
        (0..20).for_each(|n| net.create(&format!("t{id}-{n}"), 1));
        net.kill(Node::Voter(id));
        net.disks.insert(id, MemDisk::new());
        net.start_voter(id);
        net.run_until(|net| net.voters[&id].stats().is_voting && net.all_agree());
    }
    assert_eq!(net.voters[&1].image().unwrap().topics().count(), 60);
}

#[test]
fn a_wiped_voter_does_not_vote_a_stale_one_into_office() {
    let mut net = Net::running(3, 8);
    net.kill(Node::Voter(3));
    net.create("t", 1);
    (1..=2).for_each(|id| net.kill(Node::Voter(id)));
    net.disks.insert(1, MemDisk::new());
    [1, 3].into_iter().for_each(|id| net.start_voter(id));
    net.run_for(10 * SECOND);
    assert_eq!(net.controller(), None);
    net.start_voter(2);
    net.run_until(|net| net.voters[&1].stats().is_voting && net.all_agree());
    assert!(net.voters[&1].image().unwrap().topic_named("t").is_some());
}

#[test]
fn a_stopping_broker_waits_until_the_others_know_of_the_handover() {
    let mut net = Net::running(1, 9);
    net.create("t", 3);
    net.frozen.insert(Node::Broker(3));
    let now = net.now;
    net.broker_mut(2).begin_shutdown(now);
    net.run_for(SECOND);
    let image = net.broker(2).image();
    assert!(
        image
            .partitions()
            .all(|(_, p)| !p.isr.contains(&BrokerId(2)))
    );
    assert!(!net.may_stop(2));
    net.frozen.clear();
    assert_eq!(net.run_until(|net| net.may_stop(2)), Duration::ZERO);
}

#[test]
fn a_node_id_is_refused_while_its_holder_lives_and_passes_on_when_it_does_not() {
    let mut net = Net::running(3, 10);
    let epoch = net.broker(2).epoch();
    net.start_broker(20, 2, Startup::default());
    net.run_until(|net| matches!(net.fatal(20), Some(Fatal::IdInUse { .. })));
    assert!(net.broker(2).is_active());
    net.kill(Node::Broker(20));

    net.kill(Node::Broker(2));
    net.start_broker(2, 2, Startup::default());
    assert_eq!(
        net.run_until(|net| net.broker(2).is_active()),
        Duration::ZERO
    );
    assert!(net.broker(2).epoch() > epoch);

    net.frozen.insert(Node::Broker(2));
    net.start_broker(21, 2, Startup::default());
    assert!(net.run_until(|net| net.broker(21).is_active()) >= SESSION);
    net.frozen.clear();
    net.run_until(|net| matches!(net.fatal(2), Some(Fatal::Replaced { .. })));
    assert_eq!(net.broker(2).marker_epoch(), None);
}

#[test]
fn nodes_with_another_clusters_disk_stop_and_harm_nobody() {
    let mut other = Net::running(3, 11);
    other.kill(Node::Voter(3));
    let mut net = Net::running(3, 12);
    net.kill(Node::Voter(3));
    net.disks.insert(3, other.disks[&3].clone());
    net.start_voter(3);
    let startup = Startup {
        cluster_id: Some(other.broker(1).image().cluster_id()),
        ..Startup::default()
    };
    net.start_broker(4, 4, startup);
    net.run_for(SECOND);
    assert!(matches!(
        net.failures[..],
        [VoterError::OtherCluster { .. }]
    ));
    assert!(matches!(net.fatal(4), Some(Fatal::WrongCluster { .. })));
    net.create("t", 1);
    assert_eq!(net.broker(1).image().brokers().len(), 3);
}

#[test]
fn no_producer_id_is_given_out_twice() {
    let mut net = Net::running(3, 13);
    let mut ids = BTreeSet::new();
    for round in 0..12 {
        for port in [1, 2] {
            for _ in 0..400 {
                assert!(ids.insert(net.broker_mut(port).next_producer_id().unwrap()));
            }
        }
        if round % 4 == 1 {
            let controller = net.controller().unwrap();
            net.kill(Node::Voter(controller));
            net.start_voter(controller);
            net.kill(Node::Broker(2));
            net.start_broker(2, 2, Startup::default());
        }
        net.run_for(SESSION);
    }
}

#[test]
fn a_new_controller_asks_again_for_the_logs_that_it_must_compare() {
    let mut net = Net::running(3, 14);
    net.create("t", 1);
    let (id, _) = net.broker(1).image().partitions().next().unwrap();
    for port in 1..=3 {
        net.kill(Node::Broker(port));
    }
    net.run_for(SECOND);
    (1..=3).for_each(|port| net.start_broker(port, port.into(), Startup::default()));
    net.run_for(SECOND);
    for port in 1..=3 {
        let mut told = net.brokers[&port].told.iter();
        assert!(told.any(|told| matches!(told, Effect::ReportLog(asked) if *asked == id)));
        assert_eq!(net.broker(1).image().partition(id).unwrap().leader, None);
        if port == 3 {
            net.kill(Node::Voter(net.controller().unwrap()));
        }
        net.broker_mut(port).report_log(LogReport::empty(id));
        net.run_for(SECOND);
    }
    assert!(
        net.broker(1)
            .image()
            .partition(id)
            .unwrap()
            .leader
            .is_some()
    );
}
