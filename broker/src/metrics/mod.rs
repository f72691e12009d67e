//! What a node counts, and the page in Prometheus's text format that shows it.

mod http;

use std::fmt::{Display, Write};
use std::time::{Duration, Instant};

use acklog_replication::controller::VoterStats;
use acklog_replication::replica::Health;

pub(crate) use http::Endpoint;

/// The parts of an acknowledged Produce request's time in the broker.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Stage {
    /// From the wake-up that found it until its turn came.
    Queue,
    /// Validation and the append.
    Append,
    /// Until the leader's own sync, on a topic that syncs before the ack.
    Fsync,
    /// From then until the last member of the ISR had it.
    Replication,
    /// From then until the reply had been handed to the socket.
    Reply,
}

const STAGE_NAMES: [&str; 5] = ["queue", "append", "fsync", "replication", "reply"];
const ACKS: [i16; 3] = [0, 1, -1];

/// Plain numbers, owned by the event loop.
#[derive(Debug, Default)]
pub(crate) struct Meters {
    stages: [(Duration, u64); STAGE_NAMES.len()],
    produce_requests: [u64; ACKS.len()],
    /// When the replies that are not yet written became ready.
    unsent: Vec<Instant>,
}

impl Meters {
    #[inline]
    pub(crate) fn add(&mut self, stage: Stage, time: Duration) {
        let (sum, count) = &mut self.stages[stage as usize];
        *sum += time;
        *count += 1;
    }

    pub(crate) fn count_produce(&mut self, acks: i16) {
        if let Some(level) = ACKS.iter().position(|&level| level == acks) {
            self.produce_requests[level] += 1;
        }
    }

    pub(crate) fn reply_ready(&mut self, at: Instant) {
        self.unsent.push(at);
    }

    pub(crate) fn replies_sent(&mut self, clock: impl FnOnce() -> Instant) {
        if !self.unsent.is_empty() {
            let now = clock();
            while let Some(ready_at) = self.unsent.pop() {
                self.add(Stage::Reply, now - ready_at);
            }
        }
    }
}

/// The answer to a scrape.
#[derive(Debug, Default)]
pub(crate) struct Page {
    pub(crate) is_ready: bool,
    text: String,
}

impl Page {
    pub(crate) fn add_broker(&mut self, meters: &Meters, health: Health, connections: usize) {
        let name = "acklog_stage_seconds";
        self.family(name, "summary", "Time of acknowledged Produce requests");
        for (stage, (sum, count)) in STAGE_NAMES.iter().zip(meters.stages) {
            self.sample(&format!("{name}_sum"), "stage", stage, sum.as_secs_f64());
            self.sample(&format!("{name}_count"), "stage", stage, count);
        }
        let name = "acklog_produce_requests_total";
        self.family(
            name,
            "counter",
            "Produce requests, by the acks they carried",
        );
        for (acks, count) in ACKS.iter().zip(meters.produce_requests) {
            self.sample(name, "acks", acks, count);
        }
        let gauges = [
            ("connections", "Open client connections", connections),
            ("replicas", "Replicas on this broker", health.replicas),
            ("faulty_replicas", "Damaged or offline", health.faulty),
            ("leaders", "Partitions led here", health.leaders),
            (
                "under_replicated_partitions",
                "Led here, with a replica outside the ISR",
                health.under_replicated,
            ),
            (
                "under_min_isr_partitions",
                "Led here, and refusing acks=all",
                health.under_min_isr,
            ),
        ];
        for (name, help, value) in gauges {
            self.gauge(&format!("acklog_{name}"), help, value);
        }
    }

    pub(crate) fn add_voter(&mut self, stats: VoterStats) {
        let (is_active, counters) = (u8::from(stats.is_active), stats.counters);
        self.gauge("acklog_controller_active", "1 on the leader", is_active);
        let name = "acklog_elections_total";
        self.family(name, "counter", "Elections decided here, by kind");
        for (kind, count) in [
            ("isr", counters.isr_elections),
            ("elr", counters.elr_elections),
            ("preferred", counters.preferred_elections),
            ("last_known", counters.last_known_elections),
            ("unclean", counters.unclean_elections),
        ] {
            self.sample(name, "kind", kind, count);
        }
        let name = "acklog_fencings_total";
        self.family(name, "counter", "Brokers fenced here, by cause");
        self.sample(name, "cause", "dead", counters.fenced_as_dead);
        self.sample(name, "cause", "silent", counters.fenced_as_silent);
    }

    fn gauge(&mut self, name: &str, help: &str, value: impl Display) {
        self.family(name, "gauge", help);
        let _ = writeln!(self.text, "{name} {value}");
    }

    fn family(&mut self, name: &str, kind: &str, help: &str) {
        let _ = writeln!(self.text, "# HELP {name} {help}.\n# TYPE {name} {kind}");
    }

    /// Labels are our own words, never a user's, so nothing needs escaping.
    fn sample(&mut self, name: &str, label: &str, of: impl Display, value: impl Display) {
        let _ = writeln!(self.text, "{name}{{{label}=\"{of}\"}} {value}");
    }
}
