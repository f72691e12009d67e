"""Exactly-once processing while brokers die.

    TRANSFER BOOTSTRAP TRANSACTIONAL_ID

reads amounts from `orders`, in the group `bank`. For each it writes a debit and a credit to
`ledger`, in one transaction with its offsets. It aborts transactions on purpose too. It prints
`committed` after each commit, and `restart` if an error makes it start over.
"""

import sys
from contextlib import closing
from functools import partial

import pytest
from confluent_kafka import Consumer, Producer, TopicPartition

from clients import BUILT, HERE, java
from harness import Cluster, Process, run, wait_for
from test_reassignment import new_broker

MEGABYTE = 1 << 20
PARTITIONS = 3
ORDERS_IN_A_ROUND = 100
CONSOLE_CONSUMER = "org.apache.kafka.tools.consumer.ConsoleConsumer"
TRANSACTIONS_TOOL = "org.apache.kafka.tools.TransactionsCommand"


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


def has_committed_since(teller: Process, commits: int) -> bool:
    return teller.lines().count("committed") > commits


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
            placed.extend(new)
            wait_for("a commit", partial(has_committed_since, teller, commits))
            cluster.kill(broker)
            wait_for("the round to be booked", lambda: len(ledger.amounts()) >= 2 * len(placed))
            cluster.start(broker)
            cluster.wait_in_sync()

        expected = sorted([*placed, *(-amount for amount in placed)])
        assert ledger.amounts() == expected
        # franz-go gives some requests up when it dials a dead broker, which no reply can prevent.
        lines = (line for line in teller.lines() if "unable to dial" not in line)
        restarts = [line for line in lines if line.startswith("restart")]
        # These two cannot always carry a transaction over to another broker.
        assert client in ("kafkajs", "confluent-kafka") or restarts == []
    # A reader that comes later is served by other leaders.
    with closing(Ledger(cluster)) as ledger:
        wait_for("the whole ledger", lambda: len(ledger.amounts()) >= len(expected))
        assert ledger.amounts() == expected


@pytest.mark.parametrize("client", ["java", "franz-go"])
def test_a_producer_takes_a_new_id_from_a_commit_after_a_crash(client, launch, tmp_path):
    """The controller cannot tell that the only replica of the transaction log lost nothing."""
    cluster = launch(brokers=1)
    for topic in ("orders", "ledger"):
        cluster.create_topic(topic, f"--partitions={PARTITIONS}")
    with (
        Process(transfer(client, cluster), tmp_path / "transfer") as teller,
        closing(Ledger(cluster)) as ledger,
    ):

        def book(amount: int) -> set[str]:
            """Returns the producer ids that the coordinators know afterwards."""
            cluster.acklog("produce", "--topic", "orders", stdin=f"{amount}\n")
            wait_for("the booking", lambda: len(ledger.amounts()) >= 2 * amount)
            tool = java(TRANSACTIONS_TOOL, "--bootstrap-server", cluster.bootstrap, "list")
            return {line.split()[2] for line in run(tool).splitlines() if line.startswith("teller")}

        before = book(1)
        cluster.kill(1)
        cluster.start(1)
        cluster.wait_in_sync()
        after = book(2)
        assert before != after == book(3)
        assert ledger.amounts() == [-3, -2, -1, 1, 2, 3]
        lines = (line for line in teller.lines() if "unable to dial" not in line)
        assert [line for line in lines if line.startswith("restart")] == []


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
        return run(java(TRANSACTIONS_TOOL, "--bootstrap-server", cluster.bootstrap, *words))

    assert "Ongoing" in tool("list")
    assert "ledger-0" in tool("describe", "--transactional-id", "teller")
    with closing(Ledger(cluster)) as ledger:
        assert ledger.amounts() == []
        tool("abort", "--topic", "ledger", "--partition", "0", "--start-offset", "0")
        assert wait_for("the record behind the transaction", ledger.amounts) == [2]


