//! What the files of a report say.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;

use acklog_loadgen::results::{Acks, Cell, Fault, Fsync, Rate, Run, Setup, Transactions};
use serde_json::{Value, json};

use crate::invented::{self, LOST, RATE};
use crate::{Stored, acklog, text, unwrapped};

fn cells(stored: &Stored) -> Vec<Value> {
    let results: Value = serde_json::from_str(&stored.read("results.json")).unwrap();
    assert_eq!(results["version"], 1);
    results["cells"].as_array().unwrap().clone()
}

/// The cells of the Markdown table row that starts with `name`.
fn row<'a>(markdown: &'a str, name: &str) -> Vec<&'a str> {
    let line = markdown
        .lines()
        .find(|line| line.starts_with(&format!("| {name}")));
    line.expect(markdown)
        .trim_matches(['|', ' '])
        .split(" | ")
        .collect()
}

#[test]
fn the_default_run_is_one_table_of_cost_loss_and_availability() {
    let mut run = invented::run(invented::table(), 6, 0.1, 1);
    let stored = Stored::new("table", &run);
    let printed = stored.report();
    assert!(
        printed
            .lines()
            .all(|line| line.starts_with("Report") || line.chars().count() <= 100)
    );
    assert_eq!(printed.matches("Setting ").count(), 1, "{printed}");
    let findings = unwrapped(&printed);
    for finding in [
        "acks=all against acks=1: 1.",
        "min ISR 3 against min ISR 1: no clear difference in p99",
        "refused with NOT_ENOUGH_REPLICAS",
        "the cluster's share",
    ] {
        assert!(findings.contains(finding), "{finding} is not in {printed}");
    }

    let markdown = stored.read("report.md");
    let titles = row(&markdown, "Setting");
    assert_eq!(titles[4], "Records lost: leader cut off");
    assert_eq!(titles[8], "Writes go on: two brokers down");
    let lost = "**7,404** (1.23 s)";
    for (name, expected) in [
        ("acks=1", [lost, lost, lost, "yes", "yes"]),
        ("acks=all, min ISR 1", ["0", lost, lost, "yes", "yes"]),
        ("acks=all, min ISR 3", ["0", "0", lost, "no", "no"]),
        ("acks=all, min ISR 2, fsync", ["0", "0", "0", "yes", "no"]),
    ] {
        let row = row(&markdown, name);
        assert_eq!(row[4..], expected, "{name}");
        assert!(
            row[1..4].iter().all(|figure| figure.contains('–')),
            "{row:?}"
        );
    }
    assert!(
        stored
            .read("charts/headline.svg")
            .contains("Cost against loss")
    );

    for cell in &mut run.cells[24..30] {
        (cell.repeats, cell.skipped) = (Vec::new(), Some("power cuts need root".into()));
    }
    let printed = unwrapped(&Stored::new("rootless", &run).report());
    assert!(
        printed.contains("Skipped: power cuts need root."),
        "{printed}"
    );
}

#[test]
fn a_matrix_has_every_file_and_refusals_have_no_latency() {
    let stored = Stored::new("matrix", &invented::run(invented::matrix(), 2, 0.1, 1));
    stored.report();
    let cells = cells(&stored);
    assert_eq!(
        (cells.len(), stored.read("results.csv").lines().count()),
        (42, 43)
    );
    for cell in &cells {
        let refused = cell["verdict"] == "refused";
        assert_eq!(
            cell["ack_latency_us"].is_null(),
            refused || cell["acks"] == "0"
        );
        assert_eq!(cell["end_to_end_latency_us"].is_null(), refused);
        for file in cell["hlog_files"].as_array().unwrap() {
            assert_eq!(
                stored
                    .read(file.as_str().unwrap())
                    .matches(",HISTF")
                    .count(),
                2
            );
        }
    }
    assert_eq!(stored.names("", ".hlog").len(), 2 * 39 - 12);
    let (markdown, charts) = (stored.read("report.md"), stored.names("charts", ".svg"));
    assert!(charts.contains(&"headline.svg".into()));
    assert!(
        charts
            .iter()
            .all(|chart| markdown.contains(&format!("(charts/{chart})")))
    );
}

