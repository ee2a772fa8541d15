"""The blocking consumer."""

import threading
from collections.abc import Callable, Mapping
from typing import Any

from . import _handlers, _native, _tracing
from ._limits import ITERATION_PARALLELISM
from ._membership import Membership
from ._native import Delivery, Event, Message
from ._options import Time
from ._process import pass_logs, start_thread


class Consumer(Membership):
    """A member of a group. It joins at `run`, `run_batch`, `start`, `start_batch` or the first iteration.

    Iteration gives `Delivery`s, which you settle by hand. A key's next record comes only after the one before
    is settled. Leaving a `with` block closes the consumer.
    """

    def __init__(
        self, client: _native.Client, running: set[Any], stream: str, group: str, options: Mapping[str, Any]
    ) -> None:
        super().__init__(client, running, stream, group, options)
        for callback in self._callbacks.values():
            _handlers.check(callback, blocking=True)
        self._is_iterated = False
        self._has_left = threading.Event()
        self._lock = threading.Lock()
        # The threads that serve it, and how many of those that may call the handler are not doing so.
        self._servers: set[threading.Thread] = set()
        self._pool_size = self._spare = 0

    def run(self, handler: Callable[[Message], object]) -> None:
        """Calls `handler` for each record, until `stop`, Ctrl-C, SIGTERM or a final error.

        Returning acknowledges the record. After an exception it comes again, and no later record of its key
        comes before it has succeeded.
        """
        self._serve(self._start(handler, foreground=True, batches=False))
        self._raise()

    def run_batch(self, handler: Callable[[list[Message]], object]) -> None:
        """As `run`, with consecutive records of one shard that succeed or fail together.

        A batch holds what has arrived, up to `batch_size`, and never waits for more.
        """
        self._serve(self._start(handler, foreground=True, batches=True))
        self._raise()

    def start(self, handler: Callable[[Message], object]) -> "Consumer":
        """As `run`, in the background, until `close`."""
        return self._in_background(self._start(handler, foreground=False, batches=False))

    def start_batch(self, handler: Callable[[list[Message]], object]) -> "Consumer":
        """As `run_batch`, in the background, until `close`."""
        return self._in_background(self._start(handler, foreground=False, batches=True))

    def wait(self) -> None:
        """Blocks until a consumer in the background has ended, and raises the error that ended it."""
        if self._is_ours():
            self._has_left.wait()
            self._left()
        self._raise()

    def close(self) -> None:
        """Stops, and waits until it has left the group.

        Deliveries that are not settled come again, which does not count toward `max_attempts`.
        """
        self.stop()
        if self._is_iterated and self._native and self._is_ours():
            self._native.give_back()
            self._next(None)
        elif not self._is_calling():
            self.wait()

    def _is_calling(self) -> bool:
        return threading.current_thread() in self._servers

    def poll(self, timeout: Time | None = None) -> Delivery | None:
        """The next delivery, or None after `timeout` or as the consumer ends.

        After its end, such as by Ctrl-C or SIGTERM, this raises `ClosedError`.
        """
        if self._has_left.is_set():
            raise self._has_ended_error()
        return self._next(timeout)

    def _next(self, timeout: Time | None) -> Delivery | None:
        if not self._is_iterated:
            self._connect(foreground=True, parallelism=ITERATION_PARALLELISM)
            self._is_iterated = True
        assert self._native
        while not self._has_left.is_set():
            worker = self._native.worker(True)
            try:
                item = worker.next_delivery(timeout)
            except TimeoutError:
                break
            finally:
                worker.close()
            if isinstance(item, Delivery):
                return item
            if item is None:
                self._end(self._native)
                self._raise()
            else:
                self._on_event(item)
        return None

    def __iter__(self) -> "Consumer":
        return self

    def __next__(self) -> Delivery:
        if (delivery := self._next(None)) is None:
            raise StopIteration
        return delivery

    def __enter__(self) -> "Consumer":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _connect(self, *, foreground: bool, **defaults: Any) -> None:
        joining = self._join(foreground=foreground, **defaults)
        try:
            self._joined(joining.wait())
        except BaseException:
            self._left()
            raise

    def _start(
        self, handler: Callable[[Any], object], *, foreground: bool, batches: bool
    ) -> Callable[[Any], object]:
        _handlers.check(handler, blocking=True)
        self._connect(foreground=foreground, batches=batches)
        if (tracer := _tracing.tracer) is None:
            return handler

        def traced(item: Any) -> object:
            with tracer.handling(self.group, item):
                return handler(item)

        return traced

    def _in_background(self, handler: Callable[[Any], object]) -> "Consumer":
        def serve() -> None:
            self._serve(handler)
            if self._error:
                _handlers.log.error("group `%s` has stopped: %s", self.group, _handlers.describe(self._error))

        start_thread(f"rsc-{self.group}", serve)
        return self

    def _serve(self, handler: Callable[[Any], object]) -> None:
        assert self._native
        self._servers.add(threading.current_thread())
        most = self._threads or self._options.get("parallelism", 1)
        try:
            if most == 1:
                self._work(self._native.worker(True), handler, lambda change: None)
            else:
                self._run_pool(self._native, handler, most)
        except BaseException as error:
            self._fail(error)
            self._native.abandon()
        finally:
            self._end(self._native)

    def _run_pool(self, native: _native.Consumer, handler: Callable[[Any], object], most: int) -> None:
        def work() -> None:
            self._servers.add(threading.current_thread())
            try:
                self._work(native.worker(False), handler, count_spare)
            except BaseException as error:
                self._fail(error)

        def count_spare(change: int) -> None:
            with self._lock:
                self._spare += change
                if self._spare == 0 and self._pool_size < most:
                    self._pool_size += 1
                    self._spare += 1
                    start_thread(f"rsc-{self.group}-{self._pool_size}", work)

        count_spare(0)
        while event := native.next_event():
            self._on_event(event)

    def _work(
        self, worker: _native.Worker, handler: Callable[[Any], object], count_spare: Callable[[int], None]
    ) -> None:
        advance = worker.advance
        try:
            while (item := worker.next()) is not None:
                if isinstance(item, Event):
                    self._on_event(item)
                    continue
                count_spare(-1)
                while item is not None:
                    try:
                        if (result := handler(item)) is not None:
                            _handlers.check_result(result)
                    except Exception as error:
                        worker.fail(self._failures.note(error))
                        break
                    item = advance()
                count_spare(1)
        finally:
            worker.close()

    def _on_event(self, event: Event) -> None:
        succeeded = False
        try:
            _handlers.check_result(self._call_back(event))
            succeeded = True
        except Exception:
            _handlers.log.exception("%s raised", event.callback)
        finally:
            event.answer(succeeded)

    def _end(self, native: _native.Consumer) -> None:
        try:
            native.ended().wait()
        except Exception as error:
            self._error = self._error or error
        finally:
            self._left()
            pass_logs()
            self._has_left.set()
