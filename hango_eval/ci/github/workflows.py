"""What says which gate a run belongs to: its workflow and job, and the checked-out files."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from hango_eval.suite import yamlio

_BY_EVENT = re.compile(r"github\.(event_name|ref)")


def workflow_of(run: Mapping[str, Any]) -> str:
    return str(run.get("path", "")).partition("@")[0]


def workflows_in(run: Mapping[str, Any], repository: str) -> set[str]:
    """Its own, and those that it calls."""
    called = (
        workflow_of(each).removeprefix(f"{repository}/") for each in run.get("referenced_workflows") or ()
    )
    return {workflow_of(run), *called}


def is_gone(workflow: str, checkout: Path) -> bool:
    """As after a rename. Without a checkout there is no knowing."""
    return (checkout / ".github/workflows").is_dir() and not (checkout / workflow).exists()


def _runs_on_every_event(job: Mapping[str, Any]) -> bool:
    conditions = [job.get("if"), *(step.get("if") for step in job.get("steps") or ())]
    return not _BY_EVENT.search(str(conditions))


def run_side_by_side(workflow: Path, *job_ids: str) -> bool:
    """Whether the workflow always runs all of these jobs, so that each is a gate of its own.

    One that is gone may have been renamed, and one that runs only on a push may record for another.
    """
    try:
        jobs = yamlio.parse(workflow.read_text(encoding="utf-8-sig"))["jobs"]
        return all(_runs_on_every_event(jobs[job_id]) for job_id in job_ids)
    except (OSError, ValueError, LookupError, TypeError, AttributeError):
        return False
