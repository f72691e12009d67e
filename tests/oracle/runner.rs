//! Runs every case against one broker.

use std::collections::BTreeSet;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Mutex;
use std::{env, thread};

use acklog_protocol::client::Client;

use crate::answers::{Answers, STOPPED};
use crate::cases::{self, Case};
use crate::probe::Probe;

/// Cases spend most of their time waiting for the broker.
const THREADS: usize = 6;

#[derive(Default)]
pub struct Run {
    pub answers: Answers,
    /// Every API key and version whose outcome is in a transcript.
    pub sent: BTreeSet<(i16, i16)>,
}

pub fn filter() -> Option<String> {
    env::var("ORACLE_CASE").ok()
}

pub fn run(address: &str) -> Run {
    let client = Client::connect(address).unwrap();
    let mut all = cases::all();
    let wanted = filter().unwrap_or_default();
    all.retain(|case| case.name.contains(&wanted));
    all.retain(|case| {
        case.needs.is_none_or(|(key, version)| {
            client
                .advertised(key)
                .is_some_and(|range| range.contains(&version))
        })
    });
    let (alone, together): (Vec<_>, Vec<_>) = all.into_iter().partition(|case| case.runs_alone);

    let run = Mutex::default();
    alone.iter().for_each(|case| run_case(address, case, &run));
    let queue = Mutex::new(together.iter());
    let next = || queue.lock().unwrap().next();
    thread::scope(|scope| {
        for _ in 0..THREADS {
            scope.spawn(|| std::iter::from_fn(next).for_each(|case| run_case(address, case, &run)));
        }
    });
    run.into_inner().unwrap()
}

fn run_case(address: &str, case: &Case, run: &Mutex<Run>) {
    let mut probe = Probe::new(address, &case.name);
    let outcome = catch_unwind(AssertUnwindSafe(|| {
        (case.script)(&mut probe);
        probe.clean_up();
    }));
    if let Err(panic) = outcome {
        probe.note(format!("{STOPPED}: {:?}", panic.downcast_ref::<String>()));
    }
    assert!(
        !probe.transcript.is_empty(),
        "{} observes nothing",
        case.name
    );
    let mut run = run.lock().unwrap();
    run.sent.extend(probe.sent);
    let earlier = run.answers.0.insert(case.name.clone(), probe.transcript);
    assert!(earlier.is_none(), "two cases are named {}", case.name);
}
