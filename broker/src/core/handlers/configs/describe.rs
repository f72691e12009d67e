//! DescribeConfigs.

use acklog_protocol::wire::ResponseHeader;
use acklog_replication::config::{
    Candidate, Kind, Layers, RATE_SETTINGS, RateSetting, Source, TOPIC_SETTINGS, TopicConfig,
    TopicSetting,
};
use acklog_replication::metadata::{Config, check_topic_name};
use kafka_protocol::messages::describe_configs_response::{
    DescribeConfigsResourceResult as Entry, DescribeConfigsResult, DescribeConfigsSynonym,
};
use kafka_protocol::messages::{DescribeConfigsRequest, DescribeConfigsResponse};

use super::resource::Resource;
use crate::core::close::Close;
use crate::core::cluster_view::ClusterView;
use crate::core::forward::Outcome;
use crate::core::reply::{Failure, distinct, status, text, within_limit};
use crate::settings::NodeSetting;

/// Each resource costs about 10 KB while its reply is built.
const MAX_RESOURCES: usize = 10_000;
/// The `config_source` of a value that was set at run time for one broker.
const SET_FOR_BROKER: i8 = 2;
const NO_EFFECT: &str = "Accepted for compatibility with Kafka. It has no effect.";

pub(crate) fn describe_configs(
    cluster: &ClusterView<'_>,
    header: ResponseHeader,
    request: DescribeConfigsRequest,
) -> Result<Outcome, Close> {
    let resources = distinct(request.resources, |asked| {
        let keys = asked.configuration_keys.clone().unwrap_or_default();
        (asked.resource_type, asked.resource_name.clone(), keys)
    });
    let results = resources
        .into_iter()
        .enumerate()
        .map(|(place, (asked, _))| {
            let described = within_limit(place, MAX_RESOURCES, "resources")
                .and_then(|()| Resource::parse(cluster, asked.resource_type, &asked.resource_name))
                .and_then(|resource| describe(cluster, &resource));
            let (code, message) = status(&described);
            let mut entries = described.unwrap_or_default();
            if let Some(keys) = asked.configuration_keys.filter(|keys| !keys.is_empty()) {
                entries.retain(|entry| keys.contains(&entry.name));
            }
            for entry in &mut entries {
                if !request.include_synonyms {
                    entry.synonyms = Vec::new();
                }
                entry
                    .documentation
                    .take_if(|_| !request.include_documentation);
            }
            DescribeConfigsResult::default()
                .with_error_code(code)
                .with_error_message(message)
                .with_resource_type(asked.resource_type)
                .with_resource_name(asked.resource_name)
                .with_configs(entries)
        });
    let response = DescribeConfigsResponse::default().with_results(results.collect());
    Outcome::reply(&response, header)
}

fn describe(cluster: &ClusterView<'_>, resource: &Resource<'_>) -> Result<Vec<Entry>, Failure> {
    match *resource {
        Resource::Topic(name) => {
            check_topic_name(name)?;
            let topic = cluster.image.topic_named(name);
            let topic = topic.ok_or_else(|| Failure::unknown_topic(name))?;
            Ok(describe_topic(cluster, &topic.config))
        }
        Resource::Cluster => {
            let mut entries = describe_topic_defaults(cluster, &Config::new());
            let set = cluster.image.cluster_config();
            entries.retain(|entry| set.contains_key(entry.name.as_str()));
            entries.extend(describe_rates(&Config::new(), set));
            Ok(entries)
        }
        Resource::ThisBroker => {
            let mut entries = describe_topic_defaults(cluster, &cluster.settings.topic_defaults);
            entries.extend(NodeSetting::all().map(|s| describe_node_setting(cluster, s)));
            let own = cluster.image.broker_config(cluster.settings.node_id);
            entries.extend(describe_rates(own, cluster.image.cluster_config()));
            Ok(entries)
        }
    }
}

/// Every setting of a topic with these overrides.
pub(crate) fn describe_topic(cluster: &ClusterView<'_>, overrides: &Config) -> Vec<Entry> {
    let layers = Layers {
        topic: overrides,
        cluster: cluster.image.cluster_config(),
        broker: &agreed_defaults(cluster),
    };
    let describe = |setting: &TopicSetting| {
        let effective = setting.effective(layers);
        topic_entry(setting, setting.name, layers)
            .with_value(Some(effective.scaled().into()))
            .with_config_source(source_code(effective.source))
    };
    TOPIC_SETTINGS.iter().map(describe).collect()
}

