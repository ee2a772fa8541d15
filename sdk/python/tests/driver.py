"""The driver for the shared scenarios and the chaos harness. Its argument is `blocking` or `asyncio`.

../../scenarios/README.md has the protocol.
"""

import asyncio
import base64
import itertools
import json
import os
import queue
import sys
import threading
from collections.abc import Callable
from concurrent.futures import Future, InvalidStateError
from contextlib import suppress
from typing import Any

import rsc
from rsc._errors import _KINDS

Line = dict[str, Any]


class Wire:
    def __init__(self) -> None:
        self.first: Line = json.loads(sys.stdin.readline())
        self.sends: queue.SimpleQueue[Line | None] = queue.SimpleQueue()
        self._calls: dict[int, Future[Line]] = {}
        self._numbers = itertools.count()
        self._writing = threading.Lock()
        # With PYTHONUNBUFFERED, sys.stdout drops the rest of a write that a stop signal has cut short.
        self._output = os.fdopen(sys.stdout.fileno(), "w", closefd=False)
        self.closed: Future[None] = Future()
        threading.Thread(target=self._read, daemon=True).start()

    def _read(self) -> None:
        for line in map(json.loads, sys.stdin):
            if line["op"] == "send":
                self.sends.put(line)
            elif line["op"] == "close":
                self.sends.put(None)
                self.closed.set_result(None)
            elif call := self._calls.pop(line["n"], None):
                with suppress(InvalidStateError):
                    call.set_result(line)
        os._exit(1)

    def write(self, event: str, **more: object) -> None:
        with self._writing:
            print(json.dumps({"event": event, **more}), file=self._output, flush=True)

    def call(self, event: str, **more: object) -> Future[Line]:
        number = next(self._numbers)
        self._calls[number] = call = Future[Line]()
        call.add_done_callback(lambda _: self.write("cancelled", n=number) if call.cancelled() else None)
        self.write(event, n=number, **more)
        return call

    def handle(self, item: Any) -> Future[Line]:
        return self.call(
            "handle", messages=[message(it) for it in (item if isinstance(item, list) else [item])]
        )

    def options(self) -> dict[str, Any]:
        options: dict[str, Any] = {
            "on_data_loss": lambda it: self.write("data_loss", shard=it.shard, report=str(it))
        }
        for name, value in self.first["options"].items():
            if name.endswith("_ms"):
                value = tuple(it / 1000 for it in value) if isinstance(value, list) else value / 1000
            options[name.removesuffix("_ms")] = value
        return options

    def callbacks(self, adapt: Callable[[Callable[[rsc.Lease], Future[Line]]], Any]) -> dict[str, Any]:
        def announce(event: str) -> Callable[[rsc.Lease], Future[Line]]:
            return lambda it: self.call(event, lease=lease(it))

        return {f"on_{event}": adapt(announce(event)) for event in ("assigned", "revoked", "lost")}


def encode(data: bytes) -> str:
    return base64.b64encode(data).decode()


def lease(of: rsc.Lease) -> Line:
    return {name: getattr(of, name) for name in ("shard", "keys", "generation", "fencing_token")}


def message(of: rsc.Message) -> Line:
    return {
        "key": None if of.key is None else encode(of.key),
        "payload": encode(of.payload),
        "fields": {name: encode(value) for name, value in of.fields.items()},
        "lease": lease(of.lease),
        **{name: getattr(of, name) for name in ("shard", "id", "sequence", "attempt")},
    }


def record(line: Line) -> dict[str, Any]:
    return {
        "key": None if line["key"] is None else base64.b64decode(line["key"]),
        "payload": base64.b64decode(line["payload"]),
        "fields": {name: base64.b64decode(value) for name, value in line.get("fields", {}).items()},
    }


def error(of: rsc.Error) -> Line:
    return {"kind": next(kind for kind, it in _KINDS.items() if type(of) is it), "message": str(of)}


def obey(item: Any, answer: Line) -> None:
    first = item[0] if isinstance(item, list) else item
    is_manual = isinstance(item, rsc.Delivery | rsc.AsyncDelivery)
    for output in answer.get("emit", []):
        first.emit(output["stream"], **record(output))
    match answer["outcome"]:
        case "retry_after":
            first.retry_after(answer["delay_ms"] / 1000)
        case "dead_letter":
            first.dead_letter(answer["error"])
        case "fail" if is_manual:
            item.retry(answer["error"])
        case "fail":
            raise RuntimeError(answer["error"])
        case "ack" if is_manual:
            item.ack()


