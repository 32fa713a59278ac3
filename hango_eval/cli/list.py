"""`hango-eval list`."""

import click

from hango_eval._util.log import log
from hango_eval._util.redaction import redact
from hango_eval._util.text import counted, printable, shorten
from hango_eval.cli import flags


@click.command()
@click.argument("selectors", metavar="[SELECTOR]...", nargs=-1)
@flags.with_settings("tasks", "only")
def command(selectors: tuple[str, ...], **given: str | None) -> None:
    """Validate the tasks and list them. Needs no server."""
    from hango_eval.suite.loading import import_functions, load_tasks
    from hango_eval.suite.selection import select

    settings = flags.settings_from(given, selectors)
    tasks = select(load_tasks(settings.tasks), settings.select, settings.only)
    import_functions(tasks)
    rows = [
        (
            task.id,
            counted(len(task.checks), "check"),
            " ".join(filter(None, [task.folder and f"{task.folder}/", *(f"#{tag}" for tag in task.tags)])),
            shorten(redact(task.description or ""), 100),
        )
        for task in tasks
    ]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = ("  ".join(c.ljust(w) for c, w in zip(row, widths, strict=True) if w).rstrip() for row in rows)
    click.echo(printable("\n".join(lines)))
    log.info("%s, all valid.", counted(len(tasks), "task"))
