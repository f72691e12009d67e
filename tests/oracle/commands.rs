//! `acklog topics`, `produce` and `consume`, run as a user runs them.

use std::io::{BufRead, BufReader, Write};
use std::process::{Child, Command, Stdio};

use acklog_loadgen::cluster::{Cluster, ClusterSpec, Target};
use acklog_protocol::client::{self, Topic};

use crate::common::{ACKLOG, WAIT_LIMIT, wait_for};
use crate::single_node;

#[test]
fn topics_are_created_described_altered_and_deleted() {
    let cluster = Cluster::launch(single_node(Target::acklog(ACKLOG))).unwrap();
    let shell = Shell(cluster.bootstrap());
    shell.ok(
        "topics create orders --partitions 2 --config retention.ms=60000",
        "",
    );
    assert_has(
        &shell.fails("topics create orders", ""),
        "TOPIC_ALREADY_EXISTS",
    );
    shell.ok("topics --create --topic orders --if-not-exists", "");
    assert_has(
        &shell.fails("topics create wide --replication-factor 3", ""),
        "INVALID_REPLICATION_FACTOR",
    );
    assert_eq!(shell.ok("topics list", ""), "orders\n");

    shell.ok(
        "topics alter orders --partitions 3 --config flush.messages=1 --delete-config retention.ms",
        "",
    );
    let described = shell.ok("topics describe orders", "");
    assert_has(
        &described,
        "PartitionCount: 3\tReplicationFactor: 1\tConfigs: flush.messages=1,",
    );
    assert_has(
        &described,
        "Partition: 2\tLeader: 1\tReplicas: 1\tIsr: 1\tElr: \tLastKnownElr: \n",
    );
    assert!(!described.contains("retention.ms"), "{described}");
    assert_has(
        &shell.fails("topics alter orders --config retention.ms=soon", ""),
        "INVALID_CONFIG",
    );

    shell.ok("topics delete orders", "");
    assert_has(&shell.fails("topics describe orders", ""), "does not exist");
    shell.ok("topics delete orders --if-exists", "");
}

#[test]
fn lines_pass_through_a_topic() {
    let cluster = Cluster::launch(single_node(Target::acklog(ACKLOG))).unwrap();
    let shell = Shell(cluster.bootstrap());
    shell.ok("produce -t lines --acks -1 -z lz4", "one\r\n\nthree");
    shell.ok(
        "produce -t lines --acks 1 -K : --null-marker - -H from=test",
        "k:a:b\n-:c\ngone:-\n",
    );
    assert_eq!(
        shell.ok("consume -t lines -e", ""),
        "one\n\nthree\na:b\nc\n\n"
    );
    assert_eq!(
        shell.ok("consume -t lines -e --from -3 -K = --null-marker ~", ""),
        "k=a:b\n~=c\ngone=~\n"
    );
    let record: serde_json::Value =
        serde_json::from_str(&shell.ok("consume -t lines --from 3 -n 1 --json", "")).unwrap();
    assert_eq!(
        (
            record["offset"].as_i64(),
            record["headers"][0]["value"].as_str()
        ),
        (Some(3), Some("test"))
    );
    assert_has(
        &shell.fails("consume -t lines --from 99", ""),
        "beyond its end, which is 6",
    );
    assert_has(
        &shell.fails("consume -t lines -p 4", ""),
        "partitions 0 to 0",
    );

    let error = shell.fails("produce -t lines -K :", "k:kept\nno separator\nk:dropped\n");
    assert_has(&error, "line 2");
    assert_has(&error, "acknowledged: 1;");
    shell.ok("produce -t lines --acks 0", "last\n");
    assert_eq!(
        shell.ok("consume -t lines --from 6 -n 2", ""),
        "kept\nlast\n"
    );

    // As under `| head -1`, on a topic that then stays idle.
    let mut consumer = shell.spawn("consume -t lines");
    BufReader::new(consumer.0.stdout.take().unwrap())
        .read_line(&mut String::new())
        .unwrap();
    assert!(consumer.wait());

    shell.ok(
        "topics create strict --min-isr 2 --config max.message.bytes=100",
        "",
    );
    assert_has(
        &shell.fails("produce -t strict", "x\n"),
        "but the replication factor is 1",
    );
    assert_has(
        &shell.fails("produce -t strict --acks 1", &"x".repeat(100)),
        "max.message.bytes is 100",
    );
}

#[test]
fn a_pipe_survives_its_leader_and_a_refusal_explains_itself() {
    let mut cluster = Cluster::launch(ClusterSpec::new(Target::acklog(ACKLOG))).unwrap();
    let shell = Shell(cluster.bootstrap());
    shell.ok("topics create t --replica-assignment 1:2:3 --min-isr 2", "");
    let mut producer = shell.spawn("produce -t t");
    let mut consumer = shell.spawn("consume -t t -n 3000 --idle-timeout 60s");
    let mut input = producer.0.stdin.take().unwrap();
    let mut output = BufReader::new(consumer.0.stdout.take().unwrap()).lines();
    for round in 0..3 {
        let numbers = round * 1000..(round + 1) * 1000;
        numbers
            .clone()
            .for_each(|number| writeln!(input, "{number}").unwrap());
        if round == 1 {
            cluster.kill(1).unwrap();
        }
        numbers.for_each(|number| assert_eq!(output.next().unwrap().unwrap(), number.to_string()));
    }
    drop(input);
    assert!(producer.wait() && consumer.wait());
    assert_eq!(shell.ok("consume -t t -e", "").lines().count(), 3000);

    cluster.kill(3).unwrap();
    shell.wait_for(|topic| topic.partitions[0].isr == [2]);
    let error = shell.fails("produce -t t --timeout 200ms", "x\n");
    assert_has(
        &error,
        "NOT_ENOUGH_REPLICAS: acks=all needs 2 replicas in sync",
    );
    assert_has(&error, "1 of 3 is (broker 2); bring back 1 of brokers 1, 3");
    assert_has(
        &shell.ok("topics describe t", ""),
        "Leader: 2\tReplicas: 1,2,3\tIsr: 2\tElr: 3\t",
    );
    assert_has(
        &shell.fails("topics elect t", ""),
        "PREFERRED_LEADER_NOT_AVAILABLE",
    );

    cluster.heal().unwrap();
    shell.wait_for(Topic::is_healthy);
    shell.ok("topics elect t", "");
    shell.wait_for(|topic| topic.partitions[0].leader == Some(1));
}

