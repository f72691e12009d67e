"""Kafka's own command-line tools, each run as its script in Kafka's bin/ runs it."""

import json
import re

from clients import java
from harness import Cluster, Partition, attempt, parse_partitions, run, wait_for

TOPICS = "org.apache.kafka.tools.TopicCommand"
CONFIGS = "kafka.admin.ConfigCommand"
LEADER_ELECTION = "org.apache.kafka.tools.LeaderElectionCommand"
GET_OFFSETS = "org.apache.kafka.tools.GetOffsetShell"
METADATA_QUORUM = "org.apache.kafka.tools.MetadataQuorumCommand"
LOG_DIRS = "org.apache.kafka.tools.LogDirsCommand"
CONSUMER_GROUPS = "org.apache.kafka.tools.consumer.group.ConsumerGroupCommand"
CONSOLE_PRODUCER = "org.apache.kafka.tools.ConsoleProducer"
CONSOLE_CONSUMER = "org.apache.kafka.tools.consumer.ConsoleConsumer"
PRODUCER_PERF_TEST = "org.apache.kafka.tools.ProducerPerformance"
CONSUMER_PERF_TEST = "org.apache.kafka.tools.ConsumerPerformance"
DUMP_LOG = "kafka.tools.DumpLogSegments"


def command(tool: str, cluster: Cluster, words: str) -> list[str]:
    return java(tool, "--bootstrap-server", cluster.bootstrap, *words.split())


def kafka(tool: str, cluster: Cluster, words: str, stdin: str = "") -> str:
    return run(command(tool, cluster, words), stdin)


def lines(count: int) -> str:
    return "".join(f"{n}\n" for n in range(count))


def test_topics_creates_grows_lists_and_deletes(cluster):
    kafka(TOPICS, cluster, "--create --topic t --partitions 2 --replication-factor 3")
    kafka(TOPICS, cluster, "--alter --topic t --partitions 3")
    wait_for("the third partition", lambda: len(cluster.partitions("t")) == 3)
    assert kafka(TOPICS, cluster, "--list") == "t\n"

    refused = attempt(
        command(TOPICS, cluster, "--create --topic c --config remote.storage.enable=true")
    )
    assert refused.returncode != 0
    assert "no tiered storage" in refused.stdout

    kafka(TOPICS, cluster, "--delete --topic t")
    wait_for("the topic to go", lambda: cluster.acklog("topics", "list") == "")


def test_topics_describes_the_isr_and_the_elr(cluster):
    cluster.create_topic("t", "--replica-assignment=1:2:3", "--min-isr=2")
    cluster.kill(3)
    wait_for("3 to leave the ISR", lambda: cluster.partitions("t")[0].isr == [1, 2])
    cluster.kill(2)
    wait_for("2 to leave the ISR", lambda: cluster.partitions("t")[0].isr == [1])

    described = kafka(TOPICS, cluster, "--describe --topic t")
    assert "Configs: min.insync.replicas=2" in described
    assert parse_partitions(described) == [
        Partition(leader=1, replicas=[1, 2, 3], isr=[1], elr=[2], last_known_elr=[])
    ]


def test_configs_take_effect_live_and_show_their_source(cluster):
    cluster.create_topic("t")

    def accepts_a_large_record() -> bool:
        kcat = ["kcat", "-b", cluster.bootstrap, "-P", "-t", "t"]
        return attempt(kcat, "x" * 2000).returncode == 0

    defaults = "--entity-type brokers --entity-default"
    kafka(CONFIGS, cluster, f"{defaults} --alter --add-config message.max.bytes=1000")
    wait_for("the cluster's limit to hold", lambda: not accepts_a_large_record())
    kafka(CONFIGS, cluster, "--topic t --alter --add-config max.message.bytes=5000")
    wait_for("the topic's limit to hold", accepts_a_large_record)

    described = kafka(CONFIGS, cluster, "--topic t --describe")
    assert "DYNAMIC_TOPIC_CONFIG:max.message.bytes=5000" in described
    assert "DYNAMIC_DEFAULT_BROKER_CONFIG:message.max.bytes=1000" in described
    described = kafka(CONFIGS, cluster, "--broker 2 --describe --all")
    assert "STATIC_BROKER_CONFIG:node.id=2" in described

    kafka(CONFIGS, cluster, "--topic t --alter --delete-config max.message.bytes")
    wait_for("the cluster's limit to hold again", lambda: not accepts_a_large_record())


def test_leader_election_returns_a_partition_to_its_preferred_leader(cluster):
    cluster.create_topic("t", "--replica-assignment=1:2:3")
    cluster.stop(1)
    cluster.start(1)
    cluster.wait_in_sync("t")
    assert cluster.partitions("t")[0].leader == 2

    printed = kafka(LEADER_ELECTION, cluster, "--election-type preferred --all-topic-partitions")
    assert "Successfully completed leader election (PREFERRED) for partitions t-0" in printed
    wait_for("broker 1 to lead", lambda: cluster.partitions("t")[0].leader == 1)


