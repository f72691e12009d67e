//! Drives the real actors against brokers in memory, on a clock that ticks in milliseconds.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use acklog_protocol::{Offset, ProducerId};
use bytes::Bytes;

use super::brokers::Brokers;
use crate::load::actor::{Actor, BrokerSlot, Context, Endpoint, Network, Routes};
use crate::load::audit::{AuditCollector, Cleanup, ReadPass, RemovalRules};
use crate::load::layout::{Layout, Topic};
use crate::load::requests::Identity;
use crate::load::results::measurement;
use crate::load::run_state::RunState;
use crate::load::schedule::{MILLISECOND, Nanos, nanos};
use crate::load::{Workload, clients};
use crate::results::Measurement;

const TIME_LIMIT: Nanos = 60_000 * MILLISECOND;
/// Bytes that a connection holds before the broker has read them.
const SOCKET_BYTES: usize = 16 << 10;

type Change = fn(&mut Brokers);

pub(super) struct Harness {
    pub brokers: Brokers,
    /// By slot: whether the broker reads nothing.
    pub frozen: [bool; 2],
    /// How many requests of one connection a broker handles in a millisecond.
    pub speed: usize,
    pub drops_acks: bool,
    /// The topic's settings. At first, retention may remove anything.
    pub cleanup: Option<Cleanup>,
    /// A change to the brokers at a given millisecond, which may come while the run is finishing.
    pub planned: Option<(u64, Change)>,
    context: Context,
    collector: AuditCollector,
    actors: Vec<ActorSlot>,
}

struct ActorSlot {
    actor: Box<dyn Actor>,
    is_producer: bool,
    wires: Wires,
    wake: Nanos,
}

#[derive(Default)]
struct Wires([Wire; 2]);

#[derive(Default)]
struct Wire {
    requests: Vec<u8>,
    replies: VecDeque<Bytes>,
}

impl Network for Wires {
    fn output(&mut self, BrokerSlot(to): BrokerSlot) -> Option<&mut Vec<u8>> {
        Some(&mut self.0[to].requests).filter(|unread| unread.len() < SOCKET_BYTES)
    }

    fn close(&mut self, BrokerSlot(to): BrokerSlot) {
        self.0[to] = Wire::default();
    }
}

impl Harness {
    pub fn new(workload: Workload, partitions: usize) -> Self {
        Self::starting_at(0, workload, partitions)
    }

    /// With logs that are empty, and begin at `offset`.
    pub fn starting_at(offset: i64, workload: Workload, partitions: usize) -> Self {
        workload.validate().unwrap();
        let idempotent = if workload.idempotence {
            workload.producers
        } else {
            0
        };
        let ids: Vec<_> = (0..idempotent.into())
            .map(|id| Identity {
                producer: ProducerId(id),
                epoch: 0,
                transactional_id: workload.transaction.map(|_| format!("id-{id}")),
            })
            .collect();
        let layout = Layout {
            workload,
            run: 7,
            topics: vec![Topic {
                name: "t".into(),
                partitions: 0..partitions,
            }],
            start_offsets: vec![Offset(offset); partitions],
            unix_ms: 0,
            timeline_step: Some(Duration::from_millis(5)),
        };
        let collector = AuditCollector::new(&layout);
        let shared = Arc::new(RunState::new(layout, 1));
        let mut harness = Self {
            brokers: Brokers::new(partitions),
            frozen: [false; 2],
            speed: 100,
            drops_acks: false,
            cleanup: Some(Cleanup {
                retention_time: Some(Duration::ZERO),
                ..Cleanup::default()
            }),
            planned: None,
            context: Context::new(shared.clone(), Arc::default()),
            collector,
            actors: Vec::new(),
        };
        for log in &mut harness.brokers.logs {
            log.start = offset;
        }
        harness.add(clients::producers(&shared, &ids), true);
        harness.add(clients::consumers(&shared), false);
        harness
    }

    pub fn millisecond(&self) -> u64 {
        self.context.now / MILLISECOND
    }

    pub fn run_until(&mut self, millisecond: u64) {
        while self.millisecond() < millisecond {
            self.tick();
        }
    }

    pub fn run_until_sent(&mut self) {
        while !self.collector.is_sent() {
            self.tick();
        }
    }

    pub fn stop(&self) {
        self.context.shared.stop(self.context.now);
    }

    /// Breaks every connection to a broker.
    pub fn disconnect(&mut self, slot: BrokerSlot) {
        for entry in &mut self.actors {
            entry.wires.close(slot);
            entry.actor.disconnected(slot, &mut self.context);
            entry.wake = 0;
        }
    }

