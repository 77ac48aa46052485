"""The ask: a seller's signed, expiring statement of one offer and how much of it is free."""

import hashlib
import re
from collections.abc import Sequence
from functools import lru_cache
from weakref import WeakValueDictionary

from attrs import field, frozen

from gpumarket.market.names import claimed_name
from gpumarket.market.offers.offer import MAX_OFFER_DEPTH, Offer, offer_id, parse_offer
from gpumarket.market.offers.pricing import Size
from gpumarket.records.canonical import Value, holds_proto_key
from gpumarket.records.errors import BadInput, quoted, within
from gpumarket.records.fields import Fields
from gpumarket.records.jsontext import load_json
from gpumarket.records.keys import Identity, read_key
from gpumarket.records.packing import pack, unpack
from gpumarket.records.record import OWN_VERSION, Record, signature_entry
from gpumarket.records.signatures import Check, Signed, check_here
from gpumarket.records.units import format_instant, read_instant

ASK_TYPE = "gpumarket.ask"
MAX_ASK_BYTES = 16_384
MAX_ASK_DEPTH = 16  # Less than a record may have, since a lease holds its ask.
MAX_OFFER_BYTES = 8192
MAX_ADDRS = 16
MAX_LIFE_MS = 15 * 60_000
MAX_EARLY_MS = 30_000
TAG_BYTES = 12

_MARKET = re.compile(r"[a-z0-9][a-z0-9._-]{0,63}")
_PLAIN_FIELDS = 11  # Without `name` and `sigs`.
_MAX_PLAIN_BYTES = MAX_ASK_BYTES - 64  # With room for the numbers of a refresh to be longer.
_MAX_REMEMBERED = 4096

AskKey = tuple[str, str]  # The seller and the offer's id.


class BadAsk(BadInput):
    """An ask that no honest seller writes. `code` names the rule of the validation list that it broke."""


@frozen(eq=False)
class Ask:
    """An ask whose shape and signature are good. Whether it is current is the book's business."""

    id: str
    market: str
    key: AskKey
    seq: int
    created_ms: int
    expires_ms: int
    addrs: tuple[str, ...]
    hubs: tuple[str, ...]
    free: Size
    offer: Offer | None  # None when it is an offer that this version cannot lease.
    bucket: int  # Where it sits in a sync's digest,
    fingerprint: int  # and what it adds there.
    # As it arrived. None for a plain ask, which holds only these fields and is written again from them.
    verbatim: bytes | None = field(repr=False)
    name: str | None = None  # What its seller calls itself.
    tag: bytes = field(default=b"", repr=False)  # Stands for its key on the wire.
    signature: bytes = field(default=b"", repr=False)
    size: int = 0  # What it counts for in a book's limit of bytes.

    @property
    def seller(self) -> str:
        return self.key[0]

    def takes_ious_from(self, buyer: str) -> bool:
        return not self.hubs or (self.offer is not None and buyer in self.offer.allowed)

    @property
    def packed(self) -> bytes:
        if self.verbatim is not None:
            return self.verbatim
        assert self.offer
        body = ask_body(
            self.market, self.seller, self.seq, self.created_ms, self.expires_ms, self.addrs, self.hubs,
            self.offer.text, self.free, self.name,
        )  # fmt: skip
        body["sigs"] = [signature_entry(self.seller, self.signature)]
        return pack(body)

    @property
    def record(self) -> Record:
        return Record.read(unpack(self.packed))


@lru_cache(16)  # So that all asks share one string.
def read_market(text: str) -> str:
    if not _MARKET.fullmatch(text):
        raise BadInput(f"{quoted(text)} is not a market's name: up to 64 of a-z, 0-9, '.', '_' and '-'.")
    return text


def tag_of(key: AskKey) -> bytes:
    return hashlib.sha256("\n".join(key).encode()).digest()[:TAG_BYTES]


def write_ask(
    seller: Identity,
    *,
    market: str,
    offer_text: str,
    free: Size,
    seq: int,
    now_ms: int,
    expires_ms: int,
    addrs: Sequence[str],
    hubs: Sequence[str] = (),
    name: str | None = None,
) -> Ask:
    addrs = addrs[:MAX_ADDRS]
    body = ask_body(market, seller.key, seq, now_ms, expires_ms, addrs, hubs, offer_text, free, name)
    record = Record.write(ASK_TYPE, now_ms, body, seller)
    return _shaped(record, pack(record.to_json()), record.signature_of(seller.key))


def ask_body(
    market: str,
    seller: str,
    seq: int,
    created_ms: int,
    expires_ms: int,
    addrs: Sequence[str],
    hubs: Sequence[str],
    offer_text: str,
    free: Size,
    name: str | None,
) -> dict[str, Value]:
    """All of a plain ask but its signature."""
    body: dict[str, Value] = {
        "openswarm": OWN_VERSION,
        "type": ASK_TYPE,
        "createdAt": format_instant(created_ms),
        "market": market,
        "seller": seller,
        "seq": seq,
        "expiresAt": format_instant(expires_ms),
        "addrs": [*addrs],
        "hubs": [*hubs],
        "offer": offer_text,
        "free": {**free.to_json()},
    }
    if name:
        body["name"] = name
    return body


