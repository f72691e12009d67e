"""Exactly-once processing while brokers die.

    TRANSFER BOOTSTRAP TRANSACTIONAL_ID

reads amounts from `orders`, in the group `bank`. For each it writes a debit and a credit to
`ledger`, in one transaction with its offsets. It aborts transactions on purpose too. It prints
`committed` after each commit, and `restart` if an error makes it start over.
"""

import sys
from contextlib import closing

import pytest
from confluent_kafka import Consumer, Producer, TopicPartition

from clients import BUILT, HERE, java
from harness import Cluster, Process, run, wait_for

PARTITIONS = 3
ORDERS_IN_A_ROUND = 100


def transfer(client: str, cluster: Cluster) -> list[str]:
    program = {
        "java": java("Transfer"),
        "confluent-kafka": [sys.executable, str(HERE / "python" / "transfer.py")],
        "franz-go": [str(BUILT / "transfer")],
        "kafkajs": ["node", str(BUILT.parent / "node" / "transfer.mjs")],
        "aiokafka": [sys.executable, str(HERE / "python" / "transfer_aiokafka.py")],
    }[client]
    return [*program, cluster.bootstrap, "teller"]


class Ledger:
    """Reads committed records from the start, as they come."""

    def __init__(self, cluster: Cluster) -> None:
        self._amounts: list[int] = []
        options = {"group.id": "audit", "reconnect.backoff.max.ms": 500}
        self._consumer = Consumer({"bootstrap.servers": cluster.bootstrap, **options})
        self._consumer.assign([TopicPartition("ledger", index, 0) for index in range(PARTITIONS)])

    def amounts(self) -> list[int]:
        entries = self._consumer.consume(10_000, 0.05)
        self._amounts += [int(entry.value() or 0) for entry in entries if not entry.error()]
        return sorted(self._amounts)

    def close(self) -> None:
        self._consumer.close()


@pytest.mark.parametrize("client", ["java", "confluent-kafka", "franz-go", "kafkajs", "aiokafka"])
def test_every_transfer_is_booked_once_while_each_broker_is_killed(client, cluster, tmp_path):
    for topic in ("orders", "ledger"):
        cluster.create_topic(topic, f"--partitions={PARTITIONS}")
    orders = iter(range(1, 1_000_000))
    placed: list[int] = []
    with (
        Process(transfer(client, cluster), tmp_path / "transfer") as teller,
        closing(Ledger(cluster)) as ledger,
    ):
        for broker in cluster.brokers:
            commits = teller.lines().count("committed")
            new = [next(orders) for _ in range(ORDERS_IN_A_ROUND)]
            cluster.acklog("produce", "--topic", "orders", stdin="".join(f"{n}\n" for n in new))
            placed += new
            wait_for("a commit", lambda seen=commits: teller.lines().count("committed") > seen)
            cluster.kill(broker)
            wait_for("the round to be booked", lambda: len(ledger.amounts()) >= 2 * len(placed))
            cluster.start(broker)
            for topic in ("orders", "ledger", "__consumer_offsets", "__transaction_state"):
                cluster.wait_in_sync(topic)

        expected = sorted([*placed, *(-amount for amount in placed)])
        assert ledger.amounts() == expected
        # These two cannot always carry a transaction over to another broker.
        restarts = [line for line in teller.lines() if line.startswith("restart")]
        assert client in ("kafkajs", "confluent-kafka") or restarts == []
    # A reader that comes later is served by other leaders.
    with closing(Ledger(cluster)) as ledger:
        wait_for("the whole ledger", lambda: len(ledger.amounts()) >= len(expected))
        assert ledger.amounts() == expected


def test_kafkas_tools_show_an_open_transaction_and_abort_it(launch):
    cluster = launch(brokers=1)
    cluster.create_topic("ledger", f"--partitions={PARTITIONS}")
    producer = Producer({"bootstrap.servers": cluster.bootstrap, "transactional.id": "teller"})
    producer.init_transactions()
    producer.begin_transaction()
    producer.produce("ledger", "1", partition=0)
    producer.flush()
    cluster.acklog("produce", "--topic", "ledger", "--partition", "0", stdin="2\n")

    def tool(*words: str) -> str:
        main = "org.apache.kafka.tools.TransactionsCommand"
        return run(java(main, "--bootstrap-server", cluster.bootstrap, *words))

    assert "Ongoing" in tool("list")
    assert "ledger-0" in tool("describe", "--transactional-id", "teller")
    with closing(Ledger(cluster)) as ledger:
        assert ledger.amounts() == []
        tool("abort", "--topic", "ledger", "--partition", "0", "--start-offset", "0")
        assert wait_for("the record behind the transaction", ledger.amounts) == [2]
