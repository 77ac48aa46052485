"""The latest changes of the book, in memory, and only while somebody is reading them."""

import secrets
from collections import deque
from collections.abc import Callable
from itertools import islice
from typing import NamedTuple

from gpumarket.market.ask import Ask
from gpumarket.market.book import Book, is_on_sale
from gpumarket.ports.clock import Clock

KEPT_ASKS = 4096
LINGER_MS = 300_000  # After the last reader has left, so that it can reconnect.


class Place(NamedTuple):
    ring: int  # Random, and new each time that the ring starts to keep changes.
    number: int


class AskChange(NamedTuple):
    ask: Ask  # Of one that has gone, the last that was on sale.
    on_sale: bool


class AskRing:
    """Owns the last `KEPT_ASKS` changes to what is on sale. A refresh that changes nothing is left out."""

    def __init__(self, book: Book, clock: Clock, on_change: Callable[[], None]) -> None:
        self._book = book
        self._clock = clock
        self._on_change = on_change
        self._changes: deque[AskChange] = deque(maxlen=KEPT_ASKS)
        self._ring = self._count = self._until_ms = 0

    def keep(self) -> None:
        """For `LINGER_MS` from now."""
        self._until_ms = self._clock.steady_ms() + LINGER_MS
        if not self._ring:
            self._ring = 1 + secrets.randbits(40)
            self._book.watchers.append(self._notice)

    def latest(self) -> Place:
        return Place(self._ring, self._count)

    def after(self, place: Place, most: int) -> list[AskChange] | None:
        """None if some of them are no longer kept."""
        start = place.number - (self._count - len(self._changes))
        if place.ring != self._ring or not 0 <= start <= len(self._changes):
            return None
        return list(islice(self._changes, start, start + most)) if place.number < self._count else []

    def _notice(self, old: Ask | None, new: Ask | None) -> None:
        if self._clock.steady_ms() > self._until_ms:
            self._ring = 0
            self._book.watchers.remove(self._notice)
            return self._changes.clear()
        old, new = (ask if ask and is_on_sale(ask) else None for ask in (old, new))
        if (ask := new or old) and not (old and new and _terms(old) == _terms(new)):
            self._changes.append(AskChange(ask, new is not None))
            self._count += 1
            self._on_change()
        return None


def _terms(ask: Ask) -> object:
    return ask.offer and ask.offer.text, ask.free, ask.hubs
