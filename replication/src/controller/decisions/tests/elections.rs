//! Each case is a list of events, and the partition after each: leader, ISR, ELR, last leader.

use super::*;
use crate::controller::decisions::recovery::RECOVERY_WAIT;
use Event::*;
use LogState::{Damaged, Intact, Suspect};

const MIN_2: (&str, &str) = ("min.insync.replicas", "2");
const SYNC: (&str, &str) = ("flush.messages", "1");

#[derive(Clone, Copy, Debug)]
enum Event {
    Fence(&'static [i32]),
    Unfence(i32),
    Leave(i32),
    CleanRestart(i32),
    Crash(i32, LogState),
    /// Restarts after a clean stop, without the log.
    Wipe(i32),
    Isr(&'static [i32]),
    GiveUp(i32, ResignReason),
    Report(i32, &'static [(i32, i64)]),
    Wait,
    Set(&'static str, &'static str),
    Elect(ElectionType, Result<(), RefusalKind>),
    Rebalance,
}

impl Fixture {
    #[track_caller]
    fn run(&mut self, steps: &[(Event, &str)]) -> &mut Self {
        for (number, &(event, expected)) in steps.iter().enumerate() {
            self.play(event);
            assert_eq!(self.state(), expected, "after step {number}, {event:?}");
        }
        self
    }

    fn play(&mut self, event: Event) {
        let (partition, leader_epoch) = (self.id(), self.partition().leader_epoch);
        let same = Registration::default();
        match event {
            Fence(ids) => self.transit(ids, Transition::Died),
            Unfence(id) => self.transit(&[id], Transition::Returned),
            Leave(id) => self.transit(&[id], Transition::Leaving),
            CleanRestart(id) => self.register(id, same, true, vec![self.log(Intact, &[])]),
            Crash(id, state) => self.register(id, same, false, vec![self.log(state, &[])]),
            Wipe(id) => self.register(id, same, true, Vec::new()),
            Isr(ids) => self.propose(&self.proposal(ids)),
            GiveUp(id, reason) => {
                let resign = Resign {
                    partition,
                    leader_epoch,
                    reason,
                };
                self.commit(|draft| draft.resign(BrokerId(id), &resign));
                assert!(!resign.would_change(BrokerId(id), self.partition()));
            }
            Report(id, epochs) => {
                let log = self.log(Intact, epochs);
                self.recoveries
                    .note(&self.image, BrokerId(id), leader_epoch, log);
                self.commit(|_| ());
            }
            Wait => {
                self.now += RECOVERY_WAIT;
                self.commit(|_| ());
            }
            Set(name, value) => self.configure(ConfigScope::Topic("t".into()), name, Some(value)),
            Elect(election, expected) => {
                let result = self.ask(AdminRequest::ElectLeaders {
                    election,
                    partitions: vec![("t".into(), 0)],
                });
                assert_eq!(result.map(drop), expected);
            }
            Rebalance => self.commit(|draft| draft.rebalance()),
        }
    }

    fn proposal(&self, isr: &[i32]) -> AlterIsr {
        let member = |&id: &i32| (BrokerId(id), self.image.brokers()[&BrokerId(id)].epoch);
        AlterIsr {
            final_high_watermark: None,
            max_incomplete: None,
            partition: self.id(),
            leader_epoch: self.partition().leader_epoch,
            partition_epoch: self.partition().partition_epoch,
            isr: isr.iter().map(member).collect(),
        }
    }

    fn propose(&mut self, proposal: &AlterIsr) {
        let leader = self.partition().leader.unwrap();
        self.commit(|draft| draft.alter_isr(leader, proposal));
    }
}

/// The start of KIP-966's example.
fn offline(config: &[(&str, &str)]) -> Fixture {
    let mut fixture = Fixture::with_topic(3, config);
    fixture.run(&[
        (Fence(&[3]), "1 | 1,2 | - | -"),
        (Fence(&[2]), "1 | 1 | 2 | -"),
        (Fence(&[1]), "- | - | 1,2 | 1"),
    ]);
    fixture
}

/// Brokers 1 and 2 are back from a crash, and neither is known to be complete.
fn after_two_crashes() -> Fixture {
    let mut fixture = offline(&[MIN_2]);
    fixture.run(&[
        (Crash(1, Intact), "- | - | 2 | 1"),
        (Crash(2, Suspect), "- | - | - | 1"),
    ]);
    fixture
}

#[test]
fn a_crashed_leader_waits_for_the_replica_that_stopped_cleanly() {
    let mut fixture = offline(&[MIN_2]);
    fixture.run(&[
        (Unfence(3), "- | - | 1,2 | 1"),
        (Crash(1, Intact), "- | - | 2 | 1"),
        (Wait, "- | - | 2 | 1"),
        (CleanRestart(2), "2 | 2 | - | -"),
        (Isr(&[2, 1]), "2 | 2,1 | - | -"),
    ]);
    assert_eq!(fixture.counters.elr_elections, 1);
    assert_eq!(fixture.counters.lossy_elections(), 0);
}

#[test]
fn without_a_safe_replica_the_last_leader_wins_unless_another_holds_its_log_and_more() {
    let cases: [(&'static [_], &'static [_], _); 6] = [
        (&[(0, 10)], &[(0, 10)], "1 | 1 | - | -"),
        (&[(0, 10)], &[(0, 9)], "1 | 1 | - | -"),
        (&[(0, 10)], &[(0, 11)], "2 | 2 | - | -"),
        (&[(0, 10)], &[(2, 20), (0, 12)], "2 | 2 | - | -"),
        (&[(0, 10)], &[(2, 20), (0, 8)], "1 | 1 | - | -"),
        (&[], &[(0, 1)], "2 | 2 | - | -"),
    ];
    for (last_leader, other, expected) in cases {
        let mut fixture = after_two_crashes();
        fixture.run(&[
            (Report(2, other), "- | - | - | 1"),
            (Wait, "- | - | - | 1"),
            (Report(1, last_leader), "- | - | - | 1"),
            (Wait, expected),
        ]);
        assert_eq!(fixture.counters.last_known_elections, 1);
    }
}

#[test]
fn nobody_waits_once_every_replica_has_reported() {
    after_two_crashes().run(&[
        (Unfence(3), "- | - | - | 1"),
        (Report(1, &[(0, 5)]), "- | - | - | 1"),
        (Report(2, &[(0, 6)]), "- | - | - | 1"),
        (Report(3, &[(0, 7)]), "3 | 3 | - | -"),
    ]);
}

#[test]
fn a_report_dies_with_the_process_that_made_it() {
    after_two_crashes().run(&[
        (Report(2, &[(0, 9)]), "- | - | - | 1"),
        (Wipe(2), "- | - | - | 1"),
        (Report(1, &[(0, 5)]), "- | - | - | 1"),
        (Wait, "1 | 1 | - | -"),
    ]);
}

#[test]
fn a_wiped_replica_never_wins_by_waiting() {
    offline(&[MIN_2]).run(&[
        (Wipe(1), "- | - | 2 | 1"),
        (Wipe(2), "- | - | - | 1"),
        (CleanRestart(1), "- | - | - | 1"),
        (Report(1, &[]), "- | - | - | 1"),
        (Report(2, &[]), "- | - | - | 1"),
        (Wait, "- | - | - | 1"),
        (Unfence(3), "- | - | - | 1"),
        (Report(3, &[(0, 1)]), "3 | 3 | - | -"),
    ]);
}

#[test]
fn a_partition_whose_folders_were_never_made_comes_back() {
    Fixture::with_topic(2, &[MIN_2]).run(&[
        (Fence(&[1, 2]), "- | - | 1,2 | 1"),
        (Wipe(1), "- | - | 2 | 1"),
        (Wipe(2), "- | - | - | 1"),
        (Report(2, &[]), "- | - | - | 1"),
        (Report(1, &[]), "1 | 1 | - | -"),
    ]);
}

#[test]
fn a_lone_replica_comes_back_unless_it_is_damaged() {
    let mut fixture = Fixture::with_topic(1, &[MIN_2]);
    fixture.run(&[
        (CleanRestart(1), "1 | 1 | - | -"),
        (Crash(1, Suspect), "1 | 1 | - | -"),
        (Crash(1, Damaged), "- | - | - | 1"),
        (Wipe(1), "1 | 1 | - | -"),
    ]);
    assert_eq!(fixture.partition().leader_epoch, LeaderEpoch(6));
    assert_eq!(fixture.counters.lossy_elections(), 2);
}

#[test]
fn a_crash_costs_no_eligibility_where_every_record_was_synced() {
    offline(&[MIN_2, SYNC]).run(&[
        (Crash(1, Suspect), "- | - | 2 | 1"),
        (Crash(2, Intact), "- | - | 2 | 1"),
        (Report(2, &[(0, 9)]), "- | - | 2 | 1"),
        (Wait, "- | - | 2 | 1"),
        (Report(1, &[(0, 7)]), "2 | 2 | - | -"),
    ]);
    offline(&[MIN_2, SYNC]).run(&[
        (Set("flush.messages", "2"), "- | - | 1,2 | 1"),
        (Set("flush.messages", "1"), "- | - | 1,2 | 1"),
        (Crash(2, Intact), "- | - | 1 | 1"),
    ]);
}

#[test]
fn a_log_that_nobody_comes_to_compare_leads_after_the_timeout_or_on_request() {
    let alone = || {
        let mut fixture = offline(&[MIN_2, SYNC]);
        fixture.run(&[
            (Crash(2, Intact), "- | - | 1,2 | 1"),
            (Report(2, &[(0, 9)]), "- | - | 1,2 | 1"),
            (Wait, "- | - | 1,2 | 1"),
        ]);
        fixture
    };
    let mut fixture = alone();
    fixture.now += RECOVERY_TIMEOUT;
    fixture.run(&[(Wait, "2 | 2 | 1 | -")]);
    assert_eq!(fixture.counters.lossy_elections(), 1);
    alone().run(&[(Elect(ElectionType::Unclean, Ok(())), "2 | 2 | 1 | -")]);
}

#[test]
fn replicas_that_are_fenced_together_all_stay_eligible() {
    Fixture::with_topic(3, &[MIN_2]).run(&[
        (Fence(&[1, 2, 3]), "- | - | 1,2,3 | 1"),
        (Unfence(3), "3 | 3 | 1,2 | -"),
        (Unfence(1), "3 | 3 | 1,2 | -"),
        (Isr(&[3, 1]), "3 | 3,1 | - | -"),
    ]);
}

#[test]
fn a_new_minimum_keeps_only_the_candidates_that_are_still_safe() {
    offline(&[MIN_2]).run(&[
        (Set("min.insync.replicas", "1"), "- | - | 1,2 | 1"),
        (Set("min.insync.replicas", "3"), "- | - | 1,2 | 1"),
        (Unfence(2), "2 | 2 | 1 | -"),
        (Set("min.insync.replicas", "1"), "2 | 2 | - | -"),
    ]);
}

#[test]
fn an_unclean_election_needs_the_setting_or_an_operator() {
    let unclean = ElectionType::Unclean;
    let nobody = Err(RefusalKind::EligibleLeadersNotAvailable);
    for trigger in [
        Elect(unclean, Ok(())),
        Set("unclean.leader.election.enable", "true"),
    ] {
        let mut fixture = offline(&[MIN_2]);
        fixture.run(&[
            (Elect(unclean, nobody), "- | - | 1,2 | 1"),
            (Unfence(3), "- | - | 1,2 | 1"),
            (trigger, "3 | 3 | - | -"),
            (
                Elect(unclean, Err(RefusalKind::ElectionNotNeeded)),
                "3 | 3 | - | -",
            ),
        ]);
        assert_eq!(fixture.counters.unclean_elections, 1);
    }
}

#[test]
fn an_unclean_election_waits_only_briefly_for_a_running_replica_to_show_its_log() {
    let mut fixture = Fixture::with_topic(3, &[("min.insync.replicas", "1")]);
    fixture.run(&[
        (Fence(&[2, 3]), "1 | 1 | - | -"),
        (Fence(&[1]), "- | - | 1 | 1"),
        (Unfence(2), "- | - | 1 | 1"),
        (Unfence(3), "- | - | 1 | 1"),
        (
            Set("unclean.leader.election.enable", "true"),
            "- | - | 1 | 1",
        ),
        (Report(3, &[(0, 9)]), "- | - | 1 | 1"),
        (Wait, "3 | 3 | - | -"),
    ]);
}

#[test]
fn a_wiped_replica_does_not_win_an_unclean_election_by_reporting_first() {
    let mut fixture = Fixture::with_topic(3, &[("min.insync.replicas", "1")]);
    fixture.run(&[
        (Fence(&[2, 3]), "1 | 1 | - | -"),
        (Fence(&[1]), "- | - | 1 | 1"),
        (Wipe(2), "- | - | 1 | 1"),
        (Unfence(3), "- | - | 1 | 1"),
        (
            Set("unclean.leader.election.enable", "true"),
            "- | - | 1 | 1",
        ),
        (Report(2, &[]), "- | - | 1 | 1"),
        (Wait, "- | - | 1 | 1"),
        (Report(3, &[(0, 9)]), "3 | 3 | - | -"),
    ]);
}

#[test]
fn leadership_returns_to_the_preferred_replica_once_it_is_in_sync() {
    let preferred = ElectionType::Preferred;
    let not_yet = Err(RefusalKind::PreferredLeaderNotAvailable);
    for trigger in [Elect(preferred, Ok(())), Rebalance] {
        Fixture::with_topic(3, &[MIN_2]).run(&[
            (Leave(1), "2 | 2,3 | - | -"),
            (CleanRestart(1), "2 | 2,3 | - | -"),
            (Elect(preferred, not_yet), "2 | 2,3 | - | -"),
            (Rebalance, "2 | 2,3 | - | -"),
            (Isr(&[2, 3, 1]), "2 | 2,3,1 | - | -"),
            (trigger, "1 | 2,3,1 | - | -"),
            (
                Elect(preferred, Err(RefusalKind::ElectionNotNeeded)),
                "1 | 2,3,1 | - | -",
            ),
        ]);
    }
}

#[test]
fn a_stalled_leader_hands_over_only_to_another_isr_member() {
    Fixture::with_topic(3, &[MIN_2]).run(&[
        (GiveUp(2, ResignReason::Stalled), "1 | 1,2,3 | - | -"),
        (GiveUp(1, ResignReason::Stalled), "2 | 2,3 | - | -"),
        (GiveUp(2, ResignReason::Stalled), "3 | 3 | 2 | -"),
        (GiveUp(3, ResignReason::Stalled), "3 | 3 | 2 | -"),
    ]);
}

#[test]
fn a_damaged_replica_is_not_elected_until_it_has_rejoined() {
    let unclean = ("unclean.leader.election.enable", "true");
    Fixture::with_topic(2, &[MIN_2, unclean]).run(&[
        (GiveUp(1, ResignReason::Damaged), "2 | 2 | - | -"),
        (Fence(&[2]), "- | - | 2 | 2"),
        (Unfence(2), "2 | 2 | - | -"),
        (Isr(&[2, 1]), "2 | 2,1 | - | -"),
        (Fence(&[2]), "1 | 1 | 2 | -"),
        (GiveUp(2, ResignReason::Offline), "1 | 1 | - | -"),
    ]);
}

#[test]
fn the_only_copy_of_committed_records_is_not_abandoned_when_its_disk_fails() {
    Fixture::with_topic(2, &[]).run(&[
        (Isr(&[1]), "1 | 1 | - | -"),
        (GiveUp(1, ResignReason::Offline), "- | - | - | 1"),
        (Report(1, &[(0, 10)]), "- | - | - | 1"),
        (Report(2, &[(0, 9)]), "- | - | - | 1"),
        (Wait, "- | - | - | 1"),
        (Crash(1, Intact), "- | - | - | 1"),
        (Report(1, &[(0, 10)]), "1 | 1 | - | -"),
    ]);
}

/// KIP-903: the follower caught up, then came back with an empty disk.
#[test]
fn a_proposal_made_before_a_restart_or_a_fault_admits_nobody() {
    for event in [Wipe(3), GiveUp(3, ResignReason::Damaged), Fence(&[3])] {
        let mut fixture = Fixture::with_topic(3, &[MIN_2]);
        fixture.play(Isr(&[1, 2]));
        let mut proposal = fixture.proposal(&[1, 2, 3]);
        fixture.play(event);
        proposal.partition_epoch = fixture.partition().partition_epoch;
        fixture.propose(&proposal);
        assert_eq!(fixture.state(), "1 | 1,2 | - | -", "{event:?}");
        assert!(fixture.partition().partition_epoch > proposal.partition_epoch);

        fixture.play(Unfence(3));
        fixture.propose(&proposal);
        assert_eq!(fixture.state(), "1 | 1,2 | - | -", "a refusal is final");
    }
}

#[test]
fn a_malformed_isr_is_refused() {
    let unchanged = "1 | 1,2,3 | - | -";
    Fixture::with_topic(3, &[]).run(&[(Isr(&[2, 3]), unchanged), (Isr(&[1, 1]), unchanged)]);
}

#[test]
fn a_resignation_that_lapses_does_not_leave_the_commit_rule_suspended() {
    let mut fixture = Fixture::with_topic(3, &[MIN_2, ("commit.rule", "min-isr")]);
    fixture.propose(&AlterIsr {
        max_incomplete: Some(1),
        ..fixture.proposal(&[1, 2, 3])
    });
    let resign = Resign {
        partition: fixture.id(),
        leader_epoch: fixture.partition().leader_epoch,
        reason: ResignReason::Stalled,
    };
    fixture.commit(|draft| draft.resign(BrokerId(1), &resign));
    assert_eq!(fixture.partition().wanted_max_incomplete(3, 2), 0);
    fixture.run(&[(Fence(&[2, 3]), "1 | 1 | 2,3 | -")]);
    assert!(!resign.would_change(BrokerId(1), fixture.partition()));
    assert_eq!(fixture.partition().wanted_max_incomplete(3, 2), 1);
}
