"""The toolkit and the event store. Their own crates test their promises; these test the way to them."""

import asyncio
import threading
import time
import uuid
from dataclasses import dataclass

import pytest
from support import PATIENCE, on_asyncio

import rsc
from rsc.event_store import Event, Recorded, Snapshot
from rsc.toolkit import Change, Gathered


@dataclass
class Price:
    cents: int


@pytest.fixture
def namespace() -> str:
    return f"test-{uuid.uuid4().hex[:8]}"


def test_events_and_maps_reach_another_toolkit(rsc_client: rsc.Client, namespace: str) -> None:
    one, other = rsc_client.toolkit(namespace), rsc_client.toolkit(namespace)
    events = other.events("prices").subscribe()
    one.events("prices").publish("changed", Price(5))
    event = next(events)
    assert (event.name, event.json(Price), event.is_own, events.poll(0)) == ("changed", Price(5), False, None)

    prices, copy = one.map("map"), other.map("map", model=Price)
    changes = copy.changes()
    assert prices.insert("tea", Price(3))
    assert changes.poll(PATIENCE) == Change("tea", None, Price(3))
    assert not prices.compare_and_set("tea", None, Price(4))
    assert prices.compare_and_set("tea", Price(3), Price(4))
    copy.sync()
    assert dict(copy) == {"tea": Price(4)}
    assert (prices.incr("sold", 2), prices["sold"], prices.remove("tea"), len(prices)) == (
        2,
        2,
        {"cents": 4},
        1,
    )
    with pytest.raises(rsc.ConfigError, match="rounded"):
        prices.insert("large", [2**64])


def test_each_failed_event_is_reported(rsc_client: rsc.Client, namespace: str) -> None:
    async def publish(client: rsc.AsyncClient) -> list[BaseException | None]:
        events = await client.toolkit(namespace, timeout=1, min_replicas=9).events("prices")
        sends = (events.publish("changed", number) for number in range(3))
        return await asyncio.gather(*sends, return_exceptions=True)

    assert [type(it) for it in on_asyncio(publish)] == [rsc.OutcomeUnknownError] * 3
    rsc_client.toolkit(namespace, timeout=1, min_replicas=9).events("prices").enqueue("changed", 1)
    with pytest.raises(rsc.OutcomeUnknownError):
        rsc_client.close()


def test_requests_get_answers_or_the_responders_error(rsc_client: rsc.Client, namespace: str) -> None:
    async def ask(client: rsc.AsyncClient) -> Gathered:
        async def negate(number: int) -> int:
            return -number

        requests = await client.toolkit(namespace).requests("invert")
        async with requests.serve(negate):
            return await requests.gather(4, timeout=PATIENCE)

    requests = rsc_client.toolkit(namespace).requests("invert")
    with requests.serve(lambda number: 1 / number):
        assert requests.one(2, timeout=PATIENCE) == 0.5
        with pytest.raises(rsc.RemoteError, match="ZeroDivisionError"):
            requests.first(0, timeout=PATIENCE)
        assert sorted(on_asyncio(ask).answers) == [-4, 0.25]
    with pytest.raises(rsc.UnavailableError, match="nobody"):
        requests.one(2)


def test_one_caller_loads_a_cached_value(rsc_client: rsc.Client, namespace: str) -> None:
    async def load_together(client: rsc.AsyncClient) -> list[int]:
        loads: list[int] = []

        async def load() -> int:
            loads.append(1)
            await asyncio.sleep(0.01)
            return 7

        cache = await client.toolkit(namespace).cache("cache", 60)
        assert await asyncio.gather(*(cache.get_or_load("tea", load) for _ in range(5))) == [7] * 5
        return loads

    cache = rsc_client.toolkit(namespace).cache("cache", 60)
    with pytest.raises(ZeroDivisionError):
        cache.get_or_load("tea", lambda: 1 / 0)
    assert on_asyncio(load_together) == [1]
    assert cache.get("tea") == 7
    cache.invalidate("tea")
    assert cache.get_or_load("tea", lambda: None) is None
    cache.put("tea", 8)
    assert cache.get_or_load("tea", lambda: 9) == 8


def test_events_are_appended_once_and_projected_in_order(rsc_client: rsc.Client, namespace: str) -> None:
    rsc_client.admin.create_category(namespace, 1)
    events = [Event("Priced", rsc.to_json(Price(cents)), metadata={"by": "ada"}) for cents in (1, 2, 3)]
    with rsc_client.event_store(namespace) as store:
        assert [store.append("tea", events, expected=0) for _ in range(2)] == [3, 3]
        with pytest.raises(rsc.ConflictError, match="is at version 3"):
            store.append("tea", [Event("Late", "")], expected=2)
        (last,) = store.read("tea", backward=True, limit=1)
        assert (last.id, last.time, last.metadata) == (events[2].id, events[2].time, {"by": "ada"})
        assert store.save_snapshot("tea", Snapshot(2, b"two"))
        loaded = store.load("tea")
        assert (loaded.snapshot, loaded.events, loaded.version) == (Snapshot(2, b"two"), [last], 3)

    seen: list[int] = []

    def handle(event: Recorded) -> None:
        seen.append(event.json(Price).cents)
        if seen == [1, 2]:
            raise RuntimeError("once")
        if event.version == 3:
            projection.stop()

    projection = store.subscribe("blocking")
    projection.run(handle)
    assert (seen, store.lag("blocking")) == ([1, 2, 2, 3], 0)

    async def project(client: rsc.AsyncClient) -> list[int]:
        versions = asyncio.Queue[int]()
        running = asyncio.create_task(
            (await client.event_store(namespace))
            .subscribe("asyncio")
            .run(lambda it: versions.put(it.version))
        )
        got = [await versions.get() for _ in range(3)]
        running.cancel()
        await asyncio.wait([running])
        return got

    assert on_asyncio(project) == [1, 2, 3]


def test_closing_a_client_waits_for_its_projections(rsc_client: rsc.Client, namespace: str) -> None:
    rsc_client.admin.create_category(namespace, 1)
    store, begun = rsc_client.event_store(namespace), threading.Event()
    store.append("tea", [Event("Priced", "1")], expected=0)

    def handle(_: Recorded) -> None:
        begun.set()
        time.sleep(0.2)

    with rsc.Client.from_env() as client:
        threading.Thread(target=client.event_store(namespace).subscribe("slow").run, args=[handle]).start()
        assert begun.wait(PATIENCE)
    assert store.lag("slow") == 0

    async def on_loop(client: rsc.AsyncClient) -> None:
        begun = asyncio.Event()

        async def handle(_: Recorded) -> None:
            begun.set()
            await asyncio.sleep(0.2)

        own = await client.event_store(namespace)
        await own.subscribe("closes-itself").run(lambda _: client.close())
        running = asyncio.create_task(own.subscribe("asyncio").run(handle))
        await begun.wait()
        await client.close()
        assert running.done()

    on_asyncio(on_loop)
    assert [store.lag(name) for name in ("closes-itself", "asyncio")] == [0, 0]
