"""Measures each real client and its profile side by side, on topics that share their leader."""

import json
import os
import re
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import TypeVar

from confluent_kafka.admin import AdminClient

ACKLOG = os.environ["ACKLOG"]
HERE = Path(__file__).parent
PROFILES = ["java", "librdkafka"]
RATE = 500
KILLS = 8
# By which factor a profile may differ from its client. After a kill, the outage depends on where
# the client's timers happen to stand.
TOLERANCE = {"p50": 1.25, "p99": 1.5, "leader killed": 2.0, "leader frozen": 1.25}


@dataclass
class Figures:
    """In milliseconds."""

    p50: float
    p99: float
    outage: float


class Bench:
    def __init__(self, stack: ExitStack) -> None:
        self.stack = stack
        self.dir = Path(stack.enter_context(tempfile.TemporaryDirectory(dir="/var/tmp")))
        self.data = ["--dir", str(self.dir / "data")]
        log = self.start("cluster", [ACKLOG, "cluster", "--plain", "--port", "0", *self.data])
        addresses = r"(127\.0\.0\.1:\d+,){2}127\.0\.0\.1:\d+"
        self.bootstrap = wait_for(lambda: re.search(addresses, log.read_text()))[0]
        self.admin = AdminClient({"bootstrap.servers": self.bootstrap, "log_level": 0})
        for topic in [*PROFILES, *(f"real-{name}" for name in PROFILES)]:
            layout = ["--replica-assignment", "1:2:3", "--min-isr", "2"]
            acklog("topics", "create", topic, "-b", self.bootstrap, *layout)
        commands = {
            "java": ["java", "-cp", f"{os.environ['KAFKA_HOME']}/libs/*", str(HERE / "Paced.java")],
            "librdkafka": [sys.executable, str(HERE / "paced.py")],
        }
        self.acks = {
            name: self.start(name, [*command, self.bootstrap, f"real-{name}", str(RATE)])
            for name, command in commands.items()
        }
        # The JVM has compiled its hot paths by then.
        wait_for(lambda: len(self.real("java", 0)) > 10 * RATE)

    def start(self, name: str, command: list[str]) -> Path:
        path = self.dir / f"{name}.out"
        with path.open("w") as out:
            process = subprocess.Popen(command, stdout=out, stderr=subprocess.STDOUT)
        self.stack.callback(process.wait)
        self.stack.callback(process.terminate)
        return path

    def real(self, name: str, since: int) -> list[tuple[int, int]]:
        """When each record was sent and acknowledged."""
        lines = re.findall(r"^\d+ (\d+) (\d+)\n", self.acks[name].read_text(), re.MULTILINE)
        return [(int(sent), int(acked)) for sent, acked in lines if int(acked) >= since]

    def healthy_leader(self) -> int | None:
        topics = self.admin.list_topics(timeout=10).topics
        partitions = [topic.partitions[0] for topic in topics.values()]
        is_whole = all(len(partition.isrs) == 3 for partition in partitions)
        leaders = {int(partition.leader) for partition in partitions}
        return leaders.pop() if is_whole and len(leaders) == 1 else None

    def measure(self, seconds: int, fault: Callable[[], object]) -> dict[str, tuple[Figures, ...]]:
        """Returns the real client's figures and the profile's."""
        flags = f"--json --consumers 0 --rate {RATE} --warmup 0s --duration {seconds}s"
        load = [ACKLOG, "load", "-b", self.bootstrap, *flags.split()]
        loads = {
            name: subprocess.Popen(
                [*load, "--topic", name, "--client-profile", name], stdout=subprocess.PIPE
            )
            for name in PROFILES
        }
        for process in loads.values():
            self.stack.callback(process.kill)
        for name in PROFILES:
            acklog("consume", "-b", self.bootstrap, "-t", name, "--from=end", "-n1", "--json")
        began = time.monotonic_ns()
        time.sleep(0.5)
        fault()
        cells = {name: json.loads(process.communicate()[0]) for name, process in loads.items()}
        ended = time.monotonic_ns()
        wait_for(lambda: all(self.real(name, ended) for name in PROFILES))
        found: dict[str, tuple[Figures, ...]] = {}
        for name, cell in cells.items():
            acks = self.real(name, began)
            cuts = statistics.quantiles([acked - sent for sent, acked in acks], n=100)
            times = sorted(acked for _, acked in acks)
            outage = max(later - earlier for earlier, later in pairwise(times))
            ours = cell["ack_latency_us"]
            found[name] = (
                Figures(cuts[49] / 1e6, cuts[98] / 1e6, outage / 1e6),
                Figures(
                    ours["p50"] / 1e3, ours["p99"] / 1e3, cell["intervals"]["outage_ms"]["median"]
                ),
            )
        return found

    def kill_leader(self) -> dict[str, tuple[Figures, ...]]:
        leader = str(wait_for(self.healthy_leader))
        found = self.measure(4, lambda: acklog("cluster", "kill", leader, *self.data))
        acklog("cluster", "start", leader, *self.data)
        return found

    def freeze_leader(self) -> dict[str, tuple[Figures, ...]]:
        leader = wait_for(self.healthy_leader)
        status = acklog("cluster", "status", *self.data)
        pid = int(re.findall(rf"^broker +{leader} .* pid (\d+)", status, re.MULTILINE)[0])
        self.stack.callback(os.kill, pid, signal.SIGCONT)
        return self.measure(66, lambda: os.kill(pid, signal.SIGSTOP))


def acklog(*arguments: str) -> str:
    return subprocess.run([ACKLOG, *arguments], check=True, stdout=subprocess.PIPE).stdout.decode()


T = TypeVar("T")


def wait_for(poll: Callable[[], T | None]) -> T:
    deadline = time.monotonic() + 60
    while not (found := poll()):
        if time.monotonic() > deadline:
            raise TimeoutError("the cluster or a client did not get ready")
        time.sleep(0.1)
    return found


def main() -> int:
    with ExitStack() as stack:
        bench = Bench(stack)
        healthy = bench.measure(8, lambda: None)
        kills = [bench.kill_leader() for _ in range(KILLS)]
        frozen = bench.freeze_leader()
    print("| Client | Figure | Real, ms | Profile, ms | Ratio | |\n|---|---|---|---|---|---|")
    holds = True
    for name in PROFILES:
        rows = {
            "p50": [side.p50 for side in healthy[name]],
            "p99": [side.p99 for side in healthy[name]],
            "leader killed": [
                statistics.mean(kill[name][side].outage for kill in kills) for side in (0, 1)
            ],
            "leader frozen": [side.outage for side in frozen[name]],
        }
        for figure, (real, ours) in rows.items():
            is_near = 1 / TOLERANCE[figure] <= ours / real <= TOLERANCE[figure]
            holds &= is_near
            verdict = "pass" if is_near else "FAIL"
            print(
                f"| {name} | {figure} | {real:.1f} | {ours:.1f} | {ours / real:.2f} | {verdict} |"
            )
    return 0 if holds else 1


if __name__ == "__main__":
    sys.exit(main())
