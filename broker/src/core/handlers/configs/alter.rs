//! AlterConfigs, which replaces all overrides, and IncrementalAlterConfigs, which edits them.

use std::collections::BTreeMap;

use acklog_protocol::wire::ResponseHeader;
use acklog_replication::config::{ConfigError, RateSetting, excerpt, suggest};
use acklog_replication::config::{Kind, Layers, Synonym, TOPIC_SETTINGS, TopicSetting};
use acklog_replication::metadata::{AdminRequest, Config, ConfigChange, ConfigScope};
use kafka_protocol::ResponseError;
use kafka_protocol::messages::{
    AlterConfigsRequest, AlterConfigsResponse, IncrementalAlterConfigsRequest,
    IncrementalAlterConfigsResponse, alter_configs_response, incremental_alter_configs_response,
};
use kafka_protocol::protocol::{Encodable, StrBytes};

use super::resource::{Resource, check_together, min_isr_warning};
use crate::core::close::Close;
use crate::core::cluster_view::ClusterView;
use crate::core::forward::{NO_TIMEOUT, Outcome};
use crate::core::internal_topics::{self, is_internal};
use crate::core::reply::{Failure, distinct, status};
use crate::settings::NodeSetting;

const SET: i8 = 0;
const DELETE: i8 = 1;
const APPEND: i8 = 2;
const SUBTRACT: i8 = 3;

/// The edits to one resource, from either API.
struct Alteration {
    kind: i8,
    name: StrBytes,
    replace: bool,
    edits: Vec<Edit>,
}

struct Edit {
    name: StrBytes,
    operation: i8,
    value: Option<StrBytes>,
}

/// One resource's part of the reply, in either API.
struct Altered {
    kind: i8,
    name: StrBytes,
    code: i16,
    message: Option<StrBytes>,
}

pub(crate) fn alter_configs(
    cluster: &ClusterView<'_>,
    header: ResponseHeader,
    request: AlterConfigsRequest,
) -> Result<Outcome, Close> {
    let alterations = request.resources.into_iter().map(|resource| Alteration {
        kind: resource.resource_type,
        name: resource.resource_name,
        replace: true,
        edits: (resource.configs.into_iter())
            .map(|entry| Edit {
                name: entry.name,
                operation: SET,
                value: entry.value,
            })
            .collect(),
    });
    let respond = |results: Vec<Altered>| {
        let results = results.into_iter().map(|result| {
            alter_configs_response::AlterConfigsResourceResponse::default()
                .with_resource_type(result.kind)
                .with_resource_name(result.name)
                .with_error_code(result.code)
                .with_error_message(result.message)
        });
        AlterConfigsResponse::default().with_responses(results.collect())
    };
    let alterations = alterations.collect();
    alter(cluster, header, alterations, request.validate_only, respond)
}

pub(crate) fn incremental_alter_configs(
    cluster: &ClusterView<'_>,
    header: ResponseHeader,
    request: IncrementalAlterConfigsRequest,
) -> Result<Outcome, Close> {
    let alterations = request.resources.into_iter().map(|resource| Alteration {
        kind: resource.resource_type,
        name: resource.resource_name,
        replace: false,
        edits: (resource.configs.into_iter())
            .map(|entry| Edit {
                name: entry.name,
                operation: entry.config_operation,
                value: entry.value,
            })
            .collect(),
    });
    let respond = |results: Vec<Altered>| {
        let results = results.into_iter().map(|result| {
            incremental_alter_configs_response::AlterConfigsResourceResponse::default()
                .with_resource_type(result.kind)
                .with_resource_name(result.name)
                .with_error_code(result.code)
                .with_error_message(result.message)
        });
        IncrementalAlterConfigsResponse::default().with_responses(results.collect())
    };
    let alterations = alterations.collect();
    alter(cluster, header, alterations, request.validate_only, respond)
}

