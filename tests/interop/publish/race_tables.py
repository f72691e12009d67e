"""The race's raw data as tables."""

import gzip
import json
from pathlib import Path
from statistics import median

from markup import number, provenance, table
from race_cases import CASES, UNBATCHED, Case

TARGETS = ["acklog", "kafka"]
# A latency is compared only at a load that takes at most this share of what each broker can do.
MOST_LOAD = 0.5
HELD_SHARE = 0.95
GROUPS = {
    "stock": "Real clients at their defaults",
    "harder": "Harder cases, by `acklog load` with the Java profile and a consumer",
    "favourable": "Cases that favour acklog's design",
}


class RaceResults:
    def __init__(self, path: Path) -> None:
        self.data = json.loads(gzip.decompress(path.read_bytes()))

    def values(self, case: str, target: str, rate: int, figure: str) -> list[float]:
        wanted = (case, target, rate)
        rows = self.data["rows"]
        return [row[figure] for row in rows if (row["case"], row["target"], row["rate"]) == wanted]

    def throughput(self, case: str, target: str, rate: int = 0) -> float:
        return median(self.values(case, target, rate, "per_second") or [0])

    def has_room(self, case: Case) -> bool:
        return all(
            self.throughput(case.name, target, case.rate) >= HELD_SHARE * case.rate
            and case.rate <= MOST_LOAD * self.throughput(case.name, target)
            and case.requests <= MOST_LOAD * self.throughput(UNBATCHED, target)
            for target in TARGETS
        )

    def compare(self, case: Case, rate: int, figure: str) -> list[str]:
        ours, theirs = (self.values(case.name, target, rate, figure) for target in TARGETS)
        if not (ours and theirs):
            return ["", "", "not measured"]
        texts = [
            f"{number(median(side))} ({number(min(side))} to {number(max(side))})"
            for side in (ours, theirs)
        ]
        if case.topic_settings:
            ran = (self.values(case.name, target, rate, "retention_ran") for target in TARGETS)
            if not all(map(all, ran)):
                return [*texts, "retention did not always run"]
        if rate and not self.has_room(case):
            return [*texts, "not compared: too near a limit"]
        if min(ours) <= max(theirs) and min(theirs) <= max(ours):
            return [*texts, "no clear difference"]
        low, high = sorted([median(ours), median(theirs)])
        leader = "acklog" if (median(ours) == high) == (figure == "per_second") else "**Kafka**"
        return [*texts, f"{leader}, {float(f'{high / low:.2g}'):g}x" if low > 0 else leader]

    def rows(self, case: Case) -> list[list[str]]:
        unit = "commits/s" if case.transaction else "records/s"
        title = "MB/s" if case.name == "backlog" else f"{unit} flat out"
        rows = [[f"{case.title}: {title}", *self.compare(case, 0, "per_second")]]
        timed = "commit" if case.transaction else "ack"
        for percentile in ["p50", "p99"] if case.rate else []:
            title = f"&emsp;{timed} {percentile} at {case.rate:,} {unit}, ms"
            rows.append([title, *self.compare(case, case.rate, f"{percentile}_ms")])
        return rows

    def table(self, group: str) -> str:
        rows = [row for case in CASES if case.group == group for row in self.rows(case)]
        return table([GROUPS[group], "acklog", f"Kafka {self.data['kafka']}", "Better"], rows)

    def method(self) -> str:
        versions = {row["case"]: row.get("version") for row in self.data["rows"]}
        return (
            f"Three brokers, three partitions, min ISR 2, `acks=all`, no fsync, 1 KiB records. "
            f"The clients are Java {versions.get('java')}, and librdkafka "
            f"{versions.get('librdkafka')} from Python, which may cap its rate. They only write. "
            f"Kafka was tuned and warmed up. One Java producer sends small batches, and a "
            f"transaction that follows another can meet Kafka's retry backoff; both favour acklog. "
            f"Each figure is the median and range of {len(self.data['compiling_shares'])} "
            f"interleaved rounds of {self.data['seconds']} s, so a rate is a burst into the page "
            f"cache. A round for latency goes on until it has {self.data['latency_samples']:,} "
            f"samples. {provenance(self.data)}"
        )

    def lead(self) -> str:
        return f"{self.table('stock')}\n\n{self.method()}"

    def details(self) -> str:
        shares = ", ".join(f"{share:.0%}" for share in self.data["compiling_shares"])
        settings = ", ".join(f"`{setting}`" for setting in self.data["kafka_settings"])
        lengths = " and ".join(
            f"{self.data['seconds'] * case.length:g} s for {case.name}"
            for case in CASES
            if case.length != 1
        )
        notes = (
            f"A round lasts {lengths}. "
            f"Kafka was loaded for {self.data['jvm_warmup']} s first. In the rounds that "
            f"followed, each broker's JIT compilers took {shares} of a core. It had {settings}."
        )
        if self.data["failures"]:
            notes += f" These attempts failed: {', '.join(self.data['failures'])}."
        won = [row[0] for case in CASES for row in self.rows(case) if "**Kafka**" in row[-1]]
        notes += f" Kafka is better in {len(won) or 'none'} of the rows, here and in the README."
        return "\n\n".join([self.table("harder"), self.table("favourable"), notes])
