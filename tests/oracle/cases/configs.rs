//! DescribeConfigs, AlterConfigs and IncrementalAlterConfigs.

use kafka_protocol::messages::describe_configs_request::DescribeConfigsResource;
use kafka_protocol::messages::*;

use super::Cases;
use crate::batches::sized;
use crate::probe::Probe;
use crate::requests::*;

pub(super) const TOPIC: i8 = 2;
pub(super) const BROKER: i8 = 4;
pub(super) const SET: i8 = 0;
pub(super) const DELETE: i8 = 1;
const APPEND: i8 = 2;
const SUBTRACT: i8 = 3;

/// An operation, a setting's name and a value.
type Change = (i8, &'static str, Option<&'static str>);

pub(super) fn add(cases: &mut Cases) {
    add_describe(cases);
    add_values(cases);
    add_alter(cases);
    add_incremental(cases);
}

fn add_describe(cases: &mut Cases) {
    cases.add_versions(
        "describe-configs",
        ApiKey::DescribeConfigs,
        1..=4,
        |probe, version| {
            probe.create(1, &[("max.message.bytes", "5000")]);
            let request = describe(
                TOPIC,
                &probe.name,
                &["max.message.bytes", "segment.bytes", "no.such.setting"],
            );
            probe.ask(&request.with_include_synonyms(true), version);
        },
    );
    cases.add("describe-configs-topic-defaults", |probe| {
        probe.create(1, &[]);
        for name in [
            "cleanup.policy",
            "compression.type",
            "flush.messages",
            "flush.ms",
            "max.message.bytes",
            "message.timestamp.after.max.ms",
            "message.timestamp.before.max.ms",
            "message.timestamp.type",
            "retention.bytes",
            "retention.ms",
            "segment.ms",
            "unclean.leader.election.enable",
        ] {
            probe.ask(&describe(TOPIC, &probe.name, &[name]), 4);
        }
    });
    cases.add("describe-configs-min-isr", |probe| {
        probe.create(1, &[]);
        probe.ask(&describe(TOPIC, &probe.name, &["min.insync.replicas"]), 4);
    });
    cases.add("describe-configs-broker", |probe| {
        for name in [
            "node.id",
            "log.segment.bytes",
            "num.partitions",
            "auto.create.topics.enable",
            "message.max.bytes",
        ] {
            probe.ask(&describe(BROKER, "1", &[name]), 4);
        }
    });
    for (name, kind, resource) in [
        ("unknown-topic", TOPIC, "missing"),
        ("invalid-topic", TOPIC, "a/b"),
        ("another-broker", BROKER, "9"),
        ("broker-not-a-number", BROKER, "one"),
        ("unknown-resource-type", 99, "x"),
    ] {
        cases.add(&format!("describe-configs-{name}"), move |probe| {
            probe.ask(&describe(kind, resource, &["retention.ms"]), 4);
        });
    }
}

/// Which values a setting takes, and how it then reads.
fn add_values(cases: &mut Cases) {
    let settings: [(&str, &str, &[&str]); 12] = [
        ("unknown", "no.such.setting", &["1"]),
        ("broker-name-on-a-topic", "log.retention.ms", &["1"]),
        (
            "min-isr",
            "min.insync.replicas",
            &["0", "-1", "two", "", "1.0", " 3 ", "+4", "2147483648"],
        ),
        (
            "retention",
            "retention.ms",
            &["-1", "-2", "1d", "9223372036854775807"],
        ),
        (
            "segment-bytes",
            "segment.bytes",
            &["1048575", "1048576", "2147483648"],
        ),
        ("flush", "flush.messages", &["0", "1"]),
        (
            "boolean",
            "unclean.leader.election.enable",
            &["TRUE", "yes", "false"],
        ),
        (
            "timestamp-type",
            "message.timestamp.type",
            &["LogAppendTime", "Never"],
        ),
        (
            "timestamp-type-in-lower-case",
            "message.timestamp.type",
            &["logappendtime"],
        ),
        ("cleanup-policy", "cleanup.policy", &["delete", "shred"]),
        ("compaction", "cleanup.policy", &["compact"]),
        ("forced-codec", "compression.type", &["gzip"]),
    ];
    for (case, name, values) in settings {
        cases.add(&format!("setting-{case}"), move |probe| {
            for value in values {
                let request = create_topics([new_topic(probe.topic(), 1, 1, &[(name, value)])])
                    .with_validate_only(true);
                probe.ask_with(&request, 6, |reply| {
                    reply.topics[0]
                        .configs
                        .iter_mut()
                        .for_each(|configs| configs.retain(|config| config.name == *name));
                });
            }
        });
    }
}

