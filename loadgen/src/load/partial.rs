//! One generator's part of a load that several share, and how the parts add up.

use serde::{Deserialize, Serialize};

use super::meter::Meter;
use super::schedule::MILLISECOND;
use super::{Load, LoadError};
use crate::results::{Acks, Drain, Generator, Latencies, Measurement, Slice};

/// A measurement with the histogram of each step, since percentiles cannot be added.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct PartialMeasurement {
    measurement: Measurement,
    steps: Vec<Slice>,
}

impl Load {
    /// As [`Self::finish`], for a run that began together with others.
    pub(crate) fn finish_partial(
        self,
        after_faults: bool,
    ) -> Result<PartialMeasurement, LoadError> {
        let mut steps = Vec::new();
        let measurement = self.finish_inspecting(after_faults, |meters| {
            steps.extend(meters.iter().flat_map(steps_of));
        })?;
        let step_ms = measurement.timeline.step_ms.into();
        let steps = regroup(&steps, step_ms, measurement.timeline.p99_us.len());
        Ok(PartialMeasurement { measurement, steps })
    }
}

impl PartialMeasurement {
    /// Adds a share whose window opened at the same moment. Generators that write to the
    /// `same_topic` each see all of its unreplicated records, which must not count twice.
    pub fn merge(mut self, mut other: Self, same_topic: bool) -> Self {
        // The longer window has the longer steps, and so gives the shape.
        if other.measurement.seconds > self.measurement.seconds {
            std::mem::swap(&mut self, &mut other);
        }
        self.steps.extend(other.steps);
        let (all, one) = (&mut self.measurement, other.measurement);

        let (ours, theirs) = (&mut all.timeline, &one.timeline);
        let fine_steps = (ours.step_ms / theirs.step_ms.max(1)).max(1) as usize;
        let add = |into: &mut [u32], from: &[u32], over_time: Join, across: Join| {
            let last = into.len().saturating_sub(1);
            for (index, steps) in from.chunks(fine_steps).enumerate() {
                if let Some(total) = into.get_mut(index.min(last)) {
                    *total = across(*total, steps.iter().copied().fold(0, over_time));
                }
            }
        };
        let sum: Join = u32::saturating_add;
        add(&mut ours.acked, &theirs.acked, sum, sum);
        add(&mut ours.failed, &theirs.failed, sum, sum);
        add(&mut ours.delivered, &theirs.delivered, sum, sum);
        let across = if same_topic { u32::max } else { sum };
        add(
            &mut ours.unreplicated,
            &theirs.unreplicated,
            u32::max,
            across,
        );

        all.offered += one.offered;
        all.unsent += one.unsent;
        all.acked += one.acked;
        all.delivered += one.delivered;
        all.ack.merge(&one.ack);
        all.end_to_end.merge(&one.end_to_end);
        all.send_delay.merge(&one.send_delay);
        all.audit += one.audit;
        if let Some(theirs) = &one.transactions {
            all.transactions.get_or_insert_default().merge(theirs);
        }
        for (name, records) in one.errors {
            *all.errors.entry(name).or_default() += records;
        }
        all.retries += one.retries;
        all.batches += one.batches;
        all.batch_records += one.batch_records;
        all.batch_bytes += one.batch_bytes;
        all.outage_ms = all.outage_ms.max(one.outage_ms);
        all.throttled_ms += one.throttled_ms;
        all.commits += one.commits;
        all.failed_commits += one.failed_commits;
        all.disturbed |= one.disturbed;
        all.drain = all.drain.into_iter().chain(one.drain).reduce(|a, b| Drain {
            bytes: a.bytes + b.bytes,
            seconds: a.seconds.max(b.seconds),
        });
        all.generator = Generator::join(all.generator, one.generator);
        self
    }

