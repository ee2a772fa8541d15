"""What can be checked of the Compose stack without a Docker engine. `docker/test` checks the rest."""

import os
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import pytest
from stack import Service, Stack, eventually, read_services

OUTSIDE = ["compose.yaml", "compose.outside-redis.yaml"]
Start = Callable[[dict[str, Service]], Stack]


@pytest.fixture
def start(tmp_path: Path) -> Iterator[Start]:
    if os.geteuid() != 0:
        assert "CI" not in os.environ, "in CI this test must run, and it needs root"
        pytest.skip("namespaces need root")
    stacks: list[Stack] = []

    def up(services: dict[str, Service]) -> Stack:
        stacks.append(Stack(services, tmp_path))
        stacks[-1].up()
        return stacks[-1]

    yield up
    for stack in stacks:
        stack.down()
        print(stack.logs())


def records_flow(stack: Stack) -> None:
    """Both consumers handle a record that Redis stores from now on. An id begins with that time in ms."""
    now = time.time() * 1000
    for consumer in ["consumer-1", "consumer-2"]:

        def has_new_record(consumer: str = consumer) -> bool:
            return any(int(it["id"].split("-")[0]) > now for it in stack.get(consumer, "/sample/events"))

        eventually(f"{consumer} handles a new record", has_new_record)


def test_the_stack_is_valid_and_publishes_ports_only_on_loopback() -> None:
    ports = [port for service in read_services("compose.yaml").values() for port in service.get("ports", [])]
    assert {port["host_ip"] for port in ports} == {"127.0.0.1"}
    assert len({port["published"] for port in ports}) == len(ports)


def test_only_the_coordinators_and_the_admins_tools_get_the_admin_password() -> None:
    holders = {
        name
        for name, service in read_services("compose.yaml").items()
        if any(volume["source"] == "coordinator-secrets" for volume in service["volumes"])
    }
    assert holders == {"secrets", "setup", "rscctl", "coordinator-1", "coordinator-2", "coordinator-3"}


def test_an_outside_redis_must_be_named() -> None:
    with pytest.raises(RuntimeError, match="set it to the URL of your Redis"):
        read_services(*OUTSIDE)


def test_the_stack_starts_and_comes_back_with_its_data_at_other_addresses(start: Start) -> None:
    stack = start(read_services("compose.yaml"))
    records_flow(stack)
    health = stack.services["coordinator-1"]["healthcheck"]["test"][1:]
    eventually("the health check passes", lambda: stack.exec("coordinator-1", *health) is not None)
    assert "NOAUTH" in stack.exec("redis-1", "redis-cli", "ping")
    all_up = "/api/v1/query?query=sum(redis_stream_coord_up)==3"
    eventually("Prometheus reads every node", lambda: stack.get("prometheus", all_up)["data"]["result"])
    stack.run("rscctl", "stream", "scale", "sample-orders", "--shards", "8", "--wait")
    password = stack.exec("coordinator-1", "cat", "/secrets/coordinator/admin-password")

    stack.down()
    stack.up(first_address=2)
    records_flow(stack)
    assert stack.get("publisher", "/sample/status")["generation"] == 2
    assert stack.exec("coordinator-1", "cat", "/secrets/coordinator/admin-password") == password


def test_the_stack_starts_on_an_outside_redis(start: Start) -> None:
    services = read_services(*OUTSIDE, RSC_REDIS="redis://:secret@outside:6379")
    outside = {"image": "redis", "command": ["redis-server", "--requirepass", "secret", "--save", ""]}
    stack = start({"outside": outside, **services})
    records_flow(stack)
    assert [name for name in stack.processes if name.startswith("redis")] == []
