"""What `init` puts in a repository: a first task and the workflows, to fit the agent that the user names."""

import json
import re
import shlex
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self
from urllib.parse import urlsplit

from hango_eval._util import options
from hango_eval._util.git import git
from hango_eval._util.hosts import is_this_machine
from hango_eval.errors import UsageError

FORMS = """\
  app.agent:agent              a Python function or agent object, by module or by file
  node agent.mjs               a command that reads the input and prints the answer
  http://localhost:8000/chat   an HTTP endpoint
  chat                         a model and a prompt
  hango                        a hango server
  langgraph                    a LangGraph server"""

_NAMED = ("chat", "hango", "langgraph")

LOCAL_ACTION = "./.github/actions/hango-eval"
_IGNORED = ("evals/results/", ".env")
_VENV_ON_PATH = 'echo "$PWD/.venv/bin" >> "$GITHUB_PATH"'
_PYTHON_INSTALLERS = {
    "uv.lock": ["pipx install uv && uv sync --locked", _VENV_ON_PATH],
    "poetry.lock": [
        "pipx install poetry && POETRY_VIRTUALENVS_IN_PROJECT=true poetry install",
        _VENV_ON_PATH,
    ],
    "requirements.txt": ["pip install -r requirements.txt"],
    "pyproject.toml": ["pip install -e ."],
}
_NODE_INSTALLERS = {
    "pnpm-lock.yaml": ["corepack pnpm install --frozen-lockfile"],
    "yarn.lock": ["corepack yarn install"],
    "package-lock.json": ["npm ci"],
    "package.json": ["npm install"],
}
_SERVER_STARTERS = {
    f"{prefix}compose.{suffix}": ["docker compose up --build --wait"]
    for prefix in ("", "docker-")
    for suffix in ("yaml", "yml")
}
_NO_SERVER = "echo 'Replace this step with one that starts your server in the background.' && false"


def starter_agent() -> dict[str, Any]:
    return {"provider": "anthropic", "model": "claude-haiku-4-5", "system_prompt": "Be brief."}


@dataclass(frozen=True)
class Agent:
    """The agent that `hango-eval init` was told about, for which it writes a task and a workflow."""

    kind: str
    """`python`, `command`, `http`, or one of the named ones."""
    target: Any
    """As a task file has it."""
    base_url: str = ""

    @classmethod
    def parse(cls, text: str) -> Self:
        text = text.strip()
        try:
            if text.lower() in _NAMED:
                return cls(text.lower(), text.lower())
            if "://" in text and " " not in text:
                url = urlsplit(options.url(text))
                body = {"message": "{input}", "session": "{session}"}
                target = {"url": url.path or "/", "body": body, "answer": "answer"}
                return cls("http", target, f"{url.scheme}://{url.netloc}")
            if re.fullmatch(r"\S+:[^\W\d][\w.]*", text):
                return cls("python", text)
            # One bare word is more likely the name of a kind, or half of a function's name, than a program.
            command = shlex.split(text)
            if len(command) > 1 or ("/" in text and not text.endswith(".py")):
                return cls("command", {"command": command})
        except ValueError as error:
            raise UsageError(f"{text!r} cannot be read as an agent: {error}") from None
        raise UsageError(f"{text!r} does not name an agent. Give one like these:\n{FORMS}")

    @property
    def is_server(self) -> bool:
        return self.kind in ("hango", "langgraph", "http")

    @property
    def local_url(self) -> bool:
        return is_this_machine(urlsplit(self.base_url).hostname)

    @property
    def needs_the_runner(self) -> bool:
        """The container action has neither the agent's dependencies nor the runner's `localhost`."""
        return self.kind in ("python", "command") or self.local_url

    def first_task(self) -> dict[str, Any]:
        if self.kind in ("hango", "chat"):
            return {
                "id": "hello",
                "description": "The agent follows an instruction. {{nonce}} is a fresh word in each attempt.",
                **({"target": "chat"} if self.kind == "chat" else {}),
                "agent": starter_agent(),
                "input": "Reply with the word {{nonce}}.",
                "checks": [
                    {"kind": "final_contains", "value": "{{nonce}}", "ignore_case": True},
                    {"kind": "max_turns", "value": 2},
                ],
            }
        # An agent with a job of its own may rightly refuse an odd request, and a baseline needs a pass.
        return {
            "id": "hello",
            "description": "The agent answers a greeting. Add tasks about what it is for.",
            **({} if self.kind == "langgraph" else {"target": self.target}),
            "input": "Hello! What can you help me with?",
            "checks": [{"kind": "final_matches", "value": r"\S"}],
        }


