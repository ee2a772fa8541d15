"""Python's side of rsc-bench: our package, redis-py and confluent-kafka. flow/program.rs has the protocol.

Every side's handler only keeps the payload. That each came once, and in its key's order, is checked after
the clock has stopped.
"""

import asyncio
import gc
import itertools
import json
import os
import platform
import sys
import threading
import time
from collections.abc import Awaitable, Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from typing import Any

import confluent_kafka
import confluent_kafka.admin
import redis
import rsc

SHARDS = 12
GROUP = "bench"
BATCH_RECORDS, BATCH_BYTES = 500, 512 << 10
STALL = 60.0
PACED_INTERVAL = 0.001

Records = list[tuple[bytes, bytes]]


class Arrivals:
    def __init__(self, records: Records, timed: bool) -> None:
        self.expected, self.is_timed = len(records), timed
        self.payloads: list[bytes] = []
        self.times: list[float] = []
        self.complete = threading.Event()
        self.since = 0.0

    def add(self, payloads: list[bytes]) -> None:
        self.payloads += payloads
        if self.is_timed:
            self.times += [time.perf_counter()] * len(payloads)
        if len(self.payloads) >= self.expected:
            self.complete.set()

    def handler(self) -> Callable[[rsc.Message], None]:
        payloads, expected = self.payloads, self.expected

        def handle(message: rsc.Message) -> None:
            payloads.append(message.payload)
            if len(payloads) == expected:
                self.complete.set()

        return (lambda message: self.add([message.payload])) if self.is_timed else handle

    def async_handler(self) -> Callable[[rsc.Message], Awaitable[None]]:
        payloads, expected = self.payloads, self.expected

        async def handle(message: rsc.Message) -> None:
            payloads.append(message.payload)
            if len(payloads) == expected:
                self.complete.set()

        async def handle_timed(message: rsc.Message) -> None:
            self.add([message.payload])

        return handle_timed if self.is_timed else handle

    def check(self, records: Records) -> list[int]:
        """The numbers of the records, in the order of their arrival."""
        number_of = {payload: number for number, (_, payload) in enumerate(records)}
        numbers, last = [number_of[payload] for payload in self.payloads], dict[bytes, int]()
        for number in numbers:
            key = records[number][0]
            assert last.get(key, -1) < number, f"{number} is out of order or repeated"
            last[key] = number
        assert len(numbers) == len(records), f"{len(numbers)} of {len(records)} records arrived"
        return numbers


class Side:
    """Empty streams with one group. `consume` returns once records can flow, and sets `arrivals.since`."""

    def __init__(self, name: str, request: dict[str, Any], stack: ExitStack) -> None:
        self.name, self.variant, self.stack = name, request["variant"], stack

    def send(self, records: Iterable[tuple[bytes, bytes]], one_at_a_time: bool) -> None:
        raise NotImplementedError

    def consume(self, arrivals: Arrivals) -> None:
        raise NotImplementedError

    def stored(self) -> int:
        raise NotImplementedError

    def in_thread(self, read: Callable[[], None]) -> None:
        """Calls `read` over and over, until the round ends."""
        stop = threading.Event()

        def loop() -> None:
            while not stop.is_set():
                read()

        self.stack.callback(self.stack.enter_context(ThreadPoolExecutor()).submit(loop).result)
        self.stack.callback(stop.set)


class Ours(Side):
    """rsc-bench creates and removes its stream."""

    def __init__(self, name: str, request: dict[str, Any], stack: ExitStack) -> None:
        super().__init__(name, request, stack)
        self.client = stack.enter_context(rsc.Client.from_env())
        self.producer = stack.enter_context(self.client.producer(name))
        self.assigned = threading.Semaphore(0)

    def send(self, records: Iterable[tuple[bytes, bytes]], one_at_a_time: bool) -> None:
        send = self.producer.send if one_at_a_time else self.producer.enqueue
        for key, payload in records:
            send(key, payload)
        self.producer.flush()

    def consume(self, arrivals: Arrivals) -> None:
        def on_assigned(_: rsc.Lease) -> None:
            arrivals.since = arrivals.since or time.perf_counter()
            self.assigned.release()

        self.start(arrivals, on_assigned)
        assert all(self.assigned.acquire(timeout=STALL) for _ in range(SHARDS)), "a shard was not assigned"

    def start(self, arrivals: Arrivals, on_assigned: Callable[[rsc.Lease], None]) -> None:
        consumer = self.stack.enter_context(self.client.consumer(self.name, GROUP, on_assigned=on_assigned))
        if self.variant == "batches":
            consumer.start_batch(lambda messages: arrivals.add([it.payload for it in messages]))
        else:
            consumer.start(arrivals.handler())

    def stored(self) -> int:
        return sum(shard["length"] for shard in self.client.admin.group_shards(self.name, GROUP)["shards"])


