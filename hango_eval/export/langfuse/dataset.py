"""The dataset, and the place that each attempt has in it."""

from dataclasses import dataclass
from datetime import UTC, datetime
from itertools import count
from typing import Self
from urllib.parse import urlencode

from hango_eval.export.api import Api, Receipt, for_each
from hango_eval.export.run import Row, Run, parse_time
from hango_eval.text import safe_name

PREFIX = "/api/public"


def trace_id(row: Row) -> str:
    """The agent's trace, or one that stands in for it when the target has none."""
    return row.agent_trace_id or row.id


def span_id(row: Row) -> str:
    return row.id[:16]


@dataclass(frozen=True)
class Dataset:
    """The dataset, opened for one run."""

    id: str
    name: str
    run: Run
    run_started: datetime
    """The same on every push: a score or span sent under another time is added, not replaced."""

    @classmethod
    async def open(cls, api: Api, name: str, run: Run) -> Self:
        path = f"{PREFIX}/v2/datasets"
        dataset = await api.call("POST", path, {"name": name})
        metadata, key = dataset.get("metadata") or {}, f"first_push_{run.id}"
        if not (started := run.started or parse_time(metadata.get(key))):
            # The file has no date, and a fixed one would hide its scores from their traces. So the
            # dataset remembers the first push, by the hour, on which two simultaneous pushes agree.
            started = datetime.now(UTC).replace(minute=0, second=0, microsecond=0)
            await api.call("POST", path, {"name": name, "metadata": {**metadata, key: started.isoformat()}})
        return cls(dataset["id"], name, run, started)

    def item_id(self, row: Row) -> str:
        # Item ids are unique across the project's datasets, and at most 255 characters long.
        return f"{safe_name(self.name)}:{safe_name(row.task)}"

    def run_name(self, repeat: int) -> str:
        # Langfuse shows one trace per item of a run, so each repeat needs a run of its own.
        return self.run.label if repeat == 1 else f"{self.run.label} (repeat {repeat})"

    async def add_items(self, api: Api, receipt: Receipt) -> None:
        """Items cannot be batched and the route is rate limited, so only new ones are sent."""
        items = {self.item_id(row): row.input for row in self.run.rows}
        for page in count(1):
            query = urlencode({"datasetName": self.name, "page": page, "limit": 100})
            listing = await api.find(f"{PREFIX}/dataset-items?{query}")
            for item in listing.get("data", ()):
                if item.get("status") != "ARCHIVED":
                    items.pop(item["id"], None)
            if not items or page >= listing.get("meta", {}).get("totalPages", 0):
                break
        receipt.due["dataset item"] = len(items)
        await for_each(
            ({"datasetName": self.name, "id": key, "input": items[key], "status": "ACTIVE"} for key in items),
            lambda item: api.submit(receipt, "dataset item", 1, f"{PREFIX}/dataset-items", item),
        )