/// This broker's defaults, except where another broker's file is safer and so holds for all.
fn agreed_defaults(cluster: &ClusterView<'_>) -> Config {
    let mut defaults = cluster.settings.topic_defaults.clone();
    let (none, shared) = (Config::new(), cluster.image.cluster_config());
    let own = TopicConfig::resolve(&none, shared, &defaults).durability;
    let agreed = cluster.image.durability_of(&none);
    let mut adopt = |name: &str, value: String| defaults.insert(name.to_owned(), value);
    if agreed.min_isr != own.min_isr {
        adopt("min.insync.replicas", agreed.min_isr.to_string());
    }
    if agreed.unclean != own.unclean {
        adopt("unclean.leader.election.enable", agreed.unclean.to_string());
    }
    if agreed.sync_before_ack && !own.sync_before_ack {
        adopt("log.flush.interval.messages", "1".to_owned());
    }
    defaults
}

/// Topic settings under their broker-level names. The first name of each shows the value that
/// applies; one in coarser units shows a value only if it was set.
fn describe_topic_defaults(cluster: &ClusterView<'_>, broker: &Config) -> Vec<Entry> {
    let layers = Layers {
        topic: &Config::new(),
        cluster: cluster.image.cluster_config(),
        broker,
    };
    let mut entries = Vec::new();
    for setting in TOPIC_SETTINGS {
        for (rank, synonym) in setting.synonyms.iter().enumerate() {
            let mut candidates = setting.candidates(layers);
            let found = candidates.find(|found| rank == 0 || found.name == synonym.name);
            let value = found.map(|found| match rank {
                0 => found.scaled().into(),
                _ => text(found.value),
            });
            let source = found.map_or(Source::Default, |found| found.source);
            let entry = topic_entry(setting, synonym.name, layers);
            entries.push(
                entry
                    .with_value(value)
                    .with_config_source(source_code(source)),
            );
        }
    }
    entries
}

/// The throttles that are set.
fn describe_rates(own: &Config, cluster: &Config) -> Vec<Entry> {
    let describe = |setting: &RateSetting| {
        let set_in = |config: &Config| {
            Some(synonym(
                setting.name,
                config.get(setting.name)?,
                Source::Cluster,
            ))
        };
        let own = set_in(own).map(|found| found.with_source(SET_FOR_BROKER));
        let synonyms: Vec<_> = own.into_iter().chain(set_in(cluster)).collect();
        let effective = synonyms.first()?;
        let entry = Entry::default()
            .with_name(setting.name.into())
            .with_value(effective.value.clone())
            .with_config_source(effective.source)
            .with_config_type(type_code(RateSetting::KIND))
            .with_documentation(Some(setting.doc.unwrap_or(NO_EFFECT).into()));
        Some(entry.with_synonyms(synonyms))
    };
    RATE_SETTINGS.iter().filter_map(describe).collect()
}

fn topic_entry(setting: &TopicSetting, name: &'static str, layers: Layers<'_>) -> Entry {
    let describe = |found: Candidate<'_>| synonym(found.name, found.value, found.source);
    Entry::default()
        .with_name(name.into())
        .with_config_type(type_code(setting.kind))
        .with_documentation(Some(setting.doc.unwrap_or(NO_EFFECT).into()))
        .with_synonyms(setting.candidates(layers).map(describe).collect())
}

fn describe_node_setting(cluster: &ClusterView<'_>, setting: &NodeSetting) -> Entry {
    let given = cluster.settings.given.get(setting.name);
    let given = given.map(|value| synonym(setting.name, value, Source::Broker));
    let default = (setting.default).map(|value| synonym(setting.name, value, Source::Default));
    let synonyms: Vec<_> = given.into_iter().chain(default).collect();
    let effective = synonyms.first();
    Entry::default()
        .with_name(setting.name.into())
        .with_value(effective.and_then(|found| found.value.clone()))
        .with_config_source(effective.map_or(source_code(Source::Default), |found| found.source))
        .with_read_only(true)
        .with_is_sensitive(setting.is_secret())
        .with_config_type(type_code(setting.kind))
        .with_documentation(Some(setting.doc.into()))
        .with_synonyms(synonyms)
}

fn synonym(name: &'static str, value: &str, source: Source) -> DescribeConfigsSynonym {
    DescribeConfigsSynonym::default()
        .with_name(name.into())
        .with_value(Some(text(value)))
        .with_source(source_code(source))
}

fn source_code(source: Source) -> i8 {
    match source {
        Source::Topic => 1,
        Source::Cluster => 3,
        Source::Broker => 4,
        Source::Default => 5,
    }
}

fn type_code(kind: Kind) -> i8 {
    match kind {
        Kind::Bool => 1,
        Kind::Int { .. } => 3,
        Kind::Long { .. } => 5,
        Kind::Ratio => 6,
        Kind::List | Kind::Replicas | Kind::Choices(_) => 7,
        _ => 2,
    }
}