class OursOnAsyncio(Ours):
    """The producer and the consumer share one event loop."""

    def __init__(self, name: str, request: dict[str, Any], stack: ExitStack) -> None:
        super().__init__(name, request, stack)
        self.loop = asyncio.new_event_loop()
        stack.callback(self.loop.close)
        stack.callback(stack.enter_context(ThreadPoolExecutor()).submit(self.loop.run_forever).result)
        stack.callback(self.loop.call_soon_threadsafe, self.loop.stop)
        self.async_client = self.run(rsc.AsyncClient.from_env())
        stack.callback(lambda: self.run(self.async_client.close()))
        self.async_producer = self.run(self.async_client.producer(name))

    def run(self, work: Any) -> Any:
        async def awaited() -> Any:
            return await work

        return asyncio.run_coroutine_threadsafe(awaited(), self.loop).result()

    def send(self, records: Iterable[tuple[bytes, bytes]], one_at_a_time: bool) -> None:
        send = self.async_producer.send if one_at_a_time else self.async_producer.enqueue

        async def send_all() -> None:
            for key, payload in records:
                await send(key, payload)
            await self.async_producer.flush()

        # Paced records come from a generator that sleeps, which must not happen on the loop.
        if isinstance(records, list):
            self.run(send_all())
        else:
            super().send(records, one_at_a_time)

    def start(self, arrivals: Arrivals, on_assigned: Callable[[rsc.Lease], None]) -> None:
        consumer = self.async_client.consumer(self.name, GROUP, on_assigned=on_assigned)

        async def handle_batch(messages: list[rsc.Message]) -> None:
            arrivals.add([it.payload for it in messages])

        self.run(
            consumer.start_batch(handle_batch)
            if self.variant == "batches"
            else consumer.start(arrivals.async_handler())
        )


