"""A task's `agent`, as an assistant: one of the server's graphs, with a context."""

import json
import uuid
from typing import Any, cast

from hango_eval.errors import AttemptError, NoVerdictError, did_you_mean
from hango_eval.targets.langgraph.routes import Routes, listed

# The server makes one assistant of its own for each graph.
_ONE_PER_GRAPH = {"metadata": {"created_by": "system"}, "limit": 1000}


def _take_object(holder: dict[str, Any], key: str) -> dict[str, Any]:
    value = holder.pop(key, {})
    if not isinstance(value, dict):
        raise AttemptError(f"{key!r} in the task's agent should be an object")
    return dict(value)


class Assistants:
    def __init__(self, routes: Routes) -> None:
        self._routes = routes
        self._graphs: list[str] = []

    async def find_graphs(self) -> None:
        endpoint = self._routes.search_assistants
        reply = await endpoint.send(body=_ONE_PER_GRAPH)
        if reply.status in (404, 405):
            raise NoVerdictError(
                f"{self._routes.service.base_url} is not a LangGraph server "
                f"({endpoint.title}: {reply.describe()}). Check the address."
            )
        found = listed(endpoint, endpoint.document(reply))
        self._graphs = sorted({endpoint.fields.read(assistant, "graph_id", str) for assistant in found})

    async def upsert(self, slug: str, definition: dict[str, Any]) -> str:
        rest = dict(definition)
        graph_id = self._graph(rest.pop("graph_id", None))
        config = _take_object(rest, "config")
        # The server refuses to be given both of these, and shows a graph the one as the other.
        context = _take_object(config, "configurable") | _take_object(rest, "context")
        body = {"name": slug, "graph_id": graph_id, "config": config, "context": rest | context}
        # A changed definition is another assistant. An update would keep what the new one leaves
        # out, and would change the agent under anyone else who is running it.
        assistant_id = str(uuid.uuid5(uuid.NAMESPACE_URL, json.dumps(body, sort_keys=True)))
        endpoint = self._routes.create_assistant
        created = await endpoint.fetch(body=body | {"assistant_id": assistant_id, "if_exists": "do_nothing"})
        return cast(str, endpoint.fields.read(created, "assistant_id", str))

    def _graph(self, wanted: Any) -> Any:
        if wanted is None and len(self._graphs) == 1:
            return self._graphs[0]
        # A server's access rules may hide its own assistants, and then only it can judge the name.
        if wanted is not None and (wanted in self._graphs or not self._graphs):
            return wanted
        choices = f" The server has {', '.join(map(repr, self._graphs))}." if self._graphs else ""
        if wanted is None:
            raise NoVerdictError(f"set graph_id in the task's agent, to say which graph runs.{choices}")
        raise NoVerdictError(
            f"there is no graph {wanted!r}.{did_you_mean(str(wanted), self._graphs) or choices}"
        )

    async def delete(self, assistant_id: str) -> None:
        endpoint = self._routes.delete_assistant
        reply = await endpoint.send(assistant_id=assistant_id)
        if reply.status != 404:
            endpoint.expect_success(reply)