fn alter<R: Encodable + 'static>(
    cluster: &ClusterView<'_>,
    header: ResponseHeader,
    alterations: Vec<Alteration>,
    validate_only: bool,
    respond: fn(Vec<Altered>) -> R,
) -> Result<Outcome, Close> {
    let mut mentions = BTreeMap::new();
    for Alteration { kind, name, .. } in &alterations {
        *mentions.entry((*kind, name.clone())).or_insert(0) += 1;
    }
    let (mut resources, mut items) = (Vec::new(), Vec::new());
    for alteration in alterations {
        let resource = (alteration.kind, alteration.name.clone());
        items.push(match mentions[&resource] {
            1 => check(cluster, alteration),
            _ => Err(Failure::repeated(&alteration.name)),
        });
        resources.push(resource);
    }
    Outcome::forward(
        cluster,
        header,
        NO_TIMEOUT,
        items,
        |changes| AdminRequest::AlterConfigs {
            changes,
            validate_only,
        },
        move |cluster, outcomes| {
            let result = |((kind, name), outcome): ((i8, StrBytes), Result<_, _>)| {
                let (code, message) = status(&outcome);
                let message = message.or_else(|| warning(cluster, kind, &name));
                Altered {
                    kind,
                    name,
                    code,
                    message,
                }
            };
            respond(resources.into_iter().zip(outcomes).map(result).collect())
        },
    )
}

fn warning(cluster: &ClusterView<'_>, kind: i8, name: &str) -> Option<StrBytes> {
    let Ok(Resource::Topic(name)) = Resource::parse(cluster, kind, name) else {
        return None;
    };
    let topic = cluster.image.topic_named(name)?;
    min_isr_warning(cluster, name, &topic.config, topic.replication_factor())
}

fn check(cluster: &ClusterView<'_>, alteration: Alteration) -> Result<ConfigChange, Failure> {
    let scope = match Resource::parse(cluster, alteration.kind, &alteration.name)? {
        Resource::Topic(name) => ConfigScope::Topic(name.to_owned()),
        Resource::Cluster => ConfigScope::Cluster,
        Resource::ThisBroker => ConfigScope::Broker(cluster.settings.node_id),
    };
    let mut values = Vec::new();
    for (edit, repeated) in distinct(alteration.edits, |edit| edit.name.clone()) {
        if repeated {
            return Err(Failure::repeated(&edit.name));
        }
        values.push((edit.name.to_string(), new_value(cluster, &scope, &edit)?));
    }
    if let ConfigScope::Topic(name) = &scope
        && is_internal(name)
    {
        keep_fixed(cluster, name, &mut values, alteration.replace)?;
    }
    let change = ConfigChange {
        scope,
        replace: alteration.replace,
        values,
    };
    check_result(cluster, &change).map(|()| change)
}

/// Checks the settings as the change would leave them.
fn check_result(cluster: &ClusterView<'_>, change: &ConfigChange) -> Result<(), Failure> {
    let (mut topic, mut defaults) = (Config::new(), cluster.image.cluster_config().clone());
    let changed = match &change.scope {
        ConfigScope::Topic(name) => {
            topic.extend(
                cluster
                    .image
                    .topic_named(name)
                    .into_iter()
                    .flat_map(|it| it.config.clone()),
            );
            &mut topic
        }
        ConfigScope::Cluster => &mut defaults,
        ConfigScope::Broker(_) => return Ok(()),
    };
    changed.retain(|name, _| {
        !change.replace && change.values.iter().all(|(edited, _)| edited != name)
    });
    changed
        .extend((change.values.iter().cloned()).filter_map(|(name, value)| Some((name, value?))));
    check_together(cluster, &topic, &defaults)
}

