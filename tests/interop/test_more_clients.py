"""Further clients write, read in a group, and go on through changes of the cluster."""

import pytest

from clients import MORE_CLIENTS, consumer, producer
from harness import Process, run, wait_for


@pytest.mark.parametrize("client", MORE_CLIENTS)
def test_records_come_back_through_a_group_that_resumes_at_its_commit(client, launch, tmp_path):
    cluster = launch(brokers=1)
    cluster.create_topic("t")

    def write_and_read(acks: str, codec: str) -> None:
        records = [(f"{codec}{n}", "value " * 50 if n % 5 else "") for n in range(20)]
        lines = "".join(f"{key}\t{value}\n" for key, value in records)
        run(producer(client, cluster, "t", acks=acks, codec=codec), lines)
        expected = [f"{key}\t{value or 'NULL'}\torigin=interop" for key, value in records]
        with Process(consumer(client, cluster, "t", "g"), tmp_path / "reader") as reader:
            wait_for("the last record", lambda: expected[-1] in reader.lines())
            reader.stop()
            assert reader.lines() == expected

    write_and_read("1", "none")
    write_and_read("all", "gzip")


@pytest.mark.parametrize("client", MORE_CLIENTS)
def test_writing_goes_on_when_the_leader_dies(client, cluster, tmp_path):
    cluster.create_topic("t", "--replica-assignment=1:2:3")
    with Process(producer(client, cluster, "t"), tmp_path / "writer") as writer:
        writer.write("key\t0\n")
        wait_for("the first record", lambda: cluster.read("t"))
        writer.write("".join(f"key\t{n}\n" for n in range(1, 100)))
        cluster.kill(1)
        writer.write("key\t100\n")
        writer.finish()
    stored = sorted(map(int, cluster.read("t")))
    # Only sarama is not idempotent here.
    assert (sorted(set(stored)) if client == "sarama" else stored) == list(range(101))


@pytest.mark.parametrize("client", ["aiokafka", "kafkajs"])
def test_an_idempotent_producer_goes_on_in_a_topic_that_was_made_anew(client, launch, tmp_path):
    cluster = launch(brokers=1)
    cluster.create_topic("t")
    with Process(producer(client, cluster, "t"), tmp_path / "writer") as writer:
        writer.write("key\told\n")
        wait_for("the first record", lambda: cluster.read("t"))
        cluster.acklog("topics", "delete", "t")
        cluster.create_topic("t")
        writer.write("key\tnew\n")
        writer.finish()
    assert cluster.read("t") == ["new"]
