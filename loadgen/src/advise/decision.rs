//! The recommendation, or what must give.

use std::collections::BTreeMap;

use serde::Serialize;

use super::evidence::Evidence;
use super::hazard::Hazard;
use super::question::Question;
use super::setting::{REPLICATION_FACTOR, Setting};
use crate::results::units::{count, micros, round_micros};
use crate::results::{Acks, Difference, Fsync, Metric, Run};

/// The answer to a question. It prints as text, and serialises as the command's JSON.
#[derive(Clone, Debug, Serialize)]
pub struct Advice<'a> {
    pub recommended: Option<Setting>,
    pub(super) current: Option<Setting>,
    /// `acklog` or `kafka`.
    pub(super) target: &'a str,
    /// With its version.
    pub(super) broker: &'a str,
    pub(super) survive: Vec<Hazard>,
    pub(super) p99_limit_us: Option<f64>,
    /// The recommended setting's p99 against the current one's.
    pub(super) cost_over_current: Option<Difference>,
    pub(super) outage_ms: BTreeMap<Hazard, f64>,
    pub(super) remaining_risk: Vec<String>,
    /// Empty if there is a recommendation.
    pub(super) must_give: Vec<String>,
    pub(super) replication_factor: u16,
    pub(super) topic_properties: BTreeMap<&'static str, String>,
    pub(super) producer_properties: BTreeMap<&'static str, String>,
    pub(super) candidates: Vec<Evidence<'a>>,
    pub(super) notes: Vec<String>,
}

impl<'a> Advice<'a> {
    /// The run must be that of [`Question::plan`].
    pub fn of(question: &Question, run: &'a Run) -> Self {
        let all = Evidence::of_all(question, run);
        let candidates = &all[..question.candidates().len()];
        let safe = || candidates.iter().filter(|c| c.is_safe());
        // One stall of the machine must not rule a setting out.
        let chosen = cheapest(safe().filter(|c| c.holds_p99))
            .or_else(|| cheapest(safe().filter(|c| c.may_hold_p99)));
        let subject = chosen.or(safe().next()).unwrap_or(&all[0]);
        let current = all.iter().find(|c| Some(c.setting) == question.current);
        let setup = &all[0].healthy.setup;
        let description = run.about.targets.get(&setup.target);
        let recommended = chosen.map(|chosen| chosen.setting);
        let outages = chosen.iter().flat_map(|chosen| &chosen.faults);
        let p99_limit_us = question.p99.map(|p99| p99.as_secs_f64() * 1e6);
        Self {
            recommended,
            current: question.current,
            target: &setup.target,
            broker: description.map_or(&setup.target, |text| name_and_version(text)),
            survive: question.survive.iter().copied().collect(),
            p99_limit_us,
            cost_over_current: chosen.zip(current).and_then(|(chosen, current)| {
                Difference::paired(Metric::P99, current.healthy, chosen.healthy, 1)
            }),
            outage_ms: outages
                .filter_map(|(&hazard, under)| Some((hazard, under.outage_ms?)))
                .collect(),
            remaining_risk: chosen.map(remaining_risk).unwrap_or_default(),
            must_give: match chosen {
                Some(_) => Vec::new(),
                None => must_give(candidates),
            },
            replication_factor: REPLICATION_FACTOR,
            topic_properties: recommended
                .map(Setting::topic_properties)
                .unwrap_or_default(),
            producer_properties: recommended
                .map(Setting::producer_properties)
                .unwrap_or_default(),
            notes: notes(run, subject, chosen.and(p99_limit_us)),
            candidates: all,
        }
    }
}

/// The first, unless it was clearly quicker at p99 with the other commit rule.
fn cheapest<'e, 'a>(fit: impl Iterator<Item = &'e Evidence<'a>>) -> Option<&'e Evidence<'a>> {
    fit.reduce(|best, next| {
        let cost = Difference::paired(Metric::P99, best.healthy, next.healthy, 1);
        let is_quicker = cost.is_some_and(|cost| cost.is_clear() && cost.ratio < 1.0);
        match is_quicker && next.setting == best.setting.at_min_isr(true) {
            true => next,
            false => best,
        }
    })
}

