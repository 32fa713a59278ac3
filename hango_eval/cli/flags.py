"""Click flags made from the options that the settings declare."""

from collections.abc import Callable, Mapping
from typing import Any, TypeVar

import click

from hango_eval._util.options import Given, Option, declared, flag
from hango_eval.settings import Settings

Command = TypeVar("Command", bound=Callable[..., Any])

_ONLY_ONCE = ("tasks", "baseline", "shard")
"""Whoever gives two of these expects both to count, so the last must not win silently."""


def _only_one(context: click.Context, parameter: click.Parameter, values: tuple[str, ...]) -> str | None:
    if len(set(values)) > 1:
        raise click.BadParameter("it was given more than once, and a run can have only one.")
    return values[0] if values else None


def spell(name: str) -> str:
    return "--" + name.replace("_", "-")


def with_options(options: Mapping[str, Option]) -> Callable[[Command], Command]:
    """Add a flag per option. Each arrives as text, or None, for the settings to parse."""

    def decorate(command: Command) -> Command:
        for name, option in reversed(list(options.items())):
            text = option.help + (f"  [default: {option.default}]" if option.default else "")
            shape: dict[str, Any] = {"metavar": option.metavar, "multiple": option.adds_up}
            if name in _ONLY_ONCE:
                shape |= {"multiple": True, "callback": _only_one}
            if option.parse is flag:
                shape = {"is_flag": True, "flag_value": "true", "type": str, "default": None}
            command = click.option(spell(name), name, help=text, **shape)(command)
        return command

    return decorate


def with_settings(*names: str) -> Callable[[Command], Command]:
    options = declared(Settings)
    return with_options({name: options[name] for name in names})


def settings_from(given: Given, selectors: tuple[str, ...] = ()) -> Settings:
    return Settings.from_text({**given, "select": selectors}, spell)
