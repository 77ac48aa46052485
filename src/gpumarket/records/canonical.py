"""The values that a record may hold, and their RFC 8785 bytes."""

import re
from decimal import Decimal
from typing import TypeAlias

import orjson

from gpumarket.records.errors import BadInput, quoted
from gpumarket.records.fields import MAX_INTEGER

Value: TypeAlias = "dict[str, Value] | list[Value] | str | int | bool | None"

MAX_DEPTH = 32

_NOT_JSON = "it holds a value that JSON cannot carry."
_PAST_UFFFF = re.compile(rb"[\xf0-\xf4]")  # In UTF-8.


def checked(value: object, max_depth: int = MAX_DEPTH) -> Value:
    """A copy that holds only what a record may. A whole number counts as an integer however it was encoded."""
    if max_depth and isinstance(value, dict):
        copy = dict(value)
        for key, item in value.items():
            if type(key) is not str:
                raise BadInput(_NOT_JSON)
            if not (type(item) is str or (type(item) is int and 0 <= item <= MAX_INTEGER)):
                copy[key] = checked(item, max_depth - 1)
        return copy
    if max_depth and isinstance(value, list):
        return [item if type(item) is str else checked(item, max_depth - 1) for item in value]
    if value is None or isinstance(value, str | bool):
        return value
    if isinstance(value, int | float | Decimal):
        if not -MAX_INTEGER <= value <= MAX_INTEGER or value != int(value):
            raise BadInput(f"it holds the number {quoted(value)}, but a record has only integers below 2^53.")
        return int(value)
    raise BadInput(_NOT_JSON if max_depth else "it is nested too deep.")


def canonical_bytes(value: Value) -> bytes:
    """With no fractions, sorted JSON differs from RFC 8785 only in how it orders keys past U+FFFF."""
    try:
        data = orjson.dumps(value, option=orjson.OPT_SORT_KEYS)
    except orjson.JSONEncodeError:
        raise BadInput("it holds text that is not valid Unicode.") from None
    if data.isascii() or not _PAST_UFFFF.search(data):
        return data
    import rfc8785

    return rfc8785.dumps(value)


def holds_proto_key(compact_json: bytes) -> bool:
    """JavaScript's msgpack refuses the whole message that has one, and a careless reader makes it a prototype."""
    return b'{"__proto__":' in compact_json or b',"__proto__":' in compact_json
