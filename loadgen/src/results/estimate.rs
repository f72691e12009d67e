//! A cell's main figures, each with its own interval.
//!
//! Samples that are close in time are not independent: one stall delays hundreds of records. So
//! the error comes from how whole repeats differ, or for a single repeat how its slices do.

use serde::Serialize;

use super::cell::Cell;
use super::interval::Interval;
use super::latencies::Latencies;
use super::setup::Acks;
use super::statistics::Mean;

const RISK: f64 = 0.05;
/// The range of this many parts holds their true median with over 95% confidence. With fewer,
/// the interval is their range.
const ENOUGH_PARTS: usize = 6;
/// In the search for each end of a percentile's interval.
const STEPS: u32 = 32;

/// A figure, and the interval that holds its true value.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Estimate {
    pub value: f64,
    pub low: f64,
    pub high: f64,
    /// 0.95, or less with under six repeats. At 0 there is no interval.
    pub confidence: f64,
}

#[derive(Clone, Copy, Debug, Serialize)]
#[non_exhaustive]
pub struct Uncertainty {
    /// Of the merged ack latencies, or at acks=0 of the end-to-end latencies.
    pub p50_us: Option<Estimate>,
    pub p99_us: Option<Estimate>,
    pub p999_us: Option<Estimate>,
    /// Of a search, the rate found.
    pub records_per_second: Option<Estimate>,
}

impl Uncertainty {
    pub(super) fn of(cell: &Cell) -> Self {
        let acks = cell.setup.acks;
        let slices = match &cell.repeats[..] {
            [only] if cell.setup.fault.is_steady() => &only.load.slices[..],
            _ => &[],
        };
        let sliced = slices.iter().map(|slice| match acks {
            Acks::Zero => &slice.end_to_end,
            _ => &slice.ack,
        });
        let mut parts: Vec<&Latencies> = match slices {
            [] => cell.loads().map(|load| load.latency(acks)).collect(),
            _ => sliced.clone().collect(),
        };
        parts.retain(|part| !part.is_empty());
        let mut merged = Latencies::default();
        parts.iter().for_each(|part| merged.merge(part));

        let mut rates: Vec<(f64, f64)> = (cell.repeats.iter())
            .map(|repeat| match &repeat.search {
                Some(search) => (search.found().unwrap_or(0) as f64, 1.0),
                None => (repeat.load.completed(acks) as f64, repeat.load.seconds),
            })
            .collect();
        if !slices.is_empty() && !merged.is_empty() && cell.repeats[0].search.is_none() {
            // The slices share out the window's own totals, so that the figure stays the same.
            let (records, seconds) = rates[0];
            let length_ms: u64 = slices.iter().map(|slice| slice.length_ms).sum();
            rates = Vec::from_iter(sliced.zip(slices).map(|(latencies, slice)| {
                (
                    records * latencies.count() as f64 / merged.count() as f64,
                    seconds * slice.length_ms as f64 / length_ms.max(1) as f64,
                )
            }));
        }
        Self {
            p50_us: Estimate::of_quantile(&parts, &merged, 0.5),
            p99_us: Estimate::of_quantile(&parts, &merged, 0.99),
            p999_us: Estimate::of_quantile(&parts, &merged, 0.999),
            records_per_second: Estimate::of_rate(&rates),
        }
    }
}

impl Estimate {
    /// The interval holds each latency for which the parts' shares of samples under it are, by
    /// Student's t, compatible with `quantile`. The error is taken anew at each latency, so a tail
    /// that comes from a single stall gets an interval that reaches down to the other parts' tails.
    fn of_quantile(parts: &[&Latencies], merged: &Latencies, quantile: f64) -> Option<Self> {
        let value = merged.quantile_us(quantile);
        let own = Vec::from_iter(parts.iter().map(|part| part.quantile_us(quantile)));
        let cumulative = Vec::from_iter(parts.iter().map(|part| part.cumulative()));
        let is_plausible = |us: &f64| {
            let shares = cumulative.iter().zip(parts).map(|(buckets, part)| {
                let under = buckets[..buckets.partition_point(|(low, _)| low <= us)].last();
                (
                    under.map_or(0, |(_, count)| *count) as f64,
                    part.count() as f64,
                )
            });
            Mean::of_ratio(&Vec::from_iter(shares))
                .is_some_and(|share| (share.value - quantile).abs() <= share.margin(RISK))
        };
        // From the furthest part inwards. The last step before a plausible one errs on the safe side.
        let end = |furthest: f64| {
            let at =
                |step: u32| furthest * (value / furthest).powf(f64::from(step) / f64::from(STEPS));
            let outside = (1..STEPS)
                .take_while(|&step| !is_plausible(&at(step)))
                .last();
            at(outside.unwrap_or(0))
        };
        let ends = [f64::min, f64::max].map(|further| own.iter().copied().fold(value, further));
        let ends = if own.len() < ENOUGH_PARTS {
            ends
        } else {
            ends.map(end)
        };
        Self::within(value, ends, own.into_iter())
    }

    /// Each part is a count of records and its seconds.
    fn of_rate(parts: &[(f64, f64)]) -> Option<Self> {
        let mean = Mean::of_ratio(parts)?;
        let ends = [-1.0, 1.0].map(|sign| mean.value + sign * mean.margin(RISK));
        let timed = parts.iter().filter(|(_, seconds)| *seconds > 0.0);
        Self::within(mean.value, ends, timed.map(|(n, seconds)| n / seconds))
    }

    /// Limits `ends` to the range of the parts' own figures.
    fn within(value: f64, ends: [f64; 2], parts: impl Iterator<Item = f64>) -> Option<Self> {
        let parts = Interval::of(parts)?;
        let (least, most) = (parts.repeats.iter()).fold((value, value), |(least, most), &part| {
            (least.min(part), most.max(part))
        });
        let (low, high, confidence) = match parts.repeats.len() {
            ..ENOUGH_PARTS => (least, most, parts.confidence),
            _ => (ends[0].max(least), ends[1].min(most), 1.0 - RISK),
        };
        Some(Self {
            value,
            low,
            high,
            confidence,
        })
    }
}
