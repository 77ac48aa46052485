"""Turns what a seller wrote into the offer that its asks carry."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from decimal import Decimal
from itertools import islice

from gpumarket.market.book import MAX_OFFERS_PER_SELLER
from gpumarket.market.offers.descriptor import Descriptor, describe_offer
from gpumarket.market.offers.labels import STANDARD_KEYS, typed_labels
from gpumarket.market.offers.offer import Offer, offer_id, parse_offer
from gpumarket.market.offers.slips import slips_in
from gpumarket.market.offers.terms import TERMS_KEY, JobTerms, PaymentTerms
from gpumarket.market.offers.tidy import tidy_offer
from gpumarket.market.plain_ask import MAX_OFFER_BYTES
from gpumarket.market.search.affinity import as_number
from gpumarket.records.errors import BadInput, quoted, within
from gpumarket.records.fields import Fields
from gpumarket.records.jsontext import dump_json, load_json
from gpumarket.records.money import short_usd
from gpumarket.records.units import format_duration, format_instant

_THE_NODES_OWN = (
    "autoPrice",
    "closesAt",
    "measured",
    "proofs",
)  # A file may be a copy of what a node published.


@dataclass(frozen=True, slots=True)
class Choices:
    """What the seller set beside the file. Each wins over what the file says."""

    terms: Mapping[str, int] = field(default_factory=dict)  # By the names of `PaymentTerms`.
    labels: Mapping[str, object] = field(default_factory=dict)
    allowed: Sequence[str] = ()
    source: str = "declared"
    has_auto_price: bool = False


def offers_to_sell(document: object, choices: Choices, now_ms: int) -> list[Offer]:
    """Every offer of an offer, a list or a descriptor. One bad offer fails them all."""
    descriptor = Descriptor.read(document)
    if not descriptor.offers:
        raise BadInput("it holds no offer.")
    if len(descriptor.offers) > MAX_OFFERS_PER_SELLER:
        raise BadInput(
            f"it holds {len(descriptor.offers)} offers, but one node may have {MAX_OFFERS_PER_SELLER}."
        )
    offers: dict[str, Offer] = {}
    for position, written in enumerate(descriptor.offers):
        with within(describe_offer(written, position)):
            offer = _to_sell(
                Fields(tidy_offer(written)), choices, descriptor.updated or format_instant(now_ms)
            )
            if offer.id in offers:
                raise BadInput(f"another offer has the id {quoted(offer.id)} too. Give each its own.")
        offers[offer.id] = offer
    return list(offers.values())


def slips_of(document: object) -> list[str]:
    return [
        f"{describe_offer(written, position)}: {slip}"
        for position, written in enumerate(Descriptor.read(document).offers)
        for slip in islice(slips_in(written), 8)
    ]


def _to_sell(written: Fields, choices: Choices, updated: str) -> Offer:
    own = written.block(TERMS_KEY)
    terms = replace(PaymentTerms.read(own), **choices.terms)
    allow = {"allow": sorted(set(choices.allowed))} if choices.allowed else {}
    kept = {key: value for key, value in own.raw.items() if key not in _THE_NODES_OWN}
    origin = {"source": choices.source, **({"autoPrice": True} if choices.has_auto_price else {})}
    identifier = offer_id(written)
    text = dump_json(
        {
            **written.raw,
            **({"labels": {**written.block("labels").raw, **choices.labels}} if choices.labels else {}),
            "id": identifier,
            "name": written.raw.get("name") or identifier,
            "model": "p2p",
            "updated": written.raw.get("updated") or updated,
            TERMS_KEY: {**kept, **terms.to_json(), **allow, "jobs": False, **origin},
        }
    )
    offer = _parsed(text)
    if offer.obstacle:
        raise BadInput(offer.obstacle)
    for key, (value,) in typed_labels(Fields(choices.labels, "labels")).items():
        if (
            key in STANDARD_KEYS
            and key.startswith(("compute.", "network.", "storage."))
            and as_number(value) is None
        ):
            raise BadInput(f"the label {key} is {quoted(value)}, but must be a plain number, such as 1200.")
        if value not in offer.labels[key]:
            raise BadInput(
                f"the label {key} follows from the offer, as {quoted(offer.labels[key][0])}. Change that."
            )
    return offer


def with_jobs(offer: Offer, terms: JobTerms | None) -> Offer:
    written = Fields(load_json(offer.text))
    own = {**written.block(TERMS_KEY).raw, "jobs": terms.to_json() if terms else False}
    return _parsed(dump_json({**written.raw, TERMS_KEY: own}))


def with_auto_price(offer: Offer, is_automatic: bool) -> Offer:
    return _with_flag(offer, "autoPrice", is_automatic)


def with_proofs(offer: Offer, can_prove: bool) -> Offer:
    return offer if offer.can_prove == can_prove else _with_flag(offer, "proofs", can_prove)


def _with_flag(offer: Offer, name: str, is_set: bool) -> Offer:
    written = Fields(load_json(offer.text))
    own = {key: value for key, value in written.block(TERMS_KEY).raw.items() if key != name}
    return _parsed(dump_json({**written.raw, TERMS_KEY: own | ({name: True} if is_set else {})}))


def with_reclaim_terms(offer: Offer, closes_ms: int | None) -> Offer:
    """For people in `price.commitment`, after whatever the seller wrote there, and for programs beside it."""
    written = Fields(load_json(offer.text))
    price, closes = written.block("price").raw, format_instant(closes_ms) if closes_ms else None
    notice = f", and a job gets {format_duration(offer.jobs.notice_ms)} of notice" if offer.jobs else ""
    terms = [f"spot: the owner may take the card back at any time{notice}", closes and f"closes at {closes}"]
    stated = price.get("commitment")
    commitment = "; ".join(filter(None, [stated if isinstance(stated, str) else None, *terms]))
    own = {**written.block(TERMS_KEY).raw, **({"closesAt": closes} if closes else {})}
    return _parsed(dump_json({**written.raw, "price": {**price, "commitment": commitment}, TERMS_KEY: own}))


def with_measured(offer: Offer, labels: Mapping[str, int]) -> Offer:
    """A label that the seller typed stays as it is. The offer says which were measured."""
    if not (new := {key: value for key, value in labels.items() if key not in offer.labels}):
        return offer
    written = Fields(load_json(offer.text))
    own = {**written.block(TERMS_KEY).raw, "measured": sorted(new)}
    return _parsed(
        dump_json({**written.raw, "labels": {**written.block("labels").raw, **new}, TERMS_KEY: own})
    )


def with_rate(offer: Offer, rate: int, now_ms: int) -> Offer:
    """For an offer in which every card costs the same."""
    written, amount = Fields(load_json(offer.text)), Decimal(short_usd(rate))
    gpu = dict(written.block("gpu").raw)
    if span := written.block("gpu").block("range").raw:
        gpu["range"] = {**span, "price": {**Fields(span).block("price").raw, "amount": amount}}
    price = {**written.block("price").raw, "amount": Decimal(short_usd(rate * offer.pricing.stated.cards))}
    return _parsed(dump_json({**written.raw, "gpu": gpu, "price": price, "updated": format_instant(now_ms)}))


def _parsed(text: str) -> Offer:
    if (size := len(text.encode())) > MAX_OFFER_BYTES:
        raise BadInput(f"it takes {size} bytes, but an ask can carry {MAX_OFFER_BYTES}. Shorten it.")
    return parse_offer(text)
