"""Puts confluent-kafka behind the command line that clients.py describes."""

import signal
import sys
import threading
from typing import Any

from confluent_kafka import Consumer, KafkaError, KafkaException, Message, Producer


def produce(topic: str, options: dict[str, Any]) -> None:
    def delivered(error: KafkaError | None, _: Message) -> None:
        if error:
            raise KafkaException(error)

    # Unlike Java and franz-go, librdkafka is idempotent only on request.
    producer = Producer({"enable.idempotence": options["acks"] == "all", **options})
    if "transactional.id" in options:
        producer.init_transactions()
    for line in sys.stdin:
        key, value = line.rstrip("\n").split("\t")
        producer.produce(
            topic, value or None, key, headers=[("origin", "interop")], on_delivery=delivered
        )
        producer.poll(0)
    producer.flush()


def consume(topic: str, options: dict[str, Any]) -> None:
    stopping = threading.Event()
    signal.signal(signal.SIGTERM, lambda *_: stopping.set())
    consumer = Consumer({"auto.offset.reset": "earliest", **options})
    consumer.subscribe([topic])
    while not stopping.is_set():
        if (message := consumer.poll(0.1)) is None:
            continue
        if message.error():
            raise KafkaException(message.error())
        headers = ",".join(f"{k}={text(v)}" for k, v in dict(message.headers() or []).items())
        print(text(message.key()), text(message.value()), headers, sep="\t", flush=True)
    consumer.close()


def text(data: bytes | str | None) -> str:
    return data.decode() if isinstance(data, bytes) else data or "NULL"


if __name__ == "__main__":
    action, bootstrap, topic, *pairs = sys.argv[1:]
    options = dict(pair.split("=", 1) for pair in pairs) | {"bootstrap.servers": bootstrap}
    {"produce": produce, "consume": consume}[action](topic, options)
