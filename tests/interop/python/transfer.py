"""The loop that test_transactions.py describes, with librdkafka."""

import os
import sys
import threading
from collections.abc import Callable

from confluent_kafka import Consumer, KafkaException, Producer


def restart(reason: object) -> None:
    print("restart", reason, flush=True)
    os.execv(sys.executable, sys.orig_argv)


def retrying(call: Callable[[], object]) -> None:
    while True:
        try:
            call()
            return
        except KafkaException as failure:
            if not failure.args[0].retriable():
                raise


def transfer(producer: Producer, consumer: Consumer, amounts: list[bytes]) -> None:
    producer.begin_transaction()
    producer.produce("ledger", "1000000", "aborted")
    producer.flush()
    retrying(producer.abort_transaction)

    producer.begin_transaction()
    for amount in amounts:
        producer.produce("ledger", b"-" + amount, b"from-" + amount)
        producer.produce("ledger", amount, b"to-" + amount)
    offsets, group = consumer.position(consumer.assignment()), consumer.consumer_group_metadata()
    # If the group's coordinator has just died, librdkafka can wait for that broker for ever.
    watchdog = threading.Timer(5, restart, ["send_offsets_to_transaction hangs"])
    watchdog.start()
    retrying(lambda: producer.send_offsets_to_transaction(offsets, group))
    watchdog.cancel()
    retrying(producer.commit_transaction)


def run(bootstrap: str, transactional_id: str) -> None:
    # The defaults pause for up to 10 s after a broker has gone.
    shared = {"bootstrap.servers": bootstrap, "reconnect.backoff.max.ms": 500}
    producer = Producer({**shared, "transactional.id": transactional_id})
    retrying(producer.init_transactions)
    options = {"group.id": "bank", "enable.auto.commit": False, "auto.offset.reset": "earliest"}
    consumer = Consumer({**shared, **options, "group.instance.id": transactional_id})
    consumer.subscribe(["orders"])
    while True:
        orders = consumer.consume(5, 0.1)
        if amounts := [order.value() or b"" for order in orders if not order.error()]:
            transfer(producer, consumer, amounts)
            print("committed", flush=True)


if __name__ == "__main__":
    try:
        run(*sys.argv[1:])
    except KafkaException as error:
        restart(error)
