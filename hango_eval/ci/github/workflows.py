"""What says which gate a run belongs to: its workflow, those that it calls, and the checked-out files."""

import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

_ON_THE_EVENT = re.compile(r"github\.(event_name|ref)")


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


def may_be_a_gate(job: str, workflows: Iterable[str], checkout: Path) -> bool:
    """Not if the job is gone, or runs on some events only, as one does that records for another."""
    import yaml

    found = []
    for workflow in workflows:
        with suppress(OSError, yaml.YAMLError, TypeError, KeyError, AttributeError):
            found.append(yaml.safe_load((checkout / workflow).read_bytes())["jobs"].get(job))
    conditions = (str(keys.get("if")) for keys in found if isinstance(keys, dict))
    return not found or any(not _ON_THE_EVENT.search(condition) for condition in conditions)
