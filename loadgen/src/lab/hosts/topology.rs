//! What a report says of the hosts. It knows them by number only.

use std::collections::BTreeMap;

use super::clock::Reading;
use super::inventory::Hosts;
use super::wire::{self, Request};
use crate::lab::error::Error;
use crate::results::{self, About};

pub(in crate::lab) const EXTERNAL_TOPOLOGY: &str =
    "The cluster was not started by the lab, and its machines are not described here.";

impl Hosts {
    /// Puts the hosts in the place of the lab's machine. Measuring their floors takes a second each.
    pub fn describe(&self, about: &mut About) -> Result<(), Error> {
        if self.is_empty() {
            return Ok(());
        }
        about.topology = self.topology(&about.machine);
        // One after another, since some may be one machine.
        for host in &self.0 {
            let round_trip = Reading::take(&host.remote.link)?.round_trip;
            about.hosts.push(results::Host {
                number: host.assignment.number,
                runs: host.assignment.describe(),
                build: host.info.build.as_ref().unwrap_or(&about.build).clone(),
                ssh_round_trip_us: (round_trip.as_secs_f64() * 1e6).ceil(),
                machine: host.info.machine.clone(),
                floors: host.ask(Request::MeasureFloors)?,
            });
        }
        let with_broker = self
            .0
            .iter()
            .position(|host| !host.assignment.brokers.is_empty());
        let first = &about.hosts[with_broker.unwrap_or(0)];
        (about.machine, about.floors) = (first.machine.clone(), first.floors.clone());
        Ok(())
    }

    fn topology(&self, lab: &results::Machine) -> String {
        let mut sentences = vec!["The lab ran its processes on hosts, over ssh.".to_owned()];
        let mut by_kernel: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for host in &self.0 {
            let number = host.assignment.number;
            sentences.push(format!("Host {number} ran {}.", host.assignment.describe()));
            if let Some(id) = &host.info.boot_id {
                by_kernel
                    .entry(id)
                    .or_default()
                    .push(format!("host {number}"));
            }
        }
        if self.with_nodes().next().is_none() {
            sentences.push(EXTERNAL_TOPOLOGY.to_owned());
        }
        if !self.0.iter().any(|host| host.assignment.generator) {
            let cpu = lab.cpu.as_deref().unwrap_or("an unknown processor");
            sentences.push(format!(
                "The load generator ran on the lab's own machine ({}-core, {cpu}).",
                lab.cores
            ));
        }
        if let Some(sharers) = wire::boot_id().and_then(|id| by_kernel.get_mut(&id)) {
            sharers.push("the lab".to_owned());
        }
        let mut groups = Vec::from_iter(by_kernel.into_values().filter(|names| names.len() > 1));
        groups.sort();
        sentences.extend(groups.iter().map(|names| {
            format!(
                "These were one machine, with one kernel and no real network between them: {}.",
                names.join(", ")
            )
        }));
        sentences.join(" ")
    }
}
