"""Reading, writing and merging results files, and the recordings beside them."""

import filecmp
import itertools
import shutil
from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path

from hango_eval._util import jsonio
from hango_eval._util.log import log
from hango_eval._util.text import clip, safe_name
from hango_eval._util.validation import validate
from hango_eval.errors import UsageError
from hango_eval.records.journal import PREVIOUS, SCORED, previous_folder
from hango_eval.records.results import FORMAT_VERSION, Results
from hango_eval.settings import Settings

MAX_RESULTS_MEGABYTES = 256
MAX_RECORDING_MEGABYTES = 64
"""The tasks that do not fit are left out of it, and so go live."""
# The actions take an artifact of up to 200 MB, which also holds the report.
_USUAL_MEGABYTES = 64
_SHORTER_TEXTS = (1000, 200, 0)


def results_path(results_dir: Path, label: str) -> Path:
    return results_dir / f"{safe_name(label)}.json"


def recording_path(results_file: Path) -> Path:
    return results_file.with_suffix(".replay")


def read_recording(results_file: Path) -> bytes | None:
    """The recording beside a results file, if there is one. Too large a file is cut, and so found damaged."""
    with suppress(OSError), recording_path(results_file).open("rb") as file:
        return file.read(MAX_RECORDING_MEGABYTES * jsonio.MEGABYTE)
    return None


def write_recording(pieces: Iterable[bytes], results_file: Path) -> None:
    """Write the recording. Call it before writing the results, which hold its checksums."""
    set_results_aside(results_file)
    with jsonio.replacing(recording_path(results_file)) as file:
        file.writelines(pieces)


def parse_results(data: bytes, source: str) -> Results:
    # Pydantic reads a clean file fastest. The way below also reads UTF-16, and says what is wrong.
    with suppress(ValueError, RecursionError):
        jsonio.refuse_repeated_keys(data)
        return Results.model_validate_json(data)
    document = jsonio.parse_document(data, source)
    if not isinstance(document, dict) or "format_version" not in document:
        raise UsageError(f"{source}: not a results file: it has no 'format_version'")
    version = document["format_version"]
    if type(version) is not int:
        raise UsageError(f"{source}: format_version should be a whole number, without quotes")
    if version > FORMAT_VERSION:
        raise UsageError(
            f"{source}: format_version {version} is newer than this release reads ({FORMAT_VERSION}); "
            "upgrade hango-eval"
        )
    return validate(Results, document, source)


def read_results(path: Path) -> Results:
    if path.suffix.lower() != ".json" and not path.exists():
        usual = results_path(Settings.results_dir, str(path))
        raise UsageError(f"{path}: no such file. If that is a label, give its results file, such as {usual}")
    return parse_results(jsonio.read_bytes(path, MAX_RESULTS_MEGABYTES), str(path))


def set_results_aside(path: Path) -> None:
    """Keep a copy of results that hold a scored attempt, and so were paid for, and of their recording."""
    saved = path.parent / PREVIOUS / path.name
    if not path.is_file() or (saved.exists() and filecmp.cmp(path, saved)):
        return
    if not SCORED.search(path.read_bytes()):
        return
    previous_folder(path.parent)
    if saved.exists():
        written = datetime.fromtimestamp(saved.stat().st_mtime, UTC)
        names = (f"{saved.stem}.{written:%Y%m%dT%H%M%S}-{number}.json" for number in itertools.count(1))
        free = next(path for path in map(saved.with_name, names) if not path.exists())
        older = saved.rename(free)
        with suppress(FileNotFoundError):
            recording_path(saved).rename(recording_path(older))
    shutil.copy2(path, saved)
    with suppress(FileNotFoundError):
        shutil.copy2(recording_path(path), recording_path(saved))


def _cut(text: str | None, length: int) -> str | None:
    return text and (clip(text, length) if length else None)


