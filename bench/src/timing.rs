//! Times work, on one thread or several.

use std::sync::Barrier;
use std::time::{Duration, Instant};

/// Shares `count` among threads. `write` gets a writer's number and its share.
pub(crate) fn on_threads(writers: u64, count: u64, write: impl Fn(u64, u64) + Sync) -> Duration {
    let start = Barrier::new(writers as usize);
    let spans: Vec<_> = std::thread::scope(|scope| {
        let spawn = |writer| {
            let (start, write) = (&start, &write);
            scope.spawn(move || {
                start.wait();
                let began = Instant::now();
                write(writer, (count + writer) / writers);
                (began, Instant::now())
            })
        };
        let threads: Vec<_> = (0..writers).map(spawn).collect();
        threads
            .into_iter()
            .map(|thread| thread.join().expect("no writer fails"))
            .collect()
    });
    let began = spans
        .iter()
        .map(|span| span.0)
        .min()
        .expect("there is a writer");
    spans
        .iter()
        .map(|span| span.1 - began)
        .max()
        .unwrap_or_default()
}

pub(crate) fn timed(work: impl FnOnce()) -> Duration {
    let began = Instant::now();
    work();
    began.elapsed()
}
