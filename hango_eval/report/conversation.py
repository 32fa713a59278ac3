"""What `show` prints from the local logs: past runs, one run's tasks, and whole conversations."""

from collections.abc import Callable, Iterable, Iterator

from hango_eval._util.redaction import brief, inert, short_commit
from hango_eval._util.text import counted
from hango_eval.records.logs import IndexEntry, LoggedAttempt
from hango_eval.records.results import Attempt
from hango_eval.records.transcript import ToolCall, Transcript
from hango_eval.report.figures import attempt_facts, check_sign
from hango_eval.report.prose import Span, Style, code
from hango_eval.report.screen import Block, Item, Table

_STATUS_STYLES: dict[str, Style] = {"passed": "good", "failed": "bad", "error": "unsure"}
_SHORT_LENGTH = 1200

Filter = Callable[[str], str]


def _quoted(text: str, indent: int, *, whole: bool = True) -> Iterator[Block]:
    """Behind a bar, so that no text can pass for a message or a check of its own."""
    text, bar = inert(text).strip("\n"), " " * indent + "│ "
    yield from (Item(bar, [line]) for line in (text if whole else text[:_SHORT_LENGTH]).splitlines())
    if not whole and (cut := len(text) - _SHORT_LENGTH) > 0:
        yield Item(bar, [Span(f"… {counted(cut, 'more character')}; see --full", "quiet")])


def _call(call: ToolCall, full: bool, clean: Filter) -> Iterator[Block]:
    yield ["  calls ", code(call.name)]
    if call.arguments:
        yield from _quoted(clean(call.readable_arguments), 4, whole=full)
    if call.outcome == "error":
        yield [Span("  gets an error", "bad")]
    else:
        yield ["  gets no reply" if call.output is None else "  gets" if call.output else "  gets nothing"]
    yield from _quoted(clean(call.output or ""), 4, whole=full)


def transcript_blocks(transcript: Transcript, full: bool, clean: Filter = str) -> Iterator[Block]:
    """Unless `full`, tool arguments and tool output are cut short. Messages never are."""
    for index, message in enumerate(transcript.messages):
        if message.new_session and index:
            yield [Span("── new session ──", "quiet")]
        yield [Span("subagent" if message.subagent else message.role, "strong")]
        yield from _quoted(clean(message.content), 2)
        for call in message.tool_calls:
            yield from _call(call, full, clean)
    if not transcript.messages:
        yield [Span("No messages were read.", "quiet")]
    if transcript.failure:
        yield [Span("the agent failed", "bad")]
        yield from _quoted(clean(transcript.failure), 2, whole=full)


def _files(transcript: Transcript, full: bool) -> Iterator[Block]:
    for path, content in transcript.files.items():
        state = " does not exist" if content is None else "" if content else " is empty"
        yield [Span("file ", "strong"), Span(brief(path, 300), "code"), state]
        yield from _quoted(content or "", 2, whole=full)


def _checks(attempt: Attempt) -> Iterator[Block]:
    if attempt.checks:
        yield [Span("checks", "strong")]
    for check in attempt.checks:
        style: Style = "quiet" if check.score is None or not check.gate else "bad" if check.failed else "good"
        title = Span(f"{check_sign(check)} {brief(check.title, 120)}", style)
        reason = (check.reason or "").strip()
        if "\n" in reason:
            yield from (Item("  ", [title]), *_quoted(reason, 4))
        else:
            yield Item("  ", [title, reason and f": {reason}"])


def attempt_blocks(logged: LoggedAttempt, number: int, full: bool) -> Iterator[Block]:
    attempt = logged.attempt
    origin = "" if attempt.origin == "live" else f", {attempt.origin}"
    title = Span(f"{brief(logged.task, 120)}, attempt {number}{origin}: ", "strong")
    yield [title, Span(attempt.status, _STATUS_STYLES[attempt.status]), attempt_facts(attempt)]
    yield from _quoted(attempt.reason or "", 2)
    ids = (("run", attempt.run_id), ("trace", attempt.trace_id))
    if known := [f"{kind} {brief(value, 200)}" for kind, value in ids if value]:
        yield [Span(" · ".join(known), "quiet")]
    yield []
    yield from transcript_blocks(logged.transcript, full)
    yield from _files(logged.transcript, full)
    yield from _checks(attempt)
    yield []


def list_runs(entries: Iterable[IndexEntry]) -> Table:
    rows = [
        [
            (entry.created_at or "")[:19].replace("T", " "),
            brief(entry.label, 120),
            short_commit(entry.git_commit),
            entry.verdict,
            f"{entry.passed:,}/{entry.attempts:,}",
            entry.log_file,
        ]
        for entry in entries
    ]
    return Table(["Started (UTC)", "Label", "Commit", "Verdict", "Passed", "Log"], rows)


def list_tasks(attempts: Iterable[LoggedAttempt]) -> Table:
    """With the numbers of the attempts that did not pass, as `--attempt` takes them."""
    statuses: dict[str, list[str]] = {}
    for logged in attempts:
        statuses.setdefault(logged.task, []).append(logged.attempt.status)

    def numbers(seen: list[str], wanted: str) -> Span:
        found = (f"#{number}" for number, status in enumerate(seen, 1) if status == wanted)
        return Span(brief(" ".join(found), 40), _STATUS_STYLES[wanted])

    rows: list[list[str | Span]] = [
        [
            brief(task, 120),
            f"{seen.count('passed'):,}/{len(seen):,}",
            numbers(seen, "failed"),
            numbers(seen, "error"),
        ]
        for task, seen in sorted(statuses.items())
    ]
    return Table(["Task", "Passed", "Failed", "Errors"], rows)
