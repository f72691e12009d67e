use std::time::Duration;

use super::*;
use crate::results::{Acks, Fault, Rate, Setup};

fn expand(toml: &str) -> Result<Expansion, PlanError> {
    toml.parse::<Plan>()?.expand()
}

fn standard(flags: &[(&str, &str)], quick: bool) -> Result<Vec<Setup>, PlanError> {
    let mut matrix = Matrix::default();
    for (key, values) in flags {
        matrix.vary(key, values.split(','));
    }
    Ok(Plan::standard(&matrix, quick).expand()?.setups())
}

#[test]
fn the_default_plan_has_six_settings_under_two_rates_and_five_faults() {
    let cells = standard(&[("rate", "300"), ("duration", "1m")], false).unwrap();
    let (healthy, faulty) = cells.split_at(6 * 2);
    let rates = healthy
        .iter()
        .map(|cell| (cell.rate, cell.workload.duration_ms));
    assert!(rates.eq([(Rate::Fixed(300), 60_000), (Rate::Max, 60_000)].repeat(6)));
    assert_eq!(faulty.len(), 6 * 5);
    assert!(faulty.iter().all(|cell| cell.workload.duration_ms <= 2000));
    assert_eq!(standard(&[("target", "external")], true).unwrap().len(), 12);
}

#[test]
fn the_full_matrix_crosses_acks_min_isr_fsync_and_rate_and_adds_followers_down() {
    let cells = Plan::full_matrix(&Matrix::default(), false).expand();
    let cells = cells.unwrap().setups();
    let (healthy, down): (Vec<_>, Vec<_>) = cells.iter().partition(|cell| cell.fault.is_none());
    assert_eq!((healthy.len(), down.len()), (3 * 3 * 2 * 2, 2 * 3));
    assert!(
        down.iter()
            .all(|cell| cell.acks == Acks::All && cell.rate != Rate::Max)
    );
}

#[test]
fn a_fault_runs_once_and_leaves_the_healthy_cells_their_repeats() {
    let mut flags = Matrix::default();
    flags.vary("fault", ["none", "kill-leader"]);
    for cell in Plan::standard(&flags, false).expand().unwrap().cells {
        assert_eq!(cell.repeats, if cell.fault.is_none() { 3 } else { 1 });
    }
}

#[test]
fn flags_narrow_the_standard_plan() {
    let one = [
        ("acks", "1"),
        ("min_isr", "2"),
        ("fsync", "never"),
        ("rate", "max"),
        ("duration", "3s"),
    ];
    let cells = standard(&one, true).unwrap();
    assert_eq!(cells.len(), 1);
    assert_eq!(cells[0].workload.duration_ms, 3000);

    let lone = standard(&[("replication_factor", "1")], false).unwrap();
    assert!(
        lone.iter().all(
            |cell| cell.min_isr == 1 && [Fault::None, Fault::PowerCutAll].contains(&cell.fault)
        )
    );
    assert_eq!(lone.len(), 4 * 3);

    let faults = standard(
        &[
            ("fault", "none,drop-acks"),
            ("min_isr", "2"),
            ("fsync", "never"),
        ],
        false,
    );
    let dropping: Vec<_> = faults
        .unwrap()
        .into_iter()
        .filter(|cell| cell.fault != Fault::None)
        .collect();
    assert_eq!(
        dropping.iter().map(|cell| cell.acks).collect::<Vec<_>>(),
        [Acks::One, Acks::All]
    );

    let error = standard(
        &[("fault", "none,kill-follower"), ("replication_factor", "1")],
        false,
    );
    assert!(
        error
            .unwrap_err()
            .0
            .contains("kill-follower needs replication factor 2")
    );
}

#[test]
fn blocks_replace_common_keys_and_equal_cells_run_once() {
    let plan = "acks = [1, 'all']\nrecord-size = '2KiB'\ntopic.segment.bytes = 1048576
        [[cells]]\ndelay = [0, '1ms']
        [[cells]]\nacks = -1\nrate = ['5k', '1M']";
    let cells = expand(plan).unwrap().cells;
    let seen: Vec<_> = cells
        .iter()
        .map(|c| (c.workload.acks, c.delay, c.workload.rate))
        .collect();
    let (none, one, usual) = (Duration::ZERO, Duration::from_millis(1), Rate::Fixed(5000));
    let expected = [
        (Acks::One, none, usual),
        (Acks::All, none, usual),
        (Acks::One, one, usual),
        (Acks::All, one, usual),
        (Acks::All, none, Rate::Fixed(1_000_000)),
    ];
    assert_eq!(seen, expected);
    assert_eq!(cells[4].workload.record_bytes, 2048);
    assert_eq!(cells[4].setup().extra["segment.bytes"], "1048576");
}

#[test]
fn impossible_corners_of_a_cross_product_are_left_out_by_name() {
    let expansion = expand("acks = [1, 'all']\nidempotence = [false, true]").unwrap();
    assert_eq!(expansion.cells.len(), 3);
    assert_eq!(
        expansion.left_out["idempotence needs acks=all, not acks=1"],
        1
    );
}

#[test]
fn broker_settings_are_layered_by_target_and_profile() {
    let plan: Plan = "target = ['acklog', 'kafka']\nprofile = ['default', 'tuned']
        [broker.all]\nreplica.lag.time.max.ms = 1\n'num.io.threads' = 1
        [broker.kafka]\nreplica.lag.time.max.ms = 2
        [profiles.tuned.kafka]\nnum.io.threads = 3"
        .parse()
        .unwrap();
    let cells = plan.expand().unwrap().cells;
    let values = |cell| {
        CellPlan::broker_settings(cell, &plan)
            .into_values()
            .collect::<Vec<_>>()
            .join(" ")
    };
    assert_eq!(
        cells.iter().map(values).collect::<Vec<_>>(),
        ["1 1", "1 2", "3 2"]
    );
}

