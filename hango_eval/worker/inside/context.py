"""What a task's own code is given: `hango_eval.Case` and `hango_eval.CheckContext`."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from hango_eval.errors import AttemptError
from hango_eval.records.transcript import ToolCall, Transcript, Usage


@dataclass
class Case:
    """One attempt at a task. Its `setup` and each step of its target get the same object."""

    task: SimpleNamespace
    """The task's keys, as attributes."""
    id: str
    nonce: str
    seed: Any = None
    """What the task's `setup` returned."""
    folder: Path | None = None
    """A fresh temporary folder, for a Python or command target."""

    @property
    def metadata(self) -> Any:
        return self.task.metadata


class CapturedFiles(Mapping[str, str]):
    """Path to content. It tells a file that does not exist from one that nobody looked for."""

    def __init__(self, transcript: Transcript) -> None:
        self._transcript = transcript

    def __getitem__(self, path: str) -> str:
        if path not in self._transcript.files and not self._transcript.listed_files:
            raise AttemptError(f"{path} was not captured when the agent ran")
        if (content := self._transcript.files.get(path)) is None:
            raise KeyError(path)
        return content

    def __iter__(self) -> Iterator[str]:
        if not self._transcript.listed_files:
            raise AttemptError("the agent's files were not captured when it ran")
        return (path for path, content in self._transcript.files.items() if content is not None)

    def __len__(self) -> int:
        return sum(1 for _ in self)


@dataclass
class CheckContext:
    """One attempt, as a Python check sees it. Reading what was not observed makes the attempt an error."""

    task: SimpleNamespace
    """The task's keys, as attributes."""
    nonce: str
    seed: Any
    """What the task's `setup` returned."""
    transcript: Transcript
    final_text: str
    inputs: list[str]
    """What was sent, step by step."""
    _tool_calls: list[ToolCall] | AttemptError

    @property
    def tool_calls(self) -> list[ToolCall]:
        if isinstance(self._tool_calls, AttemptError):
            raise self._tool_calls
        return self._tool_calls

    @property
    def files(self) -> Mapping[str, str]:
        return CapturedFiles(self.transcript)

    @property
    def usage(self) -> Usage:
        return self.transcript.usage

    @property
    def metadata(self) -> Any:
        return self.task.metadata
