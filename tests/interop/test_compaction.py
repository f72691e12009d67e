"""Every client reads a compacted topic: across gaps, emptied batches and rebuilt ones."""

from contextlib import ExitStack
from functools import partial
from hashlib import md5

from clients import CLIENTS, MORE_CLIENTS, consumer, producer
from harness import Process, run, wait_for

EAGER = ["cleanup.policy=compact", "segment.ms=1", "min.cleanable.dirty.ratio=0"]
# Kafka's cleaner takes these for one key.
SAME_MD5 = [
    f"TEXTCOLLBYfGiJUETHQ4h{letter}cKSMd5zYpgqf1YRDhkmxHkhPWptrkoyz28wnI9V0aHeAuaKnak"
    for letter in "AE"
]


def test_every_client_reads_the_last_record_of_each_key(cluster, tmp_path):
    cluster.create_topic("t", "--partitions=1", *(f"--config={setting}" for setting in EAGER))
    last: dict[str, str] = {}

    def write(keys: list[str], value: str, codec: str = "none") -> None:
        lines = "".join(f"{key}\t{value}\n" for key in keys)
        run(producer("kcat", cluster, "t", "enable.idempotence=true", codec=codec), lines)
        for key in keys:
            last.pop(key, None)
            last[key] = f"{key}\t{value or 'NULL'}\torigin=interop"

    write(["old"], "gone")
    write(["old", "older"], "gone")
    # Some clients have no other codec.
    for codec in ["none", "gzip"]:
        # Its first and last records go, and so does the whole of the next batch.
        write(["old", codec, "deleted", f"{codec}2", "older"], "value " * 50, codec)
        write(["old"], "gone")
    write(["old", "older"], "kept")
    assert len({md5(key.encode(), usedforsecurity=False).digest() for key in SAME_MD5}) == 1
    write(SAME_MD5, "kept")
    write(["deleted"], "")
    write(["rolls"], "last")
    wait_for("the compaction", lambda: len(cluster.read("t")) <= len(last))

    with ExitStack() as stack:
        readers = {
            client: stack.enter_context(
                Process(consumer(client, cluster, "t", client), tmp_path / client)
            )
            for client in CLIENTS + MORE_CLIENTS
        }

        def has_read_all(reader: Process) -> bool:
            return last["rolls"] in reader.lines()

        for client, reader in readers.items():
            wait_for(client, partial(has_read_all, reader))
            assert reader.lines() == list(last.values()), client