def test_get_offsets_and_log_dirs_measure_a_topic(cluster):
    cluster.create_topic("t")
    cluster.acklog("produce", "--topic=t", stdin=lines(25))
    assert kafka(GET_OFFSETS, cluster, "--topic t") == "t:0:25\n"
    assert kafka(GET_OFFSETS, cluster, "--topic t --time 1") == "t:0:0\n"

    described = json.loads(kafka(LOG_DIRS, cluster, "--describe").splitlines()[-1])
    sizes = [broker["logDirs"][0]["partitions"][0]["size"] for broker in described["brokers"]]
    assert sizes[0] > 0
    assert sizes == sizes[:1] * 3


def test_metadata_quorum_shows_the_leader_and_how_far_a_dead_voter_lags(launch):
    cluster = launch(brokers=1, flags=["--controllers=3"])

    def nodes() -> dict[int, dict[str, str]]:
        header, *rows = kafka(METADATA_QUORUM, cluster, "describe --replication").splitlines()
        table = [dict(zip(header.split(), row.split(), strict=True)) for row in rows]
        return {int(row["NodeId"]): row for row in table}

    def settled() -> dict[int, dict[str, str]] | None:
        found = nodes()
        return found if all(row["Lag"] == "0" for row in found.values()) else None

    roles = {node: row["Status"] for node, row in wait_for("no lag", settled).items()}
    assert roles.pop(1) == "Observer"
    leader, dead, _ = sorted(roles, key=lambda node: roles[node] != "Leader")
    assert sorted(roles.values()) == ["Follower", "Follower", "Leader"]

    cluster.kill(dead)
    cluster.create_topic("t")
    printed = kafka(METADATA_QUORUM, cluster, "describe --status")
    status = dict(re.findall(r"^(\w+): +(.*)$", printed, re.MULTILINE))
    assert int(status["LeaderId"]) == leader
    assert int(status["MaxFollowerLag"]) > 0
    assert int(status["MaxFollowerLagTimeMs"]) > 0
    voters = json.loads(status["CurrentVoters"])
    assert sorted(voter["id"] for voter in voters) == sorted(roles)
    assert all(voter["endpoints"][0].startswith("CONTROLLER://") for voter in voters)


def test_the_console_tools_and_consumer_groups(cluster):
    cluster.create_topic("t")
    kafka(CONSOLE_PRODUCER, cluster, "--topic t", lines(10))
    read = kafka(CONSOLE_CONSUMER, cluster, "--topic t --group g --from-beginning --max-messages 6")
    assert read == lines(6)

    assert kafka(CONSUMER_GROUPS, cluster, "--list") == "g\n"
    described = kafka(CONSUMER_GROUPS, cluster, "--describe --group g")
    assert described.split()[-9:-3] == ["g", "t", "0", "6", "10", "4"]

    kafka(CONSUMER_GROUPS, cluster, "--group g --topic t --reset-offsets --to-offset 8 --execute")
    assert kafka(CONSOLE_CONSUMER, cluster, "--topic t --group g --max-messages 2") == "8\n9\n"
    assert "was successful" in kafka(CONSUMER_GROUPS, cluster, "--delete --group g")


def test_the_perf_tests_move_every_record(cluster):
    cluster.create_topic("t", "--partitions=3")
    load = "--topic t --num-records 5000"
    produced = kafka(PRODUCER_PERF_TEST, cluster, f"{load} --record-size 1024 --throughput -1")
    assert produced.splitlines()[-1].startswith("5000 records sent")

    header, figures = kafka(CONSUMER_PERF_TEST, cluster, f"{load} --timeout 60000").splitlines()
    consumed = dict(zip(header.split(", "), figures.split(", "), strict=True))
    assert consumed["data.consumed.in.nMsg"] == "5000"


def test_dump_log_reads_rolled_segments_and_those_of_a_stopped_broker(cluster):
    cluster.create_topic("t", "--config=segment.bytes=1048576")
    values = [f"{n:0500}" for n in range(3000)]
    cluster.acklog("produce", "--topic=t", stdin="\n".join(values))
    cluster.stop(1)
    segments = cluster.segments(1, "t")
    assert len(segments) > 1

    dumped = run(java(DUMP_LOG, "--print-data-log", "--files", ",".join(map(str, segments))))
    assert re.findall(r"payload: (\d+)", dumped) == values
    assert set(re.findall(r"isvalid: (\w+)", dumped)) == {"true"}
    assert "invalid bytes" not in dumped