fn remaining_risk(chosen: &Evidence) -> Vec<String> {
    let (setting, has_zones) = (chosen.setting, chosen.healthy.setup.zones > 0);
    let units = if has_zones { "zones" } else { "nodes" };
    let mut open = Hazard::ALL
        .into_iter()
        .filter(|h| !chosen.guaranteed.contains(h));
    let lost_if = |what| format!("Acknowledged records can be lost if {what}.");
    let mut risks = Vec::from_iter(open.by_ref().map(|h| lost_if(h.words(has_zones))));
    if setting.acks == Acks::All && setting.min_isr > 1 {
        let what = if setting.fsync == Fsync::Always {
            "their data"
        } else {
            "power or data"
        };
        risks.push(lost_if(format!(
            "two {units} lose {what} before the ISR has recovered"
        )));
        risks.push(format!(
            "Writes are refused while two of a partition's three {units} are down."
        ));
    }
    if setting.commit_rule.is_some() {
        risks.push(
            "An ack stands for two copies even while three replicas are in sync. Kafka has no such \
             commit rule."
                .to_owned(),
        );
    }
    risks
}

fn must_give(candidates: &[Evidence]) -> Vec<String> {
    let mut options = Vec::new();
    let p99 = |candidate: &&Evidence| candidate.p99_us.map_or(f64::MAX, |p99| p99.value);
    let safe = candidates.iter().filter(|candidate| candidate.is_safe());
    match safe.min_by(|a, b| p99(a).total_cmp(&p99(b))) {
        Some(safe) if !safe.kept_up => {
            let reason = safe.verdict_reason.as_deref().unwrap_or("not measured");
            options.push(format!(
                "The rate, or the hardware: {} is safe enough, but did not keep up ({reason}).",
                safe.setting
            ));
        }
        Some(safe) => options.push(format!(
            "The p99: {} is safe enough, at a p99 of {}. A lower rate, or a quicker {}, may bring \
             that down.",
            safe.setting,
            micros(p99(&safe)),
            if safe.setting.fsync == Fsync::Always {
                "disk"
            } else {
                "network"
            }
        )),
        None => {
            let promising = candidates.iter().filter(|c| c.unguaranteed().is_empty());
            options.extend(promising.map(broken_promise));
        }
    }
    let quick = candidates
        .iter()
        .filter(|c| c.holds_p99 && c.writes_with_one_node_down);
    let weaker = quick.filter(|c| !c.unguaranteed().is_empty());
    if let Some(weaker) = weaker.min_by_key(|c| c.unguaranteed().len()) {
        let open = weaker.unguaranteed().into_iter().map(|h| h.to_string());
        options.push(format!(
            "What it survives: {} has a p99 of {}, but can lose records under {}.",
            weaker.setting,
            micros(p99(&weaker)),
            Vec::from_iter(open).join(" and ")
        ));
    }
    options
}

/// Why a setting that the rules call safe enough was not shown to be.
fn broken_promise(candidate: &Evidence) -> String {
    let lost: u64 = candidate
        .faults
        .values()
        .filter_map(|under| under.lost)
        .sum();
    let finding = match lost {
        0 if candidate.lost_nothing() => "took no write with one node down".to_owned(),
        0 => "not every fault could be done and audited".to_owned(),
        _ => format!("lost {} records", count(lost)),
    };
    let setting = candidate.setting;
    format!("Trust in this broker: {setting} should be safe enough, but {finding}. See the report.")
}

fn notes(run: &Run, subject: &Evidence, p99_limit_us: Option<f64>) -> Vec<String> {
    let mut notes = Vec::new();
    for (hazard, under) in &subject.faults {
        notes.extend(under.skipped.iter().map(|reason| {
            format!("{hazard} was not tried, so only the rules speak for it: {reason}.")
        }));
    }
    if let Some((p99, limit)) = subject.p99_us.zip(p99_limit_us)
        && p99.high > limit
    {
        notes.push(format!(
            "The p99 may be as high as {}, which is over {}. A longer --duration settles that.",
            micros(p99.high),
            round_micros(limit)
        ));
    }
    if let Some(reason) = &subject.verdict_reason {
        notes.push(format!(
            "The timing of {} is {}: {reason}.",
            subject.setting, subject.verdict
        ));
    }
    if run.about.is_debug_build() {
        notes.push("This is a debug build, so its timings say little.".to_owned());
    }
    notes.push(
        "The brokers and the load shared this machine. The guarantees carry over to your cluster; \
         for its latency, run `acklog lab --bootstrap-server`."
            .to_owned(),
    );
    notes
}

/// The start of a target's description.
fn name_and_version(description: &str) -> &str {
    let ends = [", with ", ". "].map(|end| description.find(end));
    let end = ends.into_iter().flatten().min();
    description[..end.unwrap_or(description.len())].trim_end_matches('.')
}
