//! Plans with hosts, run over real ssh.

mod network;

use std::fs;
use std::io::Write;
use std::process::{Command, Stdio};

use acklog_loadgen::cluster::loop_disks_available;
use acklog_loadgen::results::RunFolder;
use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;

use crate::support::{ACKLOG, Background, Sandbox, audit, has, wait_for};
use network::{Network, SUBNET};

const BRIEF: &str = "rate = 501\nrecord_size = 100\nwarmup = '100ms'\nduration = '1s'
    broker.all.broker.heartbeat.interval.ms = 100\n";

/// Only the first gets a copy of the binary, which is slow to send in a debug build.
fn hosts(network: &Network, roles: &[&str]) -> String {
    let tables = (1..).zip(roles).map(|(number, roles)| {
        let own = format!("acklog = {ACKLOG:?}\n");
        format!(
            "[[hosts]]\nssh = 'box{number}'\nroles = {:?}\ndir = {:?}\n{}",
            Vec::from_iter(roles.split(' ')),
            network.dir(number),
            if number == 1 { "" } else { &own }
        )
    });
    tables.collect()
}

/// Gives standard error.
fn ends_with(code: i32, mut command: Command) -> String {
    let output = command.output().unwrap();
    let stderr = String::from_utf8_lossy(&output.stderr).into_owned();
    assert_eq!(output.status.code(), Some(code), "{stderr}");
    stderr
}

fn assert_names_no_host(network: &Network) {
    let folder = network.sandbox.path("");
    let files = fs::read_dir(folder.join("run")).unwrap().flatten();
    for file in files.filter(|file| file.path().is_file()) {
        let text = fs::read_to_string(file.path()).unwrap();
        // Base64 has every short word sooner or later, but not between such neighbours.
        let mut words = text.split(|c: char| !c.is_alphanumeric() && !"+/".contains(c));
        assert!(
            !words.any(|word| ["box1", "box2", "box3", "box4"].contains(&word))
                && !text.contains(SUBNET)
                && !text.contains(folder.to_str().unwrap()),
            "{file:?} names a host or a path"
        );
    }
}

