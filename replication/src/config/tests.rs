use acklog_engine::LogConfig;
use std::time::Duration;

use super::*;

fn map(pairs: &[(&str, &str)]) -> ConfigMap {
    let owned = pairs.iter().map(|&(k, v)| (k.to_owned(), v.to_owned()));
    owned.collect()
}

fn with_overrides(pairs: &[(&str, &str)]) -> TopicConfig {
    TopicConfig::resolve(&map(pairs), &map(&[]), &map(&[]))
}

fn check(name: &str, value: &str) -> Result<String, String> {
    let checked = TopicSetting::named(name).and_then(|setting| setting.check(value));
    checked.map_err(|error| error.to_string())
}

#[test]
fn every_default_is_valid_and_in_its_stored_spelling() {
    for setting in TOPIC_SETTINGS {
        assert_eq!(
            setting.check(setting.default).as_deref(),
            Ok(setting.default)
        );
    }
}

#[test]
fn defaults_agree_with_the_engine_and_the_controller() {
    let config = TopicConfig::default();
    assert_eq!(config.durability, Default::default());
    let retention_age = Some(std::time::Duration::from_hours(7 * 24));
    let kafkas = LogConfig {
        retention_age,
        ..LogConfig::default()
    };
    assert_eq!(config.log, kafkas);
    assert_eq!(config.rules, Default::default());
}

#[test]
fn the_topic_beats_the_cluster_which_beats_the_broker() {
    let broker = map(&[("log.retention.ms", "3")]);
    let cluster = map(&[("log.retention.hours", "2")]);
    let retention = |topic: &ConfigMap, cluster: &ConfigMap| {
        TopicConfig::resolve(topic, cluster, &broker)
            .log
            .retention_age
    };
    let none = map(&[]);
    assert_eq!(retention(&none, &none), Some(Duration::from_millis(3)));
    assert_eq!(retention(&none, &cluster), Some(Duration::from_hours(2)));
    assert_eq!(retention(&map(&[("retention.ms", "-1")]), &cluster), None);
}

#[test]
fn finer_units_win_and_unlimited_is_not_scaled() {
    let retention = |pairs| {
        TopicConfig::resolve(&map(&[]), &map(&[]), &map(pairs))
            .log
            .retention_age
    };
    let both = [("log.retention.hours", "1"), ("log.retention.minutes", "5")];
    assert_eq!(retention(&both), Some(Duration::from_mins(5)));
    assert_eq!(retention(&[("log.retention.hours", "-1")]), None);
    assert_eq!(
        retention(&[("log.retention.hours", "9000000000000000")]),
        None
    );
}

#[test]
fn only_one_message_or_zero_milliseconds_sync_before_the_ack() {
    assert!(
        with_overrides(&[("flush.messages", "1")])
            .durability
            .sync_before_ack
    );
    assert!(
        with_overrides(&[("flush.ms", "0"), ("flush.messages", "9")])
            .durability
            .sync_before_ack
    );
    assert!(
        !with_overrides(&[("flush.ms", "1"), ("flush.messages", "2")])
            .durability
            .sync_before_ack
    );
}

#[test]
fn a_stored_value_of_the_wrong_kind_is_passed_over() {
    let config = with_overrides(&[("segment.bytes", "big"), ("min.insync.replicas", " 2 ")]);
    assert_eq!(config.log.segment_bytes, 1 << 30);
    assert_eq!(config.durability.min_isr, 2);
}

#[test]
fn case_and_spaces_are_forgiven() {
    let stored = |name, value| check(name, value).unwrap();
    assert_eq!(stored("unclean.leader.election.enable", " TRUE "), "true");
    assert_eq!(
        stored("message.timestamp.type", "logappendtime"),
        "LogAppendTime"
    );
    assert_eq!(stored("cleanup.policy", "Delete, delete"), "delete");
}

#[test]
fn refusals_name_the_cause_and_the_fix() {
    let refusal = |name, value| check(name, value).unwrap_err();
    assert_eq!(
        refusal("min.insync.replica", "2"),
        "unknown topic setting \"min.insync.replica\"; did you mean min.insync.replicas?"
    );
    assert!(refusal("log.retention.ms", "2").ends_with("did you mean retention.ms?"));
    assert_eq!(refusal("colour", "2"), "unknown topic setting \"colour\"");
    assert_eq!(
        refusal("min.insync.replicas", "0"),
        "invalid value \"0\" for min.insync.replicas: expected a whole number from 1 to 2147483647"
    );
    assert!(refusal("remote.storage.enable", "true").contains("no tiered storage"));
    assert!(refusal("retention.ms", &"9".repeat(100_000)).len() < 300);
}

#[test]
fn only_a_policy_with_delete_applies_the_retention() {
    let of = |policy: &str| {
        let topic = ConfigMap::from([("cleanup.policy".into(), policy.into())]);
        let log = TopicConfig::resolve(&topic, &ConfigMap::new(), &ConfigMap::new()).log;
        (log.compaction.is_some(), log.retention_age.is_some())
    };
    let policies = ["delete", "compact", "delete,compact"];
    assert_eq!(
        policies.map(of),
        [(false, true), (true, false), (true, true)]
    );
}
