"""One cluster of one size, and the times that are taken in it."""

import itertools
import json
import statistics
import subprocess
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

import rsc
from world import PATIENCE_S, Cluster

T = TypeVar("T")
READS = 3


@dataclass(frozen=True)
class Size:
    streams: int
    """Besides `main`. Each has 4 shards and 2 groups."""
    shards: int
    """Of `main`, as are the groups and the members."""
    groups: int
    members: int
    users: int
    records: int
    events: int
    letters: int
    """Dead letters, and also held keys."""
    calls: int
    """Of whatever waits for each reply before the next call."""


SIZES = {
    "Small": Size(2, shards=2, groups=1, members=1, users=1, records=100, events=10, letters=10, calls=10),
    "Usual": Size(20, 16, groups=5, members=4, users=10, records=10_000, events=1000, letters=500, calls=100),
}
SIZES["×10"] = Size(*(10 * number for number in vars(SIZES["Usual"]).values()))


@dataclass
class Trial:
    size: Size
    cluster: Cluster
    client: rsc.Client
    programs: Path
    directory: Path
    source: list[tuple[str, str]]
    key_field: str
    seconds: dict[tuple[str, str], float] = field(default_factory=dict)
    """By operation and interface."""

    def records(self, count: int) -> list[tuple[str, str]]:
        return list(itertools.islice(itertools.cycle(self.source), count))

    def fill(self, stream: str, records: list[tuple[str, str]], **group: Any) -> None:
        """Makes a stream of 4 shards with these records, and its group `g`."""
        self.client.admin.create_stream(stream, 4)
        self.client.admin.create_group(stream, "g", **group)
        with self.client.producer(stream) as producer:
            for key, payload in records:
                producer.enqueue(key, payload)

    def write(self, name: str, lines: list[str]) -> Path:
        path = self.directory / name
        path.write_text("".join(f"{line}\n" for line in lines))
        return path

    @contextmanager
    def timing(self, operation: str, interface: str) -> Iterator[None]:
        start = time.perf_counter()
        yield
        self.seconds[operation, interface] = time.perf_counter() - start

    def read(self, operation: str, interface: str, call: Callable[[], T]) -> T:
        """Takes the median time of a call that changes nothing."""
        times = []
        for _ in range(READS):
            with self.timing(operation, interface):
                result = call()
            times.append(self.seconds[operation, interface])
        self.seconds[operation, interface] = statistics.median(times)
        return result

    def run(self, *command: str | Path) -> str:
        ended = subprocess.run(
            command, env=self.cluster.env, input="", capture_output=True, text=True, timeout=2 * PATIENCE_S
        )
        assert ended.returncode == 0, f"{command}: {ended.stderr}{ended.stdout[-2000:]}"
        return ended.stdout

    def rscctl(self, words: str, *more: str | Path) -> str:
        return self.run(self.programs / "rscctl", *words.split(), *more)

    def rscctl_json(self, words: str, *more: str | Path) -> Any:
        return json.loads(self.rscctl(f"--json {words}", *more))
