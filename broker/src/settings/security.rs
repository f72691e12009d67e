//! What protects each listener, and who may act as a node of the cluster.

use acklog_protocol::security::{Acceptor, Connector, ListenerConfig, Peers, Protocol};

use super::access::{has_authorizer, super_users};
use super::given::ExplicitSettings;
use super::network::{conflict, invalid};
use super::{Listener, Network, SettingsError};

const MAP: &str = "listener.security.protocol.map";

/// Gives the listeners their acceptors and the node its connectors, and returns warnings.
///
/// Once any listener is secured or ACLs are checked, replication and controller traffic must be
/// authenticated too: otherwise a client could get round its own listener by posing as a node.
pub(super) fn secure(
    network: &mut Network,
    given: &ExplicitSettings,
) -> Result<Vec<String>, SettingsError> {
    let own = network.controller_listener.as_ref().map(|it| &it.name);
    let first = given.list("controller.listener.names").next();
    let controller_name = own.map_or(first.unwrap_or_default(), String::as_str);
    let controller_name = controller_name.to_ascii_uppercase();
    // A stranger who could act as a follower would read past every ACL.
    let mut is_on = has_authorizer(given);
    for name in (network.listeners.iter().map(|it| &it.name)).chain([&controller_name]) {
        is_on |= protocol(given, name)?.is_some_and(|it| it != Protocol::Plaintext);
    }
    let mut warnings = Vec::new();
    if is_on {
        let mut plan = Plan {
            given,
            peers: super_users(given)?,
            warnings: &mut warnings,
        };
        plan.apply(network, &controller_name)?;
    }
    let unused = given.security.unused().join(", ");
    if !unused.is_empty() {
        warnings.push(format!(
            "ignoring security settings that no listener uses: {unused}"
        ));
    }
    warnings.extend(exposure_warning(network));
    Ok(warnings)
}

struct Plan<'a> {
    given: &'a ExplicitSettings,
    peers: Peers,
    warnings: &'a mut Vec<String>,
}

impl Plan<'_> {
    fn apply(&mut self, network: &mut Network, controller_name: &str) -> Result<(), SettingsError> {
        let given = self.given;
        let for_quorum = protocol(given, controller_name)?.unwrap_or(Protocol::Plaintext);
        let for_quorum = given.security.listener(controller_name, for_quorum);
        let is_whole_cluster = network.voters.len() == 1 && !network.listeners.is_empty();
        let mut is_alone = false;
        match &mut network.controller_listener {
            Some(listener) if is_whole_cluster && !self.can_tell_nodes(&for_quorum)? => {
                (listener.security, network.to_voters) = Acceptor::private();
                is_alone = true;
                // No other node can be configured with an ephemeral port.
                if listener.bind.port != 0 {
                    self.warnings.push(format!(
                        "no other node can join: security is on but {controller_name} does not \
                         authenticate, so it is kept for this node alone"
                    ));
                }
            }
            listener => {
                let mechanism = "sasl.mechanism.controller.protocol";
                let own =
                    self.connector(&for_quorum, controller_name, mechanism, listener.is_some())?;
                if let Some(listener) = listener {
                    let acceptor = Acceptor::for_nodes(&for_quorum, self.peers.clone(), &own)?;
                    listener.security = acceptor.without_clients();
                }
                network.to_voters = own;
            }
        }
        for Listener { name, security, .. } in &mut network.listeners {
            let protocol = protocol(given, name)?.ok_or_else(|| unmapped(name))?;
            let config = given.security.listener(name, protocol);
            *security = if *name == network.inter_broker_listener && !is_alone {
                let mechanism = "sasl.mechanism.inter.broker.protocol";
                network.to_leaders = self.connector(&config, name, mechanism, true)?;
                Acceptor::for_nodes(&config, self.peers.clone(), &network.to_leaders)?
            } else {
                Acceptor::for_clients(&config)?
            };
        }
        if self.peers.includes_anonymous() {
            self.warnings.push(
                "super.users has User:ANONYMOUS: whoever reaches the controller or inter-broker \
                 listener without credentials can act as a node; keep them on a private network"
                    .to_owned(),
            );
        }
        if network.to_voters.accepts_any_host() || network.to_leaders.accepts_any_host() {
            self.warnings.push(
                "ssl.endpoint.identification.algorithm is empty: any certificate from a trusted \
                 authority, a client's too, passes for a node that this one dials"
                    .to_owned(),
            );
        }
        Ok(())
    }

    fn can_tell_nodes(&self, config: &ListenerConfig<'_>) -> Result<bool, SettingsError> {
        Ok(config.can_identify()? || self.peers.includes_anonymous())
    }

    /// For dialling other nodes' listeners called `name`, which this node has too if `is_bound`.
    fn connector(
        &self,
        config: &ListenerConfig<'_>,
        name: &str,
        mechanism: &str,
        is_bound: bool,
    ) -> Result<Connector, SettingsError> {
        let refusal = || {
            conflict(format!(
                "security is on, but a client could pose as a node on the listener {name}; make \
                 it SASL_SSL or SASL_PLAINTEXT in {MAP}, or SSL with ssl.client.auth=required and \
                 a certificate that has a subject. To trust its network, set \
                 super.users=User:ANONYMOUS"
            ))
        };
        if is_bound && !self.can_tell_nodes(config)? {
            return Err(refusal());
        }
        let connector = Connector::for_node(config, mechanism)?;
        if connector.principal().is_none() && !self.peers.includes_anonymous() {
            return Err(refusal());
        }
        Ok(connector)
    }
}

