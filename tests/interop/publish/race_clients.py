"""The three clients of the race. Each measures once, and gives `per_second` or more."""

import json
import os
import random
import subprocess
import time
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from statistics import quantiles
from threading import Thread
from typing import Any

from confluent_kafka import KafkaError, Message, Producer, libversion
from race_cases import BACKLOG_RATE, Case

Figures = dict[str, Any]
# When measuring begins and ends.
Window = tuple[float, float]
COMMAND_TIMEOUT = 120


@dataclass(frozen=True)
class Order:
    case: Case
    bootstrap: str
    topic: str
    # Zero is flat out.
    rate: int
    warmup: float
    seconds: float


def acklog(*arguments: str) -> str:
    command = [os.environ["ACKLOG"], *arguments]
    done = subprocess.run(command, capture_output=True, text=True, timeout=COMMAND_TIMEOUT)
    if done.returncode != 0:
        raise RuntimeError(f"acklog {arguments[0]} failed: {done.stderr}")
    return done.stdout


class Java:
    def __init__(self) -> None:
        source = str(Path(__file__).with_name("Race.java"))
        command = ["java", "-cp", f"{os.environ['KAFKA_HOME']}/libs/*", source]
        pipe = subprocess.PIPE
        self.process = subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True)

    def measure(self, order: Order) -> Figures:
        assert self.process.stdin
        assert self.process.stdout
        place = [order.bootstrap, order.topic, order.case.producers, order.case.transaction]
        print(*place, order.rate, order.warmup, order.seconds, file=self.process.stdin, flush=True)
        # The client's own error messages come the same way.
        answer = next((line for line in self.process.stdout if line.startswith("{")), "{}")
        if not (figures := dict(json.loads(answer))):
            raise RuntimeError("the Java client failed")
        return figures


def librdkafka(order: Order) -> Figures:
    producer = Producer({"bootstrap.servers": order.bootstrap, "log_level": 0})
    value = random.Random(1).randbytes(1024)
    producer.produce(order.topic, value)
    producer.flush(COMMAND_TIMEOUT)
    opens = time.monotonic() + order.warmup
    write = write_paced if order.rate else write_flat_out
    figures = write(producer, order, value, (opens, opens + order.seconds))
    return {**figures, "version": libversion()[0]}


def write_flat_out(producer: Producer, order: Order, value: bytes, window: Window) -> Figures:
    opens, closes = window
    acks: list[float] = []

    def note(error: KafkaError | None, _: Message) -> None:
        if error is None:
            acks.append(time.monotonic())

    count = 0
    while time.monotonic() < closes:
        try:
            producer.produce(order.topic, value, on_delivery=note)
            count += 1
            if count % 100 == 0:
                producer.poll(0)
        except BufferError:
            producer.poll(0.001)
    producer.flush(COMMAND_TIMEOUT)
    if len(acks) < count:
        raise RuntimeError(f"librdkafka failed to write {count - len(acks)} records")
    return {"per_second": sum(opens <= acked < closes for acked in acks) / order.seconds}


def write_paced(producer: Producer, order: Order, value: bytes, window: Window) -> Figures:
    """Python learns of an ack only in a poll, so a second thread always waits in one."""
    opens, closes = window
    steps = range(-round(order.warmup * order.rate), round(order.seconds * order.rate))
    outcomes: list[tuple[float, float, KafkaError | None]] = []

    def note(due: float, error: KafkaError | None, _: Message) -> None:
        outcomes.append((due, time.monotonic(), error))

    def serve() -> None:
        while len(outcomes) < len(steps) and time.monotonic() < closes + COMMAND_TIMEOUT:
            producer.poll(0.1)

    poller = Thread(target=serve)
    poller.start()
    for due in (opens + step / order.rate for step in steps):
        time.sleep(max(0.0, due - time.monotonic()))
        producer.produce(order.topic, value, on_delivery=partial(note, due))
    poller.join()
    acks = [(due, acked) for due, acked, error in outcomes if error is None]
    if len(acks) < len(steps):
        raise RuntimeError(f"librdkafka failed to write {len(steps) - len(acks)} records")
    cuts = quantiles([(acked - due) * 1e3 for due, acked in acks if due >= opens], n=100)
    return {
        "per_second": sum(opens <= acked < closes for _, acked in acks) / order.seconds,
        "p50_ms": cuts[49],
        "p99_ms": cuts[98],
    }


def generator(order: Order) -> Figures:
    flags = [*order.case.flags.split(), f"--producers={order.case.producers}", "--json"]
    flags += [f"--warmup={order.warmup * 1e3:.0f}ms", f"--duration={order.seconds * 1e3:.0f}ms"]
    if order.case.name == "backlog":
        backlog = int(0.7 * order.seconds * BACKLOG_RATE * 1024)
        flags += [f"--rate={BACKLOG_RATE}", f"--backlog={backlog}"]
    else:
        flags += [f"--rate={order.rate or 'max'}"]
    cell = json.loads(acklog("load", "-b", order.bootstrap, "--topic", order.topic, *flags))
    if cell["audit"]["lost"] > 0:
        raise RuntimeError(f"{cell['audit']['lost']} records were lost")
    return {
        "per_second": cell["drain_megabytes_per_second"] or cell["records_per_second"],
        "p50_ms": cell["ack_latency_us"]["p50"] / 1e3,
        "p99_ms": cell["ack_latency_us"]["p99"] / 1e3,
        "cell": cell,
    }