#[test]
fn a_setting_with_a_rate_of_its_own_has_its_latency_in_the_answer() {
    let setups = [(Fsync::Never, RATE), (Fsync::Always, 700)]
        .map(|(fsync, rate)| invented::setup(Acks::All, fsync, Rate::Fixed(rate), Fault::None));
    let stored = Stored::new("own-rate", &invented::run(setups.into(), 2, 0.1, 1));
    stored.report();
    let markdown = stored.read("report.md");
    let (_, below) = markdown
        .split_once("| **700 records/s** |")
        .expect(&markdown);
    let row = below.lines().nth(1).unwrap();
    assert!(row.contains("on disk") && !row.contains("| – |"), "{row}");
}

#[test]
fn a_fault_under_other_conditions_has_a_row_of_its_own() {
    let mut setups = invented::table()[1..2].to_vec();
    for broker_delay_us in [1000, 0] {
        let setup = invented::table().remove(13);
        setups.push(Setup {
            broker_delay_us,
            ..setup
        });
    }
    let mut run = invented::run(setups, 1, 0.1, 1);
    run.cells[1].repeats[0].load.audit.lost = 0;
    let stored = Stored::new("apart", &run);
    stored.report();
    let markdown = stored.read("report.md");
    assert!(row(&markdown, "acks=1")[4].contains("1,234"), "{markdown}");
    let (_, below) = markdown
        .split_once("Faults at 1,000 records/s, 1 ms between brokers")
        .expect(&markdown);
    assert_eq!(row(below, "acks=1")[4], r"0\*");
}

#[test]
fn a_published_run_is_small_and_rebuilds_to_the_same_figures() {
    let stored = Stored::new(
        "whole",
        &invented::run(invented::table()[..18].into(), 2, 0.1, 1),
    );
    fs::write(stored.dir.join("plan.toml"), "repeats = 2").unwrap();
    stored.report();
    let kept = Stored::new("published", &Run::default());
    let publish = || acklog("report", &[&stored.dir, Path::new("--publish"), &kept.dir]);
    assert!(text(&publish().stderr).contains("already holds a run"));
    fs::remove_file(kept.dir.join("raw.jsonl")).unwrap();
    assert!(publish().status.success());
    assert_eq!(
        kept.names("", ""),
        ["charts", "plan.toml", "raw.jsonl.zst", "report.md"]
    );
    assert_eq!(kept.read("report.md"), stored.read("report.md"));
    kept.report();
    assert_eq!(kept.read("results.json"), stored.read("results.json"));
}

#[test]
fn figures_under_a_quota_say_so() {
    for cells in [1, 2] {
        let mut run = invented::run(invented::table()[..cells].into(), 1, 0.1, 1);
        run.cells[0].repeats[0].load.throttled_ms = 1500.0;
        let printed = unwrapped(&Stored::new("throttled", &run).report());
        assert!(
            printed.contains("for 1.50 s") && printed.contains("of a quota"),
            "{printed}"
        );
    }
}

#[test]
fn nothing_is_claimed_of_an_ack_on_a_cluster_that_does_not_say() {
    let mut setup = invented::table().remove(3);
    setup.target = "external".into();
    let printed =
        unwrapped(&Stored::new("foreign", &invented::run(vec![setup], 1, 0.1, 1)).report());
    assert!(
        printed.contains("min ISR unknown, fsync unknown"),
        "{printed}"
    );
    assert!(printed.contains("an ack is unknown"), "{printed}");
}

#[test]
fn a_broken_guarantee_is_the_first_finding() {
    let mut run = invented::run(invented::faults(), 1, 0.1, 1);
    let is_safe =
        |cell: &&mut Cell| cell.setup.acks == Acks::All && cell.setup.fault == Fault::IsolateLeader;
    run.cells.iter_mut().find(is_safe).unwrap().repeats[0]
        .load
        .audit
        .lost = LOST;
    let printed = Stored::new("broken", &run).report();
    let first = printed.lines().find(|line| line.starts_with("- ")).unwrap();
    assert!(
        first.starts_with("- 1,234 records lost although the settings guarantee them."),
        "{first}"
    );
}

