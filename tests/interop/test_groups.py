"""Rebalancing and offsets, watched from inside librdkafka's consumers."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing

import pytest
from confluent_kafka import Consumer, KafkaError, KafkaException, TopicPartition

from clients import coordinator
from harness import PATIENCE_SECONDS, Cluster, wait_for

PARTITIONS = 4
NO_COORDINATOR_YET = (
    KafkaError.NOT_COORDINATOR,
    KafkaError.COORDINATOR_NOT_AVAILABLE,
    KafkaError.COORDINATOR_LOAD_IN_PROGRESS,
    KafkaError._TRANSPORT,
)


class Member:
    def __init__(self, cluster: Cluster, options: dict[str, str]) -> None:
        self.revoked = 0
        self.consumer = Consumer(
            {"bootstrap.servers": cluster.bootstrap, "group.id": "g", "heartbeat.interval.ms": 100}
            | options
        )
        self.consumer.subscribe(["t"], on_revoke=self._count, on_lost=self._count)

    def partitions(self) -> set[int]:
        self.consumer.poll(0)
        return {owned.partition for owned in self.consumer.assignment()}

    def close(self) -> None:
        self.consumer.close()

    def _count(self, _: Consumer, partitions: list[TopicPartition]) -> None:
        self.revoked += len(partitions)


@pytest.fixture
def join(cluster: Cluster) -> Iterator[Callable[[dict[str, str]], Member]]:
    cluster.create_topic("t", f"--partitions={PARTITIONS}")
    with ExitStack() as members:
        yield lambda options: members.enter_context(closing(Member(cluster, options)))


def wait_for_even_shares(*members: Member) -> None:
    def is_even() -> bool:
        shares = [member.partitions() for member in members]
        is_complete = set().union(*shares) == set(range(PARTITIONS))
        return is_complete and all(len(share) == PARTITIONS // len(members) for share in shares)

    wait_for("the partitions to be shared evenly", is_even)


def commit_at_new_coordinator(consumer: Consumer, offsets: list[TopicPartition]) -> None:
    """librdkafka's own few retries can end before a new coordinator has opened its log."""

    def is_committed() -> bool:
        try:
            outcomes = consumer.commit(offsets=offsets, asynchronous=False)
        except KafkaException as refusal:
            if refusal.args[0].code() in NO_COORDINATOR_YET:
                return False
            raise
        assert not any(outcome.error for outcome in outcomes)
        return True

    wait_for("a coordinator to take the commit", is_committed)


@pytest.mark.parametrize(("assignor", "revoked"), [("range", 4), ("cooperative-sticky", 2)])
def test_members_share_the_partitions_as_they_come_and_go(assignor, revoked, join):
    options = {"partition.assignment.strategy": assignor}
    first = join(options)
    wait_for_even_shares(first)
    second = join(options)
    wait_for_even_shares(first, second)
    assert first.revoked == revoked
    second.close()
    wait_for_even_shares(first)


def test_a_static_member_restarts_without_disturbing_the_other(join):
    leader = join({"group.instance.id": "a"})
    wait_for_even_shares(leader)
    other = join({"group.instance.id": "b"})
    wait_for_even_shares(leader, other)
    share, revoked = leader.partitions(), other.revoked

    leader.close()
    returned = join({"group.instance.id": "a"})
    wait_for_even_shares(returned, other)
    assert (returned.partitions(), other.revoked) == (share, revoked)


def test_members_keep_their_partitions_when_the_coordinator_dies(cluster, join):
    members = [join({}), join({})]
    wait_for_even_shares(*members)
    revoked = [member.revoked for member in members]

    cluster.kill(coordinator(cluster, "g"))
    for member in members:
        # Only a member of the current generation may commit.
        offsets = [TopicPartition("t", index, 7) for index in member.partitions()]
        commit_at_new_coordinator(member.consumer, offsets)
    wait_for_even_shares(*members)
    assert [member.revoked for member in members] == revoked


def test_the_offsets_topic_stays_small_and_forgets_nothing(launch):
    megabyte = 1 << 20
    cluster = launch(
        settings={"offsets.topic.segment.bytes": megabyte, "offsets.topic.num.partitions": 1}
    )
    cluster.create_topic("t", "--partitions=11")
    with closing(Consumer({"bootstrap.servers": cluster.bootstrap, "group.id": "g"})) as consumer:
        commit_at_new_coordinator(consumer, [TopicPartition("t", 10, 42)])
        # 12 MB in all.
        for offset in range(300):
            offsets = [TopicPartition("t", index, offset, "m" * 4000) for index in range(10)]
            consumer.commit(offsets=offsets, asynchronous=False)

        wait_for(
            "old segments to go on every replica",
            lambda: all(len(cluster.segments(b, "__consumer_offsets")) <= 5 for b in (1, 2, 3)),
        )
        cluster.kill(coordinator(cluster, "g"))
        asked = [TopicPartition("t", index) for index in range(11)]
        committed = consumer.committed(asked, timeout=PATIENCE_SECONDS)
        assert [partition.offset for partition in committed] == [299] * 10 + [42]
