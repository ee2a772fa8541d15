"""Runs each scenario once for each driver, on the cluster of the Python package's own fixtures."""

from collections.abc import Callable, Iterable, Iterator

import pytest
import rsc
from drivers import Driver


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption("--driver", action="append", default=[], help="the command of a driver")


def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    if "command" in metafunc.fixturenames:
        if not (commands := metafunc.config.getoption("driver")):
            raise pytest.UsageError("name a driver with --driver COMMAND")
        metafunc.parametrize("command", commands, ids=lambda command: command.split()[-1])


@pytest.fixture
def admin(rsc_client: rsc.Client) -> rsc.Admin:
    """With the stream `orders` of one shard, and its group `billing`."""
    rsc_client.admin.create_stream("orders", 1)
    rsc_client.admin.create_group("orders", "billing", member_lease=5)
    return rsc_client.admin


@pytest.fixture
def start(command: str, admin: rsc.Admin) -> Iterator[Callable[..., Driver]]:
    """Starts a producer of `orders`, or with a mode a consumer in `billing`."""
    started: list[Driver] = []

    def start(mode: str | None = None, held: Iterable[str] = (), **options: object) -> Driver:
        options = {"stream": "orders", **options}
        if mode:
            options = {"group": "billing", "retry_backoff_ms": [10, 10], **options}
        started.append(
            Driver(
                command,
                {
                    "op": "consumer" if mode else "named_producer" if "name" in options else "producer",
                    "mode": mode,
                    "options": options,
                },
                held,
            )
        )
        return started[-1]

    yield start
    for driver in started:
        driver.kill()
