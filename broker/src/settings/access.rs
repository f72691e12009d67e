//! Whether ACLs are checked, and how many connections one address may have.

use std::collections::BTreeMap;
use std::net::IpAddr;

use acklog_protocol::security::Peers;

use super::error::SettingsError;
use super::given::ExplicitSettings;
use super::network::invalid;

const AUTHORIZER: &str = "authorizer.class.name";
const STANDARD_AUTHORIZER: &str = "org.apache.kafka.metadata.authorizer.StandardAuthorizer";
const OVERRIDES: &str = "max.connections.per.ip.overrides";

#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct AuthorizerSettings {
    pub(crate) super_users: Peers,
    /// `allow.everyone.if.no.acl.found`.
    pub(crate) allows_without_acls: bool,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct AddressLimits {
    usual: Option<usize>,
    overrides: BTreeMap<IpAddr, usize>,
}

impl AuthorizerSettings {
    /// `None` if no ACLs are checked.
    pub(super) fn read(given: &ExplicitSettings) -> Result<Option<Self>, SettingsError> {
        let settings = has_authorizer(given).then(|| {
            if given.text(AUTHORIZER) != Some(STANDARD_AUTHORIZER) {
                return Err(SettingsError::Unsafe {
                    name: AUTHORIZER.to_owned(),
                    because: "acklog cannot load Java classes, and checks ACLs only as \
                              org.apache.kafka.metadata.authorizer.StandardAuthorizer does",
                });
            }
            Ok(Self {
                super_users: super_users(given)?,
                allows_without_acls: given.get("allow.everyone.if.no.acl.found"),
            })
        });
        settings.transpose()
    }
}

impl AddressLimits {
    pub(super) fn read(given: &ExplicitSettings) -> Result<Self, SettingsError> {
        let overrides = given.list(OVERRIDES).map(|entry| {
            let pair = entry.rsplit_once(':').and_then(|(address, count)| {
                let address: IpAddr = address.trim().trim_matches(['[', ']']).parse().ok()?;
                Some((address.to_canonical(), count.trim().parse().ok()?))
            });
            pair.ok_or_else(|| {
                invalid(OVERRIDES, entry, "IP:COUNT, with an address and not a name")
            })
        });
        Ok(Self {
            usual: given.optional("max.connections.per.ip"),
            overrides: overrides.collect::<Result<_, _>>()?,
        })
    }

    /// `None` if there is no limit.
    pub(crate) fn of(&self, address: IpAddr) -> Option<usize> {
        self.overrides.get(&address).copied().or(self.usual)
    }
}

pub(super) fn has_authorizer(given: &ExplicitSettings) -> bool {
    given.text(AUTHORIZER).is_some_and(|name| !name.is_empty())
}

pub(super) fn super_users(given: &ExplicitSettings) -> Result<Peers, SettingsError> {
    let text = given.text("super.users").unwrap_or_default();
    Peers::parse(text).ok_or_else(|| invalid("super.users", text, "User:NAME;User:NAME"))
}
