//! What a node binds, what it advertises, and where its controllers are.

use std::collections::BTreeMap;

use acklog_protocol::security::{Acceptor, Connector};
use acklog_replication::config::excerpt;
use acklog_replication::metadata::VoterId;

use super::address::Address;
use super::error::SettingsError;
use super::given::ExplicitSettings;

const DEFAULT_LISTENER: &str = "PLAINTEXT";
const DEFAULT_PORT: u16 = 9092;

/// A named socket of this node.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Listener {
    /// In upper case.
    pub name: String,
    pub bind: Address,
    pub advertised: Address,
    pub(crate) security: Acceptor,
}

/// The addresses of one node.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Network {
    /// For clients and followers. Empty exactly when the node is not a broker.
    pub listeners: Vec<Listener>,
    /// The name of the one of `listeners` that followers dial.
    pub inter_broker_listener: String,
    /// Present exactly when the node is a controller.
    pub controller_listener: Option<Listener>,
    /// Never empty, and includes this node if it is a controller. Bootstrap servers come without
    /// ids, so a broker that has only those labels them -1, -2 and so on.
    pub voters: BTreeMap<VoterId, Address>,
    pub(crate) to_voters: Connector,
    pub(crate) to_leaders: Connector,
    pub(super) warnings: Vec<String>,
}

impl Network {
    /// Records the port that the listener `name` was given, wherever the settings said 0.
    pub(crate) fn bound(&mut self, name: &str, port: u16) {
        let fill = |address: &mut Address| {
            if address.port == 0 {
                address.port = port;
            }
        };
        let all = self
            .listeners
            .iter_mut()
            .chain(&mut self.controller_listener);
        for listener in all.filter(|listener| listener.name == name) {
            fill(&mut listener.bind);
            fill(&mut listener.advertised);
        }
        if (self.controller_listener.as_ref()).is_some_and(|own| own.name == name) {
            self.voters.values_mut().for_each(fill);
        }
    }

    /// For a voter's listener, and for its links to the others.
    pub(crate) fn voter_security(&self) -> (Acceptor, Connector) {
        let own = self.controller_listener.as_ref().expect("this is a voter");
        (own.security.clone(), self.to_voters.clone())
    }

    /// Everything is plain text until `security::secure` has been over it.
    pub(super) fn read(given: &ExplicitSettings, node: VoterId) -> Result<Self, SettingsError> {
        let has_role = |role| given.list("process.roles").any(|r| r == role);
        let controller_names: Vec<String> = (given.list("controller.listener.names"))
            .map(str::to_ascii_uppercase)
            .collect();
        let all = listeners(given, &controller_names)?;
        let (mut for_quorum, mut listeners): (Vec<_>, Vec<_>) =
            (all.into_iter()).partition(|listener| controller_names.contains(&listener.name));
        if has_role("broker") && listeners.is_empty() {
            return Err(conflict(
                "a broker needs a listener besides those in controller.listener.names; \
                 add PLAINTEXT://127.0.0.1:9092 to listeners",
            ));
        }
        if !has_role("broker") {
            if let (Some(listener), Some(_)) = (listeners.first(), given.text("listeners")) {
                return Err(conflict(format!(
                    "a node with process.roles=controller serves no clients, but listeners has {}; \
                     remove it, or name it in controller.listener.names",
                    listener.name
                )));
            }
            listeners.clear();
        }
        if let Some(listener) = for_quorum.first().filter(|_| !has_role("controller")) {
            return Err(conflict(format!(
                "a broker has no controller listener; remove {} from listeners, or check process.roles",
                listener.name
            )));
        }
        for_quorum.sort_by_key(|it| controller_names.iter().position(|name| *name == it.name));
        let mut for_quorum = for_quorum.into_iter();
        let controller_listener = for_quorum.next();
        let unbound = |it: Listener| {
            format!(
                "not binding {}: a controller uses only its first controller listener",
                it.name
            )
        };

        let mut network = Self {
            inter_broker_listener: inter_broker_name(given, &listeners)?,
            listeners,
            controller_listener,
            warnings: for_quorum.map(unbound).collect(),
            voters: voters(given)?,
            to_voters: Connector::default(),
            to_leaders: Connector::default(),
        };
        if has_role("controller") {
            network.take_seat(node, &controller_names[0])?;
        } else {
            network.check_quorum_is_elsewhere(node)?;
        }
        Ok(network)
    }

    /// Finds this node among the voters, and completes its listener or its entry from the other.
    fn take_seat(&mut self, node: VoterId, listener_name: &str) -> Result<(), SettingsError> {
        let own = self.controller_listener.as_ref();
        match self.voters.pop_first() {
            None if own.is_none() && self.listeners.is_empty() => {
                return Err(conflict(
                    "brokers need an address for this controller; \
                     set listeners=CONTROLLER://127.0.0.1:9093",
                ));
            }
            None => {
                let address = own.map_or(Address::loopback(0), |own| own.advertised.clone());
                self.voters.insert(node, address);
            }
            Some((VoterId(..0), bootstrap)) => {
                // Otherwise a node that was meant to join a quorum would found a second cluster.
                let is_own = |own: &Listener| {
                    [&own.advertised, &own.bind].contains(&&bootstrap)
                        || (bootstrap.is_loopback() && bootstrap.port == own.bind.port)
                };
                if !self.voters.is_empty() || !own.is_none_or(is_own) {
                    return Err(fixed_quorum_only());
                }
                self.voters.insert(node, bootstrap);
            }
            Some((id, address)) => {
                self.voters.insert(id, address);
            }
        }
        let Some(seat) = self.voters.get(&node) else {
            return Err(conflict(format!(
                "node.id={} has the controller role but is not in controller.quorum.voters; \
                 add it there, or set process.roles=broker",
                node.0
            )));
        };
        self.controller_listener.get_or_insert_with(|| Listener {
            name: listener_name.to_owned(),
            bind: seat.clone(),
            advertised: seat.clone(),
            security: Acceptor::default(),
        });
        Ok(())
    }

