//! Sorting what the user wrote into checked values, warnings and refusals.

use std::collections::BTreeSet;
use std::str::FromStr;
use std::time::Duration;

use acklog_replication::config::{ConfigMap, TOPIC_SETTINGS, TopicSetting, excerpt, suggest};

use super::{NodeSetting, SettingsError, foreign};

/// Older names that Kafka still accepts, each with the name that replaced it.
const ALIASES: [(&str, &str); 2] = [("broker.id", "node.id"), ("log.dir", "log.dirs")];

/// The settings that the user gave, checked and in their stored spelling.
#[derive(Debug, Default)]
pub(super) struct Given {
    pub(super) node: ConfigMap,
    pub(super) topic_defaults: ConfigMap,
    pub(super) warnings: Vec<String>,
}

impl Given {
    /// Pairs from the command line replace those from the file.
    pub(super) fn sort(file: ConfigMap, command_line: ConfigMap) -> Result<Self, SettingsError> {
        let typed_now: BTreeSet<String> = command_line.keys().cloned().collect();
        let mut pairs = without_aliases(file)?;
        pairs.append(&mut without_aliases(command_line)?);

        let mut given = Self::default();
        let (mut inapplicable, mut unknown) = (Vec::new(), Vec::new());
        for (name, value) in pairs {
            let value = value.trim();
            if let Some(setting) = NodeSetting::named(&name) {
                given.accept(setting, value)?;
            } else if let Some((setting, synonym)) = TopicSetting::with_synonym(&name) {
                let value = setting.check_synonym(synonym, value)?;
                if setting.doc.is_none() {
                    inapplicable.push(name.clone());
                }
                given.topic_defaults.insert(name, value);
            } else if let Some(because) = foreign::refusal(&name, value) {
                return Err(SettingsError::Unsafe { name, because });
            } else if foreign::is_inapplicable(&name) {
                inapplicable.push(name);
            } else if let Some(suggestion) = likely_meant(&name) {
                let typo = SettingsError::Typo {
                    name: excerpt(&name),
                    suggestion,
                };
                // A file may serve Kafka and its plugins too; a command line is ours alone.
                if typed_now.contains(&name) {
                    return Err(typo);
                }
                given.warnings.push(format!("ignoring the {typo}"));
            } else {
                unknown.push(excerpt(&name));
            }
        }
        given.warn_once("settings that do not apply to acklog", &inapplicable);
        given.warn_once("unknown settings", &unknown);
        Ok(given)
    }

    fn accept(&mut self, setting: &NodeSetting, value: &str) -> Result<(), SettingsError> {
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

fn without_aliases(mut pairs: ConfigMap) -> Result<ConfigMap, SettingsError> {
    if let (Some(old), Some(new)) = (pairs.get("broker.id"), pairs.get("node.id"))
        && old.trim() != new.trim()
    {
        return Err(SettingsError::Conflict(format!(
            "broker.id={} and node.id={} differ; keep only node.id",
            excerpt(old),
            excerpt(new)
        )));
    }
    for (old, new) in ALIASES {
        if let Some(value) = pairs.remove(old) {
            pairs.entry(new.to_owned()).or_insert(value);
        }
    }
    Ok(pairs)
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
