"""Signals, forks, a hogged interpreter and the exit, each in a real process."""

import signal
import time
import uuid
from pathlib import Path

import pytest
from support import PATIENCE, fill, members, program, script, stored, until

import rsc

CONSUMERS = {
    "run": """
        def handle(message):
            print(message.payload.decode())
            input()
        with rsc.Client.from_env() as client:
            client.consumer("orders", "billing").run(handle)
        """,
    "iteration": """
        with rsc.Client.from_env() as client:
            for delivery in client.consumer("orders", "billing"):
                print(delivery.payload.decode())
                input()
                delivery.ack()
        """,
    "asyncio": """
        async def handle(message):
            print(message.payload.decode())
            await asyncio.to_thread(input)
        async def main():
            async with rsc.AsyncClient.from_env() as client:
                await client.consumer("orders", "billing").run(handle)
        asyncio.run(main())
        """,
    "app": """
        app = rsc.App()
        @app.listener("orders", "billing")
        def handle(text: str):
            print(text)
            input()
        app.run()
        """,
}


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
@pytest.mark.parametrize("kind", CONSUMERS)
def test_a_signal_finishes_the_record_in_hand_and_leaves(client: rsc.Client, kind: str, number: int) -> None:
    fill(client, "a1")
    with script(CONSUMERS[kind]) as consumer:
        assert consumer.line() == "a1"
        consumer.send_signal(number)
        consumer.say("go on")
        assert consumer.end() == (0, "", "")
    assert (client.admin.lag("orders", "billing"), members(client)) == (0, [])


HANGING_HANDLERS = """
def handle(message):
    print("begun")
    while not message.revoked:
        time.sleep(0.01)
    print("revoked")
    time.sleep(600)
async def handle_async(message):
    print("begun")
    while not message.revoked:
        await asyncio.sleep(0.01)
    print("revoked")
    await asyncio.sleep(600)
async def main():
    async with rsc.AsyncClient.from_env() as client:
        await client.consumer("orders", "billing", shutdown_timeout=600).run(handle_async)
app = rsc.App()
listen = app.listener("orders", "billing", shutdown_timeout=600)
"""


@pytest.mark.parametrize(
    "run",
    [
        'with rsc.Client.from_env() as client: client.consumer("orders", "billing").run(handle)',
        "asyncio.run(main())",
        "listen(handle_async); app.run()",
        "listen(handle); app.run()",
    ],
)
def test_a_second_ctrl_c_interrupts_the_handler_and_its_record_stays(client: rsc.Client, run: str) -> None:
    fill(client, "a1")
    source = HANGING_HANDLERS + run
    with script(source) as consumer:
        for expected in ("begun", "revoked"):
            assert consumer.line() == expected
            consumer.send_signal(signal.SIGINT)
        assert consumer.end()[2].endswith("KeyboardInterrupt")
    assert (client.admin.lag("orders", "billing"), members(client)) == (1, [])


def test_sigterm_closes_a_consumer_in_the_background(client: rsc.Client) -> None:
    source = """
        with rsc.Client.from_env() as client:
            client.consumer("orders", "billing").start(print)
            print("started")
            time.sleep(600)
        """
    with script(source) as consumer:
        consumer.line()
        until(lambda: members(client))
        consumer.terminate()
        assert consumer.end() == (143, "", "")
    assert members(client) == []


def test_an_exit_with_everything_open_stores_the_records_and_leaves_the_group(client: rsc.Client) -> None:
    source = """
        client = rsc.Client.from_env()
        client.consumer("orders", "billing", parallelism=4).start(lambda message: time.sleep(0.01))
        kept = client.producer("orders")
        kept.send("a", "first")
        for number in range(2000):
            kept.enqueue("a", "kept")
        client.producer("orders").enqueue("b", "dropped")
        """
    with script(source) as process:
        assert process.end() == (0, "", "")
    assert (len(stored(client)), members(client)) == (2002, [])


def test_an_exit_stores_queued_events_and_finishes_a_projection(rsc_client: rsc.Client) -> None:
    name = f"test-{uuid.uuid4().hex[:8]}"
    rsc_client.admin.create_category(name, 1)
    feed = rsc_client.toolkit(name).events("last").subscribe()
    source = f"""
        import threading
        from rsc.event_store import Event
        client, begun = rsc.Client.from_env(), threading.Event()
        store, events = client.event_store("{name}"), client.toolkit("{name}").events("last")
        def handle(event):
            begun.set()
            time.sleep(0.2)
            for number in range(200):
                events.enqueue("counted", [number, "x" * 10_000])
        store.append("tea", [Event("Priced", "1")], expected=0)
        threading.Thread(target=store.subscribe("prices").run, args=[handle], daemon=True).start()
        begun.wait()
        """
    with script(source) as process:
        assert process.end() == (0, "", "")
    assert rsc_client.event_store(name).lag("prices") == 0
    for number in range(200):
        assert (event := feed.poll(PATIENCE))
        assert event.json()[0] == number


def test_a_forkservers_child_stores_what_it_sent_through_the_modules_client(
    client: rsc.Client, tmp_path: Path
) -> None:
    (main := tmp_path / "main.py").write_text("""
import multiprocessing, rsc
orders = rsc.Client.from_env().producer("orders")
def child():
    for _ in range(2000):
        orders.enqueue("a", "child")
if __name__ == "__main__":
    multiprocessing.set_forkserver_preload([])
    multiprocessing.get_context("forkserver").Process(target=child).start()
""")
    with program(str(main)) as process:
        assert process.end() == (0, "", "")
    assert len(stored(client)) == 2000


def test_a_client_fails_across_a_fork_and_a_new_one_works(client: rsc.Client) -> None:
    source = """
        import multiprocessing
        def child():
            for call in (lambda: orders.enqueue("a", "carried"), client.admin.streams):
                try:
                    call()
                except rsc.ForkedError as error:
                    print("make a new client" in str(error))
            orders.close()
            client.close()
            producer = rsc.Client.from_env().producer("orders")
            for _ in range(1000):
                producer.enqueue("a", "child")
        with rsc.Client.from_env() as client, client.producer("orders") as orders:
            orders.send("a", "before")
            process = multiprocessing.get_context("fork").Process(target=child)
            process.start()
            process.join()
            print(process.exitcode)
            orders.send("a", "after")
        """
    with script(source) as process:
        assert process.end()[:2] == (0, "True\nTrue\n0")
    assert stored(client) == ["before", *["child"] * 1000, "after"]


def test_a_hogged_interpreter_keeps_its_lease_until_the_processing_timeout(client: rsc.Client) -> None:
    client.admin.update_group("orders", "billing", member_lease=2)
    fill(client, "a1")
    source = """
        import ctypes
        def handle(message):
            print(time.monotonic())
            # A call through PyDLL keeps the interpreter's lock.
            ctypes.PyDLL(None).sleep(600)
        rsc.Client.from_env().consumer("orders", "billing", processing_timeout=3).run(handle)
        """
    with script(source) as hog:
        began = float(hog.line())
        with client.consumer("orders", "billing") as other:
            assert (delivery := other.poll(60))
            assert delivery.payload == b"a1"
        assert time.monotonic() - began > 2.9