#[test]
fn brokers_and_generators_on_hosts_give_one_exact_result() {
    let Some(network) = Network::of(4) else {
        return;
    };
    let roles = [
        "broker",
        "broker",
        "broker generator",
        "controller generator",
    ];
    let plan = format!(
        "{BRIEF}broker.all.broker.session.timeout.ms = 2000\nproducers = 2\nkills = 1\n{}
        [[cells]]\ntopics = [1, 3]
        [[cells]]\nfault = ['kill-leader', 'freeze-follower', 'isolate-leader']
        [[cells]]\nfault = 'lose-leader-disk'\nreplication_factor = 1",
        hosts(&network, &roles)
    );
    ends_with(0, network.lab(&plan, ""));
    assert!(network.is_clean());
    assert_names_no_host(&network);

    let cells = network.sandbox.cells("run");
    let [shared, dealt, killed, frozen, isolated, wiped] = &cells[..] else {
        panic!("{cells:#?}")
    };
    for cell in [shared, dealt, killed, frozen] {
        assert!(audit(cell, "acked") > 0, "{cell:#}");
        assert!(audit(cell, "read") >= audit(cell, "acked"), "{cell:#}");
        assert_eq!(audit(cell, "lost") + audit(cell, "corrupt"), 0, "{cell:#}");
        assert!(cell["clock_error_us"].as_f64() > Some(0.0), "{cell:#}");
        assert!(cell["brokers"]["resident_bytes"].as_u64() > Some(0));
    }
    for cell in [shared, dealt] {
        // Either generator alone offers less, and each record of both is in the histograms.
        assert_eq!(cell["offered_per_second"], 501.0, "{cell:#}");
        assert_eq!(cell["ack_latency_us"]["count"], 501, "{cell:#}");
        assert_eq!(cell["end_to_end_latency_us"]["count"], 501, "{cell:#}");
    }
    let is_read_twice = |cell: &Value| cell["notes"].to_string().contains("2 times as often");
    assert_eq!([shared, dealt].map(is_read_twice), [true, false]);
    let events = |cell: &Value| cell["events"].to_string();
    assert!(events(killed).contains(r#""kind":"leader""#), "{killed:#}");
    assert!(events(frozen).contains(r#""ISR 1,3""#), "{frozen:#}");
    assert!(audit(wiped, "lost") > 0, "{wiped:#}");
    assert_eq!(isolated["verdict"], "skipped");
    assert!(isolated["verdict_reason"].to_string().contains("proxies"));

    let about = RunFolder::read(&network.sandbox.path("run")).unwrap().about;
    assert_eq!(
        Vec::from_iter(about.hosts.iter().map(|host| &host.runs)),
        [
            "broker 1",
            "broker 2",
            "broker 3, a load generator",
            "the controller, a load generator"
        ]
    );
    assert!(about.topology.contains("were one machine"), "{about:#?}");
}

#[test]
fn a_power_cut_on_a_host_loses_what_was_not_synced() {
    let Some(network) = Network::of(1).filter(|_| has(loop_disks_available())) else {
        return;
    };
    let plan = format!(
        "{BRIEF}brokers = 1\nfault = 'power-cut-all'\nfsync = ['never', 'always']\n{}",
        hosts(&network, &["broker"])
    );
    ends_with(0, network.lab(&plan, ""));
    let cells = network.sandbox.cells("run");
    assert!(audit(&cells[0], "lost") > 0, "{cells:#?}");
    assert!(audit(&cells[1], "acked") > 0 && audit(&cells[1], "lost") == 0);
    // The generator ran beside the lab, on its clock.
    assert!(cells[1]["clock_error_us"].is_null());
    assert!(network.is_clean());
}

#[test]
fn hosts_are_left_clean_however_a_run_ends_and_it_can_be_resumed() {
    let Some(network) = Network::of(2) else {
        return;
    };
    let plan = format!(
        "{BRIEF}brokers = 2\n{}",
        hosts(&network, &["broker", "broker generator"])
    );
    let under_way = || {
        let mut command = network.lab(&plan, "--overwrite --duration 10m");
        let stderr = fs::File::create(network.sandbox.path("stderr")).unwrap();
        let lab = Background(
            command
                .stdout(Stdio::null())
                .stderr(stderr)
                .spawn()
                .unwrap(),
        );
        wait_for("the load", || {
            let tasks = network.acklogs(2).into_iter();
            let tasks = tasks.flat_map(|(pid, _)| fs::read_dir(format!("/proc/{pid}/task")));
            let mut names = tasks
                .flatten()
                .flatten()
                .flat_map(|task| fs::read(task.path().join("comm")));
            names.any(|name| name == b"load\n")
        });
        // An agent, a broker and the controller; an agent and a broker.
        assert_eq!([1, 2].map(|host| network.acklogs(host).len()), [3, 2]);
        lab
    };

    drop(under_way());
    wait_for("the agents to tidy up after SIGKILL", || network.is_clean());

    assert_eq!(under_way().interrupt(), Some(130));
    assert!(network.is_clean());

    let mut lab = under_way();
    let mut processes = network.acklogs(2).into_iter();
    let (agent, _) = processes
        .find(|(_, words)| words.contains("--agent"))
        .unwrap();
    kill_process(Pid::from_raw(agent as i32).unwrap(), Signal::KILL).unwrap();
    wait_for("the lab to give up", || lab.0.try_wait().unwrap().is_some());
    let stderr = fs::read_to_string(network.sandbox.path("stderr")).unwrap();
    assert!(stderr.contains("error: lost host 2 (box2)"), "{stderr}");
    wait_for("its broker to die", || network.acklogs(2).is_empty());
    assert_eq!(network.sandbox.cells("run")[0]["verdict"], "failed");
    assert_names_no_host(&network);

    let refusal = network.sandbox.fail("lab --resume run");
    assert!(refusal.contains("does not record `hosts`"), "{refusal}");
    // The next run removes what the killed agent left. Resuming it then finds nothing to do.
    assert!(!network.is_clean());
    ends_with(0, network.lab(&plan, "--overwrite --duration 100ms"));
    ends_with(0, network.lab(&plan, "--resume --duration 100ms"));
    assert_eq!(network.sandbox.cells("run")[0]["repeats"], 1);
    assert!(network.is_clean());
}

#[test]
fn a_host_that_cannot_be_used_is_named_before_anything_is_written() {
    let Some(network) = Network::of(2) else {
        return;
    };
    let usable = format!("dir = {:?}, acklog = {ACKLOG:?}", network.dir(1));
    let refusal = |second: &str| {
        let plan = format!("hosts = [{{ ssh = 'box1', {usable} }}, {{ {second} }}]");
        let error = ends_with(1, network.lab(&plan, ""));
        assert!(network.is_clean() && !network.sandbox.path("run").exists());
        error
    };
    for (host, expected) in [
        (
            format!("ssh = 'ssh://box2:23', {usable}"),
            "Connection refused",
        ),
        (
            "ssh = 'box2', acklog = '/none'".into(),
            "must name this version",
        ),
        (
            format!("ssh = 'box2', address = '{SUBNET}.1', {usable}"),
            "must be the host's own",
        ),
        (
            format!("ssh = 'box2', address = '127.0.0.1', {usable}"),
            "the lab cannot reach",
        ),
    ] {
        let error = refusal(&host);
        assert!(
            error.contains("host 2 (") && error.contains(expected),
            "{error}"
        );
    }

    let known_hosts = network.sandbox.path("known_hosts");
    let only_first = fs::read_to_string(&known_hosts)
        .unwrap()
        .replace(".* ", ".1 ");
    fs::write(&known_hosts, &only_first).unwrap();
    let error = refusal(&format!("ssh = 'box2', {usable}"));
    assert!(error.contains("Host key verification failed"), "{error}");
    assert_eq!(fs::read_to_string(known_hosts).unwrap(), only_first);
}

#[test]
fn an_agent_refuses_nonsense_and_ends_with_its_input() {
    let mut command = Sandbox::new().command("lab --agent");
    command
        .current_dir("/")
        .stdin(Stdio::piped())
        .stdout(Stdio::piped());
    let mut agent = command.spawn().unwrap();
    let input = agent.stdin.as_mut().unwrap();
    input.write_all(b"\n\xff{\n\"Clock\"\n").unwrap();
    let output = agent.wait_with_output().unwrap();
    let text = String::from_utf8(output.stdout).unwrap();
    let [greeting, nonsense, early] = text.lines().collect::<Vec<_>>()[..] else {
        panic!("{text}")
    };
    assert!(output.status.success() && greeting.ends_with("protocol 2"));
    assert!(nonsense.starts_with(r#"{"Err":"#) && early.contains("is not configured"));
}
