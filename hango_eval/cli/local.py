"""`serve` and `demo`: the commands that need the local server."""

import dataclasses
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import click

from hango_eval._util.hosts import is_loopback
from hango_eval._util.log import log
from hango_eval._util.options import (
    Options,
    any_text,
    declared,
    number,
    option,
    secret,
    url,
    whole_number,
)
from hango_eval._util.text import counted
from hango_eval.cli.flags import spell, with_options
from hango_eval.errors import NoVerdictError, UsageError
from hango_eval.settings import Settings

CAPABILITIES = ("tools", "error-recovery", "planning", "files", "subagents", "compaction", "memory")


def _temperature(text: str) -> float:
    return float(number("0", "2")(text))


@dataclasses.dataclass(frozen=True, kw_only=True)
class ServeSettings(Options):
    """The options of `hango-eval serve`."""

    api_key: str | None = option("Key that clients must send. By default any key is accepted.", secret, "KEY")
    model_url: str | None = option(
        "An OpenAI-compatible endpoint to use in place of the scripted model, such as "
        "http://127.0.0.1:8080/v1. Its key is read from HANGO_EVAL_MODEL_KEY.",
        url,
        "URL",
    )
    model_key: str | None = option("Key for that endpoint.", secret)
    model: str | None = option(
        "Model to ask that endpoint for. By default, the one that each agent names.", any_text, "NAME"
    )
    max_tokens: int | None = option("Longest reply of that model.", whole_number(1_000_000), "N")
    temperature: float | None = option("Temperature of that model.", _temperature, "NUMBER")


@click.command()
@click.option("--host", default="127.0.0.1", show_default=True, help="Address to listen on.")
@click.option(
    "--port", type=click.IntRange(0, 65535), default=8787, show_default=True, help="0 takes any free port."
)
@click.option(
    "--without", type=click.Choice(CAPABILITIES), multiple=True, help="Switch a capability off. Repeatable."
)
@with_options({name: option for name, option in declared(ServeSettings).items() if name != "model_key"})
def serve_command(host: str, port: int, without: tuple[str, ...], **given: str | None) -> None:
    """Serve a local hango-compatible agent, and print its URL."""
    settings = ServeSettings.from_text(given, spell)
    if not is_loopback(host) and not settings.api_key:
        raise UsageError(f"Other machines may reach --host {host}: set HANGO_EVAL_API_KEY or --api-key.")
    if not settings.model_url and any(given[name] for name in ("model", "max_tokens", "temperature")):
        raise UsageError("--model, --max-tokens and --temperature need --model-url.")
    with local_extra("serve"):
        from hango_eval.local.models import ModelEndpoint, ServerOptions
        from hango_eval.local.server import LocalServer

    endpoint = None
    if settings.model_url:
        endpoint = ModelEndpoint(
            settings.model_url, settings.model, settings.model_key, settings.max_tokens, settings.temperature
        )
    server = LocalServer(ServerOptions(settings.api_key, frozenset(without), endpoint), host, port)
    log.info("Model: %s.", settings.model_url or "scripted (it follows a few rules and understands nothing)")
    source = "--api-key" if given["api_key"] else "HANGO_EVAL_API_KEY, in the environment or .env"
    key_rule = f"required (from {source})" if settings.api_key else "any is accepted"
    log.info("Key: %s.", key_rule)
    if without:
        log.info("Switched off: %s.", ", ".join(without))
    click.echo(server.url)
    with suppress(KeyboardInterrupt):
        server.run_until_stopped()


@contextmanager
def local_extra(command_name: str) -> Iterator[None]:
    """Turns a failed import of `hango_eval.local` into the command that mends it."""
    try:
        yield
    except ModuleNotFoundError as error:
        if (error.name or "").startswith("hango_eval"):
            raise
        raise UsageError(
            f"`{command_name}` needs the extra `local` ({error.name} is missing). In a checkout, run\n"
            "  pip install -e '.[local]'\n"
            "or, with the repository's address,\n"
            "  pip install 'hango-eval[local] @ git+URL'\n"
            "The container image has no local server."
        ) from None


@click.command()
@click.option(
    "--results-dir",
    type=click.Path(file_okay=False, path_type=Path),
    default="evals/results/demo",
    show_default=True,
    help="Folder for the results, the recordings and the comment.",
)
def demo_command(results_dir: Path) -> int:
    """Break a local agent and watch the gate catch it.

    It records the suite, replays it for a refactor, then switches planning off. It needs no keys and
    ignores your settings. It exits 0 only if the refactor passes with no model call and the regression
    is caught.
    """
    _forget_settings()
    with local_extra("demo"):
        from hango_eval.local.demo import PLANNING_TASK, Demo
    from hango_eval.export import LANGFUSE_ADVICE
    from hango_eval.gate.comparison import Baseline
    from hango_eval.report import write_file
    from hango_eval.report.terminal import print_report

    # The demo ignores those keys, so setting them would not help.
    log.addFilter(lambda record: record.msg != LANGFUSE_ADVICE)
    # The server's runs fail when their replay diverges. That is expected here, so it is not logged either.
    log.addFilter(lambda record: record.module != "tenant" or "hango-eval:" not in record.getMessage())
    log.info("This demo is free: the costs that it shows are at a nominal price.")
    with (demo := Demo(results_dir)).serving():
        log.info("1. The main branch is recorded, on the local server, whose model is scripted.")
        main, calls = demo.run("main")
        click.echo(f"Recording main took {counted(calls, 'model call')}.")
        log.info("2. A refactor: the server is deployed afresh, and its agents behave as before.")
        refactor, calls = demo.run("refactor", baseline=main.path)
        click.echo(f"The refactor took {counted(calls, 'model call')}: {refactor.verdict.headline}.\n")
        if calls or refactor.exit_code:
            log.error("the refactor did not pass without a model call")
            return 1
        log.info("3. A pull request that switches planning off.")
        change, _ = demo.run("no-planning", without={"planning"}, baseline=main.path)

    # The suite's path inside the package would only clutter the command that the report suggests.
    settings = Settings(baseline=main.path)
    context = dataclasses.replace(change.context, baseline=Baseline(main.results, "main"), settings=settings)
    print_report(change.verdict, context)
    write_file(change.verdict, context, comment := results_dir / "comment.md")
    click.echo(f"\nThe comment that a reviewer would get: {comment}")

    if change.verdict.outcome == "inconclusive":
        raise NoVerdictError(f"the demo did not finish: {change.verdict.headline}")
    if change.verdict.outcome != "fail" or PLANNING_TASK not in change.verdict.blamed:
        log.error("the gate missed the regression in %s", PLANNING_TASK)
        return 1
    click.echo("The gate caught the regression: this pull request would be red.")
    return 0


def _forget_settings() -> None:
    """Nothing of the demo may reach the user's own server, provider, Langfuse project or proxy."""
    for name in list(os.environ):
        if name.startswith(("HANGO_EVAL_", "LANGFUSE_", "OPENAI_")) or name.lower().endswith("_proxy"):
            del os.environ[name]
