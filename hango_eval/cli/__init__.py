"""The command line. A command imports what it needs when it runs, so that start-up is quick."""

import importlib
import io
import signal
import sys
import traceback

import click

from hango_eval._util.collector import collect_less_often
from hango_eval._util.log import log, log_to_stderr
from hango_eval._util.options import load_dotenv
from hango_eval.errors import EvalError, NoVerdictError, UsageError

COMMANDS = {
    "run": "run",
    "compare": "results",
    "fetch": "fetch",
    "ci": "ci",
    "accept": "suite",
    "show": "show",
    "history": "results",
    "list": "suite",
    "doctor": "setup",
    "audit": "audit",
    "init": "setup",
    "add": "suite",
    "schema": "suite",
    "rescore": "run",
    "merge": "results",
    "push": "results",
    "demo": "local",
    "serve": "local",
}
"""In the order of `--help`, each with the module that defines `<name>_command`."""


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        module = importlib.import_module(f"{__name__}.{COMMANDS[cmd_name]}")
        command: click.Command = getattr(module, f"{cmd_name}_command")
        return command


@click.group(
    cls=_Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100}
)
@click.version_option(package_name="hango-eval")
def group() -> None:
    """Tell whether a change made your AI agent worse.

    Exit codes: 0 the gate passed, 1 it failed, 2 bad usage or input, 3 no verdict.
    """
    if click.get_current_context().invoked_subcommand not in ("ci", "demo", "fetch", "init", "schema"):
        from hango_eval.settings import warn_of_unknown_variables

        load_dotenv()
        warn_of_unknown_variables()


def _exit_code() -> int:
    try:
        return int(group.main(prog_name="hango-eval", standalone_mode=False) or 0)
    except click.exceptions.NoArgsIsHelpError as error:
        error.show()
        return error.exit_code
    except click.ClickException as error:
        log.error("%s See --help.", error.format_message())
        return UsageError.exit_code
    except EvalError as error:
        log.error("%s", error)
        return error.exit_code
    except (click.Abort, KeyboardInterrupt):
        log.error("interrupted")
    except OSError as error:
        log.error("%s", error)
    except Exception:
        # Python would exit 1, which means "the agent got worse".
        log.error("this is a fault in hango-eval; please report it\n%s", traceback.format_exc())
    return NoVerdictError.exit_code


def main() -> None:
    collect_less_often()
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(encoding="utf-8", errors="replace")
    log_to_stderr()
    sys.exit(_exit_code())
