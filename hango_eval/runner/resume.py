"""What must be unchanged for `--resume` to keep an attempt: the task, and all that it was run with."""

import hashlib
import itertools
import os
import subprocess
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from hango_eval._util.text import digest
from hango_eval.records.results import Results
from hango_eval.settings import Settings
from hango_eval.suite.task import Task

# A file that git does not track counts only if it is source: an agent may well write others as it runs.
_SOURCE_SUFFIXES = (".py", ".js", ".mjs", ".cjs", ".ts", ".go", ".rb", ".sh", ".j2", ".jinja", ".prompt")
_MOST_FILES = 20_000
_MODEL_ADDRESSES = ("OPENAI_BASE_URL", "ANTHROPIC_BASE_URL")


def _git(*arguments: str) -> list[str]:
    done = subprocess.run(["git", *arguments], capture_output=True, check=True, timeout=20)
    return os.fsdecode(done.stdout).split("\0")[:-1]


def _uncommitted() -> list[str]:
    untracked = _git("ls-files", "-z", "--others", "--exclude-standard")
    changed = _git("diff", "-z", "--name-only", "--relative", "HEAD")
    return changed + [name for name in untracked if name.endswith(_SOURCE_SUFFIXES)]


def _all_files() -> Iterator[str]:
    for folder, subfolders, names in os.walk("."):
        installed = "pyvenv.cfg" in names or folder.endswith("node_modules")
        subfolders[:] = [] if installed else sorted(name for name in subfolders if not name.startswith("."))
        yield from (f"{folder}/{name}" for name in sorted(names))


def _content(path: str | None) -> str | None:
    with suppress(OSError), Path(path or "").open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
    return None


def _edits(tasks: Sequence[Task], settings: Settings, *, in_git: bool, runs_local_code: bool) -> str:
    """A digest of the working directory's files, as far as the commit does not speak for them."""
    names: list[str] = []
    if in_git:
        with suppress(OSError, subprocess.SubprocessError):
            names = _uncommitted()
    elif runs_local_code:
        names = [n for n in itertools.islice(_all_files(), _MOST_FILES) if n.endswith(_SOURCE_SUFFIXES)]
    # A task's own file is covered by its fingerprint, so an edit there costs only that task's attempts.
    covered = {file.absolute() for file in {task.file for task in tasks} if file} if names else set()
    results = settings.results_dir.absolute()
    paths = [(name, Path(name).absolute()) for name in names]
    kept = [name for name, path in paths if path not in covered and not path.is_relative_to(results)]
    return digest(repr([(name, _content(name)) for name in kept if Path(name).is_file()]))


def resume_keys(tasks: Sequence[Task], results: Results, settings: Settings) -> dict[str, str]:
    addresses = {
        "chat": settings.chat.base_url,
        "hango": [settings.base_url, _content(settings.api_profile) or settings.api_profile],
    }
    otherwise = [settings.base_url, settings.python, *map(os.environ.get, _MODEL_ADDRESSES)]
    local = any(task.functions or task.target.kind not in addresses for task in tasks)
    edits = _edits(tasks, settings, in_git=bool(results.git_commit), runs_local_code=local)
    shared = repr([results.git_commit, edits, results.judge_model, results.user_model, settings.timeout])
    return {
        task.id: digest(
            f"{task.fingerprint} {task.agent_fingerprint} {task.private} {shared} "
            f"{addresses.get(task.target.kind, otherwise)}"
        )
        for task in tasks
    }
