//! Runs with invented figures, shaped like real ones, so that tests know the right answers.

use std::time::Duration;

use acklog_loadgen::results::*;
use fastrand::Rng;

pub const RATE: u64 = 5000;
pub const LOST: u64 = 1234;
pub const HOSTILE: &str =
    "</title></text><script>alert(1)</script><img src=x> \"&amp;| *b* [a](b)\n\u{1b}[31m";

pub fn setup(acks: Acks, fsync: Fsync, rate: Rate, fault: Fault) -> Setup {
    let workload = Workload {
        warmup_ms: 1000,
        duration_ms: 10_000,
        ..Workload::default()
    };
    Setup {
        acks,
        fsync,
        rate,
        fault,
        workload,
        ..Setup::default()
    }
}

/// The cells of the default lab: six settings, each timed, flat out and under five faults.
pub fn table() -> Vec<Setup> {
    let columns = [
        (Rate::Fixed(RATE), Fault::None),
        (Rate::Max, Fault::None),
        (Rate::Fixed(1000), Fault::IsolateLeader),
        (Rate::Fixed(1000), Fault::ShrinkIsrThenLoseLeader),
        (Rate::Fixed(1000), Fault::PowerCutAll),
        (Rate::Fixed(1000), Fault::OneFollowerDown),
        (Rate::Fixed(1000), Fault::TwoFollowersDown),
    ];
    let rows = [
        (Acks::Zero, 1, Fsync::Never),
        (Acks::One, 1, Fsync::Never),
        (Acks::All, 1, Fsync::Never),
        (Acks::All, 2, Fsync::Never),
        (Acks::All, 3, Fsync::Never),
        (Acks::All, 2, Fsync::Always),
    ];
    let cells = columns.map(|(rate, fault)| {
        rows.map(|(acks, min_isr, fsync)| Setup {
            min_isr,
            ..setup(acks, fsync, rate, fault)
        })
    });
    cells.concat()
}

/// Every acks level, min ISR and fsync policy.
pub fn matrix() -> Vec<Setup> {
    let mut setups = Vec::new();
    for rate in [Rate::Fixed(RATE), Rate::Max] {
        for fsync in [Fsync::Never, Fsync::Always] {
            for acks in [Acks::Zero, Acks::One, Acks::All] {
                let healthy = setup(acks, fsync, rate, Fault::None);
                setups.extend((1..=3).map(|min_isr| Setup {
                    min_isr,
                    ..healthy.clone()
                }));
            }
        }
    }
    for fault in [Fault::OneFollowerDown, Fault::TwoFollowersDown] {
        let degraded = setup(Acks::All, Fsync::Never, Rate::Fixed(RATE), fault);
        setups.extend((1..=3).map(|min_isr| Setup {
            min_isr,
            ..degraded.clone()
        }));
    }
    setups
}

/// Unsafe settings beside their safe twins, under every fault that strikes during a run.
pub fn faults() -> Vec<Setup> {
    let mut setups = Vec::new();
    for &fault in &Fault::ALL[3..] {
        let safe = setup(Acks::All, Fsync::Never, Rate::Fixed(RATE), fault);
        let mut twin = safe.clone();
        match fault {
            Fault::PowerCutAll => twin.fsync = Fsync::Always,
            Fault::ShrinkIsrThenLoseLeader => twin.min_isr = 1,
            Fault::StaleReplicaReturns => twin.unclean_election = true,
            Fault::DropAcks => twin.idempotence = true,
            _ => twin.acks = Acks::One,
        }
        setups.extend([twin, safe]);
    }
    setups
}

/// Two targets over a range of loads, with and without delay between brokers.
pub fn sweep() -> Vec<Setup> {
    let search = Rate::Search {
        p99: Duration::from_millis(10),
    };
    let fixed = [RATE, 20_000, 50_000, 150_000].map(Rate::Fixed);
    let mut setups = Vec::new();
    for broker_delay_us in [0, 1000] {
        for rate in fixed.into_iter().chain([Rate::Max, search]) {
            for (acks, target) in [Acks::One, Acks::All]
                .into_iter()
                .flat_map(|a| [(a, "acklog"), (a, "kafka")])
            {
                let plain = setup(acks, Fsync::Never, rate, Fault::None);
                setups.push(Setup {
                    target: target.into(),
                    broker_delay_us,
                    ..plain
                });
            }
        }
    }
    setups
}

