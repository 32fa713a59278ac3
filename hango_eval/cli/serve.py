"""`hango-eval serve`: the local hango-compatible server."""

import dataclasses
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import click

from hango_eval._util.log import log
from hango_eval.cli.flags import spell, with_options
from hango_eval.errors import UsageError
from hango_eval.settings import (
    declared,
    from_environment,
    number,
    option,
    parse_options,
    plain,
    secret,
    url,
    whole_number,
)

CAPABILITIES = ("tools", "error-recovery", "planning", "files", "subagents", "compaction", "memory")
LOOPBACK = ("127.0.0.1", "::1", "localhost")


def _temperature(text: str) -> float:
    return float(number("0", "2")(text))


@dataclasses.dataclass(frozen=True, kw_only=True)
class ServeSettings:
    api_key: str | None = option("Key that clients must send. Unset: any key.", secret, "KEY")
    model_url: str | None = option(
        "An OpenAI-compatible endpoint to use in place of the scripted model, such as "
        "http://127.0.0.1:8080/v1. Its key is read from HANGO_EVAL_MODEL_KEY.",
        url,
        "URL",
    )
    model: str | None = option("Model to ask that endpoint for. Unset: each agent's.", plain, "NAME")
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
@with_options(declared(ServeSettings))
def command(host: str, port: int, without: tuple[str, ...], **given: str | None) -> None:
    """Serve a local hango-compatible agent, and print its URL."""
    settings = ServeSettings(**parse_options(declared(ServeSettings), given, spell))
    if host not in LOOPBACK and not settings.api_key:
        raise UsageError(f"Other machines may reach --host {host}: set HANGO_EVAL_API_KEY or --api-key.")
    if not settings.model_url and any(given[name] for name in ("model", "max_tokens", "temperature")):
        raise UsageError("--model, --max-tokens and --temperature need --model-url.")
    with local_extra("serve"):
        from hango_eval.local.models import Endpoint, ServerOptions
        from hango_eval.local.server import LocalServer

    endpoint = None
    if settings.model_url:
        key = from_environment("HANGO_EVAL_MODEL_KEY", secret)
        endpoint = Endpoint(
            settings.model_url, settings.model, key, settings.max_tokens, settings.temperature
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
