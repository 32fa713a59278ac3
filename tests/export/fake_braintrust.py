"""Braintrust's projects, experiments and rows. Bodies are checked by the vendor's own types."""

from functools import cache

from braintrust_api import types
from braintrust_api.types.shared_params import InsertExperimentEvent
from pydantic import TypeAdapter

from tests.export.vendor import Vendor
from tests.support.http_server import Response

KEY = "sk-bt-0123456789abcdef"

_adapter = cache(TypeAdapter)


def checked(shape, body):
    _adapter(shape).validate_python(body, strict=True, extra="forbid")
    return body


class FakeBraintrust(Vendor):
    authorization = f"Bearer {KEY}"

    def __init__(self):
        super().__init__()
        self.projects, self.experiments, self.organizations = [], {}, []

    @property
    def env(self):
        return {"BRAINTRUST_API_KEY": KEY, "BRAINTRUST_API_URL": self.url}

    def labelled(self, label):
        [experiment] = [e for e in self.experiments.values() if e["metadata"]["label"] == label]
        return experiment

    def rows(self, label):
        rows = self.labelled(label)["rows"].values()
        return sorted(rows, key=lambda row: (row["input"]["task"], row["metadata"]["repeat"]))

    def route(self, request):
        match request.method, request.parts[1:]:
            case "POST", ["apikey", "login"]:
                return Response(200, {"org_info": self.organizations})
            case "POST", ["project"]:
                self.projects.append(checked(types.ProjectCreateParams, request.json))
                return Response(200, {"id": "project-1"})
            case "GET", ["experiment"]:
                return Response(200, {"objects": self._named(request.query["experiment_name"])})
            case "POST", ["experiment"]:
                return self._create(checked(types.ExperimentCreateParams, request.json))
            case "PATCH", ["experiment", experiment_id]:
                self.experiments[experiment_id] |= checked(types.ExperimentUpdateParams, request.json)
                return Response(200, self.experiments[experiment_id])
            case "POST", ["experiment", experiment_id, "insert"]:
                return self._insert(self.experiments[experiment_id], request)
            case "GET", ["experiment", experiment_id, "summarize"]:
                return Response(200, {"experiment_url": f"{self.url}/app/{experiment_id}"})
        return None

    def _named(self, name):
        return [experiment for experiment in self.experiments.values() if experiment["name"] == name]

    def _create(self, body):
        assert body.get("base_exp_id") in (None, *self.experiments)
        if not self._named(body["name"]):
            experiment_id = f"experiment-{len(self.experiments) + 1}"
            self.experiments[experiment_id] = {"id": experiment_id, "base_exp_id": None, "rows": {}} | body
        return Response(200, self._named(body["name"])[0])

    def _insert(self, experiment, request):
        events = request.json["events"]
        assert len(events) < 100 and len(request.body) < 4_000_000
        for event in events:
            assert all(score is None or 0 <= score <= 1 for score in event["scores"].values())
            experiment["rows"][event["id"]] = checked(InsertExperimentEvent, event)
        return Response(200, {"row_ids": [event["id"] for event in events]})
