//! One machine: its disks, and the process that may be running on it.

use std::collections::{BTreeMap, VecDeque};

use acklog_engine::sim::MemDisk;
use acklog_engine::{Job, JobDone};

use super::agenda::{Event, Time};
use super::broker::{BrokerShell, Exit};
use super::net::{Holder, Packet, Port, Socket};
use super::voter::VoterShell;
use super::{Host, World};
use crate::metadata::PartitionId;
use crate::replica::{LogTask, LogTaskDone};
use crate::sim::trace;

/// How long a turn of an event loop usually takes, at most. Input gathers meanwhile.
const TURN: Time = 40;
const SYNC: Time = 2_000;
const OTHER_WORK: Time = 500;

#[derive(Default)]
pub struct Machine {
    pub disk: MemDisk,
    pub voter_disk: MemDisk,
    pub backup: Option<MemDisk>,
    pub voter_backup: Option<MemDisk>,
    /// The broker's volume, while `disk` is only its mount point.
    pub unmounted: Option<MemDisk>,
    pub was_restored: bool,
    pub broker: Option<Box<BrokerShell>>,
    pub voter: Option<Box<VoterShell>>,
    pub starts: u32,
    pub inbox: VecDeque<Input>,
    pub is_paused: bool,
    /// Since the last process ended cleanly, nothing is unsynced.
    pub is_synced: bool,
    pub has_lost_power: bool,
    pub is_disk_hung: bool,
    /// Added to the time of all disk work.
    pub disk_lag: Time,
    /// Handed to the disk, and not yet carried out.
    pub work: BTreeMap<u64, Work>,
    next_work: u64,
    busy_until: Time,
    wake_at: Option<Time>,
}

pub enum Input {
    Packet(Socket, Packet),
    JobDone(PartitionId, JobDone),
    LogTaskDone(LogTaskDone),
    /// A script's write, which comes by no connection.
    Produce(usize),
    Read(usize),
    /// A script has called the node itself.
    Nudge,
}

pub enum Work {
    Job(PartitionId, Job),
    Task(LogTask),
}

impl Work {
    pub fn run(self) -> Input {
        match self {
            Self::Job(partition, job) => Input::JobDone(partition, job.run()),
            Self::Task(task) => Input::LogTaskDone(task.run()),
        }
    }
}

impl Machine {
    pub fn is_running(&self) -> bool {
        self.broker.is_some() || self.voter.is_some()
    }

    pub fn listens_on(&self, port: Port) -> bool {
        match port {
            Port::Broker => self.broker.is_some(),
            Port::Voter => self.voter.is_some(),
        }
    }
}

impl World {
    pub(super) fn post(&mut self, host: Host, input: Input) {
        if self.machines[host].is_running() {
            self.machines[host].inbox.push_back(input);
            self.attend(host);
        }
    }

    /// Lets the process at its input as soon as it is free.
    pub(super) fn attend(&mut self, host: Host) {
        let machine = &self.machines[host];
        if machine.inbox.is_empty() {
        } else if machine.busy_until <= self.agenda.time {
            self.turn(host);
        } else {
            self.wake_by(host, machine.busy_until);
        }
    }

    pub(super) fn wake(&mut self, host: Host) {
        let time = self.agenda.time;
        if self.machines[host]
            .wake_at
            .take_if(|at| *at == time)
            .is_some()
        {
            self.turn(host);
        }
    }

    pub(super) fn wake_by(&mut self, host: Host, time: Time) {
        let (time, wake_at) = (time.max(self.agenda.time), &mut self.machines[host].wake_at);
        if wake_at.is_none_or(|at| time < at) {
            *wake_at = Some(time);
            self.agenda.at(time, Event::Wake(host));
        }
    }

    pub(super) fn submit(&mut self, host: Host, work: Work) {
        let is_sync = matches!(&work, Work::Job(_, job) if job.is_sync());
        let delay = self.jitter(if is_sync { SYNC } else { OTHER_WORK });
        let machine = &mut self.machines[host];
        machine.next_work += 1;
        machine.work.insert(machine.next_work, work);
        let event = Event::Work(host, machine.next_work);
        self.agenda.after(delay + machine.disk_lag, event);
    }

    pub(super) fn work(&mut self, host: Host, number: u64) {
        let machine = &mut self.machines[host];
        if !machine.is_disk_hung
            && let Some(work) = machine.work.remove(&number)
        {
            trace::enter(self.agenda.elapsed(), host);
            self.post(host, work.run());
        }
    }

    fn turn(&mut self, host: Host) {
        let machine = &mut self.machines[host];
        if machine.is_paused {
            return;
        }
        trace::enter(self.agenda.elapsed(), host);
        let (mut broker, mut voter) = (machine.broker.take(), machine.voter.take());
        let now = self.agenda.now();
        if let Some(broker) = &mut broker {
            broker.node.set_time(now);
        }
        while let Some(input) = self.machines[host].inbox.pop_front() {
            let is_for_voter = |socket| {
                use Holder::{Accepted, Probe, Voter};
                let holder = self.net.holder(socket);
                matches!(holder, Some(Accepted(Port::Voter) | Voter(_) | Probe(_)))
            };
            match (input, &mut broker, &mut voter) {
                (Input::Packet(socket, packet), _, Some(voter)) if is_for_voter(socket) => {
                    voter.take(socket, packet, now.instant, self);
                }
                (input, Some(broker), _) => broker.take(input, now, self),
                _ => {}
            }
        }
        let deadlines = [
            (broker.as_mut()).and_then(|broker| broker.advance(now, self)),
            voter.as_mut().map(|voter| voter.advance(now.instant, self)),
        ];
        let busy_until = self.agenda.time + 1 + self.jitter(TURN);
        let has_failed = voter.as_ref().is_some_and(|voter| voter.has_failed);
        let exit = broker.as_ref().and_then(|broker| broker.exit);
        let exit = has_failed.then_some(Exit::Failed).or(exit);
        let machine = &mut self.machines[host];
        (machine.broker, machine.voter, machine.busy_until) = (broker, voter, busy_until);
        self.observe(host);
        if let Some(exit) = exit {
            self.exit(host, exit);
        } else if let Some(deadline) = deadlines.into_iter().flatten().min() {
            self.wake_by(host, self.agenda.time_of(deadline).max(busy_until));
        }
    }
}
