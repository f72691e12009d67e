//! What a user asks, and the plan that answers it.

use std::collections::BTreeSet;
use std::time::Duration;

use super::hazard::Hazard;
use super::setting::Setting;
use crate::lab::{Matrix, Plan, PlanError};
use crate::results::{Fault, Rate};

const SLICES: u32 = 12;
/// Under a fault all settings run at once, and together they must not overload the cluster.
const FAULT_RATE_MAX: u64 = 1000;
const FAULT_BYTES_PER_SECOND_MAX: u64 = 2 << 20;
/// So that records are on their way whenever a fault strikes.
const FAULT_RATE_MIN: u64 = 20;

#[derive(Clone, Debug, Default)]
pub struct Question {
    /// Keys of a plan with one value each, such as `rate`, `partitions`, `zones` or `target`.
    pub workload: Matrix,
    /// Of the acks.
    pub p99: Option<Duration>,
    pub survive: BTreeSet<Hazard>,
    pub current: Option<Setting>,
}

impl Question {
    /// Times every setting in interleaved slices, and then puts them under each fault together.
    pub fn plan(&self, quick: bool) -> Result<Plan, PlanError> {
        let mut plan = Plan::default();
        plan.common = self.workload.clone();
        let load = plan.expand()?.setups().remove(0);
        if load.target == "external" {
            return Err(PlanError(
                "target: advice needs faults, so use acklog or kafka".into(),
            ));
        }
        let Rate::Fixed(rate) = load.rate else {
            let message = "rate: advice is for a number of records a second, such as 3000";
            return Err(PlanError(message.into()));
        };
        let by_bytes = FAULT_BYTES_PER_SECOND_MAX / u64::from(load.workload.record_bytes);
        let fault_rate = rate.min(by_bytes).clamp(FAULT_RATE_MIN, FAULT_RATE_MAX);
        let hazards = self.survive.iter();
        let faults = hazards.flat_map(|hazard| hazard.faults(load.zones > 0));
        let faults = Vec::from_iter(faults.chain([Fault::OneFollowerDown]));
        // A slice is long enough for a p99 of its own, within reason, and for several batches.
        let linger_ms = load.workload.linger_us / 1000;
        let slice_ms = (1_500_000 / rate).clamp(500, 2000).max(4 * linger_ms);

        for setting in self.settings() {
            let mut slices = setting.block();
            if self.workload.get("duration").is_none() {
                slices.set("duration", format!("{slice_ms}ms"));
            }
            slices.set("warmup", format!("{}ms", 200 + linger_ms));
            let mut struck = slices.clone();
            struck.vary("fault", &faults).set("rate", fault_rate);
            struck.set("duration", if quick { "1s" } else { "2s" });
            struck.set("repeats", 1);
            plan.blocks.extend([slices, struck]);
        }
        plan.title = "Which settings to choose".into();
        plan.repeats = if quick { 2 } else { SLICES };
        plan.share_faults = true;
        Ok(plan)
    }

    /// Those that the target has.
    pub(super) fn candidates(&self) -> Vec<Setting> {
        let mut targets = self.workload.get("target").into_iter().flatten();
        let is_kafka = targets.any(|name| name.eq_ignore_ascii_case("kafka"));
        let all = Setting::CANDIDATES.into_iter();
        all.filter(|s| !is_kafka || s.commit_rule.is_none())
            .collect()
    }

    /// The candidates, and the current setting if it is none of them.
    pub(super) fn settings(&self) -> impl Iterator<Item = Setting> {
        let candidates = self.candidates();
        let other = self.current.filter(|s| !candidates.contains(s));
        candidates.into_iter().chain(other)
    }
}
