"""Writers and readers of either release, and the check of what they report.

Writers append each acknowledged record to a journal. Each group has another, of what its members handle.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from pathlib import Path

from cluster import URLS, Cluster, Process
from releases import Release

# A key and a number, with a space between.
Record = str


@dataclass(frozen=True)
class Roles:
    """The roles of client.rs for one kind of subject, and the Redis user that they need."""

    writer: str
    reader: str
    redis_user: str


STREAM = Roles("produce", "consume", "rsc-client")
CATEGORY = Roles("append", "project", "rsc-client")
LIST = Roles("push", "mirror", "rsc-toolkit")
REQUESTS = Roles("ask", "answer", "rsc-toolkit")


def by_key(records: Iterable[Record]) -> dict[str, list[Record]]:
    keys = defaultdict(list)
    for record in records:
        keys[record.split()[0]].append(record)
    return keys


def violations(sent: list[Record], seen: list[Record]) -> dict[str, list[Record]]:
    """Empty only if `seen` has each of `sent` once, each key's in the same order, and nothing else."""
    place, counts = {record: index for index, record in enumerate(sent)}, Counter(seen)
    found = {
        "lost": [record for record in sent if record not in counts],
        "repeated": [record for record, count in counts.items() if count > 1],
        "unsent": [record for record in counts if record not in place],
        "reordered": [
            later
            for records in by_key(record for record in counts if record in place).values()
            for earlier, later in pairwise(records)
            if place[later] < place[earlier]
        ],
    }
    return {kind: records for kind, records in found.items() if records}


class Journal:
    def __init__(self, path: Path) -> None:
        path.touch()
        self.path, self.offset, self.marked = path, 0, 0
        self.clients: list[str] = []
        self.records: list[Record] = []

    def read(self) -> list[Record]:
        with self.path.open("rb") as file:
            file.seek(self.offset)
            whole, end, _ = file.read().rpartition(b"\n")
        self.offset += len(whole + end)
        for line in whole.decode().splitlines():
            client, record = line.split(" ", 1)
            self.clients.append(client)
            self.records.append(record)
        return self.records

    def mark(self) -> None:
        self.marked = len(self.read())

    def since_mark(self) -> dict[Record, str]:
        """Each record, with the client that reported it."""
        return dict(zip(self.read()[self.marked :], self.clients[self.marked :], strict=True))


class Traffic:
    """What goes through one stream, category or toolkit name."""

    def __init__(self, cluster: Cluster, subject: str, roles: Roles) -> None:
        self.cluster, self.subject, self.roles = cluster, subject, roles
        self.sent = Journal(cluster.directory / f"{subject}.sent")
        self.handled: dict[str, Journal] = {}
        self.writers: dict[str, Process] = {}
        self.readers: dict[tuple[str, str], Process] = {}

    def write(self, release: Release, name: str) -> None:
        """Starts a writer. It replaces one of the same name, and goes on with its keys."""
        if name in self.writers:
            self.writers.pop(name).stop()
        first = len(self.sent.read())
        self.writers[name] = self._spawn(release, self.roles.writer, name, str(first), self.sent)

    def read(
        self, release: Release, group: str, name: str, via: int | None = None, role: str = ""
    ) -> Process:
        """Starts a member, which calls only the node `via` if that is given."""
        if group not in self.handled:
            self.handled[group] = Journal(self.cluster.directory / f"{self.subject}.{group}")
        pinned = {"RSC_URL": URLS[via], "SEEDS_ONLY": "1"} if via else {}
        member = self._spawn(release, role or self.roles.reader, name, group, self.handled[group], **pinned)
        self.readers[group, name] = member
        return member

    def leave(self, group: str, name: str) -> None:
        self.readers.pop((group, name)).stop()

    def stop_writers(self) -> None:
        while self.writers:
            self.writers.popitem()[1].stop()

    def stop_readers(self) -> None:
        while self.readers:
            self.readers.popitem()[1].stop()

    def mark(self) -> None:
        for journal in [self.sent, *self.handled.values()]:
            journal.mark()

    def await_flow(self) -> None:
        """Waits for records sent since the mark: one at every member, and every writer's in each group."""

        def has_fresh(group: str, name: str) -> bool:
            writer_of = self.sent.since_mark()
            handled = {it: by for it, by in self.handled[group].since_mark().items() if it in writer_of}
            return name in handled.values() and {writer_of[it] for it in handled} >= set(self.writers)

        assert self.writers, f"nothing writes to {self.subject}"
        what = f"all of {list(self.writers)} write to {self.subject}"
        self.cluster.until(what, lambda: set(self.sent.since_mark().values()) >= set(self.writers))
        for group, name in self.readers:
            what = f"{name} of {self.subject}/{group} handles new records"
            self.cluster.until(what, partial(has_fresh, group, name))

    def await_end(self, group: str) -> None:
        """Waits, as long as the group moves, until it has handled the last record of each key."""
        journal, seen = self.handled[group], 0
        missing = {records[-1] for records in by_key(self.sent.read()).values()}
        while missing:
            what = f"{self.subject}/{group} goes on to {len(missing)} records such as {min(missing)}"
            self.cluster.until(what, lambda seen=seen: len(journal.read()) > seen)
            missing -= set(journal.records[seen:])
            seen = len(journal.records)

    def finish(self) -> dict[str, dict[str, list[Record]]]:
        """Ends the traffic, and returns the violations of each group that has any."""
        self.stop_writers()
        assert self.sent.read(), f"nothing was sent to {self.subject}"
        for group in self.handled:
            self.await_end(group)
        self.stop_readers()
        found = {group: violations(self.sent.read(), it.read()) for group, it in self.handled.items()}
        return {group: kinds for group, kinds in found.items() if kinds}

    def _spawn(self, release: Release, role: str, name: str, last: str, out: Journal, **env: str) -> Process:
        command = [release.built / "upgrade-client", role, self.subject, name, last]
        env = (
            self.cluster.environment("app")
            | {"RSC_REDIS": self.cluster.redis_url(self.roles.redis_user)}
            | env
        )
        return self.cluster.spawn(f"{release.name}-{role}-{self.subject}-{name}", command, env, out.path)


def flows(*all_traffic: Traffic) -> None:
    """Waits until records that are acknowledged from now on pass through every running client."""
    for traffic in all_traffic:
        traffic.mark()
    for traffic in all_traffic:
        traffic.await_flow()
