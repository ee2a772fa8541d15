"""What is particular to asyncio: cancellation, and sharing the event loop."""

import asyncio
import time

import pytest
from support import fill, members, on_asyncio, stored

import rsc


def test_a_cancelled_run_finishes_its_handler_and_a_second_cancellation_does_not(client: rsc.Client) -> None:
    async def cancel(client: rsc.AsyncClient, times: int) -> None:
        begun, revoked, go_on = asyncio.Event(), asyncio.Event(), asyncio.Event()

        async def handle(message: rsc.Message) -> None:
            begun.set()
            while not message.revoked:
                await asyncio.sleep(0.005)
            revoked.set()
            await go_on.wait()

        running = asyncio.create_task(client.consumer("orders", "billing").run(handle))
        await begun.wait()
        running.cancel()
        await revoked.wait()
        go_on.set() if times == 1 else running.cancel()
        with pytest.raises(asyncio.CancelledError):
            await running

    fill(client, "a1", "a2")
    for times in (1, 2):
        on_asyncio(lambda it, times=times: cancel(it, times))  # type: ignore[misc]
        assert (client.admin.lag("orders", "billing"), members(client)) == (1, [])


def test_a_lost_shard_cancels_its_handler_before_on_lost(client: rsc.Client) -> None:
    async def test(client: rsc.AsyncClient) -> list[str]:
        seen: list[str] = []

        async def handle(message: rsc.Message) -> None:
            if seen:
                seen.append("again")
                return consumer.stop()
            try:
                await client.admin.evict("orders", "billing", "one")
                await asyncio.Event().wait()
            finally:
                seen.append("cancelled")

        consumer = client.consumer(
            "orders", "billing", member_id="one", on_lost=lambda _: seen.append("lost")
        )
        await consumer.run(handle)
        return seen

    fill(client, "a1")
    assert on_asyncio(test) == ["cancelled", "lost", "again"]


def test_a_handler_that_never_suspends_shares_the_loop_and_needs_few_tasks(client: rsc.Client) -> None:
    async def test(client: rsc.AsyncClient) -> tuple[int, int]:
        handled: list[int] = []

        async def handle(_: rsc.Message) -> None:
            time.sleep(0.001)
            handled.append(len(asyncio.all_tasks()))

        counts = set()
        async with client.consumer("orders", "billing", parallelism=64).start(handle):
            while len(handled) < 200:
                counts.add(len(handled))
                await asyncio.sleep(0)
        return len(counts), max(handled)

    fill(client, *(f"{chr(0x100 + number)}" for number in range(200)))
    turns, tasks = on_asyncio(test)
    assert turns > 20
    assert tasks < 8


def test_as_many_handlers_as_the_parallelism_wait_at_once(client: rsc.Client) -> None:
    async def test(client: rsc.AsyncClient) -> None:
        waiting, all_there = set[bytes](), asyncio.Event()

        async def handle(message: rsc.Message) -> None:
            waiting.add(message.payload)
            if len(waiting) == 100:
                all_there.set()
                consumer.stop()
            await all_there.wait()

        consumer = client.consumer("orders", "billing", parallelism=100)
        await consumer.run(handle)

    fill(client, *(f"{chr(0x100 + number)}" for number in range(100)))
    on_asyncio(test)
    assert client.admin.lag("orders", "billing") == 0


def test_a_cancelled_wait_for_an_outcome_leaves_the_send_alone(client: rsc.Client) -> None:
    async def test(client: rsc.AsyncClient) -> None:
        async with client.producer("orders", buffer_records=4, batch_records=2) as orders:
            pending = [await orders.enqueue("a", f"a{number}") for number in range(50)]
            waits = [asyncio.ensure_future(pending[-1]) for _ in range(3)]
            await asyncio.sleep(0)
            waits[1].cancel()
            assert await waits[0] == await waits[2]
        assert [it.id async for it in client.peek("orders")] == [(await it).id for it in pending]

    on_asyncio(test)
    assert len(stored(client)) == 50


def test_what_a_coroutine_returns_is_awaited_too(client: rsc.Client) -> None:
    app, done = rsc.App(), list[bytes]()

    async def work(message: rsc.Message) -> bytes:
        done.append(message.payload)
        return message.payload

    @app.listener("orders", "routing", to="bills")
    async def handle(message: rsc.Message) -> object:
        return work(message)

    async def test(client: rsc.AsyncClient) -> None:
        async with app.running(client), client.consumer("orders", "billing").start(handle):
            while [await client.admin.lag("orders", group) for group in ("billing", "routing")] != [0, 0]:
                await asyncio.sleep(0.02)

    client.admin.create_stream("bills", 1)
    client.admin.create_group("orders", "routing")
    fill(client, "a1")
    on_asyncio(test)
    assert (done, [it.payload for it in client.peek("bills")]) == ([b"a1"] * 2, [b"a1"])
