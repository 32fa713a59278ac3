"""Starting a run once, on a server that has no idempotency key.

The key goes in the run's metadata, and a request is repeated only after the thread's runs show that it
did not arrive. If it arrives late, the `reject` strategy turns away whichever copy comes second.
"""

import time

from hango_eval.http import Reply
from hango_eval.targets.langgraph.routes import Routes, listed
from hango_eval.targets.langgraph.thread import input_id
from hango_eval.targets.server.api import Run
from hango_eval.targets.server.endpoint import refuse_if_unauthorised, stopping_if_down

_KEY = "hango_eval_key"


class Starter:
    def __init__(self, routes: Routes) -> None:
        self._routes = routes
        self._sent_at: dict[str, float] = {}

    async def start(self, assistant_id: str, thread_id: str, text: str, key: str) -> Run:
        endpoint, service = self._routes.start_run, self._routes.service
        body = {
            "assistant_id": assistant_id,
            "input": {"messages": [{"role": "user", "content": text, "id": input_id(key)}]},
            "metadata": {_KEY: key},
            "multitask_strategy": "reject",
            # Only the stream's end is of use, and the default sends the whole state at every step.
            "stream_mode": ["custom"],
        }

        async def one_try() -> str:
            if key in self._sent_at and (earlier := await self._find(thread_id, key)):
                return earlier
            self._sent_at[key] = time.monotonic()
            reply = await self._send("POST", endpoint.path(thread_id=thread_id), body)
            if reply.status == 409 and (earlier := await self._find(thread_id, key)):
                return earlier
            return str(endpoint.fields.read(endpoint.document(reply), "run_id", str))

        with stopping_if_down(service):
            return Run(await service.retrying(endpoint.title, one_try), thread_id, self._sent_at[key])

    async def _find(self, thread_id: str, key: str) -> str | None:
        endpoint = self._routes.list_runs
        reply = await self._send("GET", endpoint.path(thread_id=thread_id))
        for run in listed(endpoint, endpoint.document(reply)):  # Newest first.
            if isinstance(metadata := run.get("metadata"), dict) and metadata.get(_KEY) == key:
                return str(endpoint.fields.read(run, "run_id", str))
        return None

    async def _send(self, method: str, path: str, body: object = None) -> Reply:
        reply = await self._routes.service.send(method, path, body)
        refuse_if_unauthorised(reply)
        return reply
