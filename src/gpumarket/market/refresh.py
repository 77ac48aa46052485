"""The short form of an ask: what may differ from the ask before it, and the seller's ordinary signature."""

import struct
from collections.abc import Sequence
from typing import NamedTuple

from gpumarket.market.ask import ASK_TYPE, MAX_LIFE_MS, TAG_BYTES, Ask, fingerprint_of, read_asks, verified
from gpumarket.market.offers.pricing import Size
from gpumarket.market.plain_ask import plain_ask
from gpumarket.records.errors import BadInput
from gpumarket.records.fields import MAX_INTEGER
from gpumarket.records.packing import pack
from gpumarket.records.record import id_of, signature_entry, signed_bytes_of
from gpumarket.records.signatures import Check, Signed, check_here
from gpumarket.records.units import format_instant

_FORM = struct.Struct(f">{TAG_BYTES}sQQIHII64s")
_LAST_MS = 253_402_300_799_999  # The end of the year 9999.
_CHANGING = ("createdAt", "seq", "expiresAt", "free")

REFRESH_BYTES = _FORM.size
MAX_SHORTENED_BYTES = 4096  # Of the whole ask, so that a few bytes cannot stand for much work.


class Refresh(NamedTuple):
    tag: bytes
    seq: int
    created_ms: int
    life_ms: int
    cards: int
    vcpu: int
    ram_mb: int
    signature: bytes

    def packed(self) -> bytes:
        return _FORM.pack(*self)


def shortened(ask: Ask) -> bytes | None:
    """None if it is too large, or its numbers do not fit."""
    if ask.size > MAX_SHORTENED_BYTES:
        return None
    life_ms = ask.expires_ms - ask.created_ms
    try:
        return _FORM.pack(ask.tag, ask.seq, ask.created_ms, life_ms, *ask.free, ask.signature)
    except struct.error:
        return None


def is_refresh_of(new: Ask, old: Ask) -> bool:
    """Whether a node that holds `old` can make `new` from its short form."""
    if new.verbatim is None and old.verbatim is None:
        return new.offer is old.offer and (new.addrs, new.hubs, new.name) == (old.addrs, old.hubs, old.name)
    blank = dict.fromkeys(_CHANGING)
    return {**new.record.body, **blank} == {**old.record.body, **blank}


def read_refreshes(data: object, most: int) -> list[Refresh]:
    if not isinstance(data, bytes) or len(data) % REFRESH_BYTES or len(data) > most * REFRESH_BYTES:
        raise BadInput(f"refreshes must be {REFRESH_BYTES} bytes each, and at most {most}.")
    refreshes = list(map(Refresh._make, _FORM.iter_unpack(data)))
    for _, seq, created_ms, life_ms, _, _, _, _ in refreshes:
        if seq > MAX_INTEGER or not 0 < life_ms <= MAX_LIFE_MS or created_ms + life_ms > _LAST_MS:
            raise BadInput("a refresh has numbers that no ask may have.")
    return refreshes


def expand(pairs: Sequence[tuple[Ask, Refresh]], check: Check = check_here) -> list[Ask | None]:
    """Each held ask as its refresh leaves it, or None if the seller did not sign that. Then the refresh is forged,
    or the seller has changed something else meanwhile."""
    asks: list[Ask | None] = []
    places: list[int] = []
    batch: list[Signed] = []
    for base, refresh in pairs:
        known = verified.get(refresh.signature)
        if known and shortened(known) == refresh.packed() and is_refresh_of(known, base):
            asks.append(known)
        elif base.size > MAX_SHORTENED_BYTES:
            asks.append(None)
        elif base.verbatim is not None:
            asks.append(_expand_verbatim(base, refresh))
        else:
            ask, message = _expand_plain(base, refresh)
            places.append(len(asks))
            asks.append(ask)
            batch.append((base.key[0], message, refresh.signature))
    for at, is_good in zip(places, check(batch)(), strict=True):
        if is_good and (good := asks[at]):
            verified.note(good)
        else:
            asks[at] = None
    return asks


def _expand_plain(base: Ask, refresh: Refresh) -> tuple[Ask, bytes]:
    """Nothing is parsed, and all that has not changed is shared with `base`."""
    assert base.offer
    _, seq, created_ms, life_ms, _, _, _, signature = refresh
    expires_ms, free = created_ms + life_ms, base.free if refresh[4:7] == base.free else Size(*refresh[4:7])
    market, key, addrs, hubs, name = base.market, base.key, base.addrs, base.hubs, base.name
    plain = plain_ask(market, key[0], seq, created_ms, expires_ms, addrs, hubs, base.offer.text, free, name)
    ask_id = id_of(canonical := plain.canonical())
    ask = Ask(
        ask_id, market, key, seq, created_ms, expires_ms, addrs, hubs, free, base.offer,
        base.bucket, fingerprint_of(ask_id), None, name, base.tag, signature, base.size,
    )  # fmt: skip
    return ask, signed_bytes_of(ASK_TYPE, canonical)


def _expand_verbatim(base: Ask, refresh: Refresh) -> Ask | None:
    created_at, expires_at = map(format_instant, (refresh.created_ms, refresh.created_ms + refresh.life_ms))
    changes = dict(
        zip(_CHANGING, (created_at, refresh.seq, expires_at, Size(*refresh[4:7]).to_json()), strict=True)
    )
    sigs = [signature_entry(base.seller, refresh.signature)]
    (ask,) = read_asks([pack({**base.record.body, **changes, "sigs": sigs})])
    return ask if isinstance(ask, Ask) else None
