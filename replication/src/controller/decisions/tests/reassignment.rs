//! When a move starts, finishes and may be cancelled, and forgetting a broker.

use super::*;
use RefusalKind::*;

impl Fixture {
    /// Five brokers, and topic `t` on the given ones with a minimum ISR of 2.
    fn on(replicas: &[i32]) -> Self {
        let mut fixture = Self::new(5);
        let placement = Placement::Manual(vec![replicas.iter().copied().map(BrokerId).collect()]);
        let topic = new_topic("t", placement, &[("min.insync.replicas", "2")]);
        fixture.create(topic).unwrap();
        fixture
    }

    fn request(&mut self, to: Option<&[i32]>, may_change_factor: bool) -> Result<(), RefusalKind> {
        let moves = vec![Move {
            topic: "t".to_owned(),
            index: 0,
            replicas: to.map(|ids| ids.iter().copied().map(BrokerId).collect()),
        }];
        self.ask(AdminRequest::Reassign {
            moves,
            may_change_factor,
        })
        .map(drop)
    }

    fn move_to(&mut self, to: &[i32]) {
        self.request(Some(to), true).unwrap();
    }

    fn catch_up(&mut self, id: i32) {
        let partition = self.partition();
        let members = partition.isr.iter().copied().chain([BrokerId(id)]);
        let proposal = AlterIsr {
            final_high_watermark: None,
            max_incomplete: None,
            partition: self.id(),
            leader_epoch: partition.leader_epoch,
            partition_epoch: partition.partition_epoch,
            isr: members
                .map(|id| (id, self.image.brokers()[&id].epoch))
                .collect(),
        };
        let leader = partition.leader.unwrap();
        self.commit(|draft| draft.alter_isr(leader, &proposal));
    }

    /// The replicas, marked with `>` during a move, and then the [`state`](Self::state).
    fn layout(&self) -> String {
        let partition = self.partition();
        let mark = partition.reassignment.as_ref().map_or("", |_| ">");
        format!("{mark}{} | {}", Ids(&partition.replicas), self.state())
    }
}

#[test]
fn a_move_finishes_with_its_last_newcomer_and_a_removed_leader_hands_over() {
    let mut fixture = Fixture::on(&[1, 2, 3]);
    fixture.move_to(&[4, 5, 3]);
    fixture.catch_up(5);
    assert_eq!(fixture.layout(), ">4,5,3,1,2 | 1 | 1,2,3,5 | - | -");
    fixture.catch_up(4);
    assert_eq!(fixture.layout(), "4,5,3 | 4 | 3,5,4 | - | -");
    assert_eq!(fixture.partition().leader_epoch, LeaderEpoch(2));
}

#[test]
fn a_move_waits_until_the_target_has_the_minimum_in_sync() {
    let mut fixture = Fixture::on(&[1, 2, 3]);
    fixture.transit(&[2, 3], Transition::Died);
    fixture.move_to(&[4, 2, 3]);
    assert_eq!(fixture.layout(), ">4,2,3,1 | 1 | 1 | 2,3 | -");
    fixture.catch_up(4);
    assert_eq!(fixture.layout(), ">4,2,3,1 | 1 | 1,4 | - | -");
    fixture.transit(&[3], Transition::Returned);
    fixture.catch_up(3);
    assert_eq!(fixture.layout(), "4,2,3 | 4 | 4,3 | - | -");
}

#[test]
fn lowering_the_factor_waits_for_every_replica_that_stays() {
    let mut fixture = Fixture::on(&[1, 2, 3, 4]);
    fixture.transit(&[3], Transition::Died);
    fixture.move_to(&[1, 2, 3]);
    assert_eq!(fixture.layout(), ">1,2,3,4 | 1 | 1,2,4 | - | -");
    fixture.transit(&[3], Transition::Returned);
    fixture.catch_up(3);
    assert_eq!(fixture.layout(), "1,2,3 | 1 | 1,2,3 | - | -");
}

