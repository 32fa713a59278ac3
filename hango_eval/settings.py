"""Every setting, declared once. Flags, variables, action inputs and the API's keywords come from here."""

import base64
import dataclasses
import os
from difflib import get_close_matches
from fractions import Fraction
from functools import cached_property
from pathlib import Path
from typing import ClassVar

from hango_eval._util import redaction
from hango_eval._util.log import log
from hango_eval._util.options import (
    Options,
    address,
    any_text,
    confidence_level,
    declared,
    duration,
    flag,
    header,
    link_template,
    names,
    number,
    one_of,
    option,
    pattern,
    price,
    secret,
    shard,
    some_of,
    url,
    url_with_query,
    variable,
    version,
    whole_number,
)
from hango_eval.errors import UsageError


@dataclasses.dataclass(frozen=True, kw_only=True)
class ModelSettings(Options):
    """An endpoint where the gate itself calls a model."""

    base_url: str | None = option("Address of its API.", url_with_query)
    api_key: str | None = option("Key for that API.", secret)
    api: str | None = option(
        "The API's wire format, unless the address ends in its route.",
        one_of("openai", "responses", "anthropic"),
    )
    headers: tuple[tuple[str, str], ...] = option("More headers, as `Name: value`.", header, repeatable=True)


REPORT_TITLE = "Agent evals"
REPORT_FORMATS = ("text", "markdown", "json", "html", "junit")
REPORT_SUFFIXES = {".md": "markdown", ".html": "html", ".xml": "junit", ".json": "json"}


def _report_file(text: str) -> Path:
    if Path(text).suffix.lower() not in REPORT_SUFFIXES:
        raise ValueError(f"{text!r} does not end in one of {', '.join(REPORT_SUFFIXES)}")
    return Path(text)


@dataclasses.dataclass(frozen=True, kw_only=True)
class JudgeSettings(ModelSettings):
    """The endpoint and models of the judge and the simulated user."""

    prefix = "HANGO_EVAL_JUDGE_"

    model: str | None = option("The one model that judges every task.", any_text)
    user_model: str | None = option(
        "The simulated user, if it is not the judge's model.", any_text, variables=("HANGO_EVAL_USER_MODEL",)
    )


@dataclasses.dataclass(frozen=True, kw_only=True)
class ChatSettings(ModelSettings):
    prefix = "HANGO_EVAL_CHAT_"


@dataclasses.dataclass(frozen=True, kw_only=True)
class ExportSettings(Options):
    """A service that results are sent to. Its address and keys have the variables that its own SDK reads."""

    title: ClassVar[str]
    keys: ClassVar[tuple[str, ...]]

    # Langfuse's rate limits ask for pauses of up to a minute.
    time_limit: float = option(
        "Limit on the whole export.", duration, default="90s", variables=("HANGO_EVAL_PUSH_TIMEOUT",)
    )


@dataclasses.dataclass(frozen=True, kw_only=True)
class LangfuseSettings(ExportSettings):
    """The Langfuse project that results are sent to."""

    prefix = "HANGO_EVAL_LANGFUSE_"
    title = "Langfuse"
    keys = ("public_key", "secret_key")

    public_key: str | None = option("The project's public key.", secret, variables=("LANGFUSE_PUBLIC_KEY",))
    secret_key: str | None = option("The project's secret key.", secret, variables=("LANGFUSE_SECRET_KEY",))
    url: str = option(
        "The server.",
        url,
        default="https://cloud.langfuse.com",
        variables=("LANGFUSE_BASE_URL", "LANGFUSE_HOST"),
    )
    dataset: str = option("Name of the dataset.", any_text, default="hango-eval")
    version: tuple[int, int] | None = option("Used in place of what the server reports.", version)

    @property
    def authorization(self) -> str:
        token = base64.b64encode(f"{self.public_key}:{self.secret_key}".encode()).decode()
        redaction.register(token)
        return f"Basic {token}"


