"""Moving replicas with Kafka's kafka-reassign-partitions, as docs/run/reassignment.md describes."""

import json
import time
from pathlib import Path

from harness import ACKLOG, Cluster, Process, parse_partitions, run, wait_for
from test_tools import CONFIGS, TOPICS, command, kafka

REASSIGN = "org.apache.kafka.tools.reassign.ReassignPartitionsCommand"
CLUSTER = "org.apache.kafka.tools.ClusterTool"


def reassign(cluster: Cluster, plan: Path, words: str) -> str:
    return kafka(REASSIGN, cluster, f"--reassignment-json-file {plan} {words}")


def write_plan(path: Path, *replicas: list[int]) -> Path:
    partitions = [{"topic": "t", "partition": n, "replicas": r} for n, r in enumerate(replicas)]
    path.write_text(json.dumps({"version": 1, "partitions": partitions}))
    return path


def new_broker(cluster: Cluster, folder: Path, node: int, rack: str) -> Process:
    settings = {
        "node.id": node,
        "process.roles": "broker",
        "controller.quorum.voters": cluster.setting(1, "controller.quorum.voters"),
        "listeners": "PLAINTEXT://127.0.0.1:0",
        "log.dirs": folder / f"data{node}",
        "broker.rack": rack,
    }
    flags = [f"--set={name}={value}" for name, value in settings.items()]
    return Process([ACKLOG, "broker", *flags], folder / f"broker{node}")


def wait_until_active(cluster: Cluster, count: int) -> None:
    listed = ["kcat", "-b", cluster.bootstrap, "-L", "-J"]
    wait_for(f"{count} brokers", lambda: len(json.loads(run(listed))["brokers"]) == count)


def wait_for_replicas(cluster: Cluster, wanted: list[list[int]]) -> None:
    wait_for(f"replicas {wanted}", lambda: [p.replicas for p in cluster.partitions("t")] == wanted)


def test_a_cluster_grows_under_load_and_loses_nothing(cluster, tmp_path):
    cluster.create_topic("t", "--partitions=4")
    load = [ACKLOG, "load", "--bootstrap-server", cluster.bootstrap, "--topic=t", "--json"]
    load += ["--rate=100", "--idempotence", "--warmup=0s", "--duration=10m", "--grace=60s"]
    with new_broker(cluster, tmp_path, 4, "a"), Process(load, tmp_path / "load") as writer:
        wait_until_active(cluster, 4)
        topics, plan = tmp_path / "topics.json", tmp_path / "plan.json"
        topics.write_text(json.dumps({"version": 1, "topics": [{"topic": "t"}]}))
        generate = f"--generate --topics-to-move-json-file {topics} --broker-list 2,3,4"
        generated = kafka(REASSIGN, cluster, f"{generate} --disable-rack-aware").splitlines()
        before, after = (line for line in generated if line.startswith("{"))
        plan.write_text(after)
        wanted = [p["replicas"] for p in json.loads(after)["partitions"]]

        # At one byte a second, the move stays where it is.
        reassign(cluster, plan, "--execute --throttle 1")
        listed = kafka(REASSIGN, cluster, "--list")
        assert listed.count("adding: 4. removing: 1.") == 4
        for described in (
            cluster.acklog("topics", "describe", "t"),
            kafka(TOPICS, cluster, "--describe --topic t"),
        ):
            assert "ReplicationFactor: 3" in described
            assert described.count("\tAdding Replicas: 4\tRemoving Replicas: 1\t") == 4
            assert all(sorted(p.isr) == [1, 2, 3] for p in parse_partitions(described))

        reassign(cluster, plan, "--execute --additional --throttle 10000000")
        wait_for_replicas(cluster, wanted)
        wait_for("1 to delete", lambda: not any(cluster.segments(1, "t", n) for n in range(4)))
        assert reassign(cluster, plan, "--verify").count("is completed") == 4
        assert "throttled" not in cluster.acklog("topics", "describe", "t")

        # The plan for rolling back names each replica's directory too.
        plan.write_text(before)
        reassign(cluster, plan, "--execute")
        wait_for_replicas(cluster, [p["replicas"] for p in json.loads(before)["partitions"]])
        writer.stop()
        audit = json.loads("".join(writer.lines()))["audit"]
    assert audit["sent"] == audit["acked"] == audit["read"] > 0
    assert (audit["lost"], audit["duplicated"], audit["reordered"]) == (0, 0, 0)


def test_a_raised_factor_keeps_to_its_throttle_and_can_be_cancelled(cluster, tmp_path):
    cluster.create_topic("t", "--replica-assignment=1", "--min-isr=1")
    values = [f"{n:01000}" for n in range(500)]
    cluster.acklog("produce", "--topic=t", stdin="\n".join(values))
    plan = write_plan(tmp_path / "plan.json", [1, 2, 3])
    reassign(cluster, plan, "--execute --throttle 1")
    described = kafka(CONFIGS, cluster, "--broker 2 --describe")
    assert "DYNAMIC_BROKER_CONFIG:follower.replication.throttled.rate=1" in described
    assert "Successfully cancelled" in reassign(cluster, plan, "--cancel")
    wait_for_replicas(cluster, [[1]])

    started = time.monotonic()
    reassign(cluster, plan, "--execute --throttle 200000")
    cluster.wait_in_sync("t")
    # Two copies of 500 kB leave one broker. A slow machine can only make this longer.
    assert time.monotonic() - started > 4.9
    cluster.kill(1)
    assert cluster.read("t") == values


def test_a_dead_broker_is_replaced_and_forgotten(launch, tmp_path):
    cluster = launch(brokers=4)
    cluster.create_topic("t", "--replica-assignment=1:2:3")
    cluster.acklog("produce", "--topic=t", stdin="a\nb\n")
    cluster.kill(1)
    wait_until_active(cluster, 3)
    reassign(cluster, write_plan(tmp_path / "plan.json", [4, 2, 3]), "--execute")
    wait_for_replicas(cluster, [[4, 2, 3]])
    assert cluster.read("t") == ["a", "b"]

    unregister = command(CLUSTER, cluster, "--id 1")
    unregister.insert(unregister.index(CLUSTER) + 1, "unregister")
    assert "Broker 1 is no longer registered" in run(unregister)
    assert cluster.segments(1, "t")
    cluster.start(1)
    wait_for("1 to delete its copy", lambda: not cluster.segments(1, "t"))


def test_racks_spread_the_replicas_of_a_new_topic(launch, tmp_path):
    cluster = launch(brokers=2, settings={"broker.rack": "a"})
    with new_broker(cluster, tmp_path, 3, "b"), new_broker(cluster, tmp_path, 4, "b"):
        wait_until_active(cluster, 4)
        cluster.create_topic("t", "--partitions=12", "--replication-factor=2")
        placed = [sorted(p.replicas) for p in cluster.partitions("t")]
    assert all(first in (1, 2) and second in (3, 4) for first, second in placed)
    assert [sum(broker in pair for pair in placed) for broker in (1, 2, 3, 4)] == [6] * 4
