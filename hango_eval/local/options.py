"""How a local server is set up."""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class Endpoint:
    """An OpenAI-compatible chat endpoint that stands in for the scripted model."""

    url: str
    model: str | None = None
    """None: each agent's own `model`."""
    key: str | None = field(default=None, repr=False)
    max_tokens: int | None = None
    temperature: float | None = None


@dataclass(frozen=True)
class ServerOptions:
    api_key: str | None = field(default=None, repr=False)
    """None: any bearer key is accepted."""
    without: frozenset[str] = frozenset()
    """Capabilities that are switched off."""
    endpoint: Endpoint | None = None
    """None: the scripted model."""
