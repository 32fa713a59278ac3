"""Writing a task file for each conversation that the folder does not have yet."""

import hashlib
import json
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import jmespath
import yaml

from hango_eval._util import jsonio
from hango_eval._util.jsonio import Json
from hango_eval._util.log import log
from hango_eval._util.redaction import brief
from hango_eval._util.text import composed, slugify
from hango_eval.errors import UsageError
from hango_eval.importing.conversations import Conversation, read_conversation
from hango_eval.importing.drafts import draft_task
from hango_eval.importing.records import records_in
from hango_eval.suite.files import MAX_TEXT_MEGABYTES
from hango_eval.suite.loading import SUFFIXES
from hango_eval.suite.writing import agent_of_new_tasks, validate_new_task

MAX_FILE_MEGABYTES = 512
_DIGEST_LENGTH = 10
_IMPORTED_ID = re.compile(rf"""(?m)^\W*id\W*: *["']?[\w-]*([0-9a-f]{{{_DIGEST_LENGTH}}})\b""".encode())


@dataclass
class Outcome:
    """What became of a file's records."""

    written: list[Path] = field(default_factory=list)
    known: int = 0
    """Conversations that the folder has already, or that the file repeats."""
    unusable: int = 0


class _Draft(NamedTuple):
    """A task that was drafted from one conversation, and has not been written to a file yet."""

    place: str
    task: Json
    digest: str
    """Of the whole conversation. It ends the task's id, which is how a second import knows it."""
    trace: str | None
    is_finished: bool


def import_conversations(
    source: Path, folder: Path, *, messages: str | None, target: str | None, rubrics: Sequence[str]
) -> Outcome:
    outcome = Outcome()

    def reject(place: str, cause: object) -> None:
        outcome.unusable += 1
        log.warning("%s: %s: %s", source, place, brief(str(cause), 300))

    # A log of requests has each conversation many times, one reply longer each time.
    beginnings: set[tuple[str | None, str]] = set()
    drafts = []
    path = _compiled(messages)
    for record in records_in(jsonio.read_text(source, MAX_FILE_MEGABYTES)):
        try:
            if record.fault:
                raise ValueError(record.fault)
            conversation = read_conversation(record.value, path)
            task = draft_task(conversation, rubrics)
        except ValueError as error:
            reject(record.place, error)
            continue
        *earlier, whole = _digests(conversation)
        beginnings.update((trace, digest) for digest in earlier for trace in (None, conversation.trace))
        last = conversation.messages[-1]
        is_finished = last.role == "assistant" and not last.calls
        drafts.append(_Draft(record.place, task, whole, conversation.trace, is_finished))

    known = _imported_digests(folder)
    agent: Json | None = None
    for draft in drafts:
        may_go_on = draft.trace or not draft.is_finished
        if draft.digest in known or (may_go_on and (draft.trace, draft.digest) in beginnings):
            outcome.known += 1
            continue
        known.add(draft.digest)
        task_id = _task_id(draft)
        if agent is None:
            agent = agent_of_new_tasks(folder, target, may_start_afresh=False)
            # A fault in what all the tasks share is the user's to mend, before any is written.
            validate_new_task(
                {"id": task_id} | agent | {"input": "-", "checks": draft.task["checks"]}, folder
            )
        try:
            outcome.written.append(_write(folder / f"{task_id}.yaml", {"id": task_id} | agent | draft.task))
        except FileExistsError:
            outcome.known += 1
        except ValueError as error:
            reject(draft.place, error)
    return outcome


def _compiled(expression: str | None) -> Any:
    try:
        return None if expression is None else jmespath.compile(expression)
    except ValueError:
        raise UsageError(f"--messages: {expression!r} is not JMESPath, such as request.messages") from None


def _digests(conversation: Conversation) -> Iterator[str]:
    """One for the conversation up to each message. Ids and the system prompt make no difference."""
    running = hashlib.sha256()
    for message in conversation.messages:
        if message.role != "system":
            calls = [(call.name, call.arguments) for call in message.calls]
            said = [message.role, message.text, calls, [result.output for result in message.results]]
            running.update(composed(json.dumps(said, sort_keys=True, ensure_ascii=False)).encode())
            yield running.hexdigest()[:_DIGEST_LENGTH]


def _imported_digests(folder: Path) -> set[str]:
    """Read from the ids, since a file may have been edited, renamed or moved to a folder below."""
    digests = set()
    for path in folder.rglob("*"):
        with suppress(OSError):
            if path.name.lower().endswith(SUFFIXES):
                digests.add(path.stem[-_DIGEST_LENGTH:])
                digests.update(found.decode() for found in _IMPORTED_ID.findall(path.read_bytes()))
    return digests


def _task_id(draft: _Draft) -> str:
    first = draft.task.get("input") or draft.task["steps"][0]["input"]
    return f"{slugify(' '.join(first.split(maxsplit=6)[:6]), limit=40) or 'task'}-{draft.digest}"


class _Dumper(getattr(yaml, "CSafeDumper", yaml.SafeDumper)):  # type: ignore[misc]
    """Writes a text of several lines as a block, and never writes an alias."""

    def ignore_aliases(self, data: Any) -> bool:
        return True


def _represent_text(dumper: Any, text: str) -> Any:
    style = None
    if re.search("[\x85\u2028\u2029]", text):
        # Only inside double quotes are the rarer line breaks escaped, and so read back as they were.
        style = '"'
    elif "\n" in text:
        style = "|"
    return dumper.represent_scalar("tag:yaml.org,2002:str", str(text), style)


_Dumper.add_multi_representer(str, _represent_text)
_Dumper.add_representer(str, _represent_text)


def _write(path: Path, task: Json) -> Path:
    """Raises FileExistsError, and ValueError if the file could not be loaded."""
    data = yaml.dump(task, Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=110).encode()
    if len(data) > MAX_TEXT_MEGABYTES * jsonio.MEGABYTE:
        raise ValueError(f"its task would be larger than the limit of {MAX_TEXT_MEGABYTES} MB")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("xb") as file:
            file.write(data)
    except OSError as error:
        if isinstance(error, FileExistsError) and path.exists():
            raise
        with suppress(OSError):
            path.unlink()  # Half a task would be taken for a whole one.
        raise UsageError(f"{path}: cannot be written: {error.strerror}") from None
    return path
