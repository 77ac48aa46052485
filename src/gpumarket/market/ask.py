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
from gpumarket.market.plain_ask import MAX_ADDRS, MAX_OFFER_BYTES, PlainAsk, plain_ask, unpack_plain
from gpumarket.records.canonical import holds_proto_key
from gpumarket.records.errors import BadInput, quoted, within
from gpumarket.records.fields import Fields
from gpumarket.records.jsontext import load_json
from gpumarket.records.keys import Identity, is_key, read_key
from gpumarket.records.packing import unpack
from gpumarket.records.record import Record, id_of, signed_bytes_of
from gpumarket.records.signatures import Check, check_here
from gpumarket.records.units import read_instant

ASK_TYPE = "gpumarket.ask"
MAX_ASK_BYTES = 16_384
MAX_ASK_DEPTH = 16  # Less than a record may have, since a lease holds its ask.
MAX_LIFE_MS = 15 * 60_000
MAX_EARLY_MS = 30_000
TAG_BYTES = 12

_MARKET = re.compile(r"[a-z0-9][a-z0-9._-]{0,63}")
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
        return plain_ask(
            self.market, self.seller, self.seq, self.created_ms, self.expires_ms, self.addrs, self.hubs,
            self.offer.text, self.free, self.name,
        ).packed(self.signature)  # fmt: skip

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


def fingerprint_of(ask_id: str) -> int:
    return int(ask_id[-64:-48], 16)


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
    plain = plain_ask(
        market, seller.key, seq, now_ms, expires_ms, addrs[:MAX_ADDRS], hubs, offer_text, free, name
    )
    canonical = plain.canonical()
    packed = plain.packed(signature := seller.sign(signed_bytes_of(ASK_TYPE, canonical)))
    ask = _shaped_plain(plain, canonical, signature, len(packed)) if _opened_plain(packed) else None
    return ask or _shaped(Record.read(unpack(packed)), packed)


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
    good: dict[bytes, Ask] = {}
    new: dict[bytes, tuple[PlainAsk, bytes, bytes]] = {}
    for packed in packed_asks:
        # An ask's signature is a key there too, and must not pass for that ask.
        if (known := verified.get(packed)) and packed != known.signature:
            good[packed] = known
        elif opened := _opened_plain(packed):
            plain, signature = opened
            canonical, known = plain.canonical(), verified.get(signature)
            if known and (known.id, known.signature) == (id_of(canonical), signature):
                good[packed] = known
            else:
                new[packed] = (plain, canonical, signature)
    if new:
        finish = check([(p.seller, signed_bytes_of(ASK_TYPE, said), sig) for p, said, sig in new.values()])
        shaped = [_shaped_plain(*parts, len(packed)) for packed, parts in new.items()]
        for packed, ask, is_signed in zip(new, shaped, finish(), strict=True):
            if ask and is_signed and _has_a_life(ask):
                verified.note(ask, packed)
                good[packed] = ask
    return [good.get(packed) or _read_any(packed) for packed in packed_asks]


def _opened_plain(packed: bytes) -> tuple[PlainAsk, bytes] | None:
    opened = unpack_plain(packed) if len(packed) <= MAX_ASK_BYTES and b"__proto__" not in packed else None
    return opened if opened and is_key(opened[0].seller) else None


def _shaped_plain(plain: PlainAsk, canonical: bytes, signature: bytes, size: int) -> Ask | None:
    try:
        offer, market = parse_offer(plain.offer), read_market(plain.market)
        created_ms, expires_ms = read_instant(plain.created_at), read_instant(plain.expires_at)
    except BadInput:
        return None
    name = plain.name if isinstance(plain.name, str) else None
    if offer.obstacle or (name is not None and claimed_name(name) != name):
        return None
    ask_id, tag = id_of(canonical), tag_of(key := (plain.seller, offer.id))
    free = Size(plain.free.cards, plain.free.vcpu, plain.free.ram_mb)
    return Ask(
        ask_id, market, key, plain.seq, created_ms, expires_ms, plain.addrs, _shared(plain.hubs), free, offer,
        tag[0], fingerprint_of(ask_id), None, name, tag, signature, size,
    )  # fmt: skip


def _read_any(packed: bytes) -> Ask | BadAsk:
    """Cheapest rule first. It alone rejects an ask."""
    rule = "size"
    try:
        if len(packed) > MAX_ASK_BYTES:
            raise BadInput(f"it has {len(packed)} bytes, but the limit is {MAX_ASK_BYTES}.")
        rule = "shape"
        record = Record.read(unpack(packed), ASK_TYPE, MAX_ASK_DEPTH)
        ask = _shaped(record, packed)
        rule = "life"
        if not _has_a_life(ask):
            raise BadInput("it must expire after it was made, and within 15 minutes.")
        rule = "signature"
        record.require_signers(ask.seller)
    except BadInput as error:
        return BadAsk(f"ask: {error}", rule)
    verified.note(ask, packed)
    return ask


def _has_a_life(ask: Ask) -> bool:
    return 0 < ask.expires_ms - ask.created_ms <= MAX_LIFE_MS


def _shaped(record: Record, packed: bytes) -> Ask:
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
    return Ask(
        id=record.id,
        market=fields.parsed("market", read_market),
        key=key,
        seq=fields.integer("seq"),
        created_ms=record.created_ms,
        expires_ms=fields.parsed("expiresAt", read_instant),
        addrs=fields.texts("addrs", MAX_ADDRS),
        hubs=fields.texts("hubs", MAX_ADDRS),
        free=Size.read(fields.block("free")),
        offer=offer if offer and not offer.obstacle else None,
        tag=(tag := tag_of(key)),
        bucket=tag[0],
        fingerprint=fingerprint_of(record.id),
        verbatim=packed,
        name=claimed_name(fields.raw.get("name")),
        signature=record.signature_of(seller) or b"",
        size=len(packed),
    )


@lru_cache(64)
def _shared(hubs: tuple[str, ...]) -> tuple[str, ...]:
    """A market's sellers name the same few."""
    return hubs
