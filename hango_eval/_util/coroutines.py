"""Running coroutines: from blocking code, wherever that is called, and a few at a time."""

import asyncio
from collections.abc import Awaitable, Callable, Coroutine, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")


def run_blocking(coroutine: Coroutine[Any, Any, Result]) -> Result:
    """`asyncio.run`, also where a loop is running already, as in a notebook. An interrupt cancels it."""
    if not _loop_is_running():
        return asyncio.run(coroutine)
    loop = asyncio.new_event_loop()
    task = loop.create_task(coroutine)

    async def wait() -> Result:
        return await task

    def run() -> Result:
        with asyncio.Runner(loop_factory=lambda: loop) as runner:
            return runner.run(wait())

    with ThreadPoolExecutor(1) as thread:
        outcome = thread.submit(run)
        try:
            return outcome.result()
        except KeyboardInterrupt:
            if not outcome.done():
                loop.call_soon_threadsafe(task.cancel)
            raise


def _loop_is_running() -> bool:
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        return False
    return True


async def for_each(items: Iterable[Item], work: Callable[[Item], Awaitable[None]], at_once: int = 4) -> None:
    """Do the work for each item, `at_once` at a time. The first exception cancels the rest and is raised."""
    queue = iter(items)

    async def take_from_queue() -> None:
        for item in queue:
            await work(item)

    try:
        async with asyncio.TaskGroup() as workers:
            for _ in range(at_once):
                workers.create_task(take_from_queue())
    except ExceptionGroup as faults:
        raise faults.exceptions[0] from None
