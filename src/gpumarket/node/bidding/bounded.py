"""A bound on the tables that bids keep about sellers, whose number strangers decide."""

from typing import TypeVar

K = TypeVar("K")
V = TypeVar("V")

MAX_ENTRIES = 4096


def put(table: dict[K, V], key: K, value: V) -> None:
    """Past the bound, the entry that was put longest ago is forgotten."""
    table.pop(key, None)
    table[key] = value
    if len(table) > MAX_ENTRIES:
        del table[next(iter(table))]
