"""The published figures are those of the raw data."""

import gzip
import json
from pathlib import Path

import pages
import pytest
from race_cases import CASES, UNBATCHED
from race_tables import RaceResults

ROOT = Path(__file__).parents[3]


@pytest.mark.parametrize("page", pages.PAGES)
def test_figures_are_those_of_the_raw_data(page: str) -> None:
    assert (ROOT / page).read_text() == pages.render(ROOT, page), "run scripts/publish pages"


def test_results_are_small_and_of_a_release_build() -> None:
    assert pages.size(ROOT) <= pages.MOST_BYTES
    for page in pages.PAGES:
        for flaw in ["debug build", "-modified"]:
            assert flaw not in (ROOT / page).read_text()


@pytest.mark.parametrize(
    ("flat_out", "requests", "p99s", "verdict"),
    [
        (50_000, 20_000, [4, 4], "acklog, 2x"),
        (50_000, 20_000, [1, 1], "**Kafka**, 2x"),
        (50_000, 20_000, [1, 9], "no clear difference"),
        (1800, 20_000, [4, 4], "not compared: too near a limit"),
        (50_000, 500, [4, 4], "not compared: too near a limit"),
    ],
)
def test_a_latency_is_compared_only_with_room_to_spare(
    tmp_path: Path, flat_out: int, requests: int, p99s: list[int], verdict: str
) -> None:
    case = CASES[0]
    rows = [
        {"case": name, "target": target, "rate": rate, "per_second": found, "p99_ms": p99}
        for target, tails in [("acklog", [2, 2]), ("kafka", p99s)]
        for p99 in tails
        for name, rate, found in [
            (case.name, case.rate, case.rate),
            (case.name, 0, flat_out),
            (UNBATCHED, 0, requests),
        ]
    ]
    raw = tmp_path / "race.json.gz"
    raw.write_bytes(gzip.compress(json.dumps({"rows": rows}).encode()))
    assert RaceResults(raw).compare(case, case.rate, "p99_ms")[-1] == verdict
