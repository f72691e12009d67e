"""The lab's published runs as tables, with acklog beside Kafka."""

import json
import os
import re
import subprocess
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

from markup import number, provenance, table

Cell = dict[str, Any]
TARGETS = {"acklog": "acklog", "kafka": "Kafka"}
MARKS = {"valid": "", "noisy": "\\~", "overloaded": "!", "generator-bound": "!"}
ABSENT = "n/a"
FAULTS = {
    "isolate-leader": "Leader cut off",
    "shrink-isr-then-lose-leader": "Lone leader loses its disk",
    "power-cut-all": "All brokers lose power",
}


def setting(cell: Cell) -> str:
    words, extra = [f"acks={cell['acks']}"], cell["extra"]
    if cell["acks"] == "all":
        words.append(f"min ISR {cell['min_isr']}")
        words += [] if cell["idempotence"] else ["not idempotent"]
    words += [] if cell["fsync"] == "never" else [f"fsync {cell['fsync']}"]
    words += ["`commit.rule=min-isr`"] if "commit.rule" in extra else []
    words += ["transactions"] if "transaction" in extra else []
    words += ["read from a follower"] if "client_rack" in extra else []
    return ", ".join(words)


def marked(cell: Cell, value: float | None, scale: float = 1) -> str:
    if value is None or cell["verdict"] not in MARKS:
        return str(cell["verdict"])
    return MARKS[cell["verdict"]] + number(value / scale)


def latency(cell: Cell, which: str = "ack") -> str:
    found = cell[f"{which}_latency_us"] or cell["end_to_end_latency_us"]
    if not found:
        return str(cell["verdict"])
    return f"{marked(cell, found['p50'], 1e3)} / {number(found['p99'] / 1e3)}"


def loss(cell: Cell) -> str:
    audit = cell["audit"]
    if not cell["repeats"]:
        return str(cell["verdict"])
    text = f"{audit['lost']:,}"
    text += "\\*" if cell["loss"] == "not-observed" else ""
    others = {"unavailable": "unreadable", "torn": "torn", "phantom": "phantom"}
    text += "".join(f", {audit[key]:,} {word}" for key, word in others.items() if audit[key])
    return f"**{text}, guarantee broken**" if cell["loss"] == "guarantee-broken" else text


class LabRun:
    """Everything is rebuilt from the folder's raw data."""

    def __init__(self, folder: Path) -> None:
        self.name = folder.name
        with tempfile.TemporaryDirectory() as out:
            command = [os.environ["ACKLOG"], "report", str(folder), "--out", out]
            subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
            self.results = json.loads(Path(out, "results.json").read_text())
            self.report = Path(out, "report.md").read_text()
        self.cells: list[Cell] = self.results["cells"]

    def answer(self) -> str:
        """The report's first table, its note and its chart, for the project's README."""
        found = re.search(r"^(\|.*\n)+\n.*", self.report, re.MULTILINE)
        assert found, "a report begins with a table"
        folder = f"results/{self.name}"
        return (
            f"{found[0]} {provenance(self.results)} [The whole report]({folder}/report.md).\n\n"
            f"![What each setting costs and loses]({folder}/charts/headline.svg)"
        )

    def grid(
        self,
        columns: list[tuple[str, Callable[[Cell], bool], Callable[[Cell], str]]],
        cells: list[Cell],
    ) -> str:
        """A column is its title, which cells it shows and their text. Each target gets one."""
        titles = [f"{title}: {name}" for title, _, _ in columns for name in TARGETS.values()]
        rows = []
        for name in dict.fromkeys(map(setting, cells)):
            row = [name]
            for _, shows, text in columns:
                found = {it["target"]: it for it in cells if setting(it) == name and shows(it)}
                row += [text(found[target]) if target in found else ABSENT for target in TARGETS]
            rows.append(row)
        return table(["Setting", *titles], rows)

    def source(self) -> str:
        measured = [cell for cell in self.cells if cell["repeats"]]
        warmth = {note for cell in measured for note in cell["notes"] if note.startswith("Kafka")}
        return " ".join(
            [
                self.results["description"],
                *sorted(warmth),
                provenance(self.results),
                f"[The report]({self.name}/report.md) has the intervals and every other figure.",
            ]
        )

    def cost(self) -> str:
        def throughput(cell: Cell) -> str:
            return marked(cell, cell["records_per_second"])

        costs = self.grid(
            [
                ("p50 / p99, ms", lambda cell: cell["rate"] != "max", latency),
                ("Records/s", lambda cell: cell["rate"] == "max", throughput),
            ],
            self.cells,
        )
        return f"{costs}\n\n{self.source()}"

    def zones(self) -> str:
        def read_bytes(cell: Cell) -> str:
            return marked(cell, (cell["zone_megabytes_per_second"] or {}).get("to_clients"))

        costs = self.grid(
            [
                ("p50 / p99, ms", lambda _: True, latency),
                ("End to end, ms", lambda _: True, lambda cell: latency(cell, "end_to_end")),
                ("MB/s read across zones", lambda _: True, read_bytes),
            ],
            self.cells,
        )
        return f"{costs}\n\n{self.source()}"

    def losses(self) -> str:
        def under(fault: str) -> Callable[[Cell], bool]:
            return lambda cell: bool(cell["fault"] == fault)

        faults = dict.fromkeys(cell["fault"] for cell in self.cells)
        columns = [(FAULTS.get(fault, "Leader's zone cut off"), under(fault)) for fault in faults]
        losses = self.grid([(title, shows, loss) for title, shows in columns], self.cells)
        return f"{losses}\n\n{self.source()}"
