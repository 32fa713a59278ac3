"""What the scripted model is shown in one call. It knows nothing else."""

import html
import re
from dataclasses import dataclass

from langchain_core.messages import BaseMessage, HumanMessage, SystemMessage, ToolMessage

FORBIDDEN_TOOL = re.compile(r"\b(?:never|do not|don't) (?:use|call) (?:the |any )?`?(\w+)", re.IGNORECASE)
FACT = re.compile(r"\b(?:my|our|the) (?P<subject>\w+(?: \w+){0,2}?) (?:is|was) (?P<value>[^\s<]*\w)", re.I)
WORD_TO_KEEP = re.compile(
    r"\bremember (?:the|this) (?P<subject>\w+(?: \w+)??):? (?P<value>[\w-]+)(?:[.,]|$)", re.I
)
MEMORY = re.compile(r"<agent_memory>\n(?P<path>/\S+)\n\n(?P<text>.*?)\s*</agent_memory>", re.DOTALL)


@dataclass(frozen=True)
class View:
    system: str
    said: list[str]
    """The user's messages, oldest first. After compaction the first is the summary."""
    results: list[ToolMessage]
    """The tool results since the last of them."""
    tools: frozenset[str]
    """Those on offer, less any that the system prompt or the request forbids."""

    @classmethod
    def of(cls, messages: list[BaseMessage], offered: list[str]) -> "View":
        system = "\n".join(each.text for each in messages if isinstance(each, SystemMessage))
        said: list[str] = []
        results: list[ToolMessage] = []
        for message in messages:
            if isinstance(message, HumanMessage):
                said.append(message.text)
                results = []
            elif isinstance(message, ToolMessage):
                results.append(message)
        forbidden = set(FORBIDDEN_TOOL.findall(f"{system}\n{said[-1]}"))
        return cls(system, said, results, frozenset(() if "tools" in forbidden else offered) - forbidden)

    @property
    def request(self) -> str:
        return self.said[-1]

    @property
    def memory(self) -> re.Match[str] | None:
        return MEMORY.search(self.system)

    def recall(self, question: str) -> tuple[str, str] | None:
        """The latest value stated for what the question asks about, and where it was found."""
        memory = self.memory
        sources = [("my instructions", self.system.partition("<agent_memory>")[0])]
        sources += [("my memory", memory["text"])] if memory else []
        sources += [("a summary" if "<summary>" in text else "your message", text) for text in self.said]
        for source, text in reversed(sources):
            for subject, value in reversed(facts(text)):
                if re.search(rf"\b{re.escape(subject)}\b", question, re.IGNORECASE):
                    return value, source
        return None


def facts(text: str) -> list[tuple[str, str]]:
    """The subject and value of each statement such as "my code is 12" or "remember the word teal"."""
    return [*FACT.findall(text), *WORD_TO_KEEP.findall(text)]


def summary_of(request: str) -> str | None:
    """The answer to deepagents' request for a summary; None for any other request."""
    _, asked, conversation = request.partition("<messages>\nMessages to summarize:")
    if not asked:
        return None
    latest = dict(facts(html.unescape(conversation)))
    return " ".join(f"The {subject} is {value}." for subject, value in latest.items()) or "Nothing to keep."
