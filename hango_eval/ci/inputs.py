"""The job's inputs: its own, and one for each of the run's settings."""

import dataclasses
from collections.abc import Callable
from pathlib import Path
from typing import Any

from hango_eval._util.options import Given, declared, flag, one_of, option, parse_options, secret
from hango_eval._util.redaction import short_commit
from hango_eval._util.text import digest, safe_name, slugify
from hango_eval.errors import UsageError
from hango_eval.settings import REPORT_TITLE, Settings

DEFAULT_ARTIFACT = "hango-eval-results"


def _true_or_false(text: str) -> bool:
    """As `flag`, but its flag takes a value, so that it can be switched off."""
    return flag(text)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Inputs:
    """The inputs that `hango-eval run` has no flag for."""

    github_token: str | None = option(
        "Reads the baseline and writes the comment.",
        secret,
        "TOKEN",
        variables=("HANGO_EVAL_GITHUB_TOKEN", "GITHUB_TOKEN"),
    )
    baseline_branch: str | None = option(
        "Branch whose runs are the baseline.", lambda text: text.removeprefix("refs/heads/"), "BRANCH"
    )
    baseline_artifact: str = option(
        "Name of the baseline's artifact. Give each gate in a repository its own.",
        str,
        "NAME",
        DEFAULT_ARTIFACT,
    )
    baseline_file: Path | None = option(
        "Results file to compare with, in place of an artifact.", Path, "FILE"
    )
    missing_baseline: str = option(
        "Whether a change with no baseline should 'fail' or 'pass'.",
        one_of("fail", "pass"),
        "fail|pass",
        "fail",
    )
    comment: bool = option(
        "Keep one comment on the pull request up to date.", _true_or_false, "true|false", "true"
    )
    merge: Path | None = option("Folder of shards' results to join and gate.", Path, "DIR")
    working_directory: Path | None = option(
        "Folder to run in, such as one project of a monorepo. Other paths are relative to it.", Path, "DIR"
    )

    @property
    def title(self) -> str:
        """Tells the comments of two gates apart."""
        own = self.baseline_artifact != DEFAULT_ARTIFACT
        return f"{REPORT_TITLE} ({self.baseline_artifact})" if own else REPORT_TITLE


OPTIONS = declared(Settings) | declared(Inputs)


@dataclasses.dataclass(frozen=True)
class Revision:
    """What the job tests, as its host tells it."""

    commit: str
    subject: str
    """Such as `pr-12` or `main`."""
    recording: bool
    """This run makes the baseline, so a drop is reported and does not fail the job."""
    scheduled: bool
    """It runs live, since a replay cannot show that a provider has changed."""
    run_url: str
    job: str
    """The job's id in its workflow."""
    is_rerun: bool


def typed(given: Given, name: str) -> str:
    """An option's text, which is known even when the options are bad."""
    as_text = OPTIONS[name]._replace(parse=str)
    return str(parse_options({name: as_text}, given, str).get(name, ""))


def read_inputs(given: Given, spell: Callable[[str], str]) -> tuple[Inputs, list[str]]:
    """The valid inputs, and what is wrong with the others: a run with a bad input must still report."""
    values: dict[str, Any] = {}
    faults = []
    for name, declaration in declared(Inputs).items():
        try:
            values |= parse_options({name: declaration}, given, spell)
        except UsageError as error:
            faults.append(str(error))
    return Inputs(**values), faults


def read_settings(given: Given, spell: Callable[[str], str], inputs: Inputs, change: Revision) -> Settings:
    gate = "" if inputs.baseline_artifact == DEFAULT_ARTIFACT else digest(inputs.baseline_artifact, 6)
    commit = "" if change.subject.endswith(short_commit(change.commit)) else short_commit(change.commit)
    # The baseline branch keeps the agents' plain slugs.
    owner = "" if change.recording else slugify(safe_name(change.subject), 40)
    defaults = {"label": _joined(change.subject, commit, gate), "namespace": _joined(owner, gate)}
    defaults["record"] = str(change.recording)

    texts = {**given, **{name: typed(given, name) or default for name, default in defaults.items()}}
    if inputs.baseline_file:
        if given.get("baseline"):
            raise UsageError("the inputs baseline and baseline-file mean the same: give only one")
        texts["baseline"] = str(inputs.baseline_file)
    settings = Settings.from_text(texts, spell)
    if settings.record and not change.recording:
        raise UsageError("record: only a run on the baseline branch can record, and it does so by itself")
    if inputs.merge and settings.shard:
        raise UsageError("the inputs merge and shard belong to different jobs: give only one")
    if change.scheduled and settings.replay and not typed(given, "live"):
        return dataclasses.replace(settings, live=True)
    return settings


def _joined(*parts: str) -> str:
    return "-".join(part for part in parts if part)
