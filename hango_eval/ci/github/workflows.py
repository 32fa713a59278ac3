"""What says which gate a run belongs to: its workflow and job, and the checked-out files."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from hango_eval.ci.inputs import DEFAULT_ARTIFACT
from hango_eval.suite import yamlio

RUNS_THE_GATE = r"(?:\buses:\W*(?:\S*hango[-_]eval|\./(?:host/?)?['\"]?(?:\s|$))|\bhango[-_]eval\S* ci\b)"
"""A pattern for a line that runs either action or `hango-eval ci`."""

_UNREADABLE = (OSError, ValueError, LookupError, TypeError, AttributeError)
_BY_EVENT = re.compile(r"github\.(event_name|ref)")
_BY_LEG = re.compile(r"\b(matrix|strategy|runner|inputs|env|steps)\b")
"""In a step's condition: what may differ between the legs of a matrix."""
# An option is an input, a flag or a variable.
_ARTIFACT_OPTION = re.compile(r"baseline[-_]artifact[:= ]+['\"]?([^\s'\"]+)", re.IGNORECASE)
_SHARD_OPTION = re.compile(r"(^|--|HANGO_EVAL_)shard[:= ]", re.IGNORECASE | re.MULTILINE)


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
        jobs = _read(workflow)["jobs"]
        return all(_runs_on_every_event(jobs[job_id]) for job_id in job_ids)
    except _UNREADABLE:
        return False


def count_gated_workflows(checkout: Path) -> int:
    files = (checkout / ".github/workflows").glob("*.y*ml")
    return sum(bool(re.search(RUNS_THE_GATE.encode(), file.read_bytes(), re.IGNORECASE)) for file in files)


def gates_using(name: str, workflow: str, checkout: Path) -> list[str]:
    """The ids of the workflow's jobs that surely gate under this artifact name, in one and the same run.

    A job that runs several times, as in a matrix, is listed more than once. GitHub does not tell a job which
    leg of a matrix it is, so only the workflow's file can show that the legs share a name.
    """
    gates = []
    try:
        caller = _read(checkout / workflow)
        for job_id, job in caller["jobs"].items():
            called = job.get("uses", "")
            if called.startswith("./"):
                definition = _read(checkout / called)
                jobs = definition["jobs"]
            else:
                definition = caller
                jobs = {job_id: job}
            for gate_id, gate in jobs.items():
                if not _gates_under(name, gate, definition.get("env") or {}):
                    continue
                if _has_several_legs(job) or _has_several_legs(gate):
                    gates += [gate_id, gate_id]
                elif _runs_on_every_event(job) and _runs_on_every_event(gate):
                    gates.append(gate_id)
    except _UNREADABLE:
        return []
    return gates


def _read(workflow: Path) -> Any:
    return yamlio.parse(workflow.read_text(encoding="utf-8-sig"))


def _has_several_legs(job: Mapping[str, Any]) -> bool:
    """Text in place of a list is an expression, which is there to give any number of values."""
    matrix = (job.get("strategy") or {}).get("matrix") or {}
    if isinstance(matrix, str):
        return True
    return any(
        isinstance(values, str) or len(values) > 1 for key, values in matrix.items() if key != "exclude"
    )


def _gates_under(name: str, job: Mapping[str, Any], variables: Mapping[str, Any]) -> bool:
    """Whether the job has a step that gates a whole suite in every leg, and always under this name."""
    steps = job.get("steps") or ()
    scripts = [step.get("run", "") for step in steps]
    for step in steps:
        if not re.search(RUNS_THE_GATE, f"uses: {step.get('uses')} {step.get('run')}", re.IGNORECASE):
            continue
        given = {**variables, **(job.get("env") or {}), **(step.get("env") or {}), **(step.get("with") or {})}
        lines = "\n".join([*(f"{key}: {value}" for key, value in given.items()), *scripts])
        names = _ARTIFACT_OPTION.findall(lines) or [DEFAULT_ARTIFACT]
        if names == [name] and not _SHARD_OPTION.search(lines) and not _BY_LEG.search(str(step.get("if"))):
            return True
    return False
