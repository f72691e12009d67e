//! The hosts of a run, each with its agent.

use std::collections::BTreeMap;
use std::net::{SocketAddr, TcpStream};
use std::path::Path;
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use serde::de::DeserializeOwned;

use super::generators::{InterruptCheck, SharedLoad};
use super::link::{CallError, Link, Route};
use super::runner::SshHost;
use super::wire::{AgentConfig, DIAL_TIMEOUT, HostInfo, LoadSpec, Request};
use crate::cluster::{NodeId, RemoteHost, Target};
use crate::lab::environment::Environment;
use crate::lab::error::Error;
use crate::lab::plan::{Assignment, HostPlan, Plan};

/// On a real disk more often than `/tmp` is.
const DEFAULT_DIR: &str = "/var/tmp";

/// The hosts that have something to run, each with its agent. Dropping them cleans them up.
#[derive(Default)]
pub(in crate::lab) struct Hosts(pub(super) Vec<Host>);

pub(super) struct Host {
    pub assignment: Assignment,
    /// Such as `host 2 (db2)`. It is for the terminal, and never for a report.
    name: String,
    pub info: HostInfo,
    pub remote: Arc<SshHost>,
}

impl Hosts {
    /// Reaches all at once, and then checks that they reach each other.
    pub fn connect(
        plan: &Plan,
        assignments: &[Assignment],
        environment: &Environment,
    ) -> Result<Self, Error> {
        let connect = |assignment: &Assignment| {
            Host::connect(&plan.hosts[assignment.number - 1], assignment, environment)
        };
        let hosts = thread::scope(|scope| {
            let threads = Vec::from_iter(
                assignments
                    .iter()
                    .map(|assignment| scope.spawn(|| connect(assignment))),
            );
            let joined = threads.into_iter().map(|thread| thread.join());
            joined
                .map(|outcome| outcome.expect("connecting does not panic"))
                .collect::<Result<_, _>>()
        });
        let hosts = Self(hosts?);
        hosts.check_network()?;
        Ok(hosts)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn by_node(&self) -> BTreeMap<NodeId, Arc<dyn RemoteHost>> {
        let mut hosts = BTreeMap::new();
        for host in &self.0 {
            hosts.extend(
                host.assignment
                    .nodes()
                    .map(|id| (id, host.remote.clone() as _)),
            );
        }
        hosts
    }

    /// Nothing if the load is to run on the lab's own machine.
    pub fn start_load(
        &self,
        order: &LoadSpec,
        check_interrupt: InterruptCheck,
    ) -> Result<Option<SharedLoad>, Error> {
        let generators = self.0.iter().filter(|host| host.assignment.generator);
        let links = Vec::from_iter(generators.map(|host| host.remote.link.clone()));
        (!links.is_empty())
            .then(|| SharedLoad::start(&links, order, check_interrupt))
            .transpose()
    }

    pub fn least_free_bytes(&self) -> Option<u64> {
        let disks = self.with_brokers().flat_map(|host| &host.info.machine.disk);
        disks.map(|disk| disk.free_bytes).min()
    }

    pub fn loop_disks_available(&self) -> Result<(), String> {
        self.with_nodes().try_for_each(|host| {
            let on_host = |why| format!("on host {}, {why}", host.assignment.number);
            host.info.loop_disks.clone().map_err(on_host)
        })
    }

    pub fn check_cpus(&self, plan: &Plan) -> Result<(), Error> {
        for host in &self.0 {
            let uses = [
                (host.assignment.has_nodes(), &plan.broker_cpus),
                (host.assignment.generator, &plan.generator_cpus),
            ];
            for (_, cpus) in uses.into_iter().filter(|(is_used, _)| *is_used) {
                host.ask::<()>(Request::CheckCpus(cpus.clone()))?;
            }
        }
        Ok(())
    }

    /// Fails unless every node's host can run `target`. Names each version that they have.
    pub fn describe_target(&self, target: &Target) -> Result<String, Error> {
        let describe = |host: &Host| host.ask(Request::CheckTarget(host.remote.own(target)));
        let mut versions: Vec<String> =
            self.with_nodes().map(describe).collect::<Result<_, _>>()?;
        versions.sort();
        versions.dedup();
        Ok(versions.join(" and "))
    }

    /// `bytes` gives the room that so many brokers need.
    pub fn check_disks(&self, syncs: bool, bytes: impl Fn(usize) -> u64) -> Result<(), Error> {
        self.with_brokers().try_for_each(|host| {
            let bytes = bytes(host.assignment.brokers.len());
            host.ask(Request::CheckDisk { syncs, bytes })
        })
    }

    pub fn check_not_full(&self) -> Result<(), Error> {
        self.with_brokers()
            .try_for_each(|host| Ok(host.remote.link.call(Request::CheckNotFull)?))
    }

    /// Fails if a host has been lost. The error names it, so it must not be published.
    pub fn check_connected(&self) -> Result<(), Error> {
        self.0
            .iter()
            .try_for_each(|host| host.ask::<Duration>(Request::Clock).map(drop))
    }

    pub(super) fn with_nodes(&self) -> impl Iterator<Item = &Host> {
        self.0.iter().filter(|host| host.assignment.has_nodes())
    }

    fn with_brokers(&self) -> impl Iterator<Item = &Host> {
        self.0
            .iter()
            .filter(|host| !host.assignment.brokers.is_empty())
    }

    /// A closed port would otherwise show only as a cluster that never becomes ready.
    fn check_network(&self) -> Result<(), Error> {
        for server in self.with_nodes() {
            let address: SocketAddr = server.ask(Request::Listen)?;
            let cut_off = |client: &str, cause: &dyn std::fmt::Display| {
                Error::Machine(format!(
                    "{client} cannot reach {} at {address}: {cause}; give that host an `address` \
                     that the lab and all hosts can reach, on any TCP port",
                    server.name
                ))
            };
            TcpStream::connect_timeout(&address, DIAL_TIMEOUT)
                .map_err(|error| cut_off("the lab", &error))?;
            for client in &self.0 {
                match client.remote.link.call(Request::Dial(address)) {
                    Err(CallError::Refused(_, cause)) => return Err(cut_off(&client.name, &cause)),
                    outcome => outcome
                        .map_err(|error| explain(&client.name, &client.remote.link, error))?,
                }
            }
            server.ask::<()>(Request::StopListening)?;
        }
        Ok(())
    }
}

impl Host {
    fn connect(
        plan: &HostPlan,
        assignment: &Assignment,
        environment: &Environment,
    ) -> Result<Self, Error> {
        let name = format!("host {} ({})", assignment.number, plan.ssh);
        let common_dir = environment.data_dir.as_deref().map(Path::to_string_lossy);
        let dir = from_home(
            plan.dir
                .as_deref()
                .or(common_dir.as_deref())
                .unwrap_or(DEFAULT_DIR),
        );
        // A bare name is looked for on the host's PATH.
        let program = plan
            .acklog
            .as_deref()
            .map(|program| match program.contains('/') {
                true => from_home(program),
                false => program.to_owned(),
            });
        let route = Route {
            destination: &plan.ssh,
            ssh_config: environment.ssh_config.as_deref(),
            dir: &dir,
            program: program.as_deref(),
            binary: &environment.acklog,
        };
        let link = Link::open(assignment.number, &route, &environment.interrupt)
            .map_err(|why| Error::Machine(format!("cannot use {name}: {why}")))?;
        let own_config = plan
            .command_config
            .as_deref()
            .map(|path| from_home(path).into());
        let command_config = own_config.or(environment.command_config.clone());
        let config = AgentConfig {
            dir: dir.into(),
            address: plan.address.clone(),
            command_config: command_config.filter(|_| environment.bootstrap.is_some()),
            has_nodes: assignment.has_nodes(),
            is_copy: program.is_none(),
        };
        let info: HostInfo = link
            .call(Request::Configure(config))
            .map_err(|error| explain(&name, &link, error))?;
        Ok(Self {
            assignment: assignment.clone(),
            name,
            remote: Arc::new(SshHost {
                link: Arc::new(link),
                acklog: info.acklog.clone(),
                kafka_home: plan
                    .kafka_home
                    .as_deref()
                    .map(|home| from_home(home).into()),
            }),
            info,
        })
    }

    /// For questions whose failure ends the run, and so is not published.
    pub fn ask<T: DeserializeOwned>(&self, request: Request) -> Result<T, Error> {
        let link = &self.remote.link;
        link.call(request)
            .map_err(|error| explain(&self.name, link, error))
    }
}

fn explain(name: &str, link: &Link, error: CallError) -> Error {
    Error::Machine(match error {
        CallError::Refused(_, why) => format!("{name}: {why}"),
        CallError::Lost(_) => format!("lost {name}: {}", link.failure().unwrap_or_default()),
    })
}

impl From<CallError> for Error {
    fn from(error: CallError) -> Self {
        Self::Machine(error.to_string())
    }
}

/// An agent starts in the home folder, and no shell expands its paths.
fn from_home(path: &str) -> String {
    match path.strip_prefix('~') {
        Some(rest) if rest.is_empty() || rest.starts_with('/') => format!(".{rest}"),
        _ if path.starts_with('/') => path.to_owned(),
        _ => format!("./{path}"),
    }
}