def _shorten(results: Results, length: int) -> None:
    for attempt in results.attempts():
        attempt.final_text = _cut(attempt.final_text, length)
        attempt.failed_step_text = _cut(attempt.failed_step_text, length)
        attempt.exception = _cut(attempt.exception, length)
        attempt.tools = attempt.tools and attempt.tools[: length // 10] if length else None
        attempt.checks = [replace(c, reason=_cut(c.reason, length)) for c in attempt.checks]


def _drop_repeated_tools(results: Results) -> None:
    """A task needs each set of offered tools only once, however many attempts it has."""
    for task in results.tasks:
        seen = []
        for attempt in task.attempts:
            if attempt.offered_tools in seen:
                attempt.offered_tools = None
            elif attempt.offered_tools is not None:
                seen.append(attempt.offered_tools)


def _serialised(results: Results) -> bytes:
    """Write the results as JSON. Texts decide no verdict, so they are cut if the file would be too large."""
    _drop_repeated_tools(results)
    data = Results.__pydantic_serializer__.to_json(results, indent=1)
    for length in _SHORTER_TEXTS:
        if len(data) <= _USUAL_MEGABYTES * jsonio.MEGABYTE:
            break
        log.info("To keep the results file small, its texts are cut to %d characters.", length)
        _shorten(results, length)
        data = Results.__pydantic_serializer__.to_json(results)
    return data


def write_results(results: Results, results_dir: Path) -> Path:
    path = results_path(results_dir, results.label)
    with jsonio.replacing(path) as file:
        file.writelines([_serialised(results), b"\n"])
        set_results_aside(path)
    return path


def move_results(source: Path, target: Path, *, with_recording: bool) -> None:
    set_results_aside(target)
    if with_recording:
        recording_path(source).replace(recording_path(target))
    source.replace(target)


def _refuse_unless_whole(parts: Sequence[Results]) -> None:
    shards = [part.shard for part in parts if part.shard]
    if len(shards) < len(parts):
        label = next(part.label for part in parts if not part.shard)
        raise UsageError(f"cannot merge: the run {label!r} is not a shard; make each part with --shard I/N")
    for what, values in (
        ("shard counts", {shard.count for shard in shards}),
        ("commits", {part.git_commit for part in parts}),
        ("judges", {part.judge_model for part in parts if part.judge_model}),
        ("simulated users", {part.user_model for part in parts if part.user_model}),
    ):
        if len(values) > 1:
            raise UsageError(f"cannot merge: mismatched {what}: {', '.join(sorted(map(str, values)))}")
    if len({shard.plan for shard in shards}) > 1:
        raise UsageError(
            "cannot merge: mismatched shards. They were split from different tasks, selections or baselines; "
            "run all of them again."
        )
    seen = Counter(shard.index for shard in shards)
    count = shards[0].count
    faults = [
        f"shard {index}/{count} is {'repeated' if seen[index] else 'missing'}"
        for index in range(1, count + 1)
        if seen[index] != 1
    ]
    if faults:
        raise UsageError(f"cannot merge: {'; '.join(faults[:10])}")


def merge_shards(parts: Sequence[Results], label: str) -> Results:
    _refuse_unless_whole(parts)
    tasks = {task.id: task for part in parts for task in part.tasks}
    if len(tasks) < sum(len(part.tasks) for part in parts):
        raise UsageError("cannot merge: mismatched shards: a task appears in more than one")
    stops = [f"shard {p.shard.index}: {p.stop_reason}" for p in parts if p.shard and not p.complete]
    other_calls = [part.other_calls for part in parts if part.other_calls]
    return Results(
        format_version=FORMAT_VERSION,
        label=label,
        git_commit=parts[0].git_commit,
        checkout=parts[0].checkout,
        tasks=[tasks[task_id] for task_id in sorted(tasks)],
        created_at=max((part.created_at for part in parts if part.created_at), default=None),
        complete=not stops,
        stop_reason="; ".join(stops) or None,
        unselected=sorted({task_id for part in parts for task_id in part.unselected} - tasks.keys()),
        timeout=parts[0].timeout,
        rules=parts[0].rules,
        replay_ignore=parts[0].replay_ignore,
        acceptances=parts[0].acceptances,
        history=parts[0].history,
        carried=parts[0].carried,
        other_calls=sum(other_calls[1:], other_calls[0]) if other_calls else None,
        judge_model=next((part.judge_model for part in parts if part.judge_model), None),
        user_model=next((part.user_model for part in parts if part.user_model), None),
    )
