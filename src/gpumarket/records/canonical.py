"""The values that a record may hold, and their RFC 8785 bytes."""

import json
from decimal import Decimal
from typing import TypeAlias

import rfc8785

from gpumarket.records.errors import BadInput, quoted
from gpumarket.records.fields import MAX_INTEGER

Value: TypeAlias = "dict[str, Value] | list[Value] | str | int | bool | None"

MAX_DEPTH = 32

_sorted_json = json.JSONEncoder(ensure_ascii=False, sort_keys=True, separators=(",", ":")).encode


def checked(value: object, max_depth: int = MAX_DEPTH) -> Value:
    """A copy that holds only what a record may. A whole number counts as an integer however it was encoded."""
    if isinstance(value, str | bool) or value is None or (type(value) is int and abs(value) <= MAX_INTEGER):
        return value
    if isinstance(value, int | float | Decimal):
        if not -MAX_INTEGER <= value <= MAX_INTEGER or value != int(value):
            raise BadInput(f"it holds the number {quoted(value)}, but a record has only integers below 2^53.")
        return int(value)
    if max_depth == 0:
        raise BadInput("it is nested too deep.")
    if isinstance(value, list):
        return [checked(item, max_depth - 1) for item in value]
    if isinstance(value, dict) and {*map(type, value)} <= {str}:
        return {
            key: item if type(item) is str else checked(item, max_depth - 1) for key, item in value.items()
        }
    raise BadInput("it holds a value that JSON cannot carry.")


def canonical_bytes(value: Value) -> bytes:
    text = _sorted_json(value)
    try:
        # With no fractions, sorted JSON differs from RFC 8785 only in how it orders keys past U+FFFF,
        # and it is six times as fast.
        return text.encode() if text.isascii() or max(text) <= "\uffff" else rfc8785.dumps(value)
    except (UnicodeError, rfc8785.CanonicalizationError):
        raise BadInput("it holds text that is not valid Unicode.") from None
