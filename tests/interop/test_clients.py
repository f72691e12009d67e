from harness import run


def test_kcat_lists_the_cluster(cluster):
    cluster.create_topic("orders")
    listing = run(["kcat", "-b", cluster.bootstrap, "-L"])
    assert "3 brokers" in listing
    assert 'topic "orders" with 1 partitions' in listing
