"""What each card costs across a market."""

from bisect import bisect_left, insort
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache
from itertools import starmap
from typing import NamedTuple, Self

from gpumarket.market.ask import AskKey
from gpumarket.market.offers.gpu import Gpu
from gpumarket.market.offers.names import CardName
from gpumarket.market.offers.offer import Offer
from gpumarket.market.offers.pricing import Size
from gpumarket.market.search.backlog import Stock
from gpumarket.market.seniority import ByRank, Rank, count, medians


class CardPrices(NamedTuple):
    """Micro-dollars for one card for an hour, at each offer's smallest size. In the median, a seller counts once."""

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


class _Card:
    """The offers of one title."""

    __slots__ = ("cards", "kinds", "rates", "rates_of", "votes")

    def __init__(self) -> None:
        self.cards = 0
        self.kinds = Counter[tuple[CardName, int | None]]()  # What a request looks at.
        self.rates: list[int] = []  # In order, as are those below.
        self.rates_of: dict[str, tuple[int, ...]] = {}  # By seller.
        self.votes: ByRank = [[] for _ in Rank]  # The median of each seller's.


class _Seller(NamedTuple):
    rank: Rank  # Under which its votes are.
    titles: tuple[str, ...]


_seller = lru_cache(1024)(_Seller)  # Most sell one card, and share this with the others who sell it.


class Depth:
    """Kept as offers come and go, so that reading it does not depend on how many there are."""

    def __init__(self, rank_of: Callable[[str], Rank] = lambda _: Rank.FRESH) -> None:
        self._rank_of = rank_of
        self._cards: dict[str, _Card] = {}
        self._sellers: dict[str, _Seller] = {}

    @classmethod
    def of_catalog(cls, offers: Iterable[Offer]) -> Self:
        """The user chose whose offers these are, so each counts for itself."""
        depth = cls()
        for number, offer in enumerate(offers):
            depth.count(str(number), offer, None, 1)
        return depth

    def replace(self, key: AskKey, old: Stock | None, new: Stock | None) -> None:
        for stock, sign in ((old, -1), (new, 1)):
            if stock:
                self.count(key[0], stock.offer, stock.free, sign)

    def count(self, seller: str, offer: Offer, free: Size | None, sign: int) -> None:
        if (rate := rate_per_card(offer, free)) is None:
            return
        title, capacity = card_title(offer.gpu), offer.pricing.capacity
        card = self._cards.get(title) or self._cards.setdefault(title, _Card())
        card.cards += sign * min((free or capacity).cards, capacity.cards)
        card.kinds[kind := (offer.gpu.card, offer.gpu.vram_mb)] += sign
        if not card.kinds[kind]:
            del card.kinds[kind]
        _count_in(card.rates, rate, sign)

        self.rerank(seller, rank := self._rank_of(seller))  # It may have left the book and come back.
        own, votes = [*card.rates_of.pop(seller, ())], card.votes[rank]
        titles = self._sellers.pop(seller).titles if seller in self._sellers else ()
        if own:
            _count_in(votes, _middle(own), -1)
        else:
            titles += (title,)
        _count_in(own, rate, sign)
        if own:
            insort(votes, _middle(own))
            card.rates_of[seller] = tuple(own)
        else:
            titles = tuple(each for each in titles if each != title)
        if titles:
            self._sellers[seller] = _seller(rank, titles)
        if not card.rates:
            del self._cards[title]

    def rerank(self, seller: str, new: Rank) -> None:
        if (was := self._sellers.get(seller)) and was.rank != new:
            self._sellers[seller] = _seller(new, was.titles)
            for card in map(self._cards.__getitem__, was.titles):
                _count_in(card.votes[was.rank], vote := _middle(card.rates_of[seller]), -1)
                insort(card.votes[new], vote)

    def prices(self, is_wanted: Callable[[CardName, int | None], bool] = lambda *_: True) -> list[CardPrices]:
        """The deepest card first."""
        wanted = [title for title, card in self._cards.items() if any(starmap(is_wanted, card.kinds))]
        return [self._row(title) for title in sorted(wanted, key=self._place)]

    def sellers(self, title: str) -> int:
        return len(self._cards[title].rates_of) if title in self._cards else 0

    def _row(self, title: str) -> CardPrices:
        card = self._cards[title]
        median = sum(medians(card.votes)) // 2
        return CardPrices(title, len(card.rates), card.cards, card.rates[0], median, card.rates[-1])

    def _place(self, title: str) -> tuple[int, int, int, int, str]:
        """By sellers with a history, and then by all. A card that one key alone lists among many comes last."""
        card = self._cards[title]
        sellers, with_history = len(card.rates_of), count(card.votes[Rank.SETTLED :])
        breadth = len(self._sellers[next(iter(card.rates_of))].titles) if sellers == 1 else 0
        return -with_history, -sellers, breadth, -len(card.rates), title


def _count_in(rates: list[int], rate: int, sign: int) -> None:
    if sign > 0:
        insort(rates, rate)
    else:
        del rates[bisect_left(rates, rate)]


def _middle(rates: Sequence[int]) -> int:
    return rates[0] if len(rates) == 1 else (rates[len(rates) // 2] + rates[(len(rates) - 1) // 2]) // 2