fn add_alter(cases: &mut Cases) {
    cases.add_versions(
        "alter-configs",
        ApiKey::AlterConfigs,
        0..=2,
        |probe, version| {
            probe.create(1, &[("retention.bytes", "99000000")]);
            probe.ask(
                &alter(&probe.name, &[("max.message.bytes", Some("500"))]),
                version,
            );
            wait_for_value(probe, "max.message.bytes", "500");
            // What the request does not name returns to its default.
            probe.ask(&describe(TOPIC, &probe.name, &["retention.bytes"]), 4);
        },
    );
    type Settings = &'static [(&'static str, Option<&'static str>)];
    let refusals: [(&str, Settings); 4] = [
        ("bad-value", &[("retention.ms", Some("soon"))]),
        ("unknown-setting", &[("no.such.setting", Some("1"))]),
        ("null-value", &[("retention.ms", None)]),
        (
            "setting-twice",
            &[("retention.ms", Some("1")), ("retention.ms", Some("2"))],
        ),
    ];
    for (name, settings) in refusals {
        cases.add(&format!("alter-configs-{name}"), move |probe| {
            probe.create(1, &[]);
            probe.ask(&alter(&probe.name, settings), 2);
        });
    }
    cases.add("alter-configs-unknown-topic", |probe| {
        probe.ask(&alter(&probe.name, &[("retention.ms", Some("1"))]), 2);
    });
}

fn add_incremental(cases: &mut Cases) {
    cases.add_versions(
        "incremental-alter",
        ApiKey::IncrementalAlterConfigs,
        0..=1,
        |probe, version| {
            probe.create(
                1,
                &[("retention.bytes", "99000000"), ("segment.ms", "99000000")],
            );
            let changes = [
                (SET, "max.message.bytes", Some("500")),
                (DELETE, "segment.ms", None),
            ];
            probe.ask(&incremental(TOPIC, &probe.name, &changes), version);
            wait_for_value(probe, "max.message.bytes", "500");
            probe.ask(
                &describe(TOPIC, &probe.name, &["retention.bytes", "segment.ms"]),
                4,
            );
            let request = produce(probe, [(0, sized(probe, 600))]);
            probe.wait_until("the limit to apply", |probe| {
                probe.prepare(&request, 9).responses[0].partition_responses[0].error_code != 0
            });
            probe.ask(&request, 9);
        },
    );
    let changes: [(&str, &[Change]); 10] = [
        (
            "bad-value-changes-nothing",
            &[
                (SET, "retention.ms", Some("99000000")),
                (SET, "segment.ms", Some("soon")),
            ],
        ),
        ("unknown-setting", &[(SET, "no.such.setting", Some("1"))]),
        ("null-value", &[(SET, "retention.ms", None)]),
        (
            "setting-twice",
            &[
                (SET, "retention.ms", Some("1")),
                (DELETE, "retention.ms", None),
            ],
        ),
        ("delete-what-is-not-set", &[(DELETE, "retention.ms", None)]),
        (
            "delete-an-unknown-setting",
            &[(DELETE, "no.such.setting", None)],
        ),
        ("append-to-a-number", &[(APPEND, "retention.ms", Some("1"))]),
        (
            "append-to-a-list",
            &[(APPEND, "cleanup.policy", Some("delete"))],
        ),
        (
            "subtract-from-a-list",
            &[(SUBTRACT, "cleanup.policy", Some("compact"))],
        ),
        ("unknown-operation", &[(9, "retention.ms", Some("1"))]),
    ];
    for (name, changes) in changes {
        cases.add(&format!("incremental-alter-{name}"), move |probe| {
            probe.create(1, &[]);
            probe.ask(&incremental(TOPIC, &probe.name, changes), 1);
            probe.ask(&describe(TOPIC, &probe.name, &["retention.ms"]), 4);
        });
    }
    const CHANGE: [Change; 1] = [(SET, "retention.ms", Some("99000000"))];
    cases.add("incremental-alter-validate-only", |probe| {
        probe.create(1, &[]);
        probe.ask(
            &incremental(TOPIC, &probe.name, &CHANGE).with_validate_only(true),
            1,
        );
        probe.ask(&describe(TOPIC, &probe.name, &["retention.ms"]), 4);
    });
    cases.add("incremental-alter-topic-twice", |probe| {
        probe.create(1, &[]);
        let mut request = incremental(TOPIC, &probe.name, &CHANGE);
        request.resources.extend_from_within(..);
        probe.ask(&request, 1);
    });
    cases.add("incremental-alter-unknown-resources", |probe| {
        probe.ask(&incremental(TOPIC, &probe.name, &CHANGE), 1);
        probe.ask(&incremental(99, "x", &CHANGE), 1);
    });
    cases.add("incremental-alter-static-broker-setting", |probe| {
        probe.ask(
            &incremental(BROKER, "", &[(SET, "log.dirs", Some("elsewhere"))]),
            1,
        );
    });
    cases.add("incremental-alter-min-isr-of-one-broker", |probe| {
        probe.ask(
            &incremental(BROKER, "1", &[(SET, "min.insync.replicas", Some("1"))]),
            1,
        );
    });
    cases.add("incremental-alter-one-broker", |probe| {
        let request = incremental(BROKER, "1", &[(SET, "message.max.bytes", Some("5000"))]);
        probe.ask(&request.with_validate_only(true), 1);
    });
    cases.add_alone("incremental-alter-cluster-default", |probe| {
        probe.create(1, &[]);
        for (operation, value, then) in [(SET, Some("5000"), "5000"), (DELETE, None, "1048588")] {
            probe.ask(
                &incremental(BROKER, "", &[(operation, "message.max.bytes", value)]),
                1,
            );
            wait_for_value(probe, "max.message.bytes", then);
            probe.ask(
                &describe(TOPIC, &probe.name, &["max.message.bytes"]).with_include_synonyms(true),
                4,
            );
            probe.ask(&describe(BROKER, "", &["message.max.bytes"]), 4);
        }
    });
}

