//! Checking one topic setting, and finding the value that applies.

use super::{ConfigMap, Synonym, TOPIC_SETTINGS, TopicSetting, excerpt, suggest};

/// Overrides are copied into every broker's metadata, so none may be large. This is Kafka's limit,
/// and a throttle's list of a few thousand replicas needs it.
const MAX_VALUE_BYTES: usize = i16::MAX as usize;

/// Why a name or a value was refused.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum ConfigError {
    #[error("unknown topic setting {name:?}{}", suggestion.map(|s| format!("; did you mean {s}?")).unwrap_or_default())]
    Unknown {
        name: String,
        suggestion: Option<&'static str>,
    },
    #[error("invalid value {value:?} for {name}: expected {expected}")]
    Invalid {
        name: &'static str,
        value: String,
        expected: String,
    },
    #[error("{name}={value} is not supported: {because}; use {name}={supported}")]
    Unsupported {
        name: &'static str,
        value: String,
        because: &'static str,
        supported: &'static str,
    },
}

/// Where a value was set, from the highest precedence to the lowest.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Source {
    Topic,
    /// A cluster-wide default that was set while running.
    Cluster,
    /// The broker's own file or command line.
    Broker,
    Default,
}

/// The places where a topic's settings can come from.
#[derive(Debug, Clone, Copy)]
pub struct Layers<'a> {
    /// Keyed by topic-level names.
    pub topic: &'a ConfigMap,
    /// Keyed by broker-level names.
    pub cluster: &'a ConfigMap,
    /// Keyed by broker-level names.
    pub broker: &'a ConfigMap,
}

/// A value as it was set in one place.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Candidate<'a> {
    pub name: &'static str,
    pub value: &'a str,
    pub source: Source,
    scale: i64,
}

impl Candidate<'_> {
    /// The value in the topic setting's own unit.
    pub fn scaled(&self) -> String {
        match self.value.trim().parse::<i64>() {
            Ok(number) if number > 0 => number.saturating_mul(self.scale).to_string(),
            _ => self.value.to_owned(),
        }
    }
}

impl TopicSetting {
    /// Looks a setting up by its topic-level name.
    pub fn named(name: &str) -> Result<&'static Self, ConfigError> {
        let found = TOPIC_SETTINGS.iter().find(|setting| setting.name == name);
        found.ok_or_else(|| ConfigError::Unknown {
            name: excerpt(name),
            suggestion: Self::with_synonym(name)
                .map(|(setting, _)| setting.name)
                .or_else(|| suggest(name, TOPIC_SETTINGS.iter().map(|setting| setting.name))),
        })
    }

    /// Looks a setting up by one of its broker-level names.
    pub fn with_synonym(name: &str) -> Option<(&'static Self, &'static Synonym)> {
        TOPIC_SETTINGS.iter().find_map(|setting| {
            let synonym = setting.synonyms.iter().find(|s| s.name == name)?;
            Some((setting, synonym))
        })
    }

    /// Checks a value given under the topic-level name, and returns the spelling to store.
    pub fn check(&self, value: &str) -> Result<String, ConfigError> {
        self.check_as(self.name, value)
    }

    /// Checks a value given under a broker-level name, and returns the spelling to store.
    pub fn check_synonym(&self, synonym: &Synonym, value: &str) -> Result<String, ConfigError> {
        self.check_as(synonym.name, value)
    }

    fn check_as(&self, name: &'static str, value: &str) -> Result<String, ConfigError> {
        let kind = self.kind;
        let invalid = |expected| ConfigError::Invalid {
            name,
            value: excerpt(value),
            expected,
        };
        if value.len() > MAX_VALUE_BYTES {
            return Err(invalid(format!("at most {MAX_VALUE_BYTES} bytes")));
        }
        let value = kind
            .normalise(value)
            .ok_or_else(|| invalid(kind.expected()))?;
        match self.only {
            Some(only) if value != self.default => Err(ConfigError::Unsupported {
                name,
                value,
                because: only.because,
                supported: self.default,
            }),
            _ => Ok(value),
        }
    }

    /// The value that applies.
    pub fn effective<'a>(&self, layers: Layers<'a>) -> Candidate<'a> {
        self.candidates(layers)
            .next()
            .expect("the default is always a candidate")
    }

    /// Every place that sets this, by precedence and ending with the default.
    ///
    /// Values are checked before they are stored. One that is still not of the right kind (written
    /// by another release, say) is passed over, so that it cannot stop a broker.
    pub fn candidates<'a>(&self, layers: Layers<'a>) -> impl Iterator<Item = Candidate<'a>> {
        let at = |map: &'a ConfigMap, name: &'static str, scale, source| {
            let value = map.get(name)?;
            Some(Candidate {
                name,
                value,
                source,
                scale,
            })
        };
        let (synonyms, kind) = (self.synonyms, self.kind);
        let inherited = move |map, source| {
            let found = synonyms.iter();
            found.filter_map(move |synonym| at(map, synonym.name, synonym.scale, source))
        };
        let default = Candidate {
            name: synonyms.first().map_or(self.name, |synonym| synonym.name),
            value: self.default,
            source: Source::Default,
            scale: 1,
        };
        at(layers.topic, self.name, 1, Source::Topic)
            .into_iter()
            .chain(inherited(layers.cluster, Source::Cluster))
            .chain(inherited(layers.broker, Source::Broker))
            .filter(move |candidate| kind.normalise(candidate.value).is_some())
            .chain([default])
    }
}
