"""What a reader of /v1/events is sent next. It pulls at its own pace from what the node keeps in any case.

So a slow reader has no queue. One that falls behind what is kept is told so, and given the present state.
"""

import re
from collections.abc import Callable, Collection, Iterator, Mapping
from typing import Any

import trio

from gpumarket.api.events.ask_ring import AskRing, Place
from gpumarket.api.views.bids import bid_json
from gpumarket.api.views.jobs import job_json
from gpumarket.api.views.leases import lease_json
from gpumarket.api.views.market import match_json
from gpumarket.lease.token import Token
from gpumarket.market.ask import Ask
from gpumarket.market.book import BUCKETS, is_on_sale
from gpumarket.market.search.index import Match
from gpumarket.node.node import Node
from gpumarket.records.errors import BadInput, quoted
from gpumarket.records.jsontext import dump_json
from gpumarket.schema.events import AskJson
from gpumarket.store.bids import bid_of
from gpumarket.store.changes import Mark
from gpumarket.store.jobs import run_of
from gpumarket.store.leases import lease_of

_PART = "(?:([0-9a-f]{1,12})-([0-9a-f]{1,12})|x)"
EVENT_ID = rf"{_PART}\.{_PART}"

_BATCH = 16  # Events that are made without a pause for the rest of the node.


class Events:
    """What all readers share: the ring of asks, and the signal that something has changed."""

    def __init__(self, node: Node) -> None:
        self.node = node
        self.news = trio.Event()  # Set at the next change.
        self.asks = AskRing(node.book, node.context.clock, self._wake)
        node.history.changes.watchers.append(self._wake)
        self.shown: dict[str, Callable[[Mapping[str, Any]], object]] = {
            "bid": lambda row: bid_json(node, bid_of(row)),
            "lease": lambda row: lease_json(node, lease_of(row)),
            "job": lambda row: job_json(node, run_of(row)),
        }

    def _wake(self) -> None:
        # Nothing is awaited inside a transaction, so readers run only once it is over.
        self.news.set()
        self.news = trio.Event()

    def ask_json(self, ask: Ask, on_sale: bool) -> AskJson:
        offer = ask.offer
        assert offer, "it is or was on sale"
        size = offer.pricing.size_for(1) or offer.pricing.stated
        row = match_json(self.node, Match(offer.pricing.rate(size) or 0, size, ask))
        if row["pays"] == "iou" and not ask.takes_ious_from(self.node.context.identity.key):
            row["pays"] = None
        if not on_sale:
            row["free"], row["stock"] = 0, "out_of_stock"
        return {**row, "offer_id": ask.key[1], "on_sale": on_sale}


class Reader:
    """An event's id is its place among the stored changes and among the asks. None, or "x", is a lost place."""

    def __init__(
        self,
        events: Events,
        token: Token | None,
        kinds: Collection[str],
        last_id: str | None,
        *,
        afresh: bool,
    ) -> None:
        self._events = events
        self._changes = events.node.history.changes
        self._token = token
        self._stored = [kind for kind in events.shown if kind in kinds]
        self.wants_asks = "ask" in kinds
        self._mark: Mark | None = None
        self._place: Place | None = None
        if self.wants_asks:
            events.asks.keep()
        if last_id:
            if not (found := re.fullmatch(EVENT_ID, last_id)):
                raise BadInput(f"Last-Event-ID: {quoted(last_id)} is not the id of an event.")
            self._mark = Mark(int(found[1], 16), int(found[2], 16)) if found[1] else None
            self._place = Place(int(found[3], 16), int(found[4], 16)) if found[3] else None
        elif not afresh:
            self._mark = self._changes.latest()
            self._place = events.asks.latest() if self.wants_asks else None

    def bookmark(self) -> str:
        """It moves a client's Last-Event-ID, and is no event."""
        return f"id: {self._id()}\n\n"

    def next(self) -> Iterator[str]:
        """A few messages, or none if there is nothing new. The caller may wait between them."""
        if self._stored:
            yield from self._next_stored()
        if self.wants_asks:
            yield from self._next_asks()

    def _next_stored(self) -> Iterator[str]:
        changes, latest = self._changes, self._changes.latest()
        if self._mark is None or not changes.has_all_after(self._mark):
            yield from self._reset_stored()
            return
        found = changes.after(self._mark, self._stored, self._token, _BATCH)
        for mark, kind, row in found:
            if row is None:
                yield from self._reset_stored()
                return
            self._mark = mark
            yield from self._stored_message(kind, row)
        if len(found) < _BATCH:
            self._mark = latest  # Past those that are not for this reader.

    def _reset_stored(self) -> Iterator[str]:
        # The place stays lost until all is sent, so a reader that is cut off midway starts again.
        self._mark, latest = None, self._changes.latest()
        rows = [(kind, row) for kind in self._stored for row in self._changes.unfinished(kind, self._token)]
        yield self._message("reset", {"kinds": self._stored})
        for kind, row in rows:
            yield from self._stored_message(kind, row)
        self._mark = latest
        yield self.bookmark()

    def _stored_message(self, kind: str, row: Mapping[str, Any]) -> list[str]:
        with self._events.node.context.faults.contain(kind, row["id"]):
            return [self._message(kind, self._events.shown[kind](row))]
        return []

    def _next_asks(self) -> Iterator[str]:
        events, ring = self._events, self._events.asks
        ring.keep()
        if self._place and (found := ring.after(self._place, _BATCH)) is not None:
            for change in found:
                self._place = Place(self._place.ring, self._place.number + 1)
                yield self._message("ask", events.ask_json(*change))
            return
        # What changes while the book is being sent is sent again after it.
        self._place, latest = None, ring.latest()
        yield self._message("reset", {"kinds": ["ask"]})
        for bucket in range(BUCKETS):
            for ask in filter(is_on_sale, events.node.book.bucket(bucket)):
                yield self._message("ask", events.ask_json(ask, True))
        self._place = latest
        yield self.bookmark()

    def _id(self) -> str:
        return ".".join(f"{part[0]:x}-{part[1]:x}" if part else "x" for part in (self._mark, self._place))

    def _message(self, kind: str, value: object) -> str:
        return f"id: {self._id()}\nevent: {kind}\ndata: {dump_json(value, ascii_only=True)}\n\n"
