//! Throws damaged input at each parser, from a seed. `fuzz/` drives the same modules with libFuzzer.
//!
//! Each module has `samples`, which are sound inputs, and `check`, which takes any input, panics if
//! the parser breaks a promise, and says whether the input was accepted.

mod batches;
mod broker;
mod peers;
mod recovery;
mod requests;
mod settings;
#[path = "../support/mod.rs"]
mod support;

use std::panic::catch_unwind;

use fastrand::Rng;

const SEED: u64 = 1;

fn hammer(rounds: usize, samples: Vec<Vec<u8>>, check: fn(&[u8]) -> bool) {
    println!("seed {SEED}");
    for sample in &samples {
        assert!(check(sample), "a sound input was refused: {sample:?}");
    }
    let (mut random, mut refused) = (Rng::with_seed(SEED), 0);
    for _ in 0..rounds {
        let mut input = random.choice(&samples).unwrap().clone();
        for _ in 0..random.usize(1..5) {
            mutate(&mut input, &mut random);
        }
        let outcome = catch_unwind(|| check(&input));
        refused += usize::from(!outcome.unwrap_or_else(|_| panic!("the input was {input:?}")));
    }
    assert!(0 < refused && refused < rounds, "{refused} were refused");
}

fn mutate(input: &mut Vec<u8>, random: &mut Rng) {
    let at = random.usize(..=input.len());
    let stretch = at..input.len().min(at + random.usize(1..9));
    match random.u8(..8) {
        0 => input.truncate(at),
        1 => drop(input.drain(stretch)),
        2 => input.insert(at, random.u8(..)),
        3 => input.extend_from_within(stretch),
        4 => input[stretch].fill(random.choice([0, 0x7f, 0x80, 0xff]).unwrap()),
        _ if at < input.len() => input[at] ^= 1 << random.u8(..8),
        _ => input.push(random.u8(..)),
    }
}

#[test]
fn requests() {
    hammer(20_000, requests::samples(), requests::check);
}

#[test]
fn broker() {
    hammer(3_000, broker::samples(), broker::check);
}

#[test]
fn batches() {
    hammer(10_000, batches::samples(), batches::check);
}

#[test]
fn peers() {
    hammer(2_000, peers::samples(), peers::check);
}

#[test]
fn recovery() {
    hammer(1_000, recovery::samples(), recovery::check);
}

#[test]
fn settings() {
    hammer(500, settings::samples(), settings::check);
}
