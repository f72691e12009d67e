//! What the files of a report say.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;

use acklog_loadgen::results::{Acks, Cell, Fault, Fsync, Rate, Run, Setup};
use serde_json::{Value, json};

use crate::invented::{self, LOST, RATE};
use crate::{Stored, acklog, text, unwrapped};

fn cells(stored: &Stored) -> Vec<Value> {
    let results: Value = serde_json::from_str(&stored.read("results.json")).unwrap();
    assert_eq!(results["version"], 1);
    results["cells"].as_array().unwrap().clone()
}

#[test]
fn the_default_matrix_has_every_file_and_refusals_have_no_latency() {
    let stored = Stored::new("matrix", &invented::run(invented::matrix(), 2, 0.1, 1));
    let printed = stored.report();
    assert!(
        printed.contains("refused: NOT_ENOUGH_REPLICAS"),
        "{printed}"
    );
    let findings = unwrapped(&printed);
    assert!(
        findings.contains("under two-followers-down, min ISR 2 and 3 refused writes and 1 did not")
    );
    assert!(
        findings.contains("acks=all against acks=1: 1.5")
            || findings.contains("acks=all against acks=1: 1.6"),
        "{printed}"
    );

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
        .split_once("**fsync always (latency at 700 records/s)**")
        .expect(&markdown);
    let row = below.lines().nth(1).unwrap();
    assert!(row.contains("on disk") && !row.contains("| – |"), "{row}");
}

#[test]
fn findings_name_each_unsafe_setting_and_its_safe_twin() {
    let stored = Stored::new("twins", &invented::run(invented::faults(), 1, 0.1, 1));
    let findings = unwrapped(&stored.report());
    for finding in [
        "acks=1 lost 1,234 records; acks=all, none",
        "Under power-cut-all, fsync never lost 1,234 records; fsync always, none",
        "min ISR 1 lost 1,234 records; min ISR 2, none",
        "unclean election lost 1,234 records; clean election, none",
        "retries without idempotence duplicated 77 records; with it, none",
        "Every loss is one that the settings allow",
    ] {
        assert!(findings.contains(finding), "{finding} is not in {findings}");
    }
    let lucky = &cells(&stored)[0];
    assert_eq!(
        [&lucky["fault"], &lucky["acks"], &lucky["loss"]],
        ["kill-leader", "1", "not-observed"]
    );
}

#[test]
fn the_headline_names_a_setting_that_only_one_fault_has() {
    let mut setups = invented::faults()[..4].to_vec();
    setups[2..]
        .iter_mut()
        .for_each(|setup| setup.replication_factor = 2);
    let stored = Stored::new("apart", &invented::run(setups, 1, 0.1, 1));
    stored.report();
    let chart = stored.read("charts/headline.svg");
    assert!(chart.contains(">kill-leader<") && chart.contains(">kill-follower (RF 2)<"));
}

#[test]
fn the_headline_names_the_target_of_a_fault_that_only_one_met() {
    let mut setups = invented::faults()[..4].to_vec();
    setups[..2]
        .iter_mut()
        .for_each(|setup| setup.target = "kafka".into());
    let stored = Stored::new("targets", &invented::run(setups, 1, 0.1, 1));
    stored.report();
    let chart = stored.read("charts/headline.svg");
    assert!(chart.contains(">kill-leader (kafka)<") && chart.contains(">kill-follower (acklog)<"));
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
    assert!(!unwrapped(&printed).contains("Every loss is one that the settings allow"));
}

#[test]
fn harm_in_spite_of_a_setting_is_not_blamed_on_its_twin() {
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
            && findings.contains("9 records lost although")
            && !findings.contains(", none."),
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
        printed.contains("valid, but 1 attempt failed")
            && printed.contains("- 1 attempt failed. See cell 2. The first: broker 2 exited"),
        "{printed}"
    );
    assert!(stored.read("report.html").contains("1 attempt failed."));
}

#[test]
fn a_disturbed_run_is_not_called_healthy() {
    let setup = invented::setup(Acks::One, Fsync::Never, Rate::Fixed(RATE), Fault::None);
    let mut run = invented::run(vec![setup], 1, 0.1, 1);
    for (lost, loss, words) in [
        (0, "not-observed", "0 under an unknown fault"),
        (LOST, "allowed", "1,234 under an unknown fault"),
    ] {
        let load = &mut run.cells[0].repeats[0].load;
        (load.disturbed, load.audit.lost) = (true, lost);
        let stored = Stored::new("disturbed", &run);
        assert!(unwrapped(&stored.report()).contains("with no fault planned"));
        assert_eq!(cells(&stored)[0]["loss"], loss);
        let page = stored.read("report.html");
        assert!(page.contains(words) && !page.contains("while healthy"));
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
    let markdown = stored.read("report.md");
    let row = markdown
        .lines()
        .find(|line| line.starts_with("| kill-leader"));
    assert!(
        row.is_some_and(|row| row.contains("nothing acknowledged")),
        "{markdown}"
    );
}

#[test]
fn hostile_text_stays_text_in_markdown_csv_and_the_terminal() {
    let stored = Stored::new("escaped", &invented::hostile());
    assert!(!stored.report().contains('\u{1b}'));
    let markdown = stored.read("report.md");
    for line in markdown.lines().filter(|line| !line.starts_with("$ ")) {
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
    let setups = vec![invented::faults().remove(0), invented::sweep().remove(20)];
    let stored = Stored::new("schema", &invented::run(setups, 1, 0.1, 1));
    stored.report();
    let mut found = BTreeSet::new();
    names(
        &serde_json::from_str(&stored.read("results.json")).unwrap(),
        &mut found,
    );
    assert!(
        found.contains("held") && found.contains("at_ms"),
        "{found:?}"
    );

    let manual = include_str!("../../docs/results.md");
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
            .names("charts", ".svg")
            .contains(&"timeline-isolate-leader.svg".into())
    );
}

#[test]
fn a_folder_without_a_run_is_named() {
    let output = acklog("report", &[Path::new("no-such-run")]);
    assert!(!output.status.success());
    assert!(text(&output.stderr).contains("no-such-run holds no run"));
}