def test_kafkas_decoders_read_both_internal_topics(launch, tmp_path):
    one_partition = {"offsets.topic.num.partitions": 1, "transaction.state.log.num.partitions": 1}
    cluster = launch(brokers=1, settings=one_partition)
    cluster.create_topic("orders")
    options = {"bootstrap.servers": cluster.bootstrap}
    producer = Producer({**options, "transactional.id": "teller"})
    producer.init_transactions()
    for protocol in ("classic", "consumer"):
        with closing(Consumer({**options, "group.id": protocol, "group.protocol": protocol})) as it:
            it.subscribe(["orders"])
            wait_for("an assignment", lambda: it.poll(0) or it.assignment())
            producer.begin_transaction()
            offsets = [TopicPartition("orders", 0, 42)]
            producer.send_offsets_to_transaction(offsets, it.consumer_group_metadata())
            producer.commit_transaction()
    formatter = "--formatter=org.apache.kafka.tools.consumer.OffsetsMessageFormatter"
    console = ["--bootstrap-server", cluster.bootstrap, "--topic=__consumer_offsets", formatter]
    command = java(CONSOLE_CONSUMER, *console, "--partition=0", "--offset=earliest")
    with Process(command, tmp_path / "console") as reader:
        # It prints no line ends.
        wait_for("both commits", lambda: reader.output().count('"offset":42') == 2)
        assert '{"group":"consumer","topic":"orders","partition":0}' in reader.output()
    cluster.stop(1)

    def decode(topic: str, decoder: str) -> str:
        return run(
            java("kafka.tools.DumpLogSegments", decoder, f"--files={cluster.segments(1, topic)[0]}")
        )

    groups = decode("__consumer_offsets", "--offsets-decoder")
    assert "Error" not in groups
    assert all(f'key: {{"type":"{kind}"' in groups for kind in (1, 2, 3, 5, 6, 7, 8))
    assert '"offset":42' in groups
    assert '"subscribedTopicNames":["orders"]' in groups
    transactions = decode("__transaction_state", "--transaction-log-decoder")
    assert "Error" not in transactions
    assert '"transactionalId":"teller"' in transactions
    assert '"transactionStatus":4' in transactions


def test_the_transaction_log_grows_to_three_replicas_and_stays_small(launch, tmp_path):
    settings = {
        "transaction.state.log.num.partitions": 1,
        "transaction.state.log.segment.bytes": MEGABYTE,
        # `acklog cluster` would set these to its number of brokers.
        "transaction.state.log.replication.factor": "",
        "offsets.topic.replication.factor": "",
    }
    cluster = launch(brokers=1, settings=settings)
    cluster.create_topic("ledger", f"--partitions={PARTITIONS}")
    idle, busy = (
        Producer({"bootstrap.servers": cluster.bootstrap, "transactional.id": name})
        for name in ("idle", "busy" * 7500)
    )
    for producer in (idle, busy):
        producer.init_transactions()
    idle.begin_transaction()
    idle.produce("ledger", "7", partition=1)
    idle.flush()
    # Each writes that long id three times: 9 MB in all.
    for _ in range(100):
        busy.begin_transaction()
        busy.produce("ledger", "0", partition=0)
        busy.commit_transaction()
    wait_for("the compaction", lambda: len(cluster.segments(1, "__transaction_state")) <= 4)

    def is_on_three_brokers() -> bool:
        topics = ("__transaction_state", "__consumer_offsets")
        return all(len(p.isr) == 3 for topic in topics for p in cluster.partitions(topic))

    with new_broker(cluster, tmp_path, 2, "a"), new_broker(cluster, tmp_path, 3, "a"):
        wait_for("three replicas", is_on_three_brokers)
        # A replica that was built from the compacted log becomes the coordinator.
        cluster.stop(1)
        cluster.start(1)
        idle.commit_transaction()
        with closing(Ledger(cluster)) as ledger:
            wait_for("the ledger", lambda: ledger.amounts() == [0] * 100 + [7])
