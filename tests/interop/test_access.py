"""Users, ACLs and quotas, managed with Kafka's tools and met by stock clients."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import pytest

from clients import java
from harness import ACKLOG, Process, attempt, run, wait_for

ACLS = "org.apache.kafka.tools.AclCommand"
CONFIGS = "kafka.admin.ConfigCommand"
MECHANISM = "SCRAM-SHA-512"
MODULE = "org.apache.kafka.common.security.scram.ScramLoginModule required"


@dataclass(frozen=True)
class Node:
    folder: Path
    address: str

    def tool(self, name: str, words: str) -> str:
        """Runs one of Kafka's tools as the admin."""
        file = self.folder / "admin.properties"
        file.write_text("\n".join(java_login("admin")))
        where = ["--bootstrap-server", self.address, "--command-config", str(file)]
        return run(java(name, *where, *words.split()))

    def add_user(self, user: str) -> None:
        self.tool(CONFIGS, f"--user {user} --alter --add-config {MECHANISM}=[password={user}-pw]")

    def kcat(self, user: str, words: str) -> list[str]:
        options = ["security.protocol=SASL_PLAINTEXT", f"sasl.mechanism={MECHANISM}"]
        options += [f"sasl.username={user}", f"sasl.password={user}-pw"]
        return ["kcat", "-b", self.address, *(f"-X{it}" for it in options), *words.split()]


def java_login(user: str) -> list[str]:
    jaas = f'sasl.jaas.config={MODULE} username="{user}" password="{user}-pw";'
    return ["security.protocol=SASL_PLAINTEXT", f"sasl.mechanism={MECHANISM}", jaas]


@pytest.fixture
def node(tmp_path: Path) -> Iterator[Node]:
    settings = [
        f"log.dirs={tmp_path}/data",
        "listeners=SASL_PLAINTEXT://localhost:0",
        f"listener.name.sasl_plaintext.{MECHANISM.lower()}.sasl.jaas.config="
        f'{MODULE} user_admin="admin-pw";',
        "authorizer.class.name=org.apache.kafka.metadata.authorizer.StandardAuthorizer",
        "super.users=User:admin",
        "group.initial.rebalance.delay.ms=0",
        "offsets.topic.num.partitions=1",
    ]
    (tmp_path / "server.properties").write_text("\n".join(settings))
    with Process([ACKLOG, "broker", tmp_path / "server.properties"], tmp_path / "node") as process:
        ready = wait_for("the node", lambda: re.search("is ready on (.*)\n", process.errors()))
        yield Node(tmp_path, ready[1])


def test_a_stored_user_may_do_what_kafka_acls_allows_and_no_more(node):
    node.add_user("alice")
    run(node.kcat("admin", "-P -t secrets"), "hidden\n")
    refused = attempt(node.kcat("alice", "-C -e -t secrets"))
    assert "Topic authorization failed" in refused.stderr
    assert not refused.stdout

    rights = "--allow-principal User:alice --producer --consumer --topic orders --group billing"
    node.tool(ACLS, f"--add {rights}")
    listed = node.tool(ACLS, "--list --topic orders")
    granted = re.findall(r"principal=User:alice, host=\*, operation=(\w+)", listed)
    assert sorted(granted) == ["CREATE", "DESCRIBE", "READ", "WRITE"]
    run(java("Driver", "produce", node.address, "orders", *java_login("alice")), "k\tfirst\n")
    assert run(node.kcat("alice", "-e -o beginning -G billing orders")) == "first\n"
    assert re.findall(r'topic "(.*)"', run(node.kcat("alice", "-L"))) == ["orders"]

    node.tool(ACLS, f"--remove --force {rights}")
    refused = attempt(node.kcat("alice", "-P -t orders"), "second\n")
    assert "Topic authorization failed" in refused.stderr


def test_kafka_configs_sets_a_quota_that_librdkafka_is_told_of(node):
    node.add_user("bob")
    node.tool(CONFIGS, "--user admin --alter --add-config producer_byte_rate=100000")
    described = node.tool(CONFIGS, "--entity-type users --describe")
    assert "'admin' are producer_byte_rate=100000.0" in described
    assert f"'bob' are {MECHANISM}=iterations=4096" in described

    written = attempt(node.kcat("admin", "-P -t t"), "x" * 200_000)
    assert written.returncode == 0
    assert "throttled request for" in written.stderr


def test_a_login_on_a_listener_without_sasl_fails_with_its_cause(launch):
    cluster = launch(brokers=1)
    writer = java("Driver", "produce", cluster.bootstrap, "t", *java_login("alice"))
    assert "IllegalSaslStateException" in attempt(writer, "k\tv\n").stderr
