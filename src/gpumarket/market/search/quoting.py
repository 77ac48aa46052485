"""Candidates that the index cannot judge or price, put in order by the rules of `matching`."""

import heapq
from typing import NamedTuple

from gpumarket.market.ask import Ask
from gpumarket.market.search.ladder import Place, Rung
from gpumarket.market.search.matching import matcher
from gpumarket.market.search.request import Request
from gpumarket.market.steps import ASKS_AT_ONCE


class _Quoted(NamedTuple):
    """The ask that was priced, whatever the book holds by the time its turn comes."""

    ask: Ask


class Quoting:
    """Holds each match of one search until no rung that is still to come can be cheaper."""

    def __init__(self, request: Request) -> None:
        self._match = matcher(request)
        self._held: list[Rung] = []  # A heap. In place of a slot each has a number of its own.
        self._number = 0

    def hold(self, rungs: list[Rung], is_exact: bool) -> None:
        for rate, key, _, size, held in rungs:
            ask = held.ask
            assert ask and ask.offer
            if not is_exact:
                if (quote := self._match(ask.offer, ask.free)) is None:
                    continue
                rate, size = quote.rate or 0, quote.size
            self._number += 1
            heapq.heappush(self._held, (rate, key, self._number, size, _Quoted(ask)))

    def due(self, place: Place | None) -> list[Rung]:
        """Some of those below this place. None is above every rung."""
        held, due = self._held, list[Rung]()
        while held and len(due) < ASKS_AT_ONCE and (place is None or held[0] < place):
            due.append(heapq.heappop(held))
        return due
