//! Who may act as a node of the cluster.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::error::SecurityError;

/// The principals that may act as nodes of the cluster. The default is none.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Peers {
    pub(super) names: Arc<BTreeSet<String>>,
    pub(super) includes_anonymous: bool,
}

impl Peers {
    /// Reads Kafka's `super.users`: `User:NAME;User:NAME`. `None` if an entry lacks its `User:`.
    pub fn parse(super_users: &str) -> Option<Self> {
        let entries = super_users.split(';').map(str::trim);
        let names = (entries.filter(|entry| !entry.is_empty()))
            .map(|entry| Some(entry.strip_prefix("User:")?.trim().to_owned()));
        let mut names: BTreeSet<String> = names.collect::<Option<_>>()?;
        Some(Self {
            includes_anonymous: names.remove("ANONYMOUS"),
            names: Arc::new(names),
        })
    }

    /// Whether those who give no name are among them.
    pub fn includes_anonymous(&self) -> bool {
        self.includes_anonymous
    }

    pub fn contains(&self, principal: Option<&str>) -> bool {
        principal.map_or(self.includes_anonymous, |name| self.names.contains(name))
    }

    pub(super) fn check(&self, principal: Option<&str>) -> Result<(), SecurityError> {
        if self.contains(principal) {
            return Ok(());
        }
        let name = principal
            .unwrap_or("ANONYMOUS")
            .replace(char::is_control, "?");
        Err(SecurityError::NotAPeer(format!("User:{name}")))
    }
}
