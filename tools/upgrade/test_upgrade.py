"""The changelog's upgrade steps under load, and the ways back."""

import shutil
from pathlib import Path

import pytest
from cluster import NODES, Cluster
from releases import NEW, OLD, Release
from shop import Shop
from stack import output

PACK = "stream update orders --format packed --yes"
ORDER_BY_KEY = "group update orders billing --order key"
NEW_FEATURES = [
    PACK,
    ORDER_BY_KEY,
    "stream update orders --autoscale 2..16",
    "stream create orders-packed --shards 1 --format packed",
    "category create orders-events --shards 1 --format packed",
    "group create orders-keyed billing --order key",
]


def back_up(cluster: Cluster) -> Path:
    cluster.rscctl(OLD, f"cluster backup {cluster.directory}/old.backup")
    return cluster.directory / "old.backup"


def restore(shop: Shop, backup: Path, release: Release) -> None:
    """The runbook's steps. Writers go on, but members leave first, as fenced ones may repeat records."""
    cluster = shop.cluster
    former = cluster.api("/cluster")["clusterId"]
    shop.orders.stop_readers()
    shop.ledger.stop_readers()
    for node in NODES:
        cluster.stop(node)
        shutil.rmtree(cluster.data(node))
    shop.flows("no coordinator")
    print(output(release.built / "rsc-coordinator", "restore", backup, env=cluster.settings(1)))
    for node in NODES:
        cluster.start(node, release)
    cluster.await_health()
    assert cluster.api("/cluster")["clusterId"] != former
    for side in "ab":
        shop.start_clients(release, side)
    shop.flows(f"the old backup restored by the {release.name} release")


def test_the_nodes_then_the_clients_then_the_format_and_the_order_and_then_a_restore(
    cluster: Cluster,
) -> None:
    shop = Shop(cluster)
    shop.reshard(OLD, 10, "the old release alone")
    backup = back_up(cluster)

    cluster.set_acls(NEW)
    cluster.lead(3)
    shop.roll(1, NEW)
    shop.reshard_in_mixed_cluster(leader=3, shards=12)
    shop.roll(2, NEW)
    shop.reshard_in_mixed_cluster(leader=1, shards=9)
    assert cluster.raft_format() == OLD.raft_format
    cluster.lead(3)
    shop.roll(3, NEW)
    cluster.until("the Raft format switches", lambda: cluster.raft_format() == NEW.raft_format)
    shop.reshard(OLD, 14, "old clients on new nodes")
    assert shop.multiplexed_connections() == 0

    shop.start_clients(NEW, "a")
    shop.flows("old and new clients")
    shop.reshard(NEW, 8, "old and new clients")
    assert shop.multiplexed_connections() > 0
    with pytest.raises(RuntimeError, match=r"\bb\b"):
        cluster.rscctl(NEW, ORDER_BY_KEY)
    assert cluster.api("/streams/orders/groups/billing")["order"] == "shard"
    shop.start_clients(NEW, "b")
    shop.flows("new clients")

    cluster.rscctl(NEW, PACK)
    cluster.rscctl(NEW, PACK.replace("orders", "orders-ledger"))
    cluster.until(
        "Redis holds a batch",
        lambda: any("rsc:batch" in str(cluster.redis("XINFO", "STREAM", key)) for key in shop.shard_keys()),
    )
    shop.flows("packed")
    cluster.rscctl(NEW, ORDER_BY_KEY)
    assert cluster.api("/streams/orders/groups/billing")["order"] == "key"
    shop.flows("ordered by key")
    shop.reshard(NEW, 11, "ordered by key")

    # Redis is now five reshards, a format and an order ahead of the backup.
    restore(shop, backup, NEW)
    stream = cluster.api("/streams/orders")
    assert (stream["shardCount"], stream["settings"]["format"]) == (11, "packed")
    shop.reshard(NEW, 16, "restored")
    shop.finish(NEW)


def test_new_clients_work_with_old_nodes_and_multiplex_once_the_nodes_are_new(cluster: Cluster) -> None:
    shop = Shop(cluster)
    for side in "ab":
        shop.start_clients(NEW, side)
        shop.flows(f"side {side} new, on old nodes and old ACLs")
    shop.reshard(NEW, 12, "new clients on old nodes")
    # An old node ignores fields that it does not know, which must not pass for success.
    for change in NEW_FEATURES:
        with pytest.raises(RuntimeError, match="upgrade every coordinator"):
            cluster.rscctl(NEW, change)

    for node in NODES:
        shop.roll(node, NEW)
    cluster.until("the clients multiplex", lambda: shop.multiplexed_connections() > 0)
    shop.reshard(NEW, 8, "new clients on new nodes")
    shop.finish(NEW)


def test_until_the_last_node_is_upgraded_the_others_can_go_back(cluster: Cluster) -> None:
    shop = Shop(cluster)
    shop.roll(1, NEW)
    shop.roll(2, NEW)
    cluster.lead(1)
    for change in NEW_FEATURES:
        with pytest.raises(RuntimeError, match="node 3"):
            cluster.rscctl(NEW, change)
    cluster.rscctl(NEW, "stream create orders-later --shards 2")
    cluster.rscctl(NEW, "group create orders-later billing")
    for shards in [12, 9, 14]:
        shop.reshard(NEW, shards, "a new leader")

    # Each release fills a node of the other that has lost its disk.
    for leader, emptied in [(1, 3), (3, 2)]:
        cluster.lead(leader)
        cluster.stop(emptied)
        shutil.rmtree(cluster.data(emptied))
        cluster.start(emptied, cluster.releases[emptied])
        cluster.await_health()
        assert any((cluster.data(emptied) / "snapshots").iterdir())

    shop.roll(1, OLD)
    shop.roll(2, OLD)
    cluster.lead(1)
    assert cluster.api("/streams/orders-later/groups/billing")["shardCount"] == 2
    shop.reshard(OLD, 10, "the old release again")
    shop.finish(OLD)


def test_after_the_switch_an_old_node_stops_and_the_backup_goes_back(cluster: Cluster) -> None:
    shop = Shop(cluster)
    backup = back_up(cluster)
    for node in NODES:
        shop.roll(node, NEW)
    cluster.until("the Raft format switches", lambda: cluster.raft_format() == NEW.raft_format)
    shop.start_clients(NEW, "a")
    shop.reshard(NEW, 12, "old and new clients")

    cluster.stop(1)
    cluster.start(1, OLD)
    assert f"format version {NEW.raft_format}" in cluster.nodes[1].fails()
    cluster.start(1, NEW)
    cluster.await_health()

    restore(shop, backup, OLD)
    shop.reshard(OLD, 9, "restored")
    shop.finish(OLD)
