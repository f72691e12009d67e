"""A local cluster, driven through acklog's command line as a user would drive it."""

import os
import re
import signal
import subprocess
import time
import urllib.request
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self, TypeVar

ACKLOG = os.environ.get("ACKLOG", "acklog")
# Only a failing test waits this long.
PATIENCE_SECONDS = 90

T = TypeVar("T")


def wait_for(what: str, probe: Callable[[], T | None]) -> T:
    """Polls until `probe` gives something true, and returns that."""
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not (found := probe()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.05)
    return found


def attempt(command: Sequence[str | Path], stdin: str = "") -> subprocess.CompletedProcess[str]:
    return subprocess.run(
        command, input=stdin, capture_output=True, text=True, timeout=PATIENCE_SECONDS
    )


def run(command: Sequence[str | Path], stdin: str = "") -> str:
    """Gives the standard output of a command that must succeed."""
    done = attempt(command, stdin)
    assert done.returncode == 0, f"{command} failed:\n{done.stdout}\n{done.stderr}"
    return done.stdout


class Process:
    """A background process whose output goes to files. Leaving its `with` block ends it."""

    def __init__(self, command: Sequence[str | Path], files: Path) -> None:
        self._out, self._err = Path(f"{files}.out"), Path(f"{files}.err")
        # Nothing is left running even if pytest is killed.
        command = ["setpriv", "--pdeathsig", "KILL", *command]
        with self._out.open("w") as out, self._err.open("w") as err:
            self._child = subprocess.Popen(
                command, stdin=subprocess.PIPE, stdout=out, stderr=err, text=True
            )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, failure: type[BaseException] | None, *_: object) -> None:
        self._child.kill()
        self._child.wait()
        if failure:
            print(f"--- the end of {self._err}\n{self.errors()[-3000:]}")

    def write(self, text: str) -> None:
        assert self._child.stdin
        self._child.stdin.write(text)
        self._child.stdin.flush()

    def output(self) -> str:
        """What it has printed so far. Fails if the process has."""
        assert not self._child.poll(), f"it exited:\n{self.errors()[-3000:]}"
        return self._out.read_text()

    def lines(self) -> list[str]:
        """The whole lines of that."""
        return self.output().split("\n")[:-1]

    def errors(self) -> str:
        return self._err.read_text(errors="replace")

    def finish(self) -> None:
        """Ends its input, and waits for it to succeed."""
        self._child.communicate(timeout=PATIENCE_SECONDS)
        assert self._child.returncode == 0, self.errors()[-3000:]

    def stop(self) -> None:
        """Sends SIGTERM, and waits for it to succeed."""
        self._child.terminate()
        self.finish()


@dataclass(frozen=True)
class Partition:
    leader: int | None
    replicas: list[int]
    isr: list[int]
    elr: list[int]
    last_known_elr: list[int]


def parse_partitions(description: str) -> list[Partition]:
    """Reads what `kafka-topics --describe` or `acklog topics describe` prints."""

    def parse(line: str) -> Partition:
        def ids(field: str) -> list[int]:
            found = re.search(rf"\t{field}: ?([^\t]*)", line)
            assert found, f"no {field} in {line!r}"
            return [int(word) for word in found[1].split(",") if word not in ("", "none")]

        leader = next(iter(ids("Leader")), None)
        return Partition(leader, ids("Replicas"), ids("Isr"), ids("Elr"), ids("LastKnownElr"))

    return [parse(line) for line in description.splitlines() if "\tPartition: " in line]


class Cluster:
    """`acklog cluster` on free ports. Brokers count from 1, dedicated controllers from 101."""

    def __init__(
        self, folder: Path, brokers: int, settings: Mapping[str, object], flags: Sequence[str]
    ) -> None:
        self.folder = folder
        self.brokers = list(range(1, brokers + 1))
        command = [ACKLOG, "cluster", "--port", "0", "--dir", str(folder), *flags]
        command += [] if "--no-view" in flags else ["--plain"]
        command += ["--brokers", str(brokers), *(f"--set={k}={v}" for k, v in settings.items())]
        self._process = Process(command, folder)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *failure: object) -> None:
        # The nodes end with their parent.
        self._process.__exit__(None)
        for log in sorted(self.folder.glob("*/server.log")):
            print(f"--- the end of {log}", *log.read_text().splitlines()[-25:], sep="\n")

    @property
    def bootstrap(self) -> str:
        def announced() -> str | None:
            ready = (line for line in self._process.lines() if line.startswith("Ready:"))
            return next((line.split()[-1] for line in ready), None)

        return wait_for("the cluster to start", announced)

    def address(self, broker: int) -> str:
        return self.bootstrap.split(",")[broker - 1]

    def acklog(self, *words: str, stdin: str = "") -> str:
        """Runs `topics`, `produce` or `consume` against this cluster."""
        return run([ACKLOG, *words, "--bootstrap-server", self.bootstrap], stdin)

    def kill(self, node: int) -> None:
        self._control("kill", str(node))

    def stop(self, node: int) -> None:
        """A controlled shutdown."""
        self._control("stop", str(node))

    def start(self, node: int) -> None:
        self._control("start", str(node))

    def freeze(self, node: int) -> None:
        os.kill(self._pid(node), signal.SIGSTOP)

    def thaw(self, node: int) -> None:
        os.kill(self._pid(node), signal.SIGCONT)

    def create_topic(self, name: str, *flags: str) -> None:
        """Takes the flags of `acklog topics create`, and waits until the topic is in sync."""
        self.acklog("topics", "create", name, *flags)
        self.wait_in_sync(name)

    def partitions(self, topic: str) -> list[Partition]:
        return parse_partitions(self.acklog("topics", "describe", topic))

    def wait_in_sync(self, *topics: str) -> None:
        """Without a name, for all topics."""
        for topic in topics or self.acklog("topics", "list", "--internal").split():

            def is_in_sync(topic: str = topic) -> bool:
                return all(len(p.isr) == len(p.replicas) for p in self.partitions(topic))

            wait_for(f"every replica of {topic} to be in sync", is_in_sync)

    def read(self, topic: str) -> list[str]:
        """Every committed value."""
        return self.acklog("consume", "--topic", topic, "--exit").splitlines()

    def segments(self, broker: int, topic: str, partition: int = 0) -> list[Path]:
        return sorted((self._home(broker) / "data" / f"{topic}-{partition}").glob("*.log"))

    def setting(self, node: int, name: str) -> str:
        """From the node's file."""
        lines = (self._home(node) / "server.properties").read_text().splitlines()
        return dict(line.split("=", 1) for line in lines if "=" in line)[name]

    def metrics_address(self, broker: int) -> str:
        return self.setting(broker, "metrics.listener")

    def metric(self, broker: int, name: str) -> float:
        """`name` includes any labels, as the broker prints them."""
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        url = f"http://{self.metrics_address(broker)}/metrics"
        with direct.open(url, timeout=PATIENCE_SECONDS) as reply:
            lines = reply.read().decode().splitlines()
        return float(dict(line.rsplit(" ", 1) for line in lines)[name])

    def _home(self, node: int) -> Path:
        return next(self.folder.glob(f"*-{node}"))

    def _pid(self, node: int) -> int:
        found = re.search(rf"^\S+ +{node} .* pid (\d+)", self._control("status"), re.MULTILINE)
        assert found, f"node {node} is not running"
        return int(found[1])

    def _control(self, *words: str) -> str:
        return run([ACKLOG, "cluster", *words, "--dir", self.folder])
