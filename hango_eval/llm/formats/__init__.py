"""The wire formats that we read, and what they know together of routes, hosts and address variables.

To add a vendor, put one module in this package, with an instance of each of its formats in a list named
`FORMATS`. Every module here is imported and must have that list, so shared helpers go in the parent package.

Choose the base class by what the format is to do:

- `WireFormat` (wire.py): its calls are observed, recorded and replayed.
- `ConversationFormat` (conversation.py): stubs and `add --from` work with it too.
- `ClientFormat` (client_format.py): the judge, the simulated user and the chat target can call it too.
- `StatelessFormat` (stateless.py): for a route with no conversation, such as embeddings.
"""

import importlib
import pkgutil
import re
from collections.abc import Iterable
from urllib.parse import urlsplit

from hango_eval.llm.client_format import ClientFormat
from hango_eval.llm.wire import WireFormat

FORMATS: dict[str, WireFormat] = {
    each.name: each
    for module in pkgutil.iter_modules(__path__)
    for each in importlib.import_module(f"{__name__}.{module.name}").FORMATS
}


def _ending_in(routes: Iterable[str]) -> str:
    return f"(?i:{'|'.join(routes)})/?$"


def format_of(path: str) -> WireFormat | None:
    """The format of a POST to `path`, which has no query. None for a route that we do not read."""
    return next((each for each in FORMATS.values() if re.search(_ending_in([each.route]), path)), None)


def client_format(name: str | None, path: str) -> ClientFormat:
    """The format for a call of our own: the one that is named, else the path's, else chat completions."""
    candidates = (FORMATS.get(name or ""), format_of(path), FORMATS["openai"])
    return next(each for each in candidates if isinstance(each, ClientFormat) and each.is_turn)


def _unread_routes() -> list[str]:
    return [route for each in FORMATS.values() for route in each.unread_routes]


def route_pattern() -> str:
    """For `re.search` on a URL without its query: the routes that we read or at which a model writes."""
    return _ending_in([*(each.route for each in FORMATS.values()), *_unread_routes()])


def is_generating(url: str) -> bool:
    """Whether a model may write a reply or call a tool at this address, in a format that we read or not."""
    if found := format_of(urlsplit(url).path):
        return found.is_turn
    return re.search(_ending_in(_unread_routes()), url.partition("?")[0]) is not None


def host_pattern() -> str:
    """For `re.fullmatch` on a host's name: the model vendors and routers that we know."""
    return f"(?i:{'|'.join(host for each in FORMATS.values() for host in each.hosts)})"


def address_variables() -> dict[str, str | None]:
    """Each variable that SDKs take a model's address from, with the vendor's default if it has one."""
    return {name: default for each in FORMATS.values() for name, default in each.address_variables.items()}


def redirectable_variables() -> dict[str, str | None]:
    """The address variables that may point at a gateway. A signature that covers the host would not hold."""
    signed = {name for each in FORMATS.values() if each.signs_requests for name in each.address_variables}
    return {name: default for name, default in address_variables().items() if name not in signed}