@dataclasses.dataclass(frozen=True, kw_only=True)
class BraintrustSettings(ExportSettings):
    """The Braintrust project that results are sent to."""

    prefix = "HANGO_EVAL_BRAINTRUST_"
    title = "Braintrust"
    keys = ("api_key",)

    api_key: str | None = option("The key.", secret, variables=("BRAINTRUST_API_KEY",))
    api_url: str | None = option("Used in place of what login gives.", url, variables=("BRAINTRUST_API_URL",))
    app_url: str = option(
        "Where to log in.", url, default="https://www.braintrust.dev", variables=("BRAINTRUST_APP_URL",)
    )
    project: str = option("Name of the project.", any_text, default="hango-eval")
    organization: str | None = option("For a key of several.", any_text, variables=("BRAINTRUST_ORG_NAME",))

    @property
    def url(self) -> str:
        """The first address that is asked."""
        return self.api_url or self.app_url

    @property
    def authorization(self) -> str:
        return f"Bearer {self.api_key}"


def interpreter(text: str) -> str:
    """A program, or the folder of a virtual environment."""
    path = Path(text).expanduser()
    inside = (path / name for name in ("bin/python", "Scripts/python.exe"))
    return str(next(filter(Path.is_file, inside), path if text.startswith("~") else text))


@dataclasses.dataclass(frozen=True, kw_only=True)
class Rules(Options):
    """When the gate fails."""

    max_regression: Fraction = option(
        "Percentage points by which the overall pass rate may fall.",
        number("0", "100", "%"),
        "POINTS",
        "0",
    )
    fail_on_task_regression: bool = option("Also fail when any one task goes from passing to failing.", flag)
    fail_under: Fraction | None = option(
        "Fail when the mean score is below this, with or without a baseline.",
        number("0", "1"),
        "FRACTION",
    )
    max_cost_increase: Fraction | None = option(
        "Fail when the suite costs this many percent more than in the baseline.",
        number("0", "1000000", "%"),
        "PERCENT",
    )
    fail_on_drift: bool = option(
        "With --record, fail if the branch's pass rate is significantly below what it used to be.", flag
    )
    confidence: Fraction | None = option(
        "Fail only on a drop that is statistically significant at this level; 'off' fails on any.",
        confidence_level,
        "LEVEL",
    )


