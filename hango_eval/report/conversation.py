"""What `show` prints: past runs, one run's tasks, and whole conversations."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from hango_eval._util.redaction import brief, inert, short_commit
from hango_eval._util.text import counted
from hango_eval.records.logs import IndexEntry
from hango_eval.records.results import Attempt
from hango_eval.records.transcript import ToolCall, Transcript
from hango_eval.report.figures import attempt_facts, check_sign
from hango_eval.report.prose import Span, Style, code, joined
from hango_eval.report.screen import Block, Item, Table

_STATUS_STYLES: dict[str, Style] = {"passed": "good", "failed": "bad", "error": "unsure"}
_SHORT_LENGTH = 1200


class ShownAttempt(NamedTuple):
    """An attempt, with its task's id and its conversation."""

    task: str
    attempt: Attempt
    transcript: Transcript | None
    """None for an attempt that is known only from a results file."""


def _quoted(text: str, indent: int, *, whole: bool = True) -> Iterator[Block]:
    """Behind a bar, so that no text can pass for a message or a check of its own."""
    text = inert(text).strip("\n")
    bar = " " * indent + "│ "
    shown = text if whole else text[:_SHORT_LENGTH]
    for line in shown.splitlines():
        yield Item(bar, [line])
    if not whole and (cut := len(text) - _SHORT_LENGTH) > 0:
        yield Item(bar, [Span(f"… {counted(cut, 'more character')}; see --full", "quiet")])


def _call(call: ToolCall, full: bool) -> Iterator[Block]:
    yield ["  calls ", code(call.name), Span(" [stubbed]" if call.stubbed else "", "quiet")]
    if call.arguments:
        yield from _quoted(call.readable_arguments, 4, whole=full)
    if call.outcome == "error":
        yield [Span("  gets an error", "bad")]
    elif call.output is None:
        yield ["  gets no reply"]
    else:
        yield ["  gets" if call.output else "  gets nothing"]
    yield from _quoted(call.output or "", 4, whole=full)


def _messages(transcript: Transcript, full: bool) -> Iterator[Block]:
    """Unless `full`, tool arguments and tool output are cut short. Messages never are."""
    for index, message in enumerate(transcript.messages):
        if message.new_session and index:
            yield [Span("── new session ──", "quiet")]
        yield [Span("subagent" if message.subagent else message.role, "strong")]
        yield from _quoted(message.content, 2)
        for call in message.tool_calls:
            yield from _call(call, full)
    if not transcript.messages:
        yield [Span("No messages were read.", "quiet")]
    if transcript.failure:
        yield [Span("the agent failed", "bad")]
        yield from _quoted(transcript.failure, 2, whole=full)


def _files(transcript: Transcript, full: bool) -> Iterator[Block]:
    for path, content in transcript.files.items():
        state = {None: " does not exist", "": " is empty"}.get(content, "")
        yield [Span("file ", "strong"), Span(brief(path, 300), "code"), state]
        yield from _quoted(content or "", 2, whole=full)


def _what_the_results_hold(attempt: Attempt) -> Iterator[Block]:
    if attempt.tools is not None:
        yield [
            Span("tools ", "strong"),
            *(joined(([code(tool)] for tool in attempt.tools), " → ") or ["none"]),
        ]
    if attempt.failed_step_text is not None:
        yield [Span(f"answer at step {attempt.failed_step}", "strong")]
        yield from _quoted(attempt.failed_step_text, 2)
    if attempt.final_text is not None:
        yield [Span("last answer" if attempt.failed_step else "answer", "strong")]
        yield from _quoted(attempt.final_text, 2)
    if attempt.exception:
        yield [Span("the agent failed", "bad")]
        yield from _quoted(attempt.exception, 2)


def _checks(attempt: Attempt) -> Iterator[Block]:
    if attempt.checks:
        yield [Span("checks", "strong")]
    for check in attempt.checks:
        style: Style = "bad" if check.failed else "good"
        if check.score is None or not check.gate:
            style = "quiet"
        title = Span(f"{check_sign(check)} {brief(check.title, 120)}", style)
        reason = (check.reason or "").strip()
        if "\n" in reason:
            yield from (Item("  ", [title]), *_quoted(reason, 4))
        else:
            yield Item("  ", [title, reason and f": {reason}"])


def attempt_blocks(shown: ShownAttempt, number: int, full: bool) -> Iterator[Block]:
    attempt = shown.attempt
    origin = "" if attempt.origin == "live" else f", {attempt.origin}"
    title = Span(f"{brief(shown.task, 120)}, attempt {number}{origin}: ", "strong")
    yield [title, Span(attempt.status, _STATUS_STYLES[attempt.status]), attempt_facts(attempt)]
    yield from _quoted(attempt.reason or "", 2)
    ids = (("run", attempt.run_id), ("trace", attempt.trace_id))
    known = [f"{kind} {brief(value, 200)}" for kind, value in ids if value]
    if known:
        yield [Span(" · ".join(known), "quiet")]
    yield []
    if shown.transcript:
        yield from _messages(shown.transcript, full)
        yield from _files(shown.transcript, full)
    else:
        yield from _what_the_results_hold(attempt)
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


def list_tasks(attempts: Iterable[ShownAttempt]) -> Table:
    """List the tasks, each with the numbers of its attempts that did not pass, for `--attempt`."""
    statuses: dict[str, list[str]] = {}
    for shown in attempts:
        statuses.setdefault(shown.task, []).append(shown.attempt.status)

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
