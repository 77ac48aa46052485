"""What each card costs across a market."""

from collections import defaultdict
from collections.abc import Iterable
from functools import lru_cache
from typing import NamedTuple

from gpumarket.market.gpu import Gpu
from gpumarket.market.offer import Offer
from gpumarket.market.pricing import Size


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
    is_slice = gpu.access in ("mig", "vgpu", "shared") or gpu.vram_mb != gpu.card_vram_mb
    return (
        gpu.card.title[:64] + (f" {vram_mb / 1024:.4g}GB" if vram_mb else "") + (" slice" if is_slice else "")
    )


def rate_per_card(offer: Offer, free: Size | None) -> int | None:
    """None if none of it can be had at an hourly price."""
    size = offer.pricing.size_for(1)
    if size is None or offer.hidden or (free and not size.fits_in(free)):
        return None
    rate = offer.pricing.rate(size)
    return None if rate is None else rate // size.cards


def card_prices(offers: Iterable[tuple[Offer, Size | None]]) -> list[CardPrices]:
    """The deepest card first."""
    found: defaultdict[str, list[tuple[int, int]]] = defaultdict(list)
    for offer, free in offers:
        if (rate := rate_per_card(offer, free)) is not None:
            cards = min((free or offer.pricing.capacity).cards, offer.pricing.capacity.cards)
            found[card_title(offer.gpu)].append((rate, cards))
    rows = []
    for card, pairs in found.items():
        rates = sorted(rate for rate, _ in pairs)
        median = (rates[len(rates) // 2] + rates[(len(rates) - 1) // 2]) // 2
        rows.append(
            CardPrices(card, len(pairs), sum(cards for _, cards in pairs), rates[0], median, rates[-1])
        )
    return sorted(rows, key=lambda row: (-row.offers, row.card))
