"""Consumers that are declared with a decorator."""

from __future__ import annotations

import asyncio
import inspect
import typing
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, TypeVar

from . import _handlers
from ._async_consumer import AsyncConsumer
from ._client import AsyncClient, Client
from ._consumer import Consumer
from ._errors import ConfigError, PayloadError
from ._json import to_json, validator
from ._native import Message
from ._options import ConsumerOptions, Data, checked
from ._signals import Guard
from ._waiting import finish

if TYPE_CHECKING:
    from typing_extensions import Unpack

F = TypeVar("F", bound=Callable[..., Any])


def _reader(annotation: Any) -> Callable[[Message], object]:
    """What makes an argument of this type from a message."""
    if annotation is Message:
        return lambda message: message
    if annotation is bytes:
        return lambda message: message.payload
    if annotation is str:
        return _text
    if annotation is Any:
        return lambda message: message.json()
    validator(annotation)
    return lambda message: message.json(annotation)


def _text(message: Message) -> str:
    try:
        return message.payload.decode()
    except UnicodeDecodeError:
        raise PayloadError("the payload is not UTF-8") from None


@dataclass
class _Listener:
    stream: str
    group: str
    options: ConsumerOptions
    function: Callable[..., Any]
    is_batch: bool
    to: str | None
    readers: list[Callable[[Message], object]]

    def arguments(self, message: Message) -> list[object] | None:
        try:
            return [read(message) for read in self.readers]
        except PayloadError as error:
            # No retry would mend it.
            message.dead_letter(error)
            return None

    def pass_on(self, message: Message, result: object) -> Any:
        """Emits the function's result, once it has one."""

        async def later(awaitable: Awaitable[object]) -> None:
            self.pass_on(message, await _handlers.resolve(awaitable))

        if inspect.isawaitable(result) and _handlers.is_async(self.function):
            return later(result)
        _handlers.check_result(result)
        if self.to and result is not None:
            message.emit(self.to, message.key, result if isinstance(result, Data) else to_json(result))
        return None

    def handle(self, item: Any) -> Any:
        if not self.is_batch:
            arguments = self.arguments(item)
            result = self.function(*arguments) if arguments else None
            return self.pass_on(item, result) if self.to else result
        rows = [row for message in item if (row := self.arguments(message))]
        return self.function(*map(list, zip(*rows, strict=True))) if rows else None


class App:
    """A set of consumers that start and stop together.

    app = rsc.App()

    @app.listener("orders", "billing", parallelism=32)
    async def charge(order: Order) -> None: ...

    app.run()
    """

    def __init__(self) -> None:
        self._listeners: list[_Listener] = []

    def listener(
        self,
        stream: str,
        group: str,
        *,
        batch: bool = False,
        to: str | None = None,
        **options: Unpack[ConsumerOptions],
    ) -> Callable[[F], F]:
        """Declares a handler. A coroutine function runs on the event loop, and any other on threads.

        Each parameter gets what its annotation names: the `Message`, which is also the default, the payload
        as `bytes` or `str`, or its JSON validated into that type. With `batch`, each is a `list` of those. A
        record whose payload does not fit becomes a dead letter.

        With `to`, what the function returns goes to that stream exactly once, under the record's key: bytes
        and text as they are, None not at all, and anything else as JSON.
        """
        checked(options, ConsumerOptions)
        if to and batch:
            raise ConfigError("a batch has no one key for its result; use `outputs` and `message.emit`")
        if to:
            options["outputs"] = list(dict.fromkeys([*(options.get("outputs") or []), to]))

        def declare(function: F) -> F:
            _handlers.check(function, blocking=False)
            hints = typing.get_type_hints(function, include_extras=True)
            parameters = inspect.signature(function).parameters.values()
            types = [hints.get(it.name) for it in parameters if it.default is it.empty]
            if not types:
                raise TypeError("a listener needs a parameter for the record")
            if batch:
                if any(it is not None and typing.get_origin(it) is not list for it in types):
                    raise TypeError(
                        "each parameter of a batch listener must be a list, such as `list[Order]`"
                    )
                types = [it and typing.get_args(it)[0] for it in types]
            readers = [_reader(it or Message) for it in types]
            self._listeners.append(_Listener(stream, group, options, function, batch, to, readers))
            return function

        return declare

    @asynccontextmanager
    async def running(self, client: AsyncClient) -> AsyncIterator[list[Consumer | AsyncConsumer]]:
        """Runs the listeners in the background, such as in a web application's lifespan."""
        if not self._listeners:
            raise ConfigError("the app has no listener")
        consumers: list[Consumer | AsyncConsumer] = []
        async with AsyncExitStack() as stack:
            try:
                for listener in self._listeners:
                    await _start(listener, client, consumers, stack)
                yield consumers
            finally:
                for consumer in consumers:
                    consumer.stop()
                try:
                    for consumer in consumers:
                        # Closing it raises the same error.
                        with suppress(Exception):
                            if consumer._native:
                                await finish(consumer._native.ended())
                except asyncio.CancelledError:
                    # Closing would wait for handlers on threads, which cannot be cancelled.
                    stack.pop_all()
                    for consumer in consumers:
                        consumer._abandon()
                    raise

    async def serve(self, client: AsyncClient) -> None:
        """Runs the listeners until Ctrl-C, SIGTERM or a final error of one of them."""
        loop, stopped = asyncio.get_running_loop(), asyncio.Event()
        guard = Guard(lambda: loop.call_soon_threadsafe(stopped.set))
        ends: list[asyncio.Task[Any]] = [asyncio.create_task(stopped.wait())]
        try:
            async with self.running(client) as consumers:
                ends += [asyncio.create_task(finish(it._native.ended())) for it in consumers if it._native]
                await asyncio.wait(ends, return_when=asyncio.FIRST_COMPLETED)
        finally:
            guard.release()
            for end in ends:
                # Closing its consumer has raised the same error.
                if not end.cancel():
                    end.exception()

    def run(self) -> None:
        """Connects with the `RSC_*` variables, and does as `serve`."""

        async def main() -> None:
            async with AsyncClient.from_env() as client:
                await self.serve(client)

        asyncio.run(main())


async def _start(
    listener: _Listener, client: AsyncClient, consumers: list[Consumer | AsyncConsumer], stack: AsyncExitStack
) -> None:
    if _handlers.is_async(listener.function):
        on_loop = client.consumer(listener.stream, listener.group, **listener.options)
        consumers.append(on_loop)
        stack.push_async_callback(on_loop.close)
        await (on_loop.start_batch if listener.is_batch else on_loop.start)(listener.handle)
    else:
        on_threads = Client(client._native).consumer(listener.stream, listener.group, **listener.options)
        consumers.append(on_threads)
        stack.push_async_callback(asyncio.to_thread, on_threads.close)
        await asyncio.to_thread(
            on_threads.start_batch if listener.is_batch else on_threads.start, listener.handle
        )
