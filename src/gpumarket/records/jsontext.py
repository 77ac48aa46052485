"""JSON text with exact numbers: a price of 0.1 is read as one tenth, and written back as it came."""

import codecs
import json
from decimal import Decimal
from functools import partial
from typing import NoReturn

import simplejson

from gpumarket.records.canonical import MAX_DEPTH
from gpumarket.records.errors import BadInput, quoted

JSON_LINES = "application/jsonl"
MAX_VALUES = 250_000

_AS_LISTS = bytes.maketrans(b"{}", b"[]")
_ALL_BUT_MARKS = bytes(set(range(256)) - set(b'"[]{},'))
_MAX_DIGITS = 64
_TOO_DEEP = "it is nested more than {} deep."


def decode_text(data: bytes) -> str:
    """The text of a file in UTF-8, UTF-16 or UTF-32, with or without a byte order mark."""
    encoding = json.detect_encoding(data)
    try:
        return codecs.decode(data, encoding)
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise BadInput(f"line {line} is not {encoding.upper()} text. Save the file as UTF-8.") from None


def load_json(
    text: str, max_depth: int = MAX_DEPTH, *, forgiving: bool = False, max_values: int = MAX_VALUES
) -> object:
    """If `forgiving`, a NaN or a key that appears twice becomes a remark, which spoils only its own field."""
    if not text or text.isspace():
        raise BadInput("it is empty.")
    if len(text) > max_values or text.count("{") + text.count("[") > max_depth:
        check_shape(text.encode(errors="replace"), max_depth, max_values)
    try:
        value = _DECODERS[forgiving].decode(text)
    except json.JSONDecodeError as error:
        raise BadInput(f"it is not JSON: {error.msg} at line {error.lineno}, column {error.colno}.") from None
    if "\\ud" in text or "\\uD" in text:
        try:
            dump_json(value).encode()
        except UnicodeError:
            raise BadInput("it holds half of a surrogate pair, which is not text.") from None
    return value


def dump_json(value: object, *, indent: int | None = None, ascii_only: bool = False) -> str:
    separators = (",", ": " if indent else ":")
    return simplejson.dumps(value, ensure_ascii=ascii_only, indent=indent, separators=separators)


def check_shape(data: bytes, max_depth: int = MAX_DEPTH, max_values: int = MAX_VALUES) -> None:
    """Before it is parsed, and with no loop over its values, so that a refusal costs milliseconds.

    A quarter of its values may be lists and objects."""
    if b"\\" in data:
        data = data.replace(b"\\\\", b"").replace(b'\\"', b"")
    marks = data.translate(_AS_LISTS, _ALL_BUT_MARKS)
    if is_few := marks.count(b'"') <= 4 * max_values:
        marks = b"".join(marks.replace(b'""', b"").split(b'"')[::2])  # What is outside of strings.
    if b"[" * (max_depth + 1) in marks and is_few:
        raise BadInput(_TOO_DEEP.format(max_depth))
    if not is_few or (lists := marks.count(b"[")) > max_values // 4 or lists + marks.count(b",") > max_values:
        raise BadInput(
            f"it has more than {max_values:,} values, or {max_values // 4:,} lists and objects.", "too_large"
        )
    marks = marks.replace(b",", b"")
    for _ in range(max_depth):
        marks = marks.replace(b"[]", b"")  # The innermost.
    if b"[]" in marks or b"[" * (max_depth + 1) in marks:
        raise BadInput(_TOO_DEEP.format(max_depth))


def _integer(text: str) -> int:
    return int(text) if len(text) <= _MAX_DIGITS else _no_number(text)


def _decimal(text: str) -> Decimal:
    # Exact arithmetic on 1e999999999 would take minutes and gigabytes.
    if len(text) > _MAX_DIGITS or abs(int(text.lower().partition("e")[2] or 0)) > 400:
        _no_number(text)
    return Decimal(text)


def _no_number(text: str) -> NoReturn:
    raise BadInput(f"it holds {quoted(text)}, which is not a number that can be computed with.")


def _object(forgiving: bool, pairs: list[tuple[str, object]]) -> dict[str, object]:
    if len(found := dict(pairs)) == len(pairs):
        return found
    found = {}
    for key, value in pairs:
        if key in found and not forgiving:
            raise BadInput(f"the key {quoted(key)} appears twice in one object. Remove one of them.")
        found[key] = "(stated twice)" if key in found else value
    return found


_DECODERS = {
    forgiving: json.JSONDecoder(
        parse_float=_decimal,
        parse_int=_integer,
        parse_constant=str if forgiving else _no_number,
        object_pairs_hook=partial(_object, forgiving),
    )
    for forgiving in (False, True)
}
