"""Signed things for tests that need no node."""

from gpumarket.lease.agreement import Agreement, Limits
from gpumarket.market.ask import write_ask
from gpumarket.market.offers.offer import parse_offer
from gpumarket.market.search.index import Match
from gpumarket.market.steps import finish
from gpumarket.records.jsontext import dump_json
from gpumarket.records.keys import Identity
from sim.market import offer

NOW = 1_800_000_000_000
SELLER, BUYER, STRANGER, HUB = (Identity(bytes([n]) * 32) for n in (1, 2, 3, 4))


def parsed(written):
    return parse_offer(dump_json(written))


def ask(written=None, *, seller=SELLER, seq=1, now=NOW, life=180_000, free=None, market="sim"):
    known = parsed(written or offer())
    free = known.pricing.capacity if free is None else known.pricing.capacity._replace(cards=free)
    return write_ask(
        seller,
        market=market,
        offer_text=known.text,
        free=free,
        seq=seq,
        now_ms=now,
        expires_ms=now + life,
        addrs=[],
    )


def agreement(
    usd="3.6", term_ms=None, budget=None, nonce="n", *, hub=None, seller=SELLER, now=NOW, for_job=False
):
    chosen = ask(offer(usd=usd), seller=seller)
    size = chosen.offer.pricing.stated
    match = Match(chosen.offer.pricing.rate(size), size, chosen)
    return Agreement.propose(BUYER, match, Limits(term_ms, budget, for_job), now, nonce, hub)


def best(book, *arguments, **keywords):
    return finish(book.search(*arguments, **keywords))
