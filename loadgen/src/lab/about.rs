//! What a report says about how the lab ran it.

use std::path::Path;

use super::context::Lab;
use super::error::Error;
use super::hosts::EXTERNAL_TOPOLOGY;
use super::plan::{CellPlan, TargetKind};
use super::warmup::COMPILING_SHARE_MAX;
use crate::cluster::Node;
use crate::results::{About, Floors, is_secret};

impl Lab {
    pub(super) fn about(&self) -> Result<About, Error> {
        let (plan, data_dir) = (&self.plan, self.data_dir());
        let mut about = About::begin(plan.seed, self.expansion.most_repeats(), data_dir);
        about.title.clone_from(&plan.title);
        about.description.clone_from(&plan.description);
        if self.hosts.is_empty() {
            about.floors = Floors::measure(data_dir);
        }
        about.topology = match data_dir.is_some() {
            true => format!(
                "{} broker processes, {} and the load generator shared one \
                 host: its cores, its disk and its page cache. They talked over loopback.",
                self.runnable()
                    .map(|cell| cell.brokers)
                    .max()
                    .unwrap_or(plan.brokers),
                match self.runnable().any(|cell| cell.zones > 0) {
                    true => "a controller process (three where there are zones)",
                    false => "one controller process",
                }
            ),
            false => EXTERNAL_TOPOLOGY.into(),
        };
        self.hosts.describe(&mut about)?;
        let pinned = [
            ("Brokers and controller", &plan.broker_cpus),
            ("Generator", &plan.generator_cpus),
        ];
        let pinned = pinned.iter().filter(|(_, cpus)| !cpus.is_empty());
        about.pinning = pinned
            .map(|(who, cpus)| format!("{who} on CPUs {cpus:?}."))
            .reduce(|a, b| format!("{a} {b}"));
        about
            .notes
            .extend(plan.notes.iter().cloned().chain(self.method_notes()));
        for cell in self.runnable() {
            if !about.targets.contains_key(cell.target.name()) {
                about
                    .targets
                    .insert(cell.target.name().to_owned(), self.describe_target(cell)?);
            }
        }
        Ok(about)
    }

    /// What readers must know of repeats that are added here to the run that `first` describes.
    pub(super) fn resumption_note(&self, first: &About) -> Result<Option<String>, Error> {
        let mut now = About::begin(first.seed, first.repeats, self.data_dir());
        self.hosts.describe(&mut now)?;
        Ok(now.departure_from(first))
    }

    /// Where the brokers keep their logs, if any run here.
    fn data_dir(&self) -> Option<&Path> {
        (self.starts_clusters() && self.plan.hosts.is_empty()).then(|| self.storage.dir())
    }

    fn method_notes(&self) -> impl Iterator<Item = String> {
        let any = |test: fn(&CellPlan) -> bool| self.runnable().any(test);
        let notes = [
            (
                any(|cell| cell.target == TargetKind::Acklog)
                    && any(|cell| cell.target == TargetKind::Kafka),
                "Kafka stayed up to keep its JVMs warm, and so was idle beside acklog's measurements.",
            ),
            (
                any(CellPlan::is_slice),
                "Measurements under a second are slices: each has new topics, and those of one round \
                 share a cluster. Flat out they show what the brokers take in a burst, which the page \
                 cache absorbs; a longer --duration shows what lasts.",
            ),
            (
                self.turns().iter().any(|turn| turn.cells.len() > 1),
                "The settings met each fault together, each on topics of its own, so their latencies \
                 under a fault include each other's load.",
            ),
            (
                any(|cell| cell.zones > 0),
                "Zones are racks of one host's processes. Three of them hold a controller each, \
                 leaders are spread over all, and the client is in the first.",
            ),
            (
                any(|cell| !cell.delay.is_zero()),
                "A delay is added to each direction between brokers, or zones, by a proxy on the same host, whose \
                 own cost is part of those cells. Cells without delay or fault use no proxy.",
            ),
            (
                any(CellPlan::cuts_power),
                "Power-cut cells keep their logs on loop-mounted ext4, so their latencies are not the disk's own.",
            ),
            (
                any(|cell| !cell.fault.is_steady()),
                "A fault's window stays open until the cluster has recovered, so it may be longer than the duration asked for.",
            ),
        ];
        let left_out = self
            .expansion
            .left_out
            .keys()
            .map(|reason| format!("Some combinations were left out: {reason}."));
        notes
            .into_iter()
            .filter(|(applies, _)| *applies)
            .map(|(_, note)| note.to_owned())
            .chain(left_out)
    }

    fn describe_target(&self, cell: &CellPlan) -> Result<String, Error> {
        let Some(target) = self.target(cell) else {
            return Ok("A cluster that speaks Kafka's protocol.".into());
        };
        let mut text = match self.hosts.is_empty() {
            true => target.program().describe(),
            false => self.hosts.describe_target(&target)?,
        };
        if let Some(options) = target.program().jvm_options() {
            text += &format!(
                ", with {}. Warmed up under load until its JIT compilers took under {:.0}% of a \
                 core, for at most {} s",
                options.join(" "),
                COMPILING_SHARE_MAX * 100.0,
                self.plan.jvm_warmup_ms / 1000
            );
        }
        text.push('.');
        let without_profile = CellPlan {
            profile: None,
            ..cell.clone()
        };
        let settings = self.broker_settings(&target, &without_profile);
        let profiles = self
            .plan
            .profiles
            .iter()
            .map(|(name, profile)| (format!("Profile {name}"), profile.of(cell.target)));
        for (title, settings) in [("Settings".to_owned(), settings)]
            .into_iter()
            .chain(profiles)
        {
            let lines: Vec<_> = settings
                .iter()
                .map(|(key, value)| format!("{key}={}", public(key, value)))
                .collect();
            if !lines.is_empty() {
                text += &format!(" {title}: {}.", lines.join(", "));
            }
        }
        Ok(crate::results::scrub(&text))
    }

    /// The target's description, with what a broker's log says about how it syncs.
    pub(super) fn describe_running(&self, cell: &CellPlan, broker: &Node) -> Result<String, Error> {
        let log = broker.log_tail();
        let syncs = match () {
            () if log.contains("syncs=io_uring") => " Syncs went through io_uring.",
            () if log.contains("syncs=threads") => {
                " Syncs were plain system calls on helper threads."
            }
            () => "",
        };
        Ok(self.describe_target(cell)? + syncs)
    }
}

fn public<'a>(key: &str, value: &'a str) -> &'a str {
    if is_secret(key) { "(hidden)" } else { value }
}