#[test]
fn harm_in_spite_of_a_setting_is_an_alarm() {
    let plain = invented::setup(
        Acks::All,
        Fsync::Never,
        Rate::Fixed(RATE),
        Fault::KillFollower,
    );
    let idempotent = Setup {
        idempotence: true,
        ..plain.clone()
    };
    let synced = Setup {
        fsync: Fsync::Always,
        ..plain.clone()
    };
    let mut run = invented::run(vec![plain, idempotent, synced], 1, 0.1, 1);
    run.cells[1].repeats[0].load.audit.duplicated = 7;
    run.cells[2].repeats[0].load.audit.lost = 9;
    let findings = unwrapped(&Stored::new("reversed", &run).report());
    assert!(
        findings.contains("7 records duplicated or reordered in spite of idempotence")
            && findings.contains("9 records lost although"),
        "{findings}"
    );
}

#[test]
fn a_crash_is_an_alarm_even_if_another_repeat_succeeded() {
    let mut run = invented::run(invented::faults()[..2].into(), 1, 0.1, 1);
    run.cells[1].failures.push("broker 2 exited".into());
    let stored = Stored::new("crashed", &run);
    let printed = stored.report();
    assert!(
        printed.contains("- 1 attempt failed. See cell 2. The first: broker 2 exited"),
        "{printed}"
    );
    assert!(stored.read("report.html").contains("1 attempt failed."));
}

#[test]
fn a_disturbed_run_is_not_called_healthy() {
    for (acks, lost, loss) in [
        (Acks::One, 0, "not-observed"),
        (Acks::One, LOST, "allowed"),
        (Acks::All, LOST, "unexplained"),
    ] {
        let setup = invented::setup(acks, Fsync::Never, Rate::Fixed(RATE), Fault::None);
        let mut run = invented::run(vec![setup], 1, 0.1, 1);
        let load = &mut run.cells[0].repeats[0].load;
        (load.disturbed, load.audit.lost) = (true, lost);
        let stored = Stored::new("disturbed", &run);
        assert!(unwrapped(&stored.report()).contains("with no fault planned"));
        assert_eq!(cells(&stored)[0]["loss"], loss);
        let page = stored.read("report.html");
        assert!(page.contains("a fault that was not planned"));
        assert_eq!(
            page.contains("no planned fault explains"),
            acks == Acks::All
        );
    }
}

#[test]
fn a_cell_that_acknowledged_nothing_has_no_guaranteed_zero() {
    let setup = invented::setup(
        Acks::All,
        Fsync::Never,
        Rate::Fixed(RATE),
        Fault::KillLeader,
    );
    let mut run = invented::run(vec![setup], 1, 0.1, 1);
    run.cells[0].repeats[0] = Default::default();
    let stored = Stored::new("silent", &run);
    stored.report();
    assert_eq!(row(&stored.read("report.md"), "acks=all")[1], "no acks");
}

#[test]
fn hostile_text_stays_text_in_markdown_csv_and_the_terminal() {
    let stored = Stored::new("escaped", &invented::hostile());
    assert!(!stored.report().contains('\u{1b}'));
    let markdown = stored.read("report.md");
    let is_ours = |line: &str| {
        ["$ ", "<details>", "</details>"]
            .iter()
            .any(|s| line.starts_with(s))
    };
    for line in markdown.lines().filter(|line| !is_ours(line)) {
        let unescaped = line.replace("\\<", "").replace("\\[", "");
        assert!(
            !unescaped.contains('<') && !unescaped.contains("[a]"),
            "{line}"
        );
    }
    let csv = stored.read("results.csv");
    assert!(
        csv.contains(",\"'=cmd=</title>") && csv.lines().count() == 8,
        "{csv}"
    );
}

#[test]
fn runs_without_figures_still_have_a_report() {
    let mut run = Run::default();
    Stored::new("empty", &run).report();
    run.cells = vec![Cell::new(Setup::default()); 4];
    run.cells[0].skipped = Some("needs root".into());
    run.cells[1]
        .failures
        .push("cannot open /home/ann/data".into());
    run.cells[2].repeats.push(Default::default());
    let stored = Stored::new("unfinished", &run);
    assert!(unwrapped(&stored.report()).contains("Failed: cell 2 (cannot open <path>)"));
    let verdicts: Value = cells(&stored)
        .iter()
        .map(|cell| cell["verdict"].clone())
        .collect();
    assert_eq!(
        verdicts,
        json!(["skipped", "failed", "overloaded", "not-run"])
    );
    assert!(!stored.read("report.html").contains("NaN"));
}

