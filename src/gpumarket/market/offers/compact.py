"""A quick way to read the JSON that nodes write, since every new ask brings some."""

import re
from contextlib import suppress
from decimal import Decimal

import msgspec

from gpumarket.records.jsontext import load_json

_DIGITS_AS_ZEROS = bytes.maketrans(b"123456789", b"000000000")
_LONG_NUMBER = b"0" * 30
_PLAIN_FRACTION = re.compile(r"-?[0-9]+\.[0-9]+")


def load_compact(text: str, max_depth: int) -> object:
    """As `load_json`, which judges any text that does not come out the same when it is written again.

    One that does has no key twice in an object."""
    with suppress(ValueError, msgspec.MsgspecError):
        data = text.encode()
        if data.count(b"{") + data.count(b"[") <= max_depth and _LONG_NUMBER not in data.translate(
            _DIGITS_AS_ZEROS
        ):
            value = _decode(data)
            if _encode(value) == data:
                return value
    return load_json(text, max_depth)


def _fraction(text: str) -> Decimal | None:
    """None, which is written otherwise, for a number with an exponent."""
    return Decimal(text) if _PLAIN_FRACTION.fullmatch(text) else None


_decode = msgspec.json.Decoder(float_hook=_fraction).decode
_encode = msgspec.json.Encoder(decimal_format="number").encode
