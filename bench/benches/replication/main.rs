//! Replication: moving the high watermark, and a whole round trip on real processes.

mod high_watermark;
mod round_trip;

use criterion::Criterion;

fn main() {
    if round_trip::run_as_broker_if_asked() {
        return;
    }
    let mut criterion = Criterion::default().configure_from_args();
    high_watermark::bench(&mut criterion);
    round_trip::bench(&mut criterion);
    criterion.final_summary();
}
