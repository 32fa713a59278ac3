"""What the local logs hold: past runs, and one run's tasks."""

from collections.abc import Iterable

from hango_eval.report.conversation import STATUS_STYLES
from hango_eval.report.screen import Screen, Text
from hango_eval.runner.logs import IndexEntry, LoggedAttempt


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
