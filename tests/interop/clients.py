"""One command line for every client, so that the same tests run on each.

    DRIVER produce BOOTSTRAP TOPIC acks=0|1|all compression.type=CODEC [NAME=VALUE]...

reads lines of `key<TAB>value`. It sends an empty value as null, adds the header `origin=interop`,
and fails if any record does.

    DRIVER consume BOOTSTRAP TOPIC group.id=GROUP [NAME=VALUE]...

prints lines of `key<TAB>value<TAB>headers`, with NULL for null. On SIGTERM it commits and leaves.
With `group.protocol=consumer`, a TOPIC that begins with `^` is a regular expression.
"""

import os
import sys
from pathlib import Path

from confluent_kafka.admin import AdminClient

from harness import PATIENCE_SECONDS, Cluster

HERE = Path(__file__).parent
# Where `run` puts what it compiles.
BUILT = HERE.parent.parent / "target" / "interop" / "bin"

CLIENTS = ["kafka-go", "franz-go", "java", "confluent-kafka", "kcat"]
# These run fewer tests, which keeps the suite short.
MORE_CLIENTS = ["sarama", "kafkajs", "aiokafka", "kafka-python"]


def java(main_class: str, *arguments: str) -> list[str]:
    class_path = f"{os.environ['KAFKA_HOME']}/libs/*:{BUILT}:{BUILT.parent}/applications/*"
    quick_start = ["-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "-Xmx256m"]
    return ["java", *quick_start, "-cp", class_path, main_class, *arguments]


def producer(
    client: str, cluster: Cluster, topic: str, *options: str, acks: str = "all", codec: str = "none"
) -> list[str]:
    options = (f"acks={acks}", f"compression.type={codec}", *options)
    if client == "kcat":
        return [*_kcat(cluster, options), "-P", "-t", topic, "-K\t", "-Z", "-Horigin=interop"]
    return [*_driver(client), "produce", cluster.bootstrap, topic, *options]


def consumer(client: str, cluster: Cluster, topic: str, group: str, *options: str) -> list[str]:
    if client == "kcat":
        kcat = _kcat(cluster, ("auto.offset.reset=earliest", *options))
        return [*kcat, "-uZ", "-f%k\t%s\t%h\n", "-G", group, topic]
    return [*_driver(client), "consume", cluster.bootstrap, topic, f"group.id={group}", *options]


def coordinator(cluster: Cluster, group: str) -> int:
    admin = AdminClient({"bootstrap.servers": cluster.bootstrap})
    described = admin.describe_consumer_groups([group])[group].result(PATIENCE_SECONDS)
    return int(described.coordinator.id)


def _kcat(cluster: Cluster, options: tuple[str, ...]) -> list[str]:
    return ["kcat", "-b", cluster.bootstrap, *(f"-X{option}" for option in options)]


def _driver(client: str) -> list[str]:
    match client:
        case "java":
            return java("Driver")
        case "confluent-kafka":
            return [sys.executable, str(HERE / "python" / "driver.py")]
        case "aiokafka" | "kafka-python":
            return [sys.executable, str(HERE / "python" / "pure.py"), client]
        case "kafkajs":
            return ["node", str(BUILT.parent / "node" / "driver.mjs")]
        case _:
            return [str(BUILT / "driver"), client]
