//! Topics, their placement and their settings.

use std::collections::{BTreeMap, BTreeSet};

use super::*;
use RefusalKind::*;

fn even(partitions: i32, replication_factor: i16) -> Placement {
    Placement::Even {
        partitions,
        replication_factor,
    }
}

fn lists(lists: &[&[i32]]) -> Vec<Vec<BrokerId>> {
    let list = |ids: &&[i32]| ids.iter().copied().map(BrokerId).collect();
    lists.iter().map(list).collect()
}

/// The gap between the brokers that `pick` names most and least often.
fn imbalance(image: &Image, pick: impl Fn(&Partition) -> &[BrokerId]) -> usize {
    let mut counts: BTreeMap<_, usize> = image.brokers().keys().map(|&id| (id, 0)).collect();
    for id in image
        .partitions()
        .flat_map(|(_, partition)| pick(partition))
    {
        *counts.get_mut(id).unwrap() += 1;
    }
    counts.values().max().unwrap() - counts.values().min().unwrap()
}

#[test]
fn a_bad_topic_is_refused_in_kafkas_order_and_changes_nothing() {
    let mut fixture = Fixture::new(3);
    fixture.create(new_topic("a.b", even(1, 1), &[])).unwrap();
    fixture.transit(&[3], Transition::Died);
    let before = fixture.image.clone();
    let manual = |ids| Placement::Manual(lists(ids));
    let long = "x".repeat(250);
    let cases = [
        ("", even(0, 0), InvalidTopic),
        ("..", even(1, 1), InvalidTopic),
        ("a/b", even(1, 1), InvalidTopic),
        (&long, even(1, 1), InvalidTopic),
        ("a_b", even(1, 1), InvalidTopic),
        ("a.b", even(0, 0), TopicAlreadyExists),
        ("t", even(0, 0), InvalidReplicationFactor),
        ("t", even(-2, 4), InvalidPartitions),
        ("t", even(1, 4), InvalidReplicationFactor),
        ("t", even(10_001, 1), PolicyViolation),
        ("t", even(i32::MAX, 1), PolicyViolation),
        ("t", manual(&[]), InvalidReplicaAssignment),
        ("t", manual(&[&[]]), InvalidReplicaAssignment),
        ("t", manual(&[&[1, 1]]), InvalidReplicaAssignment),
        ("t", manual(&[&[1, 4]]), InvalidReplicaAssignment),
        ("t", manual(&[&[1, 2], &[1]]), InvalidReplicaAssignment),
        ("t", manual(&[&[3]]), InvalidReplicaAssignment),
    ];
    for (name, placement, expected) in cases {
        let topic = new_topic(name, placement, &[]);
        assert_eq!(fixture.create(topic.clone()), Err(expected), "{topic:?}");
    }
    let topics = ["twice", "once", "twice"].map(|name| new_topic(name, even(1, 3), &[]));
    let reply = fixture.administer(AdminRequest::CreateTopics {
        topics: topics.to_vec(),
        validate_only: true,
    });
    let kinds: Vec<_> = reply.into_iter().map(|r| r.err().map(|e| e.kind)).collect();
    assert_eq!(kinds, [Some(InvalidRequest), None, Some(InvalidRequest)]);
    assert_eq!(fixture.image, before);
}

#[test]
fn a_full_cluster_refuses_one_more_partition_and_says_why() {
    let mut fixture = Fixture::new(3);
    let replicas = lists(&[&[1, 2, 3]]).remove(0);
    let partitions =
        vec![Partition::new(replicas.clone(), replicas); MAX_PARTITIONS_PER_CLUSTER - 1];
    fixture.commit(|draft| {
        draft.push(Record::CreateTopic {
            id: TopicId::default(),
            name: "large".to_owned(),
            config: Config::new(),
            partitions,
        });
    });
    let reply = fixture.administer(AdminRequest::CreateTopics {
        topics: ["last", "excess"]
            .map(|name| new_topic(name, even(1, 3), &[]))
            .to_vec(),
        validate_only: false,
    });
    assert!(reply[0].is_ok());
    let why = "The cluster has 200000 partitions, and may have at most 200000.";
    assert_eq!(reply[1], Err(PolicyViolation.because(why)));
}

#[test]
fn a_fenced_broker_gets_replicas_only_when_it_is_needed() {
    let mut fixture = Fixture::new(3);
    fixture.transit(&[1], Transition::Died);
    fixture.create(new_topic("two", even(6, 2), &[])).unwrap();
    assert!(fixture.image.partitions().all(|(_, p)| p.isr == p.replicas));
    fixture.create(new_topic("t", even(1, 3), &[])).unwrap();
    assert_eq!(fixture.state(), "2 | 2,3 | - | -");
}

#[test]
fn replicas_and_leaders_are_spread_evenly() {
    for brokers in 1..=7 {
        for factor in 1..=brokers.min(4) {
            for (topics, partitions) in [(1, 3), (1, 12), (1, 50), (20, 1), (5, 4)] {
                let mut fixture = Fixture::new(brokers);
                for index in 0..topics {
                    let placement = even(partitions, factor as i16);
                    let topic = new_topic(&format!("t{index}"), placement, &[]);
                    fixture.create(topic).unwrap();
                }
                let case = (brokers, factor, topics, partitions);
                assert!(
                    imbalance(&fixture.image, |p| &p.replicas[..1]) <= 1,
                    "{case:?}"
                );
                assert!(imbalance(&fixture.image, |p| &p.replicas) <= 2, "{case:?}");
            }
        }
    }
}

