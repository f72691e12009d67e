"""kcat and the Java client on secured listeners, with certificates that OpenSSL made."""

import re
import socket
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import pytest

from clients import java
from harness import ACKLOG, PATIENCE_SECONDS, Process, attempt, run, wait_for

PASSWORD = "correct horse=battery"
MECHANISMS = ["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512"]
LISTENERS = ["SSL", "MUTUAL", "SASL_PLAINTEXT", "SASL_SSL"]
MODULES = "org.apache.kafka.common.security"


@dataclass(frozen=True)
class Node:
    folder: Path
    addresses: dict[str, str]
    process: Process

    def kcat(self, listener: str, mechanism: str = "", password: str = PASSWORD) -> list[str]:
        options = [f"ssl.ca.location={self.folder}/ca.crt"] if listener != "SASL_PLAINTEXT" else []
        if listener == "MUTUAL":
            options += [f"ssl.certificate.location={self.folder}/alice.crt"]
            options += [f"ssl.key.location={self.folder}/alice.key"]
        if mechanism:
            options += [f"sasl.mechanism={mechanism}", "sasl.username=alice"]
            options += [f"sasl.password={password}"]
        options += [f"security.protocol={listener.replace('MUTUAL', 'SSL')}"]
        return ["kcat", "-b", self.addresses[listener], *(f"-X{option}" for option in options)]

    def java_options(
        self, listener: str, mechanism: str = "", password: str = PASSWORD
    ) -> list[str]:
        options = [f"security.protocol={listener.replace('MUTUAL', 'SSL')}"]
        options += ["ssl.truststore.type=PEM", f"ssl.truststore.location={self.folder}/ca.crt"]
        if listener == "MUTUAL":
            options += ["ssl.keystore.type=PEM", f"ssl.keystore.location={self.folder}/alice.pem"]
        if mechanism:
            login = jaas(mechanism, f'username="alice" password="{password}"')
            options += [f"sasl.mechanism={mechanism}", f"sasl.jaas.config={login}"]
        return options

    def properties(self, options: list[str]) -> str:
        file = self.folder / "client.properties"
        file.write_text("\n".join(options))
        return str(file)


def jaas(mechanism: str, options: str) -> str:
    module = "plain.PlainLoginModule" if mechanism == "PLAIN" else "scram.ScramLoginModule"
    return f"{MODULES}.{module} required {options};"


def make_certificate(folder: Path, name: str, *more: str) -> None:
    key, certificate = folder / f"{name}.key", folder / f"{name}.crt"
    request = ["openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-days", "2"]
    run([*request, "-subj", f"/O=test/CN={name}", "-keyout", key, "-out", certificate, *more])
    (folder / f"{name}.pem").write_text(key.read_text() + certificate.read_text())


@pytest.fixture(scope="module")
def node(tmp_path_factory: pytest.TempPathFactory) -> Iterator[Node]:
    folder = tmp_path_factory.mktemp("secured")
    make_certificate(folder, "ca")
    signed = ["-CA", f"{folder}/ca.crt", "-CAkey", f"{folder}/ca.key"]
    signed += ["-addext", "basicConstraints=CA:FALSE"]
    make_certificate(folder, "node", *signed, "-addext", "subjectAltName=DNS:localhost")
    make_certificate(folder, "alice", *signed)
    settings = [
        f"log.dirs={folder}/data",
        "listeners=" + ",".join(f"{name}://localhost:0" for name in LISTENERS),
        "listener.security.protocol.map=MUTUAL:SSL",
        "group.initial.rebalance.delay.ms=0",
        f"ssl.keystore.location={folder}/node.pem",
        f"ssl.truststore.location={folder}/ca.crt",
        "listener.name.mutual.ssl.client.auth=required",
    ]
    for listener in ["sasl_plaintext", "sasl_ssl"]:
        for mechanism in MECHANISMS:
            users = jaas(mechanism, f'user_alice="{PASSWORD}"')
            settings += [f"listener.name.{listener}.{mechanism.lower()}.sasl.jaas.config={users}"]
    (folder / "server.properties").write_text("\n".join(settings))
    with Process([ACKLOG, "broker", "--config", folder / "server.properties"], folder) as process:
        ready = wait_for("the node", lambda: re.search("is ready on (.*)\n", process.errors()))
        yield Node(folder, dict(zip(LISTENERS, ready[1].split(", "), strict=True)), process)
        assert PASSWORD not in process.errors()


