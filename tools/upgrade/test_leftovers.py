"""What is left of the old release after an upgrade: users, dead letters, and programs that still use it."""

import json
from collections import Counter

import pytest
from cluster import NODES, Cluster
from releases import NEW, OLD
from shop import LEASE
from traffic import CATEGORY, STREAM, Journal, Roles, Traffic, flows, violations


def upgrade(cluster: Cluster) -> None:
    cluster.set_acls(NEW)
    for node in NODES:
        cluster.replace(node, NEW)
    cluster.until("the Raft format switches", lambda: cluster.raft_format() == NEW.raft_format)


def test_users_keep_their_passwords_roles_and_tokens(cluster: Cluster) -> None:
    def login(user: str) -> dict[str, str]:
        """Variables under which only the token that the old rscctl has stored can sign in."""
        home = {"XDG_CONFIG_HOME": str(cluster.directory / user)}
        cluster.rscctl(OLD, f"login --user {user} --password-stdin", "secret", **home)
        return home | {"RSC_USERNAME": "", "RSC_PASSWORD": ""}

    for user in ["ada", "cy"]:
        cluster.rscctl(OLD, f"user add {user} --role WRITE:orders-eu* --password-stdin", "secret")
    ada, cy = login("ada"), login("cy")
    cluster.rscctl(OLD, "user remove cy")
    users = cluster.api("/users")
    upgrade(cluster)

    assert cluster.api("/users") == users
    for release in [OLD, NEW]:
        cluster.rscctl(release, f"stream create orders-eu-{release.name} --shards 1", **ada)
        cluster.rscctl(release, "stream list", RSC_USERNAME="ada", RSC_PASSWORD="secret")
        with pytest.raises(RuntimeError, match="role"):
            cluster.rscctl(release, "stream create orders-us --shards 1", **ada)
        with pytest.raises(RuntimeError, match="token"):
            cluster.rscctl(release, "stream list", **cy)


def test_old_dead_letters_are_redriven_to_old_new_and_mixed_members(cluster: Cluster) -> None:
    members = {"old": [OLD], "new": [NEW], "mixed": [OLD, NEW], "keyed": [NEW], "wavering": [NEW]}
    orders = Traffic(cluster, "orders", STREAM)
    cluster.rscctl(OLD, "stream create orders --shards 4")
    for group in members:
        cluster.rscctl(OLD, f"group create orders {group} {LEASE}")
        orders.read(OLD, group, "rejecter", role="reject")
    orders.write(OLD, "a")
    cluster.until("keys have several records", lambda: len(orders.sent.read()) > 100)
    assert orders.finish() == {}
    upgrade(cluster)

    # A redriven record comes after those that its key has by then, so the others get keys of their own.
    for group, releases in members.items():
        orders.handled[group] = Journal(cluster.directory / f"redriven.{group}")
        for release in releases:
            orders.read(release, group, release.name)
    orders.write(OLD, "b")
    flows(orders)
    cluster.rscctl(NEW, "group update orders keyed --order key")
    orders.leave("wavering", "new")
    for group in members:
        cluster.rscctl(NEW, f"dlq redrive orders {group} --all --yes")
    # Its records are now held for a new member. They must outlast an old one, and a reshard under that.
    orders.read(OLD, "wavering", "old")
    flows(orders)
    cluster.rscctl(NEW, "stream scale orders --shards 3")
    cluster.until("it moves on", lambda: cluster.api("/streams/orders/groups/wavering")["generation"] == 2)
    flows(orders)
    assert "redriven records wait" in cluster.rscctl(NEW, "group describe orders wavering")
    orders.leave("wavering", "old")
    orders.read(NEW, "wavering", "new")
    flows(orders)
    assert orders.finish() == {}


def test_a_group_ordered_by_key_refuses_an_old_member_and_takes_an_old_producer(cluster: Cluster) -> None:
    orders = Traffic(cluster, "orders", STREAM)
    for group in ["billing", "audit"]:
        cluster.rscctl(OLD, f"group create orders {group} {LEASE}")
    orders.write(OLD, "a")
    orders.read(OLD, "audit", "old")
    upgrade(cluster)
    orders.read(NEW, "billing", "new")
    cluster.rscctl(NEW, "group update orders billing --order key")

    assert "ordered by key" in orders.read(OLD, "billing", "old").fails()
    del orders.readers["billing", "old"]
    flows(orders)
    assert orders.finish() == {}


@pytest.mark.parametrize("roles", [STREAM, CATEGORY], ids=["stream", "category"])
def test_old_programs_stop_on_what_is_packed_and_nothing_is_lost(cluster: Cluster, roles: Roles) -> None:
    orders = Traffic(cluster, "orders", roles)
    cluster.rscctl(OLD, f"{'stream' if roles is STREAM else 'category'} create orders --shards 4")
    cluster.rscctl(OLD, f"group create orders billing {LEASE}")
    upgrade(cluster)
    for release in [OLD, NEW]:
        orders.write(release, release.name)
        orders.read(release, "billing", release.name)
    flows(orders)

    stragglers = [orders.writers.pop("old"), orders.readers.pop(("billing", "old"))]
    cluster.rscctl(NEW, "stream update orders --format packed --yes")
    for straggler in stragglers:
        assert "upgrade" in straggler.fails()
    orders.write(NEW, "old")
    flows(orders)

    # The old member could not commit its last records, so those alone may come again.
    found, journal = orders.finish().get("billing", {}), orders.handled["billing"]
    by_old = {
        record for client, record in zip(journal.clients, journal.records, strict=True) if client == "old"
    }
    repeated = set(found.pop("repeated", []))
    print(f"{len(repeated)} records came again")
    assert (found, repeated - by_old) == ({}, set())
    assert max(Counter(journal.records).values()) <= 2


def test_old_and_new_programs_share_a_topic(cluster: Cluster) -> None:
    toolkit = {"RSC_REDIS": cluster.redis_url("rsc-toolkit"), "RSC_NAMESPACE": "shop"}
    sent: list[str] = []
    tails = {}
    for release in [OLD, NEW]:
        journal = cluster.directory / f"{release.name}.events"
        tail = cluster.spawn(
            "tail", [release.built / "rscctl", "events", "tail", "news", "--json"], toolkit, journal
        )
        cluster.until("it subscribes", lambda tail=tail: "Waiting" in tail.said())
        tails[release] = journal
    for release in [OLD, NEW, OLD]:
        events = [f"news {len(sent) + number}" for number in range(100)]
        cluster.rscctl(release, "events publish news noted", "\n".join(map(json.dumps, events)), **toolkit)
        sent += events

    for journal in tails.values():
        cluster.until("it has the last event", lambda journal=journal: f"{sent[-1]}" in journal.read_text())
        assert (
            violations(sent, [json.loads(line)["event"] for line in journal.read_text().splitlines()]) == {}
        )
