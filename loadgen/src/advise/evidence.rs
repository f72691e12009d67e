//! What a run shows about one setting.

use std::collections::BTreeMap;

use serde::Serialize;

use super::hazard::Hazard;
use super::question::Question;
use super::setting::Setting;
use crate::results::{Acks, Cell, Estimate, Fault, Run, Verdict};

#[derive(Clone, Debug, Serialize)]
pub(super) struct Evidence<'a> {
    #[serde(flatten)]
    pub setting: Setting,
    pub p50_us: Option<Estimate>,
    pub p99_us: Option<Estimate>,
    pub verdict: Verdict,
    pub verdict_reason: Option<String>,
    /// The hazards under which the rules keep every acknowledged record, asked for or not.
    pub guaranteed: Vec<Hazard>,
    /// Under each hazard that was asked for.
    pub faults: BTreeMap<Hazard, UnderFault>,
    pub writes_with_one_node_down: bool,
    pub kept_up: bool,
    /// Whether it kept up with the rate, within the p99 if one was given.
    pub holds_p99: bool,
    /// It kept up, and its p99 is over the limit but has an interval that reaches under it.
    pub may_hold_p99: bool,
    #[serde(skip)]
    pub healthy: &'a Cell,
}

#[derive(Clone, Debug, Serialize)]
pub(super) struct UnderFault {
    /// At the timing that lost more. None if the fault could not be tried.
    pub lost: Option<u64>,
    /// Acknowledged records that could not be read back.
    pub unread: u64,
    /// When it struck a healthy cluster.
    pub outage_ms: Option<f64>,
    /// Why the fault cannot be done on this machine.
    pub skipped: Option<String>,
}

impl<'a> Evidence<'a> {
    /// For each of the question's settings. The run must be that of its plan.
    pub fn of_all(question: &Question, run: &'a Run) -> Vec<Self> {
        let mut all = Vec::from_iter(question.settings().map(|s| Self::of(s, question, run)));
        let p99 = |evidence: &Self| evidence.p99_us.map(|p99| p99.value);
        let not_overloaded = all.iter().filter(|e| e.verdict != Verdict::Overloaded);
        let slowest = not_overloaded.filter_map(p99).fold(0.0, f64::max);
        let limit_us = question.p99.map_or(f64::MAX, |p99| p99.as_secs_f64() * 1e6);
        for evidence in &mut all {
            // A stall at the end of a slice also leaves it short of its rate. A setting that is
            // quicker than one which kept up has no queue.
            evidence.kept_up = p99(evidence).is_some_and(|us| us <= slowest);
            evidence.holds_p99 = evidence.kept_up && p99(evidence) <= Some(limit_us);
            let is_unsettled = |p99: Estimate| p99.low <= limit_us && limit_us < p99.value;
            evidence.may_hold_p99 = evidence.kept_up && evidence.p99_us.is_some_and(is_unsettled);
        }
        all
    }

    fn of(setting: Setting, question: &Question, run: &'a Run) -> Self {
        let cell = |fault: Fault| {
            let mut cells = run.cells.iter();
            let found = cells.find(|c| c.setup.fault == fault && setting.is_that_of(&c.setup));
            found.expect("the plan has every setting under every fault")
        };
        let (healthy, one_down) = (cell(Fault::None), cell(Fault::OneFollowerDown).summary());
        let (summary, zones) = (healthy.summary(), healthy.setup.zones);
        let under = |hazard: Hazard| {
            let cells = hazard.faults(zones > 0).map(cell);
            let audits = cells.map(|cell| cell.summary().audit);
            let were_tried = cells.iter().all(|cell| !cell.repeats.is_empty());
            let outages = cells[0].repeats.iter().map(|repeat| repeat.load.outage_ms);
            UnderFault {
                lost: were_tried.then_some(audits[0].lost.max(audits[1].lost)),
                unread: audits[0].unread() + audits[1].unread(),
                outage_ms: outages.reduce(f64::max),
                skipped: cells[0].skipped.clone(),
            }
        };
        let is_guaranteed = |hazard: &Hazard| {
            let faults = hazard.faults(zones > 0);
            faults.iter().all(|&fault| setting.guarantees(fault, zones))
        };
        Self {
            setting,
            p50_us: summary.uncertainty.p50_us,
            p99_us: summary.uncertainty.p99_us,
            guaranteed: Hazard::ALL.into_iter().filter(is_guaranteed).collect(),
            faults: question.survive.iter().map(|&h| (h, under(h))).collect(),
            writes_with_one_node_down: match setting.acks {
                Acks::Zero => one_down.audit.read > 0,
                _ => one_down.audit.acked > 0,
            },
            kept_up: false,
            holds_p99: false,
            may_hold_p99: false,
            verdict: summary.verdict,
            verdict_reason: summary.verdict_reason,
            healthy,
        }
    }

    /// The hazards that were asked for, and that the rules do not cover.
    pub fn unguaranteed(&self) -> Vec<Hazard> {
        let asked = self.faults.keys().copied();
        asked.filter(|h| !self.guaranteed.contains(h)).collect()
    }

    /// A fault that this machine cannot do leaves only the rules to go by. One that failed does not.
    pub fn lost_nothing(&self) -> bool {
        self.faults
            .values()
            .all(|under| under.skipped.is_some() || (under.lost == Some(0) && under.unread == 0))
    }

    /// Whether it meets everything that was asked, but perhaps the p99.
    pub fn is_safe(&self) -> bool {
        self.unguaranteed().is_empty() && self.lost_nothing() && self.writes_with_one_node_down
    }
}
