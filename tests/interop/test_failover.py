"""What each setting survives and what it loses, as confluent-kafka sees it on real processes."""

import shutil
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import pytest
from confluent_kafka import OFFSET_BEGINNING, Consumer, KafkaError, Producer, TopicPartition

from harness import PATIENCE_SECONDS, Cluster, wait_for

TOPIC = "t"
COMBINED = ["--controllers", "3", "--combined"]
# Where a test freezes nodes itself, a busy machine must not get them fenced meanwhile.
NO_SILENT_FENCING = {"broker.session.timeout.ms": 600_000}


class Writer:
    """A producer that keeps what its application is told."""

    def __init__(self, bootstrap: str, settings: Mapping[str, Any]) -> None:
        quick = {"retry.backoff.ms": 20, "reconnect.backoff.max.ms": 200, "log_level": 0}
        self.producer = Producer({"bootstrap.servers": bootstrap, **quick, **settings})
        self.acked: dict[str, tuple[int, int]] = {}
        self.errors: list[int] = []

    def send(self, name: str, partition: int = 0, padding: int = 0) -> None:
        def told(error: Any, message: Any) -> None:
            if error:
                self.errors.append(error.code())
            else:
                self.acked[name] = (message.partition(), message.offset())

        self.producer.produce(TOPIC, bytes(padding), name, partition=partition, on_delivery=told)

    def flush(self) -> None:
        assert self.producer.flush(PATIENCE_SECONDS) == 0

    def write(self, names: Sequence[str], padding: int = 0) -> list[int]:
        """Gives the errors, one for each record that failed."""
        self.errors.clear()
        for name in names:
            self.send(name, padding=padding)
        self.flush()
        return self.errors


@dataclass
class Load:
    writer: Writer
    sent: list[str] = field(default_factory=list)

    def wait_for_more(self) -> None:
        """Waits until a record that is sent from now on is acknowledged, on every partition."""
        names = [str(len(self.sent) + ahead) for ahead in range(100, 103)]
        wait_for("writes to go on", lambda: all(name in self.writer.acked for name in names))


@contextmanager
def under_load(cluster: Cluster) -> Iterator[Load]:
    """Keeps three partitions busy, then demands every record once, in order, where it was acked."""
    cluster.create_topic(TOPIC, "--partitions", "3", "--min-isr", "2")
    settings = {"enable.idempotence": True, "linger.ms": 0, "batch.num.messages": 10}
    load, done = Load(Writer(cluster.bootstrap, settings)), threading.Event()

    def produce() -> None:
        while not done.is_set():
            while len(load.writer.producer) < 300:
                name = str(len(load.sent))
                load.writer.send(name, partition=len(load.sent) % 3, padding=100)
                load.sent.append(name)
            load.writer.producer.poll(0.01)

    thread = threading.Thread(target=produce)
    thread.start()
    try:
        load.wait_for_more()
        yield load
    finally:
        done.set()
        thread.join()
    load.writer.flush()
    assert load.writer.errors == []
    for partition in range(3):
        names = load.sent[partition::3]
        assert read(cluster.bootstrap, partition) == names
        places = [load.writer.acked[name] for name in names]
        assert places == [(partition, offset) for offset in range(len(names))]


def read(bootstrap: str, partition: int = 0) -> list[str]:
    """The key of every record that readers may see."""
    settings = {"group.id": "unused", "enable.auto.commit": False, "enable.partition.eof": True}
    quick = {"fetch.wait.max.ms": 10, "fetch.queue.backoff.ms": 10, "log_level": 0}
    consumer = Consumer({"bootstrap.servers": bootstrap, **settings, **quick})
    consumer.assign([TopicPartition(TOPIC, partition, OFFSET_BEGINNING)])
    keys: list[str] = []
    try:
        while True:
            message = consumer.poll(PATIENCE_SECONDS)
            assert message is not None, "the partition's end never came"
            if error := message.error():
                assert error.code() == KafkaError._PARTITION_EOF
                return keys
            keys.append((message.key() or b"").decode())
    finally:
        consumer.close()


def names(prefix: str, count: int = 5) -> list[str]:
    return [f"{prefix}{number}" for number in range(count)]


