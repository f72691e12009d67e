"""Stock consumers read from the follower in their own rack."""

import json
import re
from contextlib import ExitStack

import pytest

from clients import consumer
from harness import Process, run, wait_for
from test_reassignment import new_broker, wait_until_active

SELECTOR = "org.apache.kafka.common.replica.RackAwareReplicaSelector"
VALUE = "x" * 500_000


def bytes_sent_by(address: str) -> int:
    """Over the open connections that it has accepted, as the kernel counts them."""
    sockets = run(["ss", "-Htin", f"sport = :{address.rsplit(':', 1)[1]}"])
    return sum(map(int, re.findall(r"bytes_acked:(\d+)", sockets)))


@pytest.mark.parametrize("client", ["java", "confluent-kafka"])
def test_a_consumer_gets_its_records_from_the_follower_in_its_rack(launch, client, tmp_path):
    cluster = launch(brokers=1, settings={"replica.selector.class": SELECTOR})
    reader = consumer(client, cluster, "t", "g", "client.rack=near")
    with new_broker(cluster, tmp_path, 2, "near"), ExitStack() as stack:
        wait_until_active(cluster, 2)
        cluster.create_topic("t", "--replica-assignment=1:2")
        cluster.acklog("produce", "--topic=t", stdin=f"{VALUE}\n")
        process = stack.enter_context(Process(reader, tmp_path / "reader"))
        wait_for("the stored record", process.lines)
        cluster.acklog("produce", "--topic=t", stdin=f"{VALUE}\n")
        wait_for("the new record", lambda: len(process.lines()) == 2)
        assert [line.split("\t")[1] for line in process.lines()] == [VALUE, VALUE]
        brokers = json.loads(run(["kcat", "-b", cluster.bootstrap, "-L", "-J"]))["brokers"]
        [follower] = (broker["name"] for broker in brokers if broker["id"] == 2)
        assert bytes_sent_by(follower) > 2 * len(VALUE)