#[test]
fn a_dead_brokers_partitions_go_to_all_the_others() {
    let mut fixture = Fixture::new(3);
    fixture.create(new_topic("t", even(12, 3), &[])).unwrap();
    fixture.transit(&[1], Transition::Died);
    let partitions = fixture.image.partitions();
    let led_by_2 = partitions.filter(|(_, p)| p.leader == Some(BrokerId(2)));
    assert_eq!(led_by_2.count(), 6);
}

#[test]
fn no_rack_holds_two_replicas_while_another_holds_none() {
    let racks = ["a", "a", "a", "b", "b", "c"];
    let mut fixture = Fixture::with_racks(&racks.map(Some));
    fixture.create(new_topic("t", even(24, 3), &[])).unwrap();
    for (_, partition) in fixture.image.partitions() {
        let used = partition.replicas.iter().map(|id| racks[id.0 as usize - 1]);
        assert_eq!(used.collect::<BTreeSet<_>>().len(), 3);
    }
    assert_eq!(imbalance(&fixture.image, |p| &p.replicas[..1]), 0);
}

#[test]
fn a_topic_grows_but_never_shrinks() {
    let mut fixture = Fixture::with_topic(2, &[]);
    let cases = [
        ("u", 2, None, Err(UnknownTopicOrPartition)),
        ("t", -1, None, Err(InvalidPartitions)),
        ("t", 1, None, Err(InvalidPartitions)),
        (
            "t",
            3,
            Some(lists(&[&[1, 2]])),
            Err(InvalidReplicaAssignment),
        ),
        ("t", 2, Some(lists(&[&[1]])), Err(InvalidReplicaAssignment)),
        ("t", 2, Some(lists(&[&[1, 2]])), Ok(())),
        ("t", 4, None, Ok(())),
    ];
    for (topic, total, assignments, expected) in cases {
        let topics = vec![MorePartitions {
            topic: topic.into(),
            total,
            assignments,
        }];
        let result = fixture.ask(AdminRequest::CreatePartitions {
            topics,
            validate_only: false,
        });
        assert_eq!(result.map(drop), expected);
    }
    let leaders: Vec<_> = fixture
        .image
        .partitions()
        .map(|(_, p)| p.replicas[0].0)
        .collect();
    assert_eq!(leaders, [1, 1, 2, 2]);
}

#[test]
fn a_repeated_deletion_spares_the_topic_that_took_the_name() {
    let mut fixture = Fixture::with_topic(1, &[]);
    let old = fixture.id().topic;
    let delete = |draft: &mut Draft| {
        let topics = vec![TopicRef::Name("t".into())];
        let request = AdminRequest::DeleteTopics { topics };
        draft.administer(
            7,
            request,
            &Recoveries::new(RECOVERY_TIMEOUT),
            &mut fastrand::Rng::with_seed(0),
        )
    };
    let first = fixture.commit(delete);
    fixture.create(new_topic("t", even(1, 1), &[])).unwrap();
    assert_eq!(fixture.commit(delete), first);
    assert!(fixture.image.was_deleted(old));
    assert!(!fixture.image.was_deleted(fixture.id().topic));
}

#[test]
fn durability_comes_from_the_topic_then_the_cluster_then_the_safest_broker() {
    let mut fixture = Fixture::with_topic(2, &[]);
    for (id, min_isr, is_set) in [(1, 2, false), (2, 1, true)] {
        let defaults = Durability {
            min_isr,
            unclean: is_set,
            sync_before_ack: is_set,
        };
        let registration = Registration {
            defaults,
            ..Registration::default()
        };
        fixture.register(id, registration, true, Vec::new());
    }
    let resolved = |fixture: &Fixture| {
        let d = fixture
            .image
            .durability(fixture.image.topic_named("t").unwrap());
        (d.min_isr, d.unclean, d.sync_before_ack)
    };
    assert_eq!(resolved(&fixture), (2, false, true));
    fixture.configure(ConfigScope::Cluster, "min.insync.replicas", Some("3"));
    fixture.configure(
        ConfigScope::Cluster,
        "log.flush.interval.messages",
        Some("9"),
    );
    assert_eq!(resolved(&fixture), (3, false, false));
    let topic = || ConfigScope::Topic("t".into());
    fixture.configure(topic(), "min.insync.replicas", Some("1"));
    fixture.configure(topic(), "flush.ms", Some("0"));
    assert_eq!(resolved(&fixture), (1, false, true));
    fixture.configure(topic(), "min.insync.replicas", None);
    assert_eq!(resolved(&fixture), (3, false, true));
}

#[test]
fn committing_at_the_minimum_is_refused_wherever_that_would_be_one_replica() {
    const RULE: (&str, &str) = ("commit.rule", "min-isr");
    let mut fixture = Fixture::new(3);
    let on = |count| Placement::Manual(vec![(1..=count).map(BrokerId).collect()]);
    let refused = Err(RefusalKind::InvalidConfig);
    assert_eq!(fixture.create(new_topic("t", on(3), &[RULE])), refused);
    fixture.configure(ConfigScope::Cluster, "min.insync.replicas", Some("2"));
    assert_eq!(fixture.create(new_topic("t", on(1), &[RULE])), refused);
    fixture.create(new_topic("t", on(3), &[RULE])).unwrap();
    for scope in [ConfigScope::Cluster, ConfigScope::Topic("t".into())] {
        let changes = vec![ConfigChange {
            scope,
            replace: false,
            values: vec![("min.insync.replicas".into(), Some("1".into()))],
        }];
        let request = AdminRequest::AlterConfigs {
            changes,
            validate_only: false,
        };
        assert_eq!(fixture.ask(request), refused);
    }
}
