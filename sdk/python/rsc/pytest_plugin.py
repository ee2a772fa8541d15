"""Fixtures that pytest finds by itself. None starts anything until a test asks for it."""

from collections.abc import Iterator

import pytest

from . import Client
from .testing import Cluster


@pytest.fixture(scope="session")
def rsc_cluster() -> Iterator[Cluster]:
    """A throwaway cluster, which all tests share."""
    with Cluster() as cluster:
        yield cluster


@pytest.fixture
def rsc_client(rsc_cluster: Cluster, monkeypatch: pytest.MonkeyPatch) -> Iterator[Client]:
    """A client of that cluster. The `RSC_*` variables are set, and every stream is deleted after the test."""
    for name, value in rsc_cluster.env.items():
        monkeypatch.setenv(name, value)
    try:
        with rsc_cluster.client() as client:
            yield client
    finally:
        with rsc_cluster.client() as client:
            categories = {category["name"] for category in client.admin.categories()}
            for name in (stream["streamPrefix"] for stream in client.admin.streams()):
                if name in categories:
                    client.admin.delete_category(name, force=True)
                else:
                    client.admin.delete_stream(name, force=True)