/// `None` deletes the override.
fn new_value(
    cluster: &ClusterView<'_>,
    scope: &ConfigScope,
    edit: &Edit,
) -> Result<Option<String>, Failure> {
    let rate = RateSetting::named(&edit.name);
    if matches!(scope, ConfigScope::Broker(_)) && rate.is_none() {
        return Err(invalid_config(
            "Only the replication throttles can change for one running broker. Set a default for \
             all (--entity-default in kafka-configs), or edit its file and restart it.",
        ));
    }
    let value = match (edit.operation, &edit.value) {
        (DELETE, _) => return Ok(None),
        (SET | APPEND | SUBTRACT, Some(value)) => value,
        (SET | APPEND | SUBTRACT, None) => {
            let message = format!("{} needs a value.", excerpt(&edit.name));
            return Err(Failure::invalid_request(message));
        }
        (other, _) => {
            let message = format!("{other} is not an operation on a setting.");
            return Err(Failure::invalid_request(message));
        }
    };
    let (setting, synonym) = match (scope, rate) {
        (ConfigScope::Topic(_), _) => (TopicSetting::named(&edit.name)?, None),
        (_, Some(rate)) if edit.operation == SET => {
            let refuse = |error: ConfigError| Failure::invalid_request(error.to_string());
            return rate.check(value).map(Some).map_err(refuse);
        }
        (_, Some(rate)) => return Err(not_a_list(rate.name)),
        (_, None) => cluster_default(&edit.name).map(|(s, name)| (s, Some(name)))?,
    };
    let value = match edit.operation {
        SET => value.to_string(),
        operation => edit_list(cluster, scope, setting, operation == APPEND, value)?,
    };
    Ok(Some(match synonym {
        Some(synonym) => setting.check_synonym(synonym, &value)?,
        None => setting.check(&value)?,
    }))
}

fn cluster_default(name: &str) -> Result<(&'static TopicSetting, &'static Synonym), Failure> {
    if let Some(found) = TopicSetting::with_synonym(name) {
        return Ok(found);
    }
    if NodeSetting::named(name).is_some() {
        return Err(Failure::invalid_request(format!(
            "{name} cannot change while running. Edit each node's file and restart it."
        )));
    }
    let synonyms = TOPIC_SETTINGS.iter().flat_map(|setting| setting.synonyms);
    let meant = match TopicSetting::named(name) {
        Ok(setting) => setting.synonyms.first().map(|synonym| synonym.name),
        Err(_) => suggest(name, synonyms.map(|synonym| synonym.name)),
    };
    Err(invalid_config(format!(
        "{:?} is not a cluster-wide default for topics{}",
        excerpt(name),
        meant.map_or(".".to_owned(), |name| format!("; did you mean {name}?"))
    )))
}

fn edit_list(
    cluster: &ClusterView<'_>,
    scope: &ConfigScope,
    setting: &TopicSetting,
    append: bool,
    operand: &str,
) -> Result<String, Failure> {
    if !matches!(setting.kind, Kind::Replicas | Kind::Choices(_)) {
        return Err(not_a_list(setting.name));
    }
    let topic = match scope {
        ConfigScope::Topic(name) => cluster.image.topic_named(name),
        ConfigScope::Cluster | ConfigScope::Broker(_) => None,
    };
    let none = Config::new();
    let present = setting.effective(Layers {
        topic: topic.map_or(&none, |topic| &topic.config),
        cluster: cluster.image.cluster_config(),
        broker: &cluster.settings.topic_defaults,
    });
    let operands: Vec<&str> = operand.split(',').map(str::trim).collect();
    let mut items: Vec<&str> = present.value.split(',').collect();
    items.retain(|item| !operands.contains(item));
    if append {
        items.extend(operands);
    }
    Ok(items.join(","))
}

fn keep_fixed(
    cluster: &ClusterView<'_>,
    topic: &str,
    values: &mut Vec<(String, Option<String>)>,
    replace: bool,
) -> Result<(), Failure> {
    for (name, fixed) in internal_topics::fixed_config(cluster, topic) {
        match values.iter().find(|(edited, _)| *edited == name) {
            Some((_, value)) if value.as_ref() != Some(&fixed) => {
                return Err(invalid_config(format!(
                    "{name} must stay {fixed} on {topic}, or the coordinator's state could be lost."
                )));
            }
            None if replace => values.push((name, Some(fixed))),
            _ => {}
        }
    }
    Ok(())
}

fn not_a_list(name: &str) -> Failure {
    invalid_config(format!("{name} is not a list: set it."))
}

fn invalid_config(message: impl Into<String>) -> Failure {
    Failure::new(ResponseError::InvalidConfig, message)
}