WAYS = [("SSL", ""), ("MUTUAL", ""), ("SASL_PLAINTEXT", "SCRAM-SHA-256")]
WAYS += [("SASL_SSL", "PLAIN"), ("SASL_SSL", "SCRAM-SHA-512")]


@pytest.mark.parametrize(("listener", "mechanism"), WAYS)
def test_java_kcat_and_acklog_read_what_the_others_wrote(node, listener, mechanism):
    topic, address = f"{listener}-{mechanism}", node.addresses[listener]
    kcat, options = node.kcat(listener, mechanism), node.java_options(listener, mechanism)
    ours = ["-t", topic, "-b", address, "--command-config", node.properties(options)]
    large = "x" * 500_000
    run([ACKLOG, "produce", *ours], "from acklog\n")
    run([*kcat, "-P", "-t", topic], "from kcat\n")
    run(java("Driver", "produce", address, topic, *options), f"key\t{large}\n")

    expected = ["from acklog", "from kcat", large]
    assert run([*kcat, "-C", "-e", "-t", topic]).splitlines() == expected
    assert run([ACKLOG, "consume", "--exit", *ours]).splitlines() == expected
    if mechanism == "SCRAM-SHA-512":
        reader = java("Driver", "consume", address, topic, "group.id=g", *options)
        with Process(reader, node.folder / "reader") as process:
            wait_for("three records", lambda: len(process.lines()) == 3)
            assert [line.split("\t")[1] for line in process.lines()] == expected


def test_a_wrong_password_is_reported_as_such(node):
    refused = attempt([*node.kcat("SASL_SSL", "PLAIN", "wrong"), "-L", "-m", "3"])
    assert refused.returncode != 0
    assert "Invalid username or password" in refused.stderr

    options = node.java_options("SASL_SSL", "SCRAM-SHA-256", "wrong")
    refused = attempt(
        java("Driver", "produce", node.addresses["SASL_SSL"], "t", *options), "k\tv\n"
    )
    assert refused.returncode != 0
    assert "SaslAuthenticationException" in refused.stderr


def test_mutual_tls_refuses_a_client_without_a_certificate(node):
    refused = attempt([*node.kcat("SSL"), "-b", node.addresses["MUTUAL"], "-L", "-m", "2"])
    assert refused.returncode != 0
    wait_for("the reason", lambda: "sent no certificates" in node.process.errors())


def test_the_lab_measures_a_secured_cluster_and_publishes_no_secret(node):
    file = node.properties(node.java_options("SASL_SSL", "SCRAM-SHA-512"))
    flags = "--acks all --replication-factor 1 --min-isr 1 --rate 100 --duration 1s --repeats 1"
    cluster = ["--bootstrap-server", node.addresses["SASL_SSL"], "--command-config", file]
    printed = run([ACKLOG, "lab", *flags.split(), *cluster, "--out", node.folder / "lab"])
    written = [path.read_text() for path in (node.folder / "lab").rglob("*.*")]
    assert written
    assert not any(PASSWORD in text for text in [printed, *written])


def test_a_login_that_trickles_is_cut_off(node):
    port = int(node.addresses["SASL_PLAINTEXT"].split(":")[1])
    deadline = time.monotonic() + PATIENCE_SECONDS

    def trickle(slow: socket.socket) -> None:
        slow.sendall((10_000).to_bytes(4))
        while time.monotonic() < deadline:
            slow.sendall(b"\0")
            time.sleep(0.1)

    with socket.create_connection(("127.0.0.1", port)) as slow, pytest.raises(ConnectionError):
        trickle(slow)
