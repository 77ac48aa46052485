"""Money: integer micro-dollars inside, a string with six decimals outside. No float ever holds it."""

import re
from decimal import Decimal

from gpumarket.records.errors import BadInput, quoted

MICRO = 1_000_000
MAX_MICRO_USD = 10**15 - 1  # Just under a billion dollars, and below 2^53.

_WIRE = re.compile(r"(0|[1-9][0-9]{0,8})\.([0-9]{6})")
_TYPED = re.compile(r"\$?\s*(?=\.?[0-9])([0-9]{0,9})(?:\.([0-9]{0,40}))?")


def format_usd(micro_usd: int) -> str:
    dollars, micros = divmod(micro_usd, MICRO)
    return f"{dollars}.{micros:06d}"


def short_usd(micro_usd: int) -> str:
    """The same amount for people: exact, with at least two decimals and no zeros after them."""
    text = format_usd(micro_usd)
    return text[:-4] + text[-4:].rstrip("0")


def read_usd(text: str) -> int:
    """An amount as records state it."""
    found = _WIRE.fullmatch(text)
    if not found:
        raise BadInput(f'{quoted(text)} is not an amount with exactly six decimals, such as "0.350000".')
    return int(found[1]) * MICRO + int(found[2])


def typed_usd(text: str) -> int:
    """An amount as people type it, rounded down to a micro-dollar."""
    found = _TYPED.fullmatch(text.strip())
    if not found:
        raise BadInput(f"{quoted(text)} is not an amount in USD. Write it like 4, 0.35 or $0.35.")
    return int(found[1] or 0) * MICRO + int((found[2] or "").ljust(6, "0")[:6])


def usd_of(value: object) -> int:
    """From a string such as "$0.40", or a JSON number."""
    return typed_usd(f"{value:f}" if isinstance(value, Decimal) else str(value))


def maybe_usd(value: object) -> int | None:
    return None if value is None else usd_of(value)
