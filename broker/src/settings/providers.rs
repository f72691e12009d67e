//! References to config providers in a node's settings.

use acklog_protocol::providers::Providers;
use acklog_replication::config::excerpt;

use super::error::SettingsError;

/// The setting's value, with every reference replaced.
pub(super) fn resolve(
    providers: &Providers<'_>,
    name: &str,
    value: &str,
) -> Result<String, SettingsError> {
    providers
        .resolve(value)
        .map_err(|because| SettingsError::Unresolved {
            name: excerpt(name),
            because,
        })
}
