"""The agent that a user names to `init`: what kind it is, and a first task for it."""

import re
import shlex
from dataclasses import dataclass
from typing import Any, Self
from urllib.parse import urlsplit

from hango_eval._util import options
from hango_eval.errors import UsageError

FORMS = """\
  app.agent:agent              a Python function or agent object, by module or by file
  node agent.mjs               a command that reads the input and prints the answer
  http://localhost:8000/chat   an HTTP endpoint
  chat                         a model and a prompt
  hango                        a hango server
  langgraph                    a LangGraph server"""

_NAMED = ("chat", "hango", "langgraph")


def starter_agent() -> dict[str, Any]:
    return {"provider": "anthropic", "model": "claude-haiku-4-5", "system_prompt": "Be brief."}


@dataclass(frozen=True)
class Agent:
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
            if len(command := shlex.split(text)) > 1 or ("/" in text and not text.endswith(".py")):
                return cls("command", {"command": command})
        except ValueError as error:
            raise UsageError(f"{text!r} cannot be read as an agent: {error}") from None
        raise UsageError(f"{text!r} does not name an agent. Give one like these:\n{FORMS}")

    @property
    def is_server(self) -> bool:
        return self.kind in ("hango", "langgraph", "http")

    @property
    def local_url(self) -> bool:
        return urlsplit(self.base_url).hostname in ("localhost", "127.0.0.1", "::1")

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
