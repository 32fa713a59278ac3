"""The files that `init` puts in a repository."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

LOCAL_ACTION = "./.github/actions/hango-eval"

_IGNORED = ("evals/results/", ".env")


def _template(name: str) -> str:
    return Path(__file__).with_name(name).read_text(encoding="utf-8")


def starter_agent() -> dict[str, Any]:
    return dict(json.loads(_template("hello.json"))["agent"])


def _ignore(path: Path) -> str:
    data = path.read_bytes() if path.exists() else b""
    present = {line.strip().strip("/") for line in data.decode("utf-8-sig", errors="replace").splitlines()}
    if not (missing := [line for line in _IGNORED if line.strip("/") not in present]):
        return f"kept     {path}"
    with path.open("a", encoding="utf-8") as file:
        file.write(("" if data.endswith(b"\n") or not data else "\n") + "\n".join(missing) + "\n")
    return f"updated  {path} ({', '.join(missing)})"


def set_up(action: str) -> Iterator[str]:
    """Write what is missing in the working directory, saying what became of each file."""
    for name, text in {
        "evals/tasks/hello.json": _template("hello.json"),
        ".env.example": _template("env.example"),
        ".github/workflows/evals.yml": _template("workflow.yml").replace(LOCAL_ACTION, action),
    }.items():
        path = Path(name)
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            with path.open("x", encoding="utf-8") as file:
                file.write(text)
            yield f"created  {name}"
        except FileExistsError:
            yield f"kept     {name}"
    yield _ignore(Path(".gitignore"))