def create(cluster: Cluster, min_isr: int) -> list[str]:
    """Makes one partition on brokers 1, 2 and 3, and gives the records that all of them hold."""
    cluster.create_topic(TOPIC, "--replica-assignment", "1:2:3", "--min-isr", str(min_isr))
    assert Writer(cluster.bootstrap, {"acks": "all"}).write(names("safe")) == []
    return names("safe")


def expect(
    cluster: Cluster,
    leader: int | None,
    isr: Sequence[int],
    elr: Sequence[int] = (),
    last_known_elr: Sequence[int] = (),
) -> None:
    """Waits until `acklog topics describe` shows this."""
    expected = (leader, list(isr), list(elr), list(last_known_elr))

    def is_shown() -> bool:
        shown = cluster.partitions(TOPIC)[0]
        return (shown.leader, sorted(shown.isr), shown.elr, shown.last_known_elr) == expected

    wait_for(f"leader, ISR, ELR and last known ELR to be {expected}", is_shown)


def read_when_healed(cluster: Cluster) -> list[str]:
    """A new leader's high watermark may trail, so this reads up to a record written afterwards."""
    cluster.wait_in_sync(TOPIC)
    assert Writer(cluster.bootstrap, {"enable.idempotence": True}).write(["end"]) == []
    *records, last = read(cluster.bootstrap)
    assert last == "end"
    return records


def lossy_elections(cluster: Cluster) -> int:
    """How many the controller has warned of."""
    log = next(cluster.folder.glob("*-101/server.log"))
    lines = log.read_text().splitlines()
    return sum(f" {TOPIC}-0: " in line and "records may be lost" in line for line in lines)


@pytest.mark.parametrize("flags", [[], COMBINED], ids=["dedicated", "combined"])
def test_killing_each_leader_under_load_loses_and_doubles_nothing(launch, flags):
    cluster = launch(flags=flags)
    with under_load(cluster) as load:
        for partition in range(3):
            leader = cluster.partitions(TOPIC)[partition].leader
            cluster.kill(leader)
            load.wait_for_more()
            cluster.start(leader)
            cluster.wait_in_sync(TOPIC)


def test_a_rolling_restart_sends_no_error_to_the_application(launch):
    cluster = launch(flags=COMBINED)
    with under_load(cluster) as load:
        for broker in cluster.brokers:
            cluster.stop(broker)
            load.wait_for_more()
            cluster.start(broker)
            cluster.wait_in_sync(TOPIC)


def test_a_leader_left_without_followers_or_controller_refuses_acks_all(launch):
    cluster = launch(flags=COMBINED)
    safe = create(cluster, min_isr=2)
    assert read(cluster.bootstrap) == safe
    cluster.kill(2)
    cluster.kill(3)
    writer = Writer(cluster.address(1), {"acks": "all", "retries": 0})
    # A write that beats the news of the second death is appended, and refused afterwards.
    refusals = [KafkaError.NOT_ENOUGH_REPLICAS, KafkaError.NOT_ENOUGH_REPLICAS_AFTER_APPEND]
    assert writer.write(["early"])[0] in refusals
    assert writer.write(names("refused")) == [KafkaError.NOT_ENOUGH_REPLICAS] * 5
    assert Writer(cluster.address(1), {"acks": 1}).write(names("hidden")) == []
    assert read(cluster.address(1)) == safe

    cluster.start(2)
    cluster.start(3)
    records = [name for name in read_when_healed(cluster) if name != "early"]
    assert records == safe + names("hidden")


@pytest.mark.parametrize("second_stops_cleanly", [True, False])
def test_a_crashed_leader_waits_for_an_eligible_replica(launch, second_stops_cleanly):
    cluster = launch()
    safe = create(cluster, min_isr=2)
    writer = Writer(cluster.address(1), {"acks": "all", "retries": 0})
    cluster.kill(3)
    expect(cluster, leader=1, isr=[1, 2])
    assert writer.write(names("two")) == []
    (cluster.stop if second_stops_cleanly else cluster.kill)(2)
    expect(cluster, leader=1, isr=[1], elr=[2])
    assert writer.write(["refused"]) == [KafkaError.NOT_ENOUGH_REPLICAS]

    cluster.kill(1)

    # Broker 3 is there to be asked. It lacks committed records, and must not be elected.
    cluster.start(3)
    expect(cluster, leader=None, isr=[], elr=[1, 2], last_known_elr=[1])
    cluster.start(1)
    expect(cluster, leader=None, isr=[], elr=[2], last_known_elr=[1])
    cluster.start(2)
    expect(cluster, leader=2 if second_stops_cleanly else 1, isr=[1, 2, 3])
    assert lossy_elections(cluster) == (0 if second_stops_cleanly else 1)
    assert read_when_healed(cluster) == safe + names("two")


