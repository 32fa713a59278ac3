"""Langfuse as each version stores and reads things. Bodies are checked by the vendor's own models."""

import base64
import re
from datetime import UTC, datetime

from google.protobuf.json_format import ParseDict
from langfuse import LangfuseOtelSpanAttributes, api
from langfuse.api.core.pydantic_utilities import parse_obj_as
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from tests.export.vendor import Vendor
from tests.support.http_server import Response

PUBLIC_KEY, SECRET_KEY = "pk-lf-1111-2222-3333", "sk-lf-4444-5555-6666"
TOKEN = base64.b64encode(f"{PUBLIC_KEY}:{SECRET_KEY}".encode()).decode()
VERSIONS = ["3.225.3", "4.16.0", "4.59.0"]

_ATTRIBUTES = {value for name, value in vars(LangfuseOtelSpanAttributes).items() if name.isupper()}
_EVENTS = {"score-create": api.IngestionEvent_ScoreCreate, "trace-create": api.IngestionEvent_TraceCreate}


def checked(model, body):
    """The vendor's models take unknown keys and Python's spelling too, so those are looked for here."""
    parsed = parse_obj_as(model, body)
    for part, given in ((parsed, body), *([(parsed.body, body["body"])] if "body" in body else [])):
        assert not part.model_extra, part.model_extra
        assert not any("_" in key for key in given), given
    return body


class FakeLangfuse(Vendor):
    authorization = f"Basic {TOKEN}"

    def __init__(self, version):
        super().__init__()
        self.version = version
        self.release = tuple(map(int, version.split(".")[:2]))
        self.legacy_writes = self.release < (4, 0)
        self.rejects = lambda score: False
        self.datasets, self.items, self.scores, self.traces, self.spans = {}, {}, {}, {}, {}
        self.run_items = []

    @property
    def env(self):
        keys = {"LANGFUSE_PUBLIC_KEY": PUBLIC_KEY, "LANGFUSE_SECRET_KEY": SECRET_KEY}
        return keys | {"LANGFUSE_BASE_URL": self.url}

    @property
    def links(self):
        """Every stored link, as run id, run name, item id and trace id."""
        if self.legacy_writes:
            return [(i["runId"], i["runName"], i["datasetItemId"], i["traceId"]) for i in self.run_items]
        keys = ("experiment.id", "experiment.name", "experiment.item.id", "traceId")
        return [tuple(span[key] for key in keys) for span in self.spans.values()]

    @property
    def readable(self):
        """The trace that each run shows for each item: only the newest, however many were linked."""
        newest = {(run_id, item): (name, item, trace) for run_id, name, item, trace in self.links}
        return sorted(newest.values())

    def scores_on(self, trace_id):
        return sorted((s["name"], s["value"]) for s in self.scores.values() if s["traceId"] == trace_id)

    def route(self, request):
        match request.method, request.parts[2:]:
            case "GET", ["health"]:
                return Response(200, {"status": "OK", "version": self.version})
            case "GET", ["projects"]:
                return Response(200, {"data": [{"id": "project-1", "name": "agents"}]})
            case "GET", ["dataset-items"]:
                return self._list_items(request.query)
            case "GET", ["datasets", _, "runs", name] if self.legacy_writes:
                items = [item for item in self.run_items if item["runName"] == name]
                return items and Response(200, {"id": items[0]["runId"], "datasetRunItems": items})
            case "POST", [*_, last]:
                return getattr(self, f"_post_{last.replace('-', '_')}")(request)
        return None

    def _post_datasets(self, request):
        body = checked(api.CreateDatasetRequest, request.json)
        dataset = self.datasets.setdefault(body["name"], {"id": f"dataset-{len(self.datasets) + 1}"})
        dataset.update(body)
        return Response(200, {"metadata": None} | dataset)

    def _list_items(self, query):
        page, limit = int(query["page"]), int(query["limit"])
        assert limit <= 100
        items = [item for item in self.items.values() if item["datasetName"] == query["datasetName"]]
        data = items[(page - 1) * limit : page * limit]
        return Response(200, {"data": data, "meta": {"totalPages": -(-len(items) // limit)}})

    def _post_dataset_items(self, request):
        body = checked(api.CreateDatasetItemRequest, request.json)
        assert len(body["id"]) <= 255 and body["datasetName"] in self.datasets
        assert self.items.setdefault(body["id"], body)["datasetName"] == body["datasetName"]
        self.items[body["id"]] = body
        return Response(200, body)

    def _post_dataset_run_items(self, request):
        body = checked(api.CreateDatasetRunItemRequest, request.json)
        if body["datasetItemId"] not in self.items:
            return Response(404, {"message": "Dataset item not found"})
        run_id = f"run-{body['runName'].encode().hex()}"
        if self.legacy_writes:
            self.run_items.append(body | {"runId": run_id})
        return Response(200, {"datasetRunId": run_id})

    def _store_score(self, score, timestamp):
        assert score["dataType"] == "NUMERIC" and type(score["value"]) is float
        assert "\0" not in score.get("comment", "")
        if self.rejects(score):
            return False
        time = datetime.fromisoformat(timestamp).astimezone(UTC)
        self.scores[score["id"], score["name"], time] = score | {"timestamp": time}
        return True

    def _post_ingestion(self, request):
        assert len(request.body) < 3_500_000
        successes, errors = [], []
        for event in request.json["batch"]:
            body = checked(_EVENTS[event["type"]], event)["body"]
            if event["type"] == "score-create":
                stored = self._store_score(body, event["timestamp"])
            elif stored := self.legacy_writes:
                self.traces[body["id"]] = body
            if stored:
                successes.append({"id": event["id"], "status": 201})
            else:
                errors.append(
                    {"id": event["id"], "status": 400, "message": "Invalid", "error": "no such config"}
                )
        return Response(207, {"successes": successes, "errors": errors})

    def _post_scores(self, request):
        assert self.release >= (4, 59) and len(request.body) < 1_000_000
        scores, errors = request.json, []
        for score in scores:
            timestamp = score.pop("timestamp")  # The only key that is newer than the installed models.
            if not self._store_score(checked(api.CreateScoreRequest, score), timestamp):
                errors.append({"message": "no such config"})
        if errors:
            counts = {"accepted": len(scores) - len(errors), "rejected": len(errors)}
            return Response(207, counts | {"errors": errors[:1]})
        return Response(202, {"message": "Accepted"})

    def _post_traces(self, request):
        assert request.headers["x-langfuse-ingestion-version"] == "4"
        ParseDict(request.json, ExportTraceServiceRequest())
        [resource] = request.json["resourceSpans"]
        for span in resource["scopeSpans"][0]["spans"]:
            attributes = {pair["key"]: pair["value"]["stringValue"] for pair in span["attributes"]}
            assert attributes.keys() <= _ATTRIBUTES
            span |= {key.removeprefix("langfuse."): value for key, value in attributes.items()}
            assert re.fullmatch("[0-9a-f]{32} [0-9a-f]{16}", f"{span['traceId']} {span['spanId']}")
            assert span["experiment.item.root_observation_id"] == span["spanId"]
            assert span["experiment.dataset.id"] in [dataset["id"] for dataset in self.datasets.values()]
            self.spans[span["traceId"], span["spanId"], span["startTimeUnixNano"]] = span
        return Response(200, {})
