"""Commands that look at the market."""

import time
from collections import Counter
from enum import StrEnum
from typing import TYPE_CHECKING, Annotated, cast

import typer

from gpumarket.cli.actions.no_match import explain_book, print_misses, tell_what_is_not_followed
from gpumarket.cli.display.matches import print_matches
from gpumarket.cli.display.output import advise, counted, print_json
from gpumarket.cli.display.tables import print_prices
from gpumarket.cli.options.common import AsJson, client_of, given, limit_option, text_option, typed
from gpumarket.cli.options.order import check_here, takes_order
from gpumarket.records.errors import BadInput
from gpumarket.records.keys import short_id
from gpumarket.records.money import read_usd
from gpumarket.records.units import typed_duration_ms
from gpumarket.schema.fields import Json
from gpumarket.schema.market import MatchJson
from gpumarket.schema.orders import (
    MachineJson,
    RequestJson,
    SearchJson,
)

if TYPE_CHECKING:
    from gpumarket.client.client import Client
    from gpumarket.market.offers.catalog import Catalog

_TABLE_ROWS = 50
_SELLERS_NAMED = 5

_Sources = Annotated[
    list[str] | None,
    text_option("--from", "FILE_OR_URL", "Read this descriptor in place of the book. Repeatable."),
]


class _Sort(StrEnum):
    PRICE = "price"
    COST = "cost"


@takes_order(MachineJson)
def search(
    context: typer.Context,
    order: Json,
    sources: _Sources = None,
    term: Annotated[
        str | None, text_option("--for", "DURATION", "Only sellers that stay open so long.")
    ] = None,
    with_market: Annotated[
        bool, typer.Option("--with-market", help="With --from, show the book too.")
    ] = False,
    limit: Annotated[
        int | None,
        limit_option(f"Show only the cheapest N. Without it, a table is {_TABLE_ROWS} spread rows."),
    ] = None,
    spread: Annotated[
        bool,
        typer.Option(
            "--spread", help="Share the rows among sellers, and keep some for those with a history."
        ),
    ] = False,
    sort: Annotated[
        _Sort, typer.Option(help="By price, or by what an hour's work is expected to cost there.")
    ] = _Sort.PRICE,
    as_json: AsJson = False,
) -> None:
    """Show the offers that match, cheapest first, or say why there are none.

    Example: gpumarket search --count 2 --vram 80GB --interconnect nvlink --max-price 4
    """
    if sources and (order.get("min_reliability") or order.get("jobs")):
        raise BadInput(
            "a descriptor cannot be rented from, so --min-reliability and --jobs cannot go with --from."
        )
    if sources and (signed := [name for name in ("seller", "detected", "verified") if name in order]):
        raise BadInput(f"no seller has signed a descriptor, so --{signed[0]} cannot go with --from.")
    if term_ms := typed("--for", term, typed_duration_ms):
        order["term_ms"] = term_ms
    if sources:
        check_here(RequestJson, order)
    if sort is _Sort.COST:
        if sources or spread:
            raise BadInput(f"--sort cost cannot go with {'--from' if sources else '--spread'}.")
        return _search_by_cost(
            client_of(context), order, limit or (None if as_json else _TABLE_ROWS), as_json
        )
    is_spread = spread or not (limit or as_json)
    rows = limit or (_TABLE_ROWS if is_spread else None)
    client = client_of(context) if with_market or not sources else None
    catalogs = _catalogs(sources)
    most = rows and min(rows + is_spread, 2**53)
    matches = client.search(cast(SearchJson, {**order, **given(limit=most)})) if client else []
    listed = _matches_in(catalogs, order)
    cheapest, has_more = sorted(matches + listed, key=_by_price), bool(rows and len(matches + listed) > rows)
    if client and rows and len(matches) > rows:
        matches = client.search(cast(SearchJson, {**order, "limit": rows, "spread": True}))
    matches = sorted(matches + listed, key=_by_price)[:rows]
    if as_json:
        print_json(matches)
    elif matches:
        print_matches(matches)
    if is_spread and has_more:
        _tell_what_is_left_out(matches, cheapest[: len(matches)])
    if matches and client:
        tell_what_is_not_followed(client.status(), order.get("gpu"))
    if not matches and client:
        explain_book(client, order)
    if not matches and catalogs:
        from gpumarket.market.search.misses import explain
        from gpumarket.market.search.request import Request
        from gpumarket.market.steps import finish
        from gpumarket.schema.views import misses_json

        offers = [(offer, None) for catalog in catalogs for offer in catalog.offers]
        print_misses(misses_json(finish(explain(offers, Request.of(order)))), ", ".join(sources or ()))
    return None


