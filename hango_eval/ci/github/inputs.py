"""The action's inputs: its own, and one for each of the run's settings."""

import dataclasses
import os
from pathlib import Path
from typing import Any

from hango_eval._util.options import declared, flag, option, parse_options, secret, variable
from hango_eval._util.text import digest, safe_name, slugify
from hango_eval.ci.github.event import Mode
from hango_eval.errors import UsageError, did_you_mean
from hango_eval.settings import Settings

DEFAULT_ARTIFACT = "hango-eval-results"


def _fail_or_pass(text: str) -> str:
    if text.lower() not in ("fail", "pass"):
        raise ValueError(f"{text!r} is neither fail nor pass.{did_you_mean(text, ('fail', 'pass'))}")
    return text.lower()


@dataclasses.dataclass(frozen=True, kw_only=True)
class Inputs:
    """The inputs that `hango-eval run` has no flag for."""

    github_token: str | None = option("Reads the baseline and writes the comment.", secret)
    baseline_branch: str | None = option(
        "Branch whose runs are the baseline.", lambda text: text.removeprefix("refs/heads/")
    )
    baseline_artifact: str = option(
        "Name of the baseline's artifact. It also keeps two gates' comments and agents apart.",
        str,
        default=DEFAULT_ARTIFACT,
    )
    baseline_file: Path | None = option("Results file to compare with, in place of an artifact.", Path)
    missing_baseline: str = option(
        "Whether a change with no baseline should 'fail' or 'pass'.", _fail_or_pass, default="fail"
    )
    comment: bool = option("Keep one comment on the pull request up to date.", flag, default="true")
    merge: Path | None = option("Folder of shards' results to join and gate.", Path)

    @property
    def title(self) -> str:
        """Tells the comments of two gates apart."""
        own = self.baseline_artifact != DEFAULT_ARTIFACT
        return f"Agent evals ({self.baseline_artifact})" if own else "Agent evals"

    def __repr__(self) -> str:
        # The generated one would show the token.
        return f"Inputs(baseline_artifact={self.baseline_artifact!r}, ...)"


def input_name(name: str) -> str:
    return name.replace("_", "-")


def _given(name: str) -> str:
    return os.environ.get(f"INPUT_{input_name(name).upper()}", "").strip()


def _given_or_set(name: str) -> str:
    return _given(name) or os.environ.get(variable(name), "").strip()


def _spell(name: str) -> str:
    return f"the input {input_name(name)}"


def read_inputs() -> tuple[Inputs, list[str]]:
    """The valid inputs, and what is wrong with the others: a run with a bad input must still report."""
    values: dict[str, Any] = {}
    faults = []
    for name, declaration in declared(Inputs).items():
        try:
            values |= parse_options({name: declaration}, {name: _given(name)}, _spell)
        except UsageError as error:
            faults.append(str(error))
    return Inputs(**values), faults


def read_settings(inputs: Inputs, mode: Mode, commit: str) -> Settings:
    gate = "" if inputs.baseline_artifact == DEFAULT_ARTIFACT else digest(inputs.baseline_artifact, 6)
    sha = "" if mode.subject.endswith(commit[:7]) else commit[:7]
    # The baseline branch keeps the agents' plain slugs.
    owner = "" if mode.recording else slugify(safe_name(mode.subject), 40)
    defaults = {"label": _joined(mode.subject, sha, gate), "namespace": _joined(owner, gate)}

    given = {name: _given(name) for name in declared(Settings)}
    for name, default in defaults.items():
        given[name] = _given_or_set(name) or default
    if inputs.baseline_file:
        if given["baseline"]:
            raise UsageError("the inputs baseline and baseline-file mean the same: give only one")
        given["baseline"] = str(inputs.baseline_file)
    settings = Settings.from_text(given, _spell)
    if inputs.merge and settings.shard:
        raise UsageError("the inputs merge and shard belong to different jobs: give only one")
    return settings


def _joined(*parts: str) -> str:
    return "-".join(part for part in parts if part)


def is_shard() -> bool:
    """Known even when the settings are bad. A shard leaves the comment to the job that merges."""
    return bool(_given_or_set("shard")) and not _given("merge")
