"""The usual ask, which has the known fields and its seller's signature and nothing else.

msgspec checks and writes one several times as fast as the code for any record, which reads all the others.
"""

import base64
import binascii
from collections.abc import Sequence
from typing import Annotated, Literal

import msgspec
from msgspec import UNSET, Meta, Struct, UnsetType

from gpumarket.market.offers.pricing import Size
from gpumarket.records.fields import MAX_INTEGER
from gpumarket.records.units import format_instant

MAX_OFFER_BYTES = 8192
MAX_ADDRS = 16

_Integer = Annotated[int, Meta(ge=0, le=MAX_INTEGER)]
_Text = Annotated[str, Meta(min_length=1, max_length=256)]
_Texts = Annotated[tuple[_Text, ...], Meta(max_length=MAX_ADDRS)]


# The fields of each are in the order of their names on the wire, so that their JSON is canonical.
class _Free(Struct, rename="camel", forbid_unknown_fields=True, gc=False):
    cards: _Integer
    ram_mb: _Integer
    vcpu: _Integer


class _Signature(Struct, forbid_unknown_fields=True, gc=False):
    alg: Literal["ed25519"]
    key: str
    sig: str


class PlainAsk(Struct, rename="camel", forbid_unknown_fields=True, kw_only=True, gc=False):
    addrs: _Texts
    created_at: str
    expires_at: str
    free: _Free
    hubs: _Texts
    market: str
    name: str | UnsetType = UNSET
    offer: Annotated[str, Meta(min_length=1, max_length=MAX_OFFER_BYTES)]
    openswarm: Literal["0.1"]
    seller: str
    seq: _Integer
    sigs: tuple[_Signature] | UnsetType = UNSET
    type: Literal["gpumarket.ask"]

    def canonical(self) -> bytes:
        """Only of one with no `sigs`."""
        return _to_json(self)

    def packed(self, signature: bytes) -> bytes:
        entry = _Signature("ed25519", self.seller, base64.b64encode(signature).decode())
        return _to_msgpack(msgspec.structs.replace(self, sigs=(entry,)))


_to_json, _to_msgpack = msgspec.json.Encoder().encode, msgspec.msgpack.Encoder().encode
_from_msgpack = msgspec.msgpack.Decoder(PlainAsk).decode


def plain_ask(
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
) -> PlainAsk:
    return PlainAsk(
        addrs=tuple(addrs),
        created_at=format_instant(created_ms),
        expires_at=format_instant(expires_ms),
        free=_Free(free.cards, free.ram_mb, free.vcpu),
        hubs=tuple(hubs),
        market=market,
        name=name or UNSET,
        offer=offer_text,
        openswarm="0.1",
        seller=seller,
        seq=seq,
        type="gpumarket.ask",
    )


def unpack_plain(packed: bytes) -> tuple[PlainAsk, bytes] | None:
    """With its signature taken out, and unchecked. None if it is not plain."""
    try:
        plain = _from_msgpack(packed)
        if not plain.sigs or plain.sigs[0].key != plain.seller:
            return None
        signature, plain.sigs = binascii.a2b_base64(plain.sigs[0].sig, strict_mode=True), UNSET
    except (msgspec.DecodeError, ValueError):
        return None
    return plain, signature