#[test]
fn a_new_order_takes_effect_at_once_and_keeps_the_leader() {
    let mut fixture = Fixture::on(&[1, 2, 3]);
    fixture.transit(&[2, 3], Transition::Died);
    fixture.move_to(&[3, 2, 1]);
    assert_eq!(fixture.layout(), "3,2,1 | 1 | 1 | 3,2 | -");
    assert_eq!(fixture.partition().leader_epoch, LeaderEpoch(0));
}

#[test]
fn a_second_target_replaces_the_first_and_cancelling_restores_the_original() {
    let mut fixture = Fixture::on(&[1, 2, 3]);
    fixture.move_to(&[3, 2, 4]);
    fixture.move_to(&[5, 3, 2]);
    assert_eq!(fixture.layout(), ">5,3,2,1 | 1 | 1,2,3 | - | -");
    assert_eq!(fixture.request(None, true), Ok(()));
    assert_eq!(fixture.layout(), "1,2,3 | 1 | 1,2,3 | - | -");
    assert_eq!(fixture.request(None, true), Err(NoReassignmentInProgress));
}

#[test]
fn cancelling_is_refused_while_a_newcomer_is_needed() {
    let mut fixture = Fixture::on(&[1, 2]);
    fixture.move_to(&[3, 4]);
    fixture.catch_up(3);
    fixture.transit(&[1, 2], Transition::Died);
    assert_eq!(fixture.request(None, true), Err(InvalidReplicaAssignment));
    fixture.transit(&[3], Transition::Died);
    assert_eq!(fixture.request(None, true), Err(InvalidReplicaAssignment));
    assert_eq!(fixture.layout(), ">3,4,1,2 | - | - | 3,1,2 | 3");
}

#[test]
fn a_bad_move_is_refused_and_changes_nothing() {
    let mut fixture = Fixture::on(&[1, 2, 3]);
    let before = fixture.image.clone();
    for (to, expected) in [
        (&[][..], InvalidReplicaAssignment),
        (&[1, 2, 2], InvalidReplicaAssignment),
        (&[1, 2, 9], InvalidReplicaAssignment),
        (&[1], InvalidReplicationFactor),
    ] {
        assert_eq!(fixture.request(Some(to), true), Err(expected), "{to:?}");
    }
    assert_eq!(
        fixture.request(Some(&[1, 2]), false),
        Err(InvalidReplicationFactor)
    );
    assert_eq!(fixture.image, before);
}

#[test]
fn only_a_stopped_broker_is_forgotten_and_its_epoch_is_never_given_out_again() {
    let mut fixture = Fixture::on(&[1, 5]);
    let epoch = fixture.image.brokers()[&BrokerId(5)].epoch;
    let forget = || AdminRequest::UnregisterBroker(BrokerId(5));
    assert_eq!(fixture.ask(forget()), Err(InvalidRequest));
    fixture.transit(&[5], Transition::Died);
    fixture.ask(forget()).unwrap();
    assert_eq!(fixture.ask(forget()), Err(BrokerIdNotRegistered));
    assert_eq!(
        fixture.request(Some(&[2, 5]), true),
        Err(InvalidReplicaAssignment)
    );
    fixture.register(5, Registration::default(), false, Vec::new());
    assert!(fixture.image.brokers()[&BrokerId(5)].epoch > epoch);
    assert_eq!(fixture.layout(), "1,5 | 1 | 1 | - | -");
}

#[test]
fn an_internal_topic_grows_once_no_broker_sets_its_replication_factor() {
    let mut fixture = Fixture::with_topic(1, &[]);
    let unset = || Registration {
        growing_topics: vec!["t".to_owned()],
        ..Registration::default()
    };
    fixture.register(2, unset(), false, Vec::new());
    assert_eq!(fixture.partition().replicas.len(), 1);
    // As after an upgrade: broker 1 had registered at a level without the field.
    fixture.commit(|draft| draft.update_registration(BrokerId(1), unset()));
    assert_eq!(fixture.partition().replicas.len(), 2);
    (3..=4).for_each(|id| fixture.register(id, unset(), false, Vec::new()));
    assert_eq!(fixture.partition().replicas, [1, 2, 3].map(BrokerId));
}
