"""What each card costs across a market."""

from bisect import bisect_left, insort
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from functools import lru_cache
from itertools import chain
from typing import NamedTuple

from gpumarket.market.offers.gpu import Gpu
from gpumarket.market.offers.names import CardName
from gpumarket.market.offers.offer import Offer
from gpumarket.market.offers.pricing import Size

_Kind = tuple[str, CardName, int | None]  # Its title, and what a request looks at.


class CardPrices(NamedTuple):
    """Micro-dollars for one card for an hour, each offer counting once, at its smallest size."""

    card: str
    offers: int
    cards: int
    low: int
    median: int
    high: int


@lru_cache(maxsize=4096)
def card_title(gpu: Gpu) -> str:
    """One name for all the spellings of a card. A slice, or another amount of memory, is another card."""
    vram_mb = gpu.vram_mb or (gpu.card.memory_gb or 0) * 1024
    return (
        gpu.card.title[:64]
        + (f" {vram_mb / 1024:.4g}GB" if vram_mb else "")
        + (" slice" if gpu.is_slice else "")
    )


def rate_per_card(offer: Offer, free: Size | None) -> int | None:
    """None if none of it can be had at an hourly price."""
    size = offer.pricing.size_for(1)
    if size is None or offer.hidden or (free and not size.fits_in(free)):
        return None
    rate = offer.pricing.rate(size)
    return None if rate is None else rate // size.cards


class Depth:
    """Kept as offers come and go, so that reading it does not depend on how many there are."""

    def __init__(self, offers: Iterable[tuple[Offer, Size | None]]) -> None:
        self._rates: defaultdict[_Kind, list[int]] = defaultdict(list)  # In order.
        self._cards: Counter[_Kind] = Counter()
        for offer, free in offers:
            self.count(offer, free, 1)

    def count(self, offer: Offer, free: Size | None, sign: int) -> None:
        if (rate := rate_per_card(offer, free)) is None:
            return
        kind, capacity = (
            (card_title(offer.gpu), offer.gpu.card, offer.gpu.vram_mb),
            offer.pricing.capacity,
        )
        rates = self._rates[kind]
        self._cards[kind] += sign * min((free or capacity).cards, capacity.cards)
        if sign > 0:
            insort(rates, rate)
        else:
            del rates[bisect_left(rates, rate)]
        if not rates:
            del self._rates[kind], self._cards[kind]

    def prices(self, is_wanted: Callable[[CardName, int | None], bool] = lambda *_: True) -> list[CardPrices]:
        """The deepest card first."""
        titles: defaultdict[str, list[_Kind]] = defaultdict(list)
        for kind in self._rates:
            if is_wanted(*kind[1:]):
                titles[kind[0]].append(kind)
        rows = []
        for title, kinds in titles.items():
            lists = [self._rates[kind] for kind in kinds]
            rates = lists[0] if len(lists) == 1 else sorted(chain(*lists))
            median = (rates[len(rates) // 2] + rates[(len(rates) - 1) // 2]) // 2
            cards = sum(self._cards[kind] for kind in kinds)
            rows.append(CardPrices(title, len(rates), cards, rates[0], median, rates[-1]))
        return sorted(rows, key=lambda row: (-row.offers, row.card))
