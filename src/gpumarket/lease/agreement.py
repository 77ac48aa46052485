"""The `gpumarket.lease` record: what the buyer proposes and the seller countersigns."""

from dataclasses import dataclass, field
from functools import lru_cache
from typing import Self

from gpumarket.market.ask import read_ask
from gpumarket.market.names import claimed_name
from gpumarket.market.offers.offer import Offer, parse_offer
from gpumarket.market.offers.pricing import Size
from gpumarket.market.offers.terms import PaymentTerms
from gpumarket.market.search.index import Match
from gpumarket.records.bounds import MAX_TERM_MS
from gpumarket.records.errors import BadInput
from gpumarket.records.keys import Identity, read_key
from gpumarket.records.money import MAX_MICRO_USD, format_usd, read_usd
from gpumarket.records.packing import pack, unpack
from gpumarket.records.record import Record
from gpumarket.records.units import HOUR_MS, format_instant, read_instant

LEASE_TYPE = "gpumarket.lease"
ACCEPT_WITHIN_MS = 60_000
MAX_OWN_BYTES = 2048
MAX_OWN_DEPTH = 8
MAX_LEASE_JSON_BYTES = 65_536


@dataclass(frozen=True, slots=True)
class Limits:
    """How the buyer wants a lease to run, and where it is to stop by itself."""

    term_ms: int | None = None
    budget: int | None = None  # Micro-dollars.
    for_job: bool = False  # It is billed from when its container runs, and ends when that does.
    prepay_ms: int = 0  # How far ahead the buyer signs.


@dataclass(frozen=True, slots=True)
class Agreement:
    """It repeats what it needs from the ask, so that a stored lease never depends on parsing an offer."""

    record: Record = field(repr=False)
    market: str
    buyer: str
    seller: str
    offer_id: str
    size: Size
    rate: int  # Micro-dollars an hour.
    terms: PaymentTerms
    limits: Limits
    accept_by_ms: int
    hub: str | None  # The key of the hub that redeems its vouchers. Without one they are IOUs.

    @classmethod
    def propose(
        cls, buyer: Identity, match: Match, limits: Limits, now_ms: int, nonce: str, hub: str | None = None
    ) -> Self:
        fields = {
            "market": match.ask.market,
            "buyer": buyer.key,
            "seller": match.ask.seller,
            "ask": unpack(match.ask.packed),
            "offerId": match.offer.id,
            "size": match.size.to_json(),
            "usdPerHour": format_usd(match.rate),
            **match.offer.terms.to_json(),
            "termMs": limits.term_ms,
            "budgetUsd": None if limits.budget is None else format_usd(limits.budget),
            **({"job": True} if limits.for_job else {}),
            **({"prepayMs": limits.prepay_ms} if limits.prepay_ms else {}),
            "hub": hub,
            **({"revocable": True} if hub else {}),
            "nonce": nonce,
            "acceptBy": format_instant(now_ms + ACCEPT_WITHIN_MS),
        }
        return cls.read(Record.write(LEASE_TYPE, now_ms, fields, buyer))

    @classmethod
    def read(cls, record: Record) -> Self:
        """Checks the shape. The caller knows whose signatures to require."""
        fields = record.fields
        fields.text("nonce", 64)
        accept_by_ms = fields.parsed("acceptBy", read_instant)
        if accept_by_ms - record.created_ms > ACCEPT_WITHIN_MS:
            raise BadInput("acceptBy must be at most 60 s after createdAt.")
        return cls(
            record=record,
            market=fields.text("market"),
            buyer=fields.parsed("buyer", read_key),
            seller=fields.parsed("seller", read_key),
            offer_id=fields.text("offerId", 128),
            size=Size.read(fields.block("size")),
            rate=fields.parsed("usdPerHour", read_usd),
            terms=PaymentTerms.read(fields),
            limits=Limits(
                term_ms=fields.integer("termMs", 1, MAX_TERM_MS) if "termMs" in fields else None,
                budget=fields.parsed("budgetUsd", read_usd) if "budgetUsd" in fields else None,
                for_job=fields.flag("job"),
                prepay_ms=fields.integer("prepayMs", 0, MAX_TERM_MS) if "prepayMs" in fields else 0,
            ),
            accept_by_ms=accept_by_ms,
            hub=fields.parsed("hub", read_key) if "hub" in fields else None,
        )

    @property
    def id(self) -> str:
        return self.record.id

    @property
    def is_revocable(self) -> bool:
        """Whether its buyer can take its hold back, so long as no voucher has been redeemed."""
        return self.record.body.get("revocable") is True

    @property
    def offer(self) -> Offer | None:
        """As the ask inside it stated it."""
        return read_ask(pack(self.record.body.get("ask"))).offer

    @property
    def claimed(self) -> Offer | None:
        """The same, without checking the ask again, which is too slow for a long list."""
        ask = self.record.body.get("ask")
        return (
            _offer_in(text) if isinstance(ask, dict) and isinstance(text := ask.get("offer"), str) else None
        )

    @property
    def match(self) -> Match | None:
        """That it was made from."""
        ask = read_ask(pack(self.record.body.get("ask")))
        return Match(self.rate, self.size, ask) if ask.offer else None

    @property
    def seller_name(self) -> str | None:
        """What the seller called itself in that ask."""
        ask = self.record.body.get("ask")
        return claimed_name(ask.get("name")) if isinstance(ask, dict) else None

    def value(self, duration_ms: int) -> int:
        """Micro-dollars for this much time. It is always applied to a total, so rounding never adds up."""
        return duration_ms * self.rate // HOUR_MS

    def time_for(self, amount: int) -> int:
        """The most time that this many micro-dollars pay for, within the term and the budget."""
        return min(self.cap_ms, _time_for(amount, self.rate))

    @property
    def cap_ms(self) -> int:
        """The most time that can be billed: the term, or what the budget buys if that is less."""
        budget = MAX_MICRO_USD if self.limits.budget is None else self.limits.budget
        return min(self.limits.term_ms or MAX_TERM_MS, _time_for(budget, self.rate))


@lru_cache(256)
def _offer_in(text: str) -> Offer | None:
    try:
        return parse_offer(text)
    except BadInput:
        return None


def _time_for(amount: int, rate: int) -> int:
    return ((amount + 1) * HOUR_MS - 1) // rate if rate else MAX_TERM_MS


def small_record(value: object, of_type: str) -> Record:
    """A record from the other side. It is stored, and handed on inside lists, so it may not be padded or deep."""
    if of_type == LEASE_TYPE:
        record = Record.received(value, of_type, MAX_LEASE_JSON_BYTES)
        size = len(pack({key: item for key, item in record.to_json().items() if key != "ask"}))
    else:
        record = Record.received(value, of_type, MAX_OWN_BYTES, MAX_OWN_DEPTH)
        size = len(record.to_text())
    if size > MAX_OWN_BYTES:
        raise BadInput(f"it has more than {MAX_OWN_BYTES} bytes.")
    return record
