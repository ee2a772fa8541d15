"""The blocking client."""

import logging
import pickle
import threading
from collections.abc import Callable
from datetime import datetime, timedelta
from typing import Any

import pytest
from support import PATIENCE, fill, members, on_asyncio, stored, until

import rsc


def test_a_failure_is_raised_once_by_whoever_asks_first(client: rsc.Client) -> None:
    client.admin.update_stream("orders", max_len=1)
    with client.producer("orders", timeout=timedelta(milliseconds=300), batch_records=1) as orders:
        until(lambda: "is full" in str(_try(lambda: orders.send("a", "fills the shard"))))
        asked, _ = orders.enqueue("a", "asked"), orders.enqueue("a", "not asked")
        for _ in range(2):
            with pytest.raises(rsc.SendError):
                asked.result()
        with pytest.raises(rsc.FlushError) as flush:
            orders.flush()
    copy = pickle.loads(pickle.dumps(flush.value))
    assert copy.not_stored + copy.unknown == 1

    with client.producer("orders") as patient:
        waiting = patient.enqueue("a", "waits for room")
        with pytest.raises(TimeoutError):
            waiting.result(0.01)
        client.admin.update_stream("orders", max_len=1000)
        assert waiting.result().shard == 0

    client.admin.create_stream("deleted", 1)
    left_open = client.producer("deleted", timeout=1)
    client.admin.delete_stream("deleted")
    left_open.enqueue("a", "nobody asks")
    with pytest.raises(rsc.FlushError):
        client.close()
    with pytest.raises(rsc.ClosedError):
        client.producer("orders")


def _try(call: Callable[[], object]) -> object:
    try:
        return call()
    except rsc.Error as error:
        return error


def test_threads_that_share_a_small_buffer_each_keep_their_order(client: rsc.Client) -> None:
    def send(key: str) -> None:
        for number in range(200):
            orders.enqueue(key, f"{key}{number}")

    with client.producer("orders", buffer_records=8, batch_records=4) as orders:
        threads = [threading.Thread(target=send, args=key) for key in "abc"]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
    for key in "abc":
        assert [it.payload.decode() for it in client.peek("orders", key=key)] == [
            f"{key}{n}" for n in range(200)
        ]
    assert not list(client.peek("orders", since=datetime.now() + timedelta(days=1)))


def test_one_thread_is_the_callers_and_more_run_keys_at_once(client: rsc.Client) -> None:
    fill(client, "a1", "b1", "c1")
    threads: set[threading.Thread] = set()
    meeting = threading.Barrier(3, timeout=PATIENCE)

    def handle(_: rsc.Message) -> None:
        threads.add(threading.current_thread())
        meeting.wait()
        consumer.stop()

    consumer = client.consumer("orders", "billing", parallelism=3)
    consumer.run(handle)
    assert len(threads) == 3

    fill(client, "a2")
    threads, meeting, consumer = set(), threading.Barrier(1), client.consumer("orders", "billing")
    consumer.run(handle)
    assert (threads, client.admin.lag("orders", "billing")) == ({threading.current_thread()}, 0)


def test_a_busy_shard_does_not_keep_the_one_thread_from_the_others(client: rsc.Client) -> None:
    client.admin.scale("orders", 2, wait=True)
    with client.producer("orders") as orders:
        keys = {orders.send(key, "first").shard: key for key in "abcdefgh"}
        shards: set[int] = set()

        def handle(message: rsc.Message) -> None:
            shards.add(message.shard)
            if len(shards) == 2:
                consumer.stop()
            # So this shard never runs dry.
            for _ in range(2):
                orders.send(keys[message.shard], "more")

        consumer = client.consumer("orders", "billing")
        consumer.run(handle)
    assert shards == {0, 1}


def test_a_handler_that_closes_its_client_does_not_wait_for_itself(client: rsc.Client) -> None:
    fill(client, "a1")
    client.consumer("orders", "billing").run(lambda _: client.close())
    assert client.admin.lag("orders", "billing") == 0


def test_work_that_never_ran_is_not_acknowledged(client: rsc.Client) -> None:
    async def handle(_: rsc.Message) -> None: ...

    fill(client, "a1")
    with pytest.raises(TypeError, match="AsyncClient"):
        client.consumer("orders", "billing").run(handle)
    with pytest.raises(TypeError, match="returned a coroutine"):
        client.consumer("orders", "billing", parallelism=2).run(lambda message: handle(message))
    with client.consumer("orders", "billing") as consumer:
        unsettled = next(consumer)
    unsettled.ack()
    with pytest.raises(rsc.ClosedError, match="already settled"):
        unsettled.ack()
    assert (client.admin.lag("orders", "billing"), members(client)) == (1, [])


def test_a_failure_reaches_logging_with_its_traceback(
    client: rsc.Client, caplog: pytest.LogCaptureFixture
) -> None:
    def handle(message: rsc.Message) -> None:
        if message.attempt < 4:
            raise LookupError("no such customer")
        consumer.stop()

    fill(client, "a1")
    consumer = client.consumer("orders", "billing", retry_backoff=(0.001, 0.001))
    consumer.run(handle)
    ours, rusts = [it for it in caplog.records if "the handler" in it.message]
    assert {(it.name, it.levelno) for it in (ours, rusts)} == {("rsc.consumer", logging.WARNING)}
    assert ours.exc_info
    assert ours.exc_info[0] is LookupError
    assert "LookupError: no such customer" in rusts.message


