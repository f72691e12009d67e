"""The consumer group protocol (KIP-848), with every client that speaks it."""

from collections import Counter
from itertools import count

import pytest
from confluent_kafka import ConsumerGroupState, ConsumerGroupType, KafkaException
from confluent_kafka.admin import AdminClient, ConsumerGroupDescription

from clients import consumer, coordinator
from harness import PATIENCE_SECONDS, Cluster, Process, wait_for

STATIC = ["group.protocol=consumer", "group.instance.id=static"]

Share = list[tuple[str, int]]


def shares(group: ConsumerGroupDescription) -> dict[str, Share]:
    """Each member's partitions, by its instance id."""
    return {
        member.group_instance_id or "classic": sorted(
            (owned.topic, owned.partition) for owned in member.assignment.topic_partitions
        )
        for member in group.members
    }


def settled(
    cluster: Cluster, state: ConsumerGroupState | None = ConsumerGroupState.STABLE, **sizes: int
) -> ConsumerGroupDescription:
    """Waits until the group is in that state, if any, and its members own that many partitions."""

    def probe() -> ConsumerGroupDescription | None:
        # A client remembers the coordinator that it was told of, even if that has just died.
        admin = AdminClient({"bootstrap.servers": cluster.bootstrap, "log_level": 0})
        try:
            answer = admin.describe_consumer_groups(["g"], request_timeout=2)["g"]
            group: ConsumerGroupDescription = answer.result(PATIENCE_SECONDS)
        except KafkaException:
            return None
        owned = {member: len(share) for member, share in shares(group).items()}
        return group if owned == sizes and state in (None, group.state) else None

    return wait_for(f"shares of {sizes}", probe)


def static_member_id(group: ConsumerGroupDescription) -> str:
    return next(str(member.member_id) for member in group.members if member.group_instance_id)


@pytest.mark.parametrize("client", ["java", "confluent-kafka", "franz-go"])
def test_a_classic_group_converts_for_a_static_member_with_a_regex(client, launch, tmp_path):
    # franz-go leaves without naming its instance id. That is invalid, so its session must end.
    can_leave = client != "franz-go"
    cluster = launch(settings={} if can_leave else {"group.consumer.session.timeout.ms": 6000})
    for topic in ("t1", "not-t1"):
        cluster.create_topic(topic, "--partitions=4")
    numbers = count()
    written: list[int] = []
    readers: list[Process] = []

    def member(topic: str, *options: str) -> Process:
        command = consumer(client, cluster, topic, "g", *options)
        readers.append(Process(command, tmp_path / f"member{len(readers)}"))
        return readers[-1]

    def read() -> Counter[int]:
        return Counter(int(line.split()[1]) for reader in readers for line in reader.lines())

    def write_and_read(topic: str) -> None:
        new = [next(numbers) for _ in range(40)]
        lines = "".join(f"{n}\t{n}\n" for n in new)
        cluster.acklog("produce", "--topic", topic, "-K\t", stdin=lines)
        written.extend(new)
        wait_for(f"the records of {topic}", lambda: set(read()) == set(written))

    # These clients would notice a rebalance only after 3 s.
    pace = [] if client == "franz-go" else ["heartbeat.interval.ms=100"]
    with member("t1", *pace) as classic:
        assert settled(cluster, classic=4).type == ConsumerGroupType.CLASSIC
        with member("^t[0-9]", *STATIC, "group.remote.assignor=range") as first:
            before = settled(cluster, classic=2, static=2)
            assert (before.type, before.partition_assignor) == (ConsumerGroupType.CONSUMER, "range")
            assert shares(before)["static"] in ([("t1", 0), ("t1", 1)], [("t1", 2), ("t1", 3)])
            write_and_read("t1")
            first.stop()

        if can_leave:
            # Its partitions wait for its successor.
            assert shares(settled(cluster, None, classic=2, static=2)) == shares(before)
        else:
            settled(cluster, classic=4)
        with member("^t[0-9]", *STATIC, "group.remote.assignor=uniform") as second:
            write_and_read("t1")
            after = settled(cluster, classic=2, static=2)
            assert static_member_id(after) != static_member_id(before)
            assert shares(after) == shares(before) or not can_leave

            # Only the regex covers this one, so the classic member gets all of the other.
            cluster.create_topic("t2", "--partitions=4")
            group = settled(cluster, classic=4, static=4)
            assert group.partition_assignor == "uniform"
            assert shares(group)["static"] == [("t2", index) for index in range(4)]
            write_and_read("t2")

            classic.stop()
            cluster.kill(coordinator(cluster, "g"))
            settled(cluster, static=8)
            write_and_read("t1")
            second.stop()
            assert read() == Counter(written)
