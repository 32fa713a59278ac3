"""The glue with no harness around it."""

import asyncio
import sys

from glue import CONCURRENCY, REPEAT, TASKS, attempt, checks


async def work(queue):
    return all([all(checks(task, await attempt(task)).values()) for task in queue])


async def main():
    queue = iter(TASKS * REPEAT)
    return all(await asyncio.gather(*(work(queue) for _ in range(CONCURRENCY))))


sys.exit(not asyncio.run(main()))
