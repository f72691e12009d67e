//! The plan that `acklog lab` runs when it is given none.

use super::cell::{self, DEFAULT_RATE};
use super::{Matrix, Plan, keys};
use crate::results::{Acks, Fault, Rate};

impl Plan {
    /// Every acks level, min ISR and fsync policy, at a fixed rate and flat out; and acks=all with
    /// followers down, since only there does min ISR matter. `flags` replace its lists.
    pub fn standard(flags: &Matrix, quick: bool) -> Self {
        let mut plan = Self {
            repeats: 3,
            ..Self::default()
        };
        let mut matrix = Matrix {
            yields: true,
            ..Matrix::default()
        };
        matrix.vary("acks", [Acks::Zero, Acks::One, Acks::All]);
        matrix
            .vary("min_isr", [1, 2, 3])
            .vary("fsync", ["never", "always"]);

        let faults = flags.get("fault").unwrap_or_default();
        let healthy = [Fault::None.to_string()];
        for name in flags.get("fault").unwrap_or(&healthy) {
            let mut block = matrix.clone();
            block.set("fault", name);
            match keys::word(name) {
                Ok(fault) if cell::has_story(fault) => plan.repeats = 1,
                Ok(Fault::None) => _ = brief(&mut block).vary("rate", [DEFAULT_RATE, Rate::Max]),
                _ => _ = brief(&mut block),
            }
            plan.blocks.push(block);
        }
        let has = |key, wanted: fn(&str) -> bool| {
            flags
                .get(key)
                .is_none_or(|values| values.iter().any(|value| wanted(value)))
        };
        let followers_down = faults.is_empty()
            && has("acks", |acks| keys::word(acks) == Ok(Acks::All))
            && has("target", |target| target != "external");
        if followers_down {
            brief(&mut matrix)
                .set("acks", Acks::All)
                .set("fsync", "never");
            matrix.vary("fault", [Fault::OneFollowerDown, Fault::TwoFollowersDown]);
            plan.blocks.push(matrix);
        }

        if quick {
            plan.shorten();
        }
        plan.override_with(flags);
        if followers_down && let Some(block) = plan.blocks.last_mut() {
            block.set("acks", Acks::All);
        }
        // Each fault has a block of its own, and must still fit some cell of it.
        plan.common.axes.remove("fault");
        for (block, name) in plan.blocks.iter_mut().zip(faults) {
            block.set("fault", name).insists_on = Some("fault".to_owned());
        }
        plan
    }
}

/// Three short repeats say more than one long one, because they show how much runs differ.
fn brief(matrix: &mut Matrix) -> &mut Matrix {
    matrix.set("warmup", "200ms").set("duration", "1s")
}