/// Each repeat is slower than its setting's own speed by a factor of up to `1 + noise`.
pub fn run(setups: Vec<Setup>, repeats: u32, noise: f64, seed: u64) -> Run {
    let mut rng = Rng::with_seed(seed);
    let mut cell = |setup: Setup| {
        let mut cell = Cell::new(setup);
        for index in 0..repeats {
            let slowness = 1.0 + noise * rng.f64().powi(2);
            cell.repeats
                .push(repeat(&cell.setup, index, slowness, &mut rng));
        }
        cell
    };
    let about = About {
        started_unix_ms: 1_800_000_000_000,
        command: "acklog lab".into(),
        build: "invented figures".into(),
        topology: "Three brokers and a controller.".into(),
        repeats,
        machine: Machine {
            cores: 2,
            disk: Some(Disk::default()),
            ..Machine::default()
        },
        ..About::default()
    };
    Run {
        about,
        cells: setups.into_iter().map(&mut cell).collect(),
    }
}

/// A run with [`HOSTILE`] wherever a user or a broker can put text.
pub fn hostile() -> Run {
    let mut setups = faults()[8..12].to_vec();
    setups.extend(
        matrix()
            .into_iter()
            .filter(|setup| setup.min_isr == 2)
            .take(3),
    );
    setups[0].extra.insert("=cmd".into(), HOSTILE.into());
    setups[4].target = HOSTILE.into();
    setups[5].workload.codec = "x".repeat(300);
    let mut run = run(setups, 1, 0.1, 1);
    let about = &mut run.about;
    for text in [
        &mut about.title,
        &mut about.description,
        &mut about.command,
        &mut about.topology,
    ] {
        *text = HOSTILE.into();
    }
    about.notes.push("y".repeat(300));
    let repeat = &mut run.cells[1].repeats[0];
    repeat.events[0].text = HOSTILE.into();
    repeat.load.errors.insert(HOSTILE.into(), 1);
    repeat
        .read_back
        .settings
        .insert(HOSTILE.into(), HOSTILE.into());
    run.cells[2] = Cell {
        skipped: Some(HOSTILE.into()),
        ..Cell::new(run.cells[2].setup.clone())
    };
    run
}

fn repeat(setup: &Setup, index: u32, slowness: f64, rng: &mut Rng) -> Repeat {
    let peer = if setup.target == "kafka" { 3.0 } else { 1.0 };
    let sync_us = if setup.fsync == Fsync::Always {
        500.0
    } else {
        0.0
    };
    let replication_us = 50.0 + 2.0 * setup.broker_delay_us as f64;
    let waited_us = if setup.acks == Acks::All {
        replication_us
    } else {
        0.0
    };
    let capacity =
        250_000.0 / peer / slowness / (1.0 + sync_us / 300.0 + waited_us.min(90.0) / 400.0);
    let offered = match setup.rate {
        Rate::Fixed(rate) => rate as f64,
        Rate::Search { .. } => capacity * 0.8,
        Rate::Max | Rate::Serial => capacity,
    };
    let queueing = |rate: f64| 1.0 / (1.0 - (rate / capacity).min(0.98));
    let scale = peer * slowness * queueing(offered);
    let ack_us = (80.0 + sync_us) * scale + waited_us;
    let per_second = offered.min(capacity) as u64;

    let records = per_second * 10;
    let mut load = Measurement {
        started_unix_ms: 1_800_000_000_000 + 60_000 * u64::from(index),
        seconds: 10.0,
        offered: offered as u64 * 10,
        delivered: records,
        end_to_end: distribution((120.0 + sync_us) * scale + replication_us, records, rng),
        audit: Audit {
            sent: records,
            read: records,
            ..Audit::default()
        },
        outage_ms: 4.0,
        ..Measurement::default()
    };
    let steps = |value: f64, rng: &mut Rng| {
        (0..40)
            .map(|_| (value * (1.0 + rng.f64().powi(6))) as u32)
            .collect()
    };
    load.timeline = Timeline {
        step_ms: 250,
        delivered: vec![per_second as u32 / 4; 40],
        failed: vec![0; 40],
        unreplicated: vec![0; 40],
        p50_us: steps(ack_us, rng),
        p99_us: steps(ack_us * 3.0, rng),
        ..Timeline::default()
    };
    if setup.acks != Acks::Zero {
        (load.acked, load.audit.acked) = (records, records);
        load.ack = distribution(ack_us, records, rng);
        load.timeline.acked = load.timeline.delivered.clone();
    }

    let step = |share: f64| {
        let p50_us = 80.0 * peer * queueing(capacity * share) + waited_us;
        let offered = (capacity * share) as u64;
        SearchStep {
            offered,
            achieved: offered as f64,
            p50_us,
            p99_us: p50_us * 3.0,
            held: share < 0.9,
        }
    };
    let mut repeat = Repeat {
        brokers: Some(BrokerUsage {
            cpu_seconds: 9.0,
            resident_bytes: 90 << 20,
            anonymous_bytes: 9 << 20,
            ..BrokerUsage::default()
        }),
        stages: (setup.target == "acklog").then_some(StageSplit {
            requests: records,
            queue_us: 6.0,
            append_us: 4.0,
            fsync_us: sync_us,
            replication_us: waited_us,
            reply_us: 9.0,
        }),
        search: matches!(setup.rate, Rate::Search { .. }).then(|| RateSearch {
            steps: [0.3, 1.2, 0.8].map(step).into(),
        }),
        ..Repeat::from(load)
    };
    strike(setup, &mut repeat);
    repeat
}