#[test]
fn a_line_whose_ack_was_lost_is_stored_once() {
    let mut cluster =
        Cluster::launch(single_node(Target::acklog(ACKLOG)).client_proxies()).unwrap();
    let shell = Shell(cluster.bootstrap());
    shell.ok("topics create t", "");
    let mut producer = shell.spawn("produce -t t");
    let mut input = producer.0.stdin.take().unwrap();
    writeln!(input, "first").unwrap();
    assert_eq!(shell.ok("consume -t t -n 1", ""), "first\n");
    cluster.drop_acks().unwrap();
    writeln!(input, "second").unwrap();
    drop(input);
    assert!(producer.wait());
    assert_eq!(shell.ok("consume -t t -e", ""), "first\nsecond\n");
}

#[test]
fn a_reader_is_told_what_an_unclean_election_took_back() {
    let mut cluster = Cluster::launch(ClusterSpec::new(Target::acklog(ACKLOG))).unwrap();
    let shell = Shell(cluster.bootstrap());
    shell.ok("topics create t --replica-assignment 1:2 --min-isr 1", "");
    shell.ok("produce -t t", "both\n");
    cluster.kill(2).unwrap();
    shell.ok("produce -t t", "lost\nlost\n");
    let mut command = shell.command("consume -t t -n 4 --idle-timeout 60s");
    let mut consumer = Running(command.stderr(Stdio::piped()).spawn().unwrap());
    let output = BufReader::new(consumer.0.stdout.take().unwrap());
    let mut output = output.lines().map(Result::unwrap);
    assert_eq!(
        output.by_ref().take(3).collect::<Vec<_>>(),
        ["both", "lost", "lost"]
    );

    cluster.kill(1).unwrap();
    cluster.start(2).unwrap();
    cluster.wait_ready().unwrap();
    shell.wait_for(|topic| topic.partitions[0].leader.is_none());
    assert_has(
        &shell.fails("produce -t t --timeout 200ms", "x\n"),
        "no leader, and waits for broker 1",
    );
    shell.ok("topics elect t --unclean", "");
    shell.ok("produce -t t", "new\n");
    assert_eq!(output.collect::<Vec<_>>(), ["new"]);
    let warnings = std::io::read_to_string(consumer.0.stderr.take().unwrap()).unwrap();
    assert_has(&warnings, "lost offsets 1 to 2");
}

/// Runs commands against the cluster at this address.
struct Shell(String);

impl Shell {
    fn spawn(&self, arguments: &str) -> Running {
        Running(self.command(arguments).spawn().unwrap())
    }

    /// Returns standard output.
    #[track_caller]
    fn ok(&self, arguments: &str, input: &str) -> String {
        self.run(arguments, input).unwrap()
    }

    /// Returns standard error.
    #[track_caller]
    fn fails(&self, arguments: &str, input: &str) -> String {
        self.run(arguments, input).unwrap_err()
    }

    fn run(&self, arguments: &str, input: &str) -> Result<String, String> {
        let mut child = self
            .command(arguments)
            .stderr(Stdio::piped())
            .spawn()
            .unwrap();
        // A command that fails early does not read its input.
        let _ = child.stdin.take().unwrap().write_all(input.as_bytes());
        let output = child.wait_with_output().unwrap();
        let text = |bytes| String::from_utf8(bytes).unwrap();
        if output.status.success() {
            Ok(text(output.stdout))
        } else {
            Err(text(output.stderr))
        }
    }

    fn command(&self, arguments: &str) -> Command {
        let mut command = Command::new(ACKLOG);
        command
            .args(arguments.split(' '))
            .args(["--bootstrap-server", &self.0]);
        command.stdin(Stdio::piped()).stdout(Stdio::piped());
        command
    }

    fn wait_for(&self, ready: fn(&Topic) -> bool) {
        client::Cluster::connect(&self.0)
            .unwrap()
            .wait_for_topic("t", WAIT_LIMIT, ready)
            .unwrap();
    }
}

/// A command that is killed if the test ends first.
struct Running(Child);

impl Running {
    /// Whether it succeeded.
    fn wait(&mut self) -> bool {
        wait_for("the command to end", || {
            self.0.try_wait().unwrap().is_some()
        });
        self.0.wait().unwrap().success()
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

#[track_caller]
fn assert_has(text: &str, part: &str) {
    assert!(text.contains(part), "{part:?} is not in:\n{text}");
}
