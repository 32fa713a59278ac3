"""Drops that are made on purpose.

Each acceptance is a file of its own, so that two pull requests never conflict over one. It is known by a
digest of its tasks and date. Results list the ones that they saw, so a later run knows which are spent.
"""

import json
from collections.abc import Sequence
from datetime import UTC, datetime
from pathlib import Path

from pydantic import AwareDatetime, Field

from hango_eval._util import jsonio
from hango_eval._util.redaction import redact
from hango_eval._util.text import composed, digest, slugify
from hango_eval._util.validation import Authored, validate
from hango_eval.checks.base import Text
from hango_eval.records.results import Acceptance

FOLDER = "_accepted"
_MAX_MEGABYTES = 16


class AcceptanceFile(Authored):
    """The file that `hango-eval accept` writes, to say that a drop in some tasks is intended."""

    reason: Text = Field(max_length=1000)
    tasks: list[Text]
    all: bool = False
    created_at: AwareDatetime | None = None
    """Tells this acceptance from an earlier one for the same tasks."""

    @property
    def id(self) -> str:
        """Rewording the reason must not bring a spent acceptance back."""
        tasks = sorted({composed(task_id).strip() for task_id in self.tasks})
        made = self.created_at.timestamp() if self.created_at else composed(self.reason).split()
        return digest(json.dumps([tasks, self.all, made]), 12)


def read_acceptances(tasks_folder: Path) -> list[Acceptance]:
    found = []
    for path in sorted((tasks_folder / FOLDER).glob("[!.]*.json")):
        file = validate(AcceptanceFile, jsonio.read_document(path, _MAX_MEGABYTES), str(path))
        tasks = [task_id.strip() for task_id in file.tasks]
        found.append(Acceptance(id=file.id, reason=redact(file.reason.strip()), tasks=tasks, all=file.all))
    return found


def write_acceptance(tasks_folder: Path, task_ids: Sequence[str], reason: str, *, everything: bool) -> Path:
    now = datetime.now(UTC)
    document = {"reason": reason, "tasks": sorted(set(task_ids))} | ({"all": True} if everything else {})
    file = validate(AcceptanceFile, document | {"created_at": now.isoformat()}, "accept")
    subject = "all" if everything else slugify(task_ids[0], 40)
    path = (
        tasks_folder / FOLDER / ("-".join(filter(None, [f"{now:%Y-%m-%d}", subject, file.id[:6]])) + ".json")
    )
    with jsonio.replacing(path) as output:
        text = json.dumps(file.model_dump(mode="json", exclude_defaults=True), indent=2, ensure_ascii=False)
        output.write(f"{text}\n".encode())
    return path
