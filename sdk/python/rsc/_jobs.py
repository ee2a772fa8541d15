"""Runs Python functions for the native module's callbacks: projections, responders and loaders."""

import asyncio
from collections.abc import Callable
from typing import Any, TypeVar

from . import _handlers
from ._native import Job, Jobs
from ._waiting import finish

T = TypeVar("T")


def work_off(
    jobs: Jobs[T],
    handle: Callable[[T], object],
    reply: Callable[[Any], str | None],
    note: Callable[[Exception], str],
) -> None:
    """Handles jobs on this thread until there are no more. `reply` writes a result, and `note` a failure."""
    while job := jobs.next().wait():
        try:
            if (item := job.begin()) is not None:
                result = handle(item)
                _handlers.check_result(result)
                job.finish(reply(result))
        except Exception as error:
            job.fail(note(error))
        except _handlers.NeverRan as never:
            raise never.error() from None
        finally:
            job.fail("the handler was stopped")


async def work_off_async(
    jobs: Jobs[T],
    handle: Callable[[T], object],
    reply: Callable[[Any], str | None],
    note: Callable[[Exception], str],
) -> None:
    """The same with a task for each job, which is cancelled if nobody waits for it any more."""

    async def work(job: Job[T]) -> None:
        try:
            if (item := job.begin()) is not None:
                job.finish(reply(await _handlers.call(handle, item)))
        except Exception as error:
            job.fail(note(error))
        except _handlers.NeverRan as never:
            job.fail(note(never.error()))
        finally:
            job.fail("the handler was stopped")

    async def watch(job: Job[T]) -> None:
        working = asyncio.create_task(work(job))
        try:
            await finish(job.ended())
        finally:
            working.cancel()

    tasks: set[asyncio.Task[None]] = set()
    try:
        while job := await finish(jobs.next()):
            tasks.add(task := asyncio.create_task(watch(job)))
            task.add_done_callback(tasks.discard)
    finally:
        for task in tasks:
            task.cancel()
