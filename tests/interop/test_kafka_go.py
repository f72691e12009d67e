"""kafka-go's Writer in detail. The assertions are in go/writer, written as its users write them."""

import re

import pytest

from clients import BUILT, HERE
from harness import ACKLOG, run, wait_for

GO_TESTS = re.findall(r"^func (Test\w+)", (HERE / "go/writer/writer_test.go").read_text(), re.M)


@pytest.mark.parametrize("name", GO_TESTS)
def test_writer(name, launch, monkeypatch):
    cluster = launch(brokers=1 if name.startswith("TestOneBroker") else 3)
    monkeypatch.setenv("ACKLOG", ACKLOG)
    monkeypatch.setenv("BOOTSTRAP", cluster.bootstrap)
    monkeypatch.setenv("CLUSTER_DIR", str(cluster.folder))
    monkeypatch.setenv("METRICS", cluster.metrics_address(1))
    assert f"--- PASS: {name} " in run([BUILT / "writer.test", "-test.v", f"-test.run=^{name}$"])


def test_the_tutorial_goes_as_written(launch):
    cluster = launch(flags=["--no-view"])
    page = (HERE / "../../docs/learn/kafka-go.md").read_text()
    assert (HERE / "go/tutorial/main.go").read_text() in page
    consoles = "".join(re.findall(r"```console\n(.*?)```", page, re.S))
    steps = re.findall(r"^\$ (.*)\n((?:[^$].*\n)*)", consoles, re.M)
    assert len(steps) > 5

    # A reader takes a moment between commands, in which the cluster settles.
    live = {1, 2, 3}

    def settle() -> None:
        wait_for("the ISR", lambda: set(cluster.partitions("orders")[0].isr) == live)

    for command, shown in steps:
        match command.split():
            case ["go", "run", ".", *flags]:
                flags = [flag.replace("127.0.0.1:9092", cluster.address(1)) for flag in flags]
                printed = run([BUILT / "tutorial", "-brokers", cluster.bootstrap, *flags])
            case ["acklog", "cluster", action, *node]:
                printed = run([ACKLOG, "cluster", action, *node, "--dir", cluster.folder])
                if action != "isolate":
                    live = {1, 2, 3} if action == "heal" else live ^ {int(node[0])}
                    settle()
            case ["acklog", *words]:
                # Without the flag, a reader reaches only the first broker.
                printed = run([ACKLOG, *words, "--bootstrap-server", cluster.address(1)])
            case _:
                pytest.fail(f"cannot run {command}")
        assert printed == shown, command
