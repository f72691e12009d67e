"""`paced.py BOOTSTRAP TOPIC RATE` writes 1 KiB records with librdkafka's defaults, for ever.

For each record it prints its number, when it was sent and when its outcome came, in monotonic
nanoseconds, and then the error if it failed.
"""

import sys
import time
from functools import partial
from itertools import count
from threading import Thread

from confluent_kafka import KafkaError, Message, Producer


def report(number: int, sent: int, error: KafkaError | None, _: Message) -> None:
    print(number, sent, time.monotonic_ns(), *([error] if error else []), flush=True)


def serve(producer: Producer) -> None:
    """Python learns of an outcome only in a poll, so one is always waiting."""
    while True:
        producer.poll(1)


def main() -> None:
    producer = Producer({"bootstrap.servers": sys.argv[1], "log_level": 0})
    Thread(target=serve, args=[producer], daemon=True).start()
    due = time.monotonic()
    for number in count():
        time.sleep(max(0.0, due - time.monotonic()))
        told = partial(report, number, time.monotonic_ns())
        producer.produce(sys.argv[2], bytes(1024), on_delivery=told)
        due += 1 / int(sys.argv[3])


if __name__ == "__main__":
    main()
