//! Dividing a cell's load among generators.
//!
//! A generator times and audits only its own records, so every latency is read from one clock and
//! no audit depends on another. Whole topics are dealt out if there are enough. Otherwise the
//! generators of a topic divide its producers, and each reads all of it.

use super::wire::LoadSpec;
use crate::results::Rate;

/// One order for each generator that is used. Those that share a topic are neighbours.
pub(super) fn divide(whole: &LoadSpec, generators: usize) -> Vec<LoadSpec> {
    let producers = whole.topics.len() * whole.workload.producers as usize;
    (2..=generators.min(producers))
        .rev()
        .map(|count| among(whole, count))
        .find(|orders| orders.iter().all(|order| order.workload.validate().is_ok()))
        .unwrap_or_else(|| vec![whole.clone()])
}

/// What a reader must know of how the load was divided.
pub(super) fn notes(orders: &[LoadSpec], generators: usize) -> Vec<String> {
    let readers = |order: &LoadSpec| {
        let sharing = orders.iter().filter(|other| other.topics == order.topics);
        sharing.count() * usize::from(order.workload.consumers * order.workload.subscriptions > 0)
    };
    let mut notes = Vec::new();
    if orders.len() < generators {
        notes.push(format!(
            "Only {} of the {generators} generator hosts took part: the cell has too few producers \
             or too low a rate for more.",
            orders.len()
        ));
    }
    if let Some(most @ 2..) = orders.iter().map(readers).max() {
        notes.push(format!(
            "Up to {most} generator hosts wrote to one topic, and each ran the cell's consumers, so \
             the brokers served its records {most} times as often as one host would have asked."
        ));
    }
    notes
}

fn among(whole: &LoadSpec, count: usize) -> Vec<LoadSpec> {
    let (topics, each) = (&whole.topics, whole.workload.producers);
    let mut shares = Vec::new();
    if topics.len() >= count {
        for index in 0..count {
            let dealt = topics.iter().skip(index).step_by(count).cloned();
            shares.push((dealt.collect::<Vec<_>>(), each));
        }
    } else {
        for (index, topic) in (0..).zip(topics) {
            let sharers = part(count as u64, index..index + 1, topics.len() as u64);
            let producers = |turn| part(each.into(), turn..turn + 1, sharers) as u32;
            shares.extend((0..sharers).map(|turn| (vec![topic.clone()], producers(turn))));
        }
    }
    let (all, mut before) = (topics.len() as u64 * u64::from(each), 0);
    let orders = (0..).zip(shares).map(|(index, (topics, producers))| {
        let ranks = before..before + topics.len() as u64 * u64::from(producers);
        before = ranks.end;
        let mut order = LoadSpec {
            topics,
            ..whole.clone()
        };
        let workload = &mut order.workload;
        workload.producers = producers;
        workload.seed = workload.seed.wrapping_add(index);
        if let Rate::Fixed(rate) = &mut workload.rate {
            *rate = part(*rate, ranks.clone(), all);
        }
        if workload.backlog_bytes > 0 {
            workload.backlog_bytes = part(workload.backlog_bytes, ranks, all).max(1);
        }
        order
    });
    orders.collect()
}

/// What falls to some of `all` equal takers. The parts add up to exactly `amount`.
fn part(amount: u64, takers: std::ops::Range<u64>, all: u64) -> u64 {
    let until = |taker: u64| (u128::from(amount) * u128::from(taker) / u128::from(all)) as u64;
    until(takers.end) - until(takers.start)
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use super::*;
    use crate::load::Workload;

    fn whole(topics: usize, producers: u32, rate: u64) -> LoadSpec {
        LoadSpec {
            bootstrap: Vec::new(),
            topics: (0..topics).map(|topic| topic.to_string()).collect(),
            cpus: Vec::new(),
            timeline_step: None,
            workload: Workload {
                producers,
                rate: Rate::Fixed(rate),
                ..Workload::default()
            },
        }
    }

    #[test]
    fn the_shares_add_up_to_the_cells_rate_and_producers() {
        for (topics, producers, generators) in
            (0..125).map(|n| (1 + n % 5, 1 + n as u32 / 5 % 5, 1 + n / 25))
        {
            let orders = divide(&whole(topics, producers, 1001), generators);
            assert_eq!(orders.len(), generators.min(topics * producers as usize));
            let (mut rate, mut by_topic) = (0, BTreeMap::new());
            for LoadSpec {
                topics, workload, ..
            } in &orders
            {
                let Rate::Fixed(share) = workload.rate else {
                    panic!("{workload:?}")
                };
                rate += share;
                for topic in topics {
                    *by_topic.entry(topic).or_insert(0) += workload.producers;
                }
            }
            assert_eq!(rate, 1001);
            assert_eq!(
                Vec::from_iter(by_topic.into_values()),
                vec![producers; topics]
            );
        }
    }

    #[test]
    fn idle_generators_and_extra_reads_are_told() {
        let told = |order: LoadSpec| notes(&divide(&order, 3), 3).join(" ");
        assert_eq!(told(whole(3, 1, 100)), "");
        assert!(told(whole(3, 1, 2)).starts_with("Only 2 of the 3"));
        assert!(told(whole(1, 3, 100)).contains("3 times as often"));
    }
}
