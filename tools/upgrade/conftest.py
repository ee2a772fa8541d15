from collections.abc import Iterator
from pathlib import Path

import pytest
from cluster import Cluster
from releases import OLD


@pytest.fixture
def cluster(tmp_path: Path) -> Iterator[Cluster]:
    """A cluster of the old release, with the user `app` for clients."""
    print(f"The logs and journals are in {tmp_path}")
    cluster = Cluster(tmp_path)
    try:
        cluster.up()
        cluster.rscctl(OLD, "user add app --role MEMBER:orders* --password-stdin", cluster.password)
        yield cluster
    finally:
        cluster.down()
    assert [it.log for it in cluster.processes if "panicked" in it.said()] == []