#[test]
fn every_mistake_is_named() {
    for (plan, expected) in [
        ("", "the plan is empty"),
        ("akcs = 1", "unknown key `akcs`; did you mean `acks`?"),
        ("repeat = 1", "did you mean `repeats`?"),
        ("[[cell]]\nacks = 1", "did you mean `cells`?"),
        ("[cells]\nacks = 1", "double brackets"),
        ("min.insync.replicas = 2", "use the key `min_isr`"),
        ("topic.flush.ms = 2", "use the key `fsync`"),
        ("min_isr = 1\nmin-isr = 2", "`min_isr` is given twice"),
        (
            "[[cells]]\n[[cells]]\nacks = 2",
            "in [[cells]] number 2: acks: \"2\" is not a valid acks",
        ),
        ("[[cells]]\nseed = 2", "`seed` is for the whole plan"),
        ("commit_rule = 'min-isr'\nmin_isr = 1", "needs min ISR 2"),
        ("commit_rule = 'min-isr'\ntarget = 'kafka'", "Kafka has no"),
        ("zones = 2", "use 3 or more"),
        ("zone_rtt = '1ms'", "zone_rtt needs 3 zones"),
        ("fault = 'kill:leader-zone'", "needs zones"),
        (
            "[broker]\nnum.io.threads = 2",
            "settings go under [broker.all]",
        ),
        ("[broker.all]\nacks = 1", "move it above the first table"),
        (
            "[broker.all]\nmin.insync.replicas = 1",
            "use the key `min_isr`",
        ),
        ("duration = 10", "write it with a unit"),
        ("record_size = '1k'", "\"1k\" is not a size"),
        ("rate = []", "rate: the list is empty"),
        ("partitions = 0", "partitions: it must be at least 1"),
        ("profile = 'tuned'", "no table [profiles.tuned]"),
        ("version = 2", "plans of version 1, not 2"),
        (
            "acks = 1\nidempotence = true",
            "impossible combination: idempotence needs acks=all",
        ),
        (
            "replication_factor = [3, 5]",
            "replication factor 5 needs 5 brokers",
        ),
        (
            "min_isr = [2, 4]",
            "min ISR 4 is more than replication factor 3",
        ),
        (
            "fault = 'kill-leader'\nrate = 'p99=1ms'",
            "a rate search needs a healthy cluster",
        ),
        (
            "fault = 'kill-leader'\ntarget = 'external'",
            "a cluster that the lab starts itself",
        ),
    ] {
        let error = expand(plan).map(|expansion| expansion.cells).unwrap_err().0;
        assert!(error.contains(expected), "{plan:?} gave: {error}");
    }
}

#[test]
fn sizes_take_decimal_and_binary_units() {
    for (text, bytes) in [
        ("100", 100),
        ("16KiB", 16384),
        ("1 kB", 1000),
        ("1.5GiB", 3 << 29),
    ] {
        assert_eq!(parse_size(text), Ok(bytes));
    }
    for text in ["", "-1", "1.5", "1,024", "KiB", "99999999999TiB"] {
        assert!(parse_size(text).is_err(), "{text}");
    }
}

fn assignments(toml: &str, with_cluster: bool) -> Vec<String> {
    let plan: Plan = toml.parse().unwrap();
    plan.expand().unwrap();
    let assignments = plan.assignments(with_cluster).into_iter();
    assignments
        .map(|assignment| format!("{}: {}", assignment.number, assignment.describe()))
        .collect()
}

#[test]
fn brokers_are_dealt_in_turn_and_idle_hosts_are_left_alone() {
    assert_eq!(
        assignments("hosts = ['a', 'ann@b']", true),
        ["1: broker 1, broker 3, the controller", "2: broker 2"]
    );
    assert_eq!(assignments("hosts = ['a', 'b', 'c', '::1']", true).len(), 4);
    let mixed = "brokers = 1\nhosts = ['a', 'ssh://b:22',
            { ssh = 'ssh://ann@[::1]:22', roles = ['controller', 'generator'] }]";
    assert_eq!(
        assignments(mixed, true),
        ["1: broker 1", "3: the controller, a load generator"]
    );
    assert_eq!(assignments(mixed, false), ["3: a load generator"]);
}

#[test]
fn mistakes_are_named_and_no_word_can_become_an_option_or_a_command() {
    for (host, expected) in [
        ("'-oBatchMode=no'", "is no destination"),
        ("'ann@-v'", "is no destination"),
        ("'ssh://-v:22'", "is no destination"),
        ("'a b'", "is no destination"),
        ("'$(true)@a'", "is no destination"),
        ("''", "is no destination"),
        ("'a:2222'", "ssh://HOST:PORT"),
        ("{ ssh = 'a', acklog = '-c' }", "starts with a dash"),
        ("{ ssh = 'a', dir = \"x\\ny\" }", "control character"),
        ("{ ssh = 'a', address = 'a:1' }", "without a port"),
        ("{ ssh = 'a', role = 'broker' }", "did you mean `roles`?"),
        ("{ ssh = 'a', roles = 'client' }", "is not a role"),
        ("{ ssh = 'a', roles = [] }", "the list is empty"),
        ("{ ssh = 'a', acks = 1 }", "move it above"),
        ("{ dir = 'x' }", "say how to reach it"),
    ] {
        let plan = format!("hosts = ['fine', {host}]").parse::<Plan>();
        let error = plan.and_then(|plan| plan.expand()).unwrap_err().0;
        assert!(
            error.starts_with("host 2: ") && error.contains(expected),
            "{error}"
        );
    }
}
