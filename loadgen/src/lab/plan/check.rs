//! Combinations of values that cannot be had together.

use std::time::Duration;

use super::cell::CellPlan;
use super::model::Plan;
use super::settings::TargetKind;
use crate::results::{Acks, Fault, Rate, Step, Verb, Victims};

/// The longest delay that still leaves a follower in the ISR under default timeouts.
const DELAY_MAX: Duration = Duration::from_secs(1);
const PARTITIONS_MAX: u64 = 10_000;

macro_rules! require {
    ($holds:expr, $($reason:tt)+) => {
        if !$holds {
            return Err(format!($($reason)+));
        }
    };
}

/// Says why this cell cannot run.
pub(super) fn check(cell: &CellPlan, plan: &Plan) -> Result<(), String> {
    check_cluster(cell, plan)?;
    check_fault(cell)?;
    check_load(cell)
}

fn check_cluster(cell: &CellPlan, plan: &Plan) -> Result<(), String> {
    let (copies, min_isr, brokers) = (cell.replication_factor, cell.min_isr, cell.brokers);
    let is_plain = cell.delay.is_zero() && cell.zones == 0 && cell.profile.is_none();
    match cell.target {
        TargetKind::External => require!(
            is_plain && cell.fault.is_none(),
            "faults, delay, zones and profiles need a cluster that the lab starts itself, not \
             --bootstrap-server"
        ),
        _ => require!(
            usize::from(copies) <= brokers,
            "replication factor {copies} needs {copies} brokers, and the plan has {brokers}"
        ),
    }
    require!(
        min_isr <= copies,
        "min ISR {min_isr} is more than replication factor {copies}"
    );
    require!(
        cell.zones == 0 || plan.hosts.is_empty(),
        "zones are for one machine, and the plan has hosts"
    );
    require!(
        cell.delay.is_zero() || cell.zones > 0 || copies > 1,
        "a delay between brokers needs replication factor 2 or more"
    );
    require!(
        cell.workload.client_rack.is_none()
            || cell.zones > 0
            || cell.target == TargetKind::External,
        "fetching from a follower needs 3 zones or more"
    );
    require!(
        cell.delay <= DELAY_MAX,
        "the delay may be at most {DELAY_MAX:?}"
    );
    if cell.commits_at_min_isr {
        require!(
            min_isr >= 2,
            "the commit rule min-isr needs min ISR 2 or more"
        );
        require!(
            cell.target != TargetKind::Kafka,
            "Kafka has no commit rule min-isr"
        );
    }
    if let Some(name) = &cell.profile {
        let (settings, target) = (plan.profiles[name].of(cell.target), cell.target.name());
        require!(
            !settings.is_empty(),
            "the profile `{name}` has no settings for {target}"
        );
    }
    Ok(())
}

fn check_fault(cell: &CellPlan) -> Result<(), String> {
    let (fault, least) = (cell.fault, least_replication_factor(cell.fault));
    require!(
        cell.replication_factor >= least,
        "{fault} needs replication factor {least} or more"
    );
    let hits_zone = |step: &Step| {
        matches!(
            step,
            Step::Do(_, Victims::LeaderZone | Victims::FollowerZone)
        )
    };
    require!(
        cell.zones > 0 || !fault.steps().iter().any(hits_zone),
        "{fault} needs zones"
    );
    require!(
        cell.workload.transaction.is_none() || fault.is_none() || !fault.is_steady(),
        "a transactional producer starts on a healthy cluster: write {fault}+wait"
    );
    require!(
        !cell.drops_acks() || cell.workload.acks != Acks::Zero,
        "drop-acks needs acks=1 or acks=all: acks=0 has no acks to drop"
    );
    Ok(())
}

fn check_load(cell: &CellPlan) -> Result<(), String> {
    let topics = u64::from(cell.topics);
    let partitions = topics * u64::from(cell.partitions);
    require!(
        partitions <= PARTITIONS_MAX,
        "a cell may have at most {PARTITIONS_MAX} partitions in all: lower --topics or --partitions"
    );
    let mut workload = cell.workload.clone();
    if let Rate::Search { .. } = workload.rate {
        require!(
            cell.fault.is_none(),
            "a rate search needs a healthy cluster"
        );
        require!(
            workload.backlog_bytes == 0,
            "a rate search cannot have a backlog"
        );
        require!(
            workload.acks != Acks::Zero || (workload.consumers > 0 && workload.subscriptions > 0),
            "a rate search at acks=0 needs a consumer, since there are no acks to time"
        );
        workload.rate = Rate::Max;
    }
    (workload.validate())
        .and_then(|()| workload.check_size(topics, partitions))
        .map_err(|error| error.to_string())
}

fn least_replication_factor(fault: Fault) -> u16 {
    let least = fault.steps().into_iter().map(|step| match step {
        Step::Do(_, Victims::SecondFollower) => 3,
        Step::Do(_, Victims::Follower | Victims::Followers | Victims::FollowerZone) => 2,
        Step::Do(Verb::Isolate, _) => 2,
        _ => 1,
    });
    least.max().unwrap_or(1)
}
