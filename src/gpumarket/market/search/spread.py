"""A page of matches that no key, and no crowd of new keys, can fill."""

from collections import Counter
from collections.abc import Awaitable, Callable, Collection
from itertools import islice
from typing import NamedTuple, Protocol

from gpumarket.market.ask import Ask, AskKey
from gpumarket.market.search.index import ORDER, Match
from gpumarket.market.seniority import Seniority

# Each is one part in so many of a page.
_FOR_ONE_SELLER = 10
_KEPT_FOR_KNOWN = 5
_KEPT_FOR_HISTORY = 2  # Known sellers included.


class Find(Protocol):
    """As `Book.best`, for one request."""

    def __call__(
        self,
        limit: int | None,
        skip: Callable[[Ask], bool] | None = None,
        *,
        per_seller: int | None = None,
        sellers: Collection[str] | None = None,
    ) -> Awaitable[list[Match]]: ...


class Page(NamedTuple):
    matches: list[Match]  # Cheapest first.
    left_out: Counter[str]  # How many more matches each seller on the page has.


async def spread(find: Find, limit: int, seniority: Seniority) -> Page:
    """All matches if they fit in `limit` rows. Otherwise a choice, which has the cheapest of all in it.

    Rows that are kept for some sellers go to the others if those have no use for them."""
    share, page = max(1, limit // _FOR_ONE_SELLER), dict[AskKey, Match]()

    def fill(matches: list[Match], rows: int) -> None:
        new = (match for match in matches if match.ask.key not in page)
        page.update({match.ask.key: match for match in islice(new, max(0, rows - len(page)))})

    if seniority.known and (rows := limit // _KEPT_FOR_KNOWN):
        fill(await find(rows, per_seller=share, sellers=seniority.known), rows)
    if (fresh := seniority.fresh) and (rows := limit // _KEPT_FOR_HISTORY):
        if len(fresh) > len(seniority.settled):  # Whichever looks at fewer asks.
            fill(await find(rows, per_seller=share, sellers=seniority.settled | seniority.known), rows)
        else:
            fill(await find(rows, lambda ask: seniority.is_fresh(ask.seller), per_seller=share), rows)
    fill(await find(limit, per_seller=share), limit)

    on_page = {seller for seller, _ in page}
    theirs = await find(None, sellers=on_page)
    if len(page) < limit:  # So every seller is on it.
        fill(theirs if len(theirs) <= limit else _cheapest_of_each(theirs, -(-limit // len(on_page))), limit)
    left_out = Counter(match.ask.seller for match in theirs if match.ask.key not in page)
    return Page(sorted(page.values(), key=ORDER), left_out)


def _cheapest_of_each(matches: list[Match], share: int) -> list[Match]:
    taken = Counter[str]()
    kept = []
    for match in matches:
        taken[match.ask.seller] += 1
        if taken[match.ask.seller] <= share:
            kept.append(match)
    return kept
