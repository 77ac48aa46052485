"""An OpenServer offer of GPUs, parsed once and kept beside the text that it came from."""

from collections.abc import Callable
from functools import lru_cache
from typing import NamedTuple, TypeVar
from weakref import WeakValueDictionary

import orjson
from msgspec import Struct

from gpumarket.market.offers.compact import load_compact
from gpumarket.market.offers.gpu import Gpu
from gpumarket.market.offers.labels import Labels, derived_labels, slug, typed_labels
from gpumarket.market.offers.price_blocks import read_pricing
from gpumarket.market.offers.pricing import Pricing
from gpumarket.market.offers.terms import TERMS_KEY, JobTerms, PaymentTerms
from gpumarket.records.bounds import MAX_ALLOWED
from gpumarket.records.errors import BadInput
from gpumarket.records.fields import Fields
from gpumarket.records.keys import read_key
from gpumarket.records.units import read_iso

MAX_OFFER_DEPTH = 16
STOCKS = ("in_stock", "out_of_stock", "preorder", "unknown")

T = TypeVar("T")
_MOST_SHARED, _LONGEST_SHARED = 2048, 1024


class Offer(Struct, frozen=True, eq=False, weakref=True):
    """A book holds one for each seller. So offers share their parts."""

    text: str  # JSON, with the seller's own numbers and unknown keys.
    id: str
    gpu: Gpu
    pricing: Pricing
    obstacle: str | None  # Why its price cannot be a lease's, if it cannot.
    stock: str
    updated_ms: int | None
    disk_gb: int | None
    labels: Labels
    terms: PaymentTerms
    allowed: tuple[str, ...]  # Keys that may pay in IOUs although the seller has a hub, and may run jobs.
    jobs: JobTerms | None
    is_detected: bool  # The seller's node found its cards through their driver. Nobody else can check that.
    can_prove: bool  # Its seller answers challenges of its cards.
    has_auto_price: bool
    closes_ms: int | None  # When the seller will take its cards back.

    def is_open_for(self, term_ms: int | None, now_ms: int) -> bool:
        return self.closes_ms is None or now_ms + (term_ms or 0) <= self.closes_ms

    @property
    def hidden(self) -> bool:
        return self.stock in ("out_of_stock", "preorder")

    def same_goods(self, other: "Offer") -> bool:
        """Whether a buyer who chose `other` would get what it chose, price aside."""
        mine, theirs = ((o.id, o.gpu, o.disk_gb, o.labels, o.terms, o.jobs) for o in (self, other))
        return mine == theirs


# A refreshed ask repeats its offer's text, so an offer is parsed only while nothing holds it yet.
_parsed: WeakValueDictionary[str, Offer] = WeakValueDictionary()


def parse_offer(text: str) -> Offer:
    offer = _parsed.get(text)
    if offer is None:
        offer = _parsed[text] = read_offer(Fields(load_compact(text, MAX_OFFER_DEPTH)), text)
    return offer


class _Shared(dict[bytes, T]):
    """Most sellers state the same few cards, labels and terms, so each of those is read and kept only once."""

    def of(self, written: object, read: Callable[..., T], *blocks: object) -> T:
        """`written` is all that `read` looks at."""
        try:
            text = orjson.dumps(written)
        except TypeError:  # It has a fraction or a huge number.
            return read(*blocks)
        if (found := self.get(text)) is None:
            found = read(*blocks)
            if len(self) >= _MOST_SHARED:
                self.clear()
            if len(text) <= _LONGEST_SHARED:
                self[text] = found
        return found


class _Own(NamedTuple):
    """What an offer says under our own key: the last fields of `Offer`, in their order."""

    terms: PaymentTerms
    allowed: tuple[str, ...]
    jobs: JobTerms | None
    is_detected: bool
    can_prove: bool
    has_auto_price: bool
    closes_ms: int | None


_gpus, _labels, _owns = _Shared[Gpu](), _Shared[Labels](), _Shared[_Own]()
_one_copy: Callable[[str], str] = lru_cache(_MOST_SHARED)(str)


def gpu_block(offer: Fields) -> Fields | None:
    """The block sits at the top level or in `compute`, and the top level wins."""
    holder = offer if "gpu" in offer else offer.block("compute")
    return holder.block("gpu") if "gpu" in holder else None


def offer_id(offer: Fields) -> str:
    if "id" in offer:
        return offer.text("id", 128)
    return slug(offer.text("name"))[:128] or offer.text("name", 128)


def read_offer(fields: Fields, text: str) -> Offer:
    block = gpu_block(fields)
    if block is None:
        raise BadInput('it has no card. Add one, such as "gpu": {"model": "RTX 4090", "vram_mb": 24576}.')
    gpu = _gpus.of({**block.raw, "range": None}, Gpu.read, block)
    own, compute = fields.block(TERMS_KEY), fields.block("compute")
    pricing, obstacle = read_pricing(fields, block, compute)
    get, of_compute = fields.raw.get, compute.raw.get
    labelled = (get("labels"), get("location"), of_compute("arch"), of_compute("model"))
    return Offer(
        text,
        _one_copy(offer_id(fields)),
        gpu,
        pricing,
        obstacle,
        _one_copy(fields.choice("stock", STOCKS)) if "stock" in fields else "unknown",
        fields.parsed("updated", read_iso) if "updated" in fields else None,
        _disk_gb(fields) if "storage" in fields else None,
        _labels.of((labelled, gpu.model, gpu.driver, gpu.runtime), _read_labels, fields, gpu),
        *_owns.of({**own.raw, "host": None}, _read_own, own),  # The host's size is only for people.
    )


def _read_labels(offer: Fields, gpu: Gpu) -> Labels:
    return typed_labels(offer.block("labels")) | derived_labels(offer, gpu)


def _read_own(own: Fields) -> _Own:
    return _Own(
        terms=PaymentTerms.read(own),
        allowed=tuple(map(read_key, own.texts("allow", MAX_ALLOWED))),
        jobs=JobTerms.read(own.block("jobs")) if own.raw.get("jobs") else None,
        is_detected=own.raw.get("source") == "detected",
        can_prove=own.raw.get("proofs") is True,
        has_auto_price=own.flag("autoPrice"),
        closes_ms=own.parsed("closesAt", read_iso) if "closesAt" in own else None,
    )


def _disk_gb(offer: Fields) -> int | None:
    disks = [Fields(disk, f"storage[{at}]") for at, disk in enumerate(offer.items("storage", 64))]
    sizes = [disk.number("size_gb", 2**30) for disk in disks if "size_gb" in disk]
    return int(sum(sizes)) if sizes else None
