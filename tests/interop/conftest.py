"""Every test gets clusters of its own, which end with it."""

import shutil
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path

import pytest

from harness import Cluster


class Launcher:
    def __init__(self, folder: Path, cleanup: ExitStack) -> None:
        self._folder, self._cleanup, self._launched = folder, cleanup, 0

    def __call__(
        self,
        brokers: int = 3,
        settings: Mapping[str, object] | None = None,
        flags: Sequence[str] = (),
    ) -> Cluster:
        """Starts a cluster and waits for it. `flags` are those of `acklog cluster`."""
        self._launched += 1
        folder = self._folder / f"cluster{self._launched}"
        settings = {
            "group.initial.rebalance.delay.ms": 0,
            "group.consumer.heartbeat.interval.ms": 100,
            "group.consumer.min.heartbeat.interval.ms": 100,
            **(settings or {}),
        }
        self._cleanup.callback(shutil.rmtree, folder, ignore_errors=True)
        cluster = self._cleanup.enter_context(Cluster(folder, brokers, settings, flags))
        assert cluster.bootstrap
        return cluster


@pytest.fixture
def launch(tmp_path: Path) -> Iterator[Launcher]:
    with ExitStack() as cleanup:
        yield Launcher(tmp_path, cleanup)


@pytest.fixture
def cluster(launch: Launcher) -> Cluster:
    """Three brokers and a controller. Topics default to three replicas and a minimum of two."""
    return launch()
