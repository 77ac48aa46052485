"""Commands that look at the market."""

from typing import Annotated, cast

import typer

from gpumarket.cli.options import AsJson, client_of, given, limit_option, takes_request
from gpumarket.cli.output import advise, counted, print_json
from gpumarket.cli.tables import print_matches
from gpumarket.client.shapes import RequestJson, SearchJson


@takes_request
def search(
    context: typer.Context,
    request: RequestJson,
    limit: Annotated[int | None, limit_option("Only the cheapest so many.")] = None,
    as_json: AsJson = False,
) -> None:
    """Show the offers that match, cheapest first.

    Example: gpumarket search --count 2 --vram 80GB --interconnect nvlink --max-price 4
    """
    client = client_of(context)
    matches = client.search(cast(SearchJson, {**request, **given(limit=limit)}))
    if as_json:
        print_json(matches)
    elif matches:
        print_matches(matches)
    if not matches:
        node = client.status()
        advise(
            f"Nothing matches, among {counted(node['asks'], 'ask')} from {counted(node['peers'], 'peer')}."
        )
