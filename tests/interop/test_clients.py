"""What every client must be able to do."""

import itertools
import struct
from collections import Counter
from pathlib import Path

import pytest
from confluent_kafka.admin import AdminClient

from clients import CLIENTS, consumer, coordinator, producer
from harness import PATIENCE_SECONDS, Cluster, Process, run, wait_for

# In the order of their ids in a batch header.
CODECS = ["none", "gzip", "snappy", "lz4", "zstd"]
ACKS_ON_THE_WIRE = {"0": "0", "1": "1", "all": "-1"}


def stored_codecs(segment: Path) -> set[str]:
    # The file is sparse and may be large; these tests write far less than this.
    with segment.open("rb") as file:
        data = file.read(4 << 20)
    codecs, at = set(), 0
    while at + 12 <= len(data) and (length := struct.unpack_from(">i", data, at + 8)[0]):
        codecs.add(CODECS[data[at + 22] & 7])
        at += 12 + length
    return codecs


def requests_by_acks(cluster: Cluster, broker: int) -> Counter[str]:
    name = 'acklog_produce_requests_total{{acks="{}"}}'
    counts = {k: cluster.metric(broker, name.format(v)) for k, v in ACKS_ON_THE_WIRE.items()}
    return Counter({acks: int(count) for acks, count in counts.items()})


def numbered(numbers: range) -> str:
    return "".join(f"{n}\t{n}\n" for n in numbers)


def numbers_read(reader: Process) -> set[int]:
    return {int(line.split("\t")[1]) for line in reader.lines()}


@pytest.mark.parametrize("client", CLIENTS)
def test_every_acks_level_and_codec_comes_back_through_a_group(client, cluster, tmp_path):
    cluster.create_topic("t", "--replica-assignment=1:2:3")
    expected: list[str] = []
    with Process(consumer(client, cluster, "t", "g"), tmp_path / "reader") as reader:
        for acks, codec in zip(itertools.cycle(ACKS_ON_THE_WIRE), CODECS, strict=False):
            # Clients skip compression unless it saves space.
            records = [(f"{codec}{n}", "value " * 50 if n % 5 else "") for n in range(50)]
            lines = "".join(f"{key}\t{value}\n" for key, value in records)
            before = requests_by_acks(cluster, 1)
            run(producer(client, cluster, "t", acks=acks, codec=codec), lines)
            expected.extend(f"{key}\t{value or 'NULL'}\torigin=interop" for key, value in records)
            wait_for(f"the {codec} records", lambda: len(reader.lines()) >= len(expected))
            assert set(requests_by_acks(cluster, 1) - before) == {acks}
        reader.stop()
        assert reader.lines() == expected
    assert stored_codecs(cluster.segments(3, "t")[0]) == set(CODECS)


@pytest.mark.parametrize("client", CLIENTS)
def test_writing_and_reading_go_on_when_a_leader_and_coordinator_dies(client, cluster, tmp_path):
    # Every broker leads a partition, so the coordinator does too.
    cluster.create_topic("t", "--replica-assignment=1:2:3,2:3:1,3:1:2")
    sent = 0
    with (
        Process(consumer(client, cluster, "t", "g"), tmp_path / "reader") as reader,
        Process(producer(client, cluster, "t"), tmp_path / "writer") as writer,
    ):

        def feed() -> int:
            nonlocal sent
            writer.write(numbered(range(sent, sent + 20)))
            sent += 20
            return len(reader.lines())

        wait_for("the first records", feed)
        victim = coordinator(cluster, "g")
        writer.write(numbered(range(sent, sent := sent + 1000)))
        cluster.kill(victim)
        feed()
        writer.finish()
        wait_for("every record", lambda: numbers_read(reader) == set(range(sent)))

    stored = sorted(map(int, cluster.read("t")))
    is_idempotent = client not in ("kafka-go", "kcat")
    assert (stored if is_idempotent else sorted(set(stored))) == list(range(sent))


@pytest.mark.parametrize("client", CLIENTS)
def test_committed_offsets_survive_the_coordinators_death(client, cluster, tmp_path):
    cluster.create_topic("t", "--partitions=3")

    def write_and_read(numbers: range) -> set[int]:
        cluster.acklog("produce", "--topic=t", "-K\t", stdin=numbered(numbers))
        with Process(consumer(client, cluster, "t", "g"), tmp_path / "reader") as reader:
            wait_for("the new records", lambda: numbers_read(reader) >= set(numbers))
            reader.stop()
            return numbers_read(reader)

    write_and_read(range(30))
    cluster.kill(coordinator(cluster, "g"))
    assert write_and_read(range(30, 60)) == set(range(30, 60))


def test_librdkafka_lists_the_cluster_and_creates_a_topic_by_writing_to_it(cluster):
    run(producer("kcat", cluster, "orders"), "key\tvalue\n")
    listing = run(["kcat", "-b", cluster.address(2), "-L"])
    assert "3 brokers" in listing
    assert 'topic "orders" with 1 partitions' in listing

    listed = AdminClient({"bootstrap.servers": cluster.address(3)})
    metadata = listed.list_topics(timeout=PATIENCE_SECONDS)
    assert sorted(metadata.brokers) == [1, 2, 3]
    assert sorted(metadata.topics["orders"].partitions[0].replicas) == [1, 2, 3]
