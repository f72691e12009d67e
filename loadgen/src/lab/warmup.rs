//! Warming Kafka's JVMs up, so that what is measured is compiled code.

use std::time::{Duration, Instant};

use super::context::Lab;
use super::error::Error;
use super::plan::{CellPlan, Settings};
use super::trial;
use crate::cluster::{Cluster, Node};
use crate::load::{TransactionSize, Workload};
use crate::results::{Acks, Fault, Fsync, Rate};

/// Between them, these take every path that a cell can: small and large batches, each kind of
/// reply, syncs, and producer state.
const EXERCISES: [(Acks, Rate, u32, Fsync, bool); 5] = [
    (Acks::All, Rate::Max, 0, Fsync::Never, false),
    (Acks::One, Rate::Max, 0, Fsync::Never, false),
    (Acks::All, Rate::Max, 16 << 10, Fsync::Always, true),
    (Acks::Zero, Rate::Fixed(5000), 16 << 10, Fsync::Never, false),
    (Acks::All, Rate::Serial, 16 << 10, Fsync::Never, false),
];
/// Each waits for its commit, so it takes many to keep a coordinator busy.
const TRANSACTIONAL_PRODUCERS: u32 = 32;
const EXERCISE_TIME: Duration = Duration::from_secs(2);
/// A JVM is warm once its compilers take less than this share of a core over all the exercises.
pub(super) const COMPILING_SHARE_MAX: f64 = 0.05;

/// Loads the cluster until its compilers fall quiet or the time is up. Gives a note that says
/// which it was.
pub(super) fn warm_up(lab: &Lab, cluster: &mut Cluster, cell: &CellPlan) -> Result<String, Error> {
    let (began, limit) = (Instant::now(), lab.jvm_warmup(cell));
    let mut history = vec![(began, compiling(cluster))];
    let mut share = None;
    let mut exercises = Vec::from(EXERCISES.map(|shape| exercise(cell, shape)));
    if lab
        .runnable()
        .any(|cell| cell.workload.transaction.is_some())
    {
        let mut commits = exercise(cell, (Acks::All, Rate::Max, 16 << 10, Fsync::Never, true));
        commits.workload.transaction = Some(TransactionSize::Records(1));
        commits.workload.producers = TRANSACTIONAL_PRODUCERS;
        exercises.push(commits);
    }
    for exercise in exercises.iter().cycle() {
        let quiet = history.len() > exercises.len() && share < Some(COMPILING_SHARE_MAX);
        if quiet || began.elapsed() >= limit {
            break;
        }
        trial::run(lab, &[exercise], Some(cluster), 0)?;
        let (then, before) = history[history.len().saturating_sub(exercises.len())];
        let used = compiling(cluster);
        share = Some(used.saturating_sub(before).div_duration_f64(then.elapsed()));
        history.push((Instant::now(), used));
    }
    Ok(match share {
        _ if !cell.fault.is_none() => {
            "Kafka's JVMs are not warm in fault cells, because faults restart them.".to_owned()
        }
        None => "Kafka's JVMs were not warmed up.".to_owned(),
        Some(share) => format!(
            "Kafka was warmed up for {} s, at the end of which each broker's JIT compilers took {:.0}% of a core{}.",
            began.elapsed().as_secs(),
            share * 100.0,
            if share < COMPILING_SHARE_MAX {
                ""
            } else {
                ", so it was not fully warm"
            }
        ),
    })
}

fn exercise(cell: &CellPlan, shape: (Acks, Rate, u32, Fsync, bool)) -> CellPlan {
    let (acks, rate, batch_bytes, fsync, idempotence) = shape;
    let brokers = cell.brokers as u32;
    CellPlan {
        replication_factor: brokers.min(3) as u16,
        min_isr: 1,
        commits_at_min_isr: false,
        fsync,
        delay: Duration::ZERO,
        fault: Fault::None,
        topics: 1,
        // So that every broker leads, and follows.
        partitions: brokers,
        topic_settings: Settings::new(),
        workload: Workload {
            acks,
            rate,
            batch_bytes,
            idempotence,
            producers: brokers,
            compression: cell.workload.compression,
            warmup: Duration::ZERO,
            duration: EXERCISE_TIME,
            give_up_after: Duration::ZERO,
            ..Workload::default()
        },
        ..cell.clone()
    }
}

/// The processor time that a broker's compiler threads have taken, on average.
fn compiling(cluster: &Cluster) -> Duration {
    let total: Duration = cluster.brokers().map(Node::jit_compiler_time).sum();
    total / cluster.brokers().count() as u32
}