@pytest.mark.parametrize(
    ("call", "error", "cause"),
    [
        (lambda it: it.producer("absent"), rsc.NotFoundError, "rscctl stream create absent"),
        (lambda it: it.producer("no spaces"), rsc.ConfigError, "no spaces"),
        (lambda it: it.producer("orders", timeut=1), TypeError, "no option 'timeut'"),
        (lambda it: it.producer("orders", timeout="1s"), TypeError, "timedelta"),
        (lambda it: it.producer("orders", timeout=float("nan")), rsc.ConfigError, "finite"),
        (lambda it: it.producer("orders", batch_records=-1), rsc.ConfigError, "batch_records"),
        (lambda it: it.producer("orders").send(7, b""), TypeError, "a key must be bytes or str, not int"),
        (lambda it: it.producer("orders").send("a", {}), TypeError, "a payload must be"),
        (lambda it: it.producer("orders").send("a", "", fields={"payload": ""}), ValueError, "payload"),
        (lambda it: it.consumer("orders", "absent").run(print), rsc.NotFoundError, "rscctl group create"),
        (
            lambda it: it.consumer("orders", "billing", parallelism=0).run(print),
            rsc.ConfigError,
            "parallelism",
        ),
        (lambda it: it.admin.create_stream("orders"), rsc.AlreadyExistsError, "orders"),
        (lambda it: rsc.Client.from_env(token="wrong").admin.streams(), rsc.AuthError, "not signed in"),
    ],
)
def test_bad_input_names_its_cause(
    rsc_client: rsc.Client, call: Any, error: type[Exception], cause: str
) -> None:
    rsc_client.admin.create_stream("orders", 1)
    with pytest.raises(error, match=cause):
        call(rsc_client)


def test_the_admin_calls_reach_their_routes(client: rsc.Client) -> None:
    admin, group = client.admin, ("orders", "billing")
    assert admin.create_stream("orders", 9, exist_ok=True)["shardCount"] == 1
    assert admin.update_stream("orders", retention=timedelta(hours=1))["settings"]["retentionMs"] == 3_600_000
    assert admin.pause(*group)["paused"]
    assert not admin.resume(*group)["paused"]
    with client.producer("orders") as orders:
        receipt = orders.send(b"\xff", "poison", fields={"a": "b"})
    letter = admin.skip(*group, receipt.shard, receipt.id, reason="bad")["letter"]
    opened = admin.dead_letter(*group, letter)
    assert (opened["key"], opened["fields"]) == (b"\xff", {"payload": b"poison", "a": b"b"})
    assert admin.purge(*group, [letter])["done"] == 1
    assert admin.seek(*group, datetime.now() - timedelta(hours=1), dry_run=True)["estimate"]
    admin.delete_group(*group)
    assert (admin.groups("orders"), stored(client), admin.health()["redis"]) == ([], ["poison"], "UP")


def test_closing_an_iteration_uses_up_no_attempt(client: rsc.Client) -> None:
    async def on_loop(client: rsc.AsyncClient) -> None:
        async with client.consumer("orders", group, max_attempts=1) as consumer:
            assert (_unsettled := await consumer.poll(PATIENCE))

    client.admin.create_group("orders", "by-key", order="key")
    fill(client, "a1", "b1", "c1")
    for group in ("billing", "by-key"):
        with client.consumer("orders", group, max_attempts=1) as consumer:
            _unsettled = next(consumer)
        on_asyncio(on_loop)
        with client.consumer("orders", group, max_attempts=1) as consumer:
            assert client.admin.lag("orders", group) == 3
            again = [next(consumer) for _ in range(3)]
        assert sorted(it.payload for it in again) == [b"a1", b"b1", b"c1"]


def test_polls_after_the_end_raise(client: rsc.Client) -> None:
    async def on_loop(client: rsc.AsyncClient) -> None:
        consumer = client.consumer("orders", "billing")
        assert [await consumer.poll(timeout) for timeout in (0, timedelta(milliseconds=10))] == [None, None]
        consumer.stop()
        assert await consumer.poll() is None
        with pytest.raises(rsc.ClosedError, match="has ended"):
            await consumer.poll(1)

    with client.consumer("orders", "billing") as consumer:
        assert consumer.poll(0) is None
        consumer.stop()
        assert consumer.poll() is None
        with pytest.raises(rsc.ClosedError, match="has ended"):
            consumer.poll(1)
        assert not list(consumer)
    on_asyncio(on_loop)


def test_an_exception_ends_a_named_run_without_another(client: rsc.Client) -> None:
    async def on_loop(client: rsc.AsyncClient) -> None:
        async with client.named_producer("orders", "import", whole_input=True) as run:
            await run.enqueue(1, "a", "1")
            raise LookupError

    def send(count: int, error: Exception | None = None) -> None:
        with rsc.Client.from_env() as own, own.named_producer("orders", "import", whole_input=True) as run:
            for number in range(1, count + 1):
                run.enqueue(number, "a", str(number))
            if error:
                raise error

    send(2)
    with pytest.raises(LookupError):
        on_asyncio(on_loop)
    with pytest.raises(LookupError):
        send(1, LookupError())
    send(3)
    assert stored(client) == ["1", "2", "3"]
    with pytest.raises(rsc.ConflictError):
        send(1)
