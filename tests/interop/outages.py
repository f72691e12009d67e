"""Measures how long stock producers pause when their leader stops, dies or falls silent."""

import argparse
import io
import json
import os
import re
import statistics
import sys
import tempfile
import time
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, redirect_stdout
from dataclasses import asdict, dataclass
from itertools import pairwise
from pathlib import Path

import confluent_kafka

import stock_producers
from clients import HERE
from harness import ACKLOG, Cluster, run, wait_for
from stock_producers import StockProducer

BROKERS = ["acklog", "kafka"]
FAULTS = ["SIGTERM", "SIGKILL", "SIGSTOP"]
TOPIC = "outages"
RATE = 500
SECOND = 10**9
# franz-go asks for metadata at most every 5 s, and has just done so when it starts.
WARM_UP = 5 * SECOND
# Over librdkafka's socket timeout of 60 s, which is the longest of the clients' timers.
OUTAGE_LIMIT = 90 * SECOND
# What the trial of a silent leader takes, for the time budget.
SILENCE_SECONDS = 75
POLL_SECONDS = 0.25


@dataclass(frozen=True)
class Outage:
    """What one client saw of one fault."""

    broker: str
    fault: str
    client: str
    # The longest time without an ack: across the fault, and in the 2 s before it.
    pause_ms: float
    healthy_pause_ms: float
    # If not, the pause is a lower bound.
    recovered: bool
    acknowledged: int
    failed: int
    errors: list[str]
    # From the signal until the process was gone.
    exit_ms: float | None


def longest_pause_ms(producer: StockProducer, since: int, until: int) -> float:
    """From the last ack before `since`, so that a pause which spans it counts whole."""
    acks = sorted(w.done for w in producer.writes.values() if not w.error and w.done <= until)
    first = max((ack for ack in acks if ack <= since), default=since)
    times = [first, *(ack for ack in acks if ack > since), until]
    return round(max(later - earlier for earlier, later in pairwise(times)) / 1e6, 1)


class Trial:
    """New clients, and one fault of the leader."""

    def __init__(self, stack: ExitStack, broker: str, cluster: Cluster, fault: str) -> None:
        self.broker, self.cluster, self.fault = broker, cluster, fault
        self.leader = wait_for("a leader", lambda: cluster.partitions(TOPIC)[0].leader)
        self.producers = stock_producers.start(stack, cluster, TOPIC, RATE)
        self.began = self.signalled = 0

    def have_passed(self, moment: int) -> bool:
        # No shortcut, since asking also reads each client's output.
        passed = [producer.has_passed(moment) for producer in self.producers.values()]
        return all(passed)

    def warm_up(self) -> None:
        wait_for("each client's first ack", lambda: self.have_passed(0))
        firsts = [min(w.done for w in p.writes.values()) for p in self.producers.values()]
        time.sleep(max(0, max(firsts) + WARM_UP - time.monotonic_ns()) / SECOND)

    def inject(self) -> None:
        cluster = self.cluster
        act = {"SIGTERM": cluster.stop, "SIGKILL": cluster.kill, "SIGSTOP": cluster.freeze}
        self.began = time.monotonic_ns()
        act[self.fault](self.leader)
        self.signalled = time.monotonic_ns()

    def finish(self) -> list[Outage]:
        settled = self.signalled + SECOND // 2
        while time.monotonic_ns() < self.began + OUTAGE_LIMIT and not self.have_passed(settled):
            time.sleep(POLL_SECONDS)
        return [self.outage(name, producer, settled) for name, producer in self.producers.items()]

    def outage(self, client: str, producer: StockProducer, settled: int) -> Outage:
        recovered, errors = producer.has_passed(settled), producer.errors()
        last = max(write.done for write in producer.writes.values())
        exit_ms = round((self.signalled - self.began) / 1e6, 1)
        return Outage(
            self.broker,
            self.fault,
            client,
            longest_pause_ms(producer, self.began, last if recovered else time.monotonic_ns()),
            longest_pause_ms(producer, self.began - 2 * SECOND, self.began),
            recovered,
            len(producer.writes) - len(errors),
            len(errors),
            sorted({re.sub(r"\d{4,}", "N", error)[:160] for error in errors})[:5],
            None if self.fault == "SIGSTOP" else exit_ms,
        )