class _Verified:
    """The asks that were verified last, by their signatures and their bytes, since every peer forwards the same."""

    def __init__(self) -> None:
        self._asks: WeakValueDictionary[bytes, Ask] = WeakValueDictionary()
        self._noted = 0
        self.get = self._asks.get

    def note(self, ask: Ask, packed: bytes | None = None) -> None:
        self._noted = (self._noted + 1) % _MAX_REMEMBERED
        if not self._noted:
            self._asks.clear()
        self._asks[ask.signature] = ask
        if packed:
            self._asks[packed] = ask


verified = _Verified()


def read_ask(packed: bytes) -> Ask:
    (ask,) = read_asks([packed])
    if isinstance(ask, BadAsk):
        raise ask
    return ask


def read_asks(packed_asks: Sequence[bytes], check: Check = check_here) -> list[Ask | BadAsk]:
    """The rules of the validation list that depend on nothing but the bytes. Offers are parsed while `check` works."""
    read: dict[bytes, Ask | BadAsk] = {}
    new: dict[bytes, tuple[Record, bytes | None]] = {}
    batch: dict[bytes, Signed] = {}
    for packed in packed_asks:
        # As an ask's signature is a key there too, it must not pass for that ask.
        if (known := verified.get(packed)) and packed != known.signature:
            read[packed] = known
        elif isinstance(record := _opened(packed), BadAsk):
            read[packed] = record
        else:
            seller = record.body.get("seller")
            signature = record.signature_of(seller)
            if signature and len(record.sigs) == 1 and _is_key(seller):
                if (known := verified.get(signature)) and (known.id, known.signature) == (
                    record.id,
                    signature,
                ):
                    read[packed] = known
                    continue
                batch[packed] = (str(seller), record.signed_bytes, signature)
            new[packed] = (record, signature)
    finish = check([*batch.values()])
    for packed, (record, signature) in new.items():
        read[packed] = _checked(record, packed, signature)
    is_signed = dict(zip(batch, finish(), strict=True))
    for packed, (record, _) in new.items():
        if isinstance(ask := read[packed], Ask):
            try:
                if not is_signed.get(
                    packed
                ):  # It has several signatures, or this finds the words for a bad one.
                    record.require_signers(ask.seller)
                verified.note(ask, packed)
            except BadInput as error:
                read[packed] = BadAsk(f"ask: {error}", "signature")
    return [read[packed] for packed in packed_asks]


def _is_key(value: object) -> bool:
    try:
        return isinstance(value, str) and bool(read_key(value))
    except BadInput:
        return False


def _opened(packed: bytes) -> Record | BadAsk:
    if len(packed) > MAX_ASK_BYTES:
        return BadAsk(f"ask: it has {len(packed)} bytes, but the limit is {MAX_ASK_BYTES}.", "size")
    try:
        return Record.read(unpack(packed), ASK_TYPE, MAX_ASK_DEPTH)
    except BadInput as error:
        return BadAsk(f"ask: {error}", "shape")


def _checked(record: Record, packed: bytes, signature: bytes | None) -> Ask | BadAsk:
    try:
        ask = _shaped(record, packed, signature)
    except BadInput as error:
        return BadAsk(f"ask: {error}", "shape")
    if not 0 < ask.expires_ms - ask.created_ms <= MAX_LIFE_MS:
        return BadAsk("ask: it must expire after it was made, and within 15 minutes.", "life")
    return ask


def _shaped(record: Record, packed: bytes, signature: bytes | None) -> Ask:
    fields = record.fields
    seller = fields.parsed("seller", read_key)
    text = fields.text("offer", MAX_OFFER_BYTES)
    offer: Offer | None
    try:
        offer = parse_offer(text)
        key = (seller, offer.id)
    except BadInput:
        # A later version may write offers that this one cannot read, so only their id is insisted on.
        offer = None
        with within("offer"):
            key = (seller, offer_id(Fields(load_json(text, MAX_OFFER_DEPTH))))
    if b"__proto__" in packed and holds_proto_key(record.to_text().encode()):
        offer = None  # A lease would have to hold the key too.
    if offer and offer.obstacle:
        offer = None
    tag = tag_of(key)
    market, seq = fields.parsed("market", read_market), fields.integer("seq")
    expires_ms = fields.parsed("expiresAt", read_instant)
    addrs, hubs = fields.texts("addrs", MAX_ADDRS), _shared(fields.texts("hubs", MAX_ADDRS))
    free, body = fields.block("free"), record.body
    name = claimed_name(body["name"]) if "name" in body else None
    is_plain = (
        offer is not None
        and len(packed) <= _MAX_PLAIN_BYTES
        and len(body) == _PLAIN_FIELDS + bool(name)
        and (body["openswarm"], body.get("name")) == (OWN_VERSION, name)
        and None not in (body.get("addrs"), body.get("hubs"))
        and (len(free.raw), [*map(len, record.sigs)]) == (3, [3])
    )
    return Ask(
        record.id, market, key, seq, record.created_ms, expires_ms, addrs, hubs, Size.read(free), offer,
        tag[0], int(record.id[-64:-48], 16), None if is_plain else packed, name, tag, signature or b"", len(packed),
    )  # fmt: skip


@lru_cache(64)
def _shared(hubs: tuple[str, ...]) -> tuple[str, ...]:
    """A market's sellers name the same few."""
    return hubs
