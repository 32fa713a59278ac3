"""Reading a list to its end, however the server divides it into pages.

Reading too little is the danger, since a forbidden call on an unread page would pass. So any sign of a
further page must lead to one, or it is an error.
"""

import itertools
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any
from urllib.parse import urlencode, urlsplit

from hango_eval._util import jsonio
from hango_eval._util.http import MAX_REPLY_MEGABYTES, Reply
from hango_eval.errors import AttemptError
from hango_eval.targets.server.endpoint import Endpoint
from hango_eval.targets.server.fields import NULL, Record, advice

MAX_PAGES = 10_000

# The query parameters that take a cursor back, after the one that the cursor's own name suggests.
_CURSOR_PARAMETERS = ("cursor", "page_token", "pageToken", "next_token", "after", "after_id", "before")
_LAST_ID_PARAMETERS = ("after", "after_id", "starting_after", "cursor", "before", "before_id")
_SIGN_OF_MORE = re.compile(r"next|more|cursor|continu|page_?token|remaining", re.IGNORECASE)
_SIGN_OF_EARLIER = re.compile(r"prev|start|first", re.IGNORECASE)
_USUAL_PAGE_SIZES = (10, 20, 25, 30, 50, 100, 200, 250, 500, 1000)
_PAGING_HEADER = re.compile(
    rb"link|x-.*next-?(cursor|token|page)|x-(pagination-)?total(-count)?", re.IGNORECASE
)
_NEXT_HEADER = re.compile(r"next-?(cursor|token|page)")
_NEXT_LINK = re.compile(r'<([^>]*)>[^,]*rel="?next')


@dataclass
class Listing:
    """The pages of one list, in the order that the server gave them."""

    pages: list[list[Any]] = field(default_factory=list)
    first_reply: Any = None
    """The first page's whole document."""
    is_surely_whole: bool = False
    """False if the server does not mark its last page, or hints at pages before its first."""

    @property
    def items(self) -> list[Any]:
        return [item for page in self.pages for item in page]


@dataclass
class _Page:
    """One reply, and what it says about the rest of the list."""

    reply: Reply
    record: Record
    items: list[Any]
    cursors: list[tuple[str, Any]]
    """Each cursor that leads on, with the name that it came under."""
    has_more: bool | None
    """None if it does not say."""
    marks_its_end: bool


def is_list(reply: Record) -> bool:
    return isinstance(reply.document, list) or bool(reply.values("items", list, NULL))


def positions_rise(items: Iterable[Record]) -> bool:
    """Whether the items may be oldest first, by their numbers or times."""
    positions = (item.values("position", int, float, str) for item in items)
    numbers = (_as_number(found[0]) for found in positions if found)
    return all(first <= second for first, second in itertools.pairwise(filter(None, numbers)))


def _as_number(position: float | str) -> float | None:
    with suppress(ValueError, OverflowError):
        return float(position)
    with suppress(ValueError, OverflowError):
        return datetime.fromisoformat(str(position)).timestamp()
    return None