pub(super) fn describe(kind: i8, resource: &str, names: &[&str]) -> DescribeConfigsRequest {
    let names = names.iter().map(|name| text(name)).collect();
    let resource = DescribeConfigsResource::default()
        .with_resource_type(kind)
        .with_resource_name(text(resource))
        .with_configuration_keys(Some(names));
    DescribeConfigsRequest::default().with_resources(vec![resource])
}

fn alter(topic: &str, settings: &[(&str, Option<&str>)]) -> AlterConfigsRequest {
    use alter_configs_request::{AlterConfigsResource, AlterableConfig};
    let configs = settings.iter().map(|&(name, value)| {
        AlterableConfig::default()
            .with_name(text(name))
            .with_value(value.map(text))
    });
    let resource = AlterConfigsResource::default()
        .with_resource_type(TOPIC)
        .with_resource_name(text(topic))
        .with_configs(configs.collect());
    AlterConfigsRequest::default().with_resources(vec![resource])
}

pub(super) fn incremental(
    kind: i8,
    resource: &str,
    changes: &[Change],
) -> IncrementalAlterConfigsRequest {
    use incremental_alter_configs_request::{AlterConfigsResource, AlterableConfig};
    let configs = changes.iter().map(|&(operation, name, value)| {
        AlterableConfig::default()
            .with_config_operation(operation)
            .with_name(text(name))
            .with_value(value.map(text))
    });
    let resource = AlterConfigsResource::default()
        .with_resource_type(kind)
        .with_resource_name(text(resource))
        .with_configs(configs.collect());
    IncrementalAlterConfigsRequest::default().with_resources(vec![resource])
}

/// Kafka answers a change before its brokers have applied it.
fn wait_for_value(probe: &mut Probe, name: &str, value: &str) {
    let request = describe(TOPIC, &probe.name, &[name]);
    probe.wait_until(name, |probe| {
        probe.prepare(&request, 4).results[0].configs[0].value == Some(text(value))
    });
}
