"""The asyncio consumer.

A supervisor task takes the consumer's events. Each worker task takes its own record in the step that starts
the handler, so a record never waits in the event loop, where a revoke or a lost shard could not reach it.
"""

import asyncio
from collections.abc import Awaitable, Callable, Mapping
from typing import Any

from . import _handlers, _native, _tracing
from ._errors import ConfigError
from ._limits import CANCEL_WAIT, ITERATION_PARALLELISM
from ._membership import Membership
from ._native import AsyncDelivery, Event, Message
from ._options import Time, milliseconds
from ._process import pass_logs
from ._waiting import Opening, finish, poll_until


class AsyncConsumer(Membership):
    """A `Consumer` for asyncio. Shards are handled at the same time, each by tasks of its own.

    A handler whose shard is lost is cancelled. Iteration gives `AsyncDelivery`s.
    """

    def __init__(
        self, client: _native.Client, running: set[Any], stream: str, group: str, options: Mapping[str, Any]
    ) -> None:
        super().__init__(client, running, stream, group, options)
        if self._threads is not None:
            raise ConfigError("an asyncio consumer has no threads; set `parallelism`")
        self._supervisor: asyncio.Task[None] | None = None
        self._handler: Callable[[Any], Awaitable[object]] | None = None
        self._workers: dict[int, asyncio.Task[None]] = {}
        self._calls: set[asyncio.Task[None]] = set()
        # The workers that are not in a handler.
        self._spare = 0
        self._has_ended = False

    async def run(self, handler: Callable[[Message], Awaitable[object]]) -> None:
        """Awaits `handler` for each record, until `stop`, Ctrl-C, SIGTERM or a final error.

        Returning acknowledges the record. After an exception it comes again, and no later record of its key
        comes before it has succeeded. If this task is cancelled, the handlers in progress finish and the
        consumer leaves its group first. A second cancellation cancels them too.
        """
        await self._start(handler, foreground=True, batches=False)
        await self._run()

    async def run_batch(self, handler: Callable[[list[Message]], Awaitable[object]]) -> None:
        """As `run`, with consecutive records of one shard that succeed or fail together."""
        await self._start(handler, foreground=True, batches=True)
        await self._run()

    def start(self, handler: Callable[[Message], Awaitable[object]]) -> Opening["AsyncConsumer"]:
        """As `run`, in the background, until `close`."""
        return Opening(lambda: self._start(handler, foreground=False, batches=False))

    def start_batch(self, handler: Callable[[list[Message]], Awaitable[object]]) -> Opening["AsyncConsumer"]:
        """As `run_batch`, in the background, until `close`."""
        return Opening(lambda: self._start(handler, foreground=False, batches=True))

    async def wait(self) -> None:
        """Waits until a consumer in the background has ended, and raises the error that ended it."""
        if self._supervisor and self._native and self._is_ours():
            await asyncio.wait([self._supervisor])
            if self._supervisor.cancelled():
                await finish(self._native.ended())
        self._raise()

    async def close(self) -> None:
        """Stops, and waits until it has left the group.

        Deliveries that are not settled come again, which does not count toward `max_attempts`.
        """
        self.stop()
        self._has_ended = True
        if self._native and not self._handler:
            self._native.give_back()
        if not self._is_calling():
            await self.wait()

    def _is_calling(self) -> bool:
        return asyncio.current_task() in {*self._workers.values(), *self._calls}

    def _abandon(self) -> None:
        super()._abandon()
        if self._supervisor:
            self._supervisor.cancel()

    def __aiter__(self) -> "AsyncConsumer":
        return self

    async def __anext__(self) -> AsyncDelivery:
        if (delivery := await self._next(None)) is None:
            raise StopAsyncIteration
        return delivery

    async def poll(self, timeout: Time | None = None) -> AsyncDelivery | None:
        """The next delivery, or None after `timeout` or as the consumer ends.

        After its end, such as by Ctrl-C or SIGTERM, this raises `ClosedError`.
        """
        if self._has_ended:
            raise self._has_ended_error()
        return await self._next(None if timeout is None else milliseconds("timeout", timeout) / 1000)

    async def _next(self, timeout: float | None) -> AsyncDelivery | None:
        if self._handler or not self._native:
            await self._connect(None, foreground=True, parallelism=ITERATION_PARALLELISM)
        assert self._native
        worker = self._native.worker(False)
        try:
            delivery = await poll_until(worker.poll_delivery, timeout)
        except TimeoutError:
            return None
        finally:
            worker.close()
        if delivery is None:
            self._has_ended = True
            await self.wait()
        return delivery

    async def __aenter__(self) -> "AsyncConsumer":
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.close()

    async def _connect(
        self, handler: Callable[[Any], Awaitable[object]] | None, *, foreground: bool, **defaults: Any
    ) -> None:
        joining = self._join(foreground=foreground, events=("lost",), **defaults)
        try:
            native = self._joined(await finish(joining))
        except BaseException:
            self._left()
            raise
        self._handler = handler
        self._supervisor = asyncio.create_task(self._supervise(native, foreground), name=f"rsc-{self.group}")
        self._supervisor.add_done_callback(self._clean_up)
        self._keep_a_spare()

    async def _start(
        self, handler: Callable[[Any], Any], *, foreground: bool, batches: bool
    ) -> "AsyncConsumer":
        _handlers.check(handler, blocking=False)
        plain, tracer = _handlers.as_async(handler), _tracing.tracer

        async def traced(item: Any) -> None:
            assert tracer
            with tracer.handling(self.group, item):
                await _handlers.call(handler, item)

        await self._connect(traced if tracer else plain, foreground=foreground, batches=batches)
        return self

    async def _run(self) -> None:
        assert self._supervisor
        try:
            await self.wait()
        except asyncio.CancelledError:
            try:
                await self.close()
            finally:
                self._supervisor.cancel()
            raise

    async def _supervise(self, native: _native.Consumer, foreground: bool) -> None:
        try:
            while event := await poll_until(native.poll_event):
                call = asyncio.create_task(self._on_event(native, event))
                self._calls.add(call)
                call.add_done_callback(self._calls.discard)
            if self._calls:
                await asyncio.wait(self._calls, timeout=CANCEL_WAIT)
            await finish(native.ended())
        except Exception as error:
            self._fail(error)
        if self._error and not foreground:
            _handlers.log.error("group `%s` has stopped: %s", self.group, _handlers.describe(self._error))

    def _clean_up(self, _: object) -> None:
        self.stop()
        for task in [*self._workers.values(), *self._calls]:
            task.cancel()
        self._left()
        pass_logs()

    async def _on_event(self, native: _native.Consumer, event: Event) -> None:
        succeeded = False
        try:
            if event.callback == "on_lost":
                lost = [self._workers[id] for id in native.lost_workers() if id in self._workers]
                if cancelled := [task for task in lost if task.cancel()]:
                    await asyncio.wait(cancelled, timeout=CANCEL_WAIT)
            await _handlers.call(self._call_back, event)
            succeeded = True
        except Exception:
            _handlers.log.exception("%s raised", event.callback)
        finally:
            event.answer(succeeded)

    def _keep_a_spare(self) -> None:
        if self._spare == 0 and self._native and self._handler and not self._is_stopping:
            worker = self._native.worker(False)
            self._spare += 1
            self._workers[worker.id] = task = asyncio.create_task(self._work(worker, self._handler))
            task.add_done_callback(lambda _: self._retire(worker))

    def _retire(self, worker: _native.Worker) -> None:
        """Also a worker that was cancelled with its handler fails its record, and is replaced."""
        worker.close()
        task = self._workers.pop(worker.id)
        if not task.cancelled():
            # A `SystemExit` has left the event loop already, and need not be logged too.
            task.exception()
        self._spare -= 1
        self._keep_a_spare()

    async def _work(self, worker: _native.Worker, handler: Callable[[Any], Awaitable[object]]) -> None:
        advance = worker.advance
        try:
            while (item := await poll_until(worker.poll)) is not None:
                self._spare -= 1
                try:
                    self._keep_a_spare()
                    while item is not None:
                        try:
                            if (result := await handler(item)) is not None:
                                await _handlers.resolve(result)
                        except Exception as error:
                            worker.fail(self._failures.note(error))
                            break
                        item = advance()
                finally:
                    self._spare += 1
                # A handler that never suspends must not keep the loop to itself.
                await asyncio.sleep(0)
            self.stop()
        except (Exception, _handlers.NeverRan) as error:
            self._fail(error)
