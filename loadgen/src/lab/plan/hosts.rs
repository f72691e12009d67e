//! The machines that a plan lists, and which of them runs what.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};
use toml::Value;

use super::file::{is_plan_or_cell_key, word, words};
use super::{HIDDEN, Plan, keys};
use crate::cluster::{FIRST_CONTROLLER_ID, NodeId};

/// Each takes an `ssh` process and three threads of the lab.
const HOSTS_MAX: usize = 100;
const HOST_KEYS: [&str; 7] = [
    "ssh",
    "roles",
    "address",
    "dir",
    "acklog",
    "kafka_home",
    "command_config",
];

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
pub(crate) struct Duty {
    /// The host's place in the plan, from 1.
    pub number: usize,
    pub brokers: Vec<NodeId>,
    pub controller: bool,
    pub generator: bool,
}

impl Duty {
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

impl Plan {
    /// Brokers are dealt to their hosts in turn. A host that is left with nothing is not listed.
    pub(crate) fn duties(&self, with_cluster: bool) -> Vec<Duty> {
        let having = |role| Vec::from_iter(self.hosts_with(role).filter(|_| with_cluster));
        let for_brokers = having(Role::Broker);
        let for_controller = having(Role::Controller)
            .into_iter()
            .chain(for_brokers.clone())
            .next();
        let duties = (1..).zip(&self.hosts).map(|(number, host)| Duty {
            number,
            brokers: (1..FIRST_CONTROLLER_ID)
                .zip(for_brokers.iter().cycle())
                .take(self.brokers)
                .filter_map(|(id, &turn)| (turn == number).then_some(id))
                .collect(),
            controller: for_controller == Some(number),
            generator: host.roles.contains(&Role::Generator),
        });
        duties
            .filter(|duty| duty.has_nodes() || duty.generator)
            .collect()
    }

    /// Their numbers.
    pub(crate) fn hosts_with(&self, role: Role) -> impl Iterator<Item = usize> {
        let numbered = (1..).zip(&self.hosts);
        numbered.filter_map(move |(number, host)| host.roles.contains(&role).then_some(number))
    }

    pub(super) fn check_hosts(&self) -> Result<(), String> {
        if self.hosts.len() > HOSTS_MAX {
            return Err(format!("a plan may list at most {HOSTS_MAX} hosts"));
        }
        if let Some(second) = self.hosts_with(Role::Controller).nth(1) {
            return Err(format!(
                "host {second}: the lab runs one controller, so only one host may have that role"
            ));
        }
        (1..).zip(&self.hosts).try_for_each(|(number, host)| {
            host.check().map_err(|why| format!("host {number}: {why}"))
        })
    }
}

impl HostPlan {
    /// Keeps only the roles.
    pub(super) fn hide(&mut self) {
        *self = Self {
            ssh: HIDDEN.into(),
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

/// Reads `[[hosts]]` tables, or a list in which a word stands for a table with only `ssh`.
pub(super) fn read(value: &Value) -> Result<Vec<HostPlan>, String> {
    let entries = value.as_array().filter(|entries| !entries.is_empty());
    let entries = entries.ok_or(
        "write [[hosts]], with double brackets, or a list such as hosts = [\"a\", \"b\", \"c\"]",
    )?;
    let numbered = (1..).zip(entries);
    numbered
        .map(|(number, entry)| read_host(entry).map_err(|why| format!("host {number}: {why}")))
        .collect()
}

fn read_host(entry: &Value) -> Result<HostPlan, String> {
    let mut host = HostPlan {
        roles: [Role::Broker].into(),
        ..HostPlan::default()
    };
    let Value::Table(table) = entry else {
        host.ssh = word(entry)?;
        return Ok(host);
    };
    for (written, value) in table {
        let key = written.replace('-', "_");
        let in_key = |why| format!("{key}: {why}");
        let text = || word(value).map_err(in_key);
        match key.as_str() {
            "ssh" => host.ssh = text()?,
            "address" => host.address = Some(text()?),
            "dir" => host.dir = Some(text()?),
            "acklog" => host.acklog = Some(text()?),
            "kafka_home" => host.kafka_home = Some(text()?),
            "command_config" => host.command_config = Some(text()?),
            "roles" => {
                let roles = words(value).and_then(|words| words.iter().map(|w| role(w)).collect());
                host.roles = roles.map_err(in_key)?;
            }
            _ if is_plan_or_cell_key(&key) => {
                return Err(format!(
                    "`{written}` is no key of a host; move it above the first table"
                ));
            }
            _ => return Err(keys::unknown_key(written, HOST_KEYS.into_iter())),
        }
    }
    if !table.contains_key("ssh") {
        return Err("say how to reach it, as in ssh = \"USER@HOST\"".into());
    }
    Ok(host)
}

fn role(text: &str) -> Result<Role, String> {
    match text.to_lowercase().as_str() {
        "broker" => Ok(Role::Broker),
        "controller" => Ok(Role::Controller),
        "generator" => Ok(Role::Generator),
        _ => Err(format!(
            "{text:?} is not a role: use broker, controller or generator"
        )),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn duties(toml: &str, with_cluster: bool) -> Vec<String> {
        let plan: Plan = toml.parse().unwrap();
        plan.expand().unwrap();
        let duties = plan.duties(with_cluster).into_iter();
        duties
            .map(|duty| format!("{}: {}", duty.number, duty.describe()))
            .collect()
    }

    #[test]
    fn brokers_are_dealt_in_turn_and_idle_hosts_are_left_alone() {
        assert_eq!(
            duties("hosts = ['a', 'ann@b']", true),
            ["1: broker 1, broker 3, the controller", "2: broker 2"]
        );
        assert_eq!(duties("hosts = ['a', 'b', 'c', '::1']", true).len(), 4);
        let mixed = "brokers = 1\nhosts = ['a', 'ssh://b:22',
            { ssh = 'ssh://ann@[::1]:22', roles = ['controller', 'generator'] }]";
        assert_eq!(
            duties(mixed, true),
            ["1: broker 1", "3: the controller, a load generator"]
        );
        assert_eq!(duties(mixed, false), ["3: a load generator"]);
    }

    #[test]
    fn mistakes_are_named_and_no_word_can_become_an_option_or_a_command() {
        for (host, expected) in [
            ("'-oBatchMode=no'", "is no destination"),
            ("'ann@-v'", "is no destination"),
            ("'ssh://-v:22'", "is no destination"),
            ("'a b'", "is no destination"),
            ("'$(true)@a'", "is no destination"),
            ("''", "is no destination"),
            ("'a:2222'", "ssh://HOST:PORT"),
            ("{ ssh = 'a', acklog = '-c' }", "starts with a dash"),
            ("{ ssh = 'a', dir = \"x\\ny\" }", "control character"),
            ("{ ssh = 'a', address = 'a:1' }", "without a port"),
            ("{ ssh = 'a', role = 'broker' }", "did you mean `roles`?"),
            ("{ ssh = 'a', roles = 'client' }", "is not a role"),
            ("{ ssh = 'a', roles = [] }", "the list is empty"),
            ("{ ssh = 'a', acks = 1 }", "move it above"),
            ("{ dir = 'x' }", "say how to reach it"),
        ] {
            let plan = format!("hosts = ['fine', {host}]").parse::<Plan>();
            let error = plan.and_then(|plan| plan.expand()).unwrap_err().0;
            assert!(
                error.starts_with("host 2: ") && error.contains(expected),
                "{error}"
            );
        }
    }
}
