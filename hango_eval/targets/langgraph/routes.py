"""The routes of a LangGraph server that the gate uses."""

from typing import Any

from hango_eval.errors import AttemptError
from hango_eval.http import Service
from hango_eval.targets.server.endpoint import Endpoint, Route

_THREAD = "/threads/{thread_id}"
_RUN = _THREAD + "/runs/{run_id}"


class Routes:
    def __init__(self, service: Service) -> None:
        self.service = service
        self.search_assistants = self._endpoint("POST", "/assistants/search", "graph_id")
        self.create_assistant = self._endpoint("POST", "/assistants", "assistant_id")
        self.delete_assistant = self._endpoint("DELETE", "/assistants/{assistant_id}")
        self.create_thread = self._endpoint("POST", "/threads", "thread_id")
        # Unlike /state, this does not build the graph, so it still answers when building is what failed.
        self.read_thread = self._endpoint("GET", _THREAD, "status")
        self.history = self._endpoint("POST", _THREAD + "/history")
        self.start_run = self._endpoint("POST", _THREAD + "/runs", "run_id")
        self.list_runs = self._endpoint("GET", _THREAD + "/runs?limit=100", "run_id")
        self.read_run = self._endpoint("GET", _RUN, "status", "created_at", "updated_at")
        self.events = self._endpoint("GET", _RUN + "/stream")
        self.cancel_run = self._endpoint("POST", _RUN + "/cancel?wait=true")

    def _endpoint(self, method: str, path: str, *fields: str) -> Endpoint:
        route: dict[str, Any] = {"method": method, "path": path, "fields": {name: name for name in fields}}
        if method == "POST":
            route["body"] = "{body}"
        return Endpoint(self.service, Route(**route))


def listed(endpoint: Endpoint, document: Any) -> list[dict[str, Any]]:
    if not isinstance(document, list) or not all(isinstance(item, dict) for item in document):
        raise AttemptError(f"the reply to {endpoint.title} is not a list of objects")
    return document
