"""An application under load that begins on the old release, with a stream, a category and the toolkit."""

import json
import re

from cluster import NODES, Cluster
from releases import NEW, OLD, Release
from traffic import CATEGORY, LIST, REQUESTS, STREAM, Record, Traffic, flows, violations

# Long enough that no member expires on a busy machine, after which repeats would be allowed.
LEASE = "--member-lease 2m"


class Shop:
    def __init__(self, cluster: Cluster) -> None:
        self.cluster = cluster
        cluster.rscctl(OLD, "stream create orders --shards 8")
        # `archive` gets no member until the end, and then reads every generation.
        for group in ["billing", "audit", "archive"]:
            cluster.rscctl(OLD, f"group create orders {group} {LEASE}")
        cluster.rscctl(OLD, "category create orders-ledger --shards 4")
        for projection in ["balances", "archive"]:
            cluster.rscctl(OLD, f"group create orders-ledger {projection} {LEASE}")

        self.orders = Traffic(cluster, "orders", STREAM)
        self.ledger = Traffic(cluster, "orders-ledger", CATEGORY)
        self.notes = Traffic(cluster, "notes", LIST)
        self.quotes = Traffic(cluster, "quotes", REQUESTS)
        self.all = [self.orders, self.ledger, self.notes, self.quotes]
        self.start_clients(OLD, "a")
        self.start_clients(OLD, "b")
        self.flows("the old release alone")

    def start_clients(self, release: Release, side: str) -> None:
        """Starts one client of each kind. Those that ran under the same names are replaced, one at a time."""
        self.start_readers(release, side)
        for traffic in self.all:
            traffic.write(release, side)

    def start_readers(self, release: Release, side: str) -> None:
        groups = [(self.orders, "billing"), (self.orders, "audit"), (self.ledger, "balances")]
        for traffic, group in [*groups, (self.quotes, "desk")]:
            if (group, side) in traffic.readers:
                traffic.leave(group, side)
            traffic.read(release, group, side)
        self.cluster.until("it takes requests", lambda: "serving" in self.quotes.readers["desk", side].said())
        # A mirror reads the whole list, so each is a group of its own.
        if release.name not in self.notes.handled:
            self.notes.read(release, release.name, "mirror")

    def flows(self, phase: str) -> None:
        flows(*self.all)
        print(f"{len(self.orders.sent.read()):7} orders sent by the end of: {phase}")

    def reshard(self, release: Release, shards: int, phase: str) -> None:
        for stream, count in [("orders", shards), ("orders-ledger", shards // 2)]:
            self.cluster.rscctl(release, f"stream scale {stream} --shards {count} --wait")
            assert self.cluster.api(f"/streams/{stream}")["shardCount"] == count
        self.flows(f"{phase}, resharded to {shards}")

    def roll(self, node: int, release: Release) -> None:
        self.cluster.stop(node)
        self.flows(f"node {node} down")
        self.cluster.start(node, release)
        self.cluster.await_health()
        self.flows(f"node {node} {release.name}")

    def reshard_in_mixed_cluster(self, leader: int, shards: int) -> None:
        """While members of both releases call the leader through followers of both releases."""
        cluster = self.cluster
        cluster.lead(leader)
        followers = [node for node in NODES if node != leader]
        assert {cluster.releases[node] for node in followers} == {OLD, NEW}
        pinned = {f"{it.name}-via-{node}": (it, node) for it in [OLD, NEW] for node in followers}
        for name, (release, node) in pinned.items():
            self.orders.read(release, "billing", name, via=node)
        phase = f"mixed nodes with the {cluster.releases[leader].name} release leading"
        self.flows(phase)
        self.reshard(NEW, shards, phase)
        for name in pinned:
            self.orders.leave("billing", name)
        assert cluster.leader() == leader

    def multiplexed_connections(self) -> int:
        metrics = self.cluster.get("/actuator/prometheus", self.cluster.leader())
        return int(re.findall(r"^\w*api_multiplexed_connections\S* (\d+)", metrics, re.MULTILINE)[0])

    def shard_keys(self) -> list[str]:
        return [key for key in self.cluster.redis("KEYS", "orders:*") if re.fullmatch(r"orders:\d+", key)]

    def finish(self, release: Release) -> None:
        """Ends the load. Each group and Redis must have exactly what was acknowledged."""
        cluster = self.cluster
        for traffic in self.all:
            traffic.stop_writers()
        self.orders.read(release, "archive", "late")
        self.ledger.read(release, "archive", "late")
        for traffic in self.all:
            assert traffic.finish() == {}, traffic.subject

        # Redis's own count, which no code of either release comes between.
        streams = [cluster.redis("XINFO", "STREAM", key) for key in self.shard_keys()]
        assert sum(it[it.index("entries-added") + 1] for it in streams) == len(self.orders.sent.read())
        for traffic, stored in self._stored(release).items():
            assert violations(traffic.sent.read(), stored) == {}, traffic.subject
        latest = self.notes.sent.read()[-1]
        cached = self._toolkit(release, f"cache show latest {latest.split()[0]}")
        assert cached["value"] == latest
        assert cluster.api("/monitoring/health")["lossCount"] == 0
        print("Checked:", {it.subject: len(it.sent.read()) for it in self.all})

    def _stored(self, release: Release) -> dict[Traffic, list[Record]]:
        export = map(json.loads, self.cluster.rscctl(release, "category export orders-ledger").splitlines())
        stored = {
            self.ledger: [event["payload"] for line in export for event in line.get("events", [])],
            self.notes: self._toolkit(release, "structure show notes")["elements"],
        }
        if release is NEW:
            peeked = map(json.loads, self.cluster.rscctl(NEW, "stream peek orders").splitlines())
            stored[self.orders] = [it["fields"]["payload"] for it in peeked]
        return stored

    def _toolkit(self, release: Release, words: str) -> dict:
        redis = self.cluster.redis_url("rsc-toolkit")
        return json.loads(
            self.cluster.rscctl(release, f"{words} --json", RSC_REDIS=redis, RSC_NAMESPACE="shop")
        )
