"""Four real producers at their defaults, writing at a steady rate, and what each write came to."""

import re
import sys
from contextlib import ExitStack
from dataclasses import dataclass

from clients import BUILT, HERE, java
from harness import Cluster, Process

NAMES = ["java", "librdkafka", "franz-go", "kafka-go"]


@dataclass(frozen=True)
class Write:
    """Times are `time.monotonic_ns`."""

    sent: int
    done: int
    error: str | None


class StockProducer:
    def __init__(self, process: Process) -> None:
        self._process, self._lines_read = process, 0
        # By number, which counts from 0.
        self.writes: dict[int, Write] = {}

    def has_passed(self, moment: int) -> bool:
        """Whether a write sent after `moment` is acknowledged, and none before it is still open."""
        for line in self._process.lines()[self._lines_read :]:
            self._lines_read += 1
            # Java logs to the same output.
            if found := re.fullmatch(r"(\d+) (\d+) (\d+)(?: (.*))?", line):
                self.writes[int(found[1])] = Write(int(found[2]), int(found[3]), found[4])
        for index in range(len(self.writes)):
            if (write := self.writes.get(index)) is None:
                break
            if write.sent > moment and write.error is None:
                return True
        return False

    def errors(self) -> list[str]:
        return [write.error for write in self.writes.values() if write.error]


def start(stack: ExitStack, cluster: Cluster, topic: str, rate: int) -> dict[str, StockProducer]:
    """Each writes `rate` records a second until the stack closes."""
    commands = [
        java("Paced"),
        [sys.executable, str(HERE / "profiles" / "paced.py")],
        [str(BUILT / "paced"), "franz-go"],
        [str(BUILT / "paced"), "kafka-go"],
    ]
    producers = {}
    for name, command in zip(NAMES, commands, strict=True):
        process = Process([*command, cluster.bootstrap, topic, str(rate)], cluster.folder / name)
        producers[name] = StockProducer(stack.enter_context(process))
    return producers
