"""`paced.py BOOTSTRAP TOPIC RATE` writes 1 KiB records with librdkafka's defaults, for ever.

For each ack it prints when the record was sent and when the ack came, in monotonic nanoseconds.
"""

import sys
import time
from functools import partial

from confluent_kafka import KafkaError, Message, Producer


def report(sent: int, error: KafkaError | None, message: Message) -> None:
    # librdkafka's own clock leaves out the wait for Python to poll.
    if error is None and (latency := message.latency()) is not None:
        print(sent, sent + round(latency * 1e9), flush=True)


def main() -> None:
    producer = Producer({"bootstrap.servers": sys.argv[1], "log_level": 0})
    due = time.monotonic()
    while True:
        time.sleep(max(0.0, due - time.monotonic()))
        producer.produce(sys.argv[2], bytes(1024), on_delivery=partial(report, time.monotonic_ns()))
        producer.poll(0)
        due += 1 / int(sys.argv[3])


if __name__ == "__main__":
    main()
