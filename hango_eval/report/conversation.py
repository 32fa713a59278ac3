"""What the local logs hold: past runs, and one run's tasks.

One logged attempt, for a person who is debugging it.
"""

from collections.abc import Iterable, Iterator

from hango_eval._util.redaction import redact
from hango_eval._util.text import counted
from hango_eval.records.logs import IndexEntry, LoggedAttempt
from hango_eval.records.results import Attempt
from hango_eval.records.transcript import ToolCall, Transcript
from hango_eval.report.figures import attempt_facts, check_sign
from hango_eval.report.prose import brief
from hango_eval.report.terminal import Screen, Text

STATUS_STYLES = {"passed": "green", "failed": "red", "error": "yellow"}

_SHORT_LENGTH = 1200


class Conversation:
    """Unless `full`, tool arguments, tool output and files are cut short. Messages never are."""

    def __init__(self, screen: Screen, full: bool) -> None:
        self._screen, self._full = screen, full

    def _quoted(self, text: str, indent: int, *, bulky: bool = False) -> Iterator[str]:
        """Behind a bar, so that no text can pass for a message or a check of its own."""
        text = redact(text).strip("\n")
        cut = len(text) - _SHORT_LENGTH if bulky and not self._full else 0
        bar = " " * indent + self._screen.text("│", "dim")
        for line in self._screen.text(text[:_SHORT_LENGTH] if cut > 0 else text).splitlines():
            yield f"{bar} {line}".rstrip()
        if cut > 0:
            yield f"{bar} " + self._screen.text(f"… {counted(cut, 'more character')}; see --full", "dim")

    def _call(self, call: ToolCall) -> Iterator[str]:
        paint = self._screen.text
        yield f"  calls {paint(brief(call.name, 120), 'cyan')}"
        if call.arguments:
            yield from self._quoted(call.readable_arguments, 4, bulky=True)
        if call.outcome == "error":
            yield "  " + paint("gets an error", "red")
        else:
            yield "  gets no reply" if call.output is None else "  gets" if call.output else "  gets nothing"
        yield from self._quoted(call.output or "", 4, bulky=True)

    def _transcript(self, transcript: Transcript) -> Iterator[str]:
        paint = self._screen.text
        for index, message in enumerate(transcript.messages):
            if message.new_session and index:
                yield paint("── new session ──", "dim")
            yield paint(message.role, "bold")
            yield from self._quoted(message.content, 2)
            for call in message.tool_calls:
                yield from self._call(call)
        if not transcript.messages:
            yield paint("No messages were read.", "dim")
        if transcript.failure:
            yield paint("the agent failed", "bold red")
            yield from self._quoted(transcript.failure, 2, bulky=True)
        for path, content in transcript.files.items():
            state = " does not exist" if content is None else "" if content else " is empty"
            yield f"{paint('file', 'bold')} {paint(brief(path, 300), 'cyan')}{state}"
            yield from self._quoted(content or "", 2, bulky=True)

    def _checks(self, attempt: Attempt) -> Iterator[str]:
        if attempt.checks:
            yield self._screen.text("checks", "bold")
        for check in attempt.checks:
            style = "dim" if check.score is None else "red" if check.failed else "green"
            title = "  " + self._screen.text(
                f"{check_sign(check)} {brief(check.name or check.kind, 120)}", style
            )
            reason = (check.reason or "").strip()
            if "\n" in reason:
                yield from (title, *self._quoted(reason, 4))
            else:
                yield f"{title}: {self._screen.text(reason)}" if reason else title

    def lines(self, logged: LoggedAttempt, number: int) -> Iterator[str]:
        attempt, paint = logged.attempt, self._screen.text
        status = paint(attempt.status, f"bold {STATUS_STYLES[attempt.status]}")
        title = paint(f"{brief(logged.task, 120)}, attempt {number}:", "bold")
        yield f"{title} {status}{attempt_facts(attempt)}"
        yield from self._quoted(attempt.reason or "", 2)
        ids = (("run", attempt.run_id), ("trace", attempt.trace_id))
        if known := [f"{kind} {brief(value, 200)}" for kind, value in ids if value]:
            yield paint(" · ".join(known), "dim")
        yield ""
        yield from self._transcript(logged.transcript)
        yield from self._checks(attempt)
        yield ""


def _titles(*titles: str) -> list[Text]:
    return [Text(title, "dim") for title in titles]


def list_runs(entries: Iterable[IndexEntry], screen: Screen) -> list[str]:
    rows = [
        [
            Text.of((entry.created_at or "")[:19].replace("T", " ")),
            Text.of(entry.label),
            Text.of((entry.git_commit or "")[:7]),
            Text.of(entry.verdict),
            Text(f"{entry.passed:,}/{entry.attempts:,}"),
            Text.of(entry.log_file, limit=1000),
        ]
        for entry in entries
    ]
    return screen.table([_titles("Started (UTC)", "Label", "Commit", "Verdict", "Passed", "Log"), *rows])


def list_tasks(attempts: Iterable[LoggedAttempt], screen: Screen) -> list[str]:
    """With the numbers of the attempts that did not pass, as `--attempt` takes them."""
    statuses: dict[str, list[str]] = {}
    for logged in attempts:
        statuses.setdefault(logged.task, []).append(logged.attempt.status)

    def numbers(task: str, wanted: str) -> Text:
        found = (f"#{number}" for number, status in enumerate(statuses[task], 1) if status == wanted)
        return Text.of(" ".join(found), limit=40)._replace(style=STATUS_STYLES[wanted])

    rows = [
        [
            Text.of(task),
            Text(f"{seen.count('passed'):,}/{len(seen):,}"),
            numbers(task, "failed"),
            numbers(task, "error"),
        ]
        for task, seen in sorted(statuses.items())
    ]
    return screen.table([_titles("Task", "Passed", "Failed", "Errors"), *rows])
