"""Which process an attempt gets."""

import asyncio

import pytest

import hango_eval
from tests.support.builders import task
from tests.support.process import is_running

pytestmark = pytest.mark.process


@pytest.fixture
def pool(tmp_path, monkeypatch):
    """A pool for one task, whose agent answers with its process id, and a function that makes an attempt."""
    from hango_eval.targets import AttemptContext
    from hango_eval.worker.lease import DisturbedError, current_lease
    from hango_eval.worker.pool import Workers

    monkeypatch.chdir(tmp_path)
    (tmp_path / "agent.py").write_text("import os\ndef pid(text): return str(os.getpid())\n")
    [only] = hango_eval.load([task(target="agent.py:pid")])
    workers = Workers([only], None, 60)

    async def attempt(placement="shared"):
        async def run(_):
            lease = current_lease.get()
            if lease.placement != placement:
                raise DisturbedError(placement)
            reply = await lease.call(only.functions[0], 60, input="", new_session=False)
            return reply["value"]

        return await workers.undisturbed(lambda: AttemptContext(only), run)

    return workers, attempt


def test_after_a_restart_no_attempt_meets_a_used_process(pool):
    workers, attempt = pool

    async def scenario():
        async with workers:
            before = [await attempt(each) for each in ("shared", "shared", "alone", "alone")]
            await workers.restart()
            assert not any(map(is_running, before))
            await workers.ready()
            return before, [await attempt(each) for each in ("shared", "alone")]

    before, after = asyncio.run(scenario())

    assert before[0] == before[1] != before[2] == before[3]
    assert len({*before, *after}) == 4


def test_a_fresh_process_serves_one_attempt(pool):
    workers, attempt = pool

    async def scenario():
        async with workers:
            return [await attempt(each) for each in ("alone", "fresh", "fresh", "alone")]

    first, *fresh, last = asyncio.run(scenario())

    assert first == last
    assert len({first, *fresh}) == 3
