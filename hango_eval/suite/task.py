"""The task file."""

import json
from collections import Counter
from collections.abc import Mapping
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import AfterValidator, Field, model_validator

from hango_eval._util.text import composed, digest
from hango_eval._util.validation import Authored
from hango_eval.checks import AnyCheck
from hango_eval.checks.base import Check, Limit, Text
from hango_eval.checks.limits import RunState
from hango_eval.checks.placeholders import PLACEHOLDER, mistyped
from hango_eval.checks.python import Python
from hango_eval.suite.target_spec import DEFAULT_TARGET, AnyTarget
from hango_eval.worker.references import FunctionReference, Use, version


def _usable_id(text: str) -> str:
    if len(text) > 200 or "," in text or not text.isprintable():
        raise ValueError("should be at most 200 printable characters, with no comma")
    return text.strip()


def _digest_of(value: Any) -> str:
    return digest(composed(json.dumps(value, sort_keys=True, ensure_ascii=False).replace("\\r\\n", "\\n")))


def _definition(check: Check) -> dict[str, Any]:
    # Without defaults, so that a field added in a later release changes no fingerprint.
    definition = check.model_dump(exclude_defaults=True, exclude={"name"})
    if isinstance(check, Python):
        definition["value"] = version(check.value)
    return definition


def outline_faults(fields: Mapping[str, Any]) -> list[str]:
    """The faults that can be told even of a task whose fields are not valid."""
    text, steps, checks = (fields.get(key) for key in ("input", "steps", "checks"))
    faults = []
    if text is None and steps is None:
        faults.append("'input' is missing")
    if text is not None and steps is not None:
        faults.append("give 'input' or 'steps', not both")
    if not checks:
        faults.append("'checks' is missing or empty: a task needs at least one check")
    return faults + mistyped(str([text, steps, checks, fields.get("user")]))


class Step(Authored):
    input: Text
    new_session: bool = Field(False, description="Send this input in a fresh session of the same agent.")


class User(Authored):
    goal: Text = Field(description="What the user wants, with every fact that it may be asked for.")
    max_turns: Annotated[Limit, Field(ge=1, le=100)] = Field(
        6, description="The most messages that the agent gets, the task's own included."
    )


class Defaults(Authored):
    """What a folder's `_defaults.json` may supply."""

    schema_url: str | None = Field(None, alias="$schema")
    agent: dict[str, Any] = Field({}, description="The agent's definition, passed to the server untouched.")
    checks: list[AnyCheck] = []  # noqa: RUF012 (pydantic copies defaults)
    tags: list[Text] = Field([], description="Words that select this task.")
    target: AnyTarget = Field(
        DEFAULT_TARGET, description="What runs the task: hango, chat or path/to/file.py:function."
    )
    setup: FunctionReference | None = Field(None, description="Runs before each attempt; returns the seed.")
    teardown: FunctionReference | None = Field(None, description="Runs after each attempt, come what may.")
    isolate: bool = Field(False, description="Give each attempt a fresh agent, and so fresh memory.")
    private: bool = Field(False, description="Store no answer or reason, and export nothing.")
    critical: bool = Field(False, description="One failed attempt fails the gate.")
    gate: bool = Field(True, description="False runs and shows the task, but lets it decide nothing.")
    repeat: int | None = Field(None, ge=1, le=10_000, description="The least attempts at this task.")


class Task(Defaults):
    """One thing that the agent is asked to do, and how to tell whether it did."""

    id: Annotated[Text, AfterValidator(_usable_id)]
    description: str | None = None
    input: Text | None = Field(None, description="What the agent is asked. Give this or `steps`.")
    steps: list[Step] | None = Field(None, min_length=1, description="Several inputs, sent in order.")
    user: User | None = Field(None, description="A model that plays the user after the last input.")

    _file: Path | None = None
    _folder: str = ""

    @model_validator(mode="after")
    def _is_runnable(self) -> Self:
        faults = outline_faults(vars(self))
        names = [check.name for check in self.checks if check.name]
        if len(set(names)) < len(names):
            faults.append("two checks have the same 'name'")
        if self.private and any(check.kind == "judge" for check in self.checks):
            faults.append("a private task cannot have a judge check, which sends its answer to a model")
        if self.private and self.user:
            faults.append("a private task cannot have a simulated user, which sends its answers to a model")
        if self.user and self.user.max_turns < len(self.all_steps):
            faults.append("'user.max_turns' counts the steps too, so it cannot be fewer than they are")
        if self.critical and not self.gate:
            faults.append("a critical task cannot have 'gate' set to false")
        if not self.setup and any(name != "nonce" for name in self.placeholders):
            faults.append("it uses {{seed…}} but has no 'setup'")
        if faults:
            raise ValueError("; ".join(faults))
        return self

    @property
    def file(self) -> Path | None:
        return self._file

    @property
    def folder(self) -> str:
        """Its folder below the tasks folder: the suite that it belongs to."""
        return self._folder

    @property
    def source(self) -> str:
        """What an error calls this task."""
        return str(self._file or f"task {self.id!r}")

    @property
    def model(self) -> str | None:
        return model if isinstance(model := self.agent.get("model"), str) else None

    @cached_property
    def all_steps(self) -> list[Step]:
        return self.steps or [Step.model_construct(input=self.input or "", new_session=False)]

    @property
    def most_turns(self) -> int:
        return self.user.max_turns if self.user else len(self.all_steps)

    @cached_property
    def needs_own_agent(self) -> bool:
        return self.isolate or any(step.new_session for step in self.all_steps[1:])

    @cached_property
    def expected_states(self) -> set[str]:
        return {check.value for check in self.checks if isinstance(check, RunState)} or {"succeeded"}

    @cached_property
    def placeholders(self) -> set[str]:
        texts = [step.input for step in self.all_steps] + [str(vars(check)) for check in self.checks]
        texts += [self.user.goal] if self.user else []
        return set(PLACEHOLDER.findall("\n".join(texts)))

    @cached_property
    def has_python_check(self) -> bool:
        return any(isinstance(check, Python) for check in self.checks)

    @property
    def functions(self) -> list[Use]:
        """Every Python function that it names."""
        hooks = [Use(self.setup or "", "setup"), Use(self.teardown or "", "teardown")]
        checks = [check.function for check in self.checks if isinstance(check, Python)]
        return [*self.target.functions, *(hook for hook in hooks if hook.reference), *checks]

    @cached_property
    def check_names(self) -> list[str]:
        """Distinct names that survive reordering: the kind, plus a subject or digest if it repeats."""
        names = [check.name or check.kind for check in self.checks]
        for suffix in (
            lambda check, _: check.subject,
            lambda check, _: _digest_of(check.model_dump(exclude_defaults=True))[:6],
            lambda _, index: str(index + 1),
        ):
            uses = Counter(names)
            for index, check in enumerate(self.checks):
                if uses[names[index]] > 1 and not check.name and (extra := suffix(check, index)):
                    names[index] += f":{extra}"
        return names

    @cached_property
    def inputs_fingerprint(self) -> str:
        steps = [(step.input, step.new_session) for step in self.all_steps]
        user = [self.user.goal, self.user.max_turns] if self.user else []
        return _digest_of([steps, self.setup and version(self.setup), *user])

    @cached_property
    def fingerprint(self) -> str:
        return _digest_of([self.inputs_fingerprint, sorted(_digest_of(_definition(c)) for c in self.checks)])

    @cached_property
    def agent_fingerprint(self) -> str:
        return _digest_of([self.agent, self.target.identity, self.isolate])
