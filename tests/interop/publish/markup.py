"""Numbers and tables as the published pages write them."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any


def number(value: float) -> str:
    """To three significant digits."""
    rounded = float(f"{value:.3g}")
    return f"{rounded:,.0f}" if rounded >= 100 else f"{rounded:g}"


def table(titles: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    rule = ["---", *["--:"] * (len(titles) - 1)]
    return "\n".join(f"| {' | '.join(row)} |" for row in [titles, rule, *rows])


def provenance(about: Mapping[str, Any]) -> str:
    machine = about["machine"]
    return (
        f"Brokers and clients share one machine with {machine['cores']} cores ({machine['cpu']}) "
        f"and one disk. Measured with {about['build']}."
    )
