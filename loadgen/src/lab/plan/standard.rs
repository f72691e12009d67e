//! The plans that `acklog lab` runs when it is given none.

use super::cell::DEFAULT_RATE;
use super::keys;
use super::matrix::Matrix;
use super::model::Plan;
use crate::results::{Acks, Fault, Fsync, Rate};

/// The settings that differ. One without a minimum ISR has the default.
const ROWS: [(Acks, Option<u16>, Fsync); 6] = [
    (Acks::Zero, None, Fsync::Never),
    (Acks::One, None, Fsync::Never),
    (Acks::All, Some(1), Fsync::Never),
    (Acks::All, Some(2), Fsync::Never),
    (Acks::All, Some(3), Fsync::Never),
    (Acks::All, None, Fsync::Always),
];
const FAULTS: [Fault; 3] = [
    Fault::IsolateLeader,
    Fault::ShrinkIsrThenLoseLeader,
    Fault::PowerCutAll,
];
const FOLLOWERS_DOWN: [Fault; 2] = [Fault::OneFollowerDown, Fault::TwoFollowersDown];
/// As many as fit in a minute or so. Each is a pair with every other setting's in its round. A
/// shared machine changes speed every few tenths of a second, so more slices beat longer ones.
const SLICES: u32 = 28;
/// Enough for an interval, when the user asks for measurements that are longer than slices.
const LONG_REPEATS: u32 = 5;
/// For each setting. All of them together load the cluster about as one does when it is timed.
const FAULT_RATE: Rate = Rate::Fixed(1000);
/// A flag of these chooses settings or faults itself.
const MATRIX_KEYS: [&str; 4] = ["acks", "min_isr", "fsync", "fault"];

impl Plan {
    /// The table, or the matrix if `flags` choose settings or faults. They replace its lists.
    pub fn standard(flags: &Matrix, quick: bool) -> Self {
        match MATRIX_KEYS.iter().any(|key| flags.get(key).is_some()) {
            true => Self::full_matrix(flags, quick),
            false => Self::table(flags, quick),
        }
    }

    /// Each setting in interleaved slices at a fixed rate and flat out, and then all of them
    /// together under each fault. Flags for the rate and the timing change only the slices.
    fn table(flags: &Matrix, quick: bool) -> Self {
        let mut common = flags.clone();
        let (mut slices, mut faults) = (Matrix::yielding(), Matrix::yielding());
        slices.vary("rate", [DEFAULT_RATE, Rate::Max]);
        slices.set("warmup", "40ms").set("duration", "125ms");
        for key in ["rate", "warmup", "duration"] {
            if let Some(values) = common.remove(key) {
                slices.vary(key, values);
            }
        }
        if let Some([rate]) = flags.get("rate")
            && matches!(keys::word(rate), Ok(Rate::Fixed(_)))
        {
            slices.vary("rate", [rate, &Rate::Max.to_string()]);
        }
        faults.vary("fault", FAULTS).set("rate", FAULT_RATE);
        faults.set("warmup", "200ms").set("repeats", 1);
        faults.set("duration", if quick { "1s" } else { "2s" });
        let mut down = faults.clone();
        down.vary("fault", FOLLOWERS_DOWN).set("duration", "600ms");

        let is_external = flags
            .get("target")
            .is_some_and(|names| names == ["external"]);
        let mut plan = Self {
            repeats: match flags.get("duration") {
                _ if quick => 1,
                Some(_) => LONG_REPEATS,
                None => SLICES,
            },
            share_faults: true,
            ..Self::default()
        };
        if quick {
            plan.shorten();
        }
        let faults = [faults, down].into_iter().filter(|_| !is_external);
        for block in [slices].into_iter().chain(faults) {
            plan.blocks.extend(ROWS.map(|(acks, min_isr, fsync)| {
                let mut row = block.clone();
                row.set("acks", acks).set("fsync", fsync);
                if let Some(count) = min_isr {
                    row.set("min_isr", count);
                }
                row
            }));
        }
        plan.override_with(&common);
        plan
    }

    /// Every acks level, min ISR and fsync policy, at a fixed rate and flat out; and acks=all with
    /// followers down, since only there does min ISR matter. `flags` replace its lists.
    pub fn full_matrix(flags: &Matrix, quick: bool) -> Self {
        let mut plan = Self {
            repeats: 3,
            ..Self::default()
        };
        let mut matrix = Matrix::yielding();
        matrix.vary("acks", [Acks::Zero, Acks::One, Acks::All]);
        matrix
            .vary("min_isr", [1, 2, 3])
            .vary("fsync", ["never", "always"]);

        let faults = flags.get("fault").unwrap_or_default();
        let healthy = [Fault::None.to_string()];
        for name in flags.get("fault").unwrap_or(&healthy) {
            let mut block = matrix.clone();
            match keys::word(name) {
                Ok(Fault::None) => brief(&mut block).vary("rate", [DEFAULT_RATE, Rate::Max]),
                Ok(fault) if fault.is_steady() => brief(&mut block),
                _ => block.set("repeats", 1),
            };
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
            brief(&mut matrix).set("fsync", "never");
            matrix.vary("fault", FOLLOWERS_DOWN);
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
        plan.common.remove("fault");
        for (block, name) in plan.blocks.iter_mut().zip(faults) {
            block.set("fault", name).insist_on("fault");
        }
        plan
    }
}

/// Three short repeats say more than one long one, because they show how much runs differ.
fn brief(matrix: &mut Matrix) -> &mut Matrix {
    matrix.set("warmup", "200ms").set("duration", "1s")
}