def _search_by_cost(client: "Client", order: Json, limit: int | None, as_json: bool) -> None:
    matches = client.search(cast(SearchJson, {**order, **given(limit=limit), "sort": "cost"}))
    if as_json:
        print_json(matches)
    elif matches:
        print_matches(matches)
    if matches:
        tell_what_is_not_followed(client.status(), order.get("gpu"))
    else:
        explain_book(client, order)


def prices(
    context: typer.Context,
    gpu: Annotated[list[str] | None, text_option("--gpu", "MODEL", "Only this card. Repeatable.")] = None,
    history: Annotated[
        str | None, text_option("--history", "DURATION", "Also show past prices, such as for 24h or 30d.")
    ] = None,
    sources: _Sources = None,
    as_json: AsJson = False,
) -> None:
    """Show how many of each card are on sale, and its low, median and high price for one GPU-hour.

    Example: gpumarket prices --gpu 4090 --history 24h
    """
    history_ms = typed("--history", history, typed_duration_ms)
    if sources and history:
        raise BadInput("--history is the node's own record of its book, so it cannot go with --from.")
    if sources:
        from gpumarket.market.prices import Depth
        from gpumarket.market.search.request import Request
        from gpumarket.schema.views import prices_json

        depth = Depth.of_catalog(offer for catalog in _catalogs(sources) for offer in catalog.offers)
        check_here(RequestJson, {"gpu": gpu})
        rows = prices_json(depth, {}, Request.of({"gpu": gpu}))
    else:
        rows = client_of(context).prices(gpu or (), history_ms or None)
    if as_json:
        print_json(rows)
    elif rows:
        print_prices(rows, with_history=bool(history))
    node = None if sources else client_of(context).status()
    if node and tell_what_is_not_followed(node, gpu):
        return
    if not rows:
        if node and node["clock_warning"]:
            advise(f"Check the time: {node['clock_warning']}")
        advise("No such card is on sale." if gpu else "Nothing is on sale.")


def _tell_what_is_left_out(page: list[MatchJson], cheapest: list[MatchJson]) -> None:
    def named(rows: list[MatchJson]) -> list[tuple[object, ...]]:
        return [(row["seller"], row["usd_per_hour"]) for row in rows]

    if named(page) == named(cheapest):
        return advise(f"These are the cheapest {len(page)}. --limit shows more.")
    advise("Some cheaper offers are left out, so that no seller, and no crowd of new keys, fills the list.")
    more = Counter({short_id(row["seller"] or ""): row.get("more_offers", 0) for row in page})
    for seller, count in (+more).most_common(_SELLERS_NAMED):
        advise(f"  {seller} has {counted(count, 'more offer')}: --seller {seller}")
    return advise("--limit N shows the cheapest N, whoever sells them.")


def _catalogs(sources: list[str] | None) -> list["Catalog"]:
    if not sources:
        return []
    from gpumarket.cli.options.sources import read_catalogs

    return read_catalogs(sources)


def _matches_in(catalogs: list["Catalog"], asked: Json) -> list[MatchJson]:
    if not catalogs:
        return []
    from gpumarket.market.search.matching import match
    from gpumarket.market.search.request import Request
    from gpumarket.schema.views import quote_json

    request, now_ms = Request.of(asked), time.time_ns() // 10**6
    return [
        {**quote_json(offer, quote, now_ms), "seller": catalog.provider, "source": catalog.source}
        for catalog in catalogs
        for offer in catalog.offers
        if (quote := match(offer, None, request))
    ]


def _by_price(row: MatchJson) -> tuple[bool, int]:
    """Offers with no hourly price in USD come last."""
    return (True, 0) if row["usd_per_hour"] is None else (False, read_usd(row["usd_per_hour"]))
