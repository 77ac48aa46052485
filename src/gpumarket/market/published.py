"""The book as the offers of an OpenServer descriptor."""

import hashlib
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Mapping
from decimal import Decimal
from heapq import heappop, heappush
from itertools import chain, islice
from typing import Any, NamedTuple, cast

from msgspec import Struct

from gpumarket.market.ask import Ask, AskKey
from gpumarket.market.offers.conforming import conform, harmless
from gpumarket.market.offers.offer import Offer
from gpumarket.market.offers.pricing import Size
from gpumarket.market.offers.terms import TERMS_KEY
from gpumarket.market.prices import card_title, rate_per_card
from gpumarket.market.steps import ASKS_AT_ONCE, Steps, for_each, in_order
from gpumarket.records.jsontext import dump_json, load_json
from gpumarket.records.keys import KEY_PREFIX
from gpumarket.records.money import short_usd
from gpumarket.records.units import format_instant

MAX_PUBLISHED = 1000
MAX_PUBLISHED_CHARACTERS = 2 * 2**20
_FOR_ONE_SELLER, _FOR_FRESH_KEYS = 0.01, 0.5  # Of the room, while others want it.
_WRITTEN_AT_ONCE = 16


class _Row(Struct, order=True, gc=False):
    rate: int
    key: AskKey  # No two have the same, so the rest is never compared.
    ask: Ask
    offer: Offer


class Shown(NamedTuple):
    text: str
    free: Size
    since_ms: int


class Top(NamedTuple):
    offers: list[str]  # Each as JSON text.
    out_of: int
    shown: Mapping[AskKey, Shown]


def top_of_book(
    asks: Iterable[Ask], before: Top | None = None, is_fresh: Callable[[str], bool] = lambda _: False
) -> Steps[Top]:
    """Every card's cheapest offer, then every card's second, and so on, so that cheap cards crowd out no dear ones."""
    by_card: defaultdict[str, list[_Row]] = defaultdict(list)  # Heaps.
    sellers_of: defaultdict[str, set[str]] = defaultdict(set)

    def note(ask: Ask) -> None:
        if ask.offer and (rate := rate_per_card(ask.offer, ask.free)) is not None:
            heappush(by_card[title := card_title(ask.offer.gpu)], _Row(rate, ask.key, ask, ask.offer))
            sellers_of[title].add(ask.seller)

    def place(title: str) -> tuple[bool, int, _Row]:
        """Known cards come first, so that made-up names cannot use up the room."""
        cheapest = by_card[title][0]
        return not cheapest.offer.gpu.card.sizes_gb, -len(sellers_of[title]), cheapest

    yield from for_each(asks, note)
    columns = deque(map(by_card.__getitem__, (yield from in_order([*by_card], place))))
    out_of = sum(map(len, columns))
    offers, room, shown = [], MAX_PUBLISHED_CHARACTERS, {}
    for row in (yield from _within_shares_first(columns, is_fresh)):
        ask, offer = row.ask, row.offer
        # An offer's own `updated` stays as it is when cards are leased or freed. A mere refresh changes nothing.
        was, now = before.shown.get(ask.key) if before else None, Shown(offer.text, ask.free, ask.created_ms)
        now = was if was and was[:2] == now[:2] else now
        text = dump_json(harmless(_published(ask, offer, now.since_ms)))
        if (room := room - len(text)) < 0:
            break
        offers.append(text)
        shown[ask.key] = now
        if not len(offers) % _WRITTEN_AT_ONCE:
            yield
    return Top(offers, out_of, shown)


def _within_shares_first(columns: deque[list[_Row]], is_fresh: Callable[[str], bool]) -> Steps[list[_Row]]:
    """Then the other offers of keys within their own share, and last those beyond it."""
    of_seller, of_fresh, taken = defaultdict[str, float](float), 0.0, 0
    within, beyond_fresh, beyond_own = list[_Row](), list[_Row](), list[_Row]()
    while columns and len(within) < MAX_PUBLISHED:
        row = heappop(column := columns.popleft())
        if column:
            columns.append(column)
        seller, room = row.ask.seller, max(1 / MAX_PUBLISHED, len(row.offer.text) / MAX_PUBLISHED_CHARACTERS)
        is_beyond_own = of_seller[seller] >= _FOR_ONE_SELLER
        of_seller[seller] += room
        if is_beyond_own:
            beyond_own.append(row)
        elif is_fresh(seller) and of_fresh >= _FOR_FRESH_KEYS:
            beyond_fresh.append(row)
        else:
            of_fresh += room * is_fresh(seller)
            within.append(row)
        if not (taken := taken + 1) % ASKS_AT_ONCE:
            yield
    return [*islice(chain(within, beyond_fresh, beyond_own), MAX_PUBLISHED)]


def _published(ask: Ask, offer: Offer, changed_ms: int) -> dict[str, Any]:
    written = cast(dict[str, Any], load_json(offer.text))
    compute = written["compute"] = written.get("compute") or {}
    # One known reader looks for the card only in `compute`, and the top level wins for the others.
    gpu = written["gpu"] = compute["gpu"] = written.get("gpu") or compute["gpu"]
    pricing = offer.pricing
    blocks = (gpu, compute, written.get("memory") or {})
    for block, free, steps in zip(blocks, ask.free, pricing.steps, strict=True):
        if steps and free < steps[-1]:
            span, kept = block["range"], len(range(steps.start, free + 1, steps.step))
            block["range"] = (
                {**span, "max": span["min"] + (kept - 1) * (span.get("step") or 1)} if kept else None
            )
    if pricing.stated.cards > ask.free.cards and (smallest := pricing.size_for(1)):
        # The stated size is no longer free, so the price is stated for one that is.
        price = written["price"]
        for block in filter(lambda block: block.get("range"), blocks):
            block["range"]["price"]["interval"] = block["range"]["price"].get("interval") or price["interval"]
        gpu["count"] = smallest.cards
        price |= {"amount": Decimal(short_usd(pricing.rate(smallest) or 0)), "interval": "hour"}
    conform(written)
    name = harmless(written).get("name")
    short = offer.id if len(offer.id) <= 95 else hashlib.sha256(offer.id.encode()).hexdigest()
    return written | {
        "id": f"{short}@{ask.seller.removeprefix(KEY_PREFIX)[:32]}",  # Sellers choose their ids alone.
        "name": name if isinstance(name, str) and name else offer.gpu.title,
        "kind": "p2p",
        "model": "p2p",
        "stock": "in_stock",
        "updated": format_instant(changed_ms),
        TERMS_KEY: {**(written.get(TERMS_KEY) or {}), "seller": ask.seller, "free": ask.free.to_json()},
    }