    /// Draws the percentiles of the timeline, and the slices, from the histograms of all shares.
    pub fn into_measurement(self, acks: Acks) -> Measurement {
        let Self {
            mut measurement,
            steps,
        } = self;
        let timeline = &mut measurement.timeline;
        let steps = regroup(&steps, timeline.step_ms.into(), timeline.p99_us.len());
        let column = |quantile| {
            let timed = |step: &Slice| match acks {
                Acks::Zero => step.end_to_end.quantile_us(quantile),
                _ => step.ack.quantile_us(quantile),
            };
            steps.iter().map(|step| timed(step).ceil() as u32).collect()
        };
        (timeline.p50_us, timeline.p99_us) = (column(0.5), column(0.99));

        let slices = &mut measurement.slices;
        let length_ms = slices.get(1).map_or(u64::MAX, |second| second.start_ms);
        let merged = regroup(&steps, length_ms, slices.len());
        for (slice, merged) in slices.iter_mut().zip(merged) {
            (slice.ack, slice.end_to_end) = (merged.ack, merged.end_to_end);
        }
        measurement
    }
}

type Join = fn(u32, u32) -> u32;

fn steps_of(meter: &Meter) -> impl Iterator<Item = Slice> {
    let length_ms = meter.step_length / MILLISECOND;
    meter.steps.iter().zip(0..).map(move |(step, index)| Slice {
        start_ms: index * length_ms,
        length_ms,
        ack: step.ack.clone(),
        end_to_end: step.end_to_end.clone(),
    })
}

/// Merges `parts` into `count` steps of `length_ms`. The last takes whatever begins after it.
fn regroup(parts: &[Slice], length_ms: u64, count: usize) -> Vec<Slice> {
    let empty = |index| Slice {
        start_ms: length_ms.saturating_mul(index),
        length_ms,
        ack: Latencies::default(),
        end_to_end: Latencies::default(),
    };
    let mut steps: Vec<_> = (0..count as u64).map(empty).collect();
    for part in parts {
        let index = (part.start_ms / length_ms.max(1)) as usize;
        if let Some(step) = steps.get_mut(index.min(count.saturating_sub(1))) {
            step.ack.merge(&part.ack);
            step.end_to_end.merge(&part.end_to_end);
        }
    }
    steps
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::results::{Audit, Timeline};

    /// `records` acks of `latency_us` in each step, and one lost record.
    fn share(step_ms: u32, count: usize, records: u32, latency_us: u32) -> PartialMeasurement {
        let mut steps = regroup(&[], step_ms.into(), count);
        for step in &mut steps {
            step.ack
                .record_ns(u64::from(latency_us) * 1000, records.into());
        }
        let whole = regroup(&steps, u64::MAX, 1);
        let measurement = Measurement {
            seconds: f64::from(step_ms) * count as f64 / 1e3,
            acked: u64::from(records) * count as u64,
            ack: whole[0].ack.clone(),
            slices: whole,
            audit: Audit {
                lost: 1,
                ..Audit::default()
            },
            timeline: Timeline {
                step_ms,
                acked: vec![records; count],
                p50_us: vec![latency_us; count],
                p99_us: vec![latency_us; count],
                unreplicated: vec![7; count],
                ..Timeline::default()
            },
            ..Measurement::default()
        };
        PartialMeasurement { measurement, steps }
    }

    #[test]
    fn one_slow_generator_keeps_its_tail_and_leaves_the_median_alone() {
        let (quick, slow) = (share(100, 2, 95, 200), share(100, 2, 5, 90_000));
        let all = quick.merge(slow, false).into_measurement(Acks::All);
        assert_eq!((all.acked, all.ack.count(), all.audit.lost), (200, 200, 2));
        assert_eq!(all.ack.quantile_us(0.99), 90_000.0);
        assert_eq!(all.timeline.acked, [100, 100]);
        assert_eq!(all.timeline.p99_us, [90_000, 90_000]);
        assert!(
            all.timeline
                .p50_us
                .iter()
                .all(|us| (200..=202).contains(us))
        );
        assert_eq!(all.timeline.unreplicated, [14, 14]);
        assert_eq!(all.slices[0].ack, all.ack);
    }

    #[test]
    fn a_shorter_window_is_laid_on_the_steps_of_the_longer() {
        let (short, long) = (share(50, 3, 1, 5000), share(100, 3, 10, 100));
        let all = short.merge(long, true).into_measurement(Acks::All);
        assert_eq!((all.seconds, all.timeline.step_ms), (0.3, 100));
        assert_eq!(all.timeline.acked, [12, 11, 10]);
        assert_eq!(all.timeline.p99_us, [5000, 5000, 100]);
        assert_eq!(all.timeline.unreplicated, [7, 7, 7]);
        assert_eq!(all.slices[0].ack.count(), 33);
    }
}
