"""The virtual file system: each session has its own, with its agent's memory mounted in it."""

from collections.abc import Callable
from dataclasses import dataclass

from deepagents.backends import CompositeBackend, StoreBackend
from langgraph.store.memory import InMemoryStore

MEMORY_FOLDER = "/memories/"
MEMORY_FILE = f"{MEMORY_FOLDER}AGENTS.md"
# deepagents shows the model neither the path nor the text of an empty memory file.
EMPTY_MEMORY = "# Memory\n"


@dataclass(frozen=True)
class Owner:
    """Whose files a run works on."""

    agent_id: str
    session_id: str


class Files:
    def __init__(self, *, memory: bool) -> None:
        self._store = InMemoryStore()
        self._memory = memory

    def backend(self, owner: Callable[[], Owner]) -> CompositeBackend:
        """The owner is looked up at each use, because one graph serves many sessions."""
        session = StoreBackend(store=self._store, namespace=lambda _: (owner().session_id,))
        agent = StoreBackend(store=self._store, namespace=lambda _: (owner().agent_id,))
        return CompositeBackend(session, {MEMORY_FOLDER: agent} if self._memory else {})

    def read(self, owner: Owner, path: str) -> str | None:
        content = self.backend(lambda: owner).download_files([path])[0].content
        return None if content is None else content.decode(errors="replace")

    def start_memory(self, owner: Owner) -> None:
        if self._memory and self.read(owner, MEMORY_FILE) is None:
            self.backend(lambda: owner).write(MEMORY_FILE, EMPTY_MEMORY)