#[test]
fn a_new_report_removes_its_own_stale_files_and_no_others() {
    let stored = Stored::new(
        "rebuilt",
        &invented::run(invented::matrix()[..1].into(), 1, 0.1, 1),
    );
    stored.report();
    let page = stored.read("report.html");
    fs::copy(
        stored.dir.join("charts/headline.svg"),
        stored.dir.join("charts/stale.svg"),
    )
    .unwrap();
    fs::write(stored.dir.join("charts/mine.svg"), "<svg/>").unwrap();
    stored.report();
    let charts = stored.names("charts", ".svg");
    assert!(charts.contains(&"mine.svg".into()) && !charts.contains(&"stale.svg".into()));
    assert_eq!(stored.read("report.html"), page);
}

#[test]
fn every_field_of_the_json_is_documented_and_every_csv_column_is_one() {
    fn names(value: &Value, found: &mut BTreeSet<String>) {
        value
            .as_array()
            .into_iter()
            .flatten()
            .for_each(|item| names(item, found));
        for (name, field) in value.as_object().into_iter().flatten() {
            found.insert(name.clone());
            if name != "errors" {
                names(field, found);
            }
        }
    }
    let setups = [&invented::faults()[..1], &invented::sweep()[20..22]].concat();
    let mut run = invented::run(setups, 1, 0.1, 1);
    let repeat = &mut run.cells[1].repeats[0];
    repeat.zone_bytes = Some(Default::default());
    repeat.load.transactions = Some(Transactions {
        commit: repeat.load.ack.clone(),
        ..Transactions::default()
    });
    let stored = Stored::new("schema", &run);
    stored.report();
    let mut found = BTreeSet::new();
    names(
        &serde_json::from_str(&stored.read("results.json")).unwrap(),
        &mut found,
    );
    assert!(
        found.contains("held") && found.contains("clear") && found.contains("at_ms"),
        "{found:?}"
    );

    let manual = include_str!("../../docs/measure/results.md");
    for name in &found {
        assert!(
            manual.contains(&format!("`{name}`")),
            "{name} is not documented"
        );
    }
    for name in stored
        .read("results.csv")
        .lines()
        .next()
        .unwrap()
        .split([',', '.'])
    {
        assert!(found.contains(name), "{name} is in no cell");
    }
}

/// The fixture is a real run. It must never be regenerated: published runs have this format.
#[test]
fn a_run_of_format_version_1_opens() {
    let stored = Stored::new("version-1", &Run::default());
    fs::write(
        stored.dir.join("raw.jsonl"),
        include_str!("version-1/raw.jsonl"),
    )
    .unwrap();
    stored.report();
    let cells = cells(&stored);
    let figures =
        |path: &str| Value::from_iter(cells.iter().map(|cell| cell.pointer(path).cloned()));
    assert_eq!(
        figures("/fault"),
        json!(["none", "two-followers-down", "isolate-leader"])
    );
    assert_eq!(figures("/audit/lost"), json!([0, 0, 288]));
    assert_eq!(figures("/audit/refused"), json!([0, 2000, 0]));
    assert_eq!(
        figures("/ack_latency_us/p99"),
        json!([17432.575, null, 2332033.023])
    );
    assert_eq!(figures("/stages/requests"), json!([606, 145, null]));
    assert_eq!(
        figures("/events/0/1/text"),
        json!([null, "ISR 1", "kill broker 1"])
    );
    assert!(
        stored
            .read("report.html")
            .contains("Leader cut off, over time")
    );
}

#[test]
fn a_folder_without_a_run_is_named() {
    let output = acklog("report", &[Path::new("no-such-run")]);
    assert!(!output.status.success());
    assert!(text(&output.stderr).contains("no-such-run holds no run"));
}
