"""Rebalancing and offsets, watched from inside librdkafka's consumers."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing

import pytest
from confluent_kafka import Consumer, KafkaError, KafkaException, TopicPartition

from clients import coordinator
from harness import ACKLOG, PATIENCE_SECONDS, Cluster, attempt, wait_for

PARTITIONS = 4
NEWER = {"group.protocol": "consumer"}
NO_COORDINATOR_YET = (
    KafkaError.NOT_COORDINATOR,
    KafkaError.COORDINATOR_NOT_AVAILABLE,
    KafkaError.COORDINATOR_LOAD_IN_PROGRESS,
    KafkaError._TRANSPORT,
)


class Member:
    def __init__(self, cluster: Cluster, options: dict[str, str]) -> None:
        self.revoked = 0
        # Under the newer protocol the broker sets the interval.
        pace = {} if "group.protocol" in options else {"heartbeat.interval.ms": 100}
        self.consumer = Consumer(
            {"bootstrap.servers": cluster.bootstrap, "group.id": "g", **pace, **options}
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


@pytest.mark.parametrize(
    ("options", "revoked"),
    [
        ({"partition.assignment.strategy": "range"}, 4),
        ({"partition.assignment.strategy": "cooperative-sticky"}, 2),
        (NEWER, 2),
    ],
)
def test_members_share_the_partitions_as_they_come_and_go(options, revoked, join):
    first = join(options)
    wait_for_even_shares(first)
    second = join(options)
    wait_for_even_shares(first, second)
    assert first.revoked == revoked
    second.close()
    wait_for_even_shares(first)


@pytest.mark.parametrize("options", [{}, NEWER])
def test_a_static_member_restarts_without_disturbing_the_other(options, join):
    leader = join({**options, "group.instance.id": "a"})
    wait_for_even_shares(leader)
    other = join({**options, "group.instance.id": "b"})
    wait_for_even_shares(leader, other)
    share, revoked = leader.partitions(), other.revoked

    leader.close()
    returned = join({**options, "group.instance.id": "a"})
    wait_for_even_shares(returned, other)
    assert (returned.partitions(), other.revoked) == (share, revoked)


@pytest.mark.parametrize("assignor", ["range", "cooperative-sticky"])
def test_a_running_group_changes_to_the_newer_protocol_and_back(assignor, cluster, join):
    def protocol() -> str:
        return str(cluster.acklog("groups", "list").split()[-2])

    classic = join({"partition.assignment.strategy": assignor})
    wait_for_even_shares(classic)
    newer = join(NEWER)
    wait_for_even_shares(classic, newer)
    assert protocol() == "consumer"
    newer.close()
    wait_for_even_shares(classic)
    assert protocol() == "classic"


@pytest.mark.parametrize("options", [{}, NEWER])
def test_acklog_groups_shows_the_lag_and_resets_a_stopped_group(options, cluster, join):
    def groups(*words: str) -> list[list[str]]:
        return [line.split() for line in cluster.acklog("groups", *words).splitlines()]

    def refusal(*words: str) -> str:
        return attempt([ACKLOG, "groups", *words, "-b", cluster.bootstrap]).stderr

    cluster.acklog("produce", "--topic", "t", "--partition", "0", stdin="a\nb\nc\n")
    member = join({**options, "enable.auto.commit": "false"})
    wait_for_even_shares(member)
    commit_at_new_coordinator(member.consumer, [TopicPartition("t", 0, 1)])
    summary, _, first, second, *_ = groups("describe", "g")
    assert summary[-4:] == ["Members:", "1", "Lag:", "2"]
    assert first[:6] == ["t", "0", "1", "3", "2", member.consumer.memberid()]
    assert second[:5] == ["t", "1", "-", "0", "-"]
    assert "stop its consumers" in refusal("reset", "g", "--to", "end", "--execute")

    member.close()
    assert groups("reset", "g", "--to", "end")[1:] == [["t", "0", "1", "3"]]
    assert groups("reset", "g", "--to", "-1", "--execute")[1:] == [["t", "0", "1", "2"]]
    assert groups("describe", "g")[2] == ["t", "0", "2", "3", "1", "-", "-"]
    assert "runs from 0 to 3" in refusal("reset", "g", "--to", "9")
    groups("delete", "g")
    assert "there is no group" in refusal("describe", "g")


@pytest.mark.parametrize("options", [{}, NEWER])
def test_members_keep_their_partitions_when_the_coordinator_dies(options, cluster, join):
    members = [join(options), join(options)]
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
