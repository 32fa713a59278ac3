"""`fetch`: the command that brings a run from CI to a laptop."""

import os

import click

from hango_eval._util.log import log
from hango_eval._util.options import declared, load_dotenv, parse_options
from hango_eval._util.redaction import short_commit
from hango_eval._util.text import printable
from hango_eval.ci.inputs import DEFAULT_ARTIFACT, Inputs
from hango_eval.cli import flags
from hango_eval.errors import UsageError
from hango_eval.settings import Settings, warn_of_unknown_variables

_OPTIONS = {
    "baseline_branch": declared(Inputs)["baseline_branch"],
    "baseline_artifact": declared(Inputs)["baseline_artifact"],
    "results_dir": declared(Settings)["results_dir"],
}


@click.command()
@click.option(
    "--pr", type=click.IntRange(1), metavar="N", help="Get this pull request's last run instead, as pr-N."
)
@flags.with_options(_OPTIONS)
def fetch_command(pr: int | None, **given: str | None) -> None:
    """Download the default branch's baseline from GitHub, and print its path.

    It takes the run at this checkout's merge base, or the nearest before it. The repository is
    GITHUB_REPOSITORY, or else git's origin. The token is GITHUB_TOKEN, GH_TOKEN or that of `gh auth token`.
    """
    from hango_eval.ci.github import checkout, fetch
    from hango_eval.records.store import results_path

    shell_environment = dict(os.environ)
    load_dotenv()
    warn_of_unknown_variables()
    values = parse_options(_OPTIONS, given, flags.spell)
    name = values.get("baseline_artifact", DEFAULT_ARTIFACT)
    api = checkout.open_repository(shell_environment)
    with fetch.explaining_failures(api):
        if pr:
            label = f"pr-{pr}"
            found = fetch.find_pull_request_run(api, name, pr)
        else:
            label = values.get("baseline_branch") or fetch.default_branch(api)
            found = fetch.find_baseline(api, name, label)

    path = results_path(values.get("results_dir", Settings.results_dir), label)
    try:
        fetch.save(found, path)
    except OSError as error:
        raise UsageError(f"{path}: the results cannot be written here: {error.strerror}") from None
    extra = ", with its recording" if found.recording else ""
    log.info("Fetched the run of %s at %s%s.", label, short_commit(found.artifact.commit), extra)
    click.echo(printable(str(path)))
