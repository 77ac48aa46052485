"""Commands for standing bids, and for the node's daily budget."""

from collections import deque
from collections.abc import Iterable
from typing import Annotated, cast

import typer

from gpumarket.cli.actions.groups import place
from gpumarket.cli.actions.no_match import explain_book
from gpumarket.cli.display.output import (
    advise,
    counted,
    print_json,
    print_list,
    print_note,
    print_table,
    say,
    usd,
)
from gpumarket.cli.display.placement import placement_in_short
from gpumarket.cli.options.common import (
    AsJson,
    Before,
    Newest,
    client_of,
    exact_usd,
    given,
    text_option,
    typed,
)
from gpumarket.cli.options.order import request_of, takes_order
from gpumarket.records.errors import BadInput
from gpumarket.records.keys import short_id
from gpumarket.records.units import typed_duration_ms
from gpumarket.schema.bids import BidJson
from gpumarket.schema.fields import Json
from gpumarket.schema.orders import (
    BidChangeJson,
    BidOrderJson,
    SearchJson,
)

Which = Annotated[str, typer.Argument(metavar="BID", help="The start of its id.", show_default=False)]
Priority = Annotated[int | None, text_option("--priority", "N", "Among your bids, the highest goes first.")]
Expires = Annotated[str | None, text_option("--expires", "DURATION", "Rent no more after this: 12h.")]

_KEEP = "Replace a lease that is lost or reclaimed."
_MOST_NOTES = 8


@takes_order(BidOrderJson, without=("wait_ms",))
def bid(context: typer.Context, order: Json, as_json: AsJson = False) -> None:
    """Leave a request with the node, which rents the moment an ask matches it.

    --for and --budget are for all of its leases together.

    Example: gpumarket bid --gpu 4090 --max-price 0.25 --budget 10 --expires 12h
    """
    client, placed = place(context, order)
    _show(placed, as_json)
    # So that a mistyped card is not waited for in silence.
    is_on_sale = client.search(cast(SearchJson, {**request_of(order), "limit": 1}))
    if not is_on_sale and not client.bid(placed["id"])["leases"]:
        explain_book(client, order)
    name = placed["id"][:8]
    if not ({"max_price", "budget"} & order.keys() or placed["token"]):
        advise(f"It has no --max-price and no --budget. To add one: gpumarket amend {name} --max-price USD")
    advise(
        f"To follow its job: gpumarket logs -f {name}"
        if "image" in order
        else "To see it fill: gpumarket bids"
    )
    if "outputs" in order and not client.caller.address.home:
        advise(f"Its results will wait on the node for a week: gpumarket cp {name}:/out DIR")
    advise(f"To end it and its leases: gpumarket cancel {name}")


def bids(
    context: typer.Context, limit: Newest = None, before: Before = None, as_json: AsJson = False
) -> None:
    """Show all bids, finished ones too, and why the open ones are waiting.

    Example: gpumarket bids --limit 10
    """
    print_list(client_of(context).each("bids", limit=limit, before=before), _print_bids, "bid", as_json)


def amend(
    context: typer.Context,
    which: Which,
    max_price: Annotated[str | None, text_option("--max-price", "USD", "For its next lease.")] = None,
    budget: Annotated[str | None, text_option("--budget", "USD", "For all of its leases together.")] = None,
    priority: Priority = None,
    expires: Expires = None,
    keep: Annotated[bool | None, typer.Option("--keep/--no-keep", help=_KEEP, show_default=False)] = None,
    as_json: AsJson = False,
) -> None:
    """Change a bid, without placing it anew. The value `none` removes a limit.

    Example: gpumarket amend 3f9a --max-price 0.30
    """
    changes = given(priority=priority, keep=keep)
    for name, option, text, parse in (
        ("max_price", "--max-price", max_price, exact_usd),
        ("budget", "--budget", budget, exact_usd),
        ("expires_in_ms", "--expires", expires, typed_duration_ms),
    ):
        if text is not None:
            changes[name] = None if text == "none" else typed(option, text, parse)
    if not changes:
        raise BadInput("say what to change: --max-price, --budget, --priority, --expires or --keep.")
    _show(client_of(context).change_bid(which, cast(BidChangeJson, changes)), as_json)


def cancel(
    context: typer.Context,
    which: Which,
    leave: Annotated[bool, typer.Option("--leave", help="Let its running leases go on.")] = False,
    as_json: AsJson = False,
) -> None:
    """Cancel a bid, and end its leases and its jobs.

    Example: gpumarket cancel 3f9a
    """
    found = client_of(context).cancel_bid(which, leave)
    _show(found, as_json)
    if found["current"] and leave:
        advise(f"To stop paying later: gpumarket cancel {found['id'][:8]}")


def budget(
    context: typer.Context,
    daily: Annotated[
        str | None, text_option("--daily", "USD", "For any 24 hours. `none` removes it.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Show or set the most that this node may spend in a day, whoever orders it.

    Example: gpumarket budget --daily 20
    """
    amount, client = None if daily == "none" else typed("--daily", daily, exact_usd), client_of(context)
    found = client.budget() if daily is None else client.set_budget(amount)
    if as_json:
        print_json(found)
    else:
        limit = "with no limit" if found["daily_usd"] is None else f"of ${usd(found['daily_usd'])}"
        say(f"${usd(found['spent_usd'])} spent in the last 24 hours, {limit}.")


def _show(found: BidJson, as_json: bool) -> None:
    print_json(found) if as_json else _print_bids([found])
    if found.get("priority", asked := found["order"].get("priority") or 0) < asked:
        advise(f"Its priority counts as {found['priority']}, the highest that its token may have.")


def _print_bids(found: Iterable[BidJson]) -> None:
    notes: deque[str] = deque(maxlen=_MOST_NOTES)

    def row(each: BidJson) -> tuple[str, ...]:
        if each["detail"] and each["reason"] != each["state"]:
            notes.append(f"{each['id'][:8]}: {' '.join(each['detail'].split())}")
        if (placement := each.get("placement")) and each["current"]:
            warnings = (f"Warning: {warning['detail']}" for warning in placement["warnings"])
            notes.append(" ".join([f"{each['id'][:8]}:", placement_in_short(each, placement), *warnings]))
        return (
            each["id"][:8],
            each["state"] + (", over" if each["finished"] and each["state"] == "filled" else ""),
            _wants(each),
            usd(exact_usd(str(price))) if (price := each["order"].get("max_price")) is not None else "any",
            _leases(each),
            each["paid_usd"],
        )

    print_table(("BID", "STATE", "WANTS", ">MAX/H", "LEASE", ">PAID"), map(row, found), wrapping="WANTS")
    for note in notes:
        print_note(note)


def _wants(found: BidJson) -> str:
    order = found["order"]
    models = order.get("gpu") or ["any card"]
    cards = f"{order.get('count') or 1} x {models if isinstance(models, str) else ' or '.join(models)}"
    return cards + (f" on {nodes} machines" if (nodes := order.get("nodes") or 1) > 1 else "")


def _leases(found: BidJson) -> str:
    leases = found["current"] or found["leases"]
    return short_id(leases[0]) if len(leases) == 1 else counted(len(leases), "lease") if leases else "-"
