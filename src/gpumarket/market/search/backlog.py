"""The changes of the book that an index has yet to take in."""

from collections.abc import Callable, Iterable
from itertools import islice

from msgspec import Struct
from msgspec.structs import replace

from gpumarket.market.ask import Ask, AskKey
from gpumarket.market.offers.offer import Offer
from gpumarket.market.offers.pricing import Size
from gpumarket.market.steps import Steps

_AT_ONCE = 64


class Stock(Struct, gc=False):
    """What an index takes from an ask that is on sale."""

    offer: Offer
    free: Size


class Backlog:
    """Keeps indexing off the path by which asks arrive. An ask that changes many times meanwhile is indexed once."""

    def __init__(
        self,
        keys: Iterable[AskKey],
        current: Callable[[AskKey], Ask | None],
        apply: Callable[[AskKey, Stock | None, Stock | None], None],
    ) -> None:
        # Oldest first, each with what the index still has of it.
        self.waiting: dict[AskKey, Stock | None] = dict.fromkeys(keys)
        self._current = current
        self._apply = apply
        self._taken = 0

    def note(self, key: AskKey, old: Ask | None, new: Ask | None) -> None:
        if key not in self.waiting:
            if had := _stock(old):  # Without its text, which would double the book when all prices change.
                had.offer = replace(had.offer, text="")
            self.waiting[key] = had
        # One that came and went unseen is forgotten, or keys that keep changing would grow this without bound.
        if new is None and self.waiting[key] is None:
            del self.waiting[key]

    def catch_up(self) -> Steps[None]:
        """With what has changed so far. Later changes may be left, so that no flood keeps a search waiting."""
        waiting, until = self.waiting, self._taken + len(self.waiting)
        while True:
            for key in [*islice(waiting, _AT_ONCE)]:
                self._apply(key, waiting.pop(key), _stock(self._current(key)))
                self._taken += 1
            if not waiting:
                waiting.clear()  # This frees its table, which would be slow to walk.
            if not waiting or self._taken >= until:
                return
            yield


def _stock(ask: Ask | None) -> Stock | None:
    return (
        Stock(ask.offer, ask.free) if ask and ask.offer and ask.free.cards and not ask.offer.hidden else None
    )
