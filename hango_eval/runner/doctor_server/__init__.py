"""`doctor` on an agent server. `walk.py` has the steps, and the other modules search for routes."""

from collections.abc import AsyncIterator, Sequence

from hango_eval.runner.diagnosis import Diagnosis
from hango_eval.runner.doctor_server.hango import HangoWalk
from hango_eval.runner.doctor_server.walk import LangGraphWalk, ServerWalk
from hango_eval.settings import Settings
from hango_eval.starter import starter_agent
from hango_eval.suite.task import Task


async def examine_server(tasks: Sequence[Task], settings: Settings) -> AsyncIterator[Diagnosis]:
    # The user's own agent is one that their server is known to have a model for.
    definition = tasks[0].agent if tasks else starter_agent()
    if settings.api_profile == "langgraph":
        walk: ServerWalk = LangGraphWalk(definition, settings)
    else:
        walk = HangoWalk(tasks, definition, settings)
    try:
        async for diagnosis in walk.walk():
            yield diagnosis
    finally:
        await walk.api.close()
