//! Races the contenders in turn, round after round, and prints Markdown tables.
//!
//! Criterion runs one benchmark to its end before the next, so a disk whose speed drifts skews their
//! ratio. Here each ratio is taken within a round, and the median over the rounds is reported.
//! Arguments: `unsynced` or `synced` for one race only, and a number of rounds.

use acklog_bench::{Contender, WRITERS, synced, unsynced, waiting_writers};

const RECORD_BYTES: usize = 1024;
const DEFAULT_ROUNDS: usize = 9;

struct Entry {
    label: String,
    contender: Contender,
    count: u64,
    /// Microseconds per append, in each round.
    costs: Vec<f64>,
}

fn main() {
    let arguments: Vec<String> = std::env::args().collect();
    let given = |word: &str| arguments.iter().any(|argument| argument == word);
    if !given("--bench") {
        return;
    }
    let rounds = arguments
        .iter()
        .find_map(|text| text.parse().ok())
        .unwrap_or(DEFAULT_ROUNDS);
    if !given("synced") {
        race(
            "Unsynced",
            entries(unsynced(), "", 200_000).collect(),
            rounds,
        );
    }
    if !given("unsynced") {
        let many = entries(waiting_writers(), ", 64 writers", WRITERS * 1000);
        race(
            "Synced",
            entries(synced(), "", 10_000).chain(many).collect(),
            rounds,
        );
    }
}

fn entries(contenders: Vec<Contender>, suffix: &str, count: u64) -> impl Iterator<Item = Entry> {
    contenders.into_iter().map(move |contender| Entry {
        label: format!("{}{suffix}", contender.name),
        contender,
        count,
        costs: Vec::new(),
    })
}

fn race(title: &str, mut entries: Vec<Entry>, rounds: usize) {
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
        "\n| {title}, 1 KiB | µs per append | Rate against the first row | Range over {rounds} rounds |"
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
}

/// The least, the median and the greatest.
fn spread(mut values: Vec<f64>) -> [f64; 3] {
    values.sort_by(f64::total_cmp);
    [0, values.len() / 2, values.len() - 1].map(|place| values[place])
}
