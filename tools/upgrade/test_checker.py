"""The check of the upgrade tests can fail: each kind of damage is done to a real shard, and must be named."""

from cluster import Cluster
from releases import OLD
from traffic import STREAM, Traffic, flows


def test_a_lost_a_repeated_a_reordered_and_an_unsent_record_are_each_named(cluster: Cluster) -> None:
    cluster.rscctl(OLD, "stream create orders --shards 1")
    orders = Traffic(cluster, "orders", STREAM)
    orders.write(OLD, "till")
    cluster.until("keys have several records", lambda: len(orders.sent.read()) > 200)
    orders.stop_writers()

    (lost, _), (_, repeated), (moved, reordered) = cluster.redis("XRANGE", "orders:0", "-", "+", "COUNT", "3")
    cluster.redis("XDEL", "orders:0", lost, moved)
    for fields in [repeated, reordered, ["payload", "stranger 0"]]:
        cluster.redis("XADD", "orders:0", "*", *fields)
    # The group is created only now, so that its member cannot notice the loss itself.
    cluster.rscctl(OLD, "group create orders billing")
    orders.read(OLD, "billing", "member")
    orders.write(OLD, "till")
    flows(orders)

    assert orders.finish() == {
        "billing": {
            "lost": ["till-0 0"],
            "repeated": ["till-1 1"],
            "reordered": ["till-2 2"],
            "unsent": ["stranger 0"],
        }
    }
