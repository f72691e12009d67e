//! The machines that a plan lists, and which of them runs what.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use crate::cluster::{FIRST_CONTROLLER_ID, NodeId};

/// Each takes an `ssh` process and three threads of the lab.
const HOSTS_MAX: usize = 100;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct HostPlan {
    pub ssh: String,
    pub roles: BTreeSet<Role>,
    pub address: Option<String>,
    pub dir: Option<String>,
    pub acklog: Option<String>,
    pub kafka_home: Option<String>,
    pub command_config: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Role {
    Broker,
    Controller,
    Generator,
}

/// What one host runs.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Assignment {
    /// The host's place in the plan, from 1.
    pub number: usize,
    pub brokers: Vec<NodeId>,
    pub controller: bool,
    pub generator: bool,
}

impl Assignment {
    pub fn nodes(&self) -> impl Iterator<Item = NodeId> {
        let controller = self.controller.then_some(FIRST_CONTROLLER_ID);
        self.brokers.iter().copied().chain(controller)
    }

    pub fn has_nodes(&self) -> bool {
        self.nodes().next().is_some()
    }

    /// Such as `broker 1, broker 4, the controller`.
    pub fn describe(&self) -> String {
        let brokers = self.brokers.iter().map(|id| format!("broker {id}"));
        let others = [
            self.controller.then(|| "the controller".to_owned()),
            self.generator.then(|| "a load generator".to_owned()),
        ];
        Vec::from_iter(brokers.chain(others.into_iter().flatten())).join(", ")
    }
}

/// Brokers are dealt to their hosts in turn. A host that is left with nothing is not listed.
pub(super) fn assignments(
    hosts: &[HostPlan],
    brokers: usize,
    with_cluster: bool,
) -> Vec<Assignment> {
    let having = |role| Vec::from_iter(numbers_of(hosts, role).filter(|_| with_cluster));
    let for_brokers = having(Role::Broker);
    let for_controller = having(Role::Controller)
        .into_iter()
        .chain(for_brokers.clone())
        .next();
    let assignments = (1..).zip(hosts).map(|(number, host)| Assignment {
        number,
        brokers: (1..FIRST_CONTROLLER_ID)
            .zip(for_brokers.iter().cycle())
            .take(brokers)
            .filter_map(|(id, &turn)| (turn == number).then_some(id))
            .collect(),
        controller: for_controller == Some(number),
        generator: host.roles.contains(&Role::Generator),
    });
    assignments
        .filter(|assignment| assignment.has_nodes() || assignment.generator)
        .collect()
}

/// The places in the plan, from 1, of the hosts that have this role.
pub(super) fn numbers_of(hosts: &[HostPlan], role: Role) -> impl Iterator<Item = usize> {
    let numbered = (1..).zip(hosts);
    numbered.filter_map(move |(number, host)| host.roles.contains(&role).then_some(number))
}

pub(super) fn check(hosts: &[HostPlan]) -> Result<(), String> {
    if hosts.len() > HOSTS_MAX {
        return Err(format!("a plan may list at most {HOSTS_MAX} hosts"));
    }
    if let Some(second) = numbers_of(hosts, Role::Controller).nth(1) {
        return Err(format!(
            "host {second}: the lab runs one controller, so only one host may have that role"
        ));
    }
    (1..)
        .zip(hosts)
        .try_for_each(|(number, host)| host.check().map_err(|why| format!("host {number}: {why}")))
}

impl HostPlan {
    /// Keeps only the roles.
    pub(super) fn hide(&mut self, placeholder: &str) {
        *self = Self {
            ssh: placeholder.into(),
            roles: std::mem::take(&mut self.roles),
            ..Self::default()
        };
    }

    fn check(&self) -> Result<(), String> {
        check_destination(&self.ssh).map_err(|why| format!("ssh: {:?} {why}", self.ssh))?;
        if self.roles.is_empty() {
            return Err("roles: the list is empty".into());
        }
        if let Some(address) = self.address.as_ref().filter(|text| !is_host(text)) {
            return Err(format!(
                "address: {address:?} is no IP address or host name; write it without a port"
            ));
        }
        for (key, path) in [
            ("dir", &self.dir),
            ("acklog", &self.acklog),
            ("kafka_home", &self.kafka_home),
            ("command_config", &self.command_config),
        ] {
            let is_bad = |path: &&String| {
                path.is_empty() || path.starts_with('-') || path.contains(char::is_control)
            };
            if let Some(path) = path.as_ref().filter(is_bad) {
                return Err(format!(
                    "{key}: {path:?} is empty, starts with a dash or holds a control character"
                ));
            }
        }
        Ok(())
    }
}

/// ssh passes user and host names on to a `ProxyCommand`'s shell, so they must be plain.
fn check_destination(text: &str) -> Result<(), &'static str> {
    let uri = text.strip_prefix("ssh://");
    let rest = uri.unwrap_or(text);
    let (user, host) = rest.rsplit_once('@').unwrap_or(("user", rest));
    let without_port = host
        .rsplit_once(':')
        .filter(|(_, port)| port.parse::<u16>().is_ok())
        .map(|(name, _)| name);
    let host = match (uri, without_port) {
        (Some(_), name) => name.unwrap_or(host).trim_matches(['[', ']']),
        (None, Some(name)) if is_name(name) => {
            return Err("has a port, which ssh takes only as ssh://HOST:PORT");
        }
        (None, _) => host,
    };
    if user.split('@').all(is_name) && is_host(host) {
        Ok(())
    } else {
        Err(
            "is no destination: write HOST, USER@HOST or ssh://USER@HOST:PORT, and keep options \
             in ssh's own configuration",
        )
    }
}

fn is_host(text: &str) -> bool {
    is_name(text) || text.parse::<std::net::IpAddr>().is_ok()
}

fn is_name(text: &str) -> bool {
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "-_.".contains(c);
    !text.is_empty() && !text.starts_with('-') && text.chars().all(is_plain)
}
