"""A rolling restart, as stock producers with no tuning see it."""

import time
from contextlib import ExitStack

import stock_producers
from conftest import Launcher
from harness import wait_for


def test_a_rolling_restart_fails_no_write_of_a_stock_producer(launch: Launcher) -> None:
    cluster = launch(flags=["--controllers", "3", "--combined"])
    cluster.create_topic("t", "--partitions", "3", "--min-isr", "2")
    with ExitStack() as stack:
        producers = stock_producers.start(stack, cluster, "t", rate=50)

        def wait_for_writes() -> None:
            now = time.monotonic_ns()
            wait_for("writes to go on", lambda: all(p.has_passed(now) for p in producers.values()))

        wait_for_writes()
        # As an operator would, this waits for the replicas and not for the clients.
        for broker in cluster.brokers:
            cluster.stop(broker)
            cluster.start(broker)
            cluster.wait_in_sync("t")
        wait_for_writes()
    failures = {name: set(producer.errors()) for name, producer in producers.items()}
    assert failures == {name: set() for name in stock_producers.NAMES}
