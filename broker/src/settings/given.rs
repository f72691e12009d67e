//! Sorting what the user wrote into checked values, warnings and refusals.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::str::FromStr;
use std::time::Duration;

use acklog_protocol::providers::Providers;
use acklog_protocol::security;
use acklog_replication::config::{ConfigMap, TOPIC_SETTINGS, TopicSetting, excerpt, suggest};
use acklog_replication::metadata::ClusterId;

use super::environment::{self, Environment};
use super::error::SettingsError;
use super::foreign;
use super::providers::resolve;
use super::table::NodeSetting;

/// Where settings come from. Each replaces those before it.
pub(super) struct Sources<'a> {
    pub(super) file: ConfigMap,
    pub(super) environment: &'a Environment,
    pub(super) command_line: ConfigMap,
}

/// The settings that the user gave, checked and in their stored spelling.
#[derive(Debug, Default)]
pub(super) struct ExplicitSettings {
    pub(super) node: ConfigMap,
    pub(super) cluster_id: Option<ClusterId>,
    pub(super) topic_defaults: ConfigMap,
    /// The `ssl.*` and `sasl.*` settings, secrets included.
    pub(super) security: security::Config,
    pub(super) warnings: Vec<String>,
    /// What the user wrote for the data directory, before it was resolved or overruled.
    pub(super) other_dirs: Vec<PathBuf>,
}

impl ExplicitSettings {
    pub(super) fn sort(sources: Sources<'_>) -> Result<Self, SettingsError> {
        let typed_now: BTreeSet<String> = sources.command_line.keys().cloned().collect();
        let mut pairs = with_node_id(sources.file)?;
        pairs.append(&mut with_node_id(environment::settings(
            sources.environment,
        )?)?);
        pairs.append(&mut with_node_id(sources.command_line)?);
        let providers = Providers::declared_in(&mut pairs, sources.environment);

        let mut given = Self::default();
        given.cluster_id = environment::cluster_id(sources.environment, &mut given.warnings);
        given.choose_data_dir(&mut pairs);
        let (mut inapplicable, mut unknown) = (Vec::new(), Vec::new());
        for (name, value) in pairs {
            let value = value.trim();
            // A setting that is ignored may use a provider that only Kafka has.
            let resolved = || resolve(&providers, &name, value);
            if let Some(setting) = NodeSetting::named(&name) {
                given.accept(setting, &resolved()?)?;
            } else if without_listener(&name).is_some_and(NodeSetting::is_security) {
                given.security.set(&name, &resolved()?);
            } else if let Some((setting, synonym)) = TopicSetting::with_synonym(&name) {
                let value = setting.check_synonym(synonym, &resolved()?)?;
                if setting.doc.is_none() {
                    inapplicable.push(name.clone());
                }
                given.topic_defaults.insert(name, value);
            } else if let Some(because) = foreign::refusal(&name, value) {
                return Err(SettingsError::Unsafe { name, because });
            } else if foreign::is_inapplicable(&name) && security_typo(&name).is_none() {
                inapplicable.push(name);
            } else if let Some(suggestion) = security_typo(&name).or_else(|| likely_meant(&name)) {
                let typo = SettingsError::Typo {
                    name: excerpt(&name),
                    suggestion,
                };
                // A file may serve Kafka and its plugins too, and so may the environment. A command line is ours alone.
                if typed_now.contains(&name) {
                    return Err(typo);
                }
                given.warnings.push(format!("ignoring the {typo}"));
            } else if !name.contains('.') && value.trim_matches('=').is_empty() {
                // What a key or a password becomes when the line before it lacks its backslash.
                unknown.push("(a line with no value)".to_owned());
            } else {
                unknown.push(excerpt(&name));
            }
        }
        unknown.dedup();
        given.warn_once("settings that do not apply to acklog", &inapplicable);
        given.warn_once("unknown settings", &unknown);
        Ok(given)
    }

    /// As in Kafka, `log.dirs` from any source beats `log.dir` from any.
    fn choose_data_dir(&mut self, pairs: &mut ConfigMap) {
        pairs.retain(|name, value| name != "log.dirs" || !value.trim().is_empty());
        let written = ["log.dir", "log.dirs"].map(|name| pairs.get(name));
        self.other_dirs = (written.iter().flatten())
            .map(|dir| dir.trim().into())
            .collect();
        if matches!(&self.other_dirs[..], [dir, dirs] if dir != dirs) {
            (self.warnings).push("ignoring log.dir, since log.dirs is set".to_owned());
        }
        if let Some(dir) = pairs.remove("log.dir") {
            pairs.entry("log.dirs".to_owned()).or_insert(dir);
        }
    }

