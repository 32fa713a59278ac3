"""A task: its fields, what makes it runnable, and the fingerprints that tell when it was edited."""

import json
from collections import Counter
from collections.abc import Callable, Mapping
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any, NamedTuple, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from hango_eval._util.text import composed, digest
from hango_eval._util.validation import Authored, JsonData, resolved
from hango_eval.checks import AnyCheck
from hango_eval.checks.base import Check, Limit, Text
from hango_eval.checks.limits import RunState
from hango_eval.checks.placeholders import PLACEHOLDER, mistyped
from hango_eval.checks.python import Python
from hango_eval.suite.columns import CELL, as_text, column_name
from hango_eval.suite.files import PREFIX
from hango_eval.suite.stubs import Stub
from hango_eval.suite.target_spec import DEFAULT_TARGET, AnyTarget
from hango_eval.worker.references import FunctionReference, Use, logic_version, version

NO_CHECKS = "'checks' is missing or empty: a task needs at least one check"
_AGENT_TEXTS = ("model", "provider", "system_prompt")


def _usable_id(text: str) -> str:
    if len(text) > 200 or "," in text or not text.isprintable():
        raise ValueError("should be at most 200 printable characters, with no comma")
    return text.strip()


def _already_expanded(cases: Any) -> None:
    if cases is not None:
        raise ValueError("a Task is one row. Give the task as a dict to hango_eval.load")


def _agent_definition(agent: Any) -> Any:
    if not isinstance(agent, dict):
        return agent
    return resolved(agent) | {key: str(agent[key]) for key in _AGENT_TEXTS if isinstance(agent.get(key), str)}


_canonical_json = json.JSONEncoder(sort_keys=True, ensure_ascii=False).encode


def _digest_of(value: Any) -> str:
    return digest(composed(_canonical_json(value).replace("\\r\\n", "\\n")))


def _definition(check: Check, version_of: Callable[[str], str]) -> dict[str, Any]:
    # Without defaults, so that a field added in a later release changes no fingerprint.
    definition = check.model_dump(exclude_defaults=True, exclude={"name"})
    if isinstance(check, Python):
        definition["value"] = version_of(check.value)
    return definition


def outline_faults(fields: Mapping[str, Any]) -> list[str]:
    """The faults that can be told even of a task whose fields are not valid."""
    text, steps, checks = (fields.get(key) for key in ("input", "steps", "checks"))
    faults = []
    if text is None and steps is None:
        faults.append("'input' is missing")
    if text is not None and steps is not None:
        faults.append("give 'input' or 'steps', not both")
    on_steps = isinstance(steps, list) and any(isinstance(s, dict) and s.get("checks") for s in steps)
    if not checks and not on_steps:
        faults.append(NO_CHECKS)
    if "{{" in (fillable := _fillable(fields)):
        faults += mistyped(fillable)
        if not fields.get("setup") and any(name != "nonce" for name in PLACEHOLDER.findall(fillable)):
            faults.append("it uses {{seed…}} but has no 'setup'")
    return faults


def _fillable(fields: Mapping[str, Any]) -> str:
    """All the text that may hold a placeholder."""
    parts = [fields.get("input"), fields.get("steps"), fields.get("user"), fields.get("stubs")]
    checks = fields.get("checks")
    for check in checks if isinstance(checks, list) else ():
        # Printing a model is far slower than printing the values that were given for it.
        parts += map(vars(check).get, check.model_fields_set) if hasattr(check, "kind") else [check]
    return " ".join(map(str, filter(None, parts)))


class Origin(NamedTuple):
    """Where a task came from."""

    file: Path | None = None
    folder: str = ""
    inputs: list[str] | None = None
    """As they were written."""
    family: str | None = None
    sheet: Path | None = None
    cells: Mapping[str, Any] | None = None


class Step(Authored):
    """One input of a conversation."""

    input: Text
    new_session: bool = Field(False, description="Send this input in a fresh session of the same agent.")
    checks: list[AnyCheck] = Field(
        default_factory=list, description="They read this step's answer and calls."
    )


class User(Authored):
    """A simulated user, played by a model."""

    goal: Text = Field(description="What the user wants, with every fact that it may be asked for.")
    max_turns: Annotated[Limit, Field(ge=1, le=100)] = Field(
        6, description="The most messages that the agent gets, the task's own included."
    )