/// `None` if nothing says, and the name does not suggest security either.
fn protocol(given: &ExplicitSettings, listener: &str) -> Result<Option<Protocol>, SettingsError> {
    let mut found = Protocol::named(listener);
    for entry in given.list(MAP) {
        let pair = entry.split_once(':');
        let pair = pair.and_then(|(name, protocol)| Some((name, Protocol::named(protocol)?)));
        let expected = "NAME:PROTOCOL, with PLAINTEXT, SSL, SASL_PLAINTEXT or SASL_SSL";
        let (name, protocol) = pair.ok_or_else(|| invalid(MAP, entry, expected))?;
        if name.trim().eq_ignore_ascii_case(listener) {
            found = Some(protocol);
        }
    }
    if found.is_none()
        && ["SSL", "TLS", "SASL"]
            .iter()
            .any(|it| listener.contains(it))
    {
        return Err(unmapped(listener));
    }
    Ok(found)
}

fn unmapped(listener: &str) -> SettingsError {
    conflict(format!(
        "the listener {listener} has no security protocol; add {listener}:PROTOCOL to {MAP}"
    ))
}

fn exposure_warning(network: &Network) -> Option<String> {
    let open: Vec<String> = (network.listeners.iter().chain(&network.controller_listener))
        .filter(|listener| !listener.bind.is_loopback() && listener.security.admits_strangers())
        .map(|listener| format!("{}://{}", listener.name, listener.bind))
        .collect();
    (!open.is_empty()).then(|| {
        format!(
            "no authentication on {}: whoever reaches this machine can read, write and delete \
             everything; bind 127.0.0.1, or require SASL or client certificates",
            open.join(" and ")
        )
    })
}

#[cfg(test)]
mod tests {
    use crate::settings::{Settings, SettingsError};

    const SASL: &str = "sasl.enabled.mechanisms=PLAIN|sasl.jaas.config=PlainLoginModule required \
        username=node password=hunter2 user_alice=hunter3;";
    const QUORUM: &str = "controller.quorum.voters=1@localhost:1,2@localhost:2,3@localhost:3";

    fn load(pairs: &str) -> Result<Settings, SettingsError> {
        Settings::load(None, &pairs.split('|').collect::<Vec<_>>())
    }

    fn nodes_on(settings: &Settings, listener: usize) -> Vec<Option<&'static str>> {
        let network = &settings.network;
        let mut all = network.listeners.iter().chain(&network.controller_listener);
        let security = &all.nth(listener).unwrap().security;
        let callers = [None, Some("alice"), Some("node")].into_iter();
        callers
            .filter(|&it| security.check_peer(it).is_ok())
            .collect()
    }

    #[test]
    fn only_the_nodes_own_user_is_a_node_and_only_where_nodes_dial() {
        let settings = load(&format!(
            "{SASL}|{QUORUM}|listeners=IN://:4,OUT://:5|listener.security.protocol.map=\
             IN:SASL_PLAINTEXT,OUT:SASL_PLAINTEXT,CONTROLLER:SASL_PLAINTEXT"
        ));
        let settings = settings.unwrap();
        let node = vec![Some("node")];
        let found = [0, 1, 2].map(|listener| nodes_on(&settings, listener));
        assert_eq!(found, [node.clone(), vec![], node]);
        assert_eq!(settings.warnings, [""; 0]);
        assert!(!format!("{settings:?}").contains("hunter"));
    }

    #[test]
    fn a_secured_cluster_has_no_open_way_in_unless_its_settings_say_so() {
        let listeners = "listeners=PLAINTEXT://:4,SASL_PLAINTEXT://:5";
        let secured_quorum = "listener.security.protocol.map=CONTROLLER:SASL_PLAINTEXT";
        for (more, open) in [
            ("node.id=1", "CONTROLLER"),
            ("node.id=4|process.roles=broker", "CONTROLLER"),
            (secured_quorum, "PLAINTEXT"),
        ] {
            let pairs = format!("{SASL}|{QUORUM}|{listeners}|{more}");
            let error = load(&pairs).unwrap_err().to_string();
            let cause = format!("pose as a node on the listener {open};");
            assert!(error.contains(&cause), "{error}");

            let trusting = load(&format!("{pairs}|super.users=User:ANONYMOUS")).unwrap();
            assert_eq!(nodes_on(&trusting, 0), [None]);
            assert_eq!(nodes_on(&trusting, 1), []);
            let [anonymous, exposed] = &trusting.warnings[..] else {
                panic!("{:?}", trusting.warnings);
            };
            assert!(anonymous.contains("can act as a node"));
            assert!(exposed.starts_with("no authentication on PLAINTEXT://:4:"));
        }
    }

    #[test]
    fn a_lone_node_keeps_an_unsecured_controller_listener_to_itself() {
        let quiet = load(&format!("{SASL}|listeners=SASL_PLAINTEXT://:4")).unwrap();
        assert_eq!(quiet.warnings, [""; 0]);
        let told = load(&format!(
            "{SASL}|listeners=SASL_PLAINTEXT://:4,CONTROLLER://:5"
        ))
        .unwrap();
        assert!(matches!(&told.warnings[..], [only] if only.starts_with("no other node can join")));
        for settings in [quiet, told] {
            assert_eq!(
                [0, 1].map(|listener| nodes_on(&settings, listener)),
                [[], []]
            );
        }
    }

    #[test]
    fn settings_that_secure_nothing_are_named_and_stray_secrets_are_not() {
        let pairs = format!("{SASL}|listener.name.typo.ssl.client.auth=required|MIIEhunter2=");
        let warnings = load(&pairs).unwrap().warnings.join("\n");
        assert!(warnings.contains("no listener uses: listener.name.typo.ssl.client.auth, sasl."));
        let error = load("ssl.key.password hunter2").unwrap_err();
        assert!(!format!("{warnings} {error}").contains("hunter"));
    }
}