class Pager:
    """Reads the lists of one route, and remembers which query parameter turns its pages."""

    def __init__(self, endpoint: Endpoint, *, lists_amounts: bool = False) -> None:
        """With `lists_amounts`, a reply's `total` may be the sum of its items, and not their number."""
        self._endpoint = endpoint
        self._lists_amounts = lists_amounts
        self._fields = endpoint.fields
        self._parameter: str | None = None
        self._marks_pages = False
        self._longest_page = 0

    async def first(self, query: str = "", **values: Any) -> Reply:
        return await self._endpoint.send(query=query, cursor="", offset=0, **values)

    async def whole(self, query: str = "", **values: Any) -> Listing:
        return await self.read(await self.first(query, **values), query, **values)

    async def read(self, reply: Reply, query: str = "", **values: Any) -> Listing:
        """The whole list whose first page is `reply`. `query` goes with each further request."""
        page: _Page | None = self._page(reply, 0, None)
        assert page
        listing = Listing(first_reply=page.record.document)
        # The first page may be the list's last, with a cursor that leads back.
        may_lack_its_start = any(page.record.values("previous_cursor", str, int, bool))
        identified: dict[str, Any] = {}
        count = 0
        size = 0
        while page:
            listing.pages.append(page.items)
            identified.update((str(_id_of(item)), item) for item in page.items if _id_of(item))
            count += len(page.items)
            size += len(page.reply.body)
            self._check_limits(len(listing.pages), size)
            self._marks_pages |= page.marks_its_end or bool(page.cursors)
            self._longest_page = max(self._longest_page, len(page.items))
            page = await self._next(page, count, identified, query, values)
        has_an_end = self._marks_pages or "offset" in self._endpoint.variables
        listing.is_surely_whole = has_an_end and not may_lack_its_start
        return listing

    def _check_limits(self, pages: int, size: int) -> None:
        title = self._endpoint.title
        if size > MAX_REPLY_MEGABYTES * jsonio.MEGABYTE:
            raise AttemptError(f"{title}: the pages are over the limit of {MAX_REPLY_MEGABYTES} MB")
        if pages > MAX_PAGES:
            raise AttemptError(f"{title}: more than the limit of {MAX_PAGES:,} pages")

    def _page(self, reply: Reply, count_before: int, cursor_sent: Any) -> _Page:
        fields = self._fields
        document = self._endpoint.document(reply)
        record = fields.of(document)
        # Go writes an empty list as null, or leaves it out.
        if fields.is_usual("items") and isinstance(document, list | None):
            items = document or []
        else:
            items = record.read("items", list, NULL, may_be_absent=count_before > 0 or document == {}) or []

        cursors = list(record.readings("next_cursor"))
        if fields.has("next_cursor") and not fields.is_usual("next_cursor"):
            record.read("next_cursor", str, int, NULL, may_be_absent=True)
        totals = []
        for name, value in _paging_headers(reply):
            if name == "link":
                cursors += [("next", link) for link in _NEXT_LINK.findall(value)]
            elif found := _NEXT_HEADER.search(name):
                cursors.append((f"next_{found[1]}", value))
            elif value.isdecimal():
                totals.append(int(value[:18]))
        leading_on = [
            (name, cursor)
            for name, cursor in cursors
            if type(cursor) in (str, int) and cursor not in ("", 0, -1)
            # A server may echo the cursor that it was sent.
            if cursor != cursor_sent or (name != "cursor" and (items or not count_before))
        ]
        has_more = self._has_more(record, totals, count_before + len(items))
        return _Page(reply, record, items, leading_on, has_more, bool(cursors) or has_more is not None)

    def _has_more(self, record: Record, totals: list[int], count: int) -> bool | None:
        """True if any flag or count says so, since it is safer to look for a page than to miss one."""
        signs: list[bool] = list(record.values("has_more", bool))
        if self._total_counts_items(record):
            totals = [*totals, *record.values("total", int)]
        signs += [total > count for total in totals]
        for number in record.values("page", int):
            signs += [number < pages for pages in record.values("total_pages", int)]
        return any(signs) if signs else None

    def _total_counts_items(self, record: Record) -> bool:
        if not self._lists_amounts or not self._fields.is_usual("total"):
            return True
        return any(record.values(name, int) for name in ("page", "page_size"))

    async def _next(
        self, page: _Page, count: int, identified: dict[str, Any], query: str, values: dict[str, Any]
    ) -> _Page | None:
        """The page after `page`, or None at the end of the list."""
        endpoint = self._endpoint
        is_promised = self._leads_on(page)
        if not is_promised and not self._may_be_cut_short(page, query):
            return None
        for tried, (parameter, cursor) in enumerate(self._ways_on(page, count)):
            own_query = "&".join(filter(None, [query, _as_query(parameter, cursor)]))
            reply = await endpoint.send(query=own_query, cursor=cursor, offset=count, **values)
            if not parameter or reply.status not in (400, 404, 422):
                following = self._page(reply, count, cursor)
                # A server that has no pages gives the list again, perhaps grown by now.
                is_whole_list = not is_promised and _identity(page.items[0]) in map(
                    _identity, following.items
                )
                may_be_empty = is_promised and not tried
                if not is_whole_list and _follows(page, following, identified, may_be_empty=may_be_empty):
                    self._parameter = parameter
                    return following
            if page.has_more is False:
                return None
        if not is_promised:
            return None
        raise AttemptError(
            f"{endpoint.title} has more pages, but asking for the next gave the same page twice, or none."
            + advice(f"{endpoint.setting}.path, with {{cursor}} or {{offset}} where the server takes it,")
        )

    def _may_be_cut_short(self, page: _Page, query: str) -> bool:
        """Where nothing marks a list's end, a page of a round length may be a full one."""
        if self._marks_pages or self._endpoint.variables & {"cursor", "offset"}:
            return False
        length = len(page.items)
        return query.endswith(f"={length}") or (length in _USUAL_PAGE_SIZES and length >= self._longest_page)

    def _leads_on(self, page: _Page) -> bool:
        """Whether to ask for another page. Raises if the page has a sign of more that cannot be followed."""
        fields = self._fields
        if "offset" in self._endpoint.variables:
            return bool(page.items) and page.has_more is not False
        if page.cursors:
            return True
        if page.has_more and fields.has("next_cursor"):
            return True
        if page.marks_its_end and not page.has_more:
            return False
        signs = [
            key
            for key, value in page.record.unread().items()
            if value and _SIGN_OF_MORE.search(key) and not _SIGN_OF_EARLIER.search(key)
        ]
        if page.has_more or signs:
            sign = (
                "says that there are more"
                if page.has_more
                else f"has {signs[0][:40]!r}, so there may be more"
            )
            raise AttemptError(
                f"the reply to {self._endpoint.title} {sign} pages, but no cursor to them was read."
                + fields.advice("next_cursor")
            )
        return False

    def _ways_on(self, page: _Page, count: int) -> list[tuple[str, Any]]:
        """Each way to ask for the next page, as a query parameter and its value. The likeliest is first."""
        ways = list(dict.fromkeys(self._usual_ways(page, count)))
        if "offset" in self._endpoint.variables:
            return [("", "")]
        if "cursor" in self._endpoint.variables:
            return [("", ways[0][1])]
        return sorted(ways, key=lambda way: way[0] != self._parameter)

    def _usual_ways(self, page: _Page, count: int) -> Iterator[tuple[str, Any]]:
        for name, cursor in page.cursors:
            if isinstance(cursor, str) and "?" in cursor and "cursor" not in self._endpoint.variables:
                # Only a link's query is used, so that the key goes to no other address.
                yield "?", urlsplit(cursor).query
                continue
            if name != "next" and self._fields.is_usual("next_cursor"):
                yield name.removeprefix("next_"), cursor
            yield from ((parameter, cursor) for parameter in _CURSOR_PARAMETERS)
        last_ids = list(page.record.values("last_id", str, int))
        if page.items and isinstance(last := page.items[-1], dict):
            last_ids += [_id_of(last), last.get("seq")]
        for last_id in filter(None, last_ids):
            yield from ((parameter, last_id) for parameter in _LAST_ID_PARAMETERS)
            if str(last_id).isdecimal():
                yield "after_seq", last_id
        yield "offset", count
        # Pages that do not say their number may be counted from 0 or from 1. The lower guess skips none.
        pages_read = count // max(1, len(page.items))
        numbers = [number + 1 for number in page.record.values("page", int)] or [pages_read, pages_read + 1]
        yield from (("page", number) for number in numbers)


