//! Requests that are kept, and sent to each new controller, until they are settled.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::mem;
use std::time::Instant;

use acklog_engine::LeaderEpoch;

use super::{Effect, Ticket};
use crate::controller::wire::Request;
use crate::metadata::{
    AdminReply, AdminRequest, AlterIsr, BrokerId, Changes, Image, LogReport, PartitionId,
    RefusalKind, Resign, ResignReason,
};

/// Requests beyond this are refused, so that a cluster without a controller gathers no backlog.
const MAX_FORWARDED_REQUESTS: usize = 4_096;

pub(super) struct Outbox {
    broker: BrokerId,
    proposals: Pending<PartitionId, AlterIsr>,
    resignations: Pending<PartitionId, Resign>,
    logs: Pending<PartitionId, (LeaderEpoch, Option<LogReport>)>,
    forwarded: Pending<Ticket, (AdminRequest, Instant)>,
    /// Starts at random, since the controller tells requests apart by this alone.
    next_ticket: u64,
    effects: VecDeque<Effect>,
}

struct Pending<K, V> {
    items: BTreeMap<K, V>,
    unsent: BTreeSet<K>,
}

impl Outbox {
    pub fn new(broker: BrokerId, first_ticket: u64) -> Self {
        Self {
            broker,
            proposals: Pending::new(),
            resignations: Pending::new(),
            logs: Pending::new(),
            forwarded: Pending::new(),
            next_ticket: first_ticket,
            effects: VecDeque::new(),
        }
    }

    pub fn alter_isr(&mut self, proposal: AlterIsr, image: &Image) {
        if is_open(&proposal, image) {
            self.proposals.insert(proposal.partition, proposal);
        }
    }

    pub fn resign(&mut self, resign: Resign, image: &Image) {
        let earlier = self.resignations.items.get(&resign.partition);
        let is_covered = earlier.is_some_and(|earlier| {
            *earlier == resign
                || (resign.reason == ResignReason::Stalled && earlier.reason != resign.reason)
        });
        if !is_covered && is_outstanding(&resign, self.broker, image) {
            self.resignations.insert(resign.partition, resign);
        }
    }

    pub fn is_resigning(&self, partition: PartitionId) -> bool {
        self.resignations.items.contains_key(&partition)
    }

    pub fn ask_for_logs(&mut self, changes: &Changes, image: &Image) {
        for &id in &changes.partitions {
            if let Some(partition) = image.partition(id)
                && partition.awaits_log_reports(image.feature_level())
                && partition.replicas.contains(&self.broker)
                && !self.logs.items.contains_key(&id)
            {
                self.logs.items.insert(id, (partition.leader_epoch, None));
                self.effects.push_back(Effect::ReportLog(id));
            }
        }
    }

    pub fn report_log(&mut self, report: LogReport) {
        if let Some(&(epoch, _)) = self.logs.items.get(&report.partition) {
            self.logs.insert(report.partition, (epoch, Some(report)));
        }
    }

    pub fn forward(&mut self, request: AdminRequest, deadline: Instant) -> Ticket {
        let ticket = Ticket(self.next_ticket);
        self.next_ticket = self.next_ticket.wrapping_add(1);
        if self.forwarded.items.len() < MAX_FORWARDED_REQUESTS {
            self.forwarded.insert(ticket, (request, deadline));
        } else {
            let reply = timed_out(
                &request,
                "Too many requests are waiting for the controller.",
            );
            self.announce(Effect::Reply(ticket, reply));
        }
        ticket
    }

    pub fn answered(&mut self, ticket: Ticket, reply: AdminReply) {
        if self.forwarded.items.remove(&ticket).is_some() {
            self.forwarded.unsent.remove(&ticket);
            self.announce(Effect::Reply(ticket, reply));
        }
    }