def blocking(wire: Wire) -> None:
    def adapt(call: Callable[[Any], Future[Line]]) -> Callable[[Any], None]:
        return lambda item: obey(item, call(item).result())

    def in_background(work: Callable[..., None], *arguments: object) -> threading.Thread:
        thread = threading.Thread(target=work, args=arguments, daemon=True)
        thread.start()
        return thread

    def report(number: int, pending: rsc.Pending) -> None:
        try:
            receipt = pending.result()
            wire.write("sent", n=number, shard=receipt.shard, id=receipt.id)
        except rsc.SendError as failure:
            wire.write("sent", n=number, error=error(failure))

    def settle(delivery: rsc.Delivery, call: Future[Line]) -> None:
        if (answer := call.result())["outcome"] != "commit":
            return obey(delivery, answer)
        try:
            delivery.commit()
            wire.write("committed", n=answer["n"], error=None)
        except rsc.NotCommittedError as failure:
            wire.write("committed", n=answer["n"], error=error(failure))

    with rsc.Client.from_env() as client:
        if wire.first["op"] == "named_producer":
            with client.named_producer(**wire.first["options"]) as named:
                wire.write("started", stored_through=named.stored_through)
                while line := wire.sends.get():
                    named.send(line["n"], **record(line))
                    wire.write("sent", n=line["n"])
            return
        if wire.first["op"] == "producer":
            producer, reports = client.producer(**wire.options()), list[threading.Thread]()
            wire.write("started")
            while line := wire.sends.get():
                try:
                    reports = [it for it in reports if it.is_alive()]
                    reports.append(in_background(report, line["n"], producer.enqueue(**record(line))))
                except rsc.SendError as failure:
                    wire.write("sent", n=line["n"], error=error(failure))
            for thread in reports:
                thread.join()
            return
        consumer = client.consumer(**wire.options(), **wire.callbacks(adapt))
        wire.closed.add_done_callback(lambda _: consumer.stop())
        if wire.first["mode"] == "manual":
            for delivery in consumer:
                in_background(settle, delivery, wire.handle(delivery))
        else:
            (consumer.run_batch if wire.first["mode"] == "batch" else consumer.run)(adapt(wire.handle))


async def on_asyncio(wire: Wire) -> None:
    tasks: set[asyncio.Task[None]] = set()

    def adapt(call: Callable[[Any], Future[Line]]) -> Callable[[Any], Any]:
        async def adapted(item: Any) -> None:
            obey(item, await asyncio.wrap_future(call(item)))

        return adapted

    def in_background(work: Any) -> None:
        tasks.add(task := asyncio.create_task(work))
        task.add_done_callback(tasks.discard)

    async def report(number: int, pending: rsc.Pending) -> None:
        try:
            receipt = await pending
            wire.write("sent", n=number, shard=receipt.shard, id=receipt.id)
        except rsc.SendError as failure:
            wire.write("sent", n=number, error=error(failure))

    async def settle(delivery: rsc.AsyncDelivery, call: Future[Line]) -> None:
        if (answer := await asyncio.wrap_future(call))["outcome"] != "commit":
            return obey(delivery, answer)
        try:
            await delivery.commit()
            wire.write("committed", n=answer["n"], error=None)
        except rsc.NotCommittedError as failure:
            wire.write("committed", n=answer["n"], error=error(failure))

    async with rsc.AsyncClient.from_env() as client:
        if wire.first["op"] == "named_producer":
            async with client.named_producer(**wire.first["options"]) as named:
                wire.write("started", stored_through=named.stored_through)
                while line := await asyncio.to_thread(wire.sends.get):
                    await named.send(line["n"], **record(line))
                    wire.write("sent", n=line["n"])
            return
        if wire.first["op"] == "producer":
            producer = await client.producer(**wire.options())
            wire.write("started")
            while line := await asyncio.to_thread(wire.sends.get):
                try:
                    in_background(report(line["n"], await producer.enqueue(**record(line))))
                except rsc.SendError as failure:
                    wire.write("sent", n=line["n"], error=error(failure))
            await asyncio.gather(*tasks)
            return
        options = {name: value for name, value in wire.options().items() if name != "threads"}
        consumer = client.consumer(**options, **wire.callbacks(adapt))
        wire.closed.add_done_callback(lambda _: consumer.stop())
        if wire.first["mode"] == "manual":
            async for delivery in consumer:
                in_background(settle(delivery, wire.handle(delivery)))
        else:
            await (consumer.run_batch if wire.first["mode"] == "batch" else consumer.run)(adapt(wire.handle))


def main() -> None:
    wire, failure = Wire(), None
    try:
        blocking(wire) if sys.argv[1] == "blocking" else asyncio.run(on_asyncio(wire))
    except rsc.Error as caught:
        failure = error(caught)
    wire.write("ended", error=failure)
    # A thread still reads standard input, which a normal exit would wait to close.
    os._exit(0)


if __name__ == "__main__":
    main()