def measure(clusters: Mapping[str, Cluster], fault: str) -> list[Outage]:
    """Does the fault to all these clusters at once."""
    with ExitStack() as stack:
        trials = [Trial(stack, broker, cluster, fault) for broker, cluster in clusters.items()]
        for trial in trials:
            trial.warm_up()
        for trial in trials:
            trial.inject()
        outages = [outage for trial in trials for outage in trial.finish()]
    for trial in trials:
        pauses = (f"{o.client} {o.pause_ms:.0f} ms" for o in outages if o.broker == trial.broker)
        print(f"{trial.broker}, {fault}: {', '.join(pauses)}", file=sys.stderr)
        if fault == "SIGSTOP":
            trial.cluster.thaw(trial.leader)
        else:
            trial.cluster.start(trial.leader)
            trial.cluster.wait_in_sync(TOPIC)
    return outages


def launch(stack: ExitStack, broker: str, folder: Path) -> Cluster:
    flags = ["--kafka-home", os.environ["KAFKA_HOME"]] if broker == "kafka" else []
    settings = {"auto.leader.rebalance.enable": "false"}
    cluster = stack.enter_context(Cluster(folder / broker, 3, settings, flags))
    cluster.acklog("topics", "create", TOPIC, "--replica-assignment", "1:2:3", "--min-isr", "2")
    cluster.wait_in_sync(TOPIC)
    return cluster


def measure_all(options: argparse.Namespace, outages: list[Outage]) -> None:
    """Adds to `outages` as it goes, so that a failure keeps what came before it."""
    is_silent = "SIGSTOP" in options.faults
    deadline = time.monotonic() + options.seconds - SILENCE_SECONDS * is_silent
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(dir="/var/tmp")))
        clusters = {}
        for broker in options.brokers:
            clusters[broker] = launch(stack, broker, folder)
            for _ in range(options.repeats):
                began = time.monotonic()
                for fault in options.faults:
                    if fault != "SIGSTOP":
                        outages += measure({broker: clusters[broker]}, fault)
                if 2 * time.monotonic() - began > deadline:
                    break
        # The clients only wait for their timeouts, so the clusters can share that minute.
        if is_silent:
            outages += measure(clusters, "SIGSTOP")


def versions() -> dict[str, str]:
    kafka = next(Path(os.environ["KAFKA_HOME"]).glob("libs/kafka-clients-*.jar"))
    modules = dict(re.findall(r"/([\w-]+) v(\S+)\n", (HERE / "go" / "go.mod").read_text()))
    return {
        "acklog": run([ACKLOG, "--version"]).split(maxsplit=1)[1].strip(),
        "kafka": kafka.stem.removeprefix("kafka-clients-"),
        "java": kafka.stem.removeprefix("kafka-clients-"),
        "librdkafka": confluent_kafka.libversion()[0],
        "franz-go": modules["franz-go"],
        "kafka-go": modules["kafka-go"],
    }


def duration(ms: float) -> str:
    return f"{ms:.0f} ms" if ms < 999.5 else f"{ms / 1000:.1f} s"


def spread(values: Sequence[float]) -> str:
    median = duration(statistics.median(values))
    extremes = f" ({duration(min(values))} to {duration(max(values))})"
    return median + extremes * (len(values) > 1)


def cells(outages: Sequence[Outage]) -> list[str]:
    if not outages:
        return ["not measured", "", ""]
    bound = "" if all(outage.recovered for outage in outages) else "over "
    pause = bound + spread([outage.pause_ms for outage in outages])
    return [pause, str(sum(outage.failed for outage in outages)), str(len(outages))]


