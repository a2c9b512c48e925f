"""What a page is handed, and what it hands back."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import msgspec
from aiohttp import web

from shiftbell.api.base import Call, Feed
from shiftbell.api.observing import LONGEST_QUERY
from shiftbell.errors import InvalidError
from shiftbell.wording import listed, quoted
from shiftbell_hub.access.tokens import Caller
from shiftbell_hub.endpoints import feed, perform
from shiftbell_hub.hub import Hub
from shiftbell_hub.pages.paths import with_query
from shiftbell_hub.pages.sharing import Sharing

ROWS_A_PAGE = 50
# Past this, opening a page reuses a recent answer, as a refresh always does.
MOST_ROWS_READ_AFRESH = 4000
REFRESH_HEADER = "Shiftbell-Refresh"
_MOST_DIGITS = 15


async def form_of(request: web.Request) -> dict[str, str]:
    try:
        return {name: str(value) for name, value in (await request.post()).items()}
    except ValueError, LookupError:
        raise InvalidError("The form is damaged, or its text is not UTF-8.") from None


class View(NamedTuple):
    template: str
    title: str
    env: str
    facts: Mapping[str, object]


class Paging(NamedTuple):
    page: int  # from 1
    total: int
    size: int = ROWS_A_PAGE

    @property
    def start(self) -> int:
        return (self.page - 1) * self.size

    @property
    def stop(self) -> int:
        return min(self.total, self.page * self.size)


@dataclass(frozen=True)
class Visit:
    hub: Hub
    caller: Caller
    request: web.Request

    @property
    def env(self) -> str:
        return self.request.match_info["env"]

    @property
    def is_refresh(self) -> bool:
        return REFRESH_HEADER in self.request.headers

    @property
    def audience(self) -> tuple[str, str | None]:
        """Those who agree in this are shown the same."""
        return self.caller.role, self.caller.env

    @property
    def may_act(self) -> bool:
        return self.caller.has_role("operator")

    async def ask[Answer](self, request: Call[Answer]) -> Answer:
        return await perform(self.hub, self.caller, request)

    async def ask_shared[Answer](
        self, request: Call[Answer], size: Callable[[Answer], int]
    ) -> Answer:
        """For a long list, of which each visitor sees a part. Never change the answer.

        It may be a few seconds old, so it must not be set beside answers to other requests.
        """
        sharing = self.hub.part(Sharing)
        key = self.audience, type(request), msgspec.msgpack.encode(request)
        known = sharing.peek(key)
        is_costly = known is not None and size(known) > MOST_ROWS_READ_AFRESH
        return await sharing.get(key, lambda: self.ask(request), reuse=self.is_refresh or is_costly)

    async def collect[Item](self, request: Feed[Item]) -> list[Item]:
        return [item async for batch in feed(self.hub, self.caller, request) for item in batch]

    def text(self, field: str) -> str:
        text = self.request.query.get(field, "").strip()
        if len(text) > LONGEST_QUERY:
            raise InvalidError(f"A search may have at most {LONGEST_QUERY:,} characters.")
        return text

    def number(self, field: str) -> int | None:
        if not (text := self.text(field)):
            return None
        if not (text.isascii() and text.isdigit() and len(text) <= _MOST_DIGITS):
            raise InvalidError(f"In the address, {field} must be a number, not {quoted(text)}.")
        return int(text)

    def choice[T: str](self, field: str, choices: Sequence[T]) -> T | None:
        text = self.text(field).lower()
        chosen = next((choice for choice in choices if choice == text), None)
        if text and not chosen:
            raise InvalidError(f"In the address, {field} must be {listed(choices, 'or')}.")
        return chosen

    def search(self) -> Callable[[str], bool] | None:
        """Tests whether a text holds every word that was searched for."""
        words = self.text("q").casefold().split()
        return (lambda text: all(map(text.casefold().__contains__, words))) if words else None

    def page_of[T](self, rows: Sequence[T]) -> tuple[Sequence[T], Paging]:
        last = max(1, -(-len(rows) // ROWS_A_PAGE))
        paging = Paging(min(self.number("page") or 1, last), len(rows))
        return rows[paging.start : paging.stop], paging

    def link(self, **changes: object) -> str:
        """This page with some fields changed, from the first page of its list."""
        fields = {**self.request.query, "page": None} | changes
        return with_query(self.request.rel_url.raw_path, **fields)
