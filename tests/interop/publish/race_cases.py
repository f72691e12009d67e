"""What acklog and Kafka are raced on. Every topic has three replicas and min ISR 2."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Case:
    name: str
    title: str
    group: Literal["stock", "harder", "favourable"]
    # The generator is `acklog load`.
    client: Literal["java", "librdkafka", "generator"]
    partitions: int = 3
    producers: int = 1
    # Records in each transaction. With any, rates count commits.
    transaction: int = 0
    # The rate at which latency is compared, and the most requests a second that it can take.
    rate: int = 0
    requests: int = 0
    # How many times the usual window it runs.
    length: float = 1
    flags: str = ""
    topic_settings: tuple[str, ...] = ()


# With a linger of 5 ms, a request leaves every 5 ms or with every full batch of 15 records.
LINGERING_REQUESTS = 200 + 1000 // 15
# librdkafka's leave every 5 ms too, and when it turns to another partition, every 10 ms.
STICKY_REQUESTS = 200 + 100

JAVA_PROFILE = "--client-profile java"
BACKLOG_RATE = 20_000
# Its rate is each broker's limit in requests.
UNBATCHED = "unbatched"

CASES = [
    Case("java", "Java client", "stock", "java", rate=1000, requests=LINGERING_REQUESTS),
    Case("librdkafka", "librdkafka", "stock", "librdkafka", rate=1000, requests=STICKY_REQUESTS),
    Case(
        "transactions",
        "Java client, 16 producers, transactions of 10 records",
        "stock",
        "java",
        producers=16,
        transaction=10,
        rate=50,
        # Two writes, their two calls to the coordinator, the commit and two markers.
        requests=350,
    ),
    Case(
        "partitions",
        "100 partitions, 20 producers, random keys",
        "harder",
        "generator",
        partitions=100,
        producers=20,
        rate=300,
        requests=300,
        flags=f"{JAVA_PROFILE} --keys random --buffer-size 2MiB",
    ),
    Case(
        "backlog",
        f"A backlog is read beside {BACKLOG_RATE:,} records/s of writes",
        "harder",
        "generator",
        length=2.5,
        flags=JAVA_PROFILE,
    ),
    Case(
        "retention",
        "Segments roll and retention deletes them",
        "harder",
        "generator",
        length=4,
        flags=JAVA_PROFILE,
        topic_settings=(f"segment.bytes={8 << 20}", f"retention.bytes={8 << 20}"),
    ),
    Case(
        "large",
        "Batches of 512 KiB",
        "harder",
        "generator",
        flags=f"{JAVA_PROFILE} --batch-size 512KiB",
    ),
    Case(
        UNBATCHED,
        "One record of 100 B in each request, 100 requests in flight",
        "favourable",
        "generator",
        partitions=1,
        flags="--record-size 100 --batch-size 0 --in-flight 100",
    ),
    Case(
        "one-transaction",
        "Java client, one producer, transactions of 10 records back to back",
        "favourable",
        "java",
        transaction=10,
    ),
]
