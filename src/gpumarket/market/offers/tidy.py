"""From an offer as people and their tools save it to the clean form that the rest of the code reads.

Only known fields are touched. What cannot be read in just one way is left, for the strict reader to name.
"""

import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from decimal import Decimal
from typing import TypeAlias

from gpumarket.records.errors import BadInput
from gpumarket.records.units import typed_size_mb

Tidier: TypeAlias = Callable[[object], object]

_NUMBER = re.compile(r"[0-9]{1,18}(?:\.[0-9]{0,18})?|\.[0-9]{1,18}")
# A comma counts as parting thousands only where a point follows.
_DOLLARS = re.compile(
    rf"\$? *([0-9]{{1,3}}(?:,[0-9]{{3}}){{1,2}}\.[0-9]{{1,18}}|{_NUMBER.pattern})(?: */ *([a-z]+))?"
)
_INTERVALS = {
    **dict.fromkeys(("h", "hr", "hours", "hourly"), "hour"),
    **dict.fromkeys(("mo", "months", "monthly"), "month"),
    **dict.fromkeys(("yr", "years", "yearly", "annual"), "year"),
}


def tidy_offer(written: object) -> object:
    return _OFFER(written)


def _number(value: object) -> object:
    return Decimal(value) if isinstance(value, str) and _NUMBER.fullmatch(value) else value


def _whole(value: object) -> object:
    if isinstance(value, str) and re.fullmatch(r"[0-9]{1,3}\.[0-9]{3}", value):
        return value  # In much of Europe, "2.000" is two thousand.
    number = _number(value)
    return int(number) if isinstance(number, Decimal) and number == number.to_integral_value() else value


def _size(unit_mb: int) -> Tidier:
    def tidy(value: object) -> object:
        with suppress(BadInput):
            if isinstance(value, str):
                return _whole(Decimal(typed_size_mb(value)) / unit_mb)
        return _whole(value if unit_mb == 1 else _number(value))

    return tidy


def _fraction(value: object) -> object:
    percent = (
        _number(value.removesuffix("%").strip()) if isinstance(value, str) and value.endswith("%") else None
    )
    return percent / 100 if isinstance(percent, Decimal) else _number(value)


def _text(value: object) -> object:
    return str(value) if isinstance(value, int | Decimal) and not isinstance(value, bool) else value


def _word(joiner: str, meanings: Mapping[str, str] | None = None) -> Tidier:
    def tidy(value: object) -> object:
        if not isinstance(value, str):
            return value
        word = re.sub(r"[\s_-]+", joiner, value.lower())
        return (meanings or {}).get(word, word)

    return tidy


def _link(value: object) -> object:
    word = _word("")(value)
    found = (
        re.fullmatch(r"(nvlink|nvswitch|pcie|infinityfabric|none)(gen)?[0-9.x]*", word)
        if isinstance(word, str)
        else None
    )
    return found[1].replace("yf", "y-f") if found else value


def _upper(value: object) -> object:
    return value.upper() if isinstance(value, str) else value


def _each(tidy: Tidier) -> Tidier:
    """One item counts as a list of it."""
    return lambda value: [
        tidy(item) for item in (value if isinstance(value, list) else [value]) if item is not None
    ]


def _block(**tidiers: Tidier) -> Tidier:
    def tidy(value: object) -> object:
        if not isinstance(value, dict):
            return value
        block = {}
        for key, item in value.items():
            if key not in tidiers:
                block[key] = item
            elif (item := item.strip() if isinstance(item, str) else item) not in (None, ""):
                block[key] = tidiers[key](item)
        return block

    return tidy


def _price(per: Tidier = _whole) -> Tidier:
    rest = _block(amount=_number, setup=_number, currency=_upper, interval=_word("", _INTERVALS), per=per)

    def tidy(value: object) -> object:
        price = rest(value)
        # A dollar sign beside another currency is left to be refused.
        if isinstance(price, dict) and price.get("currency", "USD") == "USD":
            for key in ("amount", "setup"):
                if isinstance(price.get(key), str) and (found := _DOLLARS.fullmatch(price[key].lower())):
                    interval = _INTERVALS.get(found[2], found[2])
                    if interval is None or price.setdefault("interval", interval) == interval:
                        price[key] = Decimal(found[1].replace(",", ""))
        return price

    return tidy


def _range(amount: Tidier) -> Tidier:
    return _block(key=_word("_"), min=amount, max=amount, step=amount, price=_price(amount))


_MB = _size(1)
_GPU = _block(
    model=_text,
    vendor=_text,
    count=_whole,
    vram_mb=_MB,
    interconnect=_link,
    access=_word(""),
    profile=_word(""),
    fraction=_fraction,
    driver=_text,
    runtime=_text,
    range=_range(_whole),
)
_OFFER = _block(
    id=_text,
    name=_text,
    kind=_word("_"),
    updated=_upper,
    stock=_word("_", {"instock": "in_stock", "outofstock": "out_of_stock", "pre_order": "preorder"}),
    price=_price(),
    gpu=_GPU,
    compute=_block(
        vcpu=_whole, cores=_whole, ram_mb=_MB, arch=_text, model=_text, gpu=_GPU, range=_range(_whole)
    ),
    memory=_block(ram_mb=_MB, range=_range(_MB)),
    storage=_each(_block(size_gb=_size(1024))),
    location=_block(countries=_each(_upper)),
    gpumarket=_block(voucherEveryMs=_whole, creditWindowMs=_whole),
)