def set_up(agent: Agent, action: str) -> Iterator[str]:
    """Write what is missing in the working directory, saying what became of each file."""
    for name, text in {
        "evals/tasks/hello.json": json.dumps(agent.first_task(), indent=2, ensure_ascii=False) + "\n",
        ".env.example": _template("env.example"),
        ".github/workflows/evals.yml": _workflow(agent, action),
        ".github/workflows/evals-weekly.yml": _template("evals-weekly.yml"),
    }.items():
        path = Path(name)
        path.parent.mkdir(parents=True, exist_ok=True)
        if name.endswith("weekly.yml") and b"workflow_call" not in path.with_name("evals.yml").read_bytes():
            continue  # It could not call the workflow that was already there.
        try:
            with path.open("x", encoding="utf-8") as file:
                file.write(text)
            yield f"created  {name}"
        except FileExistsError:
            yield f"kept     {name}"
    yield _ignore(Path(".gitignore"))


def _template(name: str) -> str:
    return Path(__file__).with_name(name).read_text(encoding="utf-8")


def _workflow(agent: Agent, action: str) -> str:
    from jinja2 import Environment, StrictUndefined

    location, at, reference = action.partition("@")
    if action.startswith("docker://"):
        if agent.needs_the_runner:
            raise UsageError("--action: an image cannot reach this agent; name the action's repository")
    elif agent.kind not in ("hango", "langgraph") and not location.endswith("/host"):
        location = location.rstrip("/") + "/host"
    branch = _default_branch()
    # GitHub's own expressions have jinja's usual braces.
    jinja = Environment(
        variable_start_string="<<",
        variable_end_string=">>",
        line_statement_prefix="%",
        keep_trailing_newline=True,
        undefined=StrictUndefined,
    )
    return jinja.from_string(_template("evals.yml.jinja")).render(
        agent=agent,
        action=location + at + reference,
        in_container=not location.endswith("/host"),
        branch=branch if re.fullmatch(r"[a-z][\w/-]{3,}", branch) else json.dumps(branch),
        **_installation(agent),
    )


def _installation(agent: Agent) -> dict[str, Any]:
    """The steps that make the agent runnable, guessed from the files that are there."""

    def first_present(installers: dict[str, list[str]]) -> list[str]:
        return next((commands for name, commands in installers.items() if Path(name).exists()), [])

    if agent.kind not in ("python", "command"):
        start = first_present(_SERVER_STARTERS) or [_NO_SERVER]
        return {"python": "", "commands": start if agent.local_url else []}
    commands = first_present(_PYTHON_INSTALLERS)
    is_pinned = Path(".python-version").exists()
    python = "python-version-file: .python-version" if is_pinned else 'python-version: "3.13"'
    if agent.kind == "python":
        return {"python": python, "commands": commands}
    return {"python": python if commands else "", "commands": commands + first_present(_NODE_INSTALLERS)}


def _default_branch() -> str:
    """Only a clone records the remote's. Otherwise it is a usual name that exists, or the current branch."""
    if remote := git("symbolic-ref", "refs/remotes/origin/HEAD"):
        return remote.removeprefix("refs/remotes/origin/")
    existing = git("for-each-ref", "--format=%(refname)", "refs/remotes/origin", "refs/heads").split()
    for place in ("refs/remotes/origin", "refs/heads"):
        for name in ("main", "master", "trunk", "develop"):
            if f"{place}/{name}" in existing:
                return name
    return git("branch", "--show-current") or "main"


def _ignore(path: Path) -> str:
    data = path.read_bytes() if path.exists() else b""
    present = {line.strip().strip("/") for line in data.decode("utf-8-sig", errors="replace").splitlines()}
    missing = [line for line in _IGNORED if line.strip("/") not in present]
    if not missing:
        return f"kept     {path}"
    with path.open("a", encoding="utf-8") as file:
        file.write(("" if data.endswith(b"\n") or not data else "\n") + "\n".join(missing) + "\n")
    return f"updated  {path} ({', '.join(missing)})"
