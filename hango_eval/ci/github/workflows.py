"""What says which gate a run belongs to: its workflow, those that it calls, and the checked-out files."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any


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
