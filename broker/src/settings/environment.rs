//! Settings from `KAFKA_*` variables, spelt as the apache/kafka image spells them.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};

use acklog_replication::config::ConfigMap;
use acklog_replication::metadata::ClusterId;
use base64::Engine;
use base64::engine::general_purpose::{GeneralPurpose, NO_PAD, URL_SAFE_NO_PAD};
use crc_fast::CrcAlgorithm;
use uuid::Uuid;

use super::error::SettingsError;

/// A process's environment variables.
pub type Environment = BTreeMap<OsString, OsString>;

/// What Kafka's scripts and images read themselves, without the `KAFKA_`.
const SCRIPT_VARIABLES: &[&str] = &[
    "CLUSTER_ID",
    "DEBUG",
    "HOME",
    "JMX_HOSTNAME",
    "JMX_PORT",
    "LOG4J_LOGGERS",
    "LOG4J_ROOT_LOGLEVEL",
    "OPTS",
    "TOOLS_LOG4J_LOGLEVEL",
    "VERSION",
];

pub(super) fn settings(environment: &Environment) -> Result<ConfigMap, SettingsError> {
    let mut settings = ConfigMap::new();
    for (variable, value) in environment {
        let variable = variable.to_string_lossy();
        let Some(name) = variable.strip_prefix("KAFKA_") else {
            continue;
        };
        if !is_setting(name, &value.to_string_lossy()) {
            continue;
        }
        let value = (value.to_str()).ok_or_else(|| SettingsError::NotText(variable.to_string()))?;
        let dotted = name.to_ascii_lowercase().replace('_', ".");
        let name = dotted.replace("...", "-").replace("..", "_");
        settings.insert(name, value.to_owned());
    }
    Ok(settings)
}

/// The cluster that `CLUSTER_ID` names. Kafka takes any text for it, and acklog's id has 16 bytes.
pub(super) fn cluster_id(
    environment: &Environment,
    warnings: &mut Vec<String>,
) -> Option<ClusterId> {
    /// Ids from tutorials often have stray bits in their last character.
    const LENIENT: GeneralPurpose = GeneralPurpose::new(
        &base64::alphabet::URL_SAFE,
        NO_PAD.with_decode_allow_trailing_bits(true),
    );
    let names = ["CLUSTER_ID", "KAFKA_CLUSTER_ID"].map(OsStr::new);
    let mut given = names.iter().filter_map(|name| environment.get(*name));
    let text = given.find(|text| !text.is_empty())?.to_string_lossy();
    let text = text.trim();
    let decoded = LENIENT.decode(text).ok();
    let id = (decoded.and_then(|bytes| Uuid::from_slice(&bytes).ok()))
        .or_else(|| Uuid::parse_str(text).ok())
        .unwrap_or_else(|| {
            let hash = |algorithm| crc_fast::checksum(algorithm, text.as_bytes());
            Uuid::from_u64_pair(hash(CrcAlgorithm::Crc64Nvme), hash(CrcAlgorithm::Crc64Xz))
        });
    let shown = URL_SAFE_NO_PAD.encode(id);
    if shown != text {
        warnings.push(format!("clients will see CLUSTER_ID as {shown}"));
    }
    Some(ClusterId(id))
}

fn is_setting(name: &str, value: &str) -> bool {
    let is_for_scripts = SCRIPT_VARIABLES.contains(&name) || name.ends_with("_OPTS");
    // Kubernetes and Docker links describe each service whose name starts with "kafka".
    let words: Vec<&str> = name.split('_').collect();
    let is_link = |pair: &[&str]| match pair {
        ["SERVICE", "HOST" | "PORT"] => true,
        ["PORT", number] => number.parse::<u16>().is_ok(),
        _ => false,
    };
    let is_service_port = words.last() == Some(&"PORT") && value.contains("://");
    !(is_for_scripts || is_service_port || words.windows(2).any(is_link))
}
