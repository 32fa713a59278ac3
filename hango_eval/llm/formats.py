"""The wire formats that we read, by name and by route."""

from hango_eval.llm.chat_completions import ChatCompletions
from hango_eval.llm.messages import Messages
from hango_eval.llm.responses import Responses
from hango_eval.llm.wire import WireFormat

FORMATS: dict[str, WireFormat] = {each.name: each for each in (ChatCompletions(), Responses(), Messages())}


def format_of(path: str) -> WireFormat | None:
    """The format of a POST to `path`, which has no query. None for any route that is not a model call."""
    path = path.rstrip("/")
    # OpenAI's threads have a `/messages` too.
    if path.endswith(Messages.path) and not path.endswith("/v1" + Messages.path):
        return None
    return next((each for each in FORMATS.values() if path.endswith(each.path)), None)
