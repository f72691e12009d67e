//! A Kafka client's properties file, as Java's tools and kcat take it.

use std::path::Path;

use crate::properties::{self, Property};
use crate::providers::Providers;
use crate::security::{Config, ConfigError, Connector};

const BOOTSTRAP: [&str; 2] = ["bootstrap.servers", "metadata.broker.list"];

/// Names, or their beginnings, that only librdkafka has. kcat reads such a file.
const LIBRDKAFKA_NAMES: [&str; 11] = [
    "sasl.username",
    "sasl.password",
    "sasl.mechanisms",
    "ssl.ca.",
    "ssl.key.location",
    "ssl.key.pem",
    "ssl.certificate.",
    "enable.ssl.",
    "metadata.broker.list",
    "queue.buffering.",
    "compression.codec",
];
/// The same for Java.
const JAVA_NAMES: [&str; 3] = ["sasl.jaas.config", "ssl.truststore.", "ssl.keystore.key"];

/// The default has no settings: plain text.
#[derive(Clone, Default)]
#[non_exhaustive]
pub struct ConfigFile {
    pub security: Connector,
    pub bootstrap: Option<String>,
    /// The names and values that did not go into `security` or `bootstrap`, in the file's order.
    /// A value may be a secret.
    pub others: Vec<(String, String)>,
}

impl ConfigFile {
    /// A file with librdkafka's names is read by kcat's rules, in which a backslash is an ordinary
    /// character. Any other is read by Java's.
    pub fn read(path: &Path) -> Result<Self, ConfigError> {
        let text = properties::read_text(path)?;
        let literal = properties::parse_literally(&text);
        let has = |names: &[&str]| {
            let is_named = |p: &Property| names.iter().any(|name| p.key.starts_with(name));
            literal.iter().flatten().any(is_named)
        };
        let mut found = match has(&LIBRDKAFKA_NAMES) && !has(&JAVA_NAMES) {
            true => literal.unwrap_or_default(),
            false => properties::parse(&text).map_err(|cause| cause.in_file(path))?,
        };
        resolve_references(&mut found)?;

        let mut config = Config::default();
        found.iter().for_each(|p| config.set(&p.key, &p.value));
        let mut file = Self {
            security: Connector::for_client(&config)?,
            ..Self::default()
        };
        let unused = config.unused();
        for Property { key, value, .. } in found {
            if BOOTSTRAP.contains(&key.as_str()) {
                file.bootstrap = Some(value).filter(|value| !value.is_empty());
            } else if unused.contains(&key.to_ascii_lowercase())
                || (value.is_empty() && !is_security(&key))
            {
                // kcat lets a topic's setting be marked as one.
                let short = key.strip_prefix("topic.");
                let short = short.filter(|name| !name.starts_with("metadata."));
                file.others.push((short.unwrap_or(&key).to_owned(), value));
            }
        }
        Ok(file)
    }

    /// Removes a setting that goes by any of these names, and returns its last value.
    pub fn take(&mut self, names: &[&str]) -> Option<String> {
        let is_named = |(name, _): &mut (String, String)| names.contains(&name.as_str());
        Some(self.others.extract_if(.., is_named).last()?.1)
    }
}

/// As in Java, `${...}` is a reference only in a file that declares config providers.
fn resolve_references(found: &mut Vec<Property>) -> Result<(), ConfigError> {
    if !found.iter().any(|p| p.key == "config.providers") {
        return Ok(());
    }
    let mut rest = (found.iter().map(|p| (p.key.clone(), p.value.clone()))).collect();
    let environment = std::env::vars_os().collect();
    let providers = Providers::declared_in(&mut rest, &environment);
    found.retain(|p| rest.contains_key(&p.key));
    for Property { key, value, .. } in found {
        *value = providers
            .resolve(value)
            .map_err(|problem| ConfigError::Invalid {
                setting: key.clone(),
                problem,
            })?;
    }
    Ok(())
}

/// An empty value of one of these means that it is not set.
fn is_security(name: &str) -> bool {
    ["ssl.", "sasl.", "enable.ssl."]
        .iter()
        .any(|start| name.starts_with(start))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(text: &str) -> ConfigFile {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(file.path(), text).unwrap();
        ConfigFile::read(file.path()).unwrap()
    }

    #[test]
    fn a_reference_is_resolved_only_where_providers_are_declared() {
        let secrets = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(secrets.path(), "id=resolved").unwrap();
        let reference = format!("${{file:{}:id}}", secrets.path().display());
        let id = |declaration| read(&format!("{declaration}client.id={reference}")).others;
        assert_eq!(
            id("config.providers=file\n"),
            [("client.id".into(), "resolved".into())]
        );
        assert_eq!(id(""), [("client.id".into(), reference.clone())]);
    }

    #[test]
    fn a_backslash_is_an_escape_for_java_and_a_character_for_kcat() {
        let login = "security.protocol=sasl_plaintext\nsasl.mechanism=PLAIN\n";
        let kcat = read(&format!(
            "{login}sasl.password=x\\\r\nsasl.username=corp\\user\ntopic.acks=1"
        ));
        assert_eq!(kcat.security.principal(), Some(r"corp\user"));
        assert_eq!(kcat.others, [("acks".into(), "1".into())]);
        let java = read(&format!(
            "{login}sasl.jaas.config=PlainLoginModule required \\\n username=\"\\u00e9\" \
             password=\"x\";\nbootstrap.servers=a\\:1"
        ));
        assert_eq!(java.security.principal(), Some("é"));
        assert_eq!(java.bootstrap.as_deref(), Some("a:1"));
    }
}