fn distribution(median_us: f64, records: u64, rng: &mut Rng) -> Latencies {
    let mut latencies = Latencies::default();
    let mut left = records;
    for step in 0..80 {
        let count = (left / 8).max(1).min(left);
        let factor =
            0.85 + 0.03 * f64::from(step) + (f64::from(step) / 40.0).powi(5) * (1.0 + rng.f64());
        latencies.record_ns((median_us * factor * 1e3) as u64, count);
        left -= count;
    }
    latencies.record_ns((median_us * 60e3) as u64, left);
    latencies
}

fn strike(setup: &Setup, Repeat { load, events, .. }: &mut Repeat) {
    let in_sync = match setup.fault {
        Fault::None => return,
        Fault::OneFollowerDown => Some(2),
        Fault::TwoFollowersDown => Some(1),
        _ => None,
    };
    if let Some(in_sync) = in_sync {
        if setup.acks == Acks::All && setup.min_isr > in_sync {
            let sent = load.audit.sent;
            *load = Measurement {
                seconds: 10.0,
                offered: sent,
                ..Measurement::default()
            };
            load.audit = Audit {
                sent,
                refused: sent,
                ..Audit::default()
            };
            load.errors.insert("NOT_ENOUGH_REPLICAS".into(), sent);
        }
        return;
    }
    let event = |at_ms, kind, text: &str| Event {
        at_ms,
        kind,
        text: text.into(),
    };
    *events = vec![
        event(3000, EventKind::Fault, "isolate broker 1"),
        event(4000, EventKind::Fault, "kill broker 1"),
        event(4100, EventKind::Leader, "leader 2"),
        event(7000, EventKind::Heal, "start broker 1"),
        event(7600, EventKind::Isr, "ISR 1,2,3"),
    ];
    load.errors.insert("DISCONNECTED".into(), 40);
    load.timeline.failed[16] = 400;
    if setup.acks == Acks::All {
        load.outage_ms = 1100.0;
        for column in [
            &mut load.timeline.acked,
            &mut load.timeline.p50_us,
            &mut load.timeline.p99_us,
        ] {
            column[12..16].fill(0);
        }
        load.timeline.p99_us[16] = 1_100_000;
    } else {
        load.timeline.unreplicated[12..16].copy_from_slice(&[300, 600, 900, LOST as u32]);
    }
    let loses = match setup.fault {
        Fault::IsolateLeader | Fault::LoseLeaderDisk => setup.acks != Acks::All,
        Fault::PowerCutAll => setup.fsync == Fsync::Never,
        _ => setup.min_isr == 1 || setup.unclean_election,
    };
    load.audit.lost = if loses { LOST } else { 0 };
    load.audit.duplicated = if setup.fault == Fault::DropAcks && !setup.idempotence {
        77
    } else {
        0
    };
}
