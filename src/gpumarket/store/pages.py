"""Long lists, read a page at a time. No cursor stays open between pages, so a reader may take any time."""

import json
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple, TypeVar

from gpumarket.lease.token import Token
from gpumarket.records.fields import MAX_INTEGER
from gpumarket.store.database import Sql

T = TypeVar("T")

PAGE_ROWS = 16  # Of those whose records must be parsed, which takes about half a millisecond each.
ON_PAGE = "number IN (SELECT value FROM json_each(?)) ORDER BY number"


class Listing(NamedTuple):
    """Which rows a list has: the newest `limit` that come before a row, of those that a token may see."""

    token: Token | None = None
    limit: int | None = None
    before: int | None = None  # A row's number.

    def of(self, items: Iterable[T], number_of: Callable[[T], int]) -> list[T]:
        """The same choice among things in memory, which are the token's already."""
        older = [item for item in items if self.before is None or number_of(item) < self.before]
        return sorted(older, key=number_of)[-(self.limit or 0) :]


EVERYTHING = Listing()


def page_numbers(
    sql: Sql,
    source: str,
    condition: str,
    parameters: Sequence[object],
    listing: Listing,
    rows: int = PAGE_ROWS,
) -> Iterator[str]:
    """The parameter of `ON_PAGE` for each page, oldest first. Rows that are added meanwhile are left out."""
    select = f"SELECT number FROM {source} WHERE {condition} AND number BETWEEN ? AND ? ORDER BY number"
    newest = f"{select} DESC LIMIT 1 OFFSET ?"
    last = sql.value(newest, [*parameters, 0, (listing.before or MAX_INTEGER) - 1, 0]) or 0
    first = (listing.limit and sql.value(newest, [*parameters, 0, last, listing.limit - 1])) or 0
    while first <= last and (numbers := sql.column(f"{select} LIMIT ?", [*parameters, first, last, rows])):
        yield json.dumps(numbers)
        first = numbers[-1] + 1