class RedisPy(Side):
    """Pipelined XADD, and XREADGROUP over all streams with a pipeline of one XACK for each."""

    def __init__(self, name: str, request: dict[str, Any], stack: ExitStack) -> None:
        super().__init__(name, request, stack)
        assert redis.utils.HIREDIS_AVAILABLE
        self.redis: Any = stack.enter_context(redis.Redis.from_url(os.environ["RSC_REDIS"], protocol=2))
        self.streams = [f"{name}:{shard}".encode() for shard in range(SHARDS)]
        self.batch = max(1, min(BATCH_RECORDS, BATCH_BYTES // request["bytes"]))
        for stream in self.streams:
            self.redis.xgroup_create(stream, GROUP, mkstream=True)
        stack.callback(self.redis.delete, *self.streams)

    def send(self, records: Iterable[tuple[bytes, bytes]], one_at_a_time: bool) -> None:
        streams, records = self.streams, iter(records)
        if one_at_a_time:
            for key, payload in records:
                self.redis.execute_command(
                    "XADD", streams[hash(key) % SHARDS], b"*", b"k", key, b"p", payload
                )
        while batch := list(itertools.islice(records, self.batch)):
            pipeline = self.redis.pipeline(transaction=False)
            for key, payload in batch:
                pipeline.execute_command("XADD", streams[hash(key) % SHARDS], b"*", b"k", key, b"p", payload)
            pipeline.execute()

    def consume(self, arrivals: Arrivals) -> None:
        positions = dict.fromkeys(self.streams, ">")

        def read() -> None:
            acknowledgements = self.redis.pipeline(transaction=False)
            for stream, entries in self.redis.xreadgroup(
                GROUP, "one", positions, count=self.batch, block=100
            ):
                arrivals.add([fields[b"p"] for _, fields in entries])
                acknowledgements.xack(stream, GROUP, *[id for id, _ in entries])
            acknowledgements.execute()

        arrivals.since = time.perf_counter()
        self.in_thread(read)

    def stored(self) -> int:
        return sum(self.redis.xlen(stream) for stream in self.streams)


class Kafka(Side):
    """An idempotent producer, and a member that reads batches and commits in the background."""

    def __init__(self, name: str, request: dict[str, Any], stack: ExitStack) -> None:
        super().__init__(name, request, stack)
        self.common = {"bootstrap.servers": request["broker"], "log_level": 2}
        admin = confluent_kafka.admin.AdminClient(self.common)
        admin.create_topics([confluent_kafka.admin.NewTopic(name, SHARDS, 1)])[name].result()
        stack.callback(lambda: admin.delete_topics([name])[name].result())
        self.failures: list[object] = []
        self.producer = confluent_kafka.Producer(
            self.common
            | {"enable.idempotence": True, "linger.ms": 20, "compression.type": self.variant}
            | {"queue.buffering.max.messages": 1 << 22, "delivery.report.only.error": True}
            | {"on_delivery": lambda error, _: self.failures.append(error)}
        )
        # An empty record in each partition, so that no set-up is left for the timed part.
        for partition in range(SHARDS):
            self.producer.produce(name, b"", partition=partition)
        assert self.producer.flush(STALL) == 0

    def send(self, records: Iterable[tuple[bytes, bytes]], one_at_a_time: bool) -> None:
        produce, topic = self.producer.produce, self.name
        for key, payload in records:
            produce(topic, payload, key)
        assert self.producer.flush(STALL) == 0
        assert not self.failures, self.failures[0]

    def consume(self, arrivals: Arrivals) -> None:
        settings = {"group.id": self.name, "auto.offset.reset": "earliest", "fetch.wait.max.ms": 10}
        ahead = {"fetch.queue.backoff.ms": 1, "queued.min.messages": 1_000_000}
        consumer = confluent_kafka.Consumer(self.common | settings | ahead)
        self.stack.callback(consumer.close)
        consumer.subscribe([self.name])
        primed, flowing = [0], threading.Event()

        def read() -> None:
            payloads: list[Any] = [message.value() for message in consumer.consume(10_000, 0.01)]
            if payloads and primed[0] < SHARDS:
                arrivals.since = arrivals.since or time.perf_counter()
                primed[0] += payloads.count(b"")
                payloads = [payload for payload in payloads if payload]
                if primed[0] == SHARDS:
                    flowing.set()
            arrivals.add(payloads)

        self.in_thread(read)
        assert flowing.wait(STALL), "a partition was not assigned"

    def stored(self) -> int:
        consumer = confluent_kafka.Consumer(self.common | {"group.id": "count"})
        self.stack.callback(consumer.close)
        partitions = [confluent_kafka.TopicPartition(self.name, it) for it in range(SHARDS)]
        return sum(consumer.get_watermark_offsets(it)[1] - 1 for it in partitions)


SIDES = {"blocking": Ours, "asyncio": OursOnAsyncio, "redis": RedisPy, "kafka": Kafka}


def paced(records: Records, times: list[float]) -> Iterator[tuple[bytes, bytes]]:
    start = time.perf_counter()
    for number, record in enumerate(records):
        time.sleep(max(0.0, start + number * PACED_INTERVAL - time.perf_counter()))
        times.append(time.perf_counter())
        yield record


def run_round(name: str, request: dict[str, Any], records: Records) -> list[float]:
    workload, sent_at = request["workload"], list[float]()
    arrivals = Arrivals(records, timed=workload == "latency")
    with ExitStack() as stack:
        side = SIDES[request["side"]](name, request | {"bytes": len(records[0][1])}, stack)
        if workload == "handle":
            side.send(records, False)
        if not workload.startswith("send"):
            side.consume(arrivals)
        start = arrivals.since if workload == "handle" else time.perf_counter()
        if workload == "latency":
            side.send(paced(records, sent_at), True)
        elif workload != "handle":
            side.send(records, workload == "send-each")
        assert workload.startswith("send") or arrivals.complete.wait(STALL), "records are missing"
        seconds = time.perf_counter() - start
        assert (stored := side.stored()) == len(records), f"{len(records)} were sent and {stored} stored"
    numbers = [] if workload.startswith("send") else arrivals.check(records)
    if workload == "latency":
        return [time - sent_at[number] for number, time in zip(numbers, arrivals.times, strict=True)]
    return [seconds]


def main() -> None:
    versions = {
        "redis": f"redis-py {redis.__version__} with hiredis",
        "kafka": f"confluent-kafka {confluent_kafka.__version__}",
    }
    print(
        json.dumps({side: f"{name}, Python {platform.python_version()}" for side, name in versions.items()}),
        flush=True,
    )
    file, records = None, Records()
    for request in map(json.loads, sys.stdin):
        if request["records"] != file:
            with open(file := request["records"]) as lines:
                records = [(key.encode(), bytes.fromhex(payload)) for key, payload in map(str.split, lines)]
            # No side pays for the collector walking the input.
            gc.collect()
            gc.freeze()
        print(json.dumps(run_round(request["stream"], request, records)), flush=True)


if __name__ == "__main__":
    main()
