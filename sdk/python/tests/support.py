"""What the tests share."""

import asyncio
import subprocess
import sys
import textwrap
import time
from collections.abc import Callable, Coroutine, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

import rsc

PATIENCE = 60.0
T = TypeVar("T")


def until(condition: Callable[[], T]) -> T:
    deadline = time.monotonic() + PATIENCE
    while not (result := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.01)
    return result


def fill(client: rsc.Client, *records: str) -> None:
    """Sends records to `orders`. The first letter of each is its key."""
    with client.producer("orders") as orders:
        for record in records:
            orders.enqueue(record[0], record)


def stored(client: rsc.Client) -> list[str]:
    return [record.payload.decode() for record in client.peek("orders")]


def members(client: rsc.Client) -> list[str]:
    return list(client.admin.group("orders", "billing")["currentAssignmentSummary"])


def on_asyncio(test: Callable[[rsc.AsyncClient], Coroutine[Any, Any, T]]) -> T:
    async def main() -> T:
        async with rsc.AsyncClient.from_env() as client:
            return await asyncio.wait_for(test(client), PATIENCE)

    return asyncio.run(main())


class Program(subprocess.Popen[str]):
    def line(self) -> str:
        assert self.stdout
        return self.stdout.readline().strip()

    def say(self, line: str) -> None:
        assert self.stdin
        print(line, file=self.stdin, flush=True)

    def end(self) -> tuple[int, str, str]:
        """Its exit status, the rest of its output, and any traceback. A busy machine may cause warnings."""
        assert self.stdout
        assert self.stderr
        status, errors = self.wait(PATIENCE), self.stderr.read().strip()
        return status, self.stdout.read().strip(), errors if "Traceback" in errors else ""


@contextmanager
def program(*arguments: str) -> Iterator[Program]:
    pipe = subprocess.PIPE
    with Program(
        [sys.executable, "-u", *arguments], stdin=pipe, stdout=pipe, stderr=pipe, text=True
    ) as process:
        try:
            yield process
        finally:
            process.kill()


def script(source: str) -> Any:
    return program("-c", "import asyncio, os, sys, time, rsc\n" + textwrap.dedent(source))
