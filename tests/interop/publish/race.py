"""`race.py FOLDER [--smoke]` races acklog and Apache Kafka, and writes FOLDER/race.json.gz.

Both clusters stay up throughout. The two run each case back to back, and take turns to go first.
"""

import gzip
import json
import os
import re
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, suppress
from itertools import count, cycle
from pathlib import Path

from race_cases import CASES, Case
from race_clients import Figures, Java, Order, acklog, generator, librdkafka

ROUNDS, WARMUP, SECONDS, JVM_WARMUP = 3, 0.5, 2, 120
# Of 100 samples, the 99th percentile would be just the slowest.
LATENCY_SAMPLES = 1000
START_TIMEOUT = 240
DELETION_TIMEOUT = 10
KAFKA_SETTINGS = [
    # Buffers that the kernel sizes, larger replica fetches, and fewer threads for a small host.
    "socket.send.buffer.bytes=-1",
    "socket.receive.buffer.bytes=-1",
    "replica.socket.receive.buffer.bytes=-1",
    "replica.fetch.max.bytes=8388608",
    "num.network.threads=2",
    "num.io.threads=4",
    # By default it takes minutes to delete anything.
    "log.initial.task.delay.ms=1000",
    "log.retention.check.interval.ms=500",
    "log.segment.delete.delay.ms=200",
]


class Target:
    def __init__(self, stack: ExitStack, name: str, flags: list[str]) -> None:
        self.name = name
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(dir="/var/tmp")))
        self.data, log = folder / "data", folder / "log"
        command = [os.environ["ACKLOG"], "cluster", "--plain", "--port=0", f"--dir={self.data}"]
        with log.open("w") as out:
            process = subprocess.Popen([*command, *flags], stdout=out, stderr=subprocess.STDOUT)
        stack.callback(process.wait)
        stack.callback(process.terminate)
        deadline = time.monotonic() + START_TIMEOUT
        while not (found := re.search(r"(127\.0\.0\.1:\d+,){2}127\.0\.0\.1:\d+", log.read_text())):
            if process.poll() is not None or time.monotonic() > deadline:
                raise RuntimeError(f"{name} did not start: {log.read_text()}")
            time.sleep(0.1)
        self.bootstrap = found[0]

    def create(self, topic: str, case: Case, *flags: str) -> None:
        """Also writes to each partition, since a new follower of Kafka's may be a second late."""
        layout = [f"--partitions={case.partitions}", "--replication-factor=3", "--min-isr=2"]
        layout += [f"--config={setting}" for setting in case.topic_settings]
        load = ["--keys=round-robin", "--rate=10000", "--warmup=0s", "--duration=100ms"]
        acklog("load", "-b", self.bootstrap, "--topic", topic, *layout, *load, *flags)

    def delete(self, topic: str) -> None:
        """Waits until the files are gone, so that removing them slows no other case."""
        acklog("topics", "delete", topic, "-b", self.bootstrap)
        deadline = time.monotonic() + DELETION_TIMEOUT
        while self.folders(topic) and time.monotonic() < deadline:
            time.sleep(0.02)

    def folders(self, topic: str) -> list[Path]:
        return list(self.data.glob(f"*/*/{topic}-*"))

    def has_dropped_segments(self, topic: str) -> bool:
        first_segments = [folder / f"{0:020}.log" for folder in self.folders(topic)]
        return not all(segment.exists() for segment in first_segments)

    def compiling_seconds(self) -> float:
        """What the JIT compiler threads of a broker have used, on average."""
        status = acklog("cluster", "status", f"--dir={self.data}")
        pids, ticks = re.findall(r"^broker .* pid (\d+)", status, re.MULTILINE), 0
        for thread in (path for pid in pids for path in Path(f"/proc/{pid}/task").iterdir()):
            with suppress(OSError):
                name, fields = (thread / "stat").read_text().rsplit(")", 1)
                if "CompilerThre" in name:
                    ticks += sum(map(int, fields.split()[11:13]))
        return ticks / os.sysconf("SC_CLK_TCK") / len(pids)


