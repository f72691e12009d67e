"""`pages.py ROOT` writes the figures of README.md and results/README.md from the raw data.

A block of figures stands between the lines `<!-- figures:NAME -->` and `<!-- /figures:NAME -->`.
"""

import csv
import re
import sys
from collections.abc import Callable
from pathlib import Path
from statistics import median

from lab_tables import LabRun
from markup import number, table
from race_tables import RaceResults

RAW = "raw.jsonl.zst"
NOT_MEASURED = "Not measured for this version. `scripts/publish` measures it."
MOST_BYTES = 3_000_000


def starts(path: Path) -> str:
    rows = list(csv.DictReader(path.read_text().splitlines()))

    def typical(target: str, column: str) -> str:
        return number(median(float(row[column]) for row in rows if row["target"] == target))

    names = {"acklog": "acklog", "kafka": "Kafka"}
    lines = [[names[it], typical(it, "ready_ms"), typical(it, "resident_mib")] for it in names]
    return (
        f"{table(['One empty node', 'Ready after, ms', 'Resident, MiB'], lines)}\n\n"
        f"The median of {len(rows) // 2} starts, from exec to the log line that says it serves. "
        f"{measured_with(path)}"
    )


def verbatim(path: Path) -> str:
    return f"{path.read_text().strip()}\n\n{measured_with(path)}"


def measured_with(path: Path) -> str:
    return f"Measured with {path.with_name('build.txt').read_text().strip()}."


# For each page and block: its file under results/, and what to make of that.
PAGES: dict[str, dict[str, tuple[str, Callable[[Path], str]]]] = {
    "README.md": {
        "default": (f"default/{RAW}", lambda raw: LabRun(raw.parent).answer()),
        "kafka": ("kafka/race.json.gz", lambda raw: RaceResults(raw).lead()),
    },
    "results/README.md": {
        "cost": (f"cost/{RAW}", lambda raw: LabRun(raw.parent).cost()),
        "zones": (f"zones/{RAW}", lambda raw: LabRun(raw.parent).zones()),
        "loss": (f"loss/{RAW}", lambda raw: LabRun(raw.parent).losses()),
        "kafka": ("kafka/race.json.gz", lambda raw: RaceResults(raw).details()),
        "start": ("start/starts.csv", starts),
        "outages": ("outages/outages.md", verbatim),
        "floors": ("floors/cluster.md", verbatim),
        "peers": ("peers/peers.md", verbatim),
    },
}


def render(root: Path, page: str) -> str:
    """The page as it is, with each block made anew."""
    text = (root / page).read_text()
    for name, (source, make) in PAGES[page].items():
        opening, closing = f"<!-- figures:{name} -->\n", f"<!-- /figures:{name} -->"
        block = re.search(f"{opening}.*?{closing}", text, re.DOTALL)
        if not block:
            raise ValueError(f"{page} lacks the markers of the block `{name}`")
        raw = root / "results" / source
        figures = make(raw) if raw.exists() else NOT_MEASURED
        text = text.replace(block[0], f"{opening}\n{figures}\n\n{closing}")
    return text


def size(root: Path) -> int:
    return sum(path.stat().st_size for path in (root / "results").rglob("*") if path.is_file())


def main() -> int:
    root = Path(sys.argv[1])
    for page in PAGES:
        (root / page).write_text(render(root, page))
    print(f"results/ takes {size(root):,} bytes, of at most {MOST_BYTES:,}", file=sys.stderr)
    return 0 if size(root) <= MOST_BYTES else 1


if __name__ == "__main__":
    sys.exit(main())
