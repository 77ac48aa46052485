"""The keywords that the client takes, and the API's JSON for them. What is not understood is refused."""

import os
import re
from collections.abc import Callable, Mapping, Sequence
from datetime import timedelta
from decimal import Decimal
from pathlib import Path
from typing import Any, NoReturn, Required, TypedDict

from gpumarket.client.values import Lease
from gpumarket.market.search.request import Request
from gpumarket.records.errors import BadInput, quoted, suggestion, within
from gpumarket.records.fields import Fields
from gpumarket.records.money import format_usd, typed_usd
from gpumarket.records.units import typed_duration_ms, typed_size_mb
from gpumarket.schema.market import Json

Usd = str | Decimal | int
Duration = str | timedelta
Location = str | os.PathLike[str]


class Wanted(TypedDict, total=False):
    gpu: str | Sequence[str] | None
    count: int | None
    vram: str | None
    interconnect: str | None
    access: str | None
    vcpu: int | None
    ram: str | None
    disk: str | None
    cuda: str | None
    max_price: Usd | None
    in_stock: bool | None
    min_reliability: float | Decimal | None
    jobs: bool | None
    egress: bool | None
    overrides: bool | None
    affinities: str | Sequence[str] | None
    term: Duration | None


class Search(Wanted, total=False):
    limit: int | None


class Rent(Wanted, total=False):
    budget: Usd | None
    key: str | None


class _Work(Rent, total=False):
    command: Sequence[str] | None
    env: Mapping[str, str] | None
    workdir: str | None
    entrypoint: str | None
    user: str | None
    inputs: Location | None
    exclude: str | Sequence[str] | None
    gitignore: bool | None
    outputs: Location | None
    prepay: Duration | None


class Run(_Work, total=False):
    image: Required[str]
    retry: bool | None
    lease: Lease | str | None


class Bid(_Work, total=False):
    image: str | None
    priority: int | None
    keep: bool | None
    expires_in: Duration | None
    now: bool | None
    nodes: int | None
    same: str | Sequence[str] | None
    ports: Sequence[int] | None


class Change(TypedDict, total=False):
    """None removes a limit."""

    max_price: Usd | None
    budget: Usd | None
    priority: int
    keep: bool
    expires_in: Duration | None


def order_of(keywords: Mapping[str, object], shape: Any) -> Json:
    """None is the same as leaving a keyword out."""
    order = {name: value for name, value in translated(keywords, shape).items() if value is not None}
    Request.read(Fields(order))  # A bad request is bad input even when no node answers.
    return order


def translated(keywords: Mapping[str, object], shape: Any) -> Json:
    known, order = shape.__annotations__, {}
    for name, value in keywords.items():
        if name not in known:
            meant = suggestion(_MEANT.get(name, name), known) or f" These are: {', '.join(known)}."
            raise BadInput(f"{quoted(name)} is not a known keyword.{meant}")
        field, convert = _FIELDS.get(name, (name, _plain))
        with within(name):
            order[field] = None if value is None else convert(value)
    return order


def usd(value: object) -> str:
    if isinstance(value, float):
        raise BadInput(f'{value} is a float, which cannot hold money exactly. Write "{value}", or a Decimal.')
    return format_usd(typed_usd(f"{value:f}" if isinstance(value, Decimal) else str(value)))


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
    return str(Path(text).expanduser().absolute())


def _size_mb(value: object) -> int:
    return typed_size_mb(str(value))


def _plain(value: object) -> object:
    return value if isinstance(value, str | int) else _refuse(value, "text, a whole number or a bool")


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


def _key(value: object) -> str:
    if not isinstance(value, str) or not re.fullmatch("[!-~]{1,255}", value):
        _refuse(value, "1 to 255 ASCII letters, digits or signs, with no space")
    return value


def _refuse(value: object, wanted: str) -> NoReturn:
    raise BadInput(f"it is {quoted(value)}, but must be {wanted}.")


_FIELDS: dict[str, tuple[str, Callable[[object], object]]] = {
    "gpu": ("gpu", _models),
    "vram": ("vram_mb", _size_mb),
    "ram": ("ram_mb", _size_mb),
    "disk": ("disk_gb", lambda value: -(-_size_mb(value) // 1024)),
    "min_reliability": ("min_reliability", _share),
    "env": ("env", _variables),
    "key": ("key", _key),
    "lease": ("lease", lambda value: value.id if isinstance(value, Lease) else _plain(value)),
    **{name: (name, usd) for name in ("max_price", "budget")},
    **{name: (f"{name}_ms", duration_ms) for name in ("term", "prepay", "expires_in")},
    **{name: (name, _some) for name in ("affinities", "same", "exclude")},
    **{name: (name, _list) for name in ("command", "ports")},
    **{name: (name, location) for name in ("inputs", "outputs")},
}
_MEANT = {"for": "term", "for_": "term", "duration": "term", "hours": "term", "idempotency_key": "key"}
