"""From a value as a person or a program gives it, with a unit of its own, to the API's JSON."""

import os
import re
from collections.abc import Callable, Mapping, Sequence
from datetime import timedelta
from decimal import Decimal
from pathlib import Path
from typing import NoReturn

from gpumarket.client.home import typed_path
from gpumarket.lease.jobs.mounts import split_data
from gpumarket.records.errors import BadInput, quoted, within
from gpumarket.records.money import format_usd, usd_of
from gpumarket.records.units import typed_bandwidth_bps, typed_duration_ms, typed_size_mb

Duration = str | timedelta

_PATHS = ("inputs", "outputs", "data", "each")
_EXAMPLES = {  # By a field's unit, or its name.
    "_mb": "24GB",
    "_gb": "500GB",
    "_ms": "2h",
    "_bps": "100Mbit",
    "max_latency_ms": "50ms",
    "replace_ms": "5m",
}


def converted(name: str, value: object) -> object:
    """For the field of this name, whose ending says its unit."""
    return (_BY_NAME.get(name) or _BY_UNIT.get(_unit_of(name), _plain))(value)


def unit_example(name: str) -> str:
    example = _EXAMPLES.get(name) or _EXAMPLES.get(_unit_of(name))
    return f" With a unit: {example}." if example else ""


def _unit_of(name: str) -> str:
    return "_" + name.rpartition("_")[2]


def usd(value: object) -> str:
    if isinstance(value, float):
        raise BadInput(f'{value} is a float, which cannot hold money exactly. Write "{value}", or a Decimal.')
    return format_usd(usd_of(value))


def duration_ms(value: object) -> int:
    if isinstance(value, timedelta):
        return value // timedelta(milliseconds=1)
    return typed_duration_ms(str(value))


def seconds(name: str, value: Duration) -> float:
    with within(name):
        return max(0, duration_ms(value)) / 1000


def location(value: object) -> str:
    if not isinstance(value, str | os.PathLike) or not (text := os.fsdecode(value)) or "\0" in text:
        _refuse(value, "a path")
    return str(typed_path(text).absolute())


def with_node_paths(order: Mapping[str, object]) -> dict[str, object]:
    """For checking it here. A path of Windows is none of a node's, which is sent the files in its place."""

    def rooted(value: object) -> object:
        if isinstance(value, list):
            return [*map(rooted, value)]
        return f"/{value}" if isinstance(value, str) and Path(value).drive else value

    return {name: rooted(value) if name in _PATHS else value for name, value in order.items()}


def _data(value: object) -> list[str]:
    pairs = (
        split_data(each) if isinstance(each, str) else _refuse(each, "DIR:/PATH") for each in _some(value)
    )
    return [f"{location(folder)}:{place}" for folder, place in pairs]


def _secrets(value: object) -> dict[str, object]:
    if not isinstance(value, Mapping) or not all(isinstance(each, str) for each in value.values()):
        raise BadInput("it must be a dict of texts.")
    return {str(name): text for name, text in value.items()}


def _latency_ms(value: object) -> int:
    try:
        return duration_ms(value)
    except BadInput:
        _refuse(value, "a time with a unit, like 50ms")


def _size_mb(value: object) -> int:
    return typed_size_mb(str(value))


def _plain(value: object) -> object:
    if isinstance(value, Sequence) and not isinstance(value, str | bytes):
        return [*map(_plain, value)]
    return value if isinstance(value, str | int) else _refuse(value, "text, a whole number, a bool or a list")


def _list(value: object) -> list[object]:
    if isinstance(value, str | bytes) or not isinstance(value, Sequence):
        _refuse(value, "a list")
    return [_plain(item) for item in value]


def _some(value: object) -> list[object]:
    return [value] if isinstance(value, str) else _list(value)


def _models(value: object) -> list[object]:
    return _some(value) or _refuse(value, "at least one model. Leave it out to take any")


def _share(value: object) -> Decimal:
    if type(value) not in (int, float, Decimal) or not (share := Decimal(str(value))).is_finite():
        _refuse(value, "a number from 0 to 1")
    return share


def _variables(value: object) -> dict[str, object]:
    if not isinstance(value, Mapping):
        _refuse(value, "a dict of texts")
    return {str(name): _plain(text) for name, text in value.items()}


def idempotency_key(value: object) -> str:
    if not isinstance(value, str) or not re.fullmatch("[!-~]{1,255}", value):
        _refuse(value, "1 to 255 ASCII letters, digits or signs, with no space")
    return value


def _refuse(value: object, wanted: str) -> NoReturn:
    raise BadInput(f"it is {quoted(value)}, but must be {wanted}.")


_BY_UNIT: dict[str, Callable[[object], object]] = {
    "_mb": _size_mb,
    "_gb": lambda value: -(-_size_mb(value) // 1024),
    "_ms": duration_ms,
    "_bps": lambda value: typed_bandwidth_bps(str(value)),
}
_BY_NAME: dict[str, Callable[[object], object]] = {
    "gpu": _models,
    "min_reliability": _share,
    "max_latency_ms": _latency_ms,
    "env": _variables,
    "secrets": _secrets,
    "data": _data,
    "items": _list,
    **dict.fromkeys(("max_price", "budget"), usd),
    **dict.fromkeys(("affinities", "seller", "same", "exclude", "volumes"), _some),
    **dict.fromkeys(("inputs", "outputs", "each"), location),
}