    fn check_quorum_is_elsewhere(&self, node: VoterId) -> Result<(), SettingsError> {
        if self.voters.is_empty() {
            Err(conflict(
                "a node with process.roles=broker needs its controllers; \
                 set controller.quorum.voters=ID@HOST:PORT",
            ))
        } else if self.voters.contains_key(&node) {
            Err(conflict(format!(
                "node.id={} is in controller.quorum.voters but lacks the controller role; \
                 give it another id, or set process.roles=broker,controller",
                node.0
            )))
        } else {
            Ok(())
        }
    }
}

fn listeners(
    given: &ExplicitSettings,
    controller_names: &[String],
) -> Result<Vec<Listener>, SettingsError> {
    let mut bound = named_addresses(given, "listeners")?;
    if bound.is_empty() {
        bound.push((DEFAULT_LISTENER.to_owned(), Address::loopback(DEFAULT_PORT)));
    }
    let advertised = named_addresses(given, "advertised.listeners")?;
    for (name, address) in &advertised {
        if !bound.iter().any(|(n, _)| n == name) && !controller_names.contains(name) {
            return Err(conflict(format!(
                "advertised.listeners has {name}, which is not in listeners; use the same names in both"
            )));
        }
        if address.is_wildcard() && !address.host.is_empty() {
            return Err(conflict(format!(
                "nobody can dial {name}://{address}; put a reachable host in advertised.listeners"
            )));
        }
    }
    let listener = |(name, bind): (String, Address)| {
        let told = advertised.iter().find(|(n, _)| *n == name);
        let mut advertised = told.map_or(&bind, |(_, address)| address).clone();
        if advertised.is_wildcard() {
            let system = rustix::system::uname();
            advertised.host = system.nodename().to_string_lossy().into_owned();
        }
        Listener {
            name,
            bind,
            advertised,
            security: Acceptor::default(),
        }
    };
    Ok(bound.into_iter().map(listener).collect())
}

fn named_addresses(
    given: &ExplicitSettings,
    setting: &'static str,
) -> Result<Vec<(String, Address)>, SettingsError> {
    let mut found: Vec<(String, Address)> = Vec::new();
    for entry in given.list(setting) {
        let (name, address) = (entry.split_once("://"))
            .filter(|(name, _)| !name.is_empty())
            .and_then(|(name, rest)| Some((name.to_ascii_uppercase(), Address::parse(rest)?)))
            .ok_or_else(|| invalid(setting, entry, "NAME://host:port"))?;
        if found.iter().any(|(n, _)| *n == name) {
            return Err(conflict(format!(
                "{setting} has {name} twice; give each listener its own name"
            )));
        }
        found.push((name, address));
    }
    Ok(found)
}

fn inter_broker_name(
    given: &ExplicitSettings,
    listeners: &[Listener],
) -> Result<String, SettingsError> {
    let named = |name: &str| listeners.iter().find(|l| l.name.eq_ignore_ascii_case(name));
    let mut settings = [
        "inter.broker.listener.name",
        "security.inter.broker.protocol",
    ]
    .into_iter();
    let listener = match settings.find_map(|setting| Some((setting, given.text(setting)?))) {
        Some((setting, name)) if !listeners.is_empty() => Some(named(name).ok_or_else(|| {
            let expected = "the name of a client listener in listeners";
            invalid(setting, name, expected)
        })?),
        _ => named(DEFAULT_LISTENER).or(listeners.first()),
    };
    Ok(listener.map_or(DEFAULT_LISTENER, |l| &l.name).to_owned())
}

fn voters(given: &ExplicitSettings) -> Result<BTreeMap<VoterId, Address>, SettingsError> {
    const VOTERS: &str = "controller.quorum.voters";
    const BOOTSTRAP: &str = "controller.quorum.bootstrap.servers";
    let dialable = |text| Address::parse(text).filter(|a| !a.host.is_empty() && a.port != 0);

    let mut voters = BTreeMap::new();
    for entry in given.list(VOTERS) {
        let parsed = entry.split_once('@').and_then(|(id, address)| {
            let id = id.trim().parse().ok().filter(|&id| id >= 0)?;
            Some((VoterId(id), dialable(address)?))
        });
        let (id, address) = parsed.ok_or_else(|| invalid(VOTERS, entry, "id@host:port"))?;
        if voters.values().any(|a| *a == address) || voters.insert(id, address).is_some() {
            return Err(invalid(VOTERS, entry, "each id and each address once"));
        }
    }
    if voters.is_empty() {
        for (label, entry) in (1..).zip(given.list(BOOTSTRAP)) {
            let address = dialable(entry).ok_or_else(|| invalid(BOOTSTRAP, entry, "host:port"))?;
            voters.insert(VoterId(-label), address);
        }
    }
    Ok(voters)
}

fn fixed_quorum_only() -> SettingsError {
    conflict(
        "controller.quorum.bootstrap.servers names other controllers, but acklog's quorum is fixed; \
         list every voter in controller.quorum.voters=ID@HOST:PORT,...",
    )
}

pub(super) fn conflict(message: impl Into<String>) -> SettingsError {
    SettingsError::Conflict(message.into())
}

pub(super) fn invalid(name: &'static str, value: &str, expected: &str) -> SettingsError {
    SettingsError::Invalid {
        name,
        value: excerpt(value),
        expected: expected.to_owned(),
    }
}
