//! Turns the threads' meters and the audit into a measurement.

use std::time::Duration;

use super::audit::PartitionAudit;
use super::layout::Layout;
use super::meter::{Meter, Step};
use super::run_state::RunState;
use super::schedule::{MILLISECOND, Nanos, Window};
use crate::results::{Acks, Drain, Generator, Latencies, Measurement, Slice, Timeline};

const MAX_SLICES: usize = 60;
const MIN_SLICE: Nanos = 1000 * MILLISECOND;

/// Joins the meters of all threads, and the audit.
pub(super) fn measurement(
    shared: &RunState,
    meters: Vec<Meter>,
    finding: PartitionAudit,
) -> Measurement {
    let (workload, window) = (&shared.layout.workload, shared.window());
    let busiest = meters.iter().map(|meter| meter.cpu).max().unwrap_or(0);
    let mut meter = meters
        .into_iter()
        .reduce(|mut all, meter| {
            all.merge(meter);
            all
        })
        .expect("a run has a thread");
    trim_steps(&mut meter, &window);

    let slices = slices(&meter, &window);
    let total = |which: fn(&Slice) -> &Latencies| {
        let mut total = Latencies::default();
        slices.iter().for_each(|slice| total.merge(which(slice)));
        total
    };
    Measurement {
        started_unix_ms: shared.layout.unix_ms + window.opens / MILLISECOND,
        seconds: seconds(window.length()),
        offered: meter.offered,
        unsent: meter.unsent,
        acked: meter.steps.iter().map(|step| step.acked).sum(),
        delivered: match workload.acks {
            Acks::Zero => arrived_in_window(finding.arrived, &meter, &window),
            _ => meter.steps.iter().map(|step| step.delivered).sum(),
        },
        ack: total(|slice| &slice.ack),
        end_to_end: total(|slice| &slice.end_to_end),
        slices,
        audit: finding.audit,
        errors: meter
            .errors
            .iter()
            .map(|(failure, &records)| (failure.to_string(), records))
            .collect(),
        retries: meter.retries,
        batches: meter.batches,
        batch_records: meter.batch_records,
        batch_bytes: meter.batch_bytes,
        outage_ms: meter.outage as f64 / MILLISECOND as f64,
        throttled_ms: meter.throttled as f64 / MILLISECOND as f64,
        commits: 0,
        failed_commits: 0,
        disturbed: shared.was_disturbed(),
        drain: shared.backlog().map(|backlog| Drain {
            bytes: backlog.bytes,
            seconds: seconds(meter.caught_up_at.saturating_sub(backlog.released_at)),
        }),
        timeline: timeline(&meter, &shared.layout),
        generator: Generator {
            cpu_seconds: seconds(meter.cpu),
            busiest_thread: (busiest as f64 / window.length().max(1) as f64).min(1.0),
            lateness_p50_us: meter.lateness.quantile_us(0.5),
            lateness_p99_us: meter.lateness.quantile_us(0.99),
            steal: 0.0,
        },
        send_delay: meter.send_delay,
        transactions: workload.transaction.map(|_| meter.transactions),
    }
}

/// Drops the steps that a window which was closed early never had.
fn trim_steps(meter: &mut Meter, window: &Window) {
    meter.step(window.closes, window);
    let count = window.length().div_ceil(meter.step_length).max(1) as usize;
    for mut late in meter.steps.split_off(count) {
        meter.steps[count - 1].absorb(&mut late, u64::max);
    }
}

/// Socket buffers hold records that were sent in the window and taken in after it. If the brokers
/// needed longer than the window for its records, only the window's share of them counts.
fn arrived_in_window(arrived: u64, meter: &Meter, window: &Window) -> u64 {
    let from = meter.warmup_arrived_at.max(window.opens);
    let needed = meter
        .all_arrived_at
        .saturating_sub(from)
        .max(window.length())
        .max(1);
    (u128::from(arrived) * u128::from(window.length()) / u128::from(needed)) as u64
}

fn slices(meter: &Meter, window: &Window) -> Vec<Slice> {
    let steps = meter
        .steps
        .len()
        .div_ceil(MAX_SLICES)
        .max(MIN_SLICE.div_ceil(meter.step_length) as usize);
    let length = steps as Nanos * meter.step_length;
    let slice = |(steps, index): (&[Step], Nanos)| {
        let mut slice = Slice {
            start_ms: index * length / MILLISECOND,
            length_ms: length.min(window.length() - index * length) / MILLISECOND,
            ..Slice::default()
        };
        for step in steps {
            slice.ack.merge(&step.ack);
            slice.end_to_end.merge(&step.end_to_end);
        }
        slice
    };
    meter.steps.chunks(steps).zip(0..).map(slice).collect()
}

fn timeline(meter: &Meter, layout: &Layout) -> Timeline {
    let column = |is_known: bool, value: &dyn Fn(&Step) -> u64| {
        let steps = meter.steps.iter().filter(|_| is_known);
        steps
            .map(|step| value(step).try_into().unwrap_or(u32::MAX))
            .collect()
    };
    let (has_acks, is_read) = (
        layout.workload.acks != Acks::Zero,
        layout.workload.has_consumers(),
    );
    let quantile = |step: &Step, quantile| {
        let latencies = if has_acks {
            &step.ack
        } else {
            &step.end_to_end
        };
        latencies.quantile_us(quantile).ceil() as u64
    };
    Timeline {
        step_ms: (meter.step_length / MILLISECOND)
            .try_into()
            .unwrap_or(u32::MAX),
        acked: column(has_acks, &|step| step.acked),
        failed: column(has_acks, &|step| step.failed),
        delivered: column(is_read, &|step| step.delivered),
        p50_us: column(has_acks || is_read, &|step| quantile(step, 0.5)),
        p99_us: column(has_acks || is_read, &|step| quantile(step, 0.99)),
        unreplicated: column(has_acks && is_read, &|step| step.unreplicated),
    }
}

fn seconds(time: Nanos) -> f64 {
    Duration::from_nanos(time).as_secs_f64()
}