def _follows(page: _Page, following: _Page, identified: dict[str, Any], *, may_be_empty: bool) -> bool:
    """A parameter that the server ignores gives a page again. One that means something else may give none."""
    if following.reply.body == page.reply.body:
        return False
    if not following.items:
        return may_be_empty and (bool(following.cursors) or not page.has_more)
    return not any(identified.get(str(_id_of(item))) == item for item in following.items)


def _paging_headers(reply: Reply) -> Iterator[tuple[str, str]]:
    for name, value in reply.headers.raw:
        if _PAGING_HEADER.fullmatch(name):
            yield name.decode().lower(), value.decode(errors="replace")


def _as_query(parameter: str, cursor: Any) -> str:
    """With no parameter, the route has its own place for the cursor. With "?", it is a whole query."""
    if parameter == "?":
        return str(cursor)
    return urlencode({parameter: cursor}) if parameter else ""


def _identity(item: Any) -> Any:
    """What stays the same when an item is listed again. A signed address, for one, does not."""
    return _id_of(item) or (isinstance(item, dict) and item.get("path")) or item


def _id_of(item: Any) -> str | int | None:
    found = (item.get("id") or item.get("ID") or item.get("seq")) if isinstance(item, dict) else None
    return found if isinstance(found, str | int) else None
