"""Stock consumers read from the follower in their own rack."""

import re

import pytest

from clients import consumer
from harness import Process, run, wait_for

SELECTOR = "org.apache.kafka.common.replica.RackAwareReplicaSelector"
VALUE = "x" * 500_000


def bytes_sent_by(address: str) -> int:
    """Over the open connections that it has accepted, as the kernel counts them."""
    sockets = run(["ss", "-Htin", f"sport = :{address.rsplit(':', 1)[1]}"])
    return sum(map(int, re.findall(r"bytes_acked:(\d+)", sockets)))


@pytest.mark.parametrize("client", ["java", "confluent-kafka"])
def test_a_consumer_gets_its_records_from_the_follower_in_its_rack(launch, client, tmp_path):
    cluster = launch(brokers=2, settings={"replica.selector.class": SELECTOR})
    cluster.stop(2)
    cluster.add_setting(2, "broker.rack", "near")
    cluster.start(2)
    cluster.create_topic("t", "--replica-assignment=1:2")
    cluster.acklog("produce", "--topic=t", stdin=f"{VALUE}\n")

    reader = consumer(client, cluster, "t", "g", "client.rack=near")
    with Process(reader, tmp_path / "reader") as process:
        wait_for("the stored record", process.lines)
        cluster.acklog("produce", "--topic=t", stdin=f"{VALUE}\n")
        wait_for("the new record", lambda: len(process.lines()) == 2)
        assert [line.split("\t")[1] for line in process.lines()] == [VALUE, VALUE]
        assert bytes_sent_by(cluster.address(2)) > 2 * len(VALUE)
