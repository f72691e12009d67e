//! Looks at the partition as any client could: through metadata, metrics and its records.

use std::collections::BTreeMap;
use std::thread;
use std::time::Duration;

use acklog_protocol::Offset;
use acklog_protocol::client::Cluster;
use crossbeam::channel::{SendError, Sender};

use super::reader::Reader;
use super::{Roster, options, settings};
use crate::cluster::{NodeId, get_metrics};
use crate::live::TOPIC;
use crate::live::messages::{Gauges, Input, Partition, Process};

const LOOK_INTERVAL: Duration = Duration::from_millis(200);
/// Only a broker that froze or started a moment ago takes this long.
const LOOK_TIMEOUT: Duration = Duration::from_secs(1);

struct Observer<'a> {
    roster: &'a Roster,
    inputs: &'a Sender<Input>,
    /// The newest leader epoch heard of, and its leader.
    reign: (i32, Option<NodeId>),
    reader: Reader,
}

/// Runs until the view closes.
pub(super) fn run(roster: &Roster, inputs: &Sender<Input>) -> Result<(), SendError<Input>> {
    let mut observer = Observer {
        roster,
        inputs,
        reign: (-1, None),
        reader: Reader::new(options(LOOK_TIMEOUT)),
    };
    loop {
        observer.describe()?;
        observer.scrape()?;
        observer.read()?;
        thread::sleep(LOOK_INTERVAL);
    }
}

impl Observer<'_> {
    fn describe(&mut self) -> Result<(), SendError<Input>> {
        let Ok(mut witness) = self.roster.witness(self.reign.1, LOOK_TIMEOUT) else {
            return Ok(());
        };
        let found = partition(&mut witness);
        let Some(found) = found.filter(|found| found.leader_epoch >= self.reign.0) else {
            return Ok(());
        };
        self.reign = (found.leader_epoch, found.leader);
        self.inputs.send(Input::Partition(found))?;
        settings::read(&mut witness)
            .map_or(Ok(()), |found| self.inputs.send(Input::Settings(found)))
    }

    fn scrape(&self) -> Result<(), SendError<Input>> {
        let mut brokers = self.roster.get();
        brokers.retain(|node| node.address.is_some() && node.process == Process::Up);
        // The leader is asked last, so that no follower seems to be ahead of it.
        brokers.sort_by_key(|node| Some(node.id) == self.reign.1);
        let answers = brokers.iter().filter_map(|node| {
            let page = get_metrics(node.metrics?).ok()?;
            Some((node.id, gauges(&page)?))
        });
        self.inputs.send(Input::Gauges(answers.collect()))
    }

    fn read(&mut self) -> Result<(), SendError<Input>> {
        let (epoch, leader) = self.reign;
        let mut nodes = self.roster.get().into_iter();
        let leader = nodes.find(|node| Some(node.id) == leader && node.process == Process::Up);
        let Some(address) = leader.and_then(|node| node.address) else {
            return Ok(());
        };
        match self.reader.poll(address, epoch) {
            Some(news) => self.inputs.send(news),
            None => Ok(()),
        }
    }
}

fn partition(witness: &mut Cluster) -> Option<Partition> {
    let topic = witness.describe_topic(TOPIC).ok()?;
    let found = topic.partition(0)?;
    let sorted = |ids: &[NodeId]| {
        let mut ids = ids.to_vec();
        ids.sort_unstable();
        ids
    };
    Some(Partition {
        leader: found.leader,
        leader_epoch: found.leader_epoch,
        replicas: sorted(&found.replicas),
        isr: sorted(&found.isr),
        elr: sorted(found.elr.as_deref().unwrap_or_default()),
    })
}

fn gauges(page: &str) -> Option<Gauges> {
    let topic = format!("topic=\"{TOPIC}\"");
    let sample = |line| {
        let (name, rest) = str::strip_prefix(line, "acklog_replica_")?.split_once('{')?;
        let (labels, value) = rest.split_once("} ")?;
        let has = |label: &str| labels.split(',').any(|found| found == label);
        (has(&topic) && has("partition=\"0\"")).then_some((name, value.parse::<f64>().ok()? as i64))
    };
    let samples: BTreeMap<_, _> = page.lines().filter_map(sample).collect();
    Some(Gauges {
        log_end: Offset(*samples.get("log_end_offset")?),
        synced: Offset(*samples.get("synced_offset")?),
        high_watermark: Offset(*samples.get("high_watermark")?),
        is_leader: *samples.get("is_leader")? == 1,
    })
}
