"""Kafka Streams, Kafka Connect and MirrorMaker 2, unchanged, while brokers are killed in turn."""

import json
import os
import re
import shutil
import urllib.request
from collections import Counter
from collections.abc import Callable, Mapping
from contextlib import closing
from pathlib import Path

from confluent_kafka import Consumer, TopicPartition
from confluent_kafka.admin import AdminClient, AlterConfigOpType, ConfigEntry, ConfigResource

from clients import java
from harness import PATIENCE_SECONDS, Cluster, Process, wait_for

WORDS = ["the", "quick", "brown", "fox", "jumps", "over", "the", "lazy", "dog"]
CONVERTER = "org.apache.kafka.connect.converters.ByteArrayConverter"


def kill_each_broker(
    cluster: Cluster, feed: Callable[[], None], has_caught_up: Callable[[], bool]
) -> None:
    for broker in cluster.brokers:
        feed()
        cluster.kill(broker)
        feed()
        wait_for(f"the results without broker {broker}", has_caught_up)
        cluster.start(broker)
        cluster.wait_in_sync()


def reader_of(cluster: Cluster, topic: str, partitions: int) -> Consumer:
    """Reads committed records from the start."""
    options = {"group.id": "audit", "reconnect.backoff.max.ms": 500}
    reader = Consumer({"bootstrap.servers": cluster.bootstrap, **options})
    reader.assign([TopicPartition(topic, index, 0) for index in range(partitions)])
    return reader


def test_streams_counts_exactly_and_restores_its_state_from_the_changelog(cluster, tmp_path):
    cluster.create_topic("lines", "--partitions=3")
    cluster.create_topic("counts")
    state = tmp_path / "state"
    command = java("WordCount", cluster.bootstrap, str(state))
    expected: Counter[str] = Counter()
    counts: dict[str, int] = {}

    def feed() -> None:
        lines = "".join(f"{key}\t{' '.join(WORDS)}\n" for key in range(200))
        cluster.acklog("produce", "--topic", "lines", "-K\t", stdin=lines)
        expected.update(WORDS * 200)

    def is_counted() -> bool:
        streams.output()
        for update in reader.consume(10_000, 0.1):
            if not update.error():
                word, count = (update.key() or b"").decode(), int(update.value() or 0)
                # A count that is committed twice would show here.
                assert counts.get(word, 0) < count <= expected[word], word
                counts[word] = count
        return counts == expected

    def is_changelog_compacted() -> bool:
        [topic] = (name for name in cluster.acklog("topics", "list").split() if "changelog" in name)
        first = cluster.acklog("consume", "--topic", topic, "--json", "-n", "1")
        return bool(json.loads(first)["offset"] > 0)

    with closing(reader_of(cluster, "counts", 1)) as reader:
        with Process(command, tmp_path / "first") as streams:
            feed()
            wait_for("the first counts", is_counted)
            kill_each_broker(cluster, feed, is_counted)
            wait_for("the changelog to be compacted", is_changelog_compacted)
            feed()
        # It is killed at work, and starts again without its stores.
        tasks = list(state.glob("wordcount/?_?"))
        assert tasks
        for task in tasks:
            shutil.rmtree(task)
        with Process(command, tmp_path / "second") as streams:
            feed()
            wait_for("the counts from the restored state", is_counted)


def connect_worker(cluster: Cluster, files: Path) -> Process:
    settings = {
        "bootstrap.servers": cluster.bootstrap,
        "group.id": "connect",
        "listeners": "http://127.0.0.1:0",
        "exactly.once.source.support": "enabled",
        **{f"{part}.converter": CONVERTER for part in ("key", "value")},
        **{f"{part}.storage.topic": f"connect-{part}" for part in ("config", "offset", "status")},
        # These only save time.
        "plugin.discovery": "service_load",
        "session.timeout.ms": 6000,
        "scheduled.rebalance.max.delay.ms": 0,
    }
    file = files.with_suffix(".properties")
    file.write_text("".join(f"{name}={value}\n" for name, value in settings.items()))
    command = java("org.apache.kafka.connect.cli.ConnectDistributed", str(file))
    command.insert(1, "-Dlog4j2.level=INFO")
    return Process(command, files)


def add_connector(worker: Process, config: Mapping[str, object]) -> None:
    wait_for("the worker to start", lambda: "Kafka Connect started" in worker.output())
    [url] = re.findall(r"REST server listening at (http://127\.0\.0\.1:\d+)", worker.output())
    body = json.dumps({"name": "mirror", "config": config}).encode()
    request = urllib.request.Request(
        f"{url}/connectors", body, {"Content-Type": "application/json"}
    )
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    direct.open(request, timeout=PATIENCE_SECONDS).close()


def set_retention(cluster: Cluster, topic: str, value: str) -> None:
    entry = ConfigEntry("retention.ms", value, incremental_operation=AlterConfigOpType.SET)
    resource = ConfigResource("topic", topic, incremental_configs=[entry])
    admin = AdminClient({"bootstrap.servers": cluster.bootstrap})
    admin.incremental_alter_configs([resource])[resource].result(PATIENCE_SECONDS)


def test_mirror_maker_on_distributed_connect_copies_a_topic_from_kafka_once(launch, tmp_path):
    target = launch()
    sent: list[int] = []
    copied: list[int] = []

    def feed() -> None:
        new = range(len(sent), len(sent) + 200)
        kafka.acklog("produce", "--topic=orders", "-K\t", stdin="".join(f"{n}\t{n}\n" for n in new))
        sent.extend(new)

    def is_copied() -> bool:
        worker.output()
        copied.extend(int(it.value() or 0) for it in reader.consume(10_000, 0.1) if not it.error())
        assert len(copied) == len(set(copied))
        return sorted(copied) == sent

    with connect_worker(target, tmp_path / "first") as worker:
        kafka = launch(brokers=1, flags=["--kafka-home", os.environ["KAFKA_HOME"]])
        kafka.create_topic("orders", "--partitions=3")
        feed()
        mirror = {
            "connector.class": "org.apache.kafka.connect.mirror.MirrorSourceConnector",
            "source.cluster.alias": "kafka",
            "source.cluster.bootstrap.servers": kafka.bootstrap,
            "target.cluster.bootstrap.servers": target.bootstrap,
            "topics": "orders",
            "replication.factor": 3,
            "offset-syncs.topic.location": "target",
            "refresh.topics.interval.seconds": 1,
            "sync.topic.configs.interval.seconds": 1,
        }
        add_connector(worker, mirror)
        wait_for("the topic", lambda: "kafka.orders" in target.acklog("topics", "list").split())
        reader = reader_of(target, "kafka.orders", 3)
        wait_for("the first records", is_copied)
        set_retention(kafka, "orders", "123456789")
        wait_for(
            "the topic's new setting",
            lambda: (
                "123456789" in target.acklog("topics", "describe", "kafka.orders", "--settings")
            ),
        )
        kill_each_broker(target, feed, is_copied)
        feed()
    # It is killed at work. The next worker finds the connector and its offsets in acklog.
    with closing(reader), connect_worker(target, tmp_path / "second") as worker:
        feed()
        wait_for("the records through the second worker", is_copied)