class Race:
    def __init__(self, stack: ExitStack, seconds: float, samples: int) -> None:
        self.seconds, self.samples, self.numbers = seconds, samples, count()
        java = Java()
        stack.callback(java.process.wait)
        stack.callback(java.process.kill)
        self.clients = {"java": java.measure, "librdkafka": librdkafka, "generator": generator}
        flags = [f"--kafka-home={os.environ['KAFKA_HOME']}"]
        self.kafka = Target(stack, "kafka", flags + [f"--set={it}" for it in KAFKA_SETTINGS])
        self.acklog = Target(stack, "acklog", [])

    def run(self, case: Case, target: Target, rates: list[int]) -> list[Figures]:
        topic, rows = f"race{next(self.numbers)}", []
        target.create(topic, case)
        try:
            for rate in rates:
                seconds = max(self.seconds * case.length, self.samples / rate if rate else 0)
                order = Order(case, target.bootstrap, topic, rate, WARMUP, seconds)
                figures = self.clients[case.client](order)
                figures["retention_ran"] = target.has_dropped_segments(topic)
                rows.append({"case": case.name, "target": target.name, "rate": rate, **figures})
        finally:
            target.delete(topic)
        return rows

    def warm_up(self, seconds: float) -> None:
        """Runs the cases flat out on Kafka, which warms the Java client too."""
        deadline = time.monotonic() + seconds
        for case in cycle(case for case in CASES if case.length == 1):
            if time.monotonic() >= deadline:
                return
            self.run(case, self.kafka, [0])

    def describe(self) -> Figures:
        with tempfile.TemporaryDirectory() as folder:
            self.acklog.create("about", CASES[0], f"--out={folder}/run")
            about = json.loads(Path(folder, "run/results.json").read_text())
        jar = next(Path(os.environ["KAFKA_HOME"], "libs").glob("kafka_*.jar"))
        return {
            "build": about["build"],
            "machine": about["machine"],
            "kafka": jar.stem.split("-", 1)[1],
            "kafka_settings": KAFKA_SETTINGS,
            "seconds": self.seconds,
            "latency_samples": self.samples,
        }


def main() -> int:
    folder, is_smoke = Path(sys.argv[1]), sys.argv[2:] == ["--smoke"]
    rounds, seconds, jvm_warmup = (1, 0.5, 1) if is_smoke else (ROUNDS, SECONDS, JVM_WARMUP)
    rows: list[Figures] = []
    failures: list[str] = []
    with ExitStack() as stack:
        race = Race(stack, seconds, 0 if is_smoke else LATENCY_SAMPLES)
        about = {**race.describe(), "jvm_warmup": jvm_warmup}
        race.warm_up(jvm_warmup)
        for number in range(rounds):
            targets = [race.kafka, race.acklog][:: -1 if number % 2 else 1]
            began, compiled = time.monotonic(), race.kafka.compiling_seconds()
            for case, target in ((case, target) for case in CASES for target in targets):
                print(f"round {number + 1}: {case.name} on {target.name}", file=sys.stderr)
                try:
                    found = race.run(case, target, [case.rate, 0] if case.rate else [0])
                    rows += [{"round": number, **row} for row in found]
                except (RuntimeError, TypeError, subprocess.TimeoutExpired) as error:
                    print(f"error: {error}", file=sys.stderr)
                    failures.append(f"{case.name} on {target.name}")
            # Kafka is under load for about half of a round.
            loaded = (time.monotonic() - began) / 2
            share = max(0, race.kafka.compiling_seconds() - compiled) / loaded
            about.setdefault("compiling_shares", []).append(share)
            text = json.dumps({**about, "failures": failures, "rows": rows})
            folder.mkdir(parents=True, exist_ok=True)
            (folder / "race.json.gz").write_bytes(gzip.compress(text.encode(), mtime=0))
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