    fn accept(&mut self, setting: &NodeSetting, value: &str) -> Result<(), SettingsError> {
        if setting.is_security() {
            self.security.set(setting.name, value);
        }
        if setting.is_secret() {
            return Ok(());
        }
        let invalid = || SettingsError::Invalid {
            name: setting.name,
            value: excerpt(value),
            expected: setting.kind.expected(),
        };
        let value = setting.kind.normalise(value).ok_or_else(invalid)?;
        // Templates leave `name=` behind for what they do not set.
        if !value.is_empty() {
            self.node.insert(setting.name.to_owned(), value);
        }
        Ok(())
    }

    /// Only names are repeated: the value of a setting that we do not know may be a secret.
    fn warn_once(&mut self, what: &str, names: &[String]) {
        if !names.is_empty() {
            let names = names.join(", ");
            self.warnings.push(format!("ignoring {what}: {names}"));
        }
    }

    /// The given value or else the default.
    pub(super) fn text(&self, name: &str) -> Option<&str> {
        let setting = NodeSetting::named(name).expect("the name is in the table");
        self.node.get(name).map(String::as_str).or(setting.default)
    }

    pub(super) fn list(&self, name: &str) -> impl Iterator<Item = &str> {
        self.text(name).into_iter().flat_map(|text| text.split(','))
    }

    /// `None` if unset, or if `T` cannot hold the value, as with -1 for "no limit".
    pub(super) fn optional<T: FromStr>(&self, name: &str) -> Option<T> {
        self.text(name)?.parse().ok()
    }

    pub(super) fn get<T: FromStr>(&self, name: &str) -> T {
        self.optional(name)
            .expect("the setting has a default, and its kind fits the type")
    }

    pub(super) fn millis(&self, name: &str) -> Duration {
        Duration::from_millis(self.get(name))
    }
}

/// `broker.id` is the older name of `node.id`.
fn with_node_id(mut pairs: ConfigMap) -> Result<ConfigMap, SettingsError> {
    if let (Some(old), Some(new)) = (pairs.get("broker.id"), pairs.get("node.id"))
        && old.trim() != new.trim()
    {
        return Err(SettingsError::Conflict(format!(
            "broker.id={} and node.id={} differ; keep only node.id",
            excerpt(old),
            excerpt(new)
        )));
    }
    if let Some(id) = pairs.remove("broker.id") {
        pairs.entry("node.id".to_owned()).or_insert(id);
    }
    Ok(pairs)
}

/// As much of `text` as looks like a setting's name. The rest may be a secret.
pub(super) fn leading_name(text: &str) -> String {
    let is_in_name = |c: char| c.is_ascii_alphanumeric() || "._-".contains(c);
    excerpt(text.split(|c| !is_in_name(c)).next().unwrap_or_default())
}

/// The setting in `listener.name.NAME.[MECHANISM.]SETTING`.
fn without_listener(name: &str) -> Option<&'static NodeSetting> {
    NodeSetting::named(listener_suffix(name)?)
}

fn listener_suffix(name: &str) -> Option<&str> {
    let (_, rest) = name.strip_prefix("listener.name.")?.split_once('.')?;
    let mechanisms = ["plain.", "scram-sha-256.", "scram-sha-512."];
    let is_named = |it: &&str| {
        rest.get(..it.len())
            .is_some_and(|s| s.eq_ignore_ascii_case(it))
    };
    Some(&rest[mechanisms.into_iter().find(is_named).map_or(0, str::len)..])
}

/// A slip in `ssl.client.auth`, say, must not pass for one of Kafka's many other `ssl.*` settings.
fn security_typo(name: &str) -> Option<&'static str> {
    let known = NodeSetting::all().filter(|setting| setting.is_security());
    suggest(
        listener_suffix(name).unwrap_or(name),
        known.map(|setting| setting.name),
    )
}

fn likely_meant(name: &str) -> Option<&'static str> {
    let topic_level = TopicSetting::named(name).ok();
    let broker_level = topic_level.and_then(|setting| setting.synonyms.first());
    broker_level.map(|synonym| synonym.name).or_else(|| {
        let synonyms = TOPIC_SETTINGS.iter().flat_map(|setting| setting.synonyms);
        let known = NodeSetting::all()
            .map(|setting| setting.name)
            .chain(synonyms.map(|synonym| synonym.name))
            .chain(foreign::NAMES.iter().copied());
        suggest(name, known)
    })
}
