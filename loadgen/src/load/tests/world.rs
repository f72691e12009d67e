//! Drives the real actors against brokers in memory, on a clock that ticks in milliseconds.

use std::collections::VecDeque;
use std::sync::Arc;

use acklog_protocol::{Offset, ProducerId};
use bytes::Bytes;

use super::brokers::Brokers;
use crate::load::actor::{Actor, Context, Network, Routes, Slot};
use crate::load::board::Board;
use crate::load::evidence::{Evidence, Pass, measurement};
use crate::load::schedule::{MILLISECOND, Nanos, nanos};
use crate::load::script::{Script, Topic};
use crate::load::{Workload, cast};
use crate::results::Measurement;

const TIME_LIMIT: Nanos = 60_000 * MILLISECOND;
/// Bytes that a connection holds before the broker has read them.
const SOCKET_BYTES: usize = 16 << 10;

type Change = fn(&mut Brokers);

pub(super) struct World {
    pub brokers: Brokers,
    /// By slot: whether the broker reads nothing.
    pub frozen: [bool; 2],
    /// How many requests of one connection a broker handles in a millisecond.
    pub speed: usize,
    pub drops_acks: bool,
    /// A change to the brokers at a given millisecond, which may come while the run is finishing.
    pub planned: Option<(u64, Change)>,
    context: Context,
    evidence: Evidence,
    seats: Vec<Seat>,
}

struct Seat {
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
    fn output(&mut self, Slot(to): Slot) -> Option<&mut Vec<u8>> {
        Some(&mut self.0[to].requests).filter(|unread| unread.len() < SOCKET_BYTES)
    }

    fn close(&mut self, Slot(to): Slot) {
        self.0[to] = Wire::default();
    }
}

impl World {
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
        let ids: Vec<_> = (0..idempotent.into()).map(ProducerId).collect();
        let script = Script {
            workload,
            run: 7,
            topics: vec![Topic {
                name: "t".into(),
                partitions: 0..partitions,
            }],
            start_offsets: vec![Offset(offset); partitions],
            unix_ms: 0,
            timeline_step: Some(std::time::Duration::from_millis(5)),
        };
        let evidence = Evidence::new(&script);
        let board = Arc::new(Board::new(script, 1));
        let mut world = Self {
            brokers: Brokers::new(partitions),
            frozen: [false; 2],
            speed: 100,
            drops_acks: false,
            planned: None,
            context: Context::new(board.clone(), Arc::default()),
            evidence,
            seats: Vec::new(),
        };
        for log in &mut world.brokers.logs {
            log.start = offset;
        }
        world.seat(cast::producers(&board, &ids), true);
        world.seat(cast::consumers(&board), false);
        world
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
        while !self.evidence.is_sent() {
            self.tick();
        }
    }

    pub fn stop(&self) {
        self.context.board.stop(self.context.now);
    }

    /// Breaks every connection to a broker.
    pub fn disconnect(&mut self, slot: Slot) {
        for seat in &mut self.seats {
            seat.wires.close(slot);
            seat.actor.disconnected(slot, &mut self.context);
            seat.wake = 0;
        }
    }

    pub fn finish(&mut self, after_faults: bool) -> Measurement {
        self.run_until_sent();
        let board = self.context.board.clone();
        board.begin_drain(self.evidence.expected());
        let live = self.read_to_the_end();
        let mut reread = Pass::default();
        if after_faults {
            board.disturb();
        }
        if board.was_disturbed() || !live.is_complete() {
            self.seat(
                cast::auditors(&board, nanos(board.script.workload.drain_timeout)),
                false,
            );
            reread = self.read_to_the_end();
        }
        let finding = self
            .evidence
            .audit(board.script.workload.acks, &live, &reread);
        measurement(&board, vec![self.context.meter.clone()], finding)
    }

    fn read_to_the_end(&mut self) -> Pass {
        self.seats.iter_mut().for_each(|seat| seat.wake = 0);
        while !self.seats.is_empty() {
            self.tick();
        }
        self.evidence.take_pass()
    }

    fn seat(&mut self, actors: Vec<Box<dyn Actor>>, is_producer: bool) {
        let seat = |actor| Seat {
            actor,
            is_producer,
            wires: Wires::default(),
            wake: 0,
        };
        self.seats.extend(actors.into_iter().map(seat));
        self.reroute();
    }

    fn reroute(&mut self) {
        self.context.routes = Arc::new(Routes {
            brokers: vec![([127, 0, 0, 1], 0).into(); 2],
            leaders: self.brokers.logs.iter().map(|log| log.leader).collect(),
        });
        for seat in &mut self.seats {
            seat.actor.reroute(&mut self.context);
            seat.wake = 0;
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
        if (std::mem::take(&mut self.context.wants_routes) || has_no_leader) && is_stale {
            self.reroute();
        }
        let context = &mut self.context;
        context.window = context.board.window();
        for seat in &mut self.seats {
            for (slot, wire) in seat.wires.0.iter_mut().enumerate() {
                for reply in wire.replies.drain(..) {
                    seat.actor
                        .receive(Slot(slot), &reply[4..], context)
                        .unwrap();
                    seat.wake = 0;
                }
            }
            if seat.wake <= context.now {
                seat.wake = seat.actor.advance(&mut seat.wires, context);
            }
            for (slot, wire) in seat.wires.0.iter_mut().enumerate() {
                let mut turns = if self.frozen[slot] {
                    0..0
                } else {
                    0..self.speed
                };
                while let Some((size, _)) = wire.requests.first_chunk().zip(turns.next()) {
                    let end = 4 + u32::from_be_bytes(*size) as usize;
                    let reply = self.brokers.handle(Slot(slot), &wire.requests[4..end]);
                    wire.replies
                        .extend(reply.filter(|_| !(self.drops_acks && seat.is_producer)));
                    if wire.requests.len() >= SOCKET_BYTES {
                        seat.wake = 0;
                    }
                    wire.requests.drain(..end);
                }
            }
        }
        self.seats.retain_mut(|seat| {
            let testimony = seat.actor.take_testimony();
            testimony
                .map(|testimony| self.evidence.add(testimony))
                .is_none()
        });
        context.board.publish(0, context.meter.tally);
        if context.board.supervise(context.now) {
            self.seats.iter_mut().for_each(|seat| seat.wake = 0);
        }
        context.now += MILLISECOND;
    }
}
