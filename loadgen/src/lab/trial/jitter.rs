//! When in a flush period a fault strikes.
//!
//! A fault at a round time falls in step with periodic syncs, and always finds them just done.

use std::time::Duration;

use crate::lab::plan::CellPlan;
use crate::results::{Fsync, Rate};

/// Also spreads faults over heartbeats and batches, where nothing syncs by period.
const PERIOD_MIN: Duration = Duration::from_millis(100);
const PERIOD_MAX: Duration = Duration::from_secs(60);
/// Steps of this share of a period cover it evenly, however few are taken.
const GOLDEN_RATIO: f64 = 0.618_033_988_75;

/// How much later than planned the fault of these cells begins in this round.
pub(super) fn delay(cells: &[&CellPlan], seed: u64, round: u32) -> Duration {
    let longest = cells.iter().filter_map(|cell| flush_period(cell)).max();
    let period = longest.unwrap_or_default().clamp(PERIOD_MIN, PERIOD_MAX);
    let first = fastrand::Rng::with_seed(seed).f64();
    period.mul_f64((first + f64::from(round) * GOLDEN_RATIO).fract())
}

pub(super) fn flush_period(cell: &CellPlan) -> Option<Duration> {
    match (cell.fsync, cell.workload.rate) {
        (Fsync::Every(interval), _) => Some(interval),
        (Fsync::Records(count), Rate::Fixed(rate)) => {
            let partitions = f64::from(cell.topics) * f64::from(cell.partitions);
            Duration::try_from_secs_f64(count as f64 * partitions / rate as f64).ok()
        }
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::lab::Plan;

    #[test]
    fn five_rounds_reach_every_third_of_the_flush_period_and_the_seed_decides_where() {
        for plan in ["fsync = '900ms'", "fsync = '450records'\nrate = 500"] {
            let cells = plan.parse::<Plan>().unwrap().expand().unwrap().cells;
            let at = |seed, round| delay(&[&cells[0]], seed, round);
            for seed in 0..20 {
                let thirds = (0..5).map(|round| at(seed, round).as_millis() / 300);
                let thirds = std::collections::BTreeSet::from_iter(thirds);
                assert_eq!(thirds, [0, 1, 2].into(), "seed {seed}");
                assert_ne!(at(seed, 0), at(seed + 1, 0));
            }
        }
    }
}
