//! Security settings by name, and which of them hold for a listener.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use super::ConfigError;

/// What protects a connection.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Protocol {
    Plaintext,
    Ssl,
    SaslPlaintext,
    SaslSsl,
}

impl Protocol {
    /// Kafka's names for the protocols.
    pub const NAMES: [&str; 4] = ["PLAINTEXT", "SSL", "SASL_PLAINTEXT", "SASL_SSL"];

    /// Letter case and surrounding spaces are forgiven.
    pub fn named(name: &str) -> Option<Self> {
        let all = [
            Self::Plaintext,
            Self::Ssl,
            Self::SaslPlaintext,
            Self::SaslSsl,
        ];
        (all.into_iter()).find(|&it| Self::NAMES[it as usize].eq_ignore_ascii_case(name.trim()))
    }

    pub(super) fn has_tls(self) -> bool {
        matches!(self, Self::Ssl | Self::SaslSsl)
    }

    pub(super) fn has_sasl(self) -> bool {
        matches!(self, Self::SaslPlaintext | Self::SaslSsl)
    }
}

/// `ssl.*` and `sasl.*` settings, with or without a `listener.name.NAME.` before them.
#[derive(Default)]
pub struct Config {
    values: BTreeMap<String, String>,
    used: RefCell<BTreeSet<String>>,
}

/// The settings as one listener sees them: its own first, then those for all.
pub struct ListenerConfig<'a> {
    config: &'a Config,
    prefix: String,
    pub(super) protocol: Protocol,
    /// A client accepts what stock clients accept. A node is stricter.
    pub(super) is_client: bool,
}

/// A setting that was given. Its text may be a secret.
#[derive(Clone, Copy)]
pub(super) struct Value<'a> {
    pub name: &'a str,
    pub text: &'a str,
}

impl Config {
    pub fn set(&mut self, name: &str, value: &str) {
        (self.values).insert(name.to_ascii_lowercase(), value.trim().to_owned());
    }

    pub fn listener(&self, name: &str, protocol: Protocol) -> ListenerConfig<'_> {
        ListenerConfig {
            prefix: format!("listener.name.{}.", name.to_ascii_lowercase()),
            is_client: false,
            ..self.client(protocol)
        }
    }

    /// The names that have had no effect on anything built from these settings.
    pub fn unused(&self) -> Vec<String> {
        let used = self.used.borrow();
        let is_unused =
            |(name, text): &(&String, &String)| !text.is_empty() && !used.contains(*name);
        let unused = self.values.iter().filter(is_unused);
        unused.map(|(name, _)| name.clone()).collect()
    }

    pub(super) fn client(&self, protocol: Protocol) -> ListenerConfig<'_> {
        ListenerConfig {
            config: self,
            prefix: String::new(),
            is_client: true,
            protocol,
        }
    }

    /// Empty values included.
    pub(super) fn get(&self, name: &str) -> Option<Value<'_>> {
        let (name, text) = self.values.get_key_value(name)?;
        self.used.borrow_mut().insert(name.clone());
        Some(Value { name, text })
    }
}

impl fmt::Debug for Config {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_set().entries(self.values.keys()).finish()
    }
}

impl<'a> ListenerConfig<'a> {
    /// The first of `names` that has a value. Any with the listener's prefix precedes all without.
    pub(super) fn first_of(&self, names: &[&str]) -> Option<Value<'a>> {
        let own = names.iter().filter_map(|name| self.own(name));
        let shared = names.iter().filter_map(|name| self.config.get(name));
        own.chain(shared).find(|value| !value.text.is_empty())
    }

    /// Only with the listener's prefix.
    pub(super) fn own(&self, name: &str) -> Option<Value<'a>> {
        self.config.get(&format!("{}{name}", self.prefix))
    }

    /// For a setting whose empty value means something.
    pub(super) fn even_if_empty(&self, name: &str) -> Option<Value<'a>> {
        self.own(name).or_else(|| self.config.get(name))
    }

    /// An error about a setting that should have been given.
    pub(super) fn lacks(&self, name: &str, what: impl fmt::Display) -> ConfigError {
        ConfigError::Invalid {
            setting: format!("{}{name}", self.prefix),
            problem: format!("it is not set; {what}"),
        }
    }
}

impl<'a> Value<'a> {
    pub fn items(self) -> impl Iterator<Item = &'a str> {
        let items = self.text.split(',').map(str::trim);
        items.filter(|item| !item.is_empty())
    }

    pub fn error(self, problem: impl fmt::Display) -> ConfigError {
        ConfigError::Invalid {
            setting: self.name.to_owned(),
            problem: problem.to_string(),
        }
    }
}
