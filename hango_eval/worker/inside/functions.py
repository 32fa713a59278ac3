"""Calling a task's function with the arguments that it asks for, and reading what a check returns."""

import inspect
from collections.abc import Callable, Collection, Mapping
from inspect import Parameter
from numbers import Number
from typing import Any

from hango_eval._util.text import well_formed
from hango_eval.errors import AttemptError
from hango_eval.worker.inside import frameworks, glue
from hango_eval.worker.inside.link import Role

_OFFERED: dict[Role, tuple[str, ...]] = {
    "target": ("input", "folder", "case"),
    "setup": ("case",),
    "teardown": ("seed",),
    "check": ("attempt",),
}


class Function:
    """One of a task's functions, with the arguments that it asks for worked out once, when it is loaded.

    The first parameter gets the first value that its role offers. A target's other parameters get `folder`
    and `case` if they have those names. Any others that have no default get them in that order.
    """

    def __init__(self, found: Any, role: Role, keywords: Collection[str] = ()) -> None:
        """Raises TypeError if `found` cannot be called that way, with those `keywords` besides."""
        if role == "target" and (objection := frameworks.objection(found)):
            raise TypeError(objection)
        if role == "target" and frameworks.is_agent(found):
            agent = found
            glue.warn_of_declared_context(agent)

            async def found() -> Any:
                return agent

        if not callable(found) or isinstance(found, type):
            what = "a class" if isinstance(found, type) else f"of type {type(found).__name__}"
            if role != "target":
                raise TypeError(f"it is {what}, not a function")
            agents = "an agent of pydantic-ai, the OpenAI Agents SDK or LangChain"
            raise TypeError(f"it is {what}, not a function or {agents}. {glue.function_for(found)}")
        self._function: Callable[..., Any] = found
        self.is_async = inspect.iscoroutinefunction(found)
        self._by_position: list[str] = []
        self._by_name: list[str] = []
        signature = inspect.signature(found)
        self._choose(signature, list(_OFFERED[role]), keywords)
        signature.bind(*self._by_position, **dict.fromkeys([*self._by_name, *keywords]))

    def _choose(self, signature: inspect.Signature, offered: list[str], keywords: Collection[str]) -> None:
        named = [name for name in offered[1:] if name in list(signature.parameters)[1:]]
        rest = [name for name in offered if name not in named]
        for place, parameter in enumerate(signature.parameters.values()):
            if place and parameter.name in named:
                by_position = parameter.kind < Parameter.VAR_POSITIONAL and place == len(self._by_position)
                (self._by_position if by_position else self._by_name).append(parameter.name)
            elif parameter.kind is Parameter.VAR_POSITIONAL and place == len(self._by_position):
                self._by_position += rest
            elif parameter.kind < Parameter.VAR_POSITIONAL and parameter.name not in keywords and rest:
                wanted = not place or parameter.default is Parameter.empty
                self._by_position += [rest.pop(0)] if wanted else []

    @property
    def takes(self) -> list[str]:
        return self._by_position + self._by_name

    def __call__(self, offered: Mapping[str, Any], keywords: Mapping[str, Any]) -> Any:
        named = {name: offered[name] for name in self._by_name}
        return self._function(*[offered[name] for name in self._by_position], **named, **keywords)


def check_outcome(returned: Any, name: str) -> tuple[float | None, str]:
    """The score and the reason, from a bool, a score, either with a reason, or None."""
    score, reason = returned if isinstance(returned, tuple) and len(returned) == 2 else (returned, None)
    if getattr(score, "shape", None) == ():  # A numpy scalar.
        score = score.item()
    if score is None:
        return None, well_formed(str(reason or f"{name} returned None"))
    number = float(score) if isinstance(score, Number) else None  # type: ignore[arg-type]
    if number is None or not 0 <= number <= 1:
        # The check is broken, which says nothing about the agent.
        shown = f"a {type(score).__name__}" if number is None else score
        raise AttemptError(f"{name} returned {shown}, not a bool, a score from 0 to 1 or None")
    return number, well_formed(str(reason or f"{name} returned {score}"))
