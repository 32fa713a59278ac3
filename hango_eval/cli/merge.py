"""`hango-eval merge`."""

from pathlib import Path

import click

from hango_eval._util.text import printable
from hango_eval.cli import flags
from hango_eval.errors import NoVerdictError, UsageError


@click.command()
@click.argument("files", metavar="FILE...", nargs=-1, required=True, type=click.Path(path_type=Path))
@flags.with_settings("label", "results_dir")
def command(files: tuple[Path, ...], **given: str | None) -> None:
    """Join the results files of a run's shards into one."""
    from hango_eval.records.results import merge
    from hango_eval.records.store import read_results, results_path, write_results

    settings = flags.settings_from(given)
    if results_path(settings.results_dir, settings.label).resolve() in [file.resolve() for file in files]:
        raise UsageError("the merged file would overwrite one of its parts; give it another --label")
    merged = merge([read_results(file) for file in files], settings.label)
    click.echo(printable(str(write_results(merged, settings.results_dir))))
    if not merged.complete:
        raise NoVerdictError(f"the merged results are incomplete: {merged.stop_reason}")
