//! Settings that cannot be used.

use acklog_protocol::properties;
use acklog_replication::config::ConfigError;

/// Why a node will not start with these settings.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum SettingsError {
    #[error(transparent)]
    File(#[from] properties::ReadError),
    #[error("--set takes KEY=VALUE, not {0:?}")]
    NotAPair(String),
    #[error("unknown setting {name:?}; did you mean {suggestion}?")]
    Typo {
        name: String,
        suggestion: &'static str,
    },
    #[error("invalid value {value:?} for {name}: expected {expected}")]
    Invalid {
        name: &'static str,
        value: String,
        expected: String,
    },
    #[error(transparent)]
    TopicDefault(#[from] ConfigError),
    #[error(transparent)]
    Security(#[from] acklog_protocol::security::ConfigError),
    #[error("cannot honour {name}: {because}. Remove it to start")]
    Unsafe { name: String, because: &'static str },
    #[error("cannot resolve {name}: {because}")]
    Unresolved { name: String, because: String },
    #[error("the variable {0} is not UTF-8")]
    NotText(String),
    #[error("{0}")]
    Conflict(String),
}