    pub fn expire(&mut self, now: Instant) {
        let why = "The controller did not answer in time, and may still carry out the request. \
                   Check that a majority of controller.quorum.voters is running.";
        self.forwarded.retain(|&ticket, (request, deadline)| {
            if now >= *deadline {
                let reply = timed_out(request, why);
                self.effects.push_back(Effect::Reply(ticket, reply));
            }
            now < *deadline
        });
    }

    pub fn next_deadline(&self) -> Option<Instant> {
        let requests = self.forwarded.items.values();
        requests.map(|&(_, deadline)| deadline).min()
    }

    /// Forgets what the image shows to be done or moot.
    pub fn settle(&mut self, image: &Image) {
        self.proposals
            .retain(|_, proposal| is_open(proposal, image));
        self.resignations
            .retain(|_, resign| is_outstanding(resign, self.broker, image));
        self.logs.retain(|&id, (epoch, _)| {
            let partition = image.partition(id);
            partition.is_some_and(|partition| partition.leader_epoch == *epoch)
        });
    }

    pub fn repeat_all(&mut self) {
        self.proposals.repeat();
        self.resignations.repeat();
        self.logs.repeat();
        self.forwarded.repeat();
    }

    /// The controller ignores a stalled leader while the ISR has nobody else, which may change.
    pub fn repeat_resignations(&mut self) {
        self.resignations.repeat();
    }

    pub fn take_requests(&mut self, requests: &mut Vec<Request>) {
        if !self.resignations.unsent.is_empty() {
            let unsent = self.resignations.take_unsent();
            requests.push(Request::Resign(unsent.map(|(_, item)| *item).collect()));
        }
        if !self.proposals.unsent.is_empty() {
            let unsent = self.proposals.take_unsent().map(|(_, item)| item.clone());
            requests.push(Request::AlterIsr(unsent.collect()));
        }
        if !self.logs.unsent.is_empty() {
            let unsent = self.logs.take_unsent();
            let known = unsent.filter_map(|(_, (epoch, log))| Some((*epoch, log.clone()?)));
            requests.push(Request::Logs(known.collect()));
        }
        for (Ticket(id), (request, _)) in self.forwarded.take_unsent() {
            let request = request.clone();
            requests.push(Request::Admin { id, request });
        }
    }

    /// Queues an effect behind the `Changed` that it depends on.
    pub fn announce(&mut self, effect: Effect) {
        self.effects.push_back(effect);
    }

    pub fn poll_effect(&mut self) -> Option<Effect> {
        self.effects.pop_front()
    }
}

impl<K: Copy + Ord, V> Pending<K, V> {
    fn new() -> Self {
        Self {
            items: BTreeMap::new(),
            unsent: BTreeSet::new(),
        }
    }

    fn insert(&mut self, key: K, item: V) {
        self.items.insert(key, item);
        self.unsent.insert(key);
    }

    fn retain(&mut self, keep: impl FnMut(&K, &mut V) -> bool) {
        self.items.retain(keep);
        self.unsent.retain(|key| self.items.contains_key(key));
    }

    fn repeat(&mut self) {
        self.unsent.extend(self.items.keys());
    }

    fn take_unsent(&mut self) -> impl Iterator<Item = (K, &V)> {
        let keys = mem::take(&mut self.unsent).into_iter();
        keys.map(|key| (key, &self.items[&key]))
    }
}

fn is_open(proposal: &AlterIsr, image: &Image) -> bool {
    let partition = image.partition(proposal.partition);
    partition.is_some_and(|partition| partition.partition_epoch == proposal.partition_epoch)
}

fn is_outstanding(resign: &Resign, broker: BrokerId, image: &Image) -> bool {
    let partition = image.partition(resign.partition);
    partition.is_some_and(|partition| resign.would_change(broker, partition))
}

fn timed_out(request: &AdminRequest, why: &str) -> AdminReply {
    vec![Err(RefusalKind::RequestTimedOut.because(why)); request.item_count()]
}
