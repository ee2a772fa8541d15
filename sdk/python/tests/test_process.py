"""Signals, forks, a hogged interpreter and the exit, each in a real process."""

import signal
import time

import pytest
from support import fill, members, script, stored, until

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


def test_a_second_ctrl_c_interrupts_the_handler_and_its_record_stays(client: rsc.Client) -> None:
    fill(client, "a1")
    source = """
        def handle(message):
            print("begun")
            while not message.revoked:
                time.sleep(0.01)
            print("revoked")
            time.sleep(600)
        with rsc.Client.from_env() as client:
            client.consumer("orders", "billing").run(handle)
        """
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
    with script(source) as program:
        assert program.end() == (0, "", "")
    assert (len(stored(client)), members(client)) == (2002, [])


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
    with script(source) as program:
        assert program.end()[:2] == (0, "True\nTrue\n0")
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
