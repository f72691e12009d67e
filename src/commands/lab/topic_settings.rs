//! Checks a plan's topic settings before any broker is asked.

use acklog_loadgen::results::Setup;
use acklog_replication::config::{ConfigError, TopicSetting};

/// acklog knows every topic setting of Kafka 4, though it does not support every value. Somebody
/// else's cluster may know more.
pub fn check(setup: &Setup) -> anyhow::Result<()> {
    // Of what else tells cells apart, only a topic's settings have a dot in their name.
    for (name, value) in setup.extra.iter().filter(|(name, _)| name.contains('.')) {
        match TopicSetting::named(name).and_then(|setting| setting.check(value)) {
            Err(ConfigError::Unsupported { .. }) if setup.target != "acklog" => {}
            Err(ConfigError::Unknown {
                suggestion: None, ..
            }) if setup.target == "external" => {}
            checked => drop(checked?),
        }
    }
    Ok(())
}
