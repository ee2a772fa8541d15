import pytest

import rsc


@pytest.fixture
def client(rsc_client: rsc.Client) -> rsc.Client:
    """With the stream `orders` of one shard, and its group `billing`."""
    rsc_client.admin.create_stream("orders", 1)
    rsc_client.admin.create_group("orders", "billing")
    return rsc_client