class Defaults(Authored):
    """What a folder's `_defaults.yaml` or `_defaults.json` may supply."""

    schema_url: str | None = Field(None, alias="$schema")
    agent: Annotated[dict[str, Any], BeforeValidator(_agent_definition)] = Field(
        default_factory=dict, description="The agent's definition, passed to the server untouched."
    )
    checks: list[AnyCheck] = Field(default_factory=list)
    stubs: list[Stub] = Field(default_factory=list, description="What tools return, in place of running.")
    tags: list[Text] = Field(default_factory=list, description="Words that select this task.")
    target: AnyTarget = Field(
        DEFAULT_TARGET, description="What runs the task: hango, chat or path/to/file.py:function."
    )
    setup: FunctionReference | None = Field(None, description="Runs before each attempt; returns the seed.")
    teardown: FunctionReference | None = Field(None, description="Runs after each attempt, come what may.")
    isolate: bool = Field(False, description="Give each attempt a fresh agent, and so fresh memory.")
    private: bool = Field(False, description="Store no answer or reason, and export nothing.")
    metadata: JsonData = Field(None, description="Anything. Python checks can read it.")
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
    cases: Annotated[
        None, BeforeValidator(_already_expanded, json_schema_input_type=str | list[dict[str, Any]] | None)
    ] = Field(None, description="A .csv, .tsv, .jsonl, .json or .yaml file, or a list. Each row is a task.")

    def _gather_step_checks(self) -> list[str]:
        """Move them among the task's own, so that whatever goes through a task's checks meets them all."""
        for number, step in enumerate(self.steps or (), 1):
            if step.checks:
                moved = [check.model_copy(update={"step": number}) for check in step.checks]
                vars(self)["checks"] = [*self.checks, *moved]
                self.all_steps[number - 1] = step.model_copy(update={"checks": []})
        faults = []
        for check in self.checks:
            if not check.step:
                continue
            if check.step > len(self.all_steps):
                faults.append(f"a check names step {check.step}, which the task does not have")
            elif check.needs == "files":
                faults.append(f"{check.kind} cannot be on a step: files are read after the last one")
            elif getattr(check, "every_step", False):
                faults.append("a check with 'every_step' belongs among the task's checks, not a step's")
        return faults

    @model_validator(mode="after")
    def _is_runnable(self) -> Self:
        faults = self._gather_step_checks() + outline_faults(vars(self))
        names = [check.name for check in self.checks if check.name]
        if len(set(names)) < len(names):
            faults.append("two checks have the same 'name'")
        if self.private and self.has_judge_check:
            faults.append("a private task cannot have a judge check, which sends its answer to a model")
        if self.private and self.user:
            faults.append("a private task cannot have a simulated user, which sends its answers to a model")
        if self.user and self.user.max_turns < len(self.all_steps):
            faults.append("'user.max_turns' counts the steps too, so it cannot be fewer than they are")
        if self.critical and not self.gate:
            faults.append("a critical task cannot have 'gate' set to false")
        if faults:
            raise ValueError("; ".join(faults))
        return self

    @cached_property
    def origin(self) -> Origin:
        return Origin()

    def place(self, origin: Origin) -> None:
        vars(self)["origin"] = origin

    @property
    def file(self) -> Path | None:
        return self.origin.file

    @property
    def source_files(self) -> list[Path]:
        """The files that `written_inputs` quotes."""
        return list(filter(None, [self.origin.file, self.origin.sheet]))

    @property
    def input_files(self) -> list[Path]:
        """Each file that a `file://` input may have been read from."""
        names = [text.strip().removeprefix(PREFIX) for text in self.written_inputs if text.startswith(PREFIX)]
        folders = [Path(), *(self.file.parents if self.file else ())]
        paths = (folder / name.replace("\\", "/") for folder in folders for name in names)
        return [path.resolve() for path in paths if path.is_file()]

    @property
    def family(self) -> str:
        """The id that was written, which the rows of one sheet share."""
        return self.origin.family or self.id

    @property
    def written_inputs(self) -> list[str]:
        """Each input with its row's cells, but with no other placeholder filled and no file read."""
        inputs = self.origin.inputs or [step.input for step in self.all_steps]
        cells = self.origin.cells
        if not cells:
            return list(map(str, inputs))
        return [CELL.sub(lambda cell: as_text(cells.get(column_name(cell[1]), "")), text) for text in inputs]

    @property
    def folder(self) -> str:
        """Its folder below the tasks folder: the suite that it belongs to."""
        return self.origin.folder

    @property
    def source(self) -> str:
        """What an error calls this task."""
        return str(self.file or f"task {self.id!r}")

    @property
    def model(self) -> str | None:
        model = self.agent.get("model")
        if isinstance(model, str):
            return model
        return None

    @cached_property
    def all_steps(self) -> list[Step]:
        return self.steps or [Step.model_construct(input=self.input or "", new_session=False, checks=[])]

    @property
    def most_steps(self) -> int:
        return self.user.max_turns if self.user else len(self.all_steps)

    @cached_property
    def needs_own_agent(self) -> bool:
        return self.isolate or any(step.new_session for step in self.all_steps[1:])

    @cached_property
    def expected_states(self) -> set[str]:
        last = (check for check in self.checks if check.gate and check.step in (None, len(self.all_steps)))
        return {check.value for check in last if isinstance(check, RunState)} or {"succeeded"}

    @cached_property
    def placeholders(self) -> set[str]:
        return set(PLACEHOLDER.findall(_fillable(vars(self))))

    @cached_property
    def has_python_check(self) -> bool:
        return any(isinstance(check, Python) for check in self.checks)

    @property
    def has_judge_check(self) -> bool:
        return any(check.kind == "judge" for check in self.checks)

    @cached_property
    def paths(self) -> list[str]:
        """The files that its checks name, before placeholders are filled."""
        return [path for check in self.checks for path in check.paths()]

    @cached_property
    def functions(self) -> list[Use]:
        """Every Python function that it names."""
        uses = [*self.target.functions]
        uses += [Use(self.setup, "setup")] if self.setup else []
        uses += [Use(self.teardown, "teardown")] if self.teardown else []
        return uses + [check.function for check in self.checks if type(check) is Python]

    @cached_property
    def check_names(self) -> list[str]:
        """Distinct names that survive reordering: the kind, plus a subject or digest if it repeats."""
        names = [check.name or check.kind for check in self.checks]
        for suffix in (
            lambda check, _: check.subject,
            lambda check, _: check.step and f"step-{check.step}",
            lambda check, _: _digest_of(check.model_dump(exclude_defaults=True))[:6],
            lambda _, index: str(index + 1),
        ):
            if len(set(names)) == len(names):
                break
            uses = Counter(names)
            for index, check in enumerate(self.checks):
                if uses[names[index]] > 1 and not check.name and (extra := suffix(check, index)):
                    names[index] += f":{extra}"
        return names

    def _inputs_digest(self, version_of: Callable[[str], str]) -> str:
        steps = [(step.input, step.new_session) for step in self.all_steps]
        user = [self.user.goal, self.user.max_turns] if self.user else []
        stubs = [stub.model_dump(exclude_defaults=True) for stub in self.stubs]
        return _digest_of([steps, self.setup and version_of(self.setup), *user, *stubs])

    @cached_property
    def _stated_check_digests(self) -> list[str]:
        return [_digest_of(_definition(check, version)) for check in self.checks]

    def _check_digests(self, version_of: Callable[[str], str]) -> list[str]:
        """Only a check in Python has a digest that depends on how its code's version is told."""
        if not self.has_python_check:
            return self._stated_check_digests
        return [_digest_of(_definition(check, version_of)) for check in self.checks]

    def _whole_digest(self, inputs: str, version_of: Callable[[str], str]) -> str:
        checks = sorted(self._check_digests(version_of))
        # Only the task's own Python reads its metadata.
        metadata = [self.metadata] if self.metadata is not None and self.functions else []
        return _digest_of([inputs, checks, *metadata])

    @cached_property
    def inputs_fingerprint(self) -> str:
        return self._inputs_digest(version)

    @cached_property
    def inputs_logic_fingerprint(self) -> str | None:
        """Like `inputs_fingerprint`, but blind to the rest of the setup's file. None without a setup."""
        return self._inputs_digest(logic_version) if self.setup else None

    @cached_property
    def fingerprint(self) -> str:
        """Changes with the inputs or the checks. Baselines hold it, so its recipe must never change."""
        return self._whole_digest(self.inputs_fingerprint, version)

    @cached_property
    def logic_fingerprint(self) -> str | None:
        """Like `fingerprint`, but blind to comments and unrelated code. None if that changes nothing."""
        if not self.setup and not self.has_python_check:
            return None
        return self._whole_digest(self.inputs_logic_fingerprint or self.inputs_fingerprint, logic_version)

    @cached_property
    def check_fingerprints(self) -> list[str]:
        """A digest of each check that can fail the task."""
        digests = zip(self.checks, self._check_digests(logic_version), strict=True)
        return sorted(each for check, each in digests if check.gate)

    @cached_property
    def agent_fingerprint(self) -> str:
        return _digest_of([self.agent, self.target.identity, self.isolate])
