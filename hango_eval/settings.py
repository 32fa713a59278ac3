"""Every option, declared once. Flags, environment variables and action inputs come from this class."""

import dataclasses
import os
from collections.abc import Callable, Mapping
from fractions import Fraction
from pathlib import Path
from typing import Any, Self

from hango_eval import options as kinds
from hango_eval.errors import UsageError
from hango_eval.options import Option, option


@dataclasses.dataclass(frozen=True, kw_only=True)
class Rules:
    """When the gate fails."""

    max_regression: Fraction = option(
        "Percentage points by which the overall pass rate may fall.",
        kinds.number("0", "100", "%"),
        "POINTS",
        "0",
    )
    fail_on_task_regression: bool = option(
        "Also fail when any one task goes from passing to failing.", kinds.flag
    )
    fail_under: Fraction | None = option(
        "Fail when the mean score is below this, with or without a baseline.",
        kinds.number("0", "1"),
        "FRACTION",
    )
    max_cost_increase: Fraction | None = option(
        "Fail when the suite costs this many percent more than in the baseline.",
        kinds.number("0", "1000000", "%"),
        "PERCENT",
    )
    confidence: Fraction | None = option(
        "Fail only on a drop that is not luck, adding attempts until that is clear. Try 0.95.",
        kinds.number("0.5", "0.9999"),
        "LEVEL",
    )


@dataclasses.dataclass(frozen=True, kw_only=True)
class Settings(Rules):
    """What to run, where, and how to judge it."""

    base_url: str | None = option("Address of the agent server.", kinds.url, "URL")
    api_key: str | None = option("Key for the agent server.", kinds.secret, "KEY")
    api_profile: str | None = option(
        "A file that describes a server whose API differs from hango's, or 'langgraph'.", str, "FILE"
    )
    tasks: Path = option("Folder of task files.", Path, "DIR", "evals/tasks")
    select: tuple[str, ...] = option(
        "Run tasks whose folder or id holds one of these words, or that have it as a tag.",
        kinds.names,
        "WORD,…",
    )
    only: tuple[str, ...] = option("Run exactly these task ids.", kinds.names, "ID,…")
    label: str = option("Name of this run and of its results file.", kinds.plain, "NAME", "local")
    repeat: int = option("Attempts per task.", kinds.whole_number(10_000), "N", "1")
    max_attempts: int = option(
        "With confidence, the most attempts that one task may get.", kinds.whole_number(10_000), "N", "40"
    )
    timeout: float = option("Time that the agent has for one attempt.", kinds.duration, "DURATION", "5m")
    retry_for: float = option("How long a failing request is retried.", kinds.duration, "DURATION", "20s")
    concurrency: int = option("Attempts in flight at once.", kinds.whole_number(1000), "N", "8")
    results_dir: Path = option("Folder for results, journals and logs.", Path, "DIR", "evals/results")
    namespace: str | None = option(
        "Suffix for agent slugs, so that runs on one tenant do not meet.", kinds.plain, "NAME"
    )
    baseline: Path | None = option("Results file to compare with.", Path, "FILE")
    resume: bool = option("Keep the finished attempts of the last run with this label.", kinds.flag)
    budget: Fraction | None = option(
        "Start no more attempts once this much is spent.", kinds.number("0", "1000000", "$"), "DOLLARS"
    )
    shard: tuple[int, int] | None = option("Run part I of N, to be merged later.", kinds.shard, "I/N")
    push: tuple[str, ...] | None = option(
        "Also send the scores to 'braintrust'. Langfuse gets them whenever its keys are set.",
        kinds.some_of("langfuse", "braintrust"),
        "SERVICE",
    )
    trace_url: str | None = option(
        "Link to a trace, with {trace_id} or {run_id} in it.", kinds.link_template, "TEMPLATE"
    )

    def __repr__(self) -> str:
        # The generated one would show the key.
        return f"Settings(label={self.label!r}, tasks={str(self.tasks)!r}, ...)"

    @classmethod
    def from_text(cls, given: Mapping[str, str | None], spell: Callable[[str], str]) -> Self:
        """Read each option from `given`, else the environment. `spell` names an option in errors."""
        return cls(**parse_options(declared(cls), given, spell))


def declared(holder: Any) -> dict[str, Option]:
    """The options of a dataclass whose fields were made by `option`."""
    return {field.name: field.metadata["option"] for field in dataclasses.fields(holder)}


def variable(name: str) -> str:
    return f"HANGO_EVAL_{name.upper()}"


def parse_options(
    options: Mapping[str, Option], given: Mapping[str, str | None], spell: Callable[[str], str]
) -> dict[str, Any]:
    """Values of the options that are set. Blank text means unset; all faults are reported together."""
    values, faults = {}, []
    for name, declaration in options.items():
        source, text = spell(name), (given.get(name) or "").strip()
        if not text:
            source, text = variable(name), os.environ.get(variable(name), "").strip()
        try:
            if text:
                values[name] = declaration.parse(text)
        except ValueError as error:
            faults.append(f"{source}: {error}")
    if faults:
        raise UsageError("\n".join(faults))
    return values


def from_environment(name: str, parse: kinds.Parser = str) -> Any:
    """A setting that has only a variable, such as a service's key; None when it is unset."""
    text = os.environ.get(name, "").strip()
    try:
        return parse(text) if text else None
    except ValueError as error:
        raise UsageError(f"{name}: {error}") from None