def test_acks_1_loses_what_a_cut_off_leader_acknowledged(launch):
    cluster = launch(settings=NO_SILENT_FENCING)
    safe = create(cluster, min_isr=2)
    assert read(cluster.bootstrap) == safe
    others = [2, 3, 101]
    for node in others:
        cluster.freeze(node)
    # More than the frozen followers' sockets can hold for them.
    risky = names("risky", 400)
    assert Writer(cluster.address(1), {"acks": 1}).write(risky, padding=100_000) == []
    assert read(cluster.address(1)) == safe
    cluster.kill(1)
    for node in others:
        cluster.thaw(node)
    expect(cluster, leader=2, isr=[2, 3])
    cluster.start(1)

    records = read_when_healed(cluster)
    assert len(safe) <= len(records) < len(safe + risky)
    assert records == (safe + risky)[: len(records)]


@pytest.mark.parametrize("min_isr", [1, 2])
def test_acks_all_loses_records_with_one_disk_only_if_the_minimum_is_1(launch, min_isr):
    cluster = launch()
    safe = create(cluster, min_isr)
    cluster.stop(3)
    cluster.stop(2)
    writer = Writer(cluster.address(1), {"acks": "all", "retries": 0})
    writer.write(names("lone"))
    assert list(writer.acked) == (names("lone") if min_isr == 1 else [])
    cluster.kill(1)
    shutil.rmtree(cluster.segments(1, TOPIC)[0].parents[1])
    for broker in cluster.brokers:
        cluster.start(broker)
    if min_isr == 1:
        # The partition waits for the disk with its only whole copy, until that is given up.
        assert cluster.partitions(TOPIC)[0].leader is None
        cluster.acklog("topics", "elect", TOPIC, "--unclean")

    assert read_when_healed(cluster) == safe
    assert lossy_elections(cluster) == (1 if min_isr == 1 else 0)


def test_an_unclean_election_loses_committed_records(launch):
    cluster = launch()
    safe = create(cluster, min_isr=2)
    cluster.stop(3)
    assert Writer(cluster.address(1), {"acks": "all"}).write(names("committed")) == []
    assert read(cluster.address(1)) == safe + names("committed")
    cluster.stop(2)
    cluster.stop(1)
    cluster.start(3)
    expect(cluster, leader=None, isr=[], elr=[1, 2], last_known_elr=[1])

    cluster.acklog("topics", "alter", TOPIC, "--config", "unclean.leader.election.enable=true")
    expect(cluster, leader=3, isr=[3])
    cluster.start(1)
    cluster.start(2)
    assert read_when_healed(cluster) == safe
    assert lossy_elections(cluster) == 1


@pytest.mark.parametrize("idempotence", [False, True])
def test_a_retry_is_stored_twice_only_without_idempotence(launch, idempotence):
    cluster = launch(settings=NO_SILENT_FENCING)
    safe = create(cluster, min_isr=2)
    settings = {"acks": "all", "request.timeout.ms": 200, "enable.idempotence": idempotence}
    writer = Writer(cluster.address(1), settings)

    def requests() -> float:
        return float(cluster.metric(1, 'acklog_produce_requests_total{acks="-1"}'))

    # librdkafka asks any broker for its producer id, so that comes before the freeze.
    assert writer.write(["first"]) == []
    cluster.freeze(3)
    before = requests()
    writer.send("retried")
    wait_for("the write to time out and be sent again", lambda: requests() >= before + 2)
    cluster.thaw(3)
    writer.flush()

    assert writer.errors == []
    records = read_when_healed(cluster)
    assert list(dict.fromkeys(records)) == [*safe, "first", "retried"]
    assert (records.count("retried") == 1) == idempotence
