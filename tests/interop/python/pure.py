"""Puts aiokafka and kafka-python behind the command line that clients.py describes."""

import asyncio
import signal
import sys
import threading
from typing import Any

import aiokafka
import kafka

HEADERS = [("origin", b"interop")]
stopping = threading.Event()


def producer_settings(options: dict[str, str]) -> dict[str, Any]:
    acks, codec = options["acks"], options["compression.type"]
    return {
        "acks": acks if acks == "all" else int(acks),
        "enable_idempotence": acks == "all",
        "compression_type": None if codec == "none" else codec,
    }


def consumer_settings(options: dict[str, str]) -> dict[str, Any]:
    return {"group_id": options["group.id"], "auto_offset_reset": "earliest"}


def parse(line: str) -> dict[str, Any]:
    key, value = line.rstrip("\n").encode().split(b"\t")
    return {"key": key, "value": value or None, "headers": HEADERS}


def show(fetched: dict[Any, list[Any]]) -> None:
    for record in (record for records in fetched.values() for record in records):
        headers = ",".join(f"{name}={value.decode()}" for name, value in record.headers)
        value = (record.value or b"NULL").decode()
        print(record.key.decode(), value, headers, sep="\t", flush=True)


async def run_aiokafka(action: str, brokers: str, topic: str, options: dict[str, str]) -> None:
    if action == "produce":
        settings = producer_settings(options)
        async with aiokafka.AIOKafkaProducer(bootstrap_servers=brokers, **settings) as producer:
            sent = []
            while line := await asyncio.to_thread(sys.stdin.readline):
                sent.append(await producer.send(topic, **parse(line)))
            await asyncio.gather(*sent)
    else:
        settings = consumer_settings(options)
        async with aiokafka.AIOKafkaConsumer(topic, bootstrap_servers=brokers, **settings) as it:
            while not stopping.is_set():
                show(await it.getmany(timeout_ms=100))


def run_kafka_python(action: str, brokers: str, topic: str, options: dict[str, str]) -> None:
    if action == "produce":
        producer = kafka.KafkaProducer(bootstrap_servers=brokers, **producer_settings(options))
        for future in [producer.send(topic, **parse(line)) for line in sys.stdin]:
            future.get()
        producer.close()
    else:
        settings = consumer_settings(options)
        consumer = kafka.KafkaConsumer(topic, bootstrap_servers=brokers, **settings)
        # Without Kafka's initial rebalance delay, kafka-python 3.0 can join before it knows the
        # topic, and must then join again. It drops that assignment if a poll times out meanwhile.
        consumer.partitions_for_topic(topic)
        while not stopping.is_set():
            show(consumer.poll(timeout_ms=100))
        consumer.close()


if __name__ == "__main__":
    client, action, bootstrap, topic, *pairs = sys.argv[1:]
    options = dict(pair.split("=", 1) for pair in pairs)
    signal.signal(signal.SIGTERM, lambda *_: stopping.set())
    if client == "aiokafka":
        asyncio.run(run_aiokafka(action, bootstrap, topic, options))
    else:
        run_kafka_python(action, bootstrap, topic, options)
