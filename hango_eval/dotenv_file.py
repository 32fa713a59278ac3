"""`.env` in the working directory: the last place that settings come from."""

import io
import os
from pathlib import Path

from hango_eval import jsonio, redaction
from hango_eval.errors import UsageError


def load_dotenv(path: Path = Path(".env")) -> None:
    """Set the variables that the environment leaves unset or empty, and learn which are secret."""
    if path.is_file():
        for name, value in _read(path).items():
            if not os.environ.get(name):
                os.environ[name] = os.fsdecode(value.encode())  # As if a shell had set it, in any locale.
    redaction.register_environment()


def _read(path: Path) -> dict[str, str]:
    from dotenv.parser import parse_stream

    try:
        text = jsonio.decode(jsonio.read_bytes(path, max_megabytes=1))
    except UnicodeDecodeError:
        raise UsageError(f"{path}: the text is not UTF-8 or UTF-16; save it as UTF-8") from None
    values = {}
    # The parser, not `dotenv_values`: that one skips a line it cannot read, and the setting with it.
    for binding in parse_stream(io.StringIO(text)):
        if binding.error or "\0" in binding.original.string:
            blank_lines = binding.original.string.removesuffix(binding.original.string.lstrip()).count("\n")
            raise UsageError(f"{path}: line {binding.original.line + blank_lines} is not NAME=value")
        if binding.key and binding.value:
            values[binding.key] = binding.value
    return values