@dataclasses.dataclass(frozen=True, kw_only=True)
class Settings(Rules):
    """What to run, where, and how to judge it."""

    base_url: str | None = option("Address of the agent server.", url, "URL")
    api_key: str | None = option("Key for the agent server.", secret, "KEY")
    api_profile: str | None = option(
        "A file that describes a server whose API differs from hango's, or 'langgraph'.", str, "FILE"
    )
    python: str | None = option(
        "Interpreter or virtual environment for your Python code, if not the gate's own.", interpreter, "PATH"
    )
    tasks: Path = option("Folder of task files.", Path, "DIR", "evals/tasks")
    select: tuple[str, ...] = option(
        "Run tasks whose folder or id holds one of these words, or that have it as a tag.",
        names,
        "WORD,…",
    )
    only: tuple[str, ...] = option("Run exactly these task ids.", names, "ID,…")
    label: str = option("Name of this run and of its results file.", any_text, "NAME", "local")
    confidence: Fraction | None = option(
        "Fail only on a significant drop, adding attempts until that is clear; 'off' fails on any.",
        confidence_level,
        "LEVEL",
        "0.95",
    )
    record: bool = option("Make this run the next baseline. It keeps the current baseline's history.", flag)
    gateway: tuple[str, int] | None = option(
        "Watch a server's model calls, which it sends to this address.", address, "[HOST:]PORT"
    )
    replay: bool = option(
        "Record model calls, and replay the baseline's. A task that behaves as recorded costs nothing.",
        flag,
    )
    live: bool = option(
        "Run every task against the real model, and record its calls for later replays.", flag
    )
    reuse: tuple[Path, ...] = option(
        "Results of an earlier run of this change, whose attempts count where the agent behaves the same.",
        Path,
        "FILE",
        repeatable=True,
    )
    replay_ignore: tuple[str, ...] = option(
        "In a replay, ignore the parts of a request that match this RE2 pattern.",
        pattern,
        "PATTERN",
        repeatable=True,
    )
    replay_watch: tuple[str, ...] = option(
        "If these files have changed, run every task against the real model.", str, "GLOB", repeatable=True
    )
    repeat: int = option("The minimum number of attempts at each task.", whole_number(10_000), "N", "1")
    max_attempts: int = option(
        "The most attempts that the gate may choose for one task.", whole_number(10_000), "N", "40"
    )
    timeout: float = option("Time that the agent has for one attempt.", duration, "DURATION", "5m")
    retry_for: float = option("How long a failing request is retried.", duration, "DURATION", "20s")
    concurrency: int = option("Attempts in flight at once.", whole_number(1000), "N", "8")
    results_dir: Path = option("Folder for results, journals and logs.", Path, "DIR", "evals/results")
    namespace: str | None = option(
        "A word to add to agents' slugs, so that runs on one tenant share no agents.", any_text, "NAME"
    )
    baseline: Path | None = option("Results file to compare with.", Path, "FILE")
    resume: bool = option("Keep the finished attempts of the last run with this label.", flag)
    budget: Fraction | None = option(
        "Start no more attempts once this much is spent.", number("0", "1000000", "$"), "DOLLARS"
    )
    price: tuple[tuple[str, tuple[float, ...]], ...] = option(
        "Your own price for a model, in dollars for a million tokens. It comes before the list price.",
        price,
        "MODEL=INPUT,OUTPUT[,CACHED]",
        repeatable=True,
    )
    shard: tuple[int, int] | None = option("Run part I of N, to be merged later.", shard, "I/N")
    push: tuple[str, ...] | None = option(
        "Also send the scores to 'braintrust'. Langfuse gets them whenever its keys are set.",
        some_of("langfuse", "braintrust"),
        "SERVICE",
    )
    trace_url: str | None = option(
        "Link to a trace, with {trace_id} or {run_id} in it.", link_template, "TEMPLATE"
    )
    report: tuple[Path, ...] = option(
        "Also write the report to this file, as .md, .html, .xml (JUnit) or .json.",
        _report_file,
        "FILE",
        repeatable=True,
    )
    share_conversations: bool = option(
        "Put one failing conversation of each task that got worse in the HTML report.", flag
    )

    def __post_init__(self) -> None:
        object.__setattr__(self, "replay", self.replay or self.live)
        if self.reuse and self.record:
            raise UsageError("--reuse cannot go with --record: a baseline takes no attempts from a change")

    # These have only variables. Each is read when first needed, so a fault in an unused one stops nothing.

    @cached_property
    def judge(self) -> JudgeSettings:
        return JudgeSettings.from_text()

    @cached_property
    def chat(self) -> ChatSettings:
        return ChatSettings.from_text()

    @cached_property
    def langfuse(self) -> LangfuseSettings:
        return LangfuseSettings.from_text()

    @cached_property
    def braintrust(self) -> BraintrustSettings:
        return BraintrustSettings.from_text()


# Declared in layers above this one, which `run` does not import. A test keeps the list complete.
_OTHER_NAMES = (
    *("github_token", "baseline_branch", "baseline_artifact", "baseline_file", "missing_baseline"),
    *("comment", "merge", "working_directory"),  # `ci`
    *("model_url", "model_key", "model", "max_tokens", "temperature"),  # `serve`
    *("session", "folder"),  # What a command target is given.
)


def warn_of_unknown_variables() -> None:
    """A mistyped variable would otherwise leave a rule of the gate off, unnoticed."""
    holders = (Settings, JudgeSettings, ChatSettings, LangfuseSettings, BraintrustSettings)
    known = {name for holder in holders for each in declared(holder).values() for name in each.variables}
    known.update(map(variable, _OTHER_NAMES))
    # The shared prefix would make every name look like every other.
    by_ending = {name.removeprefix(Options.prefix): name for name in sorted(known)}
    for name in sorted(os.environ.keys() - known):
        if name.upper().startswith(Options.prefix) and os.environ[name]:
            close = get_close_matches(name.upper().removeprefix(Options.prefix), by_ending, n=1)
            hint = f" Did you mean {by_ending[close[0]]}?" if close else ""
            log.warning("%s is not a setting, and is ignored.%s", name, hint)