    pub fn finish(&mut self, after_faults: bool) -> Measurement {
        self.run_until_sent();
        let shared = self.context.shared.clone();
        shared.begin_drain(self.collector.expected());
        let live = self.read_to_the_end();
        let mut reread = ReadPass::default();
        if after_faults {
            shared.disturb();
        }
        let rules = RemovalRules {
            layout: &shared.layout,
            cleanups: &[self.cleanup],
            age: Duration::from_nanos(self.context.now),
        };
        if shared.was_disturbed() || !live.is_complete() || self.collector.doubts(&live, &rules) {
            self.add(
                clients::auditors(&shared, nanos(shared.layout.workload.drain_timeout)),
                false,
            );
            reread = self.read_to_the_end();
        }
        let acked_offsets = |partition| shared.acked_offsets(partition).clone();
        let finding = self.collector.audit(&live, &reread, &rules, acked_offsets);
        measurement(&shared, vec![self.context.meter.clone()], finding)
    }

    fn read_to_the_end(&mut self) -> ReadPass {
        self.actors.iter_mut().for_each(|entry| entry.wake = 0);
        while !self.actors.is_empty() {
            self.tick();
        }
        self.collector.take_pass()
    }

    fn add(&mut self, actors: Vec<Box<dyn Actor>>, is_producer: bool) {
        let entry = |actor| ActorSlot {
            actor,
            is_producer,
            wires: Wires::default(),
            wake: 0,
        };
        self.actors.extend(actors.into_iter().map(entry));
        self.reroute();
    }

    fn reroute(&mut self) {
        self.context.routes = Arc::new(Routes {
            brokers: vec![
                Endpoint {
                    name: String::new(),
                    address: ([127, 0, 0, 1], 0).into()
                };
                2
            ],
            leaders: self.brokers.logs.iter().map(|log| log.leader).collect(),
            slots: [(0, BrokerSlot(0)), (1, BrokerSlot(1))].into(),
        });
        for entry in &mut self.actors {
            entry.actor.reroute(&mut self.context);
            entry.wake = 0;
        }
    }

    /// A request written in one tick is answered in the next. An actor gets a turn only when it
    /// asked for one or its sockets stirred, as on a real loop.
    fn tick(&mut self) {
        assert!(self.context.now < TIME_LIMIT, "the run does not end");
        let now = self.millisecond();
        if let Some((_, change)) = self.planned.take_if(|(at, _)| *at <= now) {
            change(&mut self.brokers);
        }
        let leaders = self.brokers.logs.iter().map(|log| &log.leader);
        let is_stale = !leaders.eq(&self.context.routes.leaders);
        let has_no_leader = self.context.routes.leaders.contains(&None);
        if (std::mem::take(&mut self.context.needs_metadata) || has_no_leader) && is_stale {
            self.reroute();
        }
        let context = &mut self.context;
        context.window = context.shared.window();
        for entry in &mut self.actors {
            for (slot, wire) in entry.wires.0.iter_mut().enumerate() {
                for reply in wire.replies.drain(..) {
                    entry
                        .actor
                        .receive(BrokerSlot(slot), &reply[4..], context)
                        .unwrap();
                    entry.wake = 0;
                }
            }
            if entry.wake <= context.now {
                entry.wake = entry.actor.advance(&mut entry.wires, context);
            }
            for (slot, wire) in entry.wires.0.iter_mut().enumerate() {
                let mut turns = if self.frozen[slot] {
                    0..0
                } else {
                    0..self.speed
                };
                while let Some((size, _)) = wire.requests.first_chunk().zip(turns.next()) {
                    let end = 4 + u32::from_be_bytes(*size) as usize;
                    let reply = self
                        .brokers
                        .handle(BrokerSlot(slot), &wire.requests[4..end]);
                    wire.replies
                        .extend(reply.filter(|_| !(self.drops_acks && entry.is_producer)));
                    if wire.requests.len() >= SOCKET_BYTES {
                        entry.wake = 0;
                    }
                    wire.requests.drain(..end);
                }
            }
        }
        self.actors.retain_mut(|entry| {
            let report = entry.actor.take_report();
            report.map(|report| self.collector.add(report)).is_none()
        });
        context.shared.publish(0, context.meter.counts);
        if context.shared.supervise(context.now) {
            self.actors.iter_mut().for_each(|entry| entry.wake = 0);
        }
        context.now += MILLISECOND;
    }
}
