//! Races the ways to append in turn, round after round, and prints Markdown tables.
//!
//! Criterion runs one benchmark to its end before the next, so a disk whose speed drifts skews their
//! ratio. Here each ratio is taken within a round, and the median over the rounds is reported.

use acklog_bench::{Contender, WRITERS, synced, unsynced, waiting_writers};
use serde_json::{Value, json};

use crate::table::spread;

const RECORD_BYTES: usize = 1024;

struct Entry {
    label: String,
    contender: Contender,
    count: u64,
    /// Microseconds per append, in each round.
    costs: Vec<f64>,
}

/// Returns each contender's microseconds per append, round by round.
pub fn run(rounds: usize, is_smoke_run: bool) -> Value {
    let scale = if is_smoke_run { 1 } else { 100 };
    let unsynced = entries(unsynced(), "", 2_000 * scale);
    let unsynced = race("Unsynced", unsynced.collect(), rounds);
    println!();
    let many = entries(waiting_writers(), ", 64 writers", WRITERS * 10 * scale);
    let synced = entries(synced(), "", 100 * scale).chain(many);
    let synced = race("Synced", synced.collect(), rounds);
    println!(
        "\nEach round runs every contender once on a new log, in shuffled order, and each ratio is \
         taken within a round. `SharedLog` is the library's blocking interface, with a thread for \
         each writer. A loop is one thread whose syncs run elsewhere, as in a broker."
    );
    json!({ "unsynced": unsynced, "synced": synced })
}

fn entries(contenders: Vec<Contender>, suffix: &str, count: u64) -> impl Iterator<Item = Entry> {
    contenders.into_iter().map(move |contender| Entry {
        label: format!("{}{suffix}", contender.name),
        contender,
        count,
        costs: Vec::new(),
    })
}

fn race(title: &str, mut entries: Vec<Entry>, rounds: usize) -> Value {
    let mut order: Vec<usize> = (0..entries.len()).collect();
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..rounds {
        random.shuffle(&mut order);
        for &place in &order {
            let entry = &mut entries[place];
            // The previous contender's deleted files must not be this one's disk work.
            rustix::fs::sync();
            let took = entry.contender.time(RECORD_BYTES, entry.count);
            entry
                .costs
                .push(took.as_secs_f64() * 1e6 / entry.count as f64);
        }
    }
    println!(
        "| {title}, 1 KiB | µs per append | Rate against the first row | Range over {rounds} rounds |"
    );
    println!("|---|--:|--:|--:|");
    for entry in &entries {
        let ratios = entries[0]
            .costs
            .iter()
            .zip(&entry.costs)
            .map(|(base, cost)| base / cost);
        let ([_, cost, _], [low, ratio, high]) =
            (spread(entry.costs.clone()), spread(ratios.collect()));
        println!(
            "| {} | {cost:.2} | {ratio:.2} | {low:.2} to {high:.2} |",
            entry.label
        );
    }
    Value::from_iter(entries.into_iter().map(|it| (it.label, it.costs)))
}
