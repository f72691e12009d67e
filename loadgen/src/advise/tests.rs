use std::time::Duration;

use super::*;
use crate::results::{Acks, Cell, Fault, Fsync, Measurement, Run};

fn question(survive: &str, p99_ms: u64) -> Question {
    Question {
        survive: survive.split(',').map(|h| h.parse().unwrap()).collect(),
        p99: Some(Duration::from_millis(p99_ms)),
        current: Some("acks=all,min-isr=1".parse().unwrap()),
        ..Question::default()
    }
}

/// A run in which an ack takes 1 ms at acks=1, 3 ms at acks=all and 9 ms with fsync, and no setting
/// happens to lose anything, unless `change` says otherwise.
fn run(question: &Question, change: impl Fn(&mut Cell)) -> Run {
    let setups = question.plan(false).unwrap().expand().unwrap().setups();
    let cells = setups.into_iter().map(|setup| {
        let ms = match (setup.acks, setup.fsync) {
            (Acks::All, Fsync::Always) => 9,
            (Acks::All, _) => 3,
            _ => 1,
        };
        let mut load = Measurement {
            seconds: 1.0,
            offered: 5000,
            acked: 5000,
            delivered: 5000,
            outage_ms: 2500.0,
            ..Measurement::default()
        };
        (load.audit.sent, load.audit.acked, load.audit.read) = (5000, 5000, 5000);
        load.ack.record_ns(ms * 1_000_000, 5000);
        let mut cell = Cell::new(setup);
        cell.repeats = vec![load.into(); 8];
        change(&mut cell);
        cell
    });
    Run {
        cells: cells.collect(),
        ..Run::default()
    }
}

fn advice(survive: &str, p99_ms: u64, change: impl Fn(&mut Cell)) -> String {
    let question = question(survive, p99_ms);
    Advice::of(&question, &run(&question, change)).to_string()
}

#[track_caller]
fn assert_says(text: &str, parts: &[&str]) {
    for part in parts {
        assert!(text.contains(part), "no {part:?} in:\n{text}");
    }
}

#[test]
fn the_rules_decide_where_luck_lost_nothing() {
    assert_says(
        &advice("power-loss,disk-loss", 20, |_| {}),
        &[
            "Recommended: acks=all, min ISR 2, fsync never",
            "not guaranteed (current)",
            "no clear difference",
            "can be lost if all nodes lose power",
            "writes pause for about 2.50 s",
            "\nmin.insync.replicas=2\n",
            "\nacks=all\nenable.idempotence=true\n",
        ],
    );
    let synced = [
        "Recommended: acks=all, min ISR 2, fsync always",
        "\nflush.messages=1\n",
        "3.00×",
    ];
    assert_says(&advice("total-power-loss", 20, |_| {}), &synced);
}

#[test]
fn the_min_isr_commit_rule_is_advised_where_it_is_clearly_quicker_and_never_for_kafka() {
    let quicker = |cell: &mut Cell| {
        if cell.setup.extra.contains_key("commit.rule") {
            for repeat in &mut cell.repeats {
                repeat.load.ack = Default::default();
                repeat.load.ack.record_ns(2_000_000, 5000);
            }
        }
    };
    let rule = "\ncommit.rule=min-isr\n";
    assert_says(
        &advice("disk-loss", 20, quicker),
        &["fsync never, commit at min-isr\n", rule],
    );
    assert!(!advice("disk-loss", 20, |_| {}).contains(rule));

    let mut question = question("disk-loss", 20);
    question.workload.set("target", "kafka");
    let text = Advice::of(&question, &run(&question, quicker)).to_string();
    assert!(
        text.starts_with("Recommended") && !text.contains("min-isr"),
        "{text}"
    );
}

#[test]
fn one_stall_does_not_rule_a_setting_out() {
    let stall = |cell: &mut Cell| cell.repeats[0].load.ack.record_ns(300_000_000, 1000);
    assert_says(
        &advice("power-loss,disk-loss", 20, stall),
        &[
            "Recommended: acks=all, min ISR 2, fsync never. Its p99 was over the limit",
            "A longer --duration settles that",
        ],
    );
}

#[test]
fn when_nothing_fits_it_says_what_must_give() {
    assert_says(
        &advice("crash,total-power-loss", 5, |_| {}),
        &[
            "No setting meets",
            "The p99: acks=all, min ISR 2, fsync always is safe enough",
            "min ISR 2, fsync never has a p99 of 3",
            "can lose records under total-power-loss.",
        ],
    );
    let behind = |cell: &mut Cell| cell.repeats.iter_mut().for_each(|r| r.load.acked = 100);
    assert_says(&advice("crash", 20, behind), &["The rate, or the hardware"]);
}

#[test]
fn short_slices_that_miss_their_rate_do_not_favour_a_slower_setting() {
    let short = |cell: &mut Cell| {
        if cell.setup.fsync == Fsync::Never {
            cell.repeats.iter_mut().for_each(|r| r.load.acked = 4500);
        }
    };
    let expected = "Recommended: acks=all, min ISR 2, fsync never";
    assert_says(&advice("disk-loss", 20, short), &[expected]);
}

#[test]
fn a_guarantee_is_not_enough_against_a_loss_a_refusal_or_a_failed_fault() {
    let changes: [fn(&mut Cell); 3] = [
        |cell| cell.repeats[0].load.audit.lost = 1,
        |cell| cell.repeats.iter_mut().for_each(|r| r.load.audit.acked = 0),
        |cell| cell.repeats.retain(|_| cell.setup.fault.is_steady()),
    ];
    for change in changes {
        let text = advice("disk-loss", 20, change);
        assert_says(&text, &["No setting meets", "Trust in this broker"]);
    }
}

#[test]
fn a_fault_that_this_machine_cannot_do_is_said_to_be_untried() {
    let without_root = |cell: &mut Cell| {
        if ![Fault::None, Fault::OneFollowerDown].contains(&cell.setup.fault) {
            (cell.repeats, cell.skipped) = (Vec::new(), Some("it needs root".into()));
        }
    };
    let parts = [
        "Recommended: acks=all, min ISR 2",
        "power-loss was not tried",
    ];
    assert_says(&advice("power-loss", 20, without_root), &parts);
}

#[test]
fn mistakes_in_the_current_setting_are_named() {
    for (text, expected) in [
        ("all", "write it as acks=all,min-isr=1"),
        ("acks=2", "use 0, 1 or all"),
        ("min-isr=4", "must be 1, 2 or 3"),
        ("min-isr=1,min_isr=2", "given twice"),
        ("isr=1", "\"isr\" is not a setting"),
    ] {
        assert_says(&text.parse::<Setting>().unwrap_err(), &[expected]);
    }
}