def markdown(outages: Sequence[Outage], version: Mapping[str, str]) -> str:
    def of(broker: str, fault: str, client: str) -> list[Outage]:
        return [o for o in outages if (o.broker, o.fault, o.client) == (broker, fault, client)]

    heads = [
        "acklog",
        "Failed writes",
        "Runs",
        f"Kafka {version['kafka']}",
        "Failed writes",
        "Runs",
    ]
    rows = [["The leader gets", "Client", *heads], ["---"] * (2 + len(heads))]
    for fault in FAULTS:
        for client in stock_producers.NAMES:
            found = [of(broker, fault, client) for broker in BROKERS]
            if any(found):
                rows.append(
                    [fault, f"{client} {version[client]}", *cells(found[0]), *cells(found[1])]
                )
    healthy = [
        f"{client} {duration(statistics.median(pauses))}"
        for client in stock_producers.NAMES
        if (pauses := [o.healthy_pause_ms for o in outages if o.client == client])
    ]
    exits = [
        f"{name} {spread(times)}"
        for broker, name in zip(BROKERS, ["acklog", "Kafka"], strict=True)
        if (times := [o.exit_ms for o in of(broker, "SIGTERM", "java") if o.exit_ms])
    ]
    kafka_wins = [
        f"{client} at {fault}"
        for fault in FAULTS
        for client in stock_producers.NAMES
        if (ours := [o.pause_ms for o in of("acklog", fault, client)])
        and (theirs := [o.pause_ms for o in of("kafka", fault, client)])
        and statistics.median(theirs) < 0.9 * statistics.median(ours)
    ]
    notes = [
        "Each figure is the longest time without an ack: the median of the runs, and their range.",
        f"Kafka's is shorter by over a tenth for {', '.join(kafka_wins) or 'none'}.",
        f"With no fault it was: {', '.join(healthy)}.",
        *([f"From SIGTERM to the broker's exit: {', '.join(exits)}."] if exits else []),
        f"Three brokers and a controller ran on one machine of {os.cpu_count()} cores, at their",
        "defaults but with no automatic rebalancing of leaders. The four producers wrote at once,",
        f"each {RATE} records of 1 KiB a second, to one partition of 3 replicas at min ISR 2.",
        "They were started anew for each run, at their defaults; kafka-go has `RequireAll`.",
        "SIGSTOP is run once, on both clusters at the same time, and the leader stays frozen.",
    ]
    table = [f"| {' | '.join(row)} |" for row in rows]
    return "\n".join([*table, "", *notes, ""])


def main() -> None:
    parser = argparse.ArgumentParser(prog="measure-outages", description=__doc__)
    parser.add_argument("folder", type=Path, help="where outages.json and outages.md go")
    parser.add_argument("--repeats", type=int, default=3, help="of SIGTERM and SIGKILL (3)")
    parser.add_argument("--seconds", type=int, default=300, help="repeat only within this (300)")
    parser.add_argument("--brokers", nargs="+", choices=BROKERS, default=BROKERS)
    parser.add_argument("--faults", nargs="+", choices=FAULTS, default=FAULTS)
    options = parser.parse_args()
    if options.repeats < 1:
        parser.error("--repeats must be at least 1")
    options.folder.mkdir(parents=True, exist_ok=True)
    version, logs = versions(), io.StringIO()
    outages: list[Outage] = []
    try:
        # The harness prints the ends of the nodes' logs, which matter only after a failure.
        with redirect_stdout(logs):
            measure_all(options, outages)
    except Exception:
        print(logs.getvalue(), file=sys.stderr)
        raise
    finally:
        if outages:
            raw = {"versions": version, "rate": RATE, "outages": [asdict(o) for o in outages]}
            (options.folder / "outages.json").write_text(json.dumps(raw, indent=1) + "\n")
            (options.folder / "outages.md").write_text(markdown(outages, version))
    print(markdown(outages, version), end="")


if __name__ == "__main__":
    main()
