"""`accept`: say that a change lowers or removes tasks on purpose."""

import click

from hango_eval._util.log import log
from hango_eval._util.options import names, plain
from hango_eval._util.text import counted, printable
from hango_eval.cli import flags
from hango_eval.errors import UsageError, did_you_mean


@click.command()
@click.argument("task_ids", metavar="[TASK]...", nargs=-1)
@click.option("--reason", metavar="TEXT", required=True, help="Why. It is shown in the report.")
@click.option(
    "--all", "everything", is_flag=True, help="Every task, and a drift or collapse as the new level."
)
@flags.with_settings("tasks")
def accept_command(task_ids: tuple[str, ...], reason: str, everything: bool, **given: str | None) -> None:
    """Accept a drop in these tasks, or their removal.

    Commit the file that it writes. It serves that change and the baseline branch's next recording.
    """
    from hango_eval.suite.acceptances import write_acceptance
    from hango_eval.suite.loading import load_tasks

    folder = flags.settings_from(given).tasks
    named = [task_id for text in task_ids if text.strip(", \n") for task_id in names(text)]
    if not named and not everything:
        raise UsageError("name the tasks to accept, or give --all")
    if not reason.strip():
        raise UsageError("--reason: say why the drop is on purpose")
    suite: dict[str, set[str]] = {}
    for task in load_tasks(folder, may_be_empty=True):
        for name in (task.id, task.family):
            suite.setdefault(name, set()).add(task.id)
    for name in named:
        if name not in suite:
            log.warning(
                "%r is not in %s, so this accepts its removal.%s", name, folder, did_you_mean(name, suite)
            )
    accepted = {key for name in (*named, *(suite if everything else ())) for key in suite.get(name, [name])}
    # A sheet's own id stays, for the rows that the change has taken out of it.
    path = write_acceptance(
        folder, sorted(accepted.union(named)), plain(reason).strip(), everything=everything
    )
    click.echo(printable(str(path)))
    log.info("Accepted %s. Commit this file with the change.", counted(len(accepted), "task"))
